"""`kernel_details.csv` and `op_summary.csv` in the vendor's text form, built column by column."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ascend_assets.synthetic.rows import (
    COMPUTE_STREAM,
    NO_MODEL,
    NOT_AVAILABLE,
    Counters,
    Rows,
    batches,
    descriptive_cells,
    scoped_name,
)
from ascend_assets.synthetic.timeline import Floats, Ints, Timeline, Workload

_TIMES = ("Start Time(us)", "Duration(us)", "Wait Time(us)")
_LEVEL0_COLUMNS = ("Step Id", "Name", "Type", "Accelerator Core", *_TIMES, "Block Dim")
_BEFORE_TIMES = ("Name", "Type", "OP State", "Accelerator Core")
_ABSENT_COLUMN = {"mindspore": "Device_id", "msprof": "Step Id"}
_RENAMED = {
    "mindspore": {"Step Id": "Step ID"},
    "msprof": {
        "Name": "Op Name",
        "Type": "OP Type",
        "Accelerator Core": "Task Type",
        **{column: f"Task {column}" for column in _TIMES},
    },
}
_CORE_TIMES = {"aic_total_time": "aicore_time(us)", "aiv_total_time": "aiv_time(us)"}
_TASK_IDS = 65_536
_NEED_QUOTES = frozenset(',"\r\n')

# The vendor writes times with three decimals, and counters as Python prints a rounded float.
_PADDED = pa.array([f".{n:03}" for n in range(1000)])
_SHORTEST = pa.array([str(n / 1000)[1:] for n in range(1000)])
_RATIOS = pa.array([str(n / 1000) for n in range(1000)])
# For a small capture, converting these in each call would take longer than the call.
_NOTHING, _ABSENT = pa.scalar(""), pa.scalar(NOT_AVAILABLE)


def csv_cell(text: str) -> str:
    return text if _NEED_QUOTES.isdisjoint(text) else '"' + text.replace('"', '""') + '"'


class KernelTable:
    def __init__(self, workload: Workload) -> None:
        self._spec = workload.spec
        self._counters = Counters(workload)
        self._has_counters = np.array([bool(op.ratios) for op in workload.ops])
        described = [descriptive_cells(op, self._spec) for op in workload.ops]
        self._cells = {
            column: pa.array([csv_cell(cells[column]) for cells in described], pa.string())
            for column in described[0]
        }

    def write(self, timeline: Timeline, rank: int, path_of_slice: Callable[[int], Path]) -> None:
        slice_rows = self._spec.slice_rows if self._spec.layout == "msprof" else 0
        for rows in batches(timeline, rank):
            columns = self._in_dialect(self._columns(rows, rank))
            lines = _joined(pc.binary_join_element_wise(*columns.values(), ","), "\n")
            for number, part in _slices(lines, int(rows.numbers[0]), slice_rows):
                with path_of_slice(number).open("ab") as file:
                    if file.tell() == 0:
                        file.write(",".join(columns).encode() + b"\n")
                    whole = pa.ListArray.from_arrays([0, len(part)], part)
                    file.write(pc.binary_join(whole, _NOTHING)[0].as_buffer())

    def _in_dialect(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        layout = self._spec.layout
        if self._spec.level == 0 and layout != "msprof":
            columns = {name: columns[name] for name in _LEVEL0_COLUMNS}
        return {
            _RENAMED.get(layout, {}).get(name, name): cells
            for name, cells in columns.items()
            if name != _ABSENT_COLUMN.get(layout)
        }

    def _columns(self, rows: Rows, rank: int) -> dict[str, pa.Array]:
        ops, count, is_collective = pa.array(rows.ops), len(rows.ops), pa.array(rows.is_collective)
        cells = {column: values.take(ops) for column, values in self._cells.items()}
        names = pa.array([scoped_name(c.name, c.op, self._spec) for c in rows.calls], pa.string())
        cells["Name"] = pc.replace_with_mask(cells["Name"], is_collective, names)
        return {
            "Step Id": _integers(rows.step_ids),
            "Device_id": pa.repeat(str(self._spec.device(rank)), count),
            "Model ID": pa.repeat(str(NO_MODEL), count),
            "Task ID": pc.if_else(is_collective, _ABSENT, _integers(rows.numbers % _TASK_IDS)),
            "Stream ID": pc.if_else(is_collective, _ABSENT, str(COMPUTE_STREAM)),
            **{column: cells.pop(column) for column in _BEFORE_TIMES},
            "Start Time(us)": _joined(_thousandths(rows.start_ns, _PADDED), "\t"),
            "Duration(us)": _thousandths(rows.duration_ns, _PADDED),
            "Wait Time(us)": _joined(_thousandths(rows.wait_ns, _PADDED), "000"),
            **cells,
            **self._counter_columns(rows),
        }

    def _counter_columns(self, rows: Rows) -> dict[str, pa.Array]:
        counters, columns = self._counters.of(rows), {}
        for name, values in counters.items():
            if name.endswith("_time"):
                columns[_CORE_TIMES.get(name, f"{name}(us)")] = _thousandths(values, _SHORTEST)
            elif name.endswith("_cycles"):
                columns[name] = _integers(values)
            else:
                columns[name] = _RATIOS.take(np.rint(values * 1000).astype(np.int64))
        chip_cycles = self._spec.cube_cores * self._spec.clock_mhz * rows.duration_ns / 1000
        percent = 100 * counters["aic_total_cycles"] / chip_cycles.clip(min=1)
        columns["cube_utilization(%)"] = _thousandths(np.rint(percent * 1000), _PADDED)
        counted = pa.array(self._has_counters[rows.ops])
        return {name: pc.if_else(counted, cells, _ABSENT) for name, cells in columns.items()}


def _slices(lines: pa.Array, first_row: int, slice_rows: int) -> Iterator[tuple[int, pa.Array]]:
    if not slice_rows:
        yield 0, lines
        return
    for number in range(first_row // slice_rows, (first_row + len(lines) - 1) // slice_rows + 1):
        start = number * slice_rows - first_row
        yield number, lines[max(start, 0) : start + slice_rows]


def _integers(values: Ints | Floats) -> pa.Array:
    return pa.array(values.astype(np.int64)).cast(pa.string())


def _thousandths(values: Ints | Floats, decimals: pa.Array) -> pa.Array:
    whole, fraction = np.divmod(values.astype(np.int64), 1000)
    return _joined(_integers(whole), decimals.take(fraction))


def _joined(left: pa.Array, right: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(left, right, _NOTHING)
