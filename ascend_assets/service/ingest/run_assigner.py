"""Putting the registry's new and changed captures into runs, which then keep their keys."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ascend_assets.captures.capture import (
    Capture,
    Run,
    primary_fingerprint,
    with_supplementary_hash,
)
from ascend_assets.captures.discovery.kernel_sample import with_collective_ends
from ascend_assets.captures.grouping.group_runs import (
    group_runs,
    misgrouped,
    unique_name,
    with_skips_reported,
)
from ascend_assets.captures.grouping.identity import identity_of
from ascend_assets.captures.grouping.job_layout import Layout, job_location_of
from ascend_assets.core.options import Filter
from ascend_assets.core.resources import thresholds
from ascend_assets.core.safe_names import short_hash, slug
from ascend_assets.service.ingest.job_names import JobNames
from ascend_assets.service.ingest.moves import Moves, remove_run, transfer_results
from ascend_assets.service.materialize.run import record_new_location
from ascend_assets.store.codec import to_json
from ascend_assets.store.digests import load_digest
from ascend_assets.store.home import Home
from ascend_assets.store.registry import (
    UNREADABLE_STATE,
    CaptureEntry,
    Registry,
    RunEntry,
    run_start,
)
from ascend_assets.store.run_records import load_record, renamed, save_record

UNFINISHED_STATES = ("collecting", "exporting")


@dataclass(frozen=True)
class RunAssigner:
    """The grouping of one root's captures at one moment."""

    home: Home
    registry: Registry
    jobs: JobNames
    moves: Moves
    root: str
    root_name: str
    """The job of captures that lie in no job's folder."""
    layout: Layout | None
    now: float

    def assign_new(self, grace_seconds: float, *, may_regroup: bool = True) -> None:
        """Known captures in a new place go first: new ones beside them then join the same job."""
        ungrouped = self._ungrouped()
        arrivals = (e for name in ungrouped for e in self.registry.captures(self.root, name=name))
        known = {e.name for e in arrivals if not e.run and self.moves.is_known_elsewhere(e)}
        keys = [key for job in self._assign(known, 0, may_regroup=False) for key in job]
        self.moves.merge_duplicates(keys)
        for _ in self._assign(self._ungrouped(), grace_seconds, may_regroup=may_regroup):
            self.registry.commit()

    def regroup(self) -> None:
        """Group all of the root's runs again from what is stored, as the rules have changed."""
        self.jobs.join_nights(self.root)
        displaced = set()
        for entry in self.registry.captures(self.root):
            place = job_location_of(self.registry.load_capture(entry), self.root_name, self.layout)
            if (place.job, place.run) != (entry.job, entry.label):
                self.registry.place_capture(entry, place.job, place.run)
                displaced.add(entry.run)
        members = [entry for entry in self.registry.captures(self.root) if entry.run]
        for entry in members:
            self._complete_description(entry)
        fresh = {entry.name for entry in members}
        keys = self._group(members, fresh, displaced=set(filter(None, displaced)))
        self.moves.merge_duplicates(keys)

    def _complete_description(self, entry: CaptureEntry) -> None:
        """The first release recorded no collectives. Take them from the digest, if there is one."""
        capture = self.registry.load_capture(entry)
        if capture.info.collective_ends or capture.info.shapes_key:
            return
        folder, own = self.home.store.digest_folder(str(entry.run)), entry.name_in_run
        row_filter = self.home.settings.options.filter
        if stored := load_digest(folder, replace(capture, name=own), row_filter):
            info = with_collective_ends(capture.info, stored.digest.parts.get("collectives"))
            self.registry.put_capture(entry, replace(capture, info=info))

    def _ungrouped(self) -> set[str]:
        broken = {entry.name for entry in self.registry.captures(self.root, state=UNREADABLE_STATE)}
        return self.registry.ungrouped(self.root) - broken

    def _assign(
        self, ungrouped: set[str], grace_seconds: float, *, may_regroup: bool
    ) -> Iterator[list[str]]:
        """For one job after another, the keys of the runs that are new or have changed."""
        if not ungrouped:
            return
        since = {entry.name: entry.since for entry in self.registry.scan_records(self.root)}
        recent = {name for name, seen in since.items() if self.now - seen < grace_seconds}
        jobs = {e.job for name in ungrouped for e in self.registry.captures(self.root, name=name)}
        for job in sorted(jobs):
            in_job = self.registry.captures(self.root, job=job)
            entries = [entry for entry in in_job if entry.run or entry.name in ungrouped]
            fresh = [entry for entry in entries if entry.name in ungrouped]
            members = self._nearby(entries, fresh)
            gone = {entry.name for entry in members if entry.scan_name not in since}
            stalled = {entry.name for entry in fresh if entry.scan_name in recent}
            checked = may_regroup and self._may_change_grouping(fresh)
            yield self._group(members, ungrouped, gone, stalled, set() if checked else None)

    def _may_change_grouping(self, fresh: Sequence[CaptureEntry]) -> bool:
        """Only a new capture, or one whose kernels have just come, can show that a run is wrong."""
        if any(entry.run is None for entry in fresh):
            return True
        by_name = {entry.name: entry for entry in fresh}
        runs = (self.registry.load_run(key)[1] for key in {str(entry.run) for entry in fresh})
        for old in (c for run in runs for c in run.captures if c.name in by_name):
            then, now = old.info, self.registry.load_capture(by_name[old.name]).info
            if (then.collective_ends, then.shapes_key) != (now.collective_ends, now.shapes_key):
                return True
        return False

    def _nearby(
        self, entries: Sequence[CaptureEntry], fresh: Sequence[CaptureEntry]
    ) -> list[CaptureEntry]:
        """The fresh captures, and the whole of every run that one of them might join."""
        slack = self.home.settings.clock_slack_seconds or 0
        period_ns = int((thresholds("operation")["nearby_seconds"] + slack) * 1e9)

        def places(entry: CaptureEntry, reach: int) -> set[object]:
            found: set[object] = {("run", entry.run), ("label", entry.label)}
            if entry.started_ns and entry.ended_ns:
                ends = entry.started_ns // period_ns, entry.ended_ns // period_ns
                found |= {end + by for end in ends for by in range(-reach, reach + 1)}
            return found - {("run", None), ("label", None)}

        def folder(entry: CaptureEntry) -> str:
            return entry.name.rpartition("/")[0]

        wanted = {place for entry in fresh for place in places(entry, reach=1)}
        folders = {folder(entry) for entry in fresh}
        untimed_folders = {folder(entry) for entry in fresh if not entry.started_ns}
        keys = {
            entry.run
            for entry in entries
            if not wanted.isdisjoint(places(entry, reach=0))
            or folder(entry) in (untimed_folders if entry.started_ns else folders)
        }
        return [entry for entry in entries if entry.run is None or entry.run in keys]

    def _group(
        self,
        entries: Sequence[CaptureEntry],
        fresh: set[str],
        gone: Collection[str] = (),
        stalled: Collection[str] = (),
        displaced: set[str] | None = None,
    ) -> list[str]:
        """Returns the keys of the runs that it has registered.

        Unless `displaced` is None, the known runs are checked too. It has the keys of those whose
        captures a new rule puts in another job or run.
        """
        # An overwritten capture is grouped under its entry's name, as its own has been taken.
        captures = {e.name: replace(self.registry.load_capture(e), name=e.name) for e in entries}
        own_names = {entry.name: entry.name_in_run for entry in entries}
        key_of = {entry.name: entry.run for entry in entries if entry.run}
        self._follow_moves(entries, captures, key_of, gone)
        former = dict(key_of)
        self._release_untimed(captures, key_of, fresh)
        if key_of and displaced is not None:
            wrong = self._wrong_runs(captures, key_of, own_names, displaced)
            key_of = {name: key for name, key in key_of.items() if key not in wrong}
        released = {name: key for name, key in former.items() if name not in key_of}
        existing = set(key_of.values())
        vacated = set(released.values()) - existing

        taken = {entry.key.lower() for entry in self.registry.runs()}
        runs = self._runs(list(captures.values()), key_of, own_names, former)
        registered = []
        # Where a run falls apart, its largest part keeps the key.
        for run in sorted(runs, key=lambda run: -len(run.captures)) if released else runs:
            names = [capture.name for capture in run.captures]
            sources = Counter(released[name] for name in names if name in released)
            if not key_of.keys().isdisjoint(names):
                key = run.name
            elif key := next((k for k, _ in sources.most_common() if k in vacated), ""):
                vacated.remove(key)
            elif sources or self._can_begin(run, stalled):
                key = self._new_key(run, taken)
            else:
                continue
            for source in sources.keys() - {key}:
                moved = (own_names[name] for name in names if released.get(name) == source)
                transfer_results(self.home.store, source, key, {name: name for name in moved})
            self.registry.assign(self.root, names, key)
            members = tuple(renamed(capture, own_names) for capture in run.captures)
            self._register(replace(run, name=key, captures=members), key in (displaced or ()))
            registered.append(key)
        for key in vacated:
            remove_run(self.home.store, self.registry, key)
        return registered

    def _new_key(self, run: Run, taken: set[str]) -> str:
        qualifier = self.jobs.name(self.root, run.job).removesuffix(run.job)
        prefix = f"{slug(qualifier[:-1], 20)}-" if qualifier.endswith("/") else ""
        return unique_name(prefix + run.name, run.captures, taken)

    def _wrong_runs(
        self,
        captures: dict[str, Capture],
        key_of: dict[str, str],
        own_names: dict[str, str],
        displaced: set[str],
    ) -> set[str]:
        """The known runs whose captures would now be grouped otherwise."""
        regrouped = self._runs(list(captures.values()), {}, own_names, key_of)
        members = defaultdict(list)
        for name, key in key_of.items():
            members[key].append(captures[name])
        loaded = sorted(map(self.registry.load_run, sorted(members)), key=lambda r: r[0].changed)
        known = [replace(run, captures=tuple(members[entry.key])) for entry, run in loaded]
        wrong = misgrouped(known, regrouped)
        for run in regrouped:
            run_keys = sorted({key_of[c.name] for c in run.captures if c.name in key_of})
            if not displaced.isdisjoint(run_keys):
                wrong.update(run_keys[1:])
        return {key for key in wrong if self._has_all_digests(key)}

    def _has_all_digests(self, key: str) -> bool:
        """If only its tables are left of a capture, taking the run apart would lose that."""
        record, folder = load_record(self.home.store, key), self.home.store.digest_folder(key)
        return record is None or all(
            load_digest(folder, capture, Filter(**record.filter))
            for capture in record.run.captures
            if record.kernels.get(capture.name)
        )

    def _runs(
        self,
        captures: list[Capture],
        key_of: dict[str, str],
        own_names: dict[str, str],
        former: dict[str, str],
    ) -> list[Run]:
        """No capture joins the run of one that it overwrote, even if a layout calls them one."""
        existing = defaultdict(list)
        for capture in captures:
            if capture.name in key_of:
                existing[key_of[capture.name]].append(capture.name)
        runs = group_runs(
            captures,
            root_name=self.root_name,
            layout=self.layout,
            clock_slack_seconds=self.home.settings.clock_slack_seconds,
            existing=existing,
        )
        for run in runs:
            uses = Counter(own_names[capture.name] for capture in run.captures)
            twice = (c.name for c in run.captures if uses[own_names[c.name]] > 1)
            if key := next((former[name] for name in twice if name != own_names[name]), None):
                members = [c for c in captures if former.get(c.name) == key]
                others = [c for c in captures if former.get(c.name) != key]
                if others:
                    parts = (self._runs(p, key_of, own_names, former) for p in (members, others))
                    return [each for part in parts for each in part]
        return list(runs)

    def _follow_moves(
        self,
        entries: Sequence[CaptureEntry],
        captures: dict[str, Capture],
        key_of: dict[str, str],
        gone: Collection[str],
    ) -> None:
        """A capture that was moved or packed within its job keeps its run, and counts once."""
        left = {identity_of(captures[e.name]): e for e in entries if e.name in gone and e.run}
        moves: dict[str, dict[str, str]] = defaultdict(dict)
        for entry in entries:
            if not entry.run and (old := left.pop(identity_of(captures[entry.name]), None)):
                key_of[entry.name] = key_of.pop(old.name)
                del captures[old.name]
                self.registry.drop_capture(old)
                moves[key_of[entry.name]][old.name_in_run] = entry.name
        for key, names in moves.items():
            transfer_results(self.home.store, key, key, names)

    def _release_untimed(
        self, captures: dict[str, Capture], key_of: dict[str, str], fresh: set[str]
    ) -> None:
        """Take out of its run a capture that was placed when it had neither tables nor a time.

        That is how a stalled copy looks. Now that it has a time, its real run may be another.
        """
        for key in {key_of[name] for name in fresh & key_of.keys()}:
            for old in self.registry.load_run(key)[1].captures:
                new = captures[old.name] if key_of.get(old.name) == key else None
                if new and new.info.started_ns and not (old.info.started_ns or old.content_key):
                    del key_of[old.name]

    def _can_begin(self, run: Run, stalled: Collection[str]) -> bool:
        """A run begins with its first tables, or when none can be expected soon any more."""
        export_seconds = thresholds("discovery")["stale_seconds"]

        def is_expected_soon(capture: Capture) -> bool:
            just_collected = capture.state == "raw" and self.now - capture.modified < export_seconds
            return capture.state in UNFINISHED_STATES or just_collected or capture.name in stalled

        has_tables = any(c.state == "ready" or c.files.kernels for c in run.captures)
        return has_tables or not any(map(is_expected_soon, run.captures))

    @cached_property
    def _skipped(self) -> list[Capture]:
        """What cannot be searched now. If it could be before, its captures are not missing."""
        return [
            self.registry.load_capture(entry)
            for entry in self.registry.captures(self.root, state=UNREADABLE_STATE)
            if not self.registry.has_members_under(self.root, entry.name)
        ]

    def _register(self, run: Run, is_displaced: bool) -> None:
        """A known run keeps its job wherever it moves, unless a new rule gives it another."""
        earlier = self.registry.run(run.name)
        job = earlier.job if earlier else None
        if job is None or is_displaced:
            job = self.jobs.name(self.root, run.job, job)
        run = with_skips_reported(replace(run, job=job), self._skipped)
        facts = [(c.name, c.fingerprint, c.state, c.copy_of) for c in run.captures]
        fingerprint = short_hash(to_json([facts, run.problems]))
        is_same = earlier is not None and primary_fingerprint(earlier.fingerprint) == fingerprint
        supplementary = {c.name: c.supplementary for c in run.captures if c.supplementary}
        fingerprint = with_supplementary_hash(fingerprint, supplementary)
        changed = earlier.changed if earlier and is_same else self.now
        entry = RunEntry(run.name, self.root, job, fingerprint, run_start(run), changed)
        self.registry.put_run(entry, run)
        if self.home.store.tombstone(run.name).exists():
            save_record(self.home.store, self.registry.record_of(run.name))
        elif is_same:
            record_new_location(self.home.store, self.registry.record_of(run.name))
