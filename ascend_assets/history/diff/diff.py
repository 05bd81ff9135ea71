"""`diff`: why one run's step takes longer than another's, and whether that trips a gate."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ascend_assets.core.arguments import PathName
from ascend_assets.core.options import Filter, Options
from ascend_assets.core.resources import Language
from ascend_assets.history.diff.compare import Comparison, Side, TimeChange, compare
from ascend_assets.history.diff.figures import figures_of
from ascend_assets.history.diff.gates import Gate, checked_limits, judge
from ascend_assets.history.diff.page import (
    DIFF_FILE,
    diff_html,
    diff_markdown,
    diff_summary,
    headline,
)
from ascend_assets.history.diff.result import GatedResult, write_page
from ascend_assets.history.diff.sides import RunSource, SideReader
from ascend_assets.history.resources.tables import DIFF_RESOURCES
from ascend_assets.history.tables import DIFF, DIFF_PHASES
from ascend_assets.render.json_text import json_value

_ROWS_IN_JSON = 50


@dataclass(frozen=True, eq=False, repr=False)
class DiffResult(GatedResult):
    comparison: Comparison

    def __repr__(self) -> str:
        return f"<DiffResult {self.verdict}: {headline(self.comparison, 'en')}>"

    @property
    def table(self) -> pd.DataFrame:
        """The rows of `diff.csv`, largest loss first."""
        return self.comparison.table

    @property
    def verdict(self) -> str:
        """`slower`, `faster`, `same` or `inconclusive`."""
        return self.comparison.verdict

    def slower_than(self, percent: float) -> bool:
        """The gate of `--fail-above`: False only if the step grew by `percent` at most.

        If the runs did different work, that is the growth at the same work. For a server, it
        holds for the steps of each phase.

        It is also True if the runs cannot show that. `comparison.blockers` then says why.
        """
        return not _judged({"step": percent}, self.comparison, self.lang)[0].passed

    def to_text(self) -> str:
        return diff_summary(self.comparison, self.lang, self.gates)

    def to_markdown(self) -> str:
        return diff_markdown(self.comparison, self.lang, self.gates)

    def to_dict(self) -> dict[str, Any]:
        """What `diff --format json` prints."""
        comparison, lang = self.comparison, self.lang
        largest = self.table["delta_us"].abs().nlargest(_ROWS_IN_JSON).index.sort_values()
        document = {
            "verdict": self.verdict,
            "headline": headline(comparison, lang),
            "passed": self.passed,
            "gates": list(map(vars, self.gates)),
            "comparable": not comparison.blockers,
            "base": _run(comparison.base),
            "new": _run(comparison.new),
            "total": _change(comparison.total),
            "at_same_work": comparison.at_same_work and _change(comparison.at_same_work),
            "parts": {name: _change(part) for name, part in comparison.parts.items()},
            "rows": self.table.loc[largest],
            "rows_total": len(self.table),
            "phases": comparison.phases,
            "resources": comparison.resources,
            "changes": [change.describe(lang) for change in comparison.changes],
            "warnings": self.warnings,
            "notes": [each.render(lang) for each in comparison.notes],
        }
        return dict(json_value(document))

    def write(self, folder: PathName) -> Path:
        """Write the tables and `diff.html` into `folder`; give the page to open."""
        tables = {
            DIFF: self.table,
            DIFF_PHASES: self.comparison.phases,
            DIFF_RESOURCES: self.comparison.resources,
        }
        html = diff_html(self.comparison, self.lang, gates=self.gates)
        return write_page(Path(folder, DIFF_FILE), html, tables)


def _judged(limits: Mapping[str, float], comparison: Comparison, lang: Language) -> list[Gate]:
    figures, comparable = figures_of(comparison) if limits else {}, not comparison.blockers
    return [judge(*limit, figures, comparable=comparable, lang=lang) for limit in limits.items()]


def _run(side: Side) -> dict[str, Any]:
    return {"name": side.name, "overview": side.overview}


def _change(change: TimeChange) -> dict[str, Any]:
    return {**vars(change), "delta_us": change.delta_us, "delta_share": change.share}


def diff(
    base: RunSource,
    new: RunSource,
    *,
    gates: Mapping[str, float] | None = None,
    steps: Iterable[int] = (),
    ranks: Iterable[int] = (),
    include_kernels: str | None = None,
    exclude_kernels: str | None = None,
    step_marker: str | None = None,
    home: PathName | None = None,
    lang: Language = "en",
) -> DiffResult:
    """Why a step of `new` takes longer than one of `base`, or less. Nothing is written.

    Each is a result of `analyze`, the path of one run, a folder that `analyze` wrote or, if there
    is no such path, the key of a run stored in `home`. `gates` gives the percentage by which a
    figure may grow, such as `{"step": 3, "MatMul": 10}`.
    """
    limits = checked_limits(gates)
    row_choice: Any = (steps, ranks, include_kernels, exclude_kernels, step_marker)
    reader = SideReader(Options(lang=lang, filter=Filter(*row_choice)), home)
    comparison = compare(reader.one("base", base), reader.one("new", new))
    DIFF.validate(comparison.table)
    warnings = [each.render(lang) for each in comparison.warnings]
    return DiffResult(_judged(limits, comparison, lang), warnings, lang, comparison)
