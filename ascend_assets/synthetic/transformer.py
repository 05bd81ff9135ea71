"""One training step of a small transformer, as the kernels that a rank launches in order."""

from functools import partial

from ascend_assets.synthetic import ops
from ascend_assets.synthetic.ops import Op, Tensor, bf16, fp32
from ascend_assets.synthetic.spec import RunSpec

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


def training_step(spec: RunSpec, stage: int, tokens: int) -> list[Op]:
    """Every stage has the same collectives in the same order."""
    forward, backward, update = _layer(spec, tokens)
    before, after = _once_a_step(spec, tokens)
    extras = [op for wanted in spec.extra_ops for op in [ops.extra(spec, wanted)] * wanted.calls]
    if stage == spec.stages - 1 and spec.stage_imbalance:
        stage_ops = before + after + (forward + backward + update) * spec.layers
        after += _output_head(spec, tokens, sum(op.nanoseconds for op in stage_ops))

    backward *= spec.layers
    half, weights = len(backward) // 2, _LAYER_BYTES * spec.layers
    exchange = ops.collective(spec, "batchSendRecv", "pp", 2 * tokens * HIDDEN)
    step = [
        *before,
        *forward * spec.layers,
        *after,
        *extras,
        exchange,
        *backward[:half],
        ops.collective(spec, "allReduce", "dp", weights, overlaps=True),
        *backward[half:],
        exchange,
        ops.collective(spec, "reduceScatter", "dp", weights // 2),
        *update * spec.layers,
        ops.collective(spec, "allGather", "dp", weights // 2),
    ]
    lone_groups = {role for role in ("dp", "pp") if len(spec.group(role, 0)) == 1}
    return [
        op for op in step if op.group not in lone_groups and op.op_type not in spec.dropped_types
    ]


def _layer(spec: RunSpec, tokens: int) -> tuple[list[Op], list[Op], list[Op]]:
    """The forward pass, the backward pass and the weight update."""
    matmul, vector = partial(ops.matmul, spec), partial(ops.vector, spec)
    x, gamma, rstd = bf16(tokens, 1, HIDDEN), bf16(HIDDEN), fp32(tokens, 1, 1)
    gated, activated = bf16(tokens, 2 * FFN), bf16(tokens, FFN)
    by_token, by_head = bf16(tokens, HEADS, HEAD_SIZE), bf16(HEADS, tokens, HEAD_SIZE)
    norm, add = vector("RmsNorm", [x, gamma], [x, rstd]), vector("Add", [x, x], [x])
    attend, attend_grad = ops.attention(spec, tokens, HEADS, KV_HEADS, HEAD_SIZE)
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
        ops.vector(spec, "GatherV2", [bf16(8192, HIDDEN), ids], [bf16(tokens, HIDDEN)]),
        ops.ai_cpu("Cumsum", ids, nanoseconds=260_000),
    ]
    after = [
        ops.matmul(spec, "BatchMatMulV2", (tokens, 1024, 512), mfu=0.76, batch=(4,)),
        ops.matmul(spec, "MatMulV2", (tokens, HIDDEN, 1001), "b", mfu=0.45),
        ops.matmul(spec, "MatMulV2", (tokens, 16384, 1024), mfu=0.28),
        ops.vector(spec, "ReduceSum", [fp32(tokens)], [fp32(1)]),
    ]
    return before, after


def _output_head(spec: RunSpec, tokens: int, stage_ns: float) -> list[Op]:
    """A projection onto as large a vocabulary as makes the wanted imbalance, and its loss."""

    def head(vocabulary: int) -> list[Op]:
        logits = bf16(tokens, vocabulary)
        return [
            ops.matmul(spec, "MatMulV3", (tokens, HIDDEN, vocabulary), "b"),
            ops.vector(spec, "LogSoftmaxV2", [logits], [logits]),
        ]

    ns_per_word = sum(op.nanoseconds for op in head(32_768)) / 32_768
    words = spec.stage_imbalance * stage_ns / ns_per_word
    return head(256 * max(1, round(words / 256)))
