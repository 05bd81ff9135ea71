"""Why a step's time changed between two runs, in rows that add up to the change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ascend_assets.core.messages import Message
from ascend_assets.core.resources import thresholds
from ascend_assets.core.table import records
from ascend_assets.history.diff.phases import (
    at_equal_sizes,
    late_rank_notes,
    phase_changes,
    serving_blockers,
)
from ascend_assets.history.diff.same_work import SameWork, at_same_work
from ascend_assets.history.regressions.runs import LEFT_OUT
from ascend_assets.history.regressions.setups import (
    COMPARABLE_IN,
    PROFILER_SETTINGS,
    SettingChange,
    dtype_changes,
    setting_changes,
)
from ascend_assets.history.resources.diff import resource_changes
from ascend_assets.history.tables import DIFF, FLAGGED, KERNEL_CAUSES, Tables
from ascend_assets.profiling.step_costs.tables import PARTS

Verdict = Literal["slower", "faster", "same", "inconclusive"]
_SHAPE = ["op_type", "input_shapes"]
_FIGURES = ["calls", "mean_us", "spread_us", "call_spread_us", "dtypes"]
_PER_STEP = ["calls", "mean_us", "spread_us"]
_STRAGGLERS_NAMED = _TYPES_NAMED = 3
ROUNDING_US = 5e-4
"""Profilers record nanoseconds, so less than this is the rounding of our own arithmetic."""


class Whole(NamedTuple):
    """The step, or one of its parts."""

    mean_us: float
    variance: float
    """The squared standard error of the mean."""
    median_us: float
    """NaN with fewer than three steps, where it is the mean."""


@dataclass(frozen=True)
class Side:
    """One of the two runs."""

    name: str
    overview: Mapping[str, Any]
    """Its row of `overview`."""
    step_costs: pd.DataFrame
    stragglers: pd.DataFrame
    health: pd.DataFrame
    model: Tables = field(default_factory=dict)
    """Its `MODEL_TABLES`."""
    resources: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Its `resource_metrics`."""

    @property
    def has_steps(self) -> bool:
        """Whether it has a whole step with an id."""
        return bool(self.step_costs["basis"].iloc[0] == "step")


@dataclass(frozen=True)
class TimeChange:
    """A time per step in both runs."""

    base_us: float
    new_us: float
    within_noise: bool | None
    noise_us: float | None = None

    @property
    def delta_us(self) -> float:
        return self.new_us - self.base_us

    @property
    def share(self) -> float | None:
        return self.delta_us / self.base_us if self.base_us > 0 else None


@dataclass(frozen=True)
class Comparison:
    base: Side
    new: Side
    verdict: Verdict
    """`inconclusive` if the new run looks no slower, but there are `blockers`."""
    total: TimeChange
    """The step; the summed kernel time if a run has no step times, and then `parts` is empty."""
    parts: dict[str, TimeChange]
    table: pd.DataFrame
    """The `diff` table. Its `delta_us`, like `parts`, adds up to the total's."""
    changes: tuple[SettingChange, ...]
    blockers: tuple[Message, ...]
    """Why the figures cannot show that the new run is no slower."""
    warnings: tuple[Message, ...]
    """The blockers, and what else limits the diff."""
    notes: tuple[Message, ...]
    at_same_work: TimeChange | None
    """The total with the base at the new run's work. None if both did the same work."""
    phases: pd.DataFrame
    """The `diff_phases` table."""
    other_steps: dict[str, TimeChange]
    """In inference, the steps of each phase besides the main one, at the same number of tokens."""

    @property
    def judged(self) -> TimeChange:
        """The change that the verdict and the gate are about."""
        return self.at_same_work or self.total

    @cached_property
    def resources(self) -> pd.DataFrame:
        """The `diff_resources` table."""
        return resource_changes(self.base.resources, self.new.resources, self.total.base_us)


@dataclass(frozen=True)
class Pair:
    """Each run's rows of `step_costs` for the whole step and for one stage."""

    base: pd.DataFrame
    new: pd.DataFrame
    notes: tuple[Message, ...]
    scaled: bool
    """A capture without steps held another amount of work, and its figures were scaled."""


def compare(base: Side, new: Side) -> Comparison:
    """Both runs must have kernels."""
    pair = _paired(base.step_costs, new.step_costs)
    matched = at_same_work(_shapes(pair.base), _shapes(pair.new))
    kernels = _kernel_rows(matched.base, matched.new)
    before, after = _wholes(pair.base), _wholes(pair.new)
    summed = float(kernels["base_us"].sum()) - matched.work_us, float(kernels["new_us"].sum())
    if {"step", *PARTS} <= before.keys() & after.keys():
        noise = {name: _whole_noise(before[name], after[name]) for name in before}
        times = {name: (before[name].mean_us, after[name].mean_us) for name in PARTS}
        step = before["step"].mean_us, after["step"].mean_us
        times["slowest_rank"] = _rest(step, *times.values())
        noise["slowest_rank"] = noise["step"]
        total = _change(*step, noise["step"])
        parts = {name: _change(*times[name], noise[name]) for name in times}
        others = [_other_row(name, name, parts[name]) for name in list(parts)[1:]]
        overlap = _change(*_rest(times["compute"], summed), noise["compute"])
        others.append(_other_row("overlap", "compute", overlap))
        others = [row for row in others if abs(row["base_us"]) + abs(row["new_us"]) > ROUNDING_US]
    else:
        total = _change(*summed, float(np.sqrt((kernels["noise_us"] ** 2).sum(skipna=False))))
        parts, others = {}, []

    others, judged = _with_workload(others, matched, pair, kernels, total)
    rows = pd.concat([kernels, pd.DataFrame(others)], ignore_index=True) if others else kernels
    table = DIFF.frame(rows.sort_values("delta_us", ascending=False, kind="stable"))
    changes = (*setting_changes(base.overview, new.overview), *dtype_changes(table))
    blockers = tuple(_gate_blockers(base, new, pair, changes, kernels, timed=bool(parts)))
    if (covered := 1 - matched.shrunk_share) < thresholds("history")["diff"]["least_common_share"]:
        blockers += (Message("diff.warning.other_work", {"share": covered}),)
    main_phases = [side.overview["phase"] for side in (base, new)]
    serving = at_equal_sizes(base.model, new.model)
    blockers += tuple(serving_blockers(serving, main_phases))
    other_steps = {}
    for each in serving:
        change = _change(each.base_us, each.new_us, each.noise_us)
        if each.phase not in main_phases:
            other_steps[each.phase] = change
        elif judged or not each.same_mix:
            # Steps of the same size were measured, which is better than a model of their work.
            judged = change
    warnings = (*blockers, *_warnings(base, new))
    notes = (*pair.notes, *_notes(base, new), *_work_notes(table), *_phase_notes(other_steps))
    notes += tuple(late_rank_notes(base.model, new.model))
    verdict = _verdict(judged or total, conclusive=not blockers)
    only_work = judged is not None and verdict == "same"
    phases = phase_changes(base.model, new.model, serving, total.base_us, only_work=only_work)
    return Comparison(
        base=base,
        new=new,
        verdict=verdict,
        total=total,
        parts=parts,
        table=table,
        changes=changes,
        blockers=blockers,
        warnings=warnings,
        notes=notes,
        at_same_work=judged,
        phases=phases,
        other_steps=other_steps,
    )


def _phase_notes(other_steps: Mapping[str, TimeChange]) -> Iterator[Message]:
    for phase, change in other_steps.items():
        if change.delta_us > 0 and not change.within_noise:
            yield Message("diff.note.phase_slower", {"phase": phase, "share": change.share or 0})


def _with_workload(
    others: list[dict[str, Any]],
    matched: SameWork,
    pair: Pair,
    kernels: pd.DataFrame,
    total: TimeChange,
) -> tuple[list[dict[str, Any]], TimeChange | None]:
    """`others` with the rows for other work, and the total's change that is left."""
    scaled = matched.base[matched.base["from_work_us"] != 0]
    work_us, rows = matched.work_us, {row["cause"]: dict(row) for row in others}
    if abs(work_us) > ROUNDING_US:
        new_us = float(scaled["mean_us"].sum())
        rows["workload"] = _other_row("workload", "compute", _change(new_us - work_us, new_us, 0))
    waiting = float(pair.base["waiting_us"].max()), float(pair.new["waiting_us"].max())
    if matched.varies and sum(waiting) > 0 and (whole := rows.get("exposed_communication")):
        part, own = whole["part"], (whole["base_us"] - waiting[0], whole["new_us"] - waiting[1])
        variances = (
            (costs["least_spread_us"] ** 2 / costs["whole_steps"]).astype(float).max()
            for costs in (pair.base, pair.new)
        )
        noise_us = float(_noise(*zip(own, variances, strict=True)))
        rows[part] = _other_row(part, part, _change(*own, noise_us))
        rows["waiting"] = _other_row("waiting", part, _change(*waiting, whole["noise_us"]))
        work_us += waiting[1] - waiting[0]
    if abs(work_us) <= ROUNDING_US:
        return list(rows.values()), None
    noises = [*kernels["noise_us"], *(rows[name]["noise_us"] for name in PARTS if name in rows)]
    base_us = total.base_us + work_us
    noise_us = max(
        np.sqrt(np.nansum(np.square(noises))),
        thresholds("history")["diff"]["noise_share"] * base_us,
    )
    return list(rows.values()), _change(base_us, total.new_us, noise_us)


def _work_notes(table: pd.DataFrame) -> Iterator[Message]:
    if (table["cause"] == "workload").any():
        yield Message("diff.note.workload")
    unknown = table[table["cause"] == "work_unknown"].sort_values("new_us", ascending=False)
    if len(types := unknown["op_type"].dropna().unique()):
        yield Message("diff.note.work_unknown", {"types": ", ".join(types[:_TYPES_NAMED])})


def with_nightly_noise(comparison: Comparison, figures: pd.DataFrame) -> Comparison:
    """Nights differ by more than the steps of one run do, and history knows by how much.

    `figures` are the new run's rows of `regressions`. What history flags keeps its own noise.
    """
    rule, table = thresholds("history")["flag"], comparison.table
    least_us = float(rule["step_share"] * comparison.total.base_us)
    per_step = comparison.base.has_steps and comparison.new.has_steps
    known = {(row["metric"], row["op_type"], row["input_shapes"]): row for row in records(figures)}

    def noise(base_us: float, metric: str, op_type: Any = None, shapes: Any = None) -> float:
        own = known.get((metric, op_type, shapes))
        whole = known.get(("operator", op_type, None) if op_type else ("call", None, None))
        if (figure := own or whole) and figure["status"] in (*FLAGGED, "improved"):
            return 0 if own else least_us
        if own and own["band_us"] and per_step:
            return float(own["band_us"])
        return float(max(rule["share"] * abs(base_us), least_us))

    def widened(change: TimeChange, metric: str) -> TimeChange:
        within = abs(change.delta_us) <= noise(change.base_us, metric)
        return replace(change, within_noise=within or change.within_noise)

    def of_row(row: Mapping[str, Any]) -> float:
        if row["cause"] in ("new", "gone", "workload"):
            return 0
        if row["cause"] not in KERNEL_CAUSES:
            return noise(row["base_us"], row["cause"])
        metric = "shape" if row["input_shapes"] else "operator"
        return noise(row["base_us"], metric, row["op_type"], row["input_shapes"])

    nightly = np.array([of_row(row) for row in records(table)], float)
    table = table.assign(
        within_noise=table["within_noise"] | (table["delta_us"].abs() <= nightly),
        noise_us=np.fmax(table["noise_us"], nightly),
    )
    total = widened(comparison.total, "step")
    judged = comparison.at_same_work and widened(comparison.at_same_work, "step")
    return replace(
        comparison,
        total=total,
        at_same_work=judged,
        verdict=_verdict(judged or total, conclusive=not comparison.blockers),
        parts={name: widened(part, name) for name, part in comparison.parts.items()},
        table=table,
    )


def _wholes(costs: pd.DataFrame) -> dict[str, Whole]:
    rows = costs[costs["metric"] != "shape"]
    names = ("metric", "mean_us", "spread_us", "whole_steps", "median_us")
    return {
        metric: Whole(mean, spread**2 / steps, median if steps > 2 else np.nan)
        for metric, mean, spread, steps, median in zip(*(rows[n] for n in names), strict=True)
    }


def _whole_noise(base: Whole, new: Whole) -> float:
    """A wait between steps, as for a data loader, is missing from a capture's last step.

    That scatter is no noise. It shows in one run only, and moves the median more than the mean.
    """
    variances = base.variance, new.variance
    factor = thresholds("history")["diff"]["steadier_factor"]
    mean_change, median_change = new.mean_us - base.mean_us, new.median_us - base.median_us
    if max(variances) > factor**2 * min(variances) and median_change * mean_change > mean_change**2:
        variances = min(variances), min(variances)
    return float(_noise((base.mean_us, variances[0]), (new.mean_us, variances[1])))


def _rest(whole: tuple[float, float], *parts: tuple[float, float]) -> tuple[float, float]:
    return whole[0] - sum(part[0] for part in parts), whole[1] - sum(part[1] for part in parts)


def _noise(base: tuple[Any, Any], new: tuple[Any, Any]) -> Any:
    """The largest change that noise explains; NaN if neither run has a second step.

    A run with one step is taken to scatter as the other run's mean does.
    """
    limits = thresholds("history")["diff"]
    variance = np.where(np.isnan(base[1] + new[1]), 2 * np.fmax(base[1], new[1]), base[1] + new[1])
    return np.maximum(limits["noise_errors"] * np.sqrt(variance), limits["noise_share"] * base[0])


def _change(base_us: float, new_us: float, noise_us: float) -> TimeChange:
    within = None if np.isnan(noise_us) else bool(abs(new_us - base_us) <= noise_us)
    return TimeChange(
        base_us, new_us, abs(new_us - base_us) < ROUNDING_US or within, float(noise_us)
    )


def _other_row(cause: str, part: str, change: TimeChange) -> dict[str, Any]:
    return {"cause": cause, "part": part, **vars(change), "delta_us": change.delta_us}


def _kernel_rows(base: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    sides = [base, new]
    base_steps, new_steps = (int(rows["whole_steps"].iloc[0]) for rows in sides)
    if any(rows["input_shapes"].isna().all() for rows in sides):
        sides = [_by_type(rows) for rows in sides]
    before, after = (
        rows.filter([*_SHAPE, *_FIGURES, "from_work_us", "work_unknown"]).rename(
            columns={name: f"{side}_{name}" for name in _FIGURES}
        )
        for side, rows in zip(("base", "new"), sides, strict=True)
    )
    both = before.merge(after, how="outer", on=_SHAPE)
    work_unknown = both.get("work_unknown", pd.Series(False, both.index)).eq(True).to_numpy()
    base_us, new_us, base_calls, new_calls = (
        np.nan_to_num(both[name].to_numpy(float))
        for name in ("base_mean_us", "new_mean_us", "base_calls", "new_calls")
    )
    delta, shared = new_us - base_us, (base_calls > 0) & (new_calls > 0)
    call_us = np.divide(base_us, base_calls, out=np.zeros(len(both)), where=shared)
    from_calls = np.where(shared, (new_calls - base_calls) * call_us, delta)
    from_speed = delta - from_calls

    def variance(side: str, steps: int) -> np.ndarray:
        # With as many calls as before, steps that differ in their number of calls are no noise.
        of_calls = both[f"{side}_call_spread_us"].to_numpy(float) * new_calls
        of_steps = both[f"{side}_spread_us"].to_numpy(float)
        spread = np.where(np.isclose(base_calls, new_calls), np.fmin(of_calls, of_steps), of_steps)
        return np.asarray(spread**2 / steps)

    noise = _noise((base_us, variance("base", base_steps)), (new_us, variance("new", new_steps)))
    unchanged, by_calls = np.abs(delta) < ROUNDING_US, np.abs(from_calls) > np.abs(from_speed)
    causes = {
        "new": base_calls == 0,
        "gone": new_calls == 0,
        "unchanged": unchanged,
        "more_calls": by_calls & (delta > 0),
        "fewer_calls": by_calls,
        "work_unknown": work_unknown,
        "slower": delta > 0,
    }
    within = pd.array(unchanged | (shared & (np.abs(delta) <= noise)), dtype="boolean")
    within[np.isnan(noise) & shared & ~unchanged] = pd.NA
    figures = {
        "delta_us": delta,
        "cause": np.select(list(causes.values()), list(causes), "faster"),
        "within_noise": within,
        "noise_us": np.where(shared, noise, 0),
        "part": "compute",
        "base_us": base_us,
        "new_us": new_us,
        "base_calls": base_calls,
        "new_calls": new_calls,
        "from_speed_us": from_speed,
        "from_calls_us": from_calls,
        "from_work_us": both.get("from_work_us"),
    }
    return pd.DataFrame({n: both[n] for n in (*_SHAPE, "base_dtypes", "new_dtypes")} | figures)


def _by_type(shapes: pd.DataFrame) -> pd.DataFrame:
    """For when one run has no shapes: all of the other's would look new."""
    by_type = shapes.groupby("op_type", dropna=False, sort=False)
    rows = by_type[list(shapes.filter([*_PER_STEP, "from_work_us"]))].sum(min_count=1).reset_index()
    unknown = pd.Series(index=rows.index, dtype="str")
    return rows.assign(input_shapes=unknown, dtypes=unknown, call_spread_us=np.nan)


def _verdict(total: TimeChange, *, conclusive: bool) -> Verdict:
    if total.delta_us > 0 and not total.within_noise:
        return "slower"
    if not conclusive:
        return "inconclusive"
    return "same" if total.within_noise else "faster"


def _paired(base: pd.DataFrame, new: pd.DataFrame) -> Pair:
    """Which figures to set side by side: the same work, and the same amount of it."""
    notes = []
    if max(base["stage"].nunique(), new["stage"].nunique()) > 1:
        before, after = _most_changed_stages(_shapes(base), _shapes(new))
        base = base[base["stage"].fillna(before) == before]
        new = new[new["stage"].fillna(after) == after]
        key = "diff.note.stage" if before == after else "diff.note.stages"
        notes.append(Message(key, {"base": before, "new": after}))

    # A capture without steps is as long as its author made it, which is no change of speed.
    stepless = [costs["basis"].iloc[0] == "call" for costs in (base, new)]
    ratio = _work_ratio(_shapes(base), _shapes(new)) if any(stepless) else 1
    if ratio != 1:
        if stepless[1]:
            new = _scaled(new, 1 / ratio)
            notes.append(Message("diff.note.new_scaled", {"ratio": ratio}))
        else:
            base = _scaled(base, ratio)
            notes.append(Message("diff.note.base_scaled", {"ratio": 1 / ratio}))
    return Pair(base, new, tuple(notes), scaled=ratio != 1)


def _shapes(costs: pd.DataFrame) -> pd.DataFrame:
    return costs[costs["metric"] == "shape"]


def _most_changed_stages(base: pd.DataFrame, new: pd.DataFrame) -> tuple[int, int]:
    before, after = (rows.groupby("stage")["mean_us"].sum().to_dict() for rows in (base, new))
    if before.keys() == after.keys():
        pairs = [(stage, stage) for stage in before]
    elif len(after) <= len(before):
        pairs = [(other, stage) for stage, other in _nearest_stages(new, base).items()]
    else:
        pairs = list(_nearest_stages(base, new).items())
    first, second = max(pairs, key=lambda pair: abs(after[pair[1]] - before[pair[0]]))
    return int(first), int(second)  # type: ignore[call-overload]


def _nearest_stages(few: pd.DataFrame, many: pd.DataFrame) -> dict[int, int]:
    """For each stage of `few`, the stage of `many` with the nearest operator mix.

    Where no metadata numbers the stages, a missing rank can shift their numbers.
    """
    ours, theirs = (
        rows.groupby(["stage", "op_type"], dropna=False)["calls"].sum().unstack()
        for rows in (few, many)
    )
    ours, theirs = (mix.fillna(0) for mix in ours.align(theirs, axis=1))
    nearest = {}
    for stage, calls in zip(ours.index.tolist(), ours.to_numpy(), strict=True):
        distances = np.abs(theirs.to_numpy() - calls).sum(axis=1)
        closest = theirs.index[distances == distances.min()].tolist()
        nearest[stage] = stage if stage in closest else closest[0]
    return nearest


def _work_ratio(base: pd.DataFrame, new: pd.DataFrame) -> float:
    """How many times as often `new` makes the typical call. Rare operators have little say."""
    before, after = (rows.groupby("op_type")["calls"].sum() for rows in (base, new))
    ratios = (after / before).dropna()
    if ratios.empty:
        return 1.0
    weights = before[ratios.index].to_numpy()
    return float(np.quantile(ratios.to_numpy(), 0.5, weights=weights, method="inverted_cdf"))


def _scaled(costs: pd.DataFrame, factor: float) -> pd.DataFrame:
    return costs.assign(**{name: costs[name] * factor for name in _PER_STEP})


def _gate_blockers(
    base: Side,
    new: Side,
    pair: Pair,
    changes: tuple[SettingChange, ...],
    kernels: pd.DataFrame,
    *,
    timed: bool,
) -> Iterator[Message]:
    """Why the figures cannot show that the new run is no slower. Any of these trips a gate."""
    for change in changes:
        # A setting that one run did not record may well be the same. A filter is always known.
        recorded = change.kind == "filter" or (change.base and change.new)
        if recorded and change.kind in (*COMPARABLE_IN, *PROFILER_SETTINGS):
            values = {"base": change.base or "–", "new": change.new or "–"}
            yield Message(f"diff.unlike.{change.kind}", dict(values))
    yield from _other_ranks(base, new)
    yield from _other_work(kernels)
    if not timed:
        yield Message("diff.warning.no_step_times")
    if pair.scaled or base.has_steps != new.has_steps:
        yield Message("diff.warning.other_length")
    for side in _distinct(base, new):
        errors = side.health[side.health["severity"] == "error"]
        # Ranks left out on purpose are no loss. `_other_ranks` sees that both lack the same.
        for cause in errors.loc[~errors["check"].isin(LEFT_OUT), "message"].head(1):
            yield Message("diff.warning.lost_rows", {"run": side.name, "cause": cause})


def _distinct(base: Side, new: Side) -> tuple[Side, ...]:
    """A run that is compared with itself is warned of once. Two runs can share a name."""
    return (new,) if base.name == new.name and base.health.equals(new.health) else (base, new)


def _other_ranks(base: Side, new: Side) -> Iterator[Message]:
    counts = {"base": int(base.overview["ranks_read"]), "new": int(new.overview["ranks_read"])}
    sizes, lists = ([s.overview[name] for s in (base, new)] for name in ("world_size", "rank_list"))
    if counts["base"] == counts["new"]:
        if all(lists) and lists[0] != lists[1]:
            yield Message("diff.warning.other_ranks", {"base": lists[0], "new": lists[1]})
    elif not all(sizes) or sizes[0] == sizes[1]:
        key = "fewer_ranks" if counts["new"] < counts["base"] else "base_fewer_ranks"
        yield Message(f"diff.warning.{key}", dict(counts))


def _other_work(kernels: pd.DataFrame) -> Iterator[Message]:
    least = thresholds("history")["diff"]["least_common_share"]
    shared = kernels[~kernels["cause"].isin(("new", "gone"))]
    time = min(shared[name].sum() / (kernels[name].sum() or 1) for name in ("base_us", "new_us"))
    # Without shapes, any two models share their operator types. Their numbers of calls differ.
    calls = kernels.groupby("op_type", dropna=False)[["base_calls", "new_calls"]].sum()
    common_calls = calls.min(axis=1).sum() / calls.max(axis=1).sum()
    if time < least:
        yield Message("diff.warning.other_work", {"share": float(time)})
    elif common_calls <= least:
        yield Message("diff.warning.other_calls", {"share": float(common_calls)})


def _warnings(base: Side, new: Side) -> Iterator[Message]:
    """What makes the diff less detailed, and leaves its total right."""
    for side in _distinct(base, new):
        if not side.has_steps:
            yield Message("diff.warning.no_steps", {"run": side.name})
        if side.health["check"].isin(LEFT_OUT).any():
            yield Message("diff.warning.missing_ranks", {"run": side.name})
    if len({bool(side.step_costs["input_shapes"].isna().all()) for side in (base, new)}) > 1:
        yield Message("diff.warning.no_shapes")


def _notes(base: Side, new: Side) -> Iterator[Message]:
    if all(side.step_costs["whole_steps"].max() == 1 for side in (base, new)):
        yield Message("diff.note.one_step")
    # On the average rank a straggler shows as waiting, which would hide the cause.
    for key, side, other in (("straggles", new, base), ("straggled", base, new)):
        known = set(other.stragglers["rank"])
        rows = (row for row in records(side.stragglers) if row["rank"] not in known)
        for row in list(rows)[:_STRAGGLERS_NAMED]:
            yield Message(f"diff.note.{key}", {"rank": row["rank"], "ms": row["excess_us"] / 1000})
            if row["cause"]:
                values = {"rank": row["rank"], "op_type": row["op_type"] or "?"}
                yield Message(f"diff.note.{row['cause']}", values)
