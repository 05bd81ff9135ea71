"""Nights, told by the gaps between runs: no time zone says where one ends."""

from collections.abc import Iterable

import pandas as pd

from ascend_assets.data import thresholds


def days_back(runs: pd.DataFrame, now: pd.Timestamp, days: float) -> pd.Timestamp:
    """From the newest run, so that an old archive has news too. A wrong clock does not count."""
    times = runs["started_at"]
    newest: pd.Timestamp = times[times <= now + pd.Timedelta(days=1)].max()
    return (now if pd.isna(newest) else newest) - pd.Timedelta(days=days)


def night_starts(times: Iterable[pd.Timestamp]) -> list[pd.Timestamp]:
    """The first of `times` in each night."""
    apart = pd.Timedelta(hours=thresholds("history")["nights"]["apart_hours"])
    starts: list[pd.Timestamp] = []
    for time in sorted(times):
        if not starts or time - starts[-1] >= apart:
            starts.append(time)
    return starts
