"""A kernel's results as JSON, and as Markdown for a pull request."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ascend_assets.core.actions import actions_of
from ascend_assets.core.resources import Language, text
from ascend_assets.core.table import records
from ascend_assets.kernel_tools.checker.tables import CHECK_VERDICTS
from ascend_assets.kernel_tools.evidence.tables import (
    KERNEL_COVERAGE,
    KERNEL_EVIDENCE,
    KERNEL_HEALTH,
)
from ascend_assets.kernel_tools.findings.tables import KERNEL_FINDINGS
from ascend_assets.kernel_tools.report.shared import (
    KernelTables,
    finding_label,
    finding_lines,
    label,
    some_of,
)
from ascend_assets.kernel_tools.report.summary import Card, cards, limits
from ascend_assets.render.blocks import Block, as_markdown, sentences

_CHECK = "ascend-assets kernel AFTER --format json"
_FINDINGS_SHOWN = 10
_PROBLEMS_SHOWN = 5


def kernel_dict(title: str, frames: Mapping[str, pd.DataFrame], lang: Language) -> dict[str, Any]:
    tables = KernelTables(frames)
    return {
        "title": title,
        "lang": lang,
        "summary": [
            {"kind": card.kind, "value": card.value, "note": card.note}
            for card in _found(tables, lang)
        ],
        "evidence": tables[KERNEL_EVIDENCE],
        "findings": [
            row | {"actions": actions_of(row), "check": {"command": _CHECK, "kind": row["kind"]}}
            for row in records(tables[KERNEL_FINDINGS])
        ],
        "verdicts": tables[CHECK_VERDICTS],
        "coverage": tables[KERNEL_COVERAGE],
        "health": tables[KERNEL_HEALTH],
    }


def kernel_markdown(title: str, frames: Mapping[str, pd.DataFrame], lang: Language) -> str:
    return as_markdown(title, _blocks(KernelTables(frames), lang))


def _found(tables: KernelTables, lang: Language) -> list[Card]:
    return [card for card in cards(tables, lang) if card.tone != "absent"]


def _blocks(tables: KernelTables, lang: Language) -> Iterator[Block]:
    yield Block(
        None,
        [
            [label("kind", card.kind, lang).text, f"{card.value} · {card.note}".strip(" ·")]
            for card in _found(tables, lang)
        ],
    )
    problems = (row for row in records(tables[KERNEL_HEALTH]) if row["severity"] != "info")
    worst_first = sorted(problems, key=lambda row: row["severity"])[:_PROBLEMS_SHOWN]
    yield sentences(
        text(f"analyze.{r['severity']}", lang, message=r["message"]) for r in worst_first
    )
    findings, is_alone = records(tables[KERNEL_FINDINGS]), len(tables[KERNEL_EVIDENCE]) == 1
    for place, row in enumerate(findings[:_FINDINGS_SHOWN], start=1):
        origin = [] if is_alone else [row["evidence"]]
        lines = [*origin, *finding_lines(row, lang), *row["advice"].split("\n")]
        heading = f"{place}. {finding_label(row, lang).text} ({some_of(row['place'])})"
        yield sentences(lines, heading)
    if left_out := len(findings[_FINDINGS_SHOWN:]):
        yield sentences([text("kernel.command.more_findings", lang, count=left_out)])
    yield Block(None, [[status.text, line] for status, line in limits(tables, lang)])
