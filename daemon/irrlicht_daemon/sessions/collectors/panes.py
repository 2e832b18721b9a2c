"""Name each session's pane, and mark a queued session as seen when its pane gets the focus."""

import math
from contextlib import suppress

import trio

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.core.text import get_first_line, make_redacted_excerpt
from irrlicht_daemon.sessions.events import SessionChanged, SessionDeleted
from irrlicht_daemon.sessions.rules.inputs import Acknowledged, PaneNamed
from irrlicht_daemon.sessions.tracker import Tracker
from irrlicht_daemon.system import os_api, user_presence
from irrlicht_daemon.system.terminals import focus, screens, tmux
from irrlicht_daemon.system.terminals.location import JumpError, cache_queries
from irrlicht_daemon.system.user_presence import TYPING_S
from irrlicht_ipc.models.sessions import Session
from irrlicht_ipc.reasons import Reason

MIN_POLL_INTERVAL_S = 2
REDRAW_DELAY_S = 1
IDLE_POLL_INTERVAL_S = 60
"""The interval without user input, when only a raised window can have changed the focus."""
INTERVAL_TO_DURATION_RATIO = 300
"""A poll starts a subprocess, so the interval grows with the duration of a poll."""


class PaneMonitor:
    """Polls the terminals while any queued session is unseen."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._sessions = tracker.sessions
        self._clock = tracker.app.clock
        self._fingerprints: dict[str, object] = {}
        self._panes: dict[str, screens.Pane | None] = {}
        self._unseen_ids: set[str] = set()
        self._changed_ids = WorkQueue[str]()
        tracker.app.bus.subscribe(self._on_session_changed, SessionChanged)

    async def run(self) -> None:
        """Poll after each relevant session change, and periodically while a session is unseen."""
        polled_at = -math.inf
        interval_s = MIN_POLL_INTERVAL_S
        while True:
            deadline = int(trio.current_time()) + interval_s if self._unseen_ids else math.inf
            with trio.move_on_at(deadline):
                await self._changed_ids.wait()
            changed_ids = self._changed_ids.drain_nowait()
            now = self._clock()
            is_idle = (
                not changed_ids
                and polled_at > user_presence.get_last_terminal_input_time() + TYPING_S
            )
            if is_idle and abs(now - polled_at) < IDLE_POLL_INTERVAL_S:
                continue
            polled_at = now
            started_at = trio.current_time()
            await self._poll_panes(changed_ids)
            duration_s = trio.current_time() - started_at
            interval_s = max(MIN_POLL_INTERVAL_S, int(INTERVAL_TO_DURATION_RATIO * duration_s))
            interval_s = min(interval_s, TYPING_S // 2)
            await trio.sleep(MIN_POLL_INTERVAL_S / 4)

    def _on_session_changed(self, change: SessionChanged) -> None:
        session = change.session
        session_id = session.session_id
        if isinstance(change, SessionDeleted) or session.reason == Reason.EXITED:
            self._fingerprints.pop(session_id, None)
            self._panes.pop(session_id, None)
            self._unseen_ids.discard(session_id)
            return
        if session.pid is None or session.parent_session_id:
            return
        if session.need and not session.seen:
            self._unseen_ids.add(session_id)
        else:
            self._unseen_ids.discard(session_id)
        fingerprint = (session.pid, session.state_since if session.need else None)
        if self._fingerprints.get(session_id) != fingerprint and (
            session.need or session_id not in self._fingerprints
        ):
            self._changed_ids.add(session_id)
        self._fingerprints[session_id] = fingerprint

    async def _poll_panes(self, changed_ids: list[str]) -> None:
        with cache_queries():
            for session_id in dict.fromkeys((*changed_ids, *self._unseen_ids)):
                session = self._sessions.get(session_id)
                key = self._sessions.get_process(session_id)
                if not session or not key:
                    continue
                if session_id in changed_ids:
                    self._panes[session_id] = screens.find_pane(key.pid)
                    self._tracker.apply(
                        PaneNamed(session_id, await _get_pane_name(key, self._panes[session_id]))
                    )
                if session_id in self._unseen_ids and await self._is_pane_focused(session, key):
                    self._tracker.apply(Acknowledged(session_id, session.state_since))

    async def _is_pane_focused(self, session: Session, key: ProcessKey) -> bool:
        """Return whether the pane has the focus. One query rules out a tmux with no clients."""
        pane = self._panes.get(session.session_id)
        if pane and pane.backend.name == "tmux":
            with suppress(JumpError):
                if not await tmux.may_be_viewed(pane.location):
                    return False
        return await _was_focused(session, key)


async def _get_pane_name(key: ProcessKey, pane: screens.Pane | None) -> str | None:
    if pane:
        with suppress(JumpError):
            return get_first_line(make_redacted_excerpt(await pane.get_name()))
    tty = os_api.get_terminal(key.pid)
    return tty.removeprefix("/dev/") if tty else None


async def _was_focused(session: Session, key: ProcessKey) -> bool:
    if not session.pid_proven or not os_api.get_terminal(key.pid):
        return False
    is_focused = await focus.is_focused(key.pid)
    if is_focused is not None:
        return is_focused
    # Only a fallback, since a terminal's response to a query by the agent also counts as input.
    return user_presence.get_last_input_time([key.pid]) > session.state_since + REDRAW_DELAY_S
