"""The notes in a result's folder: what it was made from, and why the last attempt failed."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from ascend_assets.files import write_file
from ascend_assets.model.errors import WriteError
from ascend_assets.model.message import Message

_MARKER_FILE = ".made.json"
_FAILURE_FILE = ".failed.json"


@dataclass(frozen=True)
class Marker:
    """Written after a result's last file. While a refresh replaces files, `complete` is False."""

    job: str
    path: str
    """The deepest folder that holds, or held, all of its input."""
    fingerprint: str
    """Of the input."""
    versions: dict[str, int]
    options: dict[str, Any]
    made_at: float
    """Epoch seconds. It changes whenever the tables may have."""
    complete: bool = True
    usable: bool = True
    error: str | None = None
    """The first health error."""
    unread: list[str] = field(default_factory=list)
    """Files that could not be opened. The result is made again once one of them can."""
    filter: dict[str, Any] = field(default_factory=dict)
    """The one that was applied. It is an earlier one if a capture could not be read again."""


@dataclass(frozen=True)
class Failure:
    fingerprint: str
    message: Message


def read_marker(folder: Path) -> Marker | None:
    """None also for a damaged one: the result is then made again."""
    try:
        stored = json.loads((folder / _MARKER_FILE).read_bytes())
        return Marker(**{f.name: stored[f.name] for f in fields(Marker) if f.name in stored})
    except (OSError, ValueError, TypeError):
        return None


def write_marker(folder: Path, marker: Marker) -> None:
    write_file(folder / _MARKER_FILE, json.dumps(asdict(marker), indent=1).encode())
    if marker.complete:
        clear_failure(folder)


def read_failure(folder: Path) -> Failure | None:
    try:
        stored = json.loads((folder / _FAILURE_FILE).read_bytes())
        return Failure(stored["fingerprint"], Message(**stored["message"]))
    except (OSError, ValueError, TypeError, KeyError):
        return None


def write_failure(folder: Path, failure: Failure) -> None:
    # The failure may be a full disk. The result then stays due, and Dagster has the cause.
    with contextlib.suppress(WriteError):
        write_file(folder / _FAILURE_FILE, json.dumps(asdict(failure)).encode())


def clear_failure(folder: Path) -> None:
    (folder / _FAILURE_FILE).unlink(missing_ok=True)


@contextlib.contextmanager
def noting_a_kill(folder: Path, fingerprint: str) -> Iterator[None]:
    """A killed process cannot say so afterwards. It says so first, and later takes it back."""
    killed = Failure(fingerprint, Message("operation.killed"))
    write_failure(folder, killed)
    try:
        yield
    finally:
        if read_failure(folder) == killed:
            clear_failure(folder)
