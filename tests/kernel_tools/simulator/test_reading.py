"""The forms that a simulator capture takes, on constructed input."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascend_assets.core.files import write_files
from ascend_assets.formats import trace_events
from ascend_assets.kernel_tools.analyze import analyze_kernel
from ascend_assets.kernel_tools.evidence import text_files
from ascend_assets.kernel_tools.simulator.activity import Spans
from ascend_assets.synthetic import kernel_simulator as sim
from tests.kernel_tools.helpers import one, read_only, rows, simulate, statuses

NAME = "core0.veccore0"
STARTS, ENDS = f"{NAME}.instr_popped_log.dump", f"{NAME}.instr_log.dump"
LOADS = [sim.move(1, "OUT->UB", 1024, 100 * at, 100 * at + 60 + at) for at in range(6)]
INTERVALS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=8)


def read(folder, files):
    write_files(
        folder,
        {name: text if isinstance(text, bytes) else text.encode() for name, text in files.items()},
    )
    return read_only(folder)


def times(reading):
    return reading.contents[0].executions[["start", "end"]].to_numpy().tolist()


def spans_and_set(intervals):
    starts, ends = np.array(intervals, int).reshape(-1, 2).T
    return Spans.covering(starts, ends), {t for start, end in intervals for t in range(start, end)}


@given(INTERVALS, INTERVALS)
def test_spans_behave_like_sets_of_cycles(first, second):
    (ours, cycles), (other, other_cycles) = spans_and_set(first), spans_and_set(second)
    each = np.arange(32)
    for spans, wanted in [
        (ours, cycles),
        (ours & other, cycles & other_cycles),
        (ours - other, cycles - other_cycles),
    ]:
        assert set(np.flatnonzero(spans.within(each, each + 1))) == wanted
        assert spans.cycles == len(wanted)


def test_a_log_in_parts_and_in_many_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "_CHUNK_BYTES", 200)
    files = sim.dump_files({NAME: LOADS})
    lines = files.pop(ENDS).splitlines(True)
    files |= {ENDS: b"".join(lines[4:]), f"{NAME}.instr_log.1.dump": b"".join(lines[:4])}
    assert times(read(tmp_path, files)) == [[one.start, one.end] for one in LOADS]


def test_an_end_that_is_logged_twice_counts_once_and_late(tmp_path):
    files = sim.dump_files({NAME: LOADS[:2]})
    files[ENDS] = sim.dump_files({NAME: [*LOADS[:2], replace(LOADS[0], end=68)]})[ENDS]
    reading = read(tmp_path, files)
    assert (times(reading), reading.contents[0].sub_cores[0].unpaired_lines) == (
        [[0, 68], [100, 161]],
        0,
    )


def test_a_line_cut_inside_an_operand_is_not_misread(tmp_path):
    files = sim.dump_files({NAME: LOADS})
    files[STARTS] = files[STARTS][: files[STARTS].rindex(b"0010,")]
    reading = read(tmp_path, files)
    assert reading.contents[0].moves["bytes"].tolist() == [1024] * 5
    assert [note.check for note in reading.notes] == ["malformed_lines"]


def test_one_bad_sub_core_spares_the_rest(tmp_path):
    files = sim.dump_files(dict.fromkeys([NAME, "core1.veccore0", "core2.veccore0"], LOADS))
    files["core1.veccore0.instr_log.dump"] = bytes(range(256))
    del files["core2.veccore0.instr_popped_log.dump"]
    reading = read(tmp_path, files)
    assert [one.name for one in reading.contents[0].sub_cores] == [NAME]
    assert [note.check for note in reading.notes] == ["malformed_lines", "log_alone", "log_alone"]


def control(position, count_mode, start):
    detail = f"SPR:CTRL, XN:X0={count_mode << 56:#x}, "
    return sim.Execution(position, "SCALAR", "MOV_SPR_XN", detail, start, start + 1)


def test_the_mask_mode_follows_the_program_not_the_clock(tmp_path):
    executions = [
        control(1, True, 10),
        control(4, False, 12),
        sim.mask(2, 0, 4096, 500),
        sim.vector(3, "VADDS", 1, 510, 600),
        sim.vector(5, "VADDS", 3, 600, 700),
    ]
    counted, masked = rows(simulate(tmp_path, {NAME: executions}), "sim_vector")
    assert (counted["mode"], counted["elements"]) == ("count", 4096)
    assert (masked["mode"], masked["mask"], masked["elements"]) == ("bit", 1 + 64, 3 * 65)


@pytest.mark.parametrize(
    ("name", "detail", "channel", "size"),
    [
        ("MOV_OUT_TO_UB", "Src:OUT, Dst:UB, XM:X8=0xf0000000100200,", "OUT->UB", 16_384),
        ("MOV_SRC_TO_DST_ALIGN", "Src:UB, Dst:OUT, XM:X8=0xd0030,", "UB->OUT", 3 * 13),
        ("MOV_OUT_TO_L1_MULTI_ND2NZ", "XM:X1=0x4000200010, Dtype:B16,", "OUT->L1", 32 * 64 * 2),
        ("LOAD_2D", "Src:L1, Dst:L0A, XM:X1=0x40000,", "L1->L0A", 4 * 512),
        ("FIX_L0C_TO_DST", "Src:L0C, Dst:OUT, XM:X1=0x100200, XT:X2=0,", "L0C->OUT", 32 * 16 * 4),
        ("mov_out_to_ub", "(xd:0, xdValue:0x0, xmValue:0x10012, x:0)", "OUT->UB", 32),
        ("DMA_MOV", "Src:OUT, Dst:UB, XD:X0=0,", "OUT->UB", None),
    ],
)
def test_the_size_of_each_kind_of_move(tmp_path, name, detail, channel, size):
    reading = read(tmp_path, sim.dump_files({NAME: [sim.Execution(0, "MTE2", name, detail, 0, 9)]}))
    (move,) = rows({"moves": reading.contents[0].moves}, "moves")
    assert (move["channel"], move["bytes"]) == (channel, size)


def test_the_lines_of_a_310p(tmp_path):
    def log(late):
        return (
            f"[{10 + late:08}](PC: 0x100) VECTOR0 : (Binary: 0x80400000) movemask(mask:0, X1:ff)\n"
            f"[{12 + late:08}](PC: 0x104)@CORE0 VECTOR0 ISSUE : (Binary: 0x1) "
            "vadd(type:7, repeat:2)\n"
        )

    queued = "[00000011](PC: 0x104) VECTOR0 : (Binary: 0x1) vadd poped from IQ\n"
    read(tmp_path, {"core0_instr_popped_log.dump": queued + log(0), "core0_instr_log.dump": log(5)})
    result = analyze_kernel(tmp_path)
    row = one(result, "sim_vector", sub_core="core0")
    assert (row["executions"], row["elements"], row["input_bytes"]) == (1, 16, 16 * 4 * 2)
    assert one(result, "sim_contention")["cycles"] == 0


def test_an_ascend_950_pairs_by_id_and_says_what_it_cannot_tell(tmp_path):
    def line(cycle, number):
        site = "(PC: 0x100) RVECEX   : (Binary: 0x083dd2b8)"
        return f"[info] [{cycle:08}] {site} (ID: {number:06}) RV_VADD  x,\n"

    reading = read(tmp_path, {STARTS: line(1, 1) + line(2, 2), ENDS: line(5, 2) + line(9, 1)})
    assert times(reading) == [[1, 9], [2, 5]]
    found = statuses(analyze_kernel(tmp_path))
    assert (found["vector_instructions"], found["stalls"]) == ("unavailable", "done")


def test_a_trace_reveals_its_clock_or_says_that_it_is_unknown(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_events, "CHUNK_BYTES", 400)
    path = f"simulator/{NAME}/trace.json"
    flagged = read(tmp_path, {path: sim.trace_file([*LOADS, sim.set_flag(2, "MTE2", 700)])})
    np.testing.assert_allclose(times(flagged)[:6], [[one.start, one.end] for one in LOADS], atol=2)
    assert flagged.notes == ()
    assert [note.check for note in read(tmp_path, {path: sim.trace_file(LOADS)}).notes] == [
        "clock_unknown"
    ]


def test_a_cut_trace_keeps_its_earlier_events(tmp_path):
    trace = json.loads(sim.trace_file(LOADS))
    del trace["traceEvents"][0]["ts"]
    reading = read(tmp_path, {f"{NAME}/trace.json": json.dumps(trace, indent=1)[:-40]})
    assert len(times(reading)) == 4
    assert {"trace_cut", "incomplete_events"} <= {note.check for note in reading.notes}


def test_folders_are_not_added_to_dumps_that_number_their_cores_otherwise(tmp_path):
    files = {f"dump/{name}": log for name, log in sim.dump_files({"core7.veccore0": LOADS}).items()}
    reading = read(tmp_path, files | {f"simulator/{NAME}/trace.json": sim.trace_file(LOADS)})
    assert [one.name for one in reading.contents[0].sub_cores] == ["core7.veccore0"]


def test_a_table_saved_by_a_spreadsheet(tmp_path):
    table = (
        "instr;addr;pipe;call_count;cycles;running_time(us);detail\r\n"
        "MOV_OUT_TO_UB;0x10;MTE2;32;900;0,5;Src:OUT,Dst:UB,XM:X8=0x20010,\r\n"
        "ADD;20,0;SCALAR;3;120.000;0;\r\n"
        "MUL;24;SCALAR;many;12;0;\r\n"
        "END_LABEL;286331153;MTE2;3;8;0;id:470\r\n"
    )
    read(tmp_path, {f"{NAME}_instr_exe_20260101120000000.csv": table.encode("utf-16")})
    result = analyze_kernel(tmp_path)
    assert [one(result, "sim_transfers")[key] for key in ("count", "bytes", "small")] == [
        32,
        2048,
        32,
    ]
    assert (one(result, "sim_scalar")["pc"], one(result, "kernel_evidence")["state"]) == (
        "0x14",
        "partly_read",
    )
    assert one(result, "sim_scalar")["cycles"] == 120_000
    assert (statuses(result)["small_packets"], statuses(result)["stalls"]) == (
        "approximate",
        "unavailable",
    )


def test_a_total_row_is_no_source_line(tmp_path):
    table = 'line,call count,cycles\nk.cpp:3,2,"1,500"\ninternal:0,1,9\nTotal,3,1509\n'
    read(tmp_path, {"code_exe_prof.csv": table})
    found = rows(analyze_kernel(tmp_path), "sim_lines")
    assert [(row["source_line"], row["cycles"]) for row in found] == [(3, 1500), (None, 9)]


def test_the_timeline_adds_up_to_the_pipes_work(tmp_path):
    result = simulate(tmp_path, {NAME: LOADS})
    work = rows(result, "sim_timeline", state="work")
    drawn = sum(row["share"] * (row["end_cycle"] - row["start_cycle"]) for row in work)
    assert drawn == pytest.approx(sum(one.end - one.start for one in LOADS), abs=0.01)
    assert {row["state"] for row in rows(result, "sim_timeline")} == {"work", "enqueue"}


def test_no_analysis_is_called_exact_when_a_sub_core_is_lost(tmp_path):
    whole = simulate(tmp_path, {NAME: LOADS, "core1.veccore0": LOADS, "core2.veccore0": LOADS})
    next(tmp_path.rglob(ENDS)).unlink()
    partial = analyze_kernel(tmp_path)
    assert (statuses(whole)["multi_core"], statuses(partial)["multi_core"]) == (
        "done",
        "approximate",
    )
    assert "done" not in statuses(partial).values()


@pytest.mark.parametrize(("folders", "checks"), [(1, []), (3, ["folders_left_out"])])
def test_sub_cores_that_cannot_be_joined_to_the_dumps_are_counted(tmp_path, folders, checks):
    table = b'instr,addr,pipe,call_count,cycles,running_time(us),detail\nEND,4,SCALAR,1,1,0,""\n'
    write_files(
        tmp_path, {f"simulator/core{n}.veccore0/instr_exe.csv": table for n in range(folders)}
    )
    health = rows(simulate(tmp_path, {"core7.veccore0": LOADS}), "kernel_health")
    assert [row["check"] for row in health] == checks
    assert all("(2)" in row["message"] for row in health)


@pytest.mark.parametrize(("launched", "checks"), [(2, []), (8, ["blocks_missing"])])
def test_an_on_board_table_that_lacks_blocks(tmp_path, launched, checks):
    files = {
        "OpBasicInfo.csv": f"Op Name,Block Dim,\ngelu,{launched},\n",
        "PipeUtilization.csv": "block_id,sub_block_id,aiv_time(us),\n0,vector0,5,\n1,vector0,5,\n",
    }
    assert [found.check for found in read(tmp_path, files).notes] == checks


def test_a_trace_without_a_clock_gives_times_and_shares_but_no_cycles(tmp_path):
    # At the generator's 1,800 MHz: 1 us of work, 0.5 us idle, and 1 us of work.
    loads = [sim.move(1, "OUT->UB", 1024, start, start + 1800) for start in (0, 2700)]
    added = replace(sim.scalar(2, "ADD", 0, 180), code="k.cpp:3")
    read(tmp_path, {f"{NAME}/trace.json": sim.trace_file([*loads, added])})
    result = analyze_kernel(tmp_path)
    stall, finding = (
        one(result, "sim_stalls", cause="enqueue"),
        one(result, "kernel_findings", kind="stall"),
    )

    for table in result.tables.values():
        assert table.filter(like="cycle").isna().all(axis=None)
    assert (stall["duration_ns"], stall["window_ns"], stall["share"]) == (500, 2500, 0.2)
    assert "500 ns, 20.0%" in finding["observation"]
    assert [one(result, name)["duration_ns"] for name in ("sim_scalar", "sim_lines")] == [100, 100]
    assert ">ns</text>" in result.files()["kernel_report.html"].decode()


def test_a_table_gives_a_clock_that_no_known_chip_has(tmp_path):
    trace = sim.trace_file([sim.move(1, "OUT->UB", 1024, 0, 1800)])
    table = f"instr,addr,pipe,call_count,cycles\nMOV_OUT_TO_UB,{LOADS[0].pc},MTE2,1,1500\n"
    reading = read(tmp_path, {f"{NAME}/trace.json": trace, f"{NAME}/instr_exe.csv": table})
    assert (times(reading), reading.notes) == ([[0, 1500]], ())


def test_a_trace_without_a_clock_is_not_mixed_with_cycles(tmp_path):
    files = {f"dump/{name}": log for name, log in sim.dump_files({NAME: LOADS}).items()}
    for name in (NAME, "core1.veccore0"):
        files[f"simulator/{name}/trace.json"] = sim.trace_file(LOADS)
    reading = read(tmp_path, files)

    assert [one.name for one in reading.contents[0].sub_cores] == [NAME]
    assert [(note.check, note.severity) for note in reading.notes] == [("traces_left_out", "error")]


@pytest.mark.parametrize(("barrier", "cause"), [(True, "unknown"), (False, "enqueue")])
def test_a_trace_does_not_blame_a_barriers_stall_on_another_cause(tmp_path, barrier, cause):
    work = [sim.vector(1, "VADD", 8, 0, 1800), sim.vector(3, "VADD", 8, 3600, 5400)]
    sync = [sim.set_flag(4, "MTE2", 0), *[sim.barrier_all(2, 1800, 3600)] * barrier]
    read(tmp_path, {f"{NAME}/trace.json": sim.trace_file([*work, *sync])})
    finding = one(analyze_kernel(tmp_path), "kernel_findings", kind="stall")

    assert (finding["cause"], finding["cycles"]) == (cause, 1800)
    assert ("improper instruction synchronization" in finding["advice"]) != barrier


@pytest.mark.parametrize("others_logged", [True, False])
def test_one_core_is_a_finding_only_if_the_others_are_seen_not_to_run(tmp_path, others_logged):
    write_files(tmp_path, sim.dump_files({"core1.veccore0": []} if others_logged else {}))
    result = simulate(tmp_path, {NAME: LOADS})

    assert len(rows(result, "kernel_findings", kind="multi_core")) == others_logged
    assert statuses(result)["multi_core"] == ("done" if others_logged else "unavailable")


@pytest.mark.parametrize("launched", [1, 8])
def test_one_row_on_board_is_one_block_only_if_no_more_were_launched(tmp_path, launched):
    files = {
        "OpBasicInfo.csv": f"Op Name,Block Dim,\ngelu,{launched},\n",
        "PipeUtilization.csv": "block_id,sub_block_id,aiv_time(us),\n0,vector0,5,\n",
    }
    read(tmp_path, files)
    found = rows(analyze_kernel(tmp_path), "kernel_findings", kind="multi_core")
    assert len(found) == (launched == 1)


ON_BOARD = "block_id,sub_block_id,aiv_time(us),aiv_vec_ratio,\n0,vector0,5,0.5,\n1,vector0,7,0.5,\n"
BY_PC = "instr,addr,pipe,call_count,cycles\nADD,16,SCALAR,2,30\nEND,20,FLOWCTRL,1,1\n"


@pytest.mark.parametrize(
    ("name", "table", "total"),
    [
        ("PipeUtilization.csv", ON_BOARD, "Total,,12,#DIV/0!,\n"),
        ("PipeUtilization.csv", ON_BOARD, ",,12,1,\n平均,,6,0.5,\n"),
        ("PipeUtilization.csv", ON_BOARD, "2,Sum,12,1,\n"),
        ("instr_exe.csv", BY_PC, "合计,36,,3,31\n"),
        ("instr_exe.csv", BY_PC, ",,,3,31\n"),
        ("code_exe.csv", "code,call_count,cycles\nk.cpp:3,2,30\n", "Grand Total,2,30\n"),
    ],
    ids=range(6),
)
def test_a_total_row_is_left_out_with_one_warning(tmp_path, name, table, total):
    read(tmp_path, {name: table})
    clean = analyze_kernel(tmp_path)
    read(tmp_path, {name: table + total})
    summed = analyze_kernel(tmp_path)
    found = one(summed, "kernel_health")

    assert (found["check"], found["severity"]) == ("total_rows", "warning")
    for each in clean.tables.keys() - {"kernel_health", "kernel_evidence"}:
        assert summed[each].equals(clean[each]), each


def test_a_row_that_lost_its_block_among_the_others_is_no_total(tmp_path):
    table = ON_BOARD.replace("0,vector0", ",", 1)
    assert [one.check for one in read(tmp_path, {"PipeUtilization.csv": table}).notes] == [
        "incomplete_rows"
    ]
