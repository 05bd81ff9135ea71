"""`diff` for kernels: reads the two sides, judges the gates and gives the result."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from ascend_assets.captures.discovery.find_runs import runs_at
from ascend_assets.core.arguments import PathName, check_path, wrong_argument
from ascend_assets.core.bucket_paths import is_url
from ascend_assets.core.errors import InputError
from ascend_assets.core.options import Options
from ascend_assets.core.resources import Language, text
from ascend_assets.core.safe_names import storable_text
from ascend_assets.history.diff.gates import Gate, Status, checked_limits
from ascend_assets.history.diff.page import DIFF_FILE
from ascend_assets.history.diff.result import GatedResult, write_page
from ascend_assets.history.diff.sides import names_a_path, read_folder, stored_folder
from ascend_assets.history.kernel_diff import page
from ascend_assets.history.kernel_diff.compare import KernelComparison, Pair, Side, compare_kernels
from ascend_assets.history.kernel_diff.figures import TOTAL
from ascend_assets.history.kernel_diff.tables import KERNEL_DIFF, KERNEL_DIFF_FINDINGS, KINDS
from ascend_assets.kernel_tools.analyze import KernelResult, analyze_kernel
from ascend_assets.kernel_tools.evidence.discovery import find_evidence
from ascend_assets.kernel_tools.evidence.tables import (
    KERNEL_COVERAGE,
    KERNEL_EVIDENCE,
    KERNEL_HEALTH,
)
from ascend_assets.kernel_tools.findings.tables import KERNEL_FINDINGS
from ascend_assets.kernel_tools.onboard.tables import ONBOARD_BLOCKS
from ascend_assets.kernel_tools.report.shared import KernelTables
from ascend_assets.kernel_tools.simulator import tables as sim
from ascend_assets.render.formats import signed_percent
from ascend_assets.render.json_text import json_value
from ascend_assets.store.analyzed_folders import csv_file
from ascend_assets.store.folders import Store
from ascend_assets.store.tables import read_table

KernelSource = PathName | KernelResult

COMPARED_TABLES = (
    *(KERNEL_EVIDENCE, KERNEL_HEALTH, KERNEL_COVERAGE, KERNEL_FINDINGS, ONBOARD_BLOCKS),
    *(sim.SIM_SUB_CORES, sim.SIM_PIPES, sim.SIM_STALLS, sim.SIM_TRANSFERS),
)
"""All that a diff reads of a side, and so the files that a baseline must keep."""


@dataclass(frozen=True, eq=False, repr=False)
class KernelDiffResult(GatedResult):
    comparison: KernelComparison

    def __repr__(self) -> str:
        return f"<KernelDiffResult {self.verdict}: {page.headline(self.comparison.worst, 'en')}>"

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows of `kernel_diff.csv`."""
        rows = (row for pair in self.comparison.pairs for row in pair.figures)
        return KERNEL_DIFF.validate(KERNEL_DIFF.frame(rows))

    @cached_property
    def findings(self) -> pd.DataFrame:
        """The rows of `kernel_diff_findings.csv`."""
        rows = (row for pair in self.comparison.pairs for row in pair.findings)
        return KERNEL_DIFF_FINDINGS.validate(KERNEL_DIFF_FINDINGS.frame(rows))

    @property
    def verdict(self) -> str:
        """`slower`, `inconclusive`, `faster` or `same`: the first that holds for any pair."""
        return self.comparison.worst.verdict

    def to_text(self) -> str:
        return page.summary(self.comparison, self.gates, self.lang)

    def to_markdown(self) -> str:
        return page.markdown(self.comparison, self.gates, self.lang)

    def to_dict(self) -> dict[str, Any]:
        """What `diff --format json` prints."""
        comparison, lang = self.comparison, self.lang
        document = {
            "verdict": self.verdict,
            "headline": page.headline(comparison.worst, lang),
            "passed": self.passed,
            "gates": list(map(vars, self.gates)),
            "comparable": not (comparison.doubts or any(p.blockers for p in comparison.pairs)),
            "base": {"name": comparison.base},
            "new": {"name": comparison.new},
            "profiles": [_pair_dict(pair, lang) for pair in comparison.pairs],
            "warnings": self.warnings,
        }
        return dict(json_value(document))

    def write(self, folder: PathName) -> Path:
        """Write the two tables and `diff.html` into `folder`; give the page to open."""
        html = page.html(self.comparison, self.gates, self.lang)
        tables = {KERNEL_DIFF: self.table, KERNEL_DIFF_FINDINGS: self.findings}
        return write_page(Path(folder, DIFF_FILE), html, tables)


def _pair_dict(pair: Pair, lang: Language) -> dict[str, Any]:
    named = ("kind", "kernel", "base_evidence", "evidence", "verdict")
    in_pair = ["evidence", "base_evidence"]
    return {
        **{name: getattr(pair, name) for name in named},
        "figures": KERNEL_DIFF.frame(pair.figures).drop(columns=in_pair),
        "findings": KERNEL_DIFF_FINDINGS.frame(pair.findings).drop(columns=in_pair),
        "notes": [each.render(lang) for each in pair.notes],
    }


def _judge(
    name: str, percent: float, comparison: KernelComparison, lang: Language
) -> Iterator[Gate]:
    """One gate for each pair that has the figure. `step` is what `--fail-above` calls the total."""
    name = TOTAL if name == "step" else name
    found = [(p, row) for p in comparison.pairs for row in p.figures if row["figure"] == name]
    if not found:
        yield Gate(name, percent, "not_judged", text("kernel_diff.no_figure", lang, name=name))
    for pair, row in found:
        status: Status = "not_judged"
        wording = "not_comparable" if comparison.doubts or pair.blockers else "not_recorded"
        if wording == "not_recorded" and row["delta"] is not None:
            grew = round(row["delta"] - row["base"] * percent / 100, 6) > 0
            wording = status = "failed" if grew else "passed"
        share = row["delta_share"]
        message = text(
            f"gate.{wording}",
            lang,
            name=page.figure_name(row, lang),
            percent=percent,
            change=page.amount(row, "delta", lang) if share is None else signed_percent(share),
            before=page.amount(row, "base", lang),
            after=page.amount(row, "new", lang),
        )
        variant = pair.evidence if len(comparison.pairs) > 1 else None
        yield Gate(name, percent, status, message, row["base"], row["new"], variant=variant)


def diff_kernels(
    base: KernelSource,
    new: KernelSource,
    *,
    gates: Mapping[str, float] | None = None,
    home: PathName | None = None,
    lang: Language = "en",
) -> KernelDiffResult:
    """What changed between two simulator or on-board profiles of a kernel. Nothing is written.

    Each is a result of `analyze_kernel`, a path that it takes, a folder that `kernel` wrote, or
    the key of evidence stored in `home`. `gates` gives the percentage by which a figure may grow,
    such as `{"total": 3}`.
    """
    limits, lang = checked_limits(gates), Options(lang=lang).lang
    if home is not None:
        check_path("home", home)
    comparison = compare_kernels(_side("base", base, home, lang), _side("new", new, home, lang))
    judged = [gate for limit in limits.items() for gate in _judge(*limit, comparison, lang)]
    warnings = [each.render(lang) for each in comparison.warnings]
    return KernelDiffResult(judged, warnings, lang, comparison)


def kernel_profiles_at(name: str, home: PathName | None, lang: Language) -> KernelResult | None:
    """The evidence that `name` stands for. None if it has a run, or no profile of a kernel."""
    with contextlib.suppress(InputError), runs_at(name):
        return None
    if _is_written(name):
        return _read(name, home, lang)
    with contextlib.suppress(InputError):
        result = _read(name, home, lang)
        if result.tables[KERNEL_EVIDENCE.name]["kind"].isin(KINDS).any():
            return result
    return None


def _side(argument: str, source: KernelSource, home: PathName | None, lang: Language) -> Side:
    if not isinstance(source, KernelResult):
        if not isinstance(source, str | os.PathLike) or source == "":
            raise wrong_argument("path", argument, source)
        source = _read(os.fspath(source), home, lang)
    return Side(source.title, KernelTables(source.tables))


def _read(name: str, home: PathName | None, lang: Language) -> KernelResult:
    if not names_a_path(name):
        folder = stored_folder(name, home, Store.kernel_folder)
        tables = {table.name: read_table(folder, table) for table in COMPARED_TABLES}
    elif _is_written(name):
        tables = read_folder(Path(name), COMPARED_TABLES)
    else:
        tables = analyze_kernel(name, lang=lang).tables
    return KernelResult(storable_text(name), Options(lang=lang), tables)


def _is_written(name: str) -> bool:
    """Whether it is a folder that `kernel` wrote. Evidence beside the tables may be newer."""
    if is_url(name) or not os.path.lexists(csv_file(Path(name), KERNEL_EVIDENCE)):
        return False
    return all(each.kind not in KINDS for each in find_evidence(Path(name)).evidence)
