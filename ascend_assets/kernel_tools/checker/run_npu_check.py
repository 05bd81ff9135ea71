"""Run the vendor's npu-check with a timeout, and store its log with a record of the run."""

import contextlib
import hashlib
import json
import math
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import IO, Literal

import psutil

from ascend_assets.core.arguments import PathName
from ascend_assets.core.errors import InputError, UsageError, cannot_write, cause_of
from ascend_assets.core.files import PARTIAL_SUFFIX, write_file
from ascend_assets.core.resources import thresholds
from ascend_assets.kernel_tools.checker.read.log import record_path
from ascend_assets.kernel_tools.checker.report_types import SIGNAL_BASE, TOOLS, RunRecord
from ascend_assets.kernel_tools.checker.secret_masking import masked_command

_POLL_SECONDS = 0.02
_PROGRAM = "npu-check"
_DEFAULT_TOOL = "memcheck"
# They select the card and the release. The rest of the environment may hold secrets.
_RECORDED_VARIABLES = ("ASCEND_RT_VISIBLE_DEVICES", "ASCEND_DEVICE_ID", "ASCEND_HOME_PATH")
_LONGEST_HELP = 65_536

_Stop = Literal["timeout", "interrupt"]


def run_npu_check(
    application: Sequence[PathName],
    folder: PathName,
    *,
    tools: Sequence[str] = (),
    operator: str | None = None,
    shape: str | None = None,
    timeout: float | None = None,
) -> Path:
    """Check `application`, which keeps its arguments, working directory and environment.

    Gives the raw log, a new file in `folder` with its record beside it, for `analyze_kernel`.
    """
    timeout = _settings()["timeout_seconds"] if timeout is None else timeout
    if not (timeout > 0 and math.isfinite(timeout)):
        raise UsageError("kernel.error.bad_timeout", value=timeout)
    if not application:
        raise UsageError("kernel.error.no_application")
    # A string is a sequence too, and each of its letters would become an argument.
    for name, words in {"application": application, "tools": tools}.items():
        if isinstance(words, str):
            raise UsageError("kernel.error.not_a_list", name=name, value=repr(words))
    program = shutil.which(_PROGRAM)
    if program is None:
        raise InputError("kernel.error.no_checker")
    help_text = _help_text(program)
    if unknown := set(tools) - {*TOOLS, *re.findall(r"\b[a-z]+check\b", help_text)}:
        raise UsageError("kernel.error.unknown_tool", tool=min(unknown))

    chosen = tuple(dict.fromkeys(tools)) or (_DEFAULT_TOOL,)
    flags = (word for tool in chosen for word in ("--tool", tool))
    command = (program, *flags, "--", *(os.fspath(word) for word in application))
    record = RunRecord(
        command=masked_command(command, os.environ),
        tools=chosen,
        operator=operator,
        shape=shape,
        working_directory=str(Path.cwd()),
        environment={name: os.environ[name] for name in _RECORDED_VARIABLES if name in os.environ},
        started_at=datetime.now(UTC).isoformat(timespec="seconds"),
        timeout_seconds=timeout,
        help=help_text,
    )
    try:
        return _run_and_store(command, record, timeout, Path(folder))
    except OSError as error:
        raise cannot_write(folder, error) from error


def _settings() -> dict[str, float]:
    return dict(thresholds("kernel")["npu_check"])


def _help_text(program: str) -> str:
    """The tool's help text. It identifies the release, since there is no version flag."""
    with tempfile.TemporaryFile() as output:
        timeout = _settings()["help_timeout_seconds"]
        # Leave stdin unread for the application.
        _, stopped_by = _run([program, "--help"], output, timeout, stdin=subprocess.DEVNULL)
        if stopped_by == "interrupt":
            raise KeyboardInterrupt
        output.seek(0)
        return output.read(_LONGEST_HELP).decode(errors="replace")


def _run_and_store(command: Sequence[str], record: RunRecord, timeout: float, folder: Path) -> Path:
    """Run the checker. The log is renamed last, so that it never appears without its record."""
    log, partial = _claim_log(folder)
    with partial.open("r+b") as output:
        status, stopped_by = _run(command, output, timeout)
        output.seek(0)
        checksum = hashlib.file_digest(output, "sha256").hexdigest()
    ended = replace(record, exit_status=status, stopped_by=stopped_by, log_sha256=checksum)
    text = json.dumps(asdict(ended), indent=2, ensure_ascii=False) + "\n"
    write_file(record_path(log), text.encode(errors="replace"))
    return partial.replace(log)


def _claim_log(folder: Path) -> tuple[Path, Path]:
    """Reserve an unused log name. Return it, and the temporary file to write first."""
    folder.mkdir(parents=True, exist_ok=True)
    stamp = f"{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count(1):
        log = folder / f"{_PROGRAM}-{stamp}{f'-{attempt}' if attempt > 1 else ''}.log"
        partial = log.with_name(log.name + PARTIAL_SUFFIX)
        with contextlib.suppress(FileExistsError):
            if not log.exists():
                partial.touch(exist_ok=False)
                break
    return log, partial


def _run(
    command: Sequence[str], output: IO[bytes], timeout: float, stdin: int | None = None
) -> tuple[int, _Stop | None]:
    """The exit status as a shell gives it, and why we stopped the command, if we did."""
    with _noting_signals() as signals:
        try:
            # In a session of its own, so that the application can be stopped with the checker.
            process = subprocess.Popen(
                command, stdin=stdin, stdout=output, stderr=output, start_new_session=True
            )
        except (OSError, ValueError) as error:
            cause = cause_of(error)
            raise InputError("kernel.error.cannot_start", program=command[0], cause=cause) from None
        deadline = time.monotonic() + timeout
        try:
            while process.poll() is None and not signals and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            stopped_by: _Stop | None = None
            if process.returncode is None:
                stopped_by = "interrupt" if signals else "timeout"
        finally:
            _end_session(process)
    status = process.wait()
    return SIGNAL_BASE - status if status < 0 else status, stopped_by


def _end_session(process: "subprocess.Popen[bytes]") -> None:
    """Stop whatever the command started, so that nothing holds the card or adds to the log."""
    asked = _started_by(process)
    _send(signal.SIGTERM, asked)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_settings()["grace_seconds"])
    _send(signal.SIGKILL, asked | _started_by(process))


def _started_by(process: "subprocess.Popen[bytes]") -> set[psutil.Process]:
    """The processes of its session, and their descendants, which may be in other groups."""
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == process.pid:
                found.add(member := psutil.Process(pid))
                found.update(member.children(recursive=True))
    return found


def _send(number: signal.Signals, processes: set[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Ctrl-C, SIGTERM and SIGHUP are only noted, so that the application is never left running."""
    received: list[int] = []
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                # Under nohup, SIGHUP must stay ignored.
                if (earlier := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                    signal.signal(number, lambda number, _: received.append(number))
                    restore.callback(signal.signal, number, earlier)
        yield received
