"""The `health` table: everything that limits how far a run's results can be trusted."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from ascend_assets.captures.profiler_schedule import Schedule
from ascend_assets.captures.rows.kernel_rows import NO_STEP
from ascend_assets.core.messages import SEVERITIES, Message, Problem, Severity, problem
from ascend_assets.core.options import Options
from ascend_assets.core.pipe_ratios import RATIOS
from ascend_assets.core.ranges import missing_ranges, numbers_text, ranges_text
from ascend_assets.core.resources import thresholds
from ascend_assets.core.table import records
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.host.timelines import HostEvents
from ascend_assets.profiling.steps.steps import ranks_ending_early

CaptureProblem = tuple[int | None, Problem]
"""A problem, and the position of its capture in the run; None when it is the run's own."""

_MUST_MATCH = ("cann_version", "framework_version", "level", "metrics", "chip", "world_size")
_EXPORTED_EMPTY = ("no_kernels", "only_placeholders", "exporting", "export_failed")
_STATISTIC_PROBLEMS = ("statistic_mismatch", "unreadable", "no_kernels")
# The vendor may count the tasks that carry out collectives as Computing.
_BUSY = ["computing_us", "exposed_communication_us"]

# Less would read as 0.0%.
_SMALLEST_SHARE_SHOWN = 0.0005


def health_table(
    digest: Digest, captures: pd.DataFrame, steps: pd.DataFrame, host: HostEvents, options: Options
) -> pd.DataFrame:
    """Errors first; within a severity, the run's own problems and then each capture's."""
    position_of = digest.ranks["position"].to_dict()
    found = [
        *((None, each) for each in _run_problems(digest, captures, options)),
        *_capture_problems(digest),
        *host.problems,
        *((position_of[rank], each) for rank, each in _step_problems(digest, steps)),
        *((position_of[rank], each) for rank, each in _unnumbered_steps(digest)),
    ]
    alone = digest.ranks.drop_duplicates("position", keep=False)
    rank_at = dict(zip(alone["position"], alone.index, strict=True))
    rows = [
        {
            "capture": None if position is None else digest.captures[position][0].name,
            "check": each.check,
            "severity": each.severity,
            "message": each.message.render(options.lang),
            "rank": rank_at.get(position),
        }
        for position, each in sorted(found, key=lambda pair: SEVERITIES.index(pair[1].severity))
    ]
    return pd.DataFrame(rows, dtype=object).drop_duplicates()


def _capture_problems(digest: Digest) -> Iterator[CaptureProblem]:
    ranks_at = {position: rank for rank, position in digest.ranks["position"][::-1].items()}
    for position, (capture, read) in enumerate(digest.captures):
        if position not in ranks_at and capture.copy_of is None:
            continue  # Its rank was filtered out.
        problems = [*capture.problems, *read.problems]
        if read.source is None and capture.copy_of is None and not _has_error(problems):
            key = "no_kernel_table" if capture.info.rank is None else "rank_without_table"
            values = {"capture": capture.name, "rank": ranks_at[position]}
            problems.append(_variant("no_kernel_table", "error", key, **values))
        if read.source is None and _may_be_empty_cycle(capture.info.schedule, problems):
            problems.append(_variant("incomplete_capture", "warning", "empty_cycle"))
        yield from ((position, each) for each in problems)


def _may_be_empty_cycle(schedule: dict[str, int] | None, problems: list[Problem]) -> bool:
    """Whether the job may have ended just as a cycle began, which exports no kernels."""
    repeats = schedule is not None and schedule.get("repeat", 0) != 1
    return repeats and any(each.check in _EXPORTED_EMPTY for each in problems)


def _run_problems(digest: Digest, captures: pd.DataFrame, options: Options) -> Iterator[Problem]:
    yield from digest.run.problems
    if options.expected_ranks and not (digest.filter.ranks or digest.run.singled_out):
        yield from _missing_expected_ranks(digest, options.expected_ranks)
    else:
        yield from _missing_ranks(digest)
    if replace(digest.filter, step_marker=None):
        if digest.totals.empty and any(read.source for _, read in digest.captures):
            yield problem("filtered_out", "error", filter=str(digest.filter))
        else:
            yield problem("filtered", "info", filter=str(digest.filter))
    is_stand_in = (digest.ranks["recorded_rank"] != digest.ranks.index).fillna(True)
    if len(digest.ranks) > 1 and is_stand_in.any():
        yield problem("stand_in_ranks", "info")
    for name in _MUST_MATCH:
        if len(values := Counter(captures[name].dropna())) > 1:
            listed = ", ".join(f"{value} ×{times}" for value, times in sorted(values.items()))
            check = "mixed_versions" if name.endswith("version") else "mixed_settings"
            yield problem(check, "warning", name=name, values=listed)
    yield from _missing_detail(digest)


def _missing_expected_ranks(digest: Digest, expected: tuple[int, ...]) -> Iterator[Problem]:
    ranks = [capture.info.rank for capture, _ in digest.captures if not capture.copy_of]
    absent = {*expected}.difference(ranks)
    if len(absent) > digest.ranks["recorded_rank"].isna().sum():
        values = {"ranks": numbers_text(absent), "expected": numbers_text(expected)}
        yield _variant("missing_ranks", "error", "missing_expected_ranks", **values)


def _missing_ranks(digest: Digest) -> Iterator[Problem]:
    infos = [capture.info for capture, _ in digest.captures]
    present = sorted({info.rank for info in infos if info.rank is not None})
    if not present or digest.filter.ranks:
        return
    world_size = max((info.world_size or 0) for info in infos)
    # Without a world size, only a hole between two ranks shows that one is missing.
    expected = range(world_size) if world_size else range(present[0], present[-1])
    absent = missing_ranges(present, expected)
    missing = sum(map(len, absent))
    if missing and digest.run.singled_out:
        yield problem("single_rank", "info", rank=present[0], size=world_size)
    elif missing and present == [0] and all(info.rank == 0 for info in infos):
        # Most jobs profile rank 0 only. History knows whether this one used to have more.
        yield _variant("single_rank", "info", "only_rank_0", size=world_size)
    elif missing > sum(info.rank is None for info in infos):
        key = "missing_ranks" if world_size else "missing_ranks_between"
        ranks = ranges_text(absent)
        yield _variant("missing_ranks", "error", key, count=missing, ranks=ranks, size=world_size)


def _missing_detail(digest: Digest) -> Iterator[Problem]:
    """What the profiler's settings left out: shapes, pipe ratios and step ids."""
    totals = digest.totals
    if totals.empty:
        return
    unshaped = digest.kinds["input_shapes"].isna() & digest.kinds["output_shapes"].isna()
    unshaped_us = totals.loc[unshaped.to_numpy()[totals["kind"]], "total_us"].sum()
    if unshaped.all():
        yield problem("no_shapes", "warning")
    elif unshaped_us:
        share = float(unshaped_us / totals["total_us"].sum())
        large = share >= thresholds("health")["unshaped_warning_share"]
        if share >= _SMALLEST_SHARE_SHOWN:
            yield problem("time_without_shapes", "warning" if large else "info", share=share)
    if not totals[[f"{ratio}_calls" for ratio in RATIOS]].to_numpy().any():
        yield problem("no_ratios", "info")
    found_from = set(digest.model["steps_from"])
    if "repetition" in found_from:
        yield problem("steps_inferred", "info")
    if not digest.timeline.empty and (digest.timeline["step"] == NO_STEP).all():
        yield problem("one_step", "info")
    elif "repetition" not in found_from:
        return
    yield _variant("no_step_ids", "info", _why_no_step_ids(digest))


def _why_no_step_ids(digest: Digest) -> str:
    """Choose the message with the right advice, which depends on the schedule and the export."""
    capture, read = digest.of_rank(digest.timeline["rank"].iloc[0])
    if not capture.info.schedule:
        return "no_step_ids"
    in_table = read.source == "kernel_details" or (
        read.source == "database" and capture.producer == "torch_npu"
    )
    return "no_step_ids_without_cpu" if in_table else "no_step_ids_in_export"


def _unnumbered_steps(digest: Digest) -> Iterator[tuple[int, Problem]]:
    """Without step ids, use what repeats to detect that scheduled steps are missing."""
    if not digest.inferred_ranks and (digest.timeline["step"] != NO_STEP).all():
        return
    inferred = digest.timeline["rank"].value_counts()[digest.inferred_ranks]
    for rank, count in zip(inferred.index, inferred, strict=True):
        if count < (planned := _planned_steps(digest, rank)):
            yield rank, _fewer_than_planned(planned)
    # Ranks start and stop recording within a step of each other.
    most = inferred.max() * thresholds("health")["partial_step_share"] - 1
    for rank in inferred.index[inferred < most]:
        yield rank, problem("fewer_steps", "warning", count=inferred[rank], most=inferred.max())
    ranks = digest.timeline.groupby("rank")["step"].max().loc[lambda last: last == NO_STEP].index
    totals = digest.totals[digest.totals["rank"].isin(ranks)]
    if totals.empty or digest.filter.by_name:
        return
    op_type = pd.factorize(digest.kinds["op_type"])[0][totals["kind"]]
    calls_by_type = totals["calls"].astype("int64").groupby([totals["rank"], op_type]).sum()
    for rank, calls in calls_by_type.groupby("rank"):
        planned = _planned_steps(digest, rank)
        # Each type's call count is a multiple of the step count. Small factors occur by chance.
        repeats = math.gcd(*calls)
        if calls.max() < planned or (repeats % planned and 2 * repeats > planned):
            yield calls.index[0][0], _fewer_than_planned(planned)


def _planned_steps(digest: Digest, rank: Any) -> int:
    return (digest.of_rank(rank)[0].info.schedule or {}).get("active", 1)


def _fewer_than_planned(planned: int) -> Problem:
    return _variant("missing_steps", "warning", "fewer_unnumbered_steps", planned=planned)


def _step_problems(digest: Digest, steps: pd.DataFrame) -> Iterator[tuple[Any, Problem]]:
    """Each problem with its rank."""
    # A capture without step ids starts and ends wherever it was told to.
    partial: dict[int, list[int]] = defaultdict(list)
    seen_by_rank: dict[int, set[int]] = defaultdict(set)
    for row in records(steps[["rank", "step", "whole", "kernels", "inferred"]]):
        if not row["inferred"] and not row["whole"]:
            partial[row["rank"]].append(row["step"])
        if not row["inferred"] and row["step"] is not None and row["kernels"] != 0:
            seen_by_rank[row["rank"]].add(row["step"])
    for rank, ids in partial.items():
        if None in ids:
            yield rank, _variant("partial_step", "warning", "partial_only_step")
        else:
            yield rank, problem("partial_step", "warning", steps=numbers_text(ids))
    gaps = digest.timeline.groupby("rank")["longest_gap_us"].max() / 1e6
    too_long = gaps[gaps > thresholds("health")["longest_gap_seconds"]]
    for rank, seconds in zip(too_long.index, too_long, strict=True):
        yield rank, problem("long_pause", "error", seconds=seconds)
    if digest.filter.steps:
        return

    in_any_rank = set[int]().union(*seen_by_rank.values())
    lacking = set(ranks_ending_early(digest))
    for rank, seen in seen_by_rank.items():
        schedule = digest.of_rank(rank)[0].info.schedule
        if found_missing := _missing_steps(seen, in_any_rank, schedule):
            lacking.add(rank)
            yield rank, found_missing
    for rank in sorted(lacking - set(digest.step_trace["rank"])):
        capture, read = digest.of_rank(rank)
        # A text table truncated between two rows looks complete, and no file can confirm it.
        is_text = read.source in ("kernel_details", "op_summary")
        if is_text and not capture.files.statistics and not _has_error(read.problems):
            yield rank, problem("kernels_missing", "error", file=str(read.source_file))
    short = _less_than_step_trace(digest, ["computing_us"])
    short_even_with_communication = _less_than_step_trace(digest, _BUSY) if short else {}
    for rank, share in short.items():
        capture, read = digest.of_rank(rank)
        if _has_error(read.problems):
            continue
        file, checks = str(read.source_file), {each.check for each in read.problems}
        # Rows are lost, unless op_statistic agrees with the table.
        if capture.files.statistics and checks.isdisjoint(_STATISTIC_PROBLEMS):
            severity: Severity = "error" if rank in short_even_with_communication else "warning"
            yield rank, problem("step_trace_mismatch", severity, file=file, share=share)
        else:
            yield rank, problem("less_than_step_trace", "error", file=file, share=share)


def _has_error(problems: Iterable[Problem]) -> bool:
    return any(each.severity == "error" for each in problems)


def _missing_steps(
    seen: set[int], in_any_rank: set[int], keywords: dict[str, int] | None
) -> Problem | None:
    if keywords:
        schedule = Schedule(**keywords)
        cycle = schedule.cycle_of(min(seen))
        planned = range(0) if cycle is None else schedule.recorded_steps(cycle)
        # Dynamic profiling shifts the ids, and then only their number can be checked.
        if not all(step in planned for step in seen):
            planned = range(min(seen), min(seen) + schedule.active)
        if len(seen) < len(planned):
            gaps = missing_ranges(seen, planned)
            check = "incomplete_capture" if gaps[0].start > max(seen) else "missing_steps"
            return problem(check, "warning", steps=ranges_text(gaps), planned=len(planned))
    if absent := in_any_rank - seen:
        return problem("steps_unlike_peers", "warning", steps=numbers_text(absent))
    return None


def _less_than_step_trace(digest: Digest, parts: list[str]) -> dict[Any, float]:
    """The ranks where these `parts` of our step time sum to less than the vendor's Computing."""
    ours = digest.timeline.groupby("rank")[parts].sum(min_count=1).sum(axis=1, skipna=False)
    share = (ours / digest.step_trace.groupby("rank")["computing_us"].sum()).dropna()
    short = share[share < thresholds("health")["least_computing_share"]]
    return dict(zip(short.index, short, strict=True))


def _variant(check: str, severity: Severity, key: str, **values: Any) -> Problem:
    """A problem that is worded by another message than its check's own."""
    return Problem(check, severity, Message(f"health.{key}", values))
