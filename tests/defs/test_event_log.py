import dagster as dg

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
