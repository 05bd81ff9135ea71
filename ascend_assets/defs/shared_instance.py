"""The instance of a home whose Dagster storage may be shared with others.

Dagster's daemon takes everything in its storage for its own. It would launch the queued runs and
the backfills of other code locations, fail them, and delete the state of their schedules. So the
daemon of `up` sees only the unfinished work of its own code location.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg
import sqlalchemy
from dagster._core.instance.ref import InstanceRef
from dagster_shared.record import copy

HOME_TAG = "ascend_assets/home"
LOCATION_VARIABLE = "DAGSTER_ASCEND_ASSETS_LOCATION"
"""Set for the processes of `up`. Without it, this is Dagster's plain instance."""

_LOCATION = "ascend_assets"
_OWNER = "ascend_assets/location"
_LOCATION_TAG = "dagster/code_location"
# Short, as a kept connection fails once if the database has restarted.
_CONNECTION_SECONDS = 5
_NO_TIMEOUT = 0
_FINISHED = {dg.DagsterRunStatus[name] for name in ("SUCCESS", "FAILURE", "CANCELED")}


def claim_location(instance: dg.DagsterInstance, home_identity: str) -> str:
    """The first home gets the usual name. Dagster keeps the state of sensors by it."""
    storage = instance.daemon_cursor_storage
    if not (owner := storage.get_cursor_values({_OWNER}).get(_OWNER)):
        storage.set_cursor_values({_OWNER: (owner := home_identity)})
    return _LOCATION if owner == home_identity else f"{_LOCATION}_{home_identity}"


class SharedInstance(dg.DagsterInstance):
    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        # Otherwise Dagster logs in to the database for each query, and a run has over a thousand.
        self.optimize_for_webserver(
            statement_timeout=_NO_TIMEOUT, pool_recycle=_CONNECTION_SECONDS, max_overflow=-1
        )

    def dispose(self) -> None:
        """Dagster leaves the connections open, and each sensor tick has an instance of its own."""
        super().dispose()
        for storage in (self.run_storage, self.event_log_storage, self.schedule_storage):
            if isinstance(engine := getattr(storage, "_engine", None), sqlalchemy.Engine):
                engine.dispose()

    @classmethod
    def config_schema(cls) -> dict[str, Any]:
        return {}

    @staticmethod
    def config_defaults(base_dir: str) -> Mapping[str, Any]:
        return InstanceRef.config_defaults(base_dir)

    def get_runs(self, filters: Any = None, *args: Any, **keywords: Any) -> Sequence[Any]:
        return super().get_runs(_own_runs(filters), *args, **keywords)

    def get_run_records(self, filters: Any = None, *args: Any, **keywords: Any) -> Sequence[Any]:
        return super().get_run_records(_own_runs(filters), *args, **keywords)

    def add_backfill(self, partition_backfill: Any) -> None:
        if location := os.environ.get(LOCATION_VARIABLE):
            tags = {**partition_backfill.tags, _OWNER: location}
            partition_backfill = copy(partition_backfill, tags=tags)
        super().add_backfill(partition_backfill)

    def get_backfills(self, filters: Any = None, *args: Any, **keywords: Any) -> Sequence[Any]:
        backfills = super().get_backfills(filters, *args, **keywords)
        if not ((location := os.environ.get(LOCATION_VARIABLE)) and filters and filters.statuses):
            return backfills
        return [each for each in backfills if each.tags.get(_OWNER) == location]

    def all_instigator_state(self, *args: Any, **keywords: Any) -> Sequence[Any]:
        location = os.environ.get(LOCATION_VARIABLE)
        states = super().all_instigator_state(*args, **keywords)
        return [each for each in states if location in (None, each.origin.location_name)]


def _own_runs(filters: dg.RunsFilter | None) -> dg.RunsFilter | None:
    location = os.environ.get(LOCATION_VARIABLE)
    if not (location and filters and filters.statuses and _FINISHED.isdisjoint(filters.statuses)):
        return filters
    tags = filters.tags or {}
    # A query by the home's tag is ours, and must also find the runs of `backfill`.
    return filters if HOME_TAG in tags else copy(filters, tags={**tags, _LOCATION_TAG: location})
