"""Group captures into runs. No file records a run, so it is inferred; nothing here reads a file."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from statistics import mode

from ascend_assets.captures import file_names
from ascend_assets.captures.capture import Capture, Run
from ascend_assets.captures.grouping import duplicates
from ascend_assets.captures.grouping.candidate_run import CandidateRun, repeat_a_rank
from ascend_assets.captures.grouping.job_layout import (
    JobLocation,
    Layout,
    job_location_of,
    unpacked_path,
)
from ascend_assets.captures.grouping.merging import AMBIGUOUS, form_runs, separation_notes
from ascend_assets.core.errors import UsageError
from ascend_assets.core.messages import Problem
from ascend_assets.core.resources import thresholds
from ascend_assets.core.safe_names import short_hash, slug

Scope = tuple[str | None, str | None, bool]
"""The job, the run that the layout names, and whether these are edited copies of other captures."""
_CAPTURE_SUFFIX = re.compile(r"_ascend_(pt|ms)$")


def group_runs(
    captures: Iterable[Capture],
    *,
    root_name: str,
    layout: Layout | None = None,
    clock_slack_seconds: float | None = None,
    existing: Mapping[str, Collection[str]] | None = None,
    across_jobs: bool = False,
) -> tuple[Run, ...]:
    """The runs of one root's captures, by job and then by time.

    `existing` maps the name of each known run to its members' names. They stay together under that
    name; a new capture may join one such run, and never merges two.
    With `across_jobs`, the first folders below the root may also be the hosts of a single job.
    A skipped capture joins no run, and is an error of each run whose captures it may hide.
    """
    slack_ns = clock_slack_ns(clock_slack_seconds)
    existing = existing or {}
    captures = sorted(captures, key=lambda capture: capture.name)
    skipped = [capture for capture in captures if capture.skipped]
    captures = duplicates.with_loose_copies_identified([c for c in captures if not c.skipped])
    places = {capture.name: job_location_of(capture, root_name, layout) for capture in captures}
    candidates: list[CandidateRun] = []
    notes: dict[str, Problem] = {}
    for (_, label, _), initial in _initial_candidates(
        captures, places, across_jobs and layout is None
    ).items():
        formed = form_runs(initial, slack_ns, labelled=label is not None)
        notes |= separation_notes(formed, slack_ns)
        candidates += formed

    def job_of(candidate: CandidateRun) -> str:
        jobs = {places[capture.name].job for capture in candidate.captures}
        return root_name if len(jobs) > 1 and across_jobs else min(jobs)

    names = _with_existing_names(candidates, existing, places)
    used = {name.lower() for name in existing}
    runs = []
    for candidate in sorted(names, key=lambda c: (job_of(c), c.time or (), _first_name(c))):
        job, label = job_of(candidate), places[_first_name(candidate)].run
        name = names[candidate] or unique_name(
            _run_name(job, label, candidate), candidate.captures, used
        )
        problems = tuple(notes[c.name] for c in candidate.captures if c.name in notes)
        runs.append(Run(job, name, _members(candidate), problems[:1]))
    runs = duplicates.with_rank_conflicts_reported(runs)
    return tuple(with_skips_reported(run, skipped) for run in runs)


def misgrouped(known_runs: Iterable[Run], regrouped: Iterable[Run]) -> set[str]:
    """The known runs that are wrong, going by the runs that their captures form when `regrouped`.

    Captures arrive one by one, and only a later one may show that two jobs share a folder, or
    settle which of them an earlier one belongs to.
    """
    run_of = {capture.name: run for run in regrouped for capture in run.captures}
    wrong = set()
    pieces = defaultdict(list)
    for run in known_runs:
        now = {run_of[c.name].name: run_of[c.name] for c in run.captures if c.name in run_of}
        if len(now) > 1:
            wrong.add(run.name)
        for name, whole in now.items():
            was_unsure = any(found.check == AMBIGUOUS for found in run.problems)
            if was_unsure or all(capture.info.collective_ends for capture in whole.captures):
                pieces[name].append(run.name)
    # Of the pieces of one run, the first keeps its name.
    return wrong.union(*(names[1:] for names in pieces.values()))


def clock_slack_ns(seconds: float | None) -> float:
    seconds = thresholds("discovery")["clock_slack_seconds"] if seconds is None else seconds
    if not seconds >= 0:
        raise UsageError("discovery.bad_slack", value=seconds)
    return seconds * 1e9


def _initial_candidates(
    captures: Sequence[Capture], places: Mapping[str, JobLocation], across_jobs: bool
) -> dict[Scope, list[CandidateRun]]:
    """One candidate for each capture and its copies, among those that it may form a run with."""
    singles = [
        CandidateRun.of(_placed(c, places[c.name]), places[c.name].folders) for c in captures
    ]
    # Ranks that complete each other are one job's. Without ranks, folder names must say so.
    hosts = {c.folders[:1] for c in singles if c.ranked or _lies_in_machine_folder(c)}
    initial = defaultdict(list)
    for candidate, is_edited in duplicates.with_copies_joined(singles):
        place = places[candidate.captures[0].name]
        job = None if across_jobs and place.folders[:1] in hosts else place.job
        initial[job, place.run, is_edited].append(candidate)
    return initial


def _with_existing_names(
    candidates: Sequence[CandidateRun],
    existing: Mapping[str, Collection[str]],
    places: Mapping[str, JobLocation],
) -> dict[CandidateRun, str | None]:
    """The existing runs with the new captures that join them, and the new runs without a name."""

    def candidate_of(captures: Iterable[Capture]) -> CandidateRun:
        return CandidateRun.joined([CandidateRun.of(c, places[c.name].folders) for c in captures])

    run_of = {member: name for name, members in existing.items() for member in members}
    members = defaultdict(list)
    for capture in (c for candidate in candidates for c in candidate.captures if c.name in run_of):
        members[run_of[capture.name]].append(capture)
    runs: dict[CandidateRun, str | None] = {}
    for candidate in candidates:
        new = [capture for capture in candidate.captures if capture.name not in run_of]
        peers = {capture.name for capture in candidate.captures if capture.name in run_of}
        if not peers:
            runs[candidate] = None
        elif new:
            name = mode(sorted(run_of[peer] for peer in peers))
            others = [capture for capture in members[name] if capture.name not in peers]
            if others and repeat_a_rank([candidate_of(new), candidate_of(others)]):
                runs[candidate_of(new)] = None
            else:
                members[name] += new
    return runs | {candidate_of(captures): name for name, captures in members.items()}


def unique_name(plain: str, captures: Iterable[Capture], taken: set[str]) -> str:
    """Add a hash if `plain` is taken. `taken` is in lower case, as some disks ignore case."""
    name, first, attempts = plain, min(capture.name for capture in captures), count()
    while name.lower() in taken:
        name = f"{plain}-{short_hash(f'{first} {next(attempts)}', 3)}"
    taken.add(name.lower())
    return name


def _run_name(job: str, label: str | None, candidate: CandidateRun) -> str:
    """`<job>-<folder or label>-<start in UTC>`, without parts that are absent or repeat."""
    folder = label or "-".join(f for f in candidate.folders if file_names.undated(f) != job != f)
    if not (folder or candidate.time) and len(candidate.captures) == 1:
        folder = _CAPTURE_SUFFIX.sub("", _first_name(candidate).rpartition("/")[2])
    stamp = ""
    if candidate.time:
        stamp = f"{datetime.fromtimestamp(candidate.time[0] // 10**9, UTC):%Y%m%d-%H%M%S}"
    named = [(job, 40), *([(folder, 30)] if folder and folder != job else [])]
    day = stamp[:8] or None
    parts = [slug(text, longest) for text, longest in named if re.sub("[-_.]", "", text) != day]
    return "-".join(filter(None, [*parts, stamp]))


def _first_name(candidate: CandidateRun) -> str:
    return min(capture.name for capture in candidate.captures)


def _placed(capture: Capture, place: JobLocation) -> Capture:
    """A layout's host beats the metadata's, which is often a container's id. Its rank does not.

    Without a layout, a folder such as `node3` names the host of a capture that has no rank or host.
    """
    info, host = capture.info, place.host
    if host is None and info.host is None and info.rank is None:
        host = next(filter(file_names.is_host_folder, reversed(place.folders)), None)
    if host is None and place.rank is None:
        return capture
    rank = place.rank if info.rank is None else info.rank
    return replace(capture, info=replace(info, host=host or info.host, rank=rank))


def _lies_in_machine_folder(candidate: CandidateRun) -> bool:
    if not candidate.folders:
        return True
    top = candidate.folders[0]
    return top in candidate.hosts or file_names.is_machine_folder(top)


def _members(candidate: CandidateRun) -> tuple[Capture, ...]:
    def order(capture: Capture) -> tuple[object, ...]:
        info = capture.info
        place = (info.host or "", info.devices) if info.rank is None else ()
        return info.rank is None, info.rank, place, bool(capture.copy_of), capture.name

    marked = duplicates.with_copies_marked(candidate.captures)
    marked = duplicates.with_similar_captures_reported(marked)
    return tuple(sorted(duplicates.without_false_rank_zero(marked), key=order))


def with_skips_reported(run: Run, skipped: Sequence[Capture]) -> Run:
    """Add the error of each skipped place that may hold part of this run."""
    errors = list(run.problems)
    members = [unpacked_path(capture) for capture in run.captures] if skipped else []
    for place in skipped:
        if place.problems[0] not in errors and _concerns(unpacked_path(place), run, members):
            errors.append(place.problems[0])
    return replace(run, problems=tuple(errors))


def _concerns(place: list[str], run: Run, members: list[list[str]]) -> bool:
    if any(member[: len(place)] == place for member in members):
        return False  # Its captures were read earlier, or lie unpacked beside it.
    if any(place[: len(member)] == member for member in members):
        return True
    ranks = {capture.info.rank for capture in run.captures}
    world_size = max(capture.info.world_size or 0 for capture in run.captures)
    if 0 < world_size <= len(ranks):
        return False
    hosts = {capture.info.host for capture in run.captures}
    for depth, name in enumerate(place):
        folders = {member[depth] for member in members if len(member) > depth + 1}
        captures = {member[depth] for member in members if len(member) == depth + 1}
        is_host_level = len(folders) > 1 or not hosts.isdisjoint(folders)
        # Where a run of several ranks lacks some, `atlas2` beside its `atlas1` is a host too.
        is_sibling = 1 < len(ranks) < world_size and _unnumbered(name) in map(_unnumbered, folders)
        if _is_peer(name, captures):
            return True
        if name in folders or file_names.is_machine_folder(name):
            continue
        if file_names.is_date(name) or not (is_host_level or is_sibling):
            return False
    return True


def _is_peer(name: str, captures: set[str]) -> bool:
    """Whether it is named as another rank's capture of the same day would be."""
    is_capture = file_names.producer_of_folder(name) or file_names.rank_in(name) is not None
    days = {file_names.stamp_in(capture)[:8] for capture in captures}
    return bool(is_capture) and file_names.stamp_in(name)[:8] in days


def _unnumbered(name: str) -> str:
    return re.sub(r"\d+", "", name)
