"""The Python code of the synthetic transformer: each kernel's framework op, module and line."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ascend_assets.synthetic.spec import HostTrace, RunSpec
from ascend_assets.synthetic.transformer import Op, layer_kernels

DATA_LOADER_OP = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
DATA_LOADER_LINE = "train.py(112): train"
SYNC_LINE = "train.py(87): log_grad_norm"
GC_FUNCTION = "model.py(30): collect_router_stats"

_FRAMEWORK_OPS = {
    "MatMulV2": "aten::mm",
    "MatMulV3": "aten::mm",
    "BatchMatMulV2": "aten::bmm",
    "GatherV2": "aten::embedding",
    "ReduceSum": "aten::sum",
    "Cast": "npu::npu_dtype_cast",
    "RmsNorm": "npu::npu_rms_norm",
    "SwiGlu": "npu::npu_swiglu",
    "FlashAttentionScore": "npu::npu_fusion_attention",
    "ApplyAdamWV2": "npu::npu_apply_adam_w",
}
# For each kernel of a layer's forward pass: its module's class, which of the layer's instances of
# that class it is, and its line in model.py.
_FORWARD = (
    *(("RMSNorm", 0, 71), ("Linear", 0, 44), ("Attention", 0, 45), ("Attention", 0, 47)),
    *(("Linear", 1, 48), ("Block", 0, 72), ("RMSNorm", 1, 73), ("Linear", 2, 58), ("MLP", 0, 59)),
    *(("Linear", 3, 60), ("Block", 0, 74)),
)
_INSTANCES = {"RMSNorm": 2, "Linear": 4}
# For each kernel of its backward pass, the forward kernel. The last two are gradient hooks.
_FORWARD_OF = (9, 9, 8, 7, 7, 6, 3, 1, 1, None, None)
_BEFORE_GC = 7

Stall = Literal["gc", "sync"]


@dataclass(frozen=True)
class Site:
    """The code that launches one kernel of a step."""

    op: str
    line: str
    module: str | None = None
    is_backward: bool = False
    forward: int | None = None
    """In the backward pass, the position of the forward kernel in the step."""
    stall: Stall | None = None
    """The fault that can be planted just before it."""


def sites(spec: RunSpec, step: Sequence[Op], tokens: int) -> list[Site]:
    forward, backward, update = layer_kernels(spec, tokens)
    layers = range(spec.layers)
    expected = [
        *((op, "forward", layer, at) for layer in layers for at, op in enumerate(forward)),
        *((op, "backward", layer, at) for layer in layers[::-1] for at, op in enumerate(backward)),
        *((op, "update", layer, at) for layer in layers for at, op in enumerate(update)),
    ]
    expected = [each for each in expected[::-1] if each[0].op_type not in spec.dropped_types]
    found: list[Site] = []
    positions: dict[tuple[int, int | None], int] = {}
    for op in step:
        name = _framework_op(op)
        if not expected or op != expected[-1][0]:
            found.append(
                Site(name, "train.py(131): train" if op.group else "model.py(96): forward")
            )
            continue
        _, phase, layer, at = expected.pop()
        if phase == "forward":
            family, instance, line = _FORWARD[at]
            module = f"{family}_{layer * _INSTANCES.get(family, 1) + instance}"
            positions[layer, at] = len(found)
            stall: Stall | None = "gc" if (layer, at) == (0, _BEFORE_GC) else None
            found.append(Site(name, f"model.py({line}): forward", module, stall=stall))
        elif phase == "backward":
            origin = positions.get((layer, _FORWARD_OF[at]))
            module_of_origin = None if origin is None else found[origin].module
            found.append(Site(name, "", module_of_origin, is_backward=True, forward=origin))
        else:
            stall = "sync" if (layer, at) == (0, 0) else None
            found.append(Site(name, "train.py(126): train", stall=stall))
    return found


def stall_ns(site: Site, planted: HostTrace) -> int:
    return round(1000 * {"gc": planted.gc_us, "sync": planted.sync_us, None: 0}[site.stall])


def _framework_op(op: Op) -> str:
    if op.group:
        return f"c10d::{op.op_type.removeprefix('hcom_').lower()}"
    if (name := op.op_type.removesuffix("Grad")) != op.op_type and name in _FRAMEWORK_OPS:
        return f"{_FRAMEWORK_OPS[name]}_backward"
    return _FRAMEWORK_OPS.get(op.op_type, f"aten::{op.op_type.lower()}")
