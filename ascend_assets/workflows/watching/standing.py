"""Where each registered run stands: done, due or waiting, and why."""

import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ascend_assets.model.message import Message
from ascend_assets.store.marker import Marker, read_failure, read_marker
from ascend_assets.store.registry import Registry, RunEntry, open_registry
from ascend_assets.workflows.home import Home
from ascend_assets.workflows.making.run import code_versions, noted_options
from ascend_assets.workflows.making.stored_digests import can_open

State = Literal["done", "unusable", "new", "changed", "unfinished", "failed", "outdated"]
Recipe = tuple[dict[str, int], dict[str, Any]]
"""The versions and the options of an up-to-date result."""

NEEDS_WORK: tuple[State, ...] = ("new", "changed", "unfinished", "failed", "outdated")


@dataclass(frozen=True)
class Standing:
    run: RunEntry
    state: State
    reason: Message | None = None
    """What is wrong with it, if anything is."""
    waits: Message | None = None
    """Why it cannot be made now, although it needs to be."""
    evidence: Path | None = None
    """Where it lies, if it is a piece of kernel evidence and not a profiling run."""

    @property
    def key(self) -> str:
        return self.run.key

    @property
    def due(self) -> bool:
        return self.state in NEEDS_WORK and self.waits is None


def standings(home: Home, grace_seconds: float = 0) -> list[Standing]:
    """Newest first. For `grace_seconds`, a run also waits for ranks that may be on their way."""
    with open_registry(home.store) as registry:
        runs, obstacles = registry.runs(), _Obstacles(registry)
    found = []
    for run in runs:
        state, reason = state_of(home, run)
        waits = obstacles.before(run, state, grace_seconds) if state in NEEDS_WORK else None
        found.append(Standing(run, state, reason, waits))
    return found


def state_of(home: Home, run: RunEntry) -> tuple[State, Message | None]:
    recipe = code_versions(), noted_options(home.settings.options)
    return state_in(home.store.run_folder(run.key), run.fingerprint, recipe)


def state_in(folder: Path, fingerprint: str, recipe: Recipe) -> tuple[State, Message | None]:
    marker = read_marker(folder)
    state = _state(marker, fingerprint, recipe)
    if state in NEEDS_WORK:
        failure = read_failure(folder)
        if failure and failure.fingerprint == fingerprint:
            return "failed", failure.message
        return state, None
    error = marker and marker.error
    return state, Message("operation.verbatim", {"text": error}) if error else None


def _state(marker: Marker | None, fingerprint: str, recipe: Recipe) -> State:
    if marker is None:
        return "new"
    if not marker.complete:
        return "unfinished"
    if marker.fingerprint != fingerprint or any(map(can_open, marker.unread)):
        return "changed"
    if (marker.versions, marker.options) != recipe:
        return "outdated"
    return "done" if marker.usable else "unusable"


class _Obstacles:
    """Unreachable roots, and files that have not settled."""

    def __init__(self, registry: Registry) -> None:
        self.unreachable = {root.name: root.path for root in registry.roots() if not root.reachable}
        self.changing: dict[str, str] = {}
        self.arriving: dict[tuple[str, str], list[str]] = defaultdict(list)
        for sighting in registry.unsettled():
            members = registry.captures(sighting.root, sighting=sighting.name)
            keys = {member.run for member in members if member.run}
            self.changing |= dict.fromkeys(keys, sighting.name)
            # A known folder counts too: it may be filling with a rank of the next night.
            self.arriving[sighting.root, _top_folder(sighting.name)].append(sighting.name)
        self.folders = (
            {key: _top_folder(name) for key, name in registry.one_member_each()}
            if self.arriving
            else {}
        )

    def before(self, run: RunEntry, state: State, grace_seconds: float) -> Message | None:
        if run.root in self.unreachable and state in ("new", "changed"):
            return Message("operation.waits.root", {"path": str(self.unreachable[run.root])})
        if run.key in self.changing:
            return Message("operation.waits.member", {"capture": self.changing[run.key]})
        arriving = self.arriving.get((run.root, self.folders.get(run.key, "")))
        if arriving and time.time() - run.changed < grace_seconds:
            return Message("operation.waits.siblings", {"count": len(arriving)})
        return None


def _top_folder(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""
