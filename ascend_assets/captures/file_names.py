"""What the name of a file or folder says about it: its kind, rank, host or date."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

from ascend_assets.captures.capture import Producer
from ascend_assets.captures.inputs.registry import PRIMARY_FILES, TABLE_FORMATS, InputFile
from ascend_assets.formats.archive import is_archive_name

KERNEL_KINDS = ("kernel_details", "op_summary", "database")
FRAMEWORK_OUTPUT = "ascend_profiler_output"
MSPROF_OUTPUT = "mindstudio_profiler_output"
EXPORT_FOLDERS = (FRAMEWORK_OUTPUT, MSPROF_OUTPUT)
# Folders of a capture that hold neither tables nor further captures.
SCAFFOLDING = frozenset(
    {"framework", "logs", "log", "analyze", "mindstudio_profiler_log", "timeline", "sqlite", "data"}
)
# Folders whose presence shows how far a capture got.
STATE_FOLDERS = frozenset({*EXPORT_FOLDERS, "framework", "summary"})
OUR_OUTPUTS = frozenset(
    {"op_total_duration.csv", "op_analysis_details.csv", "captures.csv", "kernel_report.html"}
)

# Metadata, and the files whose presence tells how far the profiler got.
_MARKERS = (
    (re.compile(r"profiler_info(_-?\d+)?\.json"), "profiler_info"),
    (re.compile(r"profiler_metadata\.json"), "profiler_metadata"),
    (re.compile(r"info\.json(\.\d+)?"), "device_info"),
    (re.compile(r"sample\.json"), "sample"),
    (re.compile(r"start_info(\.\d+)?"), "start_info"),
    (re.compile(r"end_info(\.\d+)?"), "end_info"),
    (re.compile(r"analyse\.done"), "analyse_done"),
    # A table that rsync is still receiving, or a database inside a transaction.
    (re.compile(r"\.(kernel_details|op_summary.*)\.csv\.\w{6}"), "unfinished"),
    (re.compile(r"(ascend_\w+_profiler|msprof)\w*\.db-journal"), "unfinished"),
)
_PROF = re.compile(r"PROF_\d+_\d{14,17}_\w+")
_DEVICE = re.compile(r"device_(\d{1,5})")
_RANK = re.compile(r"(?<![a-z0-9])rank[_-]?(\d{1,6})(?!\d)", re.IGNORECASE)
_WORKER = re.compile(r"(?P<worker>.+)_(?P<pid>\d+)_\d{14}[\d.]*_ascend_(pt|ms)")
_STAMP = re.compile(r"_(\d{14})[\d.]*_")
_HIDDEN = (".", "~$")
_KERNEL_EVIDENCE = "OPPROF_"
_SKIPPED_FOLDERS = ("__MACOSX", "lost+found", "System Volume Information", "export_only_prof_dir")
_HOST_FOLDER = re.compile(
    r"(host|node|worker|server|machine|pod)[\W_]*(\d.*|[a-z])|\d{1,3}([._-]\d{1,3}){3}",
    re.IGNORECASE,
)
_DEVICE_FOLDER = re.compile(r"(rank|device|npu|card)[\W_]*(\d.*|[a-z])", re.IGNORECASE)
# A file's suffix, or the name of a link to one of the folders beside it.
_NO_FOLDER = re.compile(r".*\.[a-z]{1,11}|(latest|last|current|best)([-_].*)?", re.IGNORECASE)
UNSUPPORTED_ARCHIVE = re.compile(r"(?P<stem>[^.].*?)(\.tar)?\.(rar|7z|zst)", re.IGNORECASE)

# Dates in names tell the nights of a job apart, and are no part of its name.
_MONTH, _DAY = r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_TIME = r"(?:[-_.T ]?\d\d(?:[-_.:h]?\d\d){0,2}(?:[_.]?\d{3,6})?Z?)?"
_FULL_DATE = re.compile(
    r"(?<!\d)(?:(20\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
    rf"|(20\d\d)[-_.年]({_MONTH})[-_.月]({_DAY})(?!\d)日?){_TIME}(?!\d)"
)
# Only as a whole name: a year, a month, a day without its year or with it last, or epoch seconds.
_SHORT_DATE = re.compile(
    rf"20[1-3]\d年?(?:[-_.]?{_MONTH}月?)?|\d\d[-_.]\d\d(?:[-_.](?:20)?\d\d)?|{_MONTH}月{_DAY}日"
    r"|(?:2\d)?(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])|1[5-9]\d{8}"
)
# A day of October to December, or a plain number such as the sequence length 1024.
_DAY_OR_NUMBER = re.compile(r"1\d{3}")
# Beside a date, these words say what the folder holds and not whose it is.
_GENERIC = re.compile(
    r"(?:date|dt|day|daily|night|nightly|run|prof|profiles?|profiler|profiling|results?)?",
    re.IGNORECASE,
)
_SEPARATORS = "-_.= "
_NEAR_DAYS = 2


@dataclass(frozen=True)
class FileName:
    """The name of a file that matters, taken apart.

    The groups `part`, `slice`, `stamp` and `format` of its pattern give the fields of those names,
    and `before` and `after` give the label.
    """

    kind: str
    """That of an `InputFile` or of a marker, or `archive`."""
    label: str = ""
    """What someone added to the vendor's name: `rank3` in `kernel_details_rank3.csv`."""
    part: tuple[int, ...] = ()
    """Device, model and iteration in old msprof names; the rank in a database's."""
    slice: int | None = None
    stamp: str = ""
    format: int = 0
    """An index into `TABLE_FORMATS`."""


@lru_cache(maxsize=4096)
def parse_file_name(name: str) -> FileName | None:
    """None unless it is a primary input file, a marker or an archive."""
    name = name.lower()
    if name.endswith(".done") and name != "analyse.done":
        return None
    for pattern, kind in _MARKERS:
        if pattern.fullmatch(name):
            return FileName(kind)
    if is_archive_name(name) and not name.startswith(_HIDDEN):
        return FileName("archive")
    return match_input_file(name, PRIMARY_FILES)


@lru_cache(maxsize=4096)
def match_input_file(name: str, inputs: tuple[InputFile, ...]) -> FileName | None:
    """Where the name has the words of two kinds, the first word counts."""
    name = name.lower()
    matches = [
        (file.kind, found.groupdict("")) for file in inputs if (found := file.regex.fullmatch(name))
    ]
    if not matches or name.startswith(_HIDDEN):
        return None
    kind, groups = min(matches, key=lambda match: len(match[1].get("before", "")))
    before = groups.get("before", "")
    if before == "cluster_" or re.search("[a-z]$", before):
        return None  # Another tool's table, or another word, as in `loop_summary.csv`.
    return FileName(
        kind,
        label=(before + groups.get("after", "")).strip("_-. "),
        part=tuple(map(int, groups.get("part", "").split("_")[1:])),
        slice=int(groups["slice"]) if groups.get("slice") else None,
        stamp=groups.get("stamp", ""),
        format=TABLE_FORMATS.index(groups["format"]) if "format" in groups else 0,
    )


def is_skipped_folder(name: str) -> bool:
    """Hidden and scratch folders, and the evidence of single kernels."""
    return name.startswith((".", _KERNEL_EVIDENCE)) or name in _SKIPPED_FOLDERS


def is_host_folder(name: str) -> bool:
    return bool(_HOST_FOLDER.fullmatch(name))


def is_machine_folder(name: str) -> bool:
    """Whether it is named for a host or a card, such as `node3`, `10.0.0.3` or `rank_2`."""
    return is_host_folder(name) or bool(_DEVICE_FOLDER.fullmatch(name))


def may_hold_kernels(name: str) -> bool:
    """Whether something that cannot be opened may be a table, an archive or a folder of them."""
    if parsed := parse_file_name(name):
        return parsed.kind in (*KERNEL_KINDS, "op_statistic", "archive")
    return is_host_folder(name) or not (is_skipped_folder(name) or _NO_FOLDER.fullmatch(name))


def producer_of_folder(name: str) -> Producer | None:
    """Who gives a folder this name, if a profiler does."""
    if name.endswith("_ascend_pt"):
        return "torch_npu"
    if name.endswith("_ascend_ms"):
        return "mindspore"
    return "msprof" if _PROF.fullmatch(name) else None


def device_of_folder(name: str) -> int | None:
    found = _DEVICE.fullmatch(name)
    return int(found[1]) if found else None


def rank_in(name: str, parent: str = "") -> int | None:
    """The rank in a name such as `rank_2_ascend_pt`, or in a parent named just `rank2`."""
    found = _RANK.search(name) or _RANK.fullmatch(parent)
    return int(found[1]) if found else None


def host_in(name: str) -> str | None:
    """The worker in a framework's folder name: the host, unless the user named it for a rank."""
    found = _WORKER.fullmatch(name)
    return found["worker"] if found and rank_in(name) is None else None


def process_in(name: str) -> tuple[str, str] | None:
    """The worker and the process id in a framework's folder name."""
    found = _WORKER.fullmatch(name)
    return (found["worker"], found["pid"]) if found else None


def stamp_in(name: str) -> str:
    """The 14 digits in a profiler's folder name. Their zone is unknown, so they only order."""
    found = _STAMP.search(name)
    return found[1] if found else ""


def is_date(name: str, collected_ns: int | None = None) -> bool:
    """Whether the name is only a date, such as `20261227`, `2026` or `nightly-2026-12-27`."""
    if collected_ns and _DAY_OR_NUMBER.fullmatch(name):
        return any(name == f"{day:%m%d}" for day in _days_near(collected_ns))
    rest = _without_date(name)
    return bool(_SHORT_DATE.fullmatch(name) or (rest != name and _GENERIC.fullmatch(rest)))


def date_in(name: str) -> date | None:
    found = _FULL_DATE.search(name)
    try:
        return date(*(int(part) for part in found.groups() if part)) if found else None
    except ValueError:
        return None


def undated(name: str, collected_ns: int | None = None) -> str:
    """`llm` from `llm-2026-12-27`. A date far from the collection is a version, and stays."""
    day = date_in(name)
    if day is None or (collected_ns and day not in _days_near(collected_ns)):
        return name
    return _without_date(name)


def _days_near(time_ns: int) -> list[date]:
    day = datetime.fromtimestamp(time_ns // 10**9, UTC).date()
    return [day + timedelta(days=by) for by in range(-_NEAR_DAYS, _NEAR_DAYS + 1)]


def _without_date(name: str) -> str:
    found = _FULL_DATE.search(name)
    if found is None:
        return name
    before, after = name[: found.start()].rstrip(_SEPARATORS), name[found.end() :]
    return (before + after).strip(_SEPARATORS)
