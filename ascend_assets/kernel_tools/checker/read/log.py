"""Detect which checker wrote a log, and read the log with its run record, if it has one."""

import hashlib
import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ascend_assets.core.errors import InputError
from ascend_assets.core.kernel_file_patterns import NPUCHK_SUFFIX
from ascend_assets.formats.encoding import encodable
from ascend_assets.formats.json_file import read_json
from ascend_assets.kernel_tools.checker.read.log_text import log_lines, plain_text
from ascend_assets.kernel_tools.checker.read.npu_check import parse_npu_check
from ascend_assets.kernel_tools.checker.read.npuchk import parse_npuchk
from ascend_assets.kernel_tools.checker.read.sanitizer import parse_sanitizer
from ascend_assets.kernel_tools.checker.report_types import (
    RECORD_SUFFIX,
    CheckLog,
    Program,
    Report,
    RunRecord,
)
from ascend_assets.kernel_tools.checker.secret_masking import masked_command
from ascend_assets.kernel_tools.evidence.evidence import Usage
from ascend_assets.kernel_tools.evidence.text_files import chunks

_HIGHEST_STATUS = 255
_RECORD = TypeAdapter(RunRecord)
_SIGNS: dict[Program, re.Pattern[str]] = {
    "npu-check": re.compile(
        r"={9} (?:FATAL|ERROR|WARNING|INFO):(?:\[[A-Z]+CHECK\]| Invalid | Synchronization )"
        r"|={9} ERROR SUMMARY: |= npu_check summary ="
        r"|npu_check: (?:result|report|handshake|tool|application|DIAGNOSTIC)|\[CLI\] outcome="
    ),
    "mssanitizer": re.compile(
        r"(?<!=)={6} (?:ERROR|WARNING): "
        r"(?:illegal |misaligned |uninitialized |LeakCheck|Potential "
        r"|Sync error|Missing DCCI|internal errors|out of bounds|Unused memory|Unpaired |Redundant)"
        r"|\[mssanitizer\] "
    ),
    "npuchk": re.compile(r"\[Executor\] \[STAT\] codes|\] \[RECV_INST\] "),
}
_LINE_MARKS = (b"====== ", b"[Error", b"[mssanitizer]", b"npu_check")
"""Every line that a parser keeps contains one of these."""
_ANY_SIGN = (*_LINE_MARKS, b"[CLI]", b"[Executor]", b"[RECV_INST]")
# A GPU checker ends its reports with the same summary line.
_OTHER_VENDOR = re.compile(r"={9} (?:COMPUTE-SANITIZER|CUDA-MEMCHECK)")


def program_in(text: str) -> Program | None:
    """The checker that wrote some of `text`."""
    if _OTHER_VENDOR.search(text):
        return None
    return next((program for program, sign in _SIGNS.items() if sign.search(text)), None)


def holds_report(path: Path) -> bool:
    """Whether a checker wrote anywhere in the file. Most text is ruled out without a regex."""
    marked = (chunk for chunk in chunks(path) if any(mark in chunk for mark in _ANY_SIGN))
    for text in (plain_text(chunk.decode()) for chunk in marked):
        if _OTHER_VENDOR.search(text):
            return False
        if program_in(text):
            return True
    return False


def _programs_in(path: Path) -> list[Program]:
    """The checkers that wrote into a file, in the order of their first lines."""
    programs = (program_in(line) for _, line in log_lines(path) if "=" in line or "[" in line)
    return list(dict.fromkeys(filter(None, programs)))


def record_path(log: Path) -> Path:
    return log.with_name(log.name + RECORD_SUFFIX)


def read_check_log(path: Path, name: str, usage: Usage | None = None) -> CheckLog:
    usage = usage or Usage()
    usage.add("log_bytes", path.stat().st_size, name)
    for chunk in chunks(path):
        usage.add("report_lines", sum(map(chunk.count, _LINE_MARKS)), name)
    programs = _programs_in(path)
    program: Program = programs[0] if programs else "npu-check"
    if path.name.endswith(NPUCHK_SUFFIX):
        program = "npuchk"
    others = tuple(other for other in programs if other != program)
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    log = CheckLog(name, _parse(path, program), sha256, other_programs=others)
    if not record_path(path).is_file():
        return log
    try:
        return replace(log, record=_read_record(record_path(path), name + RECORD_SUFFIX))
    except InputError as error:
        return replace(log, record_error=error.message)


def _parse(path: Path, program: Program) -> Report:
    if program == "npuchk":
        return parse_npuchk(log_lines(path), path.name)
    if program == "mssanitizer":
        return parse_sanitizer(log_lines(path))
    return parse_npu_check(log_lines(path))


def _read_record(path: Path, name: str) -> RunRecord:
    fields = read_json(path, name)
    try:
        if isinstance(fields, dict):
            # People write these by hand too.
            fields.setdefault("exit_status", fields.get("exit_code"))
            if isinstance(fields.get("command"), str):
                fields["command"] = shlex.split(fields["command"])
        record = _RECORD.validate_json(encodable(json.dumps(fields, ensure_ascii=False)))
        if not 0 <= (record.exit_status or 0) <= _HIGHEST_STATUS:
            raise ValueError(f"exit_status {record.exit_status}")
        return replace(
            record,
            command=masked_command(record.command, record.environment),
            tools=record.tools or _tools_asked_for(record.command),
        )
    except ValueError as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = " ".join([*map(str, first["loc"]), first["msg"]])
        raise InputError("kernel.error.run_record", file=name, cause=cause) from None


def _tools_asked_for(command: tuple[str, ...]) -> tuple[str, ...]:
    """The values of the checker's own `--tool` options, up to the application's name."""
    words = iter(command)
    if not any(Path(word).name == "npu-check" for word in words):
        return ()
    tools = []
    for word in words:
        if word == "--" or not word.startswith("-"):
            break
        option, _, value = word.partition("=")
        value = value or next(words, "")
        if option == "--tool":
            tools.append(value)
    return tuple(tools)
