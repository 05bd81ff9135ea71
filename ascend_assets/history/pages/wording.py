"""History's figures, dates, statuses and commands in words."""

import json
import shlex
from collections.abc import Iterable
from datetime import datetime

from ascend_assets.core.resources import Language, text
from ascend_assets.core.safe_names import escape_controls
from ascend_assets.render import formats
from ascend_assets.render.data_table import Cell, Row
from ascend_assets.render.labels import URGENCY, counted
from ascend_assets.store.mutes import Mute

_NAME_LENGTH = 90
_TONES = {
    "ok": "good",
    "improved": "good",
    "fixed": "good",
    "suspect": "warning",
    "came_back": "warning",
    "confirmed": "error",
    "accepted": "info",
}


def status_label(status: str | None, lang: Language) -> Cell:
    """A `status` of `regressions` or an `outcome` of `slowdowns`, as a badge."""
    if status is None:
        return Cell(formats.UNKNOWN)
    tone = _TONES.get(status, "neutral")
    return Cell(text(f"history.status.{status}", lang), URGENCY[tone], tone=tone)


def day(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d}" if formats.known(time) else formats.UNKNOWN


def figure_name(row: Row, lang: Language) -> str:
    """The name of a row with the columns `metric`, `op_type` and `input_shapes`."""
    if row["metric"] not in ("operator", "shape"):
        return text(f"history.metric.{row['metric']}", lang)
    return formats.shortened(shape_name(row), _NAME_LENGTH)


def shape_name(row: Row) -> str:
    name = formats.plain(row["op_type"])
    return f"{name} [{row['input_shapes']}]" if row["input_shapes"] else name


def card_name(row: Row, lang: Language) -> str:
    return text("alert.card", lang, **{key: formats.plain(row[key]) for key in ("host", "device")})


def arrow(before_us: float, after_us: float) -> str:
    return f"{formats.duration(before_us)} → {formats.duration(after_us)}"


def change_cell(before_us: float | None, after_us: float | None) -> Cell:
    if not (before_us and after_us):
        return Cell(formats.UNKNOWN)
    return Cell(
        change(after_us, before_us), after_us / before_us, detail=arrow(before_us, after_us)
    )


def change(value_us: float, baseline_us: float | None) -> str:
    """Such as +12.0%. From no time at all there is no percentage."""
    if not baseline_us:
        return formats.UNKNOWN
    return formats.signed_percent(value_us / baseline_us - 1)


def change_in_run(figure: Row, run: Row) -> str | None:
    """Against the baseline. An incomplete run shows no gain: it may lack the slow part."""
    value, baseline = figure["value_us"], figure["baseline_us"]
    return change(value, baseline) if baseline and (run["sound"] or value > baseline) else None


def outcome_sentence(row: Row, lang: Language) -> str:
    key = f"history.outcome.{row['outcome']}"
    ended = day(row["ended_at"]) if row["ended_at"] else row["ended_run"]
    if row["held_runs"]:
        return counted(key, row["held_runs"], lang, ended=ended)
    return text(key, lang, count=row["flagged_runs"], ended=ended)


def run_name(run: Row) -> str:
    return formats.moment(run["started_at"]) if run["started_at"] else str(run["run"])


def run_day(run: Row) -> str:
    return day(run["started_at"]) if run["started_at"] else str(run["run"])


def listed(phrases: Iterable[str], lang: Language) -> str:
    return text("history.separator", lang).join(phrases)


def run_labels(run: Row) -> dict[str, str]:
    labels: dict[str, str] = json.loads(run.get("labels") or "{}")
    return labels


def straggler_cause(row: Row, lang: Language) -> str:
    """Only a card that is slow in one operator is blamed on that operator."""
    key = f"history.slow_in.{row['cause'] or 'unknown'}"
    return text(key, lang, op_type=formats.plain(row["op_type"]))


def changes_sentence(run: Row, lang: Language) -> str:
    key = "alert.changes" if run["changes"] else "alert.no_changes"
    return text(key, lang, day=run_day(run), changes=run["changes"])


def one_line(words: str) -> str:
    return escape_controls(" ".join(words.split()))


def mute_sentence(mute: Mute, now: datetime, lang: Language) -> str:
    until = mute.until and formats.moment(formats.local_time(mute.until, now.tzinfo))
    key = "mute.shown.until" if until else "mute.shown.for_ever"
    return text(key, lang, until=until, reason=mute.reason, number=mute.number)


def accept_command(job: str) -> str:
    """After `--`, a name that starts with a dash is not taken for an option."""
    return f"ascend-assets accept {'-- ' * job.startswith('-')}{shlex.quote(job)}"


def mute_command(subject: str, what: str, kind: str, op_type: str | None) -> str:
    flags = [f"--{what}", kind, *(["--operator", op_type] if op_type else []), "--reason", "..."]
    words = [*flags, "--", subject] if subject.startswith("-") else [subject, *flags]
    return f"ascend-assets mute {shlex.join(words)}"
