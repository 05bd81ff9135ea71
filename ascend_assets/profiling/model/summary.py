"""The `model` table: what each rank runs, how its steps were found, and its place in a pipeline."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ascend_assets.core.table import records
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.digest.kinds import counted_steps, kernels_per_step
from ascend_assets.profiling.model.tables import MODEL, TRAINING_PHASES
from ascend_assets.profiling.row_groups import Groups
from ascend_assets.profiling.steps.steps import step_positions, whole_steps
from ascend_assets.profiling.structure.labels import Phase
from ascend_assets.profiling.structure.marks import in_group, shows_training

_PASSES = TRAINING_PHASES[:2]
_GRAPH_SHARE = 0.5


def model_table(
    digest: Digest, steps: pd.DataFrame, phases: pd.DataFrame, layers: pd.DataFrame
) -> pd.DataFrame:
    complete, chosen = digest.complete, whole_steps(steps)
    if complete.totals.empty:
        return pd.DataFrame()
    workload, counted = _workload(digest, steps), counted_steps(complete)
    recorded = {row["rank"]: row for row in records(digest.model)}
    kernels = kernels_per_step(complete, chosen)
    kernel_us = (kernels["total_us"] + kernels["waiting_us"]).groupby(kernels["rank"]).sum()
    in_mean = digest.timeline[step_positions(digest.timeline, chosen) >= 0]
    usual = in_mean.groupby("rank")[["passes", "drafts"]].median().round().to_dict("index")
    of_steps = _step_counts(steps)

    rows = []
    for rank in np.unique(complete.totals["rank"]).tolist():
        # A digest of the first release has no row in `digest.model`.
        row = {"rank": rank, "steps": 0, **of_steps.get(rank, {}), **recorded.get(rank, {})}
        row |= {"workload": workload, "kernel_us": kernel_us.get(rank), **_options(row)}
        passes, drafts = usual.get(rank, {"passes": 0, "drafts": 0}).values()
        row["micro_batches"] = passes if passes > 0 and workload == "training" else None
        row["drafts"] = drafts if drafts > 0 else None
        if found := counted.get(rank):
            row |= vars(found) | {"steps_from": found.found_from}
            row["kernel_us"] += digest.of_rank(rank)[1].statistics_communication_us / found.steps
        rows.append(row)
    if workload == "training" and (stages := _stage_count(digest, steps)) > 1 and len(phases):
        ranks = MODEL.frame(rows).astype(dict.fromkeys(("layers", "micro_batches"), float))
        ranks = ranks.set_index(ranks["rank"].astype("int64"))
        return _with_pipeline(ranks, stages, _pipeline_waits(digest, chosen), phases, layers)
    return pd.DataFrame(rows, dtype=object)


def _step_counts(steps: pd.DataFrame) -> dict[int, dict[str, Any]]:
    """By rank: its stage, how many steps it has, and whether they have ids."""
    by_rank = Groups(steps["rank"])
    ranks, stages = (steps[name].array[by_rank.first] for name in ("rank", "stage"))
    ids = by_rank.sum(steps["step"].notna())
    return {
        rank: {"stage": stage, "steps": count, "steps_from": "ids" if numbered else "none"}
        for rank, stage, count, numbered in zip(ranks, stages, by_rank.sizes, ids, strict=True)
    }


def _options(row: Mapping[str, Any]) -> dict[str, Any]:
    """What a row of `digest.model` shows of recomputation and graph mode."""
    attention, mlp = (row.get(f"recomputed_{half}") or 0 for half in ("attention", "mlp"))
    halves = {(True, True): "layer", (True, False): "attention", (False, True): "mlp"}
    graph_share = row.get("graph_share")
    return {
        "recomputed": halves.get((attention > 0, mlp > 0)),
        "recomputed_layers": max(attention, mlp) or None,
        "graph_mode": None if graph_share is None else graph_share >= _GRAPH_SHARE,
    }


def _workload(digest: Digest, steps: pd.DataFrame) -> str | None:
    """`training`, `inference`, or None if the kernels do not say."""
    types = digest.kinds["op_type"].dropna().unique()
    if shows_training(types):
        return "training"
    infers = steps["phase"].notna().any() or any(in_group(each, "inference") for each in types)
    return "inference" if infers else None


def parallel_size(digest: Digest, role: str) -> int | None:
    """The recorded number of ranks in each group of a role, such as `tp`."""
    info = digest.captures[0][0].info
    recorded = re.search(rf"\b{role}=(\d+)", info.parallelism or "")
    return int(recorded[1]) if recorded else len(info.groups.get(role, ())) or None


def _stage_count(digest: Digest, steps: pd.DataFrame) -> int:
    """Ranks that differ in their work are stages only if they send each other something."""
    sends = (digest.phase_times["phase"] == Phase.PIPELINE_WAIT).any()
    return parallel_size(digest, "pp") or (int(steps["stage"].nunique()) if sends else 1)


def _pipeline_waits(digest: Digest, chosen: pd.DataFrame) -> "pd.Series[float]":
    rows = digest.phase_times[digest.phase_times["phase"] == Phase.PIPELINE_WAIT]
    rows = rows.merge(chosen[["rank", "step"]])
    waiting = (rows["exposed_communication_us"] + rows["free_us"]).groupby(rows["rank"]).sum()
    return waiting / chosen["rank"].value_counts()


def _with_pipeline(
    ranks: pd.DataFrame,
    stages: int,
    waits: "pd.Series[float]",
    phases: pd.DataFrame,
    layers: pd.DataFrame,
) -> pd.DataFrame:
    """The pipeline runs until its last stage ends its backward pass. Otherwise it is a bubble."""
    by_rank = phases[phases["phase"].isin(_PASSES)].groupby("rank")
    passes = by_rank[["wall_us", "kernel_us"]].sum(min_count=1).reindex(ranks.index)
    span_us = (passes["wall_us"] + waits.reindex(ranks.index).fillna(0)).max()
    ranks = ranks.assign(
        pipeline_wait_us=waits,
        bubble=(1 - passes["wall_us"] / span_us).clip(0, 1),
        theoretical_bubble=(stages - 1) / (ranks["micro_batches"] + stages - 1),
    )
    in_layers = layers.dropna(subset="layer").groupby("rank")["kernel_us"].sum()
    in_layers = in_layers.reindex(ranks.index)
    costs = pd.DataFrame(
        {"layers": ranks["layers"], "inside": in_layers, "outside": passes["kernel_us"] - in_layers}
    )
    costs = costs.dropna().groupby(ranks["stage"]).median()
    if len(costs) < stages:
        return ranks
    columns = ["balanced_layers", "balanced_us"]
    split = pd.DataFrame(_balanced_split(costs.to_dict("records")), costs.index, columns)
    return ranks.drop(columns=columns).join(split, on="stage")


def _balanced_split(stages: Sequence[Mapping[Any, float]]) -> list[tuple[int, float]]:
    """Each stage's layers and time, if every layer goes to the stage that has least to do."""
    total = round(sum(stage["layers"] for stage in stages))
    layer_us = sum(stage["inside"] for stage in stages) / total
    counts = [1] * len(stages)

    def time_of(at: int) -> float:
        return stages[at]["outside"] + counts[at] * layer_us

    for _ in range(total - len(stages)):
        counts[min(range(len(stages)), key=time_of)] += 1
    return [(count, time_of(at)) for at, count in enumerate(counts)]
