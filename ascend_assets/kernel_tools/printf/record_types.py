"""What a printf dump holds: messages, tensors and timestamps."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from ascend_assets.core.messages import Problem

RecordKind = Literal["printf", "assert", "tensor", "timestamp", "meta"]
RECORD_KINDS: tuple[RecordKind, ...] = get_args(RecordKind)
DumpLayout = Literal["fifo", "workspace"]
Index = tuple[int, ...]
"""A block or thread: one number in SIMD code, and x, y, z in SIMT code."""


@dataclass(frozen=True, slots=True)
class Printed:
    """A printf or an assert."""

    format: str
    text: str
    """What the runtime prints."""
    flaw: Literal["unknown_specifier", "missing_argument"] | None = None
    """Why the text stops early."""


@dataclass(frozen=True, slots=True)
class Tensor:
    label: int
    """The `desc` that the kernel passed."""
    occurrence: int
    """How many tensors with this label the core has dumped before."""
    dtype: str
    position: str
    address: int
    shape: tuple[int, ...] | None
    values: NDArray[Any]
    """Flat. Floats that NumPy lacks are widened to float32."""
    raw: bool = False
    """The type has no decoder, so the values are its bytes."""

    @property
    def missing(self) -> int:
        """How many elements the shape has beyond the data. Negative if the data has more."""
        if self.shape is None or self.raw:
            return 0
        return math.prod(self.shape) - self.values.size

    def array(self) -> NDArray[Any]:
        """The values in their shape, cut to it if need be; flat if they do not fill it."""
        if not self.shape or self.raw or self.missing > 0 or 0 in self.shape:
            return self.values
        return np.reshape(self.values[: math.prod(self.shape)], self.shape)


@dataclass(frozen=True, slots=True)
class Timestamp:
    label: int
    cycle: int
    pc: int
    entry_cycle: int | None
    since_previous: int | None
    """Cycles since the core's last timestamp. None for the first of a launch."""


@dataclass(frozen=True, slots=True)
class Launch:
    """The meta record that opens a workspace block."""

    blocks: int
    core_type: str
    mixed: bool


@dataclass(frozen=True, slots=True)
class Record:
    kind: RecordKind
    content: Printed | Tensor | Timestamp | Launch
    block: Index | None = None
    thread: Index | None = None
    _: KW_ONLY
    offset: int
    core: int
    core_type: str | None


@dataclass(frozen=True)
class Dump:
    """One dump file."""

    file: str
    layout: DumpLayout | None
    """None if the file is too short to identify."""
    records: tuple[Record, ...]
    notes: tuple[Problem, ...]


@dataclass(frozen=True)
class RecordFilter:
    """Which records to keep. An empty choice keeps all."""

    cores: tuple[tuple[str | None, int], ...] = ()
    """Each a core type, or None for any, and a core number."""
    blocks: tuple[Index, ...] = ()
    threads: tuple[Index, ...] = ()
    kinds: tuple[str, ...] = ()

    def keeps(self, record: Record) -> bool:
        names = {(None, record.core), (record.core_type, record.core)}
        return (
            (not self.cores or not names.isdisjoint(self.cores))
            and _among(record.block, self.blocks)
            and _among(record.thread, self.threads)
            and (not self.kinds or record.kind in self.kinds)
        )


def _among(index: Index | None, wanted: tuple[Index, ...]) -> bool:
    """Whether `index` begins with one of `wanted`: `1` stands for every `1,y,z`."""
    if not wanted:
        return True
    return index is not None and any((*index, 0, 0)[: len(one)] == one for one in wanted)
