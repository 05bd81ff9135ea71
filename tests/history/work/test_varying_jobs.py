"""Jobs whose batches vary, from their digests through the real tables to history and diff."""

from dataclasses import replace
from functools import cache

import pytest

from ascend_assets.history.diff.compare import Side, compare
from ascend_assets.history.diff.page import diff_summary
from ascend_assets.history.refresh import refresh_history
from ascend_assets.profiling.health.tables import HEALTH, OVERVIEW
from ascend_assets.profiling.shapes.tables import SHAPES
from ascend_assets.store.tables import parquet_file, save_table
from benchmarks.history_rule import judged
from benchmarks.history_work import RunTables, history_of, regressions, slow_cards
from benchmarks.work_simulation import Night
from tests.history.diff.test_diff import assert_adds_up
from tests.history.simulated import stored

DENSE, FIXED, DECODE = Night("dense"), Night("fixed"), Night("decode")
UP = "*,4096;28672,4096"


@cache
def healthy(kind, count=7):
    return [RunTables(Night(kind), 0, night) for night in range(count)]


def nights(kind, count=2, **changes):
    later = (RunTables(Night(kind, **changes), 1, night) for night in range(count))
    return [*healthy(kind), *later]


@pytest.fixture(scope="module")
def history():
    jobs = {
        "healthy": nights("dense", 3),
        "slower": nights("dense", 3, slower={"up": 1.15}),
        "doubled": nights("fixed", 3, batch=2),
        "doubled and slower": nights("fixed", batch=2, slower={"up": 1.3}),
        "more batches": nights("dense", micro_batches=4),
        "context": nights("decode", context=2),
        "overlap": nights("fixed", overlap=0.9),
        **{variant: nights("dense", variant=variant) for variant in ("cast", "unfused", "renamed")},
    }
    return judged(history_of(jobs))


def of(history, table, job):
    return history[table][history[table]["job"] == job]


@pytest.mark.parametrize(
    "job", ["healthy", "doubled", "more batches", "context", "overlap", "renamed"]
)
def test_other_work_and_moved_cost_are_no_regression(history, job):
    assert of(history, "slowdowns", job).empty
    assert of(history, "jobs", job)["lost_npu_hours"].item() == 0
    assert history["repeat_stragglers"].empty


def test_a_slower_matmul_is_suspect_and_then_confirmed_at_its_class(history):
    rows = of(history, "regressions", "slower")
    own = rows[rows["input_shapes"] == UP]
    assert own["status"].tolist()[5:] == ["ok", "ok", "suspect", "confirmed", "confirmed"]
    assert (own["value_us"] / own["baseline_us"]).iloc[-1] == pytest.approx(1.15, abs=0.03)
    (cause,) = of(history, "slowdowns", "slower").query("leads").to_dict("records")
    assert (cause["op_type"], cause["input_shapes"], cause["first_run"]) == (
        "MatMulV3",
        UP,
        "slower-07",
    )
    assert cause["step_us"] / cause["step_baseline_us"] == pytest.approx(1.02, abs=0.025)


def test_a_doubled_batch_is_one_workload_change_whose_parts_add_up(history):
    (change,) = of(history, "workload_changes", "doubled").to_dict("records")
    assert change["run"] == "doubled-07"
    assert change["usual_us"] == pytest.approx(
        healthy("fixed")[0]["steps"]["step_us"].mean(), rel=0.04
    )
    assert abs(change["from_speed_us"]) < 0.03 * change["from_work_us"]
    parts = change["usual_us"] + change["from_work_us"] + change["from_speed_us"]
    assert parts == pytest.approx(change["value_us"])
    assert of(history, "workload_changes", "healthy").empty


def test_a_slowdown_does_not_hide_behind_a_doubled_batch(history):
    (cause,) = of(history, "slowdowns", "doubled and slower").query("leads").to_dict("records")
    assert (cause["input_shapes"], cause["outcome"]) == (UP, "confirmed")


@pytest.mark.parametrize(("job", "types"), [("cast", {"Cast"}), ("unfused", {"Add", "RmsNorm"})])
def test_extra_kernels_are_a_regression(history, job, types):
    rows = of(history, "slowdowns", job).query("metric == 'operator'")
    assert (set(rows["op_type"]), set(rows["outcome"])) == (types, {"confirmed"})


def test_paged_attention_gets_no_verdict(history):
    assert "FusedInferAttentionScore" not in set(of(history, "regressions", "context")["op_type"])


def test_runs_of_an_earlier_version_join_the_rule_from_their_stored_tables(tmp_path):
    runs = nights("dense", slower={"up": 1.15})
    tables = history_of({"job": runs}, ("run_metrics", "work_costs", "step_costs"))
    earlier = [f"job-{night:02}" for night in range(7)]
    added = ["shape_class", "work", "work_unit", "waiting_us", "overlapped_us"]
    for name in ("run_metrics", "step_costs"):
        tables[name].loc[
            tables[name]["run"].isin(earlier), tables[name].columns.intersection(added)
        ] = None
    home = stored(tmp_path, tables)
    for key, run in zip(earlier, runs, strict=False):
        save_table(home.store.run_folder(key), SHAPES, run["shapes"])
        for name in ("work_costs", "throughput"):
            parquet_file(home.store.run_folder(key), name).unlink()

    history = refresh_history(home)

    (cause,) = history["slowdowns"].query("leads").to_dict("records")
    assert (cause["input_shapes"], cause["first_run"], cause["outcome"]) == (
        UP,
        "job-07",
        "confirmed",
    )
    assert history.problems == ()


def test_a_slice_of_the_benchmark():
    found = regressions(range(2), ("packed", "moe"), noise=0.01)
    assert (found["found"], found["confirmed"], found["slow cards"]) == (2, 0, 0)
    assert slow_cards(range(2), ("packed", "decode")) == {"slow": 2, "both": 2, "heavy": 2}


def test_the_slow_card_of_four_is_the_only_one_listed():
    run = RunTables(replace(DENSE, ranks=4, slow_ranks={2: 1.12}), 0)
    (found,) = run["stragglers"].to_dict("records")
    assert (found["rank"], found["cause"]) == (2, "slower_overall")
    assert found["excess_share"] == pytest.approx(0.12, abs=0.015)


def test_without_shapes_no_card_is_blamed():
    blind = replace(FIXED, ranks=4, has_shapes=False, heavy_ranks={1: 1.3})
    runs = [RunTables(blind, 0, night) for night in range(2)]
    assert runs[0]["stragglers"][["rank", "cause"]].to_numpy().tolist() == [[1, "unknown_work"]]
    assert judged(history_of({"job": runs}))["repeat_stragglers"].empty
    assert RunTables(replace(DENSE, ranks=4, has_shapes=False), 0)["stragglers"].empty


def finding(run, kind):
    return next(iter(run["findings"].query("kind == @kind").to_dict("records")), None)


def test_more_tokens_on_one_rank_are_data_imbalance_and_not_communication():
    run = RunTables(replace(FIXED, ranks=4, heavy_ranks={1: 1.5}), 0)
    compute = run["steps"].groupby("rank")["computing_us"].mean()
    found = finding(run, "data_imbalance")
    assert run["stragglers"].empty and finding(run, "exposed_communication") is None
    assert found["recoverable_us"] == pytest.approx(compute[1] - compute.mean(), rel=0.03)
    assert "Rank 1 is the busiest in 4 of 4 steps" in found["evidence"]
    assert "step 3: rank 1 +" in found["evidence"]
    assert finding(RunTables(replace(FIXED, ranks=4), 0), "data_imbalance") is None


def test_busy_experts_are_named_as_such():
    run = RunTables(Night("moe", ranks=4, micro_batches=8, hot_ranks={3: 2}), 0)
    assert run["stragglers"].empty
    assert finding(run, "data_imbalance")["title"].startswith("The MoE experts' load is uneven")


def compared(base, new):
    overview = dict.fromkeys(OVERVIEW.names) | {"ranks_read": 2}
    sides = (
        Side("run", overview, run["step_costs"], run["stragglers"], HEALTH.frame())
        for run in (base, new)
    )
    comparison = compare(*sides)
    assert_adds_up(comparison)
    return comparison


@pytest.mark.parametrize("seed", range(3))
def test_two_nights_are_the_same_speed_in_a_few_classes(seed):
    # The noise from night to night is a true change of speed, which one diff must report.
    comparison = compared(*(RunTables(replace(DENSE, noise=0), seed, night) for night in (0, 1)))
    assert (comparison.verdict, comparison.blockers) == ("same", ())
    assert not comparison.table["cause"].isin(("new", "gone")).any()
    assert len(comparison.table) < 35
    assert "At the same work" in diff_summary(comparison, "en", ())


def test_a_diff_sees_a_slowdown_in_a_run_with_less_work():
    quiet = replace(DENSE, noise=0)
    slower = replace(quiet, batch=0.7, slower={"up": 1.5})
    comparison = compared(RunTables(quiet, 0, 0), RunTables(slower, 1))
    first = comparison.table.iloc[0]
    assert (first["input_shapes"], first["cause"]) == (UP, "slower")
    assert first["new_us"] / first["base_us"] == pytest.approx(1.5, abs=0.03)
    assert (comparison.verdict, comparison.total.delta_us < 0) == ("slower", True)


def test_a_diff_says_that_paged_attention_may_have_more_work():
    comparison = compared(healthy("decode")[0], RunTables(replace(DECODE, context=2), 1))
    assert comparison.table.at[0, "cause"] == "work_unknown"
    assert "work of FusedInferAttentionScore" in diff_summary(comparison, "en", ())
