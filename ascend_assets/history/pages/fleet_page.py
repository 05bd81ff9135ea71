"""The morning page: what needs attention, and every job by the NPU time that it loses."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import pandas as pd
from markupsafe import Markup

from ascend_assets.core.resources import Language, text, thresholds
from ascend_assets.core.table import records
from ascend_assets.history.alerts.alert_text import AlertText
from ascend_assets.history.pages import wording
from ascend_assets.history.pages.trend import sparkline
from ascend_assets.history.tables import JOBS, NEW_OPERATORS, REPEAT_STRAGGLERS, Tables
from ascend_assets.kernel_tools.evidence.tables import KERNEL_EVIDENCE
from ascend_assets.kernel_tools.report.shared import labelled
from ascend_assets.profiling.step_costs.tables import BASES
from ascend_assets.render import formats
from ascend_assets.render.data_table import Cell, DataTable, Field, Fields, Row, data_table
from ascend_assets.render.labels import URGENCY, label
from ascend_assets.render.page import render
from ascend_assets.report.page_paths import Links

_FINDING_LENGTH = 140
_COUNTED = {
    "slower": ("regression", "suspect"),
    "straggler": ("slow_card", "unidentified_card"),
    "resources": (
        *(f"{name}_regression" for name in ("host", "link", "memory")),
        "resource_suspect",
        "slow_link",
    ),
    "wrong": ("kernel_error",),
    "broken": (
        *("unusable_run", "lost_rows", "lost_ranks"),
        *("unreadable_input", "damaged_copy", "failed_run"),
    ),
    "overdue": ("missing_capture", "missing_root", "not_analysed"),
}
"""The kinds of alert that each tile at the top counts."""


def fleet_html(
    tables: Tables,
    alerts: Sequence[AlertText],
    links: Links,
    lang: Language,
    now: pd.Timestamp,
    evidence: Sequence[Row],
) -> str:
    """`tables` are those of history, and `alerts` the open ones.

    `evidence` lists the kernel evidence of jobs that have no run, and so no page.
    """
    jobs, runs, limits = tables["jobs"], tables["runs"], thresholds("history")["pages"]
    newest = runs["started_at"].max()
    lately = newest - pd.Timedelta(days=limits["new_operator_days"])
    operators = tables["new_operators"]
    calm = jobs[~jobs["job"].isin([job for alert in alerts for job in alert.jobs])]
    is_checked = calm["status"].isin(("ok", "improved"))
    # To the hour, so that a refresh with nothing new seldom rewrites the page.
    checked_at = now.floor("h")
    return render(
        "history/pages/fleet.html",
        lang,
        job_urls={job: links.job(job) for job in jobs["job"]},
        run_count=len(runs),
        newest=newest,
        checked_at=checked_at,
        stale_at=checked_at + pd.Timedelta(hours=limits["stale_hours"]),
        tiles=list(_tiles(alerts, lang, all_checked=not alerts and bool(is_checked.all()))),
        alerts=alerts,
        steady=calm.loc[is_checked, "job"].tolist(),
        learning=calm.loc[~is_checked, "job"].tolist(),
        links=links,
        jobs=_job_table(
            jobs, runs, tables["regressions"], {*tables["workload_changes"]["run"]}, links, lang
        ),
        other_kernels=evidence_table(evidence, links, lang),
        cards=card_table(tables["repeat_stragglers"], links, lang),
        operators=new_operator_table(operators[operators["started_at"] >= lately], links, lang),
    )


def _tiles(
    alerts: Sequence[AlertText], lang: Language, *, all_checked: bool
) -> Iterator[tuple[str, int, str, str]]:
    """The label, count, note and tone of each. A zero is green only if every job was checked."""
    for name, kinds in _COUNTED.items():
        own = [alert for alert in alerts if alert.kind in kinds and not alert.muted]
        if name in ("wrong", "resources") and not own:
            continue  # Few jobs record these, so a zero would prove nothing.
        hours = sum(alert.npu_hours or 0 for alert in own if alert.effect == "lost")
        note = (
            text(f"history.fleet.lost.{name}", lang, hours=formats.figure(hours)) if hours else ""
        )
        tone = "error" if any(alert.severity == "error" for alert in own) else "warning"
        tone = tone if own else "good" if all_checked else "neutral"
        yield text(f"history.fleet.{name}", lang), len(own), note, tone


def slow_in_field(lang: Language) -> Field:
    return Field.worded(
        "history.field.slow_in", lang, lambda row: Cell(wording.straggler_cause(row, lang))
    )


def card_table(cards: pd.DataFrame, links: Links, lang: Language) -> DataTable:
    def state(row: Row) -> Cell:
        key, tone = ("ongoing", "warning") if row["ongoing"] else ("cleared", "good")
        return Cell(text(f"history.label.{key}", lang), URGENCY[tone], tone=tone)

    def last(row: Row) -> Cell:
        return Cell(wording.day(row["last_at"]), href=links.ranks(row["last_run"]))

    field = Fields(REPEAT_STRAGGLERS, lang)
    fields = [
        Field.worded("history.field.card", lang, lambda row: Cell(wording.card_name(row, lang))),
        field("lost_npu_hours", formats.figure),
        field("ongoing", cell=state),
        field("excess_share", formats.percent),
        slow_in_field(lang),
        *map(field, ("nights", "jobs")),
        field("first_at", wording.day),
        field("last_at", cell=last),
    ]
    return data_table(cards, fields, file="history/repeat_stragglers.csv")


def new_operator_table(operators: pd.DataFrame, links: Links, lang: Language) -> DataTable:
    def operator(row: Row) -> Cell:
        return Cell(row["op_type"], href=links.report(row["run"], row["op_type"]))

    def core(row: Row) -> Cell:
        return Cell(formats.plain(row["core"]), tone="warning" if row["core"] == "AI_CPU" else None)

    field = Fields(NEW_OPERATORS, lang)
    fields = [
        field("op_type", cell=operator),
        field("core", cell=core),
        field("job", cell=lambda row: Cell(row["job"], href=links.job(row["job"]))),
        field("started_at", wording.day),
        field("value_us", formats.duration),
        field("share", formats.percent),
    ]
    return data_table(operators, fields, file="history/new_operators.csv")


def evidence_table(evidence: Sequence[Row], links: Links, lang: Language) -> DataTable:
    def verdict(row: Row) -> Cell:
        wrong = Cell(text("alert.kernel_error.label", lang), tone="error")
        return wrong if row["wrong"] else Cell(formats.UNKNOWN)

    field = Fields(KERNEL_EVIDENCE, lang)
    fields = [
        field("kernel"),
        labelled(field, "kind"),
        Field.worded("history.field.correctness", lang, verdict),
        field("evidence", cell=lambda row: Cell(row["evidence"], href=links.kernel(row["key"]))),
    ]
    return data_table(pd.DataFrame(evidence), fields)


def _job_table(
    jobs: pd.DataFrame,
    runs: pd.DataFrame,
    regressions: pd.DataFrame,
    changed: Collection[str],
    links: Links,
    lang: Language,
) -> DataTable:
    """`changed` has the runs in which a job's workload changed."""
    drawn = runs[["job", "run", "started_at", "sound", "changes"]]
    recent = drawn.groupby("job").tail(thresholds("history")["pages"]["fleet_trend_runs"])
    whole_steps = regressions["metric"].isin(BASES) & regressions["run"].isin(recent["run"])
    runs_of, steps_of = _by_job(recent), _by_job(regressions[whole_steps])

    def name(row: Row) -> Cell:
        size = text("history.fleet.size", lang, npus=row["npus"], runs=row["runs"])
        owner = row["owner"] and text("history.owner", lang, owner=row["owner"])
        detail = "\n".join(filter(None, (size, owner)))
        return Cell(row["job"], href=links.job(row["job"]), detail=detail)

    def lost(row: Row) -> Cell:
        causes = {"slowdown": row["lost_npu_hours"], "card": row["slow_card_npu_hours"]}
        if all(hours is None for hours in causes.values()):
            return Cell(formats.UNKNOWN)
        most = max(hours or 0 for hours in causes.values())
        parts = (
            text(f"history.fleet.lost_to.{cause}", lang, hours=formats.figure(hours))
            for cause, hours in causes.items()
            if hours
        )
        return Cell(formats.figure(most), most, detail="\n".join(parts))

    def trend(row: Row) -> Cell:
        if not (steps := steps_of[row["job"]]):
            return Cell(formats.UNKNOWN)
        same_unit = [step for step in steps if step["metric"] == steps[-1]["metric"]]
        spark = sparkline(runs_of[row["job"]], same_unit)
        return Cell(Markup(render("history/pages/spark.html", lang, trend=spark).strip()))

    def step(row: Row) -> Cell:
        if not (steps := steps_of[row["job"]]):
            return Cell(formats.UNKNOWN)
        last = steps[-1]
        run = next(run for run in runs_of[row["job"]] if run["run"] == last["run"])
        shown = text(f"history.per.{last['metric']}", lang, time=formats.duration(last["value_us"]))
        change = wording.change_in_run(last, run)
        against = change and text("history.against_baseline", lang, change=change)
        # The job's last run may have no step time, or may still wait for its ranks.
        day = wording.run_day(run) if run["run"] != row["last_run"] else None
        workload = text("history.workload.changed", lang) if run["run"] in changed else None
        return Cell(
            shown, last["value_us"], detail="\n".join(filter(None, (workload, against, day)))
        )

    def last_run(row: Row) -> Cell:
        late = text("history.label.overdue", lang) if row["overdue"] else None
        shown = wording.day(row["last_at"]) if row["last_at"] else row["last_run"]
        return Cell(shown, href=links.report(row["last_run"]), detail=late)

    def finding(row: Row) -> Cell:
        hours = row["recoverable_npu_hours"]
        worth = hours and text("history.fleet.worth", lang, hours=formats.figure(hours))
        title = formats.shortened(formats.plain(row["top_finding"]), _FINDING_LENGTH)
        href = row["top_finding"] and f"{links.report(row['last_run'])}#findings"
        return Cell(title, hours, href, detail=worth)

    field = Fields(JOBS, lang)
    fields = [
        field("job", cell=name),
        field("lost_npu_hours", cell=lost),
        field("status", cell=lambda row: wording.status_label(row["status"], lang)),
        Field.worded("history.field.step", lang, step, numeric=True),
        Field.worded("history.field.trend", lang, trend),
        field("last_at", cell=last_run),
        field("trust", cell=lambda row: label("trust", row["trust"], lang)),
        field("top_finding", cell=finding),
    ]
    return data_table(jobs, fields, limit=len(jobs), keep_empty=True)


def _by_job(rows: pd.DataFrame) -> dict[str, list[Row]]:
    by_job: dict[str, list[Row]] = defaultdict(list)
    for row in records(rows):
        by_job[row["job"]].append(row)
    return by_job
