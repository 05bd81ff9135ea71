"""Merge clusters into runs: the sure cases first, then the nearest in time."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from ascend_assets.readers.captures.cluster import Cluster
from ascend_assets.readers.captures.identity import overlap, simultaneous
from ascend_assets.readers.captures.names import producer_of_folder, stamp_in

Allowed = Callable[[Cluster, Cluster], bool]

# Each cluster is compared with this many others, so that the work grows with the captures' number
# and not with its square.
_NEIGHBOURS = 64


def merge_upwards(clusters: list[Cluster], slack_ns: float, depth: int = 0) -> list[Cluster]:
    """Merge within each folder, then across its subfolders: the nearer in the tree, the sooner."""
    here, below = [], defaultdict(list)
    for cluster in clusters:
        if len(cluster.folders) > depth:
            below[cluster.folders[depth]].append(cluster)
        else:
            here.append(cluster)
    here = _merge_untimed(merge_timed(here, slack_ns))
    if not below:
        return here
    for folder in sorted(below):
        here += merge_upwards(below[folder], slack_ns, depth + 1)
    return merge_timed(here, slack_ns)


def merge_timed(
    clusters: list[Cluster], slack_ns: float, allowed: Allowed = lambda one, other: True
) -> list[Cluster]:
    """Merge those whose times overlap, or nearly. Those without times are left as they are."""
    if len(clusters) < 2:
        return clusters

    def at_once(one: Cluster, other: Cluster) -> bool:
        assert one.time and other.time
        return simultaneous(one.time, other.time) and allowed(one, other)

    def within_slack(one: Cluster, other: Cluster) -> bool:
        assert one.time and other.time
        slack = slack_ns if _clocks_may_differ(one, other) else 0
        return overlap(one.time, other.time) >= -slack and allowed(one, other)

    timed = sorted((c for c in clusters if c.time), key=lambda cluster: cluster.time or ())
    timed = _sweep(timed, at_once)
    # Those of one cycle are compared first: skew can put many other cycles between them.
    by_steps = defaultdict(list)
    for cluster in timed:
        by_steps[cluster.steps].append(cluster)
    unsure = by_steps.pop(None, [])
    timed = unsure + [
        c for same in by_steps.values() for c in _nearest(same, slack_ns, within_slack)
    ]
    timed = _nearest(sorted(timed, key=lambda c: c.time or ()), slack_ns, within_slack)
    return timed + [cluster for cluster in clusters if not cluster.time]


def merge_labelled(clusters: list[Cluster]) -> list[Cluster]:
    """Merge what a layout calls one run, whatever the clocks say, unless ranks or steps clash."""
    timed = sorted((c for c in clusters if c.time), key=lambda cluster: cluster.time or ())
    merged = _nearest(timed, float("inf"), lambda one, other: True)
    return _first_fit(merged, [c for c in clusters if not c.time], lambda one, other: True)


def _clocks_may_differ(one: Cluster, other: Cluster) -> bool:
    """Slack is for the processes of one job on several hosts, not for one host's repeated tries."""
    if one.ranked and other.ranked:
        return True
    hosts = one.hosts | other.hosts
    return not (one.anonymous or other.anonymous) and (len(hosts) > 1 or None in hosts)


def _sweep(clusters: list[Cluster], fits: Allowed) -> list[Cluster]:
    """Put each cluster, in order of start, into the nearest one that is still under way."""
    merged: list[Cluster] = []
    under_way: list[Cluster] = []
    for cluster in clusters:
        assert cluster.time
        under_way = [c for c in under_way[-_NEIGHBOURS:] if c.time and c.time[1] >= cluster.time[0]]
        for earlier in sorted(under_way, key=cluster.distance):
            if fits(earlier, cluster) and earlier.agrees_with(cluster):
                earlier.absorb(cluster)
                break
        else:
            merged.append(cluster)
            under_way.append(cluster)
    return merged


def _nearest(clusters: list[Cluster], slack_ns: float, fits: Allowed) -> list[Cluster]:
    """Merge pairs of clusters, which are in order of start, the nearest pairs first."""
    pairs = []
    for first, one in enumerate(clusters):
        for second, other in enumerate(clusters[first + 1 : first + 1 + _NEIGHBOURS], first + 1):
            assert one.time and other.time
            if other.time[0] - one.time[1] > slack_ns:
                break
            if one.agrees_with(other) and fits(one, other):
                pairs.append((one.distance(other), first, second))
    owner = list(range(len(clusters)))
    for _, first, second in sorted(pairs):
        first, second = sorted((_root(owner, first), _root(owner, second)))
        if first != second and clusters[first].agrees_with(clusters[second]):
            clusters[first].absorb(clusters[second])
            owner[second] = first
    return [cluster for index, cluster in enumerate(clusters) if owner[index] == index]


def _root(owner: list[int], index: int) -> int:
    while owner[index] != index:
        owner[index] = owner[owner[index]]
        index = owner[index]
    return index


def _merge_untimed(clusters: list[Cluster]) -> list[Cluster]:
    """Without times, the folder decides. A stray table still keeps out of a dated run."""

    def fits(run: Cluster, newcomer: Cluster) -> bool:
        by_profiler = producer_of_folder(newcomer.captures[0].path.name) is not None
        return run.time is None or by_profiler or (run.ranked and newcomer.ranked)

    return _first_fit([c for c in clusters if c.time], [c for c in clusters if not c.time], fits)


def _first_fit(runs: list[Cluster], newcomers: Iterable[Cluster], fits: Allowed) -> list[Cluster]:
    """Put each newcomer into the run that the stamp in its name is nearest to, else the first."""
    for newcomer in sorted(newcomers, key=lambda c: (not c.name, _stamp(c), c.captures[0].name)):
        stamp = _stamp(newcomer)
        for run in sorted(runs[-_NEIGHBOURS:], key=lambda run: abs(_stamp(run) - stamp)):
            if fits(run, newcomer) and run.agrees_with(newcomer):
                run.absorb(newcomer)
                break
        else:
            runs.append(newcomer)
    return runs


def _stamp(cluster: Cluster) -> int:
    return int(stamp_in(cluster.captures[0].name.rpartition("/")[2]) or 0)
