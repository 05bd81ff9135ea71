import dagster as dg
import pytest

from ascend_assets.defs.instance import instance_folder, open_instance


def test_a_finished_run_leaves_no_write_ahead_log_and_dagsters_own_class_reads_it(home):
    with open_instance(home) as instance:
        run = instance.add_run(dg.DagsterRun("job"))
        instance.report_engine_event("first", run)
        (log,) = instance_folder(home).rglob(f"{run.run_id}.db-wal")
        assert log.stat().st_size > 0
        instance.report_run_failed(run, "last")
        assert log.stat().st_size == 0
    (instance_folder(home) / "dagster.yaml").write_text("telemetry: {enabled: false}")
    with dg.DagsterInstance.from_config(str(instance_folder(home))) as plain:
        assert type(plain.event_log_storage).__name__ == "SqliteEventLogStorage"
        assert [entry.message for entry in plain.all_logs(run.run_id)] == ["first", "last"]


@pytest.mark.filterwarnings("ignore::dagster.PreviewWarning", "ignore::dagster.BetaWarning")
def test_the_index_and_the_runs_hold_what_dagsters_own_class_stores(home, tmp_path):
    nights = dg.DynamicPartitionsDefinition(name="nights")

    @dg.asset(partitions_def=nights)
    def first(context):
        return dg.Output(1, data_version=dg.DataVersion(context.run.tags["version"]))

    check = dg.AssetCheckSpec("fine", asset="second", partitions_def=nights)

    @dg.asset(partitions_def=nights, check_specs=[check], code_version="1")
    def second(first):
        yield dg.Output(first)
        yield dg.AssetCheckResult(passed=True)

    def stored(instance):
        instance.add_dynamic_partitions("nights", ["a", "b"])
        logs = []
        for version, (night, assets) in enumerate(
            [("a", None), ("b", None), ("a", None), ("b", [second])]
        ):
            launch = {
                "partition_key": night,
                "selection": assets,
                "tags": {"version": f"{version}"},
            }
            run = dg.materialize([first, second], instance=instance, **launch)
            logs += [entry.dagster_event_type for entry in instance.all_logs(run.run_id)]
        made = instance.fetch_materializations(second.key, 9).records
        checked = instance.event_log_storage.get_asset_check_execution_history(check.key, 9)
        targets = [each.evaluation.target_materialization_data.storage_id for each in checked]
        assert targets == [record.storage_id for record in made]
        unread = (dg.DagsterEventType.LOADED_INPUT, dg.DagsterEventType.STEP_INPUT)
        return [kind for kind in logs if kind not in unread], [
            (record.storage_id, record.partition_key, record.asset_materialization.tags)
            for record in made
        ]

    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    with open_instance(home) as ours, dg.DagsterInstance.from_config(str(tmp_path)) as stock:
        assert stored(ours) == stored(stock)
