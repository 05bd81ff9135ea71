"""The link matrix, as `communication_matrix.json` or in the vendor's analysis database."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ascend_assets.synthetic.database import new_tables
from ascend_assets.synthetic.spec import RunSpec
from ascend_assets.synthetic.summaries import kind_of
from ascend_assets.synthetic.timeline import Call
from ascend_assets.synthetic.truth import RankTotals

Links = dict[str, dict[str, Any]]
"""By `<src>-<dst>`."""

_SIZE, _TIME, _RATE = "Transit Size(MB)", "Transit Time(ms)", "Bandwidth(GB/s)"
# The vendor's keys are in lower case, and it finds `reduce` in reduceScatter first.
_SHORT_TYPES = {"reducescatter": "reduce"}
_ON_CHIP_GB_PER_S = 330
_RDMA_SHARE = 0.4
"""Of the bytes of a link inside a host, in the same time."""
_NOISE = 0.015
_SCHEMA = """
CREATE TABLE CommAnalyzerMatrix (hccl_op_name TEXT, group_name TEXT, src_rank TEXT, dst_rank TEXT,
    transport_type TEXT, transit_size NUMERIC, transit_time NUMERIC, bandwidth NUMERIC, step TEXT,
    type TEXT, op_name TEXT);
"""


def matrix_json(sums: RankTotals, spec: RunSpec, rank: int) -> str:
    """The frameworks sum the calls by step and type. msprof writes every call."""
    if spec.layout == "msprof":
        calls = (call for calls in sums.collective_calls.values() for call in calls)
        return json.dumps({f"{c.name}@{c.group_id}": _links(c, spec, rank) for c in calls})
    steps: dict[str, dict[str, dict[str, Links]]] = {}
    for step, kind, key, links in _entries(sums, spec, rank):
        steps.setdefault(step, {"p2p": {}, "collective": {}})[kind][key] = links
    return json.dumps(steps)


def add_matrix_to_database(path: Path, sums: RankTotals, spec: RunSpec, rank: int) -> None:
    rows = [
        (*key.split("@"), *pair.split("-"), *list(link.values())[:4], step, kind, link["Op Name"])
        for step, kind, key, links in _entries(sums, spec, rank)
        for pair, link in links.items()
    ]
    with new_tables(path, _SCHEMA) as database:
        database.insert("CommAnalyzerMatrix", rows)


def _entries(sums: RankTotals, spec: RunSpec, rank: int) -> Iterator[tuple[str, str, str, Links]]:
    for step_id, calls in sums.collective_calls.items():
        by_type = defaultdict(list)
        for call in calls:
            name = call.op.op_type.removeprefix("hcom_").strip("_").lower()
            by_type[kind_of(call), _SHORT_TYPES.get(name, name), call.group_id].append(call)
        for (kind, name, group), alike in by_type.items():
            each = [_links(call, spec, rank) for call in alike]
            total = {
                pair: _link(
                    link["Transport Type"],
                    sum(links[pair][_SIZE] for links in each),
                    sum(links[pair][_TIME] for links in each),
                )
                for pair, link in each[0].items()
            }
            picks = {"top1": each[0], "middle": each[-1], "bottom1": each[-1], "total": total}
            for pick, links in picks.items():
                yield f"step{step_id}", kind, f"{name}-{pick}@{group}", links


def _links(call: Call, spec: RunSpec, rank: int) -> Links:
    role = str(call.op.group)
    members, megabytes = spec.group(role, rank), call.op.payload_bytes / 1e6
    random = np.random.default_rng([spec.seed, rank, call.start_ns])
    healthy_ms = call.op.nanoseconds / spec.transfer_factor(role, rank) / 1e6
    own = members.index(rank)
    links = {f"{own}-{own}": _link("LOCAL", megabytes, megabytes / _ON_CHIP_GB_PER_S, call.name)}
    for peer in spec.peers(role, rank):
        inside = spec.host(peer) == spec.host(rank)
        size = megabytes * (1 if inside else _RDMA_SHARE)
        time = healthy_ms * spec.link_factor(rank, peer) * random.lognormal(0, _NOISE)
        transport = "HCCS" if inside else "RDMA"
        links[f"{own}-{members.index(peer)}"] = _link(transport, size, time, call.name)
    return links


def _link(transport: str, megabytes: float, milliseconds: float, call: str = "") -> dict[str, Any]:
    figures = {_SIZE: megabytes, _TIME: milliseconds, _RATE: round(megabytes / milliseconds, 4)}
    return {"Transport Type": transport, **figures, "Op Name": call}
