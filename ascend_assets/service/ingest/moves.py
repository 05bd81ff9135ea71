"""Recognising the same captures wherever they lie, so that each run is stored and counted once.

Captures in a new place first form runs of their own. Each is then merged with the run that it
repeats. The same step repairs a home that already holds such duplicates.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ascend_assets.captures.capture import Capture
from ascend_assets.captures.grouping.candidate_run import common_folders
from ascend_assets.core.errors import InputError
from ascend_assets.core.files import write_file
from ascend_assets.core.messages import Message, Problem
from ascend_assets.core.safe_names import decoded_name
from ascend_assets.store.folders import Store
from ascend_assets.store.history_files import (
    HISTORY_LOCK,
    accepted_runs,
    read_labels,
    save_accepted_runs,
    save_labels,
)
from ascend_assets.store.locks import locked
from ascend_assets.store.manifest import read_manifest
from ascend_assets.store.registry import MOVED, CaptureEntry, Registry, RootEntry, RunEntry
from ascend_assets.store.run_records import transfer_captures

Pair = tuple[CaptureEntry, CaptureEntry]


def transfer_results(store: Store, source: str, target: str, names: Mapping[str, str]) -> None:
    """Give what is stored of some captures to another run, or to their new names."""
    with ExitStack() as stack:
        for key in sorted({source, target}):
            stack.enter_context(locked(store.run_lock_file(key)))
        # When a forgotten run is split or gets another key, its captures stay forgotten.
        is_new = read_manifest(store.run_folder(target)) is None
        if source != target and is_new and store.tombstone(source).exists():
            write_file(store.tombstone(target), b"")
        transfer_captures(store, source, target, names)
    if source == target:
        return
    if source in accepted_runs(store):
        with locked(store.lock_file(HISTORY_LOCK)):
            save_accepted_runs(store, accepted_runs(store) | {target})
    with suppress(InputError):  # History reports a damaged file of labels.
        if source in read_labels(store):
            with locked(store.lock_file(HISTORY_LOCK)):
                labels = read_labels(store)
                save_labels(store, {target: labels[source]} | labels)


def remove_run(store: Store, registry: Registry, key: str) -> None:
    """Only for a run whose captures have all been transferred to other runs."""
    registry.drop_run(key)
    registry.commit()  # Or a process that waits for the run's lock would make it again.
    with locked(store.run_lock_file(key)):
        store.remove_result(key)
        store.tombstone(key).unlink(missing_ok=True)
    if key in accepted_runs(store):
        with locked(store.lock_file(HISTORY_LOCK)):
            save_accepted_runs(store, accepted_runs(store) - {key})


def record_move(registry: Registry, root: RootEntry, path: Path) -> None:
    """It stays watched, in case it comes back."""
    moved = Problem(MOVED, "info", Message("store.root_moved", {"path": decoded_name(str(path))}))
    registry.put_root(replace(root, reachable=True, problems=(moved,)))


@dataclass
class Moves:
    """The moves that one scan finds."""

    store: Store
    registry: Registry
    watched: set[Path]
    _departures: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How many folders and archives have left one root for another."""
    _arrivals: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The keys of the runs that have moved into a job's folder from another job's."""
    _shared: dict[tuple[str, str], set[str]] = field(default_factory=lambda: defaultdict(set))
    """The keys of the runs that two jobs both had: the later job's name, then the earlier's."""

    def is_known_elsewhere(self, entry: CaptureEntry) -> bool:
        return any(self._same_captures(entry))

    def merge_duplicates(self, keys: Iterable[str]) -> None:
        for key in keys:
            while (run := self.registry.run(key)) and (found := self._duplicate_of(run)):
                key = self._merge(*found)
        self._join_jobs()
        self._join_renamed_folders()
        self._record_moved_roots()

    def take_over(self, root: str, path: Path) -> None:
        """Move in the runs that lie under `path`, but were found through a root inside or above."""
        for other in self.registry.roots():
            is_nested = path in other.path.parents or other.path in path.parents
            members = defaultdict(list)
            for entry in self.registry.captures(other.name) if is_nested else ():
                members[entry.run].append(entry)
            for key, entries in members.items():
                captures = list(map(self.registry.load_capture, entries))
                if not key or any(self._owner(capture) != path for capture in captures):
                    continue
                names = [_name_under(path, capture) for capture in captures]
                # If this root has them too, they are duplicates, and are merged as such.
                if not any(self.registry.captures(root, name=name) for name in names):
                    for entry, name in zip(entries, names, strict=True):
                        self.registry.move_capture(entry, root, name, entry.job)
                    own = (entry.name_in_run for entry in entries)
                    transfer_results(self.store, key, key, dict(zip(own, names, strict=True)))
                    self.registry.move_run(key, root)

    def _same_captures(self, entry: CaptureEntry) -> Iterable[CaptureEntry]:
        """The same capture in other runs. A copy that was cut on the way is still the same."""
        others = self.registry.ended_together(entry)
        if entry.ended_ns is None:
            others = [other for other in others if _last_part(other) == _last_part(entry)]
        for other in others:
            one, twin = self.registry.load_capture(entry), self.registry.load_capture(other)
            if (one.info.host, one.info.devices) != (twin.info.host, twin.info.devices):
                continue
            if one.content_key and one.content_key == twin.content_key:
                # Without times or a rank, equal tables in two folders may be two ranks.
                is_conclusive = entry.ended_ns or entry.root != other.root
                if is_conclusive or not self._is_present(other):
                    yield other
            elif not (entry.ended_ns or one.content_key or twin.content_key):
                # Of a capture without tables or times, only the name is known.
                if entry.name_in_run == other.name_in_run and not self._is_present(other):
                    yield other
            elif entry.ended_ns and _last_part(entry) == _last_part(other):
                # While both are there, this one may be the whole copy, or edited on purpose.
                manifest = read_manifest(self.store.run_folder(other.run or ""))
                is_extra_copy = entry.root != other.root and manifest and not manifest.error
                if is_extra_copy or not self._is_present(other):
                    yield other

    def _duplicate_of(self, run: RunEntry) -> tuple[RunEntry, RunEntry, list[Pair]] | None:
        """The run to keep, its duplicate, and their twin captures in that order."""
        found: dict[str, list[Pair]] = defaultdict(list)
        for entry in self._members(run):
            for twin in self._same_captures(entry):
                found[str(twin.run)].append((twin, entry))
        for key, pairs in sorted(found.items()):
            other = self.registry.run(key)
            # A copy in another job's folder was put there on purpose, unless the original is gone.
            if other and (
                self._are_related(pairs[0])
                or self._has_capture_on_disk(other) != self._has_capture_on_disk(run)
            ):
                if self._age_order(other) <= self._age_order(run):
                    return other, run, pairs
                return run, other, [(entry, twin) for twin, entry in pairs]
        return None

    def _age_order(self, run: RunEntry) -> tuple[bool, bool, float]:
        """Lower for the run that users have known for longer."""
        is_stored = read_manifest(self.store.run_folder(run.key)) is not None
        is_known = is_stored or self.store.tombstone(run.key).exists()
        return not is_known, "/" in run.job, run.changed

    def _merge(self, kept: RunEntry, duplicate: RunEntry, pairs: Sequence[Pair]) -> str:
        old, new = pairs[0]
        is_related, is_same_place = self._are_related(pairs[0]), self._are_in_one_place(pairs[0])
        has_more = len({twin.name for _, twin in pairs}) < len(self._members(duplicate))
        has_left = any(self._is_present(b) and not self._is_present(a) for a, b in pairs)
        if has_more or has_left:
            self._move(kept, duplicate, pairs)
        else:
            names = {twin.name_in_run: own.name_in_run for own, twin in pairs}
            transfer_results(self.store, duplicate.key, kept.key, names)
            for entry in self._members(duplicate):
                if self._is_present(entry):
                    self.registry.mark_copy(entry, kept.key)
                else:
                    self.registry.drop_capture(entry)
        remove_run(self.store, self.registry, duplicate.key)

        if is_same_place and old.job != new.job:
            # The user has listed the folder as a root, or no longer does, to get other jobs.
            self.registry.set_job(kept.key, duplicate.job if has_left else kept.job)
        elif is_related:
            self._shared[duplicate.job, kept.job].add(kept.key)
        elif has_left:
            self._arrivals[duplicate.job].add(kept.key)
        return kept.key

    def _move(self, kept: RunEntry, duplicate: RunEntry, pairs: Sequence[Pair]) -> None:
        """The kept run takes the duplicate's captures, and brings along those that only it has."""
        twin_of, (old, new) = {own.name: twin for own, twin in pairs}, pairs[0]
        arrivals, names, left = self._members(duplicate), {}, set()
        taken = {(entry.root, entry.scan_name) for entry in arrivals}
        for entry in self._members(kept):
            if twin := twin_of.get(entry.name):
                names[entry.name_in_run] = twin.name_in_run
                left |= {entry.scan_name} if not self._is_present(entry) else set()
                self.registry.drop_capture(entry)
            else:
                name = _moved_like(entry.name_in_run, old.name_in_run, new.name_in_run)
                names[entry.name_in_run] = name
                self.registry.move_capture(entry, duplicate.root, name, new.job)
            # Whatever is there now, or comes back, is described anew and found to be a copy.
            if (entry.root, entry.scan_name) not in taken:
                self.registry.forget_scan_record(entry.root, entry.scan_name)
        transfer_results(self.store, kept.key, kept.key, names)
        unchanged = {entry.name_in_run: entry.name_in_run for entry in arrivals}
        transfer_results(self.store, duplicate.key, kept.key, unchanged)
        self.registry.assign(duplicate.root, (entry.name for entry in arrivals), kept.key)
        self.registry.move_run(kept.key, duplicate.root)
        if kept.root != duplicate.root:
            self._departures[kept.root, duplicate.root] += len(left)

    def _join_jobs(self) -> None:
        """Jobs that had runs in common are one, unless their other runs overlap in time."""
        for jobs, keys in self._shared.items():
            runs = [run for run in self.registry.runs() if run.key not in keys]
            later, earlier = ([run.started for run in runs if run.job == job] for job in jobs)
            if not (later and earlier) or min(later) > max(earlier) or max(later) < min(earlier):
                self.registry.rename_job(*jobs)
        self._shared.clear()

    def _join_renamed_folders(self) -> None:
        """A new folder that has taken all that one job had is that job under another name.

        Runs that were moved in beside a job's own runs join that job, unless they were archived.
        """
        for job, keys in self._arrivals.items():
            runs = self.registry.runs()
            earlier = {run.job for run in runs if run.key in keys}
            if any(run.job == job for run in runs):
                for run in runs:
                    if run.key in keys and not self._is_archived(run, job, runs):
                        self.registry.set_job(run.key, job)
            elif len(earlier) == 1 and not any(
                self._has_capture_on_disk(run)
                for run in runs
                if run.job in earlier and run.key not in keys
            ):
                self.registry.rename_job(job, earlier.pop())
        self._arrivals.clear()

    def _is_archived(self, run: RunEntry, beside: str, runs: Sequence[RunEntry]) -> bool:
        """Whether it was moved to a folder such as `old`, whose runs form the job `beside`.

        It then still lies under its job's name, or among older runs while its job has later ones.
        """
        folders = {part for entry in self._members(run) for part in entry.name.split("/")[:-1]}
        continuing = {other.job for other in runs if other.started > run.started}
        has_kept_name = run.job.rpartition("/")[2] in folders
        return has_kept_name or (run.job in continuing and beside not in continuing)

    def _record_moved_roots(self) -> None:
        """A root is not missed once most of what it last held has been found in another."""
        roots = {root.name: root for root in self.registry.roots()} if self._departures else {}
        for (source, target), count in self._departures.items():
            remaining = [record.name for record in self.registry.scan_records(source)]
            present = filter(self._is_present, self.registry.captures(source))
            if count and len(remaining) <= count and not any(present):
                self.registry.drop_scan_records(source, remaining)
                record_move(self.registry, roots[source], roots[target].path)
        self._departures.clear()

    def _members(self, run: RunEntry) -> list[CaptureEntry]:
        return self.registry.captures(run.root, run=run.key)

    def _has_capture_on_disk(self, run: RunEntry) -> bool:
        return any(map(self._is_present, self._members(run)))

    def _are_related(self, pair: Pair) -> bool:
        """Whether their places say that they are of one job."""
        one, other = pair
        same_name = one.name_in_run == other.name_in_run
        return one.job == other.job or same_name or self._are_in_one_place(pair)

    def _are_in_one_place(self, pair: Pair) -> bool:
        one, other = map(self.registry.load_capture, pair)
        return one.path == other.path

    def _is_present(self, entry: CaptureEntry) -> bool:
        """Whether it lies on disk, where a search of its own root finds it."""
        capture = self.registry.load_capture(entry)
        is_own = self._owner(capture) == self._root_paths.get(entry.root)
        return is_own and not entry.overwritten and os.path.lexists(capture.outer_path)

    def _owner(self, capture: Capture) -> Path | None:
        """The innermost watched root that holds it."""
        return next((p for p in (capture.path, *capture.path.parents) if p in self.watched), None)

    @cached_property
    def _root_paths(self) -> dict[str, Path]:
        return {root.name: root.path for root in self.registry.roots()}


def _last_part(entry: CaptureEntry) -> str:
    return entry.name_in_run.rpartition("/")[2]


def _name_under(root: Path, capture: Capture) -> str:
    """A capture or an archive that is itself the root bears the root's name."""
    base = root.parent if root in (capture.path, capture.archive) else root
    return decoded_name(capture.path.relative_to(base).as_posix())


def _moved_like(name: str, old: str, new: str) -> str:
    """Where `name` would lie after the move that took `old` to `new`."""
    parts, before, after = name.split("/"), old.split("/"), new.split("/")
    while before and after and before[-1] == after[-1]:
        del before[-1], after[-1]
    shared = len(common_folders(tuple(parts[:-1]), tuple(before)))
    return "/".join([*after, *parts[shared:]])
