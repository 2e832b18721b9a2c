"""Start the notification tasks, post session notifications when due, and handle clicks on them."""

import math
from functools import partial
from typing import Protocol

import trio

from irrlicht_daemon.app import App
from irrlicht_daemon.core.notification_events import NotificationPosted, NotificationWithdrawn
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.notifications import delivery, push
from irrlicht_daemon.notifications.backends.common import NotifyError
from irrlicht_daemon.notifications.session_rules import Condition, NotificationRules
from irrlicht_daemon.sessions.events import RemoteSessionChanged, SessionChanged, SessionDeleted
from irrlicht_daemon.sessions.jump import build_jump_warning, get_session_pid, jump_to_session
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.system.sleep import SleepDetector
from irrlicht_daemon.system.terminals import focus
from irrlicht_daemon.usage.quotas import LatestQuotas, QuotaUpdated
from irrlicht_ipc import protocol
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.models.base import Done
from irrlicht_ipc.models.sessions import Jumped

PRESENCE_WINDOW_S = 20
"""How long after a keystroke a pane counts as watched, if its focus cannot be determined."""
FOCUS_CHECK_TIMEOUT_S = 3
"""The timeout for the focus checks of one batch. Unchecked sessions are notified about."""


class RemoteSessions(Protocol):
    """Access to the sessions of remote hosts."""

    def holds(self, session_id: str) -> bool:
        """Return whether `session_id` runs on a remote host whose files are visible locally."""

    async def jump_to_session(self, session_id: str) -> Jumped | None:
        """Focus the remote session `session_id`. Return None if it is not remote."""


def start(
    app: App,
    sessions: Sessions,
    quotas: LatestQuotas,
    get_buttons: delivery.ButtonFactory,
    remote_hosts: RemoteSessions,
) -> None:
    """Register the notification tasks and RPC methods with `app`."""
    notifier = SessionNotifier(app, sessions, quotas, remote_hosts)
    pusher = push.Pusher(app)
    report_error = app.make_warning_reporter("notifier")

    def has_display() -> bool:
        return push.get_desktop(app).has_display

    app.tasks |= {
        "notifier": partial(
            delivery.run, app, report_error, notifier.on_click, get_buttons, has_display
        ),
        "notices": notifier.run,
        "jump": notifier.handle_clicks,
        push.TASK_NAME: pusher.run,
    }

    async def check_backend(*_: object) -> Done:
        error_message = None
        async with trio.open_nursery() as nursery:
            try:
                if app.config.notification.enabled:
                    await delivery.create_backend(nursery, lambda _: None, lambda _: None).check()
            except NotifyError as error:
                error_message = str(error) if has_display() else None
            nursery.cancel_scope.cancel()
        app.supervisor.set_error("notifier", error_message)
        return Done()

    app.rpc.serve(protocol.NOTIFICATIONS_CHECK, check_backend)
    app.rpc.serve(protocol.NOTIFICATIONS_PUSH, pusher.send_test_message)
    app.rpc.forward(notice_posted=NotificationPosted, notice_withdrawn=NotificationWithdrawn)


class SessionNotifier:
    """The task that feeds session and quota events to the rules, and publishes the results."""

    def __init__(
        self,
        app: App,
        sessions: Sessions,
        quotas: LatestQuotas,
        remote_hosts: RemoteSessions | None = None,
    ) -> None:
        self._app = app
        self._remote_hosts = remote_hosts
        self._sessions = sessions
        self._quotas = quotas
        self._sleep_detector = SleepDetector(app.clock)
        self._rules = NotificationRules(app.clock())
        self._wakeup = WorkQueue[None]()
        self._clicked_session_ids = WorkQueue[str]()

    async def run(self) -> None:
        app = self._app
        rules = self._rules
        now = self._poll_clock()
        for session in self._sessions.list_sessions():
            rules.update_session(session, now, app.config.notification.long_turn_seconds)
        rules.update_quotas(self._quotas.list_quotas(), now)
        with app.bus.subscribe_temporarily(
            self._on_event, SessionChanged, RemoteSessionChanged, QuotaUpdated
        ):
            while True:
                with trio.move_on_after(max(0, rules.get_next_due_time() - self._poll_clock())):
                    await self._wakeup.drain()
                due = await self._filter_unwatched(
                    rules.pop_due(self._poll_clock(), app.config.notification)
                )
                for event in (
                    *rules.pop_withdrawals(),
                    *rules.post_conditions(due, self._poll_clock()),
                ):
                    app.bus.publish(event)

    def on_click(self, notification: Notice) -> None:
        """Queue a jump to the session of the clicked `notification`."""
        session_id = self._rules.get_click_target(notification)
        if session_id:
            self._clicked_session_ids.add(session_id)

    async def handle_clicks(self) -> None:
        """Jump to the most recently clicked session, and notify the user if that fails."""
        while True:
            *_, session_id = await self._clicked_session_ids.drain()
            jump_result = None
            if self._remote_hosts:
                jump_result = await self._remote_hosts.jump_to_session(session_id)
            jump_result = jump_result or await jump_to_session(self._sessions, session_id)
            notification = build_jump_warning(jump_result)
            if notification:
                self._app.post_notification(notification)

    def _on_event(self, event: object) -> None:
        now = self._poll_clock()
        match event:
            case SessionDeleted(session) | RemoteSessionChanged(session, is_gone=True):
                self._rules.remove_session(session.session_id)
            case SessionChanged(session) | RemoteSessionChanged(session):
                self._rules.update_session(
                    session, now, self._app.config.notification.long_turn_seconds
                )
            case QuotaUpdated(quotas):
                self._rules.update_quotas(quotas, now)
        if self._rules.has_work():
            self._wakeup.add(None)

    def _poll_clock(self) -> float:
        """Return the current time, after passing any system sleep to the rules."""
        now, gap = self._sleep_detector.poll()
        if gap:
            self._rules.on_wake(gap.end - gap.start, now)
        return now

    async def _filter_unwatched(self, conditions: list[Condition]) -> list[Condition]:
        """Return the `conditions` whose session is not being watched, and postpone the others."""
        app = self._app
        unwatched = [
            condition
            for condition in conditions
            if not (
                self._remote_hosts
                and self._remote_hosts.holds(condition.notification.session_id or "")
            )
        ]
        user_idle_s = (
            await push.get_idle_s(app) if unwatched and app.config.notification.push_urls else 0
        )
        if push.is_away(app, user_idle_s):
            return unwatched
        with trio.move_on_after(FOCUS_CHECK_TIMEOUT_S):
            for condition in list(unwatched):
                pid = get_session_pid(self._sessions, condition.notification.session_id or "")
                watched_at = await focus.get_last_viewed_time(pid) if pid else -math.inf
                if watched_at + PRESENCE_WINDOW_S > app.clock():
                    # infinite if the pane is known to be focused
                    condition.due_at = watched_at + PRESENCE_WINDOW_S
                    # no input since: the user may have left
                    if app.clock() - user_idle_s < condition.since:
                        condition.due_at = app.clock() + push.RECHECK_INTERVAL_S
                    unwatched.remove(condition)
        return unwatched
