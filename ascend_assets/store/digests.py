"""Digests on disk: one Arrow IPC file for each capture and filter.

The file has one row. Each part of the digest is a column that holds its rows as a list, and the
rest is JSON in the schema's metadata.

A digest follows the capture's stored rows. A capture without rows keeps the digests that it has.
"""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from ascend_assets.captures.capture import Capture
from ascend_assets.captures.inputs.read import conformed
from ascend_assets.captures.rows.kernel_rows import PARSER_VERSION
from ascend_assets.core.errors import cannot_write
from ascend_assets.core.files import write_file
from ascend_assets.core.options import FILTER_SETTINGS, Filter
from ascend_assets.core.resources import resource_hash
from ascend_assets.core.safe_names import short_hash
from ascend_assets.profiling.digest.derive import derive_digest
from ascend_assets.profiling.digest.digest import (
    DIGEST_RESOURCES,
    DIGEST_VERSION,
    SCHEMAS,
    CaptureDigest,
)
from ascend_assets.store.checksums import cached_hash
from ascend_assets.store.codec import decode, encode, to_json
from ascend_assets.store.rows import DAMAGE, load_rows, rows_file

_NOTES = b"ascend_assets"
# The checksum is that of the whole file, with this in its own place.
_BLANK_CHECKSUM = b"<checksum of this file.>"
_WRITING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_READING = pa.ipc.IpcReadOptions(use_threads=False)


@dataclass(frozen=True)
class StoredDigest:
    digest: CaptureDigest
    same_files: bool
    same_readers: bool
    rows_hash: str | None = None
    """The hash of the rows file that it is up to date with, if there is one."""

    @property
    def current(self) -> bool:
        return self.same_files and self.same_readers and self.rows_hash is not None


def save_reading(folder: Path, capture: Capture, rows: bytes, unfiltered: CaptureDigest) -> None:
    """The rows come first: after a kill in between, the digest is derived from them."""
    write_file(rows_file(folder, capture.name), rows)
    save_digest(folder, capture, Filter(), unfiltered, hashlib.sha256(rows).hexdigest())


def updated_digest(folder: Path, capture: Capture, row_filter: Filter) -> StoredDigest | None:
    """The digest of the stored rows, derived and stored first if need be. Hold the run's lock."""
    stored = load_digest(folder, capture, row_filter)
    rows_hash = cached_hash(rows_file(folder, capture.name))
    if stored and stored.rows_hash == rows_hash:
        return stored
    if (rows := load_rows(folder, capture.name)) is None:
        return stored and replace(stored, rows_hash=None)
    digest = derive_digest(rows.parsed, row_filter)
    as_parsed = replace(capture, fingerprint=rows.fingerprint)
    save_digest(folder, as_parsed, row_filter, digest, rows_hash, rows.parser_version)
    return load_digest(folder, capture, row_filter)


def save_digest(
    folder: Path,
    capture: Capture,
    row_filter: Filter,
    digest: CaptureDigest,
    rows_hash: str | None = None,
    parser_version: int | None = None,
) -> None:
    columns = {
        name: pa.ListArray.from_arrays([0, len(part)], part.to_struct_array().combine_chunks())
        for name, part in digest.parts.items()
    }
    notes = {
        "capture": capture.name,
        "fingerprint": capture.fingerprint,
        "version": parser_version or PARSER_VERSION,
        "derived_by": _deriver(),
        "rows_hash": rows_hash,
        "filter": row_filter,
        "digest": replace(digest, parts={}),
        "checksum": _BLANK_CHECKSUM.decode(),
    }
    table = pa.table(columns, metadata={_NOTES: encode(notes)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema, options=_WRITING) as writer:
        writer.write_table(table)
    content = sink.getvalue().to_pybytes()
    content = content.replace(_BLANK_CHECKSUM, short_hash(content).encode())
    write_file(_file(folder, capture.name, row_filter), content)


def load_digest(folder: Path, capture: Capture, row_filter: Filter) -> StoredDigest | None:
    """None if there is none, or if it is damaged: the capture is then read again."""
    try:
        reader, notes = _open(_file(folder, capture.name, row_filter))
        table = reader.read_all()
        table.validate(full=True)
        parts = {
            name: conformed(pa.Table.from_struct_array(table[name].chunk(0).values), schema)
            for name, schema in SCHEMAS.items()
            if name in table.column_names
        }
        digest = replace(decode(CaptureDigest, encode(notes["digest"])), parts=parts)
        same = notes["fingerprint"] == capture.fingerprint, notes["version"] == PARSER_VERSION
        rows_hash = notes["rows_hash"] if notes.get("derived_by") == _deriver() else None
    except DAMAGE:
        return None
    return StoredDigest(digest, *same, rows_hash)


def stored_filters(folder: Path) -> set[Filter]:
    """The filters with which the captures of a run have been read."""
    filters = set()
    for file in folder.glob("*.arrow"):
        with contextlib.suppress(*DAMAGE):
            noted = _open(file)[1]["filter"]
            filters.add(Filter(**{name: noted.get(name) for name in FILTER_SETTINGS}))
    return filters


def move_digests(source: Path, target: Path, names: Mapping[str, str]) -> None:
    """Follow captures to their new names, or to another run. Of two readings, the fuller stays."""
    filters = stored_filters(source) | stored_filters(target) | {Filter()} if names else ()
    for old, new in names.items():
        moves = {_file(source, old, each): _file(target, new, each) for each in filters}
        if max(map(_rows_read, moves)) <= max(map(_rows_read, moves.values())):
            continue
        for file, moved in {rows_file(source, old): rows_file(target, new), **moves}.items():
            move_file(file, moved)


def move_file(file: Path, target: Path) -> None:
    """If `file` does not exist, `target` is removed."""
    try:
        target.parent.mkdir(exist_ok=True)
        file.replace(target) if file.exists() else target.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(target, error) from None


def _deriver() -> str:
    return f"{DIGEST_VERSION} {resource_hash(DIGEST_RESOURCES)}"


def _rows_read(file: Path) -> int:
    try:
        return int(_open(file)[1]["digest"]["rows"])
    except DAMAGE:
        return -1


def _open(file: Path) -> tuple[pa.ipc.RecordBatchFileReader, dict[str, Any]]:
    content = file.read_bytes()
    reader = pa.ipc.open_file(pa.py_buffer(content), options=_READING)
    notes = json.loads(reader.schema.metadata[_NOTES])
    checksum = notes.get("checksum")  # The first release wrote none.
    if checksum and short_hash(content.replace(checksum.encode(), _BLANK_CHECKSUM)) != checksum:
        raise ValueError("the checksum differs")
    return reader, notes


def _file(folder: Path, capture: str, row_filter: Filter) -> Path:
    name = short_hash(to_json([capture, str(row_filter)]))
    return folder / f"{name}.arrow"
