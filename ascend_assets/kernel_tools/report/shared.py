"""What the sections of the kernel report share: the tables by evidence, labels and source cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from ascend_assets.core.resources import Language, text
from ascend_assets.core.safe_names import short_hash
from ascend_assets.core.table import Table
from ascend_assets.kernel_tools.findings.tables import WRONG_RESULTS
from ascend_assets.render import formats
from ascend_assets.render.data_table import Cell, DataTable, Field, Fields, Format, Row, data_table

_VALUES_BY_TONE = {
    "good": ("read", "working", "reliable", "no_issue_found"),
    "warning": ("partly_read", "partly_reliable", "cannot_confirm", "not_completed"),
    "error": ("unreadable", "unreliable", "issues_found", *WRONG_RESULTS),
}
_TONES = {value: tone for tone, values in _VALUES_BY_TONE.items() for value in values}
_FLAG_TONES = {
    "inefficient": {True: "warning"},
    "finished": {False: "warning"},
    "main": {True: "info"},
}
# By how a column's name ends.
_FORMATS: dict[tuple[str, ...], Format] = {
    ("bytes",): formats.size,
    ("_us",): formats.duration,
    ("share", "ratio"): formats.percent,
    ("redundancy", "over_mean"): formats.figure,
    ("cycles", "_ns", "_kb", "_percent", "repeat", "mask"): formats.number,
    ("executions", "instructions", "calls", "count", "small"): formats.number,
}
_BARS = ("share", "work_share", "ratio")
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class KernelTables:
    """`tables[SIM_STALLS]` is that table's frame, of all evidence or of one piece."""

    frames: Mapping[str, pd.DataFrame]
    evidence: str | None = None

    def __getitem__(self, table: Table) -> pd.DataFrame:
        frame = self.frames[table.name]
        return frame if self.evidence is None else frame[frame["evidence"] == self.evidence]

    def of(self, evidence: str) -> "KernelTables":
        return KernelTables(self.frames, evidence)


def evidence_anchor(evidence: str) -> str:
    return f"e-{short_hash(evidence, 5)}"


def label(group: str, value: str, lang: Language, tone: str | None = None) -> Cell:
    """A value of one of our enumerations, in words, as a badge if it has a tone."""
    return Cell(text(f"kernel.label.{group}.{value}", lang), tone=_TONES.get(value, tone))


def finding_label(finding: Row, lang: Language) -> Cell:
    """A finding's title. Each cause of a stall has its own."""
    return label("finding", finding["cause"] or finding["kind"], lang, "warning")


def labelled(field: Fields, column: str) -> Field:
    return field(column, cell=lambda row: label(column, row[column], field.lang))


def kernel_table(
    table: Table, rows: pd.DataFrame, columns: Sequence[str], lang: Language, *, linked: bool = True
) -> DataTable:
    """These columns of `rows`. If `linked`, the page names the CSV file that has all rows."""
    field = Fields(table, lang)
    fields = [_field(field, column) for column in columns]
    return data_table(rows, fields, file=f"{table.name}.csv" if linked else None)


def _field(field: Fields, column: str) -> Field:
    """A column is shown alike in every table. `source` stands for the source columns."""
    if column == "source":
        return source_field(field)
    if column in ("cause", "state"):
        return labelled(field, column)
    if column in _FLAG_TONES:
        return field(column, cell=lambda row: _flag(column, row[column], field.lang))
    formats_by_end = (show for end, show in _FORMATS.items() if column.endswith(end))
    return field(column, next(formats_by_end, formats.plain), bar=column in _BARS)


def _flag(column: str, value: bool | None, lang: Language) -> Cell:
    if value is None:
        return Cell(formats.UNKNOWN)
    return label("flag", str(value).lower(), lang, _FLAG_TONES[column].get(value))


def location(row: Row) -> str | None:
    """`file:line`, as the capture spells it."""
    return ":".join(str(row[name]) for name in ("source_file", "source_line") if row[name]) or None


def quoted_line(row: Row) -> str:
    """`file:line` and the text of that line. Empty if the row points at no source."""
    return "  ".join(filter(None, [location(row), row["source_text"]]))


def finding_lines(finding: Row, lang: Language) -> list[str]:
    """What a fix can save, what was observed, and where in the source."""
    cost = finding["cost_share"]
    saving = None if cost is None else text("kernel.page.saving", lang, share=formats.percent(cost))
    observation = finding["observation"].split("\n")
    return list(filter(None, [saving, *observation, quoted_line(finding), _tik_line(finding)]))


def _tik_line(row: Row, *, whole_path: bool = True) -> str | None:
    """The TIK line behind a line of generated code: its place and its text."""
    if not (place := row["tik_location"]):
        return None
    shown = place if whole_path else place.rpartition("/")[2]
    return f"TIK {shown}  {row['tik_text'] or ''}".rstrip()


def source_field(field: Fields) -> Field:
    """The file's name and line over the line's text. The whole path is in the tip."""

    def cell(row: Row) -> Cell:
        place = location(row)
        if place is None:
            return Cell(formats.UNKNOWN)
        attributes = {"data-tip": place, "class": "code"}
        tik = _tik_line(row, whole_path=False)
        detail = "\n".join(filter(None, [row["source_text"], tik])) or None
        return Cell(place.rpartition("/")[2], detail=detail, attributes=attributes)

    return Field(field.title("source_line"), field.table.explain("source_file", field.lang), cell)


def some_of(names: str) -> str:
    """The first few of many names."""
    words = names.split(" ")
    rest = len(words) - _NAMES_SHOWN
    return names if rest <= 1 else f"{' '.join(words[:_NAMES_SHOWN])} … (+{rest})"
