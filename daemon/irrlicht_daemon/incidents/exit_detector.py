"""Detects that an agent or a watched application has exited."""

from collections import deque
from collections.abc import Callable, Iterable

from irrlicht_daemon.app import App
from irrlicht_daemon.config import Config
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.guardian.rules.growth_series import MB
from irrlicht_daemon.guardian.rules.process_names import is_helper
from irrlicht_daemon.guardian.rules.process_tree import Process
from irrlicht_daemon.incidents.exit_state import ExitState
from irrlicht_daemon.incidents.exits import (
    Exit,
    SessionSnapshot,
    find_terminal_process,
    matches_name,
)
from irrlicht_daemon.incidents.machine_snapshot import MachineSnapshot, capture_snapshot
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.opener import Desktop
from irrlicht_ipc.models.sessions import Session

MAX_EXITED_PROCESSES = 500
NOTABLE_BYTES = 200 * MB
NOTABLE_AGE_S = 60
"""Small, short runs of a watched program such as `node` are too frequent to investigate."""


class ExitDetector:
    """Calls `on_exit` with a new `Exit` for each agent or notable application that exits."""

    def __init__(
        self, app: App, sessions: Sessions, guardian: Guardian, on_exit: Callable[[Exit], None]
    ) -> None:
        self._app = app
        self._sessions = sessions
        self._guardian = guardian
        self._on_exit = on_exit
        self._running_sessions: dict[str, SessionSnapshot] = {}
        self._desktops: dict[ProcessKey, Desktop] = {}
        """The desktop of each restartable application, which cannot be read after its exit."""
        self._exited_processes: deque[Process] = deque(maxlen=MAX_EXITED_PROCESSES)
        """The processes that have exited since the last health sample."""

    def on_session_changed(self, session: Session) -> None:
        """Track the process of `session`, and report an exit if the session has lost it."""
        previous = self._running_sessions.pop(session.session_id, None)
        process_key = self._sessions.get_process(session.session_id)
        if process_key:
            self._track_session(session, process_key, previous)
        elif previous and not previous.process.stopping and not self._has_switched(previous):
            self._report_agent_exit(previous)

    def on_processes_exited(self, processes: Iterable[Process]) -> None:
        """Queue `processes` until the next health sample."""
        self._exited_processes.extend(processes)

    def on_health_updated(self) -> None:
        """Report the exits of the notable applications among the queued processes."""
        snapshot = None
        while self._exited_processes:
            process = self._exited_processes.popleft()
            desktop = self._desktops.pop(process.key, None)
            if self._is_notable(process):
                snapshot = snapshot or self._capture_snapshot()
                self._on_exit(Exit(process, snapshot, ExitState.AWAITING_SEARCH, desktop=desktop))
        if self._app.config.restart or self._desktops:
            self._update_desktops()

    def _track_session(
        self, session: Session, process_key: ProcessKey, last_seen: SessionSnapshot | None
    ) -> None:
        if last_seen is None or last_seen.process.key != process_key:
            process = self._guardian.process_tree.get(process_key)
            if process is None:
                return
            last_seen = SessionSnapshot(session, process, find_terminal_process(process))
        last_seen.session = session
        last_seen.is_mid_turn = self._sessions.is_mid_turn(session.session_id)
        last_seen.had_status_file |= session.evidence == "status_file"
        self._running_sessions[session.session_id] = last_seen

    def _has_switched(self, last_seen: SessionSnapshot) -> bool:
        """Return whether the process now runs another session.

        A process that has sent its exit hook does not count, since it may be terminating.
        """
        record = self._sessions.get_record(last_seen.session.session_id)
        is_running = last_seen.process.key in self._sessions.agent_processes
        return is_running and not (record and record.evidence.has_exit_hook)

    def _report_agent_exit(self, last_seen: SessionSnapshot) -> None:
        processes = (*self._guardian.process_tree.processes.values(), *self._exited_processes)
        worker_pids = tuple(
            process.key.pid
            for process in processes
            if process.parent is last_seen.process and process.is_agent
        )
        snapshot = self._capture_snapshot()
        self._on_exit(Exit(last_seen.process, snapshot, ExitState.DETECTED, last_seen, worker_pids))

    def _update_desktops(self) -> None:
        self._desktops = {
            process.key: self._desktops.get(process.key) or Desktop.from_pid(process.key.pid)
            for process in self._guardian.process_tree.processes.values()
            if is_restartable(process, self._app.config)
        }

    def _is_notable(self, process: Process) -> bool:
        if process.stopping or process.is_agent or process.is_foreign or process.is_irrlicht:
            return False
        config = self._app.config
        if not _matches_any_name(process, (*config.detection.process_watchlist, *config.restart)):
            return False
        age_s = self._app.clock() - os_api.get_start_time(process.key)
        is_established = age_s >= NOTABLE_AGE_S and _is_main_process(process)
        is_large = process.memory_bytes >= NOTABLE_BYTES
        return is_established or is_large or is_restartable(process, config)

    def _capture_snapshot(self) -> MachineSnapshot:
        return capture_snapshot(self._app, self._sessions, self._guardian)


def is_restartable(process: Process, config: Config) -> bool:
    """Return whether `config.restart` applies to `process`. It never does inside a session."""
    if process.origin:
        return False
    return _matches_any_name(process, config.restart) and _is_main_process(process)


def _matches_any_name(process: Process, names: Iterable[str]) -> bool:
    return any(matches_name(process, name) for name in names)


def _is_main_process(process: Process) -> bool:
    if is_helper(process.argv):
        return False
    return process.parent is None or process.parent.application != process.application
