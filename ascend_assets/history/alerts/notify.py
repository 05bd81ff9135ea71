"""Turning alerts into notifications: one message for each problem, sent until it is delivered."""

import socket
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ascend_assets.core.errors import InputError
from ascend_assets.core.messages import Message, Value
from ascend_assets.core.resources import text
from ascend_assets.history.alerts.alert import ALERT_KINDS, Alert
from ascend_assets.history.alerts.alert_text import alert_text
from ascend_assets.history.alerts.targets import Routes, Target
from ascend_assets.history.pages.wording import one_line
from ascend_assets.report.page_paths import FLEET_FILE, job_file
from ascend_assets.store.home import Home
from ascend_assets.store.locks import locked
from ascend_assets.store.outbox import Delivery, Notification, Outbox, read_outbox, save_outbox
from ascend_assets.store.server_state import result_url

_LISTED = 15
# A target that is down makes each message wait for the same timeout.
_FAILURES_PER_TARGET = 3


@contextmanager
def open_notifier(home: Home) -> Iterator["Notifier"]:
    with locked(home.store.lock_file("outbox")):
        yield Notifier(home, Routes(home.settings), read_outbox(home.store))


def send_test(home: Home, job: str | None) -> list[tuple[str, str | None]]:
    """Each target's name, with the cause if it did not accept the message."""
    routes, lang = Routes(home.settings), home.settings.lang
    targets = [each for each in routes.targets if job is None or each.id in routes.of_job(job)]
    if not targets:
        key = "notify.test.no_targets" if job is None else "notify.test.no_job_targets"
        raise InputError(key, job=job or "")
    url = result_url(home, home.store.results / FLEET_FILE)
    fields = {"severity": "info", "event": "test", "status": "firing", "url": url}
    notification = Notification(
        text("notify.test.title", lang),
        [text("notify.test.body", lang, host=socket.gethostname())],
        fields | ({"job": one_line(job)} if job else {}),
    )
    return [(target.place, target.send(notification, lang)) for target in targets]


@dataclass(frozen=True)
class Notifier:
    home: Home
    routes: Routes
    outbox: Outbox

    def update(
        self,
        alerts: Sequence[Alert],
        has_ended: Callable[[Delivery], bool],
        ending_of: Callable[[Delivery], list[str]] = lambda _: [],
    ) -> None:
        """Queue a message for each new alert, and for each known one that is over.

        `has_ended` is asked about the known alerts that are not among `alerts`. `ending_of` can
        give the sentences that say how one ended.
        """
        tracked = [delivery for delivery in self.outbox.deliveries if delivery.event_ids]
        unmatched, current = list(tracked), []
        for alert in (alert for alert in alerts if ALERT_KINDS[alert.kind].notifies):
            same = [each for each in tracked if not alert.event_ids.isdisjoint(each.event_ids)]
            unmatched = [each for each in unmatched if all(each is not one for one in same)]
            views = self._views(alert)
            for view, audience in views:
                if same or view.is_recent:
                    others = {target for _, targets in views for target in targets} - audience
                    current.append(self._delivery(view, audience, others, same))
        kept = [delivery for delivery in self.outbox.deliveries if not delivery.event_ids]
        for delivery in unmatched:
            kept += self._close(delivery, ending_of) if has_ended(delivery) else [delivery]
        self.outbox.deliveries = [*kept, *current]

    def summarise_migrated(self, covers: Callable[[Delivery], bool]) -> None:
        """After an upgrade, open alerts may be weeks old. Those never announced are one message."""
        migrated, self.outbox.migrated = self.outbox.migrated, None
        if migrated is None:
            return
        alerts = [each for each in self.outbox.deliveries if each.event_ids and covers(each)]
        titles = {each.notification.title for each in alerts}
        announced = set(migrated.event_ids)
        for target in self.routes.targets:
            unsent = migrated.unsent.get(target.url_hash, [])
            heard = announced if target.url_hash in migrated.urls else set()
            due = [
                d for d in alerts if target.id in d.pending and d.notification.title not in unsent
            ]
            if others := [each.notification for each in due if heard.isdisjoint(each.event_ids)]:
                summary = self._listing("summary", [each.lines[0] for each in others])
                if any(each.fields["severity"] == "error" for each in others):
                    summary.fields["severity"] = "error"
                self.outbox.deliveries.append(Delivery(summary, [target.id]))
            for delivery in due:
                _record_delivery(delivery, target)
            if ended := [title for title in unsent if title not in titles]:
                self.outbox.missed.setdefault(target.id, []).extend(ended)

    def send(self) -> list[Message]:
        """Try all that is waiting. Returns what went wrong."""
        problems = list(self._follow_changed_targets())
        self.save()
        for target in self.routes.targets:
            problems += self._send_to(target)
        self.save()
        return problems

    def _views(self, alert: Alert) -> list[tuple[Alert, set[str]]]:
        """The alert as each group of targets may see it. A slow card can affect several teams."""
        if alert.kind != "slow_card":
            return [(alert, self.routes.allowed(alert.kind, alert.jobs))]
        routes = {job: self.routes.of_job(job) for job in alert.jobs}
        audiences: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for target in self.routes.targets:
            if visible := tuple(job for job in alert.jobs if target.id in routes[job]):
                audiences[visible].add(target.id)
        views = [(alert.for_jobs(jobs), audience) for jobs, audience in audiences.items()]
        return views or [(alert, set())]

    def _delivery(
        self, alert: Alert, audience: set[str], others: set[str], same: Sequence[Delivery]
    ) -> Delivery:
        """With today's wording. A target that was added while the alert is open gets it too.

        `others` are the targets that get another view of this alert.
        """
        revision = alert.revision or max((each.revision for each in same), default="")
        is_worse = bool(same) and all(each.revision != revision for each in same)
        delivered = {target for each in same for target in each.delivered} - others
        waiting = {target for each in same for target in each.pending} - others
        waiting |= audience if alert.is_recent or is_worse else set()
        if alert.mute:
            waiting = set()
        elif is_worse:
            delivered = set()
        elif alert.is_open:
            unmuted = {target for each in same for target in each.muted} & audience
            waiting, delivered = waiting | unmuted, delivered - unmuted
        return Delivery(
            self._notification(alert),
            sorted(waiting - delivered),
            sorted(delivered),
            max((each.attempts for each in same), default=0),
            sorted(alert.event_ids),
            revision,
            list(alert.jobs),
            sorted(audience) if alert.mute else [],
        )

    def _notification(self, alert: Alert) -> Notification:
        lang = self.home.settings.lang
        words = alert_text(alert, lang)
        page = job_file(alert.job) if alert.job and words.run else FLEET_FILE
        fields = {
            "severity": words.severity,
            "event": alert.kind,
            "status": "firing",
            "job": alert.job,
            "run": words.run,
            "owner": words.owner,
            "url": self._url(page),
        }
        return Notification(
            one_line(text(f"alert.{alert.kind}.title", lang, subject=words.subject)),
            [words.one_line(lang), *map(one_line, words.body(lang))],
            {name: one_line(value) for name, value in fields.items() if value},
        )

    def _close(
        self, delivery: Delivery, ending_of: Callable[[Delivery], list[str]]
    ) -> list[Delivery]:
        """Targets that were notified get a second message. The others get a line in a list."""
        old, lang = delivery.notification, self.home.settings.lang
        for target in delivery.pending:
            self.outbox.missed.setdefault(target, []).append(old.lines[0])
            self.outbox.missed_jobs[old.lines[0]] = delivery.jobs
        kind = old.fields["event"]
        if not (delivery.delivered and ALERT_KINDS[kind].notifies_end):
            return []
        ending = ending_of(delivery) or [text(f"alert.{kind}.ended", lang)]
        notification = Notification(
            text("notify.resolved", lang, title=old.title),
            [*ending, text("notify.was", lang, alert=old.lines[0])],
            old.fields | {"status": "resolved"},
        )
        return [Delivery(notification, delivery.delivered, jobs=delivery.jobs)]

    def _listing(self, event: str, lines: Sequence[str]) -> Notification:
        lang, more = self.home.settings.lang, len(lines) - _LISTED
        shown = [*lines[:_LISTED], *([text("notify.more", lang, count=more)] if more > 0 else [])]
        status = "resolved" if event == "missed" else "firing"
        return Notification(
            text(f"notify.{event}.title", lang),
            [text(f"notify.{event}.lead", lang), *(f"- {line}" for line in shown)],
            {"severity": "warning", "event": event, "status": status, "url": self._url(FLEET_FILE)},
        )

    def _url(self, page: str) -> str:
        return result_url(self.home, self.home.store.results / page)

    def _follow_changed_targets(self) -> Iterator[Message]:
        """What a target may no longer get goes to the new targets that may."""
        outbox, present = self.outbox, [target.id for target in self.routes.targets]
        added, dropped = set(present) - set(outbox.targets), 0
        for removed in outbox.missed.keys() - present:
            for line in outbox.missed.pop(removed):
                heirs = added & self.routes.allowed("missed", outbox.missed_jobs.get(line, []))
                dropped += not heirs
                for target in heirs:
                    outbox.missed.setdefault(target, []).append(line)
        for delivery in (each for each in outbox.deliveries if each.pending):
            event, pending = delivery.notification.fields["event"], set(delivery.pending)
            # A summary was written for its one target.
            own = pending.intersection(present)
            allowed = own if event == "summary" else self.routes.allowed(event, delivery.jobs)
            if not pending <= allowed:
                dropped += not added & allowed
                wanted = (pending | added).difference(delivery.delivered) & allowed
                delivery.pending = [target for target in present if target in wanted]
        outbox.targets = present
        if dropped:
            yield Message("notify.dropped", {"count": dropped}, "dropped")

    def _send_to(self, target: Target) -> list[Message]:
        lang = self.home.settings.lang
        causes: list[str] = []
        waiting = [each for each in self.outbox.deliveries if target.id in each.pending]
        # Within a topic the order matters: "resolved" must not arrive after a relapse.
        topics: dict[object, list[Delivery]] = defaultdict(list)
        for delivery in waiting:
            topics[tuple(map(delivery.notification.fields.get, ("event", "job")))].append(delivery)
        # The least tried go first, so a message that is always refused blocks no other topic.
        for deliveries in sorted(topics.values(), key=lambda topic: topic[0].attempts):
            for delivery in deliveries if len(causes) < _FAILURES_PER_TARGET else ():
                if cause := target.send(delivery.notification, lang):
                    causes.append(cause)
                    delivery.attempts += 1
                    break
                _record_delivery(delivery, target)
                self.save()
        if missed := self.outbox.missed.get(target.id):
            if cause := target.send(self._listing("missed", missed[::-1]), lang):
                causes.append(cause)
            else:
                del self.outbox.missed[target.id]
        if not causes:
            return []
        count = sum(target.id in each.pending for each in waiting)
        count += target.id in self.outbox.missed
        values: dict[str, Value] = {"place": target.place, "cause": causes[0], "count": count}
        return [Message("notify.failed", values)]

    def save(self) -> None:
        outbox = self.outbox
        outbox.deliveries = [each for each in outbox.deliveries if each.event_ids or each.pending]
        lines = {line for lines in outbox.missed.values() for line in lines}
        outbox.missed_jobs = {k: jobs for k, jobs in outbox.missed_jobs.items() if k in lines}
        save_outbox(self.home.store, outbox)


def _record_delivery(delivery: Delivery, target: Target) -> None:
    delivery.pending = [each for each in delivery.pending if each != target.id]
    delivery.delivered = [*delivery.delivered, target.id]
