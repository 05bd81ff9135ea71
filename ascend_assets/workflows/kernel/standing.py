"""Where each piece of kernel evidence stands, in the same terms as a run."""

from pathlib import Path

from ascend_assets.model.message import Message
from ascend_assets.store.kernels import KernelEntry, kernel_entries
from ascend_assets.store.registry import RunEntry
from ascend_assets.workflows.home import Home
from ascend_assets.workflows.kernel.making import kernel_recipe
from ascend_assets.workflows.watching.standing import NEEDS_WORK, Standing, standings, state_in


def all_standings(home: Home, grace_seconds: float = 0) -> list[Standing]:
    """The runs, then the kernel evidence."""
    return [*standings(home, grace_seconds), *kernel_standings(home)]


def kernel_standings(home: Home) -> list[Standing]:
    """Newest first."""
    return [_standing(home, entry) for entry in kernel_entries(home.store)]


def _standing(home: Home, entry: KernelEntry) -> Standing:
    folder = home.store.kernel_folder(entry.key)
    state, reason = state_in(folder, entry.fingerprint, kernel_recipe(home))
    waits = None
    if state in NEEDS_WORK and not (entry.settled or entry.gone):
        waits = Message("operation.waits.member", {"capture": entry.name})
    run = RunEntry(entry.key, entry.root, entry.job, entry.fingerprint, entry.modified, entry.since)
    return Standing(run, state, reason, waits, evidence=Path(entry.path))
