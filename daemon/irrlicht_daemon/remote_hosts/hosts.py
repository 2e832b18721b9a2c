"""The configured hosts, and the merging of their state with this machine's."""

import secrets
from typing import Any

import trio

from irrlicht_daemon.app import App
from irrlicht_daemon.config.live import SettingsUpdated
from irrlicht_daemon.core.notification_events import NotificationPosted, NotificationWithdrawn
from irrlicht_daemon.remote_hosts import commands
from irrlicht_daemon.remote_hosts.host_client import HostClient
from irrlicht_daemon.remote_hosts.mirror import LIST_PARTS, Mirror
from irrlicht_daemon.sessions.events import RemoteSessionChanged
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.sessions.rules.view import get_sort_key
from irrlicht_ipc.models import alerts
from irrlicht_ipc.models.hosts import Host
from irrlicht_ipc.models.sessions import Session, SessionEvent
from irrlicht_ipc.protocol import Notification
from irrlicht_ipc.redaction import redact

MERGED_PARTS = ("sessions", "alerts", "actions", "incidents", *LIST_PARTS)
"""The snapshot parts that contain the items of all hosts."""
_ALERT_LEVELS = ("critical", "warning", "watching")
_SORT_KEYS: dict[str, Any] = {
    "sessions": get_sort_key,
    "alerts": lambda alert: _ALERT_LEVELS.index(alert.level),
    "incidents": lambda incident: -incident.started_at,
    "prompts": lambda prompt: prompt.asked_at,
    "paused": lambda pause: pause.since,
}


class Hosts:
    def __init__(self, app: App, sessions: Sessions) -> None:
        self.clients: dict[str, HostClient] = {}
        self.daemon_id = secrets.token_hex(8)
        self._app = app
        self._sessions = sessions

    async def run(self) -> None:
        """Keep one client running for each host in the config."""
        try:
            async with trio.open_nursery() as nursery:
                with self._app.bus.subscribe_wakeups(SettingsUpdated) as wakeups:
                    while True:
                        self._apply_config(nursery)
                        await wakeups.drain()
        finally:
            while self.clients:
                self.clients.popitem()[1].mirror.close()

    def list_hosts(self) -> list[Host]:
        return [client.mirror.host for client in self.clients.values()]

    def find_client(self, tagged_id: str) -> HostClient | None:
        """Return the client of the host in the `@HOST` suffix of `tagged_id`, or None."""
        _, separator, name = tagged_id.rpartition("@")
        return self.clients.get(name) if separator else None

    def is_running_remotely(self, session_id: str) -> bool:
        """Return whether the local session `session_id` really runs on a linked host.

        This happens when a container mounts the agent's directory.
        """
        if self._sessions.get_process(session_id):
            return False
        for client in self.clients.values():
            remote_session = client.mirror.sessions.get(f"{session_id}@{client.name}")
            if remote_session and remote_session.pid:
                return True
        return False

    def list_remote_items(self, part: str) -> list[Any]:
        """Return all hosts' items of the snapshot part `part`."""
        return [item for client in self.clients.values() for item in client.mirror.get_part(part)]

    def merge_items(self, part: str, local_items: list[Any]) -> list[Any]:
        """Return `local_items` and all hosts' items of `part`, in display order."""
        if part == "sessions":
            local_items = [
                session
                for session in local_items
                if not self.is_running_remotely(session.session_id)
            ]
        return sorted(
            [*local_items, *self.list_remote_items(part)], key=_SORT_KEYS.get(part, lambda _: 0)
        )

    def list_sessions(self) -> list[Session]:
        return self.merge_items("sessions", self._sessions.list_sessions())

    def merge_notification(self, notification: Notification) -> Notification | None:
        """Return the local `notification` merged with the hosts' items, or None to drop it."""
        if not self.clients:
            return notification
        if isinstance(notification.params, SessionEvent) and self.is_running_remotely(
            notification.params.session.session_id
        ):
            return None
        part = notification.method.removesuffix("_updated")
        if part in LIST_PARTS:
            items = self.merge_items(part, getattr(notification.params, part))
            return Notification(
                notification.method, notification.params.model_copy(update={part: items})
            )
        return notification

    def _apply_config(self, nursery: trio.Nursery) -> None:
        configured_hosts = self._app.config.hosts
        for name, client in list(self.clients.items()):
            if configured_hosts.get(name) != client.settings:
                client.scope.cancel()
                self.clients.pop(name).mirror.close()
        for name, settings in configured_hosts.items():
            if name not in self.clients:
                host = Host(name=name, via=redact(commands.describe_transport(settings)))
                mirror = Mirror(host, self._forward_notification, self._app.clock)
                self.clients[name] = HostClient(settings, mirror, self._find_duplicate)
                nursery.start_soon(self.clients[name].run)

    def _find_duplicate(self, daemon_id: object) -> str | None:
        """Return the name under which `daemon_id` is already linked, or None."""
        if daemon_id == self.daemon_id:
            return "this machine's own"
        names = (client.name for client in self.clients.values() if client.daemon_id == daemon_id)
        return next(names, None) if daemon_id else None

    def _forward_notification(self, notification: Notification) -> None:
        """Forward a host's `notification` to the clients.

        Desktop notifications go through the bus, so that the desktop receives them too.
        """
        bus = self._app.bus
        rpc = self._app.rpc
        part = notification.method.removesuffix("_updated")
        match notification.params:
            case alerts.NoticeEvent(notice=notice):
                bus.publish(NotificationPosted(notice))
            case alerts.NoticeWithdrawn(key=key, host=host):
                bus.publish(NotificationWithdrawn(key, host))
            case SessionEvent(session=session):
                rpc.broadcast(notification)
                bus.publish(RemoteSessionChanged(session, notification.method == "session_deleted"))
                local_session = self._sessions.get(session.session_id.rpartition("@")[0])
                if local_session:
                    method = (
                        "deleted"
                        if self.is_running_remotely(local_session.session_id)
                        else "updated"
                    )
                    rpc.broadcast(
                        Notification(f"session_{method}", SessionEvent(session=local_session))
                    )
            case item_list if part in LIST_PARTS:
                items = self.merge_items(part, rpc.get_snapshot_field(part))
                rpc.broadcast(
                    Notification(notification.method, item_list.model_copy(update={part: items}))
                )
            case _:
                rpc.broadcast(notification)
