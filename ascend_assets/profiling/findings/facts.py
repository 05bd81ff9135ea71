"""The facts about a run and its kernels that the rules read, and the time not yet claimed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ascend_assets.captures.rows.kernel_rows import NO_STEP
from ascend_assets.core.options import Options
from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.digest.kinds import counted_steps, kernels_per_step
from ascend_assets.profiling.findings.kernel_facts import kernel_facts
from ascend_assets.profiling.host.origins import kernel_origins
from ascend_assets.profiling.host.timelines import HostEvents
from ascend_assets.profiling.model.summary import parallel_size
from ascend_assets.profiling.row_groups import Groups, find_rows
from ascend_assets.profiling.shapes.chip_peak import Peak, run_peak
from ascend_assets.profiling.steps.steps import step_positions, whole_steps
from ascend_assets.profiling.steps.tables import STEP_PARTS

FACT_TABLES = (
    *("communication", "stragglers", "model", "phases", "layers", "components"),
    *("links", "memory", "memory_owners", "idle_causes"),
)
Source = tuple[str | None, int | None]
"""A file, and a row in it."""


@dataclass(frozen=True)
class Facts:
    digest: Digest
    peak: Peak | None
    whole: bool
    """Whether `steps` are complete. If no rank has a complete step, partial ones are used."""
    steps: pd.DataFrame
    ranks: pd.DataFrame
    """Each rank's mean step: its parts, `stage`, `kernels`, `kernel_us` and `long_gap_us`."""
    kernels: pd.DataFrame
    """One row per kind: see `kernel_facts`."""
    times: pd.DataFrame
    """`calls` and `total_us` per step by `rank` and `kind`, without stragglers."""
    host: HostEvents
    origins: pd.DataFrame
    """See `kernel_origins`."""
    # The `FACT_TABLES`.
    communication: pd.DataFrame
    stragglers: pd.DataFrame
    model: pd.DataFrame
    phases: pd.DataFrame
    layers: pd.DataFrame
    components: pd.DataFrame
    links: pd.DataFrame
    memory: pd.DataFrame
    memory_owners: pd.DataFrame
    idle_causes: pd.DataFrame

    @cached_property
    def traits(self) -> frozenset[str]:
        """What advice may assume: the workload, the mode, and tensor parallelism if possible."""
        traits = [
            "inference" if (self.model["workload"] == "inference").any() else "training",
            "graph" if self.model["graph_mode"].any() else "eager",
            *["tensor_parallel"] * (parallel_size(self.digest, "tp") != 1),
        ]
        return frozenset(traits)

    @cached_property
    def minor_us(self) -> "pd.Series[float]":
        """By rank: a saving below this is too small to matter."""
        limits = thresholds("findings")["minor"]
        kernel_us = self.ranks["kernel_us"].fillna(self.ranks["computing_us"])
        of_step: pd.Series[float] = limits["step_share"] * self.ranks["step_us"].fillna(kernel_us)
        return of_step.clip(upper=limits["compute_share"] * kernel_us)

    def step_source(self, rank: int) -> Source:
        """Where the rank's step times come from."""
        trace = self.digest.step_trace
        at = np.flatnonzero((trace["rank"] == rank) & (step_positions(trace, self.steps) >= 0))
        if not len(at):
            return self.digest.of_rank(rank)[1].source_file, None
        return trace["file"].iloc[at[0]], trace["row"].iloc[at[0]]

    def first_call(self, rank: int, kind: int) -> Source:
        totals = self.digest.totals
        at = np.argmax((totals["rank"].to_numpy() == rank) & (totals["kind"].to_numpy() == kind))
        return totals["file"].iloc[at], totals["row"].iloc[at]


class UnclaimedTime:
    """The time that no finding has claimed yet. Each rule subtracts what it claims."""

    def __init__(self, facts: Facts) -> None:
        self.kernels = facts.kernels
        self.exposed_us = facts.ranks["exposed_communication_us"]
        self.free_us = facts.ranks["free_us"]
        self.waiting_claimed = False

    def claim_kernels(self, kinds: pd.Index) -> None:
        if len(kinds):
            self.kernels = self.kernels.drop(kinds)

    def claim_idle(self, idle_us: "pd.Series[float]") -> None:
        self.free_us = self.free_us.sub(idle_us, fill_value=0).clip(lower=0)

    def claim_waiting(self, waiting_us: "pd.Series[float]") -> None:
        """Claim waiting time from exposed communication first, and the rest from idle time."""
        left = self.exposed_us - waiting_us.reindex(self.exposed_us.index).fillna(0)
        self.exposed_us, self.waiting_claimed = left.clip(lower=0), True
        self.claim_idle((-left).clip(lower=0))


def gather_facts(
    digest: Digest,
    steps: pd.DataFrame,
    shapes: pd.DataFrame,
    host: HostEvents,
    options: Options,
    tables: Mapping[str, pd.DataFrame],
) -> Facts:
    origins, stragglers = kernel_origins(digest, steps, host), tables["stragglers"]
    whole = bool(steps["whole"].any())
    if not whole:
        # A truncated table may lack any of its rows, so its gaps are not idle time.
        steps = steps.assign(free_us=steps["free_us"].where(steps["source"] == "step_trace_time"))
    if not whole and digest.cut_ranks:
        is_cut = steps["rank"].isin(digest.cut_ranks)
        steps = steps.assign(kernels=steps["kernels"].mask(is_cut))
        steps = steps[~is_cut | (steps["source"] == "step_trace_time")]
        digest = digest.complete
    chosen = whole_steps(steps if whole else steps.assign(whole=True, in_mean=True))
    times = kernels_per_step(digest, chosen)
    ranks = _mean_steps(digest, chosen, times)
    computing_us = ranks["computing_us"]
    if len(stragglers):
        # Leave them out, or their kernels would be reported as slow too. Keep one with no known
        # cause, because none of its peers has kernel rows to use instead.
        times = times[~times["rank"].isin(stragglers.dropna(subset="op_type")["rank"])]
        excess_us = stragglers.set_index("rank")["excess_us"]
        computing_us = computing_us - excess_us.reindex(ranks.index, fill_value=0)
    peak = run_peak(digest, options)
    kernels = kernel_facts(digest, times, shapes, peak)
    # Kernels on several streams overlap, so a saving shortens the step by less than its length.
    in_step = (computing_us / ranks["kernel_us"]).fillna(1).loc[times["rank"]].to_numpy().clip(0, 1)
    times = times.assign(in_step_us=times["total_us"] * in_step)
    return Facts(digest, peak, whole, chosen, ranks, kernels, times, host, origins, **tables)


def summarise_savings(saved_us: "pd.Series[float]", facts: Facts) -> tuple[float, int, list[int]]:
    """Reduce per-rank savings to the saving to report, the worst rank and the affected ranks.

    The saving is the mean over the worst rank's stage, without the barely affected ranks.
    """
    ranks, saved, worst = saved_us.index.to_numpy("int64"), saved_us.to_numpy(), saved_us.argmax()
    hit = saved >= saved[worst] * thresholds("findings")["affected_share"]
    stage = facts.ranks["stage"].to_numpy()[facts.ranks.index.searchsorted(ranks)]
    return (
        float(saved[hit & (stage == stage[worst])].mean()),
        int(ranks[worst]),
        ranks[hit].tolist(),
    )


def with_unread(values: "pd.Series[float]", facts: Facts) -> "pd.Series[float]":
    """Add the ranks without a host timeline, in stages where all ranks with one have a value."""
    stage = facts.ranks["stage"]
    read = values.reindex(list(facts.host.by_rank)).fillna(0)
    unread = stage.drop(read.index, errors="ignore").map(read.groupby(stage).min())
    return pd.concat([values, unread[unread > 0]])


def _mean_steps(digest: Digest, chosen: pd.DataFrame, times: pd.DataFrame) -> pd.DataFrame:
    ranks, by_rank = digest.ranks.index, Groups(chosen["rank"])
    own = find_rows([ranks.to_numpy()], [chosen["rank"].to_numpy()[by_rank.first]])
    in_timeline = step_positions(chosen, digest.timeline)
    per_step = {
        name: chosen[name].to_numpy(float)
        for name in (*STEP_PARTS, "step_us", "communication_us", "kernels")
    } | {
        name: np.append(digest.timeline[name].to_numpy(float), np.nan)[in_timeline]
        for name in ("long_gaps", "long_gap_us")
    }
    counted = [rank for rank, each in counted_steps(digest).items() if each.steps > 1]
    columns = {
        **{name: np.append(by_rank.mean(each), np.nan)[own] for name, each in per_step.items()},
        "stage": np.append(chosen["stage"].to_numpy(int)[by_rank.first], 0)[own],
        "numbered": np.append(by_rank.max(chosen["step"]) != NO_STEP, False)[own],
        "counted": ranks.isin(counted),
        "kernel_us": times.groupby("rank")["total_us"].sum(),
    }
    return pd.DataFrame(columns, ranks)
