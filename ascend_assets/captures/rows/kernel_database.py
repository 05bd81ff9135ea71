"""Kernel rows from a profiler's SQLite export, as the blocks that its CSV would have given.

Each task must be placed in a step and paired with its counters. A replayed graph makes both hard:
every execution of one of its kernels has the same task id and the same launch, which is that of
the graph's capture.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ascend_assets.captures.rows.kernel_rows import NO_STEP
from ascend_assets.captures.rows.normalize import NO_GRAPH
from ascend_assets.captures.rows.table_layouts import KERNELS, RATIO_HEADERS
from ascend_assets.core.errors import InputError
from ascend_assets.core.limits import check_limit, limit
from ascend_assets.formats.csv_blocks import Block
from ascend_assets.formats.numbers import MISSING
from ascend_assets.formats.sqlite import columns_of, open_database

BATCH_ROWS = 50_000
_UNPLACED = -1
_BLOCK_TEXT_BYTES = 32 << 20
# The second has the tasks that carry out collectives, which the CSV lists among the kernels.
_KERNEL_TABLES = ("COMPUTE_TASK_INFO", "COMMUNICATION_SCHEDULE_TASK_INFO")
_TEXT_COLUMNS = {
    "name": "name",
    "op_type": "opType",
    "core": "taskType",
    "hf32": "hf32Eligible",
    "input_shapes": "inputShapes",
    "input_dtypes": "inputDataTypes",
    "input_formats": "inputFormats",
    "output_shapes": "outputShapes",
    "output_dtypes": "outputDataTypes",
    "output_formats": "outputFormats",
}
_ID_COLUMNS = {
    "stream": "streamId",
    "task": "taskId",
    "connection": "connectionId",
    "graph": "modelId",
}
_COUNTERS = {
    **{name: field for field in (*RATIO_HEADERS, "cycles") for name in KERNELS.numbers[field]},
    "aic_total_time": "cube_us",
    "total_time": "cube_us",
    "aiv_total_time": "vector_us",
}
_TIMES = "t.startNs AS start_ns, (t.endNs - t.startNs) / 1000.0 AS duration_us"


def database_blocks(path: Path, name: str) -> Iterator[Block]:
    """Compute kernels, then collectives. A block's row numbers are SQLite row ids."""
    with open_database(path, name) as connection:
        if not columns_of(connection, "STRING_IDS"):
            raise InputError("read.no_kernel_tables", file=name, table="STRING_IDS")
        tables = [table for table in _KERNEL_TABLES if columns_of(connection, table)]
        if not tables and not columns_of(connection, "COMMUNICATION_OP"):
            raise InputError("read.no_kernel_tables", file=name, table=_KERNEL_TABLES[0])
        strings = _Strings(connection, name)
        try:
            tasks, collectives = _executions(connection, tables)
            fields = {k: _COUNTERS[text] for k, text in strings.texts.items() if text in _COUNTERS}
            counters = Counters.read(connection, fields, tasks)
            for table in tables:
                for columns in _batches(connection, _kernel_query(connection, table)):
                    placed = tasks.loc[list(columns["task_row"])]
                    blocks = pa.array(columns["blocks"], pa.string())
                    cells = {"blocks": blocks, **_id_cells(columns), **counters.of(placed)}
                    yield from _blocks(columns, cells, placed, strings)
            for columns in _batches(connection, _collective_query(connection)):
                placed = collectives.loc[list(columns["row"])]
                cells = {"core": pa.repeat("COMMUNICATION", len(placed)), **_id_cells(columns)}
                yield from _blocks(columns, cells, placed, strings)
        # SQLite lets any column hold any type.
        except (ValueError, TypeError, OverflowError, KeyError) as error:
            raise InputError("read.bad_database", file=name, cause=str(error)[:200]) from None


def _executions(
    connection: sqlite3.Connection, kernel_tables: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of TASK and those of COMMUNICATION_OP, indexed by their row ids.

    Each has `step`, `task`, and `execution`: 0 for its task's first run, 1 for the next.
    """
    steps = _step_windows(connection)
    ids = " UNION ALL ".join(f"SELECT globalTaskId FROM {table}" for table in kernel_tables)
    tasks = _launched(connection, "TASK", "globalTaskId", f"t.globalTaskId IN ({ids})", steps)
    collectives = _launched(connection, "COMMUNICATION_OP", "connectionId", "1", steps)
    rows = pd.concat([tasks, collectives], keys=[False, True], names=["is_collective"])
    rows = rows.reset_index().sort_values("start", kind="stable")
    windows = _with_replays_placed(rows, steps) if len(steps) else _UNPLACED
    rows["step"] = np.append(steps[:, 0], NO_STEP)[windows]
    is_collective = rows["is_collective"].to_numpy(bool)
    rows = rows.set_index("row")[["step", "task", "execution"]]
    return rows[~is_collective], rows[is_collective]


def _step_windows(connection: sqlite3.Connection) -> np.ndarray:
    """Rows of id, start and end, on the host."""
    query = (
        "SELECT id, startNs, COALESCE(endNs, 9223372036854775807) FROM STEP_TIME"
        " WHERE id IS NOT NULL AND startNs IS NOT NULL ORDER BY startNs"
    )
    return _integers(connection, query if columns_of(connection, "STEP_TIME") else None, 3)


def _integers(connection: sqlite3.Connection, query: str | None, width: int) -> np.ndarray:
    parts = [np.zeros((0, width), np.int64)]
    if query:
        cursor = connection.execute(query)
        while rows := cursor.fetchmany(BATCH_ROWS):
            parts.append(np.array(rows, np.int64))
    return np.concatenate(parts)


def _launched(
    connection: sqlite3.Connection, table: str, task_column: str, where: str, steps: np.ndarray
) -> pd.DataFrame:
    """The table's rows by start time, each in the `window` of `steps` that launched it."""
    present = columns_of(connection, table)
    wanted = {"task": task_column, "launch": "connectionId", "model": "modelId", "start": "startNs"}
    cells = [f"COALESCE(t.{old}, -1)" if old in present else "-1" for old in wanted.values()]
    launch_ns, launches = "t.startNs", ""
    if len(steps) and columns_of(connection, "CANN_API"):
        launch_ns = "api.startNs, t.startNs"
        launches = (
            "LEFT JOIN (SELECT connectionId, MIN(startNs) AS startNs FROM CANN_API GROUP BY 1)"
            " AS api ON api.connectionId = t.connectionId"
        )
    query = (
        f"SELECT t.rowid, {', '.join(cells)}, COALESCE({launch_ns}, -1)"
        f" FROM {table} AS t {launches} WHERE {where}"
    )
    names = ["row", *wanted, "launch_ns"]
    values = _integers(connection, query if present else None, len(names))
    rows = pd.DataFrame(values, columns=names).set_index("row").sort_values("start", kind="stable")
    rows["execution"] = _start_numbers(rows, ["task"])

    window = _host_window(rows["launch_ns"].to_numpy(), steps)
    step_ends = np.append(steps[:, 2], -1)
    rows["window"] = np.where(rows.pop("launch_ns") <= step_ends[window], window, _UNPLACED)
    return rows


def _start_numbers(rows: pd.DataFrame, keys: list[str]) -> "pd.Series[int]":
    """For rows in the order of their start: how many earlier starts those of equal `keys` have."""
    if not rows.duplicated(keys).any():
        return pd.Series(0, rows.index)
    is_new = ~rows.duplicated([*keys, "start"])
    return is_new.groupby([rows[key] for key in keys]).cumsum() - 1


def _host_window(times_ns: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return np.searchsorted(steps[:, 1], times_ns, side="right") - 1


def _with_replays_placed(rows: pd.DataFrame, steps: np.ndarray) -> np.ndarray:
    """The rows' windows. A replay goes by device time, because its launch says nothing.

    A replay stays in one piece, in the step that the host was in when it began. The host may have
    run ahead by then, so the step is never later than that of the next launched kernel.
    """
    window, same_launch = rows["window"].to_numpy(copy=True), ["is_collective", "task", "launch"]
    runs = _start_numbers(rows, same_launch).groupby([rows[key] for key in same_launch])
    replayed = (runs.transform("max") > 0) & (rows["launch"] >= 0)
    in_graph = rows["model"].between(0, NO_GRAPH - 1)
    replayed |= in_graph & (rows["model"].isin(rows["model"][replayed]) | (window == _UNPLACED))
    if not replayed.any():
        return window

    replays = rows[replayed]
    as_captured = replays.sort_values(["launch", "task"], kind="stable")
    # A collective names no graph. It is in that of the task that was captured before it.
    graph = as_captured["model"].mask(as_captured["is_collective"]).ffill().bfill().fillna(-1)
    task = as_captured.groupby(same_launch).ngroup()
    is_first = task == task.groupby(graph).transform("first")
    graph, is_first = graph[replays.index], is_first[replays.index]
    began = replays["start"].groupby([graph, is_first.groupby(graph).cumsum()]).transform("min")

    launched = rows[~replayed & (window != _UNPLACED)]
    following = np.append(launched["window"], len(steps) - 1)
    latest = following[np.searchsorted(launched["start"], began)]
    window[replayed] = np.minimum(_host_window(began.to_numpy(), steps), latest)
    return window


@dataclass(frozen=True)
class Counters:
    """TASK_PMU_INFO, turned from one row per value into one column per counter."""

    tasks: np.ndarray
    first_slots: np.ndarray
    """Where each task's executions begin in `values`."""
    values: dict[str, np.ndarray]

    @classmethod
    def read(
        cls, connection: sqlite3.Connection, fields: Mapping[int, str], executions: pd.DataFrame
    ) -> "Counters":
        """The values have no time. A task's n-th value belongs to its n-th execution."""
        per_task = executions.groupby("task")["execution"].max() + 1
        tasks, runs = per_task.index.to_numpy(), per_task.to_numpy()
        first_slots = np.cumsum(runs) - runs
        if not fields or not len(tasks) or not columns_of(connection, "TASK_PMU_INFO"):
            return cls(tasks, first_slots, {})

        values: dict[int, np.ndarray] = {}
        counts: dict[int, np.ndarray] = {}
        cursor = connection.execute(
            "SELECT globalTaskId, name, value FROM TASK_PMU_INFO"
            f" WHERE name IN ({','.join('?' * len(fields))}) ORDER BY rowid",
            list(fields),
        )
        while rows := cursor.fetchmany(BATCH_ROWS):
            task, counter, value = np.array(rows, np.float64).T
            position = np.searchsorted(tasks, task).clip(max=len(tasks) - 1)
            for key in np.unique(counter).astype(int).tolist():
                if key not in values:
                    values[key] = np.full(runs.sum(), np.nan)
                    counts[key] = np.zeros(len(tasks), np.int32)
                selected = (counter == key) & (tasks[position] == task)
                at = position[selected]
                nth = counts[key][at] + pd.Series(at).groupby(at).cumcount().to_numpy()
                fits = nth < runs[at]
                values[key][(first_slots[at] + nth)[fits]] = value[selected][fits]
                np.add.at(counts[key], at, 1)

        by_field: dict[str, np.ndarray] = {}
        for key, column in values.items():
            field = fields[key]
            # If a replayed task has more or fewer values than executions, none can be paired.
            # Their mean still estimates a ratio, but not one execution's time or cycles.
            unpaired = np.repeat((counts[key] != runs) & (runs > 1), runs)
            owners = np.repeat(tasks, runs)[unpaired]
            means = pd.Series(column[unpaired]).groupby(owners).transform("mean")
            column[unpaired] = means if field.endswith("_ratio") else np.nan
            if field.endswith("_us"):
                column /= 1000  # The database has nanoseconds.
            other = by_field.get(field)  # Two chips' names for one counter.
            by_field[field] = column if other is None else np.where(np.isnan(column), other, column)
        return cls(tasks, first_slots, by_field)

    def of(self, executions: pd.DataFrame) -> dict[str, np.ndarray]:
        slots = self.first_slots[np.searchsorted(self.tasks, executions["task"])]
        slots += executions["execution"].to_numpy()
        return {field: values[slots] for field, values in self.values.items()}


class _Strings:
    """STRING_IDS. It also holds call stacks, so a text is refused only if a kernel uses it."""

    def __init__(self, connection: sqlite3.Connection, file: str) -> None:
        self._file = file
        # One byte past the limit is enough to show that a text is too long.
        query = "SELECT id, CAST(substr(CAST(value AS BLOB), 1, ?) AS TEXT) FROM STRING_IDS"
        self.texts: dict[int, str] = dict(connection.execute(query, [limit("text_bytes") + 1]))

    def encoded(self, ids: Sequence[int | None]) -> tuple[pa.DictionaryArray, np.ndarray]:
        """The texts, each held once, and the size of each row's."""
        codes = pa.array(ids, pa.int64()).dictionary_encode(null_encoding="encode")
        texts = [self.texts.get(key) for key in codes.dictionary.to_pylist()]
        sizes = np.array([len((text or "").encode()) for text in texts])
        check_limit("text_bytes", int(sizes.max()), self._file)
        dictionary = pa.array([None if text in MISSING else text for text in texts], pa.string())
        return pa.DictionaryArray.from_arrays(codes.indices, dictionary), sizes[codes.indices]


def _kernel_query(connection: sqlite3.Connection, table: str) -> str:
    present, of_task = columns_of(connection, table), columns_of(connection, "TASK")
    texts = [f"c.{old} AS {new}" for new, old in _TEXT_COLUMNS.items() if old in present]
    ids = [f"t.{old} AS {new}" for new, old in _ID_COLUMNS.items() if old in of_task]
    # In the newest schema blockDim means something else, so blockNum comes first.
    blocks = next((f"c.{old}" for old in ("blockNum", "blockDim") if old in present), "NULL")
    return (
        f"SELECT c.rowid AS row, t.rowid AS task_row, t.deviceId AS device, {_TIMES},"
        f" {', '.join([*texts, *ids, f'substr({blocks}, 1, 20) AS blocks'])}"
        f" FROM {table} AS c JOIN TASK AS t USING (globalTaskId)"
        # A task that is described twice must not have each of its executions twice.
        f" WHERE +c.rowid IN (SELECT MIN(rowid) FROM {table} GROUP BY globalTaskId)"
    )


def _collective_query(connection: sqlite3.Connection) -> str | None:
    if not (present := columns_of(connection, "COMMUNICATION_OP")):
        return None
    # Older schemas leave the device out: theirs is the process's only one.
    device = "t.deviceId" if "deviceId" in present else "(SELECT MIN(deviceId) FROM TASK)"
    op_type = "t.opType" if "opType" in present else "NULL"
    launch = "t.connectionId" if "connectionId" in present else "NULL"
    return (
        f"SELECT t.rowid AS row, {device} AS device, {_TIMES}, t.opName AS name,"
        f" {op_type} AS op_type, {launch} AS connection FROM COMMUNICATION_OP AS t"
    )


def _batches(connection: sqlite3.Connection, query: str | None) -> Iterator[dict[str, Any]]:
    if query:
        cursor = connection.execute(query)
        fields = [description[0] for description in cursor.description]
        while rows := cursor.fetchmany(BATCH_ROWS):
            yield dict(zip(fields, zip(*rows, strict=True), strict=True))


def _id_cells(columns: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    return {name: pa.array(columns[name], pa.int64()) for name in _ID_COLUMNS if name in columns}


def _blocks(
    columns: Mapping[str, Sequence[Any]],
    own_cells: Mapping[str, Any],
    executions: pd.DataFrame,
    strings: _Strings,
) -> Iterator[Block]:
    """One block, or several if the rows' texts are so long that one would fill the memory."""
    cells = pa.table(
        {
            "start_ns": pa.array(columns["start_ns"], pa.int64()),
            "duration_us": pa.array(columns["duration_us"], pa.float64()),
            "device": pa.array(columns["device"], pa.float64()),
            "step": executions["step"].to_numpy(float),
            **own_cells,
        }
    )
    texts = {name: strings.encoded(columns[name]) for name in _TEXT_COLUMNS if name in columns}
    rows = np.array(columns["row"], np.int64)
    row_bytes = sum((sizes for _, sizes in texts.values()), np.zeros(len(rows), np.int64))
    starts = np.unique(np.cumsum(row_bytes) // _BLOCK_TEXT_BYTES, return_index=True)[1].tolist()
    for start, end in zip(starts, [*starts[1:], len(rows)], strict=True):
        part = cells[start:end]
        for name, (encoded, _) in texts.items():
            part = part.append_column(name, encoded[start:end].dictionary_decode())
        yield Block(part, rows[start:end])
