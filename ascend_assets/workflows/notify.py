"""Telling people what history found, through Apprise. The targets' URLs never leave this module."""

import hashlib
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

import pandas as pd

from ascend_assets.analysis.history.news import News, current_news
from ascend_assets.data import text, thresholds
from ascend_assets.model.errors import AscendAssetsError
from ascend_assets.model.message import Message
from ascend_assets.model.settings import Settings
from ascend_assets.report import history_words as words
from ascend_assets.report.data_table import records
from ascend_assets.report.formats import visible
from ascend_assets.report.history_links import FLEET_FILE
from ascend_assets.store.history import Letter, Outbox, read_outbox, save_outbox
from ascend_assets.store.locks import locked
from ascend_assets.workflows.history import History
from ascend_assets.workflows.home import Home
from ascend_assets.workflows.links import job_page

_SECONDS_A_DAY = 86_400
_WORDING = {
    "slowdown": ("slowdowns", words.slowdown_event),
    "unusable": ("runs", words.broken_event),
    "straggler": ("repeat_stragglers", words.straggler_event),
}


@dataclass(frozen=True)
class Delivery:
    sent: int = 0
    problems: tuple[Message, ...] = ()
    """They name a target by its place in the settings."""


def notify(home: Home, history: History) -> Delivery:
    """Send what is new, and what could not be sent before. A failure is reported, never raised."""
    urls = [url.get_secret_value() for url in home.settings.notify.urls]
    if not urls:
        return Delivery()
    if find_spec("apprise") is None:
        return Delivery(problems=(Message("notify.not_installed"),))
    targets = {hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]: url for url in urls}
    try:
        with locked(home.store.lock_file("outbox")):
            outbox = read_outbox(home.store)
            _write_letters(outbox, history, home.settings, list(targets))
            outbox.tried_at = time.time()
            save_outbox(home.store, outbox)
            return _send(home, outbox, targets)
    except AscendAssetsError as error:
        return Delivery(problems=(error.message,))


def retry_is_due(home: Home) -> bool:
    """Whether a message is waiting, and was last tried long enough ago."""
    if not home.settings.notify.urls:
        return False
    outbox = read_outbox(home.store)
    waited = time.time() - outbox.tried_at
    return bool(outbox.unsent and waited >= thresholds("history")["notify"]["retry_seconds"])


def _write_letters(
    outbox: Outbox, history: History, settings: Settings, targets: list[str]
) -> None:
    known, marks = set(outbox.told), set(outbox.told)
    for news in current_news(history.tables, history.stragglers, pd.Timestamp.now("UTC")):
        if not news.marks & known:
            title, body = _worded(news, history, settings)
            outbox.unsent.append(Letter(title, body, list(targets), time.time()))
        marks |= news.marks
    outbox.told = sorted(marks)

    oldest = time.time() - thresholds("history")["notify"]["give_up_days"] * _SECONDS_A_DAY
    outbox.unsent = [letter for letter in outbox.unsent if letter.written_at >= oldest]
    for letter in outbox.unsent:
        if not set(letter.targets) <= set(targets):
            # A URL that never worked was corrected: its letters go to what took its place.
            replacements = [target for target in targets if target not in outbox.targets]
            letter.targets = [t for t in targets if t in letter.targets or t in replacements]
    outbox.unsent = [letter for letter in outbox.unsent if letter.targets]
    outbox.targets = targets


def _worded(news: News, history: History, settings: Settings) -> tuple[str, str]:
    table, wording = _WORDING[news.kind]
    row = records(history[table].loc[[news.position]])[0]
    event = wording(row, settings.lang)
    summary = words.one_line(event, settings.lang)
    lines = [summary, *event.details]
    if settings.report_url:
        page = job_page(row["job"]) if "job" in row else FLEET_FILE
        lines.append(f"{settings.report_url.rstrip('/')}/{page}")
    title = text(
        f"notify.title.{news.kind}", settings.lang, subject=" ".join(event.subject.split())
    )
    return visible(title), visible("\n".join(lines))


def _send(home: Home, outbox: Outbox, targets: Mapping[str, str]) -> Delivery:
    sent, problems = 0, []
    for number, (target, url) in enumerate(targets.items(), start=1):
        waiting = [letter for letter in outbox.unsent if target in letter.targets]
        for done, letter in enumerate(waiting):
            if failure := _post(url, letter):
                # The others would only wait for the same timeout.
                problems.append(Message(failure, {"number": number, "count": len(waiting) - done}))
                break
            sent += 1
            letter.targets.remove(target)
            outbox.unsent = [each for each in outbox.unsent if each.targets]
            save_outbox(home.store, outbox)
    return Delivery(sent, tuple(problems))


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
