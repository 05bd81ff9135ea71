"""Folder listings that keep only what discovery needs. No file is opened."""

import contextlib
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ascend_assets.captures.file_names import (
    FileName,
    is_skipped_folder,
    match_input_file,
    may_hold_kernels,
    parse_file_name,
)
from ascend_assets.captures.inputs.registry import supplementary_files
from ascend_assets.core.errors import cause_of
from ascend_assets.core.messages import Problem, Severity, problem
from ascend_assets.core.safe_names import decoded_name
from ascend_assets.formats.sqlite import write_ahead_log


class File(NamedTuple):
    """Paths are plain strings here: making `Path`s would take longer than the walk itself."""

    path: str
    name: str
    parsed: FileName
    size: int
    modified_ns: int

    @classmethod
    def of(cls, path: str, parsed: FileName, status: os.stat_result) -> "File":
        name = decoded_name(path.rpartition("/")[2])
        return cls(path, name, parsed, status.st_size, status.st_mtime_ns)


class Unreadable(NamedTuple):
    """A folder that cannot be listed, or a link that leads nowhere."""

    path: str
    cause: str

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def problem(self, severity: Severity = "error") -> Problem:
        check = "unreadable_path" if severity == "error" else "unreadable_part"
        return problem(check, severity, path=decoded_name(self.path), cause=self.cause)


@dataclass
class Listing:
    """One folder's contents."""

    path: str
    files: list[File] = field(default_factory=list)
    """Those with a name that we know."""
    others: list[str] = field(default_factory=list)
    """The names of the rest."""
    folders: dict[str, os.DirEntry[str]] = field(default_factory=dict)
    unreadable: list[Unreadable] = field(default_factory=list)
    supplementary: list[File] = field(default_factory=list)
    """Those of `others` that are supplementary input files. They never decide what a folder is."""


def list_folder(path: str) -> Listing:
    """Never raises: what cannot be read is listed as such."""
    listing = Listing(path)
    try:
        with os.scandir(path) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                _add(entry, listing)
    except FileNotFoundError:
        pass  # Profilers delete their scratch folders while we walk.
    except OSError as error:
        listing.unreadable.append(Unreadable(path, cause_of(error)))
    inputs = supplementary_files()
    for name in listing.others:
        if parsed := match_input_file(name, inputs):
            with contextlib.suppress(OSError):
                if stat.S_ISREG((status := os.stat(file := f"{path}/{name}")).st_mode):  # noqa: PTH116
                    listing.supplementary.append(File.of(file, parsed, status))
    return listing


def _add(entry: os.DirEntry[str], listing: Listing) -> None:
    try:
        if entry.is_dir():
            if is_skipped_folder(entry.name):
                listing.others.append(entry.name)
            else:
                listing.folders[entry.name] = entry
            return
        parsed = parse_file_name(entry.name)
        if parsed is None and not entry.is_symlink():
            listing.others.append(entry.name)
            return
        status = entry.stat()
    except OSError as error:
        vanished = isinstance(error, FileNotFoundError) and not entry.is_symlink()
        if not vanished and (parse_file_name(entry.name) or may_hold_kernels(entry.name)):
            listing.unreadable.append(Unreadable(entry.path, cause_of(error)))
        return
    # Opening a pipe or a device that has a table's name would block.
    if parsed and stat.S_ISREG(status.st_mode):
        listing.files.append(File.of(entry.path, parsed, status))
    else:
        listing.others.append(entry.name)


def logs_of(databases: Iterable[File]) -> list[File]:
    """Their write-ahead logs, which grow while the databases themselves stay as they are."""
    logs = []
    for database in databases:
        if log := write_ahead_log(database.path):
            with contextlib.suppress(OSError):  # Its writer has just closed it.
                logs.append(File.of(str(log), database.parsed, log.stat()))
    return logs


def newest_change_ns(path: str) -> int | None:
    """When a file directly in this folder last changed. None if it has no file."""
    try:
        with os.scandir(path) as entries:
            return max((e.stat().st_mtime_ns for e in entries if e.is_file()), default=None)
    except OSError:
        return None
