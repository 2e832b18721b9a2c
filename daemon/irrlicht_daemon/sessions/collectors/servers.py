"""Subscribe to an agent's servers, one for each home directory, while the agent runs."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import trio

from irrlicht_daemon.agents.base import Agent
from irrlicht_daemon.agents.capabilities import Server
from irrlicht_daemon.agents.session_events import Status
from irrlicht_daemon.core.backoff import Backoff
from irrlicht_daemon.core.bounded_dict import put_bounded
from irrlicht_daemon.core.samples import ProcessesChanged
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.sessions.collectors.agent_dirs import AgentDirs
from irrlicht_daemon.sessions.events import SessionCreated
from irrlicht_daemon.sessions.rules.inputs import LiveReported
from irrlicht_daemon.sessions.tracker import Tracker
from irrlicht_ipc.reasons import Reason

INITIAL_RETRY_DELAY_S = 0.25
MAX_DISCOVERY_DELAY_S = 16
"""A socket appears soon after its process. Discovery stops when the delay exceeds this."""
MAX_RETRY_DELAY_S = 60
MAX_SESSIONS = 1000


class ServerMonitor:
    """Maintains a connection to each server of one agent."""

    def __init__(
        self,
        agent: Agent,
        server: Server,
        tracker: Tracker,
        agent_dirs: AgentDirs,
        poll: Callable[[], object],
    ) -> None:
        """`poll` checks for new records, since a server reports activity before a store does."""
        self._poll = poll
        self.name = f"{agent.label} server"
        self._agent = agent
        self._server = server
        self._tracker = tracker
        self._agent_dirs = agent_dirs
        self._connections: dict[Path, _Connection] = {}
        self._lifecycle_events = WorkQueue[Literal["started", "stopped"]]()

    async def run(self) -> None:
        """Connect to the servers while they are needed, and disconnect otherwise."""
        bus = self._tracker.app.bus
        backoff = Backoff(INITIAL_RETRY_DELAY_S, MAX_RETRY_DELAY_S)
        with (
            bus.subscribe_temporarily(self._on_processes_changed, ProcessesChanged),
            bus.subscribe_temporarily(self._on_session_created, SessionCreated),
        ):
            async with trio.open_nursery() as nursery:
                while True:
                    is_needed = self._is_needed()
                    if is_needed:
                        self._update_connections(nursery)
                    else:
                        for connection in self._connections.values():
                            connection.scope.cancel()
                    should_retry = is_needed and backoff.delay_s <= MAX_DISCOVERY_DELAY_S
                    timeout_s = backoff.delay_s if should_retry else math.inf
                    with trio.move_on_after(timeout_s) as timeout_scope:
                        if "started" in await self._lifecycle_events.drain():
                            backoff.reset()
                    if timeout_scope.cancelled_caught:
                        backoff.increase()

    def _update_connections(self, nursery: trio.Nursery) -> None:
        """Connect to each new socket, and reapply the statuses of all connections."""
        for socket in self._iter_sockets():
            if socket not in self._connections:
                connection = _Connection(socket, self._tracker, self._on_change)
                self._connections[socket] = connection
                nursery.start_soon(self._maintain_connection, socket, connection)
        for connection in self._connections.values():
            connection.reapply_statuses()

    def _on_session_created(self, event: SessionCreated) -> None:
        if event.session.adapter == self._agent.name:
            self._lifecycle_events.add("started")

    def _on_processes_changed(self, event: ProcessesChanged) -> None:
        if any(process.role == "host" for process in event.added):
            self._lifecycle_events.add("started")
        elif event.removed and self._connections and not self._is_needed():
            self._lifecycle_events.add("stopped")

    def _is_needed(self) -> bool:
        """Return whether the agent runs, or a turn continues in a server without its client."""
        processes = self._tracker.registry.processes.values()
        return any(process.agent == self._agent.name for process in processes) or any(
            connection.is_working() for connection in self._connections.values()
        )

    def _iter_sockets(self) -> Iterator[Path]:
        """Yield the sockets that the user owns: each is a symlink into a shared directory."""
        for home in self._agent_dirs.get_homes(self._agent, self._tracker.app.config):
            with suppress(OSError):
                socket = Path(os.path.realpath(self._server.get_address(home)))
                if socket.stat().st_uid == os.getuid():
                    yield socket

    async def _maintain_connection(self, socket: Path, connection: _Connection) -> None:
        backoff = Backoff(INITIAL_RETRY_DELAY_S, MAX_RETRY_DELAY_S)
        try:
            with connection.scope:
                while True:
                    started_at = trio.current_time()
                    try:
                        await self._server.watch_status(socket, connection)
                    except ConnectionRefusedError, FileNotFoundError:
                        return  # the server exited; the scanner detects a new one
                    except EOFError:
                        connection.mark_disconnected(
                            None if connection.is_connected else "the server closed the connection"
                        )
                    except trio.TooSlowError:
                        connection.mark_disconnected("the server did not respond in time")
                    except (OSError, ValueError) as error:
                        connection.mark_disconnected(str(error))
                    backoff.reset_if_stable(trio.current_time() - started_at)
                    await backoff.sleep()
        finally:
            del self._connections[socket]
            connection.mark_disconnected(None)
            if connection.scope.cancel_called:
                self._lifecycle_events.add("started")  # an agent may have started meanwhile

    def _on_change(self) -> None:
        if self._agent.source.is_shared:
            self._poll()
        connections = self._connections.values()
        supervisor = self._tracker.app.supervisor
        error = next((connection.error for connection in connections if connection.error), None)
        message = f"{error}, so states come from other evidence" if error else None
        supervisor.set_error(self.name, message)
        is_connected = any(connection.is_connected for connection in connections)
        supervisor.set_detail(self.name, "connected" if is_connected else None)
        if connections and not self._is_needed():
            self._lifecycle_events.add("stopped")


class _Connection:
    """The connection to one server, and the session statuses that it currently reports."""

    def __init__(self, socket: Path, tracker: Tracker, on_change: Callable[[], None]) -> None:
        self.scope = trio.CancelScope()
        self.is_connected = False
        self.error: str | None = None
        self._tracker = tracker
        self._socket = socket
        self._on_change = on_change
        self._statuses: dict[str, Status] = {}

    def is_working(self) -> bool:
        records = self._tracker.registry.records
        return any(
            status.state == "working" and session_id in records
            for session_id, status in self._statuses.items()
        )

    def on_connected(self) -> None:
        self.is_connected = True
        self.error = None
        self._on_change()

    def on_status(
        self, session_id: str, state: Literal["working", "waiting", "finished"], reason: Reason
    ) -> None:
        self._statuses.pop(session_id, None)
        status = Status(state, reason, self._tracker.app.clock())
        evicted_id = put_bounded(self._statuses, session_id, status, MAX_SESSIONS)
        self._tracker.apply(LiveReported(session_id, "server", status, self._socket))
        if evicted_id is not None:
            self._tracker.apply(LiveReported(evicted_id, "server", None))
        self._on_change()

    def on_lost(self, session_id: str, problem: str | None = None) -> None:
        self._withdraw(session_id)
        self.error = problem or self.error
        self._on_change()

    def reapply_statuses(self) -> None:
        """Apply the statuses that arrived before their session's transcript was read."""
        for session_id, status in list(self._statuses.items()):
            record = self._tracker.registry.records.get(session_id)
            if record and not record.evidence.live.get("server"):
                self._tracker.apply(LiveReported(session_id, "server", status, self._socket))

    def mark_disconnected(self, error: str | None) -> None:
        """Withdraw all statuses after a disconnection, and store its cause in `error`."""
        for session_id in list(self._statuses):
            self._withdraw(session_id)
        self.is_connected = False
        self.error = error
        self._on_change()

    def _withdraw(self, session_id: str) -> None:
        if self._statuses.pop(session_id, None):
            self._tracker.apply(LiveReported(session_id, "server", None))
