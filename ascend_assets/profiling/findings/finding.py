"""One finding and its text."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import pandas as pd

from ascend_assets.core.actions import actions_json
from ascend_assets.core.number_text import duration_text, size_text
from ascend_assets.core.resources import Language, messages, text
from ascend_assets.profiling.findings.facts import Source
from ascend_assets.profiling.replay import fixes

_TEXT_LENGTH = 80
_PLACEHOLDER = re.compile(r"\{(\w+)")


@dataclass(frozen=True)
class Finding:
    kind: str
    recoverable_us: float
    rank: int
    """The rank where it costs most."""
    ranks: Sequence[int]
    values: Mapping[Any, Any]
    """The values of the messages' placeholders. `_us` ends a time's name, `_bytes` a size's."""
    details: Sequence[str] = ()
    """Names of extra messages. Each adds sentences to the finding, or replaces its title."""
    op_type: str | None = None
    input_shapes: str | None = None
    source: Source = (None, None)
    opening: Sequence[str] = ()
    """Names of messages whose sentences come first."""
    kinds: Sequence[int] = ()
    """The kinds of kernel that it is about."""
    origin: Mapping[str, str | None] = field(default_factory=dict)
    """Its `framework_op`, `module` and `source_line`, as far as they were recorded."""
    kernels: Sequence[tuple[str, str | None, float]] = ()
    """The type, input shapes and time per step of each kernel that a common cause covers."""
    fix: fixes.Fix | None = None
    """What following the advice changes in the replay. None if that cannot be told."""

    def worded(
        self,
        lang: Language,
        notes: Sequence[str] = (),
        traits: Collection[str] = (),
        *,
        has_steps: bool = True,
    ) -> dict[str, str | None]:
        """`title`, `evidence`, `assumption` and `advice`, from `finding.<kind or detail>.*`.

        `premise` is the last of their `premise.*`, and `figures` has the numbers that they quote.

        A message `advice_for.<trait>` is added only if the job has that trait.
        """
        shown = {name: _shown(name, value) for name, value in self.values.items()}
        shown["per_step"] = text("finding.per_step" if has_steps else "finding.per_capture", lang)
        sections = (*self.opening, self.kind, *self.details, *notes)

        def keys(part: str) -> list[str]:
            variants = [part, *(f"{part}_for.{trait}" for trait in sorted(traits))]
            possible = (f"finding.{name}.{each}" for name in sections for each in variants)
            return [key for key in possible if key in messages()]

        def sentences(part: str) -> list[str]:
            return [text(key, lang, **shown) for key in keys(part)]

        space = text("report.between_sentences", lang)
        joined = {
            part: space.join(sentences(part)) for part in ("evidence", "assumption", "advice")
        }
        listed = "\n".join(
            f"{op_type}{f' [{shapes}]' * pd.notna(shapes)}: {duration_text(time)}"
            for op_type, shapes, time in self.kernels
        )
        actions = actions_json((key, shown) for key in keys("advice"))
        title = keys("title")[-1]
        premise = [key for name in sections if (key := f"premise.{name}") in messages()][-1:]
        quoting = [title, *premise, *(key for part in joined for key in keys(part))]
        return {
            "title": text(title, lang, **shown),
            **joined,
            "kernels": listed or None,
            "actions": actions,
            "premise": text(premise[0], lang, **shown) if premise else None,
            "figures": self._figures(quoting),
        }

    def _figures(self, keys: Sequence[str]) -> str:
        figures = {}
        for name in (name for key in keys for name in _PLACEHOLDER.findall(messages()[key]["en"])):
            if isinstance(value := self.values.get(name), Real) and math.isfinite(value):
                number = round(float(value), 6)
                figures[name] = int(number) if number.is_integer() else number
        return json.dumps(figures)


def applying(**conditions: Any) -> list[str]:
    """The names whose condition holds, for `Finding.details`."""
    return [name for name, holds in conditions.items() if pd.notna(holds) and holds]


def _shown(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return "; ".join(value)
    if isinstance(value, str) and len(value) > _TEXT_LENGTH:
        return f"{value[: _TEXT_LENGTH - 1]}…"
    if name.endswith("_bytes") and pd.notna(value):
        return size_text(value)
    return duration_text(value) if name.endswith("_us") and pd.notna(value) else value
