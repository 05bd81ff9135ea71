"""When the pipes of one sub-core are busy, and the causes of their stalls."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ascend_assets.kernel_tools.simulator.simulation import (
    EXECUTION_PIPES,
    UNKNOWN_CYCLE,
    Role,
    Simulation,
    SubCore,
)

Mask = NDArray[np.bool_]
Cycles = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Spans:
    """Disjoint intervals in order, each from its start up to but not including its end.

    Overlapping lengths cannot simply be summed, so these have union, intersection and difference.
    """

    starts: Cycles
    ends: Cycles

    @classmethod
    def covering(cls, starts: Cycles, ends: Cycles) -> Self:
        """The union of any intervals."""
        filled = ends > starts
        starts, ends = np.sort(starts[filled]), np.sort(ends[filled])
        apart = starts[1:] > ends[:-1]
        return cls(np.append(starts[:1], starts[1:][apart]), np.append(ends[:-1][apart], ends[-1:]))

    @property
    def cycles(self) -> int:
        return int((self.ends - self.starts).sum())

    def __and__(self, other: "Spans") -> "Spans":
        return self._where(other, in_other=True)

    def __sub__(self, other: "Spans") -> "Spans":
        return self._where(other, in_other=False)

    def within(self, starts: Cycles, ends: Cycles) -> Cycles:
        """How many of these cycles fall in each of some intervals."""
        return self._before(ends) - self._before(starts)

    def _where(self, other: "Spans", *, in_other: bool) -> "Spans":
        edges = np.sort(np.concatenate([self.starts, self.ends, other.starts, other.ends]))
        starts, ends = edges[:-1], edges[1:]
        kept = self._holds(starts) & (other._holds(starts) == in_other)
        return Spans.covering(starts[kept], ends[kept])

    def _holds(self, cycles: Cycles) -> Mask:
        begun, ended = (np.searchsorted(at, cycles, "right") for at in (self.starts, self.ends))
        return np.greater(begun, ended)

    def _before(self, cycles: Cycles) -> Cycles:
        begun = np.searchsorted(self.starts, cycles, "right")
        totals = np.append(0, np.cumsum(self.ends - self.starts))
        still_to_come = np.maximum(np.append(0, self.ends)[begun] - cycles, 0)
        return np.asarray(totals[begun] - still_to_come)


@dataclass(frozen=True)
class Stall:
    cause: str
    spans: Spans
    pc: int | None
    """The instruction that accounts for most of it: the wait, or the one that came late."""


class Activity:
    """The executions of one sub-core, as arrays."""

    def __init__(self, sub_core: SubCore, executions: pd.DataFrame) -> None:
        self.sub_core = sub_core
        self.timed = sub_core.origin != "table" and len(executions) > 0
        self._pipes = executions["pipe"].array
        self._names = executions["name"].array
        self._roles = executions["role"].array
        self._executions = executions
        self.starts: Cycles = executions["start"].to_numpy()
        self.ends: Cycles = executions["end"].to_numpy()

    def column(self, name: str) -> Cycles:
        return self._executions[name].to_numpy()

    def on(self, pipe: str) -> Mask:
        return np.asarray(self._pipes == pipe)

    def having(self, role: Role) -> Mask:
        return np.asarray(self._roles == role)

    def spans(self, rows: Mask) -> Spans:
        return Spans.covering(self.starts[rows], self.ends[rows])

    @cached_property
    def pipes(self) -> list[str]:
        """Execution pipes first, in their usual order."""
        used = set(self._pipes.unique())
        return [one for one in EXECUTION_PIPES if one in used] + sorted(used - {*EXECUTION_PIPES})

    @cached_property
    def work(self) -> dict[str, Mask]:
        """The rows that are work, for each pipe that has any."""
        is_work = self.having("work")
        return {pipe: rows for pipe in self.pipes if (rows := self.on(pipe) & is_work).any()}

    @cached_property
    def busy(self) -> dict[str, Spans]:
        return {pipe: self.spans(rows) for pipe, rows in self.work.items()}

    @property
    def named(self) -> bool:
        """Whether instructions have names. Without them, work cannot be told from waiting."""
        return bool(np.any(self._names != ""))

    @property
    def finished(self) -> bool:
        return any(np.any(self._names == name) for name in ("END", "end"))

    @property
    def working(self) -> bool:
        return any(pipe in EXECUTION_PIPES for pipe in self.work)

    @cached_property
    def main_pipe(self) -> str | None:
        """The busiest execution pipe. A slow scalar unit shows as that pipe's `enqueue` stalls."""
        if not (self.timed and self.named):
            return None
        pipes = (pipe for pipe in self.busy if pipe in EXECUTION_PIPES)
        return max(pipes, key=lambda pipe: self.busy[pipe].cycles, default=None)

    def window(self, pipe: str) -> Spans:
        """From the pipe's first work to its last. Time before and after is no stall."""
        rows = self.work[pipe]
        return Spans(self.starts[rows].min(keepdims=True), self.ends[rows].max(keepdims=True))

    def stalls(self, pipe: str) -> Iterator[Stall]:
        """Charge each idle cycle of the pipe's window to the first cause that covers it."""
        idle = self.window(pipe) - self.busy[pipe]
        barriers = self.having("barrier_all")
        causes = {
            "unknown" if self.sub_core.origin == "trace" else "barrier_all": barriers,
            "other_pipe": self.having("wait") & self.on(pipe),
            "cross_core": self.having("cross_core_wait"),
        }
        for cause, rows in causes.items():
            starts, ends = self.starts[rows], self.ends[rows]
            if cause == "unknown":
                # A trace draws only a barrier's last cycle. It may have held the pipe since the
                # pipe's last work.
                starts = np.minimum(starts, self._idle_since(pipe, starts))
            charged = idle & Spans.covering(starts, ends)
            cycles = charged.within(starts, ends)
            yield Stall(cause, charged, heaviest_pc(self.column("pc")[rows], cycles))
            idle -= charged
        order, since = self._work_in_order(pipe)
        late = idle.within(since, self.starts[order])
        yield Stall("enqueue", idle, heaviest_pc(self.column("pc")[order], late))

    def not_yet_pushed(self, pipe: str) -> Spans | None:
        """When the pipe's next work had not reached its queue. None without the queue's log."""
        order, since = self._work_in_order(pipe)
        pushed = self.column("pushed")[order]
        if (pushed == UNKNOWN_CYCLE).any():
            return None
        return Spans.covering(since, np.minimum(pushed, self.starts[order]))

    def _idle_since(self, pipe: str, cycles: Cycles) -> Cycles:
        """For each of `cycles`, the end of the pipe's last work that began before it."""
        busy = self.busy[pipe]
        return np.append(0, busy.ends)[np.searchsorted(busy.starts, cycles)]

    def _work_in_order(self, pipe: str) -> tuple[Cycles, Cycles]:
        """The rows of the pipe's work by start, and since when each has been the next to start."""
        rows = np.flatnonzero(self.work[pipe])
        order = rows[np.argsort(self.starts[rows], kind="stable")]
        starts = self.starts[order]
        return order, np.append(starts[:1], starts[:-1])


def activities(simulation: Simulation) -> Iterator[Activity]:
    """One for each sub-core. It has no executions if it was not launched."""
    codes = simulation.executions["sub_core"].cat.codes.to_numpy()
    edges = np.searchsorted(codes, range(len(simulation.sub_cores) + 1))
    for sub_core, first, last in zip(simulation.sub_cores, edges, edges[1:], strict=False):
        yield Activity(sub_core, simulation.executions.iloc[first:last])


def heaviest_pc(pcs: Cycles, weights: Cycles) -> int | None:
    """The PC with the largest sum of `weights`, if that is above 0."""
    distinct, which = np.unique(pcs, return_inverse=True)
    sums = np.bincount(which, weights)
    return int(distinct[sums.argmax()]) if sums.any() else None


def own_cycles(executions: pd.DataFrame, by: list[str]) -> "pd.Series[int]":
    """The cycles of each execution, without those in which it queues behind another of its group.

    So a group's sum is its busy time. Rows of a CSV table, which have no times, get 0.
    """
    ordered = executions[[*by, "start", "end"]].reset_index(drop=True).sort_values("end")
    previous = ordered.groupby(by, observed=True)["end"].shift(fill_value=UNKNOWN_CYCLE)
    cycles = (ordered["end"] - np.maximum(ordered["start"], previous)).clip(lower=0)
    return cycles.sort_index().set_axis(executions.index)
