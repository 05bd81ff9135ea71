"""Problems that only show across runs: cards that keep straggling, and new operators."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.history.regressions.runs import HOURS_A_DAY, count_nights, recent_runs
from ascend_assets.profiling.ranks.tables import BLAMELESS_CAUSES


def recent_stragglers(
    runs: pd.DataFrame, stragglers: pd.DataFrame, now: pd.Timestamp
) -> pd.DataFrame:
    """Oldest first. `machine` is the host's id where a run recorded one, and else its name.

    `cleared` is true if the job has had a complete run since. `npu_hours` is what the job loses in
    a day, if all its NPUs wait for this card in every step.
    """
    recent = recent_runs(runs, now)
    sizes = recent[["run", "started_at", "step_us"]].assign(
        npus=recent["world_size"].fillna(recent["ranks"])
    )
    stragglers = stragglers[~stragglers["cause"].isin(BLAMELESS_CAUSES)]
    seen = stragglers.merge(sizes).sort_values(["started_at", "run"])
    step_share = (seen["excess_us"] / seen["step_us"]).clip(upper=1)
    seen["npu_hours"] = step_share * seen["npus"].astype(float) * HOURS_A_DAY
    # A text export may lack the id that the same host's database recorded on another night.
    with_id = seen.dropna(subset=["host", "host_id"]).drop_duplicates(["host", "host_id"])
    ids = with_id.drop_duplicates("host", keep=False).set_index("host")["host_id"]
    host_id = seen["host_id"].fillna(seen["host"].map(ids).astype("str"))
    last_complete = runs[runs["sound"]].groupby("job")["started_at"].max()
    cleared = seen["started_at"] < last_complete.reindex(seen["job"]).set_axis(seen.index)
    return seen.assign(host_id=host_id, machine=host_id.fillna(seen["host"]), cleared=cleared)


def card_npu_hours(sightings: Iterable[Mapping[Any, Any]]) -> float | None:
    """What a card costs a day, by the latest of its `recent_stragglers` rows in each job."""
    by_job = {row["job"]: row["npu_hours"] for row in sightings if not row["cleared"]}
    return float(sum(hours for hours in by_job.values() if pd.notna(hours))) or None


def unidentified_stragglers(recent: pd.DataFrame, now: pd.Timestamp) -> Iterator[pd.DataFrame]:
    """The rows of each device number that keeps straggling in a job, on hosts without an id.

    A container gets a new host name every night, so these may or may not be one card.
    """
    least = thresholds("history")["stragglers"]["least_nights"]
    for _, nightly in recent[recent["host_id"].isna()].groupby(["job", "device"], dropna=False):
        # A name that recurs is a stable one, and `repeat_stragglers` follows it.
        nightly = nightly[
            nightly[["host", "device"]].isna().any(axis=1) | ~nightly.duplicated("host", keep=False)
        ]
        if (
            count_nights(nightly["started_at"], now.tzinfo) >= least
            and not nightly["cleared"].all()
        ):
            yield nightly


def repeat_straggler_table(
    runs: pd.DataFrame, stragglers: pd.DataFrame, now: pd.Timestamp
) -> pd.DataFrame:
    """A card is its machine and device: its rank differs from job to job."""
    least_nights = thresholds("history")["stragglers"]["least_nights"]
    rows = []
    recent = recent_stragglers(runs, stragglers, now)
    for (machine, device), nightly in recent.groupby(["machine", "device"]):
        if (nights := count_nights(nightly["started_at"], now.tzinfo)) < least_nights:
            continue
        last = nightly.iloc[-1]
        rows.append(
            {
                "host": machine if pd.isna(last["host"]) else last["host"],
                "host_id": last["host_id"],
                "device": device,
                "nights": nights,
                "jobs": ", ".join(sorted(set(nightly["job"]))),
                "first_at": nightly["started_at"].iloc[0],
                "last_at": last["started_at"],
                "last_run": last["run"],
                "excess_share": nightly["excess_share"].median(),
                "op_type": last["op_type"],
                "cause": last["cause"],
                "lost_npu_hours": card_npu_hours(nightly.to_dict("records")),
                "ongoing": not nightly["cleared"].all(),
            }
        )
    return pd.DataFrame(sorted(rows, key=_costliest_first))


def _costliest_first(card: Mapping[str, Any]) -> tuple[Any, ...]:
    return not card["ongoing"], -(card["lost_npu_hours"] or 0), -card["nights"]


def new_operator_table(runs: pd.DataFrame, run_metrics: pd.DataFrame) -> pd.DataFrame:
    """In a set-up's first complete run nothing counts as new: everything would."""
    complete = runs["sound"].astype(int)
    known_before = complete.groupby([runs["job"], runs["setup"]]).cumsum() - complete > 0
    placed = runs[["run", "started_at"]].assign(place=range(len(runs)), counts=known_before)
    operators = run_metrics[run_metrics["metric"] == "operator"].dropna(subset="op_type")
    operators = operators.merge(placed).sort_values("place", kind="stable")
    time = operators["value_us"] * operators["calls"].where(operators["basis"] == "call", 1)
    operators["share"] = time / time.groupby(operators["place"]).transform("sum")
    first = operators.drop_duplicates(["job", "op_type"])
    return newest_operators_first(first[first["counts"]])


def newest_operators_first(operators: pd.DataFrame) -> pd.DataFrame:
    order = ["started_at", "share", "op_type"]
    return operators.sort_values(order, ascending=[False, False, True], ignore_index=True)
