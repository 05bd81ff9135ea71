"""The summary of kernel evidence: the page's cards and limits, and the text for the terminal."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ascend_assets.core.resources import Language, messages, text, thresholds
from ascend_assets.core.safe_names import escape_controls
from ascend_assets.core.table import records
from ascend_assets.kernel_tools.checker.section import by_severity, checker_summary
from ascend_assets.kernel_tools.checker.tables import CHECK_VERDICTS
from ascend_assets.kernel_tools.evidence.evidence import EVIDENCE_KINDS
from ascend_assets.kernel_tools.evidence.tables import KERNEL_COVERAGE, KERNEL_EVIDENCE
from ascend_assets.kernel_tools.findings.tables import KERNEL_FINDINGS, WRONG_RESULTS
from ascend_assets.kernel_tools.onboard.tables import ONBOARD_BLOCKS, ONBOARD_PIPES
from ascend_assets.kernel_tools.printf.tables import PRINTF_RECORDS
from ascend_assets.kernel_tools.report.shared import (
    KernelTables,
    finding_label,
    finding_lines,
    label,
    some_of,
)
from ascend_assets.kernel_tools.simulator.sub_cores import KernelTime
from ascend_assets.kernel_tools.simulator.tables import SIM_PIPES, SIM_SCALAR, SIM_SUB_CORES
from ascend_assets.render.data_table import Cell, Fields, Row
from ascend_assets.render.formats import duration, number, percent
from ascend_assets.render.terminal import aligned, indented


@dataclass(frozen=True)
class Card:
    kind: str
    value: str
    note: str
    tone: str


def cards(tables: KernelTables, lang: Language) -> Iterator[Card]:
    pieces = tables[KERNEL_EVIDENCE]
    for kind in EVIDENCE_KINDS:
        own = pieces[pieces["kind"] == kind]
        if own.empty:
            note = text(f"kernel.page.absent_{kind}", lang)
            yield Card(kind, text("kernel.page.absent", lang), note, "absent")
        elif (own["state"] == "unreadable").all():
            yield Card(kind, label("state", "unreadable", lang).text, "", "error")
        elif kind == "check":
            yield _check_card(tables, lang)
        elif kind == "printf":
            yield _printf_card(tables, lang)
        else:
            yield _profile_card(
                kind, own.loc[own["state"] != "unreadable", "evidence"], tables, lang
            )


def _profile_card(kind: str, names: pd.Series, tables: KernelTables, lang: Language) -> Card:
    """The kernel's time, its bottleneck and its costliest finding."""
    findings = tables[KERNEL_FINDINGS]
    findings = findings[findings["evidence"].isin(names)]
    tone = "warning" if len(findings) else "neutral"
    if len(names) > 1:
        value = text("kernel.page.capture_count", lang, count=len(names))
        return Card(kind, value, text("kernel.page.finding_count", lang, count=len(findings)), tone)
    timing = _onboard_timing if kind == "onboard" else _simulated_timing
    value, sentences = timing(tables.of(names.iloc[0]), lang)
    for top in records(findings.head(1).dropna(subset="cost_share")):
        name, share = finding_label(top, lang).text, percent(top["cost_share"])
        sentences.append(text("kernel.page.top_finding", lang, name=name, share=share))
    return Card(kind, value, "\n".join(sentences), tone)


def _onboard_timing(tables: KernelTables, lang: Language) -> tuple[str, list[str]]:
    blocks = records(tables[ONBOARD_BLOCKS].nlargest(1, "time_us"))
    if not blocks:
        return text("kernel.page.time_unknown", lang), []
    value = text("kernel.page.kernel_time", lang, time=duration(blocks[0]["time_us"]))
    sentences = [text("kernel.page.slowest_block", lang)]
    for busiest in records(tables[ONBOARD_PIPES].nlargest(1, "ratio")):
        place = text(f"kernel.page.{busiest['core_type']}_blocks", lang)
        sentences.append(_bottleneck(busiest["pipe"], busiest["ratio"], place, lang))
    return value, sentences


def _simulated_timing(tables: KernelTables, lang: Language) -> tuple[str, list[str]]:
    sub_cores, pipes = tables[SIM_SUB_CORES], tables[SIM_PIPES]
    kernel = KernelTime.of(sub_cores)
    if kernel.total is None:
        return text("kernel.page.time_unknown", lang), [text("kernel.page.untimed", lang)]
    unfinished = sub_cores["finished"].eq(False).any()
    key = "kernel.page.kernel_time_at_least" if unfinished else "kernel.page.kernel_time"
    value = text(key, lang, time=kernel.text(kernel.total).render(lang))
    sentences = [text("kernel.page.one_core", lang)] if sub_cores["core"].nunique() == 1 else []
    working = sub_cores.loc[sub_cores["state"] == "working", "sub_core"]
    pipes = pipes[pipes["sub_core"].isin(kernel.critical) & pipes["sub_core"].isin(working)]
    pipes = pipes[pipes["main"].fillna(False) | (pipes["pipe"] == "SCALAR")]
    for top in records(pipes.dropna(subset="work_share").nlargest(1, "work_share")):
        sentences.append(_bottleneck(top["pipe"], top["work_share"], top["sub_core"], lang))
    return value, sentences


def _bottleneck(pipe: str, share: float, place: str, lang: Language) -> str:
    saturated = share >= thresholds("kernel")["onboard"]["saturated_ratio"]
    name = messages().get(f"kernel.pipe.{pipe.lower()}", {}).get(lang, pipe)
    key = "kernel.page.bottleneck" if saturated else "kernel.page.busiest_pipe"
    return text(key, lang, pipe=name, share=percent(share, 0), place=place)


def _check_card(tables: KernelTables, lang: Language) -> Card:
    verdicts = records(by_severity(tables[CHECK_VERDICTS]))
    conclusion = label("conclusion", verdicts[0]["conclusion"], lang)
    credibility = label("credibility", verdicts[0]["credibility"], lang).text
    key = "worst_report" if len(verdicts) > 1 else "one_report"
    note = text(f"kernel.page.{key}", lang, count=len(verdicts), credibility=credibility)
    findings = tables[KERNEL_FINDINGS]
    problems = findings.loc[findings["kind"] == "check_issue", "observation"].head(1)
    note = "\n".join([*(problem.partition("\n")[0] for problem in problems), note])
    return Card("check", conclusion.text, note, conclusion.tone or "neutral")


def _printf_card(tables: KernelTables, lang: Language) -> Card:
    kinds = tables[PRINTF_RECORDS]["kind"]
    failed = int((kinds == "assert").sum())
    value = text("kernel.page.record_count", lang, count=len(kinds))
    note = text("kernel.page.assert_count", lang, count=failed)
    return Card("printf", value, note, "error" if failed else "neutral")


def limits(tables: KernelTables, lang: Language) -> list[tuple[Cell, str]]:
    """The analyses that the evidence does not fully support, grouped by reason."""
    coverage = tables[KERNEL_COVERAGE]
    limited = coverage[coverage["status"] != "done"]
    limited = limited.sort_values("status", ascending=False, kind="stable")
    lines = []
    for (status, reason), rows in limited.groupby(["status", "reason"], sort=False):
        names = (label("analysis", name, lang).text for name in rows["analysis"])
        analyses = text("kernel.page.and", lang).join(names)
        line = text("kernel.check.fact", lang, name=analyses, value=reason)
        lines.append((label("status", str(status), lang, "neutral"), line))
    return lines


_FINDINGS_SHOWN = 15
_REPORTS_SHOWN = 3


def kernel_summary(frames: Mapping[str, pd.DataFrame], lang: Language) -> str:
    """Each evidence's findings and unsupported analyses. Correctness findings come first."""
    tables = KernelTables(frames)
    findings = tables[KERNEL_FINDINGS]
    wrong = set(findings.loc[findings["kind"].isin(WRONG_RESULTS), "evidence"])
    pieces = sorted(records(tables[KERNEL_EVIDENCE]), key=lambda row: row["evidence"] not in wrong)
    in_full = len(tables[CHECK_VERDICTS]) <= _REPORTS_SHOWN
    blocks = (_piece(row, tables.of(row["evidence"]), lang, in_full) for row in pieces)
    return escape_controls("\n\n".join(map("\n".join, blocks)))


def check_summaries(frames: Mapping[str, pd.DataFrame], lang: Language, folder: Path) -> str:
    """The checkers' reports alone, in full. Their logs lie in `folder`."""
    tables = KernelTables(frames)
    verdicts = records(tables[CHECK_VERDICTS])
    lines = (line for row in verdicts for line in _report(row, tables, lang, folder))
    return escape_controls("\n".join(lines))


def _piece(row: Row, tables: KernelTables, lang: Language, reports_in_full: bool) -> Iterator[str]:
    card = next(card for card in cards(tables, lang) if card.kind == row["kind"])
    kind = label("kind", row["kind"], lang).text
    yield f"[{kind}]  {row['evidence']}" + (f"  ({row['kernel']})" if row["kernel"] else "")
    if row["kind"] == "check" and reports_in_full:
        for verdict in records(by_severity(tables[CHECK_VERDICTS])):
            yield from indented(_report(verdict, tables, lang))
        return
    yield from indented([card.value, *card.note.splitlines()])
    findings = records(tables[KERNEL_FINDINGS])
    for place, finding in enumerate(findings[:_FINDINGS_SHOWN], start=1):
        yield from _finding(place, finding, lang)
    if left_out := len(findings[_FINDINGS_SHOWN:]):
        yield "  " + text("kernel.command.more_findings", lang, count=left_out)
    if scalars := records(tables[SIM_SCALAR]):
        title = Fields(SIM_SCALAR, lang).title
        unit = "duration_ns" if scalars[0]["cycles"] is None else "cycles"
        rows = [(one["name"], number(one["calls"]), number(one[unit])) for one in scalars]
        heading = (text("kernel.page.scalar", lang), title("calls"), title(unit))
        yield from indented(aligned([heading, *rows], right=(1, 2)))
    yield from (f"  [{status.text}] {line}" for status, line in limits(tables, lang))


def _finding(place: int, row: Row, lang: Language) -> Iterator[str]:
    yield f"  {place}. {finding_label(row, lang).text}  ({some_of(row['place'])})"
    yield from (f"     {line}" for line in finding_lines(row, lang))
    yield from (f"     -> {line}" for line in row["advice"].split("\n"))


def _report(
    verdict: Row, tables: KernelTables, lang: Language, folder: Path | None = None
) -> Iterator[str]:
    for heading, lines in checker_summary(verdict, tables, lang, folder).items():
        yield text(f"kernel.check.{heading}", lang)
        yield from indented(lines)
