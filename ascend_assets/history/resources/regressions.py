"""The `resource_regressions` and `repeat_slow_links` tables, by the rules for times and cards."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ascend_assets.core.options import JobOptions
from ascend_assets.core.resources import thresholds, using_thresholds
from ascend_assets.history.regressions.regressions import UNJUDGED, Figures, detect_regressions
from ascend_assets.history.regressions.runs import (
    count_nights,
    recent_runs,
    settled_runs,
)
from ascend_assets.history.tables import STATUSES

_FOLLOWED = ("idle_cause", "peak_memory", "bandwidth")


def resource_regression_table(
    runs: pd.DataFrame, resource_metrics: pd.DataFrame, job_options: JobOptions
) -> pd.DataFrame:
    """`runs` is in collection order, and so is the result within a job's set-up."""
    if resource_metrics.empty:
        return pd.DataFrame()
    runs = settled_runs(runs)
    metrics = resource_metrics[resource_metrics["metric"].isin(_FOLLOWED)]
    metrics = metrics.merge(runs[["run", "setup", "started_at"]])
    runs_of = dict(list(runs[runs["job"].isin(metrics["job"].unique())].groupby(["job", "setup"])))
    judged = []
    for key, own in metrics.groupby(["job", "setup"]):
        with using_thresholds(job_options(str(key[0])).thresholds):
            judged.append(_judged(own, runs_of[key]))
    return pd.concat(judged, ignore_index=True) if judged else pd.DataFrame()


def _judged(metrics: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    rule, flag = thresholds("history")["resources"], thresholds("history")["flag"]
    row = pd.Index(runs["run"]).get_indexer(metrics["run"])
    column = metrics.groupby(["metric", "series"]).ngroup().to_numpy()
    cell, shape = (row, column), (len(runs), column.max() + 1)
    is_idle, is_rate = ((metrics["metric"] == m).to_numpy() for m in ("idle_cause", "bandwidth"))

    def matrix(cells: np.ndarray, otherwise: float = 0) -> np.ndarray:
        filled = np.full(shape, float(otherwise))
        filled[cell] = cells
        return filled

    def as_cost(values: np.ndarray) -> np.ndarray:
        """The rule looks for a rise, so a bandwidth becomes a time per byte, and back."""
        return np.asarray(np.divide(1, values, out=values.copy(), where=is_rate & (values > 0)))

    costs = as_cost(metrics["value"].to_numpy())
    step_us = runs["step_us"].fillna(0).to_numpy()[row]
    slack = is_idle * rule["idle_step_share"] * step_us + is_rate * rule["bandwidth_share"] * costs
    deviations = np.full(shape[1], float(flag["deviations"]))
    deviations[column[is_idle | is_rate]] = flag["waiting_deviations"]
    verdicts = detect_regressions(
        Figures(
            values=matrix(costs, np.nan),
            slack_us=matrix(slack),
            step_us=np.zeros(shape),
            least_us=np.zeros(shape),
            deviations=deviations,
            is_kernel=np.zeros(shape[1], bool),
            complete=runs["sound"].to_numpy(bool),
            accepted=runs["accepted"].to_numpy(bool),
        )
    )
    status, baseline = verdicts.status[cell], verdicts.baseline_us[cell]
    rows = metrics.assign(
        baseline=as_cost(baseline),
        band=np.abs(as_cost(baseline + verdicts.band_us[cell]) - as_cost(baseline)),
        status=np.array(STATUSES)[status],
        first_run=runs["run"].reset_index(drop=True).reindex(verdicts.first_run[cell]).array,
    )
    order = np.lexsort((column, row))
    return rows.take(order[status[order] != UNJUDGED])


def repeat_slow_link_table(
    runs: pd.DataFrame, resource_metrics: pd.DataFrame, now: pd.Timestamp
) -> pd.DataFrame:
    """The ongoing ones first, and then the costliest."""
    if not (resource_metrics["metric"] == "slow_link").any():
        return pd.DataFrame()
    rows = _repeated_links(runs, resource_metrics, now)
    return pd.DataFrame(sorted(rows, key=lambda row: (not row["ongoing"], -row["lost_us"])))


def _repeated_links(
    runs: pd.DataFrame, metrics: pd.DataFrame, now: pd.Timestamp
) -> Iterator[dict[str, Any]]:
    least_nights = thresholds("history")["stragglers"]["least_nights"]
    seen = recent_runs(runs, now)[["run", "started_at", "sound"]].merge(metrics)
    # A run without a link matrix does not show that a link is well again.
    checked = seen[seen["sound"] & (seen["metric"] == "links_compared")]
    last_checked = checked.groupby("job")["started_at"].max().to_dict()
    for (job, series), own in seen[seen["metric"] == "slow_link"].groupby(["job", "series"]):
        if (nights := count_nights(own["started_at"], now.tzinfo)) < least_nights:
            continue
        last = own.iloc[-1]
        yield {
            "job": job,
            "link": last["name"],
            "cards": last["place"],
            "nights": nights,
            "first_at": own["started_at"].iloc[0],
            "last_at": last["started_at"],
            "last_run": last["run"],
            "share": own["share"].median(),
            "lost_us": last["value"],
            "ongoing": last["started_at"] >= last_checked.get(job, last["started_at"]),
            "series": series,
            "slow_runs": " ".join(own["run"]),
        }
