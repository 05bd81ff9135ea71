"""The work of `extract_op_shapes.py`: read tables, decode their shapes, and relabel a report."""

import html
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from openpyxl import Workbook
from openpyxl.xml.constants import XLSM

from ascend_assets.captures.rows.normalize import text_column
from ascend_assets.captures.rows.op_types import clean_text, type_from_name
from ascend_assets.captures.rows.table_layouts import KERNELS
from ascend_assets.cli.console import FAILED, warn
from ascend_assets.core.errors import InputError, WriteError, cannot_read
from ascend_assets.core.files import require_replaceable, write_files
from ascend_assets.core.messages import Message
from ascend_assets.core.resources import Language, text
from ascend_assets.core.safe_names import decoded_name, escape_controls
from ascend_assets.core.table import Table
from ascend_assets.formats.bad_rows import BadRows
from ascend_assets.formats.containers import sheet_names
from ascend_assets.formats.csv_blocks import Block
from ascend_assets.formats.header import TableLayout
from ascend_assets.formats.table_file import TableFile, open_table
from ascend_assets.profiling.shapes.decoding import decode_rows, decoded_columns, decoders, selects
from ascend_assets.profiling.shapes.tables import ORIGINAL_FIELDS, SHAPES, SIZES, family_columns
from ascend_assets.profiling.shapes.tensors import Cells
from ascend_assets.render.csv_file import csv_bytes
from ascend_assets.render.workbook import text_cell, write_only_workbook

Labels = Mapping[tuple[str, str], Sequence[str]]
"""By operator type and input shapes."""

# Our cells name their type and shapes. The original's follow a heading `算子: <type>`.
_HEADING_OR_CELL = re.compile(
    r"<h2\b[^<>]*>(?P<heading>[^:\n]{0,200}?(?:: ?(?P<op_type>.{0,2000}?))?)</h2>"
    r'|(?P<tag><td data-op-type="(?P<own_type>[^"]*)"[^<>]*>|<td\b[^<>]*>)'
    r"(?P<shown>[^<]*(?:<wbr>[^<]*)*)</td>",
    re.IGNORECASE,
)


def _with_labels(page: str, labels: Labels) -> tuple[str, int]:
    """Replace raw shapes with decoded sizes. Return the page and the number of cells changed."""
    section, changed = "", 0

    def replace(found: re.Match[str]) -> str:
        nonlocal section, changed
        if found["heading"] is not None:
            section = found["op_type"] or found["heading"]
            return found[0]
        op_type = html.unescape(found["own_type"] or section).strip()
        shapes = html.unescape(found["shown"].replace("<wbr>", "")).strip().strip('"')
        shown = [html.escape(label) for label in labels.get((op_type, shapes), ())]
        if not shown:
            return found[0]
        changed += 1
        if found["own_type"] is None:
            return f"{found['tag']}{'<br>'.join(shown)}</td>"
        return "{}{}<small>{}</small></td>".format(found["tag"], "\n".join(shown), found["shown"])

    return _HEADING_OR_CELL.sub(replace, page), changed


def extract_shapes(
    input: Path,
    output: Path | None,
    op: str,
    html_file: Path | None,
    pattern: list[str],
    lang: Language,
) -> None:
    """One record per row of type `op` under `input`. Both files are written, or neither."""
    if output:
        _check_output(output)
    page = _read_page(html_file) if html_file else ""
    rows = _read_input_rows(input, pattern, partial(selects, op), output, lang)
    records = _shape_records(rows, op, lang)

    contents = {}
    if output:
        contents[str(output.resolve())] = _records_bytes(records, output.suffix.lower())
        require_replaceable(Path(), contents)
    if html_file:
        page, changed = _with_labels(page, _labels_by_shape(records))
        if changed:
            contents[str(html_file.resolve())] = page.encode(errors="surrogateescape")
    write_files(Path(), contents)
    failed = int(records["error"].notna().sum())
    warn(text("scripts.decoded", lang, count=len(records), op=op, failed=failed))
    if html_file:
        warn(text("scripts.labelled", lang, count=changed, file=html_file))
    if output is None:
        _print(_records_bytes(records, ".json"))


def _print(content: bytes) -> None:
    """Print as UTF-8 in any locale. Exit quietly if a reader such as `head` closes the pipe."""
    if sys.stdout.isatty():
        content = escape_controls(content.decode()).encode()
    try:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(FAILED)


def _check_output(output: Path) -> None:
    if output.suffix.lower() not in _SUFFIXES:
        raise WriteError("scripts.bad_suffix", path=str(output), suffixes=", ".join(_SUFFIXES))
    if not output.parent.is_dir():
        raise WriteError("scripts.no_folder", path=str(output), folder=str(output.parent))


def _read_page(file: Path) -> str:
    """Read the page, preserving its bytes in any ASCII-compatible encoding."""
    try:
        return file.read_bytes().decode(errors="surrogateescape")
    except OSError as error:
        raise cannot_read(file, error) from None


_DETAILS, _SUMMARY, _PIVOT = "kernel_details", "op_summary", "op_analysis_details"
_TYPE_COLUMNS = ("Type", "Op Type")
_TENSOR_FIELDS = [name for name in KERNELS.texts if name.startswith(("input_", "output_"))]
_LAYOUT = TableLayout(
    texts={
        **{header: (header,) for header in _TYPE_COLUMNS},
        **{name: KERNELS.texts[name] for name in ("name", *_TENSOR_FIELDS)},
    },
    numbers={},
    required=[_TYPE_COLUMNS, ("input_shapes",)],
)
Wanted = Callable[[str], bool]
"""Whether to read the rows of an operator type."""


def _find_tables(path: Path, patterns: Sequence[str], warnings: list[Message]) -> list[Path]:
    """A file itself, or the files below a folder whose names contain a known part or a pattern."""
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long.
        raise InputError("error.no_such_path", path=str(path))
    if path.is_file():
        return [path.resolve()]

    def unreadable(error: OSError) -> None:
        warnings.append(cannot_read(error.filename, error).message)

    # Skip the hidden copies that editors leave, and the profiler's `.done` files.
    files = [
        Path(folder, name)
        for folder, _, names in os.walk(path, onerror=unreadable)
        for name in names
        if not name.startswith((".", "~$")) and not name.endswith(".done")
    ]

    def named(*parts: str) -> set[Path]:
        found = (f for f in files if any(p.lower() in decoded_name(f.name).lower() for p in parts))
        return {file.resolve() for file in found if file.is_file()}

    # A capture's op_summary repeats its kernel_details, and a pivot repeats some rows of either.
    tables = named(_DETAILS, *patterns) or named(_SUMMARY)
    if not named(_DETAILS, _SUMMARY):
        tables |= named(_PIVOT)
    if not tables:
        names = ", ".join((_DETAILS, _SUMMARY, _PIVOT, *patterns))
        raise InputError("scripts.no_tables", path=str(path), names=names)
    return sorted(tables)


def _read_file(path: Path, wanted: Wanted, warnings: list[Message]) -> list[pd.DataFrame]:
    """The wanted rows of every sheet that has such a table."""
    frames, errors = [], []
    for sheet in sheet_names(path, str(path)) or [""]:
        try:
            frames.append(_read_sheet(path, sheet, wanted, warnings))
        except InputError as error:
            errors.append(error)
    if not frames:
        raise errors[0]
    # A workbook may have sheets of notes or charts beside its tables.
    warnings += [each.message for each in errors if each.message.code != "no_table"]
    return frames


def _read_sheet(path: Path, sheet: str, wanted: Wanted, warnings: list[Message]) -> pd.DataFrame:
    name = f"{path} [{sheet}]" if sheet else str(path)
    table = _open(path, name, sheet)
    type_column = next(each for each in _TYPE_COLUMNS if each in table.dialect.header.positions)
    faults = BadRows(name)
    frames = [_wanted_rows(block, type_column, wanted) for block in table.parsed(faults)]
    warnings += [each.message for each in faults.problems()]
    source = {"source_path": _text(path), "file_name": _text(path.name), "sheet_name": sheet}
    return pd.concat(frames).assign(**source, type_column=type_column)


def _open(path: Path, name: str, sheet: str) -> TableFile:
    try:
        return open_table(path, name, [_LAYOUT], sheet=sheet or None)
    except InputError as error:
        # Level0 exports no such column, so the general advice to restore the header is wrong.
        if error.message.values.get("columns") in _LAYOUT.headers["input_shapes"]:
            raise InputError("scripts.no_shape_column", file=name) from None
        raise


def _wanted_rows(block: Block, type_column: str, wanted: Wanted) -> pd.DataFrame:
    def column(name: str, rows: np.ndarray, clean: Callable[[str], str]) -> "pd.Series[str]":
        cells = pd.Series(text_column(block.cells, name).take(rows), index=rows, dtype="str")
        cleaned = {cell: clean(clean_text(cell)) or None for cell in cells.dropna().unique()}
        return cells.map(cleaned).astype("str")

    types = column(type_column, np.arange(len(block.rows)), str)
    types = types.fillna(column("name", np.flatnonzero(types.isna()), type_from_name))
    rows = np.flatnonzero(types.isin(list(filter(wanted, types.dropna().unique()))))
    tensors = {name: column(name, rows, _unquoted) for name in _TENSOR_FIELDS}
    return pd.DataFrame({"op_type": types.iloc[rows], **tensors}).assign(row_num=block.rows[rows])


def _unquoted(cell: str) -> str:
    return clean_text(cell.strip('"'))


def _text(path: Path | str) -> str:
    """The path as valid UTF-8, with undecodable bytes escaped."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _read_input_rows(
    path: Path, patterns: Sequence[str], wanted: Wanted, output: Path | None, lang: Language
) -> pd.DataFrame:
    """Read every table, and warn of bad files. If none is readable, raise the first error."""
    warnings: list[Message] = []
    frames: list[pd.DataFrame] = []
    errors: list[InputError] = []
    for file in _find_tables(path, patterns, warnings):
        is_output = output is not None and file == output.resolve()
        try:
            frames += _read_file(file, wanted, warnings)
        except InputError as error:
            errors.append(error)
            # Our own earlier output may have a matching name. Do not warn of it.
            warnings += [] if is_output else [error.message]
            continue
        if is_output:
            raise WriteError("scripts.output_is_input", path=str(output))
    if not frames:
        raise errors[0]
    for warning in warnings:
        warn(warning.render(lang))
    return pd.concat(frames, ignore_index=True)


_KEYS = ["op_type", *Cells._fields]
_ADDED = (*SIZES, "output_shapes", "label", "ambiguous", "flops", "bytes", "note")


def _shape_records(rows: pd.DataFrame, op: str, lang: Language) -> pd.DataFrame:
    """The original twelve fields, then the other sizes of the families that `op` takes."""
    distinct = rows[_KEYS].drop_duplicates(ignore_index=True)
    decoded = distinct.join(decoded_columns(decode_rows(distinct), lang))
    families = {each.family for each in decoders() if any(selects(op, t) for t in each.types)}
    families |= set(decoded["family"].dropna())
    wanted = {name for family in families for name in family_columns(family) if name in _ADDED}
    wanted -= {field.name for field in ORIGINAL_FIELDS}
    added = (column for column in SHAPES.columns if column.name in wanted)
    records = rows.merge(decoded, on=_KEYS, how="left").rename(columns={"op_type": "type_value"})
    return Table("shape_records", (*ORIGINAL_FIELDS, *added)).frame(records)


def _labels_by_shape(records: pd.DataFrame) -> dict[tuple[str, str], list[str]]:
    """The labels of each type and input shapes. Rows that have an output shape are preferred."""
    if "label" not in records:
        return {}
    keys = ["type_value", "input_shapes"]
    rows = records[[*keys, "label"]].assign(informed=records["output_shapes"].notna())
    rows = rows.dropna(subset=keys).drop_duplicates()
    best = rows[rows["informed"] == rows.groupby(keys)["informed"].transform("max")].dropna()
    labels: dict[tuple[str, str], list[str]] = {}
    for op_type, shapes, label, _ in best.itertuples(index=False):
        labels.setdefault((op_type, shapes), []).append(label)
    return labels


_SUFFIXES = (".csv", ".json", ".xlsx", ".xlsm")
_SHEET = "matmul_mnk"
_ROWS_PER_SHEET = 1_048_575


class _MacroWorkbook(Workbook):
    """Excel refuses an .xlsm that declares itself a plain workbook."""

    @property
    def mime_type(self) -> str:
        return XLSM


def _records_bytes(records: pd.DataFrame, suffix: str) -> bytes:
    if suffix == ".csv":
        return csv_bytes(records).replace(b"\n", b"\r\n")
    if suffix == ".json":
        objects = [dict(zip(records.columns, row, strict=True)) for row in _python_rows(records)]
        return f"{json.dumps(objects, indent=2, ensure_ascii=False)}\n".encode()
    if len(records) > _ROWS_PER_SHEET:
        raise InputError("scripts.too_many_rows", count=len(records))
    content = io.BytesIO()
    with write_only_workbook(_MacroWorkbook if suffix == ".xlsm" else Workbook) as book:
        sheet = book.create_sheet(_SHEET)
        sheet.append(list(records.columns))
        for row in _python_rows(records):
            sheet.append([text_cell(sheet, one) if isinstance(one, str) else one for one in row])
        book.save(content)
    return content.getvalue()


def _python_rows(records: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    columns = (pa.array(cells, from_pandas=True).to_pylist() for _, cells in records.items())
    return zip(*columns, strict=True)
