"""The report sections on the host: a picture of a step, idle causes, and time by op and module."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from ascend_assets.captures.host.timeline import CAUSES
from ascend_assets.core.ranges import numbers_text
from ascend_assets.core.resources import Language, text
from ascend_assets.core.table import records
from ascend_assets.profiling.health.tables import HEALTH
from ascend_assets.profiling.host.tables import (
    FRAMEWORK_OPS,
    HOST_TIMELINES,
    IDLE_CAUSES,
    MODULES,
    RECORDED_BY,
    STEP_LANES,
)
from ascend_assets.profiling.host.timelines import RANKS_LEFT_OUT, short_line
from ascend_assets.profiling.report.run_tables import RunTables
from ascend_assets.render import formats
from ascend_assets.render.charts import Scale, round_ticks, short_number
from ascend_assets.render.data_table import Cell, DataTable, Field, Fields, Row, data_table

_ROWS = 100
_NEARLY_ALL = 0.8
_TEXT_LENGTH = 200
_WHY_NO_TIMELINE = ("unreadable_timeline", "unrelated_timeline", "no_host_events", RANKS_LEFT_OUT)
_COLOURS = {
    "compute": "c1",
    "communication": "c2",
    "op": "c4",
    "python": "c3",
    "data_loader": "c5",
    "synchronisation": "c6",
    "gc": "c8",
    "allocation": "c7",
}
_WIDTH, _LEFT, _RIGHT = 1224, 112, 16
_LANE_HEIGHT, _LABEL_HEIGHT, _RANK_GAP = 16, 20, 10
_LATIN_WIDTH, _CHINESE_WIDTH = 6.8, 12.5


class Stroke(NamedTuple):
    """All stretches of one lane that look alike, as one path."""

    path: str
    colour: str
    opacity: float


class Gap(NamedTuple):
    x: float
    width: float
    tip: str
    label: str
    """Empty where it would cover the label of a longer gap."""
    label_x: float


@dataclass(frozen=True)
class RankLanes:
    rank: int
    top: int
    lanes: Sequence[str]
    strokes: Sequence[Stroke]
    gaps: Sequence[Gap]


@dataclass(frozen=True)
class StepPicture:
    step: int | None
    ranks: Sequence[RankLanes]
    ticks: Sequence[tuple[float, str]]
    legend: Sequence[tuple[str, str]]
    height: int
    has_lead: bool
    width: int = _WIDTH
    left: int = _LEFT
    lane_height: int = _LANE_HEIGHT


def host_view(run: RunTables, lang: Language) -> dict[str, Any]:
    """Without a timeline, `absent` says whether the report should tell what one would add."""
    timelines = run[HOST_TIMELINES]
    if timelines.empty:
        explained = run[HEALTH]["check"].isin(_WHY_NO_TIMELINE).any()
        absent = bool(run.overview["kernels"]) and not explained
        return {"ranks": "", "absent": absent, "tables": []}
    idle = run[IDLE_CAUSES]
    before = idle["before_first_kernel"].to_numpy(bool)
    tables = {
        "causes": _cause_table(idle[~before], timelines, lang),
        "places": _place_table(idle[~before], "per_step_us", lang),
        "before": _place_table(idle[before], "total_us", lang),
        "ops": _op_table(run[FRAMEWORK_OPS], lang),
        "modules": _module_table(run[MODULES], lang),
    }
    return {
        **tables,
        "ranks": numbers_text(timelines["rank"]),
        "absent": False,
        "tables": list(tables.values()),
        "picture": _picture(run[STEP_LANES], lang),
        "before_us": idle["total_us"][before].sum() / len(timelines),
        "has_stacks": bool(timelines["has_stacks"].any()),
        "has_modules": bool(timelines["has_modules"].any()),
    }


def _cause_name(cause: str, lang: Language) -> str:
    return text(f"report.cause.{cause}.name", lang)


def _cause_table(idle: pd.DataFrame, timelines: pd.DataFrame, lang: Language) -> DataTable:
    """The mean over the ranks read. A cause that the profiler could not see is not zero."""
    times = idle.groupby("cause")["per_step_us"].sum().reindex(CAUSES) / len(timelines)
    unseen = [cause for cause, flag in RECORDED_BY.items() if not timelines[flag].any()]
    times = times[times > 0].sort_values(ascending=False, kind="stable")
    following_us = idle["following_us"].sum() / len(timelines)
    rows = pd.DataFrame({"cause": [*times.index, *unseen]})
    rows["per_step_us"] = rows["cause"].map(times)
    rows["share"] = rows["per_step_us"] / times.sum()

    def time(row: Row) -> Cell:
        if row["cause"] in unseen:
            return Cell(text("report.idle.not_recorded", lang), -1)
        return Cell(formats.duration(row["per_step_us"]), row["per_step_us"])

    def share(row: Row) -> Cell:
        return Cell(formats.percent(row["share"]), row["share"], bar=row["share"])

    def meaning(row: Row) -> Cell:
        if row["cause"] in unseen:
            return Cell(text(f"report.idle.needs.{RECORDED_BY[row['cause']]}", lang))
        detail = None
        if row["cause"] == "synchronisation" and following_us > 0:
            detail = text("report.idle.following", lang, time=formats.duration(following_us))
        return Cell(text(f"report.cause.{row['cause']}.help", lang), detail=detail)

    field = Fields(IDLE_CAUSES, lang)
    fields = [
        field("cause", lambda cause: _cause_name(cause, lang)),
        field("per_step_us", cell=time),
        Field.worded("report.field.idle_share", lang, share, numeric=True),
        Field.worded("report.field.cause_meaning", lang, meaning),
    ]
    return data_table(rows, fields)


def _place_table(idle: pd.DataFrame, time: str, lang: Language) -> DataTable:
    field = Fields(IDLE_CAUSES, lang)
    fields = [
        field("cause", lambda cause: _cause_name(cause, lang)),
        field("place", lambda place: formats.shortened(place, _TEXT_LENGTH)),
        field("rank"),
        field(time, formats.duration),
    ]
    if time == "per_step_us":
        fields += [field(name, formats.duration) for name in ("following_us", "longest_us")]
        fields.append(field("gaps", formats.number))
    cost_us = idle[time] + idle["following_us"].fillna(0)
    rows = idle.loc[cost_us.sort_values(ascending=False, kind="stable").index]
    return data_table(rows, fields, limit=_ROWS, file="idle_causes.csv")


def _op_table(ops: pd.DataFrame, lang: Language) -> DataTable:
    field = Fields(FRAMEWORK_OPS, lang)
    fields = [*_time_fields(field, "op", lang), field("op_type"), field("source_line", short_line)]
    return data_table(ops, fields, limit=_ROWS, file="framework_ops.csv")


def _module_table(modules: pd.DataFrame, lang: Language) -> DataTable:
    field = Fields(MODULES, lang)
    fields = [
        *_time_fields(field, "module", lang),
        *(field(name, formats.duration) for name in ("forward_us", "backward_us")),
        field("source_line", short_line),
    ]
    return data_table(modules, fields, limit=_ROWS, file="modules.csv")


def _time_fields(field: Fields, name: str, lang: Language) -> list[Field]:
    def named(row: Row) -> Cell:
        shown = row[name] or text(f"report.model.no_{name}", lang)
        return Cell(formats.shortened(shown, _TEXT_LENGTH))

    return [
        field(name, cell=named),
        field("total_us", formats.duration),
        field("share", formats.percent, bar=True),
        field("kernels", formats.number),
    ]


def _picture(table: pd.DataFrame, lang: Language) -> StepPicture | None:
    rows = records(table)
    drawn = [row for row in rows if row["lane"] != "gap"]
    if not drawn:
        return None
    low = min(row["start_us"] for row in drawn)
    high = max(row["start_us"] + row["duration_us"] for row in drawn)
    x = Scale(low, high, _LEFT, _WIDTH - _RIGHT)
    present = {row["lane"] for row in drawn}
    lanes = [lane for lane in ("host", "compute", "communication") if lane in present]
    pitch = _LABEL_HEIGHT + len(lanes) * _LANE_HEIGHT + _RANK_GAP
    by_rank = defaultdict(list)
    for row in rows:
        by_rank[row["rank"]].append(row)
    ranks = [
        RankLanes(
            rank, at * pitch + _LABEL_HEIGHT, lanes, _strokes(own, lanes, x), _gaps(own, x, lang)
        )
        for at, (rank, own) in enumerate(by_rank.items())
    ]
    shown = {row["cause"] or row["lane"] for row in drawn}
    legend = [
        (colour, text(f"report.picture.{name}", lang))
        for name, colour in _COLOURS.items()
        if name in shown
    ]
    ticks_ms = round_ticks(low / 1000, high / 1000, 10)
    ticks = [(x(ms * 1000), short_number(ms)) for ms in ticks_ms if low <= ms * 1000 <= high]
    return StepPicture(rows[0]["step"], ranks, ticks, legend, len(ranks) * pitch, low < 0)


def _strokes(rows: Sequence[Row], lanes: list[str], x: Scale) -> list[Stroke]:
    paths: dict[tuple[str, float], str] = defaultdict(str)
    for row in rows:
        if row["lane"] in lanes:
            y = (lanes.index(row["lane"]) + 0.5) * _LANE_HEIGHT
            start, end = x(row["start_us"]), x(row["start_us"] + row["duration_us"])
            look = _COLOURS[row["cause"] or row["lane"]], row["share"] or 1
            paths[look] += f"M{start:g} {y:g}H{end:g}"
    return [Stroke(path, *look) for look, path in paths.items()]


def _gaps(rows: Sequence[Row], x: Scale, lang: Language) -> list[Gap]:
    """The table lists the longest gap first, so that one keeps its label."""
    gaps, taken = [], list[tuple[float, float]]()
    for row in (row for row in rows if row["lane"] == "gap"):
        start, end = max(x(row["start_us"]), _LEFT), x(row["start_us"] + row["duration_us"])
        label = _gap_label(row, lang)
        tip = "\n".join(filter(None, [label, formats.shortened(row["place"] or "", _TEXT_LENGTH)]))
        half = sum(_LATIN_WIDTH if c < "\u2e80" else _CHINESE_WIDTH for c in label) / 2 + 4
        middle = min(max((start + end) / 2, _LEFT + half), _WIDTH - half)
        is_free = all(abs(middle - other) >= half + other_half for other, other_half in taken)
        if is_free:
            taken.append((middle, half))
        width = round(max(end - start, 1), 1)
        gaps.append(Gap(start, width, tip, label if is_free else "", round(middle, 1)))
    return gaps


def _gap_label(gap: Row, lang: Language) -> str:
    key = "report.picture.gap" if gap["share"] >= _NEARLY_ALL else "report.picture.mixed_gap"
    cause, time = _cause_name(gap["cause"], lang), formats.duration(gap["duration_us"])
    return text(key, lang, cause=cause, time=time, share=formats.percent(gap["share"], 0))
