"""The kernels of a whole language model, in training or behind a server, with their true labels.

The order and the types follow MindSpeed-LLM and vLLM Ascend. Unlike `transformer.py`, which is one
plain step for many ranks, this varies the model and each step.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple

from ascend_assets.synthetic.spec import RunSpec
from ascend_assets.synthetic.transformer import (
    Op,
    Tensor,
    bf16,
    collective_op,
    fp32,
    matmul_op,
    vector_op,
)

HIDDEN, FFN, EXPERT_FFN, VOCABULARY = 2048, 6144, 768, 151_936
_HEADS, _HEAD_SIZE, _EXPERTS, _TOP_K = 32, 128, 16, 8
_CHIP = RunSpec()
_WEIGHT_BYTES_PER_NS = 900


@dataclass(frozen=True)
class Model:
    layers: int = 8
    moe_layers: int = 0
    """The last layers. Those before them are dense."""
    latent_attention: bool = False
    """Each layer has several attention kernels, with norms and matmuls between them."""
    tensor_parallel: bool = False


@dataclass(frozen=True)
class Training:
    micro_batches: int = 2
    stage: Literal["only", "first", "middle", "last"] = "only"
    recompute: Literal["none", "attention", "layer"] = "none"
    data_parallel: bool = True
    fused_loss: bool = False


class Batch(NamedTuple):
    """What a server runs in one step."""

    phase: Literal["prefill", "decode", "mixed"]
    tokens: int
    sequences: int


class Launch(NamedTuple):
    op: Op
    phase: str
    component: str = "other"
    layer: int | None = None
    on_side_stream: bool = False


def _ids(*shape: int) -> Tensor:
    return Tensor(shape, "INT64")


@cache
def small_op(op_type: str, *inputs: Tensor) -> Op:
    return vector_op(_CHIP, op_type, [*inputs], [*inputs[:1]])


@cache
def _linear(m: int, k: int, n: int, transposed: str = "b") -> Op:
    """With few tokens, a matmul takes as long as its weight takes to read."""
    op = matmul_op(_CHIP, "MatMulV2", (m, k, n), transposed)
    return replace(op, nanoseconds=max(op.nanoseconds, 3000 + 2 * k * n / _WEIGHT_BYTES_PER_NS))


@cache
def _timed(op_type: str, nanoseconds: float, *inputs: Tensor) -> Op:
    return replace(small_op(op_type, *inputs), nanoseconds=nanoseconds, core="MIX_AIC")


@cache
def _experts(tokens: int, k: int, n: int) -> Op:
    op, rows = _linear(tokens * _TOP_K, k, n), tokens * _TOP_K
    inputs = bf16(rows, k), bf16(_EXPERTS, k, n), *[bf16()] * 5, _ids(_EXPERTS)
    name = "aclnnGroupedMatmulV4_GroupedMatmul_GroupedMatmul"
    nanoseconds = max(op.nanoseconds, 2 * _EXPERTS * k * n / _WEIGHT_BYTES_PER_NS)
    return replace(op, op_type="GroupedMatmul", name=name, inputs=inputs, nanoseconds=nanoseconds)


def _mlp(tokens: int) -> list[Op]:
    activation = small_op("SwiGlu", bf16(tokens, 2 * FFN))
    return [_linear(tokens, HIDDEN, 2 * FFN), activation, _linear(tokens, FFN, HIDDEN)]


def _expert_mlp(tokens: int) -> list[Op]:
    up, down = _experts(tokens, HIDDEN, 2 * EXPERT_FFN), _experts(tokens, EXPERT_FFN, HIDDEN)
    return [up, small_op("SwiGlu", bf16(tokens * _TOP_K, 2 * EXPERT_FFN)), down]


@cache
def _lookup(table: Tensor, rows: int) -> Op:
    op = vector_op(_CHIP, "GatherV2", [bf16(rows, table.shape[1])], [bf16(rows, table.shape[1])])
    return replace(op, inputs=(table, _ids(rows), _ids(1)))


def _exchange(kind: str, megabytes: float, *, overlaps: bool = False) -> Op:
    group = "pp" if kind == "batchSendRecv" else "dp"
    return collective_op(_CHIP, kind, group, int(megabytes * 1e6), overlaps)


def _labelled(ops: list[Op], phase: str, component: str, layer: int | None = None) -> list[Launch]:
    norms = ("RmsNorm", "RmsNormGrad", "AddRmsNorm")
    return [Launch(op, phase, "norm" if op.op_type in norms else component, layer) for op in ops]


def _feed_forward_name(model: Model, layer: int) -> str:
    return "moe" if layer >= model.layers - model.moe_layers else "mlp"


def _all_reduce(model: Model, tokens: int) -> list[Op]:
    return [_exchange("allReduce", 2e-6 * tokens * HIDDEN)] * model.tensor_parallel


def serving_step(model: Model, batch: Batch, drafts: int) -> list[Launch]:
    """Input preparation, the model and the sampler, and then `drafts` passes through one layer."""
    phase, tokens, sequences = batch
    prepare = [small_op("Fill", _ids(1)), small_op("_compute_slot_mapping_kernel", _ids(tokens))]
    prepare += [small_op("Cast", _ids(tokens)), small_op("Range", _ids(1))] * (phase != "decode")
    launches = _labelled(prepare, phase, "other") + _serving_pass(model, batch)
    draft = replace(model, layers=1, moe_layers=min(model.moe_layers, 1))
    for _ in range(drafts):
        guess = _serving_pass(draft, Batch("decode", sequences, sequences))
        launches += [each._replace(phase=phase, layer=None) for each in guess]
    return launches


def _serving_pass(model: Model, batch: Batch) -> list[Launch]:
    (phase, tokens, sequences), x, gamma = batch, bf16(batch.tokens, HIDDEN), bf16(HIDDEN)
    add_norm = small_op("AddRmsNorm", x, x, gamma)
    launches = _labelled([_lookup(bf16(VOCABULARY, HIDDEN), tokens)], phase, "embedding")
    for layer in range(model.layers):
        norm = add_norm if layer else small_op("RmsNorm", x, gamma)
        launches += _labelled([norm, *_serving_attention(model, batch)], phase, "attention", layer)
        name = _feed_forward_name(model, layer)
        half = _mlp(tokens)
        if name == "moe":
            chosen, rows = _ids(tokens, _TOP_K), tokens * _TOP_K
            transfer_ns = 30_000 + rows * HIDDEN / 50
            half = [
                _linear(tokens, HIDDEN, 128),
                small_op("MoeGatingTopK", bf16(tokens, 128)),
                _timed("MoeDistributeDispatchV2", transfer_ns, x, chosen),
                *_expert_mlp(tokens),
                _timed("MoeDistributeCombineV2", transfer_ns, bf16(rows, HIDDEN), chosen),
            ]
        launches += _labelled([add_norm, *half, *_all_reduce(model, tokens)], phase, name, layer)
    logits = fp32(sequences, VOCABULARY)
    last_tokens = small_op("Index", x, _ids(sequences))
    head = [_linear(sequences, HIDDEN, VOCABULARY), small_op("Cast", logits)]
    head += [small_op("ArgMaxV2", logits), small_op("Cast", _ids(sequences))]
    launches += _labelled([add_norm, last_tokens], phase, "other")
    return launches + _labelled(head, phase, "head_and_loss")


def _serving_attention(model: Model, batch: Batch) -> list[Op]:
    (phase, tokens, sequences), absent = batch, bf16()
    query, width = bf16(tokens, _HEADS, _HEAD_SIZE), _HEADS * _HEAD_SIZE
    cache = bf16(tokens, 4, _HEAD_SIZE) if phase == "prefill" else bf16(3000, 128, 512)
    blocks = absent if phase == "prefill" else _ids(sequences, 256)
    lengths = _ids(sequences)
    inputs = query, cache, cache, absent, absent, lengths, lengths, *[absent] * 7, blocks
    nanoseconds = 30_000 + 900 * sequences + tokens * tokens / sequences / 25
    core = [_timed("FusedInferAttentionScore", nanoseconds, *inputs)]
    if model.latent_attention:
        latent = small_op("RmsNorm", bf16(tokens, 512), bf16(512))
        indexer = _timed("LightningIndexer", nanoseconds / 3, query)
        core = [latent, _linear(tokens, 512, width), indexer, _linear(tokens, 512, 512), *core]
    return [
        _linear(tokens, HIDDEN, width + 1024),
        _lookup(bf16(40_960, _HEAD_SIZE), tokens),
        small_op("ApplyRotaryPosEmb", query),
        small_op("ScatterPaKvCache", bf16(tokens, 4, _HEAD_SIZE)),
        *core,
        _linear(tokens, width, HIDDEN),
        *_all_reduce(model, tokens),
    ]


def training_step(model: Model, job: Training, tokens: list[int]) -> list[Launch]:
    """`tokens` has an entry per micro-batch. A pipeline stage runs one forward, one backward."""
    has_input, has_output = job.stage in ("only", "first"), job.stage in ("only", "last")
    wait = [Launch(_exchange("batchSendRecv", 400), "other")] * (job.stage != "only")
    forwards = [
        [*wait * (not has_input), *_forward(model, job, each, has_input, has_output)]
        + wait * (not has_output)
        for each in tokens
    ]
    backwards = [
        _backward(model, job, each, has_input, has_output)
        + wait * (job.stage != "first" or not has_output)
        for each in tokens
    ]
    ahead = 0 if has_output else min(1 + has_input, len(tokens) - 1)
    launches = [Launch(small_op("ZerosLike", fp32(50_000_000)), "forward")]
    for turn in range(len(tokens) + ahead):
        launches += forwards[turn] if turn < len(tokens) else []
        launches += backwards[turn - ahead] if turn >= ahead else []

    weights = [fp32(size, HIDDEN) for size in (2 * FFN, FFN, 5120)] * model.layers
    sync = [small_op("Mul", fp32(50_000_000), fp32()), _exchange("reduceScatter", 900)] * 2
    update = [small_op(name, each) for name in ("LpNormV2", "Mul") for each in weights]
    update += [small_op("Pows", fp32())] * 12 + [_exchange("allReduce", 0)] * job.data_parallel
    update += [small_op("ApplyAdamWV2", *[each] * 4) for each in weights]
    update += [_exchange("allGather", 450)] * 2 * job.data_parallel
    launches += _labelled(sync * job.data_parallel, "gradient_sync", "other")
    return launches + _labelled(update, "optimizer", "optimizer")


def _halves(model: Model, layer: int, tokens: int) -> tuple[list[Op], list[Op]]:
    """A layer's attention and feed-forward halves, forward."""
    x, heads = bf16(tokens, 1, HIDDEN), bf16(tokens, 1, _HEADS, _HEAD_SIZE)
    norm, add = small_op("RmsNorm", x, bf16(HIDDEN)), small_op("Add", x, x)
    core = [_timed("FlashAttentionScore", tokens * tokens / 20, heads, heads, heads)]
    attention = [
        norm,
        _linear(tokens, HIDDEN, 5120),
        small_op("RmsNorm", heads, bf16(_HEAD_SIZE)),
        small_op("RotaryPositionEmbedding", heads),
        *core * (1 + model.latent_attention),
        _linear(tokens, _HEADS * _HEAD_SIZE, HIDDEN),
    ]
    half = _mlp(tokens)
    if _feed_forward_name(model, layer) == "moe":
        rows = tokens * _TOP_K
        half = [
            _linear(tokens, HIDDEN, 128),
            small_op("SoftmaxV2", fp32(tokens, 128)),
            small_op("TopKV2", fp32(tokens, 128)),
            small_op("MoeTokenPermute", x),
            *_expert_mlp(tokens),
            small_op("MoeTokenUnpermute", bf16(rows, HIDDEN)),
        ]
    reduce = _all_reduce(model, tokens)
    return [*attention, *reduce, add], [norm, *half, *reduce, add]


def _head(job: Training, tokens: int) -> list[Op]:
    logits = fp32(tokens, 1, VOCABULARY)
    passes = ("Cast", "ArgMaxWithValue", "Sub", "Exp", "ReduceSum", "RealDiv")
    loss = [
        small_op(name, logits) for name in (("CrossEntropyLoss",) if job.fused_loss else passes)
    ]
    return [_linear(tokens, HIDDEN, VOCABULARY), *loss]


def _forward(
    model: Model, job: Training, tokens: int, has_input: bool, has_output: bool
) -> list[Launch]:
    lookup = _lookup(bf16(VOCABULARY, HIDDEN), tokens)
    launches = _labelled([lookup] * has_input, "forward", "embedding")
    for layer in range(model.layers):
        attention, half = _halves(model, layer, tokens)
        launches += _labelled(attention, "forward", "attention", layer)
        launches += _labelled(half, "forward", _feed_forward_name(model, layer), layer)
    ending = [small_op("RmsNorm", bf16(tokens, 1, HIDDEN), bf16(HIDDEN)), *_head(job, tokens)]
    return launches + _labelled(ending * has_output, "forward", "head_and_loss")


def _gradients(ops: list[Op]) -> list[Op]:
    """What autograd launches for these kernels."""
    launched = []
    for op in reversed(ops):
        if op.op_type == "MatMulV2":
            (m, k), n = op.inputs[0].shape, op.outputs[0].shape[1]
            launched += [_linear(m, n, k, ""), _linear(n, m, k, "a")]
            launched.append(small_op("Add", fp32(n, k), fp32(n, k)))
        elif op.op_type == "GroupedMatmul" or op.group:
            launched += [op] * (1 if op.group else 2)
        elif op.op_type not in ("Add", "TopKV2"):
            name = f"{op.op_type}Grad"
            launched.append(replace(op, op_type=name, name=name, nanoseconds=2 * op.nanoseconds))
            launched += [small_op("Cast", fp32(HIDDEN))] * (op.op_type == "RmsNorm")
    return launched


def _backward(
    model: Model, job: Training, tokens: int, has_input: bool, has_output: bool
) -> list[Launch]:
    launches = []
    if has_output:
        logits, (projection, *_) = fp32(tokens, 1, VOCABULARY), _head(job, tokens)
        loss = ("CrossEntropyLossGrad",) if job.fused_loss else ("Mul", "Cast")
        ops = [small_op("Fill", fp32(1)), *(small_op(name, logits) for name in loss)]
        norm = small_op("RmsNorm", bf16(tokens, 1, HIDDEN), bf16(HIDDEN))
        launches += _labelled([*ops, *_gradients([norm, projection])], "backward", "head_and_loss")
    for layer in reversed(range(model.layers)):
        (attention, half), name = _halves(model, layer, tokens), _feed_forward_name(model, layer)
        if job.recompute == "layer":
            launches += _labelled(attention, "backward", "attention", layer)
            launches += _labelled(half, "backward", name, layer)
        launches += _labelled(_gradients(half), "backward", name, layer)
        again = [op for op in attention if op.op_type == "FlashAttentionScore"]
        gradients = _gradients(attention)
        if job.recompute == "attention":
            first = next(at for at, op in enumerate(gradients) if "Attention" in op.op_type)
            gradients[first:first] = again
        launches += _labelled(gradients, "backward", "attention", layer)
    table = fp32(VOCABULARY, HIDDEN)
    ops = [small_op("EmbeddingDenseGradV2", bf16(tokens, HIDDEN)), small_op("Add", table, table)]
    return launches + _labelled(ops * has_input, "backward", "embedding")
