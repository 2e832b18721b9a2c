"""Runs one task per session for as long as the session is waiting."""

from collections.abc import Awaitable, Callable

import trio

from irrlicht_daemon.core.bus import Bus
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.sessions.events import SessionChanged
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.sessions.rules.record_view import RecordView


async def run_session_tasks(
    bus: Bus,
    sessions: Sessions,
    is_waiting: Callable[[RecordView], bool],
    task: Callable[[RecordView], Awaitable[None]],
) -> None:
    """Run `task` for each session while `is_waiting` is true of its record, until cancelled."""
    cancel_scopes: dict[str, trio.CancelScope] = {}
    changed_ids = WorkQueue[str]()

    def needs_task(session_id: str) -> bool:
        record = sessions.get_record(session_id)
        return record is not None and is_waiting(record)

    def on_session_changed(change: SessionChanged) -> None:
        """Cancel the task of an ended wait at once, even if another wait follows immediately."""
        session_id = change.session.session_id
        if needs_task(session_id):
            changed_ids.add(session_id)
        elif session_id in cancel_scopes:
            cancel_scopes.pop(session_id).cancel()

    async def run_task(record: RecordView, scope: trio.CancelScope) -> None:
        with scope:
            await task(record)

    changed_ids.add(*(session.session_id for session in sessions.list_sessions()))
    with bus.subscribe_temporarily(on_session_changed, SessionChanged):
        async with trio.open_nursery() as nursery:
            while True:
                for session_id in await changed_ids.drain():
                    if session_id in cancel_scopes:
                        continue
                    record = sessions.get_record(session_id)
                    if record and is_waiting(record):
                        cancel_scopes[session_id] = trio.CancelScope()
                        nursery.start_soon(run_task, record, cancel_scopes[session_id])
