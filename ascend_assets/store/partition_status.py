"""The status of each partition: done, due or waiting, and why."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from ascend_assets.captures.capture import primary_fingerprint
from ascend_assets.core.files import can_open
from ascend_assets.core.messages import Message
from ascend_assets.core.outputs import Catalog
from ascend_assets.kernel_tools.catalog import KERNEL_CATALOG
from ascend_assets.profiling.catalog import RUN_CATALOG
from ascend_assets.store.evidence_registry import kernel_entries
from ascend_assets.store.folders import Store
from ascend_assets.store.home import Home
from ascend_assets.store.manifest import MANIFEST_FILE, Manifest, read_failure, read_manifest
from ascend_assets.store.overrides import Overrides, read_overrides, with_overrides
from ascend_assets.store.registry import Registry, RunEntry, open_registry
from ascend_assets.store.run_records import load_record

State = Literal[
    "done", "unusable", "pruned", "skipped", "ignored",
    "new", "changed", "unfinished", "damaged", "failed", "outdated",
]  # fmt: skip
"""`skipped` is `new` under a root that is not watched. Only a backfill of that root analyses it."""
NEEDS_WORK: tuple[State, ...] = ("new", "changed", "unfinished", "damaged", "failed", "outdated")


@dataclass(frozen=True)
class PartitionStatus:
    key: str
    root: str
    job: str
    fingerprint: str
    started: float
    folder: Path
    state: State
    reason: Message | None = None
    """What is wrong with it, if anything is."""
    waiting_for: Message | None = None
    """Why it cannot be materialized yet, although it needs to be."""
    evidence: Path | None = None
    """The path of its kernel evidence. None for a profiling run."""
    kept: bool = False
    """Its files have got worse, so its results are those of an earlier reading."""
    overrides: Overrides = field(default_factory=dict)

    @property
    def due(self) -> bool:
        return self.state in NEEDS_WORK and self.waiting_for is None


def partition_statuses(home: Home, grace_seconds: float = 0) -> list[PartitionStatus]:
    """The runs, then the kernel evidence; each newest first. Forgotten ones are left out.

    For `grace_seconds`, a run also waits for ranks that may be on their way.
    """
    forgotten, watched = home.store.forgotten(), home.root_paths()
    with open_registry(home.store) as registry:
        roots, runs, blockers = registry.roots(), registry.runs(), _Blockers(home.store, registry)
    unwatched = {root.name for root in roots if root.path not in watched}
    in_outage = {root.name for root in roots if root.has_outage}
    statuses = (
        *_run_statuses(home, runs, blockers, grace_seconds),
        *_kernel_statuses(home, in_outage),
    )
    return [
        replace(each, state="skipped", waiting_for=None)
        if each.state == "new" and each.root in unwatched
        else each
        for each in statuses
        if each.key not in forgotten
    ]


def _run_statuses(
    home: Home, runs: list[RunEntry], blockers: "_Blockers", grace_seconds: float
) -> Iterator[PartitionStatus]:
    versions = cache(partial(_versions, home, RUN_CATALOG))
    for run in runs:
        folder = home.store.run_folder(run.key)
        overrides = read_overrides(folder)
        version = versions(run.job, *overrides.items())
        state, reason, kept = _state_in(home.store, folder, run.job, run.fingerprint, version)
        waiting_for = (
            blockers.reason_to_wait(run, state, grace_seconds) if state in NEEDS_WORK else None
        )
        identity = (run.key, run.root, run.job, run.fingerprint, run.started, folder)
        yield PartitionStatus(*identity, state, reason, waiting_for, kept=kept, overrides=overrides)


def _kernel_statuses(home: Home, in_outage: set[str]) -> Iterator[PartitionStatus]:
    versions = cache(partial(_versions, home, KERNEL_CATALOG))
    for entry in kernel_entries(home.store):
        folder, version = home.store.kernel_folder(entry.key), versions(entry.job)
        state, reason, kept = _state_in(home.store, folder, entry.job, entry.fingerprint, version)
        waiting_for = None
        if state in NEEDS_WORK and not (entry.settled or entry.gone):
            waiting_for = Message("operation.waits.evidence")
        if state in NEEDS_WORK and entry.root in in_outage and not entry.gone:
            waiting_for = Message("operation.waits.root", {"path": entry.root_path})
        identity = (entry.key, entry.root, entry.job, entry.fingerprint, entry.modified, folder)
        yield PartitionStatus(
            *identity, state, reason, waiting_for, evidence=Path(entry.path), kept=kept
        )


def _versions(
    home: Home, catalog: Catalog, job: str, *overrides: tuple[str, Any]
) -> dict[str, str] | None:
    """None for a job that the settings ignore."""
    settings = home.settings.for_job(job)
    options = with_overrides(settings.options, dict(overrides))
    return None if settings.ignore else catalog.versions(options)


def _state_in(
    store: Store, folder: Path, job: str, fingerprint: str, version: Mapping[str, str] | None
) -> tuple[State, Message | None, bool]:
    """The state, the reason for it, and whether an earlier reading was kept."""
    if version is None:
        return "ignored", None, False
    manifest = read_manifest(folder)
    if manifest and manifest.is_pruned:
        lost = store.damaged_files(folder, replace(manifest, digests={}))
        damage = Message("store.damaged_pruned", {"file": str(lost[0])}) if lost else None
        return "pruned", damage, False
    state = _state(manifest, job, fingerprint, version)
    reason = manifest.read_failed if manifest else None
    if state != "unfinished" and (file := _damaged_file(store, folder, manifest, state)):
        state, reason = "damaged", Message("store.damaged_file", {"file": str(file)})
    kept = bool(manifest and manifest.kept)
    if state in NEEDS_WORK:
        failure = read_failure(folder)
        if failure and failure.fingerprint == fingerprint:
            return "failed", failure.message, kept
        return state, reason if state in ("damaged", "failed") else None, kept
    notes = (manifest.error, manifest.kept, manifest.note) if manifest else ()
    errors = " ".join(dict.fromkeys(filter(None, notes)))
    return state, Message("operation.verbatim", {"text": errors}) if errors else None, kept


def _state(
    manifest: Manifest | None, job: str, fingerprint: str, version: Mapping[str, str]
) -> State:
    if manifest is None:
        return "new"
    if not manifest.complete:
        return "unfinished"
    same_files = primary_fingerprint(manifest.fingerprint) == primary_fingerprint(fingerprint)
    if manifest.job != job or not same_files or any(map(can_open, manifest.unread)):
        return "changed"
    if manifest.read_failed:
        return "failed"
    if manifest.recompute or manifest.versions != version:
        return "outdated"
    if manifest.fingerprint != fingerprint:
        return "changed"  # Checked last: a new version may just know more kinds of file.
    return "done" if manifest.usable else "unusable"


def _damaged_file(
    store: Store, folder: Path, manifest: Manifest | None, state: State
) -> Path | None:
    if manifest is None:
        # The report comes last, so a result that has one has lost its manifest.
        return folder / MANIFEST_FILE if any(folder.glob("*.html")) else None
    # The digests of captures that have moved are renamed with them.
    manifest = replace(manifest, digests={}) if state == "changed" else manifest
    return next(iter(store.damaged_files(folder, manifest)), None)


class _Blockers:
    """Unreachable roots, and files that have not settled."""

    def __init__(self, store: Store, registry: Registry) -> None:
        self.store = store
        self.unreachable = {root.name: root.path for root in registry.roots() if not root.reachable}
        self.changing: dict[str, str] = {}
        self.arriving: dict[tuple[str, str], list[str]] = defaultdict(list)
        for record in registry.unsettled():
            members = registry.captures(record.root, scan_name=record.name)
            keys = {member.run for member in members if member.run}
            self.changing |= dict.fromkeys(keys, record.name)
            # A known folder counts too: it may be filling with a rank of the next night.
            self.arriving[record.root, _top_folder(record.name)].append(record.name)
        self.folders = (
            {key: _top_folder(name) for key, name in registry.first_capture_of_each_run()}
            if self.arriving
            else {}
        )

    def reason_to_wait(self, run: RunEntry, state: State, grace_seconds: float) -> Message | None:
        has_missing_root = run.root in self.unreachable and state in ("new", "changed", "failed")
        if has_missing_root and not self._has_been_read(run.key):
            return Message("operation.waits.root", {"path": str(self.unreachable[run.root])})
        if run.key in self.changing:
            return Message("operation.waits.member", {"capture": self.changing[run.key]})
        arriving = self.arriving.get((run.root, self.folders.get(run.key, "")))
        if arriving and time.time() - run.changed < grace_seconds:
            return Message("operation.waits.siblings", {"count": len(arriving)})
        return None

    def _has_been_read(self, key: str) -> bool:
        """Then it needs no root: it has only been regrouped, or given another job."""
        record = load_record(self.store, key)
        with open_registry(self.store) as registry:
            captures = registry.load_run(key)[1].captures
        return record is not None and all(c.name in record.kernels for c in captures)


def _top_folder(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""
