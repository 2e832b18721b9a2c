"""A size-limited copy of a host's last reported state. Each change emits a notification."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from irrlicht_daemon.remote_hosts.commands import LinkFailure
from irrlicht_daemon.remote_hosts.host_tagging import parse_and_tag
from irrlicht_ipc.models import actions, alerts, gaps, hosts, incidents, machine, prompts, sessions
from irrlicht_ipc.models.base import Model
from irrlicht_ipc.protocol import LINK_NOTIFICATIONS, NOTIFICATIONS, Notification
from irrlicht_ipc.redaction import redact_json

MAX_ITEMS = 500
KIB = 2**10
MAX_RECENT_ALERTS = 10
MAX_NOTIFICATIONS_PER_MINUTE = 12
LIST_PARTS: dict[str, type[Model]] = {
    "prompts": prompts.Prompt,
    "paused": actions.Pause,
    "limits": actions.Limit,
    "gaps": gaps.DataGap,
}
"""The snapshot parts that are sent as a whole list, in `NAME_updated`."""
_LOCAL_NOTIFICATION_PREFIXES = tuple(
    f"{kind}:" for kind in ("session", "sessions", "context", "advisor", "jump")
)
"""Key prefixes of a host's notifications that are dropped.

This machine generates session notifications itself, by its own settings and grouped with those of
local sessions.
"""


class _BoundedTable[M: Model](dict[str, M]):
    """A dict of models, limited to `MAX_ITEMS` entries and `max_bytes` of JSON."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._sizes: dict[str, int] = {}

    def put(self, key: str, item: M) -> bool:
        """Store `item` under `key`, unless that exceeds a limit. Return whether it was stored."""
        sizes = {name: self._sizes[name] for name in self} | {key: len(item.model_dump_json())}
        fits = len(sizes) <= MAX_ITEMS and sum(sizes.values()) <= self._max_bytes
        if fits:
            self[key] = item
            self._sizes = sizes
        return fits


class Mirror:
    def __init__(
        self, host: hosts.Host, announce: Callable[[Notification], None], clock: Callable[[], float]
    ) -> None:
        self.host = host
        self.sessions = _BoundedTable[sessions.Session](1024 * KIB)
        self.alerts = _BoundedTable[alerts.Alert](64 * KIB)
        self.actions = _BoundedTable[actions.Action](256 * KIB)
        self.incidents = _BoundedTable[incidents.IncidentSummary](128 * KIB)
        self.lists: dict[str, list[Any]] = {part: [] for part in LIST_PARTS}
        self.recent_alerts = deque[alerts.Alert](maxlen=MAX_RECENT_ALERTS)
        self._announce = announce
        self._clock = clock
        self._notified_alert_ids: set[str] | None = None
        """The alerts that were open at the last disconnect, and so were already notified."""
        self._notification_keys = deque[str](maxlen=MAX_ITEMS)
        self._notified_at = deque(
            [-math.inf] * MAX_NOTIFICATIONS_PER_MINUTE, MAX_NOTIFICATIONS_PER_MINUTE
        )

    def get_part(self, name: str) -> Iterable[Any]:
        """Return the items of the snapshot part `name`."""
        return self.lists[name] if name in LIST_PARTS else getattr(self, name).values()

    def connect(self, state: dict[str, Any], read_only: bool) -> None:
        """Replace the mirrored state with `state`. Raise ValueError if that is invalid."""
        health = parse_and_tag(machine.Health, state.get("health"), self.host.name)
        version = str(state.get("version"))[:32]
        connected_host = hosts.Host(
            name=self.host.name, via=self.host.via, version=version, health=health
        )
        self._set_host(connected_host, state="connected", read_only=read_only)
        sessions_by_id = {
            session.session_id: session
            for session in self._parse_items(sessions.Session, state.get("sessions"))
        }
        for session_id in self.sessions.keys() - sessions_by_id.keys():
            self._remove_session(session_id)
        for session in sessions_by_id.values():
            self._put_session(session)
        for alert in self._parse_items(alerts.Alert, state.get("alerts")):
            self._put_alert("alert_raised", alert)
            if (
                self._notified_alert_ids is not None
                and alert.alert_id not in self._notified_alert_ids
            ):
                self._notify_missed_alert(alert)
        if read_only:
            return
        for action in self._parse_items(actions.Action, state.get("actions")):
            self._put_action(action)
        for incident in [*self._parse_items(incidents.IncidentSummary, state.get("incidents"))][
            ::-1
        ]:
            self._put_incident(incident)
        for part, model in LIST_PARTS.items():
            self._set_list(part, self._parse_items(model, state.get(part)))

    def disconnect(self, failure: LinkFailure, last_received_at: float | None) -> None:
        """Mark the host unreachable, as of `last_received_at`.

        Sessions remain, marked as stale. Items that need the link for a response are removed.
        """
        if self.host.state == "connected":
            self._notified_alert_ids = set(self.alerts)
        changes = {"state": "unreachable", "health": None, "stale_since": last_received_at}
        self._set_host(self.host, **changes, problem=failure.message, fix=failure.fix)
        for session in [session for session in self.sessions.values() if not session.stale]:
            self._put_session(
                session.model_copy(update={"stale_since": last_received_at, "need": None})
            )
        resolution = {"outcome": "Its host is out of reach.", "resolved_at": self._clock()}
        for alert in list(self.alerts.values()):
            self._put_alert("alert_resolved", alert.model_copy(update=resolution))
        for action in list(self.actions.values()):
            self._put_action(action.model_copy(update=resolution | {"status": "expired"}))
        for part in LIST_PARTS:
            self._set_list(part, ())
        while self._notification_keys:
            withdrawn = alerts.NoticeWithdrawn(
                key=self._notification_keys.pop(), host=self.host.name
            )
            self._emit("notice_withdrawn", withdrawn)

    def close(self) -> None:
        """Remove the host and all its items from the clients."""
        self.disconnect(LinkFailure("it was removed"), self._clock())
        for session_id in list(self.sessions):
            self._remove_session(session_id)
        self._emit("host_removed", hosts.HostEvent(host=self.host))

    def apply_health(self, payload: object) -> None:
        with suppress(ValueError):
            self._set_host(self.host, health=parse_and_tag(machine.Health, payload, self.host.name))

    def apply_notification(self, method: object, params: object) -> None:
        """Apply the host's notification `method`.

        An invalid or unknown one is ignored, since it may come from a later release.
        """
        if method == "health_updated" and isinstance(params, dict):
            self.apply_health(params.get("health"))
        if not isinstance(method, str) or method not in LINK_NOTIFICATIONS:
            return
        if self.host.read_only and not method.startswith(("session", "alert", "notice")):
            return
        match next(self._parse_items(NOTIFICATIONS[method], [params]), None):
            case sessions.SessionEvent(session=session) if method == "session_deleted":
                self._remove_session(session.session_id)
            case sessions.SessionEvent(session=session):
                self._put_session(session)
            case alerts.AlertEvent(alert=alert):
                self._put_alert(method, alert)
            case actions.ActionEvent(action=action):
                self._put_action(action)
            case incidents.IncidentEvent(incident=incident):
                self._put_incident(incident)
            case alerts.NoticeEvent(notice=notification):
                self._post_notification(notification)
            case alerts.NoticeWithdrawn(key=key) as withdrawn if key in self._notification_keys:
                self._notification_keys.remove(key)
                self._emit(method, withdrawn)
            case (
                prompts.PromptList()
                | actions.PauseList()
                | actions.LimitList()
                | gaps.DataGapList() as item_list
            ):
                part = method.removesuffix("_updated")
                self._set_list(part, getattr(item_list, part))

    def _parse_items[M: Model](self, model: type[M], payload: object) -> Iterator[M]:
        """Yield the valid items of `payload`, host-tagged.

        A read-only host's items are redacted here, because release 0.1 leaves secrets in session
        text.
        """
        if not isinstance(payload, list):
            return
        for item in payload[:MAX_ITEMS]:
            with suppress(ValueError):
                redacted = redact_json(item) if self.host.read_only else item
                yield parse_and_tag(model, redacted, self.host.name)

    def _emit(self, method: str, params: Model) -> None:
        self._announce(Notification(method, params))

    def _set_host(self, host: hosts.Host, **changes: object) -> None:
        previous_host = self.host
        self.host = host.model_copy(update=changes)
        if _get_displayed_values(previous_host) != _get_displayed_values(self.host):
            self._emit("host_updated", hosts.HostEvent(host=self.host))

    def _put_session(self, session: sessions.Session) -> None:
        if self.host.read_only and not session.stale and not session.parent_session_id:
            need = {"waiting": "blocked", "error": "failed"}.get(session.look)
            session = session.model_copy(update={"need": need})  # release 0.1 has no `need` field
        method = "session_updated" if session.session_id in self.sessions else "session_created"
        if self.sessions.put(session.session_id, session):
            self._emit(method, sessions.SessionEvent(session=session))

    def _remove_session(self, session_id: str) -> None:
        session = self.sessions.pop(session_id, None)
        if session:
            self._emit("session_deleted", sessions.SessionEvent(session=session))

    def _put_alert(self, method: str, alert: alerts.Alert) -> None:
        if alert.resolved_at is None:
            if self.alerts.put(alert.alert_id, alert):
                self._emit(method.replace("resolved", "updated"), alerts.AlertEvent(alert=alert))
        elif self.alerts.pop(alert.alert_id, None):
            if alert.level != "watching":
                self.recent_alerts.append(alert)
            self._emit("alert_resolved", alerts.AlertEvent(alert=alert))

    def _put_action(self, action: actions.Action) -> None:
        if action.status in ("proposed", "running"):
            has_changed = self.actions.put(action.action_id, action)
        else:
            has_changed = bool(self.actions.pop(action.action_id, None))
        if has_changed:
            self._emit("action_updated", actions.ActionEvent(action=action))

    def _put_incident(self, incident: incidents.IncidentSummary) -> None:
        if self.incidents.get(incident.incident_id) == incident:
            return
        while not self.incidents.put(incident.incident_id, incident):
            del self.incidents[next(iter(self.incidents))]
        self._emit("incident_updated", incidents.IncidentEvent(incident=incident))

    def _set_list(self, part: str, items: Iterable[Model]) -> None:
        table = _BoundedTable[Model](768 * KIB if part == "prompts" else 64 * KIB)
        for index, item in enumerate(items):
            if not table.put(str(index), item):
                break
        if list(table.values()) != self.lists[part]:
            self.lists[part] = list(table.values())
            method = f"{part}_updated"
            self._emit(method, NOTIFICATIONS[method](**{part: []}))

    def _notify_missed_alert(self, alert: alerts.Alert) -> None:
        if alert.level != "watching" and not alert.snoozed_until:
            name = self.host.name
            title = f"{name}: The machine needs a look"
            notification = alerts.Notice(
                key=f"@{name}:missed", level=alert.level, title=title, body=alert.message
            )
            self._post_notification(notification.model_copy(update={"brief": title, "host": name}))

    def _post_notification(self, notification: alerts.Notice) -> None:
        now = self._clock()
        is_shown = notification.key in self._notification_keys
        if notification.key.partition(":")[2].startswith(_LOCAL_NOTIFICATION_PREFIXES):
            return
        if not (notification.is_update and is_shown):
            if notification.is_update or abs(now - self._notified_at[0]) < 60:
                return
            self._notified_at.append(now)
            if not is_shown:
                self._notification_keys.append(notification.key)
        self._emit("notice_posted", alerts.NoticeEvent(notice=notification))


def _get_displayed_values(host: hosts.Host) -> object:
    """Return the displayed values of `host`. It is announced again only when these change."""
    health = host.health
    metrics = None
    if health:
        metrics = (
            health.level,
            round(health.memory.used_pct or 0),
            round(health.swap.used_pct or 0),
            round(health.load.avg_1m),
        )
    return host.state, host.problem, host.stale_since, metrics
