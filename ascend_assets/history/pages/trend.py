"""One figure over a job's runs: its values, the baseline band, and where the set-up changed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from ascend_assets.core.resources import Language, text, thresholds
from ascend_assets.history.pages.wording import change_in_run, run_name, status_label
from ascend_assets.render import formats
from ascend_assets.render.charts import Axis, Plot, Scale, round_ticks
from ascend_assets.render.data_table import Row
from ascend_assets.report.page_paths import Links

SMALL = (400, 170)
"""The size of a chart that stands beside others."""
_PIXELS_PER_DATE = 70
_PIXELS_PER_LETTER = 6.5
_LABEL_LENGTH = 60
_TAP_RADIUS = 14
_SPARK_SIZE = (150, 34)
_SPARK_MARGIN = 4
# A steady job should look steady, so an axis spans at least this share to either side.
_LEAST_SPAN = 0.06


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    tone: str
    hollow: bool
    tip: str = ""
    href: str = ""


@dataclass(frozen=True)
class Mark:
    """A vertical line before the run in which something changed."""

    x: float
    label: str
    tip: str
    flipped: bool
    """Its label stands to the left."""


@dataclass(frozen=True)
class Trend:
    title: str
    plot: Plot
    bands: Sequence[str]
    """The points of polygons, as `lines` are those of polylines."""
    lines: Sequence[str]
    dots: Sequence[Dot]
    marks: Sequence[Mark]
    gaps: Sequence[Dot] = ()
    """On the date axis: the incomplete runs that have no value."""

    @property
    def reach(self) -> float:
        """How far from a dot a tap hits it. That stops halfway to the next run."""
        return round(min(_TAP_RADIUS, (self.plot.x(1) - self.plot.x(0)) / 2), 1)


@dataclass(frozen=True)
class Unit:
    """Of a figure that is not a time."""

    name: str
    size: float

    def show(self, value: float) -> str:
        return f"{formats.figure(value / self.size)} {self.name}"


Point = tuple[int, Row]
"""The place of a run among those drawn, and its row of `regressions`."""


def drawn_runs(runs: Sequence[Row]) -> Sequence[Row]:
    """Those of a job that its page draws."""
    return runs[-thresholds("history")["pages"]["job_trend_runs"] :]


def trend(
    title: str,
    runs: Sequence[Row],
    rows: Sequence[Row],
    links: Links,
    lang: Language,
    unit: Unit | None = None,
    size: tuple[int, int] = SMALL,
) -> Trend:
    """`rows` are one figure's, and at least one is of `runs`. They need not have a verdict."""
    points = _points(runs, rows)
    low, high = _span(points)
    axis = unit or (Unit("ms", 1000) if high >= 1000 else Unit("µs", 1))
    values = [axis.size * each for each in round_ticks(low / axis.size, high / axis.size, count=4)]
    y_axis = Axis(values[0], values[-1], [(v, f"{v / axis.size:,g}") for v in values], axis.name)
    plot = Plot(_date_axis(runs, size[0]), y_axis, *size, right=12, top=20, bottom=24)
    dots = [
        Dot(
            plot.x(place),
            plot.y(row["value_us"]),
            _tone(row),
            not runs[place]["sound"],
            _tip(runs[place], row, lang, unit),
            links.report(row["run"], row["op_type"]),
        )
        for place, row in points
    ]
    bands, lines = _outlines(points, plot.x, plot.y)
    drawn = {place for place, _ in points}
    gaps = [
        Dot(
            plot.x(place),
            plot.y.start,
            "warning",
            hollow=True,
            tip=f"{run_name(run)}\n{text('history.trends.gap', lang)}",
            href=links.report(run["run"]),
        )
        for place, run in enumerate(runs)
        if place not in drawn and not run["sound"]
    ]
    return Trend(title, plot, bands, lines, dots, _marks(runs, plot), gaps)


def sparkline(runs: Sequence[Row], rows: Sequence[Row]) -> Trend:
    """The same in a table cell: no axes, and dots only where there is something to see."""
    points = _points(runs, rows)
    x_axis, y_axis = Axis(-0.5, len(runs) - 0.5, ()), Axis(*_span(points), ())
    plot = Plot(x_axis, y_axis, *_SPARK_SIZE, *[_SPARK_MARGIN] * 4)
    dots = [
        Dot(plot.x(place), plot.y(row["value_us"]), _tone(row), not runs[place]["sound"])
        for place, row in points
        if row["first_run"] or place == points[-1][0]
    ]
    return Trend("", plot, *_outlines(points, plot.x, plot.y), dots, _marks(runs, plot))


def _points(runs: Sequence[Row], rows: Sequence[Row]) -> list[Point]:
    place = {run["run"]: position for position, run in enumerate(runs)}
    no_verdict = dict.fromkeys(("baseline_us", "status", "op_type", "setup"))
    return [(place[row["run"]], {**no_verdict, **row}) for row in rows if row["run"] in place]


def _band(row: Row) -> tuple[float, float]:
    return max(row["baseline_us"] - row["band_us"], 0), row["baseline_us"] + row["band_us"]


def _span(points: Sequence[Point]) -> tuple[float, float]:
    values = [row["value_us"] for _, row in points]
    values += [values[0] * (1 - _LEAST_SPAN), values[0] * (1 + _LEAST_SPAN)]
    values += [edge for _, row in points if row["baseline_us"] is not None for edge in _band(row)]
    return min(values), max(values)


def _outlines(points: Sequence[Point], x: Scale, y: Scale) -> tuple[list[str], list[str]]:
    """The bands and the lines. Neither joins runs that cannot be compared."""
    bands, lines = [], []
    for _, same in groupby(points, key=lambda point: point[1]["setup"]):
        comparable = list(same)
        lines.append(" ".join(f"{x(at)},{y(row['value_us'])}" for at, row in comparable))
        for judged, stretch in groupby(comparable, key=lambda p: p[1]["baseline_us"] is not None):
            if judged:
                edges = [(x(at + side), _band(row)) for at, row in stretch for side in (-0.5, 0.5)]
                lower = [f"{left},{y(band[0])}" for left, band in edges]
                upper = [f"{left},{y(band[1])}" for left, band in reversed(edges)]
                bands.append(" ".join(lower + upper))
    return bands, lines


def _date_axis(runs: Sequence[Row], width: int) -> Axis:
    every = math.ceil(len(runs) / (width // _PIXELS_PER_DATE - 1))
    ticks = [
        (float(place), f"{runs[place]['started_at']:%m-%d}")
        for place in range(len(runs) - 1, -1, -every)
        if runs[place]["started_at"]
    ]
    return Axis(-0.5, len(runs) - 0.5, ticks)


def _marks(runs: Sequence[Row], plot: Plot) -> list[Mark]:
    """Newest first, so that where labels would collide, the newest change keeps its own."""
    marks, free_until = [], float(plot.width)
    for place in range(len(runs) - 1, 0, -1):
        changes = runs[place]["changes"]
        if not changes or changes == runs[place - 1]["changes"]:
            continue
        x, label = plot.x(place - 0.5), formats.shortened(changes, _LABEL_LENGTH)
        length = len(label) * _PIXELS_PER_LETTER
        flipped = x + length > free_until
        fits = not flipped or length < x < free_until
        marks.append(Mark(x, label if fits else "", changes, flipped))
        free_until = min(free_until, x - length if fits and flipped else x)
    return marks


def _tone(row: Row) -> str:
    return {"suspect": "c2", "confirmed": "error", "improved": "good"}.get(row["status"], "c1")


def _tip(run: Row, row: Row, lang: Language, unit: Unit | None) -> str:
    time = (unit.show if unit else formats.duration)(row["value_us"])
    if against := change_in_run(row, run):
        time += " · " + text("history.against_baseline", lang, change=against)
    status = [status_label(row["status"], lang).text] if row["status"] else []
    return "\n".join([run_name(run), time, *status])
