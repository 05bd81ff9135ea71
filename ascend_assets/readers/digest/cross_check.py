"""Comparing what we summed with the vendor's own op_statistic."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import pyarrow as pa

from ascend_assets.data import thresholds
from ascend_assets.model.digest import KIND_SEPARATOR
from ascend_assets.model.message import Problem, problem
from ascend_assets.readers.tables.small_tables import Record

Sum = tuple[float, float]
"""Calls and microseconds."""


def cross_check(ours: Sum, totals: pa.Table | None, statistics: Sequence[Record]) -> list[Problem]:
    """`ours` covers every compute row read. With unfiltered `totals`, types are compared too."""
    theirs = sum(row["calls"] for row in statistics), sum(row["total_us"] for row in statistics)
    file = statistics[0]["file"]
    if not _agree(ours, theirs):
        check = "fewer_than_statistic" if ours[0] < theirs[0] else "statistic_mismatch"
        return [
            problem(
                check,
                "error" if ours[0] < theirs[0] else "warning",
                file=file,
                calls=int(ours[0]),
                total_us=ours[1],
                vendor_calls=int(theirs[0]),
                vendor_us=theirs[1],
            )
        ]
    if totals is None:
        return []
    kinds, calls, times = (totals[name].to_pylist() for name in ("kind", "calls", "total_us"))
    types = (kind.partition(KIND_SEPARATOR)[0] for kind in kinds)
    our_types = _by_type(zip(types, calls, times, strict=True))
    their_types = _by_type((row["op_type"], row["calls"], row["total_us"]) for row in statistics)
    differing = [
        name
        for name in sorted({*our_types, *their_types})
        if not _agree(our_types[name], their_types[name])
    ]
    if not differing:
        return []
    return [problem("statistic_types", "warning", file=file, types=", ".join(differing[:5]))]


def _by_type(rows: Iterable[tuple[str, float, float]]) -> dict[str, Sum]:
    sums: dict[str, Sum] = defaultdict(lambda: (0, 0))
    for op_type, calls, total_us in rows:
        sums[op_type] = sums[op_type][0] + calls, sums[op_type][1] + total_us
    return sums


def _agree(ours: Sum, theirs: Sum) -> bool:
    limits = thresholds("health")["statistic"]
    tolerance_us: float = limits["tolerance_us"] + limits["tolerance_per_call_us"] * ours[0]
    return ours[0] == theirs[0] and abs(ours[1] - theirs[1]) <= tolerance_us
