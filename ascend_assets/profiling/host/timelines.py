"""The host timelines of a run: which ranks' are read, and which step each moment belongs to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ascend_assets.captures.capture import Capture
from ascend_assets.captures.host.read import read_timelines, timeline_files
from ascend_assets.captures.host.timeline import NO_TIME, HostTimeline
from ascend_assets.captures.rows.kernel_rows import NO_STEP
from ascend_assets.core.messages import Message, Problem
from ascend_assets.core.options import Options
from ascend_assets.core.ranges import numbers_text
from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.steps.steps import whole_steps
from ascend_assets.profiling.steps.tables import STEP_PARTS

ReadTimelines = Callable[[Sequence[Capture]], Iterable[tuple[Capture, HostTimeline]]]
RANKS_LEFT_OUT = "timeline_ranks"


@dataclass(frozen=True)
class HostEvents:
    """The value of the asset `host_events`."""

    by_rank: Mapping[int, HostTimeline] = field(default_factory=dict)
    """Only the ranks with a usable timeline, each with the kernels of its own device."""
    problems: Sequence[tuple[int | None, Problem]] = ()
    """Each with the position of its capture in the run, or None if it is the run's own."""


def read_host_events(
    digest: Digest, options: Options, read: ReadTimelines = read_timelines
) -> HostEvents:
    """`read` may take the timelines from a store. By default, they are read from the captures."""
    offered = _ranks_with_files(digest)
    if not offered:
        return HostEvents()
    chosen = _chosen_ranks(digest, offered, options)
    positions = digest.ranks.loc[chosen, "position"]
    captures = {at: digest.captures[at][0] for at in positions}
    timelines = {capture.name: timeline for capture, timeline in read([*captures.values()])}
    problems: list[tuple[int | None, Problem]] = [
        (at, found)
        for at, capture in captures.items()
        for found in timelines[capture.name].problems
    ]
    by_rank = {}
    for rank in chosen:
        timeline = timelines[digest.of_rank(rank)[0].name]
        if own := _of_device(timeline, digest.ranks.at[rank, "device"]):
            by_rank[rank] = own
    if len(chosen) < len(offered) and (by_rank or options.timeline_ranks is not None):
        key = "health.timeline_ranks" if chosen else "health.no_timeline_ranks"
        message = Message(key, {"ranks": numbers_text(chosen), "count": len(offered)})
        problems.append((None, Problem(RANKS_LEFT_OUT, "info", message)))
    return HostEvents(by_rank, problems)


def _ranks_with_files(digest: Digest) -> list[int]:
    """A timeline is of no use without the start times of the kernels."""
    ranks = [rank for rank in digest.ranks.index if timeline_files(digest.of_rank(rank)[0])]
    if not ranks:
        return []
    timed = set(digest.timeline.loc[digest.timeline["start_ns"].notna(), "rank"])
    return [rank for rank in ranks if rank in timed and rank not in digest.cut_ranks]


def _chosen_ranks(digest: Digest, offered: list[int], options: Options) -> list[int]:
    """By default, the most idle rank of each pipeline stage, and then the most idle of the rest."""
    wanted, most = options.timeline_ranks, thresholds("analysis")["timelines"]["most_ranks"]
    if wanted == "all" or (wanted is None and len(offered) <= most):
        return offered
    if wanted is not None:
        return sorted(set(offered).intersection(wanted))
    idle = digest.timeline.groupby("rank")["free_us"].sum()[offered]
    ranks = idle.sort_values(ascending=False, kind="stable").index
    is_first = ~digest.ranks["pipeline_stage"][ranks].duplicated().to_numpy()
    return sorted([*ranks[is_first], *ranks[~is_first]][:most])


def _of_device(timeline: HostTimeline, device: object) -> HostTimeline:
    kernels, idle = timeline.kernels, timeline.idle
    if not timeline or kernels["device"].min() == kernels["device"].max():
        return timeline
    own = (rows[rows["device"] == device] for rows in (kernels, idle))
    return replace(timeline, kernels=next(own), idle=next(own))


def timeline_table(host: HostEvents) -> pd.DataFrame:
    rows = [
        {
            "rank": rank,
            "source": timeline.source,
            "source_file": timeline.source_file,
            "kernels": len(timeline.kernels),
            "linked_kernels": np.count_nonzero(timeline.kernels["enqueue_ns"] != NO_TIME),
            "has_stacks": timeline.kernels["line"].any(),
            "has_modules": timeline.kernels["module"].any(),
            "has_cann_calls": timeline.has_cann_calls,
            "has_gc": timeline.has_gc,
        }
        for rank, timeline in host.by_rank.items()
    ]
    return pd.DataFrame(rows, dtype=object)


class StepWindows(NamedTuple):
    """One rank's rows of `steps` on the device's clock, in order."""

    ids: np.ndarray
    starts_ns: np.ndarray
    ends_ns: np.ndarray
    counted: np.ndarray
    """Which steps the figures per step use: those of `whole_steps` or, if there is none, all."""
    is_filtered: bool

    @classmethod
    def of(cls, rank: int, digest: Digest, steps: pd.DataFrame) -> "StepWindows":
        own = steps[steps["rank"] == rank]
        listed = own["step"].fillna(NO_STEP)
        rows = digest.timeline[digest.timeline["rank"] == rank]
        rows = rows[rows["step"].isin(listed) & rows["start_ns"].notna()].sort_values("start_ns")
        starts = rows["start_ns"].to_numpy(np.int64)
        lengths = np.rint(rows[list(STEP_PARTS)].to_numpy().sum(axis=1) * 1000).astype(np.int64)
        ids = rows["step"].to_numpy()
        counted = np.isin(ids, whole_steps(own)["step"])
        counted |= not counted.any()
        return cls(ids, starts, starts + lengths, counted, bool(digest.filter.steps))

    def weigh(self, times_ns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each moment is among those read, and its weight in the mean step."""
        step = np.searchsorted(self.starts_ns, times_ns, side="right") - 1
        inside = times_ns < np.append(self.ends_ns, 0)[step]
        weights = np.append(self.counted / max(self.counted.sum(), 1), 0)[step]
        return inside | (not self.is_filtered), weights * inside


def short_line(line: str) -> str:
    """A stack frame with only the last folder of its path."""
    return "/".join(line.split("/")[-2:])
