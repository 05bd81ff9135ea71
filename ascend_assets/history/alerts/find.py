"""Finding the alerts: all that is wrong now, or could not be checked."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import pandas as pd

from ascend_assets.core.ranges import parse_ranges, ranges_of, ranges_text
from ascend_assets.core.resources import thresholds
from ascend_assets.core.table import records
from ascend_assets.history.alerts.alert import ALERT_KINDS, Alert, InputProblem
from ascend_assets.history.regressions.recurring import (
    card_npu_hours,
    recent_stragglers,
    unidentified_stragglers,
)
from ascend_assets.history.regressions.runs import (
    HOURS_A_DAY,
    count_nights,
    credible_times,
    days_back,
)
from ascend_assets.history.resources.alerts import with_resource_alerts
from ascend_assets.history.tables import FLAGGED, Tables
from ascend_assets.profiling.step_costs.tables import BASES, PARTS, SERIES
from ascend_assets.render import formats
from ascend_assets.render.data_table import Row
from ascend_assets.store.mutes import Mute

_LOSS_KINDS = {"everything": "unusable_run", "rows": "lost_rows", "ranks": "lost_ranks"}
_OTHER_CAUSES_NAMED = 3
_RANGES_NAMED = 80
_OLD = -1


def find_alerts(
    tables: Tables,
    problems: Sequence[InputProblem],
    now: pd.Timestamp,
    kernel_errors: Sequence[Row],
) -> list[Alert]:
    """In the order of `ALERT_KINDS`, and within one kind in the order of `jobs`.

    `tables` are history's, with `stragglers` and `health`. Dates are in their time zone.
    """
    runs, jobs = tables["runs"], records(tables["jobs"])
    slowdowns = tables["slowdowns"]
    stopped = _stopped_jobs(runs, jobs, now)
    of_runs = [
        *with_resource_alerts(
            [*slowdown_alerts(tables, slowdowns["outcome"].isin(FLAGGED))], tables, now
        ),
        *_broken_runs(runs, tables["health"], now),
        *_unchecked_runs(runs, tables["regressions"]),
        *_slow_cards(tables, now),
    ]
    found = [
        *(replace(alert, is_recent=False) if alert.job in stopped else alert for alert in of_runs),
        *_kernel_errors(runs, kernel_errors, now),
        *_missing_captures(jobs, problems, now),
        *_input_alerts(runs, problems, stopped, now),
    ]
    npus = {job["job"]: job["npus"] for job in jobs}

    def completed(alert: Alert) -> Alert:
        hours = alert.npu_hours
        if ALERT_KINDS[alert.mutable_kind].effect != "lost":
            hours = sum(npus.get(job, 0) for job in alert.jobs) * HOURS_A_DAY or None
        return replace(alert, facts={**alert.facts, "now": now}, npu_hours=hours)

    kinds, place = list(ALERT_KINDS), {job["job"]: at for at, job in enumerate(jobs)}
    found.sort(key=lambda alert: (kinds.index(alert.kind), place.get(alert.job, -1)))
    return list(map(completed, found))


def with_settings(
    alert: Alert, owner_of: Callable[[str], str | None], mutes: Sequence[Mute]
) -> Alert:
    """The alert with its jobs' owners, and with those of the active `mutes` that are about it."""
    about = (
        mute
        for mute in mutes
        if mute.subject in (alert.subject, *alert.jobs)
        and mute.covers("alert", alert.mutable_kind, alert.facts.get("op_type"))
    )
    return replace(alert, owners={job: owner_of(job) for job in alert.jobs}, mutes=tuple(about))


def slowdown_alerts(tables: Tables, wanted: "pd.Series[bool]") -> Iterator[Alert]:
    """One for each leading row of `slowdowns` that is `wanted`, with the rows that it explains."""
    slowdowns, runs = tables["slowdowns"], tables["runs"]
    flagged = tables["regressions"].dropna(subset="first_run")
    leaders = slowdowns[slowdowns["leads"] & wanted]
    jobs = {job["job"]: job for job in records(tables["jobs"])}
    shares = leaders.groupby("job")["step_share"].sum()

    named = leaders[["last_good_run", "first_run", "last_run"]].stack()
    run = {row["run"]: row for row in records(runs[runs["run"].isin(named)])}.get

    for leader in records(leaders):
        members = slowdowns[slowdowns["explained_by"] == leader["explained_by"]]
        shown = flagged.merge(members[["first_run", *SERIES]])
        figure = shown["op_type"].fillna(shown["metric"])
        event_ids = (
            "slowdown " + shown["run"] + " " + figure + (" " + shown["input_shapes"]).fillna("")
        )
        job = jobs[leader["job"]]
        facts = {
            **leader,
            "other_causes": _other_causes(leader, members),
            "npus": job["npus"],
            "good": run(leader["last_good_run"]),
            "first": run(leader["first_run"]),
            "last": run(leader["last_run"]),
        }
        own = shown.merge(pd.DataFrame([leader])[list(SERIES)].astype("str"))
        # A job's open slowdowns divide its loss between them, so that their costs add up to it.
        share = leader["step_share"] / (shares[leader["job"]] or 1)
        yield Alert(
            "suspect" if leader["outcome"] == "suspect" else "regression",
            leader["job"],
            facts,
            frozenset(event_ids),
            revision=_last_jump(own),
            npu_hours=job["lost_npu_hours"] and float(job["lost_npu_hours"] * share),
        )


def _last_jump(flagged: pd.DataFrame) -> str:
    """The last run from which an open slowdown was much worse than before, for two runs or more."""
    rule, least = thresholds("history")["notify"], thresholds("history")["flag"]["share"]
    # A job's own threshold may be lower. Its band then is too.
    least = (flagged["band_us"] / flagged["baseline_us"]).fillna(least).clip(upper=least)
    loss = flagged["step_share"] / (1 - flagged["step_share"].clip(upper=0.99))
    before = loss.shift().rolling(rule["worsened_from_runs"], min_periods=1).median()
    after = pd.concat([loss, loss.shift(-1)], axis=1).min(axis=1, skipna=False)
    worse = (after >= rule["worsened_factor"] * before) & (after - before >= least)
    jumps = flagged.loc[worse & ~worse.shift(fill_value=False), "run"]
    return str(jumps.iloc[-1]) if len(jumps) else ""


def _other_causes(leader: Row, members: pd.DataFrame) -> Sequence[Row]:
    """The largest operators and waiting times that are slow along with the leading figure."""
    waiting = [part for part in PARTS if part not in ("compute", leader["metric"])]
    operators = (members["metric"] == "operator") & (members["op_type"] != leader["op_type"])
    others = members[operators | members["metric"].isin(waiting)]
    others = others[others["last_run"] == leader["last_run"]]
    return records(others.nlargest(_OTHER_CAUSES_NAMED, "step_share"))


def _stopped_jobs(runs: pd.DataFrame, jobs: Sequence[Row], now: pd.Timestamp) -> set[str]:
    """Those whose next run was due long before the newest run of any job."""
    since = days_back(runs, now, thresholds("history")["notify"]["current_days"])
    last_signs = ((job["job"], job["overdue_at"] or job["last_at"]) for job in jobs)
    return {job for job, at in last_signs if at and at < since}


def _broken_runs(runs: pd.DataFrame, health: pd.DataFrame, now: pd.Timestamp) -> Iterator[Alert]:
    """One for each stretch of runs with the same loss, if it holds the last run or a recent one."""
    awaiting = runs["awaits_ranks_until"].notna()
    yield from (Alert("awaiting_ranks", run["job"], run) for run in records(runs[awaiting]))
    runs = runs[~awaiting]
    from_end = runs.groupby("job").cumcount(ascending=False)
    # A run may have been waiting for its ranks at every refresh until the next run came.
    was_last = (from_end == 1) & (runs["first_seen_at"] < runs["first_seen_at"].shift(-1))
    recent = (from_end == 0) | was_last | (credible_times(runs) >= _recent_since(now))
    wanted = runs["job"].isin(runs.loc[runs["loss"].notna() & recent, "job"])
    rows = records(runs.assign(is_last=from_end == 0, recent=recent)[wanted])
    for (job, loss), same in groupby(rows, key=lambda run: (run["job"], run["loss"])):
        stretch = list(same)
        if loss and stretch[-1]["recent"]:
            # The event id of an unusable run is the one that earlier versions stored.
            name = "unusable" if loss == "everything" else f"lost {loss}"
            event_ids = frozenset(f"{name} {run['run']}" for run in stretch)
            damage = list(_damage(stretch[-1], runs, health))
            facts = {**stretch[-1], "count": len(stretch), "damage": damage}
            yield Alert(_LOSS_KINDS[loss], job, facts, event_ids, is_open=stretch[-1]["is_last"])


def _damage(run: Row, runs: pd.DataFrame, health: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
    """Each kind of error with its ranks and its first message. A rank is named once."""
    errors = records(health[(health["run"] == run["run"]) & (health["severity"] == "error")])
    by_check: dict[str, list[Row]] = defaultdict(list)
    named: set[int] = set()
    for error in errors:
        if error["rank"] not in named and error["check"] != "missing_ranks":
            by_check[error["check"]].append(error)
            named |= {error["rank"]} - {None}

    def listed(ranks: Iterable[int]) -> str:
        return ranges_text(ranges_of(ranks), _RANGES_NAMED)

    for check, rows in by_check.items():
        ranks = (row["rank"] for row in rows if row["rank"] is not None)
        yield check, listed(ranks), rows[0]["message"]
    usual = runs.loc[(runs["run"] == run["previous_run"]) & runs["sound"], "rank_list"].dropna()
    absent = set()
    if len(usual) and run["rank_list"]:
        absent = parse_ranges(usual.iloc[0]) - parse_ranges(run["rank_list"]) - named
    if absent:
        yield "missing_ranks", listed(absent), ""
    else:  # The run's own message names the ranks that its world size expects.
        yield from (("", "", row["message"]) for row in errors if row["check"] == "missing_ranks")


def _kernel_errors(runs: pd.DataFrame, pieces: Sequence[Row], now: pd.Timestamp) -> Iterator[Alert]:
    limits = thresholds("history")
    open_since = days_back(runs, now, limits["pages"]["kernel_error_days"])
    news_since = days_back(runs, now, limits["notify"]["current_days"])
    for piece in pieces:
        at = formats.local_time(piece["modified"], now.tzinfo)
        if piece["found"] >= open_since.timestamp():
            facts = {**piece, "modified_at": at, "op_type": piece["kernel"]}
            event_ids = frozenset({f"kernel_error {piece['key']}"})
            yield Alert("kernel_error", piece["job"], facts, event_ids, is_recent=at >= news_since)


def _recent_since(now: pd.Timestamp) -> pd.Timestamp:
    return now - pd.Timedelta(hours=thresholds("history")["notify"]["news_hours"])


def _unchecked_runs(runs: pd.DataFrame, regressions: pd.DataFrame) -> Iterator[Alert]:
    """The jobs that used to be checked, and whose last complete run was only partly checked."""
    wholes = regressions[regressions["metric"].isin(BASES)].set_index("run")
    judged = regressions.loc[regressions["status"] != "baseline", "run"].unique()
    sound = runs[runs["sound"]].join(wholes["value_us"], on="run")
    sound["judged"] = sound["run"].isin(judged) | sound["accepted"]
    last = sound.drop_duplicates("job", keep="last")
    doubtful = last.loc[~last["judged"] | last["value_us"].isna(), "job"]
    for job, own in sound[sound["job"].isin(doubtful)].groupby("job"):
        run, alike = records(own.tail(1))[0], own[own["setup"] == own["setup"].iloc[-1]]
        if not run["judged"] and own["judged"].any():
            first, earlier = records(alike.head(1))[0], records(own[own["judged"]].tail(1))[0]
            facts = {**run, "first": first, "earlier": earlier}
            yield Alert("new_baseline", str(job), facts, frozenset({f"baseline {first['run']}"}))
        elif run["value_us"] is None and alike["value_us"].notna().any():
            since = alike[alike["value_us"].bfill().isna()]
            yield Alert("no_step_time", str(job), run, frozenset("no step " + since["run"]))


def _slow_cards(tables: Tables, now: pd.Timestamp) -> Iterator[Alert]:
    runs, cards = tables["runs"], tables["repeat_stragglers"]
    recent = recent_stragglers(runs, tables["stragglers"], now)
    since = days_back(runs, now, thresholds("history")["notify"]["current_days"])
    for card in records(cards[cards["ongoing"] | (cards["last_at"] >= since)]):
        machine, device = card["host_id"] or card["host"], card["device"]
        own = recent[(recent["machine"] == machine) & (recent["device"] == device)]
        event_ids = "straggler " + own["host"].fillna(machine) + f" {device} " + own["run"]
        # A card that straggles on and off is still one problem, so it stays known in between.
        is_recent = card["ongoing"] and card["last_at"] >= since
        facts = {**card, "sightings": records(own.assign(event_id=event_ids))}
        alert = Alert("slow_card", None, facts, is_open=card["ongoing"], is_recent=is_recent)
        yield alert.for_jobs(set(own["job"]))
    for own in unidentified_stragglers(recent, now):
        sightings, nights = records(own), count_nights(own["started_at"], now.tzinfo)
        facts = {**sightings[-1], "nights": nights, "sightings": sightings}
        ids = frozenset(f"unidentified {facts['device']} " + own["run"])
        yield Alert(
            "unidentified_card", facts["job"], facts, ids, npu_hours=card_npu_hours(sightings)
        )


def _missing_captures(
    jobs: Sequence[Row], problems: Sequence[InputProblem], now: pd.Timestamp
) -> Iterator[Alert]:
    since = now - pd.Timedelta(days=thresholds("history")["notify"]["current_days"])
    for job in (job for job in jobs if job["overdue"]):
        last_at = job["last_at"].timestamp() if job["last_at"] else 0
        # The capture may have come, and another alert says why it was not analysed.
        explained = any(
            problem.job == job["job"] and (problem.kind == "missing_root" or problem.at > last_at)
            for problem in problems
        )
        event_ids = frozenset({f"overdue {job['last_run']}"})
        is_recent = job["overdue_at"] >= since and not explained
        gaps = (now.timestamp() - last_at) / 3600 / job["usual_gap_hours"] if last_at else 1
        facts = {**job, "missed": max(int(gaps), 1)}
        yield Alert("missing_capture", job["job"], facts, event_ids, is_recent=is_recent)


def _input_alerts(
    runs: pd.DataFrame, problems: Sequence[InputProblem], stopped: set[str], now: pd.Timestamp
) -> Iterator[Alert]:
    """A job's problems of one kind are one alert, unless a complete run separates recent ones."""
    sound = runs[runs["sound"] & runs["job"].isin([problem.job for problem in problems])]
    sound = sound[~sound["run"].isin([problem.name for problem in problems])]
    times = {job: credible_times(own).dropna() for job, own in sound.groupby("job")}
    recent_since = _recent_since(now).timestamp()
    last_runs = set(runs.drop_duplicates("job", keep="last")["run"])
    groups: dict[tuple[Any, ...], list[InputProblem]] = defaultdict(list)
    for problem in sorted(problems, key=lambda problem: (problem.at, problem.name)):
        if problem.kind == "missing_root":
            groups[problem.kind, None, problem.root].append(problem)
        elif problem.kind in ("in_progress", "not_analysed"):
            groups[problem.kind, problem.job, None].append(problem)
        elif problem.kind != "damaged_copy" or problem.name in last_runs:
            later = sum(time.timestamp() > problem.at for time in times.get(problem.job or "", ()))
            is_old = (later or problem.job in stopped) and problem.at < recent_since
            groups[problem.kind, problem.job, _OLD if is_old else later].append(problem)
    for (kind, job, stretch), group in groups.items():
        event_ids = frozenset(f"{kind} {each.name}" for each in group)
        jobs = tuple(sorted({each.job for each in group if each.job}))
        facts = {**vars(group[-1]), "count": len(event_ids), "job_names": jobs}
        # An old archive has always been broken. An old run that fails has only just failed.
        yield Alert(kind, job, facts, event_ids, is_recent=stretch != _OLD or kind == "failed_run")
