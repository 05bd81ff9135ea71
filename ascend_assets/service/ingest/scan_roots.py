"""Searching the roots, and keeping the registry in step with what has settled under them."""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ascend_assets.captures.discovery.scan import scan
from ascend_assets.core.bucket_paths import is_placeholder
from ascend_assets.core.errors import UsageError
from ascend_assets.core.options import OnProgress
from ascend_assets.core.safe_names import decoded_name
from ascend_assets.formats.archive import archive_stem
from ascend_assets.service.ingest.buckets import follow_moved_home
from ascend_assets.service.ingest.capture_watch import CaptureWatch
from ascend_assets.service.ingest.job_names import JobNames
from ascend_assets.service.ingest.kernel_watch import scan_kernel_evidence
from ascend_assets.service.ingest.moves import Moves
from ascend_assets.service.ingest.run_assigner import RunAssigner
from ascend_assets.service.ingest.settle_policy import SettlePolicy
from ascend_assets.service.upkeep.rename import store_job_name
from ascend_assets.store.home import Home
from ascend_assets.store.locks import FOREVER, locked
from ascend_assets.store.registry import Registry, check_registry, open_registry
from ascend_assets.store.settings import Root


def scan_roots(
    home: Home,
    settle_policy: SettlePolicy,
    *,
    roots: Sequence[Root] | None = None,
    budget_seconds: float = math.inf,
    skip_old: bool = False,
    on_progress: OnProgress | None = None,
) -> None:
    """Register what has settled under `roots`, by default all of the home's.

    With a budget, what does not fit is left to the next scan. So is everything, if another
    process is scanning. `skip_old` is as in `CaptureWatch.scan_root`.
    """
    began = time.monotonic()
    wait_seconds = FOREVER if math.isinf(budget_seconds) else 1
    with locked(home.store.scan_lock_file, wait_seconds) as acquired:
        if not acquired:
            return
        if math.isinf(budget_seconds):
            check_registry(home.store)
        with open_registry(home.store) as registry:
            registry.restore_runs(home.store)
            watches = _watches(home, registry, roots)
            # All are searched first, so that a capture that has moved is missed before it is found.
            found = [watch.scan_root(skip_old=skip_old) for watch in watches]
            # Every scan searches again for what the last one left. So after a long search, the
            # captures are described for as long again.
            searching = time.monotonic() - began
            deadline = began + max(budget_seconds, searching + min(searching, budget_seconds))
            jobs = JobNames(registry)
            moves = Moves(home.store, registry, home.root_paths())
            for watch, pending in zip(watches, found, strict=True):
                now, has_new_rules = time.time(), registry.rules(watch.name) != watch.rules
                if has_new_rules:
                    moves.take_over(watch.name, watch.root.path)
                settled = [
                    (scanned, entry)
                    for scanned, entry in pending
                    if settle_policy.has_settled(entry.since, scanned.last_change, now)
                ]
                left = watch.describe_all(settled, deadline, on_progress)
                if watch.has_outage:
                    continue  # Grouping now would make runs that lack ranks.
                watch.expire_unfinished(now)
                names = watch.name, watch.plain_name
                assigner = RunAssigner(home, registry, jobs, moves, *names, watch.layout, now)
                # Known runs are not judged by descriptions that an earlier version wrote.
                is_current = not any(entry.described for entry in left)
                if has_new_rules and is_current:
                    assigner.regroup()
                    registry.put_rules(watch.name, watch.rules)
                assigner.assign_new(settle_policy.grace_seconds, may_regroup=is_current)
                if watch.layout is None:
                    jobs.keep_dated_folders_whole(watch.name)
                registry.commit()
            answering = [watch for watch in watches if not watch.has_outage]
            scan_kernel_evidence(home, registry, answering, settle_policy, deadline)
            # Other runs take their new job when they are analysed again. A pruned run never is.
            registered = {run.key: run.job for run in registry.runs()}
            for run in home.store.complete_runs():
                job = registered.get(run.key, run.manifest.job)
                if run.manifest.is_pruned and job != run.manifest.job:
                    store_job_name(home.store, run.key, job)


def quick_scan(home: Home) -> None:
    """Only record what is there now, unless another process is doing so. No capture is opened.

    Buckets are left out: that is slow, and the caller may lack the service's credentials.
    """
    with locked(home.store.scan_lock_file, wait_seconds=0) as acquired:
        if acquired:
            with open_registry(home.store) as registry:
                every = _watches(home, registry, None)
                watches = [watch for watch in every if not is_placeholder(watch.root.path)]
                for watch in watches:
                    watch.scan_root()
                scan_kernel_evidence(home, registry, watches, SettlePolicy(math.inf), None)


def _watches(home: Home, registry: Registry, roots: Sequence[Root] | None) -> list[CaptureWatch]:
    follow_moved_home(home, registry)
    watched = home.roots()
    paths, known = [root.path for root in watched], {e.name: e.path for e in registry.roots()}
    watches = []
    for root in watched if roots is None else roots:
        name = _root_name(root, watched, known)
        known[name] = root.path
        watches.append(CaptureWatch(home, registry, root, name, paths))
    return watches


def _root_name(root: Root, watched: Sequence[Root], known: Mapping[str, Path]) -> str:
    """The name that the root has always had, else its own, else enough of its path to be unique."""
    for name, path in known.items():
        if path == root.path:
            return name
    if root.name:
        holder = known.get(root.name)
        # A root that has moved leaves nothing behind. Two that share a name would share their runs.
        if holder and holder in {each.path for each in watched} and scan(holder).entries:
            raise UsageError("settings.root_name_twice", name=root.name)
        return root.name
    taken = {*known, *(other.name for other in watched)}
    parts = [decoded_name(part) for part in root.path.parts[1:]]
    name = archive_stem(parts.pop()) if parts else "root"
    while name in taken:
        name = f"{parts.pop() if parts else 'other'}-{name}"
    return name
