"""Grades a checker's report by its origin, its completeness and its agreement with itself."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ascend_assets.model.kernel.checks import (
    CREDIBILITIES,
    CheckLog,
    Conclusion,
    Credibility,
    NpuCheckSummary,
    NpuchkSummary,
    Report,
    SanitizerSummary,
)
from ascend_assets.model.message import Message, Value

CHECKER_FAILED = 125
SIGNAL_BASE = 128

_LOSS_COUNTER = re.compile(
    r"dropped_|malformed_|failed_|skipped_|unconfirmed_|inexact_|pending_(?!opens)"
    r"|framework_errors$|aclsan_unsubscribe$|(?:report_)?truncated$"
)
_ACTIVITY_COUNTERS = ("device_operations", "synchronizations", "memory_events", "launches")
_PAIRING_COUNTERS = ("duplicate_opens", "unmatched_closes", "unconsumed_opens")
_ALARMING = re.compile(r"error|fatal|warn|fail", re.IGNORECASE)
_COUNT = re.compile(r"\d{1,18}", re.ASCII)
_LINE_SHOWN = 200


@dataclass(frozen=True)
class Reason:
    at_best: Credibility
    """The best grade that a report with this reason can have."""
    message: Message


@dataclass(frozen=True)
class Grade:
    credibility: Credibility
    conclusion: Conclusion
    reasons: tuple[Reason, ...]
    """The gravest first."""


def grade(log: CheckLog) -> Grade:
    """Only a reliable report passes. An exit status of 0 plays no part in it."""
    unfinished = list(_not_completed(log))
    content = unfinished or [*_content(log), *_unknown_lines(log.report)]
    if all(reason.at_best == "reliable" for reason in content):
        content.insert(0, _remark(f"whole_{log.report.program.replace('-', '_')}"))
    reasons = sorted([*content, *_origin(log)], key=lambda one: -CREDIBILITIES.index(one.at_best))
    credibility = reasons[0].at_best
    found = any(
        one.level != "info" and one.kind != "internal_error" for one in log.report.diagnostics
    )
    conclusion: Conclusion = "cannot_confirm"
    if unfinished:
        conclusion = "not_completed"
    elif found and credibility != "unreliable":
        conclusion = "issues_found"
    elif credibility == "reliable":
        conclusion = "no_issue_found"
    return Grade(credibility, conclusion, tuple(reasons))


def _remark(key: str, /, **values: Value) -> Reason:
    return Reason("reliable", Message(f"kernel.reason.{key}", values))


def _gap(key: str, /, **values: Value) -> Reason:
    """Something is missing: the findings stand, but a pass does not."""
    return Reason("partly_reliable", Message(f"kernel.reason.{key}", values))


def _fault(key: str, /, **values: Value) -> Reason:
    """Nothing in the report can be relied on."""
    return Reason("unreliable", Message(f"kernel.reason.{key}", values))


def _origin(log: CheckLog) -> Iterator[Reason]:
    record = log.record
    if log.record_error:
        yield Reason("partly_reliable", log.record_error)
    elif record is None or not record.command or record.exit_status is None:
        yield _remark("content_only")
    elif record.log_sha256 == log.sha256:
        yield _remark("recorded")
    elif record.log_sha256 is None:
        yield _remark("record_unverified")
    if record and record.log_sha256 not in (None, log.sha256):
        yield _fault("log_changed")


def _not_completed(log: CheckLog) -> Iterator[Reason]:
    """Why no report was delivered, if none was."""
    summary, record = log.report.summary, log.record
    if not isinstance(summary, NpuCheckSummary) or summary.statuses:
        return
    status = record.exit_status if record and record.exit_status else 0
    if record and record.stopped_by:
        yield _fault(f"stopped_by_{record.stopped_by}")
    elif "truncated" in summary.notices:
        return
    elif summary.application_signal or status > SIGNAL_BASE:
        yield _fault("killed", signal=summary.application_signal or status - SIGNAL_BASE)
    elif "no_report" in summary.notices:
        yield _fault("no_report_notice", notice=summary.notices["no_report"][:_LINE_SHOWN])
    elif not log.report.diagnostics and summary.first_summary_line is None:
        yield _fault("no_report")


def _content(log: CheckLog) -> Iterator[Reason]:
    match log.report.summary:
        case NpuCheckSummary() as summary:
            if _is_spliced(log.report, summary):
                yield _fault("spliced")
                return
            yield from _gaps(summary)
            yield from _contradictions(log.report, summary)
            yield from _against_the_run(log, summary)
        case SanitizerSummary() as summary:
            yield from _sanitizer(log.report, summary)
        case NpuchkSummary() as summary:
            yield from _npuchk(summary)


def _unknown_lines(report: Report) -> Iterator[Reason]:
    if alarming := next(filter(_ALARMING.search, report.unknown_lines), None):
        yield _gap("unknown_alarm", line=alarming[:_LINE_SHOWN])
    elif report.unknown_lines:
        yield _remark("unknown_lines", count=len(report.unknown_lines))


def _is_spliced(report: Report, summary: NpuCheckSummary) -> bool:
    """A report is written in one piece: diagnostics, one summary, one trailer."""
    tools = [tool for tool, _ in summary.tools]
    last = report.diagnostics[-1].log_line if report.diagnostics else 0
    return (
        max(summary.trailers, len(summary.totals)) > 1
        or len(tools) != len(set(tools))
        or last > (summary.first_summary_line or last)
    )


def _gaps(summary: NpuCheckSummary) -> Iterator[Reason]:
    for notice in summary.notices.values():
        yield _gap("notice", notice=notice[:_LINE_SHOWN])
    if not summary.statuses:
        yield _gap("no_status")
        return
    if not summary.totals or not summary.tools:
        yield _gap("no_summary")
    lines = [*(counters for _, counters in summary.tools), *summary.counters, *summary.statuses]
    pairs = dict.fromkeys(pair for line in lines for pair in line.items())
    unfinished = [
        f"{key}={value}"
        for key, value in pairs
        if (key == "status" and value != "complete")
        or (key == "analysis_complete" and value not in ("true", "1"))
        or (key, value) == ("outcome", "infra_failed")
    ]
    if unfinished:
        yield _gap("unfinished", markers=" ".join(unfinished))
    lost = [f"{k}={v}" for k, v in pairs if _LOSS_COUNTER.match(k) and v not in ("0", "false")]
    if lost:
        yield _gap("events_lost", markers=" ".join(lost))
    for tool, counters in summary.tools:
        if idle := [f"{key}=0" for key in _ACTIVITY_COUNTERS if counters.get(key) == "0"]:
            yield _gap("nothing_checked", tool=tool, markers=" ".join(idle))
        if not _COUNT.fullmatch(counters.get("errors", "")):
            yield _gap("no_count", tool=tool)


def _contradictions(report: Report, summary: NpuCheckSummary) -> Iterator[Reason]:
    printed = Counter((one.tool, one.level) for one in report.diagnostics)
    errors = sum(one.level == "error" for one in report.diagnostics)
    claims = [("ERROR SUMMARY", total, errors) for total in summary.totals]
    if not any(tool is None for tool, _ in printed):
        claims += [
            (f"{tool} {level}s", n, printed[tool, level]) for tool, level, n in summary.stated
        ]
        claims += [
            (f"tool={tool} {level}s", int(counters[f"{level}s"]), printed[tool, level])
            for tool, counters in summary.tools
            for level in ("error", "warning")
            if _COUNT.fullmatch(counters.get(f"{level}s", ""))
        ]
    # A report that says it was truncated may count more than it prints, but never fewer.
    truncated = "truncated" in summary.notices or any(
        status["report_truncated"] == "true" for status in summary.statuses
    )
    wrong = [
        claim for claim in claims if claim[1] < claim[2] or (claim[1] > claim[2] and not truncated)
    ]
    for where, stated, found in wrong[:1]:
        yield _fault("counts_disagree", where=where, stated=stated, found=found)
    if summary.statuses:
        yield from _trailer_contradictions(report, summary, errors)


def _trailer_contradictions(
    report: Report, summary: NpuCheckSummary, errors: int
) -> Iterator[Reason]:
    enabled = dict(summary.tools)
    for tool in sorted({one.tool for one in report.diagnostics if one.tool} - enabled.keys()):
        if enabled:
            yield _fault("tool_not_enabled", tool=tool)
    counters = enabled.get("synccheck", {})
    counts = [counters.get(key, "") for key in ("errors", "warnings", *_PAIRING_COUNTERS)]
    if all(map(_COUNT.fullmatch, counts)):
        reported, mismatches = sum(map(int, counts[:2])), sum(map(int, counts[2:]))
        if mismatches > reported:
            yield _fault("pairs_disagree", mismatches=mismatches, reported=reported)
    if not errors and any(line.get("has_errors") == "1" for line in summary.counters):
        yield _fault("counts_disagree", where="has_errors", stated=1, found=0)


def _against_the_run(log: CheckLog, summary: NpuCheckSummary) -> Iterator[Reason]:
    """Whether a delivered report fits the command, and how the run ended."""
    record = log.record
    if not summary.statuses:
        return
    status = record.exit_status if record else None
    if record and record.stopped_by:
        yield _gap("stopped_after_report")
    elif summary.application_signal or (status or 0) > SIGNAL_BASE:
        yield _gap("signal", signal=summary.application_signal or (status or 0) - SIGNAL_BASE)
    elif status == CHECKER_FAILED != summary.application_exit:
        yield _gap("checker_failed")
    if summary.application_exit and status == 0:
        yield _fault("exit_differs", logged=summary.application_exit, recorded=status)
    reported = sorted(tool for tool, _ in summary.tools)
    if record and record.tools and reported and sorted(set(record.tools)) != reported:
        yield _fault("tools_differ", asked=" ".join(record.tools), reported=" ".join(reported))


def _sanitizer(report: Report, summary: SanitizerSummary) -> Iterator[Reason]:
    if not summary.started and not summary.finished:
        yield _gap("no_frame")
    elif Counter(summary.started) != Counter(kernel for kernel, _, _ in summary.finished):
        yield _gap("frame_open", started=len(summary.started), finished=len(summary.finished))
    for notice in summary.unchecked[:1]:
        yield _gap("notice", notice=notice[:_LINE_SHOWN])
    if any(one.kind == "internal_error" for one in report.diagnostics):
        yield _gap("internal_errors")
    for kernel, clean, errors in summary.finished:
        if (clean and errors) or not (clean or report.diagnostics):
            yield _fault("verdict_disagrees", kernel=kernel, found=errors)
            return


def _npuchk(summary: NpuchkSummary) -> Iterator[Reason]:
    if not summary.ends_there:
        yield _gap("no_last_line")
    elif not any(summary.instructions):
        yield _gap("no_instructions")
