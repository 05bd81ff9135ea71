"""Alerts on idle causes, peak memory and links. One problem is one alert."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.core.table import records
from ascend_assets.history.alerts.alert import Alert
from ascend_assets.history.regressions.runs import HOURS_A_DAY, days_back
from ascend_assets.history.tables import FLAGGED, Tables
from ascend_assets.render.data_table import Row

_KINDS = {
    "idle_cause": "host_regression",
    "peak_memory": "memory_regression",
    "bandwidth": "link_regression",
}
# The leading figures of the slowdowns that each metric can explain.
_EXPLAINS = {
    "idle_cause": ("step", "idle", "exposed_communication"),
    "bandwidth": ("step", "exposed_communication"),
}


def with_resource_alerts(
    slowdowns: Sequence[Alert], tables: Tables, now: pd.Timestamp
) -> Iterator[Alert]:
    """`slowdowns`, then the other alerts. A figure that rose with the step joins its alert."""
    causes: dict[int, list[Row]] = defaultdict(list)
    alone: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for row in sorted(
        _open_regressions(tables), key=lambda row: -abs(row["value"] - row["baseline"])
    ):
        explained = (at for at, alert in enumerate(slowdowns) if _explains(row, alert))
        if (at := next(explained, None)) is not None:
            causes[at].append(row)
        else:
            alone[row["job"], row["metric"], row["first_run"]].append(row)
    for at, alert in enumerate(slowdowns):
        yield replace(alert, facts={**alert.facts, "resource_causes": causes[at]})
    yield from map(_regression_alert, alone.values())
    yield from _slow_links(tables, now)


def _open_regressions(tables: Tables) -> Iterator[Row]:
    """The last row of each figure that is still flagged, with the runs that show it."""
    verdicts, runs = tables["resource_regressions"], tables["runs"]
    if not verdicts["status"].isin(FLAGGED).any():
        return
    figure = ["job", "setup", "metric", "series"]
    last = verdicts.drop_duplicates(figure, keep="last")
    # Reserved memory follows the allocator's cache, so only allocated memory raises an alert.
    last = last[last["status"].isin(FLAGGED) & (last["series"] != "reserved")]
    for row in records(last):
        own = runs[runs["job"] == row["job"]].set_index("run", drop=False)
        later = own.loc[row["run"] :].iloc[1:]
        is_dropped = (
            later["sound"].sum() >= thresholds("history")["nights"]["superseded_after_runs"]
        )
        if not (is_dropped or later["accepted"].any()):
            same = verdicts[verdicts["first_run"] == row["first_run"]]
            same = same[(same["metric"] == row["metric"]) & (same["series"] == row["series"])]
            first, latest = records(own.loc[[row["first_run"], row["run"]]])
            yield {**row, "runs": list(same["run"]), "first": first, "last": latest}


def _explains(row: Row, slowdown: Alert) -> bool:
    """They must begin together. Otherwise the figure's own alert would have been sent already."""
    leader = slowdown.facts
    return leader["first_run"] in row["runs"][:2] and leader["metric"] in _EXPLAINS.get(
        row["metric"], ()
    )


def _regression_alert(rows: Sequence[Row]) -> Alert:
    """`rows` are the figures of one metric that rose in the same run."""
    lead, *others = sorted(rows, key=lambda row: row["status"] != "confirmed")
    kind = _KINDS[lead["metric"]]
    facts = {**lead, "others": others, "confirmed_kind": kind}
    ids = frozenset(f"{kind} {row['series']} {run}" for row in rows for run in row["runs"])
    lost_us = sum(row["value"] - row["baseline"] for row in rows if row["metric"] == "idle_cause")
    shown_as = kind if lead["status"] == "confirmed" else "resource_suspect"
    return _with_cost(Alert(shown_as, lead["job"], facts, ids), lost_us, lead["last"])


def _slow_links(tables: Tables, now: pd.Timestamp) -> Iterator[Alert]:
    """Links that became slow in the same run, as those of one card do, are one alert."""
    links, runs = tables["repeat_slow_links"], tables["runs"]
    since = days_back(runs, now, thresholds("history")["notify"]["current_days"])
    current = links[links["ongoing"] | (links["last_at"] >= since)]
    for _, together in current.groupby(["job", "first_at"], sort=False):
        rows = records(together)
        lead, shown = rows[0], [row for row in rows if row["ongoing"]] or rows
        ids = (
            f"slow_link {row['series']} {run}" for row in rows for run in row["slow_runs"].split()
        )
        # A link that is slow on and off is still one problem, so it stays known in between.
        alert = Alert(
            "slow_link",
            lead["job"],
            {"links": shown, "run": lead["last_run"]},
            frozenset(ids),
            is_open=lead["ongoing"],
            is_recent=lead["ongoing"] and lead["last_at"] >= since,
        )
        yield _with_cost(alert, lead["lost_us"], records(runs[runs["run"] == lead["last_run"]])[0])


def _with_cost(alert: Alert, lost_us: float, run: Mapping[str, Any]) -> Alert:
    """An upper bound: all of the job's NPUs are taken to lose `lost_us` in each step."""
    npus = run["world_size"] or run["ranks"]
    if not (lost_us and run["step_us"] and npus):
        return alert
    share = min(lost_us / run["step_us"], 1)
    facts = {**alert.facts, "lost_share": share, "npus": npus}
    return replace(alert, facts=facts, npu_hours=share * npus * HOURS_A_DAY)
