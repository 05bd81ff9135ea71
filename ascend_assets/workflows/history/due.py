"""Whether history needs a refresh. Finding that it does not opens no table."""

import time
from collections.abc import Sequence
from importlib.metadata import version

from ascend_assets.model.names import short_hash
from ascend_assets.model.settings import Settings
from ascend_assets.report.history.links import FLEET_FILE
from ascend_assets.store.folders import StoredResult
from ascend_assets.store.history import accepted_runs, read_last_round
from ascend_assets.workflows.home import Home

HISTORY_JOB = "history"


def history_state(home: Home, stored: Sequence[StoredResult] | None = None) -> str:
    """Changes with anything that a refresh reads, and with whom it tells."""
    runs = home.store.complete_runs() if stored is None else stored
    state = (
        [(run.key, run.marker.made_at) for run in runs],
        [(piece.key, piece.marker.made_at) for piece in home.store.complete_kernels()],
        sorted(accepted_runs(home.store)),
        list(notify_targets(home.settings)),
        home.settings.lang,
        version("ascend-assets"),
    )
    return short_hash(repr(state))


def is_due(home: Home, retry_seconds: float = 0, oldest_seconds: float = float("inf")) -> bool:
    """A round that left a message unsent is repeated after `retry_seconds`."""
    if not home.store.results.is_dir():
        return False  # An empty fleet page would hide the list of the first runs as they are made.
    last = read_last_round(home.store)
    age = time.time() - last.at
    return (
        age >= (retry_seconds if last.unsent else oldest_seconds)
        or last.state != history_state(home)
        or not (home.store.results / FLEET_FILE).is_file()
    )


def notify_targets(settings: Settings) -> dict[str, str]:
    """The secret URLs, by hashes that may be stored."""
    urls = (url.get_secret_value() for url in settings.notify.urls)
    return {short_hash(repr(url)): url for url in urls}
