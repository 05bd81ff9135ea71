"""The sensor that follows the roots, and the schedule that catches up every night."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import cache
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import dagster as dg

from ascend_assets.core.errors import UsageError
from ascend_assets.core.resources import text, thresholds
from ascend_assets.defs.instance import active_runs, fail_orphans, is_own_instance
from ascend_assets.defs.names import PARTITION_TAG, PARTITIONED_JOBS, PRIORITY_TAG, Deployment
from ascend_assets.defs.partitions import sync_partitions
from ascend_assets.service.ingest.backlog import claimed, is_backfilling
from ascend_assets.service.ingest.scan_roots import scan_roots
from ascend_assets.service.ingest.settle_policy import SettlePolicy
from ascend_assets.service.ingest.tasks import Task, link_tasks, run_task
from ascend_assets.store.history_files import last_scan_time, record_scan_time
from ascend_assets.store.home import Home
from ascend_assets.store.partition_status import NEEDS_WORK
from ascend_assets.store.registry import open_registry
from ascend_assets.store.server_state import last_server_state, record_team_daemon
from ascend_assets.store.settings import Settings

_INPUT_TAG = "ascend_assets/input"
_SENSOR_TAG = "dagster/sensor_name"
_USUAL_ZONES = ("UTC", "Asia/Shanghai")
_ANALYSED = ("done", "unusable")
_Status = dg.DagsterRunStatus
_zone_names = cache(available_timezones)  # It opens every zone's file.


def capture_sensor(deployment: Deployment, jobs: Sequence[Any]) -> dg.SensorDefinition:
    @dg.sensor(
        name=deployment.name("new_captures"),
        jobs=jobs,
        description=text("operation.sensor", deployment.lang),
        minimum_interval_seconds=deployment.home.settings.sensor_interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def new_captures(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        current, instance = deployment.reopened(), context.instance
        fail_orphans(current.home, instance)
        period = thresholds("operation")["full_scan_seconds"]
        is_recent = time.time() // period == last_scan_time(current.home.store) // period
        tasks, pending = _pending_tasks(current, instance, skip_old=is_recent)
        if not is_own_instance(current.home, instance):
            record_team_daemon(current.home)
        news = (task for task in pending if task.state != "outdated")
        sensors = (run.tags.get(_SENSOR_TAG) for run in active_runs(current.home, instance))
        room = thresholds("operation")["most_requests"] - Counter(sensors)[context.sensor_name]
        requests = list(islice(_first_tries(current, instance, news), max(room, 0)))
        if requests:
            return dg.SensorResult(requests)
        return dg.SensorResult(skip_reason=_skip_reason(current.home, tasks))

    return new_captures


def nightly_timing(settings: Settings) -> dict[str, Any]:
    """The keywords of a schedule that runs at the nightly time."""
    at = datetime.combine(date.today(), settings.nightly_time)
    if at.tzinfo:
        at, zone = at.astimezone(UTC), "UTC"
    else:
        zone = settings.time_zone.key if settings.time_zone else _local_zone()
    return {
        "cron_schedule": f"{at.minute} {at.hour} * * *",
        "execution_timezone": zone,
        "default_status": dg.DefaultScheduleStatus.RUNNING,
    }


def nightly_schedule(deployment: Deployment, name: str, job: Any) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=deployment.name(f"nightly_{name}s"),
        job=job,
        description=text("operation.nightly", deployment.lang),
        **nightly_timing(deployment.home.settings),
    )
    def nightly(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        current = deployment.reopened()
        current.home.store.sweep()
        tasks, pending = _pending_tasks(current, context.instance)
        own = [task for task in pending if task.job == name]
        # Below the sensor's, so that a new capture does not queue behind years of old ones.
        requests = [
            _request(current, task, task.key, {PRIORITY_TAG: "-1"})
            for task in own[: thresholds("operation")["most_nightly_requests"]]
        ]
        return requests or dg.SkipReason(_skip_reason(current.home, tasks))

    return nightly


def _pending_tasks(
    deployment: Deployment, instance: dg.DagsterInstance, *, skip_old: bool = False
) -> tuple[list[Task], list[Task]]:
    """Every partition's task, and those that need a run and have none queued or running."""
    home = deployment.home
    policy = SettlePolicy(home.settings.settle_seconds)
    budget = thresholds("operation")["tick_budget_seconds"]
    scan_roots(home, policy, budget_seconds=budget, skip_old=skip_old)
    record_scan_time(home.store)
    # Asked before the store is, so that a run which ends in between is not requested again.
    taken = {run.tags.get(PARTITION_TAG) for run in active_runs(home, instance)} | claimed(home)
    statuses = sync_partitions(deployment, instance, policy.grace_seconds)
    tasks, pending = [*map(run_task, statuses)], []
    for job in PARTITIONED_JOBS.values():
        own = [task for task in tasks if task.job == job.name]
        # A new instance on an old store, as after a move to PostgreSQL, has seen none of its runs.
        last_table = deployment.key(job.partition.catalog.outputs[-1].name)
        seen = instance.get_materialized_partitions(last_table)
        pending += [t for t in own if t.due or (t.state in _ANALYSED and t.key not in seen)]
    pending = [task for task in pending if task.key not in taken]
    if not is_backfilling(home):
        taken |= {task.key for task in pending}
        pending += [task for task in link_tasks(home.store, statuses) if task.key not in taken]
    return tasks, pending


def _request(
    deployment: Deployment, task: Task, run_key: str | None, tags: dict[str, str]
) -> dg.RunRequest:
    return dg.RunRequest(
        run_key,
        job_name=deployment.name(task.job),
        partition_key=task.key,
        asset_selection=deployment.selection(task),
        tags=tags | deployment.run_tags(task.profiled_job),
    )


def _skip_reason(home: Home, tasks: Sequence[Task]) -> str:
    """That there is nothing new is said only if every root was searched and every run analysed."""
    lang, watched = home.settings.lang, home.root_paths()
    with open_registry(home.store) as registry:
        unreachable = [r.path for r in registry.roots() if r.path in watched and not r.reachable]
    reasons = [text("operation.root_unreachable", lang, path=path) for path in unreachable]
    if not watched:
        reasons.append(text("operation.no_roots", lang, home=home.path))
    if states := Counter(task.state for task in tasks if task.state in (*NEEDS_WORK, "unusable")):
        counts = (f"{n} {text(f'status.state.{state}', lang)}" for state, n in states.items())
        reasons.append(text("operation.unfinished", lang, counts=", ".join(counts)))
    return " ".join(reasons) or text("operation.idle", lang)


def _first_tries(
    deployment: Deployment, instance: dg.DagsterInstance, tasks: Iterable[Task]
) -> Iterator[dg.RunRequest]:
    """Leaves out the tasks that, since `up` began, were cancelled or have failed too often.

    Dagster's own retries are not used: they are a setting of the instance, which may be a team's.
    """
    serving = last_server_state(deployment.home)
    since = datetime.fromtimestamp(serving.since if serving else 0, UTC)
    for task in tasks:
        tags = {_INPUT_TAG: f"{task.key} {task.fingerprint}"}
        earlier = instance.get_run_records(dg.RunsFilter(tags=tags | deployment.run_tags()))
        ends = [r.dagster_run.status for r in earlier if r.create_timestamp >= since]
        failures = ends.count(_Status.FAILURE)
        if _Status.CANCELED not in ends and failures < thresholds("operation")["attempts"]:
            # Dagster skips a key that any run has, even a failed one. No run is named after the
            # newest, whichever have been deleted.
            newest = earlier[0].dagster_run.run_id if earlier else "first"
            run_key = f"{tags[_INPUT_TAG]} {deployment.home.store.identity} {newest}"
            yield _request(deployment, task, run_key, tags)


def _local_zone() -> str:
    """Dagster needs a name, and `TZ=CST-8` or a copied /etc/localtime gives none.

    Any zone will then do whose clocks agree with this machine's all through the coming year.
    """
    named = os.environ.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime")
    known = _zone_names() - {"localtime"}
    if (zone := named.rpartition("zoneinfo/")[2]) in known:
        return zone
    now = datetime.now(UTC)
    days = [now + timedelta(days=count) for count in range(366)]
    offsets = {day: timedelta(seconds=time.localtime(day.timestamp()).tm_gmtoff) for day in days}
    for zone in (*_USUAL_ZONES, *sorted(known)):
        if all(day.astimezone(ZoneInfo(zone)).utcoffset() == offsets[day] for day in days):
            return zone
    raise UsageError("operation.no_time_zone")
