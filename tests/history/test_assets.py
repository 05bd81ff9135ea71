"""History in Dagster: its assets, checks and sensor, and a whole backfill."""

from dataclasses import replace
from datetime import timedelta

import dagster as dg
import pytest

from ascend_assets.core.resources import thresholds
from ascend_assets.defs.project import QUIET_CONSOLE, build_definitions
from ascend_assets.history.edits import accept_baseline
from ascend_assets.history.query.query import query
from ascend_assets.history.refresh_due import is_due
from ascend_assets.service.ingest.backlog import backfill_lock
from ascend_assets.store.home import open_home
from ascend_assets.synthetic.run import RunSpec, Slowdown, write_run
from ascend_assets.synthetic.transformer import UP_PROJECTION
from benchmarks.history_simulation import draw, tables_of
from tests.history.simulated import stored


@pytest.fixture
def tables():
    job = draw("job", 7, 1)
    job.shapes[5:, 0] *= 1.3
    return tables_of([job])


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as ephemeral:
        yield ephemeral


def failed_checks(home, instance, tags=None):
    job = build_definitions(home).resolve_job_def("history")
    result = job.execute_in_process(QUIET_CONSOLE, instance=instance, tags=tags)
    made = {event.asset_key.path[0] for event in result.get_asset_materialization_events()}
    assert {"runs", "regressions", "fleet_report"} <= made
    assert "s3cr3t" not in repr([instance.all_logs(result.run_id), result.dagster_run])
    checks = result.get_asset_check_evaluations()
    return {check.check_name: check.severity.value for check in checks if not check.passed}


def tick(home, instance, cursor=None):
    definitions = build_definitions(home)
    sensor = definitions.resolve_sensor_def("new_results")
    assert sensor.default_status == dg.DefaultSensorStatus.RUNNING
    with dg.build_sensor_context(instance, cursor, resources=definitions.resources) as context:
        return sensor.evaluate_tick(context)


def test_a_regression_fails_a_check_until_it_is_accepted(tmp_path, tables, instance, webhook):
    *earlier, last = tables["overview"]["run"]
    home = stored(tmp_path, tables, earlier)
    assert failed_checks(home, instance) == {"no_regression": "WARN"}
    assert not is_due(home) and not tick(home, instance).run_requests

    stored(tmp_path, tables, [last])
    webhook.refusing.add("s3cr3t-token")
    assert failed_checks(home, instance) == {"no_regression": "ERROR", "all_is_told": "WARN"}

    webhook.refusing.clear()
    accept_baseline("job", tmp_path)
    assert len(tick(home, instance).run_requests) == 1
    assert failed_checks(home, instance) == {}
    assert webhook.events() == ["resolved missed"]


def test_a_new_home_gets_no_empty_fleet_page_before_its_first_runs(tmp_path, tables, instance):
    assert not tick(open_home(tmp_path), instance).run_requests
    (request,) = tick(stored(tmp_path, tables), instance).run_requests
    assert int(request.tags["dagster/priority"]) > 0


def test_during_a_backlog_history_waits_and_then_refreshes_quietly(
    tmp_path, tables, instance, webhook, monkeypatch
):
    home = stored(tmp_path, tables)
    with backfill_lock(home):
        waiting = tick(home, instance)
        assert not waiting.run_requests
        monkeypatch.setitem(thresholds("history")["refresh"], "longest_wait_seconds", 0)
        (request,) = tick(home, instance, waiting.cursor).run_requests
        failed_checks(home, instance, request.tags)
    assert webhook.received == []
    (again,) = tick(home, instance).run_requests
    assert again.run_key != request.run_key and "ascend_assets/backlog" not in again.tags


@pytest.mark.service
def test_a_backfill_of_captures_ends_with_the_regression_told(cli, tmp_path, webhook):
    usual = RunSpec(ranks=1, layers=1, night_noise=0.005)
    upgrade = {"cann_version": "8.3.RC1", "slowdowns": (Slowdown(1.2, "MatMulV3", UP_PROJECTION),)}
    for night in range(7):
        spec = replace(usual, seed=night, started=usual.started + timedelta(days=night))
        write_run(tmp_path / f"root/job/{night}", replace(spec, **upgrade) if night > 4 else spec)
    home = tmp_path / "home"
    for _ in range(2):
        assert cli("backfill", tmp_path / "root", "--home", home).returncode == 0
    leading = query("SELECT op_type, input_shapes, changes FROM slowdowns WHERE leads", home)
    assert leading.to_numpy().tolist() == [["MatMulV3", UP_PROJECTION, "CANN 8.2.RC1 → 8.3.RC1"]]
    assert webhook.titles() == ["Regression in job"]
    report = next(home.glob("store/results/runs/*/op_analysis_combined.html"))
    assert 'href="../../jobs/job.html"' in report.read_text()
    assert not any(b"s3cr3t" in path.read_bytes() for path in home.rglob("*") if path.is_file())
