"""What all commands share: exit statuses, messages on stderr, and progress."""

import errno
import functools
import io
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec

from ascend_assets.core.errors import AscendAssetsError, UsageError, cause_of
from ascend_assets.core.resources import Language, text
from ascend_assets.core.safe_names import decoded_name, escape_controls

FAILED, WRONG_USAGE, GATE_TRIPPED = 1, 2, 3

LANG_VARIABLE = "ASCEND_ASSETS_LANG"

_SECONDS_BETWEEN_LOG_LINES = 5
# These arguments can be paths, or are passed to the operating system, so they must not be decoded.
_RAW_ARGUMENTS = ("application", "base", "new", "run", "variants")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

P = ParamSpec("P")


class _Terminal(io.TextIOWrapper):
    """Standard output on a terminal. It escapes the control characters in all that is written."""

    def write(self, text: str) -> int:
        super().write(escape_controls(text))
        return len(text)


def prepare_stdout() -> None:
    """Escape what the locale cannot encode and, on a terminal, control characters too."""
    if isinstance(sys.stdout, _Terminal) or not isinstance(sys.stdout, io.TextIOWrapper):
        return
    if sys.stdout.isatty():
        # The replaced stream still owns the descriptor.
        stream = io.BufferedWriter(io.FileIO(sys.stdout.fileno(), "w", closefd=False))
        sys.stdout = _Terminal(stream, sys.stdout.encoding, line_buffering=True)
    sys.stdout.reconfigure(errors="backslashreplace")


def decode_argument(argument: Any) -> Any:
    """Decode an argument that was typed on a GBK terminal, as file and job names are decoded."""
    if isinstance(argument, list):
        return list(map(decode_argument, argument))
    is_encoded = isinstance(argument, str) and not argument.isascii()
    return decoded_name(argument) if is_encoded else argument


def warn(text: str) -> None:
    print(escape_controls(text), file=sys.stderr)


def reporting_errors(command: Callable[P, None]) -> Callable[P, None]:
    """Wrap a command, so that an expected error prints one sentence and sets the exit status.

    The wrapper also decodes the arguments and prepares stdout.
    """

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        lang: Language = "zh" if (kwargs.get("lang") or os.getenv(LANG_VARIABLE)) == "zh" else "en"
        prepare_stdout()
        kwargs.update(
            {name: decode_argument(kwargs[name]) for name in kwargs.keys() - _RAW_ARGUMENTS}
        )
        try:
            command(*args, **kwargs)
        except OSError as error:
            # A full disk can hit any library's temporary file, or a redirected stdout.
            if error.errno not in _NO_ROOM:
                raise
            warn(text("error.no_room", lang, cause=cause_of(error)))
            sys.exit(FAILED)
        except AscendAssetsError as error:
            warn(error.message.render(lang))
            sys.exit(WRONG_USAGE if isinstance(error, UsageError) else FAILED)

    return run


def clock(seconds: float) -> str:
    """Such as 0:07 or 1:02:07."""
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def timing(elapsed: float, share_done: float, lang: Language) -> str:
    """The time so far, and an estimate of the rest that assumes the same pace."""
    if not 0 < share_done < 1:
        return text("progress.elapsed", lang, elapsed=clock(elapsed))
    left = elapsed * (1 - share_done) / share_done
    return text("progress.estimate", lang, elapsed=clock(elapsed), left=clock(left))


@contextmanager
def progress(label: str, lang: Language = "en") -> Iterator[Callable[[float], None]]:
    """Yield a function to call with the share done: a bar on a terminal, rare lines in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress, TimeElapsedColumn

        columns = *Progress.get_default_columns(), TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(label, total=1)
            yield lambda share: bar.update(task, completed=share)
        return

    started = last_line = time.monotonic()

    def log(share: float) -> None:
        nonlocal last_line
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
            last_line = time.monotonic()
            warn(f"{label}: {share:.0%} {timing(last_line - started, share, lang)}")

    yield log


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Install handlers, as a shell starts `command &` with SIGINT ignored. Respect `nohup`."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, signal.default_int_handler) for number in signals}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
