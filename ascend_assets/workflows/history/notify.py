"""Telling people what history found, through Apprise. The URLs reach no message or log."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec

import pandas as pd

from ascend_assets.analysis.history.news import News, current_news
from ascend_assets.data import text, thresholds
from ascend_assets.model.errors import AscendAssetsError
from ascend_assets.model.message import Message
from ascend_assets.model.settings import Settings
from ascend_assets.report.data_table import records
from ascend_assets.report.formats import visible
from ascend_assets.report.history import words
from ascend_assets.report.history.links import FLEET_FILE, job_file
from ascend_assets.store.history import (
    Letter,
    Outbox,
    Round,
    read_outbox,
    save_last_round,
    save_outbox,
)
from ascend_assets.store.locks import locked
from ascend_assets.workflows.history.due import notify_targets
from ascend_assets.workflows.history.refresh import History
from ascend_assets.workflows.home import Home

_SECONDS_A_DAY = 86_400
_WORDING = {
    "slowdown": ("slowdowns", words.slowdown_event),
    "unusable": ("runs", words.broken_event),
    "straggler": ("repeat_stragglers", words.straggler_event),
}


def close_round(home: Home, history: History, *, quietly: bool = False) -> list[str]:
    """Notify, and note that this refresh is done. Gives what went wrong in it, in words."""
    failures = [] if quietly else notify(home, history)
    worded = [problem.render(home.settings.lang) for problem in (*history.problems, *failures)]
    state = "" if quietly else history.state
    save_last_round(home.store, Round(state, time.time(), worded, unsent=bool(failures)))
    return worded


def notify(home: Home, history: History) -> list[Message]:
    """Send what is new, and what could not be sent before. Failures are given, never raised."""
    if not (targets := notify_targets(home.settings)):
        return []
    if find_spec("apprise") is None:
        return [Message("notify.not_installed")]
    try:
        with locked(home.store.lock_file("outbox")):
            outbox = read_outbox(home.store)
            _readdress(outbox, list(targets))
            _write_letters(outbox, history, home.settings)
            save_outbox(home.store, outbox)
            return list(_send(home, outbox, targets))
    except AscendAssetsError as error:
        return [error.message]


def _readdress(outbox: Outbox, targets: list[str]) -> None:
    """Drop stale letters. Those for a URL that has been corrected go to what took its place."""
    oldest = time.time() - thresholds("history")["notify"]["give_up_days"] * _SECONDS_A_DAY
    added = set(targets) - set(outbox.targets)
    for letter in outbox.unsent:
        if not set(letter.targets) <= set(targets):
            letter.targets = [each for each in targets if each in letter.targets or each in added]
    outbox.unsent = [each for each in outbox.unsent if each.targets and each.written_at >= oldest]
    outbox.targets = targets


def _write_letters(outbox: Outbox, history: History, settings: Settings) -> None:
    found = current_news(history.tables, history.stragglers, pd.Timestamp.now("UTC"))
    known = set(outbox.told)
    for news in found:
        if not news.marks & known:
            title, body = _worded(news, history, settings)
            outbox.unsent.append(Letter(title, body, list(outbox.targets), time.time()))
    outbox.told = sorted(known.union(*(news.marks for news in found)))


def _worded(news: News, history: History, settings: Settings) -> tuple[str, str]:
    table, wording = _WORDING[news.kind]
    row = records(history[table].loc[[news.position]])[0]
    event = wording(row, settings.lang)
    summary = words.one_line(event, settings.lang)
    lines = [summary, *event.details]
    if settings.report_url:
        page = job_file(row["job"]) if "job" in row else FLEET_FILE
        lines.append(f"{settings.report_url.rstrip('/')}/{page}")
    title = text(
        f"notify.title.{news.kind}", settings.lang, subject=" ".join(event.subject.split())
    )
    return visible(title), visible("\n".join(lines))


def _send(home: Home, outbox: Outbox, targets: Mapping[str, str]) -> Iterator[Message]:
    """Gives the failures, which name a target by its place in the settings."""
    for number, (target, url) in enumerate(targets.items(), start=1):
        waiting = [letter for letter in outbox.unsent if target in letter.targets]
        for done, letter in enumerate(waiting):
            if failure := _post(url, letter):
                # The others would only wait for the same timeout.
                yield Message(failure, {"number": number, "count": len(waiting) - done})
                break
            letter.targets.remove(target)
            outbox.unsent = [each for each in outbox.unsent if each.targets]
            save_outbox(home.store, outbox)


def _post(url: str, letter: Letter) -> str | None:
    """The key of the message that says why it failed, or None."""
    import apprise

    with _logging_off():
        try:
            sender = apprise.Apprise(asset=apprise.AppriseAsset(app_id="ascend-assets"))
            if not sender.add(url):
                return "notify.bad_url"
            sent = sender.notify(letter.body, letter.title, body_format=apprise.NotifyFormat.TEXT)
        except Exception:  # An isolation boundary: a plug-in's error may quote the URL.
            return "notify.failed"
    return None if sent else "notify.failed"


@contextmanager
def _logging_off() -> Iterator[None]:
    """Apprise, requests and urllib3 all log URLs, and Dagster may be recording their loggers."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(before)
