"""Every call of a collective on every rank, split into transfer and waiting.

The profiler's own split is used where it timed the transfer. It often does not (`Transit Time` is
0, and nearly all is `Idle`). Then the call is found on the other ranks of its group: the rank that
came last waited for nobody, so the shortest duration is the transfer. That holds only if every rank
of the group was read, since a missing one may be the one that came last.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ascend_assets.captures.capture import CaptureInfo
from ascend_assets.captures.rows.kernel_rows import NO_STEP
from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.digest.shared_results import once_per_run
from ascend_assets.profiling.row_groups import Groups, matching
from ascend_assets.profiling.structure.marks import POINT_TO_POINT

# hcom_allReduce__586_0_1: the type, the last three digits of the group's id, the call's number.
_NAME = r"^(?P<type>.*?[A-Za-z]_?)_(?P<tag>\d+)_(?P<number>\d+(?:_\d+)*)$"
_ON_ONE_RANK = ["rank", "shared_step", "name", "repeat"]
_VENDOR = ["group", "transit_us", "wait_us", "megabytes"]
_TAG_DIGITS = 3
_RANKS_FOR_TWO_GROUPS = 4


@once_per_run
def collective_calls(digest: Digest) -> pd.DataFrame:
    """One row per rank and call, with `transfer_us` and `waiting_us` where they can be known.

    `by_profiler` and `by_ranks` say where the split comes from, and `lead_us` is how long before
    the last rank of its group this one arrived. `call` is shared by the rows of one call, and
    `is_complete` says whether every rank of its group has one.
    """
    calls = _with_groups(_calls(digest), digest)
    call, is_complete = _match_across_ranks(calls, digest)
    duration, transit, wait = (calls[f"{n}_us"].to_numpy() for n in ("duration", "transit", "wait"))
    timed = transit > 0
    transit = np.where(timed, transit, np.nan)

    by_call = Groups(call)
    has_peers = is_complete & (by_call.sizes > 1)[by_call.number]
    shortest = np.where(has_peers, by_call.min(duration)[by_call.number], np.nan)
    # A peer's timed transfer is better than the shortest call, which includes set-up time.
    of_peers = np.where(has_peers, np.fmin(by_call.max(transit)[by_call.number], shortest), np.nan)
    transfer = np.minimum(np.where(timed, transit, of_peers), duration)
    lead = duration - shortest
    by_ranks = ~timed & ~np.isnan(lead)
    waiting = np.select([by_ranks, timed | (wait > 0)], [lead, wait], np.nan)
    return calls.assign(
        call=call,
        is_complete=is_complete,
        transfer_us=transfer,
        waiting_us=np.minimum(waiting, duration - np.nan_to_num(transfer)),
        lead_us=lead,
        by_ranks=by_ranks,
        by_profiler=~by_ranks & (timed | ~np.isnan(waiting)),
    )


def _calls(digest: Digest) -> pd.DataFrame:
    """The kernel table's calls, joined to the profiler's split. Without any, the split's calls."""
    kernels, vendor = digest.collectives, digest.transfers
    inferred = digest.inferred_ranks
    if digest.filter.steps:
        vendor = vendor[vendor["step"].isin(digest.filter.steps) | vendor["rank"].isin(inferred)]
    if digest.filter.by_name:
        names = vendor["name"].dropna().unique()
        vendor = vendor[vendor["name"].isin(list(filter(digest.filter.keeps_name, names)))]
    # op_summary has no step ids, even where communication.json has.
    unnumbered = digest.timeline["rank"][digest.timeline["step"] == NO_STEP]
    kernels, vendor = _numbered(kernels, inferred), _numbered(vendor, [*unnumbered, *inferred])
    both = kernels.merge(vendor[[*_ON_ONE_RANK, *_VENDOR]], how="left", on=_ON_ONE_RANK)
    alone = ~vendor["rank"].isin(kernels["rank"]) & vendor["elapsed_us"].notna()
    if not alone.any():
        return both
    vendor = vendor.assign(step=vendor["shared_step"], duration_us=vendor["elapsed_us"])
    return pd.concat([both, vendor[alone]], ignore_index=True)


def _numbered(calls: pd.DataFrame, without_ids: list[int]) -> pd.DataFrame:
    """Add `shared_step` and `repeat`, which numbers the calls of one name, as a graph replays them.

    Ranks may not agree on the number of an inferred step, so their calls are matched without it.
    """
    calls = calls.sort_values("start_ns", kind="stable")
    step = np.where(np.isin(calls["rank"], without_ids), NO_STEP, calls["step"])
    alike = Groups(calls["rank"], step, calls["name"]).number
    return calls.assign(shared_step=step, repeat=calls.groupby(alike).cumcount())


def _with_groups(calls: pd.DataFrame, digest: Digest) -> pd.DataFrame:
    """Add each call's type, tag and number from its name, and its group."""
    name_code, names = pd.factorize(calls["name"], use_na_sentinel=False)
    parts = pc.extract_regex(pa.array(names, pa.large_string()), _NAME).take(name_code)
    op_type, tag, number = (
        pd.Series(pc.struct_field(parts, name), index=calls.index, dtype="str")
        for name in ("type", "tag", "number")
    )
    op_type = calls["op_type"].fillna(op_type).fillna(calls["name"]).fillna("N/A")
    calls = calls.assign(
        op_type=op_type,
        tag=tag,
        number=number.fillna(calls["name"]),
        point_to_point=matching(op_type, POINT_TO_POINT),
    )
    return calls.assign(group=_group_ids(calls, digest)) if calls["group"].hasnans else calls


def _match_across_ranks(calls: pd.DataFrame, digest: Digest) -> tuple[np.ndarray, np.ndarray]:
    """An id that all ranks share for one call, or NaN, and whether no rank of it is missing."""
    rank, paired = calls["rank"].to_numpy(), calls["point_to_point"].to_numpy()
    group, number, op_type = (pd.factorize(calls[n])[0] for n in ("group", "number", "op_type"))
    # A send matches a receive, so their types are left out of the key.
    name = Groups(group, calls["shared_step"], number, np.where(paired, -1, op_type))
    call, on_rank = Groups(name.number, calls["repeat"]), Groups(name.number, rank)
    repeats, by_group = on_rank.sizes[on_rank.number], Groups(group)
    members = by_group.nunique(rank)[by_group.number]
    certain = (group >= 0) & (name.min(repeats) == name.max(repeats))[name.number]
    if paired.any():
        # In a longer pipeline the stages number their calls differently, and no row names the peer.
        longest = max(len(capture.info.groups.get("pp", ())) for capture, _ in digest.captures)
        sends, receives = (matching(calls["op_type"], f"(?i){n}") for n in ("send", "recv|receive"))
        is_balanced = (call.sum(sends) == call.sum(receives))[call.number]
        certain &= ~paired | ((members == 2) & (longest <= 2) & is_balanced)
    complete = _all_members_read(calls, digest) & (call.nunique(rank)[call.number] == members)
    return np.where(certain, call.number, np.nan), complete & certain


def _group_ids(calls: pd.DataFrame, digest: Digest) -> "pd.Series[str]":
    """Each call's group id, else its `tag`. Null where several groups share that tag.

    A call's name carries only the last three digits of its group's id, and a large job has groups
    that share them. The whole id comes from `communication.json`, or from the rank's own groups.
    """
    recorded = calls["group"].fillna(_recorded_ids(calls, digest))
    ids = pd.DataFrame({"tag": calls["tag"], "group": recorded}).dropna().drop_duplicates()
    only_id = ids.drop_duplicates("tag", keep=False).set_index("tag")["group"]
    group = recorded.fillna(calls["tag"].map(only_id).astype("str")).fillna(calls["tag"])

    inferred = calls[group.isin(group[recorded.isna()].unique()) & ~calls["point_to_point"]]
    hosts = digest.ranks["host"].fillna("")
    mixed = [
        name
        for name, own in inferred.groupby(group)
        if own["rank"].nunique() >= _RANKS_FOR_TWO_GROUPS and not _end_together(own, hosts)
    ]
    return group.mask(recorded.isna() & group.isin(mixed))


def _all_members_read(calls: pd.DataFrame, digest: Digest) -> np.ndarray:
    """For each call, whether the calls of every member of its group were certainly read."""
    if not (unread := _unread_ranks(calls, digest)):
        return np.ones(len(calls), bool)
    members = calls[["group", "rank"]].drop_duplicates().groupby("group")["rank"].agg(set)
    complete = [
        group
        for group, seen in members.items()
        if _is_complete(str(group), seen, unread, digest.of_rank(min(seen))[0].info)
    ]
    return calls["group"].isin(complete).to_numpy()


def _recorded_ids(calls: pd.DataFrame, digest: Digest) -> "pd.Series[str]":
    """For calls without a group id: the rank's only recorded group id that ends in the tag."""
    listed = pd.DataFrame(
        [
            (rank, group[-_TAG_DIGITS:], group)
            for rank in calls.loc[calls["group"].isna(), "rank"].unique()
            for group in digest.of_rank(rank)[0].info.group_roles
        ],
        columns=["rank", "tag", "group"],
    ).astype({"rank": "int64", "tag": "str", "group": "str"})
    listed = listed.drop_duplicates(["rank", "tag"], keep=False)
    return calls[["rank", "tag"]].merge(listed, how="left")["group"].set_axis(calls.index)


def _end_together(calls: pd.DataFrame, hosts: "pd.Series[str]") -> bool:
    """Whether the ranks finish their calls at the same time, as ranks of one group do."""
    limits = thresholds("findings")["same_group"]
    start_us = (calls["start_ns"] - calls["start_ns"].min()).astype(float) / 1000
    call = calls.groupby(["shared_step", "name", "repeat"], dropna=False).ngroup()
    ends = (start_us + calls["duration_us"]).groupby([calls["rank"], call]).first().unstack()
    reference = ends.count(axis=1).idxmax()
    later = ends - ends.loc[reference]

    # Another host's clock differs by a constant, which a few calls are enough to measure.
    host = hosts[later.index]
    offset = later.median(axis=1).groupby(host).transform("median")
    measurable = (host != host[reference]) & (later.count(axis=1) >= limits["calls_for_offset"])
    apart = later.sub(offset.where(measurable, 0), axis=0).abs()
    shortest = calls["duration_us"].groupby(call).min()
    allowed = limits["slack_us"] + limits["duration_share"] * shortest
    return bool(np.all((apart / allowed).median(axis=1) <= 1))


def _unread_ranks(calls: pd.DataFrame, digest: Digest) -> set[int]:
    """The job's ranks that may have made calls which are not here."""
    infos = [capture.info for capture, _ in digest.captures if capture.copy_of is None]
    groups = {members for info in infos for members in info.groups.values()}
    size = max(
        len(infos),
        *(max(info.world_size or 0, (info.rank or 0) + 1) for info in infos),
        *(max(members) + 1 for members in groups),
    )
    read = {*digest.timeline["rank"].unique(), *calls["rank"].unique()}
    whole = {rank for rank in read if not digest.of_rank(rank)[1].last_step_cut}
    return {*range(size), *digest.ranks.index} - whole


def _is_complete(group: str, seen: set[int], unread: set[int], info: CaptureInfo) -> bool:
    """Whether every member was read. `info` is the metadata of one of the `seen` ranks."""

    def fits(members: Collection[int]) -> bool:
        return seen.issubset(members) and unread.issuperset(set(members) - seen)

    by_id = info.groups.get(info.group_roles.get(group, ""), ())
    possible = [by_id] if fits(by_id) else list(filter(fits, info.groups.values()))
    return all(len(members) == len(seen) for members in possible) if possible else unread <= seen
