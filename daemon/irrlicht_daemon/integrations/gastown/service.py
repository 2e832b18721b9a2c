"""Watch the town and serve its state. Without a town, only wait for new session directories."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath

import trio

from irrlicht_daemon.app import App
from irrlicht_daemon.config.live import SettingsUpdated
from irrlicht_daemon.core.process import decode_os_string
from irrlicht_daemon.core.tasks import WorkQueue, run_in_thread
from irrlicht_daemon.integrations.gastown import gt, town
from irrlicht_daemon.sessions.events import SessionChanged, SessionDeleted
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_ipc.models.orchestrator import Orchestrator, OrchestratorEvent
from irrlicht_ipc.protocol import ORCHESTRATOR_GET

FILE_POLL_INTERVAL_S = 2.0
"""The interval between reads of the town's files."""
MIN_QUERY_INTERVAL_S = 10.0
"""The minimum interval between `gt` queries. Each call adds a line to Gas Town's usage log."""
QUERY_INTERVAL_S = 30.0
IDLE_QUERY_INTERVAL_S = 300.0
"""The query interval while the town's daemon is stopped and no worker has a session."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OrchestratorUpdated:
    """The event for a change of the town's state. `orchestrator` is None if there is no town."""

    orchestrator: Orchestrator | None


def start(app: App, sessions: Sessions) -> None:
    watcher = TownWatcher(app, sessions)
    app.tasks["gastown"] = watcher.run
    app.rpc.serve(ORCHESTRATOR_GET, lambda *_: OrchestratorEvent(orchestrator=watcher.current))
    app.rpc.forward(orchestrator_state=OrchestratorUpdated)
    app.rpc.add_to_snapshot(orchestrator=lambda: watcher.current)


class TownWatcher:
    """The task that finds the town, and keeps `current` up to date with its state."""

    def __init__(self, app: App, sessions: Sessions) -> None:
        self.current: Orchestrator | None = None
        self._app = app
        self._sessions = sessions
        self._directories: dict[str, str] = {}
        """The launch directory by session id."""
        self._wakeup = WorkQueue[None]()

    async def run(self) -> None:
        self._directories.clear()
        for session in self._sessions.list_sessions():
            self._record_directory(session.session_id)
        with self._app.bus.subscribe_temporarily(self._on_event, SessionChanged, SettingsUpdated):
            root = await self._find_root()
            while True:
                if root:
                    root = await self._watch_town(root)
                else:
                    self._publish(None)
                    await self._wakeup.drain()
                    root = await self._find_root()

    def _publish(self, state: Orchestrator | None) -> None:
        if state != self.current:
            self.current = state
            self._app.bus.publish(OrchestratorUpdated(state))

    async def _watch_town(self, root: Path) -> Path | None:
        """Poll the town at `root` until it is replaced or removed. Return the new root, or None."""
        poller = _Poller(root, self._app.clock, self._publish)
        current_root: Path | None = root
        async with trio.open_nursery() as nursery:
            nursery.start_soon(poller.run)
            while current_root == root:
                files = await run_in_thread(town.read_state_files, root, abandon_on_cancel=True)
                if files:
                    poller.update(files, self._directories)
                with trio.move_on_after(FILE_POLL_INTERVAL_S) as timeout_scope:
                    await self._wakeup.drain()
                if not (files and timeout_scope.cancelled_caught):
                    current_root = await self._find_root()
            nursery.cancel_scope.cancel()
        return current_root

    async def _find_root(self) -> Path | None:
        settings = self._app.config.gastown
        directories = dict.fromkeys(self._directories.values())
        root = None
        error_message = None
        if settings.enabled:
            # Use a thread, since a project may be on a network file system.
            root = await run_in_thread(
                town.find_root, settings.root, directories, abandon_on_cancel=True
            )
            if settings.root and not root:
                error_message = (
                    f"gastown.root is not a town: {settings.root} has no directory `mayor`"
                )
        self._app.supervisor.set_error("gastown", error_message)
        return root

    def _on_event(self, event: object) -> None:
        if not isinstance(event, SessionChanged):
            self._wakeup.add(None)
        elif not isinstance(event, SessionDeleted):
            self._record_directory(event.session.session_id)
        elif self._directories.pop(event.session.session_id, None):
            self._wakeup.add(None)

    def _record_directory(self, session_id: str) -> None:
        """Record the launch directory of `session_id`.

        The current directory is not used, since a worker keeps its role when it enters another's.
        """
        record = self._sessions.get_record(session_id)
        if not record or record.identity.parent_id:
            return
        directory = record.launch_cwd or record.cwd
        if directory and self._directories.get(session_id) != directory:
            self._directories[session_id] = directory
            self._wakeup.add(None)


class _Poller:
    """The `gt` poller for one town. Sessions get their roles without waiting for `gt`."""

    def __init__(
        self, root: Path, clock: Callable[[], float], publish: Callable[[Orchestrator], None]
    ) -> None:
        self._root = root
        self._clock = clock
        self._publish = publish
        self._display_root = PurePath(decode_os_string(str(root)))
        self._files: town.StateFiles | None = None
        self._worker_keys: dict[str, town.WorkerKey] = {}
        self._results = gt.QueryResults()
        self._error_message: str | None = None
        self._updated_at: float | None = None
        self._wakeup = WorkQueue[None]()

    def update(self, files: town.StateFiles, directories: dict[str, str]) -> None:
        worker_keys = {}
        for session_id, directory in directories.items():
            key = town.find_worker(self._display_root, directory)
            if key:
                worker_keys[session_id] = key
        if (files, worker_keys) != (self._files, self._worker_keys):
            self._files = files
            self._worker_keys = worker_keys
            self._wakeup.add(None)
            self._publish(self._build_state())

    async def run(self) -> None:
        wait_s = math.inf  # until the town's files have been read once
        while True:
            with trio.move_on_after(wait_s):
                await self._wakeup.drain()
            self._results, error_message = await gt.query_town(self._root, self._results)
            if not error_message:
                self._updated_at = self._clock()
            elif not self._error_message:
                log.warning("%s", error_message)
            self._error_message = error_message
            self._publish(self._build_state())
            await trio.sleep(MIN_QUERY_INTERVAL_S)
            is_active = self._is_running() or bool(self._worker_keys)
            wait_s = (
                QUERY_INTERVAL_S if is_active else IDLE_QUERY_INTERVAL_S
            ) - MIN_QUERY_INTERVAL_S

    def _is_running(self) -> bool:
        return self._files is not None and self._files.running

    def _build_state(self) -> Orchestrator:
        workers_by_key = town.build_workers(self._results, self._worker_keys)
        return Orchestrator(
            root=str(self._display_root),
            running=self._is_running(),
            stale=self._error_message is not None,
            problem=self._error_message,
            updated_at=self._updated_at,
            global_agents=[worker for key, worker in workers_by_key.items() if key.rig is None],
            codebases=town.build_codebases(self._display_root, self._results, workers_by_key),
            work_units=town.list_work_units(workers_by_key),
        )
