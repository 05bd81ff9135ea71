"""What history found, in the sentences that pages, notifications and Dagster's check share."""

from dataclasses import dataclass
from datetime import datetime

from ascend_assets.data import Language, text
from ascend_assets.report import formats
from ascend_assets.report.data_table import Cell, Row
from ascend_assets.report.labels import counted

_NAME_LENGTH = 90
_DETAIL_LENGTH = 300
_TONES = {
    "ok": "good",
    "improved": "good",
    "fixed": "good",
    "suspect": "warning",
    "came_back": "warning",
    "confirmed": "error",
    "accepted": "info",
}


@dataclass(frozen=True)
class Event:
    label: str
    tone: str
    subject: str
    """The job or the card."""
    headline: str
    details: tuple[str, ...]


def status_label(status: str | None, lang: Language) -> Cell:
    """A `status` of `regressions` or an `outcome` of `slowdowns`, as a badge."""
    if status is None:
        return Cell(formats.UNKNOWN)
    return Cell(text(f"history.status.{status}", lang), tone=_TONES.get(status, "neutral"))


def day(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d}" if formats.known(time) else formats.UNKNOWN


def figure_name(row: Row, lang: Language) -> str:
    """The name of a row with the columns `metric`, `op_type` and `input_shapes`."""
    if row["metric"] not in ("operator", "shape"):
        return text(f"history.metric.{row['metric']}", lang)
    name = formats.plain(row["op_type"])
    shaped = f"{name} [{row['input_shapes']}]" if row["input_shapes"] else name
    return formats.shortened(shaped, _NAME_LENGTH)


def change(value_us: float, baseline_us: float | None) -> str:
    """Such as +12.0%. From no time at all there is no percentage."""
    if not baseline_us:
        return formats.UNKNOWN
    return formats.signed_percent(value_us / baseline_us - 1)


def change_in_run(figure: Row, run: Row) -> str | None:
    """Against the baseline. An unsound run shows no gain: it may lack the slow part."""
    value, baseline = figure["value_us"], figure["baseline_us"]
    return change(value, baseline) if baseline and (run["sound"] or value > baseline) else None


def slowdown_event(row: Row, lang: Language) -> Event:
    """A row of `slowdowns`."""
    values = {
        "figure": figure_name(row, lang),
        "since": day(row["began_at"]) if row["began_at"] else row["first_run"],
        "change": change(row["value_us"], row["baseline_us"]),
        "before": formats.duration(row["baseline_us"]),
        "after": formats.duration(row["value_us"]),
        "share": formats.percent(row["step_share"]),
        "changes": formats.shortened(row["changes"] or "", _DETAIL_LENGTH),
    }
    details = (
        text(f"history.event.size.{row['basis']}", lang, **values),
        text("history.event.changes" if row["changes"] else "history.event.same", lang, **values),
        outcome_sentence(row, lang),
    )
    kind = "slower" if row["baseline_us"] else "appeared"
    label = status_label(row["outcome"], lang)
    headline = text(f"history.event.{kind}", lang, **values)
    return Event(label.text, str(label.tone), row["job"], headline, details)


def outcome_sentence(row: Row, lang: Language) -> str:
    key = f"history.outcome.{row['outcome']}"
    ended = day(row["ended_at"]) if row["ended_at"] else row["ended_run"]
    if row["held_runs"]:
        return counted(key, row["held_runs"], lang, ended=ended)
    return text(key, lang, count=row["flagged_runs"], ended=ended)


def straggler_event(row: Row, lang: Language) -> Event:
    """A row of `repeat_stragglers`."""
    card = text("history.event.card", lang, host=row["host"], device=row["device"])
    share = formats.percent(row["excess_share"], 0)
    jobs = formats.shortened(row["jobs"], _DETAIL_LENGTH)
    return Event(
        text("history.label.straggler", lang),
        "warning",
        card,
        text("history.event.straggler", lang, nights=row["nights"], share=share),
        (text("history.event.straggler_jobs", lang, jobs=jobs, last=day(row["last_at"])),),
    )


def broken_event(run: Row, lang: Language) -> Event:
    """A row of `runs` that is unusable, or not sound."""
    kind = "unusable" if run["trust"] == "unusable" else "unsound"
    error = run["first_error"]
    return Event(
        text(f"history.label.{kind}", lang),
        "error" if kind == "unusable" else "warning",
        run["job"],
        text(f"history.event.{kind}", lang, when=run_name(run)),
        (formats.shortened(error, _DETAIL_LENGTH),) if error else (),
    )


def overdue_event(job: Row, lang: Language) -> Event:
    """A row of `jobs`. It does not say for how long, or the page would change every minute."""
    values = {"last": formats.moment(job["last_at"]), "hours": job["usual_gap_hours"]}
    return Event(
        text("history.label.overdue", lang),
        "warning",
        job["job"],
        text("history.event.overdue", lang),
        (text("history.event.rhythm", lang, **values),),
    )


def run_name(run: Row) -> str:
    return formats.moment(run["started_at"]) if run["started_at"] else str(run["run"])


def one_line(event: Event, lang: Language) -> str:
    line = text("history.event.line", lang, subject=event.subject, headline=event.headline)
    return formats.visible(" ".join(line.split()))
