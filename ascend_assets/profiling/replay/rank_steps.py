"""The steps to replay: each rank's kernels and collectives, in the order of their start."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ascend_assets.captures.rows.kernel_rows import NO_DEVICE
from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.digest.digest import SAMPLED_COLUMNS, Digest
from ascend_assets.profiling.digest.step_sample import NO_SEQUENCE
from ascend_assets.profiling.structure.labels import NO_LAYER

NO_KIND = NO_CALL = -1
# Below every stream of a kernel. Each group's collectives have their own stream from here down.
_FIRST_GROUP_STREAM = -(2**16)


class Rows(NamedTuple):
    """Times are microseconds from the start of the step."""

    start: np.ndarray
    duration: np.ndarray
    kind: np.ndarray
    stream: np.ndarray
    layer: np.ndarray
    sequence: np.ndarray
    call: np.ndarray
    """A collective's position in the table of calls."""

    @classmethod
    def unknown(
        cls, start: np.ndarray, duration: np.ndarray, stream: object = 0, call: object = NO_CALL
    ) -> "Rows":
        labels = NO_KIND, stream, NO_LAYER, NO_SEQUENCE, call
        return cls(start, duration, *(np.full(len(start), each, np.int32) for each in labels))

    def take(self, at: np.ndarray) -> "Rows":
        return Rows(*(column[at] for column in self))

    def merged(self, others: "Rows") -> "Rows":
        both = Rows(*map(np.concatenate, zip(self, others, strict=True)))
        return both.take(np.argsort(both.start, kind="stable"))


@dataclass(frozen=True)
class RankStep:
    rank: int
    step: int
    start_ns: int
    length_us: float
    rows: Rows
    has_kernels: bool = True
    """False if only its collectives were recorded."""


class _Sampled(NamedTuple):
    """Where a capture's digest has the kernels of one step."""

    position: int
    start_ns: int
    end_ns: int
    kernels: int


class StepReader:
    """`chosen` are the rows of `steps` that count, and `calls` those of `collective_calls`."""

    def __init__(self, digest: Digest, chosen: pd.DataFrame, calls: pd.DataFrame) -> None:
        self._digest = digest
        keys = zip(chosen["rank"].tolist(), chosen["step"].tolist(), strict=True)
        self._step_us = dict(zip(keys, chosen["step_us"].tolist(), strict=True))
        self._stage = dict(zip(chosen["rank"].tolist(), chosen["stage"].tolist(), strict=True))
        self._totals_of = digest.totals.groupby("rank").indices
        self._kinds = digest.totals["kind"].to_numpy(np.int32)
        self._samples = self._find_samples()
        positions = calls.groupby("rank").indices if len(calls) else {}
        self._calls_of = {rank: np.asarray(at) for rank, at in positions.items()}
        if len(calls):
            self._start_ns = calls["start_ns"].to_numpy(np.int64)
            self._duration, self._step = calls["duration_us"].to_numpy(), calls["step"].to_numpy()
            self._type = pd.factorize(calls["op_type"])[0]
            self._stream = _FIRST_GROUP_STREAM - 1 - pd.factorize(calls["tag"])[0]

    def steps(self) -> list[int]:
        """Those that the most ranks have kept, as many as the limit on kernels allows."""
        sizes = defaultdict(list)
        for of_rank in self._samples.values():
            for step, sampled in of_rank.items():
                sizes[step].append(sampled.kernels)
        most = max(map(len, sizes.values()), default=0)
        shared = [step for step in sizes if len(sizes[step]) == most]
        so_far = np.cumsum([sum(sizes[step]) for step in shared])
        return shared[: max(int((so_far <= thresholds("replay")["most_kernels"]).sum()), 1)]

    def read(self, step: int) -> Iterator[RankStep]:
        bare = [rank for rank in self._stage if not self._has_kernels(rank)]
        peers: dict[tuple[int, bytes], RankStep] = {}
        for rank, of_rank in self._samples.items():
            if step in of_rank:
                found = self._with_kernels(rank, step, of_rank[step])
                if bare:
                    peers.setdefault(self._work(rank, found.rows), found)
                yield found
        for rank in bare:
            if self._step_us.get((rank, step), 0) > 0 and rank in self._calls_of:
                at = self._calls_of[rank]
                if len(at := at[self._step[at] == step]):
                    yield self._without_kernels(rank, step, at, peers)

    def _has_kernels(self, rank: int) -> bool:
        return "timeline" in self._digest.of_rank(rank)[1].parts

    def _find_samples(self) -> dict[int, dict[int, _Sampled]]:
        """By rank and step."""
        devices, samples = self._digest.ranks["device"].fillna(NO_DEVICE).to_dict(), {}
        for rank in self._stage:
            if (part := self._digest.of_rank(rank)[1].parts.get("step_sample")) is None:
                continue
            bounds = part.select(["device", "step", "start_ns", "end_ns"]).to_pylist()
            samples[rank] = {
                row["step"]: _Sampled(at, row["start_ns"], row["end_ns"], len(part["total"][at]))
                for at, row in enumerate(bounds)
                if row["device"] == devices[rank] and self._step_us.get((rank, row["step"]), 0) > 0
            }
        return samples

    def _with_kernels(self, rank: int, step: int, sampled: _Sampled) -> RankStep:
        part = self._digest.of_rank(rank)[1].parts["step_sample"]
        total, offset_ns, duration, stream, layer, sequence = (
            part[name][sampled.position].values.to_numpy() for name in SAMPLED_COLUMNS
        )
        kind = np.append(self._kinds[self._totals_of.get(rank, [])], np.int32(NO_KIND))[total]
        no_call = np.full(len(kind), NO_CALL, np.int32)
        rows = Rows(
            offset_ns / 1000, duration.astype(float), kind, stream, layer, sequence, no_call
        )
        if rank in self._calls_of:
            at = self._calls_of[rank]
            at = at[
                (self._start_ns[at] >= sampled.start_ns) & (self._start_ns[at] < sampled.end_ns)
            ]
            rows = rows.merged(self._collectives(at, sampled.start_ns))
        length_us = (sampled.end_ns - sampled.start_ns) / 1000
        return RankStep(rank, step, sampled.start_ns, length_us, rows)

    def _collectives(self, at: np.ndarray, origin_ns: int) -> Rows:
        at = at[np.argsort(self._start_ns[at], kind="stable")]
        start = (self._start_ns[at] - origin_ns) / 1000
        return Rows.unknown(start, self._duration[at], self._stream[at], at)

    def _work(self, rank: int, rows: Rows) -> tuple[int, bytes]:
        at = rows.call[rows.call != NO_CALL]
        return self._stage[rank], self._type[at].tobytes() if len(at) else b""

    def _without_kernels(
        self, rank: int, step: int, at: np.ndarray, peers: dict[tuple[int, bytes], RankStep]
    ) -> RankStep:
        """It borrows the kernels of a rank with the same collectives, stretched to fit its own."""
        first_ns = int(self._start_ns[at].min())
        calls = self._collectives(at, first_ns)
        peer = peers.get(self._work(rank, calls))
        span_us = (calls.start + calls.duration).max()
        outside_us = max(self._step_us[rank, step] - span_us, 0)
        after_us = 0.0
        if peer:
            theirs = peer.rows.take(peer.rows.call != NO_CALL)
            after_us = np.clip(
                peer.length_us - (theirs.start + theirs.duration).max(), 0, outside_us
            )
        start_ns = first_ns - round((outside_us - after_us) * 1000)
        own = RankStep(rank, step, start_ns, span_us + outside_us, self._collectives(at, start_ns))
        kernels = _stretched(peer, own) if peer else _between_collectives(own)
        return replace(own, rows=kernels.merged(own.rows), has_kernels=False)


def _stretched(peer: RankStep, own: RankStep) -> Rows:
    def marks(each: RankStep) -> np.ndarray:
        calls = each.rows.take(each.rows.call != NO_CALL)
        return np.sort([0, *calls.start, *(calls.start + calls.duration), each.length_us])

    kernels = peer.rows.take(peer.rows.call == NO_CALL)
    start, end = np.interp(
        [kernels.start, kernels.start + kernels.duration], marks(peer), marks(own)
    )
    return kernels._replace(start=start, duration=end - start)


def _between_collectives(own: RankStep) -> Rows:
    """One kernel of no known kind for each stretch in which the rank does not communicate."""
    start = np.append(0, np.maximum.accumulate(own.rows.start + own.rows.duration))
    duration = np.append(own.rows.start, own.length_us) - start
    return Rows.unknown(start[duration > 0], duration[duration > 0])
