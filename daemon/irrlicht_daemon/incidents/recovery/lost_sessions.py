"""Tracks the sessions that a crash or a shutdown ended, until they are resumed.

A session whose agent runs again stays listed for MIN_UPTIME_S, since an agent can fail at startup.
It is then retained unlisted until STABLE_UPTIME_S, so that a later failure does not lose its resume
command.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import trio

from irrlicht_daemon.app import App
from irrlicht_daemon.incidents.recovery.reopening import Launch
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_ipc.models.incidents import Resumable

MAX_LOST_SESSIONS = 100
RETENTION_S = 7 * 86400
MIN_UPTIME_S = 4
STABLE_UPTIME_S = 60
RECENT_EXIT_WINDOW_S = 15
"""A desktop closes its terminals up to this long before a shutdown reaches the daemon."""


class LostSessions:
    def __init__(self, app: App, sessions: Sessions, on_change: Callable[[], None]) -> None:
        self._clock = app.clock
        self._sessions = sessions
        self._on_change = on_change
        self._launch_directory = app.paths.state / "resuming"
        self._lost: dict[str, Resumable] = {}
        self._recent_exits: dict[str, Resumable] = {}
        self._running_since: dict[str, float] = {}
        self._launches: dict[str, Launch] = {}
        self._starting_ids: set[str] = set()
        shutil.rmtree(self._launch_directory, ignore_errors=True)

    def list_resumable(self) -> list[Resumable]:
        """Return the sessions to offer for resuming, newest first."""
        return [
            session
            for session in self.list_retained()
            if self._get_uptime_s(session.session_id) < MIN_UPTIME_S
        ]

    def list_retained(self) -> list[Resumable]:
        """Return all retained sessions, including unlisted ones, newest first."""
        self.refresh()
        return sorted(self._lost.values(), key=lambda session: -session.last_seen_at)

    def refresh(self) -> None:
        """Update the agents' uptimes, and remove recovered and expired sessions."""
        cutoff_at = self._clock() - RETENTION_S
        latest_first = sorted(self._lost.values(), key=lambda session: -session.last_seen_at)
        for rank, session in enumerate(latest_first):
            session_id = session.session_id
            if self._is_running(session_id):
                self._running_since.setdefault(session_id, trio.current_time())
                is_recovered = self._get_uptime_s(session_id) >= STABLE_UPTIME_S
            else:
                launch = self._launches.get(session_id)
                is_recovered = bool(
                    launch
                    and session_id not in self._starting_ids
                    and launch.read_exit_status() == 0
                )
                self._running_since.pop(session_id, None)
            if is_recovered or rank >= MAX_LOST_SESSIONS or session.last_seen_at <= cutoff_at:
                self.remove([session_id])
        for session_id in self._running_since.keys() - self._lost.keys() - self._starting_ids:
            del self._running_since[session_id]  # it was reopened without having been lost
        for session_id in self._launches.keys() - self._starting_ids - self._running_since.keys():
            self._launches.pop(session_id).close()

    def add(self, sessions: Iterable[Resumable]) -> None:
        """Add those of `sessions` that have a resume command."""
        for session in sessions:
            if session.command:
                self._lost[session.session_id] = session.model_copy(update={"lost": True})
                self._on_change()

    def remove(self, session_ids: Iterable[str]) -> None:
        for session_id in session_ids:
            self._running_since.pop(session_id, None)
            if self._lost.pop(session_id, None):
                self._on_change()

    def add_recent_exit(self, session: Resumable) -> None:
        """Record the exit of `session`, which counts as lost if the machine now shuts down."""
        self._recent_exits[session.session_id] = session

    def remove_recent_exit(self, session_id: str) -> None:
        self._recent_exits.pop(session_id, None)

    def list_recent_exits(self) -> list[Resumable]:
        """Return the sessions that exited within RECENT_EXIT_WINDOW_S, and drop older ones."""
        now = self._clock()
        recent = [
            s
            for s in self._recent_exits.values()
            if abs(now - s.last_seen_at) < RECENT_EXIT_WINDOW_S
        ]
        self._recent_exits = {
            session.session_id: session for session in recent[-MAX_LOST_SESSIONS:]
        }
        return list(self._recent_exits.values())

    def is_starting(self, session_id: str) -> bool:
        return session_id in self._starting_ids or self._is_running(session_id)

    @contextmanager
    def track_launch(self, session_id: str) -> Iterator[Launch]:
        """Yield a Launch for `session_id`, and cancel it afterwards unless it has started."""
        launch = self._launches[session_id] = Launch(self._launch_directory)
        self._starting_ids.add(session_id)
        try:
            yield launch
        finally:
            self._starting_ids.remove(session_id)
            if launch.cancel() or launch.has_ended():
                self._launches.pop(session_id).close()

    async def wait_for_startup(self, session_id: str, launch: Launch) -> bool:
        """Return True once the agent of `launch` has run for MIN_UPTIME_S, or False if it exits."""
        while not launch.has_ended():
            if launch.is_running():
                self._running_since.setdefault(session_id, trio.current_time())
                if self._get_uptime_s(session_id) >= MIN_UPTIME_S:
                    return True
            await trio.sleep(MIN_UPTIME_S / 20)
        return False

    def _get_uptime_s(self, session_id: str) -> float:
        now = trio.current_time()
        return now - self._running_since.get(session_id, now)

    def _is_running(self, session_id: str) -> bool:
        """Return whether an agent runs `session_id`.

        Without hooks, a resumed agent shows its session only in its arguments until the first
        prompt.
        """
        launch = self._launches.get(session_id)
        if launch:
            return launch.is_running()
        agents = self._sessions.agent_processes.values()
        return bool(self._sessions.get_process(session_id)) or any(
            session_id in agent.argv for agent in agents
        )
