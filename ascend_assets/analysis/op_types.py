"""The groups of operator types that `[types]` in the findings' thresholds names."""

import pandas as pd

from ascend_assets.data import thresholds


def is_type(kernels: pd.DataFrame, group: str) -> "pd.Series[bool]":
    """Which rows have an `op_type` of the group."""
    op_types = kernels["op_type"]
    distinct = op_types.drop_duplicates().dropna()
    return op_types.isin(distinct[distinct.str.contains(thresholds("findings")["types"][group])])
