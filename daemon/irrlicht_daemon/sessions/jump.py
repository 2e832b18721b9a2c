"""Focus the terminal that runs a session."""

import math
from collections.abc import Sequence

import trio

from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.sessions.rules.record_view import RecordView
from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.terminals import focus
from irrlicht_daemon.system.terminals.location import cache_queries
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.models.sessions import Jumped, Session

CYCLE_TIMEOUT_S = 60
UNVERIFIED_WARNING = (
    "Irrlicht is unsure that this is the right terminal: which process runs it is a guess."
)


class JumpCycle:
    """Makes consecutive jumps visit the whole queue before they repeat a session."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._visited: set[tuple[str, float]] = set()
        self._jumped_at = -math.inf

    async def select_next(self, queue: Sequence[Session]) -> Session | None:
        """Return the session in `queue` to jump to.

        A session that already has the focus, or has no process, is chosen only if there is no
        other.
        """
        if trio.current_time() - self._jumped_at > CYCLE_TIMEOUT_S:
            self._visited.clear()
        self._jumped_at = trio.current_time()
        unfocused = []
        with cache_queries():
            for session in queue:
                pid = get_session_pid(self._sessions, session.session_id)
                if session.host or (pid and not await focus.is_focused(pid)):
                    unfocused.append(session)
        candidates = unfocused or queue
        unvisited = [
            session
            for session in candidates
            if (session.session_id, session.state_since) not in self._visited
        ]
        if not unvisited:
            self._visited.clear()
        selected = next(iter(unvisited or candidates), None)
        if selected:
            self._visited.add((selected.session_id, selected.state_since))
        return selected


async def jump_to_session(sessions: Sessions, session_id: str) -> Jumped:
    """Focus the terminal of `session_id`. With an unproven pid, the result is a guess."""
    record = _get_top_level_record(sessions, session_id)
    pid = get_session_pid(sessions, session_id)
    if not record or not pid:
        message = "No running process is known for this session."
        return Jumped(session_id=session_id, reached="nothing", message=message)
    is_proven = bool(
        sessions.get_proven_process(record.id)
        or (record.binding.server_process and not record.binding.process)
    )
    focus_result = await focus.focus_process(pid)
    if not is_proven and focus_result.reached != "nothing":
        message = f"{focus_result.message} {UNVERIFIED_WARNING}"
        return Jumped(session_id=session_id, reached="window", message=message, is_guess=True)
    return Jumped(session_id=session_id, reached=focus_result.reached, message=focus_result.message)


def get_session_pid(sessions: Sessions, session_id: str) -> int | None:
    """Return the pid of the running process or server of `session_id`."""
    record = _get_top_level_record(sessions, session_id)
    if not record or record.evidence.ended_at is not None:
        return None
    key = record.binding.process or record.binding.server_process
    return key.pid if key and os_api.is_alive(key) else None


def _get_top_level_record(sessions: Sessions, session_id: str) -> RecordView | None:
    """Return the session's record, or for a subagent its parent's, whose process runs it."""
    record = sessions.get_record(session_id)
    if record and record.identity.parent_id:
        return sessions.get_record(record.identity.parent_id)
    return record


def build_jump_warning(jumped: Jumped) -> Notice | None:
    """Return a notification if the jump failed or is a guess, else None."""
    if jumped.reached != "nothing" and not jumped.is_guess:
        return None
    title = "This may be another session" if jumped.is_guess else "Cannot go to the session"
    return Notice(key="jump", level="info", title=title, body=jumped.message)
