"""A rank's kernel rows in batches, with their descriptive cells and their counters."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ascend_assets.synthetic.spec import RunSpec
from ascend_assets.synthetic.timeline import Call, Floats, Ints, Mask, Step, Timeline, Workload
from ascend_assets.synthetic.transformer import Op, Tensor, shapes_text

NOT_AVAILABLE = "N/A"
NO_MODEL = 4_294_967_295
COMPUTE_STREAM = 2
PIPES = {
    "aic": ("aic_mac", "aic_scalar", "aic_mte1", "aic_mte2", "aic_fixpipe"),
    "aiv": ("aiv_vec", "aiv_scalar", "aiv_mte2", "aiv_mte3"),
}
_WORKING_PIPES = ("aic_mac", "aiv_vec")
_BATCH_ROWS = 50_000


@dataclass(frozen=True)
class Rows:
    numbers: Ints
    """Each row's place in the capture, from 0."""
    step_ids: Ints
    ops: Ints
    start_ns: Ints
    duration_ns: Ints
    wait_ns: Ints
    is_collective: Mask
    calls: list[Call]


def batches(timeline: Timeline, rank: int) -> Iterator[Rows]:
    first, previous_end = 0, None
    for steps in _grouped(timeline.steps(rank)):
        ops = np.concatenate([step.ops for step in steps])
        starts = np.concatenate([step.start_ns for step in steps])
        durations = np.concatenate([step.duration_ns for step in steps])
        ends = np.concatenate([[previous_end or starts[0]], starts + durations])
        yield Rows(
            numbers=np.arange(first, first + len(ops)),
            step_ids=np.repeat([step.id for step in steps], [len(step.ops) for step in steps]),
            ops=ops,
            start_ns=starts,
            duration_ns=durations,
            wait_ns=(starts - ends[:-1]).clip(min=0),
            is_collective=timeline.workload.is_collective[ops],
            calls=[call for step in steps for call in step.calls],
        )
        first, previous_end = first + len(ops), ends[-1]


def _grouped(steps: Iterator[Step]) -> Iterator[list[Step]]:
    group, rows = [], 0
    for step in steps:
        group.append(step)
        rows += len(step.ops)
        if rows >= _BATCH_ROWS:
            yield group
            group, rows = [], 0
    if group:
        yield group


def microseconds_text(nanoseconds: int) -> str:
    """With three decimals. A float cannot hold all the digits of an epoch time."""
    return f"{nanoseconds // 1000}.{nanoseconds % 1000:03}"


def scoped_name(name: str, op: Op, spec: RunSpec) -> str:
    """MindSpore's CSV puts the framework's operator before each name, collectives too."""
    return f"Default/{op.op_type}-op0/{name}" if spec.layout == "mindspore" else name


def descriptive_cells(op: Op, spec: RunSpec) -> dict[str, str]:
    """The cells that are the same in every call, under their `kernel_details` names."""
    level, is_collective, mixed = spec.level, op.group is not None, op.core == "MIX_AIC"
    detailed = level > 0 and not is_collective
    return {
        "Name": scoped_name(op.name, op, spec),
        "Type": op.op_type if level > 0 else NOT_AVAILABLE,
        "OP State": "dynamic" if detailed else NOT_AVAILABLE,
        "Accelerator Core": op.core if level > 0 or is_collective else NOT_AVAILABLE,
        "Block Dim": str(op.blocks * detailed),
        "Mix Block Dim": NOT_AVAILABLE if is_collective else str(2 * op.blocks * mixed * detailed),
        "HF32 Eligible": "NO" if detailed else NOT_AVAILABLE,
        **_tensor_cells("Input", op.inputs if detailed else ()),
        **_tensor_cells("Output", op.outputs if detailed else ()),
        "Context ID": "0" if mixed else NOT_AVAILABLE,
    }


def _tensor_cells(side: str, tensors: tuple[Tensor, ...]) -> dict[str, str]:
    cells = {
        f"{side} Shapes": f'"{shapes_text(tensors)}"',
        f"{side} Data Types": ";".join(tensor.dtype for tensor in tensors),
        f"{side} Formats": ";".join("ND" for _ in tensors),
    }
    return cells if tensors else dict.fromkeys(cells, NOT_AVAILABLE)


class Counters:
    """PipeUtilization counters that agree with each other and with the chip."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._ratios = {
            pipe: np.array([op.ratios.get(pipe, 0.0) for op in workload.ops])
            for pipes in PIPES.values()
            for pipe in pipes
        }
        blocks = np.array([op.blocks for op in workload.ops])
        on_cube, on_vector = self._ratios["aic_mac"] > 0, self._ratios["aiv_vec"] > 0
        # A mixed kernel's blocks are cube cores, and each brings two vector cores.
        self._cores = {"aic": blocks * on_cube, "aiv": blocks * on_vector * (1 + on_cube)}

    def of(self, rows: Rows) -> dict[str, Floats]:
        """The counters by database name, in the CSV's column order. Times are in nanoseconds."""
        spec = self._workload.spec
        # A call's duration includes its dispatch, when no core runs.
        on_core_ns = rows.duration_ns - np.minimum(0.3 * rows.duration_ns, 2500)
        # A slow call does the same arithmetic, so the pipe that does it is busy less of the time.
        pace = self._workload.nanoseconds[rows.ops] / rows.duration_ns.clip(min=1)
        found = {}
        for side, pipes in PIPES.items():
            cores = self._cores[side][rows.ops]
            time = found[f"{side}_total_time"] = on_core_ns * (cores > 0)
            found[f"{side}_total_cycles"] = np.rint(time * spec.clock_mhz / 1000 * cores)
            for pipe in pipes:
                ratio = self._ratios[pipe][rows.ops] * (pace if pipe in _WORKING_PIPES else 1)
                ratio = ratio.clip(max=0.999).round(3)
                found[f"{pipe}_time"], found[f"{pipe}_ratio"] = time * ratio, ratio
            found[f"{side}_icache_miss_rate"] = (cores > 0) * (400 / (2000 + time)).round(3)
        return found
