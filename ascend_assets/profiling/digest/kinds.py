"""A digest's kernel kinds: rolled up into coarser groups, per step, or picked by type."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ascend_assets.captures.rows.kernel_rows import NO_STEP
from ascend_assets.core.pipe_ratios import RATIO_BOUNDS, RATIOS, WEIGHTED_RATIOS
from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.digest.digest import SUMS, Digest
from ascend_assets.profiling.digest.fused import fused_pattern, without_waiting
from ascend_assets.profiling.digest.shared_results import once_per_run
from ascend_assets.profiling.row_groups import matching
from ascend_assets.profiling.structure.call_counts import CountedSteps, steps_from_counts

_PER_STEP = ["calls", "total_us", "waiting_us"]


@once_per_run
def kind_totals(digest: Digest) -> pd.DataFrame:
    """One row per kind, indexed by it: its texts, and its sums over all ranks.

    `source_file` and `source_row` locate its first call, on the rank where it took longest.
    """
    by_kind = digest.totals.groupby("kind")
    longest = digest.totals[["kind", "file", "row"]].loc[by_kind["total_us"].idxmax()]
    longest = longest.set_index("kind")
    return digest.kinds.join(by_kind[list(SUMS)].sum(), how="inner").assign(
        min_us=by_kind["min_us"].min(),
        max_us=by_kind["max_us"].max(),
        source_file=longest["file"],
        source_row=longest["row"],
    )


def roll_up(kinds: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Rows of `kind_totals` merged by `keys`, largest total first. An unknown key is a group too.

    Besides the sums, it gives `mean_us`, the merged `core`, the plain and the time-weighted
    ratios, `top_pipe` and `bound`. Other columns come from the group's largest kind.
    """
    kinds = kinds.sort_values("total_us", ascending=False, kind="stable")
    group = kinds.groupby(list(keys), dropna=False, sort=False).ngroup().to_numpy()
    by_group = kinds.groupby(group)
    sums = by_group[list(SUMS)].sum()
    largest = kinds.drop(columns=list(SUMS)).iloc[np.unique(group, return_index=True)[1]]
    described = largest.reset_index(drop=True).assign(
        min_us=by_group["min_us"].min(),
        max_us=by_group["max_us"].max(),
        core=_merged_cores(kinds["core"], group),
        mean_us=sums["total_us"] / sums["calls"],
    )
    plain, weighted = _ratios(sums, "sum", "calls"), _ratios(sums, "time_sum", "time").clip(0, 1)
    ratios = pd.DataFrame(np.hstack([plain, weighted]), columns=[*RATIOS, *WEIGHTED_RATIOS])
    merged = pd.concat([described, sums, ratios, _bounds(weighted)], axis=1)
    return largest_first(merged, "total_us", keys)


def largest_first(rows: pd.DataFrame, by: str, names: Sequence[str]) -> pd.DataFrame:
    """Sort by a time, and ties by name, so that the order of the input rows cannot matter."""
    order = rows[list(names)].assign(_time=-rows[by].round(6)).sort_values(["_time", *names])
    return rows.loc[order.index].reset_index(drop=True)


def _ratios(sums: pd.DataFrame, over: str, under: str) -> np.ndarray:
    """A column per pipe: its sum `over` divided by its sum `under`, NaN where it has neither."""
    dividends, divisors = (
        sums.to_numpy(float)[:, [SUMS.index(f"{ratio}_{part}") for ratio in RATIOS]]
        for part in (over, under)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(dividends / divisors)


def _merged_cores(cores: "pd.Series[str]", group: np.ndarray) -> "pd.Series[str]":
    pairs = pd.DataFrame({"group": group, "core": cores.array}).drop_duplicates()
    # Level0 shows the core of some kernels only, and that must not pass for the whole group's.
    pairs = pairs[pairs["core"].notna() | pairs["group"].duplicated(keep=False)].fillna("N/A")
    several = pairs["group"].duplicated(keep=False)
    single = pairs[~several].set_index("group")["core"]
    if not several.any():
        return single
    joined = pairs[several].sort_values("core").groupby("group")["core"].agg("+".join)
    return pd.Series(pd.concat([single, joined]), dtype="str")


def _bounds(ratios: np.ndarray) -> pd.DataFrame:
    """The busiest pipe, and what it bounds once it is saturated. All zeros name nothing."""
    weighted = np.nan_to_num(ratios).round(6)
    top, busiest = weighted.argmax(axis=1), weighted.max(axis=1, initial=0)
    saturated = busiest >= thresholds("analysis")["saturated_ratio"]
    bound = np.where(saturated, np.array(list(RATIO_BOUNDS.values()))[top], "none")
    named = {"top_pipe": np.array(RATIOS)[top], "bound": bound}
    return pd.DataFrame(
        {name: pa.array(texts, mask=busiest == 0).to_pandas() for name, texts in named.items()}
    )


@once_per_run
def kernels_per_step(digest: Digest, chosen: pd.DataFrame) -> pd.DataFrame:
    """`step_totals` by `rank` and `kind`, in the mean of the `chosen` steps (`rank`, `step`).

    op_statistic has no steps, so its totals are spread over all that its rank ran.
    """
    stepped = digest.step_totals.merge(chosen[["rank", "step"]])
    stepped = _divided(
        stepped.groupby(["rank", "kind"], as_index=False)[_PER_STEP].sum(),
        chosen["rank"].value_counts(),
    )
    pooled = digest.totals[~digest.totals["rank"].isin(digest.step_totals["rank"].unique())]
    if pooled.empty:
        return stepped
    pooled = without_waiting(pooled[["rank", "kind", *_PER_STEP[:2]]], digest.totals, digest.kinds)
    steps = {rank: found.steps for rank, found in counted_steps(digest).items()}
    return pd.concat([stepped, _divided(pooled, pd.Series(steps, dtype=float))], ignore_index=True)


@once_per_run
def counted_steps(digest: Digest) -> dict[int, CountedSteps]:
    """The steps of each rank that has only op_statistic: the profiler's, or by its call counts."""
    pooled = digest.totals[~digest.totals["rank"].isin(digest.step_totals["rank"].unique())]
    if pooled.empty:
        return {}
    op_types = digest.kinds["op_type"].fillna("").to_numpy()[pooled["kind"]]
    calls = pooled["calls"].groupby([pooled["rank"], op_types]).sum()
    recorded = digest.step_trace.loc[digest.step_trace["step"] != NO_STEP, "rank"].value_counts()
    return {
        rank: steps_from_counts(calls[rank].astype(int).to_dict(), int(recorded.get(rank, 0)))
        for rank in pooled["rank"].unique().tolist()
    }


def _divided(rows: pd.DataFrame, steps: "pd.Series[Any]") -> pd.DataFrame:
    count = rows["rank"].map(steps).fillna(1)
    return rows.assign(**{name: rows[name] / count for name in _PER_STEP})


def is_type(kernels: pd.DataFrame, group: str) -> "pd.Series[bool]":
    """Which rows have an `op_type` of the group, by `[types]` in the findings' thresholds."""
    return pd.Series(matching(kernels["op_type"], _type_pattern(group)), kernels.index)


def _type_pattern(group: str) -> str:
    return fused_pattern() if group == "communicating" else thresholds("findings")["types"][group]
