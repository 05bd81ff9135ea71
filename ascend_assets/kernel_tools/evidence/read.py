"""Read kernel evidence of any kind. An unreadable file is reported as a problem."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from ascend_assets.core.bucket_paths import is_placeholder
from ascend_assets.core.files import scratch_folder
from ascend_assets.formats.placeholders import fetch, fetched_path
from ascend_assets.formats.unpack import unpack_files
from ascend_assets.kernel_tools.checker.read.log import read_check_log, record_path
from ascend_assets.kernel_tools.checker.report_types import CheckLog
from ascend_assets.kernel_tools.evidence.evidence import Evidence, Problems, Usage
from ascend_assets.kernel_tools.evidence.parsed import ParsedEvidence
from ascend_assets.kernel_tools.onboard.read import read_onboard
from ascend_assets.kernel_tools.printf.read.dump import decode_dump
from ascend_assets.kernel_tools.printf.record_types import Dump
from ascend_assets.kernel_tools.simulator.read.capture import read_simulator


def read_evidence(evidence: Evidence, scratch: Path | None = None) -> ParsedEvidence:
    (parsed,) = read_all([evidence], scratch)
    return parsed


def read_all(found: Sequence[Evidence], scratch: Path | None = None) -> Iterator[ParsedEvidence]:
    """Each in turn. An archive is unpacked once for all that it holds, and a failure is raised."""
    readers = {
        "simulator": read_simulator,
        "onboard": read_onboard,
        "check": _read_logs,
        "printf": _read_dumps,
    }
    for _, group in groupby(found, key=lambda evidence: evidence.archive or evidence):
        together = list(group)
        with _readable(together, scratch) as copies:
            for evidence, copy in zip(together, copies, strict=True):
                yield replace(readers[evidence.kind](copy), evidence=evidence)


@contextmanager
def _readable(together: list[Evidence], scratch: Path | None) -> Iterator[list[Evidence]]:
    """With files that can be opened. They are all in one archive, or it is a single one."""
    first, files = together[0], [file for evidence in together for file in evidence.files]
    if not (first.archive or is_placeholder(first.path)):
        yield together
        return
    with scratch_folder(scratch) as folder:

        def copy(path: Path) -> Path:
            """The folders above it keep their names, which may name the kernel."""
            if first.archive:
                return folder / path.relative_to(path.anchor)
            return fetched_path(path, folder)

        if first.archive:
            unpack_files(first.archive, files, copy(first.archive))
        else:
            fetch(files, folder)
        yield [
            replace(
                one, path=copy(one.path), root=copy(one.root), files=tuple(map(copy, one.files))
            )
            for one in together
        ]


def _read_logs(evidence: Evidence) -> ParsedEvidence:
    notes = Problems()
    logs: list[CheckLog] = []
    records, usage = set(map(record_path, evidence.files)), Usage()
    for path in (path for path in evidence.files if path not in records):
        with notes.reading(evidence.name_of(path)) as file:
            logs.append(read_check_log(path, file, usage))
    kernels = ((log.record and log.record.operator) or log.report.kernel for log in logs)
    return ParsedEvidence(evidence, tuple(logs), tuple(notes), next(filter(None, kernels), None))


def _read_dumps(evidence: Evidence) -> ParsedEvidence:
    notes = Problems()
    dumps: list[Dump] = []
    usage = Usage()
    for path in evidence.files:
        with notes.reading(evidence.name_of(path)) as file:
            usage.add("dump_bytes", path.stat().st_size, file)
            dump = decode_dump(path.read_bytes(), file, usage)
            notes += dump.notes
            dumps += [dump] if dump.layout else []
    if any(dump.layout == "fifo" for dump in dumps):
        notes.add("fifo_incomplete", "info", file=evidence.name)
    return ParsedEvidence(evidence, tuple(dumps), tuple(notes))
