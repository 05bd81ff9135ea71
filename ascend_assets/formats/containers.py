"""Whatever holds a table (text, gzip, a workbook, JSON), as a stream of delimited text."""

import codecs
import gzip
import io
import itertools
import os
import warnings
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ascend_assets.core.errors import InputError, cannot_read
from ascend_assets.core.limits import check_limit
from ascend_assets.formats.delimited import as_delimited, filled_width
from ascend_assets.formats.encoding import decode, wide_encoding
from ascend_assets.formats.header import HEADER_LINES, TableLayout, find_header
from ascend_assets.formats.json_file import parse_json

if TYPE_CHECKING:
    from openpyxl import Workbook

CHUNK_BYTES = 4 << 20
_GZIP, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# openpyxl has no error of its own for a damaged part; XML errors are SyntaxErrors.
_BAD_WORKBOOK = (zipfile.BadZipFile, zlib.error, LookupError, ValueError, TypeError, SyntaxError)

Chunks = Generator[bytes, None, None]


class CutShortError(Exception):
    """A compressed stream broke off. What came before it is good."""


def text_chunks(
    path: Path,
    name: str,
    layouts: Sequence[TableLayout],
    sheet: str | None = None,
    size: int = CHUNK_BYTES,
) -> Chunks:
    """The table as UTF-8 or GB18030 text. In a workbook: `sheet`, else the one that fits."""
    try:
        with path.open("rb") as file:
            check_limit("table_bytes", path.stat().st_size, name)
            magic = file.read(4)
            file.seek(0)
            if magic == _OLD_EXCEL:
                raise InputError("read.old_workbook", file=name)
            if magic == _ZIP:
                yield from _workbook_chunks(path, name, layouts, sheet)
            elif magic.startswith(_GZIP):
                yield from _as_text(_unzipped(file, name, size), name)
            else:
                yield from _as_text(iter(lambda: _read_lines(file, size), b""), name)
    except OSError as error:
        raise cannot_read(name, error) from None


def is_plain_text(path: Path) -> bool:
    """Whether the file's bytes are the table's own, so that its end can be read directly."""
    with path.open("rb") as file:
        head = file.read(512)
    return not (head.startswith((_GZIP, _ZIP)) or wide_encoding(head) or _is_json(head))


def _read_lines(file: io.BufferedReader, size: int) -> bytes:
    """`size` bytes and the rest of their last line, so that nobody has to copy them to mend it."""
    start = file.tell()
    if os.fstat(file.fileno()).st_size <= start + size:
        return file.read()  # `read(size)` would allocate all of `size` for a small file.
    file.seek(start + size)
    rest = len(file.readline(size))
    file.seek(start)
    return file.read(size + rest)


def _unzipped(file: io.BufferedReader, name: str, size: int) -> Iterator[bytes]:
    stream, chunk, total = gzip.GzipFile(fileobj=file), bytearray(), 0
    try:
        # In small reads, so that a stream that breaks off still gives all that came before.
        while piece := stream.read1(1 << 16):
            chunk += piece
            if len(chunk) >= size:
                total += len(chunk)
                check_limit("unpacked_bytes", total, name)
                yield bytes(chunk)
                chunk.clear()
    except EOFError:
        yield bytes(chunk)
        raise CutShortError from None
    except (zlib.error, gzip.BadGzipFile) as error:
        raise InputError("read.bad_gzip", file=name, cause=str(error)) from None
    yield bytes(chunk)


def _as_text(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    first = next(chunks, b"")
    chunks = itertools.chain([first], chunks)
    if _is_json(first):
        yield from as_delimited(_json_rows(chunks, name))
        return
    if encoding := wide_encoding(first):
        decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
        chunks = (decoder.decode(chunk).encode() for chunk in chunks)
    old_mac_line_ends = b"\n" not in first and b"\r" in first
    for chunk in chunks:
        yield chunk.replace(b"\r", b"\n") if old_mac_line_ends else chunk


def _is_json(head: bytes) -> bool:
    start = "".join(decode(head[:256]).split())
    return start.startswith(("[{", '{"', "[]", "[[")) or start == "{}"


def _json_rows(chunks: Iterable[bytes], name: str) -> Iterator[Sequence[Any]]:
    """msprof's `--summary-format=json`: one object per row, keyed by the CSV's headers."""
    content = bytearray()
    for chunk in chunks:
        content += chunk
        check_limit("json_bytes", len(content), name)
    records = parse_json(bytes(content), name)
    if isinstance(records, dict):
        lists = [value for value in records.values() if isinstance(value, list)]
        records = lists[0] if len(lists) == 1 else None
    if not isinstance(records, list) or not all(isinstance(row, dict) for row in records):
        raise InputError("read.not_records", file=name)
    headers = list(dict.fromkeys(key for row in records for key in row))
    check_limit("columns", len(headers), name)
    if records:
        yield headers
    for row in records:
        yield [row.get(key) for key in headers]


def sheet_names(path: Path, name: str) -> list[str]:
    """A workbook's sheets; none for any other file."""
    if not zipfile.is_zipfile(path):
        return []
    with _open_workbook(path, name) as book:
        return [sheet.title for sheet in book.worksheets]


def _workbook_chunks(
    path: Path, name: str, layouts: Sequence[TableLayout], wanted: str | None
) -> Iterator[bytes]:
    """The sheet `wanted`, else the one that fits, as delimited text."""
    with _open_workbook(path, name) as book:
        sheets: list[Any] = [each for each in book.worksheets if wanted in (None, each.title)]
        for sheet in sheets:
            sheet.reset_dimensions()  # Some writers state a wrong size, which would drop rows.
        fitting: list[Any] = []
        for layout in layouts:
            fitting = fitting or [sheet for sheet in sheets if _fits(sheet, layout, name)]
        if len(fitting) > 1:
            titles = ", ".join(sheet.title for sheet in fitting)
            raise InputError("read.several_sheets", file=name, sheets=titles)
        for sheet in (fitting or sheets)[:1]:
            yield from as_delimited(_sheet_rows(sheet))


@contextmanager
def _open_workbook(path: Path, name: str) -> Iterator["Workbook"]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_limit("workbook_bytes", sum(m.file_size for m in archive.infolist()), name)
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            yield book
    except _BAD_WORKBOOK as error:
        raise InputError("read.bad_workbook", file=name, cause=str(error)) from None


def _fits(sheet: Any, layout: TableLayout, name: str) -> bool:
    head = b"".join(as_delimited(itertools.islice(_sheet_rows(sheet), HEADER_LINES)))
    try:
        find_header(head.decode().split("\n"), [layout], name)
    except InputError:
        return False
    return True


def _sheet_rows(sheet: Any) -> Iterator[Sequence[Any]]:
    """Rows of one width. A sheet leaves out empty cells at the end, unless they are formatted."""
    head = itertools.islice(sheet.iter_rows(values_only=True), HEADER_LINES)
    width = max(map(filled_width, head), default=0)
    return sheet.iter_rows(values_only=True, max_col=width) if width else iter(())
