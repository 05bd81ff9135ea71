"""Time lost between ranks: to a slow rank, to a heavy stage, and to communication itself."""

import re
from typing import Any

import pandas as pd

from ascend_assets.analysis.communication_calls import POINT_TO_POINT
from ascend_assets.analysis.findings.facts import Facts, Ledger
from ascend_assets.analysis.findings.finding import Finding, applying
from ascend_assets.analysis.findings.kernel_findings import first_call
from ascend_assets.analysis.ranges import ranges_of, ranges_text
from ascend_assets.data import thresholds

_TYPES_NAMED = 3


def stragglers(facts: Facts, ledger: Ledger) -> list[Finding]:
    slow = facts.stragglers
    if slow.empty:
        return []
    waiting = facts.ranks["stage"].map(slow.groupby("stage")["excess_us"].max()).astype(float)
    ledger.claim_waiting(waiting.sub(slow.set_index("rank")["excess_us"], fill_value=0))
    rows = slow.assign(count=len(slow), on_host=slow.groupby("host")["rank"].transform("size"))
    rows = rows.head(thresholds("findings")["rows_per_kind"])
    return [_straggler(facts, row) for row in rows.to_dict("records")]


def stage_imbalance(facts: Facts, ledger: Ledger) -> list[Finding]:
    ranks = facts.ranks.drop(facts.stragglers["rank"]).dropna(subset="computing_us")
    computing = ranks.groupby("stage")["computing_us"].mean()
    # Ranks that never communicate do not wait for each other.
    if not facts.whole or len(computing) < 2 or not ranks["exposed_communication_us"].any():
        return []
    heavy, light = int(computing.idxmax()), int(computing.idxmin())
    gap_us = computing[heavy] - computing[light]
    if gap_us < thresholds("findings")["stage"]["compute_share"] * computing[heavy]:
        return []
    behind = computing[heavy] - facts.ranks["stage"].map(computing)
    waiting = behind.clip(upper=ledger.exposed_us + ledger.free_us)
    ledger.claim_waiting(waiting)

    heavy_ranks, light_ranks = (ranks.index[ranks["stage"] == each] for each in (heavy, light))
    extra = _extra_time(facts, heavy_ranks, light_ranks)
    values = {
        "heavy": heavy,
        "light": light,
        "heavy_ranks": ranges_text(ranges_of(heavy_ranks)),
        "light_ranks": ranges_text(ranges_of(light_ranks)),
        "heavy_us": computing[heavy],
        "light_us": computing[light],
        "gap_us": gap_us,
        "even_us": computing[heavy] - computing.mean(),
        "types": ", ".join(extra.index),
        "types_us": extra.sum(),
    }
    recorded = facts.digest.ranks["pipeline_stage"].notna().any()
    details = applying(stage_types=len(extra), stage_inferred=not recorded)
    rank = int(waiting[light_ranks].idxmax())
    return [
        Finding(
            "stage_imbalance",
            float(waiting[light_ranks].mean()),
            rank,
            light_ranks.tolist(),
            values,
            details,
            source=facts.step_source(heavy_ranks[0]),
        )
    ]


def exposed_communication(facts: Facts, ledger: Ledger) -> list[Finding]:
    """Judged on the rank that has least: what the others have beyond that, they wait for it."""
    limits = thresholds("findings")["communication"]
    left = ledger.exposed_us[facts.ranks["exposed_communication_us"] > 0]
    if left.empty:
        return []
    rank = int(left.idxmin())
    own = facts.ranks.loc[rank].to_dict()
    if left[rank] < limits["step_share"] * own["step_us"]:
        return []
    claimed_us = own["exposed_communication_us"] - left[rank]
    values = own | {
        "rank": rank,
        "exposed_share": own["exposed_communication_us"] / own["step_us"],
        "claimed_us": claimed_us,
        "left_us": left[rank],
        "saved": limits["saved"],
    }
    details, op_type, source = applying(claimed=claimed_us > 0), None, facts.step_source(rank)
    rows = facts.communication[facts.communication["rank"] == rank]
    rows = rows[rows["per_step_us"] > 0]
    if rows.empty:
        details.append("unsplit")
    else:
        top = rows.loc[rows["per_step_us"].idxmax()]
        op_type, source = top["op_type"], (top["source_file"], top["source_row"])
        split, split_details = _split(rows, claimed_us)
        values |= split | {"op_type": op_type, "op_us": top["per_step_us"]}
        details += ["collective", *split_details]
    saved_us, ranks = limits["saved"] * left[rank], left.index.tolist()
    kind = "exposed_communication"
    return [Finding(kind, saved_us, rank, ranks, values, details, op_type, source=source)]


def _straggler(facts: Facts, row: dict[Any, Any]) -> Finding:
    rank, totals = row["rank"], facts.digest.totals
    source = facts.step_source(rank)
    if pd.notna(row["cause"]):
        of_type = (facts.digest.kinds["op_type"] == row["op_type"]).to_numpy()[totals["kind"]]
        own = totals[(totals["rank"] == rank) & of_type]
        if len(own):
            source = first_call(facts, rank, own["kind"][own["total_us"].idxmax()])
    details = [
        *applying(
            on_host=pd.notna(row["host"]),
            on_device=pd.notna(row["device"]),
            slow_host=row["on_host"] > 1,
            several_stragglers=row["count"] > 1,
        ),
        row["cause"] if pd.notna(row["cause"]) else "cause_unknown",
    ]
    return Finding(
        "straggler", row["excess_us"], rank, [rank], row, details, row["op_type"], source=source
    )


def _extra_time(facts: Facts, heavy: pd.Index, light: pd.Index) -> "pd.Series[float]":
    """The types on which the heavy stage spends most beyond the light one, per step."""
    means = []
    for ranks in (heavy, light):
        times = facts.times[facts.times["rank"].isin(ranks)]
        if times.empty:
            return pd.Series(dtype=float)
        by_kind = times.groupby("kind")["total_us"].sum() / times["rank"].nunique()
        means.append(by_kind.groupby(facts.digest.kinds["op_type"]).sum())
    extra = means[0].sub(means[1], fill_value=0)
    return extra[extra > 0.01 * extra.max()].nlargest(_TYPES_NAMED)


def _split(rows: pd.DataFrame, claimed_us: float) -> tuple[dict[str, float], list[str]]:
    """One rank's collectives per step, and the details for each part that is large."""
    parts = rows[["transfer_us", "waiting_us", "unexplained_us"]].fillna(0)
    parts = parts.mul(rows["per_step_us"] / rows["total_us"], axis=0)
    values = {str(name): float(total) for name, total in parts.sum().items()}
    if rows["split_source"].isna().all():
        return values, ["unsplit"]
    rated = rows.dropna(subset="gb_per_s")
    values["gb_per_s"] = rated["gb_per_s"][rated["bytes"].idxmax()] if len(rated) else float("nan")
    waiting_us = max(values["waiting_us"] - claimed_us, 0)
    whole_us = values["transfer_us"] + waiting_us + values["unexplained_us"]
    large_us = thresholds("findings")["communication"]["part_share"] * whole_us
    bubble = bool(re.search(POINT_TO_POINT, rows["op_type"][parts["waiting_us"].idxmax()]))
    return values, applying(
        split=True,
        bandwidth=len(rated),
        bubble=waiting_us >= large_us and bubble,
        late_peers=waiting_us >= large_us and not bubble,
        transfer=values["transfer_us"] >= large_us,
        unexplained=values["unexplained_us"] >= large_us,
    )
