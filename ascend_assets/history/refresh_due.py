"""Whether history needs a refresh. Finding that it does not opens no table."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import version

from ascend_assets.core.plugins import group_version
from ascend_assets.core.resources import resource_hash
from ascend_assets.core.safe_names import short_hash
from ascend_assets.history.alerts.alert import InputProblem
from ascend_assets.history.alerts.input_problems import input_problems
from ascend_assets.history.alerts.targets import alert_urls, url_hash
from ascend_assets.store.checksums import file_hash
from ascend_assets.store.folders import StoredResult
from ascend_assets.store.history_files import (
    accepted_runs,
    is_history_intact,
    read_refresh_state,
)
from ascend_assets.store.home import Home
from ascend_assets.store.mutes import MUTES_FILE
from ascend_assets.store.partition_status import PartitionStatus, partition_statuses

HISTORY_VERSION = 9
"""Raise it when a table or a page of history changes: they are then all made again."""


def code_version() -> str:
    """Changes with the code, the packaged thresholds and the plug-ins that history uses."""
    limits = resource_hash(["thresholds/history", "thresholds/work"])
    return repr((HISTORY_VERSION, version("ascend-assets"), limits, group_version("decoders")))


@dataclass(frozen=True)
class Snapshot:
    """What a refresh reads of a home, besides the runs' tables."""

    home: Home
    statuses: Sequence[PartitionStatus]
    problems: Sequence[InputProblem]
    stored: Sequence[StoredResult]

    @classmethod
    def of(cls, home: Home) -> "Snapshot":
        # In this order, a run that ends in between is listed twice, and never left out.
        every = [each for each in partition_statuses(home) if each.state != "ignored"]
        is_ignored = cache(lambda job: home.settings.for_job(job).ignore)
        stored = [run for run in home.store.complete_runs() if not is_ignored(run.manifest.job)]
        return cls(home, every, input_problems(home, every), stored)

    def without(self, keys: Collection[str]) -> "Snapshot":
        """As if these runs had been in the middle of a refresh."""
        statuses = [
            replace(each, state="unfinished") if each.key in keys else each
            for each in self.statuses
        ]
        stored = [run for run in self.stored if run.key not in keys]
        return Snapshot(self.home, statuses, input_problems(self.home, statuses), stored)

    @cached_property
    def state(self) -> str:
        """A hash of history's inputs and notification targets."""
        store, settings = self.home.store, self.home.settings
        state = (
            [(run.key, run.manifest.made_at) for run in self.stored],
            [(entry.key, entry.manifest.made_at) for entry in store.complete_kernels()],
            self.problems,
            sorted(accepted_runs(store)),
            [(url_hash(url), place) for url, place in alert_urls(settings)],
            file_hash(store.path / MUTES_FILE),
            (settings.options.time_zone, [rule.notify_urls is None for rule in settings.jobs]),
            (settings.lang, settings.late_ranks_seconds, settings.thresholds),
            [
                rule.model_dump(exclude={"notify_urls"}, exclude_unset=True)
                for rule in settings.jobs
            ],
            code_version(),
        )
        return short_hash(repr(state))


def is_due(home: Home, retry_seconds: float = 0, oldest_seconds: float = math.inf) -> bool:
    """A refresh that left a message unsent is repeated after `retry_seconds`."""
    snapshot, last, now = Snapshot.of(home), read_refresh_state(home.store), time.time()
    is_wrong = any(problem.kind != "in_progress" for problem in snapshot.problems)
    if not (home.store.results.is_dir() or is_wrong):
        return False  # An empty fleet page would hide the list of the first runs as they are made.
    return (
        now - last.at >= (retry_seconds if last.unsent else oldest_seconds)
        or now > (last.expires_at or math.inf)
        or last.state != snapshot.state
        or not is_history_intact(home.store)
    )
