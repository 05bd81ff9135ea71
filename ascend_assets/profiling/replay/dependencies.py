"""What each kernel of one rank's step waited for.

A profile records no events between streams, so they are inferred: a row waited for the row before
it in its stream, and for a row of another stream that ended just before it started.

The step's start and end are two rows of no length. Kernels that simply follow each other are
merged into one *task*, so that the graph is far smaller than the step.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.replay.launches import HostStep
from ascend_assets.profiling.replay.rank_steps import NO_CALL, RankStep, Rows

# Times are rounded, so a row may seem to start this long before the one that it waited for ends.
_ROUNDING_US = 1.0
_EDGE_STREAM = 2**20
_USUAL_LAUNCH_US = 10.0


class Wait(IntEnum):
    """What an edge stands for."""

    ORDER = 0
    """From the end of a row to the start of one that needs it."""
    STALL = 1
    """The same, across a gap in which the host is taken to have waited for the NPU, then worked."""
    HOST = 2
    """The host's own time from one launch to a later one."""
    SYNC = 3
    """From the end of a row that the host waited for, to its next launch."""
    LAUNCH = 4
    """From a launch to the start of its row."""
    MEETING = 5
    """From a rank's arrival at a collective to the start of the transfer."""
    ABSENT = 6
    """A wait for a rank that is not replayed."""


class Edges(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    wait: np.ndarray
    row: np.ndarray
    """The row whose start it delays."""
    from_end: np.ndarray
    """Whether it leaves when the source's work is done, and not when that starts."""

    @classmethod
    def of(
        cls,
        source: np.ndarray,
        target: np.ndarray,
        weight: object,
        wait: object,
        row: np.ndarray,
        *,
        from_end: bool = False,
    ) -> "Edges":
        count = len(source)
        weights, waits = np.full(count, weight, float), np.full(count, wait, np.int8)
        return cls(source, target, weights, waits, row, np.full(count, from_end))

    @classmethod
    def joined(cls, parts: "list[Edges]") -> "Edges":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class StepGraph:
    rows: Rows
    gap: np.ndarray
    """How long each row started after the last row that it waited for had ended."""
    start_node: np.ndarray
    """The node of each row's task."""
    work_node: np.ndarray
    """The node whose work includes the row. A collective's is the start of its transfer."""
    is_inner: np.ndarray
    """Whether the row is not the first of its task. Its gap is then part of the task's work."""
    meets: np.ndarray
    """The rows that may wait for other ranks."""
    edges: Edges
    node_count: int
    host: "HostEnds | None"


class HostEnds(NamedTuple):
    first_node: int
    first_us: float
    last_node: int
    """The next step's first launch or, where there is none, the step's end."""
    gain_us: float
    """How much further ahead of the NPU the host gets in each step, if nothing holds it back."""


class _Waits(NamedTuple):
    """Pairs of rows, and for each row the end of the last that it waited for."""

    earlier: np.ndarray
    later: np.ndarray
    ready: np.ndarray


def step_graph(step: RankStep, is_fused: np.ndarray, host: HostStep | None) -> StepGraph:
    """`is_fused` says of each kind whether it also communicates."""
    first, last = (
        Rows.unknown(np.array([t]), np.zeros(1), _EDGE_STREAM) for t in (0, step.length_us)
    )
    rows = Rows(*map(np.concatenate, zip(first, step.rows, last, strict=True)))
    end, count = rows.start + rows.duration, len(rows.start)
    waits = _device_waits(rows, end, host)
    gap = rows.start - waits.ready
    # Until here, a node is a row, or `count` plus the row whose launch it is.
    lag, wait, host_edges = (
        _recorded_host(rows, end, gap, host) if host else _implied_host(rows, end, gap)
    )
    earlier, later = waits.earlier, waits.later
    weight = np.minimum(rows.start[later] - end[earlier], lag[later].clip(min=0))

    meets = (rows.call != NO_CALL) | is_fused[rows.kind]
    is_simple = (earlier == later - 1) & (wait[later] == Wait.ORDER)
    opens, closes = meets.copy(), meets.copy()
    opens[[0, 1, -1]] = True
    opens[later[~is_simple]] = closes[earlier[~is_simple]] = True
    for nodes, marks in (
        (host_edges.target, opens),
        (host_edges.source[~host_edges.from_end], opens),
        (host_edges.source[host_edges.from_end], closes),
    ):
        marks[nodes[nodes < count]] = True
    opens[1:] |= closes[:-1]

    start_node = np.cumsum(opens, dtype=np.int32) - 1
    tasks, meeting = int(start_node[-1]) + 1, np.flatnonzero(meets)
    work_node = start_node.copy()
    work_node[meeting] = tasks + np.arange(len(meeting))
    kept = opens[later]
    earlier, later = earlier[kept], later[kept]
    edges = Edges.of(earlier, later, weight[kept], wait[later], later, from_end=True)
    edges, nodes_so_far, ends = Edges.joined([edges, host_edges]), tasks + len(meeting), None
    from_start, from_end = start_node, work_node
    if host:
        order, launch_node = host.in_launch_order(), np.zeros(count, np.int32)
        launch_node[order] = nodes_so_far + np.arange(len(order))
        from_start, from_end = (np.append(each, launch_node) for each in (start_node, work_node))
        nodes_so_far += len(order)
        ends = _host_ends(host, launch_node, tasks - 1, is_free=bool((lag == gap).all()))
    source = np.where(edges.from_end, from_end[edges.source], from_start[edges.source])
    edges = edges._replace(source=source, target=from_start[edges.target])
    return StepGraph(rows, gap, start_node, work_node, ~opens, meeting, edges, nodes_so_far, ends)


def _device_waits(rows: Rows, end: np.ndarray, host: HostStep | None) -> _Waits:
    start, count, signal_us = rows.start, len(end), thresholds("replay")["signal_us"]
    communicates = rows.call != NO_CALL
    settled = np.maximum(end - _ROUNDING_US, np.nextafter(start, np.inf))
    settled[0] = -np.inf

    def ended_last(among: np.ndarray) -> np.ndarray:
        among = among[np.argsort(settled[among], kind="stable")]
        return np.asarray(among[np.searchsorted(settled[among], start, side="right") - 1])

    by_stream, before = np.argsort(rows.stream, kind="stable"), np.zeros(count, np.int64)
    continues = rows.stream[by_stream[1:]] == rows.stream[by_stream[:-1]]
    before[by_stream[1:]] = by_stream[:-1] * continues
    kernel = ended_last(np.flatnonzero(~communicates))
    collective = ended_last(np.append(0, np.flatnonzero(communicates)))

    # Kernels ran while its stream was busy, so the last of them is not what it waited for.
    queued = communicates & (before > 0) & (start - end[before] <= signal_us)
    queued &= start[kernel] < end[before] - _ROUNDING_US
    ready = np.where(queued, end[before], np.maximum(end[before], end[kernel]))
    needs_kernel = (communicates | (end[kernel] > end[before])) & (kernel != before)
    if communicates.any():
        kernel = _producers(rows, end, kernel, before, queued, host)
    # An overlapped collective may end in a gap by chance, but seldom at the end of that gap.
    outlasted = end[collective] - ready
    needs_collective = (outlasted > 0) & (
        (ready <= start[collective] + _ROUNDING_US)
        | (start - end[collective] <= np.maximum(outlasted, signal_us))
    )
    ready = np.where(needs_collective, end[collective], ready)

    # The step ends after every stream that does not run on into the next step.
    tails = by_stream[:-1][~continues]
    tails = tails[settled[tails] <= start[-1]]
    ready[-1] = max(ready[-1], end[tails].max(initial=0))
    others = np.flatnonzero(needs_kernel), np.flatnonzero(needs_collective)
    earlier = before[1:], kernel[others[0]], collective[others[1]], tails
    later = np.arange(1, count), *others, np.full(len(tails), count - 1)
    return _Waits(np.concatenate(earlier), np.concatenate(later), ready)


def _producers(
    rows: Rows,
    end: np.ndarray,
    kernel: np.ndarray,
    before: np.ndarray,
    queued: np.ndarray,
    host: HostStep | None,
) -> np.ndarray:
    """`kernel`, with the kernel whose result it needs for each collective that had to queue.

    That is the kernel launched last before it. Without launches, the collectives of one backlog
    are taken to have been issued at even intervals, as the buckets of gradients are.
    """
    if not queued.any():
        return kernel
    producers, at = kernel.copy(), np.flatnonzero(queued)
    if host:
        order, latest = host.in_launch_order(), kernel.copy()
        latest[order] = np.maximum.accumulate(order * (rows.call[order] == NO_CALL))
        producers[at] = np.minimum(latest[at], kernel[at])
        return producers
    backlogs: dict[int, list[int]] = {}
    for row in at.tolist():
        backlogs[row] = backlogs.pop(int(before[row]), [int(before[row])])
        backlogs[row].append(row)
    computes = np.flatnonzero(rows.call == NO_CALL)
    ends = np.maximum.accumulate(end[computes])
    for backlog in backlogs.values():
        issued = np.linspace(end[kernel[backlog[0]]], end[kernel[backlog[-1]]], len(backlog))
        guessed = computes[np.searchsorted(ends, issued[1:-1] + _ROUNDING_US, side="right") - 1]
        producers[backlog[1:-1]] = np.minimum(guessed, kernel[backlog[1:-1]])
    return producers


def _implied_host(
    rows: Rows, end: np.ndarray, gap: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Edges]:
    """Each row's lag after the rows that it needs, that lag's `Wait`, and the host's edges.

    A row that starts after a gap was launched just then. Where such rows follow each other at the
    host's pace, a faster kernel only lengthens the next gap. After a longer stretch of kernels,
    the host must have waited for the NPU, and the gap keeps its length.
    """
    limits, count = thresholds("replay"), len(gap)
    computed = np.maximum.accumulate(end * (rows.call == NO_CALL))
    is_late = gap > limits["ready_us"]
    is_late[1:] &= rows.start[1:] >= computed[:-1] - _ROUNDING_US
    wait = np.where(is_late, Wait.STALL, Wait.ORDER)
    late = np.append(1, 2 + np.flatnonzero(is_late[2:]))
    intervals, launches, gaps = np.diff(rows.start[late]), np.diff(late), gap[late[1:]]
    pace = limits["pace"]
    in_a_row = intervals[(launches == 1) & (gaps >= pace["gap_share"] * intervals)]
    if len(in_a_row) < max(pace["least_kernels"], pace["kernel_share"] * count):
        return gap, wait, Edges.of(late[:0], late[:0], 0, Wait.HOST, late[:0])
    pace_us = np.median(in_a_row)
    is_paced = intervals - gaps <= pace["slack"] * launches * pace_us
    lag, paced = gap.copy(), late[1:][is_paced]
    lag[paced], wait[paced] = _usual_gap(gap), Wait.ORDER
    host_us = np.where(is_paced, intervals, (launches - 1) * pace_us + gaps)
    return lag, wait, Edges.of(late[:-1], late[1:], host_us, Wait.HOST, late[1:])


def _recorded_host(
    rows: Rows, end: np.ndarray, gap: np.ndarray, host: HostStep
) -> tuple[np.ndarray, np.ndarray, Edges]:
    """As `_implied_host`, from the recorded launches and syncs."""
    count, order = len(gap), host.in_launch_order()
    launched, ready = host.launched[order], (rows.start - gap)[order]
    latency = rows.start[order] - launched
    is_late = launched > ready
    usual_us = np.median(latency[is_late]) if is_late.any() else _USUAL_LAUNCH_US
    is_late |= (launched + usual_us > ready) & (gap[order] > _usual_gap(gap))
    lag = gap.copy()
    lag[order[is_late]] = np.minimum(gap[order[is_late]], _usual_gap(gap))
    latency = np.where(is_late, latency, np.minimum(latency, usual_us))

    starts, ends = host.syncs()
    following = np.searchsorted(launched, ends)
    inside = (following > 0) & (following < len(order))
    following, ends = following[inside], ends[inside]
    starts = np.maximum(starts[inside], launched[following - 1])
    # Of the rows launched so far, the sync waited for the one that ended last before it returned.
    awaited, signal_us = np.zeros(len(ends), np.int64), thresholds("replay")["signal_us"]
    for at, (until, returned) in enumerate(zip(following.tolist(), ends.tolist(), strict=True)):
        earlier = order[:until]
        done = (end[earlier] <= returned + signal_us) & (rows.start[earlier] < launched[until])
        awaited[at] = earlier[np.argmax(end[earlier] * done)] * done.any()
    resumed = np.clip(end[awaited], starts, ends)
    waited = np.bincount(following, resumed - starts, len(order))[1:]
    after_us = launched[following] - np.maximum(resumed, end[awaited])
    own_us = (np.diff(launched) - waited).clip(min=0)
    launch, later = count + order, order[following]
    edges = [
        Edges.of(launch, order, latency, Wait.LAUNCH, order),
        Edges.of(awaited, count + later, after_us, Wait.SYNC, later, from_end=True),
        Edges.of(launch[:-1], launch[1:], own_us, Wait.HOST, order[1:]),
    ]
    return lag, np.full(count, Wait.ORDER), Edges.joined(edges)


def _host_ends(
    host: HostStep, launch_node: np.ndarray, end_node: int, *, is_free: bool
) -> HostEnds:
    first = host.in_launch_order()[0]
    first_us, next_us = host.launched[first], host.launched[-1]
    if np.isnan(next_us):
        return HostEnds(launch_node[first], first_us, end_node, 0)
    gain_us = max(host.row_start[-1] - (next_us - first_us), 0) * is_free
    return HostEnds(launch_node[first], first_us, launch_node[-1], gain_us)


def _usual_gap(gap: np.ndarray) -> float:
    """The gap before a kernel that is ready in time."""
    short = gap[2:-1][gap[2:-1] <= thresholds("replay")["ready_us"]]
    return max(float(np.median(short)), 0) if len(short) else 0.0
