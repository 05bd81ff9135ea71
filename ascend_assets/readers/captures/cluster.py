"""A run in the making, and the rules for whether two of them were collected together."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Self

from ascend_assets.model.capture import Capture
from ascend_assets.readers.captures.identity import (
    Identity,
    Span,
    identity_of,
    is_loose,
    overlap,
    step_span,
    sure_rank,
    time_span,
)
from ascend_assets.readers.captures.names import process_in

Slot = tuple[object, ...]
"""A place that only one process of a run can hold, such as a rank."""


@dataclass(eq=False)
class Cluster:
    """Captures known to belong to one run, with what is needed to test others against them."""

    captures: list[Capture]
    folders: tuple[str, ...]
    """The deepest folder that holds them all."""
    time: Span | None
    """One member's, so that a cluster cannot creep into the next cycle as it grows."""
    steps: Span | None
    world_size: int | None
    identities: set[Identity]
    hosts: set[str | None]
    holds: dict[Slot, set[Identity]] = field(default_factory=lambda: defaultdict(set))
    needs_free: dict[Slot, set[Identity]] = field(default_factory=lambda: defaultdict(set))
    ranked: bool = False
    anonymous: bool = False
    stray: bool = False
    """Only loose tables that name no rank or device. They could repeat any rank."""
    name: str | None = None
    """The name of the existing run that this is."""

    @classmethod
    def of(cls, capture: Capture, folders: tuple[str, ...]) -> Self:
        info, identity, rank = capture.info, identity_of(capture), sure_rank(capture)
        cluster = cls(
            captures=[capture],
            folders=folders,
            time=time_span(capture),
            steps=step_span(capture),
            world_size=info.world_size,
            identities={identity},
            hosts={info.host},
            ranked=rank is not None,
            anonymous=rank is None and not info.devices,
        )
        cluster.stray = cluster.anonymous and is_loose(capture)
        held, needed = _slots(capture, rank)
        for slot in held:
            cluster.holds[slot].add(identity)
        for slot in needed:
            cluster.needs_free[slot].add(identity)
        return cluster

    def distance(self, other: Self) -> float:
        """Between the middles of their collection times, in nanoseconds."""
        if self.time is None or other.time is None:
            return math.inf
        return abs(sum(self.time) - sum(other.time)) / 2

    def agrees_with(self, other: Self) -> bool:
        """Whether anything other than time keeps the two apart."""
        if self.name and other.name:
            return False
        if self.stray != other.stray and self.time and other.time:
            return False
        if self.steps and other.steps and overlap(self.steps, other.steps) < 0:
            return False
        if self.world_size and other.world_size and self.world_size != other.world_size:
            return False
        if self._repeats_elsewhere(other):
            return False
        small, large = sorted((self, other), key=lambda cluster: len(cluster.captures))
        return not (_clash(small.needs_free, large.holds) or _clash(small.holds, large.needs_free))

    def absorb(self, other: Self) -> None:
        self.captures += other.captures
        self.folders = common_folders(self.folders, other.folders)
        self.time = self.time or other.time
        if self.steps and other.steps:
            self.steps = min(self.steps[0], other.steps[0]), max(self.steps[1], other.steps[1])
        self.steps = self.steps or other.steps
        self.world_size = self.world_size or other.world_size
        self.identities |= other.identities
        self.hosts |= other.hosts
        for mine, theirs in ((self.holds, other.holds), (self.needs_free, other.needs_free)):
            for slot, identities in theirs.items():
                mine[slot] |= identities
        self.ranked |= other.ranked
        self.anonymous &= other.anonymous
        self.stray &= other.stray
        self.name = self.name or other.name

    def _repeats_elsewhere(self, other: Self) -> bool:
        """A folder of nothing but copies, beside the originals' folder, is a run of its own."""
        nested = common_folders(self.folders, other.folders) in (self.folders, other.folders)
        return not nested and (
            self.identities <= other.identities or other.identities <= self.identities
        )


def common_folders(one: tuple[str, ...], other: tuple[str, ...]) -> tuple[str, ...]:
    pairs = enumerate(zip(one, other, strict=False))
    return one[: next((i for i, (a, b) in pairs if a != b), min(len(one), len(other)))]


def _slots(capture: Capture, rank: int | None) -> tuple[list[Slot], list[Slot]]:
    """The slots that a capture holds, and those that no other capture of its run may hold.

    Two ranks may share a host name and a device, as containers do. Where a rank is unknown, host
    and device stand for it, and an unknown host may be any host.
    """
    info = capture.info
    held: list[Slot] = [("device", host, d) for d in info.devices for host in (info.host, "any")]
    if rank is not None:
        return [("rank", rank), *held], [("rank", rank)]
    if info.devices:
        rivals = (info.host, None) if info.host else ("any",)
        return held, [("device", host, device) for device in info.devices for host in rivals]
    # With nothing else to go by, two tables that start in the same instant are one process's.
    process = process_in(capture.path.name)
    instant: list[Slot] = [("start", info.started_ns, process)] if info.started_ns else []
    return instant, instant


def _clash(one: dict[Slot, set[Identity]], other: dict[Slot, set[Identity]]) -> bool:
    """Whether a slot is claimed from both sides, other than by copies of one capture."""
    return any(
        slot in other and not (mine <= other[slot] or other[slot] <= mine)
        for slot, mine in one.items()
    )
