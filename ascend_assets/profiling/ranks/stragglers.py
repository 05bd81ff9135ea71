"""The `stragglers` table: ranks that take longer than the others of their stage for the same work.

A rank is slow when its compute time stands out, or when one operator's does. The second test sees
a fault that the ordinary differences between cards would hide in the total.
"""

import numpy as np
import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.digest.kinds import is_type
from ascend_assets.profiling.digest.shared_results import once_per_run
from ascend_assets.profiling.row_groups import Groups, sums_by_rank
from ascend_assets.profiling.shapes.decoding import family_of
from ascend_assets.profiling.steps.steps import step_positions, whole_steps
from ascend_assets.profiling.work.measure import has_type
from ascend_assets.profiling.work.ranks import RankWork, rank_work


def straggler_table(digest: Digest, steps: pd.DataFrame) -> pd.DataFrame:
    """One row per slow rank, the slowest first."""
    stages = [
        slow.assign(stage=own["stage"].iloc[0])
        for own, given in work_by_stage(digest, whole_steps(steps))
        if len(slow := _stage_stragglers(given, own))
    ]
    if not stages:
        return pd.DataFrame()
    found = pd.concat(stages)
    found = found.join(digest.ranks[["host", "device"]]).rename_axis("rank").reset_index()
    found["host_id"] = [digest.of_rank(rank)[0].info.host_id for rank in found["rank"]]
    return found.sort_values(["excess_us", "rank"], ascending=[False, True])


@once_per_run
def work_by_stage(digest: Digest, whole: pd.DataFrame) -> list[tuple[pd.DataFrame, RankWork]]:
    """For each stage of several ranks: the steps that they all have, and their work in those."""
    if len(digest.ranks) < 2 or whole.empty:
        return []
    work_us = _work_us(digest, whole)
    whole = whole.assign(work_us=work_us)[work_us > 0]
    stage, step = Groups(whole["stage"]), Groups(whole["stage"], whole["step"])
    ranks = stage.nunique(whole["rank"])[stage.number]
    shared = step.sizes[step.number] == ranks
    compared = (ranks > 1) & (shared | (stage.sum(shared) == 0)[stage.number])
    stages = (whole[compared & (stage.number == at)] for at in np.unique(stage.number[compared]))
    return [(own, rank_work(digest, own)) for own in stages]


def _work_us(digest: Digest, whole: pd.DataFrame) -> np.ndarray:
    """Each step's compute time. That of a kernel fused with communication includes waiting."""
    rows = digest.step_totals
    fused = is_type(digest.kinds, "communicating").to_numpy()[rows["kind"]]
    at, total_us = step_positions(rows, whole) + 1, rows["total_us"].to_numpy()
    kernel_us = np.bincount(at, total_us * ~fused, len(whole) + 1)[1:]
    # Step times ignore the name filter, and include the waiting inside fused kernels.
    if digest.filter.by_name or total_us[fused].any():
        return kernel_us
    return np.where(whole["computing_us"].isna(), kernel_us, whole["computing_us"])


def _stage_stragglers(given: RankWork, steps: pd.DataFrame) -> pd.DataFrame:
    limits = thresholds("findings")["straggler"]
    work, times, calls = _at_the_same_work(given, steps)
    mean = work.mean(axis=1)
    few = len(mean) < limits["ranks_for_spread"]
    least = limits["few_ranks_share" if few else "least_share"]
    overall = _slow_outliers(mean.to_numpy()[:, None], least)[:, 0]
    slow = overall | mean.index.isin(_slow_in_an_operator(times, calls, mean.median()))
    if not slow.any() or slow.all():
        return pd.DataFrame()

    typical = mean[~slow].median()
    excess = mean[slow] - typical
    # One slow step does not make a slow rank. Unknown work may differ from step to step.
    error = (work[slow] - work[~slow].median()).sem(axis=1).fillna(0)
    error *= limits["step_errors" if given.is_known else "unknown_work_errors"]
    beyond = excess - _lost_to_overlap(steps, mean.index[~slow])[excess.index]
    excess = excess[(beyond > error) & (beyond > limits["net_share"] * typical)]
    found = pd.DataFrame(
        {
            "excess_us": excess,
            "excess_share": excess / typical,
            "peers": int((~slow).sum()),
            "whole_steps": work.count(axis=1)[excess.index],
        }
    )
    found = found.join(_causes(times, found, mean.index[~slow]))
    blamed = found["cause"].notna() & given.is_known
    blamed &= (found["cause"] != "slower_operator") | found["op_type"].map(_shapes_show_work)
    return found.assign(cause=found["cause"].where(blamed, "unknown_work"))


def _at_the_same_work(
    given: RankWork, steps: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series]:
    """Each rank's times if it had the stage's mean work: by step, and per step by operator type.

    The third result has the calls per step of each type.
    """
    work = steps.pivot(index="rank", columns="step", values="work_us")
    rows = given.kernels
    if rows.empty:
        return work, pd.DataFrame(), pd.Series()
    known = rows[rows["known"]]
    step_count = work.count(axis=1).loc[known["rank"]].to_numpy()
    per_step = (known[name] / step_count for name in ("total_us", "expected_us", "calls"))
    times, expected, calls = sums_by_rank(known["rank"], known["op_type"], *per_step)
    if not given.is_known:
        return work, times.fillna(0), calls.max()
    (every_us, due_us), (timed_us, timed_due_us) = (
        sums_by_rank(each["rank"], each["step"], each["total_us"], each["expected_us"])
        for each in (rows, known)
    )
    factor = timed_us / timed_due_us * due_us.mean() / every_us
    work = work * factor.reindex_like(work).fillna(np.nan if given.varies else 1)
    return work.dropna(how="all"), (times / expected).fillna(1) * expected.mean(), calls.max()


def _lost_to_overlap(steps: pd.DataFrame, peers: pd.Index) -> "pd.Series[float]":
    """The time that a rank may lose because more of its kernels run beside communication."""
    overlapped = steps["communication_us"] - steps["exposed_communication_us"]
    per_step = overlapped.groupby(steps["rank"]).mean()
    more: pd.Series[float] = (per_step - per_step[peers].median()).clip(lower=0).fillna(0)
    return more * float(thresholds("work")["ranks"]["overlap_share"])


def _shapes_show_work(op_type: object) -> bool:
    return isinstance(op_type, str) and bool(family_of(op_type) or has_type(op_type, "streaming"))


def _slow_in_an_operator(times: pd.DataFrame, calls: pd.Series, compute_us: float) -> list[int]:
    limits = thresholds("findings")["straggler"]
    if len(times) < 2:
        return []
    least = np.full(times.shape[1], limits["operator_share"])
    if len(times) < limits["ranks_for_spread"]:
        least = np.maximum(least, limits["few_ranks_call_share"] / np.sqrt(calls.to_numpy()))
    excess = times - times.quantile(0.5, interpolation="lower")
    matters = excess.to_numpy() >= limits["operator_compute_share"] * compute_us
    return list(times.index[(_slow_outliers(times.to_numpy(), least) & matters).any(axis=1)])


def _slow_outliers(times: np.ndarray, least_share: float | np.ndarray) -> np.ndarray:
    """Which ranks (rows) are slow outliers, in each column.

    From the median upwards, each rank is compared with all faster ones. The first outlier and all
    ranks above it are slow, so several slow ranks cannot hide each other.
    """
    limits, count = thresholds("findings")["straggler"], len(times)
    ordered = np.sort(times, axis=0)
    # Clip the fastest few, so that a rank with little work does not widen the spread.
    base = ordered[count // 16]
    above = np.maximum(ordered - base, 0)
    faster = np.arange(1, count)[:, None]
    mean = above[:-1].cumsum(axis=0) / faster
    squares = np.maximum((above[:-1] ** 2).cumsum(axis=0) - faster * mean**2, 0)
    margin = least_share * (base + mean)
    if count >= limits["ranks_for_spread"]:
        degrees = np.maximum(faster - 1, 1)
        # Widen the margin: a few ranks, or only the faster half, underestimate the spread.
        correction = limits["small_sample"] * np.minimum(count - faster, 4) / degrees
        margin = np.maximum(
            margin, limits["deviations"] * (1 + correction) * np.sqrt(squares / degrees)
        )
        margin[:2] = np.maximum(margin[:2], limits["few_ranks_share"] * base)
    jumps = (above[1:] - mean > margin) & (2 * faster >= count)
    return np.asarray(times >= np.where(jumps, ordered[1:], np.inf).min(axis=0))


def _causes(times: pd.DataFrame, found: pd.DataFrame, peers: pd.Index) -> pd.DataFrame:
    """For each slow rank with kernels: the type that adds the most time, and the cause."""
    limits = thresholds("findings")["straggler"]
    slow, peers = times.index.intersection(found.index), times.index.intersection(peers)
    if slow.empty or peers.empty:
        return pd.DataFrame(columns=["op_type", "cause"])
    typical = times.loc[peers].median()
    excess = times.loc[slow] - typical
    top, added = excess.idxmax(axis=1), excess.max(axis=1).clip(lower=0)
    usual = top.map(typical)
    share = added / usual.where(usual > 0)
    others = (excess.sum(axis=1) - added) / (typical.sum() - usual)
    cause = np.where(others > share * limits["overall_share"], "slower_overall", "slower_operator")
    figures = {"op_excess_us": added, "op_excess_share": share}
    return pd.DataFrame({"op_type": top.mask(top == ""), "cause": cause, **figures})
