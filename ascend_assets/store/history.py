"""History's place in the store, and its notes: accepted baselines, the outbox, the last round."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ascend_assets.files import write_file
from ascend_assets.model.errors import InputError
from ascend_assets.store.folders import Store

HISTORY_LOCK = "history"


@dataclass
class Letter:
    """A notification that some targets have yet to get."""

    title: str
    body: str
    targets: list[str]
    """Hashes: the URLs themselves are secrets."""
    written_at: float


@dataclass
class Outbox:
    told: list[str] = field(default_factory=list)
    """The marks of the events for which a letter was written."""
    unsent: list[Letter] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    """Those that were configured at the last attempt."""


@dataclass(frozen=True)
class Round:
    """The last refresh through Dagster, with its checks and notifications."""

    state: str = ""
    """Of what it read; empty if it held its notifications back."""
    at: float = 0.0
    problems: list[str] = field(default_factory=list)
    unsent: bool = False


def history_folder(store: Store) -> Path:
    return store.results / "history"


def accepted_runs(store: Store) -> set[str]:
    return set(_read(store.path / "accepted.json", []))


def save_accepted_runs(store: Store, keys: set[str]) -> None:
    write_file(store.path / "accepted.json", json.dumps(sorted(keys), indent=1).encode())


def read_outbox(store: Store) -> Outbox:
    file = store.path / "outbox.json"
    stored = _read(file, {})
    try:
        return Outbox(**stored | {"unsent": [Letter(**each) for each in stored.get("unsent", ())]})
    except TypeError:
        raise InputError("history.not_ours", file=str(file)) from None


def save_outbox(store: Store, outbox: Outbox) -> None:
    write_file(store.path / "outbox.json", json.dumps(asdict(outbox), indent=1).encode())


def read_last_round(store: Store) -> Round:
    """A damaged note only causes one more refresh."""
    try:
        return Round(**_read(store.path / "history.json", {}))
    except (InputError, TypeError):
        return Round()


def save_last_round(store: Store, last: Round) -> None:
    write_file(store.path / "history.json", json.dumps(asdict(last), indent=1).encode())


def _read(file: Path, absent: Any) -> Any:
    try:
        stored = json.loads(file.read_bytes())
    except FileNotFoundError:
        return absent
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise InputError("error.cannot_read", file=str(file), cause=cause) from None
    if not isinstance(stored, type(absent)):
        raise InputError("history.not_ours", file=str(file))
    return stored
