"""A kernel diff as a page, as terminal text and as Markdown."""

from collections.abc import Iterator, Sequence
from typing import Any

from ascend_assets.core.resources import Language, text
from ascend_assets.history.diff.gates import Gate
from ascend_assets.history.diff.page import VERDICT_TONES, gate_block
from ascend_assets.history.kernel_diff.compare import KernelComparison, Pair
from ascend_assets.history.kernel_diff.tables import GROUPS, KERNEL_DIFF
from ascend_assets.kernel_tools.report.shared import finding_label, label, location
from ascend_assets.render import formats
from ascend_assets.render.blocks import Block, as_markdown, as_text, sentences
from ascend_assets.render.data_table import Cell, DataTable, Field, Fields, Format, Row, data_table
from ascend_assets.render.page import render

_STATUS_TONES = {"new": "error", "gone": "good", "remains": "neutral", "not_checked": "warning"}
_PIPE_NAMES = {"cube": "Cube", "vector": "Vector", "scalar": "Scalar", "fixpipe": "FixPipe"}
_FORMATS: dict[str, Format] = {
    "us": formats.duration,
    "bytes": formats.size,
    "count": formats.number,
}
_COLUMNS = ("figure", "base", "new", "delta", "delta_share")
_ROWS_IN_SUMMARY = 6
_FINDINGS_IN_SUMMARY = 15


def headline(pair: Pair, lang: Language) -> str:
    total = pair.figures[0]
    return text(
        f"kernel_diff.verdict.{pair.verdict}",
        lang,
        delta=amount(total, "delta", lang),
        share=formats.signed_percent(total["delta_share"]),
        before=amount(total, "base", lang),
        after=amount(total, "new", lang),
    )


def amount(row: Row, column: str, lang: Language) -> str:
    value, unit = row[column], row["unit"]
    if value is None:
        return formats.UNKNOWN
    if unit in ("cycles", "ns"):
        key = "cycles" if unit == "cycles" else "duration_ns"
        shown = text(f"kernel.time.{key}", lang, count=round(value))
    else:
        shown = _FORMATS[unit](value)
    return formats.signed(shown) if column == "delta" else shown


def figure_name(row: Row, lang: Language) -> str:
    measure, _, subject = row["figure"].partition(".")
    if measure == "stall":
        return label("cause", subject, lang).text
    if row["unit"] == "us" and subject:
        core_type, _, pipe = subject.partition(".")
        names = {"core": core_type.title(), "pipe": _PIPE_NAMES.get(pipe, pipe.upper())}
        subject = text("kernel_diff.pipe_of", lang, **names) if pipe else names["core"]
    return text(f"kernel_diff.figure.{measure}", lang, name=subject)


def _title(pair: Pair, lang: Language) -> str:
    return " · ".join(filter(None, [label("kind", pair.kind, lang).text, pair.kernel]))


def _finding_name(row: Row, lang: Language) -> str:
    return " · ".join(filter(None, [finding_label(row, lang).text, row["subject"]]))


def _costs(row: Row) -> str:
    costs = [row["base_cost_share"], row["new_cost_share"]]
    return " → ".join(map(formats.percent, costs)) if any(costs) else ""


def _status(row: Row, lang: Language) -> str:
    return text(f"kernel_diff.status.{row['status']}", lang)


def summary(comparison: KernelComparison, gates: Sequence[Gate], lang: Language) -> str:
    names = sentences([f"{comparison.base} → {comparison.new}"])
    blocks = (block for pair in comparison.pairs for block in _blocks(pair, lang))
    return as_text([names, *blocks, gate_block(gates, lang)])


def markdown(comparison: KernelComparison, gates: Sequence[Gate], lang: Language) -> str:
    """With the gates first, and with the warnings: whoever reads a comment does not see stderr."""
    warnings = (each.render(lang) for each in comparison.warnings)
    opening = sentences([f"{comparison.base} → {comparison.new}", *warnings])
    blocks = (block for pair in comparison.pairs for block in _blocks(pair, lang))
    return as_markdown(
        headline(comparison.worst, lang), [opening, gate_block(gates, lang), *blocks]
    )


def _blocks(pair: Pair, lang: Language) -> Iterator[Block]:
    """The largest changes of each group, then the findings."""
    yield sentences([headline(pair, lang)], _title(pair, lang))
    heading = list(map(Fields(KERNEL_DIFF, lang).title, _COLUMNS))
    for group in GROUPS:
        changed = [
            row
            for row in pair.figures[1:]
            if row["group"] == group and (row["base"] or 0) != (row["new"] or 0)
        ]
        rows = [
            [
                figure_name(row, lang),
                *(amount(row, column, lang) for column in ("base", "new", "delta")),
                formats.signed_percent(row["delta_share"]),
            ]
            for row in changed[:_ROWS_IN_SUMMARY]
        ]
        if more := len(changed[_ROWS_IN_SUMMARY:]):
            rows.append([text("kernel_diff.more", lang, count=more), "", "", "", ""])
        yield Block(text(f"kernel_diff.group.{group}", lang), rows, heading, (1, 2, 3, 4))
    shown = pair.findings[:_FINDINGS_IN_SUMMARY]
    rows = [[_status(row, lang), _finding_name(row, lang), _costs(row)] for row in shown]
    if more := len(pair.findings) - len(shown):
        rows.append(["", text("kernel_diff.more", lang, count=more), ""])
    heading = [text(f"kernel_diff.column.{name}", lang) for name in ("status", "finding", "cost")]
    yield Block(text("kernel_diff.findings", lang), rows, heading)
    yield sentences(note.render(lang) for note in pair.notes)


def html(comparison: KernelComparison, gates: Sequence[Gate], lang: Language) -> str:
    return render(
        "history/kernel_diff/diff.html",
        lang,
        comparison=comparison,
        headline=headline(comparison.worst, lang),
        gates=gates,
        views=[_view(pair, lang) for pair in comparison.pairs],
    )


def _view(pair: Pair, lang: Language) -> dict[str, Any]:
    total = pair.figures[0]
    shown = [row for row in pair.figures if row["base"] or row["new"]]
    statuses = [row["status"] for row in pair.findings]
    return {
        "pair": pair,
        "title": _title(pair, lang),
        "tone": VERDICT_TONES[pair.verdict],
        "change": formats.signed_percent(total["delta_share"]),
        "times": " → ".join(amount(total, side, lang) for side in ("base", "new")),
        "counts": [
            (
                status,
                statuses.count(status),
                _STATUS_TONES[status] if status in statuses else "neutral",
            )
            for status in ("gone", "new", "remains")
        ],
        "tables": {
            group: _figure_table(rows, pair, lang)
            for group in GROUPS
            if (rows := [row for row in shown if row["group"] == group])
        },
        "findings": [
            {
                **row,
                "badge": (_status(row, lang), _STATUS_TONES[row["status"]]),
                "name": _finding_name(row, lang),
                "costs": _costs(row),
                "location": location(row),
            }
            for row in pair.findings
        ],
    }


def _figure_table(rows: Sequence[Row], pair: Pair, lang: Language) -> DataTable:
    field, total = Fields(KERNEL_DIFF, lang), pair.figures[0]
    longest = max(total["base"] or 0, total["new"] or 0)

    def number(column: str) -> Field:
        def cell(row: Row) -> Cell:
            # Both bars have one scale, so that a shorter bar is a shorter time.
            has_bar = column != "delta" and row["unit"] == total["unit"] and longest
            bar = min(row[column] / longest, 1) if has_bar and row[column] is not None else None
            return Cell(amount(row, column, lang), sort=row[column], bar=bar)

        return field(column, cell=cell)

    fields = [
        field(
            "figure",
            cell=lambda row: Cell(figure_name(row, lang), attributes={"data-tip": row["figure"]}),
        ),
        *map(number, ("base", "new", "delta")),
        field("delta_share", formats.signed_percent),
    ]
    return data_table(KERNEL_DIFF.frame(rows), fields, keep_empty=True)
