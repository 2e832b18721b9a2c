"""Groups related alerts into one notification, which sounds again only when its level rises."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from irrlicht_daemon.core.notification_events import (
    MEMORY_NOTIFICATION_KEY,
    NotificationPosted,
    NotificationWithdrawn,
)
from irrlicht_daemon.guardian.rules.alerts import (
    FORECAST_PREFIX,
    LEVELS,
    Finding,
    Snoozes,
    is_more_severe,
)
from irrlicht_daemon.guardian.rules.process_tree import Process
from irrlicht_ipc.models.alerts import AlertLevel, Notice

UPDATE_INTERVAL_S = 10
GROUP_MAX_AGE_S = 1800
"""A runaway this long after a group's last sound starts a new group, even if one is displayed."""

_TITLES = {
    "runaway": "Memory is running out",
    "tasks": "Processes are multiplying",
    "disk": "The disk is filling up",
    "memory": "Memory is high",
    "growth": "Memory keeps growing",
    "swap": "Swap is high",
    "process": "A process is large",
    "unusual": "An application is larger than usual",
    "hoard": "Copies of a program pile up",
    "load": "Load is high",
}
"""By alert kind, in descending order of priority."""
_EXHAUSTION_KINDS = ("runaway", "tasks", "memory", "growth", "swap")
_EARLY_KINDS = ("growth", "swap", "load")
"""These can be critical an hour before exhaustion, and must not use up the critical sound."""


@dataclass
class _GroupState:
    notified_level: AlertLevel
    notified_at: float
    muted_until: float
    """After the notification is withdrawn, only a higher level posts it again before this time."""
    offenders: set[Process | None] = field(default_factory=set)
    is_growing: bool = False
    displayed: Notice | None = None
    displayed_at: float = 0
    primary_topic: str = ""


class AlertNotifier:
    """Decides when to post, update and withdraw the notifications for alerts."""

    def __init__(self) -> None:
        self._group_states: dict[str, _GroupState] = {}
        self.snoozes: Snoozes = {}

    def update(
        self, notifiable: Mapping[str, Finding], new_topics: set[str], now: float, cooldown_s: float
    ) -> Iterator[object]:
        """Yield the events that bring the notifications up to date.

        `notifiable` has the open alerts that may notify, by topic. `new_topics` are those that have
        just become notifiable or escalated.
        """
        groups = defaultdict[str, list[Finding]](list)
        for finding in notifiable.values():
            key = _get_notification_key(finding, notifiable)
            is_early = key == MEMORY_NOTIFICATION_KEY and finding.kind in _EARLY_KINDS
            groups[key].append(replace(finding, level="warning") if is_early else finding)
        for key, group_state in list(self._group_states.items()):
            if group_state.displayed and key not in groups:
                group_state.displayed = None
                yield NotificationWithdrawn(key)
            if not group_state.displayed and now >= group_state.muted_until:
                del self._group_states[key]
        for key, group in groups.items():
            new_findings = [finding for finding in group if finding.topic in new_topics]
            notification = self._update_group(key, group, new_findings, now, cooldown_s)
            if notification:
                yield NotificationPosted(notification)

    def snooze(
        self, finding: Finding, notifiable: Mapping[str, Finding], until: float
    ) -> Iterator[object]:
        """Withdraw the notification that covers `finding`, and mute it until `until`."""
        key = _get_notification_key(finding, notifiable)
        group_state = self._group_states.get(key)
        if group_state:
            group_state.displayed = None
            group_state.muted_until = until
            group_state.notified_level = max(finding.level, "warning", key=LEVELS.index)
            self.snoozes[key] = until, group_state.notified_level
            yield NotificationWithdrawn(key)

    def restore_snoozes(self, snoozes: Snoozes, now: float) -> None:
        self.snoozes |= snoozes
        for key, (until, level) in snoozes.items():
            self._group_states[key] = _GroupState(level, notified_at=now, muted_until=until)

    def _update_group(
        self,
        key: str,
        group: list[Finding],
        new_findings: list[Finding],
        now: float,
        cooldown_s: float,
    ) -> Notice | None:
        """Return the notification to post for `group`, or None if no update is due."""
        primary = min(group, key=_get_sort_key)
        group_state = self._group_states.get(key)
        level = max((finding.level for finding in group), key=LEVELS.index)
        is_new_incident = group_state and any(
            _is_new_incident(finding, group_state, now) for finding in new_findings
        )
        if new_findings and (not group_state or is_new_incident):
            group_state = self._group_states[key] = _GroupState("watching", now, now)
        if not group_state:
            return None
        group_state.offenders |= {finding.offender for finding in group}
        group_state.is_growing |= any(
            finding.is_growing or finding.kind == "growth" for finding in group
        )
        notification = Notice(
            key=key,
            level="critical" if level == "critical" else "warning",
            title=_TITLES[primary.kind],
            body=primary.message,
            brief=_TITLES[primary.kind],
            lasts=True,
            session_id=primary.offender.session_id if primary.offender else None,
            actions=[request for request in (primary.pause_request, primary.suggestion) if request],
        )
        is_due = primary.topic != group_state.primary_topic or (
            primary.is_growing and now - group_state.displayed_at >= UPDATE_INTERVAL_S
        )
        should_sound = any(
            is_more_severe(finding.level, group_state.notified_level) for finding in new_findings
        )
        if should_sound:
            group_state.notified_level, group_state.notified_at = level, now
            group_state.muted_until = max(group_state.muted_until, now + cooldown_s)
        elif not group_state.displayed or notification == group_state.displayed or not is_due:
            return None
        group_state.displayed, group_state.displayed_at, group_state.primary_topic = (
            notification,
            now,
            primary.topic,
        )
        return notification.model_copy(update={"is_update": not should_sound})


def _get_notification_key(finding: Finding, notifiable: Mapping[str, Finding]) -> str:
    """Return the key of the notification that covers `finding`.

    High load and a large process get separate notifications, unless resource exhaustion explains
    them.
    """
    exhaustion_findings = [
        other for other in notifiable.values() if other.kind in _EXHAUSTION_KINDS
    ]
    is_explained = any(
        other.is_growing
        if finding.kind == "load"
        else finding.offender and other.offender is finding.offender
        for other in exhaustion_findings
    )
    if finding.kind == "disk":
        return "disk"
    return (
        MEMORY_NOTIFICATION_KEY
        if finding.kind in _EXHAUSTION_KINDS or is_explained
        else finding.topic
    )


def _is_new_incident(finding: Finding, group_state: _GroupState, now: float) -> bool:
    """Return whether `finding` is a runaway that the group's earlier sound does not cover.

    That is the case during a static warning, and after another process's runaway has ended.
    """
    if not finding.topic.startswith(FORECAST_PREFIX):
        return False
    if now - group_state.notified_at > GROUP_MAX_AGE_S:
        return True
    is_known = finding.offender is not None and finding.offender in group_state.offenders
    return not is_known and not (group_state.is_growing and group_state.displayed)


def _get_sort_key(finding: Finding) -> tuple[bool, int, int, bool, float]:
    """Return a key that sorts the finding that leads a notification first."""
    kind_index = list(_TITLES).index(finding.kind)
    severity = LEVELS.index(finding.level)
    rate = finding.rate_bytes_per_s or 0
    return not finding.is_growing, kind_index, -severity, finding.offender is None, -rate
