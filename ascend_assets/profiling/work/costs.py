"""The `work_costs` table: the shapes of `step_costs`, reduced to a few points for each class."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.core.table import as_list

_COLUMNS = ["op_type", "shape_class", "work_unit", "work", "calls", "median_us"]


class Point(NamedTuple):
    """Calls of about the same work."""

    work: float
    """The mean of one call."""
    calls: float
    time_us: float

    @property
    def call_us(self) -> float:
        return self.time_us / self.calls

    def joined(self, other: "Point") -> "Point":
        calls = self.calls + other.calls
        work = self.work + (other.work - self.work) * other.calls / calls
        return Point(work, calls, self.time_us + other.time_us)


def work_cost_table(step_costs: pd.DataFrame) -> pd.DataFrame:
    """The smallest classes are pooled by type, so that a run has a bounded number of rows."""
    shapes = step_costs[(step_costs["metric"] == "shape") & (step_costs["calls"] > 0)]
    stages = max(shapes["stage"].nunique(), 1)
    rows = zip(*(as_list(shapes[name]) for name in _COLUMNS), strict=True)
    by_class: dict[tuple[Any, ...], list[Point]] = defaultdict(list)
    for op_type, shape_class, unit, work, calls, time_us in rows:
        by_class[op_type, shape_class, unit].append(Point(work or math.nan, calls, time_us))
    largest = sorted(by_class, key=lambda key: -sum(each.time_us for each in by_class[key]))
    for key in largest[thresholds("analysis")["shapes_for_history"] :]:
        pooled = [each._replace(work=math.nan) for each in by_class.pop(key)]
        by_class[key[0], None, None] += pooled
    return pd.DataFrame(
        [
            (*key, work, calls / stages, time_us / stages)
            for key, points in by_class.items()
            for work, calls, time_us in _reduced(points)
        ],
        columns=[*_COLUMNS[:-1], "value_us"],
    )


def _reduced(points: list[Point]) -> list[Point]:
    """A few points, which span the class's range of work however narrow it is."""
    count, sizes = thresholds("work")["points_per_class"], [each.work for each in points]
    least, span = min(sizes), math.log(max(sizes) / min(sizes))
    bins: dict[int, Point] = {}
    for point in points:
        has_place = span > 0 and point.work > 0
        number = (
            min(int(count * math.log(point.work / least) / span), count - 1) if has_place else 0
        )
        bins[number] = bins[number].joined(point) if number in bins else point
    return sorted(bins.values())
