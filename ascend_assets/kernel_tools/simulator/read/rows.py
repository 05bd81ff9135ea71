"""The row schema that dumps, traces and tables are read into, and each instruction's role."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ascend_assets.kernel_tools.simulator.simulation import UNKNOWN_CYCLE, Role

ROWS = pa.schema(
    {
        "pc": pa.int64(),
        "pipe": pa.string(),
        "name": pa.string(),
        "detail": pa.string(),
        "encoding": pa.int64(),
        "start": pa.int64(),
        "end": pa.int64(),
        "pushed": pa.int64(),
        "calls": pa.int64(),
        "cycles": pa.int64(),
    }
)
UNKNOWN_ENCODING = -1
LARGEST_CYCLE = 10**12
"""Minutes of chip time, which no simulation reaches. Sums of larger ones could overflow."""
NOT_INSTRUCTIONS = ("END_LABEL", "cache_time", "ccu_time")

_DEFAULTS = {
    "encoding": UNKNOWN_ENCODING,
    "start": UNKNOWN_CYCLE,
    "end": UNKNOWN_CYCLE,
    "pushed": UNKNOWN_CYCLE,
    "calls": 1,
}
_PIPES = {
    "VEC": "VECTOR",
    "VEC0": "VECTOR",
    "VECTOR0": "VECTOR",
    "FC": "FLOWCTRL",
    "FIX_PIPE": "FIXP",
    "ISSUE": "EVENT",
    "SCALARLDST": "SCALAR",
}
_SYNC: dict[str, Role] = {
    "WAIT_FLAG": "wait",
    "WAIT_EVENT": "wait",
    "WAIT_FLAG_DEV": "cross_core_wait",
    "WAIT_FLAG_DEVI": "cross_core_wait",
    "SET_FLAG": "sync",
    "SET_EVENT": "sync",
    "BAR": "sync",
}


def rows_table(columns: Mapping[str, Any]) -> pa.Table:
    """A table of `ROWS`, with the defaults for what an input does not hold."""
    count = len(columns["pc"])
    defaults = {name: np.full(count, value) for name, value in _DEFAULTS.items()}
    return pa.table({**defaults, **columns}, schema=ROWS)


def pipe_name(printed: str) -> str:
    name = printed.strip().upper()
    return _PIPES.get(name, name)


def role_of(pipe: str, name: str) -> Role:
    name = name.upper()
    if name == "BAR" and pipe == "ALL":
        return "barrier_all"
    if name in ("MOVEMASK", "NOP_PIPE") or (name == "MOV_SPR_XN" and pipe != "SCALAR"):
        return "setup"
    return _SYNC.get(name, "work")


def has_operands(pipe: str, name: str) -> bool:
    """Whether any analysis reads this instruction's detail. Most details can be left unread."""
    if pipe in ("SCALAR", "FLOWCTRL"):
        return name in ("MOV_SPR_XN", "BAR")
    return name == "BAR" or name.upper() not in _SYNC
