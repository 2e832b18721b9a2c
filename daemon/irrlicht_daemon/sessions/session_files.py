"""Store one JSON file for each session, for scripts and for the daemon's next start."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from irrlicht_daemon.agents.base import is_safe_id
from irrlicht_daemon.core.files import list_files, read_small_file_or_raise
from irrlicht_daemon.core.stored_model import StoredModel
from irrlicht_daemon.core.tasks import WorkQueue, run_off_loop
from irrlicht_daemon.sessions.events import (
    SessionChanged,
)
from irrlicht_daemon.sessions.rules.restore import Restored
from irrlicht_daemon.sessions.tracker import Tracker
from irrlicht_daemon.storage.foreign_files import is_foreign_session
from irrlicht_daemon.storage.state_file import StateFile, UnreadableFileError
from irrlicht_ipc.models.sessions import Session
from irrlicht_ipc.paths import Paths, make_private_directory

WRITE_DELAY_S = 0.05
"""A record's usage totals follow it within this time, and are written with it."""
WRITE_INTERVAL_PER_FILE_S = 0.2
"""The delay after a batch of writes, for each file in the batch."""
MAX_WRITE_INTERVAL_S = 1.9


class _Retired(StoredModel):
    sessions: dict[str, float] = {}


class SessionFiles:
    """Loads the session files, and rewrites them as sessions change. `report` receives warnings."""

    def __init__(self, tracker: Tracker, paths: Paths, report: Callable[[str], None]) -> None:
        self._tracker = tracker
        self._directory = paths.instances
        self._retired_file = StateFile(paths.state / "retired.json", _Retired, report)
        self._report = report
        self._retired = _Retired()
        self._files: dict[str, StateFile[Session]] = {}
        self._stored_ids: set[str] = set()
        self._changed_ids: WorkQueue[str] = WorkQueue()
        self._is_listed = False
        self._unread_ids: set[str] = set()
        self._startup_state: Restored | None = None
        """Collects what is read during `load`. What is read later goes to the tracker."""
        self._write_lock = trio.Lock()
        tracker.app.bus.subscribe(self._on_session_changed, SessionChanged)

    def load(self) -> Restored:
        """Return the stored sessions. One that is unreadable is restored once it can be read."""
        make_private_directory(self._directory)
        for temporary_path in self._directory.glob(".irrlicht-*.tmp"):  # left by a kill -9
            temporary_path.unlink()
        restored = Restored([], {})
        self._startup_state = restored
        loader = self._tracker.app.state_loader
        loader.load(self._retired_file, self._restore_retired)
        loader.call_until_loaded(self._directory, self._load_sessions)
        self._startup_state = None
        return restored

    def _load_sessions(self) -> None:
        for path in list_files(self._directory, "*.json"):
            self._tracker.app.state_loader.call_until_loaded(
                path, partial(self._load_session, path)
            )
        self._is_listed = True
        self._changed_ids.add(*self._tracker.registry.records)

    def _load_session(self, path: Path) -> None:
        session_id = path.stem
        self._unread_ids.add(session_id)
        session = None if _is_foreign(path) else self._get_file(session_id).read()
        self._unread_ids.remove(session_id)
        if session and session.session_id == session_id and is_safe_id(session_id):
            self._stored_ids.add(session_id)
            self._restore([session], {})
        self._changed_ids.add(session_id)

    def _restore_retired(self, retired: _Retired) -> None:
        self._retired = retired
        self._restore([], retired.sessions)

    def _restore(self, sessions: list[Session], retired: dict[str, float]) -> None:
        if self._startup_state:
            self._startup_state.sessions.extend(sessions)
            self._startup_state.retired.update(retired)
        else:
            self._tracker.apply(Restored(sessions, retired, is_late=True))

    async def run(self) -> None:
        """Write the changed sessions in batches, and once more on cancellation."""
        for session_id in self._stored_ids | self._tracker.registry.records.keys():
            self._changed_ids.add(session_id)
        try:
            while True:
                await self._changed_ids.wait()
                await trio.sleep(WRITE_DELAY_S)
                saved_count = await self._save()
                await trio.sleep(min(WRITE_INTERVAL_PER_FILE_S * saved_count, MAX_WRITE_INTERVAL_S))
        except trio.Cancelled:
            await self._save()
            raise

    async def flush(self, session_ids: Collection[str] | None = None) -> None:
        """Write the files of `session_ids` now, or of all changed sessions if it is None."""
        with suppress(OSError):  # the sessions stay pending, so `run` reports the error and retries
            await self._save(session_ids)

    def _on_session_changed(self, change: SessionChanged) -> None:
        self._changed_ids.add(change.session.session_id)

    async def _save(self, selected_ids: Collection[str] | None = None) -> int:
        """Write the pending sessions among `selected_ids` (None: all). Return their count."""
        with trio.CancelScope(shield=True):
            async with self._write_lock:
                sessions: dict[str, Session | None] = {}
                for session_id in self._changed_ids.drain_nowait():
                    if selected_ids is None or session_id in selected_ids:
                        sessions[session_id] = self._tracker.sessions.get(session_id)
                    else:
                        self._changed_ids.add(session_id)
                retired = _Retired(sessions=self._tracker.registry.retired)
                try:
                    await run_off_loop(self._write, sessions, retired)
                except OSError:
                    self._changed_ids.add(*sessions)
                    raise
        return len(sessions)

    def _write(self, sessions: dict[str, Session | None], retired: _Retired) -> None:
        if retired != self._retired and not self._retired_file.is_unreadable:
            self._retired_file.write(retired)
            self._retired = retired
        for session_id, session in sessions.items():
            if not self._is_listed or session_id in self._unread_ids:
                continue  # it is written once its stored content has been read
            file = self._get_file(session_id)
            if session and (session_id in self._stored_ids or not _is_foreign(file.path)):
                try:
                    file.write(session, indent=2)
                except UnreadableFileError as error:
                    self._report(str(error))
                else:
                    self._stored_ids.add(session_id)
                continue
            if session_id in self._stored_ids:
                file.delete()
                self._stored_ids.remove(session_id)
            del self._files[session_id]

    def _get_file(self, session_id: str) -> StateFile[Session]:
        file = StateFile(self._directory / f"{session_id}.json", Session, self._report)
        return self._files.setdefault(session_id, file)


def _is_foreign(path: Path) -> bool:
    """Return whether the Go Irrlicht wrote the file. Raises OSError if it is unreadable."""
    return is_foreign_session(read_small_file_or_raise(path))
