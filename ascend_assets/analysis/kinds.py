"""Rolling kernel kinds up into coarser groups, with their means and time-weighted ratios."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ascend_assets.data import thresholds
from ascend_assets.model.digest import SUMS, Digest
from ascend_assets.model.pipes import RATIO_BOUNDS, RATIOS, WEIGHTED_RATIOS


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
    plain = _ratios(sums, "sum", "calls", RATIOS)
    weighted = _ratios(sums, "time_sum", "time", WEIGHTED_RATIOS).clip(0, 1)
    merged = pd.concat([described, sums, plain, weighted, _bounds(weighted)], axis=1)
    return largest_first(merged, "total_us", keys)


def largest_first(rows: pd.DataFrame, by: str, names: Sequence[str]) -> pd.DataFrame:
    """Sort by a time, and ties by name, so that the order of the input rows cannot matter."""
    order = rows[list(names)].assign(_time=-rows[by].round(6)).sort_values(["_time", *names])
    return rows.loc[order.index].reset_index(drop=True)


def _ratios(sums: pd.DataFrame, over: str, under: str, names: Sequence[str]) -> pd.DataFrame:
    """Each pipe's sum `over` divided by its sum `under`, in the columns `names`."""
    dividends, divisors = (
        sums[[f"{ratio}_{part}" for ratio in RATIOS]].set_axis(list(names), axis=1)
        for part in (over, under)
    )
    return dividends / divisors


def _merged_cores(cores: "pd.Series[str]", group: np.ndarray) -> "pd.Series[str]":
    pairs = pd.DataFrame({"group": group, "core": cores.array}).dropna().drop_duplicates()
    several = pairs["group"].duplicated(keep=False)
    joined = pairs[several].sort_values("core").groupby("group")["core"].agg("+".join)
    single = pairs[~several].set_index("group")["core"]
    return pd.Series(pd.concat([single, joined]), dtype="str")


def _bounds(ratios: pd.DataFrame) -> pd.DataFrame:
    """The busiest pipe, and what it bounds once it is saturated. All zeros name nothing."""
    weighted = ratios.fillna(0).to_numpy(dtype=float).round(6)
    top, busiest = weighted.argmax(axis=1), weighted.max(axis=1, initial=0)
    saturated = busiest >= thresholds("analysis")["saturated_ratio"]
    bound = np.where(saturated, np.array(list(RATIO_BOUNDS.values()))[top], "none")
    named = pd.DataFrame({"top_pipe": np.array(RATIOS)[top], "bound": bound}, index=ratios.index)
    return named.where(pd.Series(busiest > 0, index=ratios.index), axis=0)
