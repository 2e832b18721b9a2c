"""Send each open notification to the `push_urls` once, when the user is away."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import trio

from irrlicht_daemon.app import App
from irrlicht_daemon.core.files import read_small_file
from irrlicht_daemon.core.notification_events import NotificationPosted, NotificationWithdrawn
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.core.text import truncate_text
from irrlicht_daemon.notifications.session_rules import is_in_quiet_hours
from irrlicht_daemon.server.rpc import Caller
from irrlicht_daemon.system import os_api, programs, user_presence
from irrlicht_daemon.system.opener import Desktop
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.models.base import Done
from irrlicht_ipc.protocol import ErrorCode, RpcError

TASK_NAME = "push"
RECHECK_INTERVAL_S = 30
MIN_PUSH_INTERVAL_S = 10
"""The minimum interval between pushes. Notifications within it are sent as one message."""
RETRY_DELAYS_S = (10, 60, 300)
SEND_TIMEOUT_S = 45
MAX_PENDING = 64
MAX_MESSAGE_CHARS = 1000
_WORKER_COMMAND = (sys.executable, "-P", "-m", "irrlicht_daemon.notifications.push_worker")


@dataclass(eq=False)
class _PendingPush:
    """An open notification that has not been delivered to every URL."""

    notification: Notice
    posted_at: float
    pending_urls: list[str]
    """The URLs that have not accepted it yet."""
    failure_count: int = 0
    due_at: float = 0
    """The time of the next attempt, on trio's clock."""


def get_desktop(app: App) -> Desktop:
    """Return the user's desktop session.

    The tray's environment is preferred, since the daemon may have started before the desktop.
    """
    tray_pid = read_small_file(app.paths.tray_lock).strip()
    return Desktop.from_pid(int(tray_pid) if tray_pid.isdigit() else os.getpid())


async def get_idle_s(app: App) -> float:
    """Return the seconds since the user's last input."""
    return await user_presence.get_idle_seconds(get_desktop(app))


def is_away(app: App, idle_s: float) -> bool:
    """Return whether `idle_s` has reached the configured `away_minutes`."""
    return idle_s >= app.config.notification.away_minutes * 60


class Pusher:
    """The task that tracks open notifications and pushes them."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._pending: dict[str, _PendingPush] = {}
        self._wakeup = WorkQueue[None]()

    async def run(self) -> None:
        with self._app.bus.subscribe_temporarily(
            self._on_event, NotificationPosted, NotificationWithdrawn
        ):
            while True:
                first_due_at = min((entry.due_at for entry in self._pending.values()), default=None)
                with trio.CancelScope(
                    deadline=float("inf") if first_due_at is None else first_due_at
                ):
                    await self._wakeup.drain()
                if any(entry.due_at <= trio.current_time() for entry in self._pending.values()):
                    await self._push_due()

    async def send_test_message(self, _: object, __: Caller) -> Done:
        """Send a test message to every configured URL. Raise RpcError if any fails."""
        urls = self._app.config.notification.push_urls
        if not urls:
            example = """irrlicht config set notification.push_urls '["ntfy://TOPIC"]'"""
            raise RpcError(ErrorCode.NOT_FOUND, f"no address is set. Set one with: {example}")
        errors_by_url = await self._send(urls, "Notices will reach you here when you are away.")
        if errors_by_url:
            raise RpcError(ErrorCode.FAILED, "; ".join(dict.fromkeys(errors_by_url.values())))
        return Done()

    def _on_event(self, event: object) -> None:
        urls = self._app.config.notification.push_urls
        match event:
            case NotificationWithdrawn(key):
                self._pending.pop(key, None)
            case NotificationPosted(notification) if notification.is_update:
                entry = self._pending.get(notification.key)
                if entry:
                    entry.notification = notification
            case NotificationPosted(notification) if (
                notification.brief and urls and len(self._pending) < MAX_PENDING
            ):
                self._pending[notification.key] = _PendingPush(
                    notification, self._app.clock(), urls
                )
                self._wakeup.add(None)

    async def _push_due(self) -> None:
        """Drop the notifications that no longer need a push, and push those that are due."""
        app = self._app
        user_idle_s = await get_idle_s(app)
        settings = app.config.notification
        now = app.clock()
        due_entries: list[_PendingPush] = []
        for key, entry in list(self._pending.items()):
            entry.pending_urls = [url for url in entry.pending_urls if url in settings.push_urls]
            was_seen = not entry.notification.lasts and now - user_idle_s > entry.posted_at
            if was_seen or not entry.pending_urls or not settings.enabled:
                del self._pending[key]
            elif entry.due_at <= trio.current_time():
                entry.due_at = trio.current_time() + RECHECK_INTERVAL_S
                is_muted = (
                    is_in_quiet_hours(settings, now) and entry.notification.level != "critical"
                )
                if is_away(app, user_idle_s) and not is_muted:
                    due_entries.append(entry)
        for urls in dict.fromkeys(tuple(entry.pending_urls) for entry in due_entries):
            await self._push_batch(
                urls, [entry for entry in due_entries if tuple(entry.pending_urls) == urls]
            )
        await trio.sleep(MIN_PUSH_INTERVAL_S if due_entries else 0)

    async def _push_batch(self, urls: Sequence[str], batch: list[_PendingPush]) -> None:
        """Send `batch` as one message, and schedule a retry for the URLs that failed."""
        errors_by_url = await self._send(
            urls, "\n".join(self._format_text(entry.notification) for entry in batch)
        )
        for entry in batch:
            if errors_by_url and entry.failure_count < len(RETRY_DELAYS_S):
                entry.due_at = trio.current_time() + RETRY_DELAYS_S[entry.failure_count]
                entry.pending_urls = list(errors_by_url)
                entry.failure_count += 1
            elif self._pending.get(entry.notification.key) is entry:
                del self._pending[entry.notification.key]

    def _format_text(self, notification: Notice) -> str:
        if self._app.config.notification.push_details:
            return ": ".join(filter(None, (notification.title, notification.body)))
        return notification.brief or ""

    async def _send(self, urls: Sequence[str], text: str) -> dict[str, str]:
        """Send `text` to `urls`. Return each failed URL's error, which omits credentials."""
        title = f"Irrlicht on {os_api.get_machine_name()}"
        request = {
            "urls": list(urls),
            "title": title,
            "body": truncate_text(text, MAX_MESSAGE_CHARS),
        }
        try:
            if not find_spec("apprise"):
                raise programs.ProgramError("Apprise is missing: run `irrlicht extras add push`")
            result = await programs.run(
                _WORKER_COMMAND, SEND_TIMEOUT_S, "Apprise", stdin=json.dumps(request).encode()
            )
            causes = result.output.decode().splitlines()
            causes += ["caused an error in Apprise"] * (len(urls) - len(causes))
            errors_by_url = {
                url: f"the address {url.partition(':')[0]}://… {cause}"
                for url, cause in zip(urls, causes, strict=False)
                if cause
            }
        except programs.ProgramError as error:
            errors_by_url = dict.fromkeys(urls, str(error))
        self._app.supervisor.set_error(
            TASK_NAME, "; ".join(dict.fromkeys(errors_by_url.values())) or None
        )
        return errors_by_url
