"""History's place in the store, and its notes: accepted baselines, the outbox, the last round."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ascend_assets.model.errors import InputError, cannot_read
from ascend_assets.store.folders import Store
from ascend_assets.store.notes import read_note, save_note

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
    save_note(store.path / "accepted.json", sorted(keys))


def read_outbox(store: Store) -> Outbox:
    file = store.path / "outbox.json"
    stored = _read(file, {})
    try:
        return Outbox(**stored | {"unsent": [Letter(**each) for each in stored.get("unsent", ())]})
    except TypeError:
        raise InputError("history.not_ours", file=str(file)) from None


def save_outbox(store: Store, outbox: Outbox) -> None:
    save_note(store.path / "outbox.json", outbox)


def read_last_round(store: Store) -> Round:
    """A damaged note only causes one more refresh."""
    return read_note(store.path / "history.json", lambda stored: Round(**stored)) or Round()


def save_last_round(store: Store, last: Round) -> None:
    save_note(store.path / "history.json", last)


def _read(file: Path, absent: Any) -> Any:
    """For a note that cannot be made again, so damage is an error."""
    try:
        stored = json.loads(file.read_bytes())
    except FileNotFoundError:
        return absent
    except (OSError, ValueError) as error:
        raise cannot_read(file, error) from None
    if not isinstance(stored, type(absent)):
        raise InputError("history.not_ours", file=str(file))
    return stored
