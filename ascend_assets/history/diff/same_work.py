"""Puts the base run of a diff at the new run's work, so that only changes of speed are left."""

from collections import defaultdict
from dataclasses import dataclass
from math import sqrt
from statistics import stdev
from typing import Any

import numpy as np
import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.core.table import records
from ascend_assets.history.work.curve import Curve, nearest
from ascend_assets.history.work.expected import shapes_of
from ascend_assets.profiling.work.classes import VARIES, Shape, shape_classes
from ascend_assets.profiling.work.costs import Point
from ascend_assets.profiling.work.measure import is_model_work, work_varies
from ascend_assets.profiling.work.tables import HIDDEN
from ascend_assets.render.data_table import Row


@dataclass(frozen=True)
class SameWork:
    """The shapes of both runs, with one row for each class."""

    base: pd.DataFrame
    """Times and calls are those at the new run's work. `from_work_us` is what that added."""
    new: pd.DataFrame
    """`work_unknown` marks the rows whose change may be work as well as speed."""
    varies: bool = False
    """Whether the two runs, or the ranks of one, can differ in their work."""
    shrunk_share: float = 0
    """Of the new run's time, the share in calls far smaller than any of the base run's."""

    @property
    def work_us(self) -> float:
        return float(self.base["from_work_us"].sum())


def at_same_work(base: pd.DataFrame, new: pd.DataFrame) -> SameWork:
    """Both are the rows of one stage's shapes in `step_costs`."""
    keys = [shapes_of(rows, "shape_class") for rows in (base, new)]
    class_of = shape_classes([key for key in own if key[1]] for own in keys)
    labels = [[class_of.get(key, key[1]) for key in own] for own in keys]
    varies = any(
        work_varies(own, rows["work_unit"], rows["mean_us"])
        for own, rows in zip(labels, (base, new), strict=True)
    )
    unknown = (new["work_unit"] == HIDDEN) | (new["work_unit"].isna() & varies)
    base, new = base.assign(from_work_us=0.0), new.assign(work_unknown=unknown)
    if not any(VARIES in label for own in labels for label in own):
        return SameWork(base, new, varies)

    before, after = _by_class(base, labels[0]), _by_class(new, labels[1])
    growth = _model_calls(after) / (_model_calls(before) or np.nan)
    base_rows, new_rows = (
        {key: _merged(key, rows) for key, rows in side.items()} for side in (before, after)
    )
    shrunk_us = 0.0
    for key in before.keys() & after.keys():
        old, own = base_rows[key], new_rows[key]
        if VARIES not in key[1] or own["work_unknown"] or not old["work_unit"]:
            continue
        call_us, error, has_shrunk = _expected_call(before[key], after[key])
        calls = nearest(
            own["calls"], *sorted((old["calls"], old["calls"] * (growth if growth > 0 else 1)))
        )
        old |= {"from_work_us": calls * call_us - old["mean_us"], "calls": calls}
        old["mean_us"] = calls * call_us
        for row in (old, own):
            row["spread_us"] = error * row["mean_us"] * sqrt(row["whole_steps"])
        shrunk_us += own["mean_us"] * has_shrunk
    frames = (
        pd.DataFrame(list(rows.values())).astype(
            side.dtypes[["op_type", "input_shapes", "dtypes", "spread_us", "call_spread_us"]]
        )
        for rows, side in ((base_rows, base), (new_rows, new))
    )
    return SameWork(next(frames), next(frames), varies, shrunk_us / (new["mean_us"].sum() or 1))


def _by_class(shapes: pd.DataFrame, labels: list[str]) -> dict[Shape, list[Row]]:
    classes: dict[Shape, list[Row]] = defaultdict(list)
    for row, label in zip(records(shapes), labels, strict=True):
        classes[row["op_type"] or "", label or row["input_shapes"] or ""].append(row)
    return classes


def _model_calls(classes: dict[Shape, list[Row]]) -> float:
    return sum(
        row["calls"] for key, rows in classes.items() if is_model_work(key[0]) for row in rows
    )


def _merged(key: Shape, rows: list[Row]) -> dict[str, Any]:
    if VARIES not in key[1]:
        return dict(rows[0])
    sums = {name: sum(row[name] for row in rows) for name in ("calls", "mean_us")}
    return {**rows[0], **sums, "input_shapes": key[1], "spread_us": None, "call_spread_us": None}


def _expected_call(before: list[Row], after: list[Row]) -> tuple[float, float, bool]:
    """What a call of the new run would have taken in the base run, and the error as a share of it.

    The third result says that its calls are so much smaller that a slowdown could hide.
    """
    old, new = (
        [Point(row["work"] or 1, row["calls"], row["mean_us"] or 1e-9) for row in rows]
        for rows in (before, after)
    )
    curve = Curve(before[0]["work_unit"])
    curve.learn(old)
    least, most = curve.slowness(new)
    call_us = sum(p.time_us for p in new) / nearest(1, least, most) / sum(p.calls for p in new)
    each = [low for low, high in (curve.slowness([point]) for point in new) if low == high]
    error = stdev(each) / sqrt(len(each)) if len(each) > 1 else 0
    reach = thresholds("work")["curve"]["reach"]
    return call_us, error, most > reach * least and max(new).work < min(old).work
