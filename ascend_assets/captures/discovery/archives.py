"""Captures in archives and buckets: which files discovery needs, and readable copies of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from ascend_assets.captures import file_names
from ascend_assets.captures.capture import Capture, CaptureFiles
from ascend_assets.captures.inputs.registry import supplementary_files
from ascend_assets.core.bucket_paths import is_placeholder, split_placeholder
from ascend_assets.core.errors import AscendAssetsError, BucketError
from ascend_assets.core.files import scratch_folder
from ascend_assets.core.messages import Problem
from ascend_assets.formats.archive import Member, Need, Parts
from ascend_assets.formats.placeholders import fetch
from ascend_assets.formats.sqlite import SIDE_SUFFIXES
from ascend_assets.formats.unpack import UNREADABLE, LeftOut, Unpacker, unpack_files


@contextmanager
def unpacked(
    captures: Iterable[Capture], scratch: Path | None = None, kinds: Sequence[str] = ()
) -> Iterator[tuple[Capture, ...]]:
    """The same captures, with files that can be opened until the block ends.

    Only the files of `kinds` are unpacked or downloaded, by default the primary ones. A capture
    for which that fails has an error instead, and no files. An outage raises `BucketError`.
    """
    result = list(captures)
    by_source = defaultdict(list)
    for index, capture in enumerate(result):
        if (capture.archive or is_placeholder(capture.path)) and _paths(capture, kinds):
            by_source[capture.outer_path].append(index)
    with scratch_folder(scratch) if by_source else nullcontext(Path()) as temporary:
        for number, indexes in enumerate(by_source.values()):
            inside = [result[index] for index in indexes]
            real = _readable(inside, kinds, temporary / str(number))
            for index, capture in zip(indexes, real, strict=True):
                result[index] = capture
        yield tuple(result)


def unpack_for_discovery(archive: Path, folder: Path) -> list[LeftOut]:
    """Rebuild enough of the archive for a scan: tables and metadata, and stand-ins for the rest."""
    return Unpacker(folder, needed_for_discovery, _is_missed).unpack(archive)


def moved(capture: Capture, old: Path, new: Path) -> Capture:
    """The capture with its paths under `new` instead of `old`."""
    files = {
        kind: [new / path.relative_to(old) for path in paths]
        for kind, paths in capture.files.by_kind().items()
    }
    path = new / capture.path.relative_to(old)
    return replace(capture, path=path, files=CaptureFiles.from_kinds(files))


def _paths(capture: Capture, kinds: Sequence[str]) -> list[Path]:
    return [p for kind in kinds or capture.primary_files() for p in capture.files.of_kind(kind)]


def _readable(captures: list[Capture], kinds: Sequence[str], folder: Path) -> list[Capture]:
    """They lie in one archive, or in one place of a bucket."""
    paths = [path for capture in captures for path in _paths(capture, kinds)]
    try:
        if source := captures[0].archive:
            unpack_files(source, paths, folder)
        else:
            source = split_placeholder(captures[0].path)[0]
            fetch(paths, folder)
    except BucketError:
        raise
    except AscendAssetsError as error:
        failure = unreadable(captures[0].archive is not None, error)
        return [replace(c, files=CaptureFiles(), problems=(*c.problems, failure)) for c in captures]
    return [moved(capture, source, folder) for capture in captures]


def unreadable(is_archive: bool, error: AscendAssetsError) -> Problem:
    return Problem(UNREADABLE if is_archive else "unreadable_path", "error", error.message)


def needed_for_discovery(parts: Parts) -> Need:
    if any(map(file_names.is_skipped_folder, parts[:-1])):
        return "nothing"
    if _is_raw_data(parts):
        return "sample"
    if parts[-1] in file_names.OUR_OUTPUTS:
        return "presence"
    if parts[-1].endswith(SIDE_SUFFIXES):
        owner = file_names.parse_file_name(parts[-1].rpartition("-")[0])
        if owner and owner.kind == "database":
            return "content"
    name = file_names.parse_file_name(parts[-1])
    in_capture = len(parts) > 1 and parts[-2].lower() in file_names.STATE_FOLDERS
    if name is None or (in_capture and name.kind == "archive"):
        # A folder of a capture tells its state even when we read nothing in it.
        shows_state = in_capture or file_names.UNSUPPORTED_ARCHIVE.fullmatch(parts[-1])
        is_input = file_names.match_input_file(parts[-1], supplementary_files())
        return "presence" if shows_state or is_input else "nothing"
    unread = ("communication", "analysis_database", "unfinished")
    return "presence" if name.kind in unread else "content"


def _is_raw_data(parts: Parts) -> bool:
    if len(parts) < 3 or parts[-2] != "data":
        return False
    return parts[-3] == "host" or file_names.device_of_folder(parts[-3]) is not None


def _is_missed(member: Member, parts: Parts | None) -> bool:
    """A link to a folder inside the archive hides nothing: that folder is searched anyway."""
    name = parts[-1] if parts else member.name.rpartition("/")[2]
    is_known = file_names.parse_file_name(name) is not None
    if parts is None:
        return is_known and file_names.may_hold_kernels(name)
    if any(map(file_names.is_skipped_folder, parts[:-1])) or _is_raw_data(parts):
        return False
    return file_names.may_hold_kernels(name) and (is_known or not member.points_inside())
