"""Record the time that each session spends in each state while the daemon runs."""

import sqlite3
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import trio

from irrlicht_daemon.core.tasks import WorkQueue, run_off_loop
from irrlicht_daemon.sessions.events import (
    SessionChanged,
    SessionDeleted,
)
from irrlicht_daemon.sessions.timeline import tables
from irrlicht_daemon.sessions.timeline.tables import StateInterval
from irrlicht_daemon.sessions.tracker import Tracker
from irrlicht_daemon.storage.database import HistoryError
from irrlicht_daemon.system.sleep import SleepDetector
from irrlicht_ipc.models.sessions import Session, Timeline
from irrlicht_ipc.protocol import ErrorCode, RpcError
from irrlicht_ipc.reasons import Reason

SAVE_INTERVAL_S = 60
"""At most this much is lost after a SIGKILL."""
MAX_UNSAVED = 2000

_STORAGE_ERRORS = (HistoryError, sqlite3.Error, OSError)


class TimelineRecorder:
    """Converts session changes to state intervals, and saves them in the database at `path`."""

    def __init__(self, tracker: Tracker, path: Path, report: Callable[[str], None]) -> None:
        self._tracker = tracker
        self._path = path
        self._report = report
        self._sleep_watch = SleepDetector(tracker.app.clock)
        self._open_intervals: dict[str, StateInterval] = {}
        self._closed_intervals: deque[StateInterval] = deque(maxlen=MAX_UNSAVED)
        self._unsaved = WorkQueue[None]()
        self._database_lock = trio.Lock()

    async def run(self) -> None:
        """Record intervals. Save them periodically, and once more on cancellation."""
        now = self._update_clock()
        for session in self._tracker.reducer.list_sessions(now):
            self._record_state(session, now)
        with self._tracker.app.bus.subscribe_temporarily(self._on_event, object):
            try:
                while True:
                    await self._unsaved.drain()
                    await trio.sleep(SAVE_INTERVAL_S)
                    await self._save()
            except trio.Cancelled:
                with trio.move_on_after(2, shield=True):
                    await self._save()
                raise

    async def read(self, since: float) -> Timeline:
        """Save the pending intervals, and return the timeline from `since` on."""
        await self._save()
        since = max(since, self._tracker.app.clock() - tables.RETENTION_S)
        try:
            async with self._database_lock:
                return await run_off_loop(tables.read_timeline, self._path, since)
        except _STORAGE_ERRORS as error:
            raise RpcError(ErrorCode.FAILED, f"cannot read the timeline: {error}") from error

    def _on_event(self, event: object) -> None:
        now = self._update_clock()  # any event shows that the machine is awake
        if isinstance(event, SessionDeleted):
            self._close_interval(event.session.session_id, now)
        elif isinstance(event, SessionChanged):
            self._record_state(event.session, now)

    def _update_clock(self) -> float:
        """Return the time, and exclude any suspend since the last call from the open intervals."""
        now, gap = self._sleep_watch.poll()
        if gap:
            self._closed_intervals.extend(
                replace(interval, end=gap.start) for interval in self._open_intervals.values()
            )
            self._open_intervals = {
                session_id: replace(interval, start=now, end=now)
                for session_id, interval in self._open_intervals.items()
            }
        return now

    def _record_state(self, session: Session, now: float) -> None:
        if session.crashed:
            session = session.model_copy(update={"reason": Reason.ERROR})
        if (
            session.parent_session_id
            or session.idle
            or session.reason in (Reason.NEW, Reason.EXITED)
        ):
            self._close_interval(session.session_id, now)
            return
        previous = self._open_intervals.get(session.session_id)
        if previous and _is_continuation(previous, session):
            reason = previous.reason
            start = previous.start
        else:
            self._close_interval(session.session_id, now)
            reason = session.reason
            start = now
        self._open_intervals[session.session_id] = StateInterval(
            session_id=session.session_id,
            adapter=session.adapter,
            project=session.project,
            branch=session.branch,
            title=session.title,
            state=session.state,
            reason=reason,
            start=start,
            end=now,
        )
        self._unsaved.add(None)

    def _close_interval(self, session_id: str, now: float) -> None:
        interval = self._open_intervals.pop(session_id, None)
        if interval:
            self._closed_intervals.append(replace(interval, end=now))
            self._unsaved.add(None)

    async def _save(self) -> None:
        async with self._database_lock:
            now = self._update_clock()
            closed_intervals = self._closed_intervals
            self._closed_intervals = deque(maxlen=MAX_UNSAVED)
            intervals = [
                *closed_intervals,
                *(replace(interval, end=now) for interval in self._open_intervals.values()),
            ]
            try:
                with trio.CancelScope(shield=True):
                    await run_off_loop(tables.write_intervals, self._path, intervals, now)
            except _STORAGE_ERRORS as error:
                self._report(str(error))
                self._closed_intervals = deque(
                    [*closed_intervals, *self._closed_intervals], maxlen=MAX_UNSAVED
                )
            if self._open_intervals or self._closed_intervals:
                self._unsaved.add(None)


def _is_continuation(interval: StateInterval, session: Session) -> bool:
    """Return whether `session` continues `interval`. While working, the reason may change."""
    is_compatible_reason = session.state == "working" or session.reason == interval.reason
    return session.state == interval.state and is_compatible_reason
