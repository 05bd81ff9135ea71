"""Two homes and another team in one PostgreSQL instance."""

import os
from datetime import UTC, datetime

import dagster as dg
import pytest
import yaml
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.remote_origin import (
    RegisteredCodeLocationOrigin,
    RemoteJobOrigin,
    RemoteRepositoryOrigin,
)

from ascend_assets.defs.shared_instance import HOME_TAG, claim_location
from tests.service.homes import QUICK_DAEMON, configured, states, wait_for, write_night
from tests.service.product import run, up

Status = dg.DagsterRunStatus


def add_run(instance, location, status, **tags):
    origin = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(location), "__repository__")
    added = dg.DagsterRun(
        "profiling_run",
        status=status,
        tags={"dagster/code_location": location, **tags},
        remote_job_origin=RemoteJobOrigin(origin, "profiling_run"),
    )
    return instance.add_run(added).run_id


@pytest.mark.service
def test_starting_running_and_stopping_one_home_harms_nobody_else(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | {"ASCEND_ASSETS_POSTGRES_URL": postgres})
    settings = QUICK_DAEMON + "settle_seconds = 0"
    one, other = (configured(tmp_path / name / "home", settings) for name in ("one", "other"))
    for name in ("one", "other"):
        write_night(tmp_path / name / "root" / name, ranks=1)
    url = postgres.replace("postgresql:", "postgresql+psycopg2:")
    storage = {"storage": {"postgres": {"postgres_url": url}}, "telemetry": {"enabled": False}}
    (tmp_path / "dagster.yaml").write_text(yaml.safe_dump(storage))

    with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
        done = run("backfill", tmp_path / "other/root", "--home", other.path, env=os.environ)
        assert done.returncode == 0, done.stderr
        others = claim_location(instance, other.store.identity)
        instance.add_dynamic_partitions("runs", ["theirs"])
        # More runs in progress than the home's limit, which must not hold its own back.
        unfinished = {
            add_run(instance, location, status, **tags): status
            for location, tags in (("team", {}), (others, {HOME_TAG: other.store.identity}))
            for status in (Status.QUEUED, Status.STARTED, Status.STARTING)
        }
        backfill = PartitionBackfill(
            "theirs", BulkActionStatus.REQUESTED, False, {}, datetime.now(UTC).timestamp()
        )
        instance.add_backfill(backfill)

        with up(one, tmp_path / "one/root", env=os.environ) as server:
            ours = dg.RunsFilter(statuses=[Status.SUCCESS], tags={HOME_TAG: one.store.identity})
            wait_for(lambda: instance.get_runs_count(ours), pause=1)
            server.process.terminate()
            assert server.process.wait(120) == 0

        assert {key: instance.get_run_by_id(key).status for key in unfinished} == unfinished
        assert instance.get_backfill("theirs") == backfill
        assert instance.get_dynamic_partitions("runs") == ["theirs"]
        keys = {*states(one), *states(other)}
        assert set(instance.get_dynamic_partitions("ascend_runs")) == keys
        assert instance.get_materialized_partitions(dg.AssetKey("shapes")) == keys
        assert [*states(one).values(), *states(other).values()] == ["done", "done"]
