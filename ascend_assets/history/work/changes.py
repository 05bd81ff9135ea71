"""The `workload_changes` table: the runs in which a job began to do more work, or less."""

from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.step_costs.tables import BASES

Row = dict[Any, Any]


def workload_change_table(runs: pd.DataFrame, regressions: pd.DataFrame) -> pd.DataFrame:
    """Oldest first. The usual differences between the batches of a job are no change."""
    complete = regressions["run"].isin(runs.loc[runs["sound"], "run"])
    steps = regressions[complete & regressions["metric"].isin(BASES)]
    steps = steps[steps["job"].isin(steps.loc[steps["work_factor"] != 1, "job"].unique())]
    by_setup = steps.groupby(["job", "setup"])
    return pd.DataFrame([row for _, own in by_setup for row in _changes(own.to_dict("records"))])


def _changes(steps: list[Row]) -> Iterator[Row]:
    limits, learning = thresholds("work")["change"], thresholds("history")["baseline"]
    since: list[Row] = []
    differences: list[float] = []
    for step in steps:
        usual = since[-learning["most_runs"] :] or [step]
        usual_factor = median(each["work_factor"] for each in usual)
        growth = step["work_factor"] / usual_factor
        spread = np.sqrt(np.mean(np.square(differences[-learning["most_runs"] :] or [0])))
        least = max(
            np.log1p(limits["listed_share"]),
            limits["listed_deviations"] * spread * np.sqrt(1 + 1 / len(usual)),
        )
        # Until a job has shown how much its batches differ, only a job with equal ones is judged.
        is_known = len(differences) >= learning["least_runs"] or (len(since) > 1 and not spread)
        if is_known and abs(np.log(growth)) > least:
            expected_us = step["baseline_us"]
            if np.isnan(expected_us):
                speeds = (each["value_us"] / each["work_factor"] for each in usual)
                expected_us = median(speeds) * step["work_factor"]
            yield {
                **{name: step[name] for name in ("job", "run", "started_at")},
                "usual_us": expected_us / growth,
                "from_work_us": expected_us - expected_us / growth,
                "from_speed_us": step["value_us"] - expected_us,
                "value_us": step["value_us"],
            }
            since = []
        else:
            differences.append(np.log(growth))
        since.append(step)
