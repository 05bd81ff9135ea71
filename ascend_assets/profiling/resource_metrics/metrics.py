"""The `resource_metrics` table. It is small, because history reads it for every stored run."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from ascend_assets.captures.host.timeline import CAUSES
from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.host.tables import RECORDED_BY
from ascend_assets.profiling.links.tables import link_count
from ascend_assets.profiling.resource_metrics.tables import UNITS

Row = dict[Any, Any]

_SLOW_LINKS_KEPT = 64


def resource_metric_table(
    steps: pd.DataFrame,
    timelines: pd.DataFrame,
    idle_causes: pd.DataFrame,
    memory: pd.DataFrame,
    links: pd.DataFrame,
) -> pd.DataFrame:
    """A figure that the run did not record has no row."""
    rows = [*_idle(steps, timelines, idle_causes), *_memory(memory), *_links(links)]
    rows = [{"series": row["name"], "unit": UNITS[row["metric"]]} | row for row in rows]
    return pd.DataFrame(rows, dtype=object)


def _idle(steps: pd.DataFrame, timelines: pd.DataFrame, idle: pd.DataFrame) -> Iterator[Row]:
    """Each cause on the rank that it costs most, because the other ranks wait for that one."""
    if timelines.empty:
        return
    # The first step's batch is loaded before the first kernel. Without it, one step has none.
    loading = idle["before_first_kernel"] & (idle["cause"] == "data_loader")
    step_count = idle["rank"].map(steps["rank"].value_counts()).astype(float)
    idle = idle.assign(value=idle["per_step_us"].mask(loading, idle["total_us"] / step_count))
    idle = idle.dropna(subset="value").sort_values("value", ascending=False, kind="stable")
    sums = idle.groupby(["cause", "rank"], as_index=False).agg({"value": "sum", "place": "first"})
    worst = sums.sort_values("value", kind="stable").to_dict("records")
    by_cause = {row["cause"]: row for row in worst if row["value"]}
    # These settings move time between the causes, or slow the host.
    settings = [name for name in ("cann_calls", "stacks") if timelines[f"has_{name}"].all()]
    unseen = [cause for cause, flag in RECORDED_BY.items() if not timelines[flag].all()]
    for cause in CAUSES:
        if cause in by_cause or cause not in unseen:
            names = {"metric": "idle_cause", "name": cause, "series": " ".join([cause, *settings])}
            yield by_cause.get(cause, {"value": 0}) | names


def _memory(memory: pd.DataFrame) -> Iterator[Row]:
    for name in () if memory.empty else ("allocated", "reserved"):
        peaks = memory.set_index("rank")[f"peak_{name}_bytes"].dropna()
        if len(peaks):
            worst = {"value": peaks.max(), "rank": peaks.idxmax()}
            yield {"metric": "peak_memory", "name": name, **worst}


def _links(links: pd.DataFrame) -> Iterator[Row]:
    """The median link shows a fault of the whole network, which no link within one run does."""
    if links.empty:
        return
    large = links["bytes"] >= thresholds("findings")["links"]["least_megabytes"] * 1e6
    rates = links[large & (links["gb_per_s"] > 0)]
    medians = rates["gb_per_s"].groupby(rates["transport"] + " " + rates["op_type"]).median()
    for name, rate in medians.items():
        yield {"metric": "bandwidth", "name": name, "value": rate}
    if count := link_count(links.dropna(subset="usual_gb_per_s")):
        yield {"metric": "links_compared", "name": "all", "value": count}
    pairs = defaultdict(list)
    for link in links[links["slow"]].to_dict("records"):
        pairs[_pair_name(link)].append(link)
    slow = (_slow_link(name, rows) for name, rows in pairs.items())
    yield from sorted(slow, key=lambda row: -row["value"])[:_SLOW_LINKS_KEPT]


def _pair_name(link: Row) -> str:
    """The same for both directions, such as `HCCS 1-3`."""
    if link["dst_rank"] is None:
        return f"{link['transport']} {link['src_rank']}-#{link['dst_in_group']}"
    return "{} {}-{}".format(link["transport"], *sorted((link["src_rank"], link["dst_rank"])))


def _slow_link(name: str, rows: list[Row]) -> Row:
    """`rows` are the pair's slow rows of `links`, the costliest first."""
    lead = rows[0]

    def cards(host: str) -> str | None:
        ends = [(lead[f"{end}_{host}"], lead[f"{end}_device"]) for end in ("src", "dst")]
        known = all(pd.notna(each) for end in ends for each in end)
        return (
            " ↔ ".join(f"{machine}:{device}" for machine, device in sorted(ends)) if known else None
        )

    by_type = {row["op_type"]: row["lost_us"] for row in reversed(rows)}
    # A card may be another rank tomorrow, and a container may have another host name.
    hardware = cards("host_id")
    return {
        "metric": "slow_link",
        "name": name,
        "value": sum(by_type.values()),
        "share": lead["gb_per_s"] / lead["usual_gb_per_s"],
        "rank": lead["src_rank"],
        "place": cards("host"),
        "series": f"{lead['transport']} {hardware}" if hardware else name,
    }
