"""The `throughput` table: FLOPs and tokens per second of the whole step."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from ascend_assets.core.table import records
from ascend_assets.profiling.shapes.efficiency import PER_US_TO_TERA
from ascend_assets.profiling.work.measure import has_type, is_model_work
from ascend_assets.profiling.work.tables import FLOPS, HIDDEN

# A table of [vocabulary,hidden], and then the ids to look up.
_LOOK_UP = re.compile(r"(\d+),(\d+);([\d,]+)(?:;1?)?")
_LEAST_VOCABULARY = 1000
_SHAPE = ["op_type", "input_shapes"]
_DECODED = ["family", "mfu", "peak_tflops", "hidden"]


def throughput_table(step_costs: pd.DataFrame, shapes: pd.DataFrame) -> pd.DataFrame:
    """One row. Without a step time, it only says how much of the work is known."""
    kernels = step_costs[step_costs["metric"] == "shape"]
    time_us = kernels["mean_us"].to_numpy()
    if not (kernel_us := time_us.sum()):
        return pd.DataFrame()
    unknown_us = time_us[kernels["work_unit"].fillna(HIDDEN) == HIDDEN].sum()
    found = {"unknown_work_share": min(unknown_us / kernel_us, 1)}
    step_us = step_costs.loc[step_costs["metric"] == "step", "mean_us"].max()
    if not step_us > 0:
        return pd.DataFrame([found])

    # `shapes` has the longest first, and that one stands for others with the same inputs.
    decoded = shapes[[*_SHAPE, *_DECODED]].drop_duplicates(_SHAPE)
    rated = _of_types(kernels, is_model_work).merge(decoded, "left", _SHAPE)
    flops = _executed_flops(rated)
    counted = ~np.isnan(flops)
    npu_us = step_us * kernels["stage"].nunique(dropna=False)
    if flops[counted].sum():
        tera = flops[counted] * PER_US_TO_TERA
        peaks = rated["peak_tflops"].replace(0, np.nan).to_numpy()[counted]
        at_peak_us = (tera / peaks).sum()
        found["npu_tflops"] = tera.sum() / npu_us
        found["step_mfu"] = at_peak_us / npu_us if at_peak_us <= npu_us else np.nan
        found["uncounted_share"] = min(rated["mean_us"][~counted].sum() / kernel_us, 1)
    widths = set(decoded["hidden"][decoded["family"].str.endswith("norm")].dropna())
    if tokens := _tokens(kernels, widths):
        found["tokens_per_s"] = tokens / step_us * 1e6
    return pd.DataFrame([found])


def _of_types(kernels: pd.DataFrame, is_wanted: Callable[[str], bool]) -> pd.DataFrame:
    op_types = kernels["op_type"]
    return kernels[op_types.isin(filter(is_wanted, op_types.dropna().unique()))]


def _executed_flops(rated: pd.DataFrame) -> np.ndarray:
    """Per step, or NaN. Where the shapes give only a bound, the cube's counter gives the FLOPs."""
    by_counter = rated["mfu"] * rated["peak_tflops"] * rated["mean_us"] / PER_US_TO_TERA
    is_exact = (rated["work_unit"] == FLOPS) & (rated["family"] != "attention")
    return np.where(is_exact, rated["work"] * rated["calls"], by_counter)


def _tokens(kernels: pd.DataFrame, widths: set[int]) -> float | None:
    """The ids per step that are looked up in the word embedding.

    That is the largest table that has the width of one of the model's norms.
    """
    by_table: dict[tuple[int, int], float] = defaultdict(float)
    first_stage = kernels["stage"].fillna(0).min()
    for row in records(_of_types(kernels, partial(has_type, group="embedding"))):
        if not (found := _LOOK_UP.fullmatch(row["input_shapes"] or "")):
            continue
        words, width = int(found[1]), int(found[2])
        if words >= _LEAST_VOCABULARY and width in widths and (row["stage"] or 0) == first_stage:
            ids = math.prod(int(size) for size in found[3].split(",") if size)
            by_table[words, width] += ids * row["calls"]
    return by_table[max(by_table)] if by_table else None
