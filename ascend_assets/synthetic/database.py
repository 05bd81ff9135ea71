"""The SQLite export, schema 1.2.0: the main database, and the one with the vendor's analysis."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import count, product
from pathlib import Path

import numpy as np

from ascend_assets.synthetic.host_events import host_steps
from ascend_assets.synthetic.metadata import Process, job_metadata
from ascend_assets.synthetic.rows import (
    COMPUTE_STREAM,
    NO_MODEL,
    Counters,
    Rows,
    batches,
    descriptive_cells,
)
from ascend_assets.synthetic.summaries import kind_of, step_rows
from ascend_assets.synthetic.timeline import Timeline
from ascend_assets.synthetic.truth import RankTotals

_MAIN_SCHEMA = """
CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
CREATE TABLE META_DATA (name TEXT, value TEXT);
CREATE TABLE SESSION_TIME_INFO (startTimeNs INTEGER, endTimeNs INTEGER);
CREATE TABLE NPU_INFO (id INTEGER, name TEXT);
CREATE TABLE HOST_INFO (hostUid TEXT, hostName TEXT);
CREATE TABLE RANK_DEVICE_MAP (rankId INTEGER, deviceId INTEGER);
CREATE TABLE AICORE_FREQ (deviceId INTEGER, timestampNs NUMERIC, freq INTEGER);
CREATE TABLE CANN_API (startNs INTEGER, endNs INTEGER, type INTEGER, globalTid INTEGER,
    connectionId INTEGER PRIMARY KEY, name INTEGER);
CREATE TABLE TASK (startNs INTEGER, endNs INTEGER, deviceId INTEGER, connectionId INTEGER,
    globalTaskId INTEGER, globalPid INTEGER, taskType INTEGER, contextId INTEGER,
    streamId INTEGER, taskId INTEGER, modelId INTEGER);
CREATE TABLE COMPUTE_TASK_INFO (name INTEGER, globalTaskId INTEGER PRIMARY KEY, blockNum INTEGER,
    mixBlockNum INTEGER, taskType INTEGER, opType INTEGER, inputFormats INTEGER,
    inputDataTypes INTEGER, inputShapes INTEGER, outputFormats INTEGER, outputDataTypes INTEGER,
    outputShapes INTEGER, attrInfo INTEGER, opState INTEGER, hf32Eligible INTEGER);
CREATE TABLE COMMUNICATION_OP (opName INTEGER, startNs INTEGER, endNs INTEGER,
    connectionId INTEGER, groupName INTEGER, opId INTEGER PRIMARY KEY, relay INTEGER,
    retry INTEGER, dataType INTEGER, algType INTEGER, count NUMERIC, opType INTEGER);
"""
_HOST_STEP_SCHEMA = "CREATE TABLE STEP_TIME (id INTEGER, startNs INTEGER, endNs INTEGER);"
_FRAMEWORK_SCHEMA = """
CREATE TABLE PYTORCH_API (startNs TEXT, endNs TEXT, globalTid INTEGER, connectionId INTEGER,
    name INTEGER, sequenceNumber INTEGER, fwdThreadId INTEGER, callchainId INTEGER, type INTEGER);
CREATE TABLE CONNECTION_IDS (id INTEGER, connectionId INTEGER);
CREATE TABLE PYTORCH_CALLCHAINS (id INTEGER, stack INTEGER, stackDepth INTEGER);
CREATE TABLE GC_RECORD (startNs INTEGER, endNs INTEGER, globalTid INTEGER);
"""
_FRAMEWORK_TYPES = {
    "cpu_op": 50_001,
    "enqueue": 50_002,
    "dequeue": 50_002,
    "python_function": 50_003,
}
_ACL_API, _FIRST_OTHER_CALL = 20_000, 2**30
_COUNTER_SCHEMA = "CREATE TABLE TASK_PMU_INFO (globalTaskId INTEGER, name INTEGER, value NUMERIC);"
_STEP_SCHEMA = """
CREATE TABLE StepTraceTime (deviceId INTEGER, step TEXT, computing NUMERIC,
    communication_not_overlapped NUMERIC, overlapped NUMERIC, communication NUMERIC, free NUMERIC,
    stage NUMERIC, bubble NUMERIC, communication_not_overlapped_and_exclude_receive NUMERIC,
    preparing NUMERIC);
"""
_COMMUNICATION_SCHEMA = """
CREATE TABLE CommAnalyzerTime (hccl_op_name TEXT, group_name TEXT, start_timestamp NUMERIC,
    elapse_time NUMERIC, transit_time NUMERIC, wait_time NUMERIC, synchronization_time NUMERIC,
    idle_time NUMERIC, step TEXT, type TEXT);
CREATE TABLE CommAnalyzerBandwidth (hccl_op_name TEXT, group_name TEXT, transport_type TEXT,
    transit_size NUMERIC, transit_time NUMERIC, bandwidth NUMERIC, large_packet_ratio NUMERIC,
    package_size NUMERIC, count NUMERIC, total_duration NUMERIC, step TEXT, type TEXT);
"""
_TEXTS_OF_A_KERNEL = (
    "Accelerator Core",
    "Type",
    *(f"{s} {what}" for s in ("Input", "Output") for what in ("Formats", "Data Types", "Shapes")),
)
_TASK_TYPES = {
    "AI_CORE": "KERNEL_AICORE",
    "AI_VECTOR_CORE": "KERNEL_AIVEC",
    "MIX_AIC": "KERNEL_MIX_AIC",
    "AI_CPU": "KERNEL_AICPU",
}
_NODE_API, _HCCL_FP16 = 10_000, 3
# The host launches ahead of the device, so a step's last kernels run after the host has left it.
_HOST_LEAD_NS = 400_000


class _Database(sqlite3.Connection):
    strings: dict[str, int]

    def id_of(self, text: str) -> int:
        return self.strings.setdefault(text, len(self.strings))

    def insert(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        if listed := list(rows):
            places = ",".join("?" * len(listed[0]))
            self.executemany(f"INSERT INTO {table} VALUES ({places})", listed)


@contextmanager
def new_tables(path: Path, schema: str) -> Iterator[_Database]:
    """Create the tables of `schema` in a new or an existing database."""
    with closing(_Database(path)) as database, database:
        database.strings = {}
        database.executescript(f"PRAGMA synchronous = OFF; BEGIN; {schema} COMMIT;")
        yield database


def write_main_database(path: Path, timeline: Timeline, process: Process) -> None:
    has_counters = process.spec.level > 0
    counters = Counters(timeline.workload)
    has_steps = not process.spec.is_mindspore  # MindSpore leaves the whole export to msprof.
    schema = _MAIN_SCHEMA + _HOST_STEP_SCHEMA * has_steps + _COUNTER_SCHEMA * has_counters
    has_host = process.spec.host_trace is not None
    with new_tables(path, schema + _FRAMEWORK_SCHEMA * has_host) as database:
        _insert_session(database, process)
        if has_host:
            _insert_host_events(database, timeline, process)
        for step in timeline.steps(process.rank) if has_steps and not has_host else ():
            span = int(step.start_ns[0]) - _HOST_LEAD_NS - 1000, step.end_ns - _HOST_LEAD_NS - 1001
            database.insert("STEP_TIME", [(step.id, *span)])
        for rows in batches(timeline, process.rank):
            if not has_host:
                _insert_launches(database, rows, process)
            _insert_kernels(database, rows, timeline, process)
            _insert_collectives(database, rows)
            if has_counters:
                _insert_counters(database, rows, counters)
        if process.spec.replayed_graph:
            _as_replays(database, len(next(timeline.steps(process.rank)).ops), has_counters)
        database.insert("STRING_IDS", ((id_, text) for text, id_ in database.strings.items()))


def _as_replays(database: _Database, rows: int, has_counters: bool) -> None:
    """Give each step's `rows` the ids of the first step's, launched a minute before profiling."""
    ids = ", ".join(f"{id_} = {id_} % {rows}" for id_ in ("connectionId", "globalTaskId", "taskId"))
    early = "startNs = startNs - 60000000000, endNs = endNs - 60000000000"
    database.execute(f"UPDATE TASK SET modelId = 1, {ids}")
    database.execute(f"DELETE FROM COMPUTE_TASK_INFO WHERE globalTaskId >= {rows}")
    database.execute(f"DELETE FROM CANN_API WHERE connectionId >= {rows}")
    database.execute(f"UPDATE CANN_API SET {early}")
    database.execute(f"UPDATE COMMUNICATION_OP SET connectionId = connectionId % {rows}")
    if has_counters:
        database.execute(f"UPDATE TASK_PMU_INFO SET globalTaskId = globalTaskId % {rows}")


def _insert_session(database: _Database, process: Process) -> None:
    spec, device = process.spec, process.device
    version = {"MAJOR": "1", "MINOR": "2", "MICRO": "0"}
    database.insert("META_DATA", ((f"SCHEMA_VERSION_{part}", n) for part, n in version.items()))
    if spec.metadata:
        database.insert("META_DATA", ((k, json.dumps(v)) for k, v in job_metadata(process).items()))
    database.insert("SESSION_TIME_INFO", [(process.started_ns, process.ended_ns)])
    database.insert("NPU_INFO", [(device, "Ascend910B")])
    database.insert("HOST_INFO", [(spec.host_id(process.rank), process.host)])
    database.insert("RANK_DEVICE_MAP", [(process.rank if spec.ranks > 1 else -1, device)])
    database.insert("AICORE_FREQ", [(device, process.started_ns, spec.clock_mhz)])


def _insert_launches(database: _Database, rows: Rows, process: Process) -> None:
    name = database.id_of("launch")
    launches = zip((rows.start_ns - _HOST_LEAD_NS).tolist(), rows.numbers.tolist(), strict=True)
    database.insert(
        "CANN_API", ((ns, ns + 10, _NODE_API, process.pid, n, name) for ns, n in launches)
    )


def _insert_host_events(database: _Database, timeline: Timeline, process: Process) -> None:
    """As in the release of 2025-01, the three kinds of link are numbered alike, and so collide."""
    ids, id_of = count(_FIRST_OTHER_CALL), database.id_of
    for host in host_steps(timeline, process):
        rows = defaultdict(list)
        rows["STEP_TIME"].append([host.step.id, host.start_ns, host.end_ns])
        for event, own_id in zip(host.events, ids, strict=False):
            span, thread = (event.start_ns, event.end_ns), process.pid << 32 | event.thread
            link = event.sequence if event.kernel is None else event.kernel
            if event.category == "GC":
                rows["GC_RECORD"].append([*span, thread])
            elif event.category == "cann":
                kind, call = (_ACL_API, own_id) if link is None else (_NODE_API, link)
                rows["CANN_API"].append([*span, kind, thread, call, id_of(event.name)])
            else:
                sequence = -1 if event.sequence is None else event.sequence
                facts = id_of(event.name), sequence, event.is_backward, own_id
                kind = _FRAMEWORK_TYPES[event.category]
                rows["PYTORCH_API"].append([*span, thread, own_id, *facts, kind])
                rows["CONNECTION_IDS"] += [] if link is None else [[own_id, link]]
                frames = enumerate(event.stack)
                rows["PYTORCH_CALLCHAINS"] += ([own_id, id_of(text), at] for at, text in frames)
        for table, found in rows.items():
            database.insert(table, found)


def _insert_kernels(database: _Database, rows: Rows, timeline: Timeline, process: Process) -> None:
    tasks, kernels, id_of = [], [], database.id_of
    table = np.column_stack([rows.numbers, rows.ops, rows.start_ns, rows.duration_ns])
    for number, index, start, duration in table[~rows.is_collective].tolist():
        op = timeline.workload.ops[index]
        cells = descriptive_cells(op, process.spec)
        place = process.device, number, number, process.pid, id_of(_TASK_TYPES[op.core])
        tasks.append((start, start + duration, *place, NO_MODEL, COMPUTE_STREAM, number, NO_MODEL))
        texts = [cells[column] for column in _TEXTS_OF_A_KERNEL]
        texts += ["N/A", cells["OP State"], cells["HF32 Eligible"]]
        blocks = int(cells["Block Dim"]), int(cells["Mix Block Dim"])
        kernels.append((id_of(op.name), number, *blocks, *map(id_of, texts)))
    database.insert("TASK", tasks)
    database.insert("COMPUTE_TASK_INFO", kernels)


def _insert_collectives(database: _Database, rows: Rows) -> None:
    found, id_of = [], database.id_of
    for number, call in zip(rows.numbers[rows.is_collective].tolist(), rows.calls, strict=True):
        span = call.start_ns, call.start_ns + call.duration_ns
        ids = number, id_of(str(call.group_id)), number
        payload = _HCCL_FP16, id_of("MESH-RING"), call.op.payload_bytes // 2
        found.append((id_of(call.name), *span, *ids, 0, 0, *payload, id_of(call.op.op_type)))
    database.insert("COMMUNICATION_OP", found)


def _insert_counters(database: _Database, rows: Rows, counters: Counters) -> None:
    values = counters.of(rows)
    counted = values["aic_total_cycles"] + values["aiv_total_cycles"] > 0
    for name, column in values.items():
        name_id = database.id_of(name)
        cells = zip(rows.numbers[counted].tolist(), column[counted].tolist(), strict=True)
        database.insert("TASK_PMU_INFO", ((task, name_id, value) for task, value in cells))


def write_analysis_database(path: Path, sums: RankTotals, process: Process) -> None:
    has_communication = process.spec.level > 0 and process.spec.ranks > 1
    with new_tables(path, _STEP_SCHEMA + _COMMUNICATION_SCHEMA * has_communication) as database:
        database.insert("StepTraceTime", step_rows(sums, process.spec, process.device))
        if has_communication:
            _insert_communication(database, sums)
        if process.spec.is_mindspore:  # Steps and kinds are torch_npu's additions to these tables.
            database.execute("DROP TABLE StepTraceTime")
            for table, column in product(("Time", "Bandwidth"), ("step", "type")):
                database.execute(f"ALTER TABLE CommAnalyzer{table} DROP COLUMN {column}")
            database.execute(
                "INSERT INTO CommAnalyzerTime (hccl_op_name, elapse_time)"
                " SELECT 'Total HCCL Operators', SUM(elapse_time) FROM CommAnalyzerTime"
            )


def _insert_communication(database: _Database, sums: RankTotals) -> None:
    for step_id, calls in sums.collective_calls.items():
        for call in calls:
            who, when = (call.name, str(call.group_id)), (f"step{step_id}", kind_of(call))
            transfer, waiting = call.transfer_ns / 1e6, call.waiting_ns / 1e6
            times = call.start_ns / 1000, call.duration_ns / 1e6, transfer, waiting, waiting, 0
            size = call.op.payload_bytes / 1e6
            traffic = "HCCS", size, transfer, round(size / transfer, 4), 1, size, 1, transfer
            database.insert("CommAnalyzerTime", [(*who, *times, *when)])
            database.insert("CommAnalyzerBandwidth", [(*who, *traffic, *when)])
