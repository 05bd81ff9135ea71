"""What the rules know of each kind of kernel: its size, its speed, and how fast it could be."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ascend_assets.core.pipe_ratios import RATIO_BOUNDS
from ascend_assets.core.resources import resource, thresholds
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.digest.kinds import is_type
from ascend_assets.profiling.row_groups import Groups
from ascend_assets.profiling.shapes.chip_peak import Peak
from ascend_assets.profiling.shapes.efficiency import SHAPE_KEYS
from ascend_assets.profiling.shapes.tensors import least_bytes, slot_labels

_SIZES = ["m", "k", "n", "head_dim", "seq_q", "seq_kv", "flops", "bytes", "peak_tflops"]
_LABELS = ["family", "rule", "ambiguous", "flops_upper_bound"]
_TENSORS = ["input_shapes", "input_dtypes", "output_shapes", "output_dtypes"]
_TERA_PER_US = 1e6


def kernel_facts(
    digest: Digest, times: pd.DataFrame, shapes: pd.DataFrame, peak: Peak | None
) -> pd.DataFrame:
    """One row per kind in `times`, indexed by it.

    `cube_us` is a matmul's time at the rate of the run's best, `memory_us` any kernel's time at
    the run's usual bandwidth, and `least_us` the longer of the two.
    """
    kind, count = times["kind"].to_numpy(np.int64), len(digest.kinds)
    calls, total_us = (np.bincount(kind, times[name], count) for name in ("calls", "total_us"))
    ran = np.flatnonzero((calls > 0) & (total_us > 0))
    kinds = digest.kinds.take(ran).fillna({"op_type": "N/A"})
    decoded = kinds[SHAPE_KEYS].merge(shapes[[*SHAPE_KEYS, *_SIZES, *_LABELS]], how="left")
    known: dict[str, Any] = {
        "calls": calls[ran],
        "total_us": total_us[ran],
        "mean_us": total_us[ran] / calls[ran],
        **{name: ratios[ran] for name, ratios in _pipe_ratios(digest).items()},
        **{name: decoded[name].to_numpy(float) for name in _SIZES},
        **{name: decoded[name].array for name in _LABELS},
    }
    is_fused = is_type(kinds, "communicating").to_numpy()
    # These operators access an unknown part of their tensors.
    is_partial = is_fused | is_type(kinds, "partial_access").to_numpy()
    moved = _bytes_moved(kinds, known)
    known["bytes"] = np.where((moved > 0) & ~is_partial, moved, np.nan)
    known |= _against_best_matmul(kinds, known, is_fused)
    known["tbps"] = known["bytes"] / known["mean_us"] / _TERA_PER_US
    known["usual_tbps"] = _usual_bandwidth(known, peak)
    known["memory_us"] = known["bytes"] / known["usual_tbps"] / _TERA_PER_US
    known["least_us"] = np.fmax(known["cube_us"], known["memory_us"])
    return pd.concat([kinds, pd.DataFrame(known, kinds.index)], axis=1)


def _pipe_ratios(digest: Digest) -> dict[str, np.ndarray]:
    """By kind: the time-weighted ratio of the busiest pipe of each bound, such as `cube_ratio`."""
    totals, count = digest.totals, len(digest.kinds)
    kind, busiest = totals["kind"].to_numpy(np.int64), dict[str, np.ndarray]()
    for ratio, bound in RATIO_BOUNDS.items():
        busy, time = (
            np.bincount(kind, totals[f"{ratio}_{n}"], count) for n in ("time_sum", "time")
        )
        weighted = np.divide(busy, time, out=np.full(count, np.nan), where=time > 0).clip(0, 1)
        busiest[f"{bound}_ratio"] = np.fmax(busiest.get(f"{bound}_ratio", weighted), weighted)
    return busiest


def _bytes_moved(kinds: pd.DataFrame, known: Mapping[str, Any]) -> np.ndarray:
    """Parsing the shapes that no family has decoded is slow, so only the longest-running are."""
    others = np.flatnonzero(known["family"].isna() & kinds["input_shapes"].notna())
    others = others[np.argsort(-known["total_us"][others], kind="stable")]
    others = others[: thresholds("findings")["memory"]["shapes_parsed"]]
    parsed = np.full(len(kinds), np.nan)
    tensors = (kinds[name].array[others].tolist() for name in _TENSORS)
    parsed[others] = np.array([*map(least_bytes, *tensors)], float)
    return np.where(np.isnan(known["bytes"]), parsed, known["bytes"])


def _against_best_matmul(
    kinds: pd.DataFrame, known: Mapping[str, Any], is_fused: np.ndarray
) -> dict[str, np.ndarray]:
    """Compare each matmul with the fastest one whose dtype has the same peak."""
    code, dtypes = pd.factorize(kinds["input_dtypes"].fillna(""))
    widths = resource("chips")["bits"]
    bits = np.array([widths.get(slot_labels(each)[0], 0) for each in dtypes], int)[code]
    same_peak = Groups(bits, kinds["hf32"] & (bits == widths["FLOAT"]))
    flops = np.where((known["family"] == "matmul") & (known["flops"] > 0), known["flops"], np.nan)
    tflops = flops / known["mean_us"] / _TERA_PER_US
    is_bound = known["flops_upper_bound"].to_numpy(bool, na_value=False)
    rates = np.where(is_bound | is_fused | (tflops > known["peak_tflops"]), np.nan, tflops)
    best = same_peak.argmin(-rates)[same_peak.number]
    return {
        "bits": bits,
        "tflops": tflops,
        **{f"best_{axis}": known[axis][best] for axis in "mkn"},
        "best_tflops": rates[best],
        "cube_us": flops / rates[best] / _TERA_PER_US,
    }


def _usual_bandwidth(known: Mapping[str, Any], peak: Peak | None) -> float:
    """The median TB/s of the run's large streaming kernels, weighted by bytes.

    The maximum would come from a kernel that hits the L2 cache, which a larger tensor cannot do.
    """
    limits = thresholds("findings")["memory"]
    streams = ~(known["flops"] > limits["streaming_flops_per_byte"] * known["bytes"])
    large, measured = streams & (known["bytes"] >= limits["large_bytes"]), np.nan
    if large.any():
        weights = (known["bytes"] * known["calls"])[large]
        measured = np.quantile(known["tbps"][large], 0.5, weights=weights, method="inverted_cdf")
    tflops = peak.tflops if peak else np.fmax.reduce(known["best_tflops"], initial=np.nan)
    return float(np.fmax(measured, tflops * limits["least_bytes_per_flop"]))
