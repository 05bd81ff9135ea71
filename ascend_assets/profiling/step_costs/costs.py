"""What one run keeps for comparisons: `step_costs` for a diff, and `run_metrics` for history."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ascend_assets.captures.rows.kernel_rows import NO_STEP
from ascend_assets.core.resources import thresholds
from ascend_assets.core.table import as_list
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.step_costs.tables import PARTS
from ascend_assets.profiling.steps.steps import whole_steps
from ascend_assets.profiling.work.measure import classified, work_varies

_SHAPE = ["op_type", "input_shapes"]
_TIMES = ["step_us", "communication_us", *PARTS.values()]
_OF_PARTS = ["waiting_us", "overlapped_us"]

Row = dict[str, Any]


def step_cost_table(digest: Digest, steps: pd.DataFrame) -> pd.DataFrame:
    """The slowest rank's step time, then each stage's parts and shapes, averaged over its ranks."""
    if digest.totals.empty:
        return pd.DataFrame()
    whole = whole_steps(steps)[["rank", "step", "stage", *_TIMES]]
    if (numbered := whole["step"] != NO_STEP).any():
        whole = whole[numbered]
    kernels = digest.step_totals.merge(whole[["rank", "step", "stage"]])
    if kernels.empty:
        # With a summary table, or no complete step, only the time per call can be compared.
        stage_of = steps.groupby("rank")["stage"].first()
        totals = digest.complete.totals
        stages = totals["rank"].map(stage_of).fillna(0).astype("Int64")
        kernels = totals[["rank", "kind", "calls", "total_us"]].assign(step=NO_STEP, stage=stages)
        whole = whole.iloc[:0]
    # Parts and kernels come from the same ranks and steps, or they would not add up.
    sampled = kernels[["stage", "rank", "step"]].drop_duplicates()
    timed_ranks = set(whole.dropna(subset="step_us")["rank"])
    # A rank without a step time may be the slowest one.
    timed = whole if set(digest.totals["rank"]) <= timed_ranks else whole.iloc[:0]
    step_parts = pd.DataFrame([*_slowest_step(timed), *_part_costs(whole.merge(sampled))])
    shapes = (
        _shape_costs(digest, own).assign(stage=stage) for stage, own in kernels.groupby("stage")
    )
    basis = "call" if kernels["step"].iloc[0] == NO_STEP else "step"
    return pd.concat([step_parts, *shapes], ignore_index=True).assign(basis=basis)


def run_metric_table(step_costs: pd.DataFrame) -> pd.DataFrame:
    """One value for each figure that history follows: per step or, without steps, per call."""
    if step_costs.empty:
        return pd.DataFrame()
    costs = step_costs.rename(columns={"median_us": "value_us"})
    shapes = costs[costs["metric"] == "shape"]
    varies = work_varies(*(as_list(shapes[n]) for n in ("shape_class", "work_unit", "mean_us")))
    shapes = _by_class(shapes)
    by_type = shapes.groupby(["stage", "op_type"], dropna=False)
    operators = by_type[["value_us", "calls"]].sum().assign(core=by_type["core"].first())
    kernels = [
        _on_costliest_stage(operators.reset_index(), ["op_type"]).assign(metric="operator"),
        _on_costliest_stage(shapes.dropna(subset="input_shapes"), _SHAPE).head(
            thresholds("analysis")["shapes_for_history"]
        ),
    ]
    basis = costs["basis"].iloc[0]
    if basis == "step":
        parts = costs[costs["metric"] != "shape"].groupby("metric", sort=False)
        step_parts = parts[["value_us", "mean_us", *_OF_PARTS]].mean()
        if varies:
            step_parts["value_us"] = _at_mean_work(step_parts)
        return pd.concat([step_parts.reset_index(), *kernels]).assign(basis=basis)
    every_call = kernels[0][["value_us", "calls"]].sum().to_frame().T.assign(metric="call")
    rows = pd.concat([every_call, *kernels], ignore_index=True)
    return rows.assign(value_us=rows["value_us"] / rows["calls"], basis=basis)


def _by_class(shapes: pd.DataFrame) -> pd.DataFrame:
    """The rows of each stage's classes, with the class in place of the input shapes."""
    if shapes["shape_class"].equals(shapes["input_shapes"]):
        return shapes
    by_class = shapes.groupby(["stage", "op_type", "shape_class"], dropna=False, sort=False)
    rows = by_class[["value_us", "calls"]].sum().assign(core=by_class["core"].first())
    return rows.rename_axis(["stage", *_SHAPE]).reset_index().assign(metric="shape")


def _at_mean_work(parts: pd.DataFrame) -> "pd.Series[float]":
    """The median of steps with unequal work belongs to no known work, so this takes the means.

    Idle time keeps its median, as one stall of the host would dominate its mean.
    """
    stalls_us = (parts["mean_us"] - parts["value_us"]).get("idle", 0)
    return parts["mean_us"].sub(stalls_us * parts.index.isin(("step", "idle"))).clip(lower=0)


def _on_costliest_stage(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Keep each key's costliest stage. Stage numbers can change between runs, but this does not."""
    return rows.sort_values("value_us", ascending=False, kind="stable").drop_duplicates(keys)


def _summary(times: np.ndarray) -> Iterator[Row]:
    """One row, if any of the times is known."""
    times = times[~np.isnan(times)]
    if len(times):
        spread_us = times.std(ddof=1) if len(times) > 1 else np.nan
        middle = {"mean_us": times.mean(), "median_us": np.median(times)}
        yield {**middle, "spread_us": spread_us, "whole_steps": len(times)}


def _slowest_step(whole: pd.DataFrame) -> Iterator[Row]:
    times = whole["step_us"].to_numpy()
    ranks = [row for at in whole.groupby("rank").indices.values() for row in _summary(times[at])]
    if ranks:
        slowest = max(ranks, key=lambda row: row["mean_us"])
        yield slowest | {"metric": "step", "median_us": max(row["median_us"] for row in ranks)}


def _part_costs(whole: pd.DataFrame) -> Iterator[Row]:
    by_step = whole.groupby(["stage", "step"])[_TIMES]
    means, least = by_step.mean(), by_step.min()
    stages, exposed = means.index.get_level_values("stage"), "exposed_communication_us"
    details = {
        "compute": ("overlapped_us", means["communication_us"] - means[exposed]),
        "exposed_communication": ("waiting_us", means[exposed] - least[exposed]),
    }
    for (metric, column), stage in product(PARTS.items(), stages.unique()):
        own = np.asarray(stages == stage)
        for row in _summary(means[column].to_numpy()[own]):
            if metric in details:
                name, times = details[metric]
                row[name] = np.maximum(times.to_numpy()[own], 0).mean()
            if column == exposed:
                row["least_spread_us"] = least[exposed][own].std()
            yield row | {"stage": stage, "metric": metric}


def _shape_costs(digest: Digest, kernels: pd.DataFrame) -> pd.DataFrame:
    """The shapes of one stage, each described by its costliest kind."""
    described = classified(digest, kernels)
    named = digest.kinds.loc[described.index, [*_SHAPE, "core", "input_dtypes"]]
    shape_of_kind = named.groupby(_SHAPE, dropna=False, sort=False).ngroup().to_numpy()
    kind = described.index.get_indexer(pd.Index(kernels["kind"]))
    step = pd.factorize(kernels["step"])[0]
    steps, width = step.max() + 1, kernels["rank"].max() + 1
    ranks = np.bincount(np.unique(step * width + kernels["rank"].to_numpy()) // width)

    pair, pairs = pd.factorize(shape_of_kind[kind] * steps + step)
    shape, of_step = np.divmod(pairs, steps)
    calls, time = (
        np.bincount(pair, kernels[name]) / ranks[of_step] for name in ("calls", "total_us")
    )
    call_us = pd.Series(time / calls).groupby(shape)
    # A step in which a shape did not run counts too, with no time.
    calls, total, squares = (np.bincount(shape, each) / steps for each in (calls, time, time**2))
    variance = (squares - total**2) * (steps / (steps - 1) if steps > 1 else np.nan)

    by_time = np.argsort(-np.bincount(kind, kernels["total_us"]), kind="stable")
    largest = by_time[np.unique(shape_of_kind[by_time], return_index=True)[1]]
    columns = {
        **{name: named[name].array[largest] for name in (*_SHAPE, "core")},
        **{name: described[name].array[largest] for name in ("shape_class", "work", "work_unit")},
        "dtypes": named["input_dtypes"].array[largest],
        "metric": "shape",
        "calls": calls,
        "mean_us": total,
        "median_us": call_us.median().to_numpy() * calls,
        "spread_us": np.maximum(variance, 0) ** 0.5,
        "call_spread_us": call_us.std().to_numpy(),
        "whole_steps": steps,
    }
    return pd.DataFrame(columns).take(np.argsort(-total, kind="stable"))
