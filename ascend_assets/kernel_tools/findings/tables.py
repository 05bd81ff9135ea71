"""The table that says what to change in a kernel, and its rows before they are worded."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ascend_assets.core.messages import Message, Value
from ascend_assets.core.resources import Language, messages, text
from ascend_assets.core.table import Column, Table
from ascend_assets.kernel_tools.evidence.tables import EVIDENCE, SOURCE
from ascend_assets.kernel_tools.simulator.simulation import STALL_CAUSES

WRONG_RESULTS = ("check_issue", "failed_assert")
"""The kinds of finding that are about correctness, and not about speed."""
KERNEL_FINDINGS = Table(
    "kernel_findings",
    (
        EVIDENCE,
        Column("kind", "text", required=True),
        Column("cause", "text", choices=STALL_CAUSES, sources=("sim_stalls.cause",)),
        Column("place", "text", required=True),
        Column("observation", "text", required=True),
        Column("advice", "text", required=True),
        Column("cycles", "int", low=0, sources=("sim_stalls.cycles", "sim_contention.cycles")),
        Column("pc", "text"),
        *SOURCE,
        Column("cost_share", "float", low=0, high=1),
        Column("actions", "text"),
        Column("subject", "text"),
    ),
)


_SOURCE_COLUMNS = ("pc", *(column.name for column in SOURCE))


@dataclass(frozen=True)
class Finding:
    kind: str
    place: str
    observation: Message
    advice: tuple[Message, ...]
    columns: Mapping[str, Any] = field(default_factory=dict)
    time: Message | None = None
    """The observation's `{time}`, with its unit."""
    cost: float | None = None
    """The share of the kernel's time that it takes, which is the most that a fix can save."""

    def observed_in(self, lang: Language) -> str:
        time = {"time": self.time.render(lang)} if self.time else {}
        return text(self.observation.key, lang, **self.observation.values, **time)


def observed(key: str, /, **values: Value) -> Message:
    return Message(f"kernel.observed.{key}", values)


def advised(*keys: str, **values: Value) -> tuple[Message, ...]:
    """Our advice, then the vendor's sentences for the same, by which its manual can be searched."""
    names = (f"kernel.{author}.{key}" for author in ("advice", "vendor_advice") for key in keys)
    return tuple(Message(name, values) for name in names if name in messages())


def source_of(row: Any) -> dict[str, Any]:
    """The PC and source line of a table's row."""
    return {column: row[column] for column in _SOURCE_COLUMNS if column in row}


def listed(names: Iterable[object]) -> str:
    return " ".join(dict.fromkeys(map(str, names)))
