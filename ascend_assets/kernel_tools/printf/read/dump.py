"""Read a printf dump. If it is damaged, keep the earlier records and report the offset."""

import re
import struct
from collections import Counter
from dataclasses import dataclass, field

from ascend_assets.core.errors import InputError
from ascend_assets.core.messages import Problem, Severity, Value
from ascend_assets.kernel_tools.evidence.evidence import Problems, Usage
from ascend_assets.kernel_tools.printf.read.records import (
    DECODED_TYPES,
    CoreDecoder,
    DamagedRecordError,
    content_length,
)
from ascend_assets.kernel_tools.printf.record_types import Dump, DumpLayout, Printed, Record, Tensor

FIFO_MAGIC = struct.pack("<H", 0xAE86)
WORKSPACE_MAGIC = struct.pack("<I", 0x5AA5BCCD)
MAGIC_OFFSET = 16

_FIFO_HEADER = struct.Struct("<4xI10xH36x")
_BLOCK_HEADER = struct.Struct("<4I4xI8x")
_RECORD_HEADER = struct.Struct("<2I")
_FIFO_CORE_TYPES = {0: "aic", 1: "aiv", 2: "simt"}
_OVERFLOWED = 7
_NOT_ZERO = re.compile(rb"[^\0]")
_FORMAT_SHOWN = 200
_CHECK_EVERY = 10_000
_RECORD_START = re.compile(
    b"(?:%b)(?=(....))" % b"|".join(re.escape(struct.pack("<I", code)) for code in DECODED_TYPES),
    re.DOTALL,
)


def decode_dump(data: bytes, file: str, usage: Usage | None = None) -> Dump:
    """The records in `data`, which is the content of `file`."""
    reading = _Reading(data, file, usage or Usage())
    layout: DumpLayout | None = None
    if data.startswith(FIFO_MAGIC, MAGIC_OFFSET):
        layout = "fifo"
        reading.read_fifo()
    elif has_workspace_block(data):
        layout = "workspace"
        reading.read_workspace()
    elif len(data) < MAGIC_OFFSET + len(WORKSPACE_MAGIC):
        reading.remark("dump_cut", "error", offset=0)
    elif WORKSPACE_MAGIC in data:
        raise InputError("kernel.error.dump_container", file=file)
    else:
        raise InputError("kernel.error.not_a_dump", file=file)
    reading.decode_records()
    return Dump(file, layout, tuple(reading.records), reading.notes())


def has_workspace_block(data: bytes) -> bool:
    """Blocks are equally long, so a first used block starts at a multiple of its own size."""
    start = _next_block(data, 0)
    if start is None:
        return False
    size = int.from_bytes(data[start : start + 4], "little")
    return start == 0 or (size >= _BLOCK_HEADER.size and start % size == 0)


def _next_block(data: bytes, start: int) -> int | None:
    found = data.find(WORKSPACE_MAGIC, start + MAGIC_OFFSET)
    return None if found < 0 else found - MAGIC_OFFSET


def _ends_in_a_record(body: bytes, start: int) -> bool:
    """Whether another record ends the body. A corrupt length could hide records that way."""
    return any(
        found.start() + _RECORD_HEADER.size + int.from_bytes(found[1], "little") == len(body)
        and any(found[1])
        for found in _RECORD_START.finditer(body, start)
    )


@dataclass
class _Reading:
    data: bytes
    file: str
    usage: Usage
    records: list[Record] = field(default_factory=list)
    _found: list[tuple[CoreDecoder, int]] = field(default_factory=list)
    """Each record's decoder and offset. Finding one costs far less than decoding it."""
    _walked: int = 0
    _first: dict[tuple[str, Severity], dict[str, Value]] = field(default_factory=dict)
    _counts: Counter[str] = field(default_factory=Counter)
    _overflowed: list[int] = field(default_factory=list)

    def remark(self, check: str, severity: Severity, **values: Value) -> None:
        """Record a problem. Keep the first of each kind, and count the rest."""
        self._first.setdefault((check, severity), values)
        self._counts[check] += 1

    def notes(self) -> tuple[Problem, ...]:
        notes = Problems()
        for (check, severity), values in self._first.items():
            notes.add(check, severity, file=self.file, count=self._counts[check], **values)
        return tuple(notes)

    def read_fifo(self) -> None:
        if len(self.data) < _FIFO_HEADER.size:
            self.remark("dump_cut", "error", offset=0)
            return
        core, kind = _FIFO_HEADER.unpack_from(self.data)
        decoder = CoreDecoder("fifo", core, _FIFO_CORE_TYPES.get(kind))
        self._read_records(decoder, _FIFO_HEADER.size, len(self.data))

    def read_workspace(self) -> None:
        position = 0
        while (start := _next_block(self.data, position)) is not None:
            self._skip(position, start)
            position = self._read_block(start)
        self._skip(position, len(self.data))
        if self._overflowed:
            self.remark("dump_overflow", "error", cores=" ".join(map(str, self._overflowed)))

    def decode_records(self) -> None:
        self.usage.add("printf_records", self._walked, self.file)
        for decoder, offset in self._found:
            type_code, length = _RECORD_HEADER.unpack_from(self.data, offset)
            body = offset + _RECORD_HEADER.size
            self._read_record(decoder, type_code, self.data[body : body + length], offset)

    def _skip(self, start: int, end: int) -> None:
        """Pass over blocks without the magic. An unused one is all zeros."""
        if _NOT_ZERO.search(self.data, start, end):
            self.remark("dump_skipped", "error", offset=start)

    def _read_block(self, start: int) -> int:
        """Read the block at `start`, and give the offset at which to look for the next."""
        first = start + _BLOCK_HEADER.size
        if first > len(self.data):
            self.remark("dump_cut", "error", offset=start)
            return len(self.data)
        size, core, blocks, unused, flag = _BLOCK_HEADER.unpack_from(self.data, start)
        if flag == _OVERFLOWED:
            self._overflowed.append(core)
        used_end = start + size - unused
        if used_end < first:
            self.remark("dump_damaged", "error", offset=start)
            return first
        stopped = self._read_records(CoreDecoder("workspace", core, None), first, used_end)
        following = _next_block(self.data, stopped)
        if following is not None and following < start + size:
            self.remark("block_size", "error", offset=start)
            return following
        if stopped == used_end < start + size and _RECORD_START.match(self.data, stopped):
            self.remark("records_past_end", "warning", offset=stopped)
        if start + size > len(self.data):
            if stopped == used_end:
                self.remark("dump_cut", "error", offset=len(self.data))
            return len(self.data)
        if len(self.data) % size == 0 and len(self.data) // size < blocks:
            self.remark("dump_blocks_absent", "warning", held=len(self.data) // size, blocks=blocks)
        return int(start + size)

    def _read_records(self, decoder: CoreDecoder, offset: int, end: int) -> int:
        """Read the records from `offset` to `end`, and give the offset reached."""
        available = min(end, len(self.data))
        lost = "dump_cut" if available == len(self.data) else "dump_damaged"
        while offset < end:
            body = offset + _RECORD_HEADER.size
            if body > available:
                self.remark(lost, "error", offset=offset)
                break
            type_code, length = _RECORD_HEADER.unpack_from(self.data, offset)
            if type_code == 0 or body + length > available:
                self.remark(lost if type_code else "dump_damaged", "error", offset=offset)
                break
            if type_code in DECODED_TYPES:
                self._found.append((decoder, offset))
            else:
                self.remark("record_type", "warning", offset=offset, type=hex(type_code))
            offset = body + length
            self._walked += 1
            if self._walked % _CHECK_EVERY == 0:
                self.usage.require_room("printf_records", self._walked, self.file)
        return offset

    def _read_record(self, decoder: CoreDecoder, type_code: int, body: bytes, offset: int) -> None:
        try:
            record = decoder.decode(type_code, body, offset)
        except (DamagedRecordError, struct.error):
            self.remark("record_damaged", "error", offset=offset)
            return
        if _ends_in_a_record(body, content_length(decoder.layout, type_code, body)):
            self.remark("record_overlong", "error", offset=offset)
        if record is None:
            return
        self.records.append(record)
        match record.content:
            case Printed(flaw=str(flaw), format=form):
                self.remark(flaw, "warning", offset=offset, format=form[:_FORMAT_SHOWN])
            case Printed(text=text) if "\N{REPLACEMENT CHARACTER}" in text:
                self.remark("not_utf8", "warning", offset=offset)
            case Tensor(raw=True, dtype=dtype):
                self.remark("tensor_raw", "warning", offset=offset, dtype=dtype)
            case Tensor() as tensor if tensor.missing:
                self.remark("tensor_shape", "warning", offset=offset, label=tensor.label)
