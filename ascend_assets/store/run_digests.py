"""A run's digest, from the store alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ascend_assets.captures.capture import Capture, Run
from ascend_assets.captures.inputs.read import InputTables
from ascend_assets.captures.inputs.registry import InputTable
from ascend_assets.core.messages import Message, Problem
from ascend_assets.core.options import Filter
from ascend_assets.profiling.digest.derive import with_supplementary
from ascend_assets.profiling.digest.digest import CaptureDigest, Digest, merge
from ascend_assets.store.digests import StoredDigest, load_digest, updated_digest
from ascend_assets.store.input_tables import load_input
from ascend_assets.store.rows import load_rows, rows_in


@dataclass(frozen=True)
class RunReadings:
    """How the stored readings of a run relate to its captures, as of their last update."""

    run: Run
    """A capture whose earlier reading is used is described as it was then."""
    notes: dict[str, list[Problem]]
    """By capture: problems that its stored reading does not have, such as that it is older."""
    lost: list[str]
    """The captures that now give fewer kernels than the run's tables have of them."""
    unread: list[str]
    """For each capture that had to be read and could not be, a file that did not open."""
    read_failed: Message | None
    """The first read error that may not happen again."""
    earlier_filter: Filter


def derive_run_digest(
    folder: Path, readings: RunReadings, row_filter: Filter, loaded: Mapping[str, StoredDigest]
) -> Digest:
    """A capture without rows cannot take a new filter. The run then keeps its earlier one.

    `loaded` has current, unfiltered digests, which need not be read again.
    """
    originals = [capture for capture in readings.run.captures if not capture.copy_of]
    usable = {} if row_filter else loaded
    stored = {
        c.name: usable.get(c.name) or updated_digest(folder, c, row_filter) for c in originals
    }
    earlier = readings.earlier_filter
    if row_filter != earlier and (
        readings.lost
        or any(updated_digest(folder, c, earlier) for c in originals if not stored[c.name])
    ):
        return derive_run_digest(folder, readings, earlier, loaded)
    return _merged(folder, readings, stored, row_filter)


def load_run_digest(folder: Path, readings: RunReadings, row_filter: Filter) -> Digest:
    """What `derive_run_digest` gave with that filter. Nothing is written."""
    originals = (capture for capture in readings.run.captures if not capture.copy_of)
    stored = {c.name: load_digest(folder, c, row_filter) for c in originals}
    return _merged(folder, readings, stored, row_filter)


def without_rows(folder: Path, readings: RunReadings) -> list[str]:
    """The captures that the run has kernels of, but no stored rows."""
    filters = {Filter(), readings.earlier_filter}
    return [
        capture.name
        for capture in readings.run.captures
        if not capture.copy_of
        and load_rows(folder, capture.name) is None
        and (capture.name in readings.lost or any(load_digest(folder, capture, f) for f in filters))
    ]


def _merged(
    folder: Path, readings: RunReadings, stored: dict[str, StoredDigest | None], row_filter: Filter
) -> Digest:
    digests = []
    for capture in readings.run.captures:
        found = stored.get(capture.name)
        digest = found.digest if found else CaptureDigest()
        notes = () if capture.copy_of else readings.notes.get(capture.name, ())
        digests.append(replace(digest, problems=(*digest.problems, *notes)))
    digests = with_supplementary(readings.run.captures, digests, partial(_stored_inputs, folder))
    return replace(merge(readings.run, digests, row_filter), stored_rows=rows_in(folder))


def _stored_inputs(
    folder: Path, captures: Sequence[Capture], table: InputTable
) -> Iterator[InputTables]:
    for capture in captures:
        stored = load_input(folder, capture.name, table)
        yield stored.content if stored else InputTables({}, [])
