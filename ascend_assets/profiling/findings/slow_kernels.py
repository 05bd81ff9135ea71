"""Findings about single kernels: fallbacks, conversions, unaligned shapes and idle hardware."""

import math
from typing import Any

import numpy as np
import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.digest.kinds import is_type
from ascend_assets.profiling.findings.facts import Facts, UnclaimedTime
from ascend_assets.profiling.findings.finding import Finding, applying
from ascend_assets.profiling.findings.kernel_groups import (
    Kernel,
    findings_by_column,
    findings_by_shape,
)
from ascend_assets.profiling.shapes.chip_peak import chip_models
from ascend_assets.profiling.shapes.families.matmul import NZ
from ascend_assets.profiling.shapes.tensors import slot_labels

_CONVERSIONS = ("cast", "trans_data", "transpose")
_WIDE_DTYPES = ("INT64", "UINT64", "DOUBLE")
_CUBE_CORES, _VECTOR_CORES = ("AI_CORE", "MIX_AIC"), ("AI_VECTOR_CORE", "MIX_AIV")
_ATTENTION_AXES = {"head_dim": "D", "seq_q": "S", "seq_kv": "Skv"}


def _slower_than(
    kernels: pd.DataFrame, least_us: "pd.Series[float]", share: float
) -> "pd.Series[bool]":
    """Which kernels reach less than `share` of a reference speed, allowing for start-up time."""
    return kernels["mean_us"].mul(share).gt(least_us + thresholds("findings")["start_up_us"])


def ai_cpu(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    kernels = unclaimed.kernels
    if not (on_cpu := kernels["core"].isin(("AI_CPU", "AICPU"))).any():
        return []
    picked = kernels[on_cpu]
    picked = picked.assign(
        saved=thresholds("findings")["ai_cpu"]["saved"], indexes=is_type(picked, "indexing")
    )
    return findings_by_column("ai_cpu", picked, "op_type", facts, unclaimed, _ai_cpu_details)


def conversions(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    limits, found = thresholds("findings")["conversion"], []
    for sort in _CONVERSIONS:
        converts = is_type(unclaimed.kernels, sort)
        if not converts.any():
            continue
        times = facts.times[facts.times["kind"].isin(converts.index[converts])]
        shares = times.groupby("rank")["total_us"].sum() / facts.ranks["kernel_us"]
        if shares.max() >= limits["compute_share"]:
            picked = unclaimed.kernels[converts].assign(saved=limits["saved"], sort=sort)
            found += findings_by_column(
                "conversion", picked, "op_type", facts, unclaimed, lambda k: [k["sort"]]
            )
    return found


def _ai_cpu_details(kernel: Kernel) -> list[str]:
    inputs, outputs = (slot_labels(str(kernel[name])) for name in ("input_dtypes", "output_dtypes"))
    wide = any(dtype in _WIDE_DTYPES for dtype in (inputs[0], *outputs))
    return applying(wide_dtype=wide, indexing=kernel["indexes"], ai_cpu_otherwise=True)


def unaligned_shapes(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    slow = _below_best_matmul(facts, unclaimed, thresholds("findings")["matmul"]["aligned_bytes"])
    picked = slow[slow["axis"] != ""] if len(slow) else slow
    return findings_by_shape("unaligned_shape", picked, facts, unclaimed, _unaligned_details)


def slow_matmuls(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    """Find slow matmuls. Memory-bound ones are left to `slow_memory`."""
    slow = _below_best_matmul(facts, unclaimed, thresholds("findings")["matmul"]["ideal_bytes"])
    slow = slow[~(slow["memory_us"] > slow["cube_us"])] if len(slow) else slow
    return findings_by_shape("slow_matmul", slow, facts, unclaimed, _slow_matmul_details)


def _has_plain_weight(kernel: Kernel) -> bool:
    """Whether the second input could still be turned into FRACTAL_NZ."""
    return not any(NZ in each for each in slot_labels(str(kernel["input_formats"]))[1:2])


def _below_best_matmul(
    facts: Facts, unclaimed: UnclaimedTime, alignment_bytes: int
) -> pd.DataFrame:
    kernels, share = unclaimed.kernels, thresholds("findings")["matmul"]["share_of_best"]
    slow = kernels[kernels["cube_us"].notna() & _slower_than(kernels, kernels["least_us"], share)]
    if slow.empty:
        return slow
    return slow.assign(
        saved=1 - slow["least_us"] / slow["mean_us"],
        mfu=slow["tflops"] / slow["peak_tflops"],
        best_mfu=slow["best_tflops"] / slow["peak_tflops"],
        **_unaligned_axis(slow, alignment_bytes),
    )


def _unaligned_axis(matmuls: pd.DataFrame, alignment_bytes: int) -> dict[str, Any]:
    """The first axis that is innermost in some tensor and not aligned, and what to pad it to."""
    rule, bits = matmuls["rule"].to_numpy(), matmuls["bits"].to_numpy()
    a_transposed = np.isin(rule, ("a_transposed", "both_transposed", "grouped_along_k"))
    b_transposed = np.isin(rule, ("b_transposed", "both_transposed"))
    innermost: dict[str, Any] = {"K": ~a_transposed | b_transposed, "N": True, "M": a_transposed}
    sizes = {axis: matmuls[axis.lower()].to_numpy() for axis in innermost}
    multiple = alignment_bytes * 8 / np.where(bits > 0, bits, np.nan)
    # An axis shorter than one unit is narrow by design, and padding would only add work.
    cases = [innermost[a] & (size > multiple) & (size % multiple > 0) for a, size in sizes.items()]
    return _padding(sizes, cases, multiple)


def _padding(
    sizes: dict[str, np.ndarray], unaligned: list[np.ndarray], multiple: np.ndarray | int
) -> dict[str, Any]:
    """Each kernel's first axis in `sizes` that is `unaligned`, and its padded size."""
    size = np.select(unaligned, list(sizes.values()), np.nan)
    axis, padded = np.select(unaligned, list(sizes), ""), np.ceil(size / multiple) * multiple
    return {"axis": axis, "size": size, "multiple": multiple, "padded": padded}


def _speed_details(kernel: Kernel) -> list[str]:
    if kernel["memory_us"] > kernel["cube_us"]:
        return ["at_bandwidth"]
    return ["at_best_mfu" if pd.notna(kernel["mfu"]) else "at_best_rate", "at_best"]


def _unaligned_details(kernel: Kernel) -> list[str]:
    return _speed_details(kernel) + applying(plain_weight=_has_plain_weight(kernel))


def _slow_matmul_details(kernel: Kernel) -> list[str]:
    limits = thresholds("findings")["matmul"]
    long_k = kernel["k"] >= limits["long_k"] * max(kernel["m"], kernel["n"])
    return _speed_details(kernel) + applying(
        mfu_title=pd.notna(kernel["mfu"]),
        cube_busy=kernel["cube_ratio"] > 0,
        long_k=long_k,
        pad_axis=kernel["axis"] != "",
        weight_gradient=kernel["rule"] == "a_transposed" and not long_k,
        matmul_otherwise=True,
    )


def few_blocks(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    limits, kernels = thresholds("findings"), unclaimed.kernels
    cube, vector = _core_counts(facts)
    counts = dict.fromkeys(_CUBE_CORES, cube) | dict.fromkeys(_VECTOR_CORES, vector)
    cores = kernels["core"].map(counts).astype(float)
    used = kernels["blocks"].astype(float) / cores
    # More cores do not help a kernel that already has the memory's whole bandwidth.
    spread_us = (kernels["mean_us"] * used).clip(lower=kernels["least_us"])
    slow = _slower_than(kernels, spread_us, limits["blocks"]["share_of_pace"])
    few = slow & (used <= limits["blocks"]["core_share"])
    if not few.any():
        return []
    saved = 1 - spread_us.clip(lower=limits["start_up_us"]) / kernels["mean_us"]
    picked = kernels.assign(cores=cores, saved=saved)[few]
    return findings_by_shape("few_blocks", picked, facts, unclaimed, _block_details)


def _core_counts(facts: Facts) -> tuple[float, float]:
    """Cube and vector core counts: from the capture, else the peak, else the usual block count."""
    for capture, _ in facts.digest.captures:
        if cube := capture.info.cube_cores:
            return cube, capture.info.vector_cores or 2 * cube
    chips = chip_models().values()
    for chip in chips:
        cube_mhz = chip.cube_cores * chip.mhz
        if facts.peak and math.isclose(cube_mhz, facts.peak.cube_mhz, rel_tol=1e-3):
            return chip.cube_cores, 2 * chip.cube_cores
    blocks, core = facts.kernels["blocks"].astype(float), facts.kernels["core"]
    implied = pd.concat([blocks[core.isin(_CUBE_CORES)], blocks[core.isin(_VECTOR_CORES)] / 2])
    # A launch can have more blocks than the chip has cores, so take the most common count.
    possible = implied[implied.isin([chip.cube_cores for chip in chips]) & (implied > 1)]
    cube_cores = possible.mode().max()
    return cube_cores, 2 * cube_cores


def _block_details(kernel: Kernel) -> list[str]:
    return ["blocks_matmul" if kernel["family"] == "matmul" else "blocks_otherwise"]


def unaligned_attention(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    """Find unaligned attention. Its FLOPs are only a bound, so the saving is a fixed fraction."""
    limits, kernels = thresholds("findings")["attention"], unclaimed.kernels
    sizes = {axis: kernels[name].to_numpy() for name, axis in _ATTENTION_AXES.items()}
    narrow, multiple = limits["narrow"], limits["multiple"]
    unaligned = [(size > narrow) & (size % multiple > 0) for size in sizes.values()]
    # In a decode step the key length grows by one per token, so it cannot be aligned.
    unaligned[-1] &= sizes["S"] > narrow
    if not np.any(unaligned):
        return []
    picked = kernels.assign(saved=limits["saved"], **_padding(sizes, unaligned, multiple))[
        np.any(unaligned, axis=0)
        & (kernels["family"] == "attention")
        & ~kernels["ambiguous"].fillna(False)
        & ~(kernels["cube_ratio"] >= thresholds("analysis")["saturated_ratio"])
        & (kernels["mean_us"] * limits["saved"] > thresholds("findings")["start_up_us"])
    ]
    return findings_by_shape("unaligned_attention", picked, facts, unclaimed, _attention_details)


def _attention_details(kernel: Kernel) -> list[str]:
    return ["pad_head" if kernel["axis"] == "D" else "pad_sequence"]


def scalar_bound(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    limits, kernels = thresholds("findings")["scalar"], unclaimed.kernels
    saturated = thresholds("analysis")["saturated_ratio"]
    if not (is_busy := kernels["scalar_ratio"] >= saturated).any():
        return []
    working = kernels[["cube_ratio", "vector_ratio", "memory_ratio"]].max(axis=1).fillna(0)
    left = np.fmax(working / saturated, kernels["least_us"] / kernels["mean_us"])
    left = left.clip(lower=1 - limits["most_saved"])
    # A healthy fused kernel has a busy scalar unit too, but its working pipe is also busy.
    slow = _slower_than(kernels, kernels["mean_us"] * left, limits["share_of_pace"])
    picked = kernels.assign(saved=1 - left, working_ratio=working)[slow & is_busy]
    return findings_by_shape("scalar_bound", picked, facts, unclaimed, lambda _: ())


def slow_memory(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    """Memory-bound kernels that move their data far more slowly than the run's others do."""
    kernels = unclaimed.kernels
    busy = kernels["memory_ratio"] >= thresholds("analysis")["saturated_ratio"]
    streams = (busy & kernels["flops"].isna()) | (kernels["memory_us"] > kernels["cube_us"])
    share = thresholds("findings")["memory"]["share_of_usual"]
    slow = _slower_than(kernels, kernels["memory_us"], share)
    bound = streams & slow & ~(kernels["vector_ratio"] > kernels["memory_ratio"])
    if not bound.any():
        return []
    picked = kernels.assign(saved=1 - kernels["memory_us"] / kernels["mean_us"])[bound]
    return findings_by_shape("memory_bound", picked, facts, unclaimed, _memory_details)


def unfused_passes(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    """Several simple operators that each stream a large tensor of one shape through memory."""
    limits, kernels = thresholds("findings")["passes"], unclaimed.kernels
    streams = (
        is_type(kernels, "elementwise")
        & (kernels["bytes"] >= thresholds("findings")["memory"]["large_bytes"])
        & ~(np.fmax(kernels["vector_ratio"], kernels["scalar_ratio"]) > kernels["memory_ratio"])
    )
    if kernels["op_type"][streams].nunique() < limits["types"]:
        return []
    passes = kernels[streams]
    tensor = passes["input_shapes"].str.replace(";.*", "", regex=True)
    picked = passes.assign(tensor=tensor, saved=limits["saved"])
    picked = picked[picked.groupby("tensor")["op_type"].transform("nunique") >= limits["types"]]
    return findings_by_column("unfused_passes", picked, "tensor", facts, unclaimed, _passes_details)


def _memory_details(kernel: Kernel) -> list[str]:
    matmul = kernel["family"] == "matmul"
    return applying(
        at_bandwidth=True,
        memory_busy=kernel["memory_ratio"] > 0,
        memory_matmul=matmul,
        plain_weight=matmul and _has_plain_weight(kernel),
        memory_otherwise=not matmul,
    )


def _passes_details(kernel: Kernel) -> list[str]:
    softmax = {"Exp", "Sub"} <= set(kernel["types"].split(", "))
    return applying(passes_softmax=softmax, passes_otherwise=not softmax)
