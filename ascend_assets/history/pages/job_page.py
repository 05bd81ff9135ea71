"""One job's page: its trends and throughput, its slowdowns and how they ended, and every run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ascend_assets.core.resources import Language, text, thresholds
from ascend_assets.core.table import records
from ascend_assets.history.alerts.alert_text import AlertText
from ascend_assets.history.pages import wording
from ascend_assets.history.pages.fleet_page import evidence_table, new_operator_table, slow_in_field
from ascend_assets.history.pages.trend import SMALL, Trend, Unit, drawn_runs, trend
from ascend_assets.history.regressions.jobs import largest_saving_first
from ascend_assets.history.regressions.runs import HOURS_A_DAY
from ascend_assets.history.resources.job_section import resource_section
from ascend_assets.history.tables import (
    FLAGGED,
    REGRESSIONS,
    RUNS,
    SLOWDOWNS,
    WORKLOAD_CHANGES,
    Tables,
)
from ascend_assets.profiling.findings.tables import RISKS
from ascend_assets.profiling.step_costs.tables import BASES, PARTS, SERIES
from ascend_assets.render import formats
from ascend_assets.render.data_table import Cell, DataTable, Field, Fields, Row, data_table
from ascend_assets.render.labels import label, label_cell
from ascend_assets.render.page import render
from ascend_assets.report.page_paths import Links

_LARGE, _PHONE = (1224, 250), (362, 220)
_FINDINGS_SHOWN = 5
_CARD_TRENDS = 3
_CHANGES_LENGTH = 200
_THROUGHPUT_UNITS = {
    "npu_tflops": Unit("TFLOP/s", 1),
    "step_mfu": Unit("%", 0.01),
    "tokens_per_s": Unit("k tokens/s", 1000),
}


def job_html(
    tables: Tables,
    alerts: Sequence[AlertText],
    bases: Mapping[str, str],
    links: Links,
    lang: Language,
    zone: str,
    evidence: Sequence[Row],
) -> str:
    """`tables` hold one job's rows of history, and `bases` the run that each is diffed against.

    `evidence` lists the job's kernel evidence.
    """
    job, runs = records(tables["jobs"])[0], records(tables["runs"])
    regressions, slowdowns = tables["regressions"], tables["slowdowns"]
    steps = {row["run"]: row for row in records(regressions[regressions["metric"].isin(BASES)])}
    last = next((run for run in reversed(runs) if run["basis"]), runs[-1])
    # Only a complete run has a throughput: another may lack a stage.
    complete: Row = next((run for run in reversed(runs) if run["sound"]), {})
    latest = regressions[regressions["run"] == last["run"]]
    flagged = regressions[regressions["status"].isin(FLAGGED)].sort_values("status")
    gravest = flagged.groupby("run")["status"].first().to_dict()
    stragglers = tables["runs"][["run", "started_at"]].merge(tables["stragglers"])
    findings = largest_saving_first(tables["findings"])
    is_muted = findings["muted"].notna()
    return render(
        "history/pages/job.html",
        lang,
        job=job,
        zone=zone,
        last=last,
        last_day=wording.run_day(last),
        newest_day=wording.run_day(runs[-1]),
        step=steps.get(last["run"]),
        status=wording.status_label(job["status"], lang),
        trust=label("trust", job["trust"], lang),
        alerts=alerts,
        links=links,
        kernels=evidence_table(evidence, links, lang),
        change_in_run=wording.change_in_run,
        **_trends(runs, regressions, latest, slowdowns, links, lang),
        resources=resource_section(tables, runs, links, lang),
        card_trends=_card_trends(runs, stragglers, links, lang),
        throughput=_throughput(complete, lang),
        throughput_trends=_throughput_trends(drawn_runs(runs), links, lang),
        **_work_notes(complete, lang),
        workload=_workload_table(tables["workload_changes"][::-1], links, lang),
        slowdowns=_slowdown_table(slowdowns[slowdowns["leads"]], links, lang),
        stragglers=_straggler_table(stragglers[::-1], links, lang),
        findings=_finding_table(findings[~is_muted & ~findings["minor"]], job, links, lang),
        muted_findings=records(findings[is_muted]),
        mute_finding=wording.mute_command(job["job"], "finding", "KIND", None),
        figures=_figure_table(latest, last, links, lang),
        earlier_parts="" if last["sound"] else _earlier_parts(runs, regressions, lang),
        operators=new_operator_table(tables["new_operators"], links, lang),
        runs=_run_table(tables["runs"], steps, gravest, bases, links, lang),
    )


def _work_notes(run: Row, lang: Language) -> dict[str, str]:
    """On the shares of the run whose work is unknown, or missing from its throughput."""
    least = thresholds("work")["varying_share"]
    unknown, uncounted = (run.get(name) or 0 for name in ("unknown_work_share", "uncounted_share"))

    def note(key: str, share: float) -> str:
        return text(f"history.{key}", lang, share=share) if share > least else ""

    return {
        "uncounted": note("throughput.uncounted", uncounted),
        "unknown_work": note("work.no_shapes" if unknown == 1 else "work.unknown", unknown),
    }


def _throughput(run: Row, lang: Language) -> tuple[str, str] | None:
    """The figure of the card, and its note."""
    if not run.get("npu_tflops"):
        return None
    others = (
        f"MFU {formats.percent(run['step_mfu'])}" if run["step_mfu"] else "",
        _THROUGHPUT_UNITS["tokens_per_s"].show(run["tokens_per_s"]) if run["tokens_per_s"] else "",
    )
    return _THROUGHPUT_UNITS["npu_tflops"].show(run["npu_tflops"]), wording.listed(
        filter(None, others), lang
    )


def _throughput_trends(runs: Sequence[Row], links: Links, lang: Language) -> list[Trend]:
    trends = []
    for name, unit in _THROUGHPUT_UNITS.items():
        rows = [
            {"run": run["run"], "value_us": run[name], "setup": run["setup"]}
            for run in runs
            if run["sound"] and run[name]
        ]
        title = text(f"history.throughput.{name}", lang)
        trends += [trend(title, runs, rows, links, lang, unit)] if len(rows) > 1 else []
    return trends


def _workload_table(changes: pd.DataFrame, links: Links, lang: Language) -> DataTable:
    def night(row: Row) -> Cell:
        return Cell(wording.run_day(row), href=links.diff_or_report(row["run"]))

    def step(row: Row) -> Cell:
        return wording.change_cell(row["usual_us"], row["value_us"])

    def signed(time_us: float) -> str:
        return formats.signed(formats.duration(time_us))

    field = Fields(WORKLOAD_CHANGES, lang)
    fields = [
        Field.worded("history.field.night", lang, night),
        Field.worded("history.field.step_change", lang, step, numeric=True),
        field("from_work_us", signed),
        field("from_speed_us", signed),
    ]
    return data_table(changes, fields, file="history/workload_changes.csv")


def _earlier_parts(runs: Sequence[Row], regressions: pd.DataFrame, lang: Language) -> str:
    """An incomplete run has no compute, communication and idle time. The last complete one does."""
    parts = regressions[regressions["metric"].isin(PARTS)]
    if parts.empty:
        return ""
    run = next(run for run in runs if run["run"] == parts["run"].iloc[-1])
    times = (
        f"{wording.figure_name(row, lang)} {formats.duration(row['value_us'])}"
        for row in records(parts[parts["run"] == run["run"]])
    )
    day = wording.run_day(run)
    return text("history.figures.earlier", lang, day=day, parts=wording.listed(times, lang))


def _card_trends(
    runs: Sequence[Row], stragglers: pd.DataFrame, links: Links, lang: Language
) -> list[Trend]:
    """The extra compute time of the ranks that were slow most often."""
    shown = drawn_runs(runs)
    stragglers = stragglers[stragglers["run"].isin([run["run"] for run in shown])]
    trends = []
    for rank, count in stragglers["rank"].value_counts().head(_CARD_TRENDS).items():
        own = stragglers.loc[stragglers["rank"] == rank, ["run", "excess_us"]]
        rows = records(own.rename(columns={"excess_us": "value_us"}))
        title = text("history.trends.slow_rank", lang, rank=rank)
        trends += [trend(title, shown, rows, links, lang)] if count > 1 else []
    return trends


def _trends(
    runs: Sequence[Row],
    regressions: pd.DataFrame,
    latest: pd.DataFrame,
    slowdowns: pd.DataFrame,
    links: Links,
    lang: Language,
) -> dict[str, list[Trend]]:
    shown = drawn_runs(runs)
    basis = next((run["basis"] for run in reversed(shown) if run["basis"]), None)
    # Those that have been slow come first, then the largest.
    largest = latest[latest["metric"] == "operator"].sort_values("value_us", ascending=False)
    slow = slowdowns[slowdowns["op_type"].notna() & (slowdowns["outcome"] != "passed")]
    candidates = [*records(slow[list(SERIES)]), *records(largest[list(SERIES)])]
    kernels = list(dict.fromkeys(tuple(row.values()) for row in candidates))
    kernels = kernels[: thresholds("history")["pages"]["operator_trends"]]

    op_types = [op_type for _, op_type, _ in kernels]
    wanted = regressions["op_type"].isna() | regressions["op_type"].isin(op_types)
    wanted &= regressions["run"].isin([run["run"] for run in shown if run["basis"] == basis])
    rows_of: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for row in records(regressions[wanted].drop(columns="started_at")):
        rows_of[row["metric"], row["op_type"], row["input_shapes"]].append(row)

    def drawn(keys: Sequence[tuple[Any, ...]], size: tuple[int, int]) -> list[Trend]:
        found = (rows_of[key] for key in keys if key in rows_of)
        return [trend(_title(rows[0], lang), shown, rows, links, lang, size=size) for rows in found]

    return {
        "whole_trends": drawn([(metric, None, None) for metric in BASES], _LARGE),
        "phone_trends": drawn([(metric, None, None) for metric in BASES], _PHONE),
        "part_trends": drawn([(metric, None, None) for metric in PARTS], SMALL),
        "kernel_trends": drawn(kernels, SMALL),
    }


def _title(figure: Row, lang: Language) -> str:
    is_step = figure["metric"] == "step"
    return text("history.field.step.title", lang) if is_step else wording.figure_name(figure, lang)


def _figure_cell(row: Row, run: str, links: Links, lang: Language) -> Cell:
    """`run` is the one whose report shows the operator."""
    href = links.report(run, row["op_type"]) if row["op_type"] else None
    shapes = row["input_shapes"] and f"[{formats.shortened(row['input_shapes'], _CHANGES_LENGTH)}]"
    return Cell(wording.figure_name({**row, "input_shapes": None}, lang), href=href, detail=shapes)


def _changes_cell(row: Row) -> Cell:
    return Cell(formats.shortened(formats.plain(row["changes"]), _CHANGES_LENGTH))


def _slowdown_table(slowdowns: pd.DataFrame, links: Links, lang: Language) -> DataTable:
    def began(row: Row) -> Cell:
        shown = wording.day(row["began_at"]) if row["began_at"] else row["first_run"]
        return Cell(shown, href=links.diff_or_report(row["first_run"]))

    def outcome(row: Row) -> Cell:
        badge = wording.status_label(row["outcome"], lang)
        return replace(badge, detail=wording.outcome_sentence(row, lang))

    def step(row: Row) -> Cell:
        return wording.change_cell(row["step_baseline_us"], row["step_us"])

    def cause(row: Row) -> Cell:
        named = _figure_cell(row, row["last_run"], links, lang)
        lines = named.detail, wording.arrow(row["baseline_us"], row["value_us"])
        return replace(named, detail="\n".join(filter(None, lines)))

    def commits(row: Row) -> Cell:
        good, bad = row["last_good_commit"], row["first_bad_commit"]
        return Cell(f"{good or '?'} → {bad or '?'}" if good or bad else formats.UNKNOWN)

    field = Fields(SLOWDOWNS, lang)
    fields = [
        field("began_at", cell=began),
        Field.worded("history.field.step_change", lang, step, numeric=True),
        Field.worded("history.field.cause", lang, cause),
        field("changes", cell=_changes_cell),
        Field.worded("history.field.commits", lang, commits),
        field("outcome", cell=outcome),
    ]
    return data_table(slowdowns, fields, file="history/slowdowns.csv")


def _straggler_table(stragglers: pd.DataFrame, links: Links, lang: Language) -> DataTable:
    def run(row: Row) -> Cell:
        return Cell(wording.run_day(row), href=links.ranks(row["run"]))

    def card(row: Row) -> Cell:
        return Cell(f"rank {row['rank']}", detail=wording.card_name(row, lang))

    def excess(row: Row) -> Cell:
        share = formats.percent(row["excess_share"])
        return Cell(share, row["excess_share"], detail=formats.duration(row["excess_us"]))

    fields = [
        Field.worded("history.field.night", lang, run),
        Field.worded("history.field.slow_rank", lang, card),
        Field.worded("history.field.excess", lang, excess, numeric=True),
        slow_in_field(lang),
    ]
    return data_table(stragglers, fields)


def _finding_table(findings: pd.DataFrame, job: Row, links: Links, lang: Language) -> DataTable:
    def title(row: Row) -> Cell:
        shown = formats.shortened(row["title"], _CHANGES_LENGTH)
        return Cell(shown, href=f"{links.report(row['run'])}#findings", detail=row["kind"])

    def saving(row: Row) -> Cell:
        if row["kind"] in RISKS:
            return Cell(formats.UNKNOWN)
        hours = row["saving_share"] and row["saving_share"] * job["npus"] * HOURS_A_DAY
        return Cell(formats.figure(hours), hours)

    fields = [
        Field.worded("history.field.finding", lang, title),
        Field.worded("history.field.saving", lang, saving, numeric=True),
    ]
    return data_table(findings.head(_FINDINGS_SHOWN), fields)


def _figure_table(latest: pd.DataFrame, run: Row, links: Links, lang: Language) -> DataTable:
    def change(row: Row) -> Cell:
        shown = wording.change_in_run(row, run)
        return Cell(shown, row["value_us"] / row["baseline_us"]) if shown else Cell(formats.UNKNOWN)

    flagged_first = latest.assign(flagged=latest["status"].isin(FLAGGED))
    field = Fields(REGRESSIONS, lang)
    fields = [
        Field.worded(
            "history.field.figure", lang, lambda r: _figure_cell(r, r["run"], links, lang)
        ),
        field("value_us", formats.duration),
        Field.worded("history.field.change", lang, change, numeric=True),
        field("status", cell=lambda row: wording.status_label(row["status"], lang)),
        field("baseline_us", formats.duration),
        field("band_us", lambda band: f"±{formats.duration(band)}"),
    ]
    rows = flagged_first.sort_values(["flagged", "value_us"], ascending=False, kind="stable")
    return data_table(rows, fields, file="history/regressions.csv")


def _run_table(
    runs: pd.DataFrame,
    steps: Mapping[str, Row],
    gravest: Mapping[Any, str],
    bases: Mapping[str, str],
    links: Links,
    lang: Language,
) -> DataTable:
    def name(row: Row) -> Cell:
        return Cell(wording.run_name(row), href=links.report(row["run"]), detail=row["run"])

    def step(row: Row) -> Cell:
        if not (figure := steps.get(row["run"])):
            return Cell(formats.UNKNOWN)
        value = figure["value_us"]
        return Cell(formats.duration(value), value, detail=wording.change_in_run(figure, row))

    def status(row: Row) -> Cell:
        of_step = steps[row["run"]]["status"] if row["run"] in steps else None
        own = "accepted" if row["accepted"] else gravest.get(row["run"], of_step)
        return wording.status_label(own, lang)

    def diff(row: Row) -> Cell:
        if href := links.diff(row["run"]):
            return Cell(text("history.link.diff", lang), href=href)
        if row["run"] not in bases:
            return Cell(formats.UNKNOWN)
        command = f"ascend-assets diff {bases[row['run']]} {row['run']}"
        return Cell(text("history.job.by_command", lang), detail=command)

    def labels(row: Row) -> Cell:
        lines = (f"{name}={value}" for name, value in wording.run_labels(row).items())
        return Cell("\n".join(lines) or formats.UNKNOWN)

    field = Fields(RUNS, lang)
    fields = [
        field("run", cell=name),
        field("trust", cell=label_cell("trust", lang)),
        Field.worded("history.field.step", lang, step, numeric=True),
        Field.worded("history.field.status", lang, status),
        field("changes", cell=_changes_cell),
        field("labels", cell=labels),
        Field.worded("history.field.diff", lang, diff),
    ]
    return data_table(runs[::-1], fields, limit=len(runs))
