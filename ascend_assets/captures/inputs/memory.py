"""The memory tables, from CSV files or the database, reduced to a bounded number of rows.

The allocator writes a row for every allocation, so a long capture has millions. The files' MB and
KB are binary units.
"""

import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ascend_assets.captures.inputs.vendor_summaries import Record
from ascend_assets.core.errors import InputError
from ascend_assets.core.limits import check_limit
from ascend_assets.core.messages import Problem, problem
from ascend_assets.formats.bad_rows import BadRows, as_warnings
from ascend_assets.formats.header import TableLayout, simplified
from ascend_assets.formats.sqlite import columns_of, open_database
from ascend_assets.formats.table_file import open_table

Read = tuple[list[Record], list[Problem]]
_Thin = Callable[[pa.Table], pa.Table]

ALLOCATOR, WITH_CANN, PROCESS = "allocator", "with_cann", "process"
"""The pools: the framework's allocator, that and CANN's pool together, and the whole process."""

_POOLS = {
    **dict.fromkeys(("pta", "mindspore"), ALLOCATOR),
    # CANN's pool alone never exceeds the sum. It stands for the sum where there is no framework.
    **dict.fromkeys(("pta+ge", "mindspore+ge", "ge"), WITH_CANN),
    "app": PROCESS,
}
_CURVE_INTERVALS = 1000
_BATCH_ROWS = 100_000
_ROWS_PER_TIME = 10
_LARGEST = 2.0**62
_TEXTS = ("name", "npu")
_RECORD_COLUMNS = ("time_ns", "allocated_bytes", "reserved_bytes")
_UNITS = {"kb": ("bytes", 2**10), "mb": ("bytes", 2**20), "us": ("ns", 1000)}
_DEVICE = ("Device Type", "Device")

_RECORDS = TableLayout(
    texts={"name": ("Component",), "npu": _DEVICE},
    numbers={
        "time_us": ("Timestamp(us)",),
        "allocated_mb": ("Total Allocated(MB)",),
        "reserved_mb": ("Total Reserved(MB)",),
        "allocated_kb": ("Total Allocated(KB)",),
        "reserved_kb": ("Total Reserved(KB)",),
    },
    required=[("name",), ("time_us",), ("reserved_mb", "reserved_kb")],
)
_BLOCKS = TableLayout(
    texts={"name": ("Name",), "npu": _DEVICE},
    numbers={
        "size_kb": ("Size(KB)",),
        "time_us": ("Allocation Time(us)",),
        "release_us": ("Release Time(us)",),
        # msprof's own file has this in KB. It lists only CANN's pool, so it gives no rows.
        "allocated_mb": ("Allocation Total Allocated(MB)",),
    },
    required=[("name",), ("size_kb",), ("time_us",)],
)


def read_records(path: Path, name: str) -> Read:
    rows, problems = _csv_rows(path, name, _RECORDS, _thinned)
    return _pool_rows(rows, name), problems + _rounding_problems(rows, name)


def read_blocks(path: Path, name: str) -> Read:
    rows, problems = _csv_rows(path, name, _BLOCKS)
    rounded = _rounding_problems(rows, name)
    return [] if rounded else _held_blocks(rows, name), problems + rounded


def read_hccl(path: Path, name: str) -> Read:
    rows, problems = _csv_rows(path, name, _RECORDS)
    return _hccl_peaks(rows), problems


def read_database_records(path: Path, name: str) -> Read:
    with open_database(path, name) as db:
        pools = _database_rows(
            db,
            "MEMORY_RECORD",
            "component",
            thin=_thinned,
            time_ns="timestamp",
            allocated_bytes="totalAllocated",
            reserved_bytes="totalReserved",
        )
        process = _database_rows(db, "NPU_MEM", "type", time_ns="timestampNs", reserved_bytes="hbm")
    return _pool_rows(pa.concat_tables([pools, process], promote_options="default"), name), []


def read_database_blocks(path: Path, name: str) -> Read:
    with open_database(path, name) as db:
        rows = _database_rows(
            db,
            "OP_MEMORY",
            "name",
            size_bytes="size",
            time_ns="allocationTime",
            release_ns="releaseTime",
            allocated_bytes="allocationTotalAllocated",
        )
    return _held_blocks(rows, name), []


def read_database_hccl(path: Path, name: str) -> Read:
    with open_database(path, name) as db:
        rows = _database_rows(
            db,
            "NPU_MODULE_MEM",
            "moduleId",
            ("ENUM_MODULE", "name"),
            reserved_bytes="totalReserved",
        )
    return _hccl_peaks(rows), []


def _csv_rows(
    path: Path, name: str, layout: TableLayout, thin: _Thin = lambda rows: rows
) -> tuple[pa.Table, list[Problem]]:
    """`thin` is applied to each block as it is read."""
    faults = BadRows(name)
    try:
        blocks = open_table(path, name, [layout]).parsed(faults)
        rows = pa.concat_tables(thin(_in_bytes_and_ns(block.cells)) for block in blocks)
    except InputError as error:
        if error.message.code == "no_table" and path.stat().st_size == 0:
            return pa.table({}), []  # msprof leaves an empty file when it has nothing to record.
        raise
    if not faults.counts:
        return rows, []
    first = faults.problems()[0].message.values["rows"]
    found = problem("bad_memory_rows", "error", file=name, count=faults.counts.total(), rows=first)
    return rows, [found] if faults.rows_lost else as_warnings([found])


def _in_bytes_and_ns(rows: pa.Table) -> pa.Table:
    """A float holds a time to a quarter of a microsecond."""
    columns = {}
    for field in rows.column_names:
        if field in _TEXTS:
            columns[field] = rows[field]
        else:
            stem, _, unit = field.rpartition("_")
            new_unit, factor = _UNITS[unit]
            columns[f"{stem}_{new_unit}"] = pc.multiply(rows[field], float(factor))
    return pa.table(columns)


def _database_rows(
    db: sqlite3.Connection,
    table: str,
    name_column: str,
    names: tuple[str, str] = ("STRING_IDS", "value"),
    thin: _Thin = lambda rows: rows,
    **numbers: str,
) -> pa.Table:
    """As `_csv_rows`. `name_column` holds ids into the table and column `names`."""
    # Early versions write `total_allocated` for `totalAllocated`.
    present = {
        simplified(column): column for column in columns_of(db, table) if column.isidentifier()
    }
    found = [present.get(simplified(column)) for column in (name_column, *numbers.values())]
    if None in found or names[1] not in columns_of(db, names[0]):
        return pa.table({})
    cells = ", ".join(f"CAST(t.{column} AS REAL)" for column in found[1:])
    cursor = db.execute(
        f"SELECT CAST(n.{names[1]} AS TEXT), 'NPU:' || {present.get('deviceid', 'NULL')}, {cells}"
        f" FROM {table} t LEFT JOIN {names[0]} n ON n.id = t.{found[0]}"
    )
    schema = pa.schema(dict.fromkeys(_TEXTS, pa.string()) | dict.fromkeys(numbers, pa.float64()))
    batches = iter(lambda: cursor.fetchmany(_BATCH_ROWS), [])
    parts = (thin(pa.table(list(zip(*batch, strict=True)), schema=schema)) for batch in batches)
    return pa.concat_tables([schema.empty_table(), *parts])


def _amounts(rows: pa.Table, column: str) -> np.ndarray:
    """NaN where it is absent or cannot be true. msprof writes -1 for unknown."""
    if column not in rows.column_names:
        return np.full(len(rows), np.nan)
    values = rows[column].to_numpy()
    return np.where((values >= 0) & (values < _LARGEST), values, np.nan)


def _labelled(rows: pa.Table, column: str) -> tuple[np.ndarray, list[str]]:
    """Each row's position in the list of the column's distinct texts."""
    if column not in rows.column_names:
        return np.zeros(len(rows), int), [""]
    coded = rows[column].fill_null("").combine_chunks().dictionary_encode()
    return coded.indices.to_numpy(), [text.strip() for text in coded.dictionary.to_pylist()]


def _by_device(rows: pa.Table) -> Iterator[tuple[int | None, np.ndarray]]:
    """Each NPU's number, if the file gives one, and which rows are its own."""
    codes, labels = _labelled(rows, "npu")
    for code, label in enumerate(labels):
        if found := re.fullmatch(r"(?:NPU|Ascend)?:?(\d{1,5})?", label, re.IGNORECASE):
            yield (int(found[1]) if found[1] else None), codes == code


def _named(labelled: tuple[np.ndarray, list[str]], wanted: Iterable[str]) -> np.ndarray:
    codes, labels = labelled
    names = set(wanted)
    return np.isin(codes, [at for at, label in enumerate(labels) if label.casefold() in names])


def _times_are_rounded(times: np.ndarray) -> bool:
    """A spreadsheet saves 1736408883573957.92 as 1.73641E+15."""
    known = times[~np.isnan(times)]
    return len(known) > _ROWS_PER_TIME * len(np.unique(known))


def _rounding_problems(rows: pa.Table, file: str) -> list[Problem]:
    rounded = _times_are_rounded(_amounts(rows, "time_ns"))
    return [problem("rounded_memory_times", "warning", file=file)] if rounded else []


def _thinned(rows: pa.Table) -> pa.Table:
    """Without the records that the curve does not need. Rounded times stay, so that they show."""
    if not len(rows) or _times_are_rounded(_amounts(rows, "time_ns")):
        return rows
    return rows.take(np.concatenate([np.zeros(0, int), *(at for _, _, at in _chosen(rows))]))


def _chosen(rows: pa.Table) -> Iterator[tuple[int | None, str, np.ndarray]]:
    """By device and pool: the rows of its peaks and, for the allocator, of its highs and lows."""
    names = _labelled(rows, "name")
    times, allocated, reserved = (_amounts(rows, name) for name in _RECORD_COLUMNS)
    for device, own in _by_device(rows):
        for pool in (ALLOCATOR, WITH_CANN, PROCESS):
            at = np.flatnonzero(own & _named(names, (n for n, p in _POOLS.items() if p == pool)))
            at = at[np.argsort(times[at], kind="stable")]
            chosen = {*_peak(allocated[at]), *_peak(reserved[at])}
            if pool == ALLOCATOR:
                chosen.update(highs_and_lows(times[at], allocated[at], _CURVE_INTERVALS))
            yield device, pool, at[sorted(chosen)]


def _pool_rows(rows: pa.Table, file: str) -> list[Record]:
    if not len(rows):
        return []
    columns = {name: _amounts(rows, name) for name in _RECORD_COLUMNS}
    if _times_are_rounded(columns["time_ns"]):
        del columns["time_ns"]
    return [
        {"device": device, "npu": device, "pool": pool, "file": file} | cells
        for device, pool, at in _chosen(rows)
        for cells in _integers(columns, at)
    ]


def _peak(values: np.ndarray) -> list[int]:
    return [] if np.isnan(values).all() else [int(np.nanargmax(values))]


def highs_and_lows(times: np.ndarray, values: np.ndarray, intervals: int) -> list[int]:
    """The positions of both ends, and of the highest and lowest value in each interval of time."""
    known = np.flatnonzero(~np.isnan(times + values))
    if len(known) <= 2 * intervals:
        return list(known)
    times = times[known]
    edges = np.searchsorted(times, np.linspace(times[0], times[-1], intervals + 1)[1:-1])
    parts = (each for each in np.split(known, edges) if len(each))
    extremes = (each[pick(values[each])] for each in parts for pick in (np.argmin, np.argmax))
    return [known[0], *extremes, known[-1]]


def _integers(columns: Mapping[str, np.ndarray], at: np.ndarray) -> list[Record]:
    cells = {name: pa.array(each[at].round(), from_pandas=True) for name, each in columns.items()}
    rows: list[Record] = pa.table(
        {name: each.cast(pa.int64(), safe=False) for name, each in cells.items()}
    ).to_pylist()
    return rows


def _held_blocks(rows: pa.Table, file: str) -> list[Record]:
    """The allocator's blocks that are alive at its peak, and those that are never released."""
    if not len(rows):
        return []
    codes, ops = _labelled(rows, "name")
    columns = {name: _amounts(rows, name) for name in ("time_ns", "size_bytes")}
    times, sizes = columns.values()
    totals, releases = _amounts(rows, "allocated_bytes"), _amounts(rows, "release_ns")
    of_cann = np.array([op.startswith("cann::") for op in ops])[codes]
    kept: list[Record] = []
    for device, own in _by_device(rows):
        at = np.flatnonzero(own & ~of_cann & (sizes > 0) & ~np.isnan(times + totals))
        if not len(at):
            continue
        at = at[np.argsort(times[at], kind="stable")]
        peak = at[totals[at].argmax()]
        alive = (times <= times[peak]) & ~(releases <= times[peak])
        at = at[alive[at] | np.isnan(releases[at])]
        check_limit("summary_rows", len(kept) + len(at), file)
        same = {"device": device, "npu": device, "peak_bytes": round(totals[peak]), "file": file}
        for row, cells in zip(at, _integers(columns, at), strict=True):
            flags = {"at_peak": bool(alive[row]), "released": not np.isnan(releases[row])}
            kept.append(same | cells | flags | {"op": ops[codes[row]] or None})
    return kept


def _hccl_peaks(rows: pa.Table) -> list[Record]:
    if not len(rows):
        return []
    reserved = _amounts(rows, "reserved_bytes")
    wanted = _named(_labelled(rows, "name"), ["hccl"]) & ~np.isnan(reserved)
    return [
        {"device": device, "npu": device, "reserved_bytes": round(reserved[own & wanted].max())}
        for device, own in _by_device(rows)
        if (own & wanted).any()
    ]
