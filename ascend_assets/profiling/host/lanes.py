"""The `step_lanes` table: one typical step of a few ranks, reduced to what a picture can show."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ascend_assets.captures.host.timeline import CAUSES, Cause, HostTimeline
from ascend_assets.captures.rows.kernel_rows import NO_STEP
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.digest.timeline import Coverage
from ascend_assets.profiling.host.idle import place_text
from ascend_assets.profiling.host.timelines import HostEvents, StepWindows

_RANKS = 8
_SLICES = 500
_SHADES = 4
_GAPS = 5
_SHORTEST_GAP_SHARE = 0.002

Row = dict[str, Any]


def step_lane_table(digest: Digest, steps: pd.DataFrame, host: HostEvents) -> pd.DataFrame:
    """Times are from the step's first kernel, so the clocks of the hosts need not agree."""
    idle_ns = {rank: int(each.idle["idle_ns"].sum()) for rank, each in host.by_rank.items()}
    rows: list[Row] = []
    typical = None
    for rank in sorted(sorted(idle_ns, key=lambda rank: -idle_ns[rank])[:_RANKS]):
        windows = StepWindows.of(rank, digest, steps)
        if not len(windows.ids):
            continue
        if typical not in windows.ids.tolist():
            typical = _typical_step(windows)
        at = windows.ids.tolist().index(typical)
        place = {"rank": rank, "step": None if typical == NO_STEP else typical}
        span = int(windows.starts_ns[at]), int(windows.ends_ns[at])
        rows += (place | row for row in _lanes(host.by_rank[rank], *span))
    return pd.DataFrame(rows, dtype=object)


def _typical_step(windows: StepWindows) -> int:
    """The one of median length. The last lacks the gap before the next, and the first is cold."""
    counted = np.flatnonzero(windows.counted)
    for avoided in (len(windows.ids) - 1, 0):
        counted = counted[counted != avoided] if len(counted) > 1 else counted
    order = np.argsort((windows.ends_ns - windows.starts_ns)[counted], kind="stable")
    return int(windows.ids[counted[order[len(order) // 2]]])


def _lanes(timeline: HostTimeline, start_ns: int, end_ns: int) -> Iterator[Row]:
    kernels, idle = timeline.kernels, timeline.idle
    is_first = start_ns <= kernels["start_ns"].min()
    in_step = (idle["gap_ns"] >= start_ns) & (idle["gap_ns"] < end_ns)
    idle = idle[in_step | (idle["before_first_kernel"] & is_first)]
    # The time before the first kernel may hold a whole start-up, which would crowd out the step.
    lead_ns = min(int(idle["idle_ns"][idle["before_first_kernel"]].sum()), end_ns - start_ns)
    edges = np.linspace(-lead_ns, end_ns - start_ns, _SLICES + 1)

    for lane, is_compute in (("compute", True), ("communication", False)):
        own = kernels[kernels["is_compute"] == is_compute]
        shares = _covered(own["start_ns"] - start_ns, own["end_ns"] - start_ns, edges)
        for row, shade in _runs(np.ceil((shares * _SHADES).round(3)), edges):
            if shade:
                yield row | {"lane": lane, "share": shade / _SHADES}

    changes = np.concatenate([[edges[0]], timeline.scopes["start_ns"] - start_ns, [edges[-1]]])
    activity = np.append(Cause.PYTHON, timeline.scopes["activity"])
    times = [
        _covered(changes[:-1][activity == cause], changes[1:][activity == cause], edges)
        for cause in range(Cause.PYTHON + 1)
    ]
    for row, cause in _runs(np.argmax(times, axis=0), edges):
        yield row | {"lane": "host", "cause": CAUSES[int(cause)]}
    yield from _longest_gaps(idle, timeline, start_ns, edges)


def _covered(starts: np.ndarray, ends: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The share of each slice that the intervals cover."""
    is_empty = ends <= starts
    starts, ends = (np.sort(times[~is_empty]).astype(np.int64) for times in (starts, ends))
    # Sorted apart, the intervals no longer overlap if each waits for the end of the one before.
    starts[1:] = np.maximum(starts[1:], ends[:-1])
    covered = np.diff(Coverage.of(starts, ends).until(edges))
    return np.asarray(covered / np.diff(edges).clip(min=1e-9))


def _runs(values: np.ndarray, edges: np.ndarray) -> Iterator[tuple[Row, float]]:
    """Each stretch of slices with one value."""
    firsts = np.flatnonzero(np.diff(values, prepend=-1)).tolist()
    for first, stop in zip(firsts, [*firsts[1:], len(values)], strict=True):
        yield _span(edges[first], edges[stop]), float(values[first])


def _span(start_ns: float, end_ns: float) -> Row:
    return {"start_us": round(start_ns) / 1000, "duration_us": round(end_ns - start_ns) / 1000}


def _longest_gaps(
    idle: np.ndarray, timeline: HostTimeline, origin_ns: int, edges: np.ndarray
) -> Iterator[Row]:
    """Each with its largest cause, and that cause's largest place."""
    starts, gap = np.unique(idle["gap_ns"], return_inverse=True)
    lengths = np.bincount(gap, idle["idle_ns"], len(starts))
    for at in np.argsort(-lengths, kind="stable")[:_GAPS].tolist():
        if lengths[at] < _SHORTEST_GAP_SHARE * (edges[-1] - edges[0]):
            return
        parts = idle[gap == at]
        # What a sync exposed counts as the sync's, as it does in the findings.
        follows = parts["sync"] >= 0
        parts["cause"][follows] = Cause.SYNCHRONISATION
        for name in ("op", "call", "line"):
            parts[name][follows] = timeline.syncs[name][parts["sync"][follows]]
        shares = np.bincount(parts["cause"], parts["idle_ns"]) / lengths[at]
        cause = int(shares.argmax())
        largest = parts[(parts["idle_ns"] * (parts["cause"] == cause)).argmax()]
        place = place_text(*timeline.text(np.array([largest[n] for n in ("op", "call", "line")])))
        start_ns = int(starts[at]) - origin_ns
        labels = {"lane": "gap", "cause": CAUSES[cause], "share": shares[cause], "place": place}
        yield _span(start_ns, start_ns + lengths[at]) | labels
