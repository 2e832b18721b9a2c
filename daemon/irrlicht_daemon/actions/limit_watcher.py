"""Pauses the processes that take a session over its memory limit."""

from contextlib import suppress
from dataclasses import dataclass

from irrlicht_daemon.actions.containment_rules import MIN_GAIN_BYTES, build_overrun_pause
from irrlicht_daemon.actions.limits import ActiveLimit, LimitsUpdated
from irrlicht_daemon.actions.proposals import ActionBackends, ProposalManager
from irrlicht_daemon.app import App
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.core.text import format_size
from irrlicht_daemon.guardian.events import HealthUpdated
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree
from irrlicht_daemon.system import os_api
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.protocol import RpcError


@dataclass
class _WatchState:
    limit_bytes: int
    baseline_bytes: dict[ProcessKey, int]
    """Each process's memory when the session was last within its limit, or was last paused."""
    resident_bytes: int = 0
    used_bytes: int = 0
    """Both as of the last full scan that the watcher ran.

    Between scans, the change in `resident_bytes` estimates the change in `used_bytes`.
    """
    is_notified: bool = False


class LimitWatcher:
    def __init__(
        self,
        app: App,
        process_tree: ProcessTree,
        proposals: ProposalManager,
        backends: ActionBackends,
    ) -> None:
        self._app = app
        self._process_tree = process_tree
        self._proposals = proposals
        self._run_full_scan = backends.full_scan
        self._limits = backends.limits
        self._states: dict[ProcessKey, _WatchState] = {}

    async def run(self) -> None:
        """Check each limited session after every health update or limit change."""
        wakeups = WorkQueue[None]()
        limits = self._limits

        def on_event(_: object) -> None:
            if limits.is_enabled or self._states:
                wakeups.add(None)

        with self._app.bus.subscribe_temporarily(on_event, HealthUpdated, LimitsUpdated):
            while True:
                await wakeups.drain()
                active_limits = limits.get_active_limits() if self._process_tree.sampled_at else {}
                self._states = {
                    agent: state for agent, state in self._states.items() if agent in active_limits
                }
                for agent, limit in active_limits.items():
                    with suppress(RpcError):  # The reason is in the audit log.
                        await self._check_session(agent, limit)

    async def _check_session(self, agent: ProcessKey, limit: ActiveLimit) -> None:
        session = self._limits.list_processes(agent)
        state = self._states.get(agent)
        if not state or state.limit_bytes != limit.limit_bytes:
            state = self._states[agent] = _WatchState(
                limit.limit_bytes, _get_memory_by_key(session)
            )
        # The default full scan interval is too long for a limit, and stat is cheap.
        stats = filter(None, (os_api.read_stat(process.key.pid) for process in session))
        resident_bytes = sum(stat.resident_bytes for stat in stats)
        gained_bytes = resident_bytes - state.resident_bytes
        if gained_bytes < 0:
            state.resident_bytes = resident_bytes
        elif gained_bytes >= MIN_GAIN_BYTES and state.used_bytes + gained_bytes > limit.limit_bytes:
            await self._run_full_scan()
            session = self._limits.list_processes(agent)
            state.resident_bytes = resident_bytes
            state.used_bytes = sum(_get_memory_by_key(session).values())

        if sum(_get_memory_by_key(session).values()) <= limit.limit_bytes:
            state.baseline_bytes = _get_memory_by_key(session)
            state.is_notified = False
            return
        request = build_overrun_pause(
            session, state.baseline_bytes, self._process_tree, self._app.config
        )
        if request:
            action = await self._proposals.propose(request, "guardian")
            for process in self._proposals.get_targets(action.action_id):
                state.baseline_bytes[process.key] = process.memory_bytes
            state.is_notified = True
            await self._proposals.confirm(action.action_id, "the session's limit", "limit")
        elif not state.is_notified and not any(process.paused for process in session):
            state.is_notified = True
            self._notify_over_limit(session, limit)

    def _notify_over_limit(self, session: list[Process], limit: ActiveLimit) -> None:
        largest = max(session, key=lambda process: process.memory_bytes)
        name = largest.origin.label if largest.origin else "A session"
        notification = Notice(
            key=f"limit:{limit.session_id}",
            level="warning",
            title=f"{name} is over its limit of {format_size(limit.limit_bytes)}",
            body=(
                f"{largest.name} holds {format_size(largest.memory_bytes)}."
                " Nothing has been paused yet."
            ),
            brief="A session is over its memory limit",
            session_id=limit.session_id,
        )
        self._app.post_notification(notification)


def _get_memory_by_key(session: list[Process]) -> dict[ProcessKey, int]:
    return {process.key: process.memory_bytes for process in session}
