"""Bringing a run's stored kernel rows and input tables up to date with its captures.

A stored reading is only ever replaced by one that is no worse.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from ascend_assets.captures.capture import Capture, Run
from ascend_assets.captures.inputs.read import (
    UNREADABLE,
    read_supplementary,
    source_files,
    table_fingerprint,
)
from ascend_assets.captures.inputs.registry import InputTable, supplementary_tables
from ascend_assets.core.errors import WriteError
from ascend_assets.core.files import can_open
from ascend_assets.core.messages import Message, Problem, problem
from ascend_assets.core.options import Filter
from ascend_assets.formats.sqlite import write_ahead_log
from ascend_assets.profiling.digest.derive import derive_digest
from ascend_assets.profiling.digest.digest import CaptureDigest
from ascend_assets.profiling.digest.parallel import Reading, read_captures
from ascend_assets.service.materialize.compare_readings import (
    KEPT,
    error_count,
    is_worse,
    kernel_count,
)
from ascend_assets.service.materialize.dask_cluster import dask_executor
from ascend_assets.store.checksums import cached_hash
from ascend_assets.store.digests import StoredDigest, save_reading, stored_filters, updated_digest
from ascend_assets.store.folders import Store
from ascend_assets.store.input_tables import StoredInput, load_input, save_input
from ascend_assets.store.rows import decode_rows, encode_rows
from ascend_assets.store.run_digests import RunReadings
from ascend_assets.store.run_records import RunRecord
from ascend_assets.store.settings import Settings

TRANSIENT_ERRORS = ("cannot_read", "reader_crashed")
"""A failing disk, a missing mount or a lack of memory says nothing about the capture."""


class RowUpdate:
    """One update of one run. Hold the run's lock."""

    def __init__(
        self, store: Store, run: Run, overwritten: set[str], earlier: RunRecord | None
    ) -> None:
        """The files of an `overwritten` capture now belong to another run, and are never read."""
        self._run, self._earlier = run, earlier
        self._folder, self._scratch = store.digest_folder(run.name), store.scratch / run.name
        self._overwritten = overwritten | {c.name for c in run.captures if _is_rewritten(c)}
        self._before = {c.name: c for c in earlier.run.captures} if earlier else {}
        self._earlier_filter = (
            Filter(**earlier.filter)
            if earlier
            else min(stored_filters(self._folder), key=str, default=Filter())
        )
        self._described = {capture.name: capture for capture in run.captures}
        self._kernels: dict[str, int] = {}
        self._notes: dict[str, list[Problem]] = defaultdict(list)
        self._lost: list[str] = []
        self._unread: set[str] = set()
        self._failures: list[Message] = []
        self.read_count = 0
        self.unchanged: dict[str, StoredDigest] = {}
        """The unfiltered digests that were found to be current, by capture."""

    def apply(self, settings: Settings, *, reread: bool = False) -> RunReadings:
        """With `reread`, unchanged captures are parsed again too, if they are still there."""
        originals = [c for c in self._run.captures if not c.copy_of]
        stored = {c.name: self._stored(c) for c in originals}
        due, closed = [], set()
        for capture in originals:
            row_filter, found = stored[capture.name]
            is_there = capture.name not in self._overwritten
            must_reread = reread and is_there and not _unreadable_file(capture)
            if found and found.current and not must_reread:
                self._note_use(capture, found.digest, found)
                if not row_filter:
                    self.unchanged[capture.name] = found
                continue
            if is_there and (file := _unreadable_file(capture)):
                self._unread.add(str(file))
                closed.add(capture.name)
                # The files that do open are still better than nothing stored.
                is_there = not found and os.path.lexists(capture.outer_path)
            if is_there:
                due.append(capture)
            else:
                self._fall_back(capture, found, problem("earlier_digest", "info"))
        for capture, reading in self._read(due, settings):
            self._keep_better(capture, reading, *stored[capture.name], capture.name in closed)

        run = replace(self._run, captures=tuple(map(self._unless_a_copy, self._run.captures)))
        for table in supplementary_tables():
            self._update_table([c for c in run.captures if not c.copy_of], table)
        lost = [c.name for c in run.captures if c.name in self._lost and not c.copy_of]
        failure = next(iter(self._failures), None)
        self.read_count = len(due)
        notes = dict(sorted(self._notes.items()))
        return RunReadings(run, notes, lost, sorted(self._unread), failure, self._earlier_filter)

    def stored_hashes(self) -> list[str | None]:
        """Of the files that hold the run's rows and supplementary tables."""
        files = [*self._folder.glob("*.rows.parquet"), *self._folder.glob("*.supplement")]
        return [*map(cached_hash, sorted(files, key=str))]

    def _stored(self, capture: Capture) -> tuple[Filter, StoredDigest | None]:
        """The digest to compare a new reading with. A capture without rows may have no full one."""
        if found := updated_digest(self._folder, capture, Filter()):
            return Filter(), found
        return self._earlier_filter, updated_digest(self._folder, capture, self._earlier_filter)

    def _read(
        self, captures: list[Capture], settings: Settings
    ) -> Iterator[tuple[Capture, Reading]]:
        if not captures:
            return
        address = settings.dask_scheduler
        with dask_executor(address) if address else nullcontext() as executor:
            for position, reading in read_captures(
                captures,
                Filter(),
                encode_rows=encode_rows,
                executor=executor,
                workers=settings.workers,
                scratch=self._scratch,
            ):
                for found in reading.digest.problems:
                    if found.message.code == "cannot_write":  # No room to unpack or copy it.
                        raise WriteError(found.message)
                yield captures[position], reading

    def _keep_better(
        self,
        capture: Capture,
        reading: Reading,
        row_filter: Filter,
        stored: StoredDigest | None,
        is_incomplete: bool,
    ) -> None:
        new, rows = reading.digest, reading.rows_file
        failures = [p.message for p in new.problems if p.message.code in TRANSIENT_ERRORS]
        self._failures += [] if is_incomplete else failures  # It is read when the file opens.
        if rows and row_filter:
            new = derive_digest(decode_rows(rows).parsed, row_filter)
        if stored and is_worse(new, stored):
            now, then = kernel_count(new), kernel_count(stored.digest)
            note = problem(KEPT, "warning", capture=capture.name, now=now, stored=then)
            self._fall_back(capture, stored, note)
        elif stored and (failures or not rows):
            self._fall_back(capture, stored, problem("earlier_digest", "info"))
        elif self._note_use(capture, new, stored) and rows:
            # Stored as it arrives, so that a killed run goes on where it stopped.
            if failures or is_incomplete:  # With no fingerprint, it is read again next time.
                capture = replace(capture, fingerprint="")
                rows = encode_rows(capture, decode_rows(rows).parsed)
            save_reading(self._folder, capture, rows, reading.digest)
        else:
            self._notes[capture.name] += new.problems

    def _fall_back(self, capture: Capture, stored: StoredDigest | None, note: Problem) -> None:
        """Use the stored reading, and describe the capture as it was then."""
        self._notes[capture.name].append(note if stored else problem("capture_gone", "error"))
        if stored and not stored.same_files:
            before = self._before.get(capture.name, capture)
            capture = replace(before, path=capture.path, archive=capture.archive, copy_of=None)
            self._described[capture.name] = capture
        self._note_use(capture, stored.digest if stored else CaptureDigest(), stored)

    def _note_use(
        self, capture: Capture, digest: CaptureDigest, stored: StoredDigest | None
    ) -> bool:
        """False if its stored reading is damaged or deleted, and `digest` cannot replace that."""
        now = self._kernels[capture.name] = kernel_count(digest)
        had = self._earlier.kernels.get(capture.name, 0) if self._earlier else 0
        if not had or (stored and kernel_count(stored.digest) >= had):
            return True
        has_errors = error_count(digest) > 0
        if self._before[capture.name].content_key == capture.content_key:
            is_lost = now < had and (has_errors or not now)
        else:  # More kernels that contradict the capture's other files are another job's.
            is_lost = now < had or has_errors
        self._lost += [capture.name] if is_lost else []
        return not is_lost

    def _unless_a_copy(self, capture: Capture) -> Capture:
        """Damage to a capture or to its copy makes them differ. They still count only once."""
        before = self._before.get(capture.name)
        if capture.copy_of or not (before and before.copy_of in self._kernels):
            return self._described[capture.name]
        is_larger = self._kernels[capture.name] > self._kernels[str(before.copy_of)]
        return self._described[capture.name] if is_larger else before

    def _update_table(self, captures: Sequence[Capture], table: InputTable) -> None:
        """A stored table outlives its files, and a damaged file never replaces a longer table."""
        on_disk = {c.name: c.fingerprint for c in self._run.captures}
        stored = {c.name: load_input(self._folder, c.name, table) for c in captures}
        due = []
        for capture in captures:
            files, found = source_files(capture, table), stored[capture.name]
            if not files or (found and found.fingerprint == table_fingerprint(capture, table)):
                continue
            files = [capture.archive] if capture.archive else files
            if capture.name in self._overwritten or on_disk[capture.name] != capture.fingerprint:
                files = []
            self._unread.update(str(file) for file in files if not can_open(file))
            if any(map(os.path.lexists, files)):
                due.append(capture)
            elif not found:
                self._notes[capture.name].append(problem("input_gone", "info", table=table.name))
        for capture, new in zip(due, read_supplementary(due, table, self._scratch), strict=True):
            found, rows = stored[capture.name], len(new.parts.get(table.name, ()))
            stored_rows = len(found.content.parts.get(table.name, ())) if found else 0
            if (new.problems or not rows) and rows < stored_rows:
                kept = problem("earlier_input_kept", "warning", table=table.name)
                self._notes[capture.name] += [*new.problems, kept]
                continue
            # With no fingerprint, a file that could not be read is tried again next time.
            is_read = all(each.check != UNREADABLE for each in new.problems)
            fingerprint = table_fingerprint(capture, table) if is_read else ""
            save_input(self._folder, capture.name, table, StoredInput(fingerprint, new))


def _unreadable_file(capture: Capture) -> Path | None:
    files = capture.primary_files()
    needed = [path for kind, paths in files.items() if kind != "spare_kernels" for path in paths]
    databases = (*files["database"], *files.get("analysis_database", ()))
    needed += filter(None, map(write_ahead_log, databases))
    if capture.archive and needed:
        needed = [capture.archive]
    return next((file for file in needed if not can_open(file)), None)


def _is_rewritten(capture: Capture) -> bool:
    """Since it was registered. Only the next scan can tell whose profile it now is."""
    files = capture.files
    tables = (capture.archive, *files.kernels, files.database, *files.statistics)
    try:
        return next(filter(None, tables)).stat().st_mtime_ns / 1e9 > capture.modified
    except (OSError, StopIteration):
        return False
