"""One rank's capture of a whole model, in training or behind a server, and the truth about it.

truth = write_model_job(folder, ModelJob(Model(layers=12), Serving(prefill_share=0.1)))
"""

import csv
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import ceil, prod
from pathlib import Path
from typing import NamedTuple

from ascend_assets.synthetic.metadata import Process
from ascend_assets.synthetic.model_kernels import (
    Batch,
    Launch,
    Model,
    Training,
    serving_step,
    small_op,
    training_step,
)
from ascend_assets.synthetic.rows import (
    NO_MODEL,
    NOT_AVAILABLE,
    descriptive_cells,
    microseconds_text,
)
from ascend_assets.synthetic.run import backdate, write_collected
from ascend_assets.synthetic.spec import RunSpec
from ascend_assets.synthetic.transformer import fp32

_GRAPH_GAP_NS, _EAGER_GAP_NS, _BETWEEN_STEPS_NS = 300, 9000, 900_000
_LOGGING = ("ReduceSum", "RealDiv", "Greater", "NonZero")


@dataclass(frozen=True)
class Serving:
    prefill_share: float = 0.1
    """Of the steps, besides those in `prefill_steps`."""
    prefill_steps: tuple[int, ...] = ()
    chunked: bool = False
    """A prompt joins the running decodes, which makes a mixed step."""
    batch_sizes: tuple[int, ...] = (8,)
    """Each decode step keeps the size of the last, or changes to one of these."""
    prompt_tokens: tuple[int, int] = (200, 4000)
    drafts: int = 0
    graph: bool = True
    """Decode steps replay a graph. Prefills never do."""


@dataclass(frozen=True)
class ModelJob:
    model: Model = field(default_factory=Model)
    work: Serving | Training = field(default_factory=Serving)
    steps: int = 20
    profiler: RunSpec = field(default_factory=lambda: RunSpec(ranks=1))
    """The seed, the start, the host, the level and the kernels' noise."""
    step_ids: bool = False
    training_tokens: tuple[int, int] = (4096, 4096)
    side_stream_share: float = 0.0
    """Of the kernels, those beside which a copy runs on another stream."""
    logging_share: float = 0.0
    """Of the steps, those that end with a few more kernels."""
    cut_first: float = 0.0
    cut_last: float = 0.0
    """The share of the first and of the last step's kernels that is not recorded."""
    slower: dict[str | int, float] = field(default_factory=dict)
    """Factors on the kernels of a phase, a component or a layer."""


class Row(NamedTuple):
    step: int
    launch: Launch
    start_ns: int
    duration_ns: int
    in_graph: bool


@dataclass(frozen=True)
class ModelTruth:
    path: Path
    rows: list[Row]
    whole_steps: list[int]

    def step_phases(self) -> dict[int, str]:
        return {row.step: row.launch.phase for row in self.rows}

    def wall_us(self) -> dict[tuple[int, str], float]:
        """By step and phase. A kernel's time lasts until the next one starts."""
        ends = [row.start_ns for row in self.rows[1:]]
        ends.append(max(row.start_ns + row.duration_ns for row in self.rows))
        times: dict[tuple[int, str], float] = defaultdict(float)
        for row, end_ns in zip(self.rows, ends, strict=True):
            times[row.step, row.launch.phase] += (end_ns - row.start_ns) / 1000
        return dict(times)


def write_model_job(folder: Path, job: ModelJob) -> ModelTruth:
    spec = replace(job.profiler, steps=job.steps, scheduled=job.step_ids)
    started_ns = int(spec.started.timestamp()) * 10**9
    rows = _recorded(job, list(_scheduled(job, started_ns + 10**9)))
    ended_ns = rows[-1].start_ns + 10**8
    path = write_collected(folder, Process(spec, 0, 0, started_ns, ended_ns))
    output = path / "ASCEND_PROFILER_OUTPUT"
    output.mkdir()
    _write_table(output / "kernel_details.csv", job, rows)
    (output / "analyse.done").touch()
    if not spec.fresh:
        backdate(path, ended_ns)
    whole = range(bool(job.cut_first), job.steps - bool(job.cut_last))
    return ModelTruth(path, rows, list(whole))


def _steps(job: ModelJob, chance: random.Random) -> Iterator[tuple[list[Launch], bool]]:
    """Each step's launches, and whether they replay a graph."""
    work, size = job.work, 0
    for step in range(job.steps):
        if isinstance(work, Training):
            tokens = [chance.randint(*job.training_tokens) for _ in range(work.micro_batches)]
            yield training_step(job.model, work, tokens), False
            continue
        size = chance.choice(work.batch_sizes) if not size or chance.random() < 0.3 else size
        batch = Batch("decode", size * (1 + work.drafts), size)
        if chance.random() < work.prefill_share or step in work.prefill_steps:
            prompt = chance.randint(*work.prompt_tokens)
            mixed = Batch("mixed", prompt + batch.tokens, size + 1)
            batch = mixed if work.chunked else Batch("prefill", prompt, chance.randint(1, 2))
        yield serving_step(job.model, batch, work.drafts), work.graph and batch.phase == "decode"


def _scheduled(job: ModelJob, now_ns: int) -> Iterator[Row]:
    chance, noise = random.Random(job.profiler.seed), job.profiler.kernel_noise
    copy = small_op("TensorMove", fp32(64))
    for step, (launches, in_graph) in enumerate(_steps(job, chance)):
        if chance.random() < job.logging_share:
            phase = "other" if isinstance(job.work, Training) else launches[0].phase
            launches += [Launch(small_op(name, fp32(8)), phase) for name in _LOGGING]
        for launch in launches:
            keys = launch.phase, launch.component, launch.layer
            factor = prod(job.slower.get(key, 1) for key in keys if key is not None)
            duration_ns = round(launch.op.nanoseconds * factor * chance.lognormvariate(0, noise))
            yield Row(step, launch, now_ns, duration_ns, in_graph)
            if chance.random() < job.side_stream_share:
                beside = launch._replace(op=copy, on_side_stream=True)
                length_ns = min(duration_ns // 3, 900)
                yield Row(step, beside, now_ns + duration_ns // 2, length_ns, False)
            gap_ns = _GRAPH_GAP_NS if in_graph else _EAGER_GAP_NS
            now_ns += duration_ns + round(chance.expovariate(1 / gap_ns))
        now_ns += round(_BETWEEN_STEPS_NS * chance.lognormvariate(0, 0.05))


def _recorded(job: ModelJob, rows: list[Row]) -> list[Row]:
    first, last = (sum(row.step == step for row in rows) for step in (0, job.steps - 1))
    return rows[ceil(first * job.cut_first) : len(rows) - ceil(last * job.cut_last)]


def _write_table(file: Path, job: ModelJob, rows: list[Row]) -> None:
    spec = job.profiler
    described = {op: descriptive_cells(op, spec) for op in {row.launch.op for row in rows}}
    step_ids = spec.step_ids(0).start
    with file.open("w", newline="") as output:
        writer, names = csv.writer(output), list(described[rows[0].launch.op])
        ids = ["Model ID", "Stream ID", "Start Time(us)", "Duration(us)"]
        writer.writerow(["Step Id"] * job.step_ids + ids + names)
        for number, row in enumerate(rows):
            op, stream = row.launch.op, 72 if row.in_graph else 47 + row.launch.on_side_stream
            cells = described[op]
            if op.group:
                cells = cells | {"Name": f"{op.op_type}_{503 + len(op.group)}_{number}_1"}
            writer.writerow(
                [step_ids + row.step] * job.step_ids
                + [47 if row.in_graph else NO_MODEL, NOT_AVAILABLE if op.group else stream]
                + [f"{microseconds_text(row.start_ns)}\t", row.duration_ns / 1000]
                + list(cells.values())
            )
