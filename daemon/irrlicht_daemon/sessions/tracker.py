"""Own the sessions' state: apply evidence to it, and publish the changes."""

from collections.abc import Callable, Iterable

import trio

from irrlicht_daemon.agents.session_events import HookFired
from irrlicht_daemon.app import App
from irrlicht_daemon.config.live import SettingsUpdated
from irrlicht_daemon.sessions.events import QuotasReported
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.sessions.quota_reports import extract_quotas
from irrlicht_daemon.sessions.rules.context_share import WindowLookup
from irrlicht_daemon.sessions.rules.inputs import (
    Crashed,
    LiveReported,
    ProcessExited,
    StatusReported,
    TotalsCounted,
    TreesMeasured,
)
from irrlicht_daemon.sessions.rules.reducer import Input, SessionReducer

MAX_SLEEP_S = 5
"""trio's clock stops during a system suspend, and ignores changes of the wall clock."""


class Tracker:
    """Connects the pure `SessionReducer` to the clock and the event bus."""

    def __init__(self, app: App, get_context_window: WindowLookup) -> None:
        self.app = app
        self.reducer = SessionReducer(app.config.ttl_s, get_context_window)
        self.registry = self.reducer.registry
        self.sessions = Sessions(self.reducer, app.clock)
        self.flush_deferred_records: Callable[[], None] = lambda: None
        """Applies the tailer's deferred records, so that evidence stays in order."""
        self._sleep_scope = trio.CancelScope()
        app.bus.subscribe(self.apply, TotalsCounted)
        app.bus.subscribe(self.apply, Crashed)
        app.bus.subscribe(self.apply, TreesMeasured)
        app.bus.subscribe(self._on_settings_updated, SettingsUpdated)

    def apply(self, evidence: Input) -> None:
        """Apply `evidence`, and publish its effects before returning."""
        if isinstance(evidence, HookFired | StatusReported | LiveReported | ProcessExited):
            self.flush_deferred_records()
        self._publish(self.reducer.apply_input(evidence, self.app.clock()))
        quotas = list(extract_quotas(evidence, self.registry))
        if quotas:
            self.app.bus.publish(QuotasReported(quotas))

    async def run_timer(self) -> None:
        """Publish the changes that the passing of time causes, such as an expired TTL."""
        while True:
            self._publish(self.reducer.advance_time(self.app.clock()))
            with trio.move_on_at(self._compute_wakeup_time()) as self._sleep_scope:
                await trio.sleep_forever()

    def _on_settings_updated(self, _: SettingsUpdated) -> None:
        self._publish(self.reducer.set_ttl(self.app.config.ttl_s, self.app.clock()))

    def _publish(self, events: Iterable[object]) -> None:
        for event in events:
            self.app.bus.publish(event)
        self._sleep_scope.deadline = min(self._sleep_scope.deadline, self._compute_wakeup_time())

    def _compute_wakeup_time(self) -> float:
        now = trio.current_time()
        return min(
            now + self.reducer.get_next_deadline() - self.app.clock(), int(now) + MAX_SLEEP_S
        )
