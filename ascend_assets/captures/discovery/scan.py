"""Walk a folder for captures and archives, quickly enough to repeat every half minute."""

import os
import re
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ascend_assets.captures import file_names
from ascend_assets.captures.discovery.listing import File, Listing, Unreadable, list_folder, logs_of
from ascend_assets.captures.discovery.scan_entry import (
    ScanEntry,
    Tables,
    fingerprint,
    loose_contents,
    scan_entry_of,
    vendor_contents,
)
from ascend_assets.captures.discovery.table_choice import TableChoice
from ascend_assets.core.errors import cause_of
from ascend_assets.core.limits import limit
from ascend_assets.core.messages import Message, Problem, problem
from ascend_assets.core.safe_names import decoded_name
from ascend_assets.formats.archive import archive_stem

_MOST_OTHER_NAMES = 10_000
# In an archive's name: a date, a host's number, or a word of the profiler's.
_OF_CAPTURES = re.compile(r"\d|prof|ascend", re.IGNORECASE)


@dataclass
class Scan:
    """What lies under one root."""

    entries: list[ScanEntry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    other_names: set[str] = field(default_factory=set)
    """A sample of the names outside any capture, to tell what a folder without captures is."""
    unchanged: list[str] = field(default_factory=list)
    """The known captures that were not entered."""


def scan(root: Path, known: Mapping[str, float] | None = None) -> Scan:
    """Every capture and archive under `root`, by name. Opens no file, and never raises.

    `known` gives a time for some captures. One whose own folder is older than that is not entered.
    """
    root = resolved_root(root)
    try:
        status = root.stat()
    except OSError as error:
        return Scan(problems=[Unreadable(str(root), cause_of(error)).problem()])
    if not (root.is_dir() or root.is_file()):
        return Scan(problems=[problem("special_file", "warning", path=decoded_name(str(root)))])
    if root.is_file():
        parsed = file_names.parse_file_name(root.name) or file_names.FileName("kernel_details")
        return Scan([_file_entry(File.of(str(root), parsed, status))])
    if owner := _owner_of_export(root):
        return Scan([owner])
    return _Walk(root, known or {}).run()


def resolved_root(path: Path) -> Path:
    """Absolute, and with a name even if given as `..`. Otherwise links keep the user's names."""
    return Path(os.path.realpath(path)) if ".." in path.parts else path.absolute()


class _Walk:
    """Real folders come before links, so that a folder reached both ways keeps its real name."""

    def __init__(self, root: Path, known: Mapping[str, float]) -> None:
        self.root, self.known = root, known
        self.found = Scan()
        self.pending = deque([(str(root), "")])
        self.seen: dict[tuple[int, int], str] = {}

    def run(self) -> Scan:
        while self.pending:
            path, name = self.pending.pop()
            if self._enter(path, name):
                self._visit(list_folder(path), name)
        entries = self.found.entries
        # A capture that is the root itself bears the root's name, unless one below it does too.
        if entries and any(other.name == entries[0].name for other in entries[1:]):
            entries[0] = replace(entries[0], name=".")
        entries.sort(key=lambda scanned: scanned.name)
        return self.found

    def _enter(self, path: str, name: str) -> bool:
        if name.count("/") >= (most := limit("directory_depth")):
            message = Message("limit.directory_depth", {"file": decoded_name(path), "limit": most})
            self._skip(path, name, Problem("directory_depth", "error", message))
            return False
        try:
            status = os.stat(path)  # noqa: PTH116
        except FileNotFoundError:
            return False
        except OSError as error:
            self._skip(path, name, Unreadable(path, cause_of(error)).problem())
            return False
        if self.seen.setdefault((status.st_dev, status.st_ino), path) != path:
            return False
        if name in self.known and status.st_ctime < self.known[name]:
            self.found.unchanged.append(name)
            return False
        return True

    def _visit(self, listing: Listing, name: str) -> None:
        own_name = name or decoded_name(self.root.name)
        archives = [file for file in listing.files if file.parsed.kind == "archive"]
        claimed: set[str] = set()
        if contents := vendor_contents(listing, own_name.rpartition("/")[2]):
            contents.unreadable += listing.unreadable
            scanned = scan_entry_of(own_name, listing.path, contents)
            self.found.entries.append(scanned)
            claimed = contents.claimed
            if scanned.tables.usable:
                # Someone packed its own folders to send them.
                packed = {*claimed, own_name.rpartition("/")[2]}
                archives = [f for f in archives if archive_stem(f.name) not in packed]
                claimed |= {f for f in listing.folders if archive_stem(f) in packed - {f}}
        else:
            self._report_unread(listing, name)
            for file, loose in loose_contents(listing):
                place = (_join(name, file.name), file.path) if file else (own_name, listing.path)
                self.found.entries.append(scan_entry_of(*place, loose))
            if len(self.found.other_names) < _MOST_OTHER_NAMES:
                self.found.other_names.update(listing.others, (f.name for f in listing.files))
        self.found.entries += [_archive_entry(_join(name, f.name), f) for f in archives]
        for folder, entry in reversed(listing.folders.items()):
            if folder not in claimed:
                self._queue(entry, _join(name, folder))

    def _report_unread(self, listing: Listing, name: str) -> None:
        for entry in listing.unreadable:
            if entry.path == listing.path:
                self._skip(entry.path, name, entry.problem())
            elif file_names.may_hold_kernels(entry.name):
                self._skip(entry.path, _join(name, entry.name), entry.problem())
            else:
                self.found.problems.append(entry.problem("warning"))
        for other in listing.others:
            if _may_pack_captures(other, listing):
                path = f"{listing.path}/{other}"
                error = problem("unsupported_archive", "error", path=decoded_name(path))
                self._skip(path, _join(name, other), error)

    def _skip(self, path: str, name: str, error: Problem) -> None:
        """Below the root, what is skipped has a place, which tells the runs that it concerns."""
        if name:
            mark = fingerprint((), error)
            scanned = ScanEntry(name, Path(path), mark, 0.0, skipped=True, problems=(error,))
            self.found.entries.append(scanned)
        else:
            self.found.problems.append(error)

    def _queue(self, entry: os.DirEntry[str], name: str) -> None:
        if not entry.is_symlink():
            self.pending.append((entry.path, name))
        elif (link := Path(entry.path)).parent.resolve().is_relative_to(link.resolve()):
            loop = problem("symlink_loop", "warning", path=decoded_name(entry.path))
            self.found.problems.append(loop)
        else:
            self.pending.appendleft((entry.path, name))


def _may_pack_captures(name: str, listing: Listing) -> bool:
    """Whether a file that we cannot unpack may hold kernels that do not lie unpacked beside it."""
    found = file_names.UNSUPPORTED_ARCHIVE.fullmatch(name)
    if not found or found["stem"] in listing.folders:
        return False
    if name.lower().endswith(".zst") and not name.lower().endswith(".tar.zst"):
        # One compressed file, such as a rotated log or a shard of a data set.
        parsed = file_names.parse_file_name(found["stem"])
        unpacked = any(file.name == found["stem"] for file in listing.files)
        return parsed is not None and file_names.may_hold_kernels(found["stem"]) and not unpacked
    return bool(_OF_CAPTURES.search(found["stem"]))


def _join(folder: str, name: str) -> str:
    name = decoded_name(name)
    return f"{folder}/{name}" if folder else name


def _archive_entry(name: str, file: File) -> ScanEntry:
    modified = file.modified_ns / 1e9
    return ScanEntry(name, Path(file.path), fingerprint([file]), modified, is_archive=True)


def _owner_of_export(folder: Path) -> ScanEntry | None:
    """The capture around an export folder that was named directly: the metadata is out there."""
    if folder.name.lower() not in file_names.EXPORT_FOLDERS:
        return None
    parent = folder.parent
    contents = vendor_contents(list_folder(str(parent)), parent.name)
    if contents is None:
        return None
    if folder.name.lower() == file_names.MSPROF_OUTPUT:
        contents.framework_output.clear()
        contents.supplementary = [list_folder(str(folder)).supplementary]
    return scan_entry_of(decoded_name(parent.name or folder.name), str(parent), contents)


def _file_entry(file: File) -> ScanEntry:
    """One file is read whatever it is called, and alone, with its capture's metadata if any."""
    if file.parsed.kind == "archive":
        return _archive_entry(file.name, file)
    path, files = Path(file.path), [file, *logs_of([file])]
    modified = max(each.modified_ns for each in files) / 1e9
    tables = Tables(TableChoice([file]))
    alone = ScanEntry(file.name, path, fingerprint(files), modified, tables=tables)
    if owner := _owner_of_export(path.parent):
        return replace(alone, producer=owner.producer, markers=owner.markers)
    return alone
