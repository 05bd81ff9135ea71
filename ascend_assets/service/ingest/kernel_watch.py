"""Keeping the evidence registry in step with the kernel evidence under a watched root."""

import contextlib
import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from ascend_assets.captures.file_names import is_date, undated
from ascend_assets.captures.grouping.job_layout import unpacked_parts
from ascend_assets.core.errors import InputError
from ascend_assets.core.safe_names import short_hash, slug
from ascend_assets.formats.archive import is_archive_name
from ascend_assets.kernel_tools.evidence.discovery import archive_around, find_evidence
from ascend_assets.kernel_tools.evidence.evidence import Evidence, relative_name
from ascend_assets.kernel_tools.evidence.tables import KERNEL_EVIDENCE
from ascend_assets.service.ingest.capture_watch import CaptureWatch
from ascend_assets.service.ingest.job_names import JobNames
from ascend_assets.service.ingest.moves import record_move
from ascend_assets.service.ingest.settle_policy import SettlePolicy
from ascend_assets.store.evidence_registry import (
    KernelEntry,
    kernel_entries,
    load_searched_files,
    save_kernel_entries,
    save_searched_files,
)
from ascend_assets.store.folders import Store
from ascend_assets.store.home import Home
from ascend_assets.store.manifest import read_manifest
from ascend_assets.store.registry import Registry
from ascend_assets.store.tables import read_table

# Folders that a tool made, which name no job.
_TOOL_FOLDER = re.compile(r"OPPROF_.*|printf|npuchk|\d{14}")
_LEAST_SEARCHING_SECONDS = 5


def scan_kernel_evidence(
    home: Home,
    registry: Registry,
    watches: Sequence[CaptureWatch],
    settle_policy: SettlePolicy,
    deadline: float | None,
) -> None:
    """New archives are opened until about `deadline`, or with None not at all."""
    searched = {watch.name: watch for watch in watches if _is_searchable(watch.root.path)}
    files = load_searched_files(home.store)
    files.may_open, contents_before = _may_open(registry, watches, deadline), dict(files.contents)
    listed = {entry.key: entry for entry in kernel_entries(home.store)}
    registered = listed | {entry.key: entry for entry in _unlisted(home, searched.values(), listed)}
    known_evidence, jobs = _KnownEvidence(home.store, registered), JobNames(registry)
    paths, seen = home.root_paths(), {}
    for watch in searched.values():
        others = [*home.stores, *(paths - {watch.root.path})]
        for evidence in find_evidence(watch.root.path, skip=others, searched=files).evidence:
            if earlier := known_evidence.earlier(evidence):
                if earlier.key in seen or _is_copy(evidence, earlier):
                    continue
                _follow_job(registry, watch, evidence, earlier)
            job = jobs.name(watch.name, _job_folder(evidence, watch))
            entry = _updated(_entry(evidence, watch.name, job, registered), earlier)
            now = time.time()
            settled = entry.settled or settle_policy.has_settled(entry.since, entry.modified, now)
            seen[entry.key] = replace(entry, settled=settled)
            known_evidence.drop_duplicates(entry)
    for key, entry in known_evidence.entries.items():
        if key not in seen and entry.root not in searched:
            seen[key] = entry
        elif key not in seen and any(home.store.kernel_folder(key).glob("[!.]*")):
            seen[key] = _marked_gone(entry)
    _record_moved_roots(registry, listed, seen)
    registry.commit()
    if seen != listed:
        save_kernel_entries(home.store, seen.values())
    # A bucket that was not listed now may have no placeholders yet, as in a restored home.
    listed_now = tuple(str(watch.root.path) for watch in searched.values())
    contents = {
        path: found
        for path, found in files.contents.items()
        if os.path.lexists(path) or not path.startswith(listed_now)
    }
    if contents != contents_before:
        save_searched_files(home.store, contents)


def _is_searchable(root: Path) -> bool:
    return root.is_dir() or (is_archive_name(root.name) and root.is_file())


def _may_open(
    registry: Registry, watches: Sequence[CaptureWatch], deadline: float | None
) -> Callable[[Path], bool]:
    """An archive waits until it has settled and was searched for captures."""
    if deadline is None:
        return lambda path: False
    end = max(deadline, time.monotonic() + _LEAST_SEARCHING_SECONDS)
    roots = {watch.name: watch.root.path for watch in watches}
    waiting = {
        root / record.name if root.is_dir() else root
        for record in registry.unsettled()
        if (root := roots.get(record.root))
    }
    return lambda path: path not in waiting and time.monotonic() < end


def _exists(path: str) -> bool:
    return os.path.lexists(path) or archive_around(Path(path)) is not None


class _KnownEvidence:
    """Registered evidence, looked up by its path or, once it has moved, by its files."""

    def __init__(self, store: Store, entries: Mapping[str, KernelEntry]) -> None:
        self._store, self.entries = store, dict(entries)
        self._by_field: dict[tuple[str, ...], list[KernelEntry]] = defaultdict(list)
        for entry in sorted(entries.values(), key=lambda entry: entry.since):
            for field in ("path", "fingerprint", "name"):
                self._by_field[entry.kind, field, getattr(entry, field)].append(entry)

    def earlier(self, evidence: Evidence) -> KernelEntry | None:
        """The first entry that these files were given."""
        kind, path = evidence.kind, str(evidence.path)
        here = self._by_field[kind, "path", path]
        same = [
            entry
            for entry in self._by_field[kind, "fingerprint", evidence.fingerprint]
            if not _exists(entry.path) or (not here and entry.name == evidence.name)
        ]
        # A copy without the files' times has another fingerprint.
        named = (
            entry
            for entry in self._by_field[kind, "name", evidence.name]
            if entry.files == len(evidence.files) and not os.path.lexists(entry.root_path)
        )
        return min([*here, *same] or named, key=lambda entry: entry.since, default=None)

    def drop_duplicates(self, kept: KernelEntry) -> None:
        """The first release gave moved files a second key."""
        for entry in self._by_field[kept.kind, "path", kept.path]:
            if entry.key != kept.key and entry.key in self.entries:
                del self.entries[entry.key]
                shutil.rmtree(self._store.kernel_folder(entry.key), ignore_errors=True)


def _is_copy(evidence: Evidence, earlier: KernelEntry) -> bool:
    return earlier.path != str(evidence.path) and _exists(earlier.path)


def _follow_job(
    registry: Registry, watch: CaptureWatch, evidence: Evidence, earlier: KernelEntry
) -> None:
    """Evidence that has moved with its root stays in its job, and so does what comes after it."""
    if earlier.root != watch.name and earlier.name == evidence.name:
        folder = _job_folder(evidence, watch)
        if name := registry.job_name(watch.name, folder):
            registry.rename_job(name, earlier.job)
        else:
            registry.put_job(watch.name, folder, earlier.job)


def _record_moved_roots(
    registry: Registry, before: Mapping[str, KernelEntry], after: Mapping[str, KernelEntry]
) -> None:
    """For a root that held only kernel evidence. One with captures is judged by those."""
    moved = {old.root: after[key] for key, old in before.items() if key in after}
    moved = {root: entry for root, entry in moved.items() if entry.root != root}
    for root in registry.roots() if moved else ():
        if root.name in moved and not (root.reachable or registry.scan_records(root.name)):
            record_move(registry, root, Path(moved[root.name].root_path))


def _marked_gone(entry: KernelEntry) -> KernelEntry:
    """A log or archive that is still there was emptied or cut, which its results must report."""
    is_there = os.path.isfile(entry.path) or archive_around(Path(entry.path))  # noqa: PTH113
    if is_there and not entry.unrecognised:
        entry = replace(entry, unrecognised=True, fingerprint=short_hash(entry.fingerprint))
    return replace(entry, gone=True)


def _unlisted(
    home: Home, watches: Collection[CaptureWatch], listed: Mapping[str, KernelEntry]
) -> Iterator[KernelEntry]:
    """The stored evidence that the registry lacks, as after it was damaged."""
    for folder in home.store.kernels.glob("*"):
        if folder.name in listed or not (manifest := read_manifest(folder)):
            continue
        holders = [one for one in watches if Path(manifest.path).is_relative_to(one.root.path)]
        watch = max(holders, key=lambda one: one.root.path, default=None)
        root = (watch.name, str(watch.root.path)) if watch else ("", manifest.path)
        with contextlib.suppress(InputError):
            for row in read_table(folder, KERNEL_EVIDENCE).to_dict("records"):
                yield KernelEntry(
                    *(folder.name, *root, manifest.job, row["evidence"]),
                    *(manifest.path, row["kind"], manifest.fingerprint, int(row["files"])),
                    modified=row["modified_at"].timestamp() + 1,  # The table has it rounded.
                    since=manifest.made_at,
                    settled=True,
                )


def _entry(evidence: Evidence, root_name: str, job: str, taken: Container[str]) -> KernelEntry:
    place = relative_name(evidence.path, evidence.root)
    identity = ascii((root_name, place, evidence.kind))
    # What lay here before may have taken the key along to its new place.
    while (key := f"{slug(job)}-{evidence.kind}-{short_hash(identity, 4)}") in taken:
        identity += " again"
    return KernelEntry(
        key=key,
        root=root_name,
        root_path=str(evidence.root),
        job=job,
        name=evidence.name,
        path=str(evidence.path),
        kind=evidence.kind,
        fingerprint=evidence.fingerprint,
        files=len(evidence.files),
        modified=evidence.modified,
        since=time.time(),
    )


def _updated(entry: KernelEntry, earlier: KernelEntry | None) -> KernelEntry:
    if earlier is None:
        return entry
    entry = replace(entry, key=earlier.key)
    if earlier.fingerprint == entry.fingerprint:
        return replace(entry, since=earlier.since, settled=earlier.settled)
    # People delete the large dumps to make room. That must not cost them the results.
    lost_files = entry.files < earlier.files and entry.modified <= earlier.modified
    if lost_files and earlier.settled and entry.kind == "simulator":
        return replace(earlier, gone=True)
    return entry


def _job_folder(evidence: Evidence, watch: CaptureWatch) -> str:
    """As for a capture: by the root's layout, else the first folder that is no date."""
    root = watch.root.path
    folder = evidence.path.parent if evidence.path in evidence.files else evidence.path
    parts = relative_name(folder, root).split("/") if folder != root else []
    parts = unpacked_parts(parts) if evidence.archive else parts
    folders = tuple(takewhile(lambda part: not _TOOL_FOLDER.fullmatch(part), parts))
    fields = watch.layout.match(folders) if watch.layout else None
    if fields is not None:
        return fields.get("job", watch.plain_name)
    return next((undated(name) for name in folders if not is_date(name)), watch.plain_name)
