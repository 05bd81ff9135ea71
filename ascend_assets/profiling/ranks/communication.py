"""The `communication` and `communication_groups` tables."""

import re
from functools import partial

import numpy as np
import pandas as pd

from ascend_assets.core.ranges import numbers_text
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.ranks.tables import SPLIT_SOURCES
from ascend_assets.profiling.ranks.transfer_and_wait import collective_calls
from ascend_assets.profiling.row_groups import Groups
from ascend_assets.profiling.steps.steps import step_positions, whole_steps
from ascend_assets.profiling.structure.marks import POINT_TO_POINT

_SUMMED = ("duration_us", "transfer_us", "waiting_us", "by_profiler", "by_ranks")


def communication_table(digest: Digest, steps: pd.DataFrame) -> pd.DataFrame:
    """One row per rank and collective type; a rank's longest first."""
    if digest.collectives.empty and digest.transfers.empty:
        return pd.DataFrame()
    calls = collective_calls(digest)
    rows = _totals(calls, steps, Groups(calls["rank"], calls["op_type"]))
    return rows.take(np.lexsort((-rows["total_us"].round(6), rows["rank"])))


def group_table(digest: Digest, steps: pd.DataFrame) -> pd.DataFrame:
    """One row per collective type and group, summed over its ranks; the longest first."""
    if digest.collectives.empty and digest.transfers.empty:
        return pd.DataFrame()
    calls = collective_calls(digest)
    groups = Groups(calls["op_type"], calls["group"].fillna(""))
    rows, on_rank = _totals(calls, steps, groups), Groups(groups.number, calls["rank"])
    members = Groups(groups.number[on_rank.first])
    ranks, lead_us = calls["rank"].to_numpy()[on_rank.first], on_rank.mean(calls["lead_us"])
    last = members.argmin(lead_us)
    listed = [each.tolist() for each in np.split(ranks, np.cumsum(members.sizes))[:-1]]
    roles = map(partial(_role, digest), rows["op_type"], rows["group"].fillna(""), listed)
    rows = rows.assign(
        ranks=[*map(numbers_text, listed)],
        role=np.array([*roles], object),
        last_rank=np.where(np.isnan(lead_us[last]), np.nan, ranks[last]),
        per_step_us=rows["per_step_us"] / members.sizes,
    )
    return rows.take(np.argsort(-rows["total_us"].to_numpy().round(6), kind="stable"))


def _totals(calls: pd.DataFrame, steps: pd.DataFrame, groups: Groups) -> pd.DataFrame:
    """A row for each of the `groups` of calls, described by its longest call."""
    whole = whole_steps(steps)
    step_count = calls["rank"].map(whole["rank"].value_counts()).to_numpy(float)
    duration, transfer = calls["duration_us"].to_numpy(), calls["transfer_us"].to_numpy()
    megabytes = np.where(calls["megabytes"] > 0, calls["megabytes"], np.nan)
    timed = (megabytes > 0) & (transfer > 0)
    summed = {
        **{name: calls[name].to_numpy(float) for name in _SUMMED},
        "per_step_us": duration * (step_positions(calls, whole) >= 0) / step_count,
        "megabytes": megabytes,
        "timed_megabytes": np.where(timed, megabytes, np.nan),
        "timed_us": np.where(timed, transfer, np.nan),
    }
    totals = pd.DataFrame(summed).groupby(groups.number).sum(min_count=1)
    sums = dict(zip(summed, totals.to_numpy().T, strict=True))
    explained_us = np.nansum([sums["transfer_us"], sums["waiting_us"]], axis=0)
    source, longest = (
        (sums["by_profiler"] > 0) + 2 * (sums["by_ranks"] > 0),
        groups.argmin(-duration),
    )
    return pd.DataFrame(
        {
            **{name: calls[name].array[longest] for name in ("rank", "op_type", "group")},
            **{f"source_{name}": calls[name].array[longest] for name in ("file", "row")},
            **{name: sums[name] for name in ("transfer_us", "waiting_us", "per_step_us")},
            "calls": groups.sizes,
            "total_us": sums["duration_us"],
            "unexplained_us": np.maximum(sums["duration_us"] - explained_us, 0),
            "split_source": np.array([None, *SPLIT_SOURCES])[source],
            "bytes": np.where(sums["megabytes"] < 1e12, np.rint(sums["megabytes"] * 1e6), np.nan),
            "gb_per_s": 1000 * sums["timed_megabytes"] / sums["timed_us"],
        }
    )


def _role(digest: Digest, op_type: str, group: str, ranks: list[int]) -> str | None:
    """The role recorded for this id, else those of the groups with these members: `dp/dp_cp`."""
    if not group:
        return None
    info = digest.of_rank(ranks[0])[0].info
    if group in info.group_roles:
        return info.group_roles[group]
    roles = [
        role
        for role, members in info.groups.items()
        if len(members) == len(ranks) > 1 and sorted(members) == ranks
    ]
    if "pp" in roles and re.search(POINT_TO_POINT, op_type):
        return "pp"
    return "/".join(sorted(roles)) or None
