"""Supplementary tables on disk: one Parquet file for each capture and table, beside the digests."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ascend_assets.captures.inputs.read import InputTables, conformed
from ascend_assets.captures.inputs.registry import InputTable
from ascend_assets.core.files import write_file
from ascend_assets.core.messages import Problem
from ascend_assets.core.safe_names import short_hash
from ascend_assets.store.codec import decode, encode
from ascend_assets.store.digests import move_file
from ascend_assets.store.host_timelines import TIMELINE_SUFFIX
from ascend_assets.store.rows import DAMAGE

_METADATA = b"ascend_assets"
_SUFFIX = ".supplement"


class StoredInput(NamedTuple):
    fingerprint: str
    content: InputTables


def save_input(folder: Path, capture: str, table: InputTable, stored: StoredInput) -> None:
    rows = stored.content.parts.get(table.name, table.schema.empty_table())
    metadata = {_METADATA: encode([stored.fingerprint, stored.content.problems])}
    sink = pa.BufferOutputStream()
    pq.write_table(
        rows.replace_schema_metadata(metadata), sink, compression="zstd", write_page_checksum=True
    )
    write_file(_file(folder, capture, table), sink.getvalue().to_pybytes())


def load_input(folder: Path, capture: str, table: InputTable) -> StoredInput | None:
    """With today's columns. None if there is no file, or if it is damaged."""
    try:
        content = pa.BufferReader(_file(folder, capture, table).read_bytes())
        rows = pq.ParquetFile(content, page_checksum_verification=True).read()
        fingerprint, problems = decode(tuple[str, list[Problem]], rows.schema.metadata[_METADATA])
        parts = {table.name: conformed(rows, table.schema)} if len(rows) else {}
        return StoredInput(fingerprint, InputTables(parts, problems))
    except DAMAGE:
        return None


def move_inputs(source: Path, target: Path, names: Mapping[str, str]) -> None:
    """Follow captures to their new names, or to another run. A file that is there already stays.

    Their host timelines move too.
    """
    new_stems = {short_hash(old): short_hash(new) for old, new in names.items()}
    for file in [*source.glob(f"*{_SUFFIX}"), *source.glob(f"*{TIMELINE_SUFFIX}")]:
        stem, _, rest = file.name.partition(".")
        if stem in new_stems and not (moved := target / f"{new_stems[stem]}.{rest}").exists():
            move_file(file, moved)


def _file(folder: Path, capture: str, table: InputTable) -> Path:
    return folder / f"{short_hash(capture)}.{table.name}{_SUFFIX}"
