"""Sending one notification to one target, and knowing whether it was accepted.

A target's URL is a secret, so it reaches no message, log or file.
"""

import copy
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from pydantic import SecretStr

from ascend_assets.core.errors import UsageError
from ascend_assets.core.resources import Language, text
from ascend_assets.core.safe_names import escape_controls, short_hash
from ascend_assets.render import formats
from ascend_assets.store.outbox import Notification
from ascend_assets.store.settings import Settings

_APPRISE_TYPES = {"error": "failure", "warning": "warning", "info": "info"}
# Each refuses a message inside an HTTP 200, and Apprise takes some of those for success.
_ROBOTS = ("dingtalk", "wecombot", "feishu")
_ROBOT_BYTES = 2048  # WeCom's limit, which is the lowest.
_CAUSE_LENGTH = 120


@dataclass(frozen=True)
class Target:
    """One URL or, if the URL lists recipients, one of them. So one refusal holds up nobody else."""

    id: str
    url_hash: str
    place: str
    """Its name in messages, such as `notify.urls[1]`."""
    plugin: Any = field(repr=False)

    def send(self, notification: Notification, lang: Language) -> str | None:
        """None if it was delivered, and else the cause."""
        with _logging_off():
            try:
                if self.plugin.secure_protocol in _ROBOTS:
                    return _post_to_robot(self.plugin, notification)
                if _send_with_apprise(self.plugin, notification):
                    return None
            except Exception:  # An isolation boundary: a library's error may quote the URL.
                pass
        return text("notify.no_answer", lang)


def url_hash(url: SecretStr) -> str:
    return short_hash(repr(url.get_secret_value()))


def alert_urls(settings: Settings) -> list[tuple[SecretStr, str]]:
    """The home's own URLs and those of all `[[jobs]]` entries, each with its name in messages."""
    lists = {"notify.urls": settings.notify.urls}
    for number, rule in enumerate(settings.jobs, start=1):
        lists[f"notify_urls of [[jobs]] entry {number}"] = rule.notify_urls or ()
    return [
        (url, f"{setting} (number {number})")
        for setting, urls in lists.items()
        for number, url in enumerate(urls, start=1)
    ]


class Routes:
    """Which targets get the alerts of which job."""

    def __init__(self, settings: Settings) -> None:
        """Raises `UsageError` for a URL that could never get a message."""
        self._settings = settings
        self._by_url: dict[SecretStr, list[Target]] = {}
        for url, place in alert_urls(settings):
            if url not in self._by_url:
                self._by_url[url] = _targets(url, place)
        found = (target for targets in self._by_url.values() for target in targets)
        self.targets = list({target.id: target for target in found}.values())

    def of_job(self, job: str | None) -> set[str]:
        """The ids of its targets. Without a job, those of the home's default targets."""
        own = None if job is None else self._settings.for_job(job).notify_urls
        urls = self._settings.notify.urls if own is None else own
        return {target.id for url in urls for target in self._by_url[url]}

    def allowed(self, event: str, jobs: Sequence[str]) -> set[str]:
        """The ids of the targets that may see a message about `jobs`."""
        if event == "missing_root":  # It names no job, and it leaves all of them unchecked.
            return self.of_job(None).union(*map(self.of_job, jobs))
        return set.intersection(*map(self.of_job, jobs)) if jobs else self.of_job(None)


def heartbeat_targets(settings: Settings) -> list[Target]:
    url = settings.notify.heartbeat_url
    return _targets(url, "notify.heartbeat_url") if url else []


def check_targets(settings: Settings) -> None:
    """For the start of a command: a mistyped URL must not wait for the first alert to show."""
    Routes(settings)
    heartbeat_targets(settings)


def _targets(url: SecretStr, place: str) -> list[Target]:
    if find_spec("apprise") is None:
        raise UsageError("notify.not_installed")
    import apprise

    def load() -> Any:
        with _logging_off():
            asset = apprise.AppriseAsset(app_id="ascend-assets")
            return apprise.Apprise.instantiate(url.get_secret_value(), asset=asset)

    plugin = load()
    is_mail = plugin is not None and plugin.secure_protocol == "mailtos"
    if plugin is None or (is_mail and not plugin.targets):
        raise UsageError("notify.bad_url", place=place)
    attribute = next((a for a in ("targets", "channels") if getattr(plugin, a, None)), "")
    recipients = getattr(plugin, attribute, None)
    # A robot's targets are the people that it mentions, all in one message.
    if not isinstance(recipients, list) or plugin.secure_protocol in _ROBOTS:
        return [Target(url_hash(url), url_hash(url), place, plugin)]

    if is_mail:
        recipients = [*recipients, *((False, to) for to in sorted(plugin.cc | plugin.bcc))]
    targets = []
    for number, recipient in enumerate(recipients, start=1):
        alone = load()
        setattr(alone, attribute, [recipient])
        if is_mail:
            alone.cc, alone.bcc = set(), set()
        # Not of the whole URL: taking one recipient out of it must not make the others new.
        identity = short_hash(repr((plugin.url_id() or url_hash(url), recipient)))
        name = f"{place}, recipient {number}" if len(recipients) > 1 else place
        targets.append(Target(identity, url_hash(url), name, alone))
    return targets


def _ending(notification: Notification) -> list[str]:
    """The link, and the fields for a receiver that only sees text."""
    fields = notification.fields
    names = (name for name in ("severity", "event", "status", "job") if name in fields)
    summary = " ".join(["[ascend-assets]", *(f"{name}={fields[name]}" for name in names)])
    return [*filter(None, [fields.get("url")]), summary]


def _send_with_apprise(plugin: Any, notification: Notification) -> bool:
    import apprise

    fields, plugin = notification.fields, copy.copy(plugin)
    if hasattr(plugin, "payload_extras"):  # The JSON, form and XML webhooks.
        plugin.payload_extras = fields | plugin.payload_extras
    kind = "success" if fields["status"] == "resolved" else _APPRISE_TYPES[fields["severity"]]
    body = "\n".join([*notification.lines, *_ending(notification)])
    sender = apprise.Apprise(plugin)
    return bool(sender.notify(body, notification.title, kind, apprise.NotifyFormat.TEXT))


def _post_to_robot(robot: Any, notification: Notification) -> str | None:
    import requests

    # These services read <at …> and <@…> as mentions, and a job's name is only text.
    start, ending = (
        "\n".join(lines).replace("<", "＜").encode()
        for lines in ([notification.title, *notification.lines], ["", *_ending(notification)])
    )
    content = start[: max(_ROBOT_BYTES - len(ending), 0)].decode(errors="ignore") + ending.decode()
    payload: dict[str, Any] = {"msgtype": "text", "text": {"content": content}}
    if robot.secure_protocol == "wecombot":
        url = robot.api_url
    else:
        url = robot.notify_url.format(token=robot.token)
    if robot.secure_protocol == "feishu":
        payload = {"msg_type": "text", "content": {"text": content}}
    if robot.secure_protocol == "dingtalk":
        payload["at"] = {"atMobiles": robot.targets}
        if robot.secret:
            url += "&timestamp={}&sign={}".format(*robot.get_signature())
    response = requests.post(
        url, json=payload, timeout=robot.request_timeout, verify=robot.verify_certificate
    )
    answer = response.json()
    code = answer.get("errcode", answer.get("code"))
    if response.ok and code == 0:
        return None
    cause = f"{code}: {answer.get('errmsg', answer.get('msg'))}"
    for secret in filter(None, (getattr(robot, name, None) for name in ("token", "secret", "key"))):
        cause = cause.replace(secret, "…")
    return formats.shortened(escape_controls(cause), _CAUSE_LENGTH)


@contextmanager
def _logging_off() -> Iterator[None]:
    """Apprise, requests and urllib3 all log URLs, and Dagster may be recording their loggers."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(before)
