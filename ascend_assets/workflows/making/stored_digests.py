"""The digests of a registered run: from the store where they are current, else read and stored."""

import os
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from ascend_assets.files import can_open
from ascend_assets.model.capture import Capture, Run
from ascend_assets.model.digest import CaptureDigest
from ascend_assets.model.errors import CANNOT_READ, CANNOT_WRITE, WriteError
from ascend_assets.model.message import problem
from ascend_assets.model.options import Filter
from ascend_assets.readers.tables.database import NOT_COPIED, write_ahead_log
from ascend_assets.store.digests import StoredDigest, has_digest, load_digest, save_digest
from ascend_assets.store.folders import Store
from ascend_assets.workflows.digesting import digest_captures

_NO_ROOM = (CANNOT_WRITE, NOT_COPIED)
"""To unpack an archive, or to copy a database."""
_MISHAPS = (CANNOT_READ, "health.reader_failed")


@dataclass(frozen=True)
class Engine:
    """Where captures are read. It is connected only if there is one to read."""

    workers: int | None = None
    connect: Callable[[], AbstractContextManager[Executor | None]] = nullcontext


@dataclass(frozen=True)
class RunDigests:
    digests: list[CaptureDigest]
    """In the order of the run's captures."""
    filter: Filter
    read: int
    """How many captures were read now, and not taken from the store."""
    unread: list[str]
    """For each capture that had to be read and could not be, a file that did not open."""


def read_through_store(
    store: Store,
    run: Run,
    overwritten: set[str],
    row_filter: Filter,
    earlier_filter: Filter,
    engine: Engine,
) -> RunDigests:
    """If a capture is gone and was only read with `earlier_filter`, the run keeps that filter.

    What lies in the place of an `overwritten` capture is another run's, and is never read.
    """
    folder = store.digest_folder(run.name)
    overwritten = overwritten | {c.name for c in run.captures if _is_rewritten(c)}
    if earlier_filter != row_filter and any(
        has_digest(folder, capture, earlier_filter)
        and not has_digest(folder, capture, row_filter)
        and (capture.name in overwritten or _closed_file(capture))
        for capture in run.captures
    ):
        kept = read_through_store(store, run, overwritten, earlier_filter, earlier_filter, engine)
        closed = (_closed_file(c) for c in run.captures if c.name not in overwritten)
        return replace(kept, unread=[str(file) for file in closed if file])

    stored = {c.name: load_digest(folder, c, row_filter) for c in run.captures if not c.copy_of}
    digests = {name: found.digest for name, found in stored.items() if found and found.current}
    digests |= {name: _stand_in(stored[name]) for name in overwritten & (stored.keys() - digests)}
    due = [c for c in run.captures if c.name in stored and c.name not in digests]
    # Where some files do not open, the others are still better than nothing stored.
    readable = [c for c in due if not (_closed_file(c) and (stored[c.name] or _is_gone(c)))]
    fresh = _read(store, run.name, readable, row_filter, engine) if readable else {}

    unread = []
    for capture in due:
        if file := _closed_file(capture):
            unread.append(str(file))
        if capture.name in fresh and not (file and stored[capture.name]):
            digests[capture.name] = fresh[capture.name]
        else:
            digests[capture.name] = _stand_in(stored[capture.name])
    in_order = [digests.get(capture.name, CaptureDigest()) for capture in run.captures]
    return RunDigests(in_order, row_filter, len(fresh), unread)


def _read(
    store: Store, key: str, captures: list[Capture], row_filter: Filter, engine: Engine
) -> dict[str, CaptureDigest]:
    """Each digest is stored as it arrives, so that a killed run goes on where it stopped."""
    digests = {}
    with engine.connect() as executor:
        for position, digest in digest_captures(
            captures,
            row_filter,
            executor=executor,
            workers=engine.workers,
            scratch=store.scratch / key,
        ):
            capture = captures[position]
            digests[capture.name] = digest
            if _tells_of_the_capture(digest) and not _closed_file(capture):
                save_digest(store.digest_folder(key), capture, row_filter, digest)
    return digests


def _tells_of_the_capture(digest: CaptureDigest) -> bool:
    """A failing disk or a lack of memory says nothing about it, and is not to be remembered."""
    for found in digest.problems:
        if found.message.key in _NO_ROOM:
            raise WriteError(found.message.key, **found.message.values)
    return not any(found.message.key in _MISHAPS for found in digest.problems)


def _stand_in(stored: StoredDigest | None) -> CaptureDigest:
    if stored is None:
        return CaptureDigest(problems=(problem("capture_gone", "error"),))
    note = problem("earlier_digest", "info")
    return replace(stored.digest, problems=(*stored.digest.problems, note))


def _closed_file(capture: Capture) -> Path | None:
    files = capture.files
    databases = list(filter(None, (files.database, files.analysis_database)))
    single = (*databases, *map(write_ahead_log, databases), files.step_trace, files.communication)
    needed = [*files.kernels, *files.statistics, *filter(None, single)]
    if capture.archive and needed:
        needed = [capture.archive]
    return next((file for file in needed if not can_open(file)), None)


def _is_rewritten(capture: Capture) -> bool:
    """Since it was registered. Only the next survey can tell whose profile it now is."""
    files = capture.files
    tables = (capture.archive, *files.kernels, files.database, *files.statistics)
    try:
        return next(filter(None, tables)).stat().st_mtime_ns / 1e9 > capture.modified
    except (OSError, StopIteration):
        return False


def _is_gone(capture: Capture) -> bool:
    return not os.path.lexists(capture.archive or capture.path)
