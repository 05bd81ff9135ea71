"""The `slowdowns` table: each stretch of flagged runs, from its first night to how it ended."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import pandas as pd

from ascend_assets.data import thresholds
from ascend_assets.model.tables.history import BASES, FLAGGED, METRICS, SERIES

Row = dict[Any, Any]


def slowdown_table(runs: pd.DataFrame, regressions: pd.DataFrame) -> pd.DataFrame:
    """By job; within it the newest first, and of one night's figures the leading one first."""
    flagged = regressions[regressions["status"].isin(FLAGGED)]
    flagged = flagged.fillna(dict.fromkeys(SERIES, ""))
    runs_of = {
        job: rows.to_dict("records")
        for job, rows in runs[runs["job"].isin(flagged["job"])].groupby("job")
    }
    found = []
    for job, rows in flagged.groupby("job"):
        slowdowns = list(_slowdowns(rows.to_dict("records"), runs_of[job]))
        _mark_leading(slowdowns)
        found += sorted(slowdowns, key=lambda s: (-s["first"], not s["leads"], -s["step_share"]))
    return pd.DataFrame(found, dtype=object).replace("", None)


def _slowdowns(flagged: list[Row], runs: list[Row]) -> Iterator[Row]:
    place = {run["run"]: position for position, run in enumerate(runs)}
    by_series: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for row in flagged:
        by_series[row["setup"], *(row[name] for name in SERIES)].append(row)

    for rows in by_series.values():
        relapse = len(runs)
        stretches = [list(same) for _, same in groupby(rows, key=lambda row: row["first_run"])]
        for stretch in reversed(stretches):
            first, last = place[stretch[0]["run"]], place[stretch[-1]["run"]]
            yield {
                **stretch[-1],
                "first": first,
                "last": last,
                "began_at": runs[first]["started_at"],
                "last_run": runs[last]["run"],
                "flagged_runs": len(stretch),
                "changes": runs[first]["changes"],
                "basis": runs[first]["basis"],
                **_ending(stretch[-1], runs[last + 1 : relapse], came_back=relapse < len(runs)),
            }
            if len(stretch) > 1:
                relapse = first


def _ending(last: Row, later_runs: list[Row], *, came_back: bool) -> Row:
    """`later_runs` are the job's, up to the figure's next confirmed slowdown."""
    comparable = [run for run in later_runs if run["setup"] == last["setup"]]
    clean = [run for run in comparable if run["sound"] or run["accepted"]]
    if not clean:
        others = sum(run["sound"] for run in later_runs)
        moved_on = came_back or others >= thresholds("history")["nights"]["superseded_after_runs"]
        return {"outcome": "superseded" if moved_on else last["status"]}
    ended = {"ended_run": clean[0]["run"], "ended_at": clean[0]["started_at"]}
    if clean[0]["accepted"]:
        return ended | {"outcome": "accepted"}
    if last["status"] == "suspect":
        return ended | {"outcome": "passed"}
    return ended | {"outcome": "came_back" if came_back else "fixed", "held_runs": len(clean)}


def _mark_leading(slowdowns: list[Row]) -> None:
    """One slow shape flags its operator, compute and the step too. That is one event, not four."""
    by_night: dict[int, list[Row]] = defaultdict(list)
    for slowdown in slowdowns:
        slowdown["leads"] = False
        by_night[slowdown["first"]].append(slowdown)
    leaders: list[Row] = []
    for _, together in sorted(by_night.items()):
        unexplained = [s for s in together if not any(_explains(old, s) for old in leaders)]
        if unexplained:
            leaders.append(_best_explanation(unexplained))
            leaders[-1]["leads"] = True


def _best_explanation(together: list[Row]) -> Row:
    """Of those that lasted longest, the most specific one that holds much of the loss."""
    end = max(slowdown["last"] for slowdown in together)
    lasting = [slowdown for slowdown in together if slowdown["last"] == end]
    largest = max(lasting, key=lambda slowdown: slowdown["step_share"])
    return max(
        (slowdown for slowdown in lasting if _holds_much_of(slowdown, largest)),
        key=lambda slowdown: (METRICS.index(slowdown["metric"]), slowdown["step_share"]),
    )


def _explains(earlier: Row, later: Row) -> bool:
    """Whether `later` is the same loss, which crossed its own threshold a night or two after."""
    if earlier["setup"] != later["setup"] or earlier["last"] < later["last"]:
        return False
    metrics = {earlier["metric"], later["metric"]}
    nested = (
        later["metric"] in BASES
        or (later["metric"] == "compute" and bool(earlier["op_type"]))
        or (metrics == {"operator", "shape"} and earlier["op_type"] == later["op_type"])
    )
    return nested and _holds_much_of(earlier, later)


def _holds_much_of(part: Row, whole: Row) -> bool:
    share = thresholds("history")["flag"]["leading_share"]
    return bool(part["step_share"] >= share * whole["step_share"])
