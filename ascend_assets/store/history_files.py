"""History's files in the store: accepted baselines, labels, its cache and the last refresh."""

import io
import json
import time
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from ascend_assets.core.errors import InputError, cannot_read
from ascend_assets.core.files import write_file
from ascend_assets.core.table import Column, Table
from ascend_assets.store.checksums import Checksums, checksums, damaged_files
from ascend_assets.store.folders import Store
from ascend_assets.store.json_files import load_json, load_user_json, save_json
from ascend_assets.store.tables import read_table

HISTORY_LOCK = "history"
_CACHE_FILE, _CACHE_INDEX = "history-cache.zip", "index.json"
_ACCEPTED_COLUMNS = Table("runs", (Column("run", "text"), Column("accepted", "bool")))


@dataclass(frozen=True)
class RefreshState:
    """The last refresh through Dagster, with its checks and notifications."""

    state: str = ""
    """Of what it read; empty if it held its notifications back."""
    at: float = 0.0
    problems: list[str] = field(default_factory=list)
    unsent: bool = False
    expires_at: float | None = None
    """When time alone changes a verdict, as when a capture becomes overdue."""


@dataclass(frozen=True)
class Arrivals:
    """Epoch seconds, by the run's key."""

    first_seen: dict[str, float] = field(default_factory=dict)
    waiting_since: dict[str, float] = field(default_factory=dict)
    """For the runs that are waiting to be analysed."""


@dataclass(frozen=True)
class RunLabels:
    from_file: dict[str, str] = field(default_factory=dict)
    from_command: dict[str, str] = field(default_factory=dict)
    """These override the file's. An empty value removes the label."""

    @property
    def merged(self) -> dict[str, str]:
        return {
            name: value for name, value in (self.from_file | self.from_command).items() if value
        }


@dataclass(frozen=True)
class ReportNotes:
    """What history wants the runs' own reports to say."""

    slow_since: dict[str, str] = field(default_factory=dict)
    """For each run that was slower than its baseline: when the slowdown began, in ISO format."""
    kept_current: list[str] = field(default_factory=list)
    """The runs whose reports are made again when that changes."""
    last_runs: list[str] = field(default_factory=list)
    """Each job's last. Its report is also made again when the job's muted findings change."""


@dataclass(frozen=True)
class JobCache:
    """The rows that the last refresh had for each job."""

    hashes: dict[str, str]
    """By job: of all that its rows were computed from."""
    tables: dict[str, pa.Table]


def read_job_cache(store: Store) -> JobCache | None:
    """None if it is missing or damaged. A ZIP file has a checksum for each member."""
    try:
        with zipfile.ZipFile(store.path / _CACHE_FILE) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        index = json.loads(members[_CACHE_INDEX])
        tables = {name: pa.ipc.open_stream(members[name]).read_all() for name in index["tables"]}
        return JobCache(index["hashes"], tables)
    except Exception:  # zipfile raises many kinds of error, and any of them only costs time.
        return None


def save_job_cache(store: Store, cache: JobCache) -> None:
    content, options = io.BytesIO(), pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with zipfile.ZipFile(content, "w") as archive:
        index = {"hashes": cache.hashes, "tables": list(cache.tables)}
        archive.writestr(_CACHE_INDEX, json.dumps(index))
        for name, rows in cache.tables.items():
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, rows.schema, options=options) as stream:
                stream.write_table(rows)
            archive.writestr(name, sink.getvalue().to_pybytes())
    write_file(store.path / _CACHE_FILE, content.getvalue())


def history_folder(store: Store) -> Path:
    return store.results / "history"


def accepted_runs(store: Store) -> set[str]:
    """If the file is damaged, the `runs` table still says which runs were accepted."""
    file = store.path / "accepted.json"
    try:
        keys = json.loads(file.read_bytes())
    except FileNotFoundError:
        return set()
    except OSError as error:
        raise cannot_read(file, error) from None
    except ValueError:
        keys = None
    if isinstance(keys, list):
        return set(keys)
    runs = read_table(history_folder(store), _ACCEPTED_COLUMNS)
    if runs.empty:
        raise InputError("history.not_ours", file=str(file))
    save_accepted_runs(store, recovered := set(runs.loc[runs["accepted"], "run"]))
    return recovered


def save_accepted_runs(store: Store, keys: set[str]) -> None:
    save_json(store.path / "accepted.json", sorted(keys))


def read_labels(store: Store) -> dict[str, RunLabels]:
    """By the run's key. Raises `InputError` if the file is damaged."""
    return load_user_json(store.path / "labels.json", dict[str, RunLabels]) or {}


def save_labels(store: Store, labels: dict[str, RunLabels]) -> None:
    save_json(store.path / "labels.json", labels)


def read_report_notes(store: Store) -> ReportNotes:
    return load_json(store.path / "report-notes.json", ReportNotes) or ReportNotes()


def save_report_notes(store: Store, notes: ReportNotes) -> None:
    if notes != read_report_notes(store):
        save_json(store.path / "report-notes.json", notes)


def read_arrivals(store: Store) -> Arrivals:
    """Without the file, all runs count as having arrived together."""
    return load_json(store.path / "arrivals.json", Arrivals) or Arrivals()


def save_arrivals(store: Store, arrivals: Arrivals) -> None:
    save_json(store.path / "arrivals.json", arrivals)


def record_scan_time(store: Store) -> None:
    """The sensor has searched the roots just now."""
    save_json(store.path / "searched.json", time.time())


def last_scan_time(store: Store) -> float:
    return load_json(store.path / "searched.json", float) or 0


def intact_history_files(store: Store) -> Checksums:
    """The tables and pages that are as the last refresh left them, by their path in `results`."""
    written = _written_files(store)
    damaged = set(damaged_files(store.results, written))
    return {name: checksum for name, checksum in written.items() if name not in damaged}


def is_history_intact(store: Store) -> bool:
    written = _written_files(store)
    return bool(written) and not damaged_files(store.results, written)


def record_history_checksums(store: Store, unchanged: Checksums, written: Iterable[str]) -> None:
    files = unchanged | {
        name: checksum for name in written for checksum in checksums(store.results, [name]).values()
    }
    if files != _written_files(store):
        save_json(store.path / "history-files.json", files)


def _written_files(store: Store) -> Checksums:
    return load_json(store.path / "history-files.json", Checksums) or {}


def read_refresh_state(store: Store) -> RefreshState:
    """A damaged file only causes one more refresh."""
    return load_json(store.path / "history.json", RefreshState) or RefreshState()


def save_refresh_state(store: Store, last: RefreshState) -> None:
    save_json(store.path / "history.json", last)
