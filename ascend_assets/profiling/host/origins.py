"""Where in the model the kernels come from: time by framework op, module and source line."""

import numpy as np
import pandas as pd

from ascend_assets.captures.host.timeline import HostTimeline
from ascend_assets.core.options import Filter
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.digest.shared_results import once_per_run
from ascend_assets.profiling.host.timelines import HostEvents, StepWindows

_TEXTS = ["op_type", "input_shapes", "op", "module", "line"]


@once_per_run
def kernel_origins(digest: Digest, steps: pd.DataFrame, host: HostEvents) -> pd.DataFrame:
    """Compute kernels by `rank`, `is_backward` and each of `_TEXTS`. Unknown is the empty text.

    `kernels` and `total_us` cover all steps read. `calls` and `per_step_us` are the mean step's.
    """
    ranks = [
        _of_rank(timeline, StepWindows.of(rank, digest, steps), digest.filter).assign(rank=rank)
        for rank, timeline in host.by_rank.items()
    ]
    return pd.concat(ranks, ignore_index=True) if ranks else pd.DataFrame()


def _of_rank(timeline: HostTimeline, windows: StepWindows, row_filter: Filter) -> pd.DataFrame:
    kernels, texts = timeline.kernels, np.array(timeline.texts, object)
    kept, weights = windows.weigh(kernels["start_ns"])
    kept &= kernels["is_compute"]
    if row_filter.by_name:
        names = np.where(kernels["name"] > 0, kernels["name"], kernels["op_type"])
        wanted = [name for name in np.unique(names) if row_filter.keeps_name(texts[name])]
        kept &= np.isin(names, wanted)
    duration_us = (kernels["end_ns"] - kernels["start_ns"]) / 1000
    keys = {name: kernels[name] for name in (*_TEXTS, "is_backward")}
    times = {"total_us": duration_us, "calls": weights, "per_step_us": weights * duration_us}
    rows = pd.DataFrame({**keys, "kernels": 1, **times})[kept]
    sums = rows.groupby(list(keys), as_index=False).sum()
    return sums.assign(**{name: texts[sums[name].to_numpy()] for name in _TEXTS})


def framework_op_table(digest: Digest, steps: pd.DataFrame, host: HostEvents) -> pd.DataFrame:
    origins = kernel_origins(digest, steps, host)
    if origins.empty:
        return origins
    return _ranking(origins, "op", [], {"op_type": "op_type", "source_line": "line"})


def module_table(digest: Digest, steps: pd.DataFrame, host: HostEvents) -> pd.DataFrame:
    origins = kernel_origins(digest, steps, host)
    if origins.empty:
        return origins
    backward_us = origins["total_us"] * origins["is_backward"]
    origins = origins.assign(
        backward_us=backward_us,
        forward_us=origins["total_us"] - backward_us,
        line=origins["line"].where(origins["module"] != "", ""),
    )
    return _ranking(origins, "module", ["forward_us", "backward_us"], {"source_line": "line"})


def _ranking(
    origins: pd.DataFrame, by: str, parts: list[str], commonest: dict[str, str]
) -> pd.DataFrame:
    """The most time first. Each of `commonest` is the known text with the most time in its row."""
    table = origins.groupby(by)[["kernels", "total_us", *parts]].sum()
    table["share"] = (table["total_us"] / table["total_us"].sum()).clip(upper=1)
    for name, column in commonest.items():
        times = origins[origins[column] != ""].groupby([by, column])["total_us"].sum()
        largest = times.sort_values(ascending=False, kind="stable").reset_index()
        table[name] = largest.drop_duplicates(by).set_index(by)[column]
    table = table.sort_values("total_us", ascending=False, kind="stable").reset_index()
    return table.assign(**{by: table[by].mask(table[by] == "")})
