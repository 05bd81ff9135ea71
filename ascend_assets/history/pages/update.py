"""Keeping the fleet page, the job pages and the diffs up to date, with the least work."""

import contextlib
import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import pandas as pd

from ascend_assets.core.errors import InputError
from ascend_assets.core.files import write_file
from ascend_assets.core.resources import Language, text, thresholds
from ascend_assets.core.safe_names import short_hash
from ascend_assets.core.table import records
from ascend_assets.history.alerts.alert import EFFECTS, Alert
from ascend_assets.history.alerts.alert_text import AlertText, alert_text
from ascend_assets.history.diff.compare import Comparison, Side, compare, with_nightly_noise
from ascend_assets.history.diff.page import diff_html
from ascend_assets.history.diff.phases import MODEL_TABLES
from ascend_assets.history.pages import wording
from ascend_assets.history.pages.fleet_page import fleet_html
from ascend_assets.history.pages.job_page import job_html
from ascend_assets.history.refresh_due import code_version
from ascend_assets.history.stored_work import read_step_costs
from ascend_assets.history.tables import FLAGGED, FLEET_REPORT, Tables
from ascend_assets.profiling.health.tables import HEALTH
from ascend_assets.profiling.resource_metrics.tables import RESOURCE_METRICS
from ascend_assets.render.data_table import Row
from ascend_assets.render.formats import duration, zone_name
from ascend_assets.render.page import render as render_page
from ascend_assets.report.page_paths import FLEET_FILE, Links, diff_file, job_file
from ascend_assets.store.folders import Store, StoredResult
from ascend_assets.store.history_files import history_folder
from ascend_assets.store.tables import read_table

_BY_JOB = (
    "jobs",
    "runs",
    "regressions",
    "slowdowns",
    "workload_changes",
    "new_operators",
    "resource_regressions",
    "repeat_slow_links",
    "stragglers",
    "findings",
)
_RUNS_KEPT_IN_MEMORY = 4
_NO_DIFF = "no diff "


@dataclass(frozen=True)
class _Page:
    file: str
    inputs: object
    """All that the page shows, hashed by its `repr`. With None the page is always rendered."""
    render: Callable[[], str]
    prefix: str = ""
    """What its `made_from` starts with."""


def update_pages(
    store: Store,
    stored: Sequence[StoredResult],
    tables: Tables,
    evidence: Sequence[Row],
    alerts: Sequence[Alert],
    intact: Collection[str],
    lang: Language,
    now: pd.Timestamp,
) -> tuple[list[Row], tuple[str, ...]]:
    """Returns the rows of `fleet_report`, and the files that were written or removed.

    `tables` are history's in local time, with `stragglers` and the last runs' `findings`. A page
    that is not among the `intact` files is made again.
    """
    earlier = _earlier_listing(store)
    had_diff = {f for f, row in earlier.items() if not str(row["made_from"]).startswith(_NO_DIFF)}
    bases = _diff_bases(tables["runs"], tables["regressions"])
    wanted = _runs_worth_a_diff(tables)
    diffed = {
        run: base for run, base in bases.items() if run in wanted or diff_file(run) in had_diff
    }
    links = Links(diffed)
    below = replace(links, up="../")
    alerts = [alert for alert in alerts if alert.is_open]
    shown = _costliest_first(alert_text(alert, lang, links) for alert in alerts)
    jobs = set(tables["jobs"]["job"])
    without_page = [piece for piece in evidence if piece["job"] not in jobs]
    # In this order, the fleet page never links to a page that is not there yet.
    pages = [
        *_diff_pages(stored, tables, diffed, below, lang),
        *_pages_without_diff(tables["runs"], bases, below, lang),
        *_job_pages(tables, evidence, alerts, bases, below, lang, now),
        _Page(FLEET_FILE, None, partial(fleet_html, tables, shown, links, lang, now, without_page)),
    ]
    code = short_hash(repr((code_version(), lang, now.tzinfo, zone_name(now))))
    reusable = {file: row for file, row in earlier.items() if file in intact}
    updates = [_update(store, page, code, reusable.get(page.file)) for page in pages]
    gone = sorted(earlier.keys() - {page.file for page in pages})
    for file in gone:
        (store.results / file).unlink(missing_ok=True)
    written = [row["file"] for row, changed in updates if changed]
    return [row for row, _ in updates], (*written, *gone)


def _costliest_first(alerts: Iterable[AlertText]) -> list[AlertText]:
    return sorted(alerts, key=lambda each: (EFFECTS.index(each.effect), -(each.npu_hours or 0)))


def _earlier_listing(store: Store) -> dict[str, Row]:
    with contextlib.suppress(InputError):  # Without it, the pages are just made again.
        listing = read_table(history_folder(store), FLEET_REPORT)
        return {row["file"]: row for row in records(listing)}
    return {}


def _update(store: Store, page: _Page, code: str, earlier: Row | None) -> tuple[Row, bool]:
    path = store.results / page.file
    made_from = None if page.inputs is None else page.prefix + short_hash(repr((code, page.inputs)))
    if made_from and earlier and earlier["made_from"] == made_from:
        return earlier, False
    content = page.render().encode()
    changed = not path.is_file() or path.read_bytes() != content
    if changed:
        write_file(path, content)
    digest = hashlib.sha256(content).hexdigest()
    row = {"file": page.file, "size_bytes": len(content), "sha256": digest, "made_from": made_from}
    return row, changed


def _diff_bases(runs: pd.DataFrame, regressions: pd.DataFrame) -> dict[str, str]:
    """A flagged run is diffed against the run before its slowdown began; others, the previous."""
    previous = dict(runs[["run", "previous_run"]].dropna().to_numpy())
    flagged = regressions.dropna(subset="first_run").sort_values("step_share", kind="stable")
    before = flagged["drift_from"].fillna(flagged["first_run"].map(previous))
    return previous | dict(zip(flagged["run"], before, strict=True))


def _runs_worth_a_diff(tables: Tables) -> set[str]:
    """A backfill of years must not cost a page for each old run. Night by night, all get one."""
    runs, slowdowns = tables["runs"].dropna(subset="previous_run"), tables["slowdowns"]
    limits = thresholds("history")["pages"]
    if len(runs) <= limits["all_diffs_up_to"]:
        return set(runs["run"])
    newest = runs[["started_at", "run"]].sort_values(["started_at", "run"], na_position="first")
    return {
        *newest["run"].tail(limits["newest_diffs"]),
        *runs.groupby("job")["run"].last(),
        *slowdowns.loc[slowdowns["leads"] & (slowdowns["outcome"] != "passed"), "first_run"],
        *slowdowns.loc[slowdowns["leads"] & slowdowns["outcome"].isin(FLAGGED), "last_run"],
    }


def _diff_pages(
    stored: Sequence[StoredResult],
    tables: Tables,
    bases: Mapping[str, str],
    links: Links,
    lang: Language,
) -> Iterator[_Page]:
    by_key, runs, stragglers = (
        {run.key: run for run in stored},
        tables["runs"],
        tables["stragglers"],
    )
    overviews = {
        row["run"]: row for row in records(runs[runs["run"].isin({*bases, *bases.values()})])
    }
    regressions = tables["regressions"][tables["regressions"]["run"].isin(bases)]
    positions: Mapping[Any, Any] = regressions.groupby("run").indices
    hashes = pd.util.hash_pandas_object(regressions, index=False).to_numpy()
    in_order = runs[runs["run"].isin(bases)].set_index("run", drop=False).groupby("job")["run"]
    neighbours = {"previous": in_order.shift(1).dropna(), "next": in_order.shift(-1).dropna()}

    @lru_cache(_RUNS_KEPT_IN_MEMORY)
    def side(key: str) -> Side:
        folder = by_key[key].folder
        costs, health = read_step_costs(folder), read_table(folder, HEALTH)
        model = {each.name: read_table(folder, each) for each in MODEL_TABLES}
        slow_ranks = stragglers[stragglers["run"] == key]
        resources = read_table(folder, RESOURCE_METRICS)
        return Side(key, overviews[key], costs, slow_ranks, health, model, resources)

    def render(base: str, new: str, urls: Mapping[str, str]) -> str:
        figures = regressions.take(positions.get(new, []))
        comparison = with_nightly_noise(compare(side(base), side(new)), figures)
        return diff_html(comparison, lang, urls, _diff_context(comparison, figures, lang))

    for new, base in bases.items():
        urls = {"base": links.report(base), "new": links.report(new), "fleet": links.fleet}
        urls["job"] = links.job(overviews[new]["job"])
        urls |= {name: str(links.diff(of[new])) for name, of in neighbours.items() if new in of}
        sides = [
            (key, by_key[key].manifest.made_at, overviews[key]["labels"]) for key in (base, new)
        ]
        inputs = sides, urls, hashes[positions.get(new, [])].tobytes()
        yield _Page(diff_file(new), inputs, partial(render, base, new, urls))


def _diff_context(comparison: Comparison, figures: pd.DataFrame, lang: Language) -> list[str]:
    """Why this is the base, and how the diff's figure relates to that of the job's page."""
    flagged = figures[figures["status"].isin(FLAGGED)]
    drifted = (flagged["drift_from"] == comparison.base.name).any()
    why = "previous" if flagged.empty else "best" if drifted else "last_good"
    sentences = [text(f"diff.base.{why}", lang)]
    for step in records(figures[figures["metric"] == "step"]):
        if change := wording.change_in_run(step, comparison.new.overview):
            times = {name: duration(step[f"{name}_us"]) for name in ("value", "baseline")}
            sentences.append(text("diff.against_baseline", lang, change=change, **times))
    return sentences


def _pages_without_diff(
    runs: pd.DataFrame, bases: Mapping[str, str], links: Links, lang: Language
) -> Iterator[_Page]:
    """A report is made before its diff, and always links to it. So each link needs a page."""
    for run, job in runs.loc[~runs["run"].isin(set(links.diffed_runs)), ["run", "job"]].to_numpy():
        view = {"run": run, "base": bases.get(run), "job_url": links.job(job)}
        page = partial(render_page, "history/diff/no_diff.html", lang, **view)
        yield _Page(diff_file(run), view, page, _NO_DIFF)


def _job_pages(
    tables: Tables,
    evidence: Sequence[Row],
    alerts: Sequence[Alert],
    bases: Mapping[str, str],
    links: Links,
    lang: Language,
    now: pd.Timestamp,
) -> Iterator[_Page]:
    positions: dict[str, Mapping[Any, Any]] = {
        name: tables[name].groupby("job").indices for name in _BY_JOB
    }
    hashes = {
        name: pd.util.hash_pandas_object(tables[name], index=False).to_numpy() for name in _BY_JOB
    }
    keys = tables["runs"]["run"].to_numpy()

    def render(
        rows: Mapping[str, Any], job_alerts: Sequence[AlertText], kernels: Sequence[Row]
    ) -> str:
        own = {name: tables[name].take(at) for name, at in rows.items()}
        return job_html(own, job_alerts, bases, links, lang, zone_name(now), kernels)

    for job in tables["jobs"]["job"]:
        rows = {name: positions[name].get(job, []) for name in _BY_JOB}
        views = (alert.for_jobs([job]) for alert in alerts if job in alert.jobs)
        job_alerts = _costliest_first(alert_text(v, lang, links) for v in views if v.is_open)
        inputs = [hashes[name][at].tobytes() for name, at in rows.items()]
        diffed = [key in links.diffed_runs for key in keys[rows["runs"]]]
        kernels = [piece for piece in evidence if piece["job"] == job]
        yield _Page(
            job_file(job),
            (inputs, job_alerts, diffed, kernels),
            partial(render, rows, job_alerts, kernels),
        )
