"""Turn a scan entry into captures: read the metadata, look at the tables' ends, tell the state.

Tables that the scan passed over are checked too: their rows may show them to be another capture's.
"""

import math
import os
import shlex
import string
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ascend_assets.captures.capture import Capture, CaptureFiles, CaptureInfo, Producer, State
from ascend_assets.captures.discovery import archives
from ascend_assets.captures.discovery.kernel_sample import TableEnds, read_file_ends
from ascend_assets.captures.discovery.listing import File, logs_of
from ascend_assets.captures.discovery.metadata import read_metadata
from ascend_assets.captures.discovery.scan import scan
from ascend_assets.captures.discovery.scan_entry import (
    Contents,
    ScanEntry,
    Tables,
    fingerprint,
    scan_entry_of,
)
from ascend_assets.captures.discovery.table_choice import TableChoice, unread_problem
from ascend_assets.core.bucket_paths import is_placeholder, split_placeholder
from ascend_assets.core.errors import AscendAssetsError, BucketError
from ascend_assets.core.files import scratch_folder
from ascend_assets.core.messages import ExportCode, Message, Problem, problem
from ascend_assets.core.resources import thresholds
from ascend_assets.core.safe_names import decoded_name, short_hash
from ascend_assets.formats.archive import archive_stem
from ascend_assets.formats.placeholders import fetch, fetched_path

_END_BYTES = 16_384
_SQLITE_MAGIC = b"SQLite format 3\0"
_ONE_DAY_OF_STAMPS = 500_000  # Stamps of one day differ by less, and of two days by more.
_MESSAGES: dict[tuple[State, str | None], str] = {
    ("raw", None): "health.raw",
    ("collecting", None): "health.collecting",
    ("collecting", "no_data"): "health.collecting.no_data",
    ("exporting", None): "health.exporting",
    ("exporting", "empty_table"): "health.exporting.empty",
    ("exporting", "empty_loose_table"): "health.exporting.empty_loose",
    ("exporting", "no_data"): "health.exporting.no_data",
    ("exporting", "interrupted"): "health.exporting.interrupted",
    ("exporting", "being_written"): "health.exporting.writing",
}
# The state and message that each of them turns into once the capture has stopped changing.
_WHEN_STALE: dict[tuple[str, str | None], tuple[State, str]] = {
    ("collecting", None): ("abandoned", "health.abandoned"),
    ("collecting", "no_data"): ("abandoned", "health.abandoned.no_data"),
    ("exporting", None): ("export_failed", "health.export_failed"),
    ("exporting", "empty_table"): ("export_failed", "health.export_failed.empty"),
    ("exporting", "empty_loose_table"): ("export_failed", "health.export_failed.empty_loose"),
    ("exporting", "no_data"): ("export_failed", "health.export_failed.no_data"),
    ("exporting", "interrupted"): ("abandoned", "health.abandoned.exported"),
    ("exporting", "being_written"): ("ready", "health.export_unfinished"),
}
_PLAIN_BYTES = f"{string.ascii_letters}{string.digits}/._-".encode()


def describe(
    entry: ScanEntry, now: float | None = None, scratch: Path | None = None
) -> tuple[Capture, ...]:
    """An archive or a folder of loose tables may hold several captures.

    What could not be searched, such as a cut archive, is given as a capture that is `skipped`.
    Raises only `BucketError`.
    """
    now = time.time() if now is None else now
    try:
        if entry.is_archive:
            return _describe_archive(entry, scratch)
        in_bucket = is_placeholder(entry.path)
        captures = _describe_download(entry, scratch) if in_bucket else _describe_files(entry)
    except BucketError:
        raise
    except AscendAssetsError as error:
        return (_skipped(entry, archives.unreadable(entry.is_archive, error)),)
    return tuple(aged(capture, now) for capture in captures)


def _describe_files(entry: ScanEntry) -> list[Capture]:
    return [_describe_one(one) for one in _split_by_night(entry)]


def _describe_download(entry: ScanEntry, scratch: Path | None) -> list[Capture]:
    """Download what describing opens. The captures then name the placeholders again."""
    tables = entry.tables
    choices = {k: v for k, v in vars(tables).items() if isinstance(v, TableChoice)}
    opened = [file for file in entry.markers if file.parsed.kind != "unfinished"]
    for choice in (tables.kernels, tables.statistics, tables.database, tables.step_trace):
        opened += [*choice.files, *choice.unread]
    with scratch_folder(scratch) as folder:
        fetch((Path(file.path) for file in (*opened, *tables.spare_kernels.files)), folder)

        def copy(file: File) -> File:
            path = fetched_path(Path(file.path), folder)
            size = path.stat().st_size if path.exists() else file.size
            return file._replace(path=str(path), size=size)

        copies: dict[str, Any] = {
            kind: TableChoice(
                list(map(copy, choice.files)),
                list(choice.problems),
                {copy(file): check for file, check in choice.unread.items()},
            )
            for kind, choice in choices.items()
        }
        others = {kind: list(map(copy, files)) for kind, files in tables.supplementary.items()}
        downloaded = replace(
            entry,
            path=fetched_path(entry.path, folder),
            tables=Tables(**copies, supplementary=others),
            markers=tuple(map(copy, entry.markers)),
        )
        captures = _describe_files(downloaded)
    origin, supplementary = split_placeholder(entry.path)[0], tables.supplementary_fingerprints()
    return [
        replace(
            archives.moved(capture, folder, origin),
            supplementary={kind: supplementary[kind] for kind in capture.supplementary},
            problems=tuple(_with_path(found, folder, origin) for found in capture.problems),
        )
        for capture in captures
    ]


def _skipped(entry: ScanEntry, error: Problem) -> Capture:
    """A placeholder for whatever lies at the entry's path."""
    return Capture(
        name=entry.name,
        path=entry.path,
        producer="unknown",
        state="export_failed",
        files=CaptureFiles(),
        info=CaptureInfo(),
        fingerprint=entry.fingerprint,
        modified=entry.modified,
        problems=(error,),
        skipped=True,
    )


def _describe_one(entry: ScanEntry) -> Capture:
    if entry.skipped:
        return _skipped(entry, entry.problems[0])
    tables, problems = _checked_by_content(_with_extra_tables(entry.tables))
    metadata = read_metadata(replace(entry, tables=tables), tables.capture_files())
    if metadata.is_foreign:
        kernels = tables.kernels
        tables = Tables(kernels) if kernels.files else Tables(database=tables.database)
    entry, files = replace(entry, tables=tables), tables.capture_files()
    state, diagnosis = _diagnose(entry, metadata.producer)
    problems += [*diagnosis, *entry.problems, *tables.problems, *metadata.problems]
    return Capture(
        name=entry.name,
        path=entry.path,
        producer=metadata.producer,
        state=state,
        # Where every table is empty, the diagnosis has said so, and the reader need not try.
        files=files if tables.usable else replace(files, kernels=(), statistics=(), database=None),
        info=metadata.info,
        fingerprint=entry.fingerprint,
        modified=entry.modified,
        problems=tuple(problems),
        content_key=_content_key(tables),
        supplementary=tables.supplementary_fingerprints(),
    )


def _checked_by_content(tables: Tables) -> tuple[Tables, list[Problem]]:
    """Correct the choice of files by what their names and sizes could not tell."""
    if len(tables.kernels.files) != 1:
        return tables, []
    (file,) = tables.kernels.files
    head = _read(file.path, 0)
    if head.startswith(_SQLITE_MAGIC):
        return replace(tables, kernels=TableChoice(), database=tables.kernels), []
    header_only = file.name.lower().endswith(".csv") and b"\n" not in head.strip()
    if header_only and file.size < _END_BYTES and tables.spare_kernels.has_content:
        read = tables.spare_kernels.files[0].name
        note = problem("other_export", "info", file=file.name, read=read)
        return replace(tables, kernels=tables.spare_kernels, spare_kernels=TableChoice()), [note]
    return tables, []


def _content_key(tables: Tables) -> str:
    sources = (tables.kernels, tables.database, tables.statistics, tables.step_trace)
    file = next((file for choice in sources for file in choice.files if file.size), None)
    if file is None:
        return ""
    ends = _read(file.path, 0) + _read(file.path, max(0, file.size - _END_BYTES))
    # Before its first checkpoint, a database itself is only a header.
    for log in logs_of([file]) if file in tables.database.files else ():
        ends += _read(log.path, max(0, log.size - _END_BYTES))
    return short_hash(b"%d %b" % (file.size, ends))


def _read(path: str, offset: int) -> bytes:
    """Nothing from a file that cannot be read: the reader names it."""
    try:
        with Path(path).open("rb") as file:
            file.seek(offset)
            return file.read(_END_BYTES)
    except OSError:
        return b""


def _describe_archive(archive: ScanEntry, scratch: Path | None) -> tuple[Capture, ...]:
    with scratch_folder(scratch) as temporary:
        # The members may lie at the top, and then the archive's name stands for their folder's.
        stem = archive_stem(decoded_name(archive.path.name)).lstrip(".")
        folder = temporary / (stem or "archive")
        left_out = archives.unpack_for_discovery(archive.path, folder)
        found = (each for each in scan(folder).entries if not each.is_archive)
        inside = [capture for each in found for capture in _describe_files(each)]
    # A member without a safe name has no place, so its problem goes with the first capture.
    notes = [each for parts, each in left_out if not parts]
    if inside:
        inside[0] = replace(inside[0], problems=(*inside[0].problems, *notes))
    elif notes:
        raise AscendAssetsError(notes[0].message)
    inside += [_skipped(ScanEntry("", folder.joinpath(*p), "", 0), e) for p, e in left_out if p]
    return tuple(_as_member(capture, folder, archive) for capture in inside)


def _as_member(capture: Capture, folder: Path, archive: ScanEntry) -> Capture:
    member = capture.path.relative_to(folder)
    capture = replace(
        archives.moved(capture, folder, archive.path),
        name="/".join((archive.name, *member.parts)),
        archive=archive.path,
        fingerprint=fingerprint((), (archive.fingerprint, member.parts)),
        supplementary=dict.fromkeys(capture.supplementary, archive.fingerprint),
        modified=archive.modified,
        problems=tuple(_with_path(found, folder, archive.path) for found in capture.problems),
    )
    return aged(capture, math.inf)  # Nothing in an archive is still being written.


def _with_path(found: Problem, old: Path, new: Path) -> Problem:
    """A message about unpacked files, as one about the archive's members."""
    paths = decoded_name(str(old)), decoded_name(str(new))
    values = found.message.values
    values = {key: v.replace(*paths) if isinstance(v, str) else v for key, v in values.items()}
    return replace(found, message=replace(found.message, values=values))


def _split_by_night(entry: ScanEntry) -> list[ScanEntry]:
    """A folder of loose tables whose kernels ran at different times holds several captures.

    People gather each card's or night's `op_summary_<stamp>.csv` in one folder.
    """
    tables = entry.tables
    lead = tables.kernels if tables.kernels.files else tables.database
    files = [*lead.files, *(file for file, why in lead.unread.items() if why == "older_export")]
    is_sliced = any(file.parsed.slice is not None for file in files)
    if len(files) < 2 or is_sliced or entry.has_export or entry.markers:
        return [entry]
    ends = {file: read_file_ends(Path(file.path)) for file in files}
    nights: list[list[File]] = []
    for file in sorted(files, key=lambda file: ends[file].started_ns or 0):
        if not nights or _far_apart(ends[file], ends[nights[-1][-1]]):
            nights.append([])
        nights[-1].append(file)
    if len(nights) < 2:
        return [entry]

    def distance(statistic: File, night: list[File]) -> tuple[bool, int]:
        """The files of one export have the same numbers in their names, and nearly one stamp."""
        name = statistic.parsed
        return min(
            (name.part != other.part, abs(int(name.stamp or 0) - int(other.stamp or 0)))
            for other in (file.parsed for file in night)
        )

    night_files = [list(night) for night in nights]
    for file in (*tables.statistics.files, *tables.statistics.unread):
        (is_other_part, gap), index = min((distance(file, n), i) for i, n in enumerate(nights))
        if not is_other_part and gap < _ONE_DAY_OF_STAMPS:
            night_files[index].append(file)
    return [
        scan_entry_of(f"{entry.name}/{night[0].name}", night[0].path, Contents(top=[night]))
        for night in night_files
    ]


def _with_extra_tables(tables: Tables) -> Tables:
    """Read other devices' tables of the same time too, and report every table that is not read."""
    choices = (tables.kernels, tables.statistics, tables.database, tables.step_trace)
    if not any(choice.unread for choice in choices):
        return tables
    kernels = _with_unread_classified(tables.kernels, lambda ends: True)
    devices = {
        device for file in kernels.files for device in read_file_ends(Path(file.path)).devices
    }
    # With a kernel table to read, the database is only a spare.
    is_spare = kernels.files and "unread_table" not in tables.database.unread.values()
    return replace(
        tables,
        kernels=kernels,
        statistics=_with_unread_classified(
            tables.statistics, lambda ends: not kernels.files or devices.issuperset(ends.devices)
        ),
        database=tables.database if is_spare else _with_unread_classified(tables.database, None),
        step_trace=_with_unread_classified(tables.step_trace, None),
    )


def _with_unread_classified(
    choice: TableChoice, may_join: Callable[[TableEnds], bool] | None
) -> TableChoice:
    if not choice.unread:
        return choice
    read = [read_file_ends(Path(file.path)) for file in choice.files]
    devices = {device for ends in read for device in ends.devices}
    # A slice holds only some of its export's time, and nothing says which slices belong together.
    sliced = any(file.parsed.slice is not None for file in (*choice.files, *choice.unread))
    files, unread = list(choice.files), defaultdict(list)
    for file in sorted(choice.unread, key=lambda file: file.parsed.stamp, reverse=True):
        ends, check = read_file_ends(Path(file.path)), choice.unread[file]
        elsewhere = devices and ends.devices and devices.isdisjoint(ends.devices)
        if not sliced and all(_far_apart(ends, other) for other in read):
            unread["other_capture"].append(file)
        elif not elsewhere:
            unread[check].append(file)
        elif check == "older_export" and not sliced and may_join and may_join(ends):
            files.append(file)
            devices.update(ends.devices)
        else:
            unread["other_capture"].append(file)

    problems = [unread_problem(check, files[0], others) for check, others in unread.items()]
    return TableChoice(files, [*choice.problems, *problems])


def _far_apart(one: TableEnds, other: TableEnds) -> bool:
    if not (one.started_ns and one.ended_ns and other.started_ns and other.ended_ns):
        return False
    gap_ns = max(one.started_ns, other.started_ns) - min(one.ended_ns, other.ended_ns)
    return bool(gap_ns > thresholds("discovery")["clock_slack_seconds"] * 1e9)


def _diagnose(entry: ScanEntry, producer: Producer) -> tuple[State, list[Problem]]:
    """The state of a capture whose files have just changed. `aged` takes it from there."""
    tables = entry.tables
    finished = bool(entry.marked("analyse_done"))
    stopped = finished or bool(entry.marked("end_info") or entry.marked("profiler_info"))
    interrupted = not stopped and bool(entry.marked("start_info") or entry.has_raw_data)
    empty = tables.kernels.files + tables.database.files + tables.statistics.files

    state: State = "exporting"
    code: ExportCode | None = None
    if tables.usable and (finished or not entry.being_written):
        return "ready", [problem("no_end_marker", "info")] if interrupted else []
    if tables.usable:
        code = "being_written"
    elif empty:
        is_loose = not (entry.has_export or entry.has_raw_data)
        code = "empty_loose_table" if is_loose else "empty_table"
    elif tables.step_trace.files or tables.communication.files or tables.analysis_database.files:
        # The health checks say that the kernel table is absent, and what the other tables give.
        return "export_failed" if finished else "exporting", []
    elif entry.has_export:
        code = "interrupted" if interrupted else None
    elif not stopped:
        state, code = "collecting", None if entry.has_raw_data else "no_data"
    elif entry.has_raw_data:
        state = "raw"
    else:
        code = "no_data"

    values = {
        "command": _export_command(producer, entry, parse_first=interrupted),
        "path": decoded_name(str(entry.path)),
        "file": empty[0].name if empty else "",
    }
    found = Problem(state, "error", Message(_MESSAGES[state, code], values, code))
    if finished:
        state, found = _as_stale(found)
    return state, [found]


def aged(capture: Capture, now: float) -> Capture:
    """The capture as of `now`: what has long stopped changing will not finish. Reads no file."""
    if capture.state not in ("collecting", "exporting"):
        return capture
    if now - capture.modified < _stale_after_seconds(capture):
        return capture
    state: State = "export_failed"
    problems = []
    for found in capture.problems:
        if found.check == capture.state:
            state, found = _as_stale(found)
        problems.append(found)
    return replace(capture, state=state, problems=tuple(problems))


def _export_command(producer: Producer, entry: ScanEntry, *, parse_first: bool = False) -> str:
    """The vendor's command that turns this capture's raw data into tables."""
    # The vendor's tools cannot read a bucket, so the command is for a downloaded copy.
    path = entry.path.name if is_placeholder(entry.path) else str(entry.path)
    if producer != "msprof":
        package = "mindspore" if producer == "mindspore" else "torch_npu"
        code = f"from {package}.profiler.profiler import analyse; analyse(profiler_path={path!r})"
        needs_escaping = any(character in code for character in '"$`\\!')
        return f"python -c {shlex.quote(code)}" if needs_escaping else f'python -c "{code}"'
    output = f"--output={_shell_word(path)}"
    export = f"msprof --export=on {output}"
    return f"msprof --parse=on {output} && {export}" if parse_first else export


def _shell_word(path: str) -> str:
    """A name that is not UTF-8, such as one in GBK, can only be typed as its bytes."""
    if decoded_name(path) == path:
        return shlex.quote(path)
    escaped = (chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}" for byte in os.fsencode(path))
    return f"\"$(printf '{''.join(escaped)}')\""


def _as_stale(found: Problem) -> tuple[State, Problem]:
    state, key = _WHEN_STALE[found.check, found.message.code]
    check = "export_unfinished" if state == "ready" else state
    return state, Problem(check, "error", Message(key, found.message.values, found.message.code))


def _stale_after_seconds(capture: Capture) -> float:
    settings = thresholds("discovery")
    collected_ns = capture.info.started_ns or capture.info.ended_ns
    if collected_ns and capture.modified - collected_ns / 1e9 > settings["copy_after_seconds"]:
        return float(settings["stale_copy_seconds"])
    return float(settings["stale_seconds"])
