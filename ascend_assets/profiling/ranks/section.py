"""The report section on communication and stragglers, with the heat map of ranks."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import pandas as pd

from ascend_assets.core.resources import Language, text
from ascend_assets.profiling.ranks.tables import COMMUNICATION, COMMUNICATION_GROUPS, STRAGGLERS
from ascend_assets.profiling.report.headline import rank_list
from ascend_assets.profiling.report.run_tables import RunTables
from ascend_assets.profiling.steps.tables import STEP_PARTS, TRIAGE
from ascend_assets.render import formats
from ascend_assets.render.data_table import Cell, DataTable, Field, Fields, Row, data_table

_TIMES = ("total_us", "transfer_us", "waiting_us")
_ROWS = 256
# Shares of the step at which the colour deepens. Fixed, so that noise never looks like a fault.
SHADES = (0.01, 0.02, 0.05, 0.10)
_MOST_SQUARES = 1024
# A host has 8 or 16 devices, so that a slow host shows as a stripe.
_ROW_LENGTHS = ((64, 8), (256, 16), (_MOST_SQUARES, 32))

T = TypeVar("T")


def collectives_table(run: RunTables, lang: Language) -> DataTable:
    """Each type of collective, summed over the ranks."""

    def rank_count(row: Row) -> Cell:
        return Cell(formats.number(row["ranks"]), row["ranks"])

    by_type = run[COMMUNICATION].groupby("op_type")
    sums = by_type[["calls", *_TIMES]].sum(min_count=1).assign(ranks=by_type["rank"].nunique())
    rows = sums.reset_index().sort_values("total_us", ascending=False, kind="stable")
    field = Fields(COMMUNICATION, lang)
    ranks = Field.worded("report.field.ranks", lang, rank_count, numeric=True)
    return data_table(rows, [field("op_type"), ranks, *_split_fields(rows, field)])


def groups_table(run: RunTables, lang: Language) -> DataTable:
    def group(row: Row) -> Cell:
        name = row["role"] or row["group"] or formats.UNKNOWN
        return Cell(name, attributes={"data-tip": row["group"]} if row["group"] else {})

    rows = run[COMMUNICATION_GROUPS].sort_values("total_us", ascending=False, kind="stable")
    field = Fields(COMMUNICATION_GROUPS, lang)
    fields = [
        field("op_type"),
        field("role", cell=group),
        field("ranks"),
        *_split_fields(rows, field),
        field("bytes", formats.size),
        field("gb_per_s", lambda rate: formats.number(rate, 1)),
        field("last_rank"),
    ]
    return data_table(rows, fields, limit=_ROWS, file="communication_groups.csv")


def communication_table(run: RunTables, lang: Language) -> DataTable:
    rows = run[COMMUNICATION].sort_values("total_us", ascending=False, kind="stable")
    field = Fields(COMMUNICATION, lang)
    fields = [
        field("rank"),
        field("op_type"),
        *_split_fields(rows, field),
        field("per_step_us", formats.duration),
        field("gb_per_s", lambda rate: formats.number(rate, 1)),
        field("split_source", lambda source: _split_source(source, lang)),
    ]
    return data_table(rows, fields, limit=_ROWS, file="communication.csv")


def stragglers_table(run: RunTables, lang: Language) -> DataTable:
    field = Fields(STRAGGLERS, lang)
    fields = [
        *map(field, ("rank", "host", "device", "stage")),
        field("excess_us", formats.duration),
        field("excess_share", formats.percent),
        field("peers", formats.number),
        field("cause", lambda cause: text(f"report.cause.{cause}", lang)),
        field("op_type"),
        field("op_excess_share", formats.percent),
    ]
    return data_table(run[STRAGGLERS], fields, limit=_ROWS, file="stragglers.csv")


def _split_source(source: str, lang: Language) -> str:
    return " + ".join(text(f"report.split_source.{part}", lang) for part in source.split("+"))


def _split_fields(rows: pd.DataFrame, field: Fields) -> list[Field]:
    longest = rows["total_us"].max() or 1

    def split(row: Row) -> Cell:
        transfer, waiting = row["transfer_us"] or 0, row["waiting_us"] or 0
        parts = (transfer, waiting, max(row["total_us"] - transfer - waiting, 0))
        return Cell("", stack=[part / longest for part in parts])

    return [
        field("calls", formats.number),
        Field.worded("report.field.split", field.lang, split),
        *(field(name, formats.duration) for name in _TIMES),
    ]


@dataclass(frozen=True)
class Square:
    rank: int
    shade: str
    """Shows the rank's deviation from its stage."""
    tip: str
    straggler: bool = False


@dataclass(frozen=True)
class HeatMaps:
    maps: dict[str, list[Sequence[Square]]]
    """The rows of each map, by its title."""
    row_length: int
    ranks_per_square: int
    legend: list[tuple[str, str]]


def heat_maps(run: RunTables, lang: Language) -> HeatMaps | None:
    """A map for each part of the step. None when no rank has another to be compared with."""
    if not run.rank_triage["stage"].duplicated().any():
        return None
    ranks = run.drawn_ranks
    per_square = -(-len(ranks) // _MOST_SQUARES)
    blocks = _chunks(ranks, per_square)
    row_length = next(length for most, length in _ROW_LENGTHS if len(blocks) <= most)
    maps = {}
    for part in STEP_PARTS:
        stragglers = set(run[STRAGGLERS]["rank"]) if part == "computing_us" else set()
        rows = _deviations(run, part)
        squares = [_square(block, rows, stragglers, lang) for block in blocks]
        maps[Fields(TRIAGE, lang).title(part)] = _chunks(squares, row_length)
    return HeatMaps(maps, row_length, per_square, _legend())


def _deviations(run: RunTables, part: str) -> dict[int, Row]:
    rows: dict[int, Row] = {}
    for row, excess in zip(run.rank_rows, run.excess_over_stage[part].tolist(), strict=True):
        share = excess / row["step_us"] if row["step_us"] else 0
        rows[row["rank"]] = {**row, "time": row[part], "excess": excess, "share": share}
    return rows


def _square(
    block: Sequence[int], rows: dict[int, Row], stragglers: set[int], lang: Language
) -> Square:
    measured = [rows[rank] for rank in block if rank in rows]
    if not measured:
        tip = text("report.heat.absent_tip", lang, ranks=rank_list(block, lang))
        return Square(block[0], "absent", tip)
    row = max(measured, key=lambda row: abs(row["share"]))
    place = [str(row[name]) for name in ("host", "device") if row[name] is not None]
    tip = text(
        "report.heat.tip",
        lang,
        rank=row["rank"],
        place=formats.shortened(" / ".join(place), 80),
        time=formats.duration(row["time"]),
        excess=formats.signed(formats.duration(row["excess"])),
    )
    depth = bisect_right(SHADES, abs(row["share"]))
    shade = f"{'more' if row['share'] > 0 else 'less'}{depth}" if depth else "even"
    return Square(block[0], shade, tip, not stragglers.isdisjoint(block))


def _legend() -> list[tuple[str, str]]:
    edges = list(enumerate((formats.percent(edge, 0) for edge in SHADES), start=1))
    return [
        *((f"less{depth}", f"−{edge}") for depth, edge in reversed(edges)),
        ("even", "0"),
        *((f"more{depth}", f"+{edge}") for depth, edge in edges),
    ]


def _chunks(items: Sequence[T], length: int) -> list[Sequence[T]]:
    return [items[start : start + length] for start in range(0, len(items), length)]
