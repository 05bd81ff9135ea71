"""Reading the host timelines of captures: from the database where that has one, else the trace."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ascend_assets.captures.capture import Capture
from ascend_assets.captures.discovery.archives import unpacked
from ascend_assets.captures.host.calls import HostCalls
from ascend_assets.captures.host.database import read_host_tables
from ascend_assets.captures.host.events import Events, Kind, Texts
from ascend_assets.captures.host.gaps import idle_parts
from ascend_assets.captures.host.intervals import NONE, Axis
from ascend_assets.captures.host.launches import find_launches
from ascend_assets.captures.host.timeline import KERNEL, NO_TIME, TIMELINE_VERSION, HostTimeline
from ascend_assets.captures.host.trace_view import read_trace_view
from ascend_assets.captures.inputs.read import name_of
from ascend_assets.captures.inputs.registry import DATABASE, TRACE
from ascend_assets.captures.rows.kernel_rows import (
    KIND_COLUMNS,
    KIND_SEPARATOR,
    NO_START,
    PARSER_VERSION,
    KernelRows,
)
from ascend_assets.captures.rows.normalize import to_ns
from ascend_assets.captures.rows.op_types import Role
from ascend_assets.captures.rows.parse_capture import parse_kernels
from ascend_assets.core.errors import InputError
from ascend_assets.core.messages import Message, Problem, problem
from ascend_assets.core.safe_names import short_hash

UNREADABLE_TIMELINE = "unreadable_timeline"
_READERS: dict[str, Callable[[Path, str], tuple[Events, list[Problem]]]] = {
    DATABASE.kind: read_host_tables,
    TRACE.kind: read_trace_view,
}
_KERNEL_FILES = ("kernels", "spare_kernels", "statistics", DATABASE.kind)


def timeline_files(capture: Capture) -> list[Path]:
    """The files that may hold its host timeline. Only torch_npu's are understood."""
    if capture.producer in ("mindspore", "msprof"):
        return []
    return [path for kind in _READERS for path in capture.files.of_kind(kind)[:1]]


def timeline_fingerprint(capture: Capture) -> str:
    files = capture.fingerprint, capture.supplementary.get(TRACE.kind)
    return short_hash(repr((TIMELINE_VERSION, PARSER_VERSION, files)))


def read_timelines(
    captures: Sequence[Capture], scratch: Path | None = None
) -> Iterator[tuple[Capture, HostTimeline]]:
    """Each capture's timeline, as it is finished. Damage costs only that, and is a warning."""
    pending = {capture.name: capture for capture in captures}
    problems: dict[str, tuple[Problem, ...]] = dict.fromkeys(pending, ())
    for kind in _READERS:
        due = [replace(c, problems=()) for c in pending.values() if c.files.of_kind(kind)]
        with unpacked(due, scratch, [*_KERNEL_FILES, kind]) as readable:
            for capture in readable:
                timeline = _read(capture, kind)
                problems[capture.name] += timeline.problems
                if timeline:
                    found = replace(timeline, problems=problems[capture.name])
                    yield pending.pop(capture.name), found
    for name, capture in pending.items():
        yield capture, HostTimeline(problems=problems[name])


def _read(capture: Capture, kind: str) -> HostTimeline:
    if capture.problems:  # It could not be unpacked.
        return _unreadable(capture.problems[0].message)
    path = capture.files.of_kind(kind)[0]
    file = name_of(capture, path)
    try:
        events, problems = _READERS[kind](path, file)
        if not events.has(Kind.OP):
            no_ops = [problem("no_host_events", "info", file=file)] if kind == TRACE.kind else []
            return HostTimeline(problems=(*problems, *no_ops))
        timeline = join_kernels(parse_kernels(capture), events)
    except InputError as error:
        return _unreadable(error.message)
    except Exception as error:  # Even a fault of ours here must spare every other table.
        values = {"file": file, "cause": repr(error)[:300]}
        return _unreadable(Message("read.timeline_failed", values, "reader_crashed"))
    if not timeline:
        return HostTimeline(problems=(problem("unrelated_timeline", "warning", file=file),))
    return replace(timeline, source=kind, source_file=file, problems=tuple(problems))


def _unreadable(message: Message) -> HostTimeline:
    return HostTimeline(problems=(Problem(UNREADABLE_TIMELINE, "warning", message),))


def join_kernels(rows: KernelRows, events: Events) -> HostTimeline:
    """It is empty if the events launch none of the kernels. The events are used up."""
    kernels = _timed_kernels(rows, events.texts)
    if not len(kernels):
        return HostTimeline()
    axis = Axis(int(np.median(kernels["start_ns"])))
    host = HostCalls(events, axis)
    op, asked, launching, launched = launches = find_launches(kernels, events, host)
    is_linked = asked != NONE
    if not is_linked.any():
        return HostTimeline()
    for name, places in (
        ("enqueue_ns", asked),
        ("launch_ns", launching),
        ("launched_ns", launched),
    ):
        kernels[name] = np.where(is_linked, axis.time(places), NO_TIME)
    kernels["op"], kernels["line"] = host.op_name[op], host.op_line[op]
    kernels["module"], kernels["is_backward"] = host.op_module[op], host.op_is_backward[op]
    return HostTimeline(
        kernels,
        idle_parts(kernels, launches, host),
        host.syncs(),
        host.scopes(np.unique(axis.thread(asked[is_linked])).tolist()),
        events.texts.cleaned(),
        has_cann_calls=events.has_cann_calls,
        has_gc=len(host.collections) > 0,
    )


def _timed_kernels(rows: KernelRows, texts: Texts) -> np.ndarray:
    read, kernels = rows.columns.read, np.zeros(len(rows), KERNEL)
    kernels["start_ns"], kernels["device"] = read("start_ns"), read("device")
    kernels["end_ns"] = kernels["start_ns"] + to_ns(read("duration_us"))
    kernels["is_compute"] = read("role") == Role.COMPUTE
    kernels["name"] = np.array([texts[name] for name in rows.names], np.int32)[read("name")]
    kinds = [kind.split(KIND_SEPARATOR) for kind in rows.kinds]
    for column in ("op_type", "input_shapes"):
        ids = [texts[kind[KIND_COLUMNS.index(column)]] for kind in kinds]
        kernels[column] = np.array(ids, np.int32)[read("kind")]
    return np.asarray(kernels[kernels["start_ns"] != NO_START])
