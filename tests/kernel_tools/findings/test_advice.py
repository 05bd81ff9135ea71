"""Each piece of advice on input just past its threshold, and on input just short of it."""

import re

import pytest

from ascend_assets.core.files import write_files
from ascend_assets.core.resources import LANGUAGES, messages, text
from ascend_assets.kernel_tools.analyze import analyze_kernel
from ascend_assets.synthetic import kernel_simulator as sim
from tests.kernel_tools.helpers import one, rows, simulate, statuses

VECTOR, SECOND, CUBE = "core0.veccore0", "core1.veccore0", "core0.cubecore0"


def adds(count, repeat=8, name="VADDS"):
    """Back to back, each reading `repeat` times 256 B."""
    return [sim.vector(5, name, repeat, 100 + 10 * at, 110 + 10 * at) for at in range(count)]


def load(size, start=0, channel="OUT->UB"):
    return sim.move(1, channel, size, start, start + 5)


def with_gap(*cover):
    """The vector pipe stands still from 200 to 300."""
    return {
        VECTOR: [sim.vector(5, "VADD", 8, 100, 200), *cover, sim.vector(9, "VADD", 8, 300, 400)]
    }


WAITING = with_gap(sim.wait(6, "VECTOR", "MTE2", 150, 300))
BARRED = with_gap(sim.barrier_all(7, 150, 300))
CASES = {
    "vector_instructions": ({VECTOR: adds(10, 1)}, {VECTOR: adds(9, 1), SECOND: adds(99, 2)}),
    "load_instructions": (
        {VECTOR: [load(480), *adds(1)]},
        {VECTOR: [load(32), load(992, 9), *adds(1)], SECOND: [load(32)]},
    ),
    "multi_core": (
        {VECTOR: adds(1), "core0.veccore1": adds(1), SECOND: [sim.scalar(0, "ADD", 0, 1)]},
        {VECTOR: adds(1), SECOND: adds(1), CUBE: [sim.scalar(0, "ADD", 0, 1)]},
    ),
    "reallocate": ({VECTOR: adds(61), SECOND: adds(39)}, {VECTOR: adds(60), SECOND: adds(40)}),
    "double_buffer": (WAITING, with_gap(sim.wait(6, "MTE3", "VECTOR", 150, 300))),
    "reduce_dependencies": (WAITING, with_gap(sim.wait(6, "VECTOR", "MTE2", 0, 100))),
    "improper_synchronization": (with_gap(), WAITING),
    "delete_barriers": (BARRED, with_gap(sim.barrier_all(7, 400, 500))),
    "combine_transfers": ({VECTOR: [load(480)]}, {VECTOR: [load(512), load(32, 9, "OUT->L1")]}),
    "transfer_policy": ({VECTOR: [load(1568), *adds(1, 5)]}, {VECTOR: [load(1536), *adds(1, 5)]}),
    "transfer_sequence": (
        {VECTOR: [load(512)], CUBE: [load(512, 4, "OUT->L1")]},
        {
            VECTOR: [load(512)],
            CUBE: [load(512, 5, "OUT->L1")],
            "core1.cubecore0": [load(512, 0, "OUT->L1")],
        },
    ),
}


@pytest.mark.parametrize("advice", CASES)
@pytest.mark.parametrize("fires", [True, False])
def test_advice(tmp_path, advice, fires):
    lang = "zh" if fires and list(CASES).index(advice) % 2 else "en"
    result = simulate(tmp_path, CASES[advice][not fires], lang=lang)
    wording = text(f"kernel.advice.{advice}", lang, cores=SECOND, channel="OUT->UB")
    given = [line for lines in result["kernel_findings"]["advice"] for line in lines.split("\n")]
    assert any(line.startswith(wording[:40]) for line in given) == fires
    assert (wording in given) == fires
    vendors = text(f"kernel.vendor_advice.{advice}", lang, cores=SECOND, channel="OUT->UB")
    assert (vendors in given) == fires


def test_an_idle_cycle_goes_to_the_first_cause_that_covers_it(tmp_path):
    cross_core = sim.Execution(8, "FLOWCTRL", "WAIT_FLAG_DEV", "XT:X11=0, ", 0, 270)
    cover = sim.barrier_all(7, 190, 205), sim.wait(6, "VECTOR", "MTE2", 150, 255), cross_core
    result = simulate(tmp_path, with_gap(*cover))
    ranked = [(row["cause"], row["cycles"]) for row in rows(result, "sim_stalls")]
    assert ranked == [("other_pipe", 50), ("enqueue", 30), ("cross_core", 15), ("barrier_all", 5)]
    findings = rows(result, "kernel_findings", kind="stall")
    assert [(row["cause"], row["cycles"]) for row in findings] == ranked[
        :3
    ]  # 5 of 400 is harmless.
    assert [row["cost_share"] for row in findings] == [50 / 400, 30 / 400, 15 / 400]
    assert [row["pc"] for row in findings] == [hex(0x10D00000 + 4 * at) for at in (6, 9, 8)]


def test_a_stall_on_a_core_that_finishes_early_is_no_finding(tmp_path):
    result = simulate(tmp_path, {**WAITING, SECOND: [sim.vector(5, "VADD", 8, 100, 900)]})
    assert one(result, "sim_stalls", sub_core=VECTOR, cause="other_pipe")["cycles"] == 100
    assert rows(result, "kernel_findings", kind="stall") == []


def test_waiting_for_a_cube_that_never_rests_is_no_finding(tmp_path):
    result = simulate(tmp_path, {**WAITING, CUBE: [sim.Execution(3, "CUBE", "MMAD", "", 100, 400)]})
    assert one(result, "sim_stalls", sub_core=VECTOR, cause="other_pipe")["cycles"] == 100
    assert rows(result, "kernel_findings", kind="stall") == []


def test_the_time_and_the_bottleneck_lead_and_findings_follow_by_cost(tmp_path):
    # The small load queues behind the large one, so only its last 20 cycles are its own.
    loads = [sim.move(1, "OUT->UB", 2048, 0, 30), sim.move(2, "OUT->UB", 64, 5, 50)]
    result = simulate(
        tmp_path, {VECTOR: [*loads, *adds(10, 1), sim.vector(9, "VADD", 8, 600, 1000)]}
    )

    costs = [(row["kind"], row["cost_share"]) for row in rows(result, "kernel_findings")]
    assert costs[:3] == [("stall", 0.4), ("inefficient_vector", 0.1), ("small_packet", 0.02)]
    first_lines = "\n".join(result.to_text().splitlines()[:5])
    for fact in (
        "takes 1,000 cycles",
        "the vector pipe on core0.veccore0",
        "only 50%",
        "up to 40.0%",
    ):
        assert fact in first_lines


def test_imbalance_names_the_busy_and_the_light_cores(tmp_path):
    result = simulate(
        tmp_path, {f"core{n}.veccore0": adds(20 if n == 2 else 5) for n in (2, 10, 3)}
    )
    finding = one(result, "kernel_findings", kind="imbalance")
    assert finding["place"] == "core2.veccore0"
    assert finding["advice"].splitlines()[0].endswith(": core3.veccore0 core10.veccore0.")


def test_a_plain_add_of_two_loads_is_not_redundant(tmp_path):
    result = simulate(tmp_path, {VECTOR: [load(2048), load(2048, 9), *adds(1, 8, "VADD")]})
    assert one(result, "sim_sub_cores")["redundancy"] == 1


@pytest.mark.parametrize("fault", ["undecoded", "unfinished"])
def test_loads_are_not_redundant_because_their_reading_was_not_seen(tmp_path, fault):
    executions = [load(2048), load(2048, 9), *adds(1)]
    if fault == "undecoded":
        second = sim.Execution(6, "VECTOR", "VADDS", "Dtype:F16, Id:7", 200, 210)
        executions += [second, sim.end_of_kernel(999, 210)]
    write_files(tmp_path, sim.dump_files({VECTOR: executions}))
    result = analyze_kernel(tmp_path)

    assert rows(result, "kernel_findings", kind="redundancy") == []
    assert one(result, "sim_sub_cores")["redundancy"] is None
    assert statuses(result)["redundancy"] == "unavailable"


@pytest.mark.parametrize("lang", LANGUAGES)
def test_each_msprof_op_command_that_we_advise_works_on_every_chip(lang):
    """Without a name only the first kernel is measured, and other chips refuse `--dump=on`."""
    texts = [wordings[lang] for wordings in messages().values()]
    commands = [
        each for each in texts if re.search(r"(?i)(run|with|under|运行|用) msprof op", each)
    ]
    dumping = [each for each in texts if "--dump=on" in each]

    assert commands and all("--kernel-name=" in each for each in commands)
    assert all("--soc-version=" in each for each in commands if "msprof op simulator" in each)
    assert dumping and all("A2" in each and "A3" in each for each in dumping)


def test_each_channel_with_small_packets_is_named(tmp_path):
    result = simulate(
        tmp_path, {VECTOR: [load(64, 0, "UB->OUT"), sim.move(2, "L1->UB", 64, 9, 12)]}
    )
    first, second = rows(result, "kernel_findings", kind="small_packet")
    assert ("UB->OUT" in first["advice"], "L1->UB" in second["advice"]) == (True, True)


def test_the_scalar_top_five_leaves_out_waiting_and_breaks_ties_by_name(tmp_path):
    work = [sim.scalar(at, name, 0, 7) for at, name in enumerate("FEDCBA")]
    executions = [*work, sim.scalar(0, "F", 10, 11), sim.wait(9, "SCALAR", "VECTOR", 0, 900)]
    found = [
        (row["name"], row["cycles"])
        for row in rows(simulate(tmp_path, {VECTOR: executions}), "sim_scalar")
    ]
    assert found == [("F", 8), ("A", 7), ("B", 7), ("C", 7), ("D", 7)]
