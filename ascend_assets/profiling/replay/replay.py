"""The replay of a run: a few of its steps as one graph, and their length after some changes.

Each step is replayed as if it were repeated: a rank that ends sooner starts its next step sooner.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.core.table import as_list
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.digest.kinds import is_type
from ascend_assets.profiling.digest.shared_results import once_per_run
from ascend_assets.profiling.host.timelines import HostEvents
from ascend_assets.profiling.ranks.transfer_and_wait import collective_calls
from ascend_assets.profiling.replay.dependencies import Edges, StepGraph, Wait, step_graph
from ascend_assets.profiling.replay.graph import Graph
from ascend_assets.profiling.replay.launches import HostStep
from ascend_assets.profiling.replay.meetings import UNMATCHED, Arrivals, find_meetings
from ascend_assets.profiling.replay.rank_steps import NO_CALL, RankStep, StepReader
from ascend_assets.profiling.row_groups import find_rows, matching
from ascend_assets.profiling.steps.steps import step_positions, whole_steps

_REPEATS = 3
_CELLS_AT_ONCE = 2_000_000
_ONE_WAY = "(?i)send|recv|receive|broadcast|(?<![a-z])(?:reduce|gather|scatter)_*$"
_NO_INDEX, _NO_VALUE = np.zeros(0, np.int64), np.zeros(0)


@dataclass(frozen=True)
class Refusal:
    """Why nothing is predicted. The message `replay.refused.<reason>` words it."""

    reason: str
    """One of `REFUSALS`."""
    error: float = 0.0


class Change(NamedTuple):
    """What a fix does: `factors` on the length of `rows`, and time cut from edges and tasks."""

    rows: np.ndarray = _NO_INDEX
    factors: np.ndarray | float = 1.0
    edges: np.ndarray = _NO_INDEX
    edge_cuts: np.ndarray = _NO_VALUE
    """An infinite cut removes the edge."""
    nodes: np.ndarray = _NO_INDEX
    node_cuts: np.ndarray = _NO_VALUE


@dataclass(frozen=True)
class Part:
    """One rank's step within the replay."""

    rank: int
    step: int
    rows: slice
    host: HostStep | None
    has_launch_edges: bool


class AllRows(NamedTuple):
    """The rows of all parts. A collective's `duration` is its transfer alone."""

    duration: np.ndarray
    gap: np.ndarray
    kind: np.ndarray
    layer: np.ndarray
    sequence: np.ndarray
    node: np.ndarray
    is_inner: np.ndarray


class Transfers(NamedTuple):
    """The collectives and fused kernels among the rows."""

    row: np.ndarray
    rank: np.ndarray
    meeting: np.ndarray
    op_type: np.ndarray
    """None for a fused kernel."""
    is_whole: np.ndarray
    group: np.ndarray


class Ends(NamedTuple):
    """Nodes without edges, their times, and the nodes that stand for them in the next step.

    The first entries are the starts of the parts, in order. The others are their hosts'.
    """

    first: np.ndarray
    times: np.ndarray
    last: np.ndarray
    gain_us: np.ndarray


@dataclass(frozen=True)
class Replay:
    parts: Sequence[Part]
    rows: AllRows
    transfers: Transfers
    edges: Edges
    graph: Graph
    work: np.ndarray
    """By node: the time from its start to its end."""
    ends: Ends
    op_types: np.ndarray
    """By kind, with None last for `NO_KIND`."""
    measured_us: float
    """The run's step: the mean over all whole steps of its slowest rank."""
    sampled_us: float
    """The same over the replayed steps."""
    has_all_steps: bool
    is_bound: bool
    """Ranks are or may be missing. They are taken to keep up, so a saving is an upper bound."""

    @cached_property
    def ranks(self) -> np.ndarray:
        return np.array([part.rank for part in self.parts])

    @cached_property
    def steps(self) -> int:
        return len({part.step for part in self.parts})

    @cached_property
    def lengths(self) -> np.ndarray:
        """Of the edges, without a fix."""
        return Scenario(self).lengths()

    @cached_property
    def times(self) -> np.ndarray:
        """Of the nodes, without a fix."""
        times = np.zeros(len(self.work))
        times[self.ends.first] = self.ends.times
        self.graph.run(self.lengths, times)
        return times

    @cached_property
    def part_us(self) -> np.ndarray:
        return np.asarray(self.times[self.ends.last] - self.ends.times)[: len(self.parts)]

    @cached_property
    def replayed_us(self) -> float:
        return self.measured_us * float(self.by_rank(self.part_us).max()) / self.sampled_us

    def by_rank(self, of_parts: np.ndarray) -> np.ndarray:
        """The mean over each rank's steps, in order of rank."""
        return _mean_by_rank(self.ranks, of_parts)

    def savings(self, scenarios: Iterable[np.ndarray]) -> list[float]:
        """How much shorter the step is with each of these `Scenario.lengths`."""
        remaining, saved = iter(scenarios), []
        before_us = self.by_rank(self.part_us).max()
        # Steps that are longer than the run's mean step would overstate a saving.
        scale = min(self.measured_us / self.sampled_us, 1)
        while batch := [*islice(remaining, max(_CELLS_AT_ONCE // len(self.lengths), 1))]:
            for growth in self._growth(np.column_stack(batch)).T:
                saved.append(float(before_us - self.by_rank(self.part_us + growth).max()) * scale)
        return saved

    def _growth(self, lengths: np.ndarray) -> np.ndarray:
        """How much longer each part is than without a fix, once the ranks have settled."""
        ends, times = self.ends, np.zeros((len(self.work), lengths.shape[1]))
        shift = earlier = np.zeros((len(ends.first), 1))
        for repeat in range(_REPEATS):
            times[ends.first] = (ends.times - ends.gain_us * bool(repeat))[:, None] + shift
            self.graph.run(lengths, times)
            earlier, shift = shift, times[ends.last] - self.times[ends.last, None]
        return np.asarray(shift - earlier)[: len(self.parts)]


class Scenario:
    """The replay's times with some changes applied."""

    def __init__(self, replay: Replay, changes: Iterable[Change] = ()) -> None:
        self._replay, self._durations = replay, replay.rows.duration
        self._work, self._weights = replay.work.copy(), replay.edges.weight.copy()
        self.apply(changes)

    def apply(self, changes: Iterable[Change]) -> "Scenario":
        rows, count = self._replay.rows, len(self._work)
        for change in changes:
            if len(change.rows):
                if self._durations is rows.duration:
                    self._durations = rows.duration.copy()
                before = self._durations[change.rows]
                self._durations[change.rows] = after = before * change.factors
                self._work -= np.bincount(rows.node[change.rows], before - after, count)
            self._work -= np.bincount(change.nodes, change.node_cuts, count)
            weights = self._weights[change.edges]
            cut = np.maximum(weights - change.edge_cuts, np.minimum(weights, 0))
            self._weights[change.edges] = np.where(np.isinf(change.edge_cuts), -np.inf, cut)
        return self

    def lengths(self) -> np.ndarray:
        edges = self._replay.edges
        work = self._work.clip(min=0)[edges.source]
        # A kernel that started inside the one before it still cannot start before that one.
        lengths = np.where(edges.from_end, (self._weights + work).clip(min=0), self._weights)
        return np.where(np.isinf(self._weights), -np.inf, lengths)


@once_per_run
def replay_of(digest: Digest, steps: pd.DataFrame, host: HostEvents) -> Replay | Refusal:
    replay = _build(digest, steps, host)
    if isinstance(replay, Refusal):
        return replay
    if len(replay.graph.levels) > thresholds("replay")["longest_chain"]:
        return Refusal("too_long")
    error = abs(replay.replayed_us / replay.measured_us - 1)
    return replay if error <= thresholds("replay")["most_error"] else Refusal("inexact", error)


def _build(digest: Digest, steps: pd.DataFrame, host: HostEvents) -> Replay | Refusal:
    chosen = whole_steps(steps)
    chosen = chosen[chosen["step_us"] > 0]
    if chosen.empty:
        return Refusal("no_steps")
    communicates = bool(chosen["communication_us"].any())
    if digest.filter.by_name and communicates:
        return Refusal("filtered")
    if _lacks_rows(digest, chosen):
        return Refusal("rows_lost")
    calls = pd.DataFrame()
    if len(digest.collectives) or len(digest.transfers):
        calls = collective_calls(digest).dropna(subset=["start_ns", "duration_us"])
    reader, builder = StepReader(digest, chosen, calls), _Builder(digest, host)
    for step in reader.steps():
        for each in reader.read(step):
            builder.add(each)
    if not builder.parts:
        return Refusal("no_kernels")
    return builder.finish(chosen, calls)


def _lacks_rows(digest: Digest, chosen: pd.DataFrame) -> bool:
    """Whether a kernel table has less compute than the profiler measured. That looks like gaps."""
    at = step_positions(digest.timeline, chosen)
    least_us = thresholds("health")["least_computing_share"] * chosen["computing_us"].to_numpy()
    return bool((digest.timeline["computing_us"].to_numpy() < least_us[at])[at >= 0].any())


@dataclass
class _Builder:
    """Joins the graphs of single steps, keeping only what the replay needs of their rows."""

    digest: Digest
    host: HostEvents
    parts: list[Part] = field(default_factory=list)
    rows: list[AllRows] = field(default_factory=list)
    edges: list[Edges] = field(default_factory=list)
    arrivals: list[tuple[np.ndarray, ...]] = field(default_factory=list)
    starts: list[tuple[int, int, float, int, float]] = field(default_factory=list)
    host_starts: list[tuple[int, int, float, int, float]] = field(default_factory=list)
    """The part, and the fields of `Ends`."""
    nodes: int = 0
    origin_ns: int = 0

    @cached_property
    def is_fused(self) -> np.ndarray:
        return np.append(is_type(self.digest.kinds, "communicating").to_numpy(bool), False)

    def add(self, step: RankStep) -> None:
        timeline = self.host.by_rank.get(step.rank) if step.has_kernels else None
        host = HostStep.of(step, timeline) if timeline else None
        graph = step_graph(step, self.is_fused, host if host and host.is_replayable else None)
        first_row, number = self.parts[-1].rows.stop if self.parts else 0, len(self.parts)
        span = slice(first_row, first_row + len(graph.gap))
        self.parts.append(Part(step.rank, step.step, span, host, graph.host is not None))
        self.origin_ns = self.origin_ns or step.start_ns
        start_us, nodes = (step.start_ns - self.origin_ns) / 1000, self.nodes
        self.starts.append((number, nodes, start_us, nodes + int(graph.start_node[-1]), 0))
        if ends := graph.host:
            first, last = nodes + ends.first_node, nodes + ends.last_node
            self.host_starts.append((number, first, start_us + ends.first_us, last, ends.gain_us))
        self._keep(graph, first_row, start_us)
        self.nodes += graph.node_count

    def _keep(self, graph: StepGraph, first_row: int, start_us: float) -> None:
        rows, edges, at = graph.rows, graph.edges, graph.meets
        times = rows.duration.astype(np.float32), graph.gap.astype(np.float32)
        labels = rows.kind, rows.layer.astype(np.int16), rows.sequence.astype(np.int8)
        self.rows.append(AllRows(*times, *labels, graph.work_node + self.nodes, graph.is_inner))
        source, target = edges.source + self.nodes, edges.target + self.nodes
        self.edges.append(edges._replace(source=source, target=target, row=edges.row + first_row))
        start, call = rows.start[at] + start_us, rows.call[at]
        # Fused kernels have no names to match, so they are numbered within the step.
        is_fused = call == NO_CALL
        self.arrivals.append(
            (
                *(np.full(len(at), len(self.parts) - 1), at + first_row),
                *(graph.start_node[at] + self.nodes, start, start + rows.duration[at]),
                *(call, np.cumsum(is_fused) + len(at) * 2**20),
            )
        )

    def finish(self, chosen: pd.DataFrame, calls: pd.DataFrame) -> Replay | Refusal:
        rows = AllRows(*map(np.concatenate, zip(*self.rows, strict=True)))
        self.rows.clear()
        ranks = np.array([part.rank for part in self.parts])
        start_part, first, times, last, gain_us = map(
            np.array, zip(*self.starts, *self.host_starts, strict=True)
        )
        transfers = Transfers(
            _NO_INDEX, _NO_INDEX, _NO_INDEX, np.zeros(0, object), np.zeros(0, bool), _NO_INDEX
        )
        if any(len(each[0]) for each in self.arrivals):
            transfers, offsets = self._meet(rows, ranks, chosen, calls)
            times = times - offsets[start_part]
        edges = Edges.joined(self.edges)
        if (graph := Graph.of(edges.source, edges.target, self.nodes)) is None:
            return Refusal("no_order")
        work = np.bincount(rows.node, rows.duration + rows.gap * rows.is_inner, self.nodes)

        step_us, of_rank = chosen["step_us"].to_numpy(), chosen["rank"].to_numpy()
        steps = np.array([part.step for part in self.parts])
        is_replayed = find_rows([of_rank, chosen["step"]], [ranks, steps]) >= 0
        in_replay = np.isin(of_rank, ranks)
        # Exposed communication with no collective to show for it is a wait for unknown ranks.
        unlisted = not len(transfers.row) and chosen["exposed_communication_us"].any()
        infos = [capture.info for capture, _ in self.digest.captures]
        # Without a recorded size, a group may have higher ranks than those that were read.
        unsized = len(transfers.row) and not any(each.world_size or each.groups for each in infos)
        absent = max(each.world_size or 0 for each in infos) > len(set(ranks.tolist()))
        is_whole = in_replay.all() and transfers.is_whole.all()
        op_types = as_list(self.digest.kinds["op_type"])
        return Replay(
            *(self.parts, rows, transfers, edges, graph, work, Ends(first, times, last, gain_us)),
            op_types=np.array([*op_types, None], object),
            measured_us=float(_mean_by_rank(of_rank, step_us).max()),
            sampled_us=float(_mean_by_rank(of_rank[is_replayed], step_us[is_replayed]).max()),
            has_all_steps=bool(is_replayed[in_replay].all()),
            is_bound=bool(unlisted or unsized or absent or not is_whole),
        )

    def _meet(
        self, rows: AllRows, ranks: np.ndarray, chosen: pd.DataFrame, calls: pd.DataFrame
    ) -> tuple[Transfers, np.ndarray]:
        """Add the edges between ranks. Also gives how far each part's clock is ahead."""
        part, row, node, start, end, at, ordinal = map(
            np.concatenate, zip(*self.arrivals, strict=True)
        )
        known = self.digest.ranks.loc[ranks]
        hosts = known["host"].fillna(pd.Series(ranks, ranks).astype("str"))
        clock = pd.factorize(hosts.to_numpy())[0]
        named = dict(_call_columns(calls, at))
        if (is_fused := at == NO_CALL).any():
            stage = chosen.groupby("rank")["stage"].first()[ranks].to_numpy(np.int64)
            steps = np.array([each.step for each in self.parts])
            keys = np.column_stack([stage[part], steps[part], ordinal])[is_fused]
            _, number, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
            named["call"][is_fused] = named["call"].max() + 1 + number
            # Alone, it has waited for ranks that were not read.
            named["size"][is_fused] = np.where(sizes > 1, sizes, 0)[number]
        op_type = named.pop("op_type")
        arrivals = Arrivals(ranks[part], clock[part], start, end, is_fused=is_fused, **named)
        stages = known["pipeline_stage"]
        by_rank = dict(zip(ranks.tolist(), stages.tolist(), strict=True))
        met = find_meetings(arrivals, clock.max() + 1, by_rank if stages.notna().all() else {})

        rows.duration[row] = met.transfer
        meeting, waits = self.nodes + met.meeting, met.waits
        self.nodes = int(meeting.max()) + 1
        wait = np.where(met.absent_wait > 0, Wait.ABSENT, Wait.MEETING)
        self.edges += [
            Edges.of(node, meeting, 0, Wait.MEETING, row),
            Edges.of(np.where(waits, meeting, node), rows.node[row], met.absent_wait, wait, row),
        ]
        transfers = Transfers(row, ranks[part], met.meeting, op_type, met.is_whole, arrivals.group)
        return transfers, met.offsets[clock]


def _call_columns(calls: pd.DataFrame, at: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """What the table of calls says of the arrivals at these positions; -1 is a fused kernel."""
    absent = {"call": UNMATCHED, "size": 0, "group": -1, "known_wait": 0.0, "op_type": None}
    absent |= {"is_pair": False, "may_leave": False}
    columns: dict[str, object] = dict.fromkeys(absent, ())
    if len(calls):
        call = calls["call"].fillna(UNMATCHED).to_numpy(np.int64)
        columns = {
            "call": call,
            "size": np.bincount(call + 1)[call + 1] * calls["is_complete"].to_numpy(bool),
            "group": pd.factorize(calls["group"])[0],
            "known_wait": calls["waiting_us"].fillna(0).to_numpy(),
            "op_type": calls["op_type"].to_numpy(object),
            "is_pair": calls["point_to_point"].to_numpy(bool),
            "may_leave": matching(calls["op_type"], _ONE_WAY),
        }
    for name, default in absent.items():
        last = np.array([default])
        yield name, np.append(np.asarray(columns[name], last.dtype), last)[at]


def _mean_by_rank(ranks: np.ndarray, times: np.ndarray) -> np.ndarray:
    _, which, counts = np.unique(ranks, return_inverse=True, return_counts=True)
    return np.asarray(np.bincount(which, times) / counts)


def replay_table(digest: Digest, steps: pd.DataFrame, host: HostEvents) -> pd.DataFrame:
    """One row: how well the replay matches the measured step, or why there is no replay."""
    replay = replay_of(digest, steps, host)
    row: dict[str, object]
    if isinstance(replay, Refusal):
        row = {"refused": replay.reason, "error_share": replay.error or None}
    else:
        row = {
            "measured_us": replay.measured_us,
            "replayed_us": replay.replayed_us,
            "error_share": abs(replay.replayed_us / replay.measured_us - 1),
            "steps": replay.steps,
            "ranks": len(set(replay.ranks.tolist())),
            "ranks_with_launches": len({e.rank for e in replay.parts if e.has_launch_edges}),
            "is_bound": replay.is_bound,
        }
    return pd.DataFrame([row], dtype=object)
