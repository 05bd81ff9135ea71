"""The `runs` table: every stored run in collection order, and which are comparable and sound."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd

from ascend_assets.analysis.history.setups import COMPARABLE_IN, setting_changes
from ascend_assets.data import Language, text, thresholds
from ascend_assets.model.capture import STATES

# With these errors whole ranks are absent, and what was read of the others is intact.
_ABSENT_RANKS = ("missing_ranks", "no_kernel_table", *STATES)
_USUAL_RANKS_QUANTILE = 0.75

Row = dict[Any, Any]


def run_table(
    stored: pd.DataFrame,
    overview: pd.DataFrame,
    health: pd.DataFrame,
    run_metrics: pd.DataFrame,
    accepted: Collection[str],
    lang: Language,
) -> pd.DataFrame:
    """`stored` has `job`, `run` and `path`. Runs that record no time come first, by key."""
    errors = health[health["severity"] == "error"]
    runs = stored.merge(overview.drop(columns="job"), on="run")
    runs = runs.assign(
        basis=runs["run"].map(run_metrics.groupby("run")["basis"].first()),
        accepted=runs["run"].isin(accepted),
        first_error=runs["run"].map(errors.groupby("run")["message"].first()),
    ).sort_values(["job", "started_at", "run"], ignore_index=True, na_position="first")
    runs["setup"] = _setups(runs)
    lost_rows = runs["run"].isin(errors.loc[~errors["check"].isin(_ABSENT_RANKS), "run"])
    runs["sound"] = _reads_usual_ranks(runs) & ~lost_rows
    # Only history can miss a rank of which the run's own files say nothing.
    unnoticed = ~runs["sound"] & runs["setup"].notna() & runs["first_error"].isna()
    runs["trust"] = runs["trust"].mask(unnoticed, "unhealthy")
    runs["first_error"] = (
        runs["first_error"].astype("str").mask(unnoticed, text("history.fewer_ranks", lang))
    )
    return runs.join(pd.DataFrame(_since_previous(runs, lang), dtype=object))


def _setups(runs: pd.DataFrame) -> "pd.Series[Any]":
    """Numbered within each job, oldest first. A run without kernels has none."""
    usable = runs[runs["basis"].notna()]
    # Some exports do not record these, which is no reason to start a new history.
    usual = usable.groupby("job")[["chip", "parallelism"]].ffill().groupby(usable["job"]).bfill()
    profiler = _profiler_settings(usable)
    usable = usable.assign(
        chip=usual["chip"],
        parallelism=usual["parallelism"],
        level=profiler["level"],
        metrics=profiler["metrics"],
        world_size=list(_world_sizes(usable)),
    )
    keys = ["job", "basis", *COMPARABLE_IN]
    number = usable.groupby(keys, dropna=False, sort=False).ngroup()
    return number - number.groupby(usable["job"]).transform("min")


def _profiler_settings(runs: pd.DataFrame) -> pd.DataFrame:
    """In a job that mostly records them, a run that did not has those of the last that did."""
    recorded = runs["level"].notna()
    by_job = recorded.groupby(runs["job"])
    mostly = 2 * by_job.cumsum() > by_job.cumcount()
    own = runs.index.to_series()
    source = own.where(recorded | ~mostly).groupby(runs["job"]).ffill().astype(int)
    return runs.loc[source, ["level", "metrics"]].set_axis(runs.index)


def _world_sizes(runs: pd.DataFrame) -> Iterator[int]:
    """Where none is recorded, fewer ranks than before are lost ranks, until they are a habit."""
    rule = thresholds("history")["resizing"]
    found = runs["world_size"].fillna(runs["ranks"])
    recent: dict[str, deque[int]] = defaultdict(lambda: deque(maxlen=rule["recent_runs"]))
    sizes: dict[str, int] = {}
    for job, count, recorded in zip(runs["job"], found, runs["world_size"].notna(), strict=True):
        recent[job].append(count)
        is_meant = recorded or recent[job].count(count) >= rule["least_runs"]
        sizes[job] = count if is_meant else max(count, sizes.get(job, 0))
        yield sizes[job]


def _reads_usual_ranks(runs: pd.DataFrame) -> "pd.Series[bool]":
    """Many jobs profile only rank 0. They lack the same ranks every night, and get a history."""
    usable = runs.dropna(subset="setup")
    ranks = usable["ranks_read"].astype(float)
    setups = [usable["job"], usable["setup"]]
    earlier = ranks.groupby(setups).shift().groupby(setups)
    window = earlier.rolling(thresholds("history")["baseline"]["most_runs"], min_periods=1)
    usual = window.quantile(_USUAL_RANKS_QUANTILE, interpolation="higher").droplevel([0, 1])
    usual = usual.reindex(usable.index)
    enough = (ranks >= usual) | (usual.isna() & (usable["trust"] != "unhealthy"))
    return enough.reindex(runs.index, fill_value=False)


def _since_previous(runs: pd.DataFrame, lang: Language) -> Iterator[dict[str, Any]]:
    """For each run, the run to hold it against, and what has changed since."""
    last_sound: dict[tuple[str, int], Row] = {}
    last_usable: dict[str, Row] = {}
    for run in runs.to_dict("records"):
        if pd.isna(run["setup"]):
            yield {}
            continue
        setup = run["job"], run["setup"]
        before = last_sound.get(setup) or last_usable.get(run["job"])
        changes = [change.describe(lang) for change in setting_changes(before or run, run)]
        described = text("history.separator", lang).join(changes)
        yield {"previous_run": before and before["run"], "changes": described or None}
        last_usable[run["job"]] = run
        if run["sound"]:
            last_sound[setup] = run
