"""The findings section of a run's report, with the details needed to reproduce each kernel."""

from typing import Any, NamedTuple

from ascend_assets.core.resources import Language, text
from ascend_assets.core.table import records
from ascend_assets.profiling.findings.tables import FINDINGS
from ascend_assets.profiling.report.headline import together
from ascend_assets.profiling.report.run_tables import RunTables
from ascend_assets.profiling.shapes.tables import SHAPES
from ascend_assets.render.data_table import Row
from ascend_assets.render.formats import duration, shortened

_SHOWN = 50
_CASES_SHOWN = 3
_CASE_FACTS = ("input_shapes", "input_dtypes", "input_formats", "output_shapes", "output_dtypes")
_FACT_LENGTH = 300
_BARS = 8
_LEAST_BAR = 1e-6


class Bar(NamedTuple):
    """One row of the waterfall. `left` and `width` are shares of the measured step."""

    label: str
    time_us: float
    left: float
    width: float
    number: int | None = None
    is_saving: bool = False


def findings_view(run: RunTables, lang: Language) -> dict[str, Any]:
    major, minor = run.findings(minor=False), run.findings(minor=True)
    cases = _cases([*major[:_SHOWN], *minor[:_SHOWN]], run, lang)
    return {
        "findings_sought": FINDINGS.name in run.frames,
        "savings_known": run.savings_known,
        "is_bound": run.replay["is_bound"],
        "findings_lead": _lead(run, lang),
        "together": together(run, lang),
        "waterfall": _waterfall(major, run, lang),
        "top_findings": run.top_findings,
        "risks": run.other_risks,
        "findings": major[:_SHOWN],
        "findings_total": len(major),
        "minor_findings": minor[:_SHOWN],
        "minor_total": len(minor),
        "cases": cases,
    }


def _lead(run: RunTables, lang: Language) -> str:
    replay = run.replay
    if run.is_fragment:
        keys = ["report.findings.lead_without_savings"]
    elif replay["replayed_us"] is None and not run.savings_known:
        keys = ["report.findings.lead_unranked"]
        keys += [f"replay.refused.{replay['refused']}"] * bool(replay["refused"])
    else:
        keys = ["report.findings.lead", *["replay.bound"] * bool(replay["is_bound"])]
    sentences = (text(key, lang, error=replay["error_share"]) for key in keys)
    return text("report.between_sentences", lang).join(sentences)


def _waterfall(major: list[Row], run: RunTables, lang: Language) -> list[Bar]:
    """Minor and muted findings, and those beyond the first few, are pooled into shared bars."""
    step_us = run.replay["measured_us"]
    rows = [(at, row) for at, row in enumerate(major, 1) if row["added_saving_us"]]
    if len(rows) < 2 or not step_us:
        return []
    bars, saved_us = [Bar(text("report.replay.now", lang), step_us, 0, 1)], 0.0

    def add(label: str, until_us: float, number: int | None = None) -> None:
        nonlocal saved_us
        if (time_us := until_us - saved_us) > _LEAST_BAR * step_us or number:
            left, width = 1 - until_us / step_us, time_us / step_us
            bars.append(Bar(label, time_us, left, width, number, is_saving=True))
        saved_us = until_us

    others = text("report.replay.others", lang)
    for number, row in rows[:_BARS]:
        add(others, row["cumulative_saving_us"] - row["added_saving_us"])
        add(row["title"], row["cumulative_saving_us"], number if number <= _SHOWN else None)
    add(others, run[FINDINGS]["cumulative_saving_us"].max())
    last = text(f"report.replay.after{'_bound' if run.replay['is_bound'] else ''}", lang)
    return [*bars, Bar(last, step_us - saved_us, 0, 1 - saved_us / step_us)]


def _cases(findings: list[Row], run: RunTables, lang: Language) -> dict[tuple[str, str], list[str]]:
    """By type and input shapes of the findings: the dtypes and outputs with the most time."""
    shapes = run[SHAPES][["op_type", *_CASE_FACTS, "total_us", "mean_us"]]
    named = shapes["input_shapes"].isin({row["input_shapes"] for row in findings} - {None})
    cases: dict[tuple[str, str], list[str]] = {}
    for shape in sorted(records(shapes[named]), key=lambda row: -row["total_us"]):
        own = cases.setdefault((shape["op_type"], shape["input_shapes"]), [])
        if len(own) < _CASES_SHOWN:
            own.append(_case(shape, run.overview, lang))
    return cases


def _case(shape: Row, overview: Row, lang: Language) -> str:
    shown = {name: shortened(shape[name], _FACT_LENGTH) for name in _CASE_FACTS if shape[name]}
    shown["timing"] = duration(shape["mean_us"])
    facts = (text(f"report.findings.case.{name}", lang, value=shown[name]) for name in shown)
    cann = overview["cann_version"] and f"CANN {overview['cann_version']}"
    operator = shortened(shape["op_type"], _FACT_LENGTH)
    return " · ".join(filter(None, [operator, *facts, overview["chip"], cann]))
