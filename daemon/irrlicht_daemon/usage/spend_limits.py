"""Notifies once when a day's or a session's cost reaches the user's limit. Nothing is stopped."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import date
from typing import Annotated

import trio

from irrlicht_daemon.app import App
from irrlicht_daemon.config.schema import Spend
from irrlicht_daemon.core.stored_model import StoredModel, stored_as
from irrlicht_daemon.core.text import format_session_name
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.sessions.rules.inputs import TotalsCounted
from irrlicht_daemon.storage.state_file import StateFile
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.protocol import RpcError

TASK_NAME = "spend"
CHECK_DELAY_S = 2
MAX_NOTIFIED_LIMITS = 1000


class _NotifiedLimits(StoredModel):
    limits_usd: Annotated[dict[str, float], stored_as("limits")] = {}
    """By day or session: the last limit that was notified. A higher one is notified again."""


class SpendLimits:
    def __init__(
        self, app: App, sessions: Sessions, get_spent_today: Callable[[], Awaitable[float]]
    ) -> None:
        self._app = app
        self._sessions = sessions
        self._get_spent_today = get_spent_today
        self._file = StateFile(
            app.paths.state / "spend.json", _NotifiedLimits, app.make_warning_reporter(TASK_NAME)
        )
        self._notified = self._saved = _NotifiedLimits()

    def _merge_stored(self, stored: _NotifiedLimits) -> None:
        self._saved = stored
        self._notified = _NotifiedLimits(limits_usd=stored.limits_usd | self._notified.limits_usd)

    async def _save_changes(self) -> None:
        """Write the notified limits if the file lacks any. The next call retries after an error."""
        notified = self._notified
        if notified != self._saved:
            with suppress(OSError):
                await self._file.save(notified)
                self._saved = notified

    async def run(self) -> None:
        await self._app.settings.run_with_section(lambda config: config.spend, self._watch_limits)

    async def _watch_limits(self, limits: Spend) -> None:
        if not (limits.daily_limit_usd or limits.session_limit_usd):
            return
        with self._app.bus.subscribe_wakeups(TotalsCounted) as wakeups:

            def merge_and_wake(stored: _NotifiedLimits) -> None:
                self._merge_stored(stored)
                wakeups.add(None)

            self._app.state_loader.load(self._file, merge_and_wake)
            while True:
                await self._save_changes()
                for notification, limit_usd in await self._find_exceeded_limits(limits):
                    if self._notified.limits_usd.get(notification.key, 0) < limit_usd:
                        self._app.post_notification(notification)
                        latest = [*self._notified.limits_usd.items(), (notification.key, limit_usd)]
                        self._notified = _NotifiedLimits(
                            limits_usd=dict(latest[-MAX_NOTIFIED_LIMITS:])
                        )
                        await self._save_changes()
                await wakeups.wait()
                await trio.sleep(CHECK_DELAY_S)
                wakeups.drain_nowait()

    async def _find_exceeded_limits(self, limits: Spend) -> list[tuple[Notice, float]]:
        """Return a notification and the limit in US dollars for each exceeded limit."""
        exceeded = []
        limit = limits.session_limit_usd
        if limit:
            for session in self._sessions.list_sessions():
                usd = session.metrics.total_priced_usd or 0
                if usd >= limit and not session.parent_session_id:
                    session_id = session.session_id
                    exceeded.append(
                        (
                            _build_notification(
                                session_id, format_session_name(session), usd, limit, session_id
                            ),
                            limit,
                        )
                    )
        limit = limits.daily_limit_usd
        if limit:
            with suppress(RpcError):  # the history task reports this error itself
                usd = await self._get_spent_today()
                if usd >= limit:
                    today = date.fromtimestamp(self._app.clock()).isoformat()
                    exceeded.append((_build_notification(today, "Today", usd, limit), limit))
        return exceeded


def _build_notification(
    key: str, subject: str, usd: float, limit: float, session_id: str | None = None
) -> Notice:
    return Notice(
        key=f"spend:{key}",
        level="warning",
        title=f"{subject} has cost ${usd:.2f}",
        body=f"Your limit is ${limit:.2f}, at API prices. Nothing was stopped.",
        brief="A limit on the agents' cost is reached",
        session_id=session_id,
    )
