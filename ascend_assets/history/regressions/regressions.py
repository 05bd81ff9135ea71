"""The `regressions` table: each figure of a run against its job's earlier runs of one set-up."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ascend_assets.core.options import JobOptions
from ascend_assets.core.resources import thresholds, using_thresholds
from ascend_assets.history.regressions.runs import settled_runs
from ascend_assets.history.tables import STATUSES
from ascend_assets.history.work.expected import has_steady_work, with_expected_work
from ascend_assets.profiling.step_costs.tables import METRICS, PARTS, SERIES

BASELINE, OK, SUSPECT, CONFIRMED, IMPROVED = range(len(STATUSES))
UNJUDGED = NO_RUN = -1


@dataclass(frozen=True)
class Figures:
    """Comparable runs, oldest first. Matrices have a row per run and a column per figure."""

    values: np.ndarray
    """At the same work. NaN where a run does not have the figure."""
    slack_us: np.ndarray
    """How uncertain a value is, because the run did other work."""
    step_us: np.ndarray
    """The run's step in the figure's unit: a change divided by it is a share of the step."""
    least_us: np.ndarray
    """A figure is judged if it, or its baseline, is at least this large."""
    deviations: np.ndarray
    """Per figure: by how many robust standard deviations it must exceed its baseline."""
    is_kernel: np.ndarray
    """Per figure: whether it is an operator or a shape, which can be held against the others."""
    complete: np.ndarray
    """Per run. An incomplete run can only be flagged: it may just lack the slow part."""
    accepted: np.ndarray
    """Per run: a user has made its level the baseline."""


@dataclass(frozen=True)
class Verdicts:
    status: np.ndarray
    """A position in `STATUSES`, or `UNJUDGED`."""
    baseline_us: np.ndarray
    band_us: np.ndarray
    first_run: np.ndarray
    """For a flagged figure, the row in which it was first flagged; else `NO_RUN`."""
    drift_from: np.ndarray
    """For a figure that got slower gradually, the last row at its best level; else `NO_RUN`."""


def detect_regressions(figures: Figures) -> Verdicts:
    """Walk through the runs once. A verdict depends on the runs before it, and on no others."""
    shape = figures.values.shape
    unknown = UNJUDGED, np.nan, np.nan, NO_RUN, NO_RUN
    verdicts = Verdicts(*(np.full(shape, value) for value in unknown))
    baselines = _Baselines(shape[1])
    for run in range(shape[0]):
        _check_run(figures, run, baselines, verdicts)
    return verdicts


class _Baselines:
    """The baseline of each figure, built from the earlier runs."""

    def __init__(self, count: int) -> None:
        self.window = np.full((thresholds("history")["baseline"]["most_runs"], count), np.nan)
        """The values that make the baseline, newest last."""
        self.shifts = self.window.copy()
        """By what factor all kernels were off their baselines in the run of each of those."""
        self.recent = np.full((thresholds("history")["drift"]["recent_runs"], count), np.nan)
        """The last of those values. They are not moved when a drift is found."""
        self.best_us = np.full(count, np.nan)
        """The lowest baseline since the last acceptance. It does not follow a drift."""
        self.best_run = np.full(count, NO_RUN)
        self.last_added_run = np.full(count, NO_RUN)
        self.first_run = np.full(count, NO_RUN)
        self.drift_from = np.full(count, NO_RUN)
        self.confirmed = np.zeros(count, bool)
        self.improved_since = np.full(count, NO_RUN)
        self.improved_runs = np.zeros(count, int)

    def add(self, run: int, columns: np.ndarray, values: np.ndarray, shift: float) -> None:
        self.window[:, columns] = np.vstack([self.window[1:, columns], values])
        self.shifts[:, columns] = np.vstack([self.shifts[1:, columns], np.full(len(values), shift)])
        self.recent[:, columns] = np.vstack([self.recent[1:, columns], values])
        self.last_added_run[columns] = run

    def update_best(self, columns: np.ndarray, baseline: np.ndarray) -> None:
        lower = ~np.isnan(baseline) & ~(self.best_us[columns] < baseline)
        self.best_us[columns[lower]] = baseline[lower]
        self.best_run[columns[lower]] = self.last_added_run[columns[lower]]

    def move(self, column: int, recent: np.ndarray) -> None:
        """Go to the level of `recent` but keep the known noise, so that the next run is checked."""
        for values in (self.window, self.recent):
            values[:, column] += np.nanmedian(recent) - np.nanmedian(values[:, column])
        self.improved_runs[column] = 0


def _check_run(figures: Figures, run: int, baselines: _Baselines, verdicts: Verdicts) -> None:
    rule = thresholds("history")
    present = np.flatnonzero(~np.isnan(figures.values[run]))
    value, complete = figures.values[run, present], figures.complete[run]
    baseline, band = _baseline_and_band(
        baselines.window[:, present], figures.step_us[run, present], figures.deviations[present]
    )
    band += figures.slack_us[run, present]
    was_flagged = baselines.first_run[present] != NO_RUN
    tracked = was_flagged | (np.fmax(value, baseline) >= figures.least_us[run, present])

    baselines.update_best(present, baseline)
    drifted = tracked & ~was_flagged & _has_drifted(baselines, present, value, baseline, band)
    baselines.window[:, present[drifted]] += baselines.best_us[present[drifted]] - baseline[drifted]
    baseline[drifted] = baselines.best_us[present[drifted]]
    baselines.drift_from[present[~was_flagged]] = NO_RUN
    baselines.drift_from[present[drifted]] = baselines.best_run[present[drifted]]

    improved = tracked & complete & (baseline - value > band)
    kernels = np.flatnonzero(figures.is_kernel[present] & (value > 0))
    shift, against_others = _band_among_kernels(
        baselines.window[:, present[kernels]],
        baselines.shifts[:, present[kernels]],
        value[kernels],
        figures.step_us[run, present[kernels]],
    )
    band[kernels] = np.where(
        np.isnan(against_others) | drifted[kernels], band[kernels], against_others
    )
    margin = np.where(baselines.confirmed[present], rule["flag"]["release_share"], 1) * band
    flagged = tracked & (value - baseline > margin)
    status = np.where(np.isnan(baseline), BASELINE, np.where(improved, IMPROVED, OK))
    status[flagged] = np.where(was_flagged, CONFIRMED, SUSPECT)[flagged]

    if figures.accepted[run]:
        for column, width in zip(present[flagged], band[flagged], strict=True):
            since = baselines.first_run[column]
            values = figures.values[run if since == NO_RUN else since : run + 1, column]
            # A slowdown may have grown since it began. The level is that of the accepted run.
            baselines.move(column, values[np.abs(values - values[-1]) <= width / 2])
        status[flagged], baseline[flagged] = BASELINE, np.nan
        flagged = np.zeros_like(flagged)
        baselines.best_us[:] = np.nan
    if complete or figures.accepted[run]:
        baselines.first_run[present[~flagged]] = NO_RUN
        baselines.confirmed[present[~flagged]] = False
        usual = ~flagged & ~improved
        baselines.add(run, present[usual], value[usual], shift)
        _adopt_lasting_improvements(figures, run, baselines, present, improved)
    else:
        tracked &= flagged | ~was_flagged  # It must not pass for a fix.
    baselines.first_run[present[flagged & ~was_flagged]] = run
    baselines.confirmed[present[flagged & was_flagged]] = True

    judged = present[tracked]
    verdicts.status[run, judged] = status[tracked]
    verdicts.baseline_us[run, judged] = baseline[tracked]
    verdicts.band_us[run, judged] = np.where(np.isnan(baseline), np.nan, band)[tracked]
    verdicts.first_run[run, present[flagged]] = baselines.first_run[present[flagged]]
    verdicts.drift_from[run, present[flagged]] = baselines.drift_from[present[flagged]]


def _has_drifted(
    baselines: _Baselines,
    present: np.ndarray,
    value: np.ndarray,
    baseline: np.ndarray,
    band: np.ndarray,
) -> np.ndarray:
    """Whether a figure has left the band around its best level, and not in one jump.

    The best level is a minimum, and so a little low. One noisy run must not be enough.
    """
    rule, best = thresholds("history")["drift"], baselines.best_us[present]
    recent = _median(baselines.recent[:, present])
    lasting = (value - best > band) & (recent - best > rule["band_share"] * band)
    gradual = recent - best > value - recent
    return np.asarray(gradual & (lasting | (value - baseline > band)))


def _adopt_lasting_improvements(
    figures: Figures, run: int, baselines: _Baselines, present: np.ndarray, improved: np.ndarray
) -> None:
    """An improvement that lasts becomes the baseline, so that losing it again is a regression."""
    baselines.improved_since[present[improved & (baselines.improved_runs[present] == 0)]] = run
    baselines.improved_runs[present] = (baselines.improved_runs[present] + 1) * improved
    lasting = baselines.improved_runs >= thresholds("history")["baseline"]["lasting_runs"]
    for column in np.flatnonzero(lasting).tolist():
        since = slice(baselines.improved_since[column], run + 1)
        baselines.move(column, figures.values[since, column][figures.complete[since]])


def _baseline_and_band(
    window: np.ndarray, step_us: np.ndarray, deviations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rule = thresholds("history")
    enough = (~np.isnan(window)).sum(axis=0) >= rule["baseline"]["least_runs"]
    baseline = np.where(enough, np.maximum(_median(window), 0), np.nan)
    flag = rule["flag"]
    least = np.maximum(flag["share"] * baseline, flag["step_share"] * step_us)
    return baseline, np.maximum(least, deviations * _robust_deviation(window))


def _band_among_kernels(
    window: np.ndarray, shifts: np.ndarray, value: np.ndarray, step_us: np.ndarray
) -> tuple[float, np.ndarray]:
    """The factor by which the run's kernels all moved, and each one's band after allowing for it.

    Much of a night's noise is common to all kernels, and they have about the same noise of their
    own. A band is NaN where that does not hold.
    """
    rule, flag = thresholds("history")["among_kernels"], thresholds("history")["flag"]
    unknown = np.full(len(value), np.nan)
    level, count = _median(window / shifts), (~np.isnan(window)).sum(axis=0)
    known = level > 0
    if known.sum() < rule["least_figures"]:
        return 1, unknown
    shift = float(np.median(value[known] / level[known]))
    if abs(shift - 1) > rule["most_shift"]:
        return 1, unknown
    known &= count >= thresholds("history")["baseline"]["least_runs"]
    if known.sum() < rule["least_figures"]:
        return shift, unknown

    own = _robust_deviation(window / shifts) / np.where(known, level, np.nan)
    typical, weight = np.nanmedian(own), rule["pooled_runs"]
    noise = np.sqrt((count * own**2 + weight * typical**2) / (count + weight))
    baseline, tonight = _median(window), level * shift
    limit = np.maximum(
        tonight * (1 + rule["deviations_share"] * flag["deviations"] * noise),
        np.minimum(tonight, baseline) * (1 + flag["share"]),
    )
    least = np.maximum(
        flag["release_share"] * flag["share"] * baseline, flag["step_share"] * step_us
    )
    return shift, np.where(
        own <= rule["most_noise"] * typical, np.maximum(limit - baseline, least), np.nan
    )


def _robust_deviation(window: np.ndarray) -> np.ndarray:
    """The noise, from the changes between neighbours, with outliers clipped.

    Deviations from the median would grow with a slow drift, and so hide it for ever.
    """
    changes = np.abs(np.diff(window, axis=0))
    clip = thresholds("history")["baseline"]["clip_factor"] * _median(changes)
    count = np.maximum((~np.isnan(changes)).sum(axis=0), 1)
    return np.asarray(np.sqrt(np.nansum(np.minimum(changes, clip) ** 2, axis=0) / count / 2))


def _median(window: np.ndarray) -> np.ndarray:
    """Of each column's known values. On so few, `np.nanmedian` takes ten times as long."""
    ordered, count = np.sort(window, axis=0), (~np.isnan(window)).sum(axis=0)
    columns = np.arange(window.shape[1])
    return np.asarray((ordered[(count - 1) // 2, columns] + ordered[count // 2, columns]) / 2)


def regression_table(
    runs: pd.DataFrame, run_metrics: pd.DataFrame, work_costs: pd.DataFrame, job_options: JobOptions
) -> pd.DataFrame:
    """`runs` is in collection order. The order of `run_metrics` does not matter."""
    runs = settled_runs(runs).reset_index(drop=True)
    metrics, costs = (_with_rows(each, runs) for each in (run_metrics, work_costs))
    if metrics.empty:
        return pd.DataFrame()
    complete, accepted = (runs[name].to_numpy(bool) for name in ("sound", "accepted"))
    group = runs.groupby(["job", "setup"]).ngroup().to_numpy()
    metrics = _at_the_same_work(metrics, costs, group, complete)
    metrics["level"] = metrics["metric"].map({name: at for at, name in enumerate(METRICS)})
    metrics["series"] = metrics.groupby(["level", *SERIES[1:]], dropna=False).ngroup()
    cells = _cells(metrics, runs)
    judged = []
    for at in metrics.groupby(group[cells["row"]]).indices.values():
        own = {name: column[at] for name, column in cells.items()}
        with using_thresholds(job_options(runs["job"].iat[own["row"][0]]).thresholds):
            judged.append(_judged(own, complete, accepted))
    rows = pd.DataFrame({name: np.concatenate([j[name] for j in judged]) for name in judged[0]})
    rows = rows.sort_values(["row", "series"], ignore_index=True)
    names = metrics.drop_duplicates("series").set_index("series")[list(SERIES)]
    return (
        rows.join(runs[["job", "run", "started_at", "setup"]], on="row")
        .join(names, on="series")
        .assign(
            status=pd.Series(STATUSES).take(rows["status"].to_numpy()).array,
            first_run=runs["run"].reindex(rows["first_run"]).array,
            drift_from=runs["run"].reindex(rows["drift_from"]).array,
        )
    )


def _with_rows(table: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """The rows of these runs, with the place of their run as `row`."""
    placed = table.assign(row=pd.Index(runs["run"]).get_indexer(table["run"]))
    return placed[placed["row"] >= 0].reset_index(drop=True)


def _at_the_same_work(
    metrics: pd.DataFrame, costs: pd.DataFrame, group: np.ndarray, complete: np.ndarray
) -> pd.DataFrame:
    """`group` numbers the set-up of each run."""
    costs_of: dict[Any, Any] = costs.groupby(group[costs["row"]]).indices
    parts = []
    for setup, own in metrics.groupby(group[metrics["row"]]):
        work = costs.take(costs_of.get(setup, []))
        parts.append(own if has_steady_work(own, work) else with_expected_work(own, work, complete))
    rows = pd.concat(parts, ignore_index=True)
    # A figure without an offset has nothing to do with work. Otherwise no factor means no verdict.
    plain = rows.get("offset_us", pd.Series(np.nan, rows.index)).isna()
    unchanged = {"offset_us": 0.0, "factor": 1.0, "slack_us": 0.0}
    return rows.assign(**{n: np.where(plain, v, rows.get(n, v)) for n, v in unchanged.items()})


def _cells(metrics: pd.DataFrame, runs: pd.DataFrame) -> dict[str, np.ndarray]:
    """The rows of `metrics` as arrays, with what their runs say about their size."""
    row, value = metrics["row"].to_numpy(), metrics["value_us"].to_numpy()
    metric = metrics["metric"]
    per_call = (metrics["basis"] == "call").to_numpy()
    calls = np.where(per_call, metrics["calls"], 1)

    def of_run(name: str, otherwise: np.ndarray) -> np.ndarray:
        total = np.bincount(row, value * calls * (metric == name).to_numpy(), len(runs))
        return np.where(total > 0, total, otherwise)

    compute_us = of_run("compute", of_run("operator", np.ones(len(runs))))
    least_us = thresholds("history")["tracking"]["least_compute_share"] * compute_us
    return {
        "row": row,
        "series": metrics["series"].to_numpy(),
        "value_us": value,
        **{name: metrics[name].to_numpy() for name in ("offset_us", "factor", "slack_us")},
        "step_us": of_run("step", compute_us)[row] / calls,
        "least_us": least_us[row] / calls * metric.isin(("operator", "shape")).to_numpy(),
        "is_waiting": metric.isin(("exposed_communication", "idle")).to_numpy(),
        "is_kernel": metric.isin(("operator", "shape")).to_numpy(),
        "is_part": metric.isin(PARTS).to_numpy(),
        # An operator that a step did not run took no time. A shape may just not have been kept.
        "absent_is_zero": (metric == "operator").to_numpy() & ~per_call,
    }


def _judged(
    cells: dict[str, np.ndarray], complete: np.ndarray, accepted: np.ndarray
) -> dict[str, np.ndarray]:
    """The verdicts on one set-up's cells. `complete` and `accepted` cover all runs."""
    rows = np.unique(cells["row"])
    series = np.unique(cells["series"][cells["value_us"] >= cells["least_us"]])
    wanted = np.isin(cells["series"], series)
    # How a step splits depends on which ranks were read.
    wanted &= complete[cells["row"]] | ~cells["is_part"]
    row_at = np.searchsorted(rows, cells["row"][wanted])
    series_at = np.searchsorted(series, cells["series"][wanted])

    def matrix(name: str, otherwise: float = np.nan) -> np.ndarray:
        filled = np.full((len(rows), len(series)), otherwise)
        filled[row_at, series_at] = cells[name][wanted]
        return filled

    values, step_us, least_us = matrix("value_us"), matrix("step_us"), matrix("least_us")
    absent = np.isnan(values) & np.isin(series, cells["series"][cells["absent_is_zero"]])
    values[absent & complete[rows, None]] = 0
    step_us, least_us = (
        np.where(absent, np.fmax.reduce(each, axis=1, keepdims=True, initial=0), each)
        for each in (step_us, least_us)
    )
    flag, waiting = thresholds("history")["flag"], cells["series"][cells["is_waiting"]]
    deviations = np.where(np.isin(series, waiting), flag["waiting_deviations"], flag["deviations"])
    offset_us, factor = matrix("offset_us", 0.0), matrix("factor", 1.0)
    slack_us = matrix("slack_us", 0.0)
    is_kernel = np.isin(series, cells["series"][cells["is_kernel"]])
    verdicts = detect_regressions(
        Figures(
            (values - offset_us) / factor,
            slack_us / factor,
            step_us / factor,
            least_us / factor,
            deviations,
            is_kernel,
            complete[rows],
            accepted[rows],
        )
    )
    # An operator whose work has moved to another, or has not come yet, has nothing to show.
    found = np.nonzero((verdicts.status != UNJUDGED) & ((values > 0) | (offset_us >= 0)))
    baseline_us = np.maximum(verdicts.baseline_us * factor + offset_us, 0)[found]
    first, drift = verdicts.first_run[found], verdicts.drift_from[found]
    return {
        "row": rows[found[0]],
        "series": series[found[1]],
        "value_us": values[found],
        "baseline_us": baseline_us,
        "band_us": (verdicts.band_us * factor)[found],
        "work_factor": factor[found],
        "step_share": (values[found] - baseline_us) / step_us[found],
        "status": verdicts.status[found],
        "first_run": np.where(first == NO_RUN, NO_RUN, rows[first]),
        "drift_from": np.where(drift == NO_RUN, NO_RUN, rows[drift]),
    }
