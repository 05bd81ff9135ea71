"""Unpack what we need of an archive into a scratch folder of our own, and nothing anywhere else."""

import errno
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ascend_assets.model.capture import Capture, CaptureFiles
from ascend_assets.model.errors import AscendAssetsError, InputError, cannot_write, cause_of
from ascend_assets.model.limits import check_limit, limit
from ascend_assets.model.message import Problem, problem
from ascend_assets.readers.captures import names
from ascend_assets.readers.captures.archive_members import DAMAGE, Member, members
from ascend_assets.readers.captures.contents import OUR_OUTPUTS
from ascend_assets.readers.tables.database import SIDE_SUFFIXES

UNREADABLE = "unreadable_archive"

Parts = tuple[str, ...]
Need = Literal["content", "presence", "nothing"]

_CHUNK_BYTES = 2**20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def unpacked(
    captures: Iterable[Capture], scratch: Path | None = None
) -> Iterator[tuple[Capture, ...]]:
    """The same captures, with files that can be opened until the block ends.

    A capture whose archive cannot be unpacked has an error instead, and no files.
    """
    result = list(captures)
    by_archive = defaultdict(list)
    for index, capture in enumerate(result):
        if capture.archive and _paths(capture.files):
            by_archive[capture.archive].append(index)
    if not by_archive:
        yield tuple(result)
        return
    with scratch_folder(scratch) as temporary:
        for number, (archive, indexes) in enumerate(by_archive.items()):
            real = _unpack_captures([result[i] for i in indexes], archive, temporary / str(number))
            for index, capture in zip(indexes, real, strict=True):
                result[index] = capture
        yield tuple(result)


@contextmanager
def scratch_folder(parent: Path | None) -> Iterator[Path]:
    """A new folder in `parent`, or in the system's place for them, that is removed afterwards."""
    try:
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix="ascend-assets-", dir=parent)
    except OSError as error:
        raise cannot_write(parent or tempfile.gettempdir(), error) from None
    with folder as name:
        yield Path(name).absolute()


def unpack_for_discovery(archive: Path, folder: Path) -> list[Problem]:
    """Rebuild enough of the archive for a scan: tables and metadata, and stand-ins for the rest."""
    return _unpack(archive, folder, _needed_for_discovery)


def moved(capture: Capture, old: Path, new: Path) -> Capture:
    """The capture with its paths under `new` instead of `old`."""

    def move(path: Path) -> Path:
        return new / path.relative_to(old)

    files = {
        name: tuple(map(move, value)) if isinstance(value, tuple) else value and move(value)
        for name, value in vars(capture.files).items()
    }
    return replace(capture, path=move(capture.path), files=CaptureFiles(**files))  # type: ignore[arg-type]


def _paths(files: CaptureFiles) -> list[Path]:
    single = (files.database, files.analysis_database, files.step_trace, files.communication)
    return [*files.kernels, *files.spare_kernels, *files.statistics, *filter(None, single)]


def _unpack_captures(captures: list[Capture], archive: Path, folder: Path) -> list[Capture]:
    wanted = {path.relative_to(archive).parts for c in captures for path in _paths(c.files)}
    wanted |= {(*parts[:-1], parts[-1] + suffix) for parts in wanted for suffix in SIDE_SUFFIXES}
    try:
        _unpack(archive, folder, lambda parts: "content" if parts in wanted else "nothing")
    except AscendAssetsError as error:
        failure = Problem(UNREADABLE, "error", error.message)
        return [replace(c, files=CaptureFiles(), problems=(*c.problems, failure)) for c in captures]
    return [moved(capture, archive, folder) for capture in captures]


def _needed_for_discovery(parts: Parts) -> Need:
    if any(map(names.is_skipped_folder, parts[:-1])):
        return "nothing"
    if _is_raw_data(parts) or parts[-1] in OUR_OUTPUTS:
        return "presence"
    if parts[-1].endswith(SIDE_SUFFIXES):
        owner = names.parse_file_name(parts[-1].rpartition("-")[0])
        if owner and owner.kind == "database":
            return "content"
    name = names.parse_file_name(parts[-1])
    if name is None:
        # A folder of a capture tells its state even when we read nothing in it.
        in_capture = len(parts) > 1 and parts[-2].lower() in names.TELLING_FOLDERS
        return "presence" if in_capture else "nothing"
    unread = ("communication", "analysis_database", "archive", "unfinished")
    return "presence" if name.kind in unread else "content"


def _is_raw_data(parts: Parts) -> bool:
    if len(parts) < 3 or parts[-2] != "data":
        return False
    return parts[-3] == "host" or names.device_of_folder(parts[-3]) is not None


def _unpack(archive: Path, folder: Path, needed: Callable[[Parts], Need]) -> list[Problem]:
    """Only folders and plain files are ever made, so no member can redirect a later one."""
    skipped: dict[str, list[str]] = defaultdict(list)
    total = 0
    try:
        folder.mkdir()
        for member in members(archive):
            parts = member.parts
            if parts is None or len(parts) > limit("directory_depth"):
                skipped["unsafe_member"].append(member.name[:200])
            elif member.kind == "folder" or not parts or (need := needed(parts)) == "nothing":
                continue
            elif member.kind == "link" and need == "content":
                skipped["linked_member"].append(member.name)
            elif names.archive_stem(parts[-1]) != parts[-1]:
                skipped["nested_archive"].append(member.name)
            else:
                total += member.size if need == "content" else 0
                check_limit("unpacked_bytes", total, archive.name)
                _write(member if need == "content" else None, folder.joinpath(*parts))
    except DAMAGE as error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            raise cannot_write(folder.parent, error) from None
        cause = cause_of(error)
        raise InputError("discovery.bad_archive", file=archive.name, cause=cause) from None
    return [
        problem(check, "warning", file=archive.name, count=len(found), member=found[0])
        for check, found in skipped.items()
    ]


def _write(member: Member | None, target: Path) -> None:
    """Neither format yields more bytes than the member's stated size, which has been checked."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        if member and (source := member.open()):
            with source:
                shutil.copyfileobj(source, file, _CHUNK_BYTES)
