"""Reads the runs to compare: captures, folders that `analyze` wrote, stored runs and results."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

import pandas as pd

from ascend_assets.captures.capture import Run
from ascend_assets.captures.discovery.find_runs import runs_at
from ascend_assets.core.arguments import PathName, check_path, wrong_argument
from ascend_assets.core.bucket_paths import is_url, shown_path
from ascend_assets.core.errors import InputError, UsageError
from ascend_assets.core.options import Options
from ascend_assets.core.outputs import error_messages
from ascend_assets.core.safe_names import storable_text
from ascend_assets.core.table import Table, records
from ascend_assets.history.diff.compare import Side
from ascend_assets.history.diff.phases import MODEL_TABLES
from ascend_assets.history.stored_work import read_step_costs
from ascend_assets.history.tables import Tables
from ascend_assets.profiling.analyze import Analysis, RunResult, lazy_tables
from ascend_assets.profiling.health.tables import HEALTH, OVERVIEW
from ascend_assets.profiling.ranks.tables import STRAGGLERS
from ascend_assets.profiling.resource_metrics.tables import RESOURCE_METRICS
from ascend_assets.profiling.step_costs.tables import STEP_COSTS
from ascend_assets.render.formats import local_times
from ascend_assets.store.analyzed_folders import analyzed_folders, csv_file, read_csv_table
from ascend_assets.store.folders import Store
from ascend_assets.store.home import home_path, open_home
from ascend_assets.store.manifest import read_manifest
from ascend_assets.store.tables import read_table

RunSource = PathName | RunResult | Analysis

COMPARED_TABLES = (OVERVIEW, HEALTH, STEP_COSTS, STRAGGLERS, RESOURCE_METRICS, *MODEL_TABLES)
"""All that a comparison reads of a run, and so the files that a baseline must keep."""
_RUNS_NAMED = 3


@dataclass(frozen=True)
class SideReader:
    options: Options
    home: PathName | None = None

    def __post_init__(self) -> None:
        if self.home is not None:
            check_path("home", self.home)

    def one(self, argument: str, source: RunSource) -> Side:
        return self.read(argument, source, only_one=True)[0]

    def read(self, argument: str, source: RunSource, *, only_one: bool = False) -> list[Side]:
        """`argument` is what an error calls `source`."""
        if isinstance(source, RunResult | Analysis):
            runs = [source] if isinstance(source, RunResult) else source.runs
            if only_one and len(runs) > 1:
                raise UsageError("diff.several_results", name=argument, count=len(runs))
            return [self._side(each.run.name, each.tables) for each in runs]
        if not isinstance(source, str | os.PathLike) or source == "":
            raise wrong_argument("run", argument, source)
        name = os.fspath(source)
        if not names_a_path(name):
            folder = stored_folder(name, self.home, Store.run_folder)
            tables = {t.name: read_table(folder, t) for t in COMPARED_TABLES if t is not STEP_COSTS}
            zone = open_home(self.home, create=False).settings.options.time_zone
            return [self._side(name, tables | {STEP_COSTS.name: read_step_costs(folder)}, zone)]
        with contextlib.ExitStack() as stack:
            found: Iterable[Tables]
            try:
                captured = stack.enter_context(runs_at(name)).runs
                names = [_place(run, captured) for run in captured] if captured[1:] else [name]
                # Lazily: finding fixes, which a comparison does not read, can take longer than it.
                found = (lazy_tables(run, self.options) for run in captured)
            except InputError:
                if not (folders := _result_folders(name)):
                    raise
                names = [storable_text(str(folder)) for folder in folders]
                found = (read_folder(folder, COMPARED_TABLES) for folder in folders)
            if only_one and len(names) > 1:
                named = ", ".join(names[:_RUNS_NAMED])
                raise InputError("diff.several_runs", path=name, count=len(names), names=named)
            return [self._side(*each) for each in zip(names, found, strict=True)]

    def _side(self, name: str, tables: Tables, zone: tzinfo | None = None) -> Side:
        if tables[OVERVIEW.name].empty or not (tables[STEP_COSTS.name]["metric"] == "shape").any():
            errors = error_messages(tables[HEALTH.name])
            raise InputError("diff.unusable", run=name, cause=next(iter(errors), ""))
        overview = records(local_times({name: tables[OVERVIEW.name]}, zone)[name])[0]
        if self.options.filter and overview["filter"] != str(self.options.filter):
            raise UsageError("diff.other_filter", run=name, filter=str(self.options.filter))
        costs, stragglers, health = (tables[t.name] for t in (STEP_COSTS, STRAGGLERS, HEALTH))
        model = {each.name: tables[each.name] for each in MODEL_TABLES}
        return Side(name, overview, costs, stragglers, health, model, tables[RESOURCE_METRICS.name])


def names_a_path(name: str) -> bool:
    return is_url(name) or os.path.lexists(name)


def _result_folders(path: str) -> list[Path]:
    """`PATH/output` does not stand in for captures that are gone: it may be an older run's."""
    folders = [] if is_url(path) else analyzed_folders(Path(path))
    return [folder for folder in folders if folder != Path(path, "output")]


def read_folder(folder: Path, tables: Sequence[Table]) -> dict[str, pd.DataFrame]:
    files = (csv_file(folder, table) for table in tables)
    if missing := [file.name for file in files if not file.exists()]:
        raise InputError("diff.files_missing", folder=str(folder), files=", ".join(missing))
    return {table.name: read_csv_table(folder, table) for table in tables}


def _place(run: Run, runs: Sequence[Run]) -> str:
    """The folder of all its ranks or, if another run shares that, one capture."""
    folder = os.path.commonpath([capture.path for capture in run.captures])
    others = (capture for other in runs if other is not run for capture in other.captures)
    shared = any(capture.path.is_relative_to(folder) for capture in others)
    return storable_text(shown_path(run.captures[0].path if shared else folder))


def stored_folder(key: str, home: PathName | None, locate: Callable[[Store, str], Path]) -> Path:
    """The folder of a complete result in the home."""
    folder = None
    if key == Path(key).name:
        with contextlib.suppress(InputError):  # No home: the message below covers that too.
            folder = locate(open_home(home, create=False).store, key)
    manifest = folder and read_manifest(folder)
    if not (folder and manifest):
        raise InputError("diff.no_such_run", name=key, home=str(home_path(home)))
    if not manifest.complete:
        raise InputError("diff.being_made", run=key)
    return folder
