"""Tables as one XLSX workbook: a sheet each, and a last sheet that explains their columns."""

import contextlib
import io
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import pandas as pd
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Alignment, Font, NamedStyle, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.writer.excel import ExcelWriter
from rich.cells import cell_len

from ascend_assets.core.errors import WriteError, cause_of
from ascend_assets.core.pipe_ratios import RATIOS, largest_ratios
from ascend_assets.core.resources import Language, text
from ascend_assets.core.safe_names import escape_controls
from ascend_assets.core.table import Column, Table, records
from ascend_assets.render import formats
from ascend_assets.render.data_table import Row

# openpyxl takes most of a second for this many values. The CSV files hold the rest.
VALUES_PER_SHEET = 20_000
_CELL_LENGTH = 32_767
_SHEET_NAME_LENGTH = 31
_WIDTHS = (9, 60)
_ROWS_MEASURED = 200
_NO_TIME = datetime(1980, 1, 1)

_RED = Font(name="Calibri", size=11, bold=True, color="FFFF0000")
_HEADER, _WRAPPED = "Table header", "Wrapped text"
_NOTE_FILL = PatternFill("solid", fgColor="FFFFF2CC")


def workbook_bytes(tables: Sequence[tuple[Table, pd.DataFrame]], lang: Language = "en") -> bytes:
    """Build the workbook. The same tables give the same bytes. Times are in UTC."""
    with write_only_workbook(Workbook) as book:
        _add_styles(book)
        notes = {}
        for table, frame in tables:
            sheet = book.create_sheet(table.name[:_SHEET_NAME_LENGTH])
            notes[table.name] = _write_table(sheet, table, frame, lang)
        guide = book.create_sheet(text("workbook.guide", lang))
        _write_guide(guide, [table for table, _ in tables], notes, lang)
        return _reproducible_bytes(book)


def _add_styles(book: Workbook) -> None:
    """A cell takes a named style much more quickly than a font or a fill."""
    white = Font(name="Calibri", size=11, bold=True, color="FFFFFFFF")
    book.add_named_style(NamedStyle(_HEADER, white, PatternFill("solid", fgColor="FF1F3350")))
    wrapped = Alignment(wrap_text=True, vertical="top")
    book.add_named_style(NamedStyle(_WRAPPED, Font(name="Calibri", size=11), alignment=wrapped))


@contextlib.contextmanager
def write_only_workbook(kind: type[Workbook]) -> Iterator[Workbook]:
    """A write-only workbook. openpyxl keeps its sheets in temporary files, which can fill up."""
    book = kind(write_only=True)
    try:
        yield book
    except OSError as error:
        # Left open, a sheet would report the same error again when it is collected.
        for sheet in book.worksheets:
            with contextlib.suppress(Exception):
                sheet.close()
        folder = tempfile.tempdir or "TMPDIR"
        raise WriteError("error.temporary_file", folder=folder, cause=cause_of(error)) from None


def text_cell(sheet: Any, value: str) -> Any:
    """A text cell that is never evaluated as a formula."""
    cell = WriteOnlyCell(sheet, _cell_text(value))
    if cell.data_type != "s":
        # openpyxl took it for a formula or an error. The prefix keeps it text when edited, too.
        cell.data_type = "s"
        cell.quotePrefix = True
    return cell


def _cell_text(value: str) -> str:
    return formats.shortened(escape_controls(value), _CELL_LENGTH)


def _write_table(sheet: Any, table: Table, frame: pd.DataFrame, lang: Language) -> str:
    """Returns the note that the sheet is cut, which is empty if every row fits."""
    rows = records(_rows_that_fit(frame.reset_index(drop=True)))
    header = [_header_cell(sheet, name) for name in table.names]
    widths = [_width(name, rows) for name in table.names]
    note = ""
    if len(rows) < len(frame):
        note = text("workbook.cut", lang, shown=len(rows), total=len(frame), table=table.name)
        # A row of its own would be read as data. So the note ends the header, and since that is
        # off screen in a wide sheet, it also pops up at A1, which is selected on opening.
        sheet.data_validations.append(
            DataValidation(sqref="A1", prompt=note, showInputMessage=True)
        )
        header.append(text_cell(sheet, note))
        header[-1].fill = _NOTE_FILL
        widths.append(cell_len(note) + 2)
        sheet.sheet_properties.tabColor = "FFC000"
    _lay_out(sheet, widths)
    sheet.auto_filter.ref = f"A1:{get_column_letter(len(table.columns))}{len(rows) + 1}"
    sheet.append(header)
    has_ratios = set(RATIOS) <= set(table.names)
    for row in rows:
        red = largest_ratios(row) if has_ratios else ()
        sheet.append([_cell(sheet, one, row[one.name], one.name in red) for one in table.columns])
    return note


def _rows_that_fit(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows that fit in a sheet: the first ones, or those with the largest `total_us`."""
    if frame.size <= VALUES_PER_SHEET:
        return frame
    values = frame.count(axis="columns")
    if "total_us" in frame:
        values = values[frame["total_us"].sort_values(ascending=False, kind="stable").index]
    return frame[(values.cumsum() <= VALUES_PER_SHEET).reindex(frame.index)]


def _write_guide(
    sheet: Any, tables: Sequence[Table], notes: Mapping[str, str], lang: Language
) -> None:
    _lay_out(sheet, [24, 32, 120])
    titles = (text(f"workbook.{key}", lang) for key in ("sheet", "column", "meaning"))
    sheet.append([_header_cell(sheet, title) for title in titles])
    for table in tables:
        meanings = {name: table.explain(name, lang) for name in table.names}
        content = f"{table.describe(lang)} {notes[table.name]}".strip()
        for column, meaning in {"": content, **meanings}.items():
            cell = text_cell(sheet, meaning)
            cell.style = _WRAPPED
            sheet.append([table.name, column, cell])


def _lay_out(sheet: Any, widths: Sequence[int]) -> None:
    sheet.freeze_panes = "A2"
    for index, width in enumerate(widths, start=1):
        sheet.column_dimensions[get_column_letter(index)].width = width


def _width(name: str, rows: Sequence[Row]) -> int:
    narrowest, widest = _WIDTHS
    longest = max((cell_len(str(row[name] or "")) for row in rows[:_ROWS_MEASURED]), default=0)
    # The header shares its cell with the filter's button.
    return min(max(narrowest, len(name) + 4, longest + 2), widest)


def _cell(sheet: Any, column: Column, value: Any, red: bool) -> Any:
    if value is None:
        return None
    if column.kind == "text":
        # A bare value is written more quickly than a cell. Formulas start with =, errors with #.
        return text_cell(sheet, value) if value.startswith(("=", "#")) else _cell_text(value)
    if column.kind == "time":
        return value.tz_localize(None).to_pydatetime()
    if not column.name.endswith(RATIOS):
        return value
    cell = WriteOnlyCell(sheet, value)
    cell.number_format = "0.0000"
    if red:
        cell.font = _RED
    return cell


def _header_cell(sheet: Any, title: str) -> Any:
    cell = text_cell(sheet, title)
    cell.style = _HEADER
    return cell


def _reproducible_bytes(book: Workbook) -> bytes:
    """Like `Workbook.save`, but with no timestamps in the properties or the zip."""
    book.properties.creator = "ascend-assets"
    book.properties.created = book.properties.modified = _NO_TIME
    stamped, timeless = io.BytesIO(), io.BytesIO()
    ExcelWriter(book, zipfile.ZipFile(stamped, "w")).save()
    with zipfile.ZipFile(stamped) as source, zipfile.ZipFile(timeless, "w") as target:
        for name in source.namelist():
            target.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
    return timeless.getvalue()
