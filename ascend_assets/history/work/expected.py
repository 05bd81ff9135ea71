"""Relates each figure of a run to the run's work, so that history compares equal work.

A figure at the work of its job's first run is `(value_us - offset_us) / factor`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.core.table import as_list
from ascend_assets.history.work.curve import nearest
from ascend_assets.history.work.job_costs import JobCosts, Measured
from ascend_assets.profiling.step_costs.tables import PARTS, SERIES
from ascend_assets.profiling.work.classes import Shape, shape_classes
from ascend_assets.profiling.work.costs import Point
from ascend_assets.profiling.work.measure import work_varies
from ascend_assets.profiling.work.tables import HIDDEN

Series = tuple[str, str, str]
"""The values of `SERIES`. An empty one is empty text."""
Row = dict[str, Any]

_COSTS = ["row", "op_type", "shape_class", "work_unit", "work", "calls", "value_us"]
_COMPUTE, _COMMUNICATION, _IDLE = ((part, "", "") for part in PARTS)
_STEP, _CALL = ("step", "", ""), ("call", "", "")
_DIGITS = 9


class Expected(NamedTuple):
    """A figure at one run's work, and at the speed of the first run."""

    time_us: float
    factor: float
    """By how much the work magnifies a change in speed. NaN if the figure cannot be judged."""
    slack_us: float = 0
    """How uncertain `time_us` is."""


@dataclass
class _Sums:
    """Of the classes of one figure in one run."""

    time_us: float = 0
    expected_us: float = 0
    priced_us: float = 0
    """The expected time if every call were needed."""
    hidden_us: float = 0
    calls: float = 0


@dataclass
class _Run:
    complete: bool
    classes: dict[Shape, Measured] = field(default_factory=dict)
    figures: dict[Series, Row] = field(default_factory=dict)
    sums: dict[Series, _Sums] = field(default_factory=dict)

    def value(self, series: Series, column: str = "value_us") -> float:
        return float(self.figures.get(series, {}).get(column, np.nan))


def with_expected_work(
    metrics: pd.DataFrame, work_costs: pd.DataFrame, complete: np.ndarray
) -> pd.DataFrame:
    """`run_metrics` with `offset_us`, `factor` and `slack_us`, and with the job's shape classes.

    Both tables hold the comparable runs of one job. Their `row` is the run's place in `complete`.
    """
    per_call = bool(metrics["basis"].iat[0] == "call")
    costs = _columns(work_costs[work_costs["value_us"] > 0], _COSTS)
    samples: dict[int, set[Shape]] = defaultdict(set)
    for row, op_type, shape_class, *_ in costs:
        samples[row] |= {(op_type, shape_class)} if shape_class else set()
    class_of = shape_classes(samples[row] for row in sorted(samples))

    runs = {row: _Run(complete[row]) for row in sorted({*metrics["row"]})}
    for row, op_type, shape_class, unit, work, calls, time_us in costs:
        key = op_type, class_of.get((op_type, shape_class), shape_class)
        measured = runs[row].classes.setdefault(key, Measured(unit or None))
        measured.points.append(Point(work if work > 0 else 1, calls, time_us))
    names = list(metrics.columns)
    for values in _columns(metrics, names):
        figure = dict(zip(names, values, strict=True))
        _add_figure(runs[figure["row"]], figure, class_of, per_call)

    learnt = list(_learnt(runs.values(), per_call))
    expected = _kernel_figures(learnt, per_call)
    if learnt and not per_call:
        expected |= _step_figures(learnt, expected)
    for series, by_run in expected.items():
        _annotate(series, learnt, by_run, per_call)
    rows = [figure | {"row": row} for row, run in runs.items() for figure in run.figures.values()]
    frame = pd.DataFrame(rows)
    texts = {name: frame[name].mask(frame[name] == "").astype("str") for name in SERIES}
    return frame.assign(**texts, basis=metrics["basis"].iat[0])


def shapes_of(table: pd.DataFrame, column: str = "input_shapes") -> list[Shape]:
    """Each row's operator type and `column`. An unknown one is empty text."""
    return list(zip(as_list(table["op_type"], ""), as_list(table[column], ""), strict=True))


def _columns(table: pd.DataFrame, names: Sequence[str]) -> list[tuple[Any, ...]]:
    columns = (
        table[name].to_numpy(object, na_value="") if table[name].dtype == "str" else table[name]
        for name in names
    )
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _add_figure(run: _Run, figure: Row, class_of: Mapping[Shape, str], per_call: bool) -> None:
    """Shapes that a run kept apart may be one class of the job."""
    shapes = figure["input_shapes"]
    figure["input_shapes"] = class_of.get((figure["op_type"], shapes), shapes)
    known = run.figures.setdefault(tuple(figure[name] for name in SERIES), figure)
    if known is not figure:
        share = figure["calls"] / (known["calls"] + figure["calls"])
        known["value_us"] += (
            (figure["value_us"] - known["value_us"]) * share if per_call else figure["value_us"]
        )
        known["calls"] += figure["calls"]


def _learnt(runs: Iterable[_Run], per_call: bool) -> Iterator[_Run]:
    """The runs that have work, from the first complete one on, with their `sums`."""
    job = JobCosts()
    for run in runs:
        if not (run.classes and (run.complete or job.classes)):
            continue
        # An incomplete run may lack a stage, so nothing is learnt from it.
        costs = job if run.complete else deepcopy(job)
        overlap = run.value(_COMPUTE, "overlapped_us") / (run.value(_COMPUTE) or np.nan)
        costs.add(run.classes, overlap, counts_calls=not per_call)
        for key, cost in costs.classes.items():
            measured = run.classes.get(key) or Measured(None)
            time_us, calls = measured.time_us, measured.calls
            expected_us = cost.expected_us
            if not (run.complete or calls or per_call):
                expected_us = job.classes[key].expected_us
            whole = _CALL if per_call else _COMPUTE
            for series in (("shape", *key), ("operator", key[0], ""), whole):
                sums = run.sums.setdefault(series, _Sums())
                sums.time_us += time_us
                sums.expected_us += expected_us
                sums.priced_us += calls * cost.call_us
                sums.hidden_us += time_us * (measured.unit == HIDDEN)
                sums.calls += calls
        yield run


def _kernel_figures(runs: Sequence[_Run], per_call: bool) -> dict[Series, list[Expected]]:
    found = {}
    for series in dict.fromkeys(each for run in runs for each in run.figures if each in run.sums):
        sums = [run.sums.get(series, _Sums()) for run in runs]
        counts = [(own.calls or 1) if per_call else 1 for own in sums]
        # A figure is of one stage, and its classes are of the average stage.
        unit = next(
            (
                run.value(series) * count / own.time_us
                for run, own, count in zip(runs, sums, counts, strict=True)
                if own.time_us and series in run.figures
            ),
            1,
        )
        times = [unit * own.expected_us / count for own, count in zip(sums, counts, strict=True)]
        sizes = times if any(times) else [own.priced_us for own in sums]
        first = next(filter(None, sizes), 1)
        found[series] = [
            Expected(
                time, np.nan if series[1] and 2 * own.hidden_us > own.time_us else size / first or 1
            )
            for time, size, own in zip(times, sizes, sums, strict=True)
        ]
    return found


def _step_figures(
    runs: Sequence[_Run], kernels: Mapping[Series, list[Expected]]
) -> dict[Series, list[Expected]]:
    """Communication, idle time, and the step, which moves by as much as its parts do."""
    if _COMPUTE not in kernels:
        return {}
    compute = [each.time_us for each in kernels[_COMPUTE]]
    flops = [sum(each.flops for each in run.classes.values()) for run in runs]
    sizes = flops if all(flops) else compute
    # Ranks with less work wait for the others. That is part of the workload.
    uneven = any(_varies(run) for run in runs)
    waiting = [run.value(_COMMUNICATION, "waiting_us") if uneven else 0 for run in runs]
    parts = {
        _COMMUNICATION: _waiting_part(runs, _COMMUNICATION, sizes, waiting, [0] * len(runs)),
        _IDLE: _waiting_part(runs, _IDLE, sizes, [0] * len(runs), compute),
    }
    every = [kernels[_COMPUTE], *parts.values()]
    changes = sum(
        np.nan_to_num([each.time_us - part[0].time_us for each in part]) for part in every
    )
    slacks = np.sum([[each.slack_us for each in part] for part in every], axis=0)
    steps = np.array([run.value(_STEP) for run in runs])
    first = next((each for each in steps - changes if each > 0), np.nan)
    times = np.maximum(first + changes, compute)
    return {**parts, _STEP: list(map(Expected, times, times / times[0], slacks))}


def _varies(run: _Run) -> bool:
    classes = run.classes.values()
    units = (HIDDEN if len(each.points) > 1 else each.unit for each in classes)
    return work_varies([None] * len(classes), units, (each.time_us for each in classes))


def _waiting_part(
    runs: Sequence[_Run],
    series: Series,
    sizes: Sequence[float],
    waiting: Sequence[float],
    hiding: Sequence[float],
) -> list[Expected]:
    """A part of the step that may grow with the work, or stay as it is.

    `waiting` is explained already. When the time `hiding` shrinks, the part may grow by as much.
    """
    limits = thresholds("work")
    found, level, first = [], np.nan, np.nan
    recent: list[tuple[float, float, float]] = []
    for run, size, waiting_us, hiding_us in zip(runs, sizes, waiting, hiding, strict=True):
        value = run.value(series)
        own_us = max(value - waiting_us, 0)
        if np.isnan(level):
            level = first = own_us
        if np.isnan(own_us):
            # A run of an earlier version has not kept its waiting, so all of this may be that.
            found.append(Expected(value, np.nan))
            continue
        usual = recent[-limits["curve"]["recent_runs"] :] or [(size, own_us, hiding_us)]
        usual_size, usual_us, usual_hiding_us = map(median, zip(*usual, strict=True))
        growth, uncovered_us = size / usual_size, max(usual_hiding_us - hiding_us, 0)
        slack_us = max(abs(growth - 1) * usual_us, min(uncovered_us, usual_us))
        tonight = level
        if max(growth, 1 / growth) > limits["change"]["factor"] and usual_us and own_us:
            most_us = max(usual_us * growth, usual_us + uncovered_us)
            tonight *= nearest(own_us, usual_us * min(growth, 1), most_us) / usual_us
            slack_us = 0
            if run.complete:
                level, recent = tonight, []
        if run.complete:
            recent.append((size, own_us, hiding_us))
        found.append(Expected(waiting_us + tonight, tonight / first if first else 1, slack_us))
    return found


def _annotate(
    series: Series, runs: Sequence[_Run], expected: Sequence[Expected], per_call: bool
) -> None:
    first_us = next((each.time_us for each in expected if each.time_us > 0), 0)
    for run, (time_us, factor, slack_us) in zip(runs, expected, strict=True):
        if series not in run.figures and series[0] == "operator" and run.complete and not per_call:
            run.figures[series] = {**dict(zip(SERIES, series, strict=True)), "value_us": 0.0}
        if series in run.figures:
            # Rounded, so that a figure whose work never changes stays exactly as it was measured.
            factor = round(factor, _DIGITS)
            offset_us = round(float(np.nan_to_num(time_us - first_us * factor)), 4)
            run.figures[series] |= {"offset_us": offset_us, "factor": factor, "slack_us": slack_us}


def has_steady_work(metrics: pd.DataFrame, work_costs: pd.DataFrame) -> bool:
    """Whether all runs did the same work in the same way, so that times compare as they are."""
    if work_costs.empty:
        return True
    overlaps = (metrics["overlapped_us"] / metrics["value_us"]).agg(["min", "max"])
    kinds = work_costs[["op_type", "shape_class", "work", "calls"]].drop_duplicates()
    return (
        len(kinds) * work_costs["row"].nunique() == len(work_costs)
        and not (work_costs["work_unit"] == HIDDEN).any()
        and not overlaps["max"] - overlaps["min"] >= thresholds("work")["change"]["overlap_share"]
    )
