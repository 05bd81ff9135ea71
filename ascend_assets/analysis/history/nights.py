"""Nights, told by the gaps between runs: no time zone says where one ends."""

from collections.abc import Iterable

import pandas as pd

from ascend_assets.data import thresholds


def night_starts(times: Iterable[pd.Timestamp]) -> list[pd.Timestamp]:
    """The first of `times` in each night."""
    apart = pd.Timedelta(hours=thresholds("history")["nights"]["apart_hours"])
    starts: list[pd.Timestamp] = []
    for time in sorted(times):
        if not starts or time - starts[-1] >= apart:
            starts.append(time)
    return starts
