"""The generated files say what the truth says, in the vendor's form, and behave physically."""

import json
import sqlite3
import time
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace

import pytest
from pytest import approx

from ascend_assets.synthetic import rows as row_batches
from ascend_assets.synthetic.run import ExtraOp, RunSpec, Slowdown, write_run
from ascend_assets.synthetic.transformer import SLOW_MATMUL, UP_PROJECTION
from tests.synthetic.files import contents, interval, is_collective, read, union

EVENTFUL = RunSpec(
    ranks=4,
    stages=2,
    stage_imbalance=0.2,
    slowdowns=(Slowdown(1.3, rank=1),),
    idle_us=900,
    last_step_share=0.7,
)
QUIET = RunSpec(kernel_noise=0, rank_noise=0)


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("run"), EVENTFUL)


def test_a_seed_fixes_every_byte(tmp_path):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        write_run(tmp_path / name, RunSpec(seed=seed))
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_the_batch_size_changes_no_byte(tmp_path, monkeypatch):
    spec = RunSpec(layout="msprof", slice_rows=50)
    write_run(tmp_path / "whole", spec)
    monkeypatch.setattr(row_batches, "_BATCH_ROWS", 1)
    write_run(tmp_path / "by step", spec)
    assert contents(tmp_path / "whole") == contents(tmp_path / "by step")


def test_rows_and_op_statistic_add_up_to_the_truth(eventful):
    for capture in eventful.captures:
        durations = defaultdict(list)
        for row in read(capture):
            durations[row["Type"]].append(float(row["Duration(us)"]))
        planted = capture.operators | capture.collectives
        assert {name: (len(us), approx(sum(us))) for name, us in durations.items()} == {
            name: (total.calls, total.total_us) for name, total in planted.items()
        }
        statistics = read(capture, "op_statistic.csv")
        assert [row["OP Type"] for row in statistics] == list(capture.operators)
        for row in statistics:
            us = durations[row["OP Type"]]
            cells = [float(row[f"{what} Time(us)"]) for what in ("Total", "Min", "Max")]
            assert (int(row["Count"]), cells) == (len(us), approx([sum(us), min(us), max(us)]))


def test_unions_of_intervals_give_the_true_steps(eventful):
    for capture in eventful.captures:
        rows, vendor = read(capture), read(capture, "step_trace_time.csv")
        assert [step.whole for step in capture.steps] == [True, True, False]
        for step, vendor_row in zip(capture.steps, vendor, strict=True):
            own = [row for row in rows if int(row["Step Id"]) == step.step]
            later = [interval(row)[0] for row in rows if int(row["Step Id"]) > step.step]
            end = min(later, default=max(interval(row)[1] for row in own))
            computing = union(interval(row) for row in own if not is_collective(row))
            busy = union(map(interval, own))
            parts = computing, busy - computing, float(end - interval(own[0])[0]) - busy
            assert (step.computing_us, step.exposed_communication_us, step.free_us) == approx(parts)
            columns = "Computing", "Communication(Not Overlapped)", "Free"
            assert tuple(float(vendor_row[column]) for column in columns) == approx(parts)
        assert capture.steps[0].overlapped_us > 0


def test_a_collective_ends_at_once_on_both_ranks_of_its_group(eventful):
    ends = defaultdict(list)
    for capture in eventful.captures:
        for row in filter(is_collective, read(capture)):
            if row["Step Id"] != "12":
                ends[row["Name"]].append(interval(row)[1])
    assert len(ends) == 2 * 5 * 2  # steps, collectives in each, groups of each kind
    assert all(len(found) == 2 and found[0] == found[1] for found in ends.values())


def test_communication_json_splits_each_collective(eventful):
    capture = eventful.captures[0]
    steps = json.loads(next(capture.path.rglob("communication.json")).read_text())
    times = {
        key.split("@")[0]: entry["Communication Time Info"]
        for kinds in steps.values()
        for entries in kinds.values()
        for key, entry in entries.items()
        if key != "Total Op Info"
    }
    assert {name: 1000 * info["Elapse Time(ms)"] for name, info in times.items()} == approx(
        {row["Name"]: float(row["Duration(us)"]) for row in read(capture) if is_collective(row)}
    )
    waited = sum(total.waiting_us for total in capture.collectives.values())
    assert 1000 * sum(info["Wait Time(ms)"] for info in times.values()) == approx(waited)


def test_the_others_wait_for_a_straggler(tmp_path):
    slowdown = Slowdown(1.12, "MatMulV3", rank=5)
    truth = write_run(tmp_path, replace(QUIET, ranks=8, slowdowns=(slowdown,)))
    fast, slow = truth.captures[0].steps[1], truth.captures[5].steps[1]
    excess = slow.computing_us - fast.computing_us
    assert excess == approx(0.12 * truth.captures[0].operators["MatMulV3"].total_us / 3, rel=1e-4)
    assert excess / fast.computing_us == approx(0.025, abs=0.003)
    assert fast.exposed_communication_us - slow.exposed_communication_us == approx(excess, rel=0.1)
    assert fast.step_us == slow.step_us


def test_an_early_stage_waits_for_a_heavier_one(tmp_path):
    truth = write_run(tmp_path, replace(QUIET, stages=2, stage_imbalance=0.3))
    first, last = (capture.steps[1] for capture in truth.captures)
    assert last.computing_us / first.computing_us == approx(1.3, abs=0.005)
    assert first.exposed_communication_us == approx(0.3 * first.computing_us, rel=0.1)


def test_a_slowdown_can_hit_one_shape(tmp_path):
    before = write_run(tmp_path / "a", RunSpec())
    slowdown = Slowdown(1.5, "MatMulV3", UP_PROJECTION)
    after = write_run(tmp_path / "b", RunSpec(slowdowns=(slowdown,)))
    ratios = {key: after.shapes[key].total_us / t.total_us for key, t in before.shapes.items()}
    assert ratios == approx(dict.fromkeys(ratios, 1) | {("MatMulV3", UP_PROJECTION): 1.5}, rel=1e-5)


def test_host_delay_is_free_time_on_its_rank_and_waiting_on_the_other(tmp_path):
    truth = write_run(tmp_path, RunSpec(stages=2, idle_us=5000, idle_ranks=(1,)))
    waiting, delayed = (capture.steps[1] for capture in truth.captures)
    assert delayed.free_us - waiting.free_us == approx(5000, rel=0.02)
    assert waiting.exposed_communication_us > 4500


def test_counters_agree_with_the_chip_and_the_shapes(tmp_path):
    truth = write_run(tmp_path, RunSpec(cube_cores=20, clock_mhz=1650))
    rows = read(truth.captures[0])
    for row in (row for row in rows if row["Accelerator Core"] == "AI_CORE"):
        cycles, duration = int(row["aic_total_cycles"]), float(row["Duration(us)"])
        assert 100 * cycles / (duration * float(row["cube_utilization(%)"])) == approx(33000, abs=1)
        assert float(row["aicore_time(us)"]) == approx(cycles / 1650 / 20, abs=0.002)
        assert (row["aiv_time(us)"], row["aiv_vec_ratio"]) == ("0.0", "0.0")
    slow = next(row for row in rows if row["Input Shapes"] == f'"{SLOW_MATMUL}"')
    flops = 2 * 4096 * 16384 * 1024
    assert flops / float(slow["Duration(us)"]) / (33000 * 8192) == approx(0.28, abs=0.01)
    executed = int(slow["aic_total_cycles"]) * float(slow["aic_mac_ratio"]) * 8192
    assert 1 < executed / flops < 1.1


def test_rows_have_the_vendors_text_form(eventful):
    lines = next(eventful.paths[0].rglob("kernel_details.csv")).read_text().splitlines()
    assert f',"""{UP_PROJECTION}""",DT_BF16;DT_BF16,ND;ND,' in "".join(lines)
    assert all(line.count("\t,") == 1 for line in lines[1:])
    assert next(line for line in lines if "hcom_" in line).endswith(",0" + ",N/A" * 34)


@pytest.mark.parametrize(
    ("spec", "real", "table"),
    [
        (RunSpec(), "llm-train-4rank-level2", "kernel_details.csv"),
        (RunSpec(), "llm-train-4rank-level2", "op_statistic.csv"),
        (RunSpec(), "llm-train-4rank-level2", "step_trace_time.csv"),
        (RunSpec(level=0), "ddp-2rank-text-level0", "kernel_details.csv"),
    ],
)
def test_headers_are_those_of_real_captures(corpus, tmp_path, spec, real, table):
    write_run(tmp_path, spec)
    ours, theirs = (
        next(folder.rglob(table)).read_text().splitlines()[0]
        for folder in (tmp_path, corpus / "captures" / real)
    )
    assert ours == theirs


def _columns(path):
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master")]
        return {t: [c[1] for c in db.execute(f"PRAGMA table_info({t})")] for t in tables}


def test_database_tables_are_those_of_real_exports(corpus, tmp_path):
    write_run(tmp_path, RunSpec(layout="sqlite"))
    captures, real = corpus / "captures", {}
    for folder, pattern in [
        ("ddp-2rank-db-level1", "ascend_pytorch_profiler_0.db"),
        ("simt-scatter-prof", "msprof_*.db"),
        ("llm-train-4rank-level2", "analysis.db"),
    ]:
        real |= _columns(next((captures / folder).rglob(pattern)))
    for path in tmp_path.rglob("*.db"):
        for table, columns in _columns(path).items():
            # A viewer has added its own columns to the end of some real tables.
            assert columns == real[table][: len(columns)]


def test_slices_hold_each_row_once(tmp_path):
    capture = write_run(tmp_path, RunSpec(layout="msprof", slice_rows=57)).captures[0]
    rows = read(capture, "op_summary_slice_*.csv")
    assert len(list(capture.path.rglob("op_summary_slice_*.csv"))) == 3
    assert len({row["Task Start Time(us)"] for row in rows}) == len(rows) == capture.rows == 171
    assert len(rows[0]) == 46


def test_cycles_follow_the_schedule(tmp_path):
    truth = write_run(tmp_path, RunSpec(skip_first=10, wait=5, warmup=2, steps=3, cycles=2))
    steps = [sorted({int(row["Step Id"]) for row in read(c)}) for c in truth.captures]
    assert steps == [[17, 18, 19]] * 2 + [[27, 28, 29]] * 2


def test_broken_ranks(tmp_path):
    truth = write_run(
        tmp_path, RunSpec(ranks=4, missing_ranks=(0,), raw_ranks=(1,), cut_ranks=(2,))
    )
    raw, cut, ready = truth.captures
    assert sorted(tmp_path.iterdir()) == [raw.path, cut.path, ready.path]
    assert (raw.rows, list(raw.path.rglob("*.csv"))) == (0, [])
    *whole, broken = read(cut)
    assert len(whole) == cut.rows < ready.rows
    assert broken["cube_utilization(%)"] is None


def test_extra_and_dropped_operators(tmp_path):
    odd = ExtraOp('=1+1,"<b>', duration_us=50, calls=4)
    truth = write_run(tmp_path, replace(QUIET, extra_ops=(odd,), dropped_types=("Cast",)))
    calls = Counter(row["Type"] for row in read(truth.captures[0]))
    assert (calls[odd.op_type], calls["Cast"]) == (12, 0)
    assert truth.operators[odd.op_type].total_us == approx(2 * 12 * 50)


def test_files_are_as_old_as_the_capture_unless_fresh(tmp_path):
    spec = RunSpec(ranks=4, ranks_per_host=2, host_folders=True)
    truth = write_run(tmp_path / "old", spec)
    write_run(tmp_path / "new", replace(spec, fresh=True))
    assert [path.parent.name for path in truth.paths] == ["synthetic-000"] * 2 + [
        "synthetic-001"
    ] * 2
    for folder, moment in ("old", spec.started.timestamp()), ("new", time.time()):
        files = [path for path in (tmp_path / folder).rglob("*") if path.is_file()]
        assert max(abs(path.stat().st_mtime - moment) for path in files) < 600


@pytest.mark.parametrize(
    ("knobs", "complaint"),
    [
        ({"ranks": 3, "stages": 2}, "do not divide"),
        ({"raw_ranks": (2,)}, "no rank 2"),
        ({"steps": 0}, "start at 1"),
        ({"layout": "sqlite", "cut_ranks": (0,)}, "can be cut"),
        ({"slowdowns": (Slowdown(2, "Conv2D"),)}, "matches no kernel"),
    ],
)
def test_a_spec_that_cannot_be_planted_is_refused(tmp_path, knobs, complaint):
    with pytest.raises(ValueError, match=complaint):
        write_run(tmp_path, RunSpec(**knobs))
