"""What a backfill covers, and its claim on that work, which keeps the sensor from repeating it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime, tzinfo
from pathlib import Path

from ascend_assets.captures.discovery.find_runs import find_runs
from ascend_assets.captures.discovery.scan import scan
from ascend_assets.core.bucket_paths import is_placeholder
from ascend_assets.core.errors import InputError, UsageError
from ascend_assets.core.files import can_open
from ascend_assets.core.options import OnProgress
from ascend_assets.kernel_tools.evidence.discovery import SearchedFiles, find_evidence
from ascend_assets.service.ingest.buckets import list_new_buckets
from ascend_assets.service.ingest.scan_roots import scan_roots
from ascend_assets.service.ingest.settle_policy import SettlePolicy
from ascend_assets.service.upkeep.forget import captures_on_disk
from ascend_assets.store.history_files import HISTORY_LOCK
from ascend_assets.store.home import Home
from ascend_assets.store.job_settings import job_matches
from ascend_assets.store.json_files import load_json, save_json
from ascend_assets.store.locks import is_held, locked
from ascend_assets.store.manifest import amend_manifest, read_manifest
from ascend_assets.store.partition_status import PartitionStatus, partition_statuses
from ascend_assets.store.registry import RootEntry, open_registry
from ascend_assets.store.settings import Root

_CLAIM_FILE = "backfill.json"


@dataclass(frozen=True)
class Selection:
    """Which runs a backfill is limited to. What is empty limits nothing."""

    jobs: Sequence[str] = ()
    """Patterns as in a shell."""
    runs: Sequence[str] = ()
    since: date | None = None
    until: date | None = None
    """Both days are included."""

    def __bool__(self) -> bool:
        return any((self.jobs, self.runs, self.since, self.until))

    def has_job(self, job: str) -> bool:
        return not self.jobs or job_matches(job, self.jobs)

    def has(self, job: str, key: str | None, collected: float, zone: tzinfo | None) -> bool:
        day = datetime.fromtimestamp(collected, zone).date()
        is_in_time = (self.since or date.min) <= day <= (self.until or date.max)
        return self.has_job(job) and is_in_time and (not self.runs or key in self.runs)


@dataclass(frozen=True)
class Backlog:
    home: Home
    paths: tuple[Path, ...]
    """Empty for everything that the home knows."""
    selection: Selection = Selection()

    def roots(self) -> list[RootEntry]:
        with open_registry(self.home.store) as registry:
            known = registry.roots()
        wanted = {root.path for root in _roots_of(self.home, self.paths)}
        return [root for root in known if root.path in wanted]

    def covers(self, root: RootEntry, capture: str) -> bool:
        if not self.paths or root.path in self.paths:
            return True
        return any(map((root.path / capture).is_relative_to, self.paths))

    def has_missing_root(self, runs: Sequence[PartitionStatus]) -> bool:
        """An empty root counts as missing only if runs are waiting for it."""
        needed = {partition.root for partition in runs if partition.waiting_for}
        return any(
            not (can_open(root.path) or root.has_moved)
            or root.has_outage
            or (not root.reachable and root.name in needed)
            for root in self.roots()
        )

    def selects(self, job: str, key: str | None, collected: float) -> bool:
        return self.selection.has(job, key, collected, self.home.settings.zone)

    def statuses(self) -> list[PartitionStatus]:
        return [each for each in self.covered() if self.selects(each.job, each.key, each.started)]

    def work(self, *, force: bool = False) -> list[PartitionStatus]:
        """What the backfill is to analyse. A pruned run needs all of its captures for that."""
        with open_registry(self.home.store) as registry:
            return [
                each
                for each in self.statuses()
                if each.due
                or (force and each.state in ("done", "unusable"))
                or (force and each.state == "pruned" and all(captures_on_disk(registry, each.key)))
            ]

    def left_out(self, home: Home) -> int:
        """How many new runs were not selected, but lie under a root that `home` watches."""
        if not self.selection:
            return 0
        unselected = {each.key for each in self.covered()} - {each.key for each in self.statuses()}
        return sum(r.key in unselected and r.state == "new" for r in partition_statuses(home))

    def has_forgotten_runs(self) -> bool:
        forgotten = self.home.store.forgotten()
        return bool(forgotten & self._keys() if self.paths else forgotten)

    def _keys(self) -> set[str | None]:
        """Of the runs that have a capture under the paths."""
        keys = set()
        with open_registry(self.home.store) as registry:
            for root in self.roots():
                copies = registry.copies(root.name)
                for capture in registry.captures(root.name):
                    if self.covers(root, capture.name_in_run):
                        keys.add(capture.run or copies.get(capture.name))
        return keys

    def covered(self) -> list[PartitionStatus]:
        """All that lies under the paths, selected or not."""
        every = partition_statuses(self.home)
        if not self.paths:
            return every
        keys = self._keys()
        return [
            each
            for each in every
            if each.key in keys
            # A run that has changed its job takes its history along, wherever its captures lay.
            or (each.state == "changed" and self._has_other_job(each))
            or (each.evidence and any(map(each.evidence.is_relative_to, self.paths)))
        ]

    def _has_other_job(self, partition: PartitionStatus) -> bool:
        manifest = read_manifest(partition.folder)
        return manifest is not None and manifest.job != partition.job


def find_backlog(
    home: Home,
    paths: Sequence[Path],
    on_progress: OnProgress | None = None,
    *,
    selection: Selection | None = None,
    watch: bool = True,
) -> Backlog:
    """Register what has settled under `paths`. With `watch`, remember those that are new roots."""
    backlog = Backlog(home, tuple(map(home.locate, paths)), selection or Selection())
    roots, watched = _roots_of(home, backlog.paths), home.roots()
    if not (roots or home.store.complete_runs()):
        raise UsageError("operation.no_roots", home=str(home.path))
    list_new_buckets(home, backlog.paths)
    _require_paths([path for path in backlog.paths if not is_placeholder(path)], watched)
    for root in roots:
        if root not in watched:
            _require_captures(root.path)
    if watch:
        home.remember(backlog.paths)
    else:
        home.require_watchable(root.path for root in roots if root not in watched)
        home = home.with_roots(roots)
    home.store.sweep()
    settle_policy = SettlePolicy(home.settings.settle_seconds, trust_file_times=True)
    scan_roots(home, settle_policy, roots=roots, on_progress=on_progress)
    backlog = replace(backlog, home=home)
    # Only now is it known what a watched bucket holds.
    listed = [root.path for root in backlog.roots() if root.reachable and is_placeholder(root.path)]
    _require_paths([p for p in backlog.paths if any(map(p.is_relative_to, listed))], watched)
    return backlog


def request_reread(home: Home, partitions: Iterable[PartitionStatus]) -> None:
    """Mark their results as outdated, so that even an interrupted `--force` gets finished."""
    store = home.store
    for each in partitions:
        with locked(store.run_lock_file(each.key)), locked(store.lock_file(HISTORY_LOCK)):
            if manifest := read_manifest(each.folder):
                amend_manifest(each.folder, replace(manifest, recompute=True, reread=True))


@contextmanager
def backfill_lock(home: Home) -> Iterator[None]:
    """One backfill at a time: a second would only race the first for the same runs."""
    with locked(home.store.lock_file("backfill")):
        try:
            yield
        finally:
            (home.store.path / _CLAIM_FILE).unlink(missing_ok=True)


def is_backfilling(home: Home) -> bool:
    return is_held(home.store.lock_file("backfill"))


def claim(home: Home, keys: Iterable[str]) -> None:
    save_json(home.store.path / _CLAIM_FILE, list(keys))


def claimed(home: Home) -> set[str]:
    """The partitions that a running backfill is going to materialize."""
    keys = load_json(home.store.path / _CLAIM_FILE, set[str])
    return keys if keys and is_backfilling(home) else set()


def _roots_of(home: Home, paths: Sequence[Path]) -> list[Root]:
    """For each path, the innermost root that holds it, or a new one; and the roots inside it."""
    roots = sorted(home.roots(), key=lambda root: root.path)
    if not paths:
        return roots
    chosen: list[Root] = []
    for path in sorted(paths):
        holders = [root for root in (*chosen, *roots) if path.is_relative_to(root.path)]
        chosen.append(max(holders, key=lambda root: root.path, default=Root(path=path)))
        chosen += [root for root in roots if path in root.path.parents]
    return list(dict.fromkeys(chosen))


def _require_paths(paths: Sequence[Path], watched: Sequence[Root]) -> None:
    for path in paths:
        if not path.exists() and not _is_in_missing_root(path, watched):
            raise InputError("error.no_such_path", path=str(path))


def _is_in_missing_root(path: Path, watched: Sequence[Root]) -> bool:
    """That is no typing mistake. The backfill goes on, and reports the root as unreachable."""
    holders = (root.path for root in watched if path.is_relative_to(root.path))
    return any(not can_open(root) or not any(root.glob("*")) for root in holders)


def _require_captures(path: Path) -> None:
    """Refuse a mistyped folder before it is watched. `find_runs` raises the clearest error."""
    if not scan(path).entries and not find_evidence(path, searched=SearchedFiles()).evidence:
        if is_placeholder(path):
            raise InputError("bucket.no_capture", url=str(path))
        find_runs(path)
