"""Parsed kernel evidence, from which every kernel table is computed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import pandas as pd

from ascend_assets.core.messages import Problem
from ascend_assets.core.table import Table
from ascend_assets.kernel_tools.checker.report_types import CheckLog
from ascend_assets.kernel_tools.evidence.evidence import Evidence
from ascend_assets.kernel_tools.printf.record_types import Dump
from ascend_assets.kernel_tools.simulator.simulation import Simulation


@dataclass(frozen=True)
class OnBoard:
    """The counters that `msprof op` read on a real card."""

    blocks: pd.DataFrame
    """The columns of `onboard_blocks`, as far as the files have them."""


Content = Simulation | OnBoard | CheckLog | Dump
Rows = Iterator[dict[str, object]]
RowsOf = Callable[..., Rows]
C = TypeVar("C", Simulation, OnBoard, CheckLog, Dump)


@dataclass(frozen=True)
class ParsedEvidence:
    evidence: Evidence
    contents: tuple[Content, ...]
    """One for a profile, one for each log or dump, and none if nothing could be read."""
    notes: tuple[Problem, ...] = ()
    kernel: str | None = None


def contents(readings: Sequence[ParsedEvidence], kind: type[C]) -> Iterator[tuple[str, C]]:
    """All contents of one kind, each with the name of its evidence."""
    for reading in readings:
        for content in reading.contents:
            if isinstance(content, kind):
                yield reading.evidence.name, content


def table_of(table: Table, kind: type[C]) -> Callable[[RowsOf], Callable[..., pd.DataFrame]]:
    """Decorate a function that gives the rows of one content, such as one `Simulation`.

    The result takes all readings in place of that content. It gives `table`, `evidence` included.
    """

    def decorate(rows_of: RowsOf) -> Callable[..., pd.DataFrame]:
        return lambda readings, *inputs: table.frame(
            {"evidence": evidence, **row}
            for evidence, content in contents(readings, kind)
            for row in rows_of(content, *inputs)
        )

    return decorate
