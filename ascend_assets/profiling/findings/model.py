"""Findings that need the model's structure or the order of its kernels."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.digest.kinds import is_type
from ascend_assets.profiling.findings.facts import Facts, UnclaimedTime, summarise_savings
from ascend_assets.profiling.findings.finding import Finding, applying
from ascend_assets.profiling.replay import fixes

_KERNELS_LISTED = 12
_SHAPE = ["op_type", "input_shapes"]


def head_and_loss(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    """One finding for all the kernels that work on the logits, which are one cause."""
    limits, digest = thresholds("findings")["head"], facts.digest
    parts = facts.components
    heads = parts[
        (parts["component"] == "head_and_loss") & (parts["share"] >= limits["compute_share"])
    ]
    if heads.empty or "inference" in facts.traits:
        return []
    heads = heads.set_index(heads["rank"].astype("int64"))
    # A kind that also runs in the layers, such as a small Cast, is not the head's.
    in_head_us, total_us = (
        np.bincount(rows["kind"], rows["total_us"], len(digest.kinds))
        for rows in (digest.head_totals, digest.totals)
    )
    kernels = unclaimed.kernels[(in_head_us > total_us / 2)[unclaimed.kernels.index]]
    is_matmul = kernels["family"] == "matmul"
    share_of_best = thresholds("findings")["matmul"]["share_of_best"]
    is_slow = kernels["mean_us"] * share_of_best > kernels["least_us"]
    saved = (1 - kernels["least_us"] / kernels["mean_us"]).where(is_slow, 0).fillna(0)
    saved = saved.where(is_matmul, limits["saved"] * ~is_type(kernels, "fused_loss"))
    times = facts.times.join(saved.rename("saved"), on="kind", how="inner")
    times = times[times["rank"].isin(heads.index)]
    passes_us = times["total_us"].where(~times["kind"].map(is_matmul) & (times["saved"] > 0), 0)
    passes_us = passes_us.groupby(times["rank"]).sum()
    if not (passes_us >= limits["passes_share"] * heads["per_step_us"][passes_us.index]).any():
        return []
    unclaimed.claim_kernels(kernels.index)
    by_rank = (times["in_step_us"] * times["saved"]).groupby(times["rank"]).sum()
    saved_us, rank, ranks = summarise_savings(by_rank, facts)
    own = times[times["rank"] == rank].join(kernels[_SHAPE], on="kind")
    listed = own.groupby(_SHAPE, dropna=False)["total_us"].sum().nlargest(_KERNELS_LISTED)
    listed = listed[listed >= limits["listed_share"] * listed.sum()]
    slow_matmuls = own[own["kind"].map(is_matmul) & (own["saved"] > 0)]
    values = heads.loc[rank].to_dict() | {
        "rank": rank,
        "stage": facts.ranks["stage"][rank],
        "passes_us": passes_us[rank],
        "saved": limits["saved"],
        "matmul_us": (slow_matmuls["total_us"] * slow_matmuls["saved"]).sum(),
    }
    details = applying(head_stage=facts.ranks["stage"].nunique() > 1, head_matmul=len(slow_matmuls))
    source = facts.first_call(rank, own.nlargest(1, "total_us")["kind"].item())
    members = [(*shape, time) for shape, time in zip(listed.index, listed, strict=True)]
    found = Finding("head_and_loss", saved_us, rank, ranks, values, details, source=source)
    return [replace(found, kernels=members, fix=fixes.faster_kinds(saved.to_dict()))]


def fusable_sequences(facts: Facts, _: UnclaimedTime) -> list[Finding]:
    """Their kinds also run outside the sequences, so they claim no kernels."""
    rows = facts.digest.sequences
    if rows.empty:
        return []
    limits, found = thresholds("findings")["sequences"], []
    rows = rows.merge(facts.steps[["rank", "step"]])
    steps = facts.steps["rank"].value_counts()
    for name, own in rows.groupby("name"):
        sums = own.groupby("rank")[["matches", "calls", "total_us", "fusable_us"]].sum()
        sums = sums.div(steps[sums.index], axis=0)
        sums = sums[sums["matches"] >= limits["least_matches"]]
        if sums.empty:
            continue
        saved_us, rank, ranks = summarise_savings(sums["fusable_us"] * limits[name], facts)
        first = own[own["rank"] == rank].iloc[0]
        values = sums.loc[rank].to_dict() | {"rank": rank, "saved": limits[name]}
        source = first["file"], first["row"]
        fix = fixes.fused_sequence(str(name), limits[name])
        found.append(Finding(str(name), saved_us, rank, ranks, values, source=source, fix=fix))
    return found


def slow_calls(facts: Facts, _: UnclaimedTime) -> list[Finding]:
    """The slowest call of each kind, with the excess of them all spread over the steps."""
    digest, found = facts.digest, []
    if digest.slow_calls.empty:
        return []
    calls = digest.slow_calls.assign(excess_us=lambda rows: rows["duration_us"] - rows["usual_us"])
    calls = calls.sort_values("excess_us", ascending=False, kind="stable")
    steps = digest.timeline["rank"].value_counts()
    captured_us = digest.totals.groupby("rank")["total_us"].sum()
    by_kind = calls.groupby("kind", sort=False)
    for kind, own in islice(by_kind, thresholds("findings")["rows_per_kind"]):
        worst: dict[Any, Any] = own.iloc[0].to_dict() | digest.kinds.loc[kind].to_dict()
        rank = worst["rank"]
        on_rank = own[own["rank"] == rank]
        values = worst | {
            "factor": worst["duration_us"] / max(worst["usual_us"], 0.001),
            "share": worst["duration_us"] / captured_us[rank],
            "count": len(on_rank),
        }
        excess_us = on_rank["excess_us"].sum() / steps[rank]
        ranks, details = sorted(set(own["rank"])), applying(slow_calls=len(on_rank) > 1)
        described = worst["op_type"], worst["input_shapes"], (worst["file"], worst["row"])
        fix = fixes.usual_calls(worst["kind"], worst["usual_us"], rank, excess_us)
        found.append(
            Finding("slow_call", excess_us, rank, ranks, values, details, *described, fix=fix)
        )
    return found


def slow_layers(facts: Facts, _: UnclaimedTime) -> list[Finding]:
    layers, found = facts.layers, []
    slow = layers[layers["excess_us"].notna()]
    if slow.empty:
        return []
    in_mean = facts.phases.loc[facts.phases["in_mean"], ["rank", "phase"]]
    slow = slow.merge(in_mean).astype({"rank": "int64"})
    for (layer, _stage), own in slow.groupby(["layer", slow["rank"].map(facts.ranks["stage"])]):
        sums = own.groupby("rank")[["excess_us", "kernel_us"]].sum()
        saved_us, rank, ranks = summarise_savings(sums["excess_us"], facts)
        excess_us, kernel_us = sums.loc[rank].to_numpy()
        values = {
            "layer": layer,
            "rank": rank,
            "kernel_us": kernel_us,
            "usual_us": kernel_us - excess_us,
            "share": excess_us / (kernel_us - excess_us),
        }
        details = applying(slow_moe_layer=(own["feed_forward"] == "moe").any())
        source = facts.digest.of_rank(rank)[1].source_file, None
        fix = fixes.less_compute(sums["excess_us"].to_dict(), fixes.of_layer(own["layer"].iloc[0]))
        found.append(
            Finding("slow_layer", saved_us, rank, ranks, values, details, source=source, fix=fix)
        )
    found.sort(key=lambda each: -each.recoverable_us)
    return found[: thresholds("findings")["rows_per_kind"]]
