"""Format numbers, times and untrusted text for display. A null is a dash, never 0."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo
from typing import Any

import pandas as pd

from ascend_assets.core.number_text import duration_text, figure_text, size_text

UNKNOWN = "–"
MACHINE_ZONE = "tzlocal()"
"""What pandas calls this machine's time zone."""


def known(value: Any) -> bool:
    return not pd.isna(value)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def plain(value: Any) -> str:
    """The value unformatted. For text, and for ids such as a rank."""
    return str(value) if known(value) else UNKNOWN


def number(value: Any, decimals: int = 0) -> str:
    return f"{value:z,.{decimals}f}" if known(value) else UNKNOWN


def figure(value: Any) -> str:
    return figure_text(value) if known(value) else UNKNOWN


def duration(microseconds: Any) -> str:
    return duration_text(microseconds) if known(microseconds) else UNKNOWN


def percent(share: Any, decimals: int = 1) -> str:
    """Format a fraction as a percentage. A tiny one shows as <0.1%, not as zero."""
    if not known(share):
        return UNKNOWN
    smallest = 10.0 ** -(decimals + 2)
    if 0 < share < smallest / 2:
        return f"<{smallest:.{decimals}%}"
    return f"{share:z,.{decimals}%}"


def signed(shown: str) -> str:
    """A formatted change, with its sign: `signed(duration(delta_us))`."""
    return f"+{shown}" if shown[0].isdigit() and re.search("[1-9]", shown) else shown


def signed_percent(share: Any) -> str:
    """A change as a share of 1: +12.0%."""
    return signed(f"{share:z,.1%}") if known(share) else UNKNOWN


def size(count: Any) -> str:
    return size_text(count) if known(count) else UNKNOWN


def moment(value: datetime | None) -> str:
    """Format a timestamp in its own zone. `local_times` gives a page's tables that zone."""
    return (
        f"{value:%Y-%m-%d %H:%M} {zone_name(value)}"
        if value is not None and known(value)
        else UNKNOWN
    )


def zone_name(value: datetime) -> str:
    """Such as UTC+8. An abbreviation would be ambiguous: CST is Chicago's and Shanghai's."""
    offset = f"{value:%z}"
    hours, minutes = int(offset[1:3] or 0), int(offset[3:5] or 0)
    if not (hours or minutes):
        return "UTC"
    return f"UTC{offset[0]}{hours}" + (f":{minutes:02}" if minutes else "")


def local_time(seconds: float, zone: tzinfo | None) -> datetime:
    """Epoch seconds in `zone` or, without one, in this machine's."""
    return datetime.fromtimestamp(seconds, UTC).astimezone(zone)


def local_times(tables: Mapping[str, pd.DataFrame], zone: tzinfo | None) -> dict[str, pd.DataFrame]:
    """The tables with their times in `zone` or, without one, in this machine's."""

    def converted(frame: pd.DataFrame) -> pd.DataFrame:
        names = (n for n, kind in frame.dtypes.items() if isinstance(kind, pd.DatetimeTZDtype))
        times = {str(name): frame[name].dt.tz_convert(zone or MACHINE_ZONE) for name in names}
        return frame.assign(**times) if times else frame

    return {name: converted(frame) for name, frame in tables.items()}
