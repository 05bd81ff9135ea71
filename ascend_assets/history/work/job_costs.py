"""What each shape class of a job should cost in a run, given the runs before it.

Every expected time is at the speed of the job's first run. The regression rule finds the baseline.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

from ascend_assets.core.resources import thresholds
from ascend_assets.history.work.curve import Curve, nearest
from ascend_assets.profiling.work.classes import Shape
from ascend_assets.profiling.work.costs import Point
from ascend_assets.profiling.work.measure import is_model_work
from ascend_assets.profiling.work.tables import FLOPS, HIDDEN

_NOTHING = 1e-6
_MOST_OVERLAP_LOSS = 0.25


@dataclass
class Measured:
    """One class in one run, per step."""

    unit: str | None
    points: list[Point] = field(default_factory=list)

    @property
    def calls(self) -> float:
        return sum(point.calls for point in self.points)

    @property
    def time_us(self) -> float:
        return sum(point.time_us for point in self.points)

    @property
    def flops(self) -> float:
        return sum(point.work * point.calls for point in self.points) * (self.unit == FLOPS)


@dataclass
class ClassCost:
    curve: Curve
    is_model_work: bool
    slowness: list[float] = field(default_factory=list)
    """Its time in each run, in multiples of the curve's."""
    young_runs: int = 0
    """For how many more runs the curve rests on too few of them to be exact."""
    call_us: float = 0
    """What a call of the last run should take."""
    call_flops: float = 0
    calls: float = 0
    needed_calls: float = 0
    """The calls that the model's work accounts for. Any others are overhead."""

    @property
    def expected_us(self) -> float:
        return self.needed_calls * self.call_us


class JobCosts:
    """Learns from one run after another."""

    def __init__(self) -> None:
        self.classes: dict[Shape, ClassCost] = {}
        self._limits = thresholds("work")
        self._overlaps: list[float] = []

    def add(
        self, run: Mapping[Shape, Measured], overlap_share: float, *, counts_calls: bool
    ) -> None:
        """With `counts_calls`, a change in the number of calls can be a regression."""
        last = {
            key: (each.calls, each.call_us, each.call_flops) for key, each in self.classes.items()
        }
        allowance = self._overlap_allowance(overlap_share)
        shaped = [key for key, measured in run.items() if measured.unit]
        for key in shaped:
            self._price(key, run[key], allowance)
        # Without shapes, a kernel's work is the same only while that of the others is.
        other_work = any(
            run[key].unit != HIDDEN and _has_other_sizes(self.classes[key], last.get(key))
            for key in shaped
            if self.classes[key].is_model_work
        )
        for key in run.keys() - shaped:
            self._price(key, run[key], allowance, unknown_work=other_work)

        if not (last and counts_calls):
            for key, each in self.classes.items():
                each.calls = each.needed_calls = run[key].calls if key in run else 0
            return
        growth = self._growth_of_a_call(run, last)
        for key in self.classes.keys() - run.keys():
            self.classes[key].call_us *= growth
            self.classes[key].call_flops *= growth
        self._count_calls(run, new=run.keys() - last.keys())

    def _overlap_allowance(self, share: float) -> tuple[float, float]:
        """The factors by which a change in the overlap with communication can move any kernel."""
        if math.isnan(share):
            return 1, 1
        change = share - median(self._overlaps[-self._limits["curve"]["recent_runs"] :] or [share])
        self._overlaps.append(share)
        if abs(change) < self._limits["change"]["overlap_share"]:
            return 1, 1
        self._overlaps = [share]
        # Some classes overlap far more than the average.
        factor = 1 + min(
            3 * self._limits["ranks"]["overlap_share"] * abs(change), _MOST_OVERLAP_LOSS
        )
        return (1, factor) if change > 0 else (1 / factor, 1)

    def _price(
        self,
        key: Shape,
        measured: Measured,
        allowance: tuple[float, float],
        *,
        unknown_work: bool = False,
    ) -> None:
        """Find how slow the class is in this run. What is uncertain counts as its usual speed."""
        limits, cost = self._limits["curve"], self.classes.get(key)
        usual = median(cost.slowness[-limits["recent_runs"] :]) if cost else 1
        if cost is None:
            cost = self.classes[key] = ClassCost(Curve(measured.unit), is_model_work(key[0]))
            slowness = usual
        elif unknown_work or measured.unit == HIDDEN:
            cost.curve, cost.young_runs = Curve(measured.unit), limits["young_runs"]
            slowness = usual
        else:
            least, most = cost.curve.slowness(measured.points)
            doubt = 1 + limits["young_share"] * (cost.young_runs > 0 and least == most)
            slowness = nearest(usual, least / doubt / allowance[1], most * doubt / allowance[0])
            is_extrapolated = least != most or allowance != (1, 1)
            cost.young_runs = limits["young_runs"] if is_extrapolated else cost.young_runs - 1
            if allowance != (1, 1):
                cost.curve.scale(nearest(slowness, least, most) / slowness)
        cost.curve.learn(measured.points, slowness)
        cost.slowness.append(slowness)
        cost.call_us = measured.time_us / slowness / measured.calls
        cost.call_flops = measured.flops / measured.calls

    def _growth_of_a_call(
        self, run: Mapping[Shape, Measured], last: Mapping[Shape, tuple[float, float, float]]
    ) -> float:
        """By what factor a call has grown since the last run, for the classes that did not run."""
        both = [key for key in run if key in last and last[key][0] and run[key].unit != HIDDEN]
        before = sum(last[key][0] * last[key][1] for key in both)
        return sum(last[key][0] * self.classes[key].call_us for key in both) / before if both else 1

    def _count_calls(self, run: Mapping[Shape, Measured], new: set[Shape]) -> None:
        """Calls may follow those of the model's own work, or take the place of calls that went."""
        model = [(key, each) for key, each in self.classes.items() if each.is_model_work]
        before = sum(each.calls for _, each in model)
        now = sum(run[key].calls for key, _ in model if key in run)
        least, most = sorted((1, now / before if before and now else 1))
        extra, spare = {}, {}
        for key, each in self.classes.items():
            calls = run[key].calls if key in run else 0
            allowed = nearest(calls, least * each.calls, most * each.calls) if calls else each.calls
            if each.is_model_work and calls and key not in new:
                allowed = calls
                each.needed_calls = each.needed_calls if each.calls else calls
            if each.calls:
                each.needed_calls *= allowed / each.calls
            each.calls = calls
            if (more := min(calls - allowed, calls - each.needed_calls)) > _NOTHING:
                extra[key] = more
            elif (fewer := min(allowed - calls, each.needed_calls - calls)) > _NOTHING:
                spare[key] = fewer
        self._move_within_types(extra, spare, new)
        self._move_between_classes(extra, spare)

    def _move_within_types(
        self, extra: dict[Shape, float], spare: dict[Shape, float], new: set[Shape]
    ) -> None:
        """Calls that move to another known shape of their type belong to a batch of that size."""
        by_type: dict[str, list[Shape]] = defaultdict(list)
        for key in (*spare, *(key for key in extra if key not in new)):
            by_type[key[0]].append(key)
        for keys in by_type.values():
            totals = [sum(side.get(key, 0) for key in keys) for side in (extra, spare)]
            for side, total, sign in zip((extra, spare), totals, (1, -1), strict=True):
                for key in side.keys() & keys:
                    moved = side[key] * min(totals) / total
                    self.classes[key].needed_calls += sign * moved
                    side[key] -= moved

    def _move_between_classes(self, extra: dict[Shape, float], spare: dict[Shape, float]) -> None:
        """A fused or renamed kernel inherits the time of those that it replaces."""
        classes = self.classes
        wanted_flops, spare_flops = (
            sum(calls * classes[key].call_flops for key, calls in side.items())
            for side in (extra, spare)
        )
        model_went, model_came = (
            any(classes[key].is_model_work for key in side) for side in (spare, extra)
        )
        if model_came and not model_went:
            for key in [key for key in extra if classes[key].is_model_work]:
                classes[key].needed_calls += extra.pop(key)
        if model_went and wanted_flops and spare_flops:
            for key in spare:
                classes[key].call_us *= wanted_flops / spare_flops

        wanted_us = sum(calls * classes[key].call_us for key, calls in extra.items())
        spare_us = sum(self._usual_us(key) * calls for key, calls in spare.items())
        # A small surplus is the noise of the new kernels' first run, and no gain.
        is_close = spare_us <= wanted_us * (1 + self._limits["change"]["moved_share"])
        moved_us = spare_us if is_close else wanted_us
        for key, calls in extra.items():
            classes[key].needed_calls += calls * moved_us / wanted_us
        for key, calls in spare.items():
            # Model work that nothing replaces is less work, and no gain either.
            is_less_work = classes[key].is_model_work and not model_came
            left = classes[key].needed_calls - calls * (1 if is_less_work else moved_us / spare_us)
            classes[key].needed_calls = left if left > _NOTHING else 0

    def _usual_us(self, key: Shape) -> float:
        """Over all runs, so that a slowdown stays open when its kernel is renamed."""
        return self.classes[key].call_us * median(self.classes[key].slowness)


def _has_other_sizes(cost: ClassCost, last: tuple[float, float, float] | None) -> bool:
    return last is not None and abs(cost.call_us / last[1] - 1) > _NOTHING
