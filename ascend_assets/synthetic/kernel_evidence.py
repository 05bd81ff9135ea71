"""Synthetic evidence of two badly tuned kernels: a small vector one, and the demo's matmul."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ascend_assets.core.files import write_files
from ascend_assets.synthetic import kernel_printf as dumps
from ascend_assets.synthetic import kernel_simulator as sim

_SOURCE_FILE = "op_kernel/synthetic_kernel.cpp"
_SIMULATED = "OPPROF_20260101120000_SYNTHETICSIMULAT"
_MEASURED = "OPPROF_20260101121000_SYNTHETICONBOARD"
_SOURCE = """\
// Synthetic: this file was never compiled. It gives the reports some lines to quote.
for (int32_t row = 0; row < rows; row++) {
    DataCopy(xLocal, xGm[row * width], width);
    DataCopy(gammaLocal, gammaGm, 32);
    xLocal = inQueue.DeQue<half>();
    Mul(squares, xLocal, xLocal, width);
    Muls(scale, scale, epsilon, 32);
    pipe_barrier(PIPE_ALL);
    DataCopy(yGm[row * width], yLocal, width);
}
"""
# The first core gets the remainder of the rows, and the last gets none.
_ROWS = (24, 12, 12, 0)
_ROW_CYCLES = 1500
_FLOAT16 = 1

_MATMUL_SOURCE = """\
// Synthetic: this file was never compiled. It gives the reports some lines to quote.
pipe.InitBuffer(inQueue, 1, tileBytes);  // One buffer. The tiling before the upgrade had two.
for (int32_t tile = 0; tile < tiles; tile++) {
    DataCopy(a1Local, aGm[tile * tileSize], tileSize);
    LoadData(a2Local, a1Local, loadParams);
    a2Local = inQueue.DeQue<half>();  // With one buffer, the cube waits here for both copies.
    Mmad(cLocal, a2Local, b2Local, mmadParams);
}
DataCopy(cGm[offset], cLocal, outSize);
"""
_MATMUL_CORES, _SIMULATED_CORES = 24, 2
_TILE_CYCLES = 16_000


def write_kernel_evidence(folder: Path, kernel_name: str) -> None:
    """Write a simulation, on-board tables, a checker's log, printf dumps and the source."""
    simulated = f"{_SIMULATED}/{kernel_name}/0"
    sub_cores = {f"core{core}.veccore0": list(_program(rows)) for core, rows in enumerate(_ROWS)}
    idle = {f"core{core}.cubecore0": list(_program(0)) for core in range(len(_ROWS))}
    logs, trace = sim.dump_files(sub_cores | idle), sim.trace_file(sub_cores["core0.veccore0"])
    files = {
        _SOURCE_FILE: _SOURCE.encode(),
        **{f"{simulated}/dump/{name}": log for name, log in logs.items()},
        f"{simulated}/simulator/core0.veccore0/trace.json": trace,
        f"{_MEASURED}/OpBasicInfo.csv": _basic_info(kernel_name, "vector", 21.5, len(_ROWS)),
        f"{_MEASURED}/PipeUtilization.csv": _pipe_utilization().encode(),
        "npu-check.log": _check_log(kernel_name).encode(),
    }
    for core, rows in enumerate(_ROWS):
        files[f"printf/20260101122000/asc_kernel_data_aiv_{core}.bin"] = _dump(core, rows)
    write_files(folder, files)


def _program(rows: int) -> Iterator[sim.Execution]:
    now = 2000
    yield sim.scalar(0, "ST_XD_XN_IMM", now, now + 180)
    yield sim.scalar(1, "STP_XI_XJ_XN", now + 2, now + 140)
    for _ in range(rows):
        now += 200
        for line, execution in _one_row(now):
            yield replace(execution, code=f"/synthetic/{_SOURCE_FILE}:{line}")
        now += _ROW_CYCLES - 200
    yield sim.end_of_kernel(40, now + 200)


def _one_row(now: int) -> Iterator[tuple[int, sim.Execution]]:
    """Each execution with its source line. Nothing overlaps, as there is no double buffer."""
    yield 2, sim.scalar(10, "LD_XD_XN_IMM", now, now + 30)
    yield 2, sim.scalar(11, "MUL", now + 30, now + 34)
    yield 2, sim.scalar(12, "ADD_IMM", now + 34, now + 35)
    yield 3, sim.move(13, "OUT->UB", 8192, now + 40, now + 520)
    yield 4, sim.move(14, "OUT->UB", 64, now + 520, now + 700)
    yield 5, sim.set_flag(15, "MTE2", now + 700)
    yield 5, sim.wait(16, "VECTOR", "MTE2", now + 45, now + 701)
    yield 6, sim.mask(17, 0, sim.ALL_LANES, now + 701)
    yield 6, sim.mask(18, 1, sim.ALL_LANES, now + 702)
    yield 6, sim.vector(19, "VMUL", 32, now + 705, now + 930)
    yield 7, sim.mask(20, 0, 0xFFFFFFFF, now + 930)
    yield 7, sim.mask(21, 1, 0, now + 931)
    yield 7, sim.vector(22, "VMULS", 1, now + 935, now + 980)
    yield 8, sim.barrier_all(23, now + 720, now + 990)
    yield 9, sim.move(24, "UB->OUT", 8192, now + 995, now + 1400)
    yield 3, sim.wait(25, "MTE2", "MTE3", now + 1000, now + 1402)


def write_matmul_evidence(folder: Path, kernel_name: str, call_us: float, factor: float) -> None:
    """Write the evidence of a matmul that takes `call_us` since it lost its double buffer.

    Its loads no longer overlap the cube's work, which makes it `factor` times as slow.
    """
    simulated = f"{_SIMULATED}/{kernel_name}/0"
    cycles = round(call_us * sim.CLOCK_MHZ)
    program, sub_cores = list(_matmul_program(cycles, factor)), {}
    for core in range(_SIMULATED_CORES):
        sub_cores[f"core{core}.cubecore0"] = program
        sub_cores[f"core{core}.veccore0"] = list(_program(0))
    loading = (1 - 1 / factor) / 2
    counters = (
        f"cube0,{call_us:.6f},{cycles},{1 / factor:.6f},0.02,{loading:.6f},{loading:.6f},NA,\n"
    )
    header = (
        "block_id,sub_block_id,aic_time(us),aic_total_cycles,aic_cube_ratio,aic_scalar_ratio,"
        "aic_mte1_ratio,aic_mte2_ratio,aiv_time(us),\n"
    )
    table = header + "".join(f"{block},{counters}" for block in range(_MATMUL_CORES))
    tiling = dumps.printf("synthetic tiling: tiles=%d buffers=%d\n", cycles // _TILE_CYCLES, 1)
    files = {
        _SOURCE_FILE: _MATMUL_SOURCE.encode(),
        **{f"{simulated}/dump/{name}": log for name, log in sim.dump_files(sub_cores).items()},
        f"{simulated}/simulator/core0.cubecore0/trace.json": sim.trace_file(program),
        f"{_MEASURED}/OpBasicInfo.csv": _basic_info(kernel_name, "cube", call_us, _MATMUL_CORES),
        f"{_MEASURED}/PipeUtilization.csv": table.encode(),
        "npu-check.log": _check_log(kernel_name).encode(),
        "printf/20260101122000/asc_kernel_data_aiv_0.bin": dumps.fifo_dump([tiling], 0),
    }
    write_files(folder, files)


def _matmul_program(cycles: int, factor: float) -> Iterator[sim.Execution]:
    """Each tile is loaded into L1, then into L0, then multiplied, strictly one after the other."""
    tiles = cycles // _TILE_CYCLES
    length = cycles // tiles
    loading = round(length * (1 - 1 / factor))
    for start in range(2000, 2000 + tiles * length, length):
        in_l1, in_l0, end = start + loading // 2, start + loading, start + length
        for line, execution in (
            (3, sim.scalar(10, "ADD_IMM", start, start + 30)),
            (4, sim.move(11, "OUT->L1", 65_536, start, in_l1)),
            (5, sim.move(12, "L1->L0A", 65_536, in_l1, in_l0)),
            (6, sim.wait(13, "CUBE", "MTE1", start, in_l0)),
            (7, sim.Execution(14, "CUBE", "MMAD", f"Id:{start}", in_l0, end)),
        ):
            yield replace(execution, code=f"/synthetic/{_SOURCE_FILE}:{line}")
    yield sim.end_of_kernel(40, 2000 + tiles * length)


def _basic_info(kernel_name: str, core_type: str, time_us: float, blocks: int) -> bytes:
    return (
        "Op Name,Op Type,Task Duration(us),Block Dim,Mix Block Dim,Device Id,Pid,Current Freq,"
        f"Rated Freq,\n{kernel_name},{core_type},{time_us:.6f},{blocks},NA,0,1,1800,1800,\n"
    ).encode()


def _pipe_utilization() -> str:
    lines = [
        "block_id,sub_block_id,aic_time(us),aiv_time(us),aiv_total_cycles,aiv_vec_ratio,"
        "aiv_scalar_ratio,aiv_mte2_ratio,aiv_mte3_ratio,"
    ]
    for block, rows in enumerate(_ROWS):
        cycles = 200 + rows * _ROW_CYCLES
        busy = (270 * rows, 180 + 35 * rows, 660 * rows, 405 * rows)
        ratios = ",".join(f"{part / cycles:.6f}" for part in busy)
        lines.append(f"{block},vector0,NA,{cycles / sim.CLOCK_MHZ:.6f},{cycles},{ratios},")
    return "\n".join([*lines, ""])


def _check_log(kernel_name: str) -> str:
    return f"""\
synthetic application: done
========= ERROR:[MEMCHECK] Invalid GM write of size 8192 bytes
=========     at CopyOut+0x0 in {_SOURCE_FILE}:9
=========     by aicore (0) type (AIV) block (0) pipe (PIPE_MTE3)
=========     Address 0x120000060000 is out of bounds
=========  Device Frames:
=========     #0 CopyOut in {_SOURCE_FILE}:9:5
=========     #1 {kernel_name} in {_SOURCE_FILE}:2:1
========= MEMCHECK SUMMARY: 1 errors, 0 warnings, 0 infos, 0 leaks
========= ERROR SUMMARY: 1 errors
=========     MEMCHECK: 1 errors
===== npu_check summary =====
tool=memcheck allocations=3 frees=3 device_operations=144 synchronizations=1 errors=1 warnings=0
callbacks=151 malformed_callbacks=0 framework_errors=0 dropped_messages=0
status=complete aclsan_unsubscribe=0 dropped_messages=0 \
analysis_complete=true report_truncated=false
"""


def _dump(core: int, rows: int) -> bytes:
    form = "[AIV Block %u/%u] synthetic: rows=%d epsilon=%f\n"
    records = [dumps.printf(form, core, len(_ROWS), rows, 0.00001, block=core)]
    if core == 0:
        values = struct.pack("<8e", *(index / 4 for index in range(8)))
        records.append(dumps.tensor(values, _FLOAT16, label=1, shape=(2, 4)))
        records.append(dumps.timestamp(0x10001, 2000 + rows * _ROW_CYCLES, 0x10D000A0, 2000))
    return dumps.fifo_dump(records, core)
