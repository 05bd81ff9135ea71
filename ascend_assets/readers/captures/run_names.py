"""Names for runs that are safe as folder names and as partition keys."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from ascend_assets.model.names import short_hash, slug
from ascend_assets.readers.captures.cluster import Cluster

_CAPTURE_SUFFIX = re.compile(r"_ascend_(pt|ms)$")


class RunNamer:
    """Gives each run its own name, even on a disk that ignores letter case."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {name.lower() for name in taken}

    def name(self, job: str, label: str | None, cluster: Cluster) -> str:
        """`<job>-<folder or label>-<start in UTC>`, without the parts that the run lacks."""
        first = min(capture.name for capture in cluster.captures)
        folder = label or "-".join(part for part in cluster.folders if part != job)
        if not (folder or cluster.time) and len(cluster.captures) == 1:
            folder = _CAPTURE_SUFFIX.sub("", first.rpartition("/")[2])
        parts = [slug(job), *([slug(folder, 30)] if folder and folder != job else [])]
        if cluster.time:
            parts.append(f"{datetime.fromtimestamp(cluster.time[0] // 10**9, UTC):%Y%m%d-%H%M%S}")
        plain = name = "-".join(parts)
        attempt = 0
        while name.lower() in self._taken:
            name = f"{plain}-{short_hash(f'{first} {attempt}', 3)}"
            attempt += 1
        self._taken.add(name.lower())
        return name
