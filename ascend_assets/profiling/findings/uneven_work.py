"""Time lost because some ranks of a stage are given more work than the others."""

from dataclasses import replace

import pandas as pd

from ascend_assets.core.number_text import duration_text
from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.findings.facts import Facts, UnclaimedTime
from ascend_assets.profiling.findings.finding import Finding, applying
from ascend_assets.profiling.ranks.stragglers import work_by_stage
from ascend_assets.profiling.replay import fixes
from ascend_assets.profiling.work.measure import has_type
from ascend_assets.profiling.work.ranks import RankWork


def data_imbalance(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    """The ranks wait for the one with the most work, which may be another in each step."""
    stages = work_by_stage(facts.digest, facts.steps) if facts.whole else []
    found = (_uneven(given, facts, unclaimed) for _, given in stages)
    return [finding for finding in found if finding]


def _uneven(given: RankWork, facts: Facts, unclaimed: UnclaimedTime) -> Finding | None:
    limits, kernels = thresholds("work")["imbalance"], given.kernels
    if not given.is_known:
        return None
    load = kernels.groupby(["rank", "step"])["expected_us"].sum().unstack()
    beyond = load.max() - load.mean()
    if beyond.mean() < limits["compute_share"] * load.mean().mean():
        return None
    unclaimed.claim_waiting((load.max() - load).mean(axis=1))

    busiest = load.idxmax()
    rank = beyond.groupby(busiest).sum().nlargest(1).index.item()
    of_busiest = kernels["rank"] == kernels["step"].map(busiest)
    extra = kernels["expected_us"] * (of_busiest - 1 / len(load)) / load.shape[1]
    by_type = extra.groupby(kernels["op_type"]).sum()
    op_type = str(by_type.idxmax())
    in_experts = by_type[[has_type(each, "grouped") for each in by_type.index]].sum()
    values = {
        "rank": rank,
        "saved_us": beyond.mean(),
        "load_share": beyond.mean() / load.mean().mean(),
        "ranks": len(load),
        "steps": load.shape[1],
        "busiest_steps": int((busiest == rank).sum()),
        "by_step": _worst_steps(beyond, busiest, limits["steps_named"]),
        "op_type": op_type,
        "op_us": by_type[op_type],
    }
    is_experts = in_experts > beyond.mean() / 2
    details = applying(
        uneven_steps=load.shape[1] > 1,
        uneven_hidden=extra[~kernels["known"]].sum() > beyond.mean() / 2,
        uneven_experts=is_experts,
        uneven_batches=not is_experts,
    )
    own = kernels[(kernels["rank"] == rank) & (kernels["op_type"] == op_type)]
    source = facts.step_source(rank)
    if len(own):
        source = facts.first_call(rank, own["kind"][own["total_us"].idxmax()])
    ranks = load.index.tolist()
    fix = fixes.less_compute((load - load.mean()).stack().dropna().to_dict())
    found = Finding("data_imbalance", beyond.mean(), rank, ranks, values, details, op_type)
    return replace(found, source=source, fix=fix)


def _worst_steps(beyond: "pd.Series[float]", busiest: "pd.Series[int]", count: int) -> list[str]:
    """In a form that needs no translation: `step 11: rank 3 +4.20 ms`."""
    worst = beyond.nlargest(count).sort_index()
    return [
        f"step {step}: rank {rank} +{duration_text(time)}"
        for step, rank, time in zip(worst.index, busiest[worst.index], worst, strict=True)
    ]
