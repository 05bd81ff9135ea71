"""Streaming a table file in blocks of whole lines, which threads can parse side by side."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ascend_assets.core.errors import InputError
from ascend_assets.core.limits import check_limit, limit
from ascend_assets.core.messages import Message
from ascend_assets.formats.bad_rows import BadRows
from ascend_assets.formats.containers import CHUNK_BYTES, CutShortError, text_chunks
from ascend_assets.formats.csv_blocks import LINES_PER_CELL, Block, Dialect, dialect_of, parse_block
from ascend_assets.formats.encoding import decode_narrow
from ascend_assets.formats.header import HEADER_LINES, TableLayout, find_header

_SAMPLE_LINES = 20
_NEWLINE = ord("\n")
_CONTENT = re.compile(rb"[^ \t\r\n\xef\xbb\xbf]")


@dataclass(frozen=True)
class TableFile:
    dialect: Dialect
    blocks: Iterator[Callable[[], Block]]
    """Call each one, in any thread, to parse its lines."""

    @property
    def layout(self) -> TableLayout:
        return self.dialect.header.layout

    def parsed(self, faults: BadRows) -> Iterator[Block]:
        """The blocks, parsed here and in order. Their bad rows are added to `faults`."""
        for parse in self.blocks:
            block = parse()
            faults.add(block.faults)
            yield block


def open_table(
    path: Path,
    name: str,
    layouts: Sequence[TableLayout],
    *,
    sheet: str | None = None,
    chunk_bytes: int = CHUNK_BYTES,
    on_bytes: Callable[[int], None] | None = None,
) -> TableFile:
    """Open a table of one of `layouts`, or raise `InputError`. Messages call the file `name`."""
    pieces = _whole_lines(text_chunks(path, name, layouts, sheet, chunk_bytes), name)
    first, ending = next(pieces, (b"", None))
    if not _CONTENT.search(first):
        if ending == "broken_off":
            raise InputError("read.cut_gzip", file=name)
        raise InputError(Message("read.empty", {"file": name}, "no_table"))

    raw_lines = _first_lines(first, 1 + _SAMPLE_LINES)
    try:
        header = find_header(_decoded(raw_lines[:1]), layouts, name)
    except InputError:
        raw_lines = _first_lines(first, HEADER_LINES + _SAMPLE_LINES)
        header = find_header(_decoded(raw_lines), layouts, name)
    sample = _decoded(raw_lines[header.line : header.line + _SAMPLE_LINES])
    dialect = dialect_of(header, sample, name)
    body = first[sum(map(len, raw_lines[: header.line])) :]
    return TableFile(dialect, _blocks(itertools.chain([(body, ending)], pieces), dialect, on_bytes))


def _first_lines(text: bytes, count: int) -> list[bytes]:
    lines: list[bytes] = []
    start = 0
    while len(lines) < count and (end := text.find(b"\n", start) + 1):
        lines.append(text[start:end])
        start = end
    return lines


def _decoded(lines: Sequence[bytes]) -> list[str]:
    return [decode_narrow(line).rstrip("\r\n").removeprefix("\ufeff") for line in lines]


def _whole_lines(chunks: Iterator[bytes], name: str) -> Iterator[tuple[bytes, str | None]]:
    """Pieces that end with a newline. The last comes with a fault if the file did not end so."""
    held, rest, ending = b"", b"", None
    try:
        for chunk in chunks:
            text = rest + chunk
            _check_line_lengths(text, name)
            end = _end_of_rows(text)
            if end and held:
                yield held, None
            held, rest = text[:end] or held, text[end:]
    except CutShortError:
        rest, ending = rest[: rest.rfind(b"\n") + 1], "broken_off"
    end = rest.rfind(b"\n") + 1  # A quote that never closed may have kept whole lines back.
    held, rest = held + rest[:end], rest[end:]
    if rest.strip(b" \t\r\x1a"):
        held, ending = held + rest + b"\n", "no_final_newline"
    yield held, ending


def _end_of_rows(text: bytes) -> int:
    """Just after the last line break that is not inside a quoted cell."""
    end = start = text.rfind(b"\n") + 1
    for _ in range(LINES_PER_CELL):
        line_end, start = start, text.rfind(b"\n", 0, max(start - 1, 0)) + 1
        if text.count(b'"', start, line_end) % 2:
            # This line opens a cell or closes one. Counting all quotes is slow, but rarely needed.
            return start if text.count(b'"', 0, end) % 2 else end
    return end


def _check_line_lengths(text: bytes, name: str) -> None:
    # A line that is over the limit must cross one of these offsets.
    for offset in range(limit("line_bytes"), len(text), limit("line_bytes")):
        end = text.find(b"\n", offset)
        length = (len(text) if end < 0 else end) - text.rfind(b"\n", 0, offset) - 1
        check_limit("line_bytes", length, name)


def _blocks(
    pieces: Iterator[tuple[bytes, str | None]],
    dialect: Dialect,
    on_bytes: Callable[[int], None] | None,
) -> Iterator[Callable[[], Block]]:
    row = dialect.header.line + 1
    for text, ending in pieces:
        lines = int(np.count_nonzero(np.frombuffer(text, np.uint8) == _NEWLINE))
        yield partial(_parse, text, row, lines, dialect, ending)
        row += lines
        if on_bytes:
            on_bytes(len(text))


def _parse(text: bytes, first_row: int, lines: int, dialect: Dialect, ending: str | None) -> Block:
    last_row = first_row + lines - 1
    if ending is None:
        return parse_block(text, first_row, lines, dialect)
    last_line = text[text.rfind(b"\n", 0, -1) + 1 :]
    if ending == "no_final_newline" and last_line.count(b'"') % 2:
        # pyarrow would close the quote for us, and take a cut last cell for a whole one.
        block = parse_block(text[: -len(last_line)], first_row, lines - 1, dialect)
        return replace(block, faults={**block.faults, "cut_off": [last_row]})

    block = parse_block(text, first_row, lines, dialect)
    faults = dict(block.faults)
    if ending == "broken_off":
        faults["cut_off"] = [last_row + 1]
    elif last_row in faults.get("ragged_rows", ()):
        faults |= {"ragged_rows": faults["ragged_rows"][:-1], "cut_off": [last_row]}
    else:
        faults[ending] = [last_row]
    return replace(block, faults={fault: rows for fault, rows in faults.items() if rows})
