"""Which phase and which component of the step changed, comparing like with like for a server."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ascend_assets.core.messages import Message
from ascend_assets.core.resources import thresholds
from ascend_assets.core.table import Table, records
from ascend_assets.history.tables import DIFF_PHASES, Tables
from ascend_assets.profiling.model.tables import COMPONENTS, PHASES, SERVING
from ascend_assets.profiling.steps.tables import TRIAGE
from ascend_assets.profiling.structure.labels import SERVING_PHASES

MODEL_TABLES = (TRIAGE, PHASES, COMPONENTS, SERVING)


@dataclass(frozen=True)
class AtEqualSize:
    """The mean step of one phase of inference, over the new run's sizes that the base covers."""

    phase: str
    base_us: float
    new_us: float
    noise_us: float
    same_mix: bool
    """Both runs have one size only, so their plain means can be compared too."""


def at_equal_sizes(base: Tables, new: Tables) -> list[AtEqualSize]:
    """For each phase that both runs have. The base is interpolated, but never extrapolated."""
    if SERVING.name not in base or SERVING.name not in new:
        return []
    before, after = records(base[SERVING.name]), records(new[SERVING.name])
    spreads = [
        r["spread_us"] / r["mean_us"] for r in (*before, *after) if r["spread_us"] and r["mean_us"]
    ]
    limits, found = thresholds("history")["diff"], []
    for phase in SERVING_PHASES:
        old, now = (_sizes(rows, phase) for rows in (before, after))
        if not len(old) or not len(now):
            continue
        covered = now[(now[:, 0] >= old[0, 0]) & (now[:, 0] <= old[-1, 0])]
        if not len(covered):
            continue
        tokens, steps, times = covered.T
        base_us = float(np.average(np.interp(tokens, old[:, 0], old[:, 2]), weights=steps))
        error = np.median(spreads or [0]) * np.sqrt(1 / steps.sum() + 1 / old[:, 1].sum())
        noise_us = base_us * max(limits["noise_errors"] * error, limits["noise_share"])
        same_mix = len(old) == len(now) == 1
        found.append(
            AtEqualSize(phase, base_us, float(np.average(times, weights=steps)), noise_us, same_mix)
        )
    return found


def _sizes(serving: list[dict[str, Any]], phase: str) -> np.ndarray:
    """A row of tokens, steps and mean time for each size. Without shapes there is one size, 0."""
    rows = sorted(
        (r["tokens"] or 0, r["steps"], r["mean_us"]) for r in serving if r["phase"] == phase
    )
    return np.array(rows, float)


def phase_changes(
    base: Tables, new: Tables, serving: list[AtEqualSize], step_us: float, *, only_work: bool
) -> pd.DataFrame:
    """The `diff_phases` table, notable changes first. With `only_work`, no kernel got slower."""
    rows = [
        _row("phase", each.phase, None, each.base_us, each.new_us, each.noise_us)
        for each in serving
    ]
    rule = thresholds("history")["flag"]
    for metric, table, column in (
        ("phase", PHASES, "wall_us"),
        ("component", COMPONENTS, "per_step_us"),
    ):
        before, after = (_by_stage(side, table, metric, column) for side in (base, new))
        stages = {stage for stage, _ in before} & {stage for stage, _ in after}
        for stage, name in (key for key in before | after if key[0] in stages):
            times = before.get((stage, name), 0), after.get((stage, name), 0)
            least_us = (
                np.inf if only_work else max(rule["share"] * times[0], rule["step_share"] * step_us)
            )
            if name not in SERVING_PHASES:
                rows.append(
                    _row(metric, name, stage if len(stages) > 1 else None, *times, least_us)
                )
    rows.sort(key=lambda row: (not row["notable"], row["metric"] != "phase", -abs(row["delta_us"])))
    return DIFF_PHASES.frame(rows)


def _row(
    metric: str, name: str, stage: int | None, base_us: float, new_us: float, least_us: float
) -> dict[str, Any]:
    times = {"base_us": base_us, "new_us": new_us, "delta_us": new_us - base_us}
    notable = abs(new_us - base_us) > least_us
    return {"metric": metric, "name": name, "stage": stage, **times, "notable": notable}


def _by_stage(tables: Tables, table: Table, key: str, column: str) -> dict[tuple[int, str], float]:
    """The mean over each stage's ranks."""
    if table.name not in tables or tables[table.name].empty:
        return {}
    stages = tables[TRIAGE.name].dropna(subset="rank").set_index("rank")["stage"]
    rows = tables[table.name].dropna(subset=column)
    stage = rows["rank"].map(stages).fillna(0).astype("int64")
    sums = rows.groupby([stage, key])[column].sum().to_dict()
    ranks = rows["rank"].groupby(stage).nunique().to_dict()
    return {place: time / ranks[place[0]] for place, time in sums.items()}  # type: ignore[index, misc]


def late_rank_notes(base: Tables, new: Tables) -> Iterator[Message]:
    """On the average rank, one rank's slow host shows as the others' waiting."""
    if TRIAGE.name not in base or TRIAGE.name not in new:
        return
    before, after = (
        side[TRIAGE.name].dropna(subset="rank").set_index("rank") for side in (base, new)
    )
    grown = (after["free_us"] - before["free_us"]).dropna()
    if len(grown) > 1:
        rank = grown.nlargest(1).index.item()
        excess_us = grown[rank] - grown.drop(rank).median()
        if excess_us >= thresholds("history")["diff"]["late_rank_share"] * before["step_us"].max():
            yield Message(
                "diff.note.late_rank", {"rank": int(rank), "ms": float(grown[rank]) / 1000}
            )


def serving_blockers(
    serving: list[AtEqualSize], main_phases: list[str | None]
) -> Iterator[Message]:
    """`main_phases` are those that the two runs' step times are taken from."""
    before, after = main_phases
    if before in SERVING_PHASES and after in SERVING_PHASES:
        if before != after:
            yield Message("diff.warning.other_phase", {"base": before, "new": after})
        elif after not in (each.phase for each in serving):
            yield Message("diff.warning.other_sizes", {"phase": after})
