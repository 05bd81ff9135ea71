"""The words of an alert. Pages, notifications and Dagster's check share them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median

import pandas as pd

from ascend_assets.core.resources import Language, messages, text
from ascend_assets.history.alerts.alert import ALERT_KINDS, MUTABLE_KINDS, Alert, Effect
from ascend_assets.history.pages import wording
from ascend_assets.history.regressions.runs import HOURS_A_DAY, count_nights
from ascend_assets.history.resources import wording as resources
from ascend_assets.profiling.step_costs.tables import BASES
from ascend_assets.render import formats
from ascend_assets.render.data_table import Row
from ascend_assets.render.labels import counted
from ascend_assets.report.page_paths import Links

_DETAIL_LENGTH = 700
_NIGHTS_NAMED = 5
_NO_DIFFS = Links(())


@dataclass(frozen=True)
class AlertText:
    kind: str
    severity: str
    effect: Effect
    job: str | None
    jobs: tuple[str, ...]
    label: str
    subject: str
    """The job, the card or the root."""
    headline: str
    details: tuple[str, ...]
    advice: str
    npu_hours: float | None
    cost: str
    """How `npu_hours` is calculated."""
    owner: str
    zone: str
    """The sentence that says which time zone its dates are in."""
    run: str | None
    """The latest stored run that shows the problem."""
    links: tuple[tuple[str, str], ...]
    """Words and URL."""
    mute_command: str
    muted: str
    """The reason and the end of its mute, if it has one."""

    def one_line(self, lang: Language) -> str:
        return wording.one_line(
            text("alert.line", lang, subject=self.subject, headline=self.headline)
        )

    def with_cause(self, lang: Language) -> str:
        """The headline and the first detail, on one line."""
        cause = wording.one_line(self.details[0]) if self.details else ""
        return text("alert.sentence", lang, text=self.one_line(lang)) + f" {cause}".rstrip()

    def body(self, lang: Language) -> list[str]:
        """The lines of its notification, after the headline."""
        lines = (
            *self.details,
            self.cost if self.effect == "lost" else "",
            text("alert.what_to_do", lang) + text("history.between_sentences", lang) + self.advice,
            self.owner and text("history.owner", lang, owner=self.owner),
            self.zone,
        )
        return [line for line in lines if line]


def alert_text(alert: Alert, lang: Language, links: Links = _NO_DIFFS) -> AlertText:
    facts, kind = alert.facts, alert.kind
    headline, *details, advice = _SENTENCES.get(kind, _input_problem)(kind, facts, lang)
    subject, run = alert.subject, facts.get("last_run") or facts.get("run")
    if kind == "slow_card":
        subject = wording.card_name(facts, lang)
        run = facts["sightings"][-1]["run"]
    owners = dict.fromkeys(filter(None, map(alert.owners.get, alert.jobs)))
    zone = formats.zone_name(facts["now"]) if kind in _SENTENCES else None
    return AlertText(
        kind=kind,
        severity=ALERT_KINDS[kind].severity,
        effect=ALERT_KINDS[alert.mutable_kind].effect,
        job=alert.job,
        jobs=alert.jobs,
        label=text(f"alert.{kind}.label", lang),
        subject=subject,
        headline=headline,
        details=tuple(_without_middle(detail) for detail in details if detail),
        advice=advice,
        npu_hours=alert.npu_hours,
        cost=_cost(alert, lang),
        # A missing root goes to several teams, so it names none.
        owner="" if kind == "missing_root" else ", ".join(owners),
        zone=text("history.zone", lang, zone=zone) if zone else "",
        run=run,
        links=tuple((words, url) for words, url in _links(alert, run, links, lang) if url),
        mute_command=_mute_command(alert),
        muted=wording.mute_sentence(alert.mute, facts["now"], lang) if alert.mute else "",
    )


def _mute_command(alert: Alert) -> str:
    if alert.mutable_kind not in MUTABLE_KINDS:
        return ""
    op_type = alert.facts.get("op_type") if alert.mutable_kind == "regression" else None
    return wording.mute_command(alert.subject, "alert", alert.mutable_kind, op_type)


def _without_middle(detail: str) -> str:
    """A long message starts with a path and ends with the remedy."""
    half = _DETAIL_LENGTH // 2
    return detail if len(detail) <= _DETAIL_LENGTH else f"{detail[:half]}…{detail[-half:]}"


def _cost(alert: Alert, lang: Language) -> str:
    if not alert.npu_hours:
        return ""
    facts, hours = alert.facts, formats.figure(alert.npu_hours)
    if alert.mutable_kind == "regression":
        share = formats.percent(alert.npu_hours / facts["npus"] / HOURS_A_DAY, 2)
        return text("alert.cost.slowdown", lang, hours=hours, share=share, npus=facts["npus"])
    if "lost_share" in facts:
        share = formats.percent(facts["lost_share"], 2)
        return text("resources.cost", lang, hours=hours, share=share, npus=facts["npus"])
    if "sightings" not in facts:
        return text("alert.cost.whole_job", lang, hours=hours, npus=alert.npu_hours / HOURS_A_DAY)
    latest = {row["job"]: row for row in facts["sightings"] if not row["cleared"]}
    terms = (
        text(
            "alert.cost.card_in_job",
            lang,
            job=job,
            excess=formats.duration(row["excess_us"]),
            step=formats.duration(row["step_us"]),
            npus=row["npus"],
        )
        for job, row in latest.items()
    )
    return text("alert.cost.card", lang, hours=hours, terms=wording.listed(terms, lang))


def _links(
    alert: Alert, run: str | None, links: Links, lang: Language
) -> Iterator[tuple[str, str | None]]:
    facts = alert.facts
    if "sightings" in facts:
        for job, row in {row["job"]: row for row in facts["sightings"]}.items():
            words = text("history.link.ranks", lang, job=job, day=wording.run_day(row))
            yield words, links.ranks(row["run"])
    elif alert.kind == "kernel_error":
        yield text("history.link.kernel", lang), f"{links.kernel(facts['key'])}#findings"
    elif alert.mutable_kind == "regression" and run:
        day = wording.run_day(facts["last"])
        yield text("history.link.diff_of", lang, day=day), links.diff(run)
        yield text("history.link.report_of", lang, day=day), links.report(run, facts["op_type"])
    elif run:
        key = "last_report" if alert.kind == "missing_capture" else "report"
        yield text(f"history.link.{key}", lang), links.report(run)


def _change(name: str, before: float, after: float, lang: Language) -> str:
    values = {"before": formats.duration(before), "after": formats.duration(after)}
    key = "alert.change" if before else "alert.appeared"
    return text(key, lang, name=name, change=wording.change(after, before), **values)


def _times(row: Row, lang: Language) -> str:
    """Without a percentage, so that the step's is the only size of the slowdown."""
    values = {name: formats.duration(row[f"{name}_us"]) for name in ("baseline", "value")}
    return text("alert.times", lang, name=wording.figure_name(row, lang), **values)


def _slowdown(_: str, row: Row, lang: Language) -> Iterator[str]:
    """The step's own change, then its cause, then what changed in the job."""
    name, before, after = wording.figure_name(row, lang), row["baseline_us"], row["value_us"]
    if row["metric"] not in BASES and row["step_us"] and row["step_baseline_us"]:
        name = text(f"history.metric.{row['basis']}", lang)
        before, after = row["step_baseline_us"], row["step_us"]
    first_day, last_day = wording.run_day(row["first"]), wording.run_day(row["last"])
    good_day = row["good"] and wording.run_day(row["good"])
    key, since = ("alert.drift", good_day) if row["drift_from"] else ("alert.since", first_day)
    yield text(key, lang, change=_change(name, before, after, lang), since=since)

    if row["metric"] not in BASES:
        yield text(f"alert.cause.{row['basis']}", lang, cause=_times(row, lang))
    for cause in row.get("resource_causes", ()):
        yield from resources.change_sentences(cause, lang)
    if others := row["other_causes"]:
        causes = wording.listed((_times(each, lang) for each in others), lang)
        yield text("alert.other_causes", lang, causes=causes)
    yield text("alert.compared", lang, day=last_day)
    if row["changes"] or not row["drift_from"]:
        yield wording.changes_sentence(row["first"], lang)
    good, bad = row["last_good_commit"], row["first_bad_commit"]
    if good and good == bad:
        yield text("alert.same_commit", lang, commit=good)
    else:
        yield good and text("alert.good_commit", lang, commit=good, day=good_day)
        yield bad and text("alert.bad_commit", lang, commit=bad, day=first_day)
    if row["last"]["loss"]:
        fewer = row["last"]["ranks_read"] < row["last"]["usual_ranks"]
        key = "alert.from_some_ranks" if fewer else "alert.from_broken_run"
        yield text(key, lang, **row["last"])
    yield wording.outcome_sentence(row, lang)
    lead = "changes" if row["changes"] else "commits" if good and bad and good != bad else "diff"
    yield text(f"alert.regression.advice.{lead}", lang, command=wording.accept_command(row["job"]))


def _slow_card(_: str, card: Row, lang: Language) -> Iterator[str]:
    """From its sightings alone, as those may be the ones that one team can see."""
    sightings = card["sightings"]
    last, times = sightings[-1], pd.Series([row["started_at"] for row in sightings])
    share = formats.percent(median(row["excess_share"] for row in sightings), 0)
    nights = count_nights(times, last["started_at"].tzinfo)
    yield counted("alert.slow_card.headline", nights, lang, share=share)
    cause = wording.straggler_cause(last, lang)
    yield text("alert.slow_card.cause", lang, cause=cause, day=wording.run_day(last))
    for job in card["job_names"]:
        own = [row for row in sightings if row["job"] == job]
        days = list(dict.fromkeys(map(wording.run_day, own)))
        named = ["…"] * (len(days) > _NIGHTS_NAMED) + days[-_NIGHTS_NAMED:]
        values = {"job": job, "rank": own[-1]["rank"], "days": ", ".join(named)}
        yield text("alert.slow_card.in_job", lang, **values)
    yield text("alert.slow_card.advice.hardware", lang)


def _unidentified_card(_: str, row: Row, lang: Language) -> Iterator[str]:
    yield text("alert.unidentified_card.headline", lang, nights=row["nights"])
    yield text("alert.unidentified_card.last", lang, rank=row["rank"], day=wording.run_day(row))
    yield text("alert.unidentified_card.why", lang)
    yield text("alert.unidentified_card.advice", lang)


def _kernel_error(_: str, piece: Row, lang: Language) -> Iterator[str]:
    yield text("alert.kernel_error.headline", lang, kernel=piece["kernel"] or piece["evidence"])
    yield text("alert.sentence", lang, text=piece["wrong"].rstrip(".。"))
    day = wording.day(piece["modified_at"])
    yield text("alert.kernel_error.source", lang, evidence=piece["evidence"], day=day)
    yield text("alert.kernel_error.advice", lang)


def _broken_run(kind: str, run: Row, lang: Language) -> Iterator[str]:
    """It names every damaged or missing rank, and gives the remedy for each."""
    yield text(f"alert.{kind}.headline", lang, when=wording.run_name(run))
    advice = []
    for check, ranks, message in run.get("damage", ()):
        # Most health messages start with a long path. The usual ones are said more briefly.
        key = f"alert.damage.{check}"
        who = ranks and counted("alert.ranks", 1 if ranks.isdigit() else 2, lang, ranks=ranks)
        if who and f"{key}.what" in messages():
            yield text("alert.line", lang, subject=who, headline=text(f"{key}.what", lang))
            advice.append(text(f"{key}.advice", lang, ranks=who.lower()))
        else:
            yield text("alert.line", lang, subject=who, headline=message) if who else message
            advice.append(text("alert.damage.other", lang))
    if kind != "unusable_run" and run["ranks_read"] < run["usual_ranks"]:
        yield text("alert.rank_count", lang, **run)
    if kind == "awaiting_ranks":
        until = formats.moment(run["awaits_ranks_until"])
        yield text("alert.awaiting_ranks.advice", lang, until=until)
        return
    if not advice:
        yield run["first_error"]
        advice.append(text("alert.damage.other", lang))
    if run["count"] > 1:
        yield text("alert.in_a_row", lang, count=run["count"])
    if kind == "lost_ranks":
        advice.append(
            text("alert.lost_ranks.advice", lang, command=wording.accept_command(run["job"]))
        )
    yield text("history.between_sentences", lang).join(dict.fromkeys(advice))


def _no_step_time(_: str, run: Row, lang: Language) -> Iterator[str]:
    yield text("alert.no_step_time.headline", lang, when=wording.run_name(run))
    yield text("alert.no_step_time.effect", lang)
    yield text("alert.no_step_time.advice", lang)


def _new_baseline(_: str, run: Row, lang: Language) -> Iterator[str]:
    first, earlier = run["first"], run["earlier"]
    yield text("alert.new_baseline.headline", lang, when=wording.run_name(first))
    if first["changes"]:
        yield wording.changes_sentence(first, lang)
    if run["basis"] != earlier["basis"]:
        yield text(f"alert.new_baseline.basis.{run['basis']}", lang)
    elif run["value_us"] and earlier["value_us"]:
        name = text(f"history.metric.{run['basis']}", lang)
        change = _change(name, earlier["value_us"], run["value_us"], lang)
        days = {"before": wording.run_day(earlier), "after": wording.run_day(run)}
        yield text("alert.new_baseline.change", lang, change=change, **days)
    yield text("alert.new_baseline.advice", lang)


def _missing_capture(_: str, job: Row, lang: Language) -> Iterator[str]:
    last = formats.moment(job["last_at"]) if job["last_at"] else job["last_run"]
    yield text("alert.missing_capture.headline", lang, last=last)
    yield counted("alert.missing_capture.count", job["missed"], lang, hours=job["usual_gap_hours"])
    yield text("alert.missing_capture.advice", lang)


def _input_problem(kind: str, problem: Row, lang: Language) -> Iterator[str]:
    yield text(f"alert.{kind}.headline", lang, name=problem["name"])
    yield problem["cause"]
    if problem["count"] > 1:
        yield text("alert.more_like_it", lang, count=problem["count"] - 1)
    yield text(f"alert.{kind}.advice", lang)


_SENTENCES: dict[str, Callable[[str, Row, Language], Iterator[str]]] = {
    **dict.fromkeys(("regression", "suspect"), _slowdown),
    **dict.fromkeys(("unusable_run", "lost_rows", "lost_ranks", "awaiting_ranks"), _broken_run),
    **dict.fromkeys(
        ("host_regression", "link_regression", "memory_regression", "resource_suspect"),
        resources.regression_sentences,
    ),
    "slow_link": resources.slow_link_sentences,
    "slow_card": _slow_card,
    "unidentified_card": _unidentified_card,
    "kernel_error": _kernel_error,
    "no_step_time": _no_step_time,
    "new_baseline": _new_baseline,
    "missing_capture": _missing_capture,
}
"""Each gives the headline, the details, and the advice. Other kinds are of an `InputProblem`."""
