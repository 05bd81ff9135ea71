"""Deriving a capture's digest from its kernel rows, and adding its other input tables."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ascend_assets.captures.capture import Capture
from ascend_assets.captures.inputs.read import InputTables, only_device, read_supplementary
from ascend_assets.captures.inputs.registry import InputTable, supplementary_tables
from ascend_assets.captures.inputs.vendor_summaries import Record
from ascend_assets.captures.rows.column_store import Columns, batches
from ascend_assets.captures.rows.cross_check import cross_check, statistic_sum
from ascend_assets.captures.rows.kernel_rows import NO_START, NO_STEP, KernelRows
from ascend_assets.captures.rows.op_types import Role
from ascend_assets.captures.rows.parse_capture import ParsedCapture
from ascend_assets.core.messages import Problem, problem
from ascend_assets.core.options import Filter
from ascend_assets.core.pipe_ratios import RATIOS
from ascend_assets.core.resources import thresholds
from ascend_assets.core.threads import ordered_map
from ascend_assets.formats.bad_rows import BadRows
from ascend_assets.profiling.digest.digest import SCHEMAS, CaptureDigest
from ascend_assets.profiling.digest.model_parts import model_parts, step_labels, timed_stretches
from ascend_assets.profiling.digest.step_sample import step_sample
from ascend_assets.profiling.digest.timeline import device_timeline
from ascend_assets.profiling.digest.totals import KindSums, statistic_part, sum_by_kind, total_parts
from ascend_assets.profiling.structure.sequences import find_sequences
from ascend_assets.profiling.structure.structure import Structure, find_structure

_UNUSED_COLUMNS = ("type_derived", "device", "stream", "task", "connection", "in_graph")
_COLLECTIVE_COLUMNS = ("step", "name", "kind", "start_ns", "duration_us", "file", "row")
_MANY_ROWS = 500_000
_NameFilter = tuple[np.ndarray, np.ndarray] | None
ReadTable = Callable[[Sequence[Capture], InputTable], Iterable[InputTables]]


class _BatchResult(NamedTuple):
    sums: KindSums
    collectives: Columns
    impossible: Columns
    """The `file` and `row` of each kernel whose counters cannot be true."""
    cube_mhz_votes: Counter[float]
    untimed: int


def derive_digest(parsed: ParsedCapture, row_filter: Filter, threads: int = 1) -> CaptureDigest:
    rows = parsed.rows
    if rows.counts.compute:
        digest = _digest_of_rows(rows, row_filter, threads)
    elif rows.statistics:
        digest = _digest_of_statistics([*rows.statistics], row_filter)
    else:
        digest = CaptureDigest(skipped_rows=rows.skipped_rows)
    digest = replace(
        digest,
        problems=(*rows.problems, *digest.problems),
        statistics_communication_us=rows.statistics_communication_us,
    )
    parts, problems = _vendor_parts(parsed.tables, digest, row_filter, parsed.default_device)
    return replace(digest, parts=digest.parts | parts, problems=(*digest.problems, *problems))


def _digest_of_rows(rows: KernelRows, row_filter: Filter, threads: int) -> CaptureDigest:
    structures = {
        device: find_structure(rows, device, row_filter.step_marker) for device in rows.devices
    }
    if any(each.steps.are_inferred for each in structures.values()):
        ids = np.concatenate([each.step_ids() for each in structures.values()], dtype=np.int32)
        rows = replace(rows, columns=rows.columns.replacing("step", ids))
    name_filter = _name_filter(rows, row_filter)
    summarise = partial(_summarise, rows, row_filter, name_filter)
    impossible, collectives = [BadRows(file) for file in rows.files], []
    votes, untimed, sums = Counter[float](), 0, {}
    for device, span in rows.devices.items():
        sums[device] = KindSums.zeros(np.arange(len(rows.kinds)))
        for result in ordered_map(summarise, batches(span), threads):
            sums[device].add(result.sums)
            collectives.append(_collective_part(rows, device, result.collectives))
            for file in np.unique(files := result.impossible["file"]):
                lines = np.sort(result.impossible["row"][files == file])
                impossible[file].add({"impossible_counters": lines.tolist()})
            votes += result.cube_mhz_votes
            untimed += result.untimed
        sums[device] = sums[device].called()

    has_times = untimed <= len(rows) * thresholds("health")["most_untimed_share"]
    parts = total_parts(rows, sums)
    measure = has_times and not rows.starts_rounded
    if len(rows) > _MANY_ROWS:  # Memory peaks next, and Arrow still holds the parser's buffers.
        pa.default_memory_pool().release_unused()
    parts |= _parts_by_step(rows, structures, sums, row_filter, name_filter, measure=measure)
    if len(calls := pa.concat_tables(collectives)):
        parts["collectives"] = calls
    problems = [found for bad in impossible for found in bad.problems()]
    problems += _row_problems(rows, untimed, has_times)
    if row_filter.step_marker and "marker" not in parts["model"]["steps_from"].to_pylist():
        problems.append(problem("no_step_marker", "error", marker=row_filter.step_marker))

    counts, statistics = rows.counts, [*rows.statistics] if rows.statistics_complete else []
    is_filtered = bool(row_filter.steps or row_filter.by_name)
    if statistics:
        totals = None if is_filtered or counts.derived_types else parts["totals"]
        ours = counts.compute, counts.compute_us
        problems += cross_check(ours, counts.derived_types, totals, statistics)
    # Bad rows in the middle also leave fewer than op_statistic has, but only as many as they are.
    unexplained = int(statistic_sum(statistics)[0]) - counts.compute
    if unexplained > 0 and not is_filtered:
        parts["statistic"] = statistic_part(_on_devices_of(parts["totals"], statistics))
        problems.append(problem("ranked_from_statistic", "info", file=statistics[0]["file"]))
    return CaptureDigest(
        parts=parts,
        source=rows.source,
        source_file=rows.files[0],
        rows=len(rows),
        skipped_rows=rows.skipped_rows,
        last_step_cut=rows.cut_off or unexplained > rows.skipped_rows,
        cube_mhz=_median_vote(votes),
        problems=tuple(problems),
    )


def _parts_by_step(
    rows: KernelRows,
    structures: dict[int, Structure],
    sums: dict[int, KindSums],
    row_filter: Filter,
    name_filter: _NameFilter,
    *,
    measure: bool,
) -> dict[str, pa.Table]:
    """The timeline and the model's parts. It empties `structures`, to free their memory."""
    pieces = defaultdict(list)
    for device in list(structures):
        structure = structures.pop(device)
        structure.label_rows()
        timeline = device_timeline(rows, device, measure=measure)
        steps = timeline.columns | step_labels(structure, timeline.columns["step"])
        stretches = timed_stretches(structure, timeline)
        end_ns = timeline.end_ns if timeline.occupancy else None
        del timeline  # Its intervals take 16 bytes for each kernel.
        own = {"kind": structure.rows.kind}
        if row_filter.steps or name_filter:
            own |= {"step": structure.step_ids(), "name": structure.rows.read("name")}
        kept = structure.rows.computes & _kept(own, row_filter, name_filter)
        kept_steps = np.isin(structure.steps.id, row_filter.steps or structure.steps.id)
        sequences = [*find_sequences(structure)]
        found = [*model_parts(structure, stretches, sequences, kept, kept_steps)]
        kinds = sums[device].kinds
        sample = step_sample(structure, steps, end_ns, sequences, kinds, row_filter.steps)
        for name, columns in (("timeline", steps), *found, ("step_sample", sample)):
            if count := len(next(iter(columns.values()))):
                columns["device"] = np.full(count, device)
                arrays = [
                    pa.array(columns[each.name], each.type)
                    if each.name in columns
                    else pa.nulls(count, each.type)
                    for each in SCHEMAS[name]
                ]
                pieces[name].append(pa.table(arrays, schema=SCHEMAS[name]))
    return {name: pa.concat_tables(tables) for name, tables in pieces.items()}


def _kept(rows: Columns, row_filter: Filter, name_filter: _NameFilter) -> np.ndarray:
    kept = np.isin(rows["step"], row_filter.steps) if row_filter.steps else np.array(True)
    if name_filter:
        by_name = name_filter[0][rows["name"]]
        kept = kept & np.where(by_name < 0, name_filter[1][rows["kind"]], by_name > 0)
    return kept


def _name_filter(rows: KernelRows, row_filter: Filter) -> _NameFilter:
    """Whether the filter keeps each name, and each kind. A row with no name goes by its type."""
    if not row_filter.by_name:
        return None
    names = [row_filter.keeps_name(name) if name else -1 for name in rows.names]
    types = [row_filter.keeps_name(rows.op_type(kind)) for kind in range(len(rows.kinds))]
    return np.array(names, np.int8), np.array(types)


def _summarise(
    rows: KernelRows,
    row_filter: Filter,
    name_filter: _NameFilter,
    span: range,
) -> _BatchResult:
    names = (name for name in rows.columns.names if name not in _UNUSED_COLUMNS)
    batch = {name: rows.columns.read(name, span) for name in names}
    kept = _kept(batch, row_filter, name_filter)
    computes = batch["role"] == Role.COMPUTE
    impossible = computes & _impossible_counters(batch)
    collectives = np.flatnonzero((batch["role"] == Role.COLLECTIVE) & kept)
    return _BatchResult(
        sums=sum_by_kind(batch, np.flatnonzero(computes & kept), impossible),
        collectives={name: batch[name][collectives] for name in _COLLECTIVE_COLUMNS},
        impossible={name: batch[name][impossible] for name in ("file", "row")},
        cube_mhz_votes=cube_mhz_votes(batch, computes & ~impossible),
        untimed=int(np.count_nonzero(batch["start_ns"] == NO_START)),
    )


def _collective_part(rows: KernelRows, device: int, calls: Columns) -> pa.Table:
    starts = calls["start_ns"]
    kinds, which = np.unique(calls["kind"], return_inverse=True)
    columns = {
        **calls,
        "device": np.full(len(starts), device),
        "name": [rows.names[name] or None for name in calls["name"].tolist()],
        "op_type": pa.array([*map(rows.op_type, kinds.tolist())], pa.string()).take(which),
        "start_ns": pa.array(starts, mask=(starts == NO_START) | rows.starts_rounded),
        "file": pa.array(rows.files, pa.string()).take(calls["file"]),
    }
    return pa.table(columns, schema=SCHEMAS["collectives"])


def _row_problems(rows: KernelRows, untimed: int, has_times: bool) -> list[Problem]:
    problems, file = [], rows.files[0]
    if rows.starts_rounded:
        problems.append(problem("rounded_start_times", "warning", file=file))
    elif not has_times:
        problems.append(problem("no_start_times", "info", file=file))
    elif untimed:
        problems.append(problem("some_start_times", "error", file=file, count=untimed))
    if derived := rows.counts.derived_types:
        total = rows.counts.compute
        problems.append(problem("types_from_names", "info", count=derived, total=total))
    return problems


def _digest_of_statistics(statistics: list[Record], row_filter: Filter) -> CaptureDigest:
    file = statistics[0]["file"]
    if row_filter.steps or row_filter.by_name:
        return CaptureDigest(problems=(problem("cannot_filter", "error", file=file),))
    return CaptureDigest(
        parts={"totals": statistic_part(statistics)},
        source="op_statistic",
        source_file=file,
        rows=int(statistic_sum(statistics)[0]),
        problems=(problem("only_statistics", "warning", file=file),),
    )


def _on_devices_of(totals: pa.Table, statistics: list[Record]) -> list[Record]:
    """One of the two tables may lack the device column. They then describe the same device."""
    devices = totals["device"].to_pylist()
    if {row["device"] for row in statistics}.isdisjoint(devices):
        return [row | {"device": devices[0]} for row in statistics]
    return statistics


def _impossible_counters(rows: Columns) -> np.ndarray:
    """Rows whose counters cannot be true, such as a core that was busy longer than the kernel."""
    limits = thresholds("health")["counters"]
    longest_us = rows["duration_us"] * limits["core_time_factor"] + limits["core_time_slack_us"]
    highest = dict.fromkeys(RATIOS, limits["ratio"]) | {"cube_us": longest_us}
    highest |= {"vector_us": longest_us, "cube_utilization": limits["cube_utilization"]}
    impossible = np.zeros(len(longest_us), bool)
    for name in highest.keys() & rows.keys():
        impossible |= rows[name] > highest[name]
        if name in RATIOS:
            impossible |= rows[name] < 0
    return impossible


def cube_mhz_votes(rows: Columns, trusted: np.ndarray) -> Counter[float]:
    """Cube cores times their clock, as each long kernel gives it.

    The vendor defines cube_utilization as 100 x cycles / (MHz x cores x duration).
    """
    if not {"cube_utilization", "cycles"} <= rows.keys():
        return Counter()
    limits = thresholds("health")["peak"]
    utilization, cycles = rows["cube_utilization"], rows["cycles"]
    informative = (
        trusted
        & (rows["duration_us"] > limits["shortest_kernel_us"])
        & (utilization > limits["least_cube_utilization"])
        & (cycles > 0)
        & np.isfinite(cycles)
    )
    votes = (
        100 * cycles[informative] / (rows["duration_us"][informative] * utilization[informative])
    )
    values, counts = np.unique(votes.round(-1), return_counts=True)
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def _median_vote(votes: Counter[float]) -> float | None:
    seen = 0
    for value in sorted(votes):
        seen += votes[value]
        if 2 * seen >= votes.total():
            return value or None
    return None


def _vendor_parts(
    read: InputTables, kernels: CaptureDigest, row_filter: Filter, default_device: int
) -> InputTables:
    """The primary tables as parts of the digest: filtered, and with the kernels' step ids."""
    parts, problems = _with_devices(read.parts, kernels, default_device), list(read.problems)
    model = kernels.parts.get("model")
    steps_from = set(model["steps_from"].to_pylist()) if model else set()
    # The profiler's own step numbers have nothing to do with those that we inferred.
    wanted = () if steps_from & {"marker", "repetition"} else row_filter.steps
    if "transfers" in parts and (row_filter.by_name or wanted):
        transfers = parts["transfers"]
        calls = zip(transfers["name"].to_pylist(), transfers["step"].to_pylist(), strict=True)
        kept = [row_filter.keeps_name(name) and (not wanted or s in wanted) for name, s in calls]
        parts["transfers"] = transfers.filter(kept)
    if "step_trace" in parts and steps_from and steps_from <= {"none", "repetition"}:
        step_count = len(parts["step_trace"]["step"].unique())
        is_lost = len(kernels.parts["timeline"]["step"].unique()) != step_count
        if step_count == 1:
            # MindSpore calls its one step 0, where the kernel rows have no id.
            parts = {name: _without_step_ids(part) for name, part in parts.items()}
        elif is_lost and any(found.check.startswith("read_from_") for found in kernels.problems):
            file = str(kernels.source_file)
            problems.append(problem("step_ids_lost", "error", file=file, count=step_count))
    return InputTables({name: part for name, part in parts.items() if len(part)}, problems)


def with_supplementary(
    captures: Sequence[Capture],
    digests: Sequence[CaptureDigest],
    read_table: ReadTable = read_supplementary,
) -> list[CaptureDigest]:
    """The captures' digests with every supplementary table. No filter applies to those.

    `read_table` may take a table from a store. By default, it is read from the captures.
    """
    digests = list(digests)
    positions = [at for at, capture in enumerate(captures) if not capture.copy_of]
    for table in supplementary_tables():
        results = read_table([captures[at] for at in positions], table)
        for at, (parts, problems) in zip(positions, results, strict=True):
            digest = digests[at]
            parts = digest.parts | _with_devices(parts, digest, only_device(captures[at]))
            digests[at] = replace(digest, parts=parts, problems=(*digest.problems, *problems))
    return digests


def _with_devices(
    parts: dict[str, pa.Table], kernels: CaptureDigest, default_device: int
) -> dict[str, pa.Table]:
    """A row that names no device belongs to the first device that ran kernels."""
    measured = kernels.parts.get("timeline", kernels.parts.get("totals"))
    device = measured["device"][0].as_py() if measured else default_device
    return {
        name: part.set_column(0, "device", part["device"].fill_null(device))
        for name, part in parts.items()
    }


def _without_step_ids(part: pa.Table) -> pa.Table:
    steps = pa.repeat(pa.scalar(NO_STEP, pa.int64()), len(part))
    return part.set_column(part.column_names.index("step"), "step", [steps])
