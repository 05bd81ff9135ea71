"""Time lost between ranks: to a slow rank, a heavy stage, or communication that is not hidden."""

import re
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from ascend_assets.core.ranges import numbers_text
from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.digest.kinds import is_type
from ascend_assets.profiling.findings.facts import Facts, UnclaimedTime, summarise_savings
from ascend_assets.profiling.findings.finding import (
    Finding,
    applying,
)
from ascend_assets.profiling.replay import fixes
from ascend_assets.profiling.replay.replay import Change
from ascend_assets.profiling.structure.marks import POINT_TO_POINT

_TYPES_NAMED = 3
_NAMED_SHARE = 0.05
# The collectives that each advice hides. Advice about waiting has no size that can be replayed.
_HIDDEN_BY: dict[str, Literal["gradients", "layers", "all"]] = {
    "sharded_gradients": "gradients",
    "whole_gradients": "gradients",
    "gradients_outlast": "gradients",
    "layer_transfer": "layers",
    "transfer": "all",
    "unsplit": "all",
}
# The passes that each advice hides gradient sync behind. Sharded weights are gathered in forward.
_OVERLAPPED_WITH = {"whole_gradients": ("backward",), "sharded_gradients": ("forward", "backward")}


def stragglers(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    slow = facts.stragglers
    if slow.empty:
        return []
    waiting = facts.ranks["stage"].map(slow.groupby("stage")["excess_us"].max()).astype(float)
    unclaimed.claim_waiting(waiting.sub(slow.set_index("rank")["excess_us"], fill_value=0))
    rows = slow.assign(count=len(slow), on_host=slow.groupby("host")["rank"].transform("size"))
    rows = rows.head(thresholds("findings")["rows_per_kind"])
    return [_straggler(facts, row) for row in rows.to_dict("records")]


def stage_imbalance(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    if not facts.whole or facts.ranks["stage"].nunique() < 2:
        return []
    # The name filter does not apply to step times.
    work = "kernel_us" if facts.digest.filter.by_name else "computing_us"
    ranks = facts.ranks.drop(facts.stragglers["rank"]).dropna(subset=[work, "computing_us"])
    computing = ranks.groupby("stage")[work].mean()
    # Ranks that never communicate do not wait for each other.
    if len(computing) < 2 or not ranks["exposed_communication_us"].any():
        return []
    heavy, light = computing.nlargest(1).index.item(), computing.nsmallest(1).index.item()
    gap_us = computing[heavy] - computing[light]
    if gap_us < thresholds("findings")["stage"]["compute_share"] * computing[heavy]:
        return []
    behind = computing[heavy] - facts.ranks["stage"].map(computing)
    waiting = behind.clip(upper=unclaimed.exposed_us + unclaimed.free_us)
    unclaimed.claim_waiting(waiting)

    heavy_ranks, light_ranks = (ranks.index[ranks["stage"] == each] for each in (heavy, light))
    extra = _extra_time(facts, heavy_ranks, light_ranks)
    values = {
        "heavy": heavy,
        "light": light,
        "heavy_ranks": numbers_text(heavy_ranks),
        "light_ranks": numbers_text(light_ranks),
        "heavy_us": computing[heavy],
        "light_us": computing[light],
        "gap_us": gap_us,
        "types": ", ".join(extra.index),
        "types_us": extra.sum(),
    }
    recorded = facts.digest.ranks["pipeline_stage"].notna().any()
    values |= (about := _stage_model(facts, heavy_ranks))
    has_head = about["head_us"] >= gap_us / 2
    details = applying(
        stage_head=has_head,
        stage_types=len(extra) and not has_head,
        stage_split=about["split"],
        stage_move=not about["now"],
        stage_balanced=about["now"] and not about["split"],
        stage_options=about["split"] or not about["now"],
        stage_inferred=not recorded,
    )
    rank = int(light_ranks[waiting[light_ranks].argmax()])
    saved_us, affected = float(waiting[light_ranks].mean()), light_ranks.tolist()
    source = facts.step_source(heavy_ranks[0])
    found = Finding("stage_imbalance", saved_us, rank, affected, values, details, source=source)
    return [replace(found, fix=_balancing(facts, computing, has_split=bool(about["split"])))]


def _balancing(facts: Facts, computing: "pd.Series[float]", *, has_split: bool) -> fixes.Fix:
    """The split that the advice names. Without one, the stages share their work equally."""
    stage, model = facts.ranks["stage"], facts.model.dropna(subset="balanced_layers")
    if len(model):
        by_stage = dict(
            zip(model["stage"], model["balanced_layers"] / model["layers"], strict=True)
        )
        factors = stage.map(by_stage).fillna(1).to_dict()
        # If no whole layer is worth moving, the advice saves nothing.
        return fixes.moved_layers(factors) if has_split else lambda _: [Change()]
    extra_us = stage.map(computing - computing.mean()).fillna(0)
    return fixes.less_compute(extra_us.to_dict(), fixes.in_layers, with_launches=True)


def _stage_model(facts: Facts, heavy: pd.Index) -> dict[str, Any]:
    """The heavy stage's head, and the layers that would balance the stages if they are uneven."""
    parts, model = facts.components, facts.model
    heads = parts[parts["rank"].isin(heavy) & (parts["component"] == "head_and_loss")]
    stages = model.dropna(subset="balanced_layers").drop_duplicates("stage").sort_values("stage")
    now, split = (",".join(map(str, stages[name])) for name in ("layers", "balanced_layers"))
    return {"head_us": heads["per_step_us"].mean(), "now": now, "split": split * (split != now)}


def _straggler(facts: Facts, row: dict[Any, Any]) -> Finding:
    rank, totals = row["rank"], facts.digest.totals
    source = facts.step_source(rank)
    if pd.notna(row["op_type"]):
        of_type = (facts.digest.kinds["op_type"] == row["op_type"]).to_numpy()[totals["kind"]]
        own = totals[(totals["rank"] == rank) & of_type]
        if len(own):
            source = facts.first_call(rank, own["kind"][own["total_us"].idxmax()])
    details = applying(
        on_host=pd.notna(row["host"]),
        on_device=pd.notna(row["device"]),
        slow_host=pd.notna(row["host"]) and row["on_host"] > 1,
        several_stragglers=row["count"] > 1,
    )
    details.append(row["cause"] if pd.notna(row["op_type"]) else "cause_unknown")
    fix: fixes.Fix | None
    if "slow_host" in details:
        # One repair of the host helps all its slow ranks, so only the first card has that saving.
        on_host = facts.stragglers[facts.stragglers["host"] == row["host"]]
        excess_us = dict(zip(on_host["rank"], on_host["excess_us"], strict=True))
        fix = fixes.less_compute(excess_us) if rank == on_host["rank"].iloc[0] else None
    else:
        chosen = fixes.of_type(row["op_type"]) if "slower_operator" in details else None
        fix = fixes.less_compute({rank: row["excess_us"]}, chosen)
    found = Finding("straggler", row["excess_us"], rank, [rank], row, details, row["op_type"])
    return replace(found, source=source, fix=fix)


def _extra_time(facts: Facts, heavy: pd.Index, light: pd.Index) -> "pd.Series[float]":
    """The types on which the heavy stage spends most beyond the light one, per step."""
    means = []
    for ranks in (heavy, light):
        times = facts.times[facts.times["rank"].isin(ranks)]
        if times.empty:
            return pd.Series(dtype=float)
        by_kind = times.groupby("kind")["total_us"].sum() / times["rank"].nunique()
        means.append(by_kind.groupby(facts.digest.kinds["op_type"]).sum())
    extra: pd.Series[float] = means[0].sub(means[1], fill_value=0)
    return extra[extra > _NAMED_SHARE * extra.max()].nlargest(_TYPES_NAMED)


def exposed_communication(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    """Judge the rank with the least exposed communication. The others' excess is waiting for it."""
    limits = thresholds("findings")["communication"]
    left = unclaimed.exposed_us[facts.ranks["exposed_communication_us"] > 0]
    if left.empty:
        return []
    rank = left.nsmallest(1).index.item()
    own = facts.ranks.loc[rank].to_dict()
    if left[rank] < limits["step_share"] * own["step_us"]:
        return []
    claimed_us = own["exposed_communication_us"] - left[rank]
    values = own | {
        "rank": rank,
        "exposed_share": own["exposed_communication_us"] / own["step_us"],
        "claimed_us": claimed_us,
        "saved": limits["saved"],
    }
    details = applying(claimed=claimed_us > 0, least_exposed=len(left) > 1)
    op_type, source = None, facts.step_source(rank)
    rows = facts.communication
    rows = rows[(rows["rank"] == rank) & (rows["per_step_us"] > 0)]
    # If most calls were filtered out or lost, the rest cannot explain the time.
    if rows["per_step_us"].sum() < limits["listed_share"] * own["exposed_communication_us"]:
        details.append("unsplit")
    else:
        top = rows.iloc[rows["per_step_us"].argmax()]
        op_type, source = top["op_type"], (top["source_file"], top["source_row"])
        by_ranks = rows["split_source"].str.contains("ranks").any()
        sized = any(each.info.world_size or each.info.groups for each, _ in facts.digest.captures)
        split, split_details = _split(rows, claimed_us, size_unknown=by_ranks and not sized)
        values |= split | {"op_type": op_type, "op_us": top["per_step_us"]}
        fitting, advice = _overlap_advice(facts, rank, rows)
        values |= fitting
        # Gradient sync that overlaps nothing is worth hiding even if it is mostly waiting.
        fits = "transfer" in split_details or advice in ("sharded_gradients", "whole_gradients")
        details += ["collective", *[advice] * fits, *(d for d in split_details if d != "transfer")]
    saved_us, ranks = limits["saved"] * left[rank], left.index.tolist()
    kind = "exposed_communication"
    which = next((_HIDDEN_BY[name] for name in details if name in _HIDDEN_BY), None)
    most_us = {}
    wanted_us = limits["saved"] * values.get("after_us", 0)
    if room_us := _short_passes_us(facts, rank, details, wanted_us):
        values["room_us"] = most_us[rank] = room_us
        details.append("short_passes")
    fix = None if which is None else fixes.hidden_collectives(limits["saved"], which, most_us)
    return [Finding(kind, saved_us, rank, ranks, values, details, op_type, source=source, fix=fix)]


def _short_passes_us(facts: Facts, rank: int, details: list[str], wanted_us: float) -> float | None:
    """The time that the passes leave for the advised overlap, if it is less than `wanted_us`."""
    passes = [name for detail in details for name in _OVERLAPPED_WITH.get(detail, ())]
    phases = facts.phases
    own = phases[(phases["rank"] == rank) & phases["phase"].isin(passes)] if passes else phases[:0]
    if own.empty:
        return None
    room_us = float((own["wall_us"] - own["exposed_communication_us"]).sum())
    return room_us if room_us < wanted_us else None


def fused_waiting(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    """Find waiting in fused kernels. Claim them all, since their time is not only compute."""
    if not (is_fused := is_type(unclaimed.kernels, "communicating")).any():
        return []
    fused = unclaimed.kernels[is_fused]
    unclaimed.claim_kernels(fused.index)
    times = facts.times[facts.times["kind"].isin(fused.index)]
    # If a slow rank or stage was found, its finding has claimed this waiting already.
    if unclaimed.waiting_claimed or not times["waiting_us"].any():
        return []
    limits, waiting = thresholds("findings"), times.groupby("rank")["waiting_us"].sum()
    unclaimed.claim_waiting(waiting)
    saved = limits["fused_waiting"]["saved"]
    saved_us, rank, ranks = summarise_savings(saved * waiting, facts)
    own = times[times["rank"] == rank].join(fused[["op_type", "input_shapes"]], on="kind")
    (top,) = own.nlargest(1, "waiting_us").to_dict("records")
    last = waiting.nsmallest(1).index.item()
    calls = facts.digest.totals[facts.digest.totals["kind"] == top["kind"]]
    values = {
        "rank": rank,
        "op_type": top["op_type"],
        "waiting_us": waiting[rank],
        "min_us": calls["min_us"].min(),
        "max_us": calls["max_us"].max(),
        "mean_us": (top["total_us"] + top["waiting_us"]) / top["calls"],
        "work_us": top["total_us"] / top["calls"],
        "avoidable": saved,
        "last": last,
        "last_free_us": facts.ranks["free_us"][last],
    }
    is_late = waiting[last] < limits["affected_share"] * waiting[rank]
    details = applying(
        late_rank=is_late,
        late_host=is_late and values["last_free_us"] >= limits["affected_share"] * waiting[rank],
        late_rank_unknown=not is_late,
    )
    source = facts.first_call(rank, top["kind"])
    described = top["op_type"], top["input_shapes"], source
    fix = fixes.less_fused_waiting(fused["mean_us"].to_dict(), saved)
    return [Finding("fused_waiting", saved_us, rank, ranks, values, details, *described, fix=fix)]


def _overlap_advice(facts: Facts, rank: int, rows: pd.DataFrame) -> tuple[dict[str, Any], str]:
    """Where the phases show which communication is exposed, name the option that hides it."""
    limits, own = thresholds("findings")["communication"], facts.ranks.loc[rank]
    phases = facts.phases[facts.phases["rank"] == rank]
    exposed = dict(zip(phases["phase"], phases["exposed_communication_us"].fillna(0), strict=True))
    after_us = exposed.get("gradient_sync", 0) + exposed.get("optimizer", 0)
    within_us = exposed.get("forward", 0) + exposed.get("backward", 0)
    if not after_us > within_us:
        return {}, "layer_transfer" if within_us > 0 or "inference" in facts.traits else "transfer"
    sharded = rows[rows["op_type"].str.contains("(?i)reduce_?scatter|all_?gather")]
    is_sharded = sharded["op_type"].str.contains("(?i)scatter").any()
    hidden_us = own["communication_us"] - own["exposed_communication_us"]
    overlaps = hidden_us >= limits["hidden_share"] * own["communication_us"]
    values = {"after_us": after_us, "sharded_us": sharded["per_step_us"].sum()}
    if overlaps:
        return values, "gradients_outlast"
    return values, "sharded_gradients" if is_sharded else "whole_gradients"


def _split(
    rows: pd.DataFrame, claimed_us: float, *, size_unknown: bool
) -> tuple[dict[str, float], list[str]]:
    """Split one rank's collective time per step, and name a detail for each large part.

    With `size_unknown`, a higher rank may be missing. Waiting for it would look like transfer.
    """
    limits = thresholds("findings")["communication"]
    parts = rows[["transfer_us", "waiting_us", "unexplained_us"]].fillna(0)
    parts = parts.mul(rows["per_step_us"] / rows["total_us"], axis=0)
    values = {str(name): float(total) for name, total in parts.sum().items()}
    if rows["transfer_us"].isna().all():
        return values, applying(only_waiting=values["waiting_us"] > 0, unsplit=True)
    rates, sizes = rows["gb_per_s"].to_numpy(), rows["bytes"].to_numpy(float)
    rated = np.flatnonzero(~np.isnan(rates) & (sizes >= limits["rated_bytes"]))
    values["gb_per_s"] = rates[rated[sizes[rated].argmax()]] if len(rated) else np.nan
    waiting_us = max(values["waiting_us"] - claimed_us, 0)
    whole_us = values["transfer_us"] + waiting_us + values["unexplained_us"]
    large_us = limits["part_share"] * whole_us
    waits_most = rows["op_type"].iloc[int(parts["waiting_us"].argmax())]
    bubble = bool(re.search(POINT_TO_POINT, waits_most))
    partial = values["unexplained_us"] >= large_us
    return values, applying(
        split=not partial and not size_unknown,
        bounded_split=not partial and size_unknown,
        partial_split=partial,
        size_unknown=size_unknown,
        bandwidth=len(rated),
        bubble=waiting_us >= large_us and bubble,
        late_peers=waiting_us >= large_us and not bubble,
        transfer=values["transfer_us"] >= large_us,
        unexplained=partial,
    )
