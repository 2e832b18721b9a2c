"""The rules that decide which session and quota states cause a notification, and when.

A condition is raised, debounced, notified once, and cleared. Clearing it withdraws its
notification.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from irrlicht_daemon.agents.registry import get_agent_label
from irrlicht_daemon.config.schema import NotificationSettings
from irrlicht_daemon.core import text
from irrlicht_daemon.core.notification_events import NotificationPosted, NotificationWithdrawn
from irrlicht_daemon.core.text import get_first_line
from irrlicht_daemon.usage.quotas import RESET_TOLERANCE_S
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.models.sessions import Session
from irrlicht_ipc.models.usage import Quota
from irrlicht_ipc.reasons import Reason

DEBOUNCE_S = 2.0
"""A condition that clears sooner is not notified. Batching can add the same delay again."""
MIN_NOTIFICATION_INTERVAL_S = 5.0
"""The minimum interval between notifications. Conditions within it are batched."""
MIN_GROUP_SIZE = 3
MAX_GROUP_LINES = 5
MAX_STATE_AGE_S = 60
"""A state that is older than this when first observed is not notified."""
CONTEXT_CLEAR_PCT = 70
QUOTA_NEAR_PCT = 90

Kind = Literal["waiting", "failed", "finished", "near_limit"]

_KINDS_BY_URGENCY: tuple[Kind, ...] = ("waiting", "failed", "near_limit", "finished")
_TURN_END_REASONS = (Reason.TURN_DONE, Reason.BACKGROUND)
_WAITING_PHRASES: dict[str, str] = {
    Reason.PERMISSION: "needs permission",
    Reason.PLAN: "has a plan for you",
    Reason.STARTUP: "needs you before it can start",
}
_WINDOW_LABELS = {"five_hour": "five-hour", "weekly": "weekly"}


@dataclass(eq=False)
class Condition:
    """A state of a session or a quota that warrants a notification."""

    kind: Kind
    notification: Notice
    since: float
    due_at: float
    """When to notify. Infinity once it has been notified or skipped."""
    posted_key: str | None = None
    """The key of the posted notification, which may be that of a group."""

    def get_sort_key(self) -> tuple[int, float]:
        """Return the sort key that puts the most urgent and oldest condition first."""
        return _KINDS_BY_URGENCY.index(self.kind), self.since


class NotificationRules:
    """The state machine for conditions. It does no I/O, and callers pass the time as `now`."""

    def __init__(self, now: float) -> None:
        self._awake_since = now
        self._notified_at = -math.inf
        self._group_count = 0
        self._conditions: dict[str, Condition] = {}
        self._keys_to_withdraw: list[str] = []
        self._sessions: dict[str, Session] = {}
        self._working_since: dict[str, float] = {}
        self._below_context_limit: set[str] = set()
        """Sessions observed well below their context limit, and not notified about since."""
        self._resets_at: dict[str, float] = {}

    def update_session(self, session: Session, now: float, long_turn_s: float) -> None:
        """Update the conditions of `session`. A turn of at least `long_turn_s` notifies when it
        ends.
        """
        if session.parent_session_id:  # a subagent's permission request appears on its parent
            return
        previous = self._sessions.get(session.session_id)
        self._sessions[session.session_id] = session
        self._update_state_condition(session, previous, now, long_turn_s)
        self._update_context_condition(session, now)

    def remove_session(self, session_id: str) -> None:
        """Clear the conditions and the state of a deleted session."""
        self._sessions.pop(session_id, None)
        self._working_since.pop(session_id, None)
        self._below_context_limit.discard(session_id)
        self._clear_condition(f"session:{session_id}")
        self._clear_condition(f"context:{session_id}")

    def update_quotas(self, quotas: Iterable[Quota], now: float) -> None:
        """Raise a condition once per window for each of `quotas` that is near its limit."""
        near_limit = {
            f"quota:{quota.adapter}:{quota.profile}:{quota.window}": quota
            for quota in quotas
            if quota.used_pct >= QUOTA_NEAR_PCT
        }
        for key, resets_at in list(self._resets_at.items()):
            if (
                key not in near_limit
                or abs(near_limit[key].resets_at - resets_at) >= RESET_TOLERANCE_S
            ):
                del self._resets_at[key]
                self._clear_condition(key)
        for key in near_limit.keys() - self._resets_at.keys():
            self._resets_at[key] = near_limit[key].resets_at
            self._raise_condition(
                "near_limit",
                _build_quota_notification(key, near_limit[key], now),
                near_limit[key].reported_at,
                now,
            )

    def on_wake(self, slept_s: float, now: float) -> None:
        """Skip pending conditions after a system sleep, and exclude `slept_s` from turn times."""
        self._awake_since = now
        self._notified_at = -math.inf
        self._working_since = {
            key: timestamp + slept_s for key, timestamp in self._working_since.items()
        }
        for condition in self._conditions.values():
            condition.due_at = math.inf

    def has_work(self) -> bool:
        """Return whether a notification is waiting to be posted or withdrawn."""
        return bool(self._keys_to_withdraw) or self.get_next_due_time() < math.inf

    def get_next_due_time(self) -> float:
        """Return the time at which the next batch is due, or infinity."""
        due_times = [condition.due_at for condition in self._conditions.values()]
        first_due_at = min(due_times, default=math.inf)
        batch_due_at = max(
            (timestamp for timestamp in due_times if timestamp <= first_due_at + DEBOUNCE_S),
            default=first_due_at,
        )
        return max(batch_due_at, self._notified_at + MIN_NOTIFICATION_INTERVAL_S)

    def pop_due(self, now: float, settings: NotificationSettings) -> list[Condition]:
        """Return the conditions that are due and that `settings` enable.

        Each is returned once. The caller notifies it, postpones it by setting `due_at`, or skips
        it.
        """
        if now < self.get_next_due_time():
            return []
        due = [condition for condition in self._conditions.values() if condition.due_at <= now]
        for condition in due:
            condition.due_at = math.inf
        if not settings.enabled or is_in_quiet_hours(settings, now):
            return []
        return [condition for condition in due if getattr(settings, f"when_{condition.kind}")]

    def post_conditions(
        self, conditions: Iterable[Condition], now: float
    ) -> Iterator[NotificationPosted]:
        """Yield the events that post `conditions`, as one group if there are enough of them."""
        current = [
            condition
            for condition in conditions
            if self._conditions.get(condition.notification.key) is condition
        ]
        current.sort(key=Condition.get_sort_key)
        if current:
            self._notified_at = now
        notifications = [condition.notification for condition in current]
        if len(current) >= MIN_GROUP_SIZE:
            self._group_count += 1
            notifications = [_build_group_notification(f"sessions:{self._group_count}", current)]
        for condition in current:
            condition.posted_key = (
                notifications[0].key if len(notifications) == 1 else condition.notification.key
            )
        yield from map(NotificationPosted, notifications)

    def pop_withdrawals(self) -> list[NotificationWithdrawn]:
        """Return and reset the events that withdraw the notifications of cleared conditions."""
        keys = self._keys_to_withdraw
        self._keys_to_withdraw = []
        return [NotificationWithdrawn(key) for key in keys]

    def get_click_target(self, notification: Notice) -> str | None:
        """Return the session id for a click on `notification`: in a group, the most urgent open
        one.
        """
        members = [
            condition
            for condition in self._conditions.values()
            if condition.posted_key == notification.key
        ]
        members.sort(key=Condition.get_sort_key)
        session_ids = (member.notification.session_id for member in members)
        return next(filter(None, session_ids), notification.session_id)

    def _update_state_condition(
        self, session: Session, previous: Session | None, now: float, long_turn_s: float
    ) -> None:
        # A remote host's clock may be skewed, so its changes are timestamped on arrival.
        uses_arrival_time = (
            session.host and previous and previous.state_since != session.state_since
        )
        key = f"session:{session.session_id}"
        since = now if uses_arrival_time else session.state_since
        condition = self._conditions.get(key)
        if session.state == "working":
            self._working_since.setdefault(session.session_id, since)
            self._clear_condition(key)
            return
        if session.reason == Reason.SUSPENDED or session.dismissed:  # caused by the user
            self._clear_condition(key)
            return
        worked_s = since - self._working_since.pop(session.session_id, math.inf)
        if session.reason == Reason.EXITED:
            # A run without a terminal exits as soon as its turn has ended.
            if condition and (condition.kind == "waiting" or since - condition.since > DEBOUNCE_S):
                self._clear_condition(key)
        elif session.state == "waiting":
            notification = _build_waiting_notification(key, session)
            if not (condition and previous and condition.kind == "waiting"):
                self._raise_condition("waiting", notification, since, now)
            elif previous.question and session.question and previous.question != session.question:
                # This is the next queued prompt, unless the daemon is still replaying transcripts.
                is_settled = now - self._awake_since > DEBOUNCE_S
                self._raise_condition("waiting", notification, now if is_settled else since, now)
            else:
                condition.notification = notification
        elif session.reason == Reason.ERROR:
            if not (condition and condition.kind == "failed"):
                self._raise_condition(
                    "failed", _build_failure_notification(key, session), since, now
                )
        elif session.reason in _TURN_END_REASONS and worked_s >= long_turn_s:
            self._raise_condition(
                "finished", _build_long_turn_notification(key, session, worked_s), since, now
            )
        elif condition and not (
            condition.kind == "finished" and session.reason in _TURN_END_REASONS
        ):
            self._clear_condition(key)

    def _update_context_condition(self, session: Session, now: float) -> None:
        key = f"context:{session.session_id}"
        used_pct = session.metrics.context_used_pct
        if session.reason == Reason.EXITED:
            self._clear_condition(key)
        elif used_pct is None:
            return
        elif session.metrics.compaction_near:
            if session.session_id in self._below_context_limit:
                self._below_context_limit.remove(session.session_id)
                self._raise_condition(
                    "near_limit", _build_context_notification(key, session, used_pct), now, now
                )
        elif used_pct < CONTEXT_CLEAR_PCT or key not in self._conditions:
            self._below_context_limit.add(session.session_id)
            self._clear_condition(key)

    def _raise_condition(self, kind: Kind, notification: Notice, since: float, now: float) -> None:
        self._clear_condition(notification.key)
        is_recent = since >= max(self._awake_since, now - MAX_STATE_AGE_S)
        due_at = now + DEBOUNCE_S if is_recent else math.inf
        self._conditions[notification.key] = Condition(kind, notification, since, due_at)

    def _clear_condition(self, key: str) -> None:
        condition = self._conditions.pop(key, None)
        posted_key = condition.posted_key if condition else None
        if posted_key and all(
            other.posted_key != posted_key for other in self._conditions.values()
        ):
            self._keys_to_withdraw.append(posted_key)


def is_in_quiet_hours(settings: NotificationSettings, now: float) -> bool:
    """Return whether `now` is within the quiet hours of `settings`, in local time."""
    if not settings.quiet_hours:
        return False
    clock_times = re.findall(r"(\d+):(\d+)", settings.quiet_hours)
    start, end = ((int(hour), int(minute)) for hour, minute in clock_times)
    local = datetime.fromtimestamp(now).astimezone()
    time_of_day = local.hour, local.minute
    return start <= time_of_day < end if start <= end else not end <= time_of_day < start


def _build_session_notification(
    key: str, session: Session, predicate: str, body: str | None
) -> Notice:
    agent = get_agent_label(session.adapter)
    host_suffix = f" on {session.host}" if session.host else ""
    return Notice(
        key=key,
        level="info",
        title=f"{agent} in {text.format_session_name(session)} {predicate}",
        body=body or session.title or "",
        brief=f"{agent} in {session.project or 'a session'}{host_suffix} {predicate}",
        session_id=session.session_id,
        host=session.host,
    )


def _build_waiting_notification(key: str, session: Session) -> Notice:
    notification = _build_session_notification(
        key, session, _WAITING_PHRASES.get(session.reason, "has a question"), session.question
    )
    return notification.model_copy(update={"level": "warning", "lasts": True})


def _build_failure_notification(key: str, session: Session) -> Notice:
    return _build_session_notification(key, session, "failed", session.error).model_copy(
        update={"level": "warning", "lasts": True}
    )


def _build_long_turn_notification(key: str, session: Session, worked_s: float) -> Notice:
    return _build_session_notification(
        key, session, f"finished after {text.format_duration(worked_s)}", None
    )


def _build_context_notification(key: str, session: Session, used_pct: float) -> Notice:
    return _build_session_notification(
        key, session, f"has used {used_pct:.0f}% of its context", None
    )


def _build_quota_notification(key: str, quota: Quota, now: float) -> Notice:
    agent = get_agent_label(quota.adapter)
    title = f"{agent} has used {quota.used_pct:.0f}% of its {_WINDOW_LABELS[quota.window]} quota"
    body = f"It resets in {text.format_duration(quota.resets_at - now)}."
    return Notice(key=key, level="warning", title=title, body=body, brief=title)


def _build_group_notification(key: str, conditions: Sequence[Condition]) -> Notice:
    """Build one notification for `conditions`, which are sorted with the most urgent first."""
    notifications = [condition.notification for condition in conditions]
    lines = [
        get_first_line(": ".join(filter(None, (notification.title, notification.body))))
        for notification in notifications
    ]
    if len(lines) > MAX_GROUP_LINES:
        lines[MAX_GROUP_LINES - 1 :] = [f"and {len(lines) - MAX_GROUP_LINES + 1} more"]
    waiting_count = sum(condition.kind == "waiting" for condition in conditions)
    title = f"{len(conditions)} updates from your agents"
    if waiting_count:
        verb = "needs" if waiting_count == 1 else "need"
        title = f"{text.format_count(waiting_count, 'session')} {verb} you"
    return Notice(
        key=key,
        level="warning"
        if any(notification.level == "warning" for notification in notifications)
        else "info",
        title=title,
        body="\n".join(lines),
        brief="\n".join(
            notification.brief or "" for notification in notifications[:MAX_GROUP_LINES]
        ),
        lasts=any(notification.lasts for notification in notifications),
        session_id=next(
            filter(None, (notification.session_id for notification in notifications)), None
        ),
    )
