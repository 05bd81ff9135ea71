"""The `slowdowns` table: each stretch of flagged runs, from its first night to how it ended."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from statistics import median
from typing import Any

import pandas as pd

from ascend_assets.core.options import JobOptions
from ascend_assets.core.resources import thresholds, using_thresholds
from ascend_assets.history.regressions.setups import CLUSTER
from ascend_assets.history.tables import FLAGGED
from ascend_assets.profiling.step_costs.tables import BASES, METRICS, PARTS, SERIES

Row = dict[Any, Any]
Figure = tuple[Any, ...]
"""A set-up, and the values of `SERIES`."""


def slowdown_table(
    runs: pd.DataFrame, regressions: pd.DataFrame, job_options: JobOptions
) -> pd.DataFrame:
    """By job; within it the newest first, and of one night's figures the leading one first."""
    slow_jobs = regressions.loc[regressions["status"].isin(FLAGGED), "job"].unique()
    runs_of = dict(list(runs[runs["job"].isin(slow_jobs)].groupby("job")))
    found = []
    for job, rows in regressions[regressions["job"].isin(slow_jobs)].groupby("job"):
        history = _JobHistory(runs_of[job], rows.fillna(dict.fromkeys(SERIES, "")))
        with using_thresholds(job_options(str(job)).thresholds):
            slowdowns = list(_slowdowns(history))
            _mark_leading(slowdowns, history)
        found += sorted(slowdowns, key=lambda s: (-s["first"], not s["leads"], -s["step_share"]))
    return pd.DataFrame(found, dtype=object).replace("", None)


class _JobHistory:
    """One job's runs, and its verdicts by figure and by the run's place in their order."""

    def __init__(self, runs: pd.DataFrame, verdicts: pd.DataFrame) -> None:
        self.runs = runs.to_dict("records")
        self.place = {run["run"]: position for position, run in enumerate(self.runs)}
        self.measured = set(zip(verdicts["run"].tolist(), verdicts["metric"].tolist(), strict=True))
        flagged = verdicts["status"].isin(FLAGGED)
        ever_flagged = flagged.groupby([verdicts[name] for name in SERIES]).transform("any")
        self.verdicts: dict[Figure, dict[int, Row]] = defaultdict(dict)
        names = list(verdicts.columns)
        # Unlike `records`, this keeps NaN, and it takes a fraction of the time of `to_dict`.
        for values in verdicts[ever_flagged | verdicts["metric"].isin(BASES)].to_numpy(object):
            row = dict(zip(names, values, strict=True))
            self.verdicts[_figure(row)][self.place[row["run"]]] = row

    def values(
        self, figure: Figure, column: str, first: int, last: int, at_work_of: int
    ) -> list[float]:
        """Its times from the run `first` to `last`, as if each had the work of one run."""
        rows = self.verdicts.get(figure, {})
        factor = rows[at_work_of]["work_factor"] if at_work_of in rows else 1
        own = (rows[at] for at in range(first, last + 1) if at in rows)
        found = (row[column] * factor / row["work_factor"] for row in own)
        return [value for value in found if pd.notna(value)]


def _figure(row: Row) -> Figure:
    return row["setup"], *(row[name] for name in SERIES)


def _slowdowns(history: _JobHistory) -> Iterator[Row]:
    runs, place = history.runs, history.place
    for rows in history.verdicts.values():
        relapse = len(runs)
        flagged = (row for row in rows.values() if row["status"] in FLAGGED)
        stretches = [list(same) for _, same in groupby(flagged, key=lambda row: row["first_run"])]
        for stretch in reversed(stretches):
            latest = stretch[-1]
            first, last = place[stretch[0]["run"]], place[latest["run"]]
            drifted = pd.notna(latest["drift_from"])
            start: int = place[latest["drift_from"]] if drifted else first
            good: Any = latest["drift_from"] if drifted else runs[first]["previous_run"]
            step = latest["setup"], runs[first]["basis"], "", ""
            yield {
                **latest,
                "first": first,
                "last": last,
                "began_at": runs[first]["started_at"],
                "drift_from_at": runs[start]["started_at"] if drifted else None,
                "last_run": latest["run"],
                "flagged_runs": len(stretch),
                "changes": runs[first]["changes"],
                "basis": runs[first]["basis"],
                "last_good_run": good,
                "last_good_commit": runs[place[good]]["commit"] if good in place else None,
                "first_bad_commit": runs[first]["commit"],
                # While the step stays within its own band, its baseline creeps up with it.
                "step_baseline_us": min(
                    history.values(step, "baseline_us", start, last, last), default=None
                ),
                "step_us": next(iter(history.values(step, "value_us", last, last, last)), None),
                **_ending(latest, history, relapse),
            }
            if len(stretch) > 1:
                relapse = first


def _ending(last: Row, history: _JobHistory, relapse: int) -> Row:
    """`relapse` is the place of the figure's next confirmed slowdown, or the end of the runs."""
    position, came_back = history.place[last["run"]], relapse < len(history.runs)
    later = history.runs[position + 1 : relapse]

    def shows_it_ended(run: Row) -> bool:
        # A run that recorded no shapes, or no step times, cannot show that one is fast again.
        measured = (run["run"], last["metric"]) in history.measured
        return bool(
            run["accepted"] or (run["setup"] == last["setup"] and run["sound"] and measured)
        )

    clean = list(filter(shows_it_ended, later))
    if not clean:
        moved = sum(_on_other_cluster(history.runs[position], run) for run in later)
        moved_on = came_back or moved >= thresholds("history")["nights"]["superseded_after_runs"]
        return {"outcome": "superseded" if moved_on else last["status"]}
    ended = {"ended_run": clean[0]["run"], "ended_at": clean[0]["started_at"]}
    if clean[0]["accepted"]:
        return ended | {"outcome": "accepted"}
    if last["status"] == "suspect":
        return ended | {"outcome": "passed"}
    return ended | {"outcome": "came_back" if came_back else "fixed", "held_runs": len(clean)}


def _on_other_cluster(before: Row, run: Row) -> bool:
    """Other profiler settings are no such move: the job itself would still be slow."""
    differs = any(str(before[name]) != str(run[name]) for name in (*CLUSTER, "ranks"))
    return bool(run["sound"] and run["setup"] != before["setup"] and differs)


def _mark_leading(slowdowns: list[Row], history: _JobHistory) -> None:
    """One slow shape flags its operator, compute and the step too. That is one event, not four."""
    problems: dict[str, list[Row]] = defaultdict(list)
    for night, together in groupby(sorted(slowdowns, key=itemgetter("first")), itemgetter("first")):
        still_open = [
            problem for problem in problems.values() if any(s["last"] >= night for s in problem)
        ]
        for slowdown in together:
            same = (problem[0] for problem in still_open if _explains(problem, slowdown, history))
            slowdown.update(leads=False, explained_by=next(same, slowdown)["first_run"])
            problems[slowdown["explained_by"]].append(slowdown)
    # In a drift, the figure that crosses its threshold first need not be the cause.
    for members in problems.values():
        _best_explanation(members)["leads"] = True


def _best_explanation(together: list[Row]) -> Row:
    """Of those that lasted longest, the narrowest figure that holds the loss nearly alone."""
    end = max((each["last"], each["status"] == "confirmed") for each in together)
    lasting = [each for each in together if (each["last"], each["status"] == "confirmed") == end]
    largest = max(lasting, key=lambda slowdown: slowdown["step_share"])
    rule = thresholds("history")["flag"]

    def loss_of(*metrics: str) -> float:
        return float(sum(each["step_share"] for each in lasting if each["metric"] in metrics))

    rivals = dict.fromkeys(BASES, 0.0) | dict.fromkeys(PARTS, loss_of(*PARTS))
    rivals |= {"operator": loss_of("operator"), "shape": max(map(loss_of, ("operator", "shape")))}
    causes = [
        each
        for each in lasting
        if each["step_share"] >= rule["leading_share"] * largest["step_share"]
        and each["step_share"] >= rule["sole_cause_share"] * rivals[each["metric"]]
    ]
    return max(causes, key=lambda each: METRICS.index(each["metric"]), default=largest)


def _explains(problem: list[Row], later: Row, history: _JobHistory) -> bool:
    """Whether `later` is the same loss, which crossed its own threshold some nights after."""
    if problem[0]["setup"] != later["setup"]:
        return False
    if pd.notna(later["drift_from"]) and any(pd.notna(each["drift_from"]) for each in problem):
        return True
    night, figure = later["first"], _figure(later)
    first = history.verdicts[figure][night]
    cause = history.verdicts[_figure(_best_explanation(problem))].get(night)
    if later["op_type"] and cause and cause["metric"] in (*BASES, "compute"):
        # All operators are slower, and noise has only now lifted this one out of its band.
        expected_us = first["baseline_us"] * cause["value_us"] / cause["baseline_us"]
        if first["value_us"] - expected_us <= first["band_us"]:
            return True
    before = history.values(figure, "value_us", problem[0]["first"], night - 1, night)
    least = thresholds("history")["flag"]["leading_share"]
    loss_us = first["value_us"] - first["baseline_us"]
    return bool(before and median(before) - first["baseline_us"] >= least * loss_us)
