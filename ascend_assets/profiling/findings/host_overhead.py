"""Findings about host overhead: many tiny kernels, and gaps in which the NPU is idle."""

from dataclasses import replace

import pandas as pd

from ascend_assets.captures.capture import Capture
from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.findings.facts import Facts, UnclaimedTime, summarise_savings
from ascend_assets.profiling.findings.finding import Finding, applying
from ascend_assets.profiling.replay import fixes

_TYPES_NAMED = 3


def tiny_kernels(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    limits, ranks = thresholds("findings")["tiny"], facts.ranks
    kinds = unclaimed.kernels.index[unclaimed.kernels["mean_us"] < limits["below_us"]]
    times = facts.times[facts.times["kind"].isin(kinds)]
    if times["calls"].sum() < limits["calls"]:
        return []
    tiny = times.groupby("rank")[["calls", "total_us", "in_step_us"]].sum()
    all_calls = ranks["kernels"].fillna(facts.times.groupby("rank")["calls"].sum())
    tiny["call_share"] = tiny["calls"] / all_calls
    tiny = tiny[(tiny["calls"] >= limits["calls"]) & (tiny["call_share"] >= limits["call_share"])]
    if tiny.empty:
        return []

    # Attribute short gaps to launches, in equal shares. Long gaps have other causes.
    short_gaps = (ranks["free_us"] - ranks["long_gap_us"]).clip(0, unclaimed.free_us)
    tiny["gaps_us"] = tiny["call_share"] * short_gaps
    gaps = tiny["gaps_us"].fillna(0)
    unclaimed.claim_kernels(kinds)
    unclaimed.claim_idle(limits["saved"] * gaps)
    saved_us, rank, hit = summarise_savings(limits["saved"] * (tiny["in_step_us"] + gaps), facts)

    own = times[times["rank"] == rank].set_index("kind")["calls"]
    op_types = facts.kernels["op_type"][own.index]
    commonest = own.groupby(op_types).sum().nlargest(_TYPES_NAMED)
    lead = own[op_types == commonest.index[0]].idxmax()
    values = tiny.loc[rank].to_dict() | {
        "rank": rank,
        "below": limits["below_us"],
        "saved": limits["saved"],
        "types": ", ".join(f"{name} ({calls:,.0f})" for name, calls in commonest.items()),
    }
    capture, _ = facts.digest.of_rank(rank)
    details = applying(
        tiny_gaps=values["gaps_us"] > 0, task_queue_set=_prevents_graph_capture(capture)
    )
    source = facts.first_call(rank, int(lead))
    found = Finding("tiny_kernels", saved_us, rank, hit, values, details, source=source)
    fix = fixes.faster_kinds(dict.fromkeys(kinds, limits["saved"]), fewer_launches=True)
    return [replace(found, kinds=own.index.tolist(), fix=fix)]


def idle_gaps(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    limits, ranks = thresholds("findings")["idle"], facts.ranks
    kernels = ranks["kernels"].fillna(ranks.groupby("stage")["kernels"].transform("median"))
    idle = unclaimed.free_us - limits["launch_us"] * kernels.fillna(0)
    idle = idle[(idle > 0) & (idle >= limits["step_share"] * ranks["step_us"])]
    if idle.empty:
        return []
    unclaimed.claim_idle(idle)
    saved_us, rank, hit = summarise_savings(idle, facts)
    own = ranks.loc[rank].to_dict()
    # Gaps longer than the profiler's own idle time mean that the kernel table lacks rows.
    rows_lost = own["long_gap_us"] > limits["gaps_over_idle"] * own["free_us"]
    longest = {} if rows_lost else _longest_gap(facts, rank)
    values = own | longest
    values |= {
        "rank": rank,
        "free_share": own["free_us"] / own["step_us"],
        "launch": limits["launch_us"],
        "saved": limits["dispatch_saved"],
        "from_us": thresholds("analysis")["long_gap_us"],
        "others_us": ranks["free_us"].drop(hit).median(),
    }
    idlest, values["phase_share"] = _idlest_phase(facts, rank)
    capture, _ = facts.digest.of_rank(rank)
    stalls = longest.get("longest_gap_us", 0) >= limits["stall_share"] * own["free_us"]
    alone = facts.whole and not own["exposed_communication_us"]
    details = applying(
        idle_forward=idlest == "forward",
        idle_backward=idlest == "backward",
        long_gaps=bool(longest),
        idle_benchmark=alone and own["kernels"] <= limits["benchmark_kernels"],
        idle_blocking=capture.info.environment.get("ASCEND_LAUNCH_BLOCKING") == "1",
        idle_some_ranks=pd.notna(values["others_us"]),
        idle_stall=stalls,
    )
    details += [] if stalls else dispatch_details(capture)
    source = facts.step_source(rank)
    fix = fixes.faster_host(1 - limits["dispatch_saved"])
    # Another stage has other gaps, even if its host is just as fast.
    peers_us = ranks["free_us"][ranks["stage"] == own["stage"]].drop(hit, errors="ignore").median()
    if pd.notna(peers_us):
        details.append("idle_like_peers")
        launches_us = limits["launch_us"] * kernels.fillna(0)[hit]
        free_us = ranks["free_us"][hit]
        fix = fixes.shorter_gaps(
            ((free_us - peers_us) / (free_us - launches_us)).clip(0, 1).to_dict()
        )
    return [Finding("idle_gaps", saved_us, rank, hit, values, details, source=source, fix=fix)]


def dispatch_details(capture: Capture, *, syncs_measured: bool = False) -> list[str]:
    """The advice for a host that launches too slowly. A measured sync has its own finding."""
    # A table with no metadata may come from torch_npu, so it gets that advice too.
    is_torch = capture.producer in ("torch_npu", "unknown")
    return applying(
        idle_dispatch=not syncs_measured,
        bind_cores=syncs_measured,
        torch_dispatch=is_torch,
        task_queue=is_torch and not _prevents_graph_capture(capture),
        task_queue_set=is_torch and _prevents_graph_capture(capture),
    )


def _prevents_graph_capture(capture: Capture) -> bool:
    """torch_npu refuses to capture a graph with this setting."""
    return capture.info.environment.get("TASK_QUEUE_ENABLE") == "2"


def _idlest_phase(facts: Facts, rank: int) -> tuple[str | None, float]:
    """The phase that has most of the rank's idle time, and how much of that phase is idle."""
    phases = facts.phases[facts.phases["rank"] == rank]
    most = phases[phases["free_us"] > phases["free_us"].sum() / 2]
    return next(zip(most["phase"], most["free_share"], strict=True), (None, 0))


def _longest_gap(facts: Facts, rank: int) -> dict[str, float | str]:
    timeline = facts.digest.timeline
    rows = timeline[timeline["rank"] == rank].merge(facts.steps[["rank", "step"]])
    rows = rows.dropna(subset="longest_gap_us")
    if rows.empty:
        return {}
    at = int(rows["longest_gap_us"].argmax())
    start_us = int(rows["longest_gap_start_ns"].iloc[at]) // 1000
    return {"longest_gap_us": rows["longest_gap_us"].iloc[at], "start": str(start_us)}
