"""Reads the work of stored runs, or derives it from the tables of an earlier version."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from ascend_assets.history.work.expected import shapes_of
from ascend_assets.profiling.shapes.tables import SHAPES
from ascend_assets.profiling.step_costs.costs import run_metric_table
from ascend_assets.profiling.step_costs.tables import RUN_METRICS, STEP_COSTS
from ascend_assets.profiling.work.classes import shape_classes
from ascend_assets.profiling.work.costs import work_cost_table
from ascend_assets.profiling.work.measure import has_type, is_model_work, work_columns
from ascend_assets.profiling.work.tables import WORK_COSTS
from ascend_assets.store.datasets import Source, read_across
from ascend_assets.store.tables import read_table


def read_work(sources: Mapping[str, Source]) -> dict[str, pd.DataFrame]:
    """`run_metrics` and `work_costs` of all runs, whose folders are given by their keys."""
    metrics, costs = (read_across(each, [*sources.values()]) for each in (RUN_METRICS, WORK_COSTS))
    # `isin` converts its texts one by one, so it is only given distinct ones.
    earlier = metrics[~metrics["run"].isin(costs["run"].unique())]
    derived_metrics, derived_costs, redone = [], [], []
    for job, own in metrics[metrics["job"].isin(earlier["job"].unique())].groupby("job"):
        if not _may_vary(own):
            continue
        keys = sorted(earlier.loc[earlier["job"] == job, "run"].unique())
        tables = ([read_table(sources[k].folder, t) for k in keys] for t in (STEP_COSTS, SHAPES))
        for key, step_costs in zip(keys, _with_work(*tables), strict=True):
            labels = {"job": job, "run": key}
            derived_metrics.append(RUN_METRICS.frame(run_metric_table(step_costs)).assign(**labels))
            derived_costs.append(WORK_COSTS.frame(work_cost_table(step_costs)).assign(**labels))
        redone += keys
    kept = metrics[~metrics["run"].isin(redone)]
    return {
        RUN_METRICS.name: pd.concat([kept, *derived_metrics], ignore_index=True),
        WORK_COSTS.name: pd.concat([costs, *derived_costs], ignore_index=True),
    }


def _may_vary(metrics: pd.DataFrame) -> bool:
    """Deriving the work is slow, and changes nothing for a job that always runs the same shapes."""
    kernels = metrics[metrics["metric"].isin(("operator", "shape"))]
    distinct = kernels[["op_type", "input_shapes", "calls"]].drop_duplicates()
    types = distinct["op_type"].dropna().unique()
    return len(distinct) * kernels["run"].nunique() != len(kernels) or any(
        has_type(each, group) for each in types for group in ("attention", "grouped")
    )


def read_step_costs(folder: Path) -> pd.DataFrame:
    """Of one run, with the work of its shapes."""
    costs = read_table(folder, STEP_COSTS)
    if (costs["input_shapes"].notna() & costs["shape_class"].isna()).any():
        return _with_work([costs], [read_table(folder, SHAPES)])[0]
    return costs


def _with_work(step_costs: list[pd.DataFrame], shapes: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """The `step_costs` of some runs of one job, with classes and work. `shapes` has their FLOPs.

    Those tables do not tell steps apart, so a size varies if it differs between the runs.
    """
    samples = [shapes_of(costs) for costs in step_costs]
    class_of = shape_classes([shape for shape in sample if shape[1]] for sample in samples)
    completed = []
    for costs, decoded, sample in zip(step_costs, shapes, samples, strict=True):
        known = decoded[decoded["flops"].notna()][::-1]
        flops = dict(zip(shapes_of(known), known["flops"].tolist(), strict=True))
        columns = work_columns(
            [op_type for op_type, _ in sample],
            [input_shapes for _, input_shapes in sample],
            [class_of.get(shape, shape[1]) for shape in sample],
            (flops.get(shape) if is_model_work(shape[0]) else None for shape in sample),
        )
        completed.append(costs.assign(**columns))
    return completed
