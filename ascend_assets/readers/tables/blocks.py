"""Parsing a block of lines: with pyarrow when it is clean, else line by line, naming each fault."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ascend_assets.model.errors import InputError
from ascend_assets.readers.tables.encoding import decode_narrow
from ascend_assets.readers.tables.header import Header, split_line
from ascend_assets.readers.tables.numbers import (
    MISSING,
    DecimalMark,
    bare,
    decimal_mark,
    is_missing,
    plain_number,
)

START = "start"
"""A number that is read as text, because a float cannot hold all of its digits."""
_LINES_PER_CELL = 50


@dataclass(frozen=True)
class Block:
    """Some rows of a table. `cells` has the fields found, as text or float64, null if missing."""

    cells: pa.Table
    rows: np.ndarray
    """The line number of each row, counted from 1 at the top of the file."""
    faults: dict[str, list[int]] = field(default_factory=dict)
    """Line numbers by what was wrong with them. Each fault is a `health` check."""


@dataclass(frozen=True)
class Dialect:
    name: str
    header: Header
    width: int
    """Cells per row. It differs from the header's when only one of them ends in a delimiter."""
    mark: DecimalMark | None

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        numbers = self.header.layout.numbers
        return {f: pa.float64() if f in numbers else pa.string() for f in self.header.positions}


def dialect_of(header: Header, lines: Sequence[str], name: str) -> Dialect:
    """How the rows are written, judged by the first `lines` below the header."""
    rows = [
        cells for line in lines if line.strip() and (cells := split_line(line, header.delimiter))
    ]
    width = len(header.cells)
    if rows and all(len(cells) == len(rows[0]) for cells in rows):
        shorter = min(width, len(rows[0]))
        if not "".join(cell for cells in (header.cells, *rows) for cell in cells[shorter:]).strip():
            width = len(rows[0])
    numbers = _number_cells([cells for cells in rows if len(cells) == width], header)
    # With no comma in any number, there is nothing to decide yet.
    mark = decimal_mark(numbers) if "," in "".join(numbers) else None
    return Dialect(name, header, width, mark)


def parse_block(text: bytes, first_row: int, lines: int, dialect: Dialect) -> Block:
    """Parse `lines` whole lines, of which the first is line `first_row` of the file."""
    try:
        cells = _parse_clean(text, dialect)
        # An open quote swallows the next line without an error; blank lines shift the numbers.
        if cells.num_rows == lines:
            return Block(cells, np.arange(first_row, first_row + lines))
    except pa.ArrowInvalid:
        pass
    return _parse_carefully(decode_narrow(text), first_row, dialect)


def _parse_clean(text: bytes, dialect: Dialect) -> pa.Table:
    names = [str(position) for position in range(dialect.width)]
    for name, position in dialect.header.positions.items():
        names[position] = name
    cells = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
        pyarrow.csv.ParseOptions(delimiter=dialect.header.delimiter),
        pyarrow.csv.ConvertOptions(
            column_types=dialect.types,
            include_columns=list(dialect.types),
            null_values=list(MISSING),
            strings_can_be_null=True,
            decimal_point=dialect.mark or ".",
        ),
    )
    if dialect.mark == "," and START in dialect.types:
        starts = [plain_number(cell or "", ",") for cell in cells[START].to_pylist()]
        return cells.drop_columns(START).append_column(START, pa.array(starts, pa.string()))
    return cells


def _parse_carefully(text: str, first_row: int, dialect: Dialect) -> Block:
    faults: dict[str, list[int]] = defaultdict(list)
    numbers, records = [], []
    for offset, cells in _records(text.split("\n")[:-1], dialect):
        if cells is None:
            faults["ragged_rows"].append(first_row + offset)
        else:
            numbers.append(first_row + offset)
            records.append(cells)

    mark = dialect.mark or _mark_of(records, numbers, dialect)
    columns: dict[str, list[str | float | None]] = {}
    for name, position in dialect.header.positions.items():
        column = columns[name] = []
        for row, cells in zip(numbers, records, strict=True):
            value, fault = _value(cells[position], name, mark, dialect)
            column.append(value)
            if fault:
                faults[fault].append(row)
    table = pa.table(columns, schema=pa.schema(dialect.types))
    return Block(table, np.array(numbers, np.int64), {k: sorted(set(v)) for k, v in faults.items()})


def _records(lines: list[str], dialect: Dialect) -> Iterator[tuple[int, list[str] | None]]:
    """Each row's offset and cells, None if it is ragged. Blank lines and headers are no rows."""
    header, offset = dialect.header, 0
    while offset < len(lines):
        cells, used = split_line(lines[offset].rstrip("\r"), header.delimiter), 1
        if cells is None:
            cells, used = _spanning_lines(lines[offset : offset + _LINES_PER_CELL], dialect)
        if cells is None:
            yield offset, None
        elif "".join(cells).strip(" \t\x1a") and not _repeats_header(cells, header):
            yield offset, cells if len(cells) in (dialect.width, len(header.cells)) else None
        offset += used


def _repeats_header(cells: list[str], header: Header) -> bool:
    return tuple(cells[1:]) == header.cells[1:]  # The first cell may carry a byte-order mark.


def _spanning_lines(lines: list[str], dialect: Dialect) -> tuple[list[str] | None, int]:
    """A row whose quote closes on a later line, as in a note. A cut row never fits like that."""
    for used in range(2, len(lines) + 1):
        alone = split_line(lines[used - 1], dialect.header.delimiter)
        if alone is not None and len(alone) == dialect.width:
            break
        cells = split_line("\n".join(lines[:used]).rstrip("\r"), dialect.header.delimiter)
        if cells is not None:
            spans_ours = any(
                "\n" in cells[p] for p in dialect.header.positions.values() if p < len(cells)
            )
            return (cells, used) if len(cells) == dialect.width and not spans_ours else (None, 1)
    return None, 1


def _number_cells(records: Sequence[Sequence[str]], header: Header) -> list[str]:
    numeric = [p for f, p in header.positions.items() if f in header.layout.numbers or f == START]
    return [cells[position] for cells in records for position in numeric]


def _mark_of(records: list[list[str]], numbers: list[int], dialect: Dialect) -> DecimalMark:
    cells = _number_cells(records, dialect.header)
    if "," not in "".join(cells):
        return "."
    if mark := decimal_mark(cells):
        return mark
    for row, record in zip(numbers, records, strict=True):
        for cell in _number_cells([record], dialect.header):
            if "," in cell and plain_number(cell, ",") and plain_number(cell, "."):
                raise InputError("read.ambiguous_number", file=dialect.name, row=row, value=cell)
    return "."


def _value(
    cell: str, name: str, mark: DecimalMark, dialect: Dialect
) -> tuple[str | float | None, str | None]:
    """One cell's value, and its fault if it has one."""
    if name != START and name not in dialect.header.layout.numbers:
        if cell.strip() in MISSING:
            return None, None
        return cell, "unreadable_text" if "\ufffd" in cell else None
    if is_missing(cell):
        return None, None
    cell = bare(cell)
    plain = plain_number(cell.removesuffix("%"), mark)
    if plain is None or not math.isfinite(float(plain)):
        return None, "unreadable_numbers"
    if name == START:
        return plain, None
    return float(plain) / (100 if cell.endswith("%") and name.endswith("_ratio") else 1), None
