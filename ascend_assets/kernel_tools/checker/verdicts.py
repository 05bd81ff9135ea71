"""Grade a checker's report by its origin, completeness and consistency, and tabulate it."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

from ascend_assets.core.messages import Message, Value
from ascend_assets.core.options import Options
from ascend_assets.core.resources import Language, text
from ascend_assets.kernel_tools.checker.backtrace import (
    addr2line_command,
    backtrace_text,
    demangled_names,
)
from ascend_assets.kernel_tools.checker.report_types import (
    CHECKER_FAILED,
    CREDIBILITIES,
    TOOLS,
    CheckLog,
    Conclusion,
    Credibility,
    Level,
    NpuCheckSummary,
    NpuchkSummary,
    Report,
    RunRecord,
    SanitizerSummary,
)
from ascend_assets.kernel_tools.checker.tables import CHECK_DIAGNOSTICS, CHECK_VERDICTS
from ascend_assets.kernel_tools.evidence.parsed import Rows, table_of
from ascend_assets.kernel_tools.evidence.source_code import SourceText, source_columns


@table_of(CHECK_DIAGNOSTICS, CheckLog)
def check_diagnostics(log: CheckLog, source_text: SourceText) -> Rows:
    names = demangled_names(log.report.diagnostics)
    for one in log.report.diagnostics:
        yield {
            "log": log.file,
            **vars(one),
            **source_columns(one.location, source_text),
            "backtrace": backtrace_text(one.frames, names),
            "addr2line": addr2line_command(one),
        }


@table_of(CHECK_VERDICTS, CheckLog)
def check_verdicts(log: CheckLog, options: Options) -> Rows:
    graded, record = grade(log), log.record or RunRecord()
    levels = Counter(one.level for one in log.report.diagnostics)
    tools = _tools(log)
    yield {
        "log": log.file,
        "program": log.report.program,
        "credibility": graded.credibility,
        "conclusion": graded.conclusion,
        "reasons": "\n".join(reason.message.render(options.lang) for reason in graded.reasons),
        "errors": levels["error"],
        "warnings": levels["warning"],
        "application": _application(log),
        "exit_status": record.exit_status,
        "operator": record.operator or log.report.kernel,
        "shape": record.shape,
        "command": shlex.join(record.command) or None,
        "working_directory": record.working_directory,
        "tools": " ".join(tools) or None,
        "scope": _scope(log, tools, options.lang),
        "unknown_lines": "\n".join(log.report.unknown_lines) or None,
    }


def _tools(log: CheckLog) -> list[str]:
    """The checks that the log says were on, else those that the command asked for."""
    match log.report.summary:
        case NpuCheckSummary(tools=[_, *_] as lines):
            return list(dict.fromkeys(tool for tool, _ in lines))
        case SanitizerSummary(tools=tools):
            return list(dict.fromkeys(tools))
    return list(log.record.tools) if log.record else []


def _scope(log: CheckLog, tools: list[str], lang: Language) -> str:
    """What the checks cover, and what they cannot."""
    keys = [log.report.program.replace("-", "_")]
    if log.report.program == "npu-check":
        enabled = [tool if tool in TOOLS[:2] else "later_tool" for tool in tools]
        left_out = [f"without_{tool}" for tool in TOOLS[:2] if tool not in tools]
        keys = [*([*dict.fromkeys(enabled), *left_out] if tools else ["unknown_tools"]), *keys]
    return "\n".join(text(f"kernel.scope.{key}", lang) for key in keys)


def _application(log: CheckLog) -> str | None:
    """How the application ended. This does not affect the check's conclusion."""
    summary, record = log.report.summary, log.record or RunRecord()
    status = record.exit_status
    if record.stopped_by:
        return "stopped"
    if log.signal:
        return "killed"
    if isinstance(summary, NpuCheckSummary):
        if summary.application_exit is not None:
            return "failed" if summary.application_exit else "succeeded"
        if summary.first_summary_line is None:
            return None  # The status may be the checker's own.
    if status is None or status == CHECKER_FAILED:
        return None
    return "failed" if status else "succeeded"


_LINE_SHOWN = 200
"""How much of a log's line a reason quotes."""


@dataclass(frozen=True)
class Reason:
    at_best: Credibility
    """The best grade that a report with this reason can have."""
    message: Message


def _reason(at_best: Credibility, key: str, /, **values: Value) -> Reason:
    return Reason(at_best, Message(f"kernel.reason.{key}", values))


remark = partial(_reason, "reliable")
gap = partial(_reason, "partly_reliable")
"""Something is missing. Reported issues are valid, but a pass is not."""
fault = partial(_reason, "unreliable")
"""Nothing in the report can be relied on."""

_ALARMING = re.compile(
    r"error|fatal|critical|warn|fail|abort|crash|time.?out|timed out|exception|abnormal"
    r"|invalid|illegal|mismatch|out of bounds|leak|hazard|\brace\b|deadlock"
    r"|\blost\b|dropped|skip|ignored|truncat|incomplete|unsupported|disabled|unable|cannot|\bnot\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Grade:
    credibility: Credibility
    conclusion: Conclusion
    reasons: tuple[Reason, ...]
    """Most severe first."""


def grade(log: CheckLog) -> Grade:
    """Grade the report. Only a reliable one can pass, whatever the exit status."""
    unfinished = list(_why_not_completed(log))
    content = unfinished or [*_content(log), *_unknown_lines(log.report)]
    if all(reason.at_best == "reliable" for reason in content):
        content.insert(0, remark(f"whole_{log.report.program.replace('-', '_')}"))
    reasons = sorted([*content, *_origin(log)], key=lambda one: -CREDIBILITIES.index(one.at_best))
    credibility = reasons[0].at_best
    issues = (one for one in log.report.diagnostics if one.kind != "internal_error")
    found = any(one.level != "info" for one in issues)
    conclusion: Conclusion = "cannot_confirm"
    if unfinished:
        conclusion = "not_completed"
    elif found and credibility != "unreliable":
        conclusion = "issues_found"
    elif credibility == "reliable":
        conclusion = "no_issue_found"
    return Grade(credibility, conclusion, tuple(reasons))


def _origin(log: CheckLog) -> Iterator[Reason]:
    record = log.record
    if log.record_error:
        yield Reason("partly_reliable", log.record_error)
    elif record is None or not record.command or record.exit_status is None:
        yield remark("content_only")
    elif record.log_sha256 == log.sha256:
        yield remark("recorded")
    elif record.log_sha256 is None:
        yield remark("record_unverified")
    if record and record.log_sha256 not in (None, log.sha256):
        yield fault("log_changed")


def _content(log: CheckLog) -> Iterator[Reason]:
    if log.other_programs:
        yield fault("other_programs", read=log.report.program, others=" ".join(log.other_programs))
        return
    if log.record and log.record.stopped_by:
        yield gap("stopped_after_report")
    elif log.signal:
        yield gap("signal", signal=log.signal)
    match log.report.summary:
        case NpuCheckSummary() as summary:
            yield from _npu_check(log, summary)
        case SanitizerSummary() as summary:
            yield from _sanitizer(log.report, summary)
        case NpuchkSummary() as summary:
            yield from _npuchk(summary)


def _unknown_lines(report: Report) -> Iterator[Reason]:
    # Lines after an INFO are parsed as its detail, so search those for alarming words too.
    infos = (one.text.splitlines() for one in report.diagnostics if one.level == "info")
    if alarming := next(filter(_ALARMING.search, chain(report.unknown_lines, *infos)), None):
        yield gap("unknown_alarm", line=alarming[:_LINE_SHOWN])
    elif report.unknown_lines:
        yield remark("unknown_lines", count=len(report.unknown_lines))


def _sanitizer(report: Report, summary: SanitizerSummary) -> Iterator[Reason]:
    if not summary.started and not summary.finished:
        yield gap("no_frame")
    elif Counter(summary.started) != Counter(kernel for kernel, _, _ in summary.finished):
        yield gap("frame_open", started=len(summary.started), finished=len(summary.finished))
    for notice in summary.unchecked[:1]:
        yield gap("notice", notice=notice[:_LINE_SHOWN])
    if any(one.kind == "internal_error" for one in report.diagnostics):
        yield gap("internal_errors")
    found = any(one.level != "info" for one in report.diagnostics)
    for kernel, clean, errors in summary.finished:
        if (clean and errors) or not (clean or found):
            yield fault("verdict_disagrees", kernel=kernel, found=errors)
            return


def _npuchk(summary: NpuchkSummary) -> Iterator[Reason]:
    if not summary.ends_there:
        yield gap("no_last_line")
    elif not any(summary.instructions):
        yield gap("no_instructions")


_LOSS_COUNTER = re.compile(
    r"dropped_|malformed_|failed_|skipped_|unconfirmed_|inexact_|pending_(?!opens)"
    r"|framework_errors$|aclsan_unsubscribe$|(?:report_)?truncated$"
)
_ACTIVITY_COUNTERS = ("device_operations", "synchronizations", "memory_events", "launches")
_PAIRING_COUNTERS = ("duplicate_opens", "unmatched_closes", "unconsumed_opens")
_LEVELS: dict[str, Level] = {"errors": "error", "warnings": "warning"}
_RACE_COUNTERS = ("raw", "war", "waw", "atomic_semantic")
_COUNT = re.compile(r"\d{1,18}", re.ASCII)


def _why_not_completed(log: CheckLog) -> Iterator[Reason]:
    """Why npu-check delivered no report, if it did not."""
    summary, record = log.report.summary, log.record
    if not isinstance(summary, NpuCheckSummary) or summary.statuses:
        return
    if record and record.stopped_by:
        yield fault(f"stopped_by_{record.stopped_by}")
    elif "truncated" in summary.notices:
        return
    elif log.signal:
        yield fault("killed", signal=log.signal)
    elif "no_report" in summary.notices:
        yield fault("no_report_notice", notice=summary.notices["no_report"][:_LINE_SHOWN])
    elif not log.report.diagnostics and summary.first_summary_line is None:
        yield fault("no_report")


def _npu_check(log: CheckLog, summary: NpuCheckSummary) -> Iterator[Reason]:
    """The problems of a report that npu-check delivered."""
    if _is_spliced(log.report, summary):
        yield fault("spliced")
        return
    yield from _gaps(summary)
    yield from _contradictions(log.report, summary)
    yield from _against_the_run(log, summary)


def _is_spliced(report: Report, summary: NpuCheckSummary) -> bool:
    """Whether the log mixes several reports. One has diagnostics, a summary, then a trailer."""
    tools = [tool for tool, _ in summary.tools]
    last = report.diagnostics[-1].log_line if report.diagnostics else 0
    return (
        max(summary.trailers, len(summary.totals)) > 1
        or summary.has_leftovers
        or len(tools) != len(set(tools))
        or last > (summary.first_summary_line or last)
    )


def _gaps(summary: NpuCheckSummary) -> Iterator[Reason]:
    for notice in summary.notices.values():
        yield gap("notice", notice=notice[:_LINE_SHOWN])
    if not summary.statuses:
        yield gap("no_status")
        return
    if not summary.totals or not summary.tools:
        yield gap("no_summary")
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
        yield gap("unfinished", markers=" ".join(unfinished))
    lost = [f"{k}={v}" for k, v in pairs if _LOSS_COUNTER.match(k) and v not in ("0", "false")]
    if lost:
        yield gap("events_lost", markers=" ".join(lost))
    for tool, counters in summary.tools:
        if idle := [f"{key}=0" for key in _ACTIVITY_COUNTERS if counters.get(key) == "0"]:
            yield gap("nothing_checked", tool=tool, markers=" ".join(idle))
        if not _COUNT.fullmatch(counters.get("errors", "")):
            yield gap("no_count", tool=tool)
        elif counters["errors"] == "0" and counters.get("pending_opens", "0") != "0":
            yield gap("events_lost", markers=f"pending_opens={counters['pending_opens']}")


def _contradictions(report: Report, summary: NpuCheckSummary) -> Iterator[Reason]:
    # A report that says it was truncated may count more than it prints, but never fewer.
    truncated = "truncated" in summary.notices or any(
        status["report_truncated"] == "true" for status in summary.statuses
    )
    for where, stated, least, most in _claims(report, summary):
        if stated < least or (stated > most and not truncated):
            yield fault("counts_disagree", where=where, stated=stated, found=least)
            break
    if summary.statuses:
        yield from _trailer_contradictions(report, summary)


def _claims(report: Report, summary: NpuCheckSummary) -> Iterator[tuple[str, int, int, int]]:
    """Each count that the report states, with the range that its diagnostics allow."""
    printed = Counter((one.tool, one.level) for one in report.diagnostics)
    errors = sum(one.level == "error" for one in report.diagnostics)
    yield from (("ERROR SUMMARY", total, errors, errors) for total in summary.totals)
    stated, faults = list(summary.stated), list(summary.faults)
    for tool, counters in summary.tools:
        counts = {key: int(value) for key, value in counters.items() if _COUNT.fullmatch(value)}
        stated += [(tool, level, counts[key]) for key, level in _LEVELS.items() if key in counts]
        faults += [(tool, key, counts[key]) for key in _RACE_COUNTERS if key in counts]
    for tool, level, count in stated:
        # A diagnostic that names no tool may be any tool's.
        own = printed[tool, level]
        yield f"{tool} {level}s", count, own, own + printed[None, level]
    for tool, kind, count in faults:
        if not any(author in (tool, None) for author, _ in printed):
            yield f"{tool} {kind}", count, 0, 0


def _trailer_contradictions(report: Report, summary: NpuCheckSummary) -> Iterator[Reason]:
    enabled = dict(summary.tools)
    for tool in sorted({one.tool for one in report.diagnostics if one.tool} - enabled.keys()):
        if enabled:
            yield fault("tool_not_enabled", tool=tool)
    counters = enabled.get("synccheck", {})
    counts = [counters.get(key, "") for key in ("errors", "warnings", *_PAIRING_COUNTERS)]
    if all(map(_COUNT.fullmatch, counts)):
        reported, mismatches = sum(map(int, counts[:2])), sum(map(int, counts[2:]))
        if mismatches > reported:
            yield fault("pairs_disagree", mismatches=mismatches, reported=reported)
    errors = any(one.level == "error" for one in report.diagnostics)
    if not errors and any(line.get("has_errors") == "1" for line in summary.counters):
        yield fault("counts_disagree", where="has_errors", stated=1, found=0)


def _against_the_run(log: CheckLog, summary: NpuCheckSummary) -> Iterator[Reason]:
    """Whether a delivered report fits the command, and how the run ended."""
    record = log.record
    if not summary.statuses:
        return
    status = record.exit_status if record else None
    if status == CHECKER_FAILED != summary.application_exit:
        yield gap("checker_failed")
    if summary.application_exit and status == 0:
        yield fault("exit_differs", logged=summary.application_exit, recorded=status)
    reported = sorted(tool for tool, _ in summary.tools)
    if record and record.tools and reported and sorted(set(record.tools)) != reported:
        yield fault("tools_differ", asked=" ".join(record.tools), reported=" ".join(reported))
