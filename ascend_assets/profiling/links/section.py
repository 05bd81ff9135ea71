"""The report section on links: a matrix of senders and receivers, and the table behind it."""

from bisect import bisect_right
from dataclasses import dataclass

import pandas as pd

from ascend_assets.core.resources import Language, text
from ascend_assets.core.table import records
from ascend_assets.profiling.links.tables import LINKS, link_count
from ascend_assets.profiling.report.run_tables import RunTables
from ascend_assets.render import formats
from ascend_assets.render.data_table import Cell, DataTable, Fields, Row, data_table
from ascend_assets.render.labels import counted

# Shortfalls at which the colour deepens. Fixed, so that noise never looks like a fault.
_SHADES = (0.10, 0.15, 0.30, 0.50)
_MOST_SQUARES = 32
_MOST_NUMBERED = 16
_ROWS = 100


@dataclass(frozen=True)
class Square:
    row: int
    column: int
    shade: str
    figure: str
    tip: str
    slow: bool


@dataclass(frozen=True)
class LinksView:
    summary: str
    senders: list[str]
    receivers: list[str]
    squares: list[Square]
    numbered: bool
    """Whether the squares are large enough to show their bandwidth."""
    legend: list[tuple[str, str]]
    notes: list[str]
    table: DataTable


def links_view(run: RunTables, lang: Language) -> LinksView | None:
    if (links := run[LINKS]).empty:
        return None
    ranks = sorted({*links["src_rank"], *links["dst_rank"].dropna()})
    per_square = -(-len(ranks) // _MOST_SQUARES)
    block = {rank: at // per_square for at, rank in enumerate(ranks)}
    labels = [str(rank) for rank in ranks[::per_square]]
    # Each unresolved peer has a column of its own if there is room. Otherwise they share one.
    unread = sorted(set(links["dst_in_group"].dropna()))
    apart = len(labels) + len(unread) <= _MOST_NUMBERED
    unread_column = {position: len(labels) + at * apart for at, position in enumerate(unread)}
    receivers = labels + ([f"#{each}" for each in unread] if apart else ["#"] * bool(unread))
    senders = sorted({block[rank] for rank in links["src_rank"].unique()})
    placed = links.assign(
        row=links["src_rank"].map(block).map({each: at for at, each in enumerate(senders)}),
        column=links["dst_rank"].map(block).fillna(links["dst_in_group"].map(unread_column)),
        shortfall=1 - links["gb_per_s"] / links["usual_gb_per_s"],
    )
    placed["order"] = placed["shortfall"].where(placed["shortfall"] >= _SHADES[0], 0)
    shown = placed.sort_values(["slow", "order", "bytes"], ascending=False, kind="stable")
    notes = {"blocks": per_square > 1, "unresolved": bool(unread)}
    return LinksView(
        _summary(links, lang),
        [labels[each] for each in senders],
        receivers,
        [
            _square(row, lang)
            for row in records(shown.dropna(subset="column").drop_duplicates(["row", "column"]))
        ],
        len(receivers) <= _MOST_NUMBERED,
        _legend(lang),
        [text(f"report.links.{name}", lang, count=per_square) for name, on in notes.items() if on],
        _table(links, lang),
    )


def _summary(links: pd.DataFrame, lang: Language) -> str:
    compared = link_count(links.dropna(subset="usual_gb_per_s"))
    if slow := link_count(links[links["slow"]]):
        return counted("report.links.slow", slow, lang, compared=compared)
    return text(
        f"report.links.{'none_slow' if compared else 'none_compared'}", lang, count=compared
    )


def _peer(row: Row) -> str:
    if row["dst_rank"] is None:
        return f"#{formats.plain(row['dst_in_group'])}"
    return str(row["dst_rank"])


def _square(row: Row, lang: Language) -> Square:
    lines = [
        f"{row['src_rank']} → {_peer(row)} · {row['transport']} · {row['op_type']}",
        f"{formats.figure(row['gb_per_s'])} GB/s · {formats.size(row['bytes'])}",
    ]
    shade, figure = "absent", ""
    if row["shortfall"] is not None:
        depth = bisect_right(_SHADES, row["shortfall"])
        shade = f"more{depth}" if depth else "even"
        lines.append(text("report.links.usual", lang, rate=formats.figure(row["usual_gb_per_s"])))
    if row["gb_per_s"] is not None and row["gb_per_s"] >= 1:
        figure = formats.figure(row["gb_per_s"])
    tip = "\n".join(formats.shortened(line, 120) for line in lines)
    return Square(int(row["row"]), int(row["column"]), shade, figure, tip, row["slow"])


def _legend(lang: Language) -> list[tuple[str, str]]:
    return [
        ("even", text("report.links.as_usual", lang)),
        *((f"more{at}", f"−{formats.percent(e, 0)}") for at, e in enumerate(_SHADES, start=1)),
        ("straggler", text("report.links.slow_link", lang)),
        ("absent", text("report.links.not_compared", lang)),
    ]


def _table(links: pd.DataFrame, lang: Language) -> DataTable:
    def rate(row: Row) -> Cell:
        tone = "error" if row["slow"] else None
        return Cell(formats.figure(row["gb_per_s"]), row["gb_per_s"], tone=tone)

    field = Fields(LINKS, lang)
    fields = [
        field("src_rank"),
        field("dst_rank", cell=lambda row: Cell(_peer(row), row["dst_rank"])),
        field("transport"),
        field("op_type"),
        field("bytes", formats.size),
        field("gb_per_s", cell=rate),
        field("usual_gb_per_s", formats.figure),
        field("lost_us", formats.duration),
    ]
    rows = links.assign(share=links["gb_per_s"] / links["usual_gb_per_s"])
    rows = rows.sort_values(["lost_us", "share"], ascending=[False, True], kind="stable")
    return data_table(rows, fields, limit=_ROWS, file="links.csv")
