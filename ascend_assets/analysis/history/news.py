"""Which of history's findings are worth a message: those that hold now, not those of old runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from ascend_assets.analysis.history.nights import days_back
from ascend_assets.data import thresholds


@dataclass(frozen=True)
class News:
    kind: Literal["slowdown", "unusable", "straggler"]
    position: int
    """Its row in `slowdowns`, `runs` or `repeat_stragglers`."""
    marks: frozenset[str]
    """One for each run that shows it. The event is known if any mark is, so it stays one event
    as later runs prolong it, and as a backfill moves its beginning."""


def current_news(
    tables: Mapping[str, pd.DataFrame], stragglers: pd.DataFrame, now: pd.Timestamp
) -> list[News]:
    limits, runs = thresholds("history")["notify"], tables["runs"]
    retired = days_back(runs, now, limits["current_days"])
    last = runs.drop_duplicates("job", keep="last")
    last = last[~(last["started_at"] < retired)]
    unusable = _unusable(runs, last, now - pd.Timedelta(hours=limits["news_hours"]))
    return [
        *_slowdowns(tables["slowdowns"], tables["regressions"], set(last["job"])),
        *(
            News("unusable", position, frozenset({f"unusable {run}"}))
            for position, run in zip(unusable.index, unusable["run"], strict=True)
        ),
        *_cards(
            tables["repeat_stragglers"], stragglers.merge(runs[["run", "started_at"]]), retired
        ),
    ]


def _unusable(runs: pd.DataFrame, last: pd.DataFrame, fresh_from: pd.Timestamp) -> pd.DataFrame:
    unusable = runs[runs["trust"] == "unusable"]
    # A capture can be too broken to record its time. It then sorts first, but may be last night's.
    timed_jobs = last.dropna(subset="started_at")["job"]
    untimed = unusable[unusable["started_at"].isna() & unusable["job"].isin(timed_jobs)]
    newest = {*last["run"], *untimed.groupby("job")["run"].last()}
    return unusable[(unusable["started_at"] >= fresh_from) | unusable["run"].isin(newest)]


def _slowdowns(
    slowdowns: pd.DataFrame, regressions: pd.DataFrame, jobs: set[str]
) -> Iterator[News]:
    confirmed = slowdowns[(slowdowns["outcome"] == "confirmed") & slowdowns["job"].isin(jobs)]
    leading = confirmed[confirmed["leads"]]
    flagged = regressions[regressions["first_run"].isin(leading["first_run"])]
    marks = flagged["run"] + " " + flagged["op_type"].fillna(flagged["metric"])
    # The step and compute are flagged with anything else, so they mark only their own events.
    for position, row in zip(leading.index, leading.to_dict("records"), strict=True):
        together = flagged["first_run"] == row["first_run"]
        if pd.notna(row["op_type"]):
            together &= flagged["op_type"].notna()
        yield News("slowdown", position, frozenset("slowdown " + marks[together]))


def _cards(cards: pd.DataFrame, stragglers: pd.DataFrame, retired: pd.Timestamp) -> Iterator[News]:
    current = cards[cards["ongoing"] & (cards["last_at"] >= retired)]
    for position, card in zip(current.index, current.to_dict("records"), strict=True):
        host, device = card["host"], card["device"]
        its = stragglers[(stragglers["host"] == host) & (stragglers["device"] == device)]
        its = its[its["started_at"] >= card["first_at"]]
        yield News("straggler", position, frozenset(f"straggler {host} {device} " + its["run"]))
