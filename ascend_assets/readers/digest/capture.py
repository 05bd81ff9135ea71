"""Digesting one capture: the best source of its kernels, and the vendor's tables beside it."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath

import pyarrow as pa

from ascend_assets.model.capture import Capture
from ascend_assets.model.digest import NO_DEVICE, NO_STEP, SCHEMAS, CaptureDigest
from ascend_assets.model.errors import InputError
from ascend_assets.model.message import Problem, Severity, problem
from ascend_assets.model.options import Filter
from ascend_assets.readers.captures.names import parse_file_name
from ascend_assets.readers.digest.counters import median_vote
from ascend_assets.readers.digest.cross_check import cross_check
from ascend_assets.readers.digest.kernels import KernelReading
from ascend_assets.readers.digest.totals import Totals, statistic_totals
from ascend_assets.readers.tables.blocks import Block
from ascend_assets.readers.tables.encoding import decode
from ascend_assets.readers.tables.header import simplified
from ascend_assets.readers.tables.kernel_database import database_blocks
from ascend_assets.readers.tables.layouts import KERNELS, STATISTICS
from ascend_assets.readers.tables.small_tables import (
    Record,
    read_database_steps,
    read_statistics,
    read_step_trace,
)
from ascend_assets.readers.tables.table_file import open_table
from ascend_assets.readers.tables.transfers import read_communication_json, read_database_transfers


def digest_capture(
    capture: Capture,
    row_filter: Filter,
    threads: int = 1,
    on_bytes: Callable[[int], None] | None = None,
) -> CaptureDigest:
    """Read a capture once. A file that cannot be used is named in `problems`, never raised."""
    reader = _Reader(capture, row_filter, threads, on_bytes)
    digest = reader.kernels()
    parts = digest.parts | reader.vendor_parts(digest)
    return replace(digest, parts=parts, problems=(*reader.problems, *digest.problems))


@dataclass
class _Reader:
    capture: Capture
    row_filter: Filter
    threads: int
    on_bytes: Callable[[int], None] | None
    problems: list[Problem] = field(default_factory=list)
    loose_statistics: list[Path] = field(default_factory=list)

    def kernels(self) -> CaptureDigest:
        """From the kernel table; from another export that has more; else from op_statistic."""
        source, reading = self._from_tables(self.capture.files.kernels)
        statistics, statistic_problems = self._statistics()
        statistics = [row for row in statistics if row["op_type"] not in reading.task_types]
        expected = sum(row["calls"] for row in statistics)
        damaged = reading.rows_lost or self.problems or reading.counts["compute"] < expected
        if damaged or not reading.rows:
            source, reading = self._from_other_export(source, reading)

        if reading.counts["compute"]:
            self.problems += _as_warnings(statistic_problems)
            whole = not any(found.severity == "error" for found in statistic_problems)
            return _digest_of(reading, source, statistics if whole else [], self.row_filter)
        self.problems += statistic_problems
        self.problems += [found for faults in reading.faults for found in faults.problems()]
        if statistics:
            return self._from_statistics(statistics)
        if reading.faults and not reading.rows_lost:
            check = "only_placeholders" if reading.counts["placeholders"] else "no_kernels"
            self.problems.append(problem(check, "error", file=reading.faults[0].file))
        return CaptureDigest(skipped_rows=reading.rows_lost)

    def vendor_parts(self, digest: CaptureDigest) -> dict[str, pa.Table]:
        """Step times and the split of collectives. They are optional, so a fault is a warning."""
        files, device = self.capture.files, self._only_device(digest)
        steps: list[Record] = []
        transfers: list[Record] = []
        for path, read_steps in (
            (files.step_trace, read_step_trace),
            (files.analysis_database, read_database_steps),
        ):
            if path and not steps:
                with self._sparing("unreadable_extra"):
                    steps, problems = read_steps(path, self._name(path), device)
                    self.problems += _as_warnings(problems)
        for path, read_transfers in (
            (files.communication, read_communication_json),
            (files.analysis_database, read_database_transfers),
        ):
            if path and not transfers:
                with self._sparing("unreadable_extra"):
                    transfers = read_transfers(path, self._name(path))

        wanted = self.row_filter.steps
        transfers = [
            row | {"device": device}
            for row in transfers
            if self.row_filter.keeps_name(row["name"]) and (not wanted or row["step"] in wanted)
        ]
        if len({row["step"] for row in steps}) == 1 and _lacks_step_ids(digest):
            # MindSpore calls its one step 0, where the kernel rows have no id.
            steps = [row | {"step": NO_STEP} for row in steps]
            transfers = [row | {"step": NO_STEP} for row in transfers]
        records = {"step_trace": steps, "transfers": transfers}
        return {
            name: pa.Table.from_pylist(rows, SCHEMAS[name])
            for name, rows in records.items()
            if rows
        }

    def _from_other_export(self, source: str, reading: KernelReading) -> tuple[str, KernelReading]:
        """The database or the spare table, if one has more rows than `reading`."""
        files, other_source, other = self.capture.files, source, reading
        if files.database:
            other_source, other = "database", self._from_database(files.database)
        if files.spare_kernels and other.rows <= reading.rows:
            other_source, other = self._from_tables(files.spare_kernels)
        if other.rows <= reading.rows:
            return source, reading
        lost = [found for faults in reading.faults for found in faults.problems()]
        self.problems = _as_warnings([*self.problems, *lost])
        if files.kernels:
            check = "read_from_database" if other_source == "database" else "read_from_spare"
            self.problems.append(problem(check, "warning", file=other.faults[0].file))
        return other_source, other

    def _from_tables(self, paths: Sequence[Path]) -> tuple[str, KernelReading]:
        source, reading = "kernel_details", KernelReading(self.row_filter, self.threads)
        for path in paths:
            name, table = self._name(path), None
            with self._sparing("unreadable"):
                table = open_table(path, name, [KERNELS, STATISTICS], on_bytes=self.on_bytes)
            if table is None:
                continue
            header = table.dialect.header
            if table.layout is STATISTICS:
                self.loose_statistics.append(path)
                continue
            if simplified(header.cells[header.positions["duration_us"]]).startswith("task"):
                source = "op_summary"
            try:
                reading.read(table.blocks, name, self._device(path))
            except InputError as error:
                # Part of the file is in the sums by now, and cannot be taken out again.
                self.problems.append(Problem("unreadable", "error", error.message))
                return source, KernelReading(self.row_filter)
        return source, reading

    def _from_database(self, path: Path) -> KernelReading:
        name, reading = self._name(path), KernelReading(self.row_filter)
        with self._sparing("unreadable"):
            blocks = (partial(_already_parsed, block) for block in database_blocks(path, name))
            reading.read(blocks, name, self._device(path))
            return reading
        return KernelReading(self.row_filter)

    def _statistics(self) -> tuple[list[Record], list[Problem]]:
        records, problems = [], []
        for path in (*self.capture.files.statistics, *self.loose_statistics):
            try:
                rows, faults = read_statistics(path, self._name(path), self._device(path))
                records += rows
                problems += faults.problems()
                if not rows and not faults.rows_lost:
                    problems.append(problem("no_kernels", "error", file=faults.file))
            except InputError as error:
                problems.append(Problem("unreadable", "error", error.message))
        return records, problems

    def _from_statistics(self, statistics: list[Record]) -> CaptureDigest:
        totals, file = Totals(), statistics[0]["file"]
        if self.row_filter.steps or self.row_filter.by_name:
            return CaptureDigest(problems=(problem("cannot_filter", "error", file=file),))
        for record in statistics:
            totals.add(statistic_totals(record), record["file"])
        return CaptureDigest(
            parts={"totals": totals.parts()["totals"]},
            source="op_statistic",
            source_file=file,
            rows=int(sum(row["calls"] for row in statistics)),
            problems=(problem("only_statistics", "warning", file=file),),
        )

    @contextmanager
    def _sparing(self, check: str) -> Iterator[None]:
        """One bad file spares the rest."""
        try:
            yield
        except InputError as error:
            severity: Severity = "error" if check == "unreadable" else "warning"
            self.problems.append(Problem(check, severity, error.message))

    def _name(self, path: Path) -> str:
        """The file's path as the user knows it: relative to the input, like the capture's."""
        if path == self.capture.path:
            return self.capture.name
        inside = path.is_relative_to(self.capture.path)
        parts = path.relative_to(self.capture.path).parts if inside else [path.name]
        # A name in GBK is not text to Python, and could not go into a table.
        return str(PurePosixPath(self.capture.name, *(decode(os.fsencode(p)) for p in parts)))

    def _device(self, path: Path) -> int:
        """The device of rows that do not name one."""
        for folder in path.parts[-3:-1]:
            if found := re.fullmatch(r"device_(\d{1,6})", folder):
                return int(found[1])
        # op_summary_<device>_<model>: a lone number could be anything that a person counted.
        if (name := parse_file_name(path.name)) and len(name.part) > 1:
            return name.part[0]
        devices = self.capture.info.devices
        return devices[0] if len(devices) == 1 else NO_DEVICE

    def _only_device(self, digest: CaptureDigest) -> int:
        if part := digest.parts.get("timeline", digest.parts.get("totals")):
            return int(part["device"][0].as_py())
        return self._device(Path())


def _digest_of(
    reading: KernelReading, source: str, statistics: list[Record], row_filter: Filter
) -> CaptureDigest:
    parts, problems = reading.finish()
    if statistics:
        comparable = not (row_filter.steps or row_filter.by_name or reading.counts["derived_types"])
        ours = reading.counts["compute"], reading.compute_us
        problems += cross_check(ours, parts["totals"] if comparable else None, statistics)
    checks = {found.check for found in problems}
    # Bad rows in the middle also leave fewer than op_statistic has, but only as many as they are.
    unexplained = sum(row["calls"] for row in statistics) - reading.counts["compute"]
    return CaptureDigest(
        parts=parts,
        source=source,
        source_file=reading.faults[0].file,
        rows=reading.rows,
        skipped_rows=reading.rows_lost,
        last_step_cut="cut_off" in checks or unexplained > reading.rows_lost,
        cube_mhz=median_vote(reading.cube_mhz_votes),
        problems=tuple(problems),
    )


def _lacks_step_ids(digest: CaptureDigest) -> bool:
    timeline = digest.parts.get("timeline")
    return timeline is not None and set(timeline["step"].to_pylist()) == {NO_STEP}


def _as_warnings(problems: list[Problem]) -> list[Problem]:
    """The faults of a file whose loss loses no kernel."""
    return [replace(p, severity="warning") if p.severity == "error" else p for p in problems]


def _already_parsed(block: Block) -> Block:
    return block
