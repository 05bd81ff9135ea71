"""The record of a stored run: its captures as they were when its results were made.

It lies beside the run's digests. It describes a capture whose files have since got worse, and it
lets a lost registry be rebuilt.
"""

import contextlib
import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ascend_assets.captures.capture import Capture, CaptureFiles, CaptureInfo, Producer, Run
from ascend_assets.core.errors import InputError
from ascend_assets.core.files import write_file
from ascend_assets.core.safe_names import storable_text
from ascend_assets.profiling.health.tables import CAPTURES
from ascend_assets.store import codec
from ascend_assets.store.digests import move_digests
from ascend_assets.store.folders import Store
from ascend_assets.store.input_tables import move_inputs
from ascend_assets.store.manifest import read_manifest
from ascend_assets.store.tables import read_table

RECORD_FILE = "run.json.gz"
_GZIP = 31
_PLAIN_FACTS = (
    *("rank", "host", "world_size", "parallelism", "chip"),
    *("framework_version", "cann_version", "level", "metrics"),
)


@dataclass(frozen=True)
class RunRecord:
    run: Run
    root: str
    root_path: Path
    job_folder: str
    """The job's name within its root. `run.job` may have the root's name before it."""
    fingerprint: str
    kernels: dict[str, int] = field(default_factory=dict)
    """How many were read of each capture."""
    filter: dict[str, Any] = field(default_factory=dict)


def save_record(store: Store, record: RunRecord) -> None:
    content = zlib.compress(codec.encode(record), level=1, wbits=_GZIP)
    write_file(_record_file(store, record.run.name), content)


def _record_file(store: Store, key: str) -> Path:
    """A forgotten run keeps its record in its tombstone, so a rebuilt registry still knows it."""
    tombstone = store.tombstone(key)
    return tombstone if tombstone.exists() else store.digest_folder(key) / RECORD_FILE


def load_record(store: Store, key: str) -> RunRecord | None:
    """If the record is missing or damaged, the run's `captures` table gives most of it."""
    with contextlib.suppress(OSError, zlib.error):
        content = _record_file(store, key).read_bytes()
        return codec.decode(RunRecord, zlib.decompress(content, _GZIP))
    with contextlib.suppress(InputError):
        return _record_from_table(store, key)
    return None


def transfer_captures(store: Store, source: str, target: str, names: Mapping[str, str]) -> None:
    """Move the digests and descriptions of captures to another run, or only to new names.

    `names` leads from old name to new. Where the target has a reading too, the fuller one stays.
    """
    move_digests(store.digest_folder(source), store.digest_folder(target), names)
    move_inputs(store.digest_folder(source), store.digest_folder(target), names)
    old = load_record(store, source)
    if old is None or (source == target and all(name == new for name, new in names.items())):
        return
    moving = [capture for capture in old.run.captures if capture.name in names]
    rest = _with_captures(old, [c for c in old.run.captures if c.name not in names], {})
    record = rest if source == target else load_record(store, target)
    record = record or replace(old, run=Run(old.run.job, target, ()), fingerprint="", kernels={})
    kernels = {names[capture.name]: old.kernels.get(capture.name, 0) for capture in moving}
    fuller = {name: n for name, n in kernels.items() if n > record.kernels.get(name, -1)}
    captures = [c for c in record.run.captures if c.name not in fuller]
    captures += [renamed(c, names) for c in moving if names[c.name] in fuller]
    save_record(store, _with_captures(record, captures, fuller))
    if source != target:
        save_record(store, rest)


def _with_captures(record: RunRecord, captures: list[Capture], more: dict[str, int]) -> RunRecord:
    known = record.kernels | more
    kernels = {capture.name: known.get(capture.name, 0) for capture in captures}
    return replace(record, run=replace(record.run, captures=tuple(captures)), kernels=kernels)


def renamed(capture: Capture, names: Mapping[str, str]) -> Capture:
    original = capture.copy_of and names.get(capture.copy_of, capture.copy_of)
    return replace(capture, name=names.get(capture.name, capture.name), copy_of=original)


def kernels_by_capture(captures: pd.DataFrame) -> dict[str, int]:
    counts = captures.groupby("capture")["kernels"].sum()
    return {str(name): int(count) for name, count in counts.items()}


def _record_from_table(store: Store, key: str) -> RunRecord | None:
    folder = store.run_folder(key)
    manifest, table = read_manifest(folder), read_table(folder, CAPTURES)
    if manifest is None or table.empty:
        return None
    # The manifest has the folder that holds all captures, and their names begin below the root.
    path, shared = Path(manifest.path), Path(os.path.commonpath(list(table["capture"]))).parts
    ends = (n for n in range(len(shared), 0, -1) if path.parts[-n:] == shared[:n])
    root = Path(*path.parts[: len(path.parts) - next(ends, 0)])
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    captures = {row["capture"]: _capture_from_row(row, root) for row in rows}
    run = Run(manifest.job, key, tuple(captures.values()))
    name = storable_text(root.name)
    job_folder = manifest.job.removeprefix(f"{name}/")
    kernels = kernels_by_capture(table)
    return RunRecord(run, name, root, job_folder, manifest.fingerprint, kernels, manifest.filter)


def _capture_from_row(row: dict[Any, Any], root: Path) -> Capture:
    info = CaptureInfo(
        **{name: row[name] for name in _PLAIN_FACTS},
        devices=() if row["device"] is None else (row["device"],),
        started_ns=row["started_at"] and row["started_at"].value,
        environment=json.loads(row["environment"] or "{}"),
    )
    path = root / row["capture"]
    files = CaptureFiles(kernels=(path / row["source_file"],) if row["source_file"] else ())
    producer: Producer = row["framework"] or "unknown"
    return Capture(row["capture"], path, producer, row["state"], files, info, "", modified=0)
