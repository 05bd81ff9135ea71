"""Form runs from recorded identity. Where it does not settle the matter, captures stay apart.

Captures that nothing keeps apart are one run. Otherwise those that took part in the same
collectives are joined, the rest are split by what they record, and each part is settled again.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

from ascend_assets.captures import file_names
from ascend_assets.captures.grouping import identity
from ascend_assets.captures.grouping.candidate_run import (
    CandidateRun,
    Match,
    common_folders,
    components,
    have_rank_conflicts,
    kernels_disagree,
    matches,
    repeat_a_rank,
)
from ascend_assets.captures.grouping.identity import Span, overlap, simultaneous, step_span
from ascend_assets.core.messages import Problem, problem
from ascend_assets.core.resources import thresholds

Parts = list[list[CandidateRun]]
Split = Callable[[Sequence[CandidateRun]], Parts]
"""Sorts candidates by one fact, and leaves out those that do not record it."""
AMBIGUOUS = "ambiguous_run"
_NEIGHBOURS = 32  # So that the work grows with the number of runs, and not with its square.


def _periods(candidates: Iterable[CandidateRun], slack_ns: float) -> Parts:
    """The timed candidates, in sets so far apart that no host's clock explains it."""
    gap_ns = max(slack_ns, thresholds("discovery")["largest_skew_seconds"] * 1e9)
    return _chained(candidates, lambda candidate: candidate.time, lambda one, other: gap_ns)


def form_runs(
    candidates: Sequence[CandidateRun], slack_ns: float, *, labelled: bool
) -> list[CandidateRun]:
    """One candidate for each run. Where a layout has `labelled` the run, clocks do not count."""
    merger = Merger(slack_ns)
    runs = [run for period in _periods(candidates, slack_ns) for run in merger.settle(period)]
    untimed = defaultdict(list)
    for candidate in candidates:
        if candidate.time is None:
            untimed[candidate.folders].append(candidate)
    for folders, here in untimed.items():
        # Without times, the folder decides. A loose table without a rank keeps out of a dated run.
        beside = [run for run in runs if run.time and _has_capture_beside(run, here[0], folders)]
        loose = [c for c in here if not (c.ranked or file_names.producer_of_folder(_own_name(c)))]
        joined, left = merger.offer([c for c in here if c not in loose], beside)
        runs = [run for run in runs if run not in beside] + joined + merger.settle(left + loose)
    return Merger(math.inf).settle(runs) if labelled else runs


@dataclass(frozen=True)
class Merger:
    slack_ns: float

    def settle(self, candidates: Sequence[CandidateRun]) -> list[CandidateRun]:
        if len(candidates) < 2:
            return list(candidates)
        for split in _BINDING_SPLITS:
            if len(parts := split(candidates)) > 1:
                return self._settle_parts(parts, candidates)
        if not _clash(candidates) and len(self._by_slack(candidates)) < 2:
            return [CandidateRun.joined(candidates)]

        # One card's captures are timed by one clock, so for them time is identity.
        is_series = not have_rank_conflicts(candidates) and all(
            None not in c.hosts for c in candidates
        )
        if is_series and repeat_a_rank(candidates):
            for parts in (self._by_slack(candidates), _by_cycle(candidates)):
                if _is_decisive(parts):
                    return self._settle_parts(parts, candidates)
        if len(linked := self._linked(candidates)) < len(candidates):
            return self.settle(linked)
        return self._settle_by_traits(candidates)

    def _settle_by_traits(self, candidates: Sequence[CandidateRun]) -> list[CandidateRun]:
        rivals = have_rank_conflicts(candidates)
        by_time: list[Split] = [self._by_slack] if rivals else [self._by_slack, _by_cycle]
        for split in (*_WORK_SPLITS, *by_time, *_PLACE_SPLITS):
            if _is_decisive(parts := split(candidates)):
                return self._settle_parts(parts, candidates)
        # These may cut a run in pieces, so they are used only to tell jobs apart.
        disagree = not repeat_a_rank(candidates) and kernels_disagree(candidates)
        for split in (_by_folder, _by_shapes) if rivals or disagree else ():
            parts = split(candidates)
            if len(parts) > 1 and (disagree or repeat_a_rank(map(CandidateRun.joined, parts))):
                return self._settle_parts(parts, candidates)
        for split in by_time:
            if len(parts := split(candidates)) > 1:
                return self._settle_parts(parts, candidates)
        return list(candidates)

    def _settle_parts(self, parts: Parts, candidates: Sequence[CandidateRun]) -> list[CandidateRun]:
        """Those of `candidates` that are in no part then join the one run that fits them."""
        runs = [run for part in parts for run in self.settle(part)]
        placed = {candidate for part in parts for candidate in part}
        unknown = [candidate for candidate in candidates if candidate not in placed]
        empty = [candidate for candidate in unknown if not candidate.has_kernels]
        runs, left = self.offer(self.settle([c for c in unknown if c.has_kernels]), runs)
        runs, left = self.offer(empty, runs + left)
        return runs + self.settle(left)

    def offer(
        self, newcomers: Sequence[CandidateRun], runs: Sequence[CandidateRun]
    ) -> tuple[list[CandidateRun], list[CandidateRun]]:
        """The runs with each newcomer that fits only one of them, and the other newcomers."""
        chosen = defaultdict(list)
        for newcomer in newcomers:
            fitting = [
                r for r in runs if self.are_near(r, newcomer) and _could_be_one_run(r, newcomer)
            ]
            for is_better in _preferences(newcomer, fitting) if len(fitting) > 1 else ():
                fitting = list(filter(is_better, fitting)) or fitting
            chosen[fitting[0] if len(fitting) == 1 else None].append(newcomer)
        left = chosen.pop(None, [])
        for run in [run for run, joining in chosen.items() if _clash(joining)]:
            left += chosen.pop(run)
        return [CandidateRun.joined([run, *chosen.get(run, ())]) for run in runs], left

    def are_near(self, one: CandidateRun, other: CandidateRun) -> bool:
        return len(self._by_slack([one, other])) < 2

    def _linked(self, candidates: Sequence[CandidateRun]) -> list[CandidateRun]:
        """Join those whose collectives agree, if nothing else speaks against it."""
        owners = [candidate for candidate in candidates for _ in candidate.captures]
        found = list(matches([capture.info for c in candidates for capture in c.captures]))

        def parts(links: Iterable[Match]) -> list[tuple[CandidateRun, ...]]:
            pairs = ((owners[match.first], owners[match.second]) for match in links)
            return [tuple(part) for part in components(candidates, pairs) if len(part) > 1]

        proposed = parts(match for match in found if match.is_alike)
        # Two runs of the same work are alike too. One run's ranks agree far more closely.
        limits = thresholds("discovery")["collectives"]
        for limit_us in limits["tolerances_us"]:
            wider = set(parts(m for m in found if m.difference_us <= limit_us * limits["margin"]))
            close = parts(match for match in found if match.is_within(limit_us))
            proposed += filter(wider.__contains__, close)
        taken: set[CandidateRun] = set()
        joined = []
        for part in proposed:
            if taken.isdisjoint(part) and not repeat_a_rank(part) and self._skew_explains(part):
                joined.append(CandidateRun.joined(part))
                taken.update(part)
        return joined + [candidate for candidate in candidates if candidate not in taken]

    def _skew_explains(self, candidates: Sequence[CandidateRun]) -> bool:
        """Ranks that are apart in time may be one run only if they are on different hosts."""
        parts = self._by_slack(candidates)
        hosts = [set().union(*(c.hosts for c in part)) - {None} for part in parts]
        on_own_hosts = sum(map(len, hosts)) == len(set().union(*hosts))
        return len(hosts) < 2 or (
            on_own_hosts and all(candidate.ranked for candidate in candidates)
        )

    def _by_slack(self, candidates: Sequence[CandidateRun]) -> Parts:
        def slack(one: CandidateRun, other: CandidateRun) -> float:
            """It is for one job's processes on several hosts, not for one host's repeated tries."""
            if (one.ranked and other.ranked) or math.isinf(self.slack_ns):
                return self.slack_ns
            hosts = one.hosts | other.hosts
            is_one_host = len(hosts) == 1 and None not in hosts
            return 0 if is_one_host or one.anonymous or other.anonymous else self.slack_ns

        return _chained(candidates, lambda candidate: candidate.time, slack)


def _could_be_one_run(one: CandidateRun, other: CandidateRun) -> bool:
    """Whether nothing but time speaks against it."""
    pair = [one, other]
    if repeat_a_rank(pair) or any(len(split(pair)) > 1 for split in _BINDING_SPLITS):
        return False
    return not kernels_disagree(pair)


def _clash(candidates: Sequence[CandidateRun]) -> bool:
    return repeat_a_rank(candidates) or kernels_disagree(candidates)


def _is_decisive(parts: Parts) -> bool:
    """Whether every two parts repeat a rank, so that the split cuts no run in pieces."""
    if len(parts) < 2:
        return False
    joined = [CandidateRun.joined(part) for part in parts]
    if set.intersection(*(candidate.needs_free & candidate.holds for candidate in joined)):
        return True
    return all(map(repeat_a_rank, combinations(joined, 2)))


def _preferences(
    newcomer: CandidateRun, runs: Sequence[CandidateRun]
) -> Iterator[Callable[[CandidateRun], bool]]:
    """Ways to choose among the runs that a newcomer fits, the surest first."""
    depth = max(len(common_folders(run.folders, newcomer.folders)) for run in runs)
    yield lambda run: len(common_folders(run.folders, newcomer.folders)) == depth
    yield lambda run: bool(run.hosts & newcomer.hosts - {None})
    if newcomer.has_kernels and have_rank_conflicts(runs):
        return
    if time := newcomer.time:
        yield lambda run: bool(run.time and simultaneous(run.time, time))
    else:
        nearest = min(abs(_stamp(run) - _stamp(newcomer)) for run in runs)
        yield lambda run: abs(_stamp(run) - _stamp(newcomer)) == nearest


def _by_trait(trait: identity.Trait, candidates: Sequence[CandidateRun]) -> Parts:
    values = {candidate: set(map(trait, candidate.captures)) - {None} for candidate in candidates}
    links = ((candidate, value) for candidate in candidates for value in values[candidate])
    return components(filter(values.get, candidates), links)


def _by_steps(candidates: Sequence[CandidateRun]) -> Parts:
    def steps(candidate: CandidateRun) -> Span | None:
        return next(filter(None, map(step_span, candidate.captures)), None)

    return _chained(candidates, steps, lambda one, other: 0)


def _by_folder(candidates: Sequence[CandidateRun]) -> Parts:
    """By the first folder in which they differ, other than those of hosts and cards."""
    paths = {
        c: tuple(f for f in c.folders if f not in c.hosts and not file_names.is_machine_folder(f))
        for c in candidates
    }
    depth = len(common_folders(min(paths.values()), max(paths.values())))
    return components(candidates, ((c, paths[c][: depth + 1]) for c in candidates))


def _by_cycle(candidates: Sequence[CandidateRun]) -> Parts:
    """Those collected at once. Consecutive cycles only touch at the edges."""
    parts: Parts = []
    for candidate in sorted((c for c in candidates if c.time), key=lambda c: c.time or ()):
        first = parts[-1][0].time if parts else None
        if not (first and candidate.time and simultaneous(first, candidate.time)):
            parts.append([])
        parts[-1].append(candidate)
    return parts


def _chained(
    candidates: Iterable[CandidateRun],
    span_of: Callable[[CandidateRun], Span | None],
    slack: Callable[[CandidateRun, CandidateRun], float],
) -> Parts:
    """Those whose spans overlap or nearly, directly or through others."""
    spans = {candidate: span for candidate in candidates if (span := span_of(candidate))}
    parts: Parts = []
    latest = None
    for candidate in sorted(spans, key=spans.__getitem__):
        if latest is None or overlap(spans[latest], spans[candidate]) < -slack(latest, candidate):
            parts.append([])
        parts[-1].append(candidate)
        if latest is None or spans[candidate][1] >= spans[latest][1]:
            latest = candidate
    return parts


def _has_capture_beside(run: CandidateRun, untimed: CandidateRun, folders: tuple[str, ...]) -> bool:
    parent = untimed.captures[0].name.rpartition("/")[0]
    return run.folders == folders or any(c.name.rpartition("/")[0] == parent for c in run.captures)


def _own_name(candidate: CandidateRun) -> str:
    return candidate.captures[0].name.rpartition("/")[2]


def _stamp(candidate: CandidateRun) -> int:
    return int(file_names.stamp_in(_own_name(candidate)) or 0)


_BINDING_SPLITS: tuple[Split, ...] = (
    _by_steps,
    *(partial(_by_trait, trait) for trait in identity.SAME_IN_A_RUN),
)
_by_shapes: Split = partial(_by_trait, identity.shapes)
# These may differ within one run, so they count only where they are decisive. The surest first.
_WORK_SPLITS: tuple[Split, ...] = (_by_shapes, _by_folder, partial(_by_trait, identity.settings))
_PLACE_SPLITS: tuple[Split, ...] = tuple(
    partial(_by_trait, trait) for trait in (identity.worker, identity.host, identity.first_device)
)


def separation_notes(runs: Sequence[CandidateRun], slack_ns: float) -> dict[str, Problem]:
    """Why runs of about the same time are apart: at most one problem for each first capture."""
    neighbours = {
        run: period[max(0, index - _NEIGHBOURS) : index + _NEIGHBOURS]
        for period in _periods(runs, slack_ns)
        for index, run in enumerate(period)
    }
    by_folder = defaultdict(list)
    for run in runs:
        by_folder[run.folders].append(run)
    for run in (run for run in runs if run.time is None):
        beside = by_folder[run.folders][:_NEIGHBOURS]
        neighbours[run] = [other for other in beside if run.ranked or other.time is None]
    notes = {}
    for run, near in neighbours.items():
        if note := _note(run, [other for other in near if other is not run], Merger(slack_ns)):
            notes[run.captures[0].name] = note
    return notes


def _note(run: CandidateRun, others: Sequence[CandidateRun], merger: Merger) -> Problem | None:
    name = run.captures[0].name
    # Beyond the clock slack, only ranks of a job that is known to have others are in doubt.
    infos = (capture.info for capture in run.captures)
    has_peers = run.ranked and any(info.world_size or info.collective_ends for info in infos)
    for other in others:
        is_in_reach = (has_peers and other.ranked) or merger.are_near(run, other)
        if is_in_reach and _could_be_one_run(run, other):
            return problem(AMBIGUOUS, "error", capture=name, other=other.captures[0].name)
    for other in others:
        pair = [run, other]
        is_beside = run.time and run.folders == other.folders and merger.are_near(run, other)
        is_elsewhere = is_beside and _cards(run).isdisjoint(_cards(other))
        if is_elsewhere and (have_rank_conflicts(pair) or kernels_disagree(pair)):
            return problem("other_job", "info", other=other.captures[0].name)
    return None


def _cards(run: CandidateRun) -> set[object]:
    return {(capture.info.host, capture.info.devices) for capture in run.captures}
