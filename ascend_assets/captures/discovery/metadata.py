"""Gather what a capture says of itself: from its JSON files, its database, its rows, its name.

In the vendor's files, any field may be absent or of another type.
"""

import contextlib
import math
import sqlite3
from collections.abc import Callable
from dataclasses import fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ascend_assets.captures import file_names
from ascend_assets.captures.capture import MOST_RANKS, CaptureFiles, CaptureInfo, Producer
from ascend_assets.captures.discovery.kernel_sample import (
    TableEnds,
    read_table_ends,
    sample_kernels,
)
from ascend_assets.captures.discovery.listing import File
from ascend_assets.captures.discovery.scan_entry import ScanEntry
from ascend_assets.captures.profiler_schedule import Schedule
from ascend_assets.core.errors import InputError
from ascend_assets.core.limits import limit
from ascend_assets.core.messages import Message, Problem, problem
from ascend_assets.core.resources import thresholds
from ascend_assets.core.safe_names import decoded_name
from ascend_assets.formats.archive import archive_stem
from ascend_assets.formats.encoding import encodable
from ascend_assets.formats.json_file import parse_json, read_json
from ascend_assets.formats.sqlite import columns_of, open_database

Facts = dict[str, Any]
"""Values for fields of `CaptureInfo`. None stands for unknown."""

# By `platform_version`. Where the vendor's source gives no product name, this is msprof's own.
_CHIPS = {
    **{"0": "310", "1": "910A", "4": "310P", "5": "910B", "7": "310B", "15": "950", "16": "950"},
    **{"2": "V3_1_0", "3": "V3_2_0", "8": "V1_1_2", "9": "V5_1_0", "11": "V1_1_3"},
}
_PARALLEL_SIZES = {
    "tp": "tensor_model_parallel_size",
    "pp": "pipeline_model_parallel_size",
    "dp": "data_parallel_size",
    "cp": "context_parallel_size",
    "ep": "expert_model_parallel_size",
}
_METRICS = {
    "ACL_AICORE_PIPE_UTILIZATION": "PipeUtilization",
    "ACL_AICORE_ARITHMETIC_UTILIZATION": "ArithmeticUtilization",
    "ACL_AICORE_MEMORY_BANDWIDTH": "Memory",
    "ACL_AICORE_L0B_AND_WIDTH": "MemoryL0",
    "ACL_AICORE_MEMORY_UB": "MemoryUB",
    "ACL_AICORE_RESOURCE_CONFLICT_RATIO": "ResourceConflictRatio",
    "ACL_AICORE_L2_CACHE": "L2Cache",
    "ACL_AICORE_MEMORY_ACCESS": "MemoryAccess",
}
_NO_METRICS = ("ACL_AICORE_NONE", "AiCoreNone", "None")
_LEVELS = {"0": "Level0", "1": "Level1", "2": "Level2", "none": "Level_none"}
_LONGEST_TEXT = 1000
_DATABASE_PRODUCERS: dict[str, Producer] = {
    "ascend_pytorch": "torch_npu",
    "ascend_mindspore": "mindspore",
    "msprof": "msprof",
}
_MOST_DATABASE_ROWS = 1000
_MADE_UP_SESSION_NS = 30 * 60 * 10**9  # The length that msprof records after an abnormal exit.


# What metadata says of one collection, as opposed to the process whose folder this is.
_FACTS_OF_COLLECTION = (
    *("started_ns", "ended_ns", "schedule", "level", "metrics"),
    *("framework_version", "cann_version", "environment"),
)
_ROUNDED_NS = 100 * 10**9  # Start times on this grid have lost digits in a spreadsheet.


class Metadata(NamedTuple):
    info: CaptureInfo
    producer: Producer
    problems: list[Problem]
    is_foreign: bool
    """The kernels ran outside the recorded collection, so the files around them are another's."""


def read_metadata(entry: ScanEntry, files: CaptureFiles) -> Metadata:
    """A damaged file costs its own facts and gives a warning."""
    facts, problems = _read_documents(entry)
    producer = facts.pop("producer", None) or _database_producer(files)
    producer = producer if entry.producer == "unknown" else entry.producer
    _fill(facts, {"devices": entry.devices or None})
    if files.database:
        _fill(facts, _from_database(files.database))
    _fill(facts, _from_names(entry))

    rows = read_table_ends(files)
    on_grid = all(time and time % _ROUNDED_NS == 0 for time in (rows.started_ns, rows.ended_ns))
    if is_rounded := on_grid and bool(facts.keys() & {"started_ns", "ended_ns"}):
        rows = replace(rows, started_ns=None, ended_ns=None)
    if is_foreign := _ran_at_another_time(rows, facts):
        facts = {name: fact for name, fact in facts.items() if name not in _FACTS_OF_COLLECTION}
        files = CaptureFiles(files.kernels, database=None if files.kernels else files.database)
        rows = read_table_ends(files)
        table = files.kernels[0] if files.kernels else files.database
        assert table
        problems.append(problem("foreign_metadata", "warning", file=decoded_name(table.name)))
    _fill(facts, {**vars(rows), "devices": rows.devices or None})
    _fill(facts, sample_kernels(files) | ({"collective_ends": None} if is_rounded else {}))
    started, ended = facts.get("started_ns"), facts.get("ended_ns")
    if started and ended and started > ended:
        facts["started_ns"] = ended  # Two sources disagree, and the end is the better recorded.
    return Metadata(CaptureInfo(**facts), producer, problems, is_foreign)


def from_profiler_info(info: Any) -> Facts:
    """Besides, `producer` says which framework wrote it."""
    if _mapping(info).keys() & {"ms_profiler_info", "ms_version", "profiler_parameters"}:
        return {"producer": "mindspore", **_from_mindspore_info(info)}
    return {"producer": "torch_npu", **_from_torch_info(info)}


def _from_torch_info(info: Any) -> Facts:
    """It has no start. Its two monotonic readings are of different clocks, which drift apart."""
    settings = _at(info, "config", "experimental_config")
    return {
        "rank": _integer(_at(info, "rank_id"), below=MOST_RANKS),
        "ended_ns": _epoch_ns(_at(info, "end_info", "collectionTimeEnd")),
        "schedule": _schedule(_at(info, "config", "common_config", "schedule")),
        "framework_version": _text(_at(info, "torch_npu_version")),
        "cann_version": _text(_at(info, "cann_version")),
        "level": _level(_at(settings, "_profiler_level")),
        "metrics": _metrics(_at(settings, "_aic_metrics")),
    }


def _from_mindspore_info(info: Any) -> Facts:
    settings = _at(info, "profiler_parameters")
    # Without a schedule, MindSpore stores a dummy one.
    is_set = str(_at(settings, "is_set_schedule") or _at(info, "is_set_schedule")).lower() == "true"
    return {
        "rank": _integer(_at(info, "ms_profiler_info", "rank_id"), below=MOST_RANKS),
        "schedule": _schedule(_at(settings, "schedule")) if is_set else None,
        "framework_version": _text(_at(info, "ms_version")),
        "cann_version": _text(_at(info, "cann_version")),
        "level": _level(_at(settings, "profiler_level")),
        "metrics": _metrics(_at(settings, "aic_metrics")),
    }


def from_profiler_metadata(metadata: Any) -> Facts:
    arguments = _at(metadata, "distributed_args")
    groups, roles, stage = {}, {}, None
    for name, group in _mapping(_at(metadata, "parallel_group_info")).items():
        role, members = _text(_at(group, "group_name")), _ranks(_at(group, "global_ranks"))
        if role:
            roles[_group_id(name)] = role
        if role and members and role not in groups:
            groups[role] = members
            stage = _integer(_at(group, "group_rank")) if role == "pp" else stage
    sizes = {name: _integer(_at(arguments, key), 1) for name, key in _PARALLEL_SIZES.items()}
    variables = _mapping(_at(metadata, "ENV_VARIABLES")).items()
    everyone = groups.get("default_group", ())
    return {
        "rank": _integer(_at(arguments, "rank"), below=MOST_RANKS),
        "world_size": _integer(_at(arguments, "world_size"), 1, MOST_RANKS)
        or len(everyone)
        or None,
        "parallelism": " ".join(f"{name}={size}" for name, size in sizes.items() if size) or None,
        "pipeline_stage": stage,
        "groups": groups or None,
        "group_roles": roles or None,
        "environment": {_text(k): _text(v) for k, v in variables if _text(k) and _text(v)} or None,
    }


def from_device_info(info: Any) -> Facts:
    """`info.json`. The host's copy has no `DeviceInfo`."""
    devices = _at(info, "DeviceInfo")
    device = devices[0] if isinstance(devices, list) and devices else None
    return {
        "rank": _integer(_at(info, "rank_id"), below=MOST_RANKS),
        "host": _text(_at(info, "hostname")),
        "host_id": _host_id(_at(info, "hostUid")),
        "chip": _CHIPS.get(_text(_at(info, "platform_version")) or ""),
        "cube_cores": _integer(_at(device, "ai_core_num"), 1),
        "vector_cores": _integer(_at(device, "aiv_num"), 1),
        "clock_mhz": _positive(_at(device, "aic_frequency")),
    }


def from_sample(sample: Any) -> Facts:
    return {
        "level": _level(_at(sample, "prof_level") or _at(sample, "profLevel")),
        "metrics": _metrics(_at(sample, "ai_core_metrics")),
    }


def from_start_info(info: Any) -> Facts:
    return {"started_ns": _epoch_ns(_at(info, "collectionTimeBegin"), unit_ns=1000)}


def from_end_info(info: Any) -> Facts:
    return {"ended_ns": _epoch_ns(_at(info, "collectionTimeEnd"), unit_ns=1000)}


def _host_id(uid: Any) -> str | None:
    """The profiler writes 0 where it could not identify the host."""
    return None if _text(uid) in ("0", "-1") else _text(uid)


def _schedule(stored: Any) -> dict[str, int] | None:
    """None unless it is valid throughout: a guessed schedule would report steps as missing."""
    given = {key.lstrip("_"): value for key, value in _mapping(stored).items()}
    keywords = {}
    for name in (field.name for field in fields(Schedule) if field.name in given):
        value = int(given[name]) if isinstance(given[name], bool) else given[name]
        if (number := _integer(value, least=int(name == "active"))) is None:
            return None
        keywords[name] = number
    return Schedule(**keywords).to_dict() if "active" in keywords else None


def _level(value: Any) -> str | None:
    """From `Level1`, `level1`, `l1`, `ProfilerLevel.Level1` or `LevelNone`."""
    name = (_text(value) or "").rpartition(".")[2].lower()
    return _LEVELS.get(name.removeprefix("level").lstrip("l_"))


def _metrics(value: Any) -> str | None:
    name = (_text(value) or "").rpartition(".")[2]
    return None if name in _NO_METRICS else _METRICS.get(name, name or None)


def _ranks(listed: Any) -> tuple[int, ...]:
    if not isinstance(listed, list):
        return ()
    if set(map(type, listed)) == {int} and 0 <= min(listed) <= max(listed) < MOST_RANKS:
        return _shared(tuple(listed))
    ranks = tuple(rank for item in listed if (rank := _integer(item, below=MOST_RANKS)) is not None)
    return ranks if len(ranks) == len(listed) else ()


@lru_cache(maxsize=256)
def _shared(ranks: tuple[int, ...]) -> tuple[int, ...]:
    """One object for equal groups: each of 1,024 ranks lists all 1,024."""
    return ranks


@lru_cache(maxsize=1024)
def _group_id(name: str) -> str:
    """The id that communication.json gives a group: two 32-bit hashes of its name, side by side."""
    high = low = 0
    for character in name:
        high, low = (high * 29 + ord(character)) % 2**32, (low * 131 + ord(character)) % 2**32
    return str(high << 32 | low)


def _at(tree: Any, *keys: str) -> Any:
    """`tree[key][key]...`, or None where the way ends."""
    for key in keys:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str | None:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    cleaned = encodable(str(value).strip()[:_LONGEST_TEXT])
    return cleaned if cleaned not in ("", "NA", "N/A", "not known") else None


def _positive(value: Any) -> float | None:
    try:
        number = float(_text(value) or "")
    except ValueError:
        return None
    return number if math.isfinite(number) and number > 0 else None


def _integer(value: Any, least: int = 0, below: int = 2**31) -> int | None:
    """An integer in range, also from `"2"` or `2.0`. The vendor's -1 for unknown is None."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        number = int((_text(value) or "").removesuffix(".0"))
    except ValueError:
        return None
    return number if least <= number < below else None


def _epoch_ns(value: Any, unit_ns: int = 1) -> int | None:
    """A time between 2014 and 2116. Anything else is an unset clock or another unit."""
    number = _integer(value, least=14 * 10**17 // unit_ns, below=2**62 // unit_ns)
    return None if number is None else number * unit_ns


def _ran_at_another_time(rows: TableEnds, facts: Facts) -> bool:
    """Whether all the kernels lie outside the collection that the metadata describes."""
    first, last = rows.started_ns, rows.ended_ns
    if not (first and last):
        return False
    started, ended = facts.get("started_ns"), facts.get("ended_ns")
    if not (started or ended):
        return False
    settings = thresholds("discovery")
    longest_ns = settings["longest_collection_seconds"] * 10**9
    gap_ns = max((started or ended - longest_ns) - last, first - (ended or started + longest_ns))
    return bool(gap_ns > settings["clock_slack_seconds"] * 10**9)


def _fill(facts: Facts, more: Facts) -> None:
    for name, value in more.items():
        if value is not None:
            facts.setdefault(name, value)


def _metadata_files(entry: ScanEntry, kind: str) -> list[File]:
    """The files of a kind that are worth reading, the best first."""
    files = entry.marked(kind)
    if len(files) < 2:
        return files
    if kind == "profiler_info":
        return []  # Those of several ranks, and nothing says whose the tables are.
    # Only a device's `info.json` has the cores. The host's times span those of its devices.
    device, host = files[0], files[-1]
    return [device, host] if kind in ("device_info", "sample") else [host, device]


def _read_documents(entry: ScanEntry) -> tuple[Facts, list[Problem]]:
    facts: Facts = {}
    problems = []
    for kind, facts_of in _JSON_SOURCES.items():
        for file in _metadata_files(entry, kind):
            try:
                document = read_json(Path(file.path), file.name)
            except InputError as error:
                if error.message.code != "not_json":
                    problems.append(_unread(file, error.message))
                    continue
                document = None
            if isinstance(document, dict):
                _fill(facts, facts_of(document))
                if kind != "device_info" or "host" in facts:
                    break
            else:
                problems.append(problem("damaged_metadata", "warning", file=file.name))
    return facts, problems


def _unread(file: File, cause: Message) -> Problem:
    if file.size > limit("json_bytes"):
        cause = Message("health.oversized_metadata", cause.values)
    return Problem("damaged_metadata", "warning", cause)


def _from_names(entry: ScanEntry) -> Facts:
    info = next(iter(_metadata_files(entry, "profiler_info")), None)
    tables = entry.tables
    table = next(iter(tables.kernels.files + tables.database.files + tables.statistics.files), None)
    ranks = (
        _integer(Path(info.name).stem.rpartition("_")[2], below=MOST_RANKS) if info else None,
        *(file.parsed.part[0] for file in tables.database.files if file.parsed.part),
        file_names.rank_in(table.parsed.label) if table else None,
        file_names.rank_in(entry.path.name, entry.path.parent.name),
    )
    return {
        "rank": next((rank for rank in ranks if rank is not None), None),
        "host": _text(file_names.host_in(archive_stem(entry.path.name))),
    }


def _database_producer(files: CaptureFiles) -> Producer:
    database = files.database.name.lower() if files.database else ""
    found = (who for prefix, who in _DATABASE_PRODUCERS.items() if database.startswith(prefix))
    return next(found, "unknown")


def _from_database(path: Path) -> Facts:
    """Nothing if it is damaged: the reader, which needs it more, names the fault."""
    facts: Facts = {}
    with contextlib.suppress(InputError), open_database(path, path.name) as connection:
        _fill(facts, _from_session_tables(connection))
        _fill(facts, from_profiler_metadata(_stored_metadata(connection)))
    return facts


def _from_session_tables(connection: sqlite3.Connection) -> Facts:
    def first(table: str, column: str) -> Any:
        return next((value for (value,) in _rows(connection, table, column)), None)

    devices = {_integer(device) for (device,) in _rows(connection, "NPU_INFO", "id")}
    started = _epoch_ns(first("SESSION_TIME_INFO", "startTimeNs"))
    ended = _epoch_ns(first("SESSION_TIME_INFO", "endTimeNs"))
    chip = (_text(first("NPU_INFO", "name")) or "").removeprefix("Ascend")
    return {
        "rank": _integer(first("RANK_DEVICE_MAP", "rankId"), below=MOST_RANKS),
        "host": _text(first("HOST_INFO", "hostName")),
        "host_id": _host_id(first("HOST_INFO", "hostUid")),
        "devices": tuple(sorted(device for device in devices if device is not None)) or None,
        "chip": None if chip in ("", "UNKNOWN") else chip,
        "clock_mhz": _positive(first("AICORE_FREQ", "freq")),
        "started_ns": started,
        "ended_ns": None if started and ended == started + _MADE_UP_SESSION_NS else ended,
    }


def _stored_metadata(connection: sqlite3.Connection) -> dict[str, Any]:
    """`profiler_metadata.json`, which the export copies into the database key by key."""
    stored = {}
    for name, value in _rows(connection, "META_DATA", "name", "value"):
        with contextlib.suppress(InputError):
            stored[str(name)] = parse_json(str(value).encode(), "META_DATA")
    return stored


def _rows(connection: sqlite3.Connection, table: str, *columns: str) -> list[tuple[Any, ...]]:
    if not columns_of(connection, table).issuperset(columns):
        return []
    query = f"SELECT {', '.join(columns)} FROM {table} LIMIT {_MOST_DATABASE_ROWS}"
    return connection.execute(query).fetchall()


# The first source that knows a fact wins.
_JSON_SOURCES: dict[str, Callable[[Any], Facts]] = {
    "profiler_info": from_profiler_info,
    "profiler_metadata": from_profiler_metadata,
    "device_info": from_device_info,
    "sample": from_sample,
    "start_info": from_start_info,
    "end_info": from_end_info,
}
