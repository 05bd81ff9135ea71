"""The report section of a checker's log: context, scope, credibility, conclusion and evidence."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from ascend_assets.core.messages import SEVERITIES
from ascend_assets.core.resources import Language, text
from ascend_assets.core.table import records
from ascend_assets.kernel_tools.checker.explain import advice_on, explanation, meaning
from ascend_assets.kernel_tools.checker.report_types import NUMBERS
from ascend_assets.kernel_tools.checker.tables import CHECK_DIAGNOSTICS, CHECK_VERDICTS
from ascend_assets.kernel_tools.report.shared import KernelTables, label, quoted_line, source_field
from ascend_assets.render import labels
from ascend_assets.render.data_table import Cell, DataTable, Field, Fields, Row, data_table
from ascend_assets.render.formats import number, shortened

_CONTEXT = ("program", "operator", "shape", "command", "working_directory", "tools", "exit_status")
_REPORTS_SHOWN = 12
_TEXT_SHOWN = 4000
_GRAVEST_FIRST = ("issues_found", "not_completed", "cannot_confirm", "no_issue_found")


def by_severity(verdicts: pd.DataFrame) -> pd.DataFrame:
    return verdicts.sort_values(
        "conclusion", key=lambda column: column.map(_GRAVEST_FIRST.index), kind="stable"
    )


def checker_summary(
    verdict: Row, tables: KernelTables, lang: Language, folder: Path | None = None
) -> dict[str, list[str]]:
    """One report's lines by heading. Pass the log's `folder` to show its full path."""

    def worded(key: str, **values: object) -> str:
        return text(f"kernel.check.{key}", lang, **values)

    title, unknown = Fields(CHECK_VERDICTS, lang).title, worded("unknown")
    context = {name: unknown if verdict[name] is None else verdict[name] for name in _CONTEXT}
    credibility = label("credibility", verdict["credibility"], lang).text
    application = worded(f"application.{verdict['application'] or 'unknown'}")
    evidence = [worded("counts", errors=verdict["errors"], warnings=verdict["warnings"])]
    advice = {}
    if first := _gravest(_diagnostics_of(verdict, tables)):
        evidence += [worded("first", line=first["log_line"]), *explanation(first, lang)]
        evidence += filter(None, [quoted_line(first)])
        if verdict["conclusion"] == "issues_found":
            advice["advice"] = [message.render(lang) for message in advice_on(first)]
    evidence.append(worded("raw_log", log=folder / verdict["log"] if folder else verdict["log"]))
    return {
        "context": [worded("fact", name=title(name), value=context[name]) for name in context],
        "scope": verdict["scope"].split("\n"),
        "credibility": [credibility, *verdict["reasons"].split("\n")],
        "conclusion": [worded(verdict["conclusion"]), application],
        "evidence": evidence,
        **advice,
    }


def _diagnostics_of(verdict: Row, tables: KernelTables) -> pd.DataFrame:
    diagnostics = tables[CHECK_DIAGNOSTICS]
    log: str = verdict["log"]
    return diagnostics[diagnostics["log"] == log]


def _gravest(diagnostics: pd.DataFrame) -> Row | None:
    """The first diagnostic of the most severe level."""
    order = diagnostics["level"].map(SEVERITIES.index)
    return records(diagnostics.iloc[[int(order.argmin())]])[0] if len(order) else None


def checks_view(tables: KernelTables, lang: Language) -> dict[str, Any]:
    verdicts = by_severity(tables[CHECK_VERDICTS])
    reports = [_report_view(row, tables, lang) for row in records(verdicts.head(_REPORTS_SHOWN))]
    return {"reports": reports, "more": len(verdicts) - len(reports)}


def _report_view(verdict: Row, tables: KernelTables, lang: Language) -> dict[str, Any]:
    diagnostics = _diagnostics_of(verdict, tables)
    first = _gravest(diagnostics)
    return {
        "log": verdict["log"],
        "parts": checker_summary(verdict, tables, lang),
        "credibility": label("credibility", verdict["credibility"], lang),
        "conclusion": label("conclusion", verdict["conclusion"], lang),
        "backtrace": first and shortened(first["backtrace"] or "", _TEXT_SHOWN),
        "first_text": first and shortened(first["text"], _TEXT_SHOWN),
        "diagnostics": _diagnostics_table(diagnostics, lang),
        "unknown_lines": shortened(verdict["unknown_lines"] or "", _TEXT_SHOWN),
    }


def _diagnostics_table(diagnostics: pd.DataFrame, lang: Language) -> DataTable:
    """One row for each kind of fault at each location, since a loop repeats its faults."""
    same = ["kind", "headline_words", "source_file", "source_line", "function", "pc", "pair"]
    # npuchk repeats a wrong sequence at each later step, so those count by their meaning.
    sequences = diagnostics.loc[diagnostics["kind"] == "queue_out_of_order", "headline"].unique()
    meanings = {
        one: meaning({"kind": "queue_out_of_order", "headline": one}, lang) for one in sequences
    }
    words = diagnostics["headline"].map(lambda one: meanings.get(one) or re.sub(NUMBERS, "", one))
    rows = diagnostics.assign(headline_words=words)
    rows["times"] = rows.groupby(same, dropna=False)["kind"].transform("size")
    field = Fields(CHECK_DIAGNOSTICS, lang)
    fields = [
        field("log_line"),
        field("level", cell=lambda row: labels.label("severity", row["level"], lang)),
        field("headline", cell=lambda row: _headline_cell(row, lang)),
        Field.worded("kernel.page.times", lang, _times_cell, numeric=True),
        source_field(field),
        *map(field, ("address", "core", "block", "pipe")),
    ]
    return data_table(rows.drop_duplicates(same), fields, file="check_diagnostics.csv")


def _times_cell(row: Row) -> Cell:
    return Cell(number(row["times"]), row["times"])


def _headline_cell(row: Row, lang: Language) -> Cell:
    first, *rest = explanation(row, lang)
    facts = " · ".join(filter(None, (row[name] for name in ("tool", "kind", "function", "pair"))))
    return Cell(first, detail="\n".join([*rest, shortened(facts, 300)]))
