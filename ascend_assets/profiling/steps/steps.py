"""The `steps` table: each rank's steps, split into compute, exposed communication and idle time.

`triage` then says whether each rank is bound by the host, compute or communication.
"""

from collections import Counter
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from ascend_assets.captures.rows.kernel_rows import NO_STEP
from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.digest.shared_results import once_per_run
from ascend_assets.profiling.row_groups import Groups, find_rows, sums_by_rank
from ascend_assets.profiling.steps.tables import SHARES, STEP_PARTS
from ascend_assets.profiling.structure.labels import SERVING_PHASES, Phase

_KEY = ["rank", "step"]
_TIMES = [*STEP_PARTS, "communication_us"]
_STEP_PHASES = {phase.value: phase.label for phase in Phase if phase is not Phase.OTHER}
# The verdicts are tested in this order.
_SHARE_OF_VERDICT = {
    "host": "free_share",
    "compute": "computing_share",
    "communication": "exposed_communication_share",
}


def step_table(digest: Digest) -> pd.DataFrame:
    """The vendor's step times where it gave them, else those of the kernel intervals."""
    steps = _measured_steps(digest)
    steps["whole"] = _whole(steps, digest)
    if digest.cut_ranks:
        _mark_lost_kernels(steps, digest)
    is_last = ~steps["rank"].duplicated(keep="last")
    if digest.filter.steps:
        steps = steps[steps["step"].isin(digest.filter.steps)]
    steps = _with_fused_waiting(steps.assign(in_mean=_in_mean(steps, is_last)), digest)
    at = digest.ranks.index.get_indexer(pd.Index(steps["rank"]))
    return steps.assign(
        **{name: digest.ranks[name].array[at] for name in ("host", "device")},
        stage=_stages(digest, steps).to_numpy()[at],
        step=np.where(steps["step"] == NO_STEP, np.nan, steps["step"]),
    )


def _measured_steps(digest: Digest) -> pd.DataFrame:
    """Each step that the vendor or the kernels have. `own_computing_us` is from the kernels."""
    vendor = _comparable_vendor_steps(digest)[[*_KEY, *_TIMES]].drop_duplicates(_KEY)
    rows = vendor.merge(digest.timeline, how="outer", on=_KEY, suffixes=("", "_own"), sort=True)
    rank, kernels, tokens = (rows[name].to_numpy() for name in ("rank", "kernels", "tokens"))
    times = {name: rows[name].fillna(rows[f"{name}_own"]).to_numpy() for name in _TIMES}
    step_us = sum(times[part] for part in STEP_PARTS)
    source = np.where(rows["computing_us"].notna(), "step_trace_time", "kernel_intervals")
    # A step that only the vendor lists, on a rank whose kernels we have, launched nothing.
    is_empty = np.isnan(kernels) & np.isin(rank, digest.timeline["rank"])
    return pd.DataFrame(
        {
            "rank": rank,
            "step": rows["step"],
            **times,
            "step_us": step_us,
            "source": pd.Series(source).mask(np.isnan(step_us)),
            "kernels": np.where(is_empty, 0, kernels),
            "phase": rows["phase"].map(_STEP_PHASES),
            "tokens": np.where(tokens > 0, tokens, np.nan),
            "inferred": np.isin(rank, digest.inferred_ranks),
            "cut": rows["cut"],
            "own_computing_us": rows["computing_us_own"],
        }
    )


def _mark_lost_kernels(steps: pd.DataFrame, digest: Digest) -> None:
    """A step of a truncated table is partial if it has less compute than the vendor measured."""
    is_cut = steps["rank"].isin(digest.cut_ranks)
    least_us = steps["computing_us"] * thresholds("health")["least_computing_share"]
    steps["whole"] &= ~(is_cut & (steps["own_computing_us"] < least_us))
    # The missing kernels would look like idle time.
    unknown = is_cut & ~steps["whole"] & (steps["source"] == "kernel_intervals")
    steps.loc[unknown, [*_TIMES, "step_us", "source"]] = None


def whole_steps(steps: pd.DataFrame) -> pd.DataFrame:
    """The steps that figures per step are taken from. In inference, those of the main phase.

    `rank` and `step` are as the digest's frames have them.
    """
    return _with_digest_keys(steps, steps["whole"] & steps["in_mean"].fillna(True))


def comparable_steps(steps: pd.DataFrame) -> pd.DataFrame:
    """`whole_steps`, and the steps of a server's other phases whose time shows its speed."""
    chosen = steps["in_mean"]
    if not chosen.equals(steps["whole"]):
        is_last = ~steps["rank"].duplicated(keep="last")
        chosen = chosen | (_is_timed_well(steps, is_last) & ~_is_main_phase(steps))
    return _with_digest_keys(steps, chosen)


def _with_digest_keys(steps: pd.DataFrame, chosen: "pd.Series[bool]") -> pd.DataFrame:
    rows = steps[chosen]
    return rows.assign(**{key: rows[key].to_numpy("int64", na_value=NO_STEP) for key in _KEY})


def step_positions(rows: pd.DataFrame, steps: pd.DataFrame) -> np.ndarray:
    """For each of a digest's `rows`, the position of its rank and step in `steps`, or -1."""
    return find_rows([rows[key] for key in _KEY], [steps[key] for key in _KEY])


def _in_mean(steps: pd.DataFrame, is_last: "pd.Series[bool]") -> "pd.Series[bool]":
    chosen: pd.Series[bool] = steps["whole"]
    if (numbered := steps["step"] != NO_STEP)[chosen].any():
        # A rank without steps has one row for its whole capture.
        chosen = chosen & numbered
    if not steps["phase"].isin(SERVING_PHASES).any():
        return chosen
    return chosen & _is_main_phase(steps) & _is_timed_well(steps, is_last[steps.index])


def _is_main_phase(steps: pd.DataFrame) -> "pd.Series[bool]":
    """Decode, if there is any. A rank whose steps have no phase at all is not left out."""
    present = set(steps.loc[steps["whole"], "phase"].dropna())
    main = next((phase for phase in SERVING_PHASES if phase in present), None)
    has_phases = steps["phase"].notna().groupby(steps["rank"]).transform("any")
    return (steps["phase"] == main) | ~has_phases


def _is_timed_well(steps: pd.DataFrame, is_last: "pd.Series[bool]") -> "pd.Series[bool]":
    """Leave out waits for requests, and the last step, which lacks the gap before the next."""
    limits, alike = thresholds("model")["serving"], [steps["rank"], steps["phase"].fillna("")]
    usual_us = steps["step_us"].groupby(alike).transform("median")
    before_prefill = steps.groupby("rank")["phase"].shift(-1).isin(SERVING_PHASES[1:])
    paused = before_prefill & (steps["free_us"] > limits["pause_factor"] * usual_us)
    doubtful = is_last | paused | (steps["free_us"] > limits["pause_seconds"] * 1e6)
    has_better = (steps["whole"] & ~doubtful).groupby(alike).transform("any")
    return steps["whole"].mask(doubtful & has_better, False)


def _with_fused_waiting(steps: pd.DataFrame, digest: Digest) -> pd.DataFrame:
    """The profiler counts a fused kernel as compute, even while it waits for a peer."""
    rows = digest.step_totals
    if not rows["waiting_us"].any():
        return steps
    waiting = steps[_KEY].join(rows.groupby(_KEY)["waiting_us"].sum(), on=_KEY)["waiting_us"]
    moved = waiting.fillna(0).clip(upper=steps["computing_us"])
    return steps.assign(
        computing_us=steps["computing_us"] - moved,
        exposed_communication_us=steps["exposed_communication_us"] + moved,
        communication_us=steps["communication_us"] + moved,
        fused_waiting_us=moved,
    )


def _comparable_vendor_steps(digest: Digest) -> pd.DataFrame:
    """Leave out the vendor's steps on ranks where they and the kernels are not numbered alike."""
    vendor, ours = digest.step_trace, digest.timeline
    rank, has_id = vendor["rank"].to_numpy(), vendor["step"].to_numpy() != NO_STEP
    own_rank, is_numbered = ours["rank"].to_numpy(), ours["step"].to_numpy() != NO_STEP
    numbered, unnumbered = (np.isin(rank, own_rank[at]) for at in (is_numbered, ~is_numbered))
    return vendor[~np.where(has_id, unnumbered, numbered) & ~np.isin(rank, digest.inferred_ranks)]


def _whole(steps: pd.DataFrame, digest: Digest) -> np.ndarray:
    """Which steps are complete. Profilers lose kernels only in the first and last steps."""
    has_work = (steps["kernels"] != 0) & (steps["step_us"] != 0) & (steps["cut"] != 1)
    whole, phases = has_work.to_numpy(copy=True), pd.factorize(steps["phase"])[0]
    kernels, computing = steps["kernels"].to_numpy(float), steps["computing_us"].to_numpy(float)
    early, inferred = ranks_ending_early(digest), set(digest.inferred_ranks)
    for rank, positions in steps.groupby("rank").indices.items():
        rows = np.asarray(positions)[whole[positions]]
        if not len(rows):
            continue
        if rank in early or digest.of_rank(rank)[1].last_step_cut:
            whole[rows[-1]] = False
        if rank in inferred:
            continue
        counted = not np.isnan(kernels[rows]).any()
        work = kernels if counted else computing
        # A prefill has other kernels than a decode.
        if len(others := rows[:-1][phases[rows[:-1]] == phases[rows[-1]]]):
            whole[rows[-1]] &= not _falls_short(work[rows[-1]], work[others], counted=counted)
        if len(others := rows[1:][whole[rows[1:]] & (phases[rows[1:]] == phases[rows[0]])]):
            whole[rows[0]] &= not _falls_short(
                work[rows[0]], work[others], counted=counted, first=True
            )
    return np.asarray(whole)


def _falls_short(work: float, others: np.ndarray, *, counted: bool, first: bool = False) -> bool:
    share: float = thresholds("health")["partial_step_share"]
    if not counted:  # Time varies far more than a count does.
        return bool(work < np.median(others) * share / 2)
    if not first and len(others) > 1 and others.min() == others.max():
        return bool(work < others[0])
    return bool(work < min(np.median(others) * share, others.min()))


def _stages(digest: Digest, steps: pd.DataFrame) -> "pd.Series[int]":
    """Each rank's pipeline stage: from metadata, or else by its operators in whole steps."""
    recorded = digest.ranks["pipeline_stage"]
    if recorded.notna().all():
        return recorded.astype("int64")
    if len(recorded) == 1:
        return pd.Series([0], recorded.index)
    whole = steps[steps["whole"]]
    calls, times = _by_type(digest, step_positions(digest.step_totals, whole) >= 0)
    calls = calls.div(whole["rank"].value_counts()[calls.index], axis=0)
    if recorded[calls.index].notna().all():
        stage_of: dict[Any, int] = recorded.dropna().to_dict()
    else:
        stage_of = dict(zip(calls.index, _cluster(calls.to_numpy(), times.to_numpy()), strict=True))

    # A rank without kernels joins the stage whose compute time is nearest to its own.
    computing = whole.groupby("rank")["computing_us"].mean().dropna()
    typical = computing.groupby(pd.Series(stage_of, dtype="int64")).median()
    for rank in computing.index.difference(list(stage_of)) if len(typical) else ():
        stage_of[rank] = int((typical - computing[rank]).abs().idxmin())
    return pd.Series(stage_of, dtype="int64").reindex(recorded.index, fill_value=0)


def _by_type(digest: Digest, chosen: np.ndarray) -> list[pd.DataFrame]:
    """Calls and time of some `step_totals`, with a row per rank and a column per operator type."""
    rows = digest.step_totals[chosen]
    op_type = pd.factorize(digest.kinds["op_type"])[0][rows["kind"]]
    sums = sums_by_rank(rows["rank"], op_type, rows["calls"], rows["total_us"])
    return [each.fillna(0) for each in sums]


def _cluster(calls: np.ndarray, times: np.ndarray) -> list[int]:
    """Each rank joins the first earlier stage whose first rank runs the same mix."""
    limits = thresholds("analysis")["same_work"]
    shares = times / np.maximum(times.sum(axis=1, keepdims=True), 1e-9)
    firsts: list[int] = []
    labels = []
    for rank, rank_calls in enumerate(calls):
        other_calls = np.abs(calls[firsts] - rank_calls).sum(axis=1) / rank_calls.sum()
        only_one_runs = (calls[firsts] > 0) != (rank_calls > 0)
        other_time = ((shares[firsts] + shares[rank]) * only_one_runs).sum(axis=1)
        same = (other_calls <= limits["calls_share"]) & (other_time <= limits["time_share"])
        labels.append(int(same.argmax()) if same.any() else len(firsts))
        if not same.any():
            firsts.append(rank)
    return labels


@once_per_run
def ranks_ending_early(digest: Digest) -> set[int]:
    """The ranks whose last step is only a prefix of what another rank ran in that step.

    A table truncated between two rows looks complete. Its rank would seem to be a light stage, or
    make its peers seem slow.
    """
    limits, timeline = thresholds("health"), digest.timeline
    timeline = timeline[~timeline["rank"].isin(digest.inferred_ranks)]
    rank, step, kernels = (timeline[name].to_numpy() for name in ("rank", "step", "kernels"))
    # Without steps, ranks seldom start and stop recording at the same kernel.
    share = np.where(step == NO_STEP, limits["partial_step_share"], limits["early_end_share"])
    enough = kernels * share
    by_rank, peers = Groups(rank), Groups(digest.ranks["pipeline_stage"].loc[rank], step)
    is_last = step == by_rank.max(step)[by_rank.number]
    own_most = by_rank.max(np.where(is_last, np.nan, kernels))[by_rank.number]
    suspect = is_last & (kernels < peers.max(enough)[peers.number]) & ~(kernels >= own_most)
    if not suspect.any():
        return set()
    span_us = timeline[list(STEP_PARTS)].sum(axis=1, skipna=False)
    steps = timeline.assign(span_us=span_us, enough=enough, suspect=suspect).set_index("rank")
    doubted = (steps[peers.number == number] for number in np.unique(peers.number[suspect]))
    return {rank for rows in doubted for rank in _ending_early(digest, rows)}


def _ending_early(digest: Digest, ranks: pd.DataFrame) -> list[int]:
    """The truncated ranks in one step. Fewer kernels are no proof: a light stage has fewer too."""
    step = ranks["step"].iloc[0]
    by_type, _ = _by_type(digest, digest.step_totals["step"].to_numpy() == step)
    calls = by_type.reindex(ranks.index, fill_value=0).to_numpy()
    orders = _collectives(digest, ranks.index, step)
    kernels, enough, spans = (ranks[name].to_numpy() for name in ("kernels", "enough", "span_us"))
    same_work = Counter(zip(kernels, orders, strict=True))
    usual = [2 * same_work[work] > len(ranks) for work in zip(kernels, orders, strict=True)]

    def is_prefix(own: int, peer: int) -> bool:
        # The peer has more collectives or, after the last one, does what most ranks do.
        goes_on = len(orders[peer]) > len(orders[own]) or usual[peer]
        starts_alike = goes_on and orders[peer].startswith(orders[own])
        return starts_alike and bool((calls[own] <= calls[peer]).all())

    def is_early(own: int) -> bool:
        longer = np.flatnonzero((enough > kernels[own]) & (spans > spans[own]))
        return any(is_prefix(own, peer) for peer in longer.tolist())

    return [ranks.index[at] for at in np.flatnonzero(ranks["suspect"]).tolist() if is_early(at)]


def _collectives(digest: Digest, ranks: pd.Index, step: int) -> list[str]:
    """The types of each rank's collectives in the order of their start, a line each."""
    rows = digest.collectives[digest.collectives["step"] == step]
    rows = rows.sort_values("start_ns", kind="stable")
    lines = (rows["op_type"].fillna("") + "\n").groupby(rows["rank"]).agg("".join)
    return [lines.get(rank, "") for rank in ranks]


def triage_table(steps: pd.DataFrame) -> pd.DataFrame:
    """The run's row, which has no rank, then each rank's mean whole step."""
    timed = whole_steps(steps[steps["step_us"] > 0])
    if timed.empty:
        return pd.DataFrame()
    by_rank = Groups(timed["rank"])
    columns = {
        **{name: timed[name].array[by_rank.first] for name in ("rank", "stage", "host", "device")},
        **{name: by_rank.mean(timed[name]) for name in (*STEP_PARTS, "step_us")},
        "whole_steps": by_rank.sizes,
    }
    lists = [column.tolist() for column in columns.values()]
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True))
    ranks = [_with_verdict(row) for row in rows]
    run = _with_verdict({part: np.mean(columns[part]) for part in STEP_PARTS})

    # The run's verdict is that of the mean rank, so also record the ranks that disagree.
    disagreeing = [row for row in ranks if row["verdict"] != run["verdict"]]
    if troubled := [row for row in disagreeing if row["verdict"] in ("host", "communication")]:
        worst = min(troubled, key=itemgetter("computing_share"))
    else:
        worst = max(ranks, key=itemgetter(_SHARE_OF_VERDICT.get(run["verdict"], "step_us")))
    run |= {name: np.max(columns[name]) for name in ("step_us", "whole_steps")}
    run |= {"worst_rank": worst["rank"], "ranks_disagreeing": len(disagreeing)}
    return pd.DataFrame([run, *ranks])


def run_row(triage: pd.DataFrame) -> "pd.Series | None":
    """The row of `triage` that stands for the whole run; None without step times."""
    rows = triage[triage["rank"].isna()]
    return None if rows.empty else rows.iloc[0]


def _with_verdict(row: dict[str, Any]) -> dict[str, Any]:
    """The `headline` names the two largest shares that exceed their limits."""
    total_us, limits = sum(row[part] for part in STEP_PARTS), thresholds("analysis")["triage"]
    shares = {share: row[part] / total_us for share, part in zip(SHARES, STEP_PARTS, strict=True)}
    of_verdict = {name: shares[share] for name, share in _SHARE_OF_VERDICT.items()}
    exceeded = [name for name, share in of_verdict.items() if round(float(share), 9) > limits[name]]
    headline = "_and_".join(sorted(exceeded, key=lambda name: -of_verdict[name])[:2]) or "balanced"
    return row | shares | {"verdict": next(iter(exceeded), "balanced"), "headline": headline}
