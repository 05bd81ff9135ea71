"""How the kernels that a rule picks become a bounded number of findings."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.findings.facts import Facts, UnclaimedTime, summarise_savings
from ascend_assets.profiling.findings.finding import Finding, applying
from ascend_assets.profiling.replay import fixes
from ascend_assets.profiling.row_groups import Groups

Kernel = Mapping[str, Any]
Details = Callable[[Kernel], Sequence[str]]


class _Costs(NamedTuple):
    """The time per step of the picked kernels, by rank. `kernel` is a position among them."""

    kernel: np.ndarray
    rank: np.ndarray
    calls: np.ndarray
    total_us: np.ndarray
    saved_us: np.ndarray

    @classmethod
    def of(cls, picked: pd.DataFrame, facts: Facts) -> "_Costs":
        kernel = picked.index.get_indexer(pd.Index(facts.times["kind"]))
        saved_us = facts.times["in_step_us"].to_numpy() * picked["saved"].to_numpy()[kernel]
        rank, calls, total_us = (facts.times[n].to_numpy() for n in ("rank", "calls", "total_us"))
        return cls(kernel, rank, calls, total_us, saved_us).take(kernel >= 0)

    def take(self, at: np.ndarray) -> "_Costs":
        return _Costs(*(column[at] for column in self))

    def ranked(self, group: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each group, the rank where it costs most, and that saving. The largest comes first."""
        sums = Groups(group[self.kernel], self.rank)
        groups, saved_us = group[self.kernel[sums.first]], sums.sum(self.saved_us)
        worst = Groups(groups).argmin(-saved_us)
        worst = worst[np.argsort(-saved_us[worst], kind="stable")]
        return groups[worst], self.rank[sums.first[worst]], saved_us[worst]


def findings_by_shape(
    kind: str, picked: pd.DataFrame, facts: Facts, unclaimed: UnclaimedTime, details: Details
) -> list[Finding]:
    """A finding for each shape that matters by itself, and one for the rest of each type.

    `picked` has rows of `UnclaimedTime.kernels` with the share of their time that can be `saved`.
    """
    if picked.empty:
        return []
    op_type, shapes = (pd.factorize(picked[name])[0] for name in ("op_type", "input_shapes"))
    shape = pd.factorize(Groups(op_type, shapes).number)[0]
    largest, rank, saved_us = _Costs.of(picked, facts).ranked(shape)
    alone = largest[~(saved_us < facts.minor_us.loc[rank].to_numpy())]
    has_own = np.isin(shape, alone[: thresholds("findings")["rows_per_kind"] // 2])
    return _findings(
        kind, picked, np.where(has_own, shape, -1 - op_type), facts, unclaimed, details
    )


def findings_by_column(
    kind: str,
    picked: pd.DataFrame,
    by: str,
    facts: Facts,
    unclaimed: UnclaimedTime,
    details: Details,
) -> list[Finding]:
    """A finding for each value of the column `by`. `picked` is as in `findings_by_shape`."""
    if picked.empty:
        return []
    group = pd.factorize(picked[by], use_na_sentinel=False)[0]
    return _findings(kind, picked, group, facts, unclaimed, details)


def _findings(
    kind: str,
    picked: pd.DataFrame,
    group: np.ndarray,
    facts: Facts,
    unclaimed: UnclaimedTime,
    details: Details,
) -> list[Finding]:
    unclaimed.claim_kernels(picked.index)
    costs = _Costs.of(picked, facts)
    return [
        _finding(kind, picked, costs.take(group[costs.kernel] == each), facts, details)
        for each in costs.ranked(group)[0][: thresholds("findings")["rows_per_kind"]]
    ]


def _finding(
    kind: str, picked: pd.DataFrame, costs: _Costs, facts: Facts, details: Details
) -> Finding:
    """The finding of one group, described by its costliest kernel."""
    by_rank = pd.Series(costs.saved_us).groupby(costs.rank).sum()
    saved_us, rank, ranks = summarise_savings(by_rank, facts)
    own = costs.take(costs.rank == rank)
    own = own.take(np.argsort(-own.saved_us, kind="stable"))
    kinds, kernel = picked.index[own.kernel].tolist(), picked.iloc[own.kernel[0]].to_dict()
    types, shapes = (
        picked[name].array[own.kernel].dropna().unique() for name in ("op_type", "input_shapes")
    )
    shape = f" [{kernel['input_shapes']}]" * pd.notna(kernel["input_shapes"])
    values = kernel | {
        "calls": round(own.calls.sum(), 2),
        "total_us": own.total_us.sum(),
        "compute_share": own.total_us.sum() / facts.ranks["kernel_us"][rank],
        "rank": rank,
        "shapes": len(shapes),
        "types": ", ".join(types),
        "type_count": len(types),
        "subject": kernel["op_type"] + shape,
    }
    several = len(shapes) > 1 and len(types) == 1
    saved = picked["saved"].iloc[np.unique(costs.kernel)]
    return Finding(
        kind,
        saved_us,
        rank,
        ranks,
        values,
        [*details(values), *applying(**{f"{kind}_shapes": several})],
        op_type=kernel["op_type"],
        input_shapes=None if several else kernel["input_shapes"],
        source=facts.first_call(rank, kinds[0]),
        opening=applying(kernel=True, shapes=several),
        kinds=kinds,
        fix=fixes.faster_kinds(saved.to_dict()),
    )
