"""The sensor that follows the roots, and the schedule that catches up every night."""

import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any
from zoneinfo import available_timezones

import dagster as dg
from dagster._core.definitions.unresolved_asset_job_definition import (
    UnresolvedAssetJobDefinition as AssetJob,
)

from ascend_assets.data import text, thresholds
from ascend_assets.defs.groups import GROUPS
from ascend_assets.defs.instance import EXECUTING, fail_orphans
from ascend_assets.defs.resources import RootsResource, StoreResource
from ascend_assets.model.settings import Settings
from ascend_assets.store.locks import locked
from ascend_assets.workflows.home import Home
from ascend_assets.workflows.serving.note import last_serving
from ascend_assets.workflows.watching.backlog import claimed
from ascend_assets.workflows.watching.standing import NEEDS_WORK, standings
from ascend_assets.workflows.watching.tasks import Task, run_task

_PARTITION_TAG = "dagster/partition"
_INPUT_TAG = "ascend_assets/input"
PRIORITY_TAG = "dagster/priority"
_SENSOR_TAG = "dagster/sensor_name"
_Status = dg.DagsterRunStatus
IN_HAND = (_Status.QUEUED, *EXECUTING)


def capture_sensor(settings: Settings, jobs: Sequence[AssetJob]) -> dg.SensorDefinition:
    @dg.sensor(
        jobs=jobs,
        description=text("operation.sensor", settings.lang),
        minimum_interval_seconds=settings.sensor_interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def new_captures(
        context: dg.SensorEvaluationContext, roots: RootsResource, store: StoreResource
    ) -> dg.SensorResult:
        home, instance = store.open(), context.instance
        fail_orphans(instance)
        news = (task for task in _wanted(home, roots, instance) if task.state != "outdated")
        ours = dg.RunsFilter(statuses=IN_HAND, tags={_SENSOR_TAG: context.sensor_name})
        room = thresholds("operation")["most_requests"] - instance.get_runs_count(ours)
        requests = list(islice(_first_tries(home, instance, news), max(room, 0)))
        if requests:
            return dg.SensorResult(requests)
        idle = "operation.idle" if home.roots() else "operation.no_roots"
        return dg.SensorResult(skip_reason=text(idle, settings.lang, home=home.path))

    return new_captures


def nightly_timing(settings: Settings) -> dict[str, Any]:
    """The keywords of a schedule that runs at the nightly time."""
    at = settings.nightly_time
    return {
        "cron_schedule": f"{at.minute} {at.hour} * * *",
        "execution_timezone": settings.time_zone.key if settings.time_zone else _local_zone(),
        "default_status": dg.DefaultScheduleStatus.RUNNING,
    }


def sync_partitions(
    home: Home, instance: dg.DagsterInstance, grace_seconds: float = 0
) -> list[Task]:
    """Make Dagster's partitions those that are registered, and give the task of each."""
    with locked(home.store.lock_file("partitions")):
        tasks = [run_task(standing) for standing in standings(home, grace_seconds)]
        for group in GROUPS:
            name = str(group.partitions.name)
            oldest_first = [str(task.key) for task in reversed(tasks) if task.job == group.job]
            known = set(instance.get_dynamic_partitions(name))
            if missing := [key for key in oldest_first if key not in known]:
                # In one go: a request from the sensor would add each key with a query of its own.
                instance.add_dynamic_partitions(name, missing)
            for key in known.difference(oldest_first):
                instance.delete_dynamic_partition(name, key)
    return tasks


def nightly_schedule(settings: Settings, job: AssetJob) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=f"nightly_{job.name}s",
        job=job,
        description=text("operation.nightly", settings.lang),
        **nightly_timing(settings),
    )
    def nightly(
        context: dg.ScheduleEvaluationContext, roots: RootsResource, store: StoreResource
    ) -> list[dg.RunRequest] | dg.SkipReason:
        home = store.open()
        home.store.sweep()
        tasks = [t for t in _wanted(home, roots, context.instance) if t.job == job.name]
        # Below the sensor's, so that a new capture does not queue behind years of old ones.
        requests = [
            dg.RunRequest(task.key, partition_key=task.key, tags={PRIORITY_TAG: "-1"})
            for task in tasks[: thresholds("operation")["most_nightly_requests"]]
        ]
        return requests or dg.SkipReason(text("operation.idle", settings.lang))

    return nightly


def _wanted(home: Home, roots: RootsResource, instance: dg.DagsterInstance) -> list[Task]:
    """What is due and in nobody's hands, newest first."""
    roots.survey(home)
    # Asked before the store is, so that a run which ends in between is not requested again.
    in_hand = instance.get_runs(dg.RunsFilter(statuses=IN_HAND))
    taken = {run.tags.get(_PARTITION_TAG) for run in in_hand} | claimed(home)
    tasks = sync_partitions(home, instance, roots.patience.grace_seconds)
    wanted = []
    for group in GROUPS:
        own = [task for task in tasks if task.job == group.job]
        # A new instance on an old store, as after a move to PostgreSQL, has seen none of its runs.
        seen = instance.get_materialized_partitions(dg.AssetKey(group.catalog.documents.name))
        wanted += [t for t in own if t.due or (t.state not in NEEDS_WORK and t.key not in seen)]
    return [task for task in wanted if task.key not in taken]


def _first_tries(
    home: Home, instance: dg.DagsterInstance, tasks: Iterable[Task]
) -> Iterator[dg.RunRequest]:
    """Leaves out the tasks that, since `up` began, were cancelled or have failed too often."""
    serving = last_serving(home)
    since = datetime.fromtimestamp(serving.since if serving else 0, UTC)
    for task in tasks:
        tags = {_INPUT_TAG: f"{task.key} {task.fingerprint}"}
        earlier = instance.get_run_records(dg.RunsFilter(job_name=task.job, tags=tags))
        ends = [r.dagster_run.status for r in earlier if r.create_timestamp >= since]
        failures = ends.count(_Status.FAILURE)
        if _Status.CANCELED not in ends and failures < thresholds("operation")["attempts"]:
            # Dagster never repeats a run key, even after a failure.
            run_key = f"{tags[_INPUT_TAG]} {len(earlier)}"
            yield dg.RunRequest(run_key, job_name=task.job, partition_key=task.key, tags=tags)


def _local_zone() -> str:
    named = os.environ.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime")
    zone = named.rpartition("zoneinfo/")[2]
    return zone if zone in available_timezones() else "UTC"
