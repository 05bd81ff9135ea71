"""The report section on memory: each rank's peaks, and the curve and owners of a few ranks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import pandas as pd

from ascend_assets.core.resources import Language, text
from ascend_assets.core.table import records
from ascend_assets.profiling.memory.tables import MEMORY, MEMORY_CURVE, MEMORY_OWNERS
from ascend_assets.profiling.report.run_tables import RunTables
from ascend_assets.render import formats
from ascend_assets.render.charts import Plot, linear_axis
from ascend_assets.render.data_table import Cell, DataTable, Fields, Row, data_table

_ROWS = 256
_MOST_STEP_LINES = 20
_WIDTH = 1000
_NAME_LENGTH = 120


@dataclass(frozen=True)
class Curve:
    rank: int
    plot: Plot
    allocated: str
    reserved: str
    """The points of the two lines."""
    peak: tuple[float, float, str]
    """Its place in pixels, and its label."""
    steps: list[tuple[float, int]]
    """Where each step starts, in pixels."""
    owners: DataTable


@dataclass(frozen=True)
class MemoryView:
    ranks: DataTable
    curves: list[Curve]
    notes: list[str]


def memory_view(run: RunTables, lang: Language) -> MemoryView | None:
    if (memory := run[MEMORY]).empty:
        return None
    owners = run[MEMORY_OWNERS]
    curves = [
        _curve(records(points), owners[owners["rank"] == rank], lang)
        for rank, points in run[MEMORY_CURVE].groupby("rank", sort=False)
    ]
    notes = {
        "no_growth": memory["growth_bytes"].isna().all(),
        "no_capacity": memory["capacity_bytes"].isna().all(),
        "some_ranks": len(memory) < (run.overview["ranks_read"] or 0),
        "unfiltered": run.overview["filter"],
    }
    shown = [text(f"report.memory.{n}", lang, count=len(memory)) for n, on in notes.items() if on]
    return MemoryView(_ranks_table(memory, lang), curves, shown)


def _ranks_table(memory: pd.DataFrame, lang: Language) -> DataTable:
    def growth(row: Row) -> Cell:
        shown = formats.signed(formats.size(row["growth_bytes"]))
        return Cell(shown, row["growth_bytes"], tone="error" if row["leak"] else None)

    field = Fields(MEMORY, lang)
    fields = [
        field("rank"),
        field("peak_allocated_bytes", formats.size),
        field("peak_reserved_bytes", formats.size),
        field("fragmentation", formats.percent),
        field("growth_bytes", cell=growth),
        *(
            field(f"{name}_bytes", formats.size)
            for name in ("with_cann_reserved", "hccl", "process", "headroom")
        ),
    ]
    rows = memory.sort_values(["leak", "peak_allocated_bytes"], ascending=False, kind="stable")
    return data_table(rows, fields, limit=_ROWS, file="memory.csv")


def _curve(points: Sequence[Row], owners: pd.DataFrame, lang: Language) -> Curve:
    most = max(max(row["allocated_bytes"], row["reserved_bytes"] or 0) for row in points)
    unit, size = ("GiB", 2**30) if most >= 2**30 else ("MiB", 2**20)
    plot = Plot(
        linear_axis(0, points[-1]["time_us"] / 1000, text("report.memory.time_axis", lang)),
        linear_axis(0, most / size, unit),
        width=_WIDTH,
        height=260,
        top=24,
    )

    def line(column: str) -> str:
        known = [(p["time_us"] / 1000, p[column] / size) for p in points if p[column] is not None]
        # A value holds until the next record.
        stairs = (((x, before), (x, y)) for (_, before), (x, y) in pairwise(known))
        return plot.points([*known[:1], *chain.from_iterable(stairs)])

    top = max(points, key=lambda row: row["allocated_bytes"])
    label = text("report.memory.peak", lang, size=formats.size(top["allocated_bytes"]))
    peak = plot.x(top["time_us"] / 1000), plot.y(top["allocated_bytes"] / size), label
    starts = {row["step"]: row["time_us"] for row in reversed(points) if row["step"] is not None}
    every = -(-len(starts) // _MOST_STEP_LINES) or 1
    steps = sorted((plot.x(time / 1000), step) for step, time in starts.items())[::every]
    lines = line("allocated_bytes"), line("reserved_bytes")
    return Curve(points[0]["rank"], plot, *lines, peak, steps, _owners_table(owners, lang))


def _owners_table(owners: pd.DataFrame, lang: Language) -> DataTable:
    def owner(row: Row) -> Cell:
        name = row["op"] or text(f"report.memory.owner.{row['kind']}", lang)
        return Cell(formats.shortened(name, _NAME_LENGTH))

    field = Fields(MEMORY_OWNERS, lang)
    fields = [
        field("op", cell=owner),
        field("module"),
        field("bytes", formats.size),
        field("share", formats.percent, bar=True),
        field("blocks", formats.number),
        field("leaked_bytes", formats.size),
    ]
    rows = owners.assign(leaked_bytes=owners["leaked_bytes"].replace(0, pd.NA))
    rows = rows.sort_values(["leaked_bytes", "bytes"], ascending=False, kind="stable")
    return data_table(rows, fields, file="memory_owners.csv")
