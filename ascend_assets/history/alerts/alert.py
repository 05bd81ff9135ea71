"""An alert: something that needs attention now, or that could not be checked."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ascend_assets.history.regressions.recurring import card_npu_hours
from ascend_assets.store.mutes import Mute

AlertSeverity = Literal["error", "warning", "info"]
Effect = Literal["lost", "wrong", "risk", "unchecked"]
EFFECTS: tuple[Effect, ...] = ("lost", "wrong", "risk", "unchecked")
"""What a problem does to NPU time: it is lost, gives wrong results, is at risk, or is unchecked."""


@dataclass(frozen=True)
class AlertKind:
    severity: AlertSeverity
    effect: Effect = "unchecked"
    notifies: bool = True
    notifies_end: bool = False
    """Whether a second message says that the problem is over."""


ALERT_KINDS = {
    "monitoring_stopped": AlertKind("error", notifies_end=True),
    "missing_root": AlertKind("error", notifies_end=True),
    "regression": AlertKind("error", "lost", notifies_end=True),
    "suspect": AlertKind("warning", "lost", notifies=False),
    "host_regression": AlertKind("warning", "lost", notifies_end=True),
    "link_regression": AlertKind("warning", "lost", notifies_end=True),
    "memory_regression": AlertKind("warning", "risk", notifies_end=True),
    "resource_suspect": AlertKind("warning", "lost", notifies=False),
    "slow_link": AlertKind("warning", "lost"),
    "slow_card": AlertKind("warning", "lost"),
    "unidentified_card": AlertKind("warning", "lost"),
    "kernel_error": AlertKind("error", "wrong"),
    "unusable_run": AlertKind("error"),
    "failed_run": AlertKind("error", notifies_end=True),
    "unreadable_input": AlertKind("error"),
    "lost_rows": AlertKind("warning"),
    "lost_ranks": AlertKind("warning"),
    "damaged_copy": AlertKind("warning"),
    "missing_capture": AlertKind("warning", notifies_end=True),
    "not_analysed": AlertKind("warning", notifies_end=True),
    "no_step_time": AlertKind("warning"),
    "new_baseline": AlertKind("warning"),
    "awaiting_ranks": AlertKind("info", notifies=False),
    "in_progress": AlertKind("info", notifies=False),
}
"""In the order in which they are sent. The names are the `event` field of a notification."""
MUTABLE_KINDS = [
    n for n, kind in ALERT_KINDS.items() if kind.notifies and n != "monitoring_stopped"
]


@dataclass(frozen=True)
class Alert:
    kind: str
    job: str | None
    facts: Mapping[str, Any]
    """What its wording needs, such as its row of `slowdowns`."""
    event_ids: frozenset[str] = field(default_factory=frozenset)
    """One for each run that shows the problem. Two alerts that share an id are one problem.

    So a problem stays the same as later runs prolong it, and as a backfill moves its beginning.
    """
    is_open: bool = True
    """False for a recent problem that a later run has already ended. No page shows it."""
    is_recent: bool = True
    """False for an old problem, as of a job that stopped long ago. It starts no message."""
    revision: str = ""
    """It changes when the problem has become much worse. The alert is then sent again."""
    npu_hours: float | None = None
    """The NPU hours a day that have its kind's `effect`."""
    owners: Mapping[str, str | None] = field(default_factory=dict)
    """By job."""
    mutes: tuple[Mute, ...] = ()
    """The active ones of its subject, and of any of its jobs."""

    @property
    def jobs(self) -> tuple[str, ...]:
        """A card or a root can concern several."""
        return (self.job,) if self.job else tuple(self.facts.get("job_names", ()))

    @property
    def subject(self) -> str:
        """The job, card or root, as the command `mute` names it."""
        if self.kind == "slow_card":
            return card_subject(self.facts)
        return self.job or str(self.facts.get("root", ""))

    @property
    def mutable_kind(self) -> str:
        """A suspect has the kind that it would get if it were confirmed."""
        kind = "regression" if self.kind == "suspect" else self.kind
        return str(self.facts.get("confirmed_kind", kind))

    @property
    def mute(self) -> Mute | None:
        """A mute of one job does not hide a card from the others."""
        by_subject = {mute.subject: mute for mute in self.mutes}
        if self.jobs and all(job in by_subject for job in self.jobs):
            return by_subject[self.jobs[0]]
        return by_subject.get(self.subject)

    def for_jobs(self, jobs: Collection[str]) -> "Alert":
        """A slow card as seen from these jobs alone. Other alerts name no other job."""
        if self.kind != "slow_card":
            return self
        own = [row for row in self.facts["sightings"] if row["job"] in jobs]
        ongoing = not all(row["cleared"] for row in own)
        names = tuple(sorted({row["job"] for row in own}))
        return replace(
            self,
            facts={**self.facts, "sightings": own, "job_names": names},
            event_ids=frozenset(row["event_id"] for row in own),
            is_open=self.is_open and ongoing,
            is_recent=self.is_recent and ongoing,
            npu_hours=card_npu_hours(own),
        )


@dataclass(frozen=True)
class InputProblem:
    """A root, archive or run whose data has not reached history."""

    kind: str
    """A key of `ALERT_KINDS`."""
    root: str
    job: str | None
    name: str
    """The run's key, or the path."""
    at: float = 0
    """When it was collected or written, in epoch seconds."""
    cause: str = ""


def card_subject(card: Mapping[str, Any]) -> str:
    return f"{card['host']}:{card['device']}"
