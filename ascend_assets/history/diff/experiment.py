"""`compare`: several variants of a job against the first."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ascend_assets.core.arguments import PathName, wrong_argument
from ascend_assets.core.bucket_paths import is_url
from ascend_assets.core.errors import UsageError
from ascend_assets.core.options import Filter, Options
from ascend_assets.core.resources import Language
from ascend_assets.core.safe_names import storable_text
from ascend_assets.history.diff.compare import Side
from ascend_assets.history.diff.gates import checked_limits, judge
from ascend_assets.history.diff.result import GatedResult, write_page
from ascend_assets.history.diff.sides import RunSource, SideReader, names_a_path
from ascend_assets.history.diff.variants import Variant, against_first, compare_table
from ascend_assets.history.diff.variants_page import (
    COMPARE_FILE,
    compare_headline,
    compare_html,
    compare_markdown,
    compare_summary,
    fastest,
    warning_lines,
)
from ascend_assets.history.tables import COMPARE
from ascend_assets.profiling.analyze import Analysis, RunResult
from ascend_assets.render.json_text import json_value

Repeats = RunSource | Sequence[RunSource]


@dataclass(frozen=True, eq=False, repr=False)
class CompareResult(GatedResult):
    variants: Sequence[Variant]
    table: pd.DataFrame
    """The rows of `compare.csv`."""

    def __repr__(self) -> str:
        return f"<CompareResult {', '.join(f'{n}: {v}' for n, v in self.verdicts.items())}>"

    @property
    def verdicts(self) -> dict[str, str]:
        """`baseline`, `slower`, `faster`, `same` or `inconclusive`, by the variant's name."""
        return {each.name: each.verdict for each in self.variants}

    def to_text(self) -> str:
        return compare_summary(self.variants, self.gates, self.lang)

    def to_markdown(self) -> str:
        return compare_markdown(self.variants, self.gates, self.lang)

    def to_dict(self) -> dict[str, Any]:
        """What `compare --format json` prints."""
        best = fastest(self.variants)
        variants = [
            {
                "name": each.name,
                "verdict": each.verdict,
                "comparable": each.comparable,
                "runs": each.runs,
                "changes": [change.describe(self.lang) for change in each.changes],
            }
            for each in self.variants
        ]
        document = {
            "headline": compare_headline(self.variants, self.lang),
            "best": best and best.name,
            "passed": self.passed,
            "gates": list(map(vars, self.gates)),
            "variants": variants,
            "warnings": self.warnings,
            "rows": self.table,
        }
        return dict(json_value(document))

    def write(self, folder: PathName) -> Path:
        """Write `compare.csv` and `compare.html` into `folder`; give the page to open."""
        html = compare_html(self.variants, self.gates, self.lang)
        return write_page(Path(folder, COMPARE_FILE), html, {COMPARE: self.table})


def compare(
    variants: Mapping[str, Repeats] | Sequence[Repeats],
    *,
    gates: Mapping[str, float] | None = None,
    steps: Iterable[int] = (),
    ranks: Iterable[int] = (),
    include_kernels: str | None = None,
    exclude_kernels: str | None = None,
    step_marker: str | None = None,
    home: PathName | None = None,
    lang: Language = "en",
) -> CompareResult:
    """Set each variant against the first. Nothing is written.

    `variants` is a list, or a dict by name. A variant is whatever `diff` takes, or a list of
    those. All of its runs are repeats, whose differences give its noise.
    """
    limits = checked_limits(gates)
    row_choice: Any = (steps, ranks, include_kernels, exclude_kernels, step_marker)
    reader = SideReader(Options(lang=lang, filter=Filter(*row_choice)), home)
    named = _named(variants)
    if len(named) < 2:
        raise UsageError("compare.one_variant")
    compared = against_first({name: _read(name, each, reader) for name, each in named.items()})
    judged = [
        replace(
            judge(name, percent, each.figures, comparable=each.comparable, lang=lang),
            variant=each.name,
        )
        for each in compared[1:]
        for name, percent in limits.items()
    ]
    return CompareResult(
        judged, warning_lines(compared, lang), lang, compared, compare_table(compared)
    )


def variants_in(arguments: Sequence[str]) -> dict[str, list[str]]:
    """From the command line: `RUN`, `NAME=RUN` or `NAME=RUN,RUN`. A name can be given again.

    A path that exists is never split.
    """
    parsed = []
    for argument in arguments:
        name, has_name, listed = argument.partition("=")
        if not has_name or names_a_path(argument):
            name, listed = "", argument
        runs = [listed] if _is_one_path(listed) else listed.split(",")
        if not all(runs) or (listed != argument and not name):
            raise UsageError("compare.bad_variant", value=argument)
        parsed.append((name, runs))
    given = {name for name, _ in parsed}
    defaults = iter(_default_names([runs[0] for name, runs in parsed if not name], given))
    variants: dict[str, list[str]] = {}
    for name, runs in parsed:
        variants.setdefault(name or next(defaults), []).extend(runs)
    return variants


def _is_one_path(listed: str) -> bool:
    return os.path.lexists(listed) or (is_url(listed) and listed.count("://") == 1)


def _named(variants: Any) -> dict[str, list[Any]]:
    if isinstance(variants, Mapping) and not isinstance(variants, RunResult):
        if not all(name and isinstance(name, str) for name in variants):
            raise wrong_argument("variants", "variants", variants)
        return {storable_text(name): _listed(each) for name, each in variants.items()}
    if not isinstance(variants, list | tuple | Analysis):
        raise wrong_argument("variants", "variants", variants)
    listed = [_listed(each) for each in variants]
    return dict(zip(_default_names([each[0] for each in listed]), listed, strict=True))


def _listed(repeats: Any) -> list[Any]:
    return list(repeats) if repeats and isinstance(repeats, list | tuple) else [repeats]


def _default_names(sources: Sequence[Any], taken: Iterable[str] = ()) -> list[str]:
    """The last part of each path, or all of it where that would not tell two apart."""
    firsts = [each[0] if isinstance(each, Analysis) else each for each in sources]
    whole = [each.run.name if isinstance(each, RunResult) else str(each) for each in firsts]
    short = [Path(name).name or name for name in whole]
    names, uses = [], Counter(taken)
    for own, last in zip(whole, short, strict=True):
        name = storable_text(last if short.count(last) == 1 else own)
        uses[name] += 1
        names.append(name if uses[name] == 1 else f"{name} ({uses[name]})")
    return names


def _read(name: str, sources: Sequence[RunSource], reader: SideReader) -> list[Side]:
    sides = [side for source in sources for side in reader.read(name, source)]
    # The same capture twice would pass for repeats without any noise.
    seen: dict[tuple[Any, ...], str] = {}
    for side in sides:
        identity = (side.overview["started_at"], *side.step_costs["mean_us"].round(2))
        if identity in seen:
            raise UsageError("compare.same_run", name=name, first=seen[identity], second=side.name)
        seen[identity] = side.name
    return sides
