"""Write a run's captures as the vendor's profilers would, and return what was planted in them.

    truth = write_run(folder, RunSpec(ranks=8, slowdowns=(Slowdown(1.12, "MatMulV3", rank=5),)))
    truth.operators["MatMulV3"].total_us

Like the profilers, and unlike the rest of the product, this writes in place and as a stream.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from pathlib import Path

from ascend_assets.synthetic import summaries
from ascend_assets.synthetic.database import write_analysis_database, write_main_database
from ascend_assets.synthetic.kernel_csv import KernelTable
from ascend_assets.synthetic.links import add_matrix_to_database, matrix_json
from ascend_assets.synthetic.memory import Allocator
from ascend_assets.synthetic.metadata import Process, framework_files, prof_files
from ascend_assets.synthetic.spec import ExtraOp, HostTrace, RunSpec, Slowdown
from ascend_assets.synthetic.timeline import Timeline, Workload
from ascend_assets.synthetic.trace_view import write_trace_view
from ascend_assets.synthetic.truth import CaptureTruth, RankTotals, Truth

__all__ = ["ExtraOp", "HostTrace", "RunSpec", "Slowdown", "Truth", "write_run"]

_FRAMEWORK_OUTPUT, _MSPROF_OUTPUT = "ASCEND_PROFILER_OUTPUT", "mindstudio_profiler_output"
_START_SKEW_NS = 3_000_000
_EXPORT_NS = 5 * 10**9


def write_run(folder: Path, spec: RunSpec) -> Truth:
    """Write one capture per rank and cycle into `folder`. None of them may exist yet."""
    workload = Workload.of(spec)
    table = KernelTable(workload)
    ranks = [rank for rank in range(spec.ranks) if rank not in spec.missing_ranks]
    captures: list[CaptureTruth] = []
    for cycle in range(spec.cycles):
        timelines = {
            skew: Timeline(_on_clock(workload, skew), cycle)
            for skew in set(map(spec.clock_skew, ranks))
        }
        for rank in ranks:
            captures.append(_write_capture(folder, timelines[spec.clock_skew(rank)], table, rank))
    return Truth(spec, folder, tuple(captures))


def _on_clock(workload: Workload, skew_seconds: int) -> Workload:
    """The same work, as timed by a host whose clock is ahead."""
    if not skew_seconds:
        return workload
    started = workload.spec.started + timedelta(seconds=skew_seconds)
    return Workload.of(replace(workload.spec, started=started))


def _write_capture(folder: Path, timeline: Timeline, table: KernelTable, rank: int) -> CaptureTruth:
    spec = timeline.spec
    skew = rank % spec.ranks_per_host * _START_SKEW_NS
    process = Process(spec, rank, timeline.cycle, timeline.started_ns + skew, timeline.ended_ns)
    path = write_collected(folder / spec.host(rank) if spec.host_folders else folder, process)
    truth = CaptureTruth(path, rank, timeline.cycle, process.host, process.device, "raw")
    if rank not in spec.raw_ranks:
        sums = RankTotals(timeline.workload, rank, timeline.steps(rank))
        export = _export_msprof if spec.layout == "msprof" else _export_framework
        kernel_file = export(path, process, timeline, table, sums)
        _export_memory_and_links(path, kernel_file, timeline, sums, rank)
        if rank in spec.cut_ranks:
            sums = _cut(kernel_file, timeline, rank)
        truth = replace(
            truth,
            state="cut" if rank in spec.cut_ranks else "ready",
            rows=int(sums.calls.sum()),
            shapes=sums.shapes(),
            collectives=sums.collectives(),
            steps=tuple(sums.steps),
        )
    if not spec.fresh:
        backdate(path, process.ended_ns + _EXPORT_NS)
    return truth


def write_collected(parent: Path, process: Process) -> Path:
    """Write the capture as it is before any export."""
    is_bare = process.spec.layout == "msprof"
    path = parent / (process.prof_folder if is_bare else process.framework_folder)
    path.mkdir(parents=True)
    _write(path if is_bare else path / process.prof_folder, prof_files(process))
    if not is_bare:
        _write(path, framework_files(process))
    return path


def _export_msprof(
    path: Path, process: Process, timeline: Timeline, table: KernelTable, sums: RankTotals
) -> Path:
    output, stamp = path / _MSPROF_OUTPUT, process.export_stamp
    output.mkdir()

    def path_of_slice(number: int) -> Path:
        part = f"slice_{number}_" if process.spec.slice_rows else ""
        return output / f"op_summary_{part}{stamp}.csv"

    table.write(timeline, process.rank, path_of_slice)
    _write(path, {f"device_{process.device}/data/all_file.complete": ""})
    if process.spec.level > 0:
        _write(output, {f"op_statistic_{stamp}.csv": summaries.op_statistic(sums, process.device)})
    if process.spec.analyzed:
        _write(path, {"analyze/communication.json": summaries.communication(sums, by_step=False)})
    return path_of_slice(0)


def _export_framework(
    path: Path, process: Process, timeline: Timeline, table: KernelTable, sums: RankTotals
) -> Path:
    spec, output = process.spec, path / _FRAMEWORK_OUTPUT
    output.mkdir()
    files = {}
    if spec.layout == "mindspore_sqlite":
        kernel_file = output / f"ascend_mindspore_profiler_{process.rank}.db"
        write_main_database(kernel_file, timeline, process)
        if spec.level > 0 and spec.ranks > 1:
            write_analysis_database(output / "communication_analyzer.db", sums, process)
    elif spec.layout == "sqlite":
        suffix = f"_{process.rank}" if spec.ranks > 1 else ""
        kernel_file = output / f"ascend_pytorch_profiler{suffix}.db"
        write_main_database(kernel_file, timeline, process)
        write_analysis_database(output / "analysis.db", sums, process)
    else:
        kernel_file = output / "kernel_details.csv"
        table.write(timeline, process.rank, lambda _: kernel_file)
        if spec.host_trace:
            write_trace_view(output / "trace_view.json", timeline, process)
        files["step_trace_time.csv"] = summaries.step_trace_time(sums, spec, process.device)
        if spec.level > 0:
            files["op_statistic.csv"] = summaries.op_statistic(sums, process.device)
        if spec.level > 0 and spec.ranks > 1:
            files["communication.json"] = summaries.communication(sums)
    if not spec.is_mindspore:
        files["analyse.done"] = ""
    _write(output, files)
    return kernel_file


def _export_memory_and_links(
    path: Path, kernel_file: Path, timeline: Timeline, sums: RankTotals, rank: int
) -> None:
    spec, output = timeline.spec, kernel_file.parent
    if spec.memory and spec.is_database:
        Allocator(timeline, rank).add_to_database(kernel_file)
    elif spec.memory and spec.layout != "msprof":
        _write(output, Allocator(timeline, rank).csv_files())
    if not (spec.link_matrix and spec.level > 0 and spec.ranks > 1):
        return
    if spec.is_database:
        name = "communication_analyzer.db" if spec.is_mindspore else "analysis.db"
        add_matrix_to_database(output / name, sums, spec, rank)
    else:
        folder = path / "analyze" if spec.layout == "msprof" else output
        _write(folder, {"communication_matrix.json": matrix_json(sums, spec, rank)})


def _cut(kernel_file: Path, timeline: Timeline, rank: int) -> RankTotals:
    """End the file inside a row, as a full disk does, and add up the rows before that one."""
    *steps, last = timeline.steps(rank)
    sums = RankTotals(timeline.workload, rank, [*steps, last.cut(0.5)])
    with kernel_file.open("r+b") as file:
        whole_lines = sum(map(len, islice(file, 1 + int(sums.calls.sum()))))
        file.truncate(whole_lines + len(file.readline()) // 2)
    return sums


def _write(folder: Path, files: Mapping[str, str]) -> None:
    for subfolder in {name.rpartition("/")[0] for name in files}:
        (folder / subfolder).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())


def backdate(folder: Path, epoch_ns: int) -> None:
    """Make `folder` and all below it look as if last changed at `epoch_ns`."""
    for path in (folder, *folder.rglob("*")):
        os.utime(path, ns=(epoch_ns, epoch_ns))
