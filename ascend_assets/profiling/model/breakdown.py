"""The `phases`, `layers`, `components` and `serving` tables. Each adds up to a rank's mean step."""

import numpy as np
import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.digest.digest import INNER_STEPS, Digest
from ascend_assets.profiling.digest.kinds import kernels_per_step
from ascend_assets.profiling.model.tables import COMPONENT_NAMES, PHASE_NAMES
from ascend_assets.profiling.row_groups import Groups, find_rows
from ascend_assets.profiling.steps.steps import comparable_steps, step_positions, whole_steps
from ascend_assets.profiling.steps.tables import STEP_PARTS
from ascend_assets.profiling.structure.labels import (
    SERVING_PHASES,
    Component,
    Phase,
    component_of_type,
)

_KEY = ["rank", "step"]
_LAYER_TIMES = ("kernel_us", "wall_us")
_PHASES = pd.array(PHASE_NAMES, "str")
# Tables list phases and components in the order of their names, not of their stored numbers.
_PHASE_ORDER = np.array(
    [PHASE_NAMES.index(each.label) if each < Phase.TRAIN else -1 for each in Phase]
)
_COMPONENT_ORDER = np.array([COMPONENT_NAMES.index(each.label) for each in Component])


def phase_table(digest: Digest, steps: pd.DataFrame) -> pd.DataFrame:
    """In inference, each phase is a step of its own. In training, they add up to one."""
    if not steps["phase"].notna().any():
        return pd.DataFrame()
    chosen = comparable_steps(steps).dropna(subset="phase")
    alike = Groups(chosen["rank"], chosen["phase"])
    rows, at = _in_steps(pd.concat([digest.component_times, digest.phase_times]), chosen)
    in_step = Groups(at, rows["phase"])
    kernel_us, fused_us, computing_us, exposed_us, free_us = (
        in_step.sum(rows[name]) for name in ("kernel_us", "fused_us", *STEP_PARTS)
    )
    at, phase = at[in_step.first], _PHASE_ORDER[rows["phase"].to_numpy()[in_step.first]]
    waiting_us = _waiting_us(fused_us, at, chosen)
    times = {
        "kernel_us": np.nan_to_num(kernel_us) - waiting_us,
        "computing_us": np.maximum(computing_us - waiting_us, 0),
        "exposed_communication_us": exposed_us + waiting_us,
        "free_us": free_us,
    }
    rank, step_count = chosen["rank"].to_numpy()[at], alike.sizes[alike.number[at]]
    by_phase = Groups(rank, phase)
    times = {name: by_phase.sum(each / step_count) for name, each in times.items()}
    found = pd.DataFrame(
        {
            "rank": rank[by_phase.first],
            "phase": _PHASES[phase[by_phase.first]],
            **times,
            "kernel_us": np.maximum(times["kernel_us"], 0),
            "wall_us": sum(times[part] for part in STEP_PARTS),
            "steps": by_phase.max(step_count),
            "in_mean": by_phase.max(chosen["in_mean"].to_numpy(bool)[at]) > 0,
        }
    )
    found["free_share"] = np.clip((found["free_us"] / found["wall_us"]).to_numpy(), 0, 1)
    return found[(found["wall_us"] > 0) | (found["kernel_us"] > 0)]


def _in_steps(rows: pd.DataFrame, chosen: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows of the `chosen` steps, and the position of each one's step."""
    at = step_positions(rows, chosen)
    return rows[at >= 0], at[at >= 0]


def _waiting_us(fused_us: np.ndarray, at: np.ndarray, chosen: pd.DataFrame) -> np.ndarray:
    """Each row's part of the time that its step, `at` in `chosen`, waits inside fused kernels."""
    by_step = Groups(at)
    of_step_us = by_step.sum(fused_us)[by_step.number]
    share = np.divide(fused_us, of_step_us, out=np.zeros(len(at)), where=of_step_us > 0)
    return np.asarray(np.nan_to_num(share * chosen["fused_waiting_us"].to_numpy()[at]))


def component_table(digest: Digest, steps: pd.DataFrame) -> pd.DataFrame:
    """Without the order of the kernels, only their types tell, and matmuls count as `other`."""
    chosen, complete = whole_steps(steps), digest.complete
    (rows, at), by_rank = _in_steps(digest.component_times, chosen), Groups(chosen["rank"])
    kernel_us = rows["kernel_us"] - _waiting_us(rows["fused_us"].to_numpy(), at, chosen)
    rows = rows.assign(time=kernel_us / by_rank.sizes[by_rank.number[at]])

    if unordered := {*complete.totals["rank"].unique()} - {*rows["rank"].unique()}:
        kernels = kernels_per_step(complete, chosen)
        kernels = kernels[kernels["rank"].isin(unordered)]
        codes, types = pd.factorize(digest.kinds["op_type"])
        by_type = np.array([*map(component_of_type, types), Component.OTHER], np.int64)
        kernels = kernels.assign(
            component=by_type[codes[kernels["kind"]]], time=kernels["total_us"], phase=0
        )
        rows = pd.concat([rows, kernels], ignore_index=True)
    if not rows["component"].any():
        return pd.DataFrame()

    rank, time, phase = (rows[name].to_numpy() for name in ("rank", "time", "phase"))
    component = _COMPONENT_ORDER[rows["component"]]
    groups = Groups(rank, component)
    times = {
        "per_step_us": time,
        "forward_us": np.where(phase == Phase.FORWARD, time, np.nan),
        "backward_us": np.where(phase == Phase.BACKWARD, time, np.nan),
    }
    found = pd.DataFrame(
        {
            "rank": rank[groups.first],
            "component": pd.array(COMPONENT_NAMES, "str")[component[groups.first]],
            **{name: np.maximum(groups.sum(each), 0) for name, each in times.items()},
        }
    )
    by_rank = Groups(found["rank"])
    found["share"] = found["per_step_us"] / by_rank.sum(found["per_step_us"])[by_rank.number]
    return found[found["per_step_us"] > 0]


def layer_table(digest: Digest, steps: pd.DataFrame, phases: pd.DataFrame) -> pd.DataFrame:
    """`excess_us` is set for a layer that takes clearly longer than its equals."""
    rows = digest.layer_times
    if rows.empty:
        return pd.DataFrame()
    chosen = comparable_steps(steps)
    rows = rows[(step_positions(rows, chosen) >= 0) | (rows["step"] == INNER_STEPS)]
    phase = _PHASE_ORDER[rows["phase"]]
    groups = Groups(rows["rank"], phase, rows["layer"])
    step_count = groups.sum(rows["steps"])
    found = pd.DataFrame(
        {
            **{name: rows[name].to_numpy()[groups.first] for name in ("rank", "layer")},
            **{name: groups.sum(rows[name]) / step_count for name in (*_LAYER_TIMES, "fused_us")},
            "phase": _PHASES[phase[groups.first]],
            "feed_forward": pd.array(["mlp", "moe"], "str")[(groups.max(rows["moe_us"]) > 0) * 1],
        }
    )
    found["excess_us"] = _excess(found)
    if steps["fused_waiting_us"].any():
        found["kernel_us"] -= _layer_waiting_us(found, chosen)
    found = pd.concat([found, _outside_layers(found, phases)], ignore_index=True)
    order = pd.Index(PHASE_NAMES).get_indexer(pd.Index(found["phase"]))
    return found.take(np.lexsort((order, found["rank"])))


def _layer_waiting_us(layers: pd.DataFrame, chosen: pd.DataFrame) -> "pd.Series[float]":
    """Each layer's part of the time that its step waits inside fused kernels."""
    keys = ["rank", "phase"]
    # A server's phases are steps of their own. The phases of training share one.
    steps, layers = (
        rows.assign(phase=rows["phase"].where(rows["phase"].isin(SERVING_PHASES), ""))
        for rows in (chosen, layers)
    )
    of_step = layers.join(steps.groupby(keys)["fused_waiting_us"].mean(), on=keys)
    share = layers["fused_us"] / layers.groupby(keys)["fused_us"].transform("sum")
    return (of_step["fused_waiting_us"] * share).fillna(0).clip(upper=layers["fused_us"])


def _outside_layers(layers: pd.DataFrame, phases: pd.DataFrame) -> pd.DataFrame:
    """What is left of each phase, on the ranks that have layers."""
    rank, inside = phases["rank"].to_numpy("int64"), Groups(layers["rank"], layers["phase"])
    keys = [layers[name].to_numpy()[inside.first] for name in ("rank", "phase")]
    at = find_rows([rank, phases["phase"]], keys)
    rest = {
        name: np.maximum(phases[name].to_numpy() - np.append(inside.sum(layers[name]), 0)[at], 0)
        for name in _LAYER_TIMES
    }
    return pd.DataFrame({"rank": rank, "phase": phases["phase"], **rest})[np.isin(rank, keys[0])]


def _excess(layers: pd.DataFrame) -> np.ndarray:
    """Fused kernels are left out: the first layer's would hold the wait for a late rank."""
    limits = thresholds("model")["layers"]
    equals = Groups(layers["rank"], layers["phase"], layers["feed_forward"])
    time = (layers["kernel_us"] - layers["fused_us"]).to_numpy()
    usual = equals.median(time)[equals.number]
    unusual = equals.sum(np.abs(time - usual) > limits["unusual_share"] * usual)
    is_rare = unusual <= np.maximum(limits["most_unusual_share"] * equals.sizes, 1)
    stands_out = (is_rare & (equals.sizes >= limits["least_equals"]))[equals.number]
    is_slow = time > (1 + limits["unusual_share"]) * usual
    return np.where(is_slow & stands_out, time - usual, np.nan)


def serving_table(digest: Digest, steps: pd.DataFrame) -> pd.DataFrame:
    """The steps of all ranks, by phase and tokens."""
    if not steps["phase"].isin(SERVING_PHASES).any():
        return pd.DataFrame()
    chosen = comparable_steps(steps)
    chosen = chosen[chosen["phase"].isin(SERVING_PHASES) & (chosen["step_us"] > 0)]
    gaps = digest.phase_times.groupby(_KEY)["gap_us"].sum()
    drafts = digest.timeline.set_index(_KEY)["drafts"]
    groups = (
        chosen.join(gaps, on=_KEY).join(drafts, on=_KEY).groupby(["phase", "tokens"], dropna=False)
    )
    times = groups["step_us"]
    found = pd.DataFrame(
        {
            "steps": times.size(),
            "median_us": times.median(),
            "p99_us": times.quantile(0.99),
            "mean_us": times.mean(),
            "spread_us": times.std(),
            "gap_us": groups["gap_us"].median(),
            "drafts": groups["drafts"].max(),
        }
    ).reset_index()
    tokens = found["tokens"].astype(float)
    # A step verifies the draft tokens too, and the capture does not show how many were accepted.
    batch_size = np.ceil(tokens / (1 + found["drafts"])).where(found["phase"] == "decode")
    return found.assign(
        batch_size=batch_size,
        tokens_per_second=batch_size.fillna(tokens) / found["median_us"] * 1e6,
    )
