"""Read `trace.json`, merged or per sub-core, and infer the clock that converts it to cycles."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ascend_assets.core.errors import InputError
from ascend_assets.core.resources import thresholds
from ascend_assets.formats.encoding import encodable
from ascend_assets.formats.trace_events import TraceReader
from ascend_assets.kernel_tools.evidence.source_code import Location, own_location, parse_location
from ascend_assets.kernel_tools.evidence.text_files import parse_integer
from ascend_assets.kernel_tools.simulator.read.rows import (
    LARGEST_CYCLE,
    NOT_INSTRUCTIONS,
    has_operands,
    pipe_name,
    role_of,
    rows_table,
)

_SUB_CORE = re.compile(r"core\d+(\.\w+)?")
_NUMBERED_PIPES = {
    "10": "SCALAR",
    "20": "SCALAR",
    "30": "VECTOR",
    "40": "CUBE",
    "50": "MTE1",
    "60": "MTE2",
    "70": "MTE3",
    "80": "FIXP",
    "90": "FLOWCTRL",
    "100": "ALL",
    "110": "CACHEMISS",
    "120": "USERMARK",
}
_NOT_PIPES = ("CACHEMISS", "USERMARK")
_LATEST_US = LARGEST_CYCLE / 10_000


class Event(NamedTuple):
    start_us: float
    length_us: float
    pc: int
    pipe: str
    name: str
    detail: str


def read_trace(path: Path, name: str, sub_core: str) -> "Trace":
    trace, reader = Trace(sub_core), TraceReader(path, dict[str, Any], bare_list=False)
    for event in chain.from_iterable(reader.batches()):
        trace.add(event)
    if reader.ending == "no_list":
        raise InputError("kernel.error.not_a_trace", file=name)
    trace.cut = reader.ending != "complete"
    trace.skipped += len(trace.begun) + reader.skipped
    return trace


def trace_rows(events: list[Event], clock_mhz: float) -> pa.Table:
    """The events in cycles, in the order of their starts."""
    ordered = sorted(events, key=lambda event: event.start_us)
    start_us, length_us, *texts = zip(*ordered, strict=True)
    start, cycles = (np.rint(np.array(us) * clock_mhz).astype(int) for us in (start_us, length_us))
    columns = dict(zip(("pc", "pipe", "name", "detail"), texts, strict=True))
    return rows_table({**columns, "start": start, "end": start + cycles, "cycles": cycles})


@dataclass
class Trace:
    sub_core: str
    """The owner of the events that name no sub-core."""
    events: dict[str, list[Event]] = field(default_factory=lambda: defaultdict(list))
    """By sub-core."""
    locations: dict[int, Location | None] = field(default_factory=dict)
    skipped: int = 0
    """Instruction events that lack a field, or their other half."""
    cut: bool = False
    _pipes: dict[str, str] = field(default_factory=lambda: dict(_NUMBERED_PIPES))
    begun: dict[tuple[str, ...], dict[str, Any]] = field(default_factory=dict)
    _texts: dict[str, str] = field(default_factory=dict)

    def add(self, event: Any) -> None:
        try:
            phase = event["ph"]
            if phase == "X":
                self._instruction(event, float(event["dur"]))
            elif phase == "B":
                self.begun[_pair_key(event)] = event
            elif phase == "E":
                begin = self.begun.pop(_pair_key(event))
                self._instruction(begin, float(event["ts"]) - float(begin["ts"]))
            elif phase == "M" and event["name"] == "process_name":
                self._pipes[str(event["pid"])] = str(event["args"]["name"])
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            self.skipped += 1

    def _instruction(self, event: dict[str, Any], length_us: float) -> None:
        process, name = str(event["pid"]), self._shared(event["name"])
        merged = _SUB_CORE.fullmatch(process)
        pipe = self._shared(pipe_name(event["tid"] if merged else self._pipes[process]))
        if pipe in _NOT_PIPES or name in NOT_INSTRUCTIONS:
            return
        arguments, start_us = event["args"], float(event["ts"])
        pc = parse_integer(arguments["pc_addr"])
        if pc is None or not (0 <= start_us < _LATEST_US and 0 <= length_us < _LATEST_US):
            raise ValueError(event)
        if pc not in self.locations:
            stack = encodable(arguments.get("code") or "").splitlines()
            self.locations[pc] = own_location(map(parse_location, stack))
        detail = encodable(arguments.get("detail") or "") if has_operands(pipe, name) else ""
        sub_core = process if merged else self.sub_core
        self.events[sub_core].append(Event(start_us, length_us, pc, pipe, name, detail))

    def _shared(self, text: str) -> str:
        """Intern a name, which a trace may repeat a million times."""
        return self._texts.get(text) or self._texts.setdefault(text, encodable(text))


def _pair_key(event: dict[str, Any]) -> tuple[str, ...]:
    return tuple(str(event.get(key)) for key in ("pid", "tid", "id"))


_TOLERANCE = 0.01
_PLAUSIBLE_MHZ = range(100, 5000)
# Lengths are rounded to a nanosecond, which is under 1% of an instruction this long.
_LONG_US = 0.05


def clock_mhz(events: Mapping[str, list[Event]], tables: Mapping[str, pa.Table]) -> int | None:
    """The clock, which no file states: a known one near an estimate, else the tables' estimate."""
    clocks: list[int] = thresholds("kernel")["clock"]["known_mhz"]
    measured = None
    for name, own in events.items():
        by_table = list(_against_table(own, tables[name])) if name in tables else []
        for estimate in (*by_table, *_from_flags(own)):
            for clock in clocks:
                if abs(estimate - clock) < clock * _TOLERANCE:
                    return clock
        measured = measured or next(
            (round(mhz) for mhz in by_table if round(mhz) in _PLAUSIBLE_MHZ), None
        )
    return measured


def _from_flags(events: list[Event]) -> Iterator[float]:
    """Estimate MHz from `SET_FLAG`, which lasts one cycle and is unrounded in some releases."""
    # The length may be a difference of two 32-bit times. Trust it only if all are equal.
    lengths = {event.length_us for event in events if event.name == "SET_FLAG"}
    if len(lengths) == 1 and (length := lengths.pop()):
        yield 1 / length


def _against_table(events: list[Event], table: pa.Table) -> Iterator[float]:
    """Estimate MHz as the table's cycles over the trace's microseconds."""
    rows = {row["pc"]: row for row in table.select(["pc", "calls", "cycles"]).to_pylist()}
    lengths: dict[int, list[float]] = {}
    for event in events:
        if event.length_us > _LONG_US and role_of(event.pipe, event.name) == "work":
            lengths.setdefault(event.pc, []).append(event.length_us)
    whole = [pc for pc, own in lengths.items() if pc in rows and rows[pc]["calls"] == len(own)]
    if whole:
        yield sum(rows[pc]["cycles"] for pc in whole) / sum(sum(lengths[pc]) for pc in whole)
