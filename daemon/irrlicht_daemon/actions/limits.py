"""Per-session memory limits, backed by a systemd scope where one is available.

A limit belongs to the agent's process, so it survives a `/clear` and a daemon restart.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import trio

from irrlicht_daemon.actions.boot_file import BootFile, BootScopedModel
from irrlicht_daemon.actions.containment_rules import compute_cap_bytes, is_killable
from irrlicht_daemon.app import App
from irrlicht_daemon.config.live import SettingsUpdated
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.stored_model import stored_as
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.core.text import format_size
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.guardian.rules.process_tree import Process
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.sessions.rules.inputs import TreesMeasured
from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.controls import scopes
from irrlicht_ipc.formatting import parse_size
from irrlicht_ipc.models.actions import Limit, LimitList, LimitMethod

CAP_TOLERANCE = 0.05
METHOD_DESCRIPTIONS: dict[LimitMethod, str] = {
    "scope": "What grows beyond it is paused; a systemd scope kills what is too fast for that.",
    "watch": "What grows beyond it is paused. No systemd scope backs that, so a burst overshoots.",
}


@dataclass(frozen=True)
class LimitsUpdated:
    limits: LimitList


class ActiveLimit(NamedTuple):
    session_id: str
    limit_bytes: int


class _StoredLimits(BootScopedModel):
    manual_limits: Annotated[tuple[tuple[ProcessKey, int | None], ...], stored_as("chosen")] = ()
    bytes_before_scope: Annotated[tuple[tuple[ProcessKey, int], ...], stored_as("scoped")] = ()


class LimitManager:
    """Tracks each session's limit, and keeps its scope's memory cap up to date."""

    def __init__(
        self, app: App, sessions: Sessions, guardian: Guardian, boot_id: str | None
    ) -> None:
        self._app = app
        self._sessions = sessions
        self._guardian = guardian
        self._file = BootFile(app, app.paths.state / "limits.json", _StoredLimits, boot_id)
        self._manual_limits: dict[ProcessKey, int | None] = {}
        """The limits that the user has set. None exempts a session from the configured limit."""
        self.bytes_before_scope: dict[ProcessKey, int] = {}
        """For each agent that was moved into a scope: its session's memory before the move."""
        self._proven_agents: set[ProcessKey] = set()
        """A proof is permanent, so that a second agent in the same directory does not lift a limit.
        """
        self._failed_scopes: set[ProcessKey] = set()
        self._published = LimitList()
        self._lock = trio.Lock()
        self._file.load(self._merge_stored)

    def _merge_stored(self, stored: _StoredLimits) -> None:
        """Add the stored limits. A limit that was set since the start takes precedence."""
        self._manual_limits = dict(stored.manual_limits) | self._manual_limits
        self.bytes_before_scope.update(stored.bytes_before_scope)
        self._proven_agents.update(agent for agent, _ in stored.bytes_before_scope)

    @property
    def is_enabled(self) -> bool:
        """Whether any limit or scope exists or is configured."""
        return bool(
            self._manual_limits
            or self.bytes_before_scope
            or self._app.config.safety.session_memory_limit
        )

    def get_active_limits(self) -> dict[ProcessKey, ActiveLimit]:
        """Return the limit of each running agent that has one."""
        if not self.is_enabled:
            return {}
        setting = self._app.config.safety.session_memory_limit
        active_limits = {}
        for agent, session_id, _ in self._sessions.iter_running_agents():
            if self._sessions.get_proven_process(session_id) == agent:
                self._proven_agents.add(agent)
            default_bytes = (
                parse_size(setting) if setting and agent in self._proven_agents else None
            )
            limit_bytes = self._manual_limits.get(agent, default_bytes)
            if limit_bytes:
                active_limits[agent] = ActiveLimit(session_id, limit_bytes)
        return active_limits

    def list_limits(self) -> LimitList:
        def describe(agent: ProcessKey, limit: ActiveLimit) -> Limit:
            method: LimitMethod = "scope" if scopes.is_in_scope(agent) else "watch"
            return Limit(
                **limit._asdict(),
                method=method,
                description=METHOD_DESCRIPTIONS[method],
                from_config=agent not in self._manual_limits,
            )

        return LimitList(
            limits=[describe(agent, limit) for agent, limit in self.get_active_limits().items()]
        )

    def list_processes(self, agent: ProcessKey) -> list[Process]:
        """Return the processes in the session of `agent`, parents first."""
        process_tree = self._guardian.process_tree
        origin = process_tree.origins.get(agent)
        return [
            process
            for process in process_tree.processes.values()
            if origin and process.origin is origin
        ]

    def get_used_bytes(self, agent: ProcessKey) -> int:
        return sum(process.memory_bytes for process in self.list_processes(agent))

    def get_scoped_children(self) -> dict[ProcessKey, list[Process]]:
        """Return the killable processes of each agent that is in a scope."""
        config = self._app.config
        return {
            agent: [
                process for process in self.list_processes(agent) if is_killable(process, config)
            ]
            for agent in self.bytes_before_scope
        }

    async def run(self) -> None:
        """Enforce the limits after each full scan and each settings change."""
        wakeups = WorkQueue[None]()

        def on_event(_: object) -> None:
            if self.is_enabled or self._published.limits:
                wakeups.add(None)

        with self._app.bus.subscribe_temporarily(on_event, TreesMeasured, SettingsUpdated):
            while True:
                await wakeups.drain()
                await self._enforce()

    async def set_limit(self, agent: ProcessKey, limit_bytes: int | None) -> tuple[bool, str]:
        """Limit `agent` to `limit_bytes`, or remove its limit if None.

        Return `(succeeded, outcome_message)`.
        """
        self._manual_limits[agent] = limit_bytes
        self._failed_scopes.discard(agent)
        error_message = (await self._enforce()).get(agent)
        if error_message and scopes.is_in_scope(agent):
            return False, f"Its scope still has the old limit, and is tried again: {error_message}."
        if limit_bytes is None:
            return True, "It has no memory limit now."
        method = METHOD_DESCRIPTIONS["scope" if scopes.is_in_scope(agent) else "watch"]
        reason = f" ({error_message})" if error_message else ""
        return True, f"It is limited to {format_size(limit_bytes)}. {method}{reason}"

    async def _enforce(self) -> dict[ProcessKey, str]:
        """Update every scope's cap, and return systemd's error for each agent that failed."""
        async with self._lock:
            self._manual_limits = {
                agent: limit_bytes
                for agent, limit_bytes in self._manual_limits.items()
                if os_api.is_alive(agent)
            }
            self._failed_scopes = set(filter(os_api.is_alive, self._failed_scopes))
            self._proven_agents = set(filter(os_api.is_alive, self._proven_agents))
            active_limits = self.get_active_limits()
            errors = {}
            for agent in (
                self.bytes_before_scope.keys() | active_limits.keys()
            ) - self._failed_scopes:
                try:
                    if agent in active_limits:
                        await self._apply_cap(agent, active_limits[agent].limit_bytes)
                    else:  # Also for an ended session's leftovers, whose limit would be invisible.
                        await scopes.set_limit(agent, None)
                        del self.bytes_before_scope[agent]
                except OSError as error:
                    errors[agent] = str(error)
                    if agent in active_limits and not scopes.is_in_scope(agent):
                        self._failed_scopes.add(agent)
                        self.bytes_before_scope.pop(agent, None)
            self._app.supervisor.set_error("limits", next(iter(errors.values()), None))
            self._save()
            limit_list = self.list_limits()
            if limit_list != self._published:
                self._published = limit_list
                self._app.bus.publish(LimitsUpdated(limit_list))
            return errors

    async def _apply_cap(self, agent: ProcessKey, limit_bytes: int) -> None:
        if not scopes.can_enter_scope(agent):
            return
        processes = self.list_processes(agent)
        is_scoped = scopes.is_in_scope(agent)
        used_bytes = self.get_used_bytes(agent)
        charged_bytes, current_cap = scopes.read_usage(agent) if is_scoped else (0, 0)
        initial_bytes = self.bytes_before_scope.setdefault(agent, used_bytes)
        # The kernel's OOM score includes a process's mapped files.
        agent_stats = filter(
            None, (os_api.read_stat(process.key.pid) for process in processes if process.is_agent)
        )
        cap = compute_cap_bytes(
            limit_bytes,
            uncharged_bytes=min(initial_bytes, max(0, used_bytes - charged_bytes)),
            charged_bytes=charged_bytes,
            agent_bytes=max((stat.resident_bytes for stat in agent_stats), default=0),
            current_cap_bytes=current_cap,
            health=self._guardian.health,
        )
        if abs(cap - current_cap) <= CAP_TOLERANCE * cap:
            return
        self._save()
        if is_scoped:
            await scopes.set_limit(agent, cap)
        else:
            await scopes.start(agent, [process.key for process in processes], cap)

    def _save(self) -> None:
        if self._file.is_unreadable:  # A removed limit must still override the stored one.
            return
        setting = self._app.config.safety.session_memory_limit
        manual_limits = tuple(
            (agent, limit_bytes)
            for agent, limit_bytes in self._manual_limits.items()
            if limit_bytes or setting
        )
        self._manual_limits = dict(manual_limits)
        self._file.save(
            _StoredLimits(
                manual_limits=manual_limits,
                bytes_before_scope=tuple(self.bytes_before_scope.items()),
            )
        )
