"""The unpartitioned assets across runs, and the sensor and schedule that keep them current."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import dagster as dg

from ascend_assets.core.outputs import Output, output_version
from ascend_assets.core.resources import text, thresholds
from ascend_assets.defs.assets import NO_CONFIG, STORED_CHECK, check_result, check_spec
from ascend_assets.defs.automation import nightly_timing
from ascend_assets.defs.instance import active_runs, process_tag
from ascend_assets.defs.io_manager import as_dagster_failure
from ascend_assets.defs.metadata import stored_metadata, table_metadata
from ascend_assets.defs.names import IO_KEY, PRIORITY_TAG, Deployment
from ascend_assets.history.alerts.alert_text import alert_text
from ascend_assets.history.catalog import FLEET_OUTPUT, HISTORY_OUTPUTS
from ascend_assets.history.finish_refresh import finish_refresh
from ascend_assets.history.refresh import History, refresh_history
from ascend_assets.history.refresh_due import Snapshot, is_due
from ascend_assets.profiling.catalog import RUN_CATALOG, RUN_DOCUMENTS
from ascend_assets.service.ingest.backlog import is_backfilling
from ascend_assets.service.ingest.tasks import HISTORY_JOB, RUN_JOB
from ascend_assets.store.checksums import file_hash
from ascend_assets.store.history_files import history_folder, read_refresh_state
from ascend_assets.store.verifying import stored_faults

OUTPUTS = (*HISTORY_OUTPUTS, FLEET_OUTPUT)

_REGRESSION_CHECK, _NOTIFY_CHECK = "no_regression", "all_is_told"
_CHECKS = {"regressions": [_REGRESSION_CHECK], FLEET_OUTPUT.name: [_NOTIFY_CHECK]}
_BACKLOG_TAG = "ascend_assets/backlog"
_ASSET_NAMES = [asset.name for asset in (*RUN_CATALOG.stored, *OUTPUTS)]
_SHOWN_ON_PAGES = (*(output.name for output in HISTORY_OUTPUTS), "step_costs", RUN_DOCUMENTS.name)


def history_sensor(deployment: Deployment, job: Any) -> dg.SensorDefinition:
    @dg.sensor(
        name=deployment.name("new_results"),
        job=job,
        description=text("history.sensor", deployment.lang),
        minimum_interval_seconds=deployment.home.settings.sensor_interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def new_results(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        current, instance, limits = deployment.reopened(), context.instance, thresholds("history")
        home, retry_seconds = current.home, limits["notify"]["retry_seconds"]
        if active_runs(home, instance, job.name) or not is_due(home, retry_seconds):
            return dg.SkipReason(text("operation.idle", current.lang))
        if is_backfilling(home) or active_runs(home, instance, current.name(RUN_JOB)):
            # The cursor is when this burst of runs first held a refresh back.
            since = max(float(context.cursor or time.time()), read_refresh_state(home.store).at)
            context.update_cursor(str(since))
            if time.time() - since < limits["refresh"]["longest_wait_seconds"]:
                return dg.SkipReason(text("history.waiting", current.lang))
        context.update_cursor("")
        # Dagster never repeats a run key, so a refresh that fails is not tried at every tick.
        last_at, period = read_refresh_state(home.store).at, time.time() // retry_seconds
        run_key = f"{Snapshot.of(home).state} {last_at} {period}"
        return dg.RunRequest(run_key, tags=_tags(current, instance))

    return new_results


def history_schedule(deployment: Deployment, job: Any) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=deployment.name("nightly_history"),
        job=job,
        description=text("history.nightly", deployment.lang),
        **nightly_timing(deployment.home.settings),
    )
    def nightly_history(context: dg.ScheduleEvaluationContext) -> dg.RunRequest:
        return dg.RunRequest(tags=_tags(deployment.reopened(), context.instance))

    return nightly_history


def _tags(deployment: Deployment, instance: dg.DagsterInstance) -> dict[str, str]:
    """Alerts are held back during a backlog, because a job's latest run may not be stored yet."""
    waiting = len(active_runs(deployment.home, instance, deployment.name(RUN_JOB)))
    many = waiting >= thresholds("history")["refresh"]["backlog_runs"]
    backlog = {_BACKLOG_TAG: "true"} if many or is_backfilling(deployment.home) else {}
    # Ahead of the queue, or a refresh that has waited long enough would wait for all of it.
    return {PRIORITY_TAG: "1", **backlog}


def history_assets(deployment: Deployment) -> dg.AssetsDefinition:
    """One computation gives them all. It reads the runs' Parquet files in one scan."""
    lang = deployment.lang

    @dg.multi_asset(
        name=deployment.name("refresh_history"),
        specs=[_spec(deployment, output) for output in OUTPUTS],
        check_specs=[
            check_spec(deployment.key(output.name), name, lang)
            for output in OUTPUTS
            for name in (STORED_CHECK, *_CHECKS.get(output.name, ()))
        ],
        can_subset=True,
        config_schema=NO_CONFIG,
        required_resource_keys={IO_KEY},
    )
    def refresh(context: dg.AssetExecutionContext) -> Iterator[Any]:
        home, run = context.resources.ascend_io.open(), context.run
        if context.job_def.executor_def is dg.in_process_executor:
            context.instance.add_run_tags(
                run.run_id, deployment.run_tags() | process_tag(run.run_id)
            )
        with as_dagster_failure(lang):
            history = refresh_history(home)
        folder, results = history_folder(home.store), [_regression_result(deployment, history)]
        for output in OUTPUTS:
            key, frame = deployment.key(output.name), history[output.name]
            metadata = stored_metadata(
                deployment, context.instance, folder, output, frame, history.fleet_page
            )
            metadata["dagster/row_count"] = len(frame)
            if key in context.selected_asset_keys:
                version = dg.DataVersion(str(file_hash(folder / f"{output.name}.csv"))[:16])
                yield dg.MaterializeResult(asset_key=key, metadata=metadata, data_version=version)
            else:  # It was written too, so say so.
                context.log_event(dg.AssetMaterialization(key, metadata=metadata))
            results.append(
                check_result(key, STORED_CHECK, stored_faults(folder, output, frame), lang)
            )
        problems = finish_refresh(home, history, quietly=_BACKLOG_TAG in run.tags)
        fleet = deployment.key(FLEET_OUTPUT.name)
        results.append(check_result(fleet, _NOTIFY_CHECK, problems, lang, warning=True))
        selected = {(key.asset_key, key.name) for key in context.selected_asset_check_keys}
        yield from (each for each in results if (each.asset_key, each.check_name) in selected)

    return refresh


def _spec(deployment: Deployment, output: Output) -> dg.AssetSpec:
    inputs = _SHOWN_ON_PAGES if output is FLEET_OUTPUT else output.inputs
    used = replace(output, uses=("lang", "time_zone", "thresholds/history", "thresholds/work"))
    return dg.AssetSpec(
        deployment.key(output.name),
        description=output.table.describe(deployment.lang),
        deps=[deployment.key(name) for name in inputs if name in _ASSET_NAMES],
        group_name=deployment.name(HISTORY_JOB),
        code_version=output_version(used, deployment.home.settings.options),
        metadata=table_metadata(output.table, deployment),
        kinds={"html"} if output is FLEET_OUTPUT else {"parquet", "csv"},
        skippable=True,
    ).with_io_manager_key(IO_KEY)


def _regression_result(deployment: Deployment, history: History) -> dg.AssetCheckResult:
    lang, key = deployment.lang, deployment.key("regressions")
    slowdowns = [
        alert for alert in history.alerts if alert.mutable_kind == "regression" and not alert.mute
    ]
    faults = [alert_text(alert, lang).with_cause(lang) for alert in slowdowns]
    only_suspect = all(alert.kind == "suspect" for alert in slowdowns)
    return check_result(key, _REGRESSION_CHECK, faults, lang, warning=only_suspect)
