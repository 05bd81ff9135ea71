"""The `jobs` table: where each job stands now, and which needs attention first."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ascend_assets.core.options import JobOptions
from ascend_assets.core.resources import thresholds, using_thresholds
from ascend_assets.history.regressions.recurring import recent_stragglers
from ascend_assets.history.regressions.runs import HOURS_A_DAY, credible_times, night_starts
from ascend_assets.history.tables import FLAGGED
from ascend_assets.profiling.step_costs.tables import BASES, PARTS

_HOUR = pd.Timedelta(hours=1)
_WORST_FIRST = ("confirmed", "suspect", "improved", "ok", "baseline")


def job_table(
    runs: pd.DataFrame,
    regressions: pd.DataFrame,
    slowdowns: pd.DataFrame,
    findings: pd.DataFrame,
    now: pd.Timestamp,
    job_options: JobOptions,
    stragglers: pd.DataFrame,
    owner_of: Callable[[str], str | None],
) -> pd.DataFrame:
    """Most NPU time lost first; then most to save. `findings` are the last runs' unmuted ones."""
    if runs.empty:
        return pd.DataFrame()
    sizes = runs["world_size"].fillna(runs["ranks"])
    by_job = runs.assign(npus=sizes, complete_npus=sizes.where(runs["sound"])).groupby("job")
    last = runs.drop_duplicates("job", keep="last").set_index("job")
    npus = by_job["complete_npus"].last().fillna(by_job["npus"].last())
    top = findings[findings["run"].isin(last["run"]) & ~findings["minor"]]
    top = largest_saving_first(top).drop_duplicates("job").set_index("job")
    cadences = {}
    for job, job_runs in by_job:
        with using_thresholds(job_options(str(job)).thresholds):
            cadences[job] = _cadence(_arrivals(job_runs), now)
    lasting = slowdowns[slowdowns["outcome"].isin(FLAGGED)]
    status = _status(runs, regressions, lasting)
    lost_share = _lost_share(lasting).reindex(status.index[status != "baseline"], fill_value=0)

    slow = recent_stragglers(runs, stragglers, now)
    slow = slow[~slow["cleared"]]
    # The other ranks wait for the slowest card, so several slow cards do not add up.
    slow = slow[slow["run"] == slow.groupby("job")["run"].transform("last")]

    jobs = pd.DataFrame.from_dict(cadences, orient="index").assign(
        status=status,
        lost_npu_hours=lost_share * npus * HOURS_A_DAY,
        npus=npus,
        runs=by_job.size(),
        last_run=last["run"],
        last_at=last["started_at"],
        trust=last["trust"],
        top_finding=top["title"],
        recoverable_npu_hours=top["saving_share"] * npus * HOURS_A_DAY,
        slow_card_npu_hours=slow.groupby("job")["npu_hours"].max(),
        owner=last.index.to_series().map(owner_of),
    )
    hours = jobs.filter(like="_npu_hours").astype(float).fillna(0)
    # A card that has just become slow causes a regression too, so these two are not added.
    hours["lost"] = hours[["lost_npu_hours", "slow_card_npu_hours"]].max(axis=1)
    hours = hours.sort_values(["lost", "recoverable_npu_hours"], ascending=False, kind="stable")
    return jobs.loc[hours.index].reset_index(names="job")


def largest_saving_first(findings: pd.DataFrame) -> pd.DataFrame:
    return findings.sort_values(["saving_us", "recoverable_us"], ascending=False, kind="stable")


def _status(
    runs: pd.DataFrame, regressions: pd.DataFrame, lasting: pd.DataFrame
) -> "pd.Series[str]":
    # An incomplete run does not set the job's status, unless the job has no other.
    judged = runs[runs["run"].isin(regressions["run"].unique())].sort_values("sound", kind="stable")
    last_judged = regressions["run"].isin(judged.groupby("job")["run"].last())
    settled = regressions[last_judged & ~regressions["status"].isin(FLAGGED)]
    # One better operator does not make a better job.
    settled = settled[(settled["status"] != "improved") | settled["metric"].isin(BASES)]
    statuses = pd.concat([lasting.set_index("job")["outcome"], settled.set_index("job")["status"]])
    severity = statuses.map({name: at for at, name in enumerate(_WORST_FIRST)})
    worst: pd.Series[str] = severity.groupby("job").min().map(dict(enumerate(_WORST_FIRST)))
    return worst


def _lost_share(lasting: pd.DataFrame) -> "pd.Series[float]":
    """The step's own loss. If that is below its threshold, the loss of what is flagged in it."""
    level = lasting["metric"].replace({"call": "step", **dict.fromkeys(PARTS, "part")})
    by_level = lasting.groupby(["job", "setup", level])["step_share"].sum().unstack()
    shares = by_level.reindex(columns=["step"])["step"].fillna(by_level.max(axis=1))
    return shares.groupby("job").max().clip(upper=1)


def _arrivals(runs: pd.DataFrame) -> list[pd.Timestamp]:
    """When a job's runs came. For those after its last timed run, when they were first seen."""
    times = credible_times(runs)
    trailing = times.bfill().isna()
    return sorted(times.mask(trailing, runs["first_seen_at"]).dropna())


def _cadence(times: Sequence[pd.Timestamp], now: pd.Timestamp) -> dict[str, Any]:
    rule = thresholds("history")
    nights = night_starts(times)[-rule["baseline"]["most_runs"] :]
    if len(nights) < rule["nights"]["least_for_rhythm"]:
        return {"usual_gap_hours": None, "overdue": False, "overdue_at": None}
    gaps = np.diff([(night - nights[0]) / _HOUR for night in nights])
    usual = np.median(gaps)
    longer = max(usual, sorted(gaps)[-2])  # One long gap was an outage; two are weekends.
    deadline = (times[-1] + (longer + rule["nights"]["grace_share"] * usual) * _HOUR).floor("s")
    return {"usual_gap_hours": usual, "overdue": now > deadline, "overdue_at": deadline}
