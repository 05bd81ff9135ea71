"""Parsing a block of lines: with pyarrow when it is clean, else line by line, naming each fault."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ascend_assets.core.errors import InputError
from ascend_assets.formats.delimited import split_line
from ascend_assets.formats.encoding import decode_narrow
from ascend_assets.formats.header import Header
from ascend_assets.formats.numbers import (
    MISSING,
    DecimalMark,
    bare,
    decimal_marks,
    is_missing,
    possible_values,
)

START = "start"
"""A number that is read as text, because a float cannot hold all of its digits."""
LINES_PER_CELL = 50
# pyarrow passes over a piece once for each column, so the piece should fit in the CPU's cache.
_PIECE_BYTES = 512 << 10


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
    marks: Mapping[str, set[DecimalMark]]
    """What each number column's first rows show of its decimal mark. Empty if none has a comma."""

    @cached_property
    def only_mark(self) -> DecimalMark | None:
        """None if the columns differ, as when only some were edited."""
        marks = {mark for name, its in self.marks.items() if name != START for mark in its}
        return None if len(marks) > 1 else next(iter(marks), ".")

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
    return Dialect(name, header, width, _marks([row for row in rows if len(row) == width], header))


def parse_block(text: bytes, first_row: int, lines: int, dialect: Dialect) -> Block:
    """Parse `lines` whole lines, of which the first is line `first_row` of the file."""
    if dialect.only_mark:
        with contextlib.suppress(pa.ArrowInvalid):
            cells = _parse_clean(text, dialect)
            # An open quote swallows the next line without an error; blank lines shift the numbers.
            if cells.num_rows == lines:
                return Block(cells, np.arange(first_row, first_row + lines))
    return _parse_carefully(decode_narrow(text), first_row, dialect)


def _parse_clean(text: bytes, dialect: Dialect) -> pa.Table:
    names = [str(position) for position in range(dialect.width)]
    for name, position in dialect.header.positions.items():
        names[position] = name
    cells = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=_PIECE_BYTES),
        pyarrow.csv.ParseOptions(delimiter=dialect.header.delimiter),
        pyarrow.csv.ConvertOptions(
            column_types=dialect.types,
            include_columns=list(dialect.types),
            null_values=list(MISSING),
            strings_can_be_null=True,
            decimal_point=dialect.only_mark,
            check_utf8=not text.isascii(),
        ),
    )
    return cells.combine_chunks()


def _parse_carefully(text: str, first_row: int, dialect: Dialect) -> Block:
    faults: dict[str, list[int]] = defaultdict(list)
    numbers, records = [], []
    for offset, cells in _records(text.split("\n")[:-1], dialect):
        if cells is None:
            faults["ragged_rows"].append(first_row + offset)
        else:
            numbers.append(first_row + offset)
            records.append(cells)

    marks = _marks(records, dialect.header)
    columns: dict[str, list[str | float | None]] = {}
    for name, position in dialect.header.positions.items():
        column = columns[name] = []
        possible = _possible_marks(name, marks, dialect.marks)
        for row, cells in zip(numbers, records, strict=True):
            value, fault = _value(cells[position], name, possible, row, dialect)
            column.append(value)
            if fault:
                faults[fault].append(row)
    table = pa.table(columns, schema=pa.schema(dialect.types))
    return Block(table, np.array(numbers, np.int64), {k: sorted(set(v)) for k, v in faults.items()})


def _records(lines: list[str], dialect: Dialect) -> Iterator[tuple[int, list[str] | None]]:
    """Each row's offset and cells, None if it is ragged. Rules and headers are no rows."""
    header, offset = dialect.header, 0
    while offset < len(lines):
        cells, used = split_line(lines[offset].rstrip("\r"), header.delimiter), 1
        if cells is None:
            cells, used = _spanning_lines(lines[offset : offset + LINES_PER_CELL], dialect)
        if cells is None or "\0" in lines[offset]:  # A crash leaves zeros where rows were to go.
            yield offset, None
        elif any(map(str.isalnum, "".join(cells))) and not _repeats_header(cells, header):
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
            joined = [" ".join(cell.splitlines()) for cell in cells]
            return (joined, used) if len(cells) == dialect.width else (None, 1)
    return None, 1


def _is_number(name: str, header: Header) -> bool:
    return name == START or name in header.layout.numbers


def _marks(records: Sequence[Sequence[str]], header: Header) -> dict[str, set[DecimalMark]]:
    columns = {
        name: [cells[position] for cells in records]
        for name, position in header.positions.items()
        if _is_number(name, header)
    }
    texts = {name: "".join(cells) for name, cells in columns.items()}
    if not any("," in text for text in texts.values()):
        return {}
    marks = {name: decimal_marks(cells) for name, cells in columns.items()}
    decimal_commas = any("," in its for its in marks.values())
    for name, text in texts.items():
        # Points alone are the vendor's own, except in a count among decimal commas.
        if "." in text and "," not in text and (name.endswith("_us") or not decimal_commas):
            marks[name] = {"."}
    return marks


def _possible_marks(name: str, *evidence: Mapping[str, set[DecimalMark]]) -> set[DecimalMark]:
    """A column's own cells decide. Failing that, the other columns do, where they safely can."""
    if not any(evidence):
        return {"."}
    if own := {mark for marks in evidence for mark in marks.get(name, ())}:
        return own
    others = {mark for marks in evidence for its in marks.values() for mark in its}
    # The vendor's times have three decimals, so 53,741 among decimal points may still be one.
    if len(others) == 1 and ("," in others or not name.endswith("_us")):
        return others
    return {".", ","}


def _value(
    cell: str, name: str, marks: set[DecimalMark], row: int, dialect: Dialect
) -> tuple[str | float | None, str | None]:
    """One cell's value, and its fault if it has one."""
    if not _is_number(name, dialect.header):
        if cell.strip() in MISSING:
            return None, None
        return cell, "unreadable_text" if "\ufffd" in cell else None
    if is_missing(cell):
        return None, None
    cell = bare(cell)
    plain, *others = possible_values(cell.removesuffix("%"), marks) or {"nan"}
    if others:
        raise InputError("read.ambiguous_number", file=dialect.name, row=row, value=cell)
    if not math.isfinite(float(plain)):
        return None, "unreadable_ids" if name in ("step", "device") else "unreadable_numbers"
    if name == START:
        return plain, None
    return float(plain) / (100 if cell.endswith("%") and name.endswith("_ratio") else 1), None
