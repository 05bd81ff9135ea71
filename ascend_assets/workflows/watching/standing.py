"""Where each run, and each piece of kernel evidence, stands: done, due or waiting, and why."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ascend_assets.files import can_open
from ascend_assets.model.message import Message
from ascend_assets.store.kernels import kernel_entries
from ascend_assets.store.marker import Marker, read_failure, read_marker
from ascend_assets.store.registry import Registry, RunEntry, open_registry
from ascend_assets.workflows.home import Home
from ascend_assets.workflows.making.recipes import Recipe, kernel_recipe, run_recipe

State = Literal["done", "unusable", "new", "changed", "unfinished", "failed", "outdated"]
NEEDS_WORK: tuple[State, ...] = ("new", "changed", "unfinished", "failed", "outdated")


@dataclass(frozen=True)
class Standing:
    key: str
    root: str
    job: str
    fingerprint: str
    started: float
    state: State
    reason: Message | None = None
    """What is wrong with it, if anything is."""
    waits: Message | None = None
    """Why it cannot be made now, although it needs to be."""
    evidence: Path | None = None
    """Where it lies, if it is a piece of kernel evidence and not a profiling run."""

    @property
    def due(self) -> bool:
        return self.state in NEEDS_WORK and self.waits is None


def standings(home: Home, grace_seconds: float = 0) -> list[Standing]:
    """The runs, then the kernel evidence; each newest first.

    For `grace_seconds`, a run also waits for ranks that may be on their way.
    """
    return [*_of_runs(home, grace_seconds), *_of_kernels(home)]


def _of_runs(home: Home, grace_seconds: float) -> Iterator[Standing]:
    with open_registry(home.store) as registry:
        runs, obstacles = registry.runs(), _Obstacles(registry)
    recipe = run_recipe(home.settings.options)
    for run in runs:
        state, reason = _state_in(home.store.run_folder(run.key), run.fingerprint, recipe)
        waits = obstacles.before(run, state, grace_seconds) if state in NEEDS_WORK else None
        yield Standing(
            run.key, run.root, run.job, run.fingerprint, run.started, state, reason, waits
        )


def _of_kernels(home: Home) -> Iterator[Standing]:
    recipe = kernel_recipe(home.settings.options)
    for piece in kernel_entries(home.store):
        state, reason = _state_in(home.store.kernel_folder(piece.key), piece.fingerprint, recipe)
        waits = None
        if state in NEEDS_WORK and not (piece.settled or piece.gone):
            waits = Message("operation.waits.evidence")
        identity = (piece.key, piece.root, piece.job, piece.fingerprint, piece.modified)
        yield Standing(*identity, state, reason, waits, evidence=Path(piece.path))


def _state_in(folder: Path, fingerprint: str, recipe: Recipe) -> tuple[State, Message | None]:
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
