"""Kernels and collectives, each with the time that its FLOPs or bytes take on the chip."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

from ascend_assets.synthetic.spec import ExtraOp, RunSpec

_FLOPS_PER_CORE_CYCLE = 8192
_MEMORY_BYTES_PER_NS = 1100
_DISPATCH_NS = 1500
_LINK_LATENCY_NS = 20_000
_BYTES_PER_BLOCK = 16_384
_LONG_NAMED = ("Add", "Cast", "GatherV2", "Mul", "ReduceSum", "Transpose")
_ELEMENT_BYTES = {"DT_BF16": 2, "FLOAT": 4, "INT64": 8, "BOOL": 1}


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    """Empty for a scalar or an absent input."""
    dtype: str = "DT_BF16"


def bf16(*shape: int) -> Tensor:
    return Tensor(shape)


def fp32(*shape: int) -> Tensor:
    return Tensor(shape, "FLOAT")


def shapes_text(tensors: Sequence[Tensor]) -> str:
    return ";".join(",".join(map(str, tensor.shape)) for tensor in tensors)


@dataclass(frozen=True)
class Op:
    """One row of the kernel table, before noise."""

    op_type: str
    name: str
    core: str
    nanoseconds: float
    """For a collective: the transfer alone, once every peer has arrived."""
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    blocks: int = 0
    ratios: Mapping[str, float] = field(default_factory=dict, compare=False)
    """Busy share of each pipe that runs, such as `aic_mac`."""
    group: str | None = None
    """A collective's peers: `dp` or `pp`."""
    payload_bytes: int = 0
    overlaps: bool = False
    """Whether compute goes on while this collective runs."""


def peak_flops_per_ns(spec: RunSpec) -> float:
    return spec.cube_cores * spec.clock_mhz * _FLOPS_PER_CORE_CYCLE / 1000


def matmul(
    spec: RunSpec,
    op_type: str,
    mkn: tuple[int, int, int],
    transposed: str = "",
    mfu: float = 0.8,
    batch: tuple[int, ...] = (),
) -> Op:
    """`transposed` names the operands that are stored so: "", "a", "b" or "ab"."""
    m, k, n = mkn
    a = bf16(*batch, *((k, m) if "a" in transposed else (m, k)))
    b = bf16(*batch, *((n, k) if "b" in transposed else (k, n)))
    nanoseconds = 2 * prod(batch) * m * k * n / (peak_flops_per_ns(spec) * mfu)
    ratios = {
        "aic_mac": mfu * 1.05,
        "aic_scalar": 0.31,
        "aic_mte1": mfu * 0.84,
        "aic_mte2": 0.76 if mfu > 0.7 else 0.93,
        "aic_fixpipe": 0.17,
    }
    name = f"aclnnMatmul_{op_type.removesuffix('V2')}Common_{op_type}"
    output = bf16(*batch, m, n)
    return Op(op_type, name, "AI_CORE", nanoseconds, (a, b), (output,), spec.cube_cores, ratios)


def attention(spec: RunSpec, tokens: int, heads: int, kv_heads: int, size: int) -> tuple[Op, Op]:
    """Causal flash attention in the SBH layout, forward and backward."""
    query, key = bf16(tokens, 1, heads * size), bf16(tokens, 1, kv_heads * size)
    softmax, mask, absent = fp32(1, heads, tokens, 8), Tensor((2048, 2048), "BOOL"), bf16()
    ratios = {
        "aic_mac": 0.38,
        "aic_scalar": 0.57,
        "aic_mte1": 0.29,
        "aic_mte2": 0.66,
        "aic_fixpipe": 0.72,
        "aiv_vec": 0.55,
        "aiv_scalar": 0.27,
        "aiv_mte2": 0.42,
        "aiv_mte3": 0.24,
    }
    causal_flops = 2 * heads * tokens * tokens * size
    forward_ns = causal_flops / (peak_flops_per_ns(spec) * 0.35)

    def kernel(op_type: str, ns: float, inputs: list[Tensor], outputs: list[Tensor]) -> Op:
        name = f"aclnn{op_type}_{op_type}_{op_type}"
        return Op(op_type, name, "MIX_AIC", ns, (*inputs,), (*outputs,), spec.cube_cores, ratios)

    return (
        kernel(
            "FlashAttentionScore",
            forward_ns,
            [query, key, key, absent, absent, absent, mask],
            [softmax, softmax, absent, query],
        ),
        kernel(
            "FlashAttentionScoreGrad",
            2.5 * forward_ns,
            [query, key, key, query, mask, softmax, softmax, absent, query],
            [query, key, key, absent],
        ),
    )


def vector(spec: RunSpec, op_type: str, inputs: list[Tensor], outputs: list[Tensor]) -> Op:
    """A kernel that takes as long as its tensors take to move."""
    moved = sum(prod(t.shape) * _ELEMENT_BYTES[t.dtype] for t in inputs + outputs if t.shape)
    nanoseconds = _DISPATCH_NS + moved / _MEMORY_BYTES_PER_NS
    moving = 1 - _DISPATCH_NS / nanoseconds
    ratios = {
        "aiv_vec": 0.04 + 0.4 * moving,
        "aiv_scalar": 0.36 - 0.24 * moving,
        "aiv_mte2": 0.15 + 0.72 * moving,
        "aiv_mte3": 0.08 + 0.35 * moving,
    }
    blocks = min(2 * spec.cube_cores, 1 + moved // _BYTES_PER_BLOCK)
    name = f"aclnn{op_type}_{op_type}AiCore_{op_type}" if op_type in _LONG_NAMED else op_type
    return Op(op_type, name, "AI_VECTOR_CORE", nanoseconds, (*inputs,), (*outputs,), blocks, ratios)


def ai_cpu(op_type: str, tensor: Tensor, nanoseconds: float) -> Op:
    name = f"aclnn{op_type}_{op_type}AiCpu_{op_type}"
    return Op(op_type, name, "AI_CPU", nanoseconds, (tensor,), (tensor,), blocks=1)


def extra(spec: RunSpec, wanted: ExtraOp) -> Op:
    inputs = [
        bf16(*(int(size) for size in shape.split(",") if size))
        for shape in wanted.input_shapes.split(";")
    ]
    op = vector(spec, wanted.op_type, inputs, inputs[:1])
    return replace(op, name=wanted.name or op.name, nanoseconds=wanted.duration_us * 1000)


def collective(spec: RunSpec, kind: str, group: str, payload: int, overlaps: bool = False) -> Op:
    op_type = f"hcom_{kind}_"
    nanoseconds = _LINK_LATENCY_NS + payload / spec.link_gb_per_s
    return Op(
        op_type,
        op_type,
        "COMMUNICATION",
        nanoseconds,
        group=group,
        payload_bytes=payload,
        overlaps=overlaps,
    )
