"""Findings from the simulator's tables. Each function takes the rows of one capture."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.kernel_tools.findings.tables import Finding, advised, listed, observed, source_of
from ascend_assets.kernel_tools.simulator.memory import LOADS
from ascend_assets.kernel_tools.simulator.simulation import STALL_CAUSES
from ascend_assets.kernel_tools.simulator.sub_cores import KernelTime, comparable

_STALL_ADVICE = {
    "barrier_all": ("delete_barriers",),
    "unknown": ("measure_barriers",),
    "other_pipe": ("double_buffer", "reduce_dependencies"),
    "cross_core": ("cross_core",),
    "enqueue": ("improper_synchronization",),
}


def simulator_findings(
    sub_cores: pd.DataFrame,
    vector: pd.DataFrame,
    stall_causes: pd.DataFrame,
    transfers: pd.DataFrame,
    overlaps: pd.DataFrame,
) -> Iterator[Finding]:
    kernel = KernelTime.of(sub_cores)
    yield from _stalls(stall_causes, kernel)
    yield from _unused_cores(sub_cores)
    yield from _imbalance(sub_cores, vector)
    yield from _inefficient_vectors(vector, kernel)
    yield from _small_loads(vector, transfers, kernel)
    yield from _small_packets(transfers, kernel)
    yield from _redundancy(sub_cores, transfers, kernel)
    yield from _contention(overlaps, sub_cores, kernel)


def _inefficient_vectors(vector: pd.DataFrame, kernel: KernelTime) -> Iterator[Finding]:
    """One finding for a PC, however many sub-cores run it."""
    flagged = vector[vector["inefficient"].fillna(False)].rename(columns={"first_pc": "pc"})
    groups = [rows for _, rows in flagged.groupby("pc")]
    for rows in sorted(groups, key=lambda rows: -rows["executions"].sum()):
        first, executions = rows.iloc[0], int(rows["executions"].sum())
        observation = observed(
            "inefficient_vector",
            **{name: str(first[name]) for name in ("instruction", "pc", "repeat", "mask")},
            executions=executions,
            bytes=rows["lane_bytes"].astype(float).sum() / executions,
            full=thresholds("kernel")["vector"]["repeat_bytes"],
        )
        place, advice = listed(rows["sub_core"]), advised("vector_instructions")
        cost = kernel.share(rows["sub_core"], rows[kernel.unit])
        columns = {"subject": first["instruction"], **source_of(first)}
        yield Finding("inefficient_vector", place, observation, advice, columns, cost=cost)


def _small_loads(
    vector: pd.DataFrame, transfers: pd.DataFrame, kernel: KernelTime
) -> Iterator[Finding]:
    least = thresholds("kernel")["vector"]["mean_load_bytes"]
    loads = transfers[(transfers["channel"] == LOADS) & (transfers["mean_bytes"] < least)]
    rows = loads[loads["sub_core"].isin(vector["sub_core"])]
    if len(rows):
        count = int((rows["count"] - rows["undecoded"]).sum())
        mean = int(rows["bytes"].sum()) / count
        observation = observed("low_load_granularity", count=count, mean=mean, least=least)
        place, advice = listed(rows["sub_core"]), advised("load_instructions")
        cost, columns = kernel.share(rows["sub_core"], rows[kernel.unit]), source_of(rows.iloc[0])
        yield Finding("low_load_granularity", place, observation, advice, columns, cost=cost)


def _unused_cores(sub_cores: pd.DataFrame) -> Iterator[Finding]:
    named = sub_cores[sub_cores["finished"].notna()]
    launched = named["core"].unique()
    working = named.loc[named["state"] == "working", "core"].unique()
    if len(working) == 1 or 0 < len(working) < len(launched):
        idle = listed(core for core in launched if core not in working)
        key = "idle_cores" if idle else "single_core"
        observation = observed(key, working=len(working), launched=len(launched), idle=idle)
        place, cost = idle or listed(working), 1 - len(working) / len(launched) or None
        yield Finding("multi_core", place, observation, advised("multi_core"), cost=cost)


def _imbalance(sub_cores: pd.DataFrame, vector: pd.DataFrame) -> Iterator[Finding]:
    loads = comparable(sub_cores, vector).set_index("sub_core")["vector_input_bytes"].astype(float)
    mean = loads.mean()
    overloaded = loads[loads > mean * thresholds("kernel")["balance"]["over_mean"]]
    if len(overloaded):
        place = listed(overloaded.index)
        observation = observed(
            "imbalance", cores=place, most=loads.max(), ratio=loads.max() / mean, mean=mean
        )
        advice = advised("reallocate", cores=listed(loads[loads < mean].index))
        yield Finding("imbalance", place, observation, advice, cost=1 - mean / loads.max())


def _stalls(rows: pd.DataFrame, kernel: KernelTime) -> Iterator[Finding]:
    """Each cause that lengthens the kernel, described on the sub-core where it does so most."""
    unit = kernel.unit
    least = thresholds("kernel")["pipeline"]["stall_share"]
    # The kernel cannot get shorter than the work of its busiest pipe, whatever else stalls.
    by_sub_core = rows.assign(window=rows["window_cycles"].fillna(rows["window_ns"]))
    sums = by_sub_core.groupby("sub_core", as_index=False).agg({"window": "max", unit: "sum"})
    room = 1 - (kernel.share(sums["sub_core"], sums["window"] - sums[unit]) or 0)
    for cause in STALL_CAUSES:
        own = rows[(rows["cause"] == cause) & (rows[unit].fillna(0) > 0)]
        share = kernel.share(own["sub_core"], own[unit])
        if not share or (cost := min(share, room)) < least:
            continue
        critical = own[own["sub_core"].isin(kernel.critical)]
        worst = critical.iloc[critical[unit].argmax()]
        observation = observed(
            cause, sub_core=worst["sub_core"], pipe=worst["main_pipe"], share=share
        )
        columns = {"cause": cause, unit: int(own[unit].sum()), **source_of(worst)}
        place, advice = listed(own["sub_core"]), advised(*_STALL_ADVICE[cause])
        time = kernel.text(int(worst[unit]))
        yield Finding("stall", place, observation, advice, columns, time, cost)


def _small_packets(transfers: pd.DataFrame, kernel: KernelTime) -> Iterator[Finding]:
    limits = thresholds("kernel")["memory"]
    for channel in limits["small_packet_channels"]:
        own = transfers[transfers["channel"] == channel]
        rows = own[own["small"].fillna(0) > 0]
        if len(rows):
            observation = observed(
                "small_packet",
                channel=channel,
                small=int(rows["small"].sum()),
                count=int(own["count"].sum()),
                limit=limits["small_packet_bytes"],
                smallest=int(rows["smallest_bytes"].min()),
            )
            advice = advised("combine_transfers", channel=channel)
            place, worst = listed(rows["sub_core"]), {"subject": channel, **_worst(rows, "small")}
            cost = kernel.share(rows["sub_core"], rows["small_cycles"].fillna(rows["small_ns"]))
            yield Finding("small_packet", place, observation, advice, worst, cost=cost)


def _redundancy(
    sub_cores: pd.DataFrame, transfers: pd.DataFrame, kernel: KernelTime
) -> Iterator[Finding]:
    limit = thresholds("kernel")["memory"]["redundancy"]
    only_loads = sub_cores["finished"] & (sub_cores["vector_input_bytes"] == 0)
    known = sub_cores[sub_cores["redundancy"].notna() | only_loads.fillna(False)]
    known = known.dropna(subset="loaded_bytes")
    loaded, read = (
        known[name].astype(float).sum() for name in ("loaded_bytes", "vector_input_bytes")
    )
    if read and loaded / read > limit:
        place = listed(known.loc[known["loaded_bytes"] > known["vector_input_bytes"], "sub_core"])
        values = {"loaded": loaded, "read": read, "ratio": loaded / read, "limit": limit}
        observation, advice = observed("redundancy", **values), advised("transfer_policy")
        loads = transfers[transfers["channel"] == LOADS]
        cost = kernel.share(loads["sub_core"], loads[kernel.unit] * (1 - read / loaded))
        yield Finding("redundancy", place, observation, advice, cost=cost)


def _contention(
    cores: pd.DataFrame, sub_cores: pd.DataFrame, kernel: KernelTime
) -> Iterator[Finding]:
    unit = kernel.unit
    rows = cores[cores[unit].fillna(0) > thresholds("kernel")["memory"]["contention_cycles"]]
    if len(rows):
        columns = {unit: int(rows[unit].sum()), **_worst(rows, unit)}
        observation, advice = observed("contention"), advised("transfer_sequence")
        members = rows.merge(sub_cores[["core", "sub_core"]])
        cost = kernel.share(members["sub_core"], members[unit])
        place, time = listed(rows["core"]), kernel.text(int(rows[unit].max()))
        yield Finding("contention", place, observation, advice, columns, time, cost)


def _worst(rows: pd.DataFrame, column: str) -> dict[str, Any]:
    return source_of(rows.iloc[rows[column].argmax()])
