"""Removing runs and kernel evidence from the store, so that no later scan brings them back."""

import difflib
import os
from collections.abc import Sequence

from ascend_assets.core.errors import InputError
from ascend_assets.core.files import write_file
from ascend_assets.store.evidence_registry import kernel_entries
from ascend_assets.store.history_files import HISTORY_LOCK, accepted_runs, save_accepted_runs
from ascend_assets.store.home import Home
from ascend_assets.store.locks import locked
from ascend_assets.store.partition_status import partition_statuses
from ascend_assets.store.registry import Registry, open_registry
from ascend_assets.store.run_records import save_record


def keys_to_forget(home: Home, name: str) -> list[str]:
    """The run with this key or, if there is none, all that the job of this name has."""
    jobs = {each.key: each.job for each in reversed(partition_statuses(home))}
    if keys := _named(jobs, name):
        return keys
    if _named(_forgotten_jobs(home), name):
        return []
    for similar in difflib.get_close_matches(name, [*jobs.values(), *jobs], n=1):
        raise InputError("forget.misspelt", name=name, similar=similar)
    raise InputError("forget.no_such_name", name=name)


def forget(home: Home, keys: Sequence[str]) -> None:
    """The tombstone comes first. If we are killed after it, the next sweep removes the files."""
    store = home.store
    with locked(store.scan_lock_file), open_registry(store) as registry:
        for key in keys:
            with locked(store.run_lock_file(key)), locked(store.lock_file(HISTORY_LOCK)):
                write_file(store.tombstone(key), b"")
                if registry.run(key):
                    save_record(store, registry.record_of(key))
                    _stop_missing(registry, key)
                store.remove_result(key)
                if key in (accepted := accepted_runs(store)):
                    save_accepted_runs(store, accepted - {key})


def keys_to_restore(home: Home, name: str) -> list[str]:
    """Like `keys_to_forget`, among the forgotten ones whose files are still there."""
    if not (keys := _named(_forgotten_jobs(home), name)):
        raise InputError("forget.not_forgotten", name=name)
    evidence = {entry.key for entry in kernel_entries(home.store) if not entry.gone}
    with open_registry(home.store) as registry:
        present = [key for key in keys if key in evidence or any(captures_on_disk(registry, key))]
    if not present:
        raise InputError("forget.captures_gone", name=name)
    return present


def restore(home: Home, keys: Sequence[str]) -> None:
    """They count as new again."""
    with locked(home.store.scan_lock_file):
        for key in keys:
            home.store.tombstone(key).unlink(missing_ok=True)


def captures_on_disk(registry: Registry, key: str) -> list[bool]:
    """For each capture of a run, whether its files are still where they were found."""
    run = registry.run(key)
    return [
        not entry.overwritten and os.path.lexists(capture.outer_path)
        for entry in (registry.captures(run.root, run=key) if run else ())
        for capture in [registry.load_capture(entry)]
    ]


def _stop_missing(registry: Registry, key: str) -> None:
    """A root that held only this run, and is empty now, must not look like an unmounted disk."""
    if (run := registry.run(key)) and not any(captures_on_disk(registry, key)):
        for entry in registry.captures(run.root, run=key):
            registry.forget_scan_record(run.root, entry.scan_name)
        registry.commit()


def _forgotten_jobs(home: Home) -> dict[str, str]:
    with open_registry(home.store) as registry:
        jobs = {run.key: run.job for run in reversed(registry.runs())}
    jobs |= {entry.key: entry.job for entry in kernel_entries(home.store)}
    forgotten = home.store.forgotten()
    return {key: job for key, job in jobs.items() if key in forgotten}


def _named(jobs: dict[str, str], name: str) -> list[str]:
    return [name] if name in jobs else [key for key, job in jobs.items() if job == name]
