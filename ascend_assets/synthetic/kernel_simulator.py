"""Writes simulator captures of Atlas A2: instruction dumps, and traces with source lines."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

CLOCK_MHZ = 1800
ALL_LANES = (1 << 64) - 1

_FIRST_PC = 0x10D00000
_DUMP_PIPES = {"VECTOR": "VEC", "FLOWCTRL": "FC"}
_TRACE_PIPES = {
    "SCALAR": 10,
    "VECTOR": 30,
    "CUBE": 40,
    "MTE1": 50,
    "MTE2": 60,
    "MTE3": 70,
    "FLOWCTRL": 90,
    "ALL": 100,
}


@dataclass(frozen=True)
class Execution:
    position: int
    """The instruction's place in the program."""
    pipe: str
    name: str
    detail: str
    start: int
    end: int
    code: str = ""

    @property
    def pc(self) -> int:
        return _FIRST_PC + 4 * self.position


def move(position: int, channel: str, size: int, start: int, end: int) -> Execution:
    """One burst of `size` bytes, a multiple of 32, over a channel such as `OUT->UB`."""
    source, destination = channel.split("->")
    pipe = {"OUT": "MTE2", "UB": "MTE3", "L1": "MTE1"}[source]
    xm = (size // 32) << 16 | 1 << 4
    registers = f"XD:X7=0, XN:X17={start * 32:#x}, XM:X8={xm:#x}"
    detail = f"Src:{source}, Dst:{destination}, {registers},  id: {start}"
    return Execution(position, pipe, f"MOV_{source}_TO_{destination}", detail, start, end)


def vector(position: int, name: str, repeat: int, start: int, end: int) -> Execution:
    """An operation on float16 values."""
    xt = repeat << 56 | 0x80800010001
    detail = f"XD:X2={start * 32:#x}, XN:X8=0, XT:X18={xt:#x}, Dtype:F16, Id:{start}"
    return Execution(position, "VECTOR", name, detail, start, end)


def mask(position: int, word: int, value: int, start: int) -> Execution:
    detail = f"XN:X0={value:#x}, Pos:{word}, Id:{start}"
    return Execution(position, "VECTOR", "MOVEMASK", detail, start, start + 1)


def wait(position: int, pipe: str, awaited: str, start: int, end: int) -> Execution:
    source, trigger = (_DUMP_PIPES.get(name, name) for name in (awaited, pipe))
    detail = f"PIPE:{source}, TRIGGER PIPE:{trigger}, FLAG ID:0, "
    return Execution(position, pipe, "WAIT_FLAG", detail, start, end)


def set_flag(position: int, pipe: str, start: int) -> Execution:
    detail = f"PIPE:{_DUMP_PIPES.get(pipe, pipe)}, TRIGGER PIPE:VEC, FLAG ID:0, "
    return Execution(position, pipe, "SET_FLAG", detail, start, start + 1)


def barrier_all(position: int, start: int, end: int) -> Execution:
    return Execution(position, "ALL", "BAR", "PIPE:ALL", start, end)


def scalar(position: int, name: str, start: int, end: int) -> Execution:
    detail = f"dtype:B64, XD:X3={start:#x}, XN:X29=0x107f80, IMM:0x2b8, "
    return Execution(position, "SCALAR", name, detail, start, end)


def end_of_kernel(position: int, cycle: int) -> Execution:
    return Execution(position, "FLOWCTRL", "END", "", cycle, cycle)


def dump_files(sub_cores: Mapping[str, Sequence[Execution]]) -> dict[str, bytes]:
    """The two logs of each sub-core, by their names."""
    files = {}
    for name, executions in sub_cores.items():
        for log, side in (("instr_popped_log", "start"), ("instr_log", "end")):
            files[f"{name}.{log}.dump"] = "".join(_dump_lines(executions, side)).encode()
    return files


def _dump_lines(executions: Sequence[Execution], side: str) -> Iterator[str]:
    for one in sorted(executions, key=lambda one: getattr(one, side)):
        yield (
            f"[info] [{getattr(one, side):08d}] (PC: {one.pc:#010x}) "
            f"{_DUMP_PIPES.get(one.pipe, one.pipe):<9}: "
            f"(Binary: {0x80400000 + one.position:#010x}) {one.name}  {one.detail}\n"
        )


def trace_file(executions: Sequence[Execution]) -> bytes:
    """One sub-core's `trace.json`, which rounds all but flags, and shrinks barriers."""
    header = {"displayTimeUnit": "ns", "profilingType": "op", "schemaVersion": 1}
    events = list(map(_trace_event, executions))
    return json.dumps({**header, "traceEvents": events}, separators=(",", ":")).encode()


def _trace_event(one: Execution) -> dict[str, object]:
    start = one.end - 1 if one.name == "BAR" else one.start
    decimals = 12 if one.name.endswith("_FLAG") else 3
    return {
        "args": {"code": one.code, "detail": one.detail.replace(" ", ""), "pc_addr": hex(one.pc)},
        "dur": round((one.end - start) / CLOCK_MHZ, decimals),
        "name": one.name,
        "ph": "X",
        "pid": _TRACE_PIPES[one.pipe],
        "tid": 1,
        "ts": round(start / CLOCK_MHZ, decimals),
    }
