"""A run in the making, and what rules out that several of them are one run.

A collective ends on all its ranks at once. So the intervals between the ends of collectives are
the same on every rank of one run, whatever the hosts' clocks say, and differ in any other run.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import NamedTuple, Self, TypeVar

from ascend_assets.captures.capture import Capture, CaptureInfo
from ascend_assets.captures.discovery.kernel_sample import group_of
from ascend_assets.captures.file_names import process_in
from ascend_assets.captures.grouping.identity import Span, simultaneous, time_span, trusted_rank
from ascend_assets.core.resources import thresholds

# Each capture is compared with this many of its group's first and latest, so that the work grows
# with the number of captures and not with its square.
_COMPARED = 16
_SYMMETRIC = ("all", "reducescatter", "barrier")
T = TypeVar("T")
Slot = tuple[object, ...]
"""A place that only one process of a run can hold, such as a rank."""


class Match(NamedTuple):
    """How well two captures agree on the collectives that both have."""

    first: int
    second: int
    shared: int
    difference_us: float
    """The mean difference between their intervals."""
    is_alike: bool
    """As ranks of one run are, and those of another run of the same work may be."""

    def is_within(self, tolerance_us: float) -> bool:
        """The wider the tolerance, the more collectives it takes to rule out chance."""
        limits = thresholds("discovery")["collectives"]
        least = limits["least_shared"] if tolerance_us <= limits["close_us"] else limits["many"]
        return self.shared >= least and self.difference_us <= tolerance_us


def matches(infos: Sequence[CaptureInfo], compared: int = _COMPARED) -> Iterator[Match]:
    """Comparisons between the captures, by position, that have a group in common."""
    earlier: dict[str, list[int]] = defaultdict(list)
    for index, info in enumerate(infos):
        groups = set(map(group_of, info.collective_ends))
        others = {i for g in groups for i in (*earlier[g][:compared], *earlier[g][-compared:])}
        yield from filter(None, (_match(infos, other, index) for other in sorted(others)))
        for group in groups:
            earlier[group].append(index)


def _match(infos: Sequence[CaptureInfo], first: int, second: int) -> Match | None:
    """A send or a broadcast may end early on one side, so it counts only where it agrees."""
    shared = [
        name for name in infos[first].collective_ends if name in infos[second].collective_ends
    ]
    match = _compared(infos, first, second, shared)
    if match is None or match.is_alike:
        return match
    return _compared(infos, first, second, [n for n in shared if n.lower().startswith(_SYMMETRIC)])


def _compared(
    infos: Sequence[CaptureInfo], first: int, second: int, names: Sequence[str]
) -> Match | None:
    one, other = infos[first], infos[second]
    mine, theirs = one.collective_ends, other.collective_ends
    ends = sorted((mine[name], theirs[name] - mine[name]) for name in names)
    if len(ends) < 2:
        return None
    limits = thresholds("discovery")["collectives"]
    # One host has one clock, so there the ends themselves must agree.
    if one.host_id and one.host_id == other.host_id and abs(ends[0][1]) > limits["same_host_us"]:
        return Match(first, second, len(ends), math.inf, is_alike=False)
    intervals = len(ends) - 1
    difference_us = sum(abs(b - a) for (_, a), (_, b) in pairwise(ends)) / intervals
    interval_us = (ends[-1][0] - ends[0][0]) / intervals
    allowed_us = max(limits["alike_us"], limits["alike_share"] * interval_us)
    if one.level and other.level and one.level != other.level:
        allowed_us = limits["close_us"]  # That is rare in one job, so it takes a close match.
    return Match(first, second, len(ends), difference_us, difference_us <= allowed_us)


@dataclass(eq=False)
class CandidateRun:
    """Captures known to belong to one run."""

    captures: list[Capture]
    folders: tuple[str, ...]
    """The deepest folder that holds them all."""
    holds: set[Slot]
    needs_free: set[Slot]

    @classmethod
    def of(cls, capture: Capture, folders: tuple[str, ...]) -> Self:
        return cls([capture], folders, *_slots(capture))

    @classmethod
    def joined(cls, candidates: Sequence[Self]) -> Self:
        if len(candidates) == 1:
            return candidates[0]
        return cls(
            [capture for candidate in candidates for capture in candidate.captures],
            reduce(common_folders, (candidate.folders for candidate in candidates)),
            set().union(*(candidate.holds for candidate in candidates)),
            set().union(*(candidate.needs_free for candidate in candidates)),
        )

    @cached_property
    def time(self) -> Span | None:
        spans = list(filter(None, map(time_span, self.captures)))
        return (min(s[0] for s in spans), max(s[1] for s in spans)) if spans else None

    @cached_property
    def hosts(self) -> set[str | None]:
        return {capture.info.host for capture in self.captures}

    @cached_property
    def ranked(self) -> bool:
        return any(trusted_rank(capture) is not None for capture in self.captures)

    @cached_property
    def anonymous(self) -> bool:
        """Whether it names no rank and no device."""
        return not (self.ranked or any(capture.info.devices for capture in self.captures))

    @property
    def has_kernels(self) -> bool:
        return any(capture.state == "ready" for capture in self.captures)


def common_folders(one: tuple[str, ...], other: tuple[str, ...]) -> tuple[str, ...]:
    pairs = enumerate(zip(one, other, strict=False))
    return one[: next((i for i, (a, b) in pairs if a != b), min(len(one), len(other)))]


def _slots(capture: Capture) -> tuple[set[Slot], set[Slot]]:
    """The slots that a capture holds, and those that no other capture of its run may hold.

    Two ranks may share a host name and a device, as containers do. Where a rank is unknown, host
    and device stand for it, and an unknown host may be any host.
    """
    info, rank = capture.info, trusted_rank(capture)
    held: set[Slot] = {("device", host, d) for d in info.devices for host in (info.host, "any")}
    if rank is not None:
        return {("rank", rank), *held}, {("rank", rank)}
    if info.devices:
        rivals = (info.host, None) if info.host else ("any",)
        return held, {("device", host, device) for device in info.devices for host in rivals}
    # With nothing else to go by, two tables that start in the same instant are one process's.
    process = process_in(capture.path.name)
    instant: set[Slot] = {("start", info.started_ns, process)} if info.started_ns else set()
    return instant, instant


def repeat_a_rank(candidates: Iterable[CandidateRun]) -> bool:
    held: set[Slot] = set()
    needed: set[Slot] = set()
    for candidate in candidates:
        if not (held.isdisjoint(candidate.needs_free) and needed.isdisjoint(candidate.holds)):
            return True
        held |= candidate.holds
        needed |= candidate.needs_free
    return False


def have_rank_conflicts(candidates: Iterable[CandidateRun]) -> bool:
    """Whether a rank repeats other than as one card's capture after another: as in two jobs."""
    claims = defaultdict(list)
    for candidate in candidates:
        for slot, capture in {s: c for c in candidate.captures for s in _slots(c)[1]}.items():
            claims[slot].append(capture)
    for claimants in claims.values():
        if len({(capture.info.host, capture.info.devices) for capture in claimants}) > 1:
            return True
        times = sorted(filter(None, map(time_span, claimants)))
        if len(times) < len(claimants) > 1 or any(simultaneous(*two) for two in pairwise(times)):
            return True
    return False


def kernels_disagree(candidates: Sequence[CandidateRun]) -> bool:
    """Whether their kernels show different jobs, though their ranks may complete each other."""
    if len(candidates) < 2:
        return False
    infos = [capture.info for candidate in candidates for capture in candidate.captures]
    shapes = {info.shapes_key for info in infos}
    groups = {group_of(name) for info in infos for name in info.collective_ends}
    if not groups:
        # Without ranks or collectives, only doing the same work makes two cards one job.
        return len(shapes - {None}) > 1 and not any(candidate.ranked for candidate in candidates)
    if len(groups) > thresholds("discovery")["collectives"]["distinct_groups"]:
        return False
    if all(match.is_alike for match in matches(infos, compared=1)):
        return False
    compared = list(matches(infos))
    parts = components(range(len(infos)), (match[:2] for match in compared if match.is_alike))
    part_of = {index: part[0] for part in parts for index in part}

    def shows_other_job(match: Match) -> bool:
        """Equal shapes outweigh a timing that is merely unlike, but not one that is impossible."""
        one, other = infos[match.first].shapes_key, infos[match.second].shapes_key
        return one is None or one != other or math.isinf(match.difference_us)

    return any(part_of[m.first] != part_of[m.second] and shows_other_job(m) for m in compared)


def components(items: Iterable[T], links: Iterable[tuple[Hashable, Hashable]]) -> list[list[T]]:
    """The sets of items that links connect, directly or through other things."""
    parents: dict[Hashable, Hashable] = {}

    def root(node: Hashable) -> Hashable:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node] = node = parents[parent]
        return node

    for one, other in links:
        parents[root(one)] = root(other)
    parts = defaultdict(list)
    for item in items:
        parts[root(item)].append(item)
    return list(parts.values())
