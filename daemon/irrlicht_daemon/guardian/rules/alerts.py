"""The alert lifecycle (raised, escalated, snoozed, resolved), and which alerts may notify."""

import secrets
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from irrlicht_daemon.guardian.events import (
    AlertRaised,
    AlertResolved,
    AlertUpdated,
)
from irrlicht_daemon.guardian.rules.process_tree import Process
from irrlicht_ipc.models.actions import ActionRequest
from irrlicht_ipc.models.alerts import Alert, AlertLevel, AlertList

LEVELS: tuple[AlertLevel, ...] = ("watching", "warning", "critical")
MAX_RECENT = 30
FORECAST_PREFIX = "forecast:"
"""The topic prefix of the forecast rules, which are not debounced."""

Snoozes = dict[str, tuple[float, AlertLevel]]
"""By topic or notification key: the end time, and the highest level that is muted."""


@dataclass(frozen=True)
class Finding:
    """The output of one rule in one check. An `Alert` is built from it."""

    topic: str
    """Findings with the same topic belong to the same alert."""
    kind: str
    level: AlertLevel
    message: str
    offender: Process | None = None
    rate_bytes_per_s: float | None = None
    seconds_left: float | None = None
    suggestion: ActionRequest | None = None
    subject: str | None = None
    """The program or application. Learning treats the same kind and subject as similar."""
    amount: float | None = None
    """The measured value, or None if the user cannot accept it as normal."""
    file: str | None = None

    @property
    def is_growing(self) -> bool:
        return self.rate_bytes_per_s is not None or self.kind == "tasks"

    @property
    def pause_request(self) -> ActionRequest | None:
        """The request to pause the offender. None unless it grows, since a pause frees nothing."""
        if not self.suggestion or not self.is_growing:
            return None
        return self.suggestion.model_copy(update={"kind": "pause_process"})


@dataclass
class _OpenAlert:
    alert: Alert
    finding: Finding
    last_seen_at: float
    peak_level: AlertLevel = "watching"
    notified_level: AlertLevel = "watching"


class AlertStore:
    """The open and the recently resolved alerts."""

    def __init__(self) -> None:
        self._open: dict[str, _OpenAlert] = {}
        self._recent: deque[Alert] = deque(maxlen=MAX_RECENT)
        self._mutes: dict[str, tuple[float, AlertLevel]] = {}
        """By topic: the end time and the highest muted level of a cooldown or snooze."""
        self._new_topics: set[str] = set()
        self.snoozes: Snoozes = {}

    def list_alerts(self) -> AlertList:
        """Return the open alerts, most severe first, and the recently resolved ones."""
        alerts = [entry.alert for entry in self._open.values()]
        alerts.sort(
            key=lambda alert: (
                -LEVELS.index(alert.level),
                alert.suggestion is None,
                alert.raised_at,
            )
        )
        return AlertList(alerts=alerts, recent=list(self._recent))

    def get_findings(self) -> dict[str, Finding]:
        """Return the finding of each open alert, by alert id."""
        return {entry.alert.alert_id: entry.finding for entry in self._open.values()}

    def get_notifiable(self) -> dict[str, Finding]:
        """Return the findings that may notify, by topic, each at its last notified level."""
        entries = self._open.items()
        return {
            topic: replace(entry.finding, level=entry.notified_level)
            for topic, entry in entries
            if entry.notified_level != "watching"
        }

    def drain_new_topics(self) -> set[str]:
        """Return the topics that became notifiable or escalated since the last call."""
        topics, self._new_topics = self._new_topics, set()
        return topics

    def update(
        self, findings: Iterable[Finding], now: float, cooldown_s: float
    ) -> Iterator[object]:
        """Raise or update an alert for each of `findings`, and yield the events."""
        self._mutes = {topic: mute for topic, mute in self._mutes.items() if mute[0] > now}
        for finding in findings:
            previous = self._open.get(finding.topic)
            alert = _build_alert(finding, previous.alert if previous else None, now)
            snoozed_until, snoozed_level = self.snoozes.get(finding.topic, (0, "watching"))
            if is_more_severe(alert.level, snoozed_level) or snoozed_until <= now:
                self.snoozes.pop(finding.topic, None)
            elif previous is None:
                alert = alert.model_copy(update={"snoozed_until": snoozed_until})
            if previous is None or is_more_severe(alert.level, previous.alert.level):
                yield AlertRaised(alert)
            elif alert != previous.alert:
                yield AlertUpdated(alert)
            entry = self._open.setdefault(finding.topic, _OpenAlert(alert, finding, now))
            entry.alert, entry.finding, entry.last_seen_at = alert, finding, now
            entry.peak_level = max(entry.peak_level, alert.level, key=LEVELS.index)

            muted_until, muted_level = self._mutes.get(finding.topic, (0, "watching"))
            if is_more_severe(alert.level, entry.notified_level) and is_more_severe(
                alert.level, muted_level
            ):
                entry.notified_level = alert.level
                self._mutes[finding.topic] = max(muted_until, now + cooldown_s), alert.level
                self._new_topics.add(finding.topic)

    def resolve_stale(self, topic_prefix: str, cutoff: float, now: float) -> Iterator[object]:
        """Resolve the alerts under `topic_prefix` that were last seen before `cutoff`."""
        for topic, entry in list(self._open.items()):
            if topic.startswith(topic_prefix) and not cutoff <= entry.last_seen_at <= now:
                outcome = "levelled off" if entry.finding.is_growing else "recovered"
                yield from self.resolve_topic(topic, outcome, now)

    def resolve_topic(
        self, topic: str, outcome: str, now: float, subject: str | None = None
    ) -> Iterator[object]:
        """Resolve the alert of `topic`. `subject` names the process that `outcome` applies to."""
        entry = self._open.pop(topic)
        if subject:
            outcome = f"{subject} {outcome}"
        update = {"resolved_at": now, "outcome": outcome, "outcome_subject": subject}
        alert = entry.alert.model_copy(update=update)
        if entry.peak_level != "watching":
            self._recent.appendleft(alert.model_copy(update={"level": entry.peak_level}))
        yield AlertResolved(alert)

    def restore_snoozes(self, snoozes: Snoozes) -> None:
        self.snoozes |= snoozes
        self._mutes |= snoozes

    def snooze(self, alert_id: str, until: float, now: float) -> Iterator[object]:
        """Mute the alert `alert_id` until `until`, unless its level rises."""
        for topic, entry in self._open.items():
            if entry.alert.alert_id == alert_id:
                self._mutes[topic] = until, max(entry.alert.level, "warning", key=LEVELS.index)
                self.snoozes[topic] = self._mutes[topic]
                entry.notified_level = "watching"  # It notifies again after the snooze.
                change = {"snoozed_until": until if until > now else None}
                entry.alert = entry.alert.model_copy(update=change)
                yield AlertUpdated(entry.alert)


def is_more_severe(level: AlertLevel, other: AlertLevel) -> bool:
    return LEVELS.index(level) > LEVELS.index(other)


def _build_alert(finding: Finding, previous: Alert | None, now: float) -> Alert:
    offender = finding.offender
    rate = finding.rate_bytes_per_s
    seconds_left = finding.seconds_left
    turned_critical = previous and finding.level == "critical" != previous.level
    snoozed_until = previous.snoozed_until if previous and not turned_critical else None
    return Alert(
        alert_id=previous.alert_id if previous else secrets.token_hex(4),
        kind=finding.kind,
        level=finding.level,
        message=finding.message,
        session_id=offender.session_id if offender else None,
        pid=offender.key.pid if offender else None,
        process_name=offender.name if offender else None,
        rate_bytes_per_min=None if rate is None else round(rate * 60),
        seconds_left=None if seconds_left is None else round(seconds_left),
        suggestion=finding.suggestion,
        pause=finding.pause_request,
        file=finding.file,
        can_be_normal=finding.amount is not None and finding.level != "critical",
        raised_at=previous.raised_at if previous else now,
        snoozed_until=snoozed_until if snoozed_until and snoozed_until > now else None,
    )
