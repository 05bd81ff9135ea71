"""Saying that monitoring itself has stopped, since silence is taken to mean that all is well.

`python -m` on this module sends that alert for an `up` that was killed.
"""

import contextlib
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from ascend_assets.core.errors import AscendAssetsError, message_of
from ascend_assets.core.messages import Message
from ascend_assets.core.resources import text, thresholds
from ascend_assets.history.alerts.alert import Alert
from ascend_assets.history.alerts.notify import open_notifier
from ascend_assets.history.alerts.targets import check_targets, heartbeat_targets
from ascend_assets.history.refresh_due import is_due
from ascend_assets.store.history_files import last_scan_time, read_refresh_state
from ascend_assets.store.home import Home, open_home
from ascend_assets.store.outbox import Notification

MONITORING_STOPPED = "monitoring_stopped"

# It waits for a line from `up`. If the pipe ends without one, `up` was killed.
_GUARD = 'read _ || exec "$@"'


def report(home: Home, command: str, cause: Message | None) -> list[Message]:
    """Say that `command` has stopped checking captures or, with no `cause`, that it is working.

    Returns what went wrong in sending that.
    """
    settings, event_id = home.settings, f"monitoring {command}"
    if not (settings.notify.urls or settings.notify.heartbeat_url):
        return []
    alerts = []
    if cause:
        facts = {"root": socket.gethostname(), "name": command, "count": 1}
        facts["cause"] = cause.render(settings.lang)
        alerts.append(Alert(MONITORING_STOPPED, None, facts, frozenset({event_id})))
    try:
        with open_notifier(home) as notifier:
            outbox = notifier.outbox
            was_stopped = any(event_id in delivery.event_ids for delivery in outbox.deliveries)
            notifier.update(alerts, has_ended=lambda delivery: event_id in delivery.event_ids)
            # Whatever else is waiting is tried again by the next refresh of history.
            failures = notifier.send() if cause or was_stopped else []
            limits = thresholds("history")["monitoring"]
            is_time = time.time() - outbox.heartbeat_at >= limits["heartbeat_seconds"]
            # If alerts reach nobody, the heartbeat's service is the only one left to say so.
            reaches_nobody = any(
                each.pending
                and not each.delivered
                and each.attempts >= limits["undelivered_attempts"]
                and each.event_ids
                for each in outbox.deliveries
            )
            if not (cause or reaches_nobody) and (command != "up" or is_time):
                failures += _send_heartbeat(home)
                outbox.heartbeat_at = time.time()
                notifier.save()
            return failures
    except AscendAssetsError as error:
        return [error.message]


def _send_heartbeat(home: Home) -> Iterator[Message]:
    lang = home.settings.lang
    title = text("notify.heartbeat", lang, host=socket.gethostname())
    fields = {"severity": "info", "event": "heartbeat", "status": "firing"}
    for target in heartbeat_targets(home.settings):
        if cause := target.send(Notification(title, [], fields), lang):
            yield Message("notify.heartbeat_failed", {"cause": cause})


@contextlib.contextmanager
def reporting_failure(home: Home, command: str) -> Iterator[None]:
    """An error that ends the block is sent as an alert, and raised again."""
    try:
        yield
    except Exception as error:
        report(home, command, message_of(error))
        raise


@contextlib.contextmanager
def up_watchdog(home: Home) -> Iterator[None]:
    """For `up`: send an alert if it stalls, fails, is stopped or is killed within the block."""
    check_targets(home.settings)
    if not (home.settings.notify.urls or home.settings.notify.heartbeat_url):
        yield
        return
    command = ["/bin/sh", "-c", _GUARD, "sh", sys.executable, "-P", "-m", __name__, str(home.path)]
    ending, cause = threading.Event(), Message("monitoring.stopped")
    watchdog = threading.Thread(target=_watch, args=(home, ending), daemon=True)
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as guard:
        watchdog.start()
        try:
            yield
        except Exception as error:
            cause = message_of(error)
            raise
        finally:
            ending.set()
            watchdog.join()
            report(home, "up", cause)
            guard.communicate(b"\n")


class Watchdog:
    """Notices that Dagster's processes are alive, but that a sensor or the refresh does no work."""

    def __init__(self, home: Home, started: float) -> None:
        self._home, self._started = home, started
        self._current_at = started
        """When history was last seen to be up to date."""

    def check(self, now: float) -> None:
        home, limits = self._home, thresholds("history")["monitoring"]
        searched = last_scan_time(home.store)
        # Whatever keeps this from being known also keeps history from being refreshed.
        with contextlib.suppress(Exception):
            # The refresh follows changed settings. By the old ones, it would always look due.
            current = open_home(home.path, create=False)
            if not is_due(current, thresholds("history")["notify"]["retry_seconds"]):
                self._current_at = now
        unsearched = now - max(searched, self._started)
        unrefreshed = now - max(self._current_at, read_refresh_state(home.store).at)
        longest = limits["stalled_seconds"] + home.settings.sensor_interval_seconds
        if unsearched > longest:
            report(home, "up", Message("monitoring.no_search", {"minutes": unsearched / 60}))
        elif unrefreshed > longest:
            report(home, "up", Message("monitoring.no_refresh", {"minutes": unrefreshed / 60}))
        elif searched > self._started:
            report(home, "up", None)


def _watch(home: Home, ending: threading.Event) -> None:
    watchdog = Watchdog(home, time.time())
    while not ending.wait(2 * home.settings.sensor_interval_seconds):
        watchdog.check(time.time())


if __name__ == "__main__":
    report(open_home(sys.argv[1], create=False), "up", Message("monitoring.killed"))
