"""Parse a report of npu-check: diagnostics behind nine `=`, then a trailer of `key=value` lines.

The wording changes between releases, so every field of a diagnostic is optional.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ascend_assets.kernel_tools.checker.read import log_text
from ascend_assets.kernel_tools.checker.read.log_text import LEVELS, Kinds, Line
from ascend_assets.kernel_tools.checker.report_types import Diagnostic, NpuCheckSummary, Report
from ascend_assets.kernel_tools.evidence.source_code import Location, own_location, parse_location

# Search, do not match: the application's last line may lack its line feed.
_PREFIX = re.compile(r"(?<!=)={9}(?:\s|$)")
_TOTAL = re.compile(r"ERROR SUMMARY: (\d{1,18}) error")
_TOOL_SUMMARY = re.compile(r"([A-Z]+CHECK)(?: SUMMARY)?: (.*)")
_COUNT = re.compile(r"\b(\d{1,18}) (error|warning)")
_FAULT_COUNT = re.compile(r"\b(\d{1,18}) (leak|deadlock|hazard|unused memory report)")
_TRAILER_LINE = re.compile(r"\btool=[a-z]+check .*\berrors=|\banalysis_complete=")
_TRAILER = "===== npu_check summary ====="
_PAIR = re.compile(r"(?<!\S)(\w+)=(\S*)")
_NOTICE = re.compile(r"(?:npu[_-]check: |(?=framework error: ))(.*)")
_NOTICES = {
    "truncated": "report truncated",
    "no_report": "result missing|handshake=missing|tool execution failed",
    "framework_error": "framework error",
}
_EXITED = re.compile(r"application exited .*exit=(\d{1,9})|child_exit=(\d{1,9})")
_SIGNALLED = re.compile(r"(?:application terminated by signal |child_exit=signal:)(\d{1,9})")
_BOOLEANS = ("true", "false")
_STATUS_KEYS = {"aclsan_unsubscribe", "dropped_messages", "analysis_complete", "report_truncated"}


def parse_npu_check(lines: Iterable[Line]) -> Report:
    parser = _Parser()
    for number, line in lines:
        parser.feed(number, line)
    diagnostics = tuple(_parse_diagnostic(*block) for block in parser.blocks)
    kernels = Counter(one.kernel for one in diagnostics if one.kernel)
    kernel = max(kernels, key=kernels.__getitem__, default=None)
    return Report("npu-check", parser.summary, diagnostics, tuple(parser.unknown), kernel)


@dataclass
class _Parser:
    summary: NpuCheckSummary = field(default_factory=NpuCheckSummary)
    blocks: list[tuple[int, list[str]]] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    _open_block: list[str] | None = None
    _in_trailer: bool = False

    def feed(self, number: int, line: str) -> None:
        if prefix := _PREFIX.search(line):
            self._report_line(number, line[prefix.end() :].rstrip())
        elif _TRAILER in line:
            self._start_summary(number)
            self.summary.trailers += 1
            self._in_trailer = True
        elif notice := _NOTICE.search(line):
            self._notice(notice[1].strip())
        elif "[CLI] outcome=" in line:
            self.summary.counters.append(dict(_PAIR.findall(line)))
            self._application_state(line)
        elif self._in_trailer and line.strip():
            self._trailer_line(line)
        elif _TRAILER_LINE.search(line):
            self.summary.has_leftovers = True

    def _report_line(self, number: int, text: str) -> None:
        bare = text.strip()
        if total := _TOTAL.match(bare):
            self._start_summary(number)
            self.summary.totals.append(int(total[1]))
        elif counts := _TOOL_SUMMARY.match(bare):
            self._start_summary(number)
            tool = counts[1].lower()
            for count, level in _COUNT.findall(counts[2]):
                self.summary.stated.append((tool, LEVELS[level.upper()], int(count)))
            for count, fault in _FAULT_COUNT.findall(counts[2]):
                self.summary.faults.append((tool, f"{fault}s", int(count)))
        elif _HEADLINE.match(bare):
            self._open_block = [text]
            self.blocks.append((number, self._open_block))
        elif not bare:
            return
        elif self._open_block is not None:
            self._open_block.append(text)
        else:
            self.unknown.append(bare)

    def _start_summary(self, number: int) -> None:
        self._open_block = None
        self.summary.first_summary_line = self.summary.first_summary_line or number

    def _notice(self, text: str) -> None:
        meaning = next((key for key, words in _NOTICES.items() if re.search(words, text)), None)
        if meaning:
            self.summary.notices.setdefault(meaning, text)
        elif not self._application_state(text):
            self.unknown.append(text)

    def _application_state(self, text: str) -> bool:
        if signalled := _SIGNALLED.search(text):
            self.summary.application_signal = int(signalled[1])
        elif exited := _EXITED.search(text):
            self.summary.application_exit = int(exited[1] or exited[2])
        return bool(signalled or exited)

    def _trailer_line(self, line: str) -> None:
        listed = _PAIR.findall(line)
        pairs: dict[str, str] = dict(listed)
        # A repeated key, or a key inside a value, means that a truncated line ran into another.
        if len(set(listed)) > len(pairs) or any("tool=" in value for value in pairs.values()):
            self.summary.has_leftovers = True
        if "tool" in pairs:
            self.summary.tools.append((pairs.pop("tool"), pairs))
        elif "status" in pairs:
            self._in_trailer = False
            if _is_whole_status(line, pairs):
                self.summary.statuses.append(pairs)
        elif pairs:
            self.summary.counters.append(pairs)
        else:
            self.unknown.append(line.strip())


def _is_whole_status(line: str, pairs: dict[str, str]) -> bool:
    """Whether the status line is complete. A truncated one may still end in a line feed."""
    flags = (pairs.get("analysis_complete"), pairs.get("report_truncated"))
    last_word = line.split()[-1]
    return (
        all(flag in _BOOLEANS for flag in flags)
        and bool(last_word.partition("=")[2])
        and (line.endswith("\n") or pairs.keys() >= _STATUS_KEYS)
    )


_HEADLINE = re.compile(r"(FATAL|ERROR|WARNING|INFO)(?::|(?=\[))\s*(?:\[(\w+)\])?\s*(.*)")

# Grouped by tool, as early releases do not name it. The first matching pattern wins.
_KINDS: Kinds = {
    "memcheck": {
        "api_error": r"^Program hit ",
        "double_free": r"^Malloc/Free error.*Double free",
        "invalid_free": r"^Malloc/Free error",
        "leak": r"^Leaked ",
        "out_of_bounds": r"(?s)^Invalid .* is out of bounds",
        "misaligned": r"(?s)^Invalid .* is misaligned",
        "use_after_free": r"(?s)^Invalid .* is used after free",
        "use_before_allocation": r"(?s)^Invalid .* is used before allocation",
        "invalid_access": r"^Invalid ",
    },
    "synccheck": {
        "duplicate_open": r"^Synchronization pairing mismatch: duplicate",
        "unmatched_close": r"^Synchronization pairing mismatch: (unmatched|WAIT_FLAG|RLS_BUF)",
        "unconsumed_open": r"^Synchronization pairing mismatch: (redundant|SET_FLAG|GET_BUF)",
        "pairing_mismatch": r"^Synchronization pairing mismatch",
        "deadlock": r"^Deadlock detected",
        "instruction_sequence": r"^Synchronization instruction sequence error",
        "barrier_within_core": r"(?s)^Barrier error.*\nby aicore",
        "barrier_between_cores": r"^Barrier error",
        "participant_mismatch": r"(?s)^Synchronization error.*\nscope ",
        "object_not_initialized": r"(?s)^Synchronization error.*\nprimitive ",
        "invalid_argument": r"^Synchronization error",
    },
    "initcheck": {
        "uninitialized_api_read": r"^Uninitialized .* read by ACL",
        "uninitialized_read": r"^Uninitialized ",
        "partly_uninitialized_read": r"^Partially uninitialized ",
        "uninitialized_register": r"^Register .* before initialization",
        "unused_memory": r"^Unused ",
    },
    "racecheck": {
        "race_raw": r"^RAW ",
        "race_war": r"^WAR ",
        "race_waw": r"^WAW ",
        "race_atomic": r"^ATOMIC_SEMANTIC ",
        "race": r"^Race reported",
    },
    "soccheck": {
        "soc_register_mismatch": r"^SOC register mismatch",
        "soc_cross_core_state": r"^SOC state error.*Cross-core state",
        "soc_illegal_transition": r"^SOC state error.*Illegal state transition",
        "soc_scope_violation": r"^SOC state error.*scope violation",
        "soc_state_not_restored": r"^SOC state error.*not restored",
        "soc_uninitialized_state": r"^SOC state error.*Uninitialized state",
        "soc_state": r"^SOC state error",
    },
}
_FIELDS = (
    r"^Invalid (?P<space>\w+) (?P<access>.+?) of size ",
    r"^(?:Partially u|U)ninitialized (?P<space>\w+) memory (?P<access>read)",
    r"(?:^Unused|memory space|^memory:) (?P<space>\w+)",
    r"^(?:current access:|Race reported between) (?P<access>.+?) (?:by aicore|access at)",
    r"(?:\bsize:?|^Leaked|\),) (?P<bytes>\d{1,18}) bytes",
    r"(?:^Address|^Access start:|bytes at|in allocation|overlap) \[?(?P<address>0x\w+)",
    r"\baicore \((?P<core>\d{1,9})\)",
    r"\btype \((?P<core_type>[^()]*)\)",
    r"\bblock \((?P<block>[^()]*)\)",
    r"\bthread \((?P<thread>[^()]*)\)",
    r"\bpipe \((?:PIPE_)?(?P<pipe>[^()]*)\)",
    r"\bin launch \((?P<launch>\d{1,18})\)",
    r"\bpc[ =](?P<pc>0x\w+)(?: in (?P<kernel>\S+))?",
    r"^at kernel exit for (?P<kernel>\S+)",
    r"^pair kind (?P<pair>.+)",
)
_OFFSET = re.compile(r"\+0x[0-9a-fA-F]+ in ")
_FRAME = re.compile(r"#\d+ ")

_Frame = tuple[Location | None, str]


def _parse_diagnostic(log_line: int, lines: list[str]) -> Diagnostic:
    """`lines` are a headline and its details, without the nine `=`."""
    bare = [line.strip() for line in lines]
    found = _HEADLINE.match(bare[0])
    assert found, "a diagnostic starts with its headline"
    level, tool, headline = found.groups()
    bare[0] = headline
    usual_tool, kind = log_text.tool_and_kind("\n".join(bare), _KINDS)
    stack = _device_stack(bare)
    fields = log_text.first_fields([line for line in bare if not _FRAME.match(line)], _FIELDS)
    if stack:
        fields.setdefault("kernel", stack[-1][1])
    frames = [*filter(None, map(_point, bare))][:1] + stack
    location = own_location(location for location, _ in frames)
    return Diagnostic(
        log_line=log_line,
        level=LEVELS[level],
        tool=tool.lower() if tool else usual_tool,
        kind=kind,
        headline=headline,
        text="\n".join(lines),
        location=location,
        function=next((function for place, function in frames if place == location), None),
        **fields,
    )


def _point(line: str) -> _Frame | None:
    """Parse `... at <function>+0x<offset> in <file>:<line>`. The function may contain spaces."""
    offset = _OFFSET.search(line)
    if offset is None or _FRAME.match(line):
        return None
    function = f" {line[: offset.start()]}".partition(" at ")[2]
    return parse_location(line[offset.end() :].partition(", pc=")[0]), function


def _device_stack(lines: list[str]) -> list[_Frame]:
    """The first stack on the device, innermost frame first."""
    heading = next((at for at, line in enumerate(lines) if line.endswith("Device Frames:")), None)
    stack: list[_Frame] = []
    for line in lines[heading + 1 :] if heading is not None else ():
        if not (number := _FRAME.match(line)):
            break
        function, _, place = line[number.end() :].partition(" in ")
        stack.append((parse_location(place), function))
    return stack
