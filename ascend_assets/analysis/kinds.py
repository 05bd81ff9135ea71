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
    longest = digest.totals.loc[by_kind["total_us"].idxmax()].set_index("kind")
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
    merged = kinds.iloc[np.unique(group, return_index=True)[1]].reset_index(drop=True)
    merged[list(SUMS)] = by_group[list(SUMS)].sum()
    merged = merged.assign(
        min_us=by_group["min_us"].min(),
        max_us=by_group["max_us"].max(),
        core=_merged_cores(kinds["core"], group),
        mean_us=merged["total_us"] / merged["calls"],
    )
    ratios = pd.DataFrame(
        {ratio: merged[f"{ratio}_sum"] / merged[f"{ratio}_calls"] for ratio in RATIOS}
        | {
            weighted: (merged[f"{ratio}_time_sum"] / merged[f"{ratio}_time"]).clip(0, 1)
            for ratio, weighted in zip(RATIOS, WEIGHTED_RATIOS, strict=True)
        }
    )
    return largest_first(pd.concat([merged, ratios, _bounds(ratios)], axis=1), "total_us", keys)


def largest_first(rows: pd.DataFrame, by: str, names: Sequence[str]) -> pd.DataFrame:
    """Sort by a time, and ties by name, so that the order of the input rows cannot matter."""
    order = rows[list(names)].assign(_time=-rows[by].round(6)).sort_values(["_time", *names])
    return rows.loc[order.index].reset_index(drop=True)


def _merged_cores(cores: "pd.Series[str]", group: np.ndarray) -> "pd.Series[str]":
    pairs = pd.DataFrame({"group": group, "core": cores.to_numpy()}).dropna().drop_duplicates()
    several = pairs["group"].duplicated(keep=False)
    joined = pairs[several].sort_values("core").groupby("group")["core"].agg("+".join)
    single = pairs[~several].set_index("group")["core"]
    return pd.Series(pd.concat([single, joined]), dtype="str")


def _bounds(ratios: pd.DataFrame) -> pd.DataFrame:
    """The busiest pipe, and what it bounds once it is saturated. All zeros name nothing."""
    weighted = ratios[list(WEIGHTED_RATIOS)].fillna(0).to_numpy(dtype=float).round(6)
    top, busiest = weighted.argmax(axis=1), weighted.max(axis=1, initial=0)
    saturated = busiest >= thresholds("analysis")["saturated_ratio"]
    bound = np.where(saturated, np.array(list(RATIO_BOUNDS.values()))[top], "none")
    named = pd.DataFrame({"top_pipe": np.array(RATIOS)[top], "bound": bound}, index=ratios.index)
    return named.where(pd.Series(busiest > 0, index=ratios.index), axis=0)
