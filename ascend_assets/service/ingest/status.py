"""Every root, run and capture of a home with its state, in words."""

import contextlib
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ascend_assets.captures.capture import Capture
from ascend_assets.core.bucket_paths import BUCKETS_FOLDER, shown_path
from ascend_assets.core.errors import WriteError
from ascend_assets.core.resources import Language, text
from ascend_assets.service.ingest.scan_roots import quick_scan
from ascend_assets.service.upkeep.forget import captures_on_disk
from ascend_assets.store.folders import size_on_disk
from ascend_assets.store.home import Home
from ascend_assets.store.locks import is_held
from ascend_assets.store.overrides import Overrides
from ascend_assets.store.partition_status import NEEDS_WORK, PartitionStatus, partition_statuses
from ascend_assets.store.registry import (
    UNREADABLE_STATE,
    CaptureEntry,
    Registry,
    RootEntry,
    open_registry,
)

_FAULTY = ("failed", "damaged")


@dataclass(frozen=True)
class RootStatus:
    root: str
    path: str
    state: str
    """`watched`, `unreachable`, `moved` or `not_watched`."""
    notes: list[str]


@dataclass(frozen=True)
class CaptureStatus:
    root: str
    capture: str
    run: str | None
    rank: int | None
    state: str
    """The capture's own, or `settling`, `gone`, `overwritten`, `copy` or `unreadable`."""
    note: str | None


@dataclass(frozen=True)
class RunStatus:
    run: str
    job: str
    root: str
    state: str
    """A `partition_status.State`, or `waiting`, or `running`."""
    note: str | None
    folder: str
    evidence: str | None = None
    """Where it lies, if it is kernel evidence."""
    overrides: Overrides | None = None


@dataclass(frozen=True)
class DiskUse:
    """In bytes."""

    rows: int
    """Kernel rows and digests."""
    results: int
    """Tables, reports and history."""
    dagster: int
    other: int
    total: int
    free: int


@dataclass(frozen=True)
class Status:
    roots: list[RootStatus]
    runs: list[RunStatus]
    captures: list[CaptureStatus]
    kernels: list[RunStatus]
    disk: DiskUse
    faults: list[str]
    """Why `status --check` fails. Empty if it passes."""


def status(home: Home, lang: Language = "en") -> Status:
    """Looks at the roots first, so that a capture shows even if nothing is watching."""
    with contextlib.suppress(WriteError):  # Whoever may only read the home sees the last search.
        quick_scan(home)
    watched = home.root_paths()
    with open_registry(home.store) as registry:
        roots = registry.roots()
    every = partition_statuses(home)
    runs = [each for each in every if not each.evidence]
    kernels = [each for each in every if each.evidence]
    runs.sort(key=lambda each: (each.job, each.started, each.key))
    root_statuses = [root_status(root, root.path in watched, lang) for root in roots]
    forgotten = home.store.forgotten()
    captures = [
        capture
        for root in roots
        for capture in capture_statuses(home, root, lang)
        if capture.run not in forgotten
    ]
    results = [run_status(home, partition, lang) for partition in (*runs, *kernels)]
    unusable = {run.key for run in unusable_runs(home, every)}
    watched_names = {root.name for root in roots if root.path in watched}
    faults = [
        *((root.path, root.state) for root in root_statuses if root.state == "unreachable"),
        *((r.run, r.state) for r in results if r.state in _FAULTY or r.run in unusable),
        *((r.key, "damaged") for r in runs if r.state == "pruned" and r.reason),
        *(
            (capture.capture, capture.state)
            for capture in captures
            if capture.state == UNREADABLE_STATE and capture.root in watched_names
        ),
    ]
    return Status(
        root_statuses,
        results[: len(runs)],
        captures,
        results[len(runs) :],
        disk_use(home),
        [f"{name}: {text(f'status.state.{state}', lang)}" for name, state in faults],
    )


def disk_use(home: Home) -> DiskUse:
    """Only the home's own folders count, as captures may lie beside them."""
    store = home.store
    parts = store.digests, store.results, home.path / "dagster"
    others = (
        path
        for path in (*store.path.glob("*"), home.path / "logs", home.path / BUCKETS_FOLDER)
        if path not in parts
    )
    rows, results, dagster = map(size_on_disk, parts)
    other, free = size_on_disk(*others), shutil.disk_usage(store.path).free
    return DiskUse(rows, results, dagster, other, rows + results + dagster + other, free)


def unusable_runs(home: Home, statuses: Sequence[PartitionStatus]) -> list[PartitionStatus]:
    """Those that someone can still repair. Deleting a run's files ends its error."""
    with open_registry(home.store) as registry:
        return [
            each
            for each in statuses
            if each.state == "unusable"
            and (
                each.evidence.exists()
                if each.evidence
                else any(captures_on_disk(registry, each.key))
            )
        ]


def root_status(root: RootEntry, watched: bool, lang: Language) -> RootStatus:
    state = "not_watched" if not watched else "watched" if root.reachable else "unreachable"
    notes = [found.message.render(lang) for found in root.problems if found.severity != "info"]
    if root.has_moved:
        state, notes = "moved", [found.message.render(lang) for found in root.problems]
    if state == "unreachable" and not root.has_outage:
        notes.insert(0, text("operation.root_unreachable", lang, path=root.path))
    return RootStatus(root.name, shown_path(root.path), state, notes)


def run_status(home: Home, partition: PartitionStatus, lang: Language) -> RunStatus:
    key, message = partition.key, partition.waiting_for or partition.reason
    state: str = "waiting" if partition.waiting_for else partition.state
    note = message.render(lang) if message else None
    if partition.state in NEEDS_WORK and is_held(home.store.run_lock_file(key)):
        state, note = "running", None
    elif (partition.due or state == "skipped") and not note:
        note = text(f"operation.due.{state}", lang)
    evidence = shown_path(partition.evidence) if partition.evidence else None
    place = str(partition.folder), evidence
    return RunStatus(key, partition.job, partition.root, state, note, *place, partition.overrides)


def capture_statuses(home: Home, root: RootEntry, lang: Language) -> Iterator[CaptureStatus]:
    with open_registry(home.store) as registry:
        members: dict[str, list[CaptureEntry]] = defaultdict(list)
        for entry in sorted(registry.captures(root.name), key=lambda entry: entry.name):
            members[entry.scan_name].append(entry)
        copies = registry.copies(root.name)
        for record in registry.scan_records(root.name):
            entries = members.pop(record.name, [])
            # A bucket that does not answer has lost nothing.
            if record.described and not root.reachable and not root.has_outage:
                members[record.name] = entries
                continue
            if record.described or [entry.state for entry in entries] == [UNREADABLE_STATE]:
                yield from (_settled(registry, entry, copies, lang) for entry in entries)
                continue
            left = record.since + home.settings.settle_seconds - time.time()
            key = "operation.capture.settling" if left > 0 else "operation.capture.next"
            run = entries[0].run if entries else None
            note = text(key, lang, seconds=left)
            yield CaptureStatus(root.name, record.name, run, None, "settling", note)
    for gone in (e for entries in members.values() for e in entries if e.name not in copies):
        state = "overwritten" if gone.overwritten else "gone"
        yield CaptureStatus(root.name, gone.name_in_run, gone.run, gone.rank, state, None)


def _settled(
    registry: Registry, entry: CaptureEntry, copies: Mapping[str, str], lang: Language
) -> CaptureStatus:
    if entry.name in copies:
        return CaptureStatus(entry.root, entry.name, copies[entry.name], entry.rank, "copy", None)
    note = None
    if entry.state != "ready":
        note = _diagnosis(registry.load_capture(entry), lang)
    return CaptureStatus(entry.root, entry.name, entry.run, entry.rank, entry.state, note)


def _diagnosis(capture: Capture, lang: Language) -> str:
    errors = (found.message.render(lang) for found in capture.problems if found.severity == "error")
    return next(errors, text("operation.capture.no_table", lang))
