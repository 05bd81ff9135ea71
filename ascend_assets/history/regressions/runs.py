"""The `runs` table: every stored run in collection order, and which are comparable and complete."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import tzinfo
from itertools import groupby
from typing import Any

import pandas as pd

from ascend_assets.captures.capture import STATES
from ascend_assets.core.options import JobOptions
from ascend_assets.core.ranges import parse_ranges
from ascend_assets.core.resources import Language, text, thresholds, using_thresholds
from ascend_assets.history.regressions.setups import COMPARABLE_IN, setting_changes

# With these errors whole ranks are absent, and what was read of the others is intact.
_ABSENT_RANKS = ("missing_ranks", "no_kernel_table", *STATES)
# Teams leave these ranks out on purpose: they profile, or export, only some.
LEFT_OUT = ("missing_ranks", "raw")

Row = dict[Any, Any]
_CLOCK_ERROR = pd.Timedelta(days=1)
_NOON = pd.Timedelta(hours=12)
HOURS_A_DAY = 24


def run_table(
    stored: pd.DataFrame,
    overview: pd.DataFrame,
    health: pd.DataFrame,
    run_metrics: pd.DataFrame,
    throughput: pd.DataFrame,
    accepted: Collection[str],
    lang: Language,
    job_options: JobOptions,
) -> pd.DataFrame:
    """`stored` has `job`, `run`, `path`, `first_seen_at`, `written_at` and `arriving_until`, and
    can have `labels` and `commit`.

    `arriving_until` is set while more of a run's ranks may still arrive.
    """
    errors = health[health["severity"] == "error"]
    runs = _in_order(stored.merge(overview.drop(columns="job"), on="run"))
    runs = runs.join(throughput.drop(columns="job").set_index("run"), on="run")

    def has_error(*, other_than: Collection[str] = ()) -> "pd.Series[bool]":
        return runs["run"].isin(errors.loc[~errors["check"].isin(other_than), "run"])

    runs = runs.assign(
        basis=runs["run"].map(run_metrics.groupby("run")["basis"].first()),
        accepted=runs["run"].isin(accepted),
        first_error=runs["run"].map(errors.groupby("run")["message"].first()).astype("str"),
    )
    usable = runs.assign(has_errors=has_error())[runs["basis"].notna()]
    runs = runs.join(_rank_counts(usable, job_options))
    runs["setup"] = _setups(runs[runs["basis"].notna()])
    usual = runs["has_usual_ranks"].fillna(False).astype(bool)
    lost_rows = has_error(other_than=_ABSENT_RANKS)
    runs["sound"] = usual & ~lost_rows
    complete = usual & ~has_error(other_than=LEFT_OUT)
    loss = pd.Series("ranks", runs.index).mask(complete).mask(lost_rows, "rows")
    runs["loss"] = loss.mask(runs["basis"].isna(), "everything")

    # Only history knows which ranks a job usually has, so it can correct a run's own trust.
    unnoticed = (runs["loss"] == "ranks") & runs["first_error"].isna()
    runs["trust"] = runs["trust"].mask(unnoticed, "unhealthy")
    runs["trust"] = runs["trust"].mask(complete & (runs["trust"] == "unhealthy"), "warnings")
    runs["first_error"] = runs["first_error"].mask(unnoticed, text("history.fewer_ranks", lang))

    is_last = ~runs["job"].duplicated(keep="last")
    awaits = is_last & ~usual & runs["basis"].notna() & ~lost_rows
    runs["awaits_ranks_until"] = runs["arriving_until"].where(awaits)
    return runs.join(pd.DataFrame(_since_previous(runs, lang), dtype=object))


def _in_order(runs: pd.DataFrame) -> pd.DataFrame:
    """By job and collection time. A run without a credible time is placed by its arrival."""
    times = credible_times(runs)
    places = times.copy()
    for job, untimed in runs[times.isna()].groupby("job"):
        is_timed = times.notna() & (runs["job"] == job)
        timed = list(zip(runs.loc[is_timed, "first_seen_at"], times[is_timed], strict=True))
        arrivals = zip(untimed["first_seen_at"], untimed["written_at"], strict=True)
        found = [_place_among(timed, *each) for each in arrivals]
        places[untimed.index] = pd.Series(found, untimed.index, times.dtype)
    order = ["job", "place", "untimed", "first_seen_at", "run"]
    placed = runs.assign(place=places, untimed=times.isna())
    return placed.sort_values(order, ignore_index=True, na_position="first")


def _place_among(
    timed: Sequence[tuple[pd.Timestamp, pd.Timestamp]], seen: pd.Timestamp, written: pd.Timestamp
) -> pd.Timestamp | None:
    """After the runs seen before it. Among those seen with it, the time of its files decides.

    `timed` has the time at which each other run was first seen, and its collection time.
    """
    earlier = [time for other_seen, time in timed if other_seen < seen]
    so_far = [time for other_seen, time in timed if other_seen <= seen]
    # Some tools reset a file's time. The run may then be last night's, so it goes last.
    if not (so_far and written >= min(so_far)):
        return max(so_far, default=None)
    return min(max([written, *earlier]), max(so_far))


def _rank_counts(usable: pd.DataFrame, job_options: JobOptions) -> pd.DataFrame:
    """Whether each run has the ranks that its job has had, and the job's size at that time.

    Fewer ranks stay a loss until one of those runs is accepted. Many jobs profile only some ranks.
    They lack the same ones every night, which is no loss from the second night on. The setting
    `expected_ranks` replaces these guesses.
    """
    rows = []
    for job, runs in groupby(usable.to_dict("records"), key=lambda run: run["job"]):
        options = job_options(job)
        with using_thresholds(options.thresholds):
            steady_runs = thresholds("history")["nights"]["steady_ranks"]
        usual, size, seen = 0, 0, set()
        steady: set[int] = set()
        for (read, found, recorded, listed), stretch in groupby(runs, key=_rank_figures):
            alike, ranks = list(stretch), parse_ranges(listed) if listed else None
            accepted = any(run["accepted"] for run in alike)
            resized = recorded is not None and recorded != size
            size = recorded or (found if accepted else max(found, size))
            usual = read if accepted else max(read, min(usual, size) if resized else usual)
            steady = set() if accepted or resized else steady
            has_all = read >= usual and (ranks is None or steady <= ranks)
            # Some jobs profile other ranks every night. For those, only the number counts.
            if ranks and has_all and len(alike) >= steady_runs:
                steady = ranks
            for run in alike:
                intended = accepted or not run["has_errors"] or (read, size) in seen
                if expected := options.expected_ranks:
                    usual, intended = len(expected), True
                    has_all = read >= usual and (ranks is None or ranks >= {*expected})
                rows.append((size, usual, has_all and intended))
                seen.add((read, size))
    columns = ["size", "usual_ranks", "has_usual_ranks"]
    return pd.DataFrame(rows, index=usable.index, columns=columns)


def _rank_figures(run: Row) -> tuple[Any, ...]:
    names = "ranks_read", "ranks", "world_size", "rank_list"
    return tuple(None if pd.isna(run[name]) else run[name] for name in names)


def _setups(usable: pd.DataFrame) -> "pd.Series[Any]":
    """Numbered within each job, oldest first."""
    # Some exports do not record these, which is no reason to start a new history.
    optional = ["chip", "parallelism", "phase"]
    usual = usable.groupby("job")[optional].ffill().groupby(usable["job"]).bfill()
    usable = usable.assign(**{name: usual[name] for name in optional}, world_size=usable["size"])
    alike = ["job", "basis", "phase", *COMPARABLE_IN]
    number = usable.groupby(alike, dropna=False, sort=False).ngroup()
    return number - number.groupby(usable["job"]).transform("min")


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


def credible_times(runs: pd.DataFrame) -> "pd.Series[Any]":
    """The collection times, without those that lie after the run's arrival: that clock is wrong."""
    return runs["started_at"].mask(runs["started_at"] > runs["first_seen_at"] + _CLOCK_ERROR)


def days_back(runs: pd.DataFrame, now: pd.Timestamp, days: float) -> pd.Timestamp:
    """From the newest run, so that an old archive has recent runs too."""
    newest: pd.Timestamp = credible_times(runs).max()
    return (now if pd.isna(newest) else newest) - pd.Timedelta(days=days)


def settled_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Those that have kernels, and that no longer wait for more ranks."""
    return runs[runs["setup"].notna() & runs["awaits_ranks_until"].isna()]


def recent_runs(runs: pd.DataFrame, now: pd.Timestamp) -> pd.DataFrame:
    """Those in which a slow card or link still counts."""
    since = days_back(runs, now, thresholds("history")["stragglers"]["days"])
    return runs[(runs["started_at"] >= since) & runs["awaits_ranks_until"].isna()]


def night_starts(times: Iterable[pd.Timestamp]) -> list[pd.Timestamp]:
    """The first of each group of `times` that lie close together."""
    apart = pd.Timedelta(hours=thresholds("history")["nights"]["apart_hours"])
    starts: list[pd.Timestamp] = []
    for time in sorted(times):
        if not starts or time - starts[-1] >= apart:
            starts.append(time)
    return starts


def count_nights(times: "pd.Series[Any]", zone: tzinfo | None) -> int:
    """A night runs from noon to noon in `zone`. Runs just before and after noon are still one."""
    starts = (start.tz_convert(zone).tz_localize(None) for start in night_starts(times))
    return len({(start - _NOON).date() for start in starts})
