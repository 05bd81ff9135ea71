"""Kernel rows on disk: one Parquet file for each capture.

The columns are `ROW_COLUMNS`. The footer has the rest, compressed: the texts that the rows' ids
stand for, the problems, and the capture's small tables.
"""

import base64
import io
import zlib
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ascend_assets.captures.capture import Capture
from ascend_assets.captures.inputs.read import InputTables, conformed
from ascend_assets.captures.inputs.registry import PRIMARY_TABLES
from ascend_assets.captures.rows.column_store import ColumnStore
from ascend_assets.captures.rows.kernel_rows import PARSER_VERSION, ROW_COLUMNS, KernelRows, RowsOf
from ascend_assets.captures.rows.parse_capture import ParsedCapture
from ascend_assets.core.messages import Problem
from ascend_assets.core.safe_names import short_hash
from ascend_assets.profiling.digest.parallel import to_stream
from ascend_assets.store.codec import decode, encode

DAMAGE = (OSError, ValueError, KeyError, TypeError, zlib.error, pa.ArrowException)
"""What reading a damaged stored file may raise."""

_FOOTER = b"ascend_assets"
_LARGEST_FOOTER = 2**31 - 1
_RISING_COLUMNS = ("row", "task", "connection", "start_ns", "name")


@dataclass(frozen=True)
class StoredRows:
    parsed: ParsedCapture
    fingerprint: str
    parser_version: int


@dataclass(frozen=True)
class _Footer:
    fingerprint: str
    parser_version: int
    count: int
    columns: list[str]
    rows: dict[str, Any]
    """The fields of `KernelRows`, without its columns and problems."""
    row_problems: tuple[Problem, ...]
    default_device: int
    tables: dict[str, str]
    """Arrow streams, in base 64."""
    table_problems: list[Problem]


def rows_file(folder: Path, capture: str) -> Path:
    return folder / f"{short_hash(capture)}.rows.parquet"


def encode_rows(capture: Capture, parsed: ParsedCapture) -> bytes:
    rows, tables, default_device = parsed
    others = {f.name: getattr(rows, f.name) for f in fields(rows)}
    del others["columns"], others["problems"]
    streams = {name: base64.b64encode(to_stream(t)).decode() for name, t in tables.parts.items()}
    names = rows.columns.names or list(ROW_COLUMNS)
    footer = _Footer(
        *(capture.fingerprint, PARSER_VERSION, len(rows), names, others, rows.problems),
        *(default_device, streams, tables.problems),
    )
    schema = pa.schema({name: pa.from_numpy_dtype(ROW_COLUMNS[name]) for name in names})
    sink = io.BytesIO()
    with pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        use_dictionary=[name for name in names if name not in _RISING_COLUMNS],
        column_encoding=dict.fromkeys(_RISING_COLUMNS, "DELTA_BINARY_PACKED"),
        write_statistics=False,
        write_page_checksum=True,
        store_schema=False,
    ) as writer:
        for batch in rows.batches():
            writer.write_table(pa.table([rows.columns.read(name, batch) for name in names], schema))
        writer.add_key_value_metadata({_FOOTER: base64.b64encode(zlib.compress(encode(footer), 1))})
    return sink.getvalue()


def decode_rows(content: bytes) -> StoredRows:
    """Raises one of `DAMAGE` if the content is damaged."""
    file = pq.ParquetFile(
        pa.BufferReader(content),
        page_checksum_verification=True,
        thrift_string_size_limit=_LARGEST_FOOTER,
    )
    footer = decode(_Footer, zlib.decompress(base64.b64decode(file.metadata.metadata[_FOOTER])))
    columns = ColumnStore(ROW_COLUMNS)
    for group in range(file.num_row_groups):
        table = file.read_row_group(group, use_threads=False)
        columns.append({name: table[name].to_numpy() for name in table.column_names})
    # Page checksums do not cover Parquet's own description of the file.
    if (len(columns), file.schema.names) != (footer.count, footer.columns):
        raise ValueError("rows or columns are missing")
    schemas = {table.name: table.schema for table in PRIMARY_TABLES}
    parts = {
        name: conformed(pa.ipc.open_stream(base64.b64decode(stream)).read_all(), schemas[name])
        for name, stream in footer.tables.items()
    }
    rows = replace(KernelRows(columns, **footer.rows), problems=footer.row_problems)
    parsed = ParsedCapture(rows, InputTables(parts, footer.table_problems), footer.default_device)
    return StoredRows(parsed, footer.fingerprint, footer.parser_version)


def load_rows(folder: Path, capture: str) -> StoredRows | None:
    """None if the capture has no stored rows, or if their file is damaged."""
    try:
        return decode_rows(rows_file(folder, capture).read_bytes())
    except DAMAGE:
        return None


def rows_in(folder: Path) -> RowsOf:
    return lambda capture: stored.parsed.rows if (stored := load_rows(folder, capture)) else None
