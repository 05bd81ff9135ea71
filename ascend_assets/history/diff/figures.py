"""A comparison as named figures, which gates judge and `compare` lists."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import hypot, isnan, sqrt
from statistics import fmean, stdev
from typing import Any, NamedTuple

from ascend_assets.core.resources import thresholds
from ascend_assets.core.table import records
from ascend_assets.history.diff.compare import ROUNDING_US, Comparison, Side, TimeChange, compare
from ascend_assets.history.diff.phases import at_equal_sizes
from ascend_assets.history.tables import KERNEL_CAUSES, MEMORY_METRICS
from ascend_assets.profiling.step_costs.tables import PARTS
from ascend_assets.profiling.structure.labels import SERVING_PHASES

_WITH_WAITING = ("exposed_communication", "idle", "phase")
_WORK_ROWS = {"compute": "workload", "exposed_communication": "waiting"}


class Key(NamedTuple):
    metric: str
    name: str | None = None
    """Of a phase, a component or an operator type."""
    stage: int | None = None


@dataclass(frozen=True)
class Figure:
    """In microseconds per step, or in bytes."""

    base: float | None
    """At the new run's work. None if the base run does not have the figure."""
    new: float
    noise: float = 0
    """The largest change that noise explains. 0 if it is unknown."""
    unplaced_work: float = 0
    """What other work added to the step. Any share of it may be in this figure."""
    spread: float | None = None
    """The standard deviation between the new side's repeats."""

    @property
    def delta(self) -> float:
        return self.new - (self.base or 0)

    @property
    def least_delta(self) -> float:
        return self.delta - max(self.unplaced_work, 0)

    @property
    def most_delta(self) -> float:
        return self.delta - min(self.unplaced_work, 0)


Figures = dict[Key, Figure]


def figures_of(comparison: Comparison) -> Figures:
    """A diff shows one stage of a pipeline. These figures cover every stage."""
    base, new = comparison.base, comparison.new
    found = dict(_whole_step(comparison))
    stages = _stages(new)
    if _stages(base) != stages:
        own = figures_of(compare(new, new))
        found |= {key: Figure(None, each.new) for key, each in own.items() if key not in found}
    elif len(stages) > 1:
        for stage in stages:
            found |= _of_stage(compare(_only(base, stage), _only(new, stage)), stage)
        found |= _of_model(comparison)
    else:
        found |= _of_stage(comparison, None)
        found |= _of_model(comparison)
    return found


def _stages(side: Side) -> list[int]:
    return sorted(map(int, side.step_costs["stage"].dropna().unique()))


def _only(side: Side, stage: int) -> Side:
    costs = side.step_costs
    return replace(side, step_costs=costs[costs["stage"].fillna(stage) == stage], model={})


def _noise(noise_us: float | None) -> float:
    return 0 if noise_us is None or isnan(noise_us) else noise_us


def _figure(change: TimeChange, work_us: float = 0) -> Figure:
    return Figure(change.base_us + work_us, change.new_us, _noise(change.noise_us))


def _whole_step(comparison: Comparison) -> Iterator[tuple[Key, Figure]]:
    # A server is judged on the sizes that both runs have, whose mean is not the step time.
    scale = comparison.total.new_us / (comparison.judged.new_us or 1)
    judged = _figure(comparison.judged)
    whole = Figure(comparison.judged.base_us * scale, comparison.total.new_us, judged.noise * scale)
    yield Key("step" if comparison.parts else "kernels"), whole
    for phase, change in comparison.other_steps.items():
        yield Key("other_steps", phase), _figure(change)
    for row in records(comparison.resources):
        if (metric := f"peak_{row['name']}") in MEMORY_METRICS and row["new"] is not None:
            yield Key(metric), Figure(row["base"], row["new"])


def _work_us(comparison: Comparison) -> float:
    return comparison.total.delta_us - comparison.judged.delta_us


def _of_stage(comparison: Comparison, stage: int | None) -> Iterator[tuple[Key, Figure]]:
    rows = records(comparison.table)
    others = {row["cause"]: row["delta_us"] for row in rows if row["cause"] not in KERNEL_CAUSES}
    for name in PARTS if comparison.parts else ():
        work_us = others.get(_WORK_ROWS.get(name), 0)
        yield Key(name, None, stage), _figure(comparison.parts[name], work_us)
    by_type = defaultdict(list)
    for row in rows:
        if row["cause"] in KERNEL_CAUSES:
            figure = Figure(row["base_us"], row["new_us"], _noise(row["noise_us"]))
            by_type[row["op_type"]].append(figure)
    for op_type, shapes in by_type.items():
        yield Key("operator", op_type, stage), summed(shapes)
    before, after = (_on_ai_cpu(side) for side in (comparison.base, comparison.new))
    if before is not None and after is not None:
        types = {name: Figure(before.get(name, 0), after.get(name, 0)) for name in before | after}
        yield from ((Key("ai_cpu_operator", name, stage), each) for name, each in types.items())
        yield Key("ai_cpu", None, stage), summed(types.values())


def _on_ai_cpu(side: Side) -> dict[Any, float] | None:
    """The time of each operator type there. None if the capture does not name its cores."""
    shapes = side.step_costs[side.step_costs["metric"] == "shape"]
    if shapes["core"].isna().all():
        return None
    own = shapes[shapes["core"].str.contains("AI_?CPU", na=False)]
    return own["mean_us"].groupby(own["op_type"].fillna("?")).sum().to_dict()


def _of_model(comparison: Comparison) -> Iterator[tuple[Key, Figure]]:
    """A time of 0 means that the phase or component was not found, and not that it is free."""
    for each in at_equal_sizes(comparison.base.model, comparison.new.model):
        yield Key("phase", each.phase), Figure(each.base_us, each.new_us, each.noise_us)
    for row in records(comparison.phases):
        if row["name"] not in SERVING_PHASES and row["new_us"]:
            figure = Figure(row["base_us"] or None, row["new_us"], 0, _work_us(comparison))
            yield Key(row["metric"], row["name"], row["stage"]), figure


def summed(figures: Iterable[Figure]) -> Figure:
    parts = list(figures)
    known = all(each.base is not None for each in parts)
    return Figure(
        sum(each.base or 0 for each in parts) if known else None,
        sum(each.new for each in parts),
        hypot(*(each.noise for each in parts)),
    )


def pooled(bases: Sequence[Figures], news: Sequence[Figures], also: Iterable[Key] = ()) -> Figures:
    """The means of repeats, with the noise between captures.

    Every run has been compared with the same run, so the differences of their changes are at
    the same work. `also` names operators to list even if none of these runs has them.
    """
    stages = [
        set.intersection(*({k.stage for k in run if k.metric == "operator"} for run in side))
        for side in (bases, news)
    ]
    operators = {key: each.new for key, each in bases[0].items() if key.metric == "operator"}
    kernels_us = sum(operators.values()) / len({key.stage for key in operators})
    sizes = bases[0].get(Key("step"), Figure(0, 0)).new, kernels_us
    found = {}
    for key in dict.fromkeys(chain(*bases, *news, also)):
        if after := _repeats(key, news, stages[1]):
            found[key] = _pooled(key, _repeats(key, bases, stages[0]), after, sizes)
    return found


def _repeats(key: Key, runs: Sequence[Figures], stages: set[int | None]) -> list[Figure]:
    """Empty unless all runs have the figure. An operator that a run lacks takes no time in it."""
    if key.metric in ("operator", "ai_cpu_operator") and key.stage in stages:
        return [run.get(key, Figure(0, 0)) for run in runs]
    return [run[key] for run in runs] if all(key in run for run in runs) else []


def _pooled(
    key: Key, before: Sequence[Figure], after: Sequence[Figure], sizes: tuple[float, float]
) -> Figure:
    value = fmean(each.new for each in after)
    sides = [[each.delta for each in side] for side in (before, after)]
    spread = stdev(sides[1]) if len(after) > 1 else None
    if not before or any(each.base is None for each in (*before, *after)):
        return Figure(None, value, spread=spread)
    base = value - (fmean(sides[1]) - fmean(sides[0]))
    base = base if base > ROUNDING_US else 0
    is_repeated = min(map(len, sides)) > 1
    noise = max(
        _margin(*sides),
        # The differences between repeats include the scatter of their steps.
        0 if is_repeated else fmean(each.noise for each in after),
        _least_noise(key, base, *sizes, is_repeated=is_repeated),
    )
    work = fmean(each.unplaced_work for each in after) - fmean(b.unplaced_work for b in before)
    return Figure(base, value, noise, work, spread)


def _least_noise(
    key: Key, base: float, step_us: float, kernels_us: float, *, is_repeated: bool
) -> float:
    limits, small = thresholds("history")["diff"], thresholds("history")["flag"]["step_share"]
    # Waiting is what varies from capture to capture, and all of it can fall into one of these.
    has_waiting = key.metric in _WITH_WAITING and key.name not in SERVING_PHASES
    if is_repeated or key.metric in MEMORY_METRICS:
        return float(max(base * limits["noise_share"], step_us * small * has_waiting))
    if has_waiting:
        return float((step_us + base) * limits["capture_noise_share"])
    # A kernel of a few microseconds varies by far more than that share.
    return float(max(base * limits["capture_noise_share"], kernels_us * small if base else 0))


def _margin(first: Sequence[float], second: Sequence[float]) -> float:
    """Half of the confidence interval for the difference of two means, by Student's t-test."""
    freedom = len(first) + len(second) - 2
    if not freedom:
        return 0
    squares = sum((each - fmean(side)) ** 2 for side in (first, second) for each in side)
    quantiles = thresholds("history")["diff"]["t_quantiles"]
    error = sqrt(squares / freedom * (1 / len(first) + 1 / len(second)))
    return float(quantiles[min(freedom, len(quantiles)) - 1] * error)
