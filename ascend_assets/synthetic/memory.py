"""The memory tables of a training job, as CSV files or in the database, with an optional leak."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ascend_assets.synthetic.database import new_tables
from ascend_assets.synthetic.rows import microseconds_text
from ascend_assets.synthetic.timeline import Step, Timeline

LEAKING_OP = "aten::clone"
HCCL_BYTES = 404 * 2**20

_MIB = 2**20
_SEGMENT = 20 * _MIB
_CANN_BYTES, _RUNTIME_BYTES = 75 * _MIB, 217 * _MIB
_ACTIVATIONS = (("aten::matmul", 9000), ("npu::npu_rms_norm", 4096), ("aten::silu", 11000))
_GRADIENT_BYTES = 96 * _MIB
_STREAM = 897_357_296
_SAMPLE_NS = 20_000_000
_SCHEMA = """
CREATE TABLE MEMORY_RECORD (component INTEGER, timestamp INTEGER, totalAllocated INTEGER,
    totalReserved INTEGER, deviceId INTEGER);
CREATE TABLE OP_MEMORY (name INTEGER, size INTEGER, allocationTime INTEGER, releaseTime INTEGER,
    allocationTotalAllocated INTEGER, allocationTotalReserved INTEGER, deviceId INTEGER);
CREATE TABLE NPU_MEM (type INTEGER, ddr NUMERIC, hbm NUMERIC, timestampNs INTEGER,
    deviceId INTEGER);
CREATE TABLE NPU_MODULE_MEM (moduleId INTEGER, timestampNs INTEGER, totalReserved NUMERIC,
    deviceId INTEGER);
CREATE TABLE ENUM_MODULE (id INTEGER PRIMARY KEY, name TEXT);
INSERT INTO ENUM_MODULE VALUES (3, 'HCCL'), (7, 'RUNTIME');
"""
_FIRST_STRING_ID = 1 << 29


@dataclass
class _Block:
    op: str
    size: int
    allocated_ns: int
    released_ns: int | None = None
    totals: tuple[int, int] = (0, 0)
    """Allocated and reserved, once it has been allocated."""


class Allocator:
    """One rank's allocations, replayed in order."""

    def __init__(self, timeline: Timeline, rank: int) -> None:
        spec = timeline.spec
        assert spec.memory is not None
        self.device, self.mindspore = spec.device(rank), spec.is_mindspore
        self.blocks = sorted(_blocks(timeline, rank), key=lambda block: block.allocated_ns)
        events = [(b.allocated_ns, b.size, b) for b in self.blocks]
        events += [(b.released_ns, -b.size, b) for b in self.blocks if b.released_ns]
        allocated, reserved = spec.memory.resident_bytes, 0
        self.records: list[tuple[int, int, int]] = []
        for time_ns, change, block in sorted(events, key=lambda event: event[0]):
            allocated += change
            segments = -(-(allocated + spec.memory.unused_bytes) // _SEGMENT)
            reserved = max(reserved, segments * _SEGMENT)
            self.records.append((time_ns, allocated, reserved))
            if change > 0:
                block.totals = allocated, reserved

    def _pools(self) -> Iterator[tuple[str, int, int, int]]:
        name = "MindSpore" if self.mindspore else "PTA"
        yield "GE", self.records[0][0], _CANN_BYTES // 2, _CANN_BYTES
        for time_ns, allocated, reserved in self.records:
            yield name, time_ns, allocated, reserved
            yield f"{name}+GE", time_ns, allocated + _CANN_BYTES // 2, reserved + _CANN_BYTES

    def _samples(self) -> Iterator[tuple[int, int]]:
        """The whole process, every 20 ms."""
        times = [time_ns for time_ns, _, _ in self.records]
        for time_ns in range(times[0], times[-1] + _SAMPLE_NS, _SAMPLE_NS):
            reserved = self.records[int(np.searchsorted(times, time_ns, side="right")) - 1][2]
            yield time_ns, reserved + _CANN_BYTES + HCCL_BYTES + _RUNTIME_BYTES

    def csv_files(self) -> dict[str, str]:
        npu = f"NPU:{self.device}"
        records = [f"APP,{_us(t)},,{size / _MIB},,,{npu}" for t, size in self._samples()] + [
            f"{pool},{_us(t)},{used / _MIB},{held / _MIB},{used / _MIB},{_STREAM},{npu}"
            for pool, t, used, held in self._pools()
        ]
        blocks = [
            f"{b.op},{b.size / 1024},{_us(b.allocated_ns)},{_us(b.released_ns)},"
            f"{b.totals[0] / _MIB},{b.totals[1] / _MIB},{_STREAM},{npu}"
            for b in self.blocks
        ]
        modules = [
            f"{name},{_us(t)},{size / _MIB},{npu}"
            for name, size in (("HCCL", HCCL_BYTES), ("RUNTIME", _RUNTIME_BYTES))
            for t, _ in self._samples()
        ]
        return {
            "memory_record.csv": _csv(
                "Component,Timestamp(us),Total Allocated(MB),Total Reserved(MB),Total Active(MB),"
                "Stream Ptr,Device Type",
                records,
            ),
            "operator_memory.csv": _csv(
                "Name,Size(KB),Allocation Time(us),Release Time(us),Allocation Total Allocated(MB),"
                "Allocation Total Reserved(MB),Stream Ptr,Device Type",
                blocks,
            ),
            "npu_module_mem.csv": _csv(
                "Component,Timestamp(us),Total Reserved(MB),Device", modules
            ),
        }

    def add_to_database(self, path: Path) -> None:
        strings: dict[str, int] = {}

        def id_of(text: str) -> int:
            return strings.setdefault(text, _FIRST_STRING_ID + len(strings))

        tables: dict[str, list[tuple[object, ...]]] = {
            "MEMORY_RECORD": [(id_of(pool), *rest) for pool, *rest in self._pools()],
            "OP_MEMORY": [
                (id_of(b.op), b.size, b.allocated_ns, b.released_ns, *b.totals) for b in self.blocks
            ],
            "NPU_MEM": [(id_of("app"), 0, size, t) for t, size in self._samples()],
            "NPU_MODULE_MEM": [
                (module, t, size)
                for t, _ in self._samples()
                for module, size in ((3, HCCL_BYTES), (7, _RUNTIME_BYTES))
            ],
        }
        with new_tables(path, _SCHEMA) as database:
            for table, rows in tables.items():
                database.insert(table, ((*row, self.device) for row in rows))
            database.insert("STRING_IDS", ((id_, text) for text, id_ in strings.items()))


def _blocks(timeline: Timeline, rank: int) -> Iterator[_Block]:
    """Activations pile up in the forward pass. The batch and the gradients outlive their step."""
    spec, memory = timeline.spec, timeline.spec.memory
    assert memory is not None
    random = np.random.default_rng([spec.seed, rank, timeline.cycle])
    carried: list[_Block] = []
    for number, step in enumerate(timeline.steps(rank)):
        at = _host_clock(step, random)
        tokens = int(spec.tokens * random.uniform(1 - memory.length_spread, 1))
        batch = _Block("aten::empty_strided", 512 * tokens, at(0))
        for order, block in enumerate(carried):
            block.released_ns = at(0.01) + 1000 * order
        carried = [batch]
        if number == 0:  # A workspace that is made on first use, and then kept.
            yield _Block("aten::empty", 32 * _MIB, at(0.02))
        count = spec.layers * len(_ACTIVATIONS)
        for order, (op, width) in enumerate(_ACTIVATIONS * spec.layers):
            share = order / count
            size = -(-2 * width * tokens // 512) * 512
            yield _Block(op, size, at(0.05 + 0.3 * share), at(0.85 - 0.4 * share))
            if order % len(_ACTIVATIONS) == 0:
                carried.append(_Block("aten::mm", _GRADIENT_BYTES, at(0.849 - 0.4 * share)))
        yield _Block("aten::log_softmax", 16_384 * tokens, at(0.38), at(0.42))
        if memory.leak_bytes and (memory.leak_ranks is None or rank in memory.leak_ranks):
            yield _Block(LEAKING_OP, memory.leak_bytes, at(0.4))
        yield from carried


def _host_clock(step: Step, random: np.random.Generator) -> Callable[[float], int]:
    """The host's time at a share of the step. It is ahead of the NPU, by another time each step."""
    start, length = int(step.start_ns[0]), step.end_ns - int(step.start_ns[0])
    lead = random.uniform(0.001, 0.08)
    return lambda share: start + int((share - lead) * length)


def _us(time_ns: int | None) -> str:
    return "" if time_ns is None else f"{microseconds_text(time_ns)}\t"


def _csv(header: str, lines: Sequence[str]) -> str:
    return "\r\n".join([header, *lines, ""])
