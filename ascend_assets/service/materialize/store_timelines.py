"""Bringing a run's stored host timelines up to date with its captures.

A stored timeline outlives its files, and a damaged file never replaces it.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ascend_assets.captures.capture import Capture
from ascend_assets.captures.host.read import (
    UNREADABLE_TIMELINE,
    read_timelines,
    timeline_files,
    timeline_fingerprint,
)
from ascend_assets.captures.host.timeline import HostTimeline
from ascend_assets.captures.inputs.registry import TRACE
from ascend_assets.core.errors import WriteError
from ascend_assets.core.messages import problem
from ascend_assets.core.options import Options
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.host.timelines import HostEvents, read_host_events
from ascend_assets.service.materialize.store_rows import TRANSIENT_ERRORS
from ascend_assets.store.host_timelines import StoredTimeline, load_timeline, save_timeline

Timelines = Iterator[tuple[Capture, HostTimeline]]


def update_host_events(folder: Path, scratch: Path, digest: Digest, options: Options) -> HostEvents:
    """Hold the run's lock."""

    def read(captures: Sequence[Capture]) -> Timelines:
        due = [capture for capture in captures if _is_due(folder, capture)]
        for capture, timeline in read_timelines(due, scratch):
            if not timeline or _is_of_run(timeline, capture, digest):
                _keep_better(folder, capture, timeline)
        return _stored(folder, captures)

    return read_host_events(digest, options, read)


def load_host_events(folder: Path, digest: Digest, options: Options) -> HostEvents:
    """What `update_host_events` gave. Nothing is read from the captures."""
    return read_host_events(digest, options, lambda captures: _stored(folder, captures))


def _is_due(folder: Path, capture: Capture) -> bool:
    stored = load_timeline(folder, capture.name)
    if stored and stored.fingerprint == timeline_fingerprint(capture):
        return False
    return any(
        map(os.path.lexists, [capture.archive] if capture.archive else timeline_files(capture))
    )


def _is_of_run(timeline: HostTimeline, capture: Capture, digest: Digest) -> bool:
    """A later night may have overwritten the files since the kernel rows were stored."""
    ranks = digest.ranks.index[digest.ranks["capture"] == capture.name]
    started_ns = digest.timeline.loc[digest.timeline["rank"].isin(ranks), "start_ns"].min()
    return bool(
        timeline.kernels["start_ns"].min() <= started_ns <= timeline.kernels["end_ns"].max()
    )


def _keep_better(folder: Path, capture: Capture, new: HostTimeline) -> None:
    failures = [found for found in new.problems if found.check == UNREADABLE_TIMELINE]
    for found in failures:
        if found.message.code == "cannot_write":  # No room to unpack or copy it.
            raise WriteError(found.message)
    stored = load_timeline(folder, capture.name)
    if stored and stored.timeline and not new:
        kept = problem("earlier_timeline_kept", "warning")
        new = replace(stored.timeline, problems=(*new.problems, kept))
    # With no fingerprint, a file that did not open is tried again next time.
    is_transient = any(found.message.code in TRANSIENT_ERRORS for found in failures)
    fingerprint = "" if is_transient else timeline_fingerprint(capture)
    save_timeline(folder, capture.name, StoredTimeline(fingerprint, new))


def _stored(folder: Path, captures: Sequence[Capture]) -> Timelines:
    for capture in captures:
        if stored := load_timeline(folder, capture.name):
            yield capture, stored.timeline
        else:
            gone = [problem("timeline_gone", "info")] if capture.files.of_kind(TRACE.kind) else []
            yield capture, HostTimeline(problems=tuple(gone))
