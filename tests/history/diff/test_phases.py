"""Servers are compared like with like, and a diff names the phase and the component."""

from dataclasses import replace
from datetime import timedelta

import pytest

from ascend_assets import diff
from ascend_assets.history.diff.page import diff_html, diff_summary
from ascend_assets.history.refresh import refresh_history
from ascend_assets.synthetic.model_job import ModelJob, Serving, write_model_job
from ascend_assets.synthetic.model_kernels import Model, Training
from tests.history.diff.test_diff import assert_adds_up
from tests.service.homes import catch_up, configured

SERVER = ModelJob(Model(layers=4), Serving(0.15, batch_sizes=(8, 16)), steps=40)
DECODE_ONLY = replace(SERVER.work, prefill_share=0)


def on_night(job, night):
    started = job.profiler.started + timedelta(days=night)
    return replace(job, profiler=replace(job.profiler, seed=night, started=started))


@pytest.fixture
def compared(tmp_path):
    def compare(base, new, **options):
        for night, job in enumerate((base, new)):
            write_model_job(tmp_path / str(night), on_night(job, night))
        result = diff(tmp_path / "0", tmp_path / "1", **options)
        assert_adds_up(result.comparison)
        return result

    return compare


def notable(result):
    return result.comparison.phases.query("notable").set_index("name")


def test_a_slower_decode_trips_the_gate_in_a_capture_without_a_prefill(compared, tmp_path):
    usual = replace(SERVER, work=DECODE_ONLY, steps=200)
    slower = replace(usual, slower={"decode": 1.1})  # The gaps between the kernels stay.
    true_us = [
        sum(write_model_job(tmp_path / name, on_night(job, 1)).wall_us().values())
        for name, job in (("usual", usual), ("slower", slower))
    ]
    assert true_us[1] / true_us[0] == pytest.approx(1.063, abs=0.005)

    result = compared(replace(SERVER, steps=200), slower)

    assert result.comparison.judged.share == pytest.approx(0.063, abs=0.01)
    assert (result.slower_than(5), result.slower_than(8)) == (True, False)
    assert result.comparison.verdict == "slower"


@pytest.mark.parametrize(
    "change",
    [
        {"steps": 120},
        {"work": DECODE_ONLY},
        {"work": Serving(0.4, batch_sizes=(8, 16))},
        {"work": Serving(0.15, batch_sizes=(16,))},
    ],
    ids=["longer", "no prefill", "more prefills", "larger batches"],
)
def test_neither_the_length_of_a_capture_nor_its_mix_is_a_change(compared, change):
    result = compared(SERVER, replace(SERVER, **change))
    assert (result.comparison.verdict, result.slower_than(2)) == ("same", False)
    assert notable(result).empty


def test_a_slower_prefill_trips_the_gate_though_decode_is_as_fast(compared):
    base = replace(SERVER, work=replace(SERVER.work, prefill_share=0.3))
    limits = {"prefill": 5, "decode": 5, "MatMul": 5}
    result = compared(base, replace(base, slower={"prefill": 1.2}), gates=limits)
    assert list(notable(result).index) == ["prefill"]
    assert result.slower_than(10)
    assert "The prefill steps are" in result.to_text()
    gates = result.gates
    assert [gate.status for gate in gates] == ["failed", "passed", "passed"]
    assert "does not cover the" in gates[2].message


@pytest.mark.parametrize(
    ("work", "cause"),
    [(Serving(1.0), "other_phase"), (Serving(0, batch_sizes=(64,)), "other_sizes")],
)
def test_servers_without_a_step_in_common_do_not_pass(compared, work, cause):
    result = compared(SERVER, replace(SERVER, work=work))
    assert f"diff.warning.{cause}" in [each.key for each in result.comparison.blockers]
    assert result.slower_than(1000)


def test_the_phase_and_the_component_of_a_slower_training_step_are_named(compared):
    job = ModelJob(Model(layers=4), Training(), steps=4, step_ids=True)
    result = compared(job, replace(job, slower={"attention": 2}))
    changes = notable(result)
    assert set(changes.index) == {"forward", "backward", "attention"}
    ratio = changes.at["attention", "new_us"] / changes.at["attention", "base_us"]
    assert ratio == pytest.approx(2, abs=0.05)
    assert "Attention" in result.to_text()
    assert "阶段与组件" in diff_html(result.comparison, "zh")


@pytest.mark.parametrize(
    ("base", "new", "trips"),
    [("base", "decode-25pc-slower", True), ("decode-only", "base", False)],
)
def test_the_case_of_prefill_and_decode(corpus, base, new, trips):
    case = corpus / "cases/prefill-decode-steps"
    result = diff(case / base, case / new)
    assert (result.slower_than(5), result.comparison.blockers) == (trips, ())


def test_the_case_of_waiting_inside_moe_dispatch_names_the_late_rank(corpus):
    case = corpus / "cases/moe-waiting-as-compute"
    comparison = diff(case / "before", case / "rank2-host-bound").comparison
    assert "Rank 2 is idle for" in diff_summary(comparison, "en", ())
    slower = comparison.table.query("cause == 'slower' and not within_noise")
    assert "MoeDistributeDispatchV2" not in set(slower["op_type"])


def test_history_follows_decode_whatever_the_mix_of_a_night(tmp_path, few_diffs):
    mixes = [DECODE_ONLY, SERVER.work, Serving(0.4, batch_sizes=(8, 16))]
    nights = [replace(SERVER, steps=30 + 5 * night, work=mixes[night % 3]) for night in range(6)]
    nights += [replace(SERVER, work=Serving(1.0))]
    nights += [replace(SERVER, work=DECODE_ONLY, slower={"decode": 1.2})]
    for night, job in enumerate(nights):
        write_model_job(tmp_path / "root/server" / f"night-{night}", on_night(job, night))
    home = configured(tmp_path / "home")
    catch_up(home, tmp_path / "root")

    history = refresh_history(home)

    assert history["runs"]["setup"].tolist() == [0, 0, 0, 0, 0, 0, 1, 0]
    steps = history["regressions"].query("metric == 'step' and setup == 0")
    assert steps["status"].tolist()[-2:] == ["ok", "suspect"]
