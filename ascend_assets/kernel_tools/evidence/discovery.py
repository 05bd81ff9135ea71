"""Find kernel evidence, by file name where possible, and cheaply enough for the sensor."""

import hashlib
import os
import re
import stat
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ascend_assets.core.bucket_paths import is_placeholder
from ascend_assets.core.errors import BucketError, InputError
from ascend_assets.core.files import scratch_folder
from ascend_assets.core.kernel_file_patterns import INSTRUCTION_LOG, NPUCHK_SUFFIX
from ascend_assets.core.limits import check_limit
from ascend_assets.formats.archive import Need, Parts, is_archive_name
from ascend_assets.formats.unpack import Unpacker
from ascend_assets.kernel_tools.checker.read.log import holds_report
from ascend_assets.kernel_tools.checker.report_types import RECORD_SUFFIX
from ascend_assets.kernel_tools.evidence import file_kinds
from ascend_assets.kernel_tools.evidence.evidence import (
    Evidence,
    EvidenceKind,
    Problems,
    relative_name,
    require_within,
)
from ascend_assets.kernel_tools.evidence.file_kinds import File, sniff

# Profiler captures, of which a root may hold tens of thousands, and hidden folders.
_PRUNED = re.compile(r".*_ascend_(?:pt|ms)|PROF_.*|ASCEND_PROFILER_OUTPUT|\..*|__MACOSX")
_SIMULATOR_FOLDERS = ("dump", "simulator")
_NEVER_LOGS = (".bin", file_kinds.TRACE)
_LOGS = (".log", ".txt", ".out")
_SNIFFED = (*_LOGS, *_NEVER_LOGS)

_Found = list[tuple[EvidenceKind, str, list[str]]]
"""The kind, place and files of each piece of evidence, relative to the file searched."""


class Contents(NamedTuple):
    """What an archive, or a log in a bucket, held when it had this size and time."""

    size: int
    modified_ns: int
    found: _Found


@dataclass
class SearchedFiles:
    """Remembers the files that are costly to search, so that each version is opened once."""

    contents: dict[str, Contents] = field(default_factory=dict)
    may_open: Callable[[Path], bool] = lambda path: True
    """A file that may not be opened now is taken to hold what it held before."""
    scratch: Path | None = None


@dataclass
class Discovery:
    evidence: list[Evidence] = field(default_factory=list)
    notes: Problems = field(default_factory=Problems)
    """The files and folders that could not be read."""


def find_evidence(
    path: Path,
    *,
    root: Path | None = None,
    skip: Iterable[Path] = (),
    whole_logs: bool = False,
    searched: SearchedFiles | None = None,
) -> Discovery:
    """Find all kernel evidence under a folder, except in `skip`, or the evidence of one file.

    Names are relative to `root`, by default the folder itself. Only the two ends of a log are
    searched for a report, unless `whole_logs` is set or `path` is a file. Archives are searched
    only with `searched`.
    """
    path = Path(os.path.normpath(path.absolute()))
    path = archive_around(path) or path
    is_folder = os.path.isdir(path)  # noqa: PTH112
    root = root or (path if is_folder else path.parent)
    walk = _Walk(root, whole_logs or not is_folder, searched)
    if is_folder:
        walk.run(path, skip)
    else:
        walk.visit_file(path)
    found = [
        replace(_evidence(*key, files, root), archive=walk.archives.get(key[1]))
        for key, files in walk.groups.items()
    ]
    found.sort(key=lambda evidence: (file_kinds.natural_order(evidence.name), evidence.kind))
    return Discovery(_named_apart(found), walk.notes)


def archive_around(path: Path) -> Path | None:
    """The archive of which `path` names a member."""
    archives = (each for each in path.parents if is_archive_name(each.name))
    return next(filter(os.path.isfile, archives), None)


def needed_in_bucket(parts: Parts) -> Need:
    """Other `.bin` files and traces are checkpoints and timelines, too many to look into."""
    need = _needed_in_archive(parts)
    is_other = parts[-1].endswith(_NEVER_LOGS) and parts[-2:-1] != ("printf",)
    return "nothing" if need == "content" and is_other else need


def _needed_in_archive(parts: Parts) -> Need:
    if any(map(_PRUNED.fullmatch, parts[1:])):  # The first part is the root's name.
        return "nothing"
    folder, name = Path(*parts[-2:-1]), parts[-1]
    if (
        file_kinds.kind_by_name(folder, name, set())
        or file_kinds.QUEUE_LOG.fullmatch(name)
        or name == file_kinds.OBJECT_DUMP
        or name.endswith(tuple(log + RECORD_SUFFIX for log in _LOGS))
    ):
        return "presence"
    is_sniffed = name.endswith(_SNIFFED) or folder.name == "printf" or name.startswith("npu-check")
    return "content" if is_sniffed or is_archive_name(name) else "nothing"


def file_evidence(path: Path, kind: EvidenceKind) -> Evidence:
    """One file as evidence of the given kind. Its reader reports an error if it is not."""
    status = path.stat()
    return _evidence(kind, path, [File(str(path), status.st_size, status.st_mtime_ns)], path.parent)


@dataclass
class _Walk:
    root: Path
    whole_logs: bool
    searched: SearchedFiles | None = None
    groups: dict[tuple[EvidenceKind, Path], list[File]] = field(default_factory=dict)
    archives: dict[Path, Path] = field(default_factory=dict)
    """The archive of each place that lies in one."""
    notes: Problems = field(default_factory=Problems)

    def run(self, top: Path, skip: Iterable[Path]) -> None:
        """Visit real folders before links, so that a folder reached both ways has its real name."""
        # A link to a folder above would search everything beside `top` too.
        outside = filter(os.path.isdir, (*skip, *top.resolve().parents))
        pending, seen = deque([top]), set(map(_identity, outside))
        while pending:
            folder = pending.pop()
            with self.notes.reading(str(folder)):
                if (identity := _identity(folder)) not in seen:
                    seen.add(identity)
                    check_limit("directory_depth", len(folder.parts) - len(top.parts), str(folder))
                    for entry in self._list(folder):
                        queue = pending.appendleft if entry.is_symlink() else pending.append
                        queue(folder / entry.name)

    def _list(self, folder: Path) -> list[os.DirEntry[str]]:
        """Visit the folder's files, and return its subfolders."""
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not _PRUNED.fullmatch(entry.name)]
        folders = list(filter(_is_folder, entries))
        self._visit(folder, {entry.name for entry in entries} - {entry.name for entry in folders})
        return sorted(folders, key=lambda entry: entry.name, reverse=True)

    def visit_file(self, path: Path) -> None:
        """Visit a file that the user named, whatever its name, and its companion files."""
        with self.notes.reading(path.name):
            siblings = {sibling.name for sibling in path.parent.iterdir()}
            log = INSTRUCTION_LOG.fullmatch(path.name)
            if log:
                own = (f"{log['sub_core']}.", f"{log['sub_core']}_")
                self._visit(path.parent, {name for name in siblings if name.startswith(own)})
            elif file_kinds.ONBOARD_TABLE.fullmatch(path.name):
                self._visit(path.parent, set(filter(file_kinds.ONBOARD_TABLE.fullmatch, siblings)))
            else:
                self._add(path.parent, path.name, siblings, by_content=True)

    def _visit(self, folder: Path, files: set[str]) -> None:
        simulated = any(map(INSTRUCTION_LOG.fullmatch, files))
        for name in files:
            companion = file_kinds.QUEUE_LOG.fullmatch(name) or name == file_kinds.OBJECT_DUMP
            if simulated and companion:
                self._keep("simulator", self._capture_around(folder), folder / name)
            else:
                by_content = name.endswith(_SNIFFED) or folder.name == "printf"
                self._add(folder, name, files, by_content=by_content)

    def _add(self, folder: Path, name: str, siblings: set[str], *, by_content: bool) -> None:
        if is_archive_name(name):
            self._add_archive(folder / name)
            return
        kind = file_kinds.kind_by_name(folder, name, siblings)
        if kind is None and by_content and is_placeholder(folder):
            found = self._contents(folder / name, _search_ends)
            kind = next((kind for kind, _, _ in found.found), None) if found else None
        elif kind is None and by_content:
            with self.notes.reading(relative_name(folder / name, self.root)):
                file = _status(folder / name)
                kind = file and sniff(file)
                if file and not kind and self.whole_logs and not name.endswith(_NEVER_LOGS):
                    kind = "check" if self._holds_report(file) else None
        if kind == "simulator":
            self._keep(kind, self._capture_around(folder), folder / name)
        elif kind == "check" and not name.endswith(NPUCHK_SUFFIX):
            self._keep_log(folder / name, siblings)
        elif kind:
            self._keep(kind, folder, folder / name)

    def _add_archive(self, archive: Path) -> None:
        """Its members have its size and time, so their fingerprint changes when it does."""
        if contents := self._contents(archive, self._search_archive):
            for kind, place, names in contents.found:
                state = contents.size, contents.modified_ns
                self.groups[kind, archive / place] = [File(str(archive / n), *state) for n in names]
                self.archives[archive / place] = archive

    def _contents(self, path: Path, search: Callable[[File], _Found]) -> Contents | None:
        if self.searched is None:
            return None
        known = self.searched.contents
        with self.notes.reading(relative_name(path, self.root)):
            file, earlier = _status(path), known.get(str(path))
            is_known = file and earlier and earlier[:2] == file[1:]
            if file and not is_known and self.searched.may_open(path):
                known[file.path] = Contents(file.size, file.modified_ns, search(file))
        return known.get(str(path))

    def _search_archive(self, file: File) -> _Found:
        """A damaged archive holds nothing. A failure that may pass is raised, to be tried again."""
        assert self.searched
        archive = Path(file.path)
        archive.open("rb").close()
        with scratch_folder(self.searched.scratch) as scratch:
            folder = scratch / archive.name
            try:
                unpacker = Unpacker(folder, lambda parts: _needed_in_archive(("", *parts)))
                left_out = [replace(each, severity="error") for _, each in unpacker.unpack(archive)]
            except InputError as error:
                if isinstance(error, BucketError) or error.message.code == "cannot_read":
                    raise
                self.notes.add_message(error.message)
                return []
            inside = find_evidence(folder, whole_logs=self.whole_logs)
        self.notes += [*left_out, *inside.notes]
        inner = partial(os.path.relpath, start=folder)
        return [(one.kind, inner(one.path), [*map(inner, one.files)]) for one in inside.evidence]

    def _holds_report(self, file: File) -> bool:
        require_within("searched_bytes", file.size, relative_name(Path(file.path), self.root))
        return holds_report(Path(file.path))

    def _keep_log(self, log: Path, siblings: set[str]) -> None:
        for member in {log.name, log.name + RECORD_SUFFIX} & siblings:
            self._keep("check", log, log.with_name(member))

    def _keep(self, kind: EvidenceKind, place: Path, path: Path) -> None:
        with self.notes.reading(relative_name(path, self.root)):
            if file := _status(path):
                self.groups.setdefault((kind, place), []).append(file)

    def _capture_around(self, folder: Path) -> Path:
        """The folder that holds `dump/` and `simulator/<sub-core>/`."""
        if folder != self.root and file_kinds.SUB_CORE_FOLDER.fullmatch(folder.name):
            folder = folder.parent
        is_inner = folder != self.root and folder.name in _SIMULATOR_FOLDERS
        return folder.parent if is_inner else folder


def _search_ends(file: File) -> _Found:
    return [(kind, "", [])] if (kind := sniff(file)) else []


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that leads to itself.
        return False


def _identity(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_dev, status.st_ino


def _status(path: Path) -> File | None:
    """The file's size and time. None for a pipe or a device, which would block on opening."""
    status = path.stat()
    regular = stat.S_ISREG(status.st_mode)
    return File(str(path), status.st_size, status.st_mtime_ns) if regular else None


def _evidence(kind: EvidenceKind, place: Path, files: list[File], root: Path) -> Evidence:
    files.sort(key=lambda file: file_kinds.natural_order(file.path))
    state = [(os.path.relpath(file.path, place), file.size, file.modified_ns) for file in files]
    return Evidence(
        name=relative_name(place, root),
        kind=kind,
        path=place,
        root=root,
        files=tuple(Path(file.path) for file in files),
        fingerprint=hashlib.sha256(ascii(state).encode()).hexdigest()[:16],
        modified=max(file.modified_ns for file in files) / 1e9,
    )


def _named_apart(found: list[Evidence]) -> list[Evidence]:
    """Add the kind to names that repeat, since one folder may hold several kinds."""
    counts = Counter(evidence.name for evidence in found)
    return [
        replace(one, name=f"{one.name} ({one.kind})") if counts[one.name] > 1 else one
        for one in found
    ]
