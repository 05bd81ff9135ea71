"""Choose among a capture's tables so that each kernel is read once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ascend_assets.captures.discovery.listing import File
from ascend_assets.captures.file_names import rank_in
from ascend_assets.core.messages import Problem, Severity, problem

ExportFolders = Sequence[Sequence[File]]
"""Folders that together hold one export, such as the `summary/` of each device."""

_MOST_NAMED = 5
_SEVERITIES: dict[str, Severity] = {"other_capture": "error", "unread_table": "warning"}


@dataclass
class TableChoice:
    """The files of one table, and those that were passed over."""

    files: list[File] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    unread: dict[File, str] = field(default_factory=dict)
    """The files passed over, each with the health check that says what its name suggests."""

    @property
    def has_content(self) -> bool:
        return any(file.size for file in self.files)


def choose_tables(sources: Iterable[ExportFolders], *kinds: str) -> list[TableChoice]:
    """Every copy of a table, the one to read first: empty ones last, otherwise as given."""
    found = []
    for source in sources:
        for kind in kinds:
            choice = TableChoice()
            for folder in source:
                if files := [file for file in folder if file.parsed.kind == kind]:
                    _choose(files, choice)
            if choice.files:
                found.append(choice)
    return sorted(found, key=lambda choice: not choice.has_content)


def unread_problem(check: str, read: File, others: Sequence[File]) -> Problem:
    """Report tables that were passed over. One named for another rank holds other kernels."""
    if check == "unread_table" and any(_rank_of(f) not in (None, _rank_of(read)) for f in others):
        check = "other_capture"
    names = _listed([file.name for file in others])
    return problem(check, _SEVERITIES.get(check, "info"), read=read.name, others=names)


def _rank_of(file: File) -> int | None:
    name = file.parsed
    return name.part[0] if name.kind == "database" and name.part else rank_in(name.label)


def _choose(files: list[File], choice: TableChoice) -> None:
    """Add one folder's files of one kind to `choice`."""
    if len(files) == 1 and not files[0].parsed.slice:
        choice.files += files
        return
    family, unrelated = _main_family(files)
    by_part: dict[tuple[int, ...], list[File]] = defaultdict(list)
    for file in family:
        by_part[file.parsed.part].append(file)
    chosen = []
    for part in sorted(by_part):
        slices = _newest_export(by_part[part])
        chosen += slices
        choice.problems += _missing_slices(slices)
    choice.files += chosen

    exports = {_export_of(file) for file in chosen}
    for file in family:
        if file not in chosen:
            choice.unread[file] = "twin_table" if _export_of(file) in exports else "older_export"
    choice.unread |= dict.fromkeys(unrelated, "unread_table")


def _main_family(files: list[File]) -> tuple[list[File], list[File]]:
    """Split off look-alikes, and per-device files that lie beside a table of all devices."""

    def family(file: File) -> tuple[str, bool, tuple[int, ...]]:
        name = file.parsed
        return name.label, bool(name.part), name.part if name.kind == "database" else ()

    main = min(map(family, [file for file in files if file.size] or files))
    return [f for f in files if family(f) == main], [f for f in files if family(f) != main]


def _export_of(file: File) -> tuple[object, ...]:
    return file.parsed.part, file.parsed.slice, file.parsed.stamp


def _newest_export(files: list[File]) -> list[File]:
    """The newest file of each slice, in order. A table that is not sliced is its own slice 0."""

    def preference(file: File) -> tuple[str, bool, int]:
        return file.parsed.stamp, file.size > 0, -file.parsed.format

    newest = {file.parsed.slice or 0: file for file in sorted(files, key=preference)}
    # Slices are written in order, so one older than the first is left from a longer export.
    first = newest[0].parsed.stamp if 0 in newest else ""
    return [newest[index] for index in sorted(newest) if newest[index].parsed.stamp >= first]


def _missing_slices(slices: list[File]) -> list[Problem]:
    present = {file.parsed.slice or 0 for file in slices}
    missing = [str(index) for index in range(max(present)) if index not in present]
    if not missing:
        return []
    return [problem("missing_slice", "error", file=slices[-1].name, slices=_listed(missing))]


def _listed(names: Sequence[str]) -> str:
    more = f" (+{len(names) - _MOST_NAMED})" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
