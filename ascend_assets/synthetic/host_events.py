"""What the host does while the kernels run: Python calls, ops, the launch queue and CANN calls.

A healthy host runs far ahead of the device, and then waits in the data loader or in a sync. So
the longest waits on the host are harmless. A planted fault keeps it there until the NPU is idle.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ascend_assets.synthetic.metadata import Process
from ascend_assets.synthetic.model_code import (
    DATA_LOADER_LINE,
    DATA_LOADER_OP,
    GC_FUNCTION,
    SYNC_LINE,
    Site,
    stall_ns,
)
from ascend_assets.synthetic.timeline import Step, Timeline

_OP_NS = 24_000
_AHEAD_NS = 400_000
_AFTER_LOADING_NS = 150_000
_AFTER_STALL_NS = 40_000
_FIRST_LOADING_NS = 2_000_000
_SYNC_RETURN_NS = 12_000
_PROJECT, _PACKAGES = "/work/llm/", "/opt/conda/lib/python3.11/site-packages/"


Category = Literal["cpu_op", "python_function", "enqueue", "dequeue", "cann", "GC"]


class HostEvent(NamedTuple):
    category: Category
    name: str
    thread: int
    start_ns: int
    end_ns: int
    kernel: int | None = None
    """The row in the capture of the kernel that it launches."""
    stack: tuple[str, ...] = ()
    """The innermost frame first."""
    sequence: int | None = None
    """Shared by a forward op and its backward node, and by no other event."""
    is_backward: bool = False


@dataclass
class HostStep:
    step: Step
    first_row: int
    start_ns: int
    end_ns: int = 0
    events: list[HostEvent] = field(default_factory=list)


def host_steps(timeline: Timeline, process: Process) -> Iterator[HostStep]:
    first_row, now = 0, None
    for step in timeline.steps(process.rank):
        if now is None:
            now = int(step.start_ns[0]) - timeline.loading_ns(process.rank) - _FIRST_LOADING_NS
        host = _Host(timeline, process, HostStep(step, first_row, now))
        yield host.run()
        first_row, now = first_row + len(step.ops), host.now + 1000


class _Host:
    def __init__(self, timeline: Timeline, process: Process, record: HostStep) -> None:
        self._record, self.now = record, record.start_ns
        self._main, self._autograd, self._launcher = (process.pid + n for n in (0, 5000, 6000))
        self._ops, self._planted = timeline.workload.ops, timeline.planted(process.rank)
        self._sites = timeline.workload.sites(process.rank, record.step.id)

    def run(self) -> HostStep:
        record, step = self._record, self._record.step
        is_late = self._planted and self._planted.data_loader_us
        self._load(int(step.start_ns[0]) - (_AFTER_LOADING_NS if is_late else _AHEAD_NS))
        # A forward op has one backward node, which may launch several kernels.
        nodes: dict[int, list[tuple[int, int]]] = {}
        for at, site in enumerate(self._sites[: len(step.ops)]):
            start_ns = int(step.start_ns[at])
            if self._planted and (stall := stall_ns(site, self._planted)):
                wait = self._collect_garbage if site.stall == "gc" else self._read_value
                wait(start_ns - stall, start_ns - min(_AFTER_STALL_NS, stall // 2))
            span = self._launch(at, site, min(_OP_NS, (start_ns - self.now) // 2))
            if site.forward is not None:
                nodes.setdefault(site.forward, []).append(span)
        for forward, spans in nodes.items():
            self._backward_node(forward, spans[0][0], spans[-1][1])
        record.end_ns = self.now = self.now + 2000
        self._function("train.py(108): train", record.start_ns + 10, record.end_ns - 10)
        self._op(f"ProfilerStep#{step.id}", record.start_ns, record.end_ns, "train.py(133): train")
        return record

    def _load(self, until_ns: int) -> None:
        start, self.now = self.now + 100, max(until_ns, self.now + 1000)
        self._function("torch/utils/data/dataloader.py(728): __next__", start, self.now)
        self._op(DATA_LOADER_OP, start + 100, self.now - 100, DATA_LOADER_LINE)
        self._op("aten::empty", start + 200, start + 400, DATA_LOADER_LINE)

    def _collect_garbage(self, idle_from_ns: int, until_ns: int) -> None:
        self._function(GC_FUNCTION, self.now, until_ns)
        start = (self.now + idle_from_ns) // 2
        self._add(HostEvent("GC", "GC", self._main, start, until_ns - 100))
        self.now = until_ns

    def _read_value(self, idle_from_ns: int, until_ns: int) -> None:
        """The wait is long, but the NPU is idle only afterwards, while the value is logged."""
        start, returned = self.now, min(idle_from_ns + _SYNC_RETURN_NS, until_ns - 1000)
        self._function("train.py(85): log_grad_norm", start, until_ns)
        self._op("aten::item", start + 100, returned + 200, SYNC_LINE)
        self._op("aten::_local_scalar_dense", start + 200, returned + 100)
        wait = "aclrtSynchronizeStreamWithTimeout"
        self._add(HostEvent("cann", wait, self._main, start + 300, returned))
        self._function("logging/__init__.py(1479): info", returned + 300, until_ns - 100)
        self.now = until_ns

    def _launch(self, at: int, site: Site, length_ns: int) -> tuple[int, int]:
        """The calls for one kernel, each a little inside the last. Returns when they ran."""
        start, row = self.now, self._record.first_row + at
        end = self.now = start + length_ns
        thread = self._autograd if site.is_backward else self._main

        def inner(depth: int) -> tuple[int, int]:
            return start + depth * length_ns // 32, end - depth * length_ns // 32

        if not site.is_backward:
            if site.module:
                self._function(f"nn.Module: {site.module}", *inner(1))
                self._function("torch/nn/modules/module.py(1755): _call_impl", *inner(2))
                self._function("model.py(40): forward", *inner(3))
            self._function(
                f"<built-in method of Tensor object at {0xFFFD0000 + row:#x}>", *inner(4)
            )
        stack, sequence = self._stack(site.line), row if site.module and site.line else None
        self._add(HostEvent("cpu_op", site.op, thread, *inner(5), None, stack, sequence))
        self._add(HostEvent("cpu_op", "empty_tensor", thread, inner(6)[0], inner(7)[0]))
        op = self._ops[self._record.step.ops[at]]
        call = "HcclOp" if op.group else f"aclnn{op.op_type}"
        self._add(HostEvent("cpu_op", call, thread, *inner(8), row))
        self._add(HostEvent("enqueue", "Enqueue", thread, inner(9)[0], inner(10)[0], row))
        self._add(HostEvent("dequeue", f"Dequeue@{call}", self._launcher, *inner(11), row))
        self._add(HostEvent("cann", call, self._launcher, *inner(12)))
        self._add(HostEvent("cann", "launch", self._launcher, *inner(13), row))
        return inner(2)

    def _backward_node(self, forward: int, start_ns: int, end_ns: int) -> None:
        name = f"{self._sites[forward].op.partition('::')[2].title()}Backward0"
        scope = f"autograd::engine::evaluate_function: {name}"
        self._add(HostEvent("cpu_op", scope, self._autograd, start_ns - 1, end_ns + 1))
        node = HostEvent("cpu_op", name, self._autograd, start_ns, end_ns, is_backward=True)
        self._add(node._replace(sequence=self._record.first_row + forward))

    def _op(self, name: str, start_ns: int, end_ns: int, line: str = "") -> None:
        self._add(HostEvent("cpu_op", name, self._main, start_ns, end_ns, None, self._stack(line)))

    def _function(self, name: str, start_ns: int, end_ns: int) -> None:
        self._add(HostEvent("python_function", name, self._main, start_ns, end_ns))

    def _stack(self, line: str) -> tuple[str, ...]:
        if not line:
            return ()
        return (
            f"{_PACKAGES}torch/_ops.py(1158): __call__",
            f"{_PROJECT}{line}",
            f"{_PACKAGES}torch/nn/modules/module.py(1762): _call_impl",
            f"{_PROJECT}train.py(150): <module>",
        )

    def _add(self, event: HostEvent) -> None:
        self._record.events.append(event)
