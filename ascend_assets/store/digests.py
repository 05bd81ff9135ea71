"""Digests on disk: one Arrow IPC file for each capture and filter.

The file has one row. Each part of the digest is a column that holds its rows as a list, and the
rest is JSON in the schema's metadata.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from ascend_assets.files import write_file
from ascend_assets.model.capture import Capture
from ascend_assets.model.digest import DIGEST_VERSION, SCHEMAS, CaptureDigest
from ascend_assets.model.names import short_hash
from ascend_assets.model.options import Filter
from ascend_assets.store.codec import known_fields, problems_from, to_json

_NOTES = b"ascend_assets"
_WRITING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_READING = pa.ipc.IpcReadOptions(use_threads=False)


@dataclass(frozen=True)
class StoredDigest:
    digest: CaptureDigest
    current: bool
    """Made from the capture's present files, by the present readers."""


def save_digest(folder: Path, capture: Capture, row_filter: Filter, digest: CaptureDigest) -> None:
    columns = {
        name: pa.ListArray.from_arrays([0, len(part)], part.to_struct_array().combine_chunks())
        for name, part in digest.parts.items()
    }
    notes = {
        "capture": capture.name,
        "fingerprint": capture.fingerprint,
        "version": DIGEST_VERSION,
        "filter": row_filter,
        "digest": replace(digest, parts={}),
    }
    table = pa.table(columns, metadata={_NOTES: to_json(notes)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema, options=_WRITING) as writer:
        writer.write_table(table)
    write_file(_file(folder, capture, row_filter), sink.getvalue().to_pybytes())


def load_digest(folder: Path, capture: Capture, row_filter: Filter) -> StoredDigest | None:
    """None if there is none, or if it is damaged: the capture is then read again."""
    try:
        content = _file(folder, capture, row_filter).read_bytes()
        table = pa.ipc.open_file(pa.py_buffer(content), options=_READING).read_all()
        notes = json.loads(table.schema.metadata[_NOTES])
        parts = {name: _part(name, table[name]) for name in table.column_names if name in SCHEMAS}
    except (OSError, ValueError, pa.ArrowException):
        return None
    stored = known_fields(CaptureDigest, notes["digest"])
    stored.update(parts=parts, problems=problems_from(stored["problems"]))
    current = (notes["fingerprint"], notes["version"]) == (capture.fingerprint, DIGEST_VERSION)
    return StoredDigest(CaptureDigest(**stored), current)


def has_digest(folder: Path, capture: Capture, row_filter: Filter) -> bool:
    return _file(folder, capture, row_filter).is_file()


def _file(folder: Path, capture: Capture, row_filter: Filter) -> Path:
    name = short_hash(to_json([capture.name, str(row_filter)]))
    return folder / f"{name}.arrow"


def _part(name: str, column: pa.ChunkedArray) -> pa.Table:
    """With today's columns: one that was added since is empty."""
    part, schema = pa.Table.from_struct_array(column.chunk(0).values), SCHEMAS[name]
    if part.schema.equals(schema):
        return part
    columns = [
        part[field.name] if field.name in part.column_names else pa.nulls(len(part), field.type)
        for field in schema
    ]
    return pa.table(columns, names=schema.names).cast(schema)
