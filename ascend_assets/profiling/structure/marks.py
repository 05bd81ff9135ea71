"""The kernels that mark a place in a model, such as attention or the optimiser, and where they run.

This folder works on the positions of those kernels, so that no Python loop visits a row.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from ascend_assets.captures.rows.kernel_rows import KIND_COLUMNS, KIND_SEPARATOR, KernelRows
from ascend_assets.captures.rows.op_types import Role
from ascend_assets.core.resources import thresholds

POINT_TO_POINT = r"(?i)send|recv|receive"

_LEAST_VOCABULARY, _LEAST_HIDDEN = 1000, 256
Shapes = tuple[tuple[int, ...], ...]


class Mark(IntEnum):
    """Up to `ACCUMULATE`, these are the `[types]` of the model's thresholds."""

    NONE = 0
    OPTIMIZER = 1
    LOSS = 2
    """A loss in training, and the sampler in inference."""
    EMBEDDING = 3
    ATTENTION = 4
    MOE = 5
    ACTIVATION = 6
    NORM = 7
    MATMUL = 8
    SOFTMAX = 9
    SEED = 10
    """Fills the gradient of the loss with ones, which starts the backward pass."""
    ACCUMULATE = 11
    COLLECTIVE = 12
    ALL_GATHER = 13
    SEND_OR_RECEIVE = 14


def mark_of(op_type: str) -> Mark:
    return _first_match(op_type, tuple(thresholds("model")["types"].items()))


def in_group(op_type: str, group: str) -> bool:
    """Whether the type is in one of the `[groups]` of the model's thresholds."""
    return bool(_matching((op_type,), thresholds("model")["groups"][group])[0])


def shows_training(op_types: Iterable[str]) -> bool:
    return any(in_group(each, "backward") or mark_of(each) is Mark.OPTIMIZER for each in op_types)


@lru_cache(maxsize=16_384)
def _first_match(op_type: str, patterns: tuple[tuple[str, str], ...]) -> Mark:
    found = (Mark[name.upper()] for name, pattern in patterns if re.search(pattern, op_type))
    return next(found, Mark.NONE)


@lru_cache(maxsize=16_384)
def _matching(op_types: tuple[str, ...], pattern: str) -> np.ndarray:
    """The ranks of a run have the same types, so one search serves them all."""
    return np.array([re.search(pattern, each) is not None for each in op_types], bool)


@lru_cache(maxsize=16_384)
def parse_shapes(cell: str) -> Shapes:
    """The dimensions of each slot. A slot that is no list of numbers has none."""
    slots = (slot.replace(" ", "") for slot in cell.split(";"))
    return tuple(
        tuple(map(int, slot.split(","))) if re.fullmatch(r"\d{1,12}(,\d{1,12})*", slot) else ()
        for slot in slots
    )


def first_from(positions: np.ndarray, rows: np.ndarray, limit: np.ndarray | int) -> np.ndarray:
    """For each of `rows`, the first of the sorted `positions` at or after it; at most `limit`."""
    if not len(positions):
        return np.broadcast_to(limit, rows.shape).astype(np.int64)
    at = positions.searchsorted(rows)
    return np.where(at < len(positions), np.minimum(positions.take(at, mode="clip"), limit), limit)


def last_before(positions: np.ndarray, rows: np.ndarray, limit: np.ndarray | int) -> np.ndarray:
    """For each of `rows`, the last of the sorted `positions` before it; at least `limit`."""
    if not len(positions):
        return np.broadcast_to(limit, rows.shape).astype(np.int64)
    at = positions.searchsorted(rows)
    return np.where(at > 0, np.maximum(positions[at - 1], limit), limit)


def count_between(positions: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.asarray(positions.searchsorted(ends) - positions.searchsorted(starts))


def changes(*columns: np.ndarray) -> np.ndarray:
    """Which entries differ from the one before in some column. The first one does."""
    changed = np.zeros(len(columns[0]), bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def spread(starts: np.ndarray, values: np.ndarray, count: int, before: int = 0) -> np.ndarray:
    """`count` entries that hold each of `values` from its start to the next."""
    lengths = np.diff(np.concatenate([[0], starts, [count]]))
    return np.repeat(np.append(np.array(before, values.dtype), values), lengths)


@dataclass(frozen=True)
class MarkedRows:
    """One device's kernel rows. A row is a position in these arrays."""

    source: KernelRows
    span: range
    kind: np.ndarray
    computes: np.ndarray
    types: tuple[str, ...]
    type_of_kind: np.ndarray
    """A position in `types`."""
    _positions: dict[tuple[Mark, ...], np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: KernelRows, device: int) -> "MarkedRows":
        span, numbers = rows.devices[device], dict[str, int]()
        op_types = map(rows.op_type, range(len(rows.kinds)))
        codes = np.array([numbers.setdefault(each, len(numbers)) for each in op_types], np.int32)
        computes = rows.columns.read("role", span) == Role.COMPUTE
        return cls(rows, span, rows.columns.read("kind", span), computes, tuple(numbers), codes)

    def __len__(self) -> int:
        return len(self.span)

    def read(self, column: str) -> np.ndarray:
        return self.source.columns.read(column, self.span)

    def read_at(self, column: str, rows: np.ndarray) -> np.ndarray:
        return self.source.columns.read_at(column, rows + self.span.start)

    def forget_positions(self) -> None:
        """They take more memory than the rows' labels, and can be found again."""
        self._positions.clear()

    def text(self, kind: int, column: str) -> str:
        return self.source.kinds[kind].split(KIND_SEPARATOR)[KIND_COLUMNS.index(column)]

    def shapes(self, kind: int, side: str = "input") -> Shapes:
        return parse_shapes(self.text(kind, f"{side}_shapes"))

    def type_at(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.type_of_kind[self.kind[rows]])

    def kinds_matching(self, pattern: str) -> np.ndarray:
        """For each kind, whether its type matches."""
        return np.asarray(_matching(self.types, pattern)[self.type_of_kind])

    def kinds_in(self, group: str) -> np.ndarray:
        return self.kinds_matching(thresholds("model")["groups"][group])

    def at(self, *marks: Mark) -> np.ndarray:
        """The rows with any of these marks."""
        if marks not in self._positions:
            found = self.mark == marks[0].value
            for mark in marks[1:]:
                found |= self.mark == mark.value
            self._positions[marks] = np.flatnonzero(found)
        return self._positions[marks]

    @property
    def matmuls(self) -> np.ndarray:
        return self.at(Mark.MATMUL)

    @property
    def transfers(self) -> np.ndarray:
        return self.at(Mark.SEND_OR_RECEIVE)

    @cached_property
    def is_backward(self) -> np.ndarray:
        return np.asarray(self.kinds_in("backward")[self.kind] & self.computes)

    @cached_property
    def trains(self) -> bool:
        return bool(self.is_backward.any() or (self.mark == Mark.OPTIMIZER.value).any())

    @cached_property
    def mark(self) -> np.ndarray:
        """The `Mark` of each row."""
        patterns = tuple(thresholds("model")["types"].items())
        by_type = np.array([_first_match(each, patterns) for each in self.types], np.int8)
        by_kind = by_type[self.type_of_kind]
        by_kind[self._plain_gathers(np.flatnonzero(by_kind == Mark.EMBEDDING))] = Mark.NONE
        marks: np.ndarray = by_kind[self.kind]
        others = np.flatnonzero(~self.computes)
        marks[others] = Mark.COLLECTIVE
        for mark, pattern in (
            (Mark.ALL_GATHER, "(?i)all_?gather"),
            (Mark.SEND_OR_RECEIVE, POINT_TO_POINT),
        ):
            marks[others[self.kinds_matching(pattern)[self.kind[others]]]] = mark
        if not (by_kind == Mark.ATTENTION).any():
            # Unfused attention is a softmax after a batched matmul.
            softmaxes, matmuls = (np.flatnonzero(marks == m) for m in (Mark.SOFTMAX, Mark.MATMUL))
            before = self.kind[last_before(matmuls, softmaxes, 0)]
            marks[softmaxes[self.kinds_matching("^BatchMat")[before]]] = Mark.ATTENTION
        return marks

    def _plain_gathers(self, kinds: np.ndarray) -> list[int]:
        """The gathers whose shapes show that they do not read the largest table of vectors."""
        gathers = kinds[self.kinds_matching("^Gather")[kinds]].tolist()
        tables = {kind: table for kind in gathers if (table := self.shapes(kind)[0])}
        sizes = {
            kind: prod(table)
            for kind, table in tables.items()
            if len(table) == 2 and table[0] >= _LEAST_VOCABULARY and table[1] >= _LEAST_HIDDEN
        }
        largest = max(sizes.values(), default=0)
        return [kind for kind in tables if sizes.get(kind) != largest]
