from itertools import chain, takewhile

import dagster as dg
import pandas as pd
import pytest

from ascend_assets.defs.instance import open_instance
from ascend_assets.defs.project import QUIET_CONSOLE, build_definitions
from ascend_assets.history.catalog import HISTORY_OUTPUTS
from ascend_assets.kernel_tools.catalog import KERNEL_OUTPUTS
from ascend_assets.profiling.analyze import analyze, read_run
from ascend_assets.profiling.asset_checks import RUN_CHECKS
from ascend_assets.profiling.catalog import RUN_CATALOG, RUN_DOCUMENTS, RUN_OUTPUTS
from ascend_assets.render.markdown import markdown_table
from ascend_assets.store.partition_status import partition_statuses
from ascend_assets.store.tables import save_table
from ascend_assets.store.verifying import stored_faults
from ascend_assets.synthetic.run import ExtraOp
from tests.service.homes import (
    assert_tables_equal_analyze,
    configured,
    kernel_table,
    make,
    planted_calls,
    register,
    rows,
    shift_time,
    states,
    stored_calls,
    write_night,
)

KEY = "llm-20251103-020000"
OUTPUTS = {output.name: output for output in RUN_OUTPUTS}


def materialise(home, *assets, **config):
    """Launch the run's job, or some of its assets, as the UI does."""
    job = build_definitions(home).resolve_job_def("profiling_run")
    with open_instance(home) as instance:
        instance.add_dynamic_partitions("ascend_runs", [KEY])
        result = job.execute_in_process(
            QUIET_CONSOLE | config,
            instance,
            partition_key=KEY,
            asset_selection=[dg.AssetKey(name) for name in assets] or None,
            raise_on_error=False,
        )
        result.tags = instance.get_run_by_id(result.run_id).tags
        return result


def options(**values):
    return {"resources": {"ascend_options": {"config": values}}}


def failure(result):
    (event,) = result.get_step_failure_events()
    return event.step_failure_data.user_failure_data


def data_versions(result):
    events = (event.materialization for event in result.get_asset_materialization_events())
    return {made.asset_key.path[-1]: made.tags["dagster/data_version"] for made in events}


@pytest.fixture
def truth(home, root):
    truth = write_night(root / "llm")
    register(home, root)
    return truth


def test_the_graph_starts_at_the_files_and_lineage_names_real_columns(home):
    definitions = build_definitions(home)
    dg.Definitions.validate_loadable(definitions)
    graph = definitions.resolve_asset_graph()

    def parents(name):
        return {key.to_user_string() for key in graph.get(dg.AssetKey(name)).parent_keys}

    def ancestors(name):
        return parents(name).union(*map(ancestors, parents(name)))

    names = [key.to_user_string() for key in graph.get_all_asset_keys()]
    assert {name for name in names if not parents(name)} == {"profiler_captures", "kernel_files"}
    main = {key.to_user_string() for key in graph.asset_keys_for_group("profiling_run")}
    path = {"profiler_captures", "kernel_rows", "capture_digest", "operators"}
    assert main == path | {"op_total_duration", "op_analysis_details", "shapes", RUN_DOCUMENTS.name}
    assert main - {RUN_DOCUMENTS.name} <= ancestors(RUN_DOCUMENTS.name)

    every = {each.name: each for each in (*RUN_OUTPUTS, *KERNEL_OUTPUTS, *HISTORY_OUTPUTS)}
    for name, output in every.items():
        node = graph.get(dg.AssetKey(name))
        columns = node.metadata["dagster/column_schema"].columns
        assert [column.name for column in columns if column.description] == output.table.names
        lineage = node.metadata.get("dagster/column_lineage")
        for source in chain(*lineage.deps_by_column.values()) if lineage else ():
            table = source.asset_key.to_user_string()
            assert source.column_name in every[table].table.names, (name, source)
            # `captures` lists the files that the digest was read from.
            assert ("capture_digest" if table == "captures" else table) in ancestors(name) or (
                table == "kernel_evidence" and "parsed_evidence" in ancestors(name)
            ), (name, source)


def test_an_unhealthy_run_fails_its_checks_and_still_gets_every_table(home, root):
    hostile = ExtraOp("![x](http://127.0.0.1/x)", duration_us=50_000)
    write_night(root / "llm", cut_ranks=(1,), extra_ops=(hostile,))
    register(home, root)
    result = materialise(home)
    assert result.success
    assert_tables_equal_analyze(home, KEY, root)
    failed = {
        check.check_name for check in result.get_asset_check_evaluations() if not check.passed
    }
    assert failed == {"no_rows_or_ranks_lost", "agrees_with_op_statistic"}
    before_any_trace = takewhile(lambda name: name != "host_events", data_versions(result))
    assert {"operators", "op_total_duration", "op_analysis_details", "shapes"} <= {
        *before_any_trace
    }
    described = {c.description[:17] for c in result.get_asset_check_evaluations() if not c.passed}
    assert (described, result.tags["ascend_assets/health"]) == ({"This check failed"}, "unhealthy")
    (report,) = result.asset_materializations_for_node("op_analysis_combined")
    assert report.metadata["path"].value.endswith("op_analysis_combined.html")
    (made,) = result.asset_materializations_for_node("op_total_duration")
    assert "| ` ![x](http://127.0.0.1/x) ` |" in made.metadata["preview"].value
    assert made.metadata["report"].value.endswith(f"/runs/{KEY}/op_analysis_combined.html")
    assert made.metadata["dagster/partition_row_count"].value in (3, 5)
    assert {"dagster/code_version", "dagster/data_version"} <= made.tags.keys()


def test_an_unusable_run_fails_and_links_to_its_diagnosis(home, root):
    write_night(root / "llm", raw_ranks=(0, 1))
    register(home, root)
    result = materialise(home)
    assert not result.success and "op_analysis_combined" not in data_versions(result)
    assert failure(result).description.startswith("Nothing usable could be read")
    assert failure(result).metadata["report"].value.endswith("op_analysis_combined.html")
    assert (home.store.run_folder(KEY) / "op_analysis_combined.html").is_file()
    assert states(home) == {KEY: "unusable"}


def test_an_option_of_the_launch_is_stored_shown_and_kept_until_it_is_removed(home, truth, cli):
    usual = data_versions(materialise(home))
    result = materialise(home, **options(top_n=7))
    assert len(rows(home, KEY, "op_total_duration")) == 7
    (made,) = result.asset_materializations_for_node("op_total_duration")
    assert (made.metadata["top_n"].value, made.metadata["overrides"].value) == (7, "top_n = 7")
    changed = {name for name, version in data_versions(result).items() if version != usual[name]}
    assert changed == {
        *("op_total_duration", "op_analysis_details", "shapes", "throughput", "findings"),
        RUN_DOCUMENTS.name,
    }
    assert states(home) == {KEY: "done"}
    assert "top_n = 7" in cli("status", "--home", home.path).stdout

    home = configured(home.path, 'top_n = 2\nlang = "zh"')
    assert materialise(home, **options(exclude_kernels="MatMul")).success
    ranked = [row["OP Type"] for row in rows(home, KEY, "op_total_duration")]
    assert len(ranked) == 7 and not any("MatMul" in name for name in ranked)
    assert materialise(home, **options(use_settings=True)).success
    assert len(rows(home, KEY, "op_total_duration")) == 2
    assert (states(home), stored_calls(home, KEY)) == ({KEY: "done"}, planted_calls(truth))


@pytest.mark.parametrize(
    "config", [options(topn=7), {"ops": {"op_total_duration": {"config": {"top_n": 7}}}}]
)
def test_unknown_config_is_refused(home, truth, config):
    with pytest.raises(dg.DagsterInvalidConfigError):
        materialise(home, **config)


@pytest.mark.parametrize("wrong", [{"top_n": 0}, {"chip": "H100"}, {"include_kernels": "("}])
def test_a_wrong_option_fails_with_its_cause_and_is_not_stored(home, truth, wrong):
    assert str(*wrong.values()) in failure(materialise(home, **options(**wrong))).description
    assert partition_statuses(home)[0].overrides == {}


def test_an_asset_never_computes_a_missing_or_outdated_input_for_itself(home, truth):
    assert "Materialize kernel_rows, capture_digest first" in (
        failure(materialise(home, "shapes")).description
    )
    make(home, KEY)
    assert materialise(home, "shapes").success
    said = failure(materialise(home, "shapes", **options(top_n=1))).description
    assert "Materialize op_total_duration, op_analysis_details first" in said
    assert states(home) == {KEY: "done"}


def test_a_re_export_changes_the_data_version_of_everything(home, root, truth):
    before = data_versions(materialise(home))
    assert data_versions(materialise(home)) == before
    shift_time(kernel_table(truth.captures[0]), 5)
    register(home, root)
    after = data_versions(materialise(home))
    assert len(after) == len(RUN_CATALOG.assets)
    assert all(after[name] != before[name] for name in after)


def test_a_table_that_fails_its_schema_is_not_written_and_status_says_why(home, truth, monkeypatch):
    wrong = pd.DataFrame([{"capture": "a", "rank": -1}])
    monkeypatch.setitem(vars(RUN_OUTPUTS[0]), "function", lambda _: wrong)
    result = materialise(home, "kernel_rows", "capture_digest", "captures")
    assert not result.success
    assert not list(home.store.run_folder(KEY).glob("captures.*"))
    (partition,) = partition_statuses(home)
    assert partition.state == "failed"
    assert "failed its schema" in partition.reason.render()


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    truth = write_night(tmp_path_factory.mktemp("night"))
    (result,) = analyze(truth.folder).runs
    digest = read_run(result.run, result.options.filter)
    return {**result.tables, "options": result.options, "digest": digest}


@pytest.mark.parametrize(
    ("name", "column", "wrong"),
    [
        ("has_kernels", "kernels", 0),
        ("counts_every_kernel", "Count", 1),
        ("adds_up_to_the_ranking", "calls", 1000),
        ("adds_up_to_the_ranking", "total_us", 1.0),
        ("every_shape_decodes", "error", "nothing fits"),
    ],
)
def test_a_check_passes_and_can_fail(known, name, column, wrong):
    check = next(check for check in RUN_CHECKS if check.name == name)
    spoilt = known[check.output].copy()
    spoilt.loc[0, column] = wrong
    assert not check.failures(*map(known.get, check.inputs))
    assert check.failures(*map({**known, check.output: spoilt}.get, check.inputs))


def test_the_stored_file_is_checked_against_its_schema(known, tmp_path):
    output, frame = OUTPUTS["operators"], known["operators"]
    faults = []
    for stored in (frame, frame.assign(Count=-1), frame.head(1)):
        save_table(tmp_path, output.table, stored)
        faults.append(" ".join(stored_faults(tmp_path, output, frame)))
    assert (faults[0], faults[2]) == ("", "operators.parquet")
    assert "failed its schema" in faults[1]


def test_text_cannot_leave_its_cell_of_a_preview():
    frame = pd.DataFrame({"name": ["a`|b\n# c", "\\|", None], "us": [1.5, 100.0, None]})
    assert markdown_table(frame).splitlines()[2:] == [
        "| `` a`\\|b # c `` | 1.5 |",
        "| ` \\ \\| ` | 100 |",
        "|  |  |",
    ]
