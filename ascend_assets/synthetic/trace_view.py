"""torch_npu's `trace_view.json`: one line, with the framework's events before the device's."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path

from ascend_assets.synthetic.host_events import HostEvent, HostStep, host_steps
from ascend_assets.synthetic.metadata import Process
from ascend_assets.synthetic.rows import COMPUTE_STREAM, NO_MODEL, microseconds_text
from ascend_assets.synthetic.timeline import Timeline

_CANN, _HARDWARE, _HCCL, _COUNTERS, _GC = (3_170_820_000 + 32 * n for n in range(5))
_PROCESSES = {_HARDWARE: "Ascend Hardware", _HCCL: "HCCL", _COUNTERS: "HBM", _GC: "Python GC"}
_COUNTERS_PER_KERNEL = 8
_OTHER_CALL = 2**30
_quoted = lru_cache(4096)(json.dumps)


def write_trace_view(path: Path, timeline: Timeline, process: Process) -> None:
    names = {process.pid: "Python", **_PROCESSES} | ({_CANN: "CANN"} if process.spec.level else {})
    metadata = (
        json.dumps(
            {"name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}, "ph": "M"}
        )
        for pid, name in names.items()
    )
    parts = chain(
        (_framework_events(host, process) for host in host_steps(timeline, process)),
        [metadata],
        (_device_events(host, timeline, process) for host in host_steps(timeline, process)),
    )
    with path.open("w", encoding="utf-8") as file:
        for number, events in enumerate(parts):
            file.write((", " if number else "[") + ", ".join(events))
        file.write("]")


def _framework_events(host: HostStep, process: Process) -> Iterator[str]:
    for event in host.events:
        if event.category == "cann":
            continue
        arguments, pid = "", _GC if event.category == "GC" else process.pid
        if event.category == "cpu_op":
            sequence = -1 if event.sequence is None else event.sequence
            arguments = f'"Sequence number": {sequence}, "Fwd thread id": {event.is_backward:d}'
            if event.stack:
                arguments += ', "Call stack": ' + _quoted(";\r\n".join(event.stack))
            if event.sequence is not None:
                yield _flow("fwdbwd", "sf"[event.is_backward], event.sequence, pid, event)
        elif event.category in ("enqueue", "dequeue"):
            arguments = f'"correlation_id": {event.kernel}'
            end = "s" if event.category == "enqueue" else "f"
            yield _flow("async_task_queue", end, event.kernel, pid, event)
        yield _interval(event, pid, arguments, f', "cat": "{event.category}"')


def _device_events(host: HostStep, timeline: Timeline, process: Process) -> Iterator[str]:
    step = host.step
    starts, durations = step.start_ns.tolist(), step.duration_ns.tolist()
    calls = iter(step.calls)
    for at, index in enumerate(step.ops.tolist()):
        op, start, row = timeline.workload.ops[index], starts[at], host.first_row + at
        name, pid = (next(calls).name, _HCCL) if op.group else (op.name, _HARDWARE)
        task = HostEvent("cann", name, COMPUTE_STREAM, start, start + durations[at])
        facts = f'"Model Id": {NO_MODEL}, "Task Type": "AI_CORE", "Task Id": {row}'
        yield _interval(task, pid, f'{facts}, "connection_id": {row}')
        yield _flow("async_npu", "f", start, pid, task)
        if op.group:  # Another stream waits from the same moment on. That is no work.
            wait = task._replace(name="EVENT_WAIT", thread=4, end_ns=task.end_ns + 30_000)
            yield _interval(wait, _HARDWARE, f'{facts}, "connection_id": {_OTHER_CALL}')
        time = microseconds_text(start)
        for number in range(_COUNTERS_PER_KERNEL):
            yield (
                f'{{"name": "HBM {number}/Read", "ts": "{time}", "pid": {_COUNTERS},'
                f' "tid": 0, "args": {{"Read(MB/s)": {row % 977}.25}}, "ph": "C"}}'
            )
    for event in host.events:
        if event.category == "cpu_op" and event.kernel is not None:
            yield _flow("async_npu", "s", starts[event.kernel - host.first_row], process.pid, event)
        elif event.category == "cann" and process.spec.level:
            prefix, link = (
                ("AscendCL", _OTHER_CALL) if event.kernel is None else ("Node", event.kernel)
            )
            arguments = f'"Thread Id": {event.thread}, "id": "0", "connection_id": {link}'
            yield _interval(event._replace(name=f"{prefix}@{event.name}"), _CANN, arguments)


def _interval(event: HostEvent, pid: int, arguments: str, category: str = "") -> str:
    return (
        f'{{"ph": "X", "name": {_quoted(event.name)}, "pid": {pid}, "tid": {event.thread},'
        f' "ts": "{microseconds_text(event.start_ns)}",'
        f' "dur": {(event.end_ns - event.start_ns) / 1000}{category}, "args": {{{arguments}}}}}'
    )


def _flow(category: str, end: str, link: int | None, pid: int, event: HostEvent) -> str:
    time = microseconds_text(event.start_ns)
    return (
        f'{{"ph": "{end}", "bp": "e", "name": "{category}", "id": {link}, "pid": {pid},'
        f' "tid": {event.thread}, "ts": "{time}", "cat": "{category}"}}'
    )
