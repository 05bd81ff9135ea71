"""When each kernel runs. A collective ends on all its ranks at once, so the fast ones wait.

Only the collectives' times are kept for the whole run. A rank's kernels are drawn again from the
seed whenever they are wanted, one step at a time, so memory does not grow with the rows.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ascend_assets.synthetic.model_code import Site, sites, stall_ns
from ascend_assets.synthetic.spec import HostTrace, RunSpec, Slowdown
from ascend_assets.synthetic.transformer import Op, shapes_text, training_step

_MEAN_LAUNCH_GAP_NS = 1500
_BETWEEN_STEPS_NS = 150_000
_BEFORE_FIRST_KERNEL_NS = 10**9
_BETWEEN_CYCLES_NS = 600 * 10**9
_TINY_KERNEL_NS = 5000
_GROUP_ID_BASE = {"dp": 7_301_946_528_840_017_100, "pp": 2_958_174_403_662_091_500}
# Keep the random streams of one seed apart.
_NIGHT, _RANK, _STEP = range(3)

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Workload:
    """A run's distinct kernels as arrays, and each step as indices into them."""

    spec: RunSpec
    ops: tuple[Op, ...]
    programs: dict[tuple[int, int], Ints]
    """By pipeline stage and sequence length variant."""

    @classmethod
    def of(cls, spec: RunSpec) -> "Workload":
        known: dict[Op, int] = {}
        programs = {}
        for stage in range(spec.stages):
            for variant in range(spec.token_counts):
                step = training_step(spec, stage, spec.tokens_of(variant))
                indices = [known.setdefault(op, len(known)) for op in step]
                programs[stage, variant] = np.array(indices)
        return cls(spec, tuple(known), programs)

    def program(self, rank: int, step_id: int) -> Ints:
        return self.programs[self.spec.stage(rank), self.spec.token_variant(rank, step_id)]

    def sites(self, rank: int, step_id: int) -> list[Site]:
        return self._sites[self.spec.stage(rank), self.spec.token_variant(rank, step_id)]

    @cached_property
    def _sites(self) -> dict[tuple[int, int], list[Site]]:
        return {
            key: sites(self.spec, [self.ops[at] for at in program], self.spec.tokens_of(key[1]))
            for key, program in self.programs.items()
        }

    @cached_property
    def nanoseconds(self) -> Floats:
        return np.array([op.nanoseconds for op in self.ops])

    @cached_property
    def is_collective(self) -> Mask:
        return np.array([op.group is not None for op in self.ops])

    @cached_property
    def slowed(self) -> list[tuple[Slowdown, Mask]]:
        """Each slowdown, with the kernels it hits."""
        found = []
        for slowdown in self.spec.slowdowns:
            hit = ~self.is_collective & [_matches(slowdown, op) for op in self.ops]
            if not hit.any():
                raise ValueError(f"{slowdown} matches no kernel")
            found.append((slowdown, hit))
        return found


def _matches(slowdown: Slowdown, op: Op) -> bool:
    same_type = slowdown.op_type in (None, op.op_type)
    return same_type and fnmatchcase(shapes_text(op.inputs), slowdown.input_shapes or "*")


@dataclass(frozen=True)
class Call:
    """One rank's part in one collective."""

    op: Op
    name: str
    group_id: int
    start_ns: int
    duration_ns: int

    @property
    def transfer_ns(self) -> int:
        return int(self.op.nanoseconds)

    @property
    def waiting_ns(self) -> int:
        return self.duration_ns - self.transfer_ns


@dataclass(frozen=True)
class Step:
    """One rank's rows of one step, in order of their start."""

    id: int
    ops: Ints
    start_ns: Ints
    duration_ns: Ints
    calls: tuple[Call, ...]
    next_ns: int | None
    """When the next step starts, if it was recorded."""
    whole: bool = True

    @property
    def end_ns(self) -> int:
        return self.next_ns or int((self.start_ns + self.duration_ns).max())

    def cut(self, share: float) -> "Step":
        rows = max(1, int(len(self.ops) * share))
        calls = tuple(call for call in self.calls if call.start_ns <= self.start_ns[rows - 1])
        kept = self.ops[:rows], self.start_ns[:rows], self.duration_ns[:rows]
        return Step(self.id, *kept, calls, next_ns=None, whole=False)


class Timeline:
    """One schedule cycle of all ranks."""

    def __init__(self, workload: Workload, cycle: int) -> None:
        self.workload, self.spec, self.cycle = workload, workload.spec, cycle
        self.step_ids = self.spec.step_ids(cycle)
        self.started_ns = int(self.spec.started.timestamp()) * 10**9 + cycle * _BETWEEN_CYCLES_NS
        self._nightly_ns = self._nightly_durations()
        self._rank_speeds = self._random(_RANK).normal(1, self.spec.rank_noise, self.spec.ranks)
        self._transfer_factors: dict[str | None, Floats] = {
            role: np.array([self.spec.transfer_factor(role, r) for r in range(self.spec.ranks)])
            for role in _GROUP_ID_BASE
        }
        self._begins: dict[int, Ints] = {}
        self._collective_times: dict[int, list[tuple[Ints, Ints]]] = {}
        between_ns = _BETWEEN_STEPS_NS + np.array([*map(self.loading_ns, range(self.spec.ranks))])
        clock = np.full(self.spec.ranks, self.started_ns + _BEFORE_FIRST_KERNEL_NS)
        for step_id in self.step_ids:
            self._begins[step_id] = clock
            clock = self._schedule_collectives(step_id, clock) + between_ns
        self.ended_ns = int(clock.max())

    def steps(self, rank: int) -> Iterator[Step]:
        issued: Counter[str | None] = Counter()
        for step_id in self.step_ids:
            step = self._step(rank, step_id, issued)
            is_last = step_id == self.step_ids[-1] and self.cycle == self.spec.cycles - 1
            share = self.spec.last_step_share
            yield step.cut(share) if is_last and share < 1 else step

    def planted(self, rank: int) -> HostTrace | None:
        """The faults on the rank's host."""
        trace = self.spec.host_trace
        return trace if trace and (trace.ranks is None or rank in trace.ranks) else None

    def loading_ns(self, rank: int) -> int:
        return round(1000 * planted.data_loader_us) if (planted := self.planted(rank)) else 0

    def _random(self, stream: int, rank: int = 0, step_id: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.spec.seed, stream, rank, step_id])

    def _nightly_durations(self) -> Floats:
        random, sigma = self._random(_NIGHT), self.spec.night_noise / np.sqrt(2)
        each = random.normal(1, sigma, len(self.workload.ops))
        tonight: Floats = self.workload.nanoseconds * each * random.normal(1, sigma)
        return tonight

    def _draw(self, rank: int, step_id: int) -> tuple[Ints, Ints, Ints]:
        """A step's kernels, their durations, and their starts if collectives took no time."""
        spec, random = self.spec, self._random(_STEP, rank, step_id)
        ops = self.workload.program(rank, step_id)
        nominal = self._nightly_ns[ops]
        drawn = nominal * self._rank_speeds[rank] * random.lognormal(0, spec.kernel_noise, len(ops))
        for slowdown, hit in self.workload.slowed:
            if slowdown.rank in (None, rank):
                drawn[hit[ops]] *= slowdown.factor
        stalls_ns: list[int] | int = 0
        if planted := self.planted(rank):
            code = self.workload.sites(rank, step_id)
            stalls_ns = [stall_ns(site, planted) for site in code]
            if planted.slow_module:
                drawn[[site.module == planted.slow_module for site in code]] *= 2
        durations = np.where(self.workload.is_collective[ops], 0, drawn).astype(np.int64)

        gaps = 20 + random.exponential(_MEAN_LAUNCH_GAP_NS, len(ops)) + stalls_ns
        if spec.idle_us and (spec.idle_ranks is None or rank in spec.idle_ranks):
            tiny = nominal < _TINY_KERNEL_NS
            gaps[tiny] += spec.idle_us * 1000 / tiny.sum()
        gaps[0] = 0
        return ops, durations, np.cumsum(gaps.astype(np.int64) + durations) - durations

    def _schedule_collectives(self, step_id: int, clock: Ints) -> Ints:
        """Schedule a step's collectives on every rank. Return when each rank ends the step."""
        segments = np.array(
            [self._compute_segments(rank, step_id) for rank in range(self.spec.ranks)]
        ).T
        program = self.workload.program(0, step_id)
        times = self._collective_times[step_id] = []
        link_free = clock
        for segment, index in zip(
            segments, program[self.workload.is_collective[program]], strict=False
        ):
            op = self.workload.ops[index]
            start = np.maximum(clock + segment, link_free)
            by_stage = start.reshape(self.spec.stages, -1)
            last_arrival = by_stage.max(axis=0 if op.group == "pp" else 1, keepdims=True)
            transfer_ns = (op.nanoseconds * self._transfer_factors[op.group]).astype(np.int64)
            link_free = np.broadcast_to(last_arrival, by_stage.shape).ravel() + transfer_ns
            times.append((start, link_free))
            clock = start if op.overlaps else link_free
        done: Ints = np.maximum(clock + segments[-1], link_free)
        return done

    def _compute_segments(self, rank: int, step_id: int) -> Ints:
        """The rank's compute time before, between and after its collectives."""
        ops, durations, offsets = self._draw(rank, step_id)
        marks = offsets[self.workload.is_collective[ops]]
        return np.diff(marks, prepend=0, append=offsets[-1] + durations[-1])

    def _step(self, rank: int, step_id: int, issued: Counter[str | None]) -> Step:
        ops, durations, offsets = self._draw(rank, step_id)
        starts = offsets + self._begins[step_id][rank]
        rows = np.flatnonzero(self.workload.is_collective[ops])
        calls = []
        for row, (start, end) in zip(rows, self._collective_times[step_id], strict=True):
            op = self.workload.ops[ops[row]]
            starts[row:] += start[rank] - starts[row]
            durations[row] = end[rank] - start[rank]
            if not op.overlaps:
                starts[row + 1 :] += durations[row]
            group_id = self._group_id(op, rank)
            name = f"{op.op_type}_{group_id % 1000:03}_{issued[op.group]}_1"
            issued[op.group] += 1
            op = replace(op, nanoseconds=op.nanoseconds * self._transfer_factors[op.group][rank])
            calls.append(Call(op, name, group_id, int(starts[row]), int(durations[row])))
        following = self._begins.get(step_id + 1)
        next_ns = None if following is None else int(following[rank])
        return Step(step_id, ops, starts, durations, tuple(calls), next_ns)

    def _group_id(self, op: Op, rank: int) -> int:
        stage, place = divmod(rank, self.spec.ranks_per_stage)
        return _GROUP_ID_BASE["pp"] + place if op.group == "pp" else _GROUP_ID_BASE["dp"] + stage
