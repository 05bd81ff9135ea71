"""Writes printf dumps in the runtime's two layouts."""

import struct
from collections.abc import Sequence
from typing import Literal

Argument = int | float | str

_CORE_TYPES = ("aic", "aiv", "simt")


def record(type_code: int, body: bytes) -> bytes:
    padded = body + bytes(-len(body) % 8)
    return struct.pack("<2I", type_code, len(padded)) + padded


def message(form: str, arguments: Sequence[Argument] = ()) -> bytes:
    """A slot for the format and for each argument, then the strings."""
    strings_start = 8 * (1 + len(arguments))
    slots, strings = b"", b""
    for argument in (form, *arguments):
        if isinstance(argument, str):
            slots += struct.pack("<Q", strings_start + len(strings) - len(slots))
            strings += argument.encode() + b"\0"
        elif isinstance(argument, float):
            slots += struct.pack("<f4x", argument)
        else:
            slots += struct.pack("<Q", argument % 2**64)
    return slots + strings


def printf(
    form: str,
    *arguments: Argument,
    block: int = 0,
    failed: bool = False,
    layout: Literal["fifo", "workspace"] = "fifo",
) -> bytes:
    """A SIMD printf, or an assert that `failed`."""
    origin = struct.pack("<I4x", block) if layout == "fifo" else b""
    return record(4 if failed else 1, origin + message(form, arguments))


def simt_printf(
    form: str, *arguments: Argument, block: Sequence[int], thread: Sequence[int]
) -> bytes:
    return record(0xF0F00F0F, struct.pack("<6I16x", *block, *thread) + message(form, arguments))


def tensor(
    data: bytes, dtype: int, label: int = 0, shape: Sequence[int] = (), block: int = 0
) -> bytes:
    """A FIFO record of a tensor in UB."""
    sizes = [*shape, *[0] * (8 - len(shape))]
    header = struct.pack(
        "<4I2H9I4xI", 0x200, dtype, label, 0, 1, block, len(shape), *sizes, len(data)
    )
    return record(2, header + data + bytes(-len(data) % 32))


def timestamp(label: int, cycle: int, pc: int, entry: int, block: int = 0) -> bytes:
    return record(6, struct.pack("<IH2x3Q8x", label, block, cycle, pc, entry))


def fifo_dump(records: Sequence[bytes], core: int = 0, core_type: str = "aiv") -> bytes:
    header = struct.pack("<4I2H36x", 32768, core, 72, 32664, 0xAE86, _CORE_TYPES.index(core_type))
    return header + b"".join(records)


def workspace_dump(blocks: Sequence[Sequence[bytes]], size: int, overflow: bool = False) -> bytes:
    """One block of `size` bytes for each core's records."""
    dump = b""
    for core, records in enumerate(blocks):
        body = b"".join(records)
        unused = size - 32 - len(body)
        dump += struct.pack("<6I8x", size, core, len(blocks), unused, 0x5AA5BCCD, 7 * overflow)
        dump += body + bytes(unused)
    return dump
