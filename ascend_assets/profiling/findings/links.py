"""Time lost on a link that is slower than similar links."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from ascend_assets.core.ranges import numbers_text
from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.findings.facts import Facts, UnclaimedTime
from ascend_assets.profiling.findings.finding import Finding, applying
from ascend_assets.profiling.replay import fixes

Link = dict[Any, Any]

_PEERS_FOR_A_CARD = 3


def slow_links(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    if facts.links.empty or not facts.links["slow"].any():
        return []
    faults = list(_faults(facts.links[facts.links["slow"]].to_dict("records")))
    found = [_finding(facts, unclaimed, links, card, len(faults)) for card, links in faults]
    found.sort(key=lambda finding: -finding.recoverable_us)
    # A collective ends with its slowest link, so every rank of the stage loses that link's time.
    stage = facts.ranks["stage"]
    lost = {stage[each.rank]: each.recoverable_us for each in reversed(found)}
    unclaimed.claim_waiting(stage.map(lost).astype(float))
    return found[: thresholds("findings")["rows_per_kind"]]


def _ends(link: Link) -> tuple[Any, Any]:
    """An unresolved peer is a text, so that it equals no rank."""
    if pd.isna(link["dst_rank"]):
        return link["src_rank"], f"{link['group']} {link['dst_in_group']}"
    return link["src_rank"], link["dst_rank"]


def _faults(slow: list[Link]) -> Iterator[tuple[int | None, list[Link]]]:
    """The slow rows by their likely cause: a card that many of them share, or else one link."""
    peers = defaultdict(set)
    for src, dst in map(_ends, slow):
        peers[src].add(dst)
        peers[dst].add(src)
    cards = {r for r in peers if not isinstance(r, str) and len(peers[r]) >= _PEERS_FOR_A_CARD}
    faults = defaultdict(list)
    for link in slow:
        card = max(
            filter(cards.__contains__, _ends(link)), key=lambda r: len(peers[r]), default=None
        )
        faults[card, link["transport"], card is None and frozenset(_ends(link))].append(link)
    for (card, _, _), links in faults.items():
        several = len({frozenset(_ends(link)) for link in links}) > 1
        yield (card if several else None), links


def _finding(
    facts: Facts, unclaimed: UnclaimedTime, links: Sequence[Link], card: int | None, count: int
) -> Finding:
    # Links work in parallel and collectives in turn: each type costs what its worst link loses.
    worst: dict[str, Link] = {}
    for link in sorted(links, key=lambda link: -link["lost_us"]):
        worst.setdefault(link["op_type"], link)
    lead, lost_us = next(iter(worst.values())), sum(link["lost_us"] for link in worst.values())
    rank = card if card is not None and card in facts.ranks.index else lead["src_rank"]
    exposed_us = unclaimed.exposed_us[rank]
    ranks = sorted({end for link in links for end in _ends(link) if not isinstance(end, str)})
    resolved = pd.notna(lead["dst_rank"])
    values = lead | {
        "card": card,
        "peers": numbers_text(each for each in ranks if each != card) or "?",
        "share": lead["gb_per_s"] / lead["usual_gb_per_s"],
        "lost_us": lost_us,
        "exposed_us": exposed_us,
        "count": count,
    }
    details = applying(
        link_peer_unread=not resolved and card is None,
        link_of_card=card is not None,
        link_both_ways=card is None and len({link["src_rank"] for link in links}) > 1,
        link_hosts=all(
            pd.notna(lead[f"{e}_{n}"]) for e in ("src", "dst") for n in ("host", "device")
        ),
        link_between_hosts=lead["transport"] == "RDMA",
        link_inside_host=lead["transport"] != "RDMA",
        link_hidden=exposed_us < lost_us,
        several_links=count > 1,
    )
    saved_us = exposed_us if exposed_us < lost_us else lost_us
    source = lead["source_file"], None
    opening = applying(link_peer_read=resolved)
    fix = fixes.faster_link(rank, {op_type: link["lost_us"] for op_type, link in worst.items()})
    described = lead["op_type"], None, source, opening
    return Finding("slow_link", saved_us, rank, ranks, values, details, *described, fix=fix)
