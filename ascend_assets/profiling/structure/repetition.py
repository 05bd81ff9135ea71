"""Steps for kernels that have no step ids, from what repeats in them.

A training step ends with its optimiser. An inference step is one pass through all layers, with the
draft passes that follow it. Any other job has steps only if its main operators repeat exactly.
"""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ascend_assets.captures.rows.normalize import to_ns
from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.structure.labels import Phase
from ascend_assets.profiling.structure.layers import Layers
from ascend_assets.profiling.structure.marks import (
    Mark,
    MarkedRows,
    changes,
    first_from,
    last_before,
)
from ascend_assets.profiling.structure.training import Stretches, find_stretches, optimizer_ends

Certainty = Literal["high", "medium", "low"]

_PERIODS_TRIED = 256
_SAMPLE_KERNELS = 100_000
_FEW_STEPS = 3


@dataclass(frozen=True)
class FoundSteps:
    starts: np.ndarray
    """The first row of each step. The first step starts at row 0 unless a marker says otherwise."""
    certainty: Certainty
    first_cut: bool = False
    last_cut: bool = False


@dataclass(frozen=True)
class _Seams:
    """Between each two steps: the first and the last row at which the later one may start."""

    earliest: np.ndarray
    latest: np.ndarray
    certainty: Certainty
    counted: np.ndarray
    """The rows of which every whole step has equally many, or at least as many as some other."""
    counts_the_end: bool = False
    """`counted` reaches to the end of a step's work. The logging after it may be absent."""


def steps_at_marker(rows: MarkedRows, marker: str) -> FoundSteps | None:
    """A step starts at each kernel whose name or type matches."""
    names = np.array([bool(re.search(marker, name)) for name in rows.source.names])
    starts = np.flatnonzero(names[rows.read("name")] | rows.kinds_matching(marker)[rows.kind])
    if not len(starts):
        return None
    sizes = np.diff(starts, append=len(rows))
    last_cut = len(sizes) > 1 and bool(sizes[-1] < sizes[:-1].min())
    return FoundSteps(np.union1d(0, starts), "high", bool(starts[0] > 0), last_cut)


def infer_steps(rows: MarkedRows, layers: Layers | None) -> FoundSteps | None:
    """None if nothing repeats, or only layers or micro-batches do."""
    stretches = find_stretches(rows, layers, np.zeros(0, np.int64))
    if stretches and Phase.OPTIMIZER in stretches.phase:
        seams = _after_optimizer(rows, stretches)
    elif layers:
        seams = _between_passes(rows, layers)
    else:
        seams = _between_periods(rows)
    if seams is None or not len(seams.earliest):
        return None
    starts = np.append(0, _place_starts(rows, seams))
    return FoundSteps(starts, seams.certainty, *_cut_ends(rows, starts, seams))


def _certainty(agreement: float, steps: int) -> Certainty:
    if steps < _FEW_STEPS:
        return "low"
    return "high" if agreement >= thresholds("model")["steps"]["high_agreement"] else "medium"


def _modal_share(values: np.ndarray) -> float:
    return float(np.unique(values, return_counts=True)[1].max() / len(values)) if len(values) else 1


def _after_optimizer(rows: MarkedRows, found: Stretches) -> _Seams | None:
    updates = np.flatnonzero(found.phase[:-1] == Phase.OPTIMIZER)
    # Every step updates the same weights, but the capture may start within an update.
    agreement = _modal_share(found.size[updates[updates > 0]])
    if agreement < thresholds("model")["steps"]["least_agreement"]:
        return None
    following = np.append(found.first[1:], len(rows))
    earliest = optimizer_ends(rows, found, following)[updates]
    starters = rows.at(Mark.MATMUL, Mark.EMBEDDING)
    latest = first_from(starters, found.last[updates], following[updates])
    counted = rows.at(Mark.MATMUL, Mark.NORM, Mark.OPTIMIZER, Mark.ALL_GATHER)
    certainty = _certainty(agreement, len(updates) + 1)
    return _Seams(np.minimum(earliest, latest), latest, certainty, counted, counts_the_end=True)


def _between_passes(rows: MarkedRows, layers: Layers) -> _Seams | None:
    passes = layers.passes
    is_main = (passes.layers == layers.depth) & ~passes.is_backward
    if rows.trains:
        # The optimiser is of no known type, so a step cannot be told from a micro-batch.
        return _between_periods(rows)
    inner = passes.layers[1:-1]
    # A short last pass starts a step, unless the step before it still lacks a draft.
    mains = np.flatnonzero(is_main)
    is_main[-1] |= len(is_main) - 1 - mains[-1] >= np.diff(mains).max(initial=1)
    opening = np.flatnonzero(is_main[1:]) + 1
    # A step may have fewer drafts than another, but drafts do not come in many depths.
    drafts = inner[inner != layers.depth]
    agreement = 1 - (1 - _modal_share(drafts)) * len(drafts) / max(len(inner), 1)
    if agreement < thresholds("model")["steps"]["least_agreement"]:
        return None
    start, previous_end = passes.start[opening], passes.end[opening - 1]
    earliest = last_before(rows.at(Mark.MATMUL, Mark.LOSS), start, previous_end - 1) + 1
    embedding = last_before(rows.at(Mark.EMBEDDING), start, -1)
    latest = np.where(embedding >= earliest, embedding, start)
    in_main = np.repeat(
        passes.layers == layers.depth,
        np.diff(np.flatnonzero(layers.opens_pass), append=len(layers.start)),
    )
    return _Seams(earliest, latest, _certainty(agreement, len(opening) + 1), layers.start[in_main])


def _between_periods(rows: MarkedRows) -> _Seams | None:
    """Small kernels, such as those of logging, may come and go. The others must repeat exactly."""
    op_type = rows.type_of_kind[rows.kind]
    times = np.bincount(op_type, rows.read("duration_us") * rows.computes, len(rows.types))
    is_major = times >= thresholds("model")["steps"]["major_share"] * times.sum()
    major = np.flatnonzero((is_major[op_type] | (rows.mark == Mark.MATMUL)) & rows.computes)
    tried = [(major, rows.kind[major])]
    if is_major.sum() > 1:
        tried.append((major, op_type[major]))
    streams = rows.read("stream")[major]
    if len(major) and streams.min() < streams.max():
        distinct, counts = np.unique(streams, return_counts=True)
        busiest = major[streams == distinct[counts.argmax()]]
        if np.ptp(op_type[busiest]):
            tried.append((busiest, op_type[busiest]))
    for positions, sequence in tried:
        if found := _periodic_stretch(sequence):
            return _period_seams(rows, positions, *found)
    return None


def _periodic_stretch(sequence: np.ndarray) -> tuple[int, range] | None:
    """The shortest period that most of the sequence has without a fault, and that stretch."""
    count, share = len(sequence), thresholds("model")["steps"]["least_agreement"]
    # Whatever stretch is long enough holds the middle of the sequence.
    middle = sequence[int(count * (1 - share)) : int(count * share) + 1][:_SAMPLE_KERNELS]
    if not len(middle):
        return None
    values, counts = np.unique(middle, return_counts=True)
    rarest = np.flatnonzero(sequence == values[counts.argmin()])
    own = rarest[np.searchsorted(rarest, int(count * (1 - share)))]
    for period in np.unique(np.abs(rarest - own))[1:_PERIODS_TRIED].tolist():
        if (middle[period:] != middle[:-period]).any():
            continue
        faults = np.flatnonzero(sequence[period:] != sequence[:-period])
        edges = np.concatenate([[-1], faults, [count - period]])
        longest = np.diff(edges).argmax()
        stretch = range(edges[longest] + 1, edges[longest + 1] + period)
        if len(stretch) >= max(share * count, 2 * period, _FEW_STEPS):
            return period, stretch
    return None


def _period_seams(
    rows: MarkedRows, positions: np.ndarray, period: int, stretch: range
) -> _Seams | None:
    own = positions[stretch.start : stretch.stop]
    first = 0
    if len(stretch) % period or len(stretch) < len(positions):
        # The capture starts or ends within a step. Steps start where the NPU idles longest.
        gaps = np.append(0, _gaps_before(rows, own[1:], own[:-1]))
        whole = gaps[period : len(gaps) // period * period].reshape(-1, period)
        first = int(np.median(whole, axis=0).argmax())
    opening = np.arange(stretch.start + first, stretch.stop, period)
    opening = opening[opening > 0]
    certainty: Certainty = "medium" if period > 1 and len(opening) >= _FEW_STEPS - 1 else "low"
    return _Seams(positions[opening - 1] + 1, positions[opening], certainty, positions)


def _gaps_before(rows: MarkedRows, later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    ended = rows.read_at("start_ns", earlier) + to_ns(rows.read_at("duration_us", earlier))
    return np.asarray(rows.read_at("start_ns", later) - ended)


def _place_starts(rows: MarkedRows, seams: _Seams) -> np.ndarray:
    """Start every step at the same kernel, so that equal steps get equal times.

    That is the capture's first kernel if each seam has one like it. Else it is the kernel that most
    often follows a seam's longest gap.
    """
    sizes = seams.latest - seams.earliest + 1
    seam = np.repeat(np.arange(len(sizes)), sizes)
    candidates = np.arange(len(seam)) + (seams.earliest - np.cumsum(sizes) + sizes)[seam]
    # The row before may be a short kernel on another stream.
    earlier = np.stack([candidates - 1, np.maximum(candidates - 2, 0)])
    gaps, op_type = _gaps_before(rows, candidates, earlier).min(axis=0), rows.type_at(candidates)

    def best(*keys: np.ndarray) -> np.ndarray:
        return np.asarray(np.lexsort((*keys, seam))[np.cumsum(sizes) - 1])

    chosen = op_type == rows.type_of_kind[rows.kind[0]]
    before_model = first_from(rows.at(Mark.MATMUL, Mark.NORM), np.zeros(1, int), len(rows))
    usual = first_from(rows.at(Mark.MATMUL, Mark.NORM), seams.latest, len(rows)) - seams.earliest
    starts_clean = before_model[0] <= usual.max() and changes(seam[chosen]).sum() == len(sizes)
    if starts_clean and np.searchsorted(seams.counted, seams.earliest[0]) >= _least(seams):
        return np.asarray(candidates[best(gaps, rows.kind[candidates] == rows.kind[0], chosen)])
    chosen = op_type == np.bincount(op_type[best(gaps)]).argmax()
    return np.asarray(candidates[best(gaps, chosen)])


def _least(seams: _Seams) -> int:
    """The fewest counted rows of a step that has a seam on both sides, else of the last step."""
    sizes = np.diff(np.searchsorted(seams.counted, seams.earliest), append=len(seams.counted))
    return int(sizes[:-1].min() if len(sizes) > 1 else sizes[0])


def _cut_ends(rows: MarkedRows, starts: np.ndarray, seams: _Seams) -> tuple[bool, bool]:
    """Whether the first and the last step lack kernels that every other step has."""
    edges = np.append(starts, len(rows))
    lower, upper = (np.searchsorted(seams.counted, each) for each in (edges[:-1], edges[1:]))
    counted = np.append(seams.counted, len(rows))
    leading, trailing = counted[lower] - edges[:-1], edges[1:] - counted[upper - 1]
    inner = slice(1, -1) if len(starts) > 2 else slice(None)
    is_short = upper - lower < (np.min if len(starts) > 2 else np.max)((upper - lower)[inner])
    others = np.flatnonzero(~is_short)
    first_cut = is_short[0] or leading[0] < min(leading[others[others > 0]], default=0)
    least_trailing = 0 if seams.counts_the_end else min(trailing[others[:-1]], default=0)
    last_cut = is_short[-1] or trailing[-1] < least_trailing
    return bool(first_cut), bool(last_cut)
