"""The fixes that can be replayed. Each function gives a `Fix`, which says what it changes."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Concatenate, Literal, ParamSpec

import numpy as np
import pandas as pd

from ascend_assets.captures.host.timeline import Cause
from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.replay.dependencies import Wait
from ascend_assets.profiling.replay.replay import Change, Part, Replay
from ascend_assets.profiling.row_groups import matching
from ascend_assets.profiling.structure.labels import NO_LAYER
from ascend_assets.profiling.structure.marks import POINT_TO_POINT
from ascend_assets.profiling.structure.sequences import SEQUENCES

Fix = Callable[[Replay], list[Change]]
"""It gives no change if the replayed steps cannot show what the fix would do."""
Chooser = Callable[[Replay, Part], np.ndarray]
"""Which rows of a part a fix is about."""

P = ParamSpec("P")
_HOST_WAITS = (Wait.STALL, Wait.HOST, Wait.SYNC)
_WHOLE_ACTIVITIES = (Cause.GC, Cause.DATA_LOADER, Cause.ALLOCATION)
_NEARLY_ALL = 0.9
# The host's time before a launch is a stall from this many times the usual one.
_LONG_LAUNCH = 5


def _deferred(changes: Callable[Concatenate[Replay, P], list[Change]]) -> Callable[P, Fix]:
    """A rule gives the other arguments. The replay is built later, and only if it is possible."""
    return lambda *given, **named: lambda replay: changes(replay, *given, **named)


@_deferred
def faster_kinds(
    replay: Replay, saved: Mapping[Any, float], *, fewer_launches: bool = False
) -> list[Change]:
    """Kernels lose the share of their time that `saved` has for their kind, on every rank."""
    by_kind = np.zeros(len(replay.op_types), np.float32)
    by_kind[list(saved)] = np.nan_to_num(list(saved.values()))
    rows = np.flatnonzero((by_kind != 0)[replay.rows.kind])
    return _shortened(replay, rows, by_kind[replay.rows.kind[rows]], fewer_launches)


@_deferred
def fused_sequence(replay: Replay, name: str, saved: float) -> list[Change]:
    rows = np.flatnonzero(replay.rows.sequence == list(SEQUENCES).index(name))
    return _shortened(replay, rows, saved, with_launches=False)


@_deferred
def less_compute(
    replay: Replay,
    saved_us: Mapping[Any, float],
    choose: Chooser | None = None,
    *,
    with_launches: bool = False,
) -> list[Change]:
    """Each rank, or each rank and step, computes this much less, spread over the chosen kernels."""
    rows, shares = [], []
    for part in replay.parts:
        if amount := saved_us.get((part.rank, part.step), saved_us.get(part.rank)):
            own = _compute_rows(replay, part)
            chosen = own & choose(replay, part) if choose else own
            at = part.rows.start + np.flatnonzero(chosen if chosen.any() else own)
            rows.append(at)
            total_us = max(replay.rows.duration[at].sum(), 1e-9)
            shares.append(np.full(len(at), min(amount / total_us, 1), np.float32))
    if not rows:
        return []
    return _shortened(replay, np.concatenate(rows), np.concatenate(shares), with_launches)


def _compute_rows(replay: Replay, part: Part) -> np.ndarray:
    """Which of a part's rows only compute."""
    computes, others = np.ones(part.rows.stop - part.rows.start, bool), replay.transfers.row
    low, high = np.searchsorted(others, (part.rows.start, part.rows.stop))
    computes[others[low:high] - part.rows.start] = computes[[0, -1]] = False
    return computes


def of_type(op_type: str) -> Chooser:
    return lambda replay, part: (replay.op_types == op_type)[replay.rows.kind[part.rows]]


def of_layer(layer: int) -> Chooser:
    return lambda replay, part: replay.rows.layer[part.rows] == layer


def in_layers(replay: Replay, part: Part) -> np.ndarray:
    return np.asarray(replay.rows.layer[part.rows] != NO_LAYER)


def of_module(name: str) -> Chooser:
    def choose(_: Replay, part: Part) -> np.ndarray:
        if not (host := part.host):
            return np.zeros(part.rows.stop - part.rows.start, bool)
        modules = host.timeline.text(host.timeline.kernels["module"][host.kernel])
        return np.asarray((modules == name) & (host.kernel >= 0))

    return choose


@_deferred
def usual_calls(
    replay: Replay, kind: int, usual_us: float, rank: int, excess_us: float
) -> list[Change]:
    """No call of a kind is far slower than usual. On `rank`, that is `excess_us` per step."""
    least_us = thresholds("model")["slow_call"]["factor"] * usual_us
    rows = np.flatnonzero((replay.rows.kind == kind) & (replay.rows.duration >= least_us))
    over_us = np.zeros(len(replay.rows.kind), np.float32)
    over_us[rows] = replay.rows.duration[rows] - usual_us
    if not _is_typical(replay, over_us, rank, excess_us):
        return []
    return [Change(rows, usual_us / replay.rows.duration[rows])]


@_deferred
def faster_compute(replay: Replay, rank: int, factor: float) -> list[Change]:
    own = (part for part in replay.parts if part.rank == rank)
    return [Change(e.rows.start + np.flatnonzero(_compute_rows(replay, e)), factor) for e in own]


@_deferred
def moved_layers(replay: Replay, factors: Mapping[Any, float]) -> list[Change]:
    """Each rank has this many times its layers, with their launches and their collectives."""
    saved = np.zeros(len(replay.rows.layer), np.float32)
    for part in replay.parts:
        computes = _compute_rows(replay, part)
        # A collective belongs to the layer of the kernel before it.
        before = np.maximum.accumulate(np.arange(len(computes)) * computes)
        saved[part.rows] = in_layers(replay, part)[before] * (1 - factors.get(part.rank, 1))
        saved[part.rows.stop - 1] = 0
    saved[replay.transfers.row[matching(replay.transfers.op_type, POINT_TO_POINT)]] = 0
    rows = np.flatnonzero(saved)
    return _shortened(replay, rows, saved[rows], with_launches=True)


@_deferred
def faster_transfers(replay: Replay, factor: float) -> list[Change]:
    return [Change(replay.transfers.row[pd.notna(replay.transfers.op_type)], factor)]


def hidden_collectives(
    saved: float, which: Literal["gradients", "layers", "all"], most_us: Mapping[Any, float]
) -> Fix:
    """Sends and receives stay. Gradients are the group that moves the most after the last layer.

    The share `saved` is lowered so that no rank in `most_us` loses more than that per step.
    """

    def fix(replay: Replay) -> list[Change]:
        transfers = replay.transfers
        chosen = pd.notna(transfers.op_type) & ~matching(transfers.op_type, POINT_TO_POINT)
        is_gradient = np.zeros(len(chosen), bool)
        for part in replay.parts if which != "all" else ():
            last = part.rows.start + np.flatnonzero(in_layers(replay, part)).max(initial=0)
            first, low, high = np.searchsorted(
                transfers.row, (part.rows.start, last, part.rows.stop)
            )
            if high > low:
                after_us = replay.rows.duration[transfers.row[low:high]] * chosen[low:high]
                group = np.bincount(transfers.group[low:high] + 1, after_us).argmax() - 1
                is_gradient[first:high] = transfers.group[first:high] == group
        wanted = chosen & (is_gradient == (which == "gradients"))
        chosen, share = wanted if wanted.any() else chosen, saved
        for rank, limit_us in most_us.items():
            own = transfers.row[chosen & (transfers.rank == rank)]
            share = min(share, limit_us * replay.steps / max(replay.rows.duration[own].sum(), 1e-9))
        return [Change(transfers.row[chosen], 1 - share)] if chosen.any() else []

    return fix


@_deferred
def faster_link(replay: Replay, rank: int, lost_us: Mapping[str, float]) -> list[Change]:
    """The calls that `rank` takes part in lose this much per step, by their type."""
    transfers, changes = replay.transfers, []
    for op_type, amount in lost_us.items():
        own = (transfers.rank == rank) & (transfers.op_type == op_type)
        if total_us := replay.rows.duration[transfers.row[own]].sum() / replay.steps:
            rows = transfers.row[np.isin(transfers.meeting, transfers.meeting[own])]
            changes.append(Change(rows, max(1 - amount / total_us, 0)))
    return changes


@_deferred
def less_fused_waiting(replay: Replay, work_us: Mapping[Any, float], saved: float) -> list[Change]:
    """Where the peers are replayed too, the waiting goes only with whatever makes them late."""
    rows = replay.transfers.row[~replay.transfers.is_whole]
    by_kind = np.full(len(replay.op_types), np.inf)
    by_kind[list(work_us)] = list(work_us.values())
    rows = rows[replay.rows.duration[rows] > by_kind[replay.rows.kind[rows]]]
    waiting = 1 - by_kind[replay.rows.kind[rows]] / replay.rows.duration[rows]
    return [Change(rows, 1 - saved * waiting)] if len(rows) else []


@_deferred
def faster_host(
    replay: Replay, factor: float, by_rank: Mapping[Any, float] | None = None
) -> list[Change]:
    """The host's time is multiplied by `factor`, except on the ranks that have their own."""
    edges = np.flatnonzero(np.isin(replay.edges.wait, _HOST_WAITS))
    ends = [part.rows.stop for part in replay.parts]
    part = np.searchsorted(ends, replay.edges.row[edges], side="right")
    factors = np.array([(by_rank or {}).get(each.rank, factor) for each in replay.parts])
    cuts = replay.edges.weight[edges].clip(min=0) * (1 - factors[part])
    return [Change(edges=edges, edge_cuts=cuts)]


@_deferred
def shorter_gaps(replay: Replay, shares: Mapping[Any, float]) -> list[Change]:
    """On each rank, every gap loses this share of its time beyond that of a launch."""
    of_parts = np.array([shares.get(part.rank, 0) for part in replay.parts], np.float32)
    share = np.repeat(of_parts, [part.rows.stop - part.rows.start for part in replay.parts])
    cuts = (replay.rows.gap - thresholds("findings")["idle"]["launch_us"]).clip(min=0) * share
    # A host that leaves no gaps is not just fast enough for today's kernels: it runs ahead.
    edges = replay.edges
    ahead = np.flatnonzero((edges.wait == Wait.HOST) & (share[edges.row] >= _NEARLY_ALL))
    freed = Change(edges=ahead, edge_cuts=edges.weight[ahead] * share[edges.row[ahead]])
    return [_gap_change(replay, cuts, (*_HOST_WAITS, Wait.ORDER)), freed]


@_deferred
def without_idle_cause(
    replay: Replay,
    cause: Cause,
    shares: Mapping[Any, float],
    unread: Mapping[Any, float],
    rank: int,
    idle_us: float,
) -> list[Change]:
    """The ranks in `shares` lose that share of the cause. On `rank`, it is `idle_us` per step.

    The ranks in `unread` have no host timeline, and lose that share of all their gaps.
    """
    idle, cuts = (np.zeros(len(replay.rows.gap), np.float32) for _ in range(2))
    unsynced = np.zeros(len(idle), bool)
    for part in replay.parts:
        if part.host and part.rank in shares:
            idle[part.rows] = own = part.host.idle_us(cause)
            if cause is Cause.DEVICE:
                own = (own - thresholds("findings")["idle"]["launch_us"]).clip(min=0)
            elif cause in (*_WHOLE_ACTIVITIES, Cause.OP) and part.has_launch_edges:
                own = np.maximum(own, part.host.activity_us(cause))
            cuts[part.rows] = own * shares[part.rank]
            unsynced[part.rows] = cause is Cause.SYNCHRONISATION
    is_sporadic = cause in (*_WHOLE_ACTIVITIES, Cause.COMPILE_PATH)
    if is_sporadic and not _is_typical(replay, idle, rank, idle_us):
        return []
    edges, changes = replay.edges, []
    if unread and cause is Cause.OP:
        changes = faster_host(1, {rank: 1 - share for rank, share in unread.items()})(replay)
    elif unread:
        changes = shorter_gaps(unread)(replay)
    if cause is Cause.DEVICE:
        return [*changes, _gap_change(replay, cuts, (Wait.ORDER, Wait.LAUNCH, Wait.STALL))]
    if cause is Cause.SYNCHRONISATION:
        # The host's work after a sync stays. Without the sync, it is only done earlier.
        syncs = np.flatnonzero((edges.wait == Wait.SYNC) & unsynced[edges.row])
        changes.append(Change(edges=syncs, edge_cuts=np.full(len(syncs), np.inf)))
        for part in replay.parts:
            cuts[part.rows] *= not part.has_launch_edges
    return [*changes, _gap_change(replay, cuts, _HOST_WAITS)]


def _is_typical(replay: Replay, of_rows: np.ndarray, rank: int, mean_us: float) -> bool:
    """Whether the replayed steps have about as much of something as the run's mean step."""
    sums = [of_rows[part.rows].sum() for part in replay.parts if part.rank == rank]
    allowed_us = thresholds("replay")["sporadic"]["within"] * mean_us
    return bool(replay.has_all_steps or (sums and abs(np.mean(sums) - mean_us) <= allowed_us))


def _shortened(
    replay: Replay, rows: np.ndarray, saved: np.ndarray | float, with_launches: bool
) -> list[Change]:
    """`with_launches` also removes that share of the gaps and launches, but not of stalls."""
    if not len(rows):
        return []
    if not with_launches:
        return [Change(rows, 1 - saved)]
    share, edges = np.zeros(len(replay.rows.gap), np.float32), replay.edges
    share[rows], longest_us = saved, thresholds("analysis")["long_gap_us"]
    at = np.flatnonzero((share[edges.row] != 0) & (edges.wait <= Wait.HOST))
    on_host = edges.weight[edges.wait == Wait.HOST]
    launch_us = max(_LONG_LAUNCH * np.median(on_host), longest_us) if len(on_host) else longest_us
    limit_us = np.where(edges.wait[at] == Wait.HOST, launch_us, longest_us)
    edge_cuts = share[edges.row[at]] * edges.weight[at].clip(0, limit_us)
    inner_us = replay.rows.gap[rows].clip(0, longest_us) * replay.rows.is_inner[rows] * saved
    node_cuts = np.bincount(replay.rows.node[rows], inner_us)
    return [Change(rows, 1 - saved, at, edge_cuts, np.arange(len(node_cuts)), node_cuts)]


def _gap_change(replay: Replay, cuts: np.ndarray, waits: Collection[Wait]) -> Change:
    """Shorten the gap before each row by its entry in `cuts`, on the edges of these kinds."""
    edges, rows = replay.edges, replay.rows
    at = np.flatnonzero((cuts[edges.row] > 0) & np.isin(edges.wait, list(waits)))
    inner = np.flatnonzero((cuts > 0) & rows.is_inner)
    inner_us = np.minimum(cuts[inner], rows.gap[inner].clip(min=0))
    return Change(
        edges=at, edge_cuts=cuts[edges.row[at]], nodes=rows.node[inner], node_cuts=inner_us
    )
