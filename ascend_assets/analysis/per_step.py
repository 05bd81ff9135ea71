"""Each rank's kernels per step."""

import pandas as pd

from ascend_assets.data import thresholds
from ascend_assets.model.digest import Digest

_SUMS = ["calls", "total_us"]


def kernels_per_step(digest: Digest, chosen: pd.DataFrame) -> pd.DataFrame:
    """`rank`, `kind`, `calls` and `total_us` in the mean of the `chosen` steps (`rank`, `step`).

    op_statistic has no steps, so its totals are spread over all that its rank recorded.
    """
    stepped = digest.step_totals.merge(chosen[["rank", "step"]])
    stepped = stepped.groupby(["rank", "kind"], as_index=False)[_SUMS].sum()
    pooled = digest.totals.loc[
        ~digest.totals["rank"].isin(digest.step_totals["rank"].unique()), ["rank", "kind", *_SUMS]
    ]
    return pd.concat(
        [_divided(stepped, chosen), _divided(pooled, digest.step_trace)], ignore_index=True
    )


def of_types(op_types: "pd.Series[str]", group: str) -> "pd.Series[bool]":
    """Which belong to a group of operator types that the thresholds name."""
    distinct = op_types.drop_duplicates().dropna()
    return op_types.isin(distinct[distinct.str.contains(thresholds("findings")["types"][group])])


def waits_for_peers(op_types: "pd.Series[str]") -> "pd.Series[bool]":
    """Kernels fused with communication: they take longest on the rank that arrives first."""
    return of_types(op_types, "communicating")


def _divided(rows: pd.DataFrame, steps: pd.DataFrame) -> pd.DataFrame:
    count = rows["rank"].map(steps["rank"].value_counts()).fillna(1)
    return rows.assign(**{name: rows[name] / count for name in _SUMS})
