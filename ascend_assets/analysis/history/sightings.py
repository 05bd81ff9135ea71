"""What only a memory of earlier nights can see: cards that keep straggling, and new operators."""

import pandas as pd

from ascend_assets.analysis.history.nights import days_back, night_starts
from ascend_assets.data import thresholds


def repeat_straggler_table(
    runs: pd.DataFrame, stragglers: pd.DataFrame, now: pd.Timestamp
) -> pd.DataFrame:
    """A card is its host and device: its rank differs from job to job."""
    limits = thresholds("history")["stragglers"]
    recent = runs[runs["started_at"] >= days_back(runs, now, limits["days"])]
    seen = stragglers.merge(recent[["run", "started_at"]]).sort_values(["started_at", "run"])
    last_sound = runs[runs["sound"]].groupby("job")["started_at"].max()
    rows = []
    for (host, device), its in seen.groupby(["host", "device"]):
        if (nights := len(night_starts(its["started_at"]))) < limits["least_nights"]:
            continue
        last = its.iloc[-1]
        cleared = its["started_at"] < last_sound.reindex(its["job"]).set_axis(its.index)
        rows.append(
            {
                "host": host,
                "device": device,
                "nights": nights,
                "jobs": ", ".join(sorted(set(its["job"]))),
                "first_at": its["started_at"].iloc[0],
                "last_at": last["started_at"],
                "last_run": last["run"],
                "excess_share": its["excess_share"].median(),
                "op_type": last["op_type"],
                "ongoing": not cleared.all(),
            }
        )
    return pd.DataFrame(sorted(rows, key=lambda row: (not row["ongoing"], -row["nights"])))


def new_operator_table(runs: pd.DataFrame, run_metrics: pd.DataFrame) -> pd.DataFrame:
    """Newest first. In a set-up's first sound run nothing counts as new: everything would."""
    sound = runs["sound"].astype(int)
    known_before = sound.groupby([runs["job"], runs["setup"]]).cumsum() - sound > 0
    placed = runs[["run", "started_at"]].assign(place=range(len(runs)), counts=known_before)
    operators = run_metrics[run_metrics["metric"] == "operator"].dropna(subset="op_type")
    operators = operators.merge(placed).sort_values("place", kind="stable")
    time = operators["value_us"] * operators["calls"].where(operators["basis"] == "call", 1)
    operators["share"] = time / time.groupby(operators["place"]).transform("sum")
    first = operators.drop_duplicates(["job", "op_type"])
    new = first[first["counts"]]
    return new.sort_values(["started_at", "share", "op_type"], ascending=[False, False, True])
