"""Read-only SQL over every stored table.

DuckDB gets the tables as Arrow datasets, and no access to files, extensions or the network.
"""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa

from ascend_assets.core.arguments import check_path, wrong_argument
from ascend_assets.core.errors import InputError, UsageError
from ascend_assets.core.resources import Language, column_text, text
from ascend_assets.core.safe_names import decoded_name
from ascend_assets.core.table import Table
from ascend_assets.history.catalog import HISTORY_TABLES
from ascend_assets.kernel_tools.catalog import KERNEL_CATALOG
from ascend_assets.profiling.catalog import RUN_CATALOG
from ascend_assets.store.analyzed_folders import analyzed_folders, csv_file, read_csv_table
from ascend_assets.store.datasets import (
    RUN_LABELS,
    Source,
    damaged_tables,
    dataset,
    unreadable_tables,
)
from ascend_assets.store.folders import Store
from ascend_assets.store.history_files import history_folder
from ascend_assets.store.home import home_path, open_home

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}
# A SELECT that holds a PIVOT has the type MULTI or, in DuckDB 1.4, is a CREATE for each pivoted
# column and then a SELECT. Other statements can look the same, but do not begin like this.
_SELECT_START = re.compile(
    r"(?:[\s(]|--[^\n]*|/\*.*?\*/)*+(PIVOT|SELECT|FROM|WITH)\b", re.IGNORECASE | re.DOTALL
)
_UNDECODED_BYTE = re.compile("[\ud800-\udfff]")
_MISTAKES = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)


@dataclass(frozen=True)
class _Area:
    """Tables that lie in the same folders."""

    tables: Sequence[Table]
    labels: Sequence[str] = ()
    """The columns that say which folder a row is from."""


_RUNS = _Area([asset.table for asset in RUN_CATALOG.stored], RUN_LABELS)
_HISTORY = _Area(list(HISTORY_TABLES.values()))
_KERNELS = _Area([asset.table for asset in KERNEL_CATALOG.stored], RUN_LABELS)
_AREAS = (_HISTORY, _RUNS, _KERNELS)
_FOLDER_MARKERS = ("overview", "kernel_evidence")


def query(
    sql: str, home: str | PathLike[str] | None = None, *, parameters: Sequence[object] = ()
) -> pd.DataFrame:
    """The result of one SELECT in DuckDB's dialect. `parameters` fill its `?` marks.

    `home` can also be a folder that `analyze` or `kernel` wrote. In a home, a run's table that
    is damaged is left out, with a warning.
    """
    if not isinstance(sql, str):
        raise wrong_argument("text", "sql", sql)
    if home is not None:
        check_path("home", home)
    if _UNDECODED_BYTE.search(sql):
        raise UsageError("query.not_utf8")
    path = home_path(home)
    if not (path / "store").is_dir() and (folders := analyzed_folders(path, _FOLDER_MARKERS)):
        return _execute(sql, parameters, _folder_tables(sql, path, folders))
    opened = open_home(home, create=False)
    is_consistent, busy = False, set[Path]()
    while not is_consistent:
        store, history = opened.store, _history_times(opened.store)
        listed = store.complete_runs(), store.complete_kernels()
        runs, kernels = ([each for each in area if each.folder not in busy] for area in listed)
        areas = [(_HISTORY, [Source(history_folder(store), {})])]
        areas += [(_RUNS, [*map(Source.of, runs)]), (_KERNELS, [*map(Source.of, kernels)])]
        rows, damaged = _query_intact(sql, parameters, areas)
        # A result that was refreshed meanwhile may have mixed old tables with new ones. Like any
        # that is being refreshed, it is left out.
        changed = store.changed([*runs, *kernels])
        is_consistent, busy = not changed and history == _history_times(store), busy | changed
    if damaged:
        values = {"count": len(damaged), "file": min(damaged)}
        warnings.warn(text("store.left_out", opened.settings.lang, **values), stacklevel=2)
    return rows


def _named_in(sql: str) -> set[str]:
    return set(re.findall(r"\w+", sql.lower()))


def _folder_tables(sql: str, path: Path, folders: Sequence[Path]) -> dict[str, pa.Table]:
    """The tables that the query names. `job` is the name of `path`, and `run` that of a folder."""
    named, tables = _named_in(sql), {}
    for table in (table for table in (*_RUNS.tables, *_KERNELS.tables) if table.name in named):
        frames = []
        for folder in (folder for folder in folders if csv_file(folder, table).exists()):
            names = (decoded_name(each.resolve().name) for each in (path, folder))
            labels = dict(zip(RUN_LABELS, names, strict=True))
            rows = read_csv_table(folder, table)
            frames.append(rows.assign(**labels)[[*labels, *rows.columns]])
        if 0 < len(frames) < len(folders):
            count = len(folders) - len(frames)
            warnings.warn(text("query.folders_lack", table=table.name, count=count), stacklevel=3)
        if frames:
            tables[table.name] = pa.Table.from_pandas(pd.concat(frames), preserve_index=False)
    return tables


def _history_times(store: Store) -> list[int]:
    return [file.stat().st_mtime_ns for file in sorted(history_folder(store).glob("*.parquet"))]


def _query_intact(
    sql: str, parameters: Sequence[object], areas: Sequence[tuple[_Area, list[Source]]]
) -> tuple[pd.DataFrame, set[Path]]:
    """The rows, and the damaged files that were left out."""
    named = _named_in(sql)
    tables = [(t, sources) for area, sources in areas for t in area.tables if t.name in named]
    damaged = {f for table, sources in tables for f in damaged_tables(table, sources)}
    try:
        rows = _execute(sql, parameters, _datasets(areas, damaged))
    except InputError:
        # Damage that no checksum has shown is only found by reading each file alone.
        found = {f for table, sources in tables for f in unreadable_tables(table, sources)}
        if found <= damaged:
            raise
        damaged |= found
        rows = _execute(sql, parameters, _datasets(areas, damaged))
    return rows, damaged


def _datasets(
    areas: Sequence[tuple[_Area, list[Source]]], left_out: Collection[Path]
) -> dict[str, object]:
    return {
        table.name: dataset(table, sources, area.labels, left_out)
        for area, sources in areas
        for table in area.tables
    }


def _execute(sql: str, parameters: Sequence[object], tables: Mapping[str, object]) -> pd.DataFrame:
    with duckdb.connect(config=_SEALED) as connection:
        for name, rows in tables.items():
            connection.register(name, rows)
        connection.execute("SET TimeZone = 'UTC'; SET lock_configuration = true")
        try:
            _check_reads_only(sql, connection.extract_statements(sql))
            return _frame(connection.execute(sql, parameters))
        except duckdb.PermissionException:
            raise UsageError("query.outside") from None
        except _MISTAKES as error:
            raise UsageError("query.wrong", cause=str(error)) from None
        except duckdb.Error as error:
            raise InputError("query.failed", cause=str(error)) from None


def stored_table(name: str, home: str | PathLike[str] | None = None) -> pd.DataFrame:
    """One table of all runs, as `SELECT * FROM name` gives it."""
    return query(f'SELECT * FROM "{_named(name)[1].name}"', home)


def list_tables(lang: Language = "en") -> pd.DataFrame:
    """The tables that a query can name, and what each holds."""
    rows = [(table.name, table.describe(lang)) for area in _AREAS for table in area.tables]
    return pd.DataFrame(rows, columns=["table", "description"])


def list_columns(name: str, lang: Language = "en") -> pd.DataFrame:
    """The columns of one table, their types and their meanings."""
    area, table = _named(name)
    kinds = dict.fromkeys(area.labels, "text") | {c.name: c.kind for c in table.columns}
    rows = [(column, kind, column_text(name, column, lang)) for column, kind in kinds.items()]
    return pd.DataFrame(rows, columns=["column", "type", "description"])


def _frame(result: duckdb.DuckDBPyConnection) -> pd.DataFrame:
    """A date stays a date, and a sum of integers, which has 128 bits in DuckDB, an integer."""
    is_wide = [str(column[1]) == "HUGEINT" for column in result.description]
    frame = result.df(date_as_object=True)
    exact = [name for name in frame.columns[is_wide] if not (frame[name].abs() >= 2**53).any()]
    return frame.astype(dict.fromkeys(exact, "Int64"))


def _named(name: str) -> tuple[_Area, Table]:
    tables = {table.name: (area, table) for area in _AREAS for table in area.tables}
    if name not in tables:
        raise UsageError("query.no_such_table", name=name, tables=", ".join(tables))
    return tables[name]


def _check_reads_only(sql: str, statements: Sequence[duckdb.Statement]) -> None:
    kinds, types = [statement.type for statement in statements], duckdb.StatementType
    pivots = [types.MULTI], [*[types.CREATE] * (len(kinds) - 1), types.SELECT]
    if kinds != [types.SELECT] and not (kinds in pivots and _SELECT_START.match(sql)):
        raise UsageError("query.only_select")
