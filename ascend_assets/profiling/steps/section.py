"""The report section on step time: a table and a chart by rank, and a table by step."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ascend_assets.core.resources import Language, text
from ascend_assets.profiling.report.run_tables import RunTables
from ascend_assets.profiling.steps.tables import SHARES, STEP_PARTS, STEPS, TRIAGE
from ascend_assets.profiling.structure.labels import SERVING_PHASES
from ascend_assets.render import formats
from ascend_assets.render.charts import Axis, Plot, linear_axis
from ascend_assets.render.data_table import Cell, DataTable, Field, Fields, Row, data_table
from ascend_assets.render.labels import verdict_label

_FEW_RANKS = 16
_RANK_ROWS = 1024
_STEP_ROWS = 256
_RANK_TICKS = 8


@dataclass(frozen=True)
class RankChart:
    """One stacked column per rank. Each layer is a polygon, the tallest first."""

    plot: Plot
    layers: list[str]


def ranks_table(run: RunTables, lang: Language) -> DataTable:
    ranks = run.rank_triage
    if len(ranks) > _FEW_RANKS:
        apart = run.excess_over_stage.abs().max(axis=1)
        ranks = ranks.loc[apart.sort_values(ascending=False, kind="stable").index]
    field = Fields(TRIAGE, lang)
    fields = [
        *map(field, ("rank", "host", "device")),
        *([field("stage")] if ranks["stage"].nunique() > 1 else []),
        _breakdown(ranks, lang),
        *(_part(field, part, share) for part, share in zip(STEP_PARTS, SHARES, strict=True)),
        field("step_us", formats.duration),
        field("verdict", cell=lambda row: verdict_label(row, lang)),
    ]
    return data_table(ranks, fields, limit=_RANK_ROWS, file="triage.csv")


def steps_table(run: RunTables, lang: Language) -> DataTable:
    field = Fields(STEPS, lang)
    serving = [field("phase", lambda p: text(f"model.{p}", lang)), field("tokens", formats.number)]
    fields = [
        field("rank"),
        field("step"),
        *serving * (run.overview["phase"] in SERVING_PHASES),
        _breakdown(run[STEPS], lang),
        *(field(name, formats.duration) for name in (*STEP_PARTS, "step_us")),
        field("kernels", formats.number),
        field("whole", lambda whole: text(f"report.steps.{'whole' if whole else 'partial'}", lang)),
        field("source", lambda source: text(f"report.steps.{source}", lang)),
    ]
    return data_table(run[STEPS], fields, limit=_STEP_ROWS, file="steps.csv")


def rank_chart(run: RunTables, lang: Language) -> RankChart | None:
    """The chart of step time by rank. None if there are few enough ranks for the table."""
    if len(run.rank_triage) <= _FEW_RANKS:
        return None
    ranks = run.drawn_ranks
    parts = run.rank_triage.set_index("rank")[list(STEP_PARTS)].reindex(ranks, fill_value=0)
    tops = parts.cumsum(axis="columns") / 1000
    places = range(0, len(ranks), -(-len(ranks) // _RANK_TICKS))
    ticks = [(place + 0.5, str(ranks[place])) for place in places]
    plot = Plot(
        Axis(0, len(ranks), ticks, text("heading.rank", lang)),
        linear_axis(0, tops[STEP_PARTS[-1]].max(), text("report.steps.axis", lang)),
        width=1224,
        height=260,
    )
    return RankChart(plot, [_columns(plot, tops[part]) for part in reversed(STEP_PARTS)])


def _columns(plot: Plot, heights: pd.Series) -> str:
    outline = [(place + side, height) for place, height in enumerate(heights) for side in (0, 1)]
    return plot.points([(0, 0), *outline, (len(heights), 0)])


def _breakdown(rows: pd.DataFrame, lang: Language) -> Field:
    longest = np.nansum([rows[part] for part in STEP_PARTS], axis=0).max(initial=0) or 1

    def cell(row: Row) -> Cell:
        return Cell("", stack=[(row[part] or 0) / longest for part in STEP_PARTS])

    return Field.worded("report.field.breakdown", lang, cell)


def _part(field: Fields, part: str, share: str) -> Field:
    def cell(row: Row) -> Cell:
        return Cell(formats.duration(row[part]), row[part], aside=formats.percent(row[share]))

    return field(part, cell=cell)
