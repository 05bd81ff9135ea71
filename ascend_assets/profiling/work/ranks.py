"""Splits the kernel time of a stage's ranks into the work that each was given, and its speed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.core.table import as_list
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.digest.kinds import is_type
from ascend_assets.profiling.work.measure import classified, has_type, work_varies
from ascend_assets.profiling.work.tables import HIDDEN

_FITS = 4
# Keeps the fit defined for a class that has fewer sizes than the polynomial has terms.
_RIDGE = np.diag([0, 1e-9, 1e-4])


@dataclass(frozen=True)
class RankWork:
    kernels: pd.DataFrame
    """Rows of `step_totals` with `op_type`, `known` and `expected_us`.

    `expected_us` is the time of those calls at the stage's usual speed. Where their work is not
    `known`, it is their own time at that speed.
    """
    varies: bool
    is_known: bool
    """Whether enough of the work is known to compare the ranks' speed."""


def rank_work(digest: Digest, steps: pd.DataFrame) -> RankWork:
    """`steps` are those of one stage. Kernels that are fused with communication are left out."""
    rows = digest.step_totals.merge(steps[["rank", "step"]])
    waits = is_type(digest.kinds, "communicating").to_numpy()[rows["kind"]]
    if waits.all():
        return RankWork(rows[:0].assign(op_type="", known=False, expected_us=0.0), False, False)
    kinds = classified(digest, rows)
    rows = rows[~waits]
    at = kinds.index.get_indexer(pd.Index(rows["kind"]))
    time, calls = rows["total_us"].to_numpy(), rows["calls"].to_numpy(float)
    kind_us = np.bincount(at, time, len(kinds))
    varies = work_varies(as_list(kinds["shape_class"]), as_list(kinds["work_unit"]), kind_us)

    # A grouped matmul's rows can be the same on all ranks while their experts' loads differ.
    grouped = [each for each in kinds["op_type"].unique() if has_type(each, "grouped")]
    has_work = kinds["work_unit"].notna() & (kinds["work_unit"] != HIDDEN)
    shaped = (has_work & ~kinds["op_type"].isin(grouped)).to_numpy()
    is_known = kind_us[shaped].sum() >= thresholds("work")["ranks"]["known_share"] * time.sum()
    # Beside kernels whose shapes never change, one without shapes does the same work too.
    known = (shaped if varies and is_known else np.ones(len(kinds), bool))[at] & (time > 0)

    rank = pd.factorize(rows["rank"])[0]
    op_type = pd.factorize(kinds["op_type"])[0][at]
    expected = time.copy()
    if is_known:
        of_class = kinds.groupby(["op_type", "shape_class"], dropna=False).ngroup().to_numpy()[at]
        work = np.nan_to_num(kinds["work"].to_numpy(), nan=1)[at]
        own = (each[known] for each in (of_class, rank, op_type, work, calls, time))
        expected[known] = _fitted_time(*own)
        speed = _ratios(rank, time * known, expected * known)
        expected[~known] /= speed[rank[~known]]
    kernels = rows.assign(
        op_type=kinds["op_type"].array.take(at), known=known, expected_us=expected
    )
    return RankWork(kernels, varies, bool(is_known))


def _fitted_time(
    of_class: np.ndarray,
    rank: np.ndarray,
    op_type: np.ndarray,
    work: np.ndarray,
    calls: np.ndarray,
    time: np.ndarray,
) -> np.ndarray:
    """Fit each class's time per call as a parabola in its work. Its constant is the start-up time.

    The fit alternates with each rank's speed in each operator, so that a slow rank does not bend
    the curve. A size that only one rank has fits that rank exactly, and so cannot show it as slow.
    """
    of_class = pd.factorize(of_class)[0]
    pair = pd.factorize(rank * (op_type.max() + 1) + op_type)[0]
    size = work / _ratios(of_class, work * calls, calls)[of_class] - 1
    mean_us = _ratios(of_class, time, calls)[of_class]
    if np.abs(size).max() < 1e-9:
        return np.asarray(mean_us * calls)

    terms = size[:, None] ** np.arange(3)
    fitted, speed = time / calls, np.ones(len(time))
    for _ in range(_FITS):
        # Noise is a share of the time, so the errors are relative.
        weights = (mean_us / fitted) ** 2
        moments = np.stack([np.bincount(of_class, weights * size**n) for n in range(5)], axis=1)
        target = weights * time / calls / speed
        sums = np.stack([np.bincount(of_class, target * term) for term in terms.T], axis=1)
        normal = moments[:, np.add.outer(range(3), range(3))] + _RIDGE * moments[:, :1, None]
        curve = np.linalg.solve(normal, sums[:, :, None])[:, :, 0]
        fitted = np.maximum((curve[of_class] * terms).sum(axis=1), time / calls / 10)
        speed = _ratios(pair, time, fitted * calls)[pair]
    return np.asarray(fitted * calls)


def _ratios(group: np.ndarray, over: np.ndarray, under: np.ndarray) -> np.ndarray:
    """The sum of `over` divided by that of `under` in each group, or 1 where that is 0."""
    dividends, divisors = np.bincount(group, over), np.bincount(group, under)
    return np.divide(dividends, divisors, out=np.ones(len(divisors)), where=divisors > 0)
