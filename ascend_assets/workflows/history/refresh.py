"""From the tables of all stored runs to regressions and fleet pages; and accepting a baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from ascend_assets.catalog.history import FLEET_OUTPUT, HISTORY_OUTPUTS
from ascend_assets.catalog.output import Known
from ascend_assets.model.errors import InputError
from ascend_assets.model.message import Message
from ascend_assets.model.names import short_hash, storable
from ascend_assets.model.table import Table
from ascend_assets.model.tables.findings import FINDINGS
from ascend_assets.model.tables.history import FLAGGED, RUN_METRICS, STEP_COSTS
from ascend_assets.model.tables.ranks import STRAGGLERS
from ascend_assets.model.tables.trust import HEALTH, OVERVIEW
from ascend_assets.report.history.links import FLEET_FILE
from ascend_assets.store.across import Source, read_across
from ascend_assets.store.folders import Store, StoredResult
from ascend_assets.store.history import (
    HISTORY_LOCK,
    accepted_runs,
    history_folder,
    save_accepted_runs,
)
from ascend_assets.store.locks import locked
from ascend_assets.store.tables import read_table, stamp_of
from ascend_assets.workflows.history.due import history_state
from ascend_assets.workflows.history.pages import update_pages
from ascend_assets.workflows.home import Home, open_home
from ascend_assets.workflows.making.storing import save_table

TABLES_READ = (OVERVIEW, RUN_METRICS, STRAGGLERS, HEALTH, FINDINGS, STEP_COSTS)


@dataclass(frozen=True)
class History:
    """The validated tables across runs. `history["jobs"]` is short for `history.tables["jobs"]`."""

    tables: dict[str, pd.DataFrame]
    stragglers: pd.DataFrame
    """Of all runs."""
    fleet_page: Path
    written: tuple[str, ...]
    """The pages that this refresh changed."""
    problems: tuple[Message, ...]
    """The stored runs that are damaged, and were left out."""
    state: str
    """Of the store, as this refresh found it."""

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
    """Judge every stored run anew, and rewrite the tables and pages that changed."""
    home = home if isinstance(home, Home) else open_home(home, create=False)
    with locked(home.store.lock_file(HISTORY_LOCK)):
        stored = home.store.complete_runs()
        state = history_state(home, stored)
        try:
            return _refresh(home, stored, state, now)
        except (OSError, pa.ArrowException):
            damaged = _damaged(stored)
            if not damaged:
                raise
            intact = [run for run in stored if run.key not in damaged]
            return _refresh(home, intact, state, now, tuple(damaged.values()))


def accept_baseline(
    name: str, home: str | PathLike[str] | None = None, *, undo: bool = False
) -> tuple[str, pd.DataFrame]:
    """Make a run's level its job's baseline from that run on, or take that back.

    `name` is a run's key, or a job: then its last sound run or, to undo, its last accepted one.
    Gives the run's key, and the job's slowdowns that were open before and are not now.
    """
    opened = open_home(home, create=False)
    before = refresh_history(opened)
    runs = before["runs"]
    named = runs[runs["run"] == name] if name in set(runs["run"]) else runs[runs["job"] == name]
    if named.empty:
        raise InputError("history.no_such_name", name=name, home=str(opened.path))
    eligible = named[named["accepted" if undo else "sound"]]
    if eligible.empty:
        raise InputError("history.not_accepted" if undo else "history.not_sound", name=name)
    key = str(eligible["run"].iloc[-1])
    with locked(opened.store.lock_file(HISTORY_LOCK)):
        accepted = accepted_runs(opened.store)
        save_accepted_runs(opened.store, accepted - {key} if undo else accepted | {key})
    was_open, still_open = before.open_slowdowns, refresh_history(opened).open_slowdowns
    return key, was_open[~was_open["first_run"].isin(still_open["first_run"])]


def _refresh(
    home: Home,
    stored: list[StoredResult],
    state: str,
    now: datetime | None,
    problems: tuple[Message, ...] = (),
) -> History:
    store, lang = home.store, home.settings.lang
    sources = {run.key: Source.of(run) for run in stored}
    known = Known(
        HISTORY_OUTPUTS,
        **_read_inputs(stored, sources),
        accepted=accepted_runs(store),
        lang=lang,
        now=pd.Timestamp(now or pd.Timestamp.now("UTC")),
    )
    last_runs = known["runs"].groupby("job")["run"].last()
    known["findings"] = read_across(FINDINGS, [sources[key] for key in last_runs])
    tables = known.tables()
    for output in HISTORY_OUTPUTS:
        _save_if_changed(store, output.table, tables[output.name])
    listing, written = update_pages(store, stored, tables, known["stragglers"], lang, problems)
    tables[FLEET_OUTPUT.name] = FLEET_OUTPUT.compute({"pages": listing})
    _save_if_changed(store, FLEET_OUTPUT.table, tables[FLEET_OUTPUT.name])
    page = store.results / FLEET_FILE
    return History(tables, known["stragglers"], page, written, problems, state)


def _read_inputs(stored: Sequence[StoredResult], sources: Mapping[str, Source]) -> dict[str, Any]:
    every = list(sources.values())
    with_errors = [sources[run.key] for run in stored if run.marker.error]
    listed = [(*sources[run.key].labels.values(), storable(run.marker.path)) for run in stored]
    return {
        "stored": pd.DataFrame(listed, columns=["job", "run", "path"], dtype="str"),
        HEALTH.name: read_across(HEALTH, with_errors),
        **{table.name: read_across(table, every) for table in (OVERVIEW, RUN_METRICS, STRAGGLERS)},
    }


def _save_if_changed(store: Store, table: Table, frame: pd.DataFrame) -> None:
    folder = history_folder(store)
    # Each row's hash includes its position, so their sum also depends on the order.
    stamp = short_hash(repr((table.names, int(pd.util.hash_pandas_object(frame).sum()))))
    if stamp_of(folder, table.name) != stamp or not (folder / f"{table.name}.csv").is_file():
        save_table(folder, table, frame, stamp=stamp)


def _damaged(stored: Sequence[StoredResult]) -> dict[str, Message]:
    """Slow, as it opens every file alone: only for finding the cause of a failed read."""
    damaged = {}
    for run in stored:
        try:
            for table in TABLES_READ:
                read_table(run.folder, table)
        except InputError as error:
            damaged[run.key] = error.message
    return damaged
