"""The top of a run's report: the verdict, the step time, the trust level and the notices."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ascend_assets.core.messages import SEVERITIES
from ascend_assets.core.ranges import RANGES_NAMED, ranges_of, ranges_text
from ascend_assets.core.resources import Language, text
from ascend_assets.core.table import records
from ascend_assets.profiling.health.tables import CAPTURES, HEALTH
from ascend_assets.profiling.model.section import how_steps_were_found
from ascend_assets.profiling.model.tables import MODEL, PHASES
from ascend_assets.profiling.report.run_tables import RunTables
from ascend_assets.profiling.steps.tables import SHARES
from ascend_assets.profiling.structure.labels import SERVING_PHASES
from ascend_assets.render import formats
from ascend_assets.render.data_table import Row
from ascend_assets.render.labels import counted, label, verdict_label

_NOTICES_SHOWN = 3


@dataclass(frozen=True)
class Statement:
    """A short value, with the sentences that explain it."""

    value: str
    sentences: Sequence[str]
    tone: str = "neutral"


@dataclass(frozen=True)
class Notice:
    """One message of `health`, with all the ranks or captures that it applies to."""

    severity: str
    check: str
    message: str
    where: str
    ranks: tuple[int, ...]


def verdict(run: RunTables, lang: Language) -> Statement:
    triage = run.triage
    if triage is None:
        reason = "unusable" if run.overview["trust"] == "unusable" else "no_steps"
        return Statement(text("report.verdict.none", lang), [text(f"report.why.{reason}", lang)])
    shares = {name: formats.percent(triage[name]) for name in SHARES}
    named = (triage["headline"] or triage["verdict"]).split("_and_")
    sentences = [text(f"report.why.{name}", lang, **shares) for name in named]
    for other in sorted({row["verdict"] for row in run.rank_rows}.difference(named)):
        name = label("verdict", other, lang).text
        ranks = rank_list((row["rank"] for row in run.rank_rows if row["verdict"] == other), lang)
        sentences.append(text("report.why.other_ranks", lang, verdict=name, ranks=ranks))
    return Statement(verdict_label(triage, lang).text, sentences)


def step_time(run: RunTables, lang: Language) -> Statement | None:
    overview, model = run.overview, next(iter(records(run[MODEL].head(1))), None)
    found = how_steps_were_found(model, lang) if model else []
    if model and model["steps_from"] == "call_counts":
        kernels = text("report.step_time.kernels", lang, time=formats.duration(model["kernel_us"]))
        layers = [text("report.model.layers", lang, **model)] if model["layers"] else []
        return Statement(kernels, [*found, *layers])
    if overview["step_us"] is None:
        return None
    if overview["phase"] in SERVING_PHASES:
        phase = text(f"model.{overview['phase']}", lang).lower()
        notes = [counted("report.step_time.of_phase", overview["whole_steps"], lang, phase=phase)]
        others = run[PHASES][~run[PHASES]["in_mean"]].groupby("phase")["wall_us"].max().dropna()
        for name, time_us in others.items():
            phase, time = text(f"model.{name}", lang).lower(), formats.duration(time_us)
            notes.append(text("report.step_time.other_phase", lang, phase=phase, time=time))
    elif overview["has_step_ids"] or found:
        notes = [counted("report.step_time.whole", overview["whole_steps"], lang)]
    else:
        notes = [text("report.step_time.no_ids", lang)]
    slowest = [text("report.step_time.slowest", lang)] if len(run.rank_triage) > 1 else []
    return Statement(formats.duration(overview["step_us"]), [*notes, *slowest, *found])


def trust(run: RunTables, lang: Language) -> Statement | None:
    overview = run.overview
    if overview["trust"] is None:
        return None
    ranks = counted("report.count.ranks", run.job_size, lang)
    read = {run.job_size: "all", 0: "none"}.get(overview["ranks_read"], "some")
    sentences = [text(f"report.read.{read}", lang, **{**overview, "ranks": ranks})]
    counts = [
        counted(f"report.count.{name}", overview[name], lang)
        for name in ("errors", "warnings")
        if overview[name]
    ]
    if counts:
        sentences.append(text("report.between_sentences", lang).join(counts))
    badge = label("trust", overview["trust"], lang)
    return Statement(badge.text, sentences, badge.tone or "neutral")


def saving(finding: Row, run: RunTables, lang: Language) -> str:
    """A finding's predicted saving, as a phrase."""
    if finding["risk"]:
        return text(finding["risk"], lang)
    if not finding["saving_us"]:
        return text(
            f"report.saving.{'unknown' if finding['saving_us'] is None else 'nothing'}", lang
        )
    time, share = formats.duration(finding["saving_us"]), formats.percent(finding["saving_share"])
    key = "report.saving.bound" if run.replay["is_bound"] else "report.saving.exact"
    return text(key, lang, time=time, share=share)


def together(run: RunTables, lang: Language) -> str:
    """The step after the top findings' fixes. Empty unless they were the first to be applied."""
    top = run.top_findings
    are_first = (
        row["position"] == at and row["cumulative_saving_us"] for at, row in enumerate(top)
    )
    if len(top) < 2 or not all(are_first):
        return ""
    before_us = run.replay["measured_us"]
    after_us = before_us - top[-1]["cumulative_saving_us"]
    key = "report.saving.together_bound" if run.replay["is_bound"] else "report.saving.together"
    before, after = formats.duration(before_us), formats.duration(after_us)
    return text(key, lang, count=len(top), before=before, after=after)


def notices(run: RunTables, lang: Language) -> list[Notice]:
    """The run's health messages, most severe first, with duplicates merged."""
    rows_by_message: dict[tuple[str, str, str], list[Row]] = {}
    for row in records(run[HEALTH]):
        rows_by_message.setdefault((row["severity"], row["check"], row["message"]), []).append(row)
    alone = len(run[CAPTURES]) == 1 and run.job_size == 1
    merged = [
        Notice(*key, "" if alone else _where(rows, lang), _ranks(rows))
        for key, rows in rows_by_message.items()
    ]
    return sorted(merged, key=lambda notice: SEVERITIES.index(notice.severity))


def leading_notices(merged: Sequence[Notice], lang: Language) -> tuple[list[Notice], int]:
    """The few errors and warnings for the first screen, and how many are left out.

    If there are too many, show one per check, so that a fault on many ranks cannot hide another.
    """
    serious = [notice for notice in merged if notice.severity != "info"]
    if len(serious) <= _NOTICES_SHOWN:
        return serious, 0
    by_check: dict[tuple[str, str], list[Notice]] = {}
    for notice in serious:
        by_check.setdefault((notice.severity, notice.check), []).append(notice)
    shown = [_merged_notice(alike, lang) for alike in list(by_check.values())[:_NOTICES_SHOWN]]
    return shown, len(serious) - len(shown)


def rank_list(ranks: Iterable[int], lang: Language) -> str:
    """Such as `ranks 0-3, 7`, and a count when there are too many to name."""
    ranges = ranges_of(ranks)
    count = sum(map(len, ranges))
    listed = counted("report.ranks", count, lang, ranks=ranges_text(ranges[:RANGES_NAMED]))
    if len(ranges) > RANGES_NAMED:
        return text("report.in_all", lang, some=listed, count=count)
    return listed


def _merged_notice(alike: Sequence[Notice], lang: Language) -> Notice:
    first = alike[0]
    others = {rank for notice in alike for rank in notice.ranks} - set(first.ranks)
    if not others:
        return first
    likewise = text("report.likewise", lang, ranks=rank_list(others, lang))
    return replace(first, where="; ".join(filter(None, (first.where, likewise))))


def _ranks(rows: Sequence[Row]) -> tuple[int, ...]:
    return tuple(row["rank"] for row in rows if row["rank"] is not None)


def _where(rows: Sequence[Row], lang: Language) -> str:
    if len(rows) == 1 and _names_its_rank_or_capture(rows[0]):
        return ""
    ranks = _ranks(rows)
    places = [rank_list(ranks, lang)] if ranks else []
    unranked = (row["capture"] for row in rows if row["rank"] is None and row["capture"])
    captures = list(dict.fromkeys(unranked))
    if len(captures) > 1:
        captures = [text("report.in_all", lang, some=captures[0], count=len(captures))]
    return ", ".join(places + captures)


def _names_its_rank_or_capture(row: Row) -> bool:
    if row["rank"] is None:
        return (row["capture"] or "") in row["message"]
    return str(row["message"]).startswith(f"Rank {row['rank']} ")
