"""From the tables of all stored runs to regressions and fleet pages."""

import json
import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from ascend_assets.core.bucket_paths import is_placeholder, shown_path
from ascend_assets.core.errors import InputError
from ascend_assets.core.messages import Message
from ascend_assets.core.outputs import LazyTables
from ascend_assets.core.resources import Language, thresholds
from ascend_assets.core.safe_names import short_hash, storable_text
from ascend_assets.core.table import Table
from ascend_assets.history.alerts.alert import Alert, InputProblem
from ascend_assets.history.alerts.find import find_alerts, with_settings
from ascend_assets.history.catalog import FLEET_OUTPUT, HISTORY_OUTPUTS
from ascend_assets.history.job_tables import (
    RunsChangedError,
    StoredRun,
    job_tables,
    runs_missing_a_table,
    unreadable_runs,
)
from ascend_assets.history.labels import COMMIT, collect_labels
from ascend_assets.history.pages.update import update_pages
from ascend_assets.history.pages.wording import mute_sentence
from ascend_assets.history.refresh_due import Snapshot
from ascend_assets.history.tables import FLAGGED, Tables
from ascend_assets.render.formats import MACHINE_ZONE, local_times
from ascend_assets.report.page_paths import FLEET_FILE
from ascend_assets.store.evidence_registry import kernel_entries
from ascend_assets.store.folders import Store, StoredResult
from ascend_assets.store.history_files import (
    HISTORY_LOCK,
    Arrivals,
    ReportNotes,
    accepted_runs,
    history_folder,
    intact_history_files,
    read_arrivals,
    record_history_checksums,
    save_arrivals,
    save_report_notes,
)
from ascend_assets.store.home import Home, open_home
from ascend_assets.store.locks import locked
from ascend_assets.store.mutes import Mute, read_mutes
from ascend_assets.store.outbox import migrate_outbox
from ascend_assets.store.report_links import evidence_rows
from ascend_assets.store.tables import save_table, stored_data_version


@dataclass(frozen=True)
class History:
    """The validated tables across runs. `history["jobs"]` is short for `history.tables["jobs"]`."""

    tables: dict[str, pd.DataFrame]
    findings: pd.DataFrame
    """Of each job's last run, the muted ones too."""
    fleet_page: Path
    written: tuple[str, ...]
    """The pages that this refresh changed."""
    problems: tuple[Message, ...]
    """What was left out: damaged stored runs, and files of labels or mutes."""
    alerts: Sequence[Alert]
    state: str
    """Of the store, as this refresh found it."""
    expires_at: float | None
    """When time alone will change an alert, in epoch seconds."""

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.tables[name]

    @property
    def open_slowdowns(self) -> pd.DataFrame:
        """The leading rows of `slowdowns` that are still suspect or confirmed."""
        slowdowns = self["slowdowns"]
        return slowdowns[slowdowns["leads"] & slowdowns["outcome"].isin(FLAGGED)]


def refresh_history(
    home: Home | str | PathLike[str] | None = None, *, now: datetime | None = None
) -> History:
    """Judge the jobs that have changed, and rewrite the tables and pages that changed."""
    home = home if isinstance(home, Home) else open_home(home, create=False)
    with locked(home.store.lock_file(HISTORY_LOCK)):
        migrate_outbox(home.store)
        zone = home.settings.options.time_zone or MACHINE_ZONE
        local_now = pd.Timestamp(now or datetime.fromtimestamp(time.time(), UTC)).tz_convert(zone)
        return _refresh_intact(Snapshot.of(home), local_now)


def _refresh_intact(snapshot: Snapshot, now: pd.Timestamp) -> History:
    """Without the runs that are damaged, or that change meanwhile."""
    runs = list(map(StoredRun.of, snapshot.stored))
    damaged = runs_missing_a_table(runs)
    while True:
        try:
            intact = [run for run in runs if run.result.key not in damaged]
            return _refresh(snapshot, intact, damaged, now)
        except RunsChangedError as busy:
            snapshot = snapshot.without(busy.keys)
            runs = [run for run in runs if run.result.key not in busy.keys]
        except (OSError, pa.ArrowException, InputError):
            if not (unreadable := unreadable_runs([run.result for run in intact])):
                raise
            damaged |= unreadable


def _refresh(
    snapshot: Snapshot,
    runs: Sequence[StoredRun],
    damaged: Mapping[str, Message],
    now: pd.Timestamp,
) -> History:
    store, lang = snapshot.home.store, snapshot.home.settings.lang
    stored = [run.result for run in runs]
    arrivals = _record_arrivals(snapshot, now.timestamp())
    settings_of = cache(snapshot.home.settings.for_job)
    mutes, mute_problems = _active_mutes(store, now)
    labels, label_problems = collect_labels(store, stored, _newly_made(snapshot, now))
    inputs = LazyTables(
        HISTORY_OUTPUTS,
        job_options=lambda job: settings_of(job).options,
        owner_of=lambda job: settings_of(job).owner,
        now=now,
    )
    listed = _listing(snapshot, stored, arrivals, labels, now)
    inputs |= job_tables(store, runs, listed, accepted_runs(store), lang, inputs["job_options"])
    findings = inputs["findings"]
    findings["muted"] = pd.array(_muted_findings(findings, mutes, now, lang), dtype="str")
    inputs["findings"] = findings[findings["muted"].isna()]
    tables = inputs.tables()
    problems = _input_problems(snapshot, damaged, arrivals, now.timestamp())
    of_runs = {"stragglers": inputs["stragglers"], "health": inputs["health"], "findings": findings}
    local = local_times(tables, now.tzinfo) | of_runs
    kernel_jobs = {
        entry.job for entry in kernel_entries(store) if not settings_of(entry.job).ignore
    }
    evidence = evidence_rows(store, sorted(kernel_jobs))
    errors = [piece for piece in evidence if piece["unresolved"]]
    alerts = [
        with_settings(alert, inputs["owner_of"], mutes)
        for alert in find_alerts(local, problems, now, errors)
    ]

    intact = intact_history_files(store)
    saved = [f for o in HISTORY_OUTPUTS for f in _save_if_changed(store, o.table, tables, intact)]
    pages, written = update_pages(store, stored, local, evidence, alerts, intact, lang, now)
    save_report_notes(store, _report_notes(tables))
    tables[FLEET_OUTPUT.name] = FLEET_OUTPUT.compute({"pages": pages})
    saved += _save_if_changed(store, FLEET_OUTPUT.table, tables, intact)
    changed = {*saved, *written, *(page["file"] for page in pages if page["file"] not in intact)}
    record_history_checksums(store, {f: intact[f] for f in intact.keys() - changed}, changed)
    return History(
        tables,
        findings,
        store.results / FLEET_FILE,
        written,
        (*damaged.values(), *mute_problems, *label_problems),
        alerts,
        snapshot.state,
        _next_deadline(tables, arrivals, mutes, now.timestamp()),
    )


def _active_mutes(store: Store, now: pd.Timestamp) -> tuple[list[Mute], list[Message]]:
    """A damaged file mutes nothing. It must not stop the alerts."""
    try:
        return [mute for mute in read_mutes(store) if mute.is_active(now.timestamp())], []
    except InputError as error:
        return [], [error.message]


def _muted_findings(
    findings: pd.DataFrame, mutes: Sequence[Mute], now: pd.Timestamp, lang: Language
) -> list[str | None]:
    """For each row, the sentence about its mute, if it has one."""

    def sentence(job: str, kind: str, op_type: object) -> str | None:
        own = (
            each for each in mutes if each.subject == job and each.covers("finding", kind, op_type)
        )
        return next((mute_sentence(mute, now, lang) for mute in own), None)

    return list(map(sentence, findings["job"], findings["kind"], findings["op_type"]))


def _newly_made(snapshot: Snapshot, now: pd.Timestamp) -> dict[str, float]:
    """When each run was collected, of those whose label file is worth looking for."""
    since = now.timestamp() - thresholds("history")["notify"]["news_hours"] * 3600
    new = {run.key for run in snapshot.stored if run.manifest.made_at >= since}
    return {run.key: run.started for run in snapshot.statuses if run.key in new}


def _report_notes(tables: Tables) -> ReportNotes:
    """Making a report again takes seconds, so old runs in the middle of a slowdown are spared."""
    runs, slowdowns = tables["runs"], tables["slowdowns"]
    flagged = tables["regressions"].dropna(subset="first_run")
    began = runs.set_index("run")["started_at"].reindex(flagged["first_run"])
    since = began.groupby(flagged["run"].to_numpy()).min()
    newest = runs.groupby("job").tail(thresholds("history")["pages"]["noted_runs"])["run"]
    return ReportNotes(
        {str(run): at.isoformat() if pd.notna(at) else "" for run, at in since.items()},
        sorted({*newest, *slowdowns.loc[slowdowns["outcome"] != "passed", "first_run"]}),
        sorted(runs.groupby("job")["run"].last()),
    )


def _record_arrivals(snapshot: Snapshot, now: float) -> Arrivals:
    """Runs that are registered but not yet analysed count too, so a backlog arrives as one."""
    earlier = read_arrivals(snapshot.home.store)
    keys = [run.key for run in snapshot.statuses] + [run.key for run in snapshot.stored]
    waiting = (problem.name for problem in snapshot.problems if problem.kind == "in_progress")
    arrivals = Arrivals(
        {key: earlier.first_seen.get(key, now) for key in keys},
        {key: earlier.waiting_since.get(key, now) for key in waiting},
    )
    if arrivals != earlier:
        save_arrivals(snapshot.home.store, arrivals)
    return arrivals


def _listing(
    snapshot: Snapshot,
    stored: Sequence[StoredResult],
    arrivals: Arrivals,
    labels: Mapping[str, Mapping[str, str]],
    now: pd.Timestamp,
) -> pd.DataFrame:
    """The input `stored` of the `runs` table."""
    names = [
        (storable_text(run.manifest.job), run.key, storable_text(shown_path(run.manifest.path)))
        for run in stored
    ]
    listing = pd.DataFrame(names, columns=["job", "run", "path"], dtype="str")

    def times(seconds: Mapping[str, float]) -> "pd.Series[Any]":
        found = pd.to_datetime(listing["run"].map(seconds).astype(float), unit="s", utc=True)
        return found.dt.floor("ms").dt.as_unit("us")

    wait = snapshot.home.settings.late_ranks_seconds
    arrived = {
        run.key: min(seen, _arrival_on_disk(run))
        for run in stored
        if (seen := arrivals.first_seen[run.key]) + wait > now.timestamp()
    }
    wait_ends = times(arrived) + pd.Timedelta(seconds=wait)
    as_json = {key: json.dumps(own, ensure_ascii=False) for key, own in labels.items() if own}
    commits = {key: own.get(COMMIT) for key, own in labels.items()}
    return listing.assign(
        labels=listing["run"].map(as_json).astype("str"),
        commit=listing["run"].map(commits).astype("str"),
        first_seen_at=times(arrivals.first_seen),
        written_at=times({run.key: run.started for run in snapshot.statuses}),
        arriving_until=wait_ends.where(wait_ends > now),
    )


def _arrival_on_disk(run: StoredResult) -> float:
    """A backfill may come hours after a run did. No copy can keep an old change time."""
    path = Path(run.manifest.path)
    try:
        if is_placeholder(path):  # An object has the time of its upload.
            files = filter(Path.is_file, (path, *path.rglob("*")))
            return max((file.stat().st_mtime for file in files), default=math.inf)
        return path.stat().st_ctime
    except OSError:
        return math.inf


def _input_problems(
    snapshot: Snapshot, damaged: Mapping[str, Message], arrivals: Arrivals, now: float
) -> list[InputProblem]:
    stuck_since = now - thresholds("history")["refresh"]["stuck_seconds"]
    stuck = {key for key, since in arrivals.waiting_since.items() if since <= stuck_since}
    problems = [
        replace(problem, kind="not_analysed") if problem.name in stuck else problem
        for problem in snapshot.problems
    ]
    reported, lang = {problem.name for problem in problems}, snapshot.home.settings.lang
    return problems + [
        InputProblem(
            "failed_run", "", storable_text(run.manifest.job), run.key, cause=cause.render(lang)
        )
        for run in snapshot.stored
        if (cause := damaged.get(run.key)) and run.key not in reported
    ]


def _next_deadline(
    tables: Tables, arrivals: Arrivals, mutes: Sequence[Mute], now: float
) -> float | None:
    times = (*tables["jobs"]["overdue_at"].dropna(), *tables["runs"]["awaits_ranks_until"].dropna())
    stuck_seconds = thresholds("history")["refresh"]["stuck_seconds"]
    deadlines = [
        *(time.timestamp() for time in times),
        *(mute.until for mute in mutes if mute.until),
        *(since + stuck_seconds for since in arrivals.waiting_since.values()),
    ]
    return min((deadline for deadline in deadlines if deadline >= now), default=None)


def _save_if_changed(
    store: Store, table: Table, tables: Tables, intact: Collection[str]
) -> list[str]:
    """Returns the files that it wrote."""
    folder, frame = history_folder(store), tables[table.name]
    files = [f"{folder.name}/{table.name}.{suffix}" for suffix in ("csv", "parquet")]
    # Each row's hash includes its position, so their sum also depends on the order.
    stamp = short_hash(repr((table.names, int(pd.util.hash_pandas_object(frame).sum()))))
    if all(file in intact for file in files) and stored_data_version(folder, table.name) == stamp:
        return []
    save_table(folder, table, frame, stamp=stamp)
    return files
