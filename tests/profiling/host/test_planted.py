"""Generated traces and databases: planted faults, settings, damage and the report."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from ascend_assets import analyze
from ascend_assets.captures.discovery.find_runs import find_runs
from ascend_assets.captures.host.timeline import CAUSES
from ascend_assets.core.errors import UsageError
from ascend_assets.core.options import Filter, Options
from ascend_assets.profiling.analyze import lazy_tables
from ascend_assets.profiling.host.idle import idle_cause_table
from ascend_assets.profiling.report.documents import run_report_html
from ascend_assets.store.config import read_config
from ascend_assets.synthetic.model_code import DATA_LOADER_LINE, GC_FUNCTION, SYNC_LINE
from ascend_assets.synthetic.run import HostTrace, RunSpec, write_run

STEPS = 4
FAULTS = HostTrace(data_loader_us=12_000, gc_us=3000, sync_us=2500, slow_module="Linear_6")
HEALTHY = RunSpec(layers=3, steps=STEPS, host_trace=HostTrace())
FAULTY = replace(HEALTHY, host_trace=FAULTS)
SMALL = RunSpec(ranks=1, layers=1, steps=2, host_trace=HostTrace(data_loader_us=9000))
HOST_KINDS = {*CAUSES, "idle_gaps", "slow_module"}


def tables_of(path, **options):
    (run,) = find_runs(path).runs
    return lazy_tables(run, Options(**options))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    @cache
    def written(name, layout):
        spec = replace({"healthy": HEALTHY, "faulty": FAULTY}[name], layout=layout)
        truth = write_run(tmp_path_factory.mktemp(name), spec)
        return truth, tables_of(truth.folder)

    return written


@pytest.fixture
def trace(tmp_path):
    write_run(tmp_path / "job", SMALL)
    return next(tmp_path.rglob("trace_view.json"))


def checks(tables):
    return dict(zip(tables["health"]["check"], tables["health"]["message"], strict=True))


@pytest.mark.parametrize("layout", ["torch", "sqlite"])
def test_each_planted_fault_is_found_at_its_place_and_size(job, layout):
    (truth, tables), healthy = job("faulty", layout), job("healthy", layout)[0]
    findings = tables["findings"]
    found = findings[findings["kind"].isin(HOST_KINDS)].set_index("kind")
    slower_us = sum(s.computing_us for s in truth.steps) - sum(
        s.computing_us for s in healthy.steps
    )

    assert found["recoverable_us"].to_dict() == pytest.approx(
        {
            # The wait before the first step lies before the first kernel.
            "data_loader": FAULTS.data_loader_us * (STEPS - 1) / STEPS,
            "gc": FAULTS.gc_us,
            "synchronisation": FAULTS.sync_us,
            "slow_module": slower_us / len(truth.steps),
        },
        rel=0.05,
    )
    assert "waits 12.0 ms on average" in found.at["data_loader", "evidence"]
    for kind, line in (("data_loader", DATA_LOADER_LINE), ("gc", GC_FUNCTION)):
        assert found.at[kind, "source_line"].endswith(line)
    assert SYNC_LINE in found.at["synchronisation", "title"]
    assert found.at["synchronisation", "framework_op"] == "aten::item"
    assert found.at["slow_module", "module"] == tables["modules"].at[0, "module"] == "Linear_6"


@pytest.mark.parametrize("layout", ["torch", "sqlite"])
def test_the_parts_add_up_to_the_generators_times(job, layout):
    truth, tables = job("faulty", layout)
    idle = tables["idle_causes"].query("not before_first_kernel")
    computing_us = sum(step.computing_us for step in truth.steps)

    for rank, total_us in idle.groupby("rank")["total_us"].sum().items():
        assert total_us == pytest.approx(sum(s.free_us for s in truth.steps if s.rank == rank))
    for name in ("framework_ops", "modules"):
        assert tables[name]["total_us"].sum() == pytest.approx(computing_us)
    norm = tables["modules"].set_index("module").loc["RMSNorm_1"]
    assert norm["kernels"] == 2 * len(truth.steps) and norm["backward_us"] > 0


@pytest.mark.parametrize("layout", ["torch", "sqlite"])
def test_a_healthy_host_raises_nothing_although_it_waits_for_long(job, layout):
    _, tables = job("healthy", layout)
    findings = tables["findings"]

    assert HOST_KINDS.isdisjoint(findings["kind"]) and tables["health"].empty
    kernels = findings[findings["op_type"].notna() & (findings["kind"] != "exposed_communication")]
    assert len(kernels) >= 3
    assert all("model.py(96): forward" in evidence for evidence in kernels["evidence"])
    assert findings.set_index("kind").at["ai_cpu", "framework_op"] == "aten::cumsum"


def test_the_op_and_module_at_a_host_time(job):
    host = job("healthy", "torch")[1]["host_events"].by_rank[0]
    ops, modules = host.scopes_at(np.append(host.kernels["enqueue_ns"], 0))

    assert ops.tolist() == [*host.text(host.kernels["op"]), None]
    assert modules.tolist() == [*host.text(host.kernels["module"]), None]


def test_filters_apply(job):
    truth, _ = job("faulty", "torch")
    step = truth.steps[1]
    tables = tables_of(truth.folder, filter=Filter((step.step,), (0,), "SwiGlu$"))

    assert tables["framework_ops"][["op", "kernels"]].to_numpy().tolist() == [
        ["npu::npu_swiglu", 3]
    ]
    assert tables["idle_causes"]["total_us"].sum() == pytest.approx(step.free_us)


def test_steps_that_were_inferred_count_like_recorded_ones(tmp_path):
    write_run(tmp_path, replace(SMALL, steps=STEPS))
    next(tmp_path.rglob("step_trace_time.csv")).unlink()
    table = next(tmp_path.rglob("kernel_details.csv"))
    pd.read_csv(table, dtype=str, na_filter=False).drop(columns="Step Id").to_csv(
        table, index=False
    )

    tables = tables_of(tmp_path)

    assert len(tables["steps"]) == STEPS
    assert tables["idle_causes"]["per_step_us"].sum() == pytest.approx(
        tables["steps"]["free_us"].mean()
    )


def test_the_most_idle_ranks_are_read_unless_others_are_named(tmp_path):
    write_run(tmp_path, replace(SMALL, ranks=4, host_trace=HostTrace(gc_us=9000, ranks=(2,))))
    few = {"analysis": {"timelines": {"most_ranks": 1}}}

    default = tables_of(tmp_path, thresholds=few)
    others = tables_of(tmp_path, timeline_ranks=(0, 1, 7))

    assert default["host_timelines"]["rank"].tolist() == [2]
    assert "of the 4 ranks: 2." in checks(default)["timeline_ranks"]
    assert HOST_KINDS.intersection(default["findings"]["kind"]) == {"gc"}
    # The causes on ranks 0 and 1 do not explain why rank 2 is idle.
    assert others["host_timelines"]["rank"].tolist() == [0, 1]
    assert others["findings"].set_index("kind").at["idle_gaps", "ranks"] == "2"
    assert len(tables_of(tmp_path, thresholds=few, timeline_ranks="all")["host_timelines"]) == 4


@pytest.mark.parametrize(
    ("written", "meant"),
    [('"0-2, 8"', (0, 1, 2, 8)), ('"3"', (3,)), ("[1]", (1,)), ('"all"', "all"), ('"none"', ())],
)
def test_the_setting(tmp_path, written, meant):
    (tmp_path / "config.toml").write_text(f"timeline_ranks = {written}")

    assert read_config(tmp_path / "config.toml").options.timeline_ranks == meant


def test_the_flag_turns_timelines_off(trace, tmp_path, cli):
    done = cli("analyze", tmp_path / "job", "--timeline-ranks", "none", "--output-path", tmp_path)

    assert done.returncode == 0
    assert "No host timeline was read" in (tmp_path / "health.csv").read_text()
    assert "idle_gaps" in (tmp_path / "findings.csv").read_text()
    with pytest.raises(UsageError):
        analyze(tmp_path / "job", timeline_ranks="0-3")


DAMAGE = {
    "is cut off or damaged": lambda content: content[: len(content) * 2 // 3 + 7] + b'"',
    "export failed halfway": lambda content: content[: content.index(b', {"name": "process_name"')],
    "does not begin with a list": lambda content: b"",
    "launch none of this capture's kernels": lambda content: content.replace(
        b'"ts": "17', b'"ts": "16'
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_trace_costs_only_its_own_tables(trace, tmp_path, message):
    trace.write_bytes(DAMAGE[message](trace.read_bytes()))

    tables = tables_of(tmp_path)

    ((severity, said),) = tables["health"][["severity", "message"]].to_numpy()
    assert severity == "warning" and message in said
    assert tables["idle_causes"].empty and len(tables["operators"])


def test_events_with_impossible_values_are_counted(trace, tmp_path):
    events = json.loads(trace.read_bytes())
    good = {"ph": "X", "cat": "cpu_op", "name": "x", "tid": 1, "ts": "5.000", "dur": 1}
    bad = [
        {"ts": "soon"},
        {"ts": None},
        {"ts": "1e400"},
        {"dur": 1e300},
        {"tid": []},
        {"ts": "-1.000"},
    ]
    trace.write_text(json.dumps([*(good | each for each in bad), *events], indent=1))

    tables = tables_of(tmp_path)

    assert "6 event(s)" in checks(tables)["bad_trace_events"]
    assert tables["idle_causes"].at[0, "cause"] == "data_loader"


def test_without_a_launch_queue_the_launch_leads_to_the_op(trace, tmp_path):
    before, events = tables_of(tmp_path), json.loads(trace.read_bytes())
    callers = {e["args"]["correlation_id"]: e["tid"] for e in events if e.get("cat") == "enqueue"}
    for event in events:
        if event["name"] == "Node@launch":
            event["tid"] = callers[event["args"]["connection_id"]]
    gone = ("enqueue", "dequeue", "async_npu")
    trace.write_text(json.dumps([event for event in events if event.get("cat") not in gone]))

    assert tables_of(tmp_path)["modules"].equals(before["modules"])


@pytest.mark.parametrize(
    ("call", "kind", "advice"),
    [
        ("aclrtMallocPhysical", "allocation", "empty_cache"),
        ("opCompile", "compile_path", "pad the"),
    ],
)
def test_a_slow_cann_call_has_its_own_fix(tmp_path, call, kind, advice):
    write_run(tmp_path, replace(SMALL, host_trace=HostTrace(gc_us=5000)))
    trace = next(tmp_path.rglob("trace_view.json"))
    as_call = {
        "name": f"AscendCL@{call}",
        "cat": None,
        "args": {"Thread Id": 1, "connection_id": 0},
    }
    events = json.loads(trace.read_bytes())
    trace.write_text(json.dumps([e | as_call if e["name"] == "GC" else e for e in events]))

    first = tables_of(tmp_path)["findings"].iloc[0]

    assert (first["kind"], first["recoverable_us"]) == (kind, pytest.approx(5000, rel=0.05))
    assert advice in first["advice"]


def test_the_gaps_before_a_replayed_graphs_kernels_have_no_known_cause(trace, tmp_path):
    events = json.loads(trace.read_bytes())
    for event in events:
        if "GatherV2" in event["name"] and "Model Id" in event["args"]:
            event["args"]["Model Id"] = 1
    trace.write_text(json.dumps(events))

    tables = tables_of(tmp_path)

    assert tables["idle_causes"].at[0, "cause"] == "unlinked"
    assert HOST_KINDS.intersection(tables["findings"]["kind"]) == {"idle_gaps"}


def test_the_database_is_preferred_and_the_trace_stands_in_for_it(trace, tmp_path):
    write_run(tmp_path / "other", replace(SMALL, layout="sqlite"))
    database = shutil.copy(next(tmp_path.rglob("ascend_pytorch_profiler.db")), trace.parent)
    archive = shutil.make_archive(tmp_path / "packed", "gztar", tmp_path / "job")
    assert tables_of(tmp_path / archive)["host_timelines"].at[0, "source"] == "database"

    with closing(sqlite3.connect(database)) as connection:
        connection.execute("ALTER TABLE PYTORCH_API DROP COLUMN globalTid")
    archive = shutil.make_archive(tmp_path / "packed", "gztar", tmp_path / "job")
    tables = tables_of(tmp_path / archive)

    assert tables["host_timelines"].at[0, "source"] == "trace"
    assert "unreadable_timeline" in checks(tables)


def test_the_report_draws_the_step_and_keeps_text_as_text(trace, tmp_path):
    hostile = "<img src=x onerror=alert(1)>{rank}"
    trace.write_text(trace.read_text().replace("train.py(112)", hostile))
    tables = tables_of(tmp_path).tables()

    page = run_report_html("job", tables)

    assert re.search(r'<text class="cause"[^>]*>Data loader 9\.15 ms</text>', page)
    assert "<img" not in page and "&lt;img src=x onerror=alert(1)&gt;{rank}" in page
    assert "not recorded" in page and "gc_detect_threshold=1" in page
    assert "数据加载 9.15 ms" in run_report_html("job", tables, "zh")
    lanes = tables["step_lanes"].query("lane == 'compute'")
    drawn_us = (lanes["duration_us"] * lanes["share"]).sum()
    assert drawn_us == pytest.approx(tables["steps"].at[0, "computing_us"], rel=0.03)


def test_a_report_without_a_timeline_gets_one_line(trace, tmp_path):
    trace.unlink()

    page = run_report_html("job", tables_of(tmp_path).tables())

    (line,) = (line for line in page.splitlines() if "trace_view.json" in line)
    assert "profile_memory=True" in line
    assert 'id="idle"' not in page and 'id="model"' not in page


def test_idle_time_per_step_leaves_out_the_steps_that_the_step_time_leaves_out(job):
    """A server's step time is that of its decodes, without the prefills and the pauses."""
    _, tables = job("faulty", "torch")
    steps = tables["steps"]
    # No wait for the data loader follows the last step.
    is_last = steps["step"] == steps["step"].max()

    idle = idle_cause_table(tables["digest"], steps.assign(in_mean=is_last), tables["host_events"])

    assert idle.groupby("rank")["per_step_us"].sum().tolist() == pytest.approx(
        steps.loc[is_last, "free_us"].tolist(), abs=0.01
    )
