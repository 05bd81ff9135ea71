"""Keeping the registry in step with the captures under one root."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ascend_assets.captures.capture import primary_fingerprint
from ascend_assets.captures.discovery.describe import aged, describe
from ascend_assets.captures.discovery.scan import scan
from ascend_assets.captures.discovery.scan_entry import ScanEntry
from ascend_assets.captures.file_names import producer_of_folder
from ascend_assets.captures.grouping.group_runs import clock_slack_ns
from ascend_assets.captures.grouping.job_layout import Layout, job_location_of
from ascend_assets.captures.inputs.registry import supplementary_files
from ascend_assets.captures.rows.kernel_rows import PARSER_VERSION
from ascend_assets.core.bucket_paths import is_placeholder, shown_path
from ascend_assets.core.errors import AscendAssetsError, BucketError, ObjectChangedError, WriteError
from ascend_assets.core.files import can_open
from ascend_assets.core.messages import Message, Problem
from ascend_assets.core.options import OnProgress
from ascend_assets.core.resources import thresholds
from ascend_assets.core.safe_names import decoded_name, short_hash
from ascend_assets.service.ingest.buckets import list_bucket
from ascend_assets.service.ingest.job_names import plain_root_name
from ascend_assets.service.ingest.overwrites import OverwriteDetector
from ascend_assets.service.ingest.run_assigner import UNFINISHED_STATES
from ascend_assets.store.home import Home
from ascend_assets.store.registry import (
    BUCKET_OUTAGE,
    MOVED,
    UNREADABLE_STATE,
    Registry,
    RootEntry,
    ScanRecord,
    capture_entry,
)
from ascend_assets.store.settings import Root

_RULES_VERSION = 1
"""Raise it when captures get other jobs or runs than before."""
_PROBLEMS_KEPT = 50
_DESCRIBED_PER_COMMIT = 256
_LEAST_DESCRIBING_SECONDS = 5
_FULL_DISK_RETRY_SECONDS = 3600


class CaptureWatch:
    def __init__(
        self, home: Home, registry: Registry, root: Root, name: str, watched: Sequence[Path]
    ) -> None:
        self.home, self.registry, self.root, self.name = home, registry, root, name
        self.plain_name = root.name or plain_root_name(name, root.path)
        depth = len(root.path.parts)
        self.inner = [
            path
            for path in (*home.stores, *watched)
            if len(path.parts) > depth and path.parts[:depth] == root.path.parts
        ]
        """The roots inside this one, and our own store if it lies here."""
        self.layout = Layout.parse(root.layout) if root.layout else None
        self.has_outage = False
        """Its bucket has failed to answer during this scan."""

    def scan_root(self, *, skip_old: bool = False) -> list[tuple[ScanEntry, ScanRecord]]:
        """Record what is under the root now. Return the entries whose metadata is still unread.

        With `skip_old`, a file that changed deep inside an old capture is not noticed.
        """
        try:
            unlisted = list_bucket(self.root.path) if is_placeholder(self.root.path) else []
        except (BucketError, WriteError) as error:
            self._record_outage(error)
            return []
        records = {entry.name: entry for entry in self.registry.scan_records(self.name)}
        found = scan(self.root.path, self._old_captures(records) if skip_old else None)
        now, has_captures = time.time(), bool(found.entries or found.unchanged)
        reachable = has_captures or (not records and can_open(self.root.path))
        for name in found.unchanged:
            del records[name]
        problems = (*unlisted, *found.problems[:_PROBLEMS_KEPT])
        if not has_captures and (reason := self._reason_for_empty()):
            reachable, problems = True, reason
        self.registry.put_root(RootEntry(self.name, self.root.path, reachable, problems))
        pending, changed = [], []
        for scanned in self._own_entries(found.entries):
            entry = records.pop(scanned.name, None)
            if entry is None or self._has_changed(entry, scanned):
                entry = ScanRecord(self.name, scanned.name, scanned.full_fingerprint, now)
                changed.append(entry)
            if entry.described != self._description_version:
                pending.append((scanned, entry))
        self.registry.put_scan_records(changed)
        self.registry.release_copies(self.name, records)
        if reachable:
            self.registry.drop_scan_records(self.name, records)
        self.registry.commit()
        return pending

    def describe_all(
        self,
        settled: list[tuple[ScanEntry, ScanRecord]],
        deadline: float,
        on_progress: OnProgress | None,
    ) -> list[ScanRecord]:
        """Read their metadata, newest first, and return those that did not fit before `deadline`.

        Some are read even after the deadline, so that every scan makes progress.
        """
        done = 0
        settled = sorted(settled, key=lambda pair: -pair[0].modified)
        deadline = max(deadline, time.monotonic() + _LEAST_DESCRIBING_SECONDS)
        for done, (scanned, entry) in enumerate(settled, start=1):
            try:
                self._describe(scanned, entry)
            except ObjectChangedError:
                continue  # The next listing shows what became of it.
            except BucketError as error:
                self._record_outage(error)
                return [entry for _, entry in settled[done - 1 :]]
            if done % _DESCRIBED_PER_COMMIT == 0:
                self.registry.commit()
            if on_progress:
                on_progress(done / len(settled))
            if time.monotonic() > deadline:
                break
        self.registry.commit()
        return [entry for _, entry in settled[done:]]

    def expire_unfinished(self, now: float) -> None:
        """Give up on unfinished captures that have long stopped changing."""
        for state in UNFINISHED_STATES:
            for entry in self.registry.captures(self.name, state=state):
                if (capture := aged(self.registry.load_capture(entry), now)).state != state:
                    self.registry.put_capture(replace(entry, state=capture.state), capture)

    @property
    def rules(self) -> str:
        """What decides the jobs and runs of its captures. When it changes, they are regrouped."""
        slack, inner = self.home.settings.clock_slack_seconds, sorted(map(shown_path, self.inner))
        return short_hash(ascii((_RULES_VERSION, self.root.layout, self.plain_name, slack, inner)))

    def _old_captures(self, records: Mapping[str, ScanRecord]) -> dict[str, float]:
        """The profilers' folders that hold no other capture, and when each last changed."""
        if is_placeholder(self.root.path):
            return {}
        old = time.time() - thresholds("operation")["old_capture_seconds"]
        folders = {name.rpartition("/")[0] for name in records}
        holders = {str(each) for name in folders for each in (name, *Path(name).parents)}
        return {
            name: record.since
            for name, record in records.items()
            if record.since < old
            and record.described == self._description_version
            and producer_of_folder(name.rpartition("/")[2])
            and name not in holders
        }

    def _record_outage(self, error: AscendAssetsError) -> None:
        """Whatever is known of the root's captures stays as it is."""
        self.has_outage = True
        problems = (Problem(BUCKET_OUTAGE, "error", error.message),)
        self.registry.put_root(RootEntry(self.name, self.root.path, False, problems))
        self.registry.commit()

    def _has_changed(self, record: ScanRecord, scanned: ScanEntry) -> bool:
        """Supplementary files are no change if the version that described it did not know them."""
        if record.described in (None, self._description_version):
            return record.fingerprint != scanned.full_fingerprint
        return primary_fingerprint(record.fingerprint) != scanned.fingerprint

    def _reason_for_empty(self) -> tuple[Problem, ...]:
        """Why an empty root is no error: it has moved, or was a single night's folder."""
        for root in self.registry.roots():
            if root.name == self.name and root.has_moved and root.path == self.root.path:
                return root.problems
        path = self.root.path
        is_night = plain_root_name(self.name, path) != self.name
        if is_night and not os.path.lexists(path) and any(path.parent.glob("*")):
            return (Problem(MOVED, "info", Message("store.night_deleted")),)
        return ()

    @cached_property
    def _description_version(self) -> str:
        """Besides its files, a capture's description depends on the code and on where it lies."""
        inputs = short_hash(ascii(supplementary_files()), 4)
        return f"{PARSER_VERSION} {inputs} {decoded_name(shown_path(self.root.path))}"

    def _own_entries(self, entries: Iterable[ScanEntry]) -> Iterable[ScanEntry]:
        """Without what belongs to a root inside this one, or to our own store."""
        inner = set(self.inner)
        return (s for s in entries if not inner or inner.isdisjoint((s.path, *s.path.parents)))

    def _describe(self, scanned: ScanEntry, entry: ScanRecord) -> None:
        captures = describe(scanned, scratch=self.home.store.scratch)
        entry = replace(entry, fingerprint=scanned.full_fingerprint)
        self.registry.drop_scan_records(self.name, [scanned.name])
        names = {capture.name for capture in captures}
        broken = next((capture for capture in captures if capture.skipped), None)
        for member in self.registry.captures(self.name, scan_name=scanned.name):
            if member.name not in names and broken:
                self._overwrites.record_damage(member, broken)
            elif member.name not in names:
                self.registry.mark_overwritten(member)
        for capture in captures:
            place = job_location_of(capture, self.plain_name, self.layout)
            new = capture_entry(capture, self.name, scanned.name, place.job, place.run)
            new = replace(new, state=UNREADABLE_STATE) if capture.skipped else new
            self._overwrites.record(new, capture)
        self.registry.regroup_beside_unreadable(self.name, [scanned.name])
        codes = {found.message.code for capture in captures for found in capture.problems}
        # Access to an object can be granted with no change to the listing.
        is_refused = broken and is_placeholder(scanned.path) and "cannot_read" in codes
        if "cannot_write" in codes or is_refused:
            # It is tried again, but not at every tick: that would keep filling the disk.
            entry = replace(entry, since=time.time() + _FULL_DISK_RETRY_SECONDS)
        else:
            entry = replace(entry, described=self._description_version)
        self.registry.put_scan_records([entry])

    @cached_property
    def _overwrites(self) -> OverwriteDetector:
        slack_ns = clock_slack_ns(self.home.settings.clock_slack_seconds)
        return OverwriteDetector(self.home.store, self.registry, slack_ns)
