"""Run a `LaunchJob` launch by launch, and write what a profiler would record of it.

Each rank has a host, a compute stream and a stream for each group. Running a changed job gives
the true step time after a fix, against which the replay's predictions are tested.
"""

import csv
import json
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from ascend_assets.synthetic.launch_job import (
    HIDDEN,
    TOKENS,
    Collective,
    HostCall,
    Kernel,
    LaunchJob,
    Program,
)
from ascend_assets.synthetic.model_code import DATA_LOADER_OP
from ascend_assets.synthetic.rows import microseconds_text

_WARM_UP_STEPS = 2
_QUEUE_LENGTH = 1024
_LATENCY_US, _GAP_US, _EVENT_US, _SYNC_RETURN_US = 8.0, 1.2, 2.5, 10.0
_EPOCH_NS = 1_764_000_000 * 10**9
_ROLES = ("dp", "tp", "pp")
_CORES = {"MatMulV3": "AI_CORE", "Index": "AI_CPU"}
_PROCESSES = {1: "Python", 2: "CANN", 3: "Ascend Hardware", 4: "HCCL"}
_THREAD = {"Thread Id": 1}


class Task(NamedTuple):
    step: int
    work: Kernel | Collective
    op_us: float
    """When the host began the op that launched it."""
    launched_us: float
    start_us: float
    end_us: float


@dataclass
class Recording:
    tasks: list[Task] = field(default_factory=list)
    host_calls: list[tuple[str, float, float]] = field(default_factory=list)


def simulate(job: LaunchJob) -> list[Recording]:
    """Each rank runs until it needs the end of a collective at which a peer has not arrived."""
    recordings = [Recording() for _ in job.ranks]
    arrivals: dict[Any, list[float]] = defaultdict(list)
    running = deque(_run(job, rank, recordings[rank], arrivals) for rank in job.ranks)
    while running:
        if next(program := running.popleft(), False) is None:
            running.append(program)
    return recordings


def _run(
    job: LaunchJob, rank: int, recording: Recording, arrivals: dict[Any, list[float]]
) -> Generator[None, None, None]:
    random, calls = Random(f"{job.seed} {rank}"), Counter[Any]()
    host_us = compute_us = 0.0
    streams: dict[str, float] = defaultdict(float)
    starts = deque([0.0] * _QUEUE_LENGTH, _QUEUE_LENGTH)
    program, host_factor = Program(job, rank).instructions(), job.host_factors.get(rank, 1)
    for step in range(-_WARM_UP_STEPS, job.steps):
        for each in program:
            before_us = host_us
            if isinstance(each, HostCall):
                drained_us = max([compute_us, *streams.values()])
                if each.what == "join":
                    compute_us = drained_us
                    continue
                host_us += each.duration_us * host_factor * random.lognormvariate(0, 3 * job.noise)
                if each.what == "sync":
                    host_us = max(host_us, drained_us) + _SYNC_RETURN_US
                recording.host_calls += [(each.what, before_us, host_us)] * (step >= 0)
                continue
            host_us = max(host_us, starts[0])  # If the queue is full, the host waits for the NPU.
            host_us += job.launch_us * host_factor * random.lognormvariate(0, 10 * job.noise)
            if isinstance(each, Kernel):
                ready_us = compute_us + _GAP_US * (0.5 + random.random())
                start_us = max(host_us + _LATENCY_US, ready_us)
                factor = job.op_factors.get(each.op_type, 1) * job.rank_factors.get(rank, 1)
                noise = random.gauss(1, job.noise)
                compute_us = end_us = start_us + each.duration_us * factor * noise
            else:
                ready_us = max(compute_us, streams[each.role]) + _EVENT_US
                start_us = max(host_us + _LATENCY_US, ready_us)
                calls[each.members] += 1
                call = each.members, calls[each.members]
                arrivals[call].append(start_us)
                while len(arrivals[call]) < len(each.members):
                    yield
                transfer_noise = Random(f"{job.seed} {call}").gauss(1, 3 * job.noise)
                done_us = max(arrivals[call]) + each.transfer_us * transfer_noise
                streams[each.role] = end_us = done_us + 3 * random.random()
                compute_us = end_us if each.blocks else compute_us
            starts.append(start_us)
            if step >= 0:
                recording.tasks.append(Task(step, each, before_us, host_us, start_us, end_us))


def step_us(job: LaunchJob) -> float:
    """The mean step of the slowest rank. The last step ends with its last kernel."""
    spans = (
        max(task.end_us for task in each.tasks) - min(task.start_us for task in each.tasks)
        for each in simulate(job)
    )
    return max(spans) / job.steps


def write_job(folder: Path, job: LaunchJob, *, with_host: bool = False) -> None:
    """Write a torch_npu capture for each rank. `with_host` adds `trace_view.json`."""
    for rank, recording in enumerate(simulate(job)):
        host = rank // job.ranks_per_host
        capture = folder / f"synthetic-{host:03}_{1000 + rank}_20251124160000000_ascend_pt"
        output = capture / "ASCEND_PROFILER_OUTPUT"
        output.mkdir(parents=True)
        (capture / f"profiler_info_{rank}.json").write_text(json.dumps({"rank_id": rank}))
        (capture / "profiler_metadata.json").write_text(json.dumps(_metadata(job, rank)))
        clock_ns = _EPOCH_NS + round(1000 * host * job.clock_skew_us)
        rows = list(_rows(job, rank, recording, clock_ns))
        with (output / "kernel_details.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(sorted(rows, key=lambda row: row["Start Time(us)"]))
        if with_host:
            events = list(_events(recording, rows, clock_ns))
            (output / "trace_view.json").write_text(json.dumps(events))


def _metadata(job: LaunchJob, rank: int) -> dict[str, Any]:
    groups = {role: job.group(role, rank) for role in _ROLES}
    return {
        "distributed_args": {
            "tensor_model_parallel_size": job.tensor_parallel,
            "pipeline_model_parallel_size": len(job.layers),
            "data_parallel_size": job.data_parallel,
            "rank": rank,
            "world_size": len(job.ranks),
        },
        "parallel_group_info": {
            f"group_name_{role}_{ranks[0]}": {
                "group_name": role,
                "group_rank": ranks.index(rank),
                "global_ranks": ranks,
            }
            for role, ranks in groups.items()
        },
    }


def _rows(
    job: LaunchJob, rank: int, recording: Recording, clock_ns: int
) -> Iterator[dict[str, Any]]:
    calls = Counter[str]()
    for step, work, _, _, start_us, end_us in recording.tasks:
        name = op_type = work.op_type
        if isinstance(work, Collective):
            group = 100 + 3 * job.group(work.role, rank)[0] + _ROLES.index(work.role)
            op_type, stream = f"hcom_{op_type}_", "N/A"
            name, core = f"{op_type}_{group}_{calls[work.role]}_1", "COMMUNICATION"
            calls[work.role] += 1
            inputs = outputs = dtypes = "N/A"
        else:
            core, stream = _CORES.get(op_type, "AI_VECTOR_CORE"), "2"
            inputs = outputs = f"{TOKENS},{work.columns}"
            dtypes = "FLOAT16"
            if core == "AI_CORE":
                inputs, dtypes = f"{TOKENS},{HIDDEN};{HIDDEN},{work.columns}", "FLOAT16;FLOAT16"
        yield {
            "Step Id": 10 + step,
            "Stream ID": stream,
            "Name": name,
            "Type": op_type,
            "Accelerator Core": core,
            "Start Time(us)": _time(clock_ns, start_us),
            "Duration(us)": f"{end_us - start_us:.3f}",
            "Input Shapes": inputs,
            "Input Data Types": dtypes,
            "Output Shapes": outputs,
            "Output Data Types": dtypes.partition(";")[0],
        }


def _events(
    recording: Recording, rows: list[dict[str, Any]], clock_ns: int
) -> Iterator[dict[str, Any]]:
    def span(pid: int, name: str, start_us: float, end_us: float, **more: Any) -> dict[str, Any]:
        times = {"ts": _time(clock_ns, start_us), "dur": round(end_us - start_us, 3)}
        return {"ph": "X", "name": name, "pid": pid, "tid": 1, "args": {}, **times, **more}

    for pid, name in _PROCESSES.items():
        yield {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}
    for what, start_us, end_us in recording.host_calls:
        if end_us > start_us:
            name = DATA_LOADER_OP if what == "load" else "aten::item"
            yield span(1, name, start_us, end_us, cat="cpu_op")
        if what == "sync":
            unlinked = _THREAD | {"connection_id": 2**30}
            yield span(2, "AscendCL@aclrtSynchronizeStream", start_us, end_us, args=unlinked)
    for number, (task, row) in enumerate(zip(recording.tasks, rows, strict=True)):
        link, pid = {"connection_id": number}, 4 if isinstance(task.work, Collective) else 3
        op = span(1, f"aten::{task.work.op_type}", task.op_us, task.launched_us, cat="cpu_op")
        facts = link | {"Task Type": "AI_CORE"}
        kernel = span(pid, row["Name"], task.start_us, task.end_us, args=facts)
        launch_us = max(task.launched_us - 1, task.op_us)
        launch = span(2, "Node@launch", launch_us, task.launched_us, args=_THREAD | link)
        yield from (op, kernel, launch)
        flow = {"name": "async_npu", "cat": "async_npu", "id": int(kernel["ts"].replace(".", ""))}
        for end, event in (("s", op), ("f", kernel)):
            yield {"ph": end, **flow, **{key: event[key] for key in ("pid", "tid", "ts")}}


def _time(clock_ns: int, time_us: float) -> str:
    return microseconds_text(clock_ns + round(time_us * 1000))
