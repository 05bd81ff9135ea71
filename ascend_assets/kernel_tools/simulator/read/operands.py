"""Decode register operands: the bytes of a transfer, and the elements of a vector instruction.

A vector instruction's line has only the repeat. The mask comes from earlier `MOVEMASK`s, and what
the mask means from a bit of the CTRL register, so both are replayed.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ascend_assets.kernel_tools.simulator.read.rows import UNKNOWN_ENCODING
from ascend_assets.kernel_tools.simulator.simulation import MOVE_PIPES

_ALL_ONES = (1 << 64) - 1
_REPEAT_BYTES, _MASK_BITS = 256, 128
_COUNT_MODE_BIT, _MASK_WORD_BIT = 56, 7
_MOST_ELEMENTS = 1 << 32

_MASK_WORD = re.compile(r"(?:Pos|mask): ?([01])")
_OLD_MASK = re.compile(r"\bX\d+: ?(?:0x)?([0-9a-fA-F]{1,16})\b")
_OLD_REPEAT = re.compile(r"repeat: ?(\d{1,5})\b")
_TYPE = re.compile(r"type: ?(\w+)")
_OLD_TYPES = {"5": "F16", "7": "F32"}
_WIDTH = re.compile(r"[A-Z](\d{1,2})")


class _Size(NamedTuple):
    count_mode: float = math.nan
    repeat: float = math.nan
    mask: float = math.nan
    elements: float = math.nan
    lane_size: float = math.nan
    source_size: float = math.nan


def decode_vectors(executions: pd.DataFrame) -> pd.DataFrame:
    """The vector pipe's work, in the order in which each sub-core started it."""
    names = executions["name"]
    sets_mask = names.isin(["MOVEMASK", "movemask"])
    works = (executions["pipe"] == "VECTOR") & (executions["role"] == "work")
    rows = executions[works | sets_mask].sort_values(["sub_core", "start"], kind="stable")
    writes = _control_writes(executions[names == "MOV_SPR_XN"])
    sizes: list[_Size] = []
    for sub_core, own in rows.groupby("sub_core", observed=True):
        sizes += _replay(own, writes[str(sub_core)])
    work = rows.loc[~sets_mask[rows.index], ["sub_core", "pc", "name", "calls"]]
    flat = np.fromiter(chain.from_iterable(sizes), float)
    decoded = pd.DataFrame(flat.reshape(-1, len(_Size._fields)), work.index, list(_Size._fields))
    mode = decoded.pop("count_mode").map({0.0: "bit", 1.0: "count"})
    return work.join(decoded).assign(mode=mode)


_Writes = dict[int, list[tuple[int, bool]]]
"""One sub-core's writes to CTRL by PC: each one's cycle, and whether it sets count mode."""


def _control_writes(rows: pd.DataFrame) -> dict[str, _Writes]:
    writes: dict[str, _Writes] = defaultdict(dict)
    control = rows[rows["detail"].str.contains("SPR: ?CTRL")].sort_values("start")
    for sub_core, pc, start, detail in _tuples(control, "sub_core", "pc", "start", "detail"):
        if (value := register(XN, detail)) is not None:
            writes[sub_core].setdefault(pc, []).append((start, bool(value >> _COUNT_MODE_BIT & 1)))
    return writes


def _counts_elements(writes: _Writes, write_pcs: list[int], pc: int, start: int) -> bool:
    """Whether the instruction runs in count mode.

    The scalar pipe runs so far ahead that it has often undone a write before the vector
    instruction starts. So the write that counts is found by its PC, not by its cycle.
    """
    if not (lower := bisect_left(write_pcs, pc)):
        return False
    nearest = writes[write_pcs[lower - 1]]
    return nearest[max(bisect_right(nearest, (start, True)) - 1, 0)][1]


def _tuples(rows: pd.DataFrame, *columns: str) -> Iterator[tuple[Any, ...]]:
    return zip(*(rows[column].tolist() for column in columns), strict=True)


def _replay(rows: pd.DataFrame, writes: _Writes) -> list[_Size]:
    words, masks_known, sizes = [_ALL_ONES, _ALL_ONES], True, []
    write_pcs, columns = sorted(writes), ("name", "detail", "pc", "start", "encoding")
    for name, detail, pc, start, encoding in _tuples(rows, *columns):
        if name.upper() != "MOVEMASK":
            kind = _TYPE.search(detail)
            count_mode = _counts_elements(writes, write_pcs, pc, start)
            sizes.append(_size(_repeat(name, detail), kind and kind[1], count_mode, *words))
        elif written := _mask_write(detail, encoding):
            words[written[0]] = written[1]
        else:
            masks_known = False
    return sizes if masks_known else [_Size(size.count_mode, size.repeat) for size in sizes]


def _mask_write(detail: str, encoding: int) -> tuple[int, int] | None:
    """Which word of the mask is set, and its value. Some releases give only the encoding."""
    value = register(XN, detail)
    if value is None:
        value = register(_OLD_MASK, detail)
    word = _MASK_WORD.search(detail)
    if value is None or (word is None and encoding == UNKNOWN_ENCODING):
        return None
    return int(word[1]) if word else encoding >> _MASK_WORD_BIT & 1, value


def _repeat(name: str, detail: str) -> int | None:
    xt = register(XT, detail)
    if xt is None:
        printed = _OLD_REPEAT.search(detail)
        return int(printed[1]) if printed else None
    if name == "VREDUCEV2":
        return bits(xt, 56, 63) << 8 | bits(xt, 0, 7)
    return bits(xt, 0, 7) if name == "VMS4" else bits(xt, 56, 63)


@lru_cache(maxsize=4096)
def _size(repeat: int | None, kind: str | None, count_mode: bool, low: int, high: int) -> _Size:
    widths = [2.0, 4.0] if kind == "FMIX" else _widths(kind or "")
    if repeat is None or not widths or (count_mode and low > _MOST_ELEMENTS):
        return _Size(count_mode, math.nan if repeat is None else repeat)
    lane_size = max(widths)
    lanes = min(_MASK_BITS, int(_REPEAT_BYTES / lane_size))
    mask = low if count_mode else bits(high << 64 | low, 0, lanes - 1).bit_count()
    elements = mask if count_mode else mask * repeat
    return _Size(count_mode, repeat, mask, elements, lane_size, widths[0])


def _widths(kind: str) -> list[float]:
    """In bytes: one for `F16`, and the source's then the result's for `F32_F16R`."""
    found = _WIDTH.findall(_OLD_TYPES.get(kind, kind).upper())
    return [int(width) / 8 for width in found if int(width)]


_MEMORIES = re.compile(r"Src: ?(\w+), ?Dst: ?(\w+)")
_MEMORIES_IN_NAME = re.compile(r"(?:MOV|FIX)_([A-Z0-9]+)_TO_([A-Z0-9]+)")
_VALUE = r"(0x[0-9a-fA-F]{1,16}|0)\b"
_XM = re.compile(rf"(?:XM: ?X\d+=|xmValue: ?){_VALUE}")
XT = re.compile(rf"XT: ?X\d+={_VALUE}")
XN = re.compile(rf"XN: ?X\d+={_VALUE}")
_TYPE_BITS = re.compile(r"Dtype: ?[A-Z]+(\d{1,2})")

_BURSTS = ("MOV_OUT_TO_UB", "MOV_UB_TO_OUT", "MOV_OUT_TO_L1", "MOV_L1_TO_OUT", "MOV_L1_TO_UB")
_BURST_UNIT, _FRACTAL_BYTES = 32, 512
# By the fixpipe's conversion mode: none, to float16, to bfloat16.
_DRAINED_ELEMENT_BYTES = {0: 4, 1: 2, 16: 2}


def register(pattern: re.Pattern[str], detail: str) -> int | None:
    found = pattern.search(detail)
    return int(found[1], 16) if found else None


def bits(value: int, lowest: int, highest: int) -> int:
    return (value >> lowest) & ((1 << (highest - lowest + 1)) - 1)


def decode_moves(executions: pd.DataFrame, *, sized: bool) -> pd.DataFrame:
    """The executions that move data. Their sizes are known only for Atlas A2, A3 and older."""
    rows = executions[executions["pipe"].isin(MOVE_PIPES) & (executions["role"] == "work")]
    pairs = list(zip(rows["name"].tolist(), rows["detail"].tolist(), strict=True))
    channels = pd.Series([_channel(*pair) for pair in pairs], rows.index, "str")
    sizes = pd.Series([_bytes(*pair) if sized else None for pair in pairs], rows.index, float)
    moves = rows[["sub_core", "pc", "name", "calls", "start", "end"]]
    return moves.assign(channel=channels, bytes=sizes).dropna(subset="channel")


def _channel(name: str, detail: str) -> str | None:
    found = _MEMORIES.search(detail) or _MEMORIES_IN_NAME.match(name.upper())
    return _arrow(found[1], found[2]) if found else None


@lru_cache(maxsize=256)
def _arrow(source: str, destination: str) -> str:
    """Format a channel. `SRC` and `DST` are placeholders for an unknown memory."""
    return f"{source}->{destination}".upper().replace("SRC", "?").replace("DST", "?")


def _bytes(name: str, detail: str) -> float | None:
    """The bytes that the whole instruction moves, over all its bursts."""
    name, xm = name.upper(), register(_XM, detail)
    if xm is None:
        return None
    if name in _BURSTS:
        return bits(xm, 4, 15) * bits(xm, 16, 31) * _BURST_UNIT
    if name == "MOV_SRC_TO_DST_ALIGN":
        return bits(xm, 4, 15) * bits(xm, 16, 36)
    if name == "LOAD_2D":
        return bits(xm, 16, 23) * _FRACTAL_BYTES
    if name == "MOV_OUT_TO_L1_MULTI_ND2NZ" and (element := _TYPE_BITS.search(detail)):
        return math.ceil(bits(xm, 16, 31) * bits(xm, 32, 47) * int(element[1]) / 8)
    if name == "FIX_L0C_TO_DST" and (xt := register(XT, detail)) is not None:
        size = _DRAINED_ELEMENT_BYTES.get(bits(xt, 34, 38))
        return size and bits(xm, 4, 15) * bits(xm, 16, 31) * size
    return None
