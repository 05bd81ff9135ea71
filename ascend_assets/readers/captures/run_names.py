"""Names for runs that are safe as folder names and as partition keys."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime

from ascend_assets.readers.captures.cluster import Cluster

_UNSAFE = re.compile(r"[^A-Za-z0-9_.]+|\.{2,}")
_CAPTURE_SUFFIX = re.compile(r"_ascend_(pt|ms)$")


def slug(text: str, longest: int = 40) -> str:
    """`text` in `[A-Za-z0-9._-]`. Where that loses something, a hash keeps texts apart."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    safe = _UNSAFE.sub("-", letters).strip("-.")
    if safe == text and 0 < len(safe) <= longest:
        return safe
    return f"{safe[: longest - 7].strip('-.')}-{_short_hash(text)}".lstrip("-")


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
            name = f"{plain}-{_short_hash(f'{first} {attempt}')}"
            attempt += 1
        self._taken.add(name.lower())
        return name


def _short_hash(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=3).hexdigest()
