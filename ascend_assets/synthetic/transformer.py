"""One training step of a small transformer, as the kernels that a rank launches in order.

Each kernel and collective takes the time that its FLOPs or bytes need on the chip.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import NamedTuple

from ascend_assets.synthetic.spec import ExtraOp, RunSpec

HIDDEN, FFN, HEADS, KV_HEADS, HEAD_SIZE = 2048, 6144, 16, 4, 128
_QKV = (HEADS + 2 * KV_HEADS) * HEAD_SIZE
_LAYER_BYTES = 2 * HIDDEN * (_QKV + HIDDEN + 3 * FFN)

# Input shapes at the default 4,096 tokens, to aim a `Slowdown` or an assertion at.
UP_PROJECTION = "4096,2048;12288,2048"
"""The largest MatMulV3, and a healthy one."""
SLOW_MATMUL = "4096,16384;16384,1024"
"""A MatMulV2 at 28% MFU, once a step."""
UNALIGNED_MATMUL = "4096,2048;1001,2048"
"""A MatMulV2 at 45% MFU, once a step."""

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


def _peak_flops_per_ns(spec: RunSpec) -> float:
    return spec.cube_cores * spec.clock_mhz * _FLOPS_PER_CORE_CYCLE / 1000


def matmul_op(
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
    nanoseconds = 2 * prod(batch) * m * k * n / (_peak_flops_per_ns(spec) * mfu)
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


def _attention(spec: RunSpec, tokens: int, heads: int, kv_heads: int, size: int) -> tuple[Op, Op]:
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
    forward_ns = causal_flops / (_peak_flops_per_ns(spec) * 0.35)

    def kernel(op_type: str, ns: float, inputs: list[Tensor], outputs: list[Tensor]) -> Op:
        name = f"aclnn{op_type}_{op_type}_{op_type}"
        return Op(op_type, name, "MIX_AIC", ns, (*inputs,), (*outputs,), spec.cube_cores, ratios)

    qkv, kept = [query, key, key], [softmax, softmax, absent, query]
    forward = kernel("FlashAttentionScore", forward_ns, [*qkv, absent, absent, absent, mask], kept)
    grad_inputs = [*qkv, query, mask, *kept]
    return forward, kernel("FlashAttentionScoreGrad", 2.5 * forward_ns, grad_inputs, [*qkv, absent])


def vector_op(spec: RunSpec, op_type: str, inputs: list[Tensor], outputs: list[Tensor]) -> Op:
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


def _ai_cpu(op_type: str, tensor: Tensor, nanoseconds: float) -> Op:
    name = f"aclnn{op_type}_{op_type}AiCpu_{op_type}"
    return Op(op_type, name, "AI_CPU", nanoseconds, (tensor,), (tensor,), blocks=1)


def _extra(spec: RunSpec, wanted: ExtraOp) -> Op:
    inputs = [
        bf16(*(int(size) for size in shape.split(",") if size))
        for shape in wanted.input_shapes.split(";")
    ]
    op = vector_op(spec, wanted.op_type, inputs, inputs[:1])
    return replace(op, name=wanted.name or op.name, nanoseconds=wanted.duration_us * 1000)


def collective_op(spec: RunSpec, kind: str, group: str, payload: int, overlaps: bool = False) -> Op:
    op_type = f"hcom_{kind}_"
    nanoseconds = _LINK_LATENCY_NS + payload / spec.link_gb_per_s
    op = Op(op_type, op_type, "COMMUNICATION", nanoseconds)
    return replace(op, group=group, payload_bytes=payload, overlaps=overlaps)


def training_step(spec: RunSpec, stage: int, tokens: int) -> list[Op]:
    """Every stage has the same collectives in the same order."""
    forward, backward, update = layer_kernels(spec, tokens)
    before, after = _once_a_step(spec, tokens)
    extras = [op for wanted in spec.extra_ops for op in [_extra(spec, wanted)] * wanted.calls]
    if stage == spec.stages - 1 and spec.stage_imbalance:
        stage_ops = before + after + (forward + backward + update) * spec.layers
        after += _output_head(spec, tokens, sum(op.nanoseconds for op in stage_ops))

    backward *= spec.layers
    half, weights = len(backward) // 2, _LAYER_BYTES * spec.layers
    exchange = collective_op(spec, "batchSendRecv", "pp", 2 * tokens * HIDDEN)
    step = [
        *before,
        *forward * spec.layers,
        *after,
        *extras,
        exchange,
        *backward[:half],
        collective_op(spec, "allReduce", "dp", weights, overlaps=True),
        *backward[half:],
        exchange,
        collective_op(spec, "reduceScatter", "dp", weights // 2),
        *update * spec.layers,
        collective_op(spec, "allGather", "dp", weights // 2),
    ]
    lone_groups = {role for role in ("dp", "pp") if len(spec.group(role, 0)) == 1}
    return [
        op for op in step if op.group not in lone_groups and op.op_type not in spec.dropped_types
    ]


def layer_kernels(spec: RunSpec, tokens: int) -> tuple[list[Op], list[Op], list[Op]]:
    """The forward pass, the backward pass and the weight update."""
    matmul, vector = partial(matmul_op, spec), partial(vector_op, spec)
    x, gamma, rstd = bf16(tokens, 1, HIDDEN), bf16(HIDDEN), fp32(tokens, 1, 1)
    gated, activated = bf16(tokens, 2 * FFN), bf16(tokens, FFN)
    by_token, by_head = bf16(tokens, HEADS, HEAD_SIZE), bf16(HEADS, tokens, HEAD_SIZE)
    norm, add = vector("RmsNorm", [x, gamma], [x, rstd]), vector("Add", [x, x], [x])
    attend, attend_grad = _attention(spec, tokens, HEADS, KV_HEADS, HEAD_SIZE)
    forward = [
        norm,
        matmul("MatMulV2", (tokens, HIDDEN, _QKV), "b"),
        vector("Transpose", [by_token, Tensor((3,), "INT64")], [by_head]),
        attend,
        matmul("MatMulV2", (tokens, HIDDEN, HIDDEN), "b", mfu=0.78),
        add,
        norm,
        matmul("MatMulV3", (tokens, HIDDEN, 2 * FFN), "b", mfu=0.84),
        vector("SwiGlu", [gated], [activated]),
        matmul("MatMulV2", (tokens, FFN, HIDDEN), "b", mfu=0.82),
        add,
    ]
    backward = [
        matmul("MatMulV2", (tokens, HIDDEN, FFN), mfu=0.81),
        matmul("MatMulV3", (HIDDEN, tokens, FFN), "a"),
        vector("SwiGluGrad", [activated, gated], [gated]),
        matmul("MatMulV3", (tokens, 2 * FFN, HIDDEN), mfu=0.83),
        matmul("MatMulV2", (2 * FFN, tokens, HIDDEN), "a", mfu=0.82),
        vector("RmsNormGrad", [x, x, rstd, gamma], [x, fp32(HIDDEN)]),
        attend_grad,
        matmul("MatMulV2", (tokens, _QKV, HIDDEN)),
        matmul("MatMulV2", (_QKV, tokens, HIDDEN), "ab", mfu=0.79),
        vector("Cast", [x], [fp32(*x.shape)]),
        vector("Mul", [fp32(HIDDEN), fp32()], [fp32(HIDDEN)]),
    ]
    state = fp32(FFN, HIDDEN)
    update = [
        vector("ApplyAdamWV2", [*[state] * 4, Tensor((1,), "INT64")], [state] * 3),
        vector("ZerosLike", [fp32(HIDDEN)], [fp32(HIDDEN)]),
    ]
    return forward, backward, update


def _once_a_step(spec: RunSpec, tokens: int) -> tuple[list[Op], list[Op]]:
    """What comes before the layers, and after them."""
    ids = Tensor((tokens,), "INT64")
    before = [
        vector_op(spec, "GatherV2", [bf16(8192, HIDDEN), ids], [bf16(tokens, HIDDEN)]),
        _ai_cpu("Cumsum", ids, nanoseconds=260_000),
    ]
    after = [
        matmul_op(spec, "BatchMatMulV2", (tokens, 1024, 512), mfu=0.76, batch=(4,)),
        matmul_op(spec, "MatMulV2", (tokens, HIDDEN, 1001), "b", mfu=0.45),
        matmul_op(spec, "MatMulV2", (tokens, 16384, 1024), mfu=0.28),
        vector_op(spec, "ReduceSum", [fp32(tokens)], [fp32(1)]),
    ]
    return before, after


def _output_head(spec: RunSpec, tokens: int, stage_ns: float) -> list[Op]:
    """A projection onto as large a vocabulary as makes the wanted imbalance, and its loss."""

    def head(vocabulary: int) -> list[Op]:
        logits = bf16(tokens, vocabulary)
        return [
            matmul_op(spec, "MatMulV3", (tokens, HIDDEN, vocabulary), "b"),
            vector_op(spec, "LogSoftmaxV2", [logits], [logits]),
        ]

    ns_per_word = sum(op.nanoseconds for op in head(32_768)) / 32_768
    words = spec.stage_imbalance * stage_ns / ns_per_word
    return head(256 * max(1, round(words / 256)))
