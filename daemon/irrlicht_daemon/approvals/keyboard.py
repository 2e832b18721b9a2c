"""Sends keys to a session's pane, verifying before each use that its agent will receive them."""

from collections.abc import Sequence

from irrlicht_daemon.app import App
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.terminals import screens
from irrlicht_daemon.system.terminals.location import JumpError, Screen
from irrlicht_ipc.protocol import ErrorCode, RpcError


def make_refused_error(reason: str) -> RpcError:
    return RpcError(ErrorCode.REFUSED, reason)


def require_running(sessions: Sessions, session_id: str) -> ProcessKey:
    """Return the agent process of `session_id`. Raise RpcError if it has exited or is suspended."""
    process_key = sessions.get_process(session_id)
    if not process_key or not os_api.is_alive(process_key):
        raise make_refused_error("its agent has exited")
    if os_api.read_job_state(process_key.pid).is_stopped:
        raise make_refused_error("its agent is suspended")
    return process_key


class Keyboard:
    """Reads and types into the pane of one session. Every method can raise RpcError."""

    def __init__(self, app: App, sessions: Sessions, session_id: str) -> None:
        self._sessions = sessions
        self._session_id = session_id
        self._process_key = require_running(sessions, session_id)
        pane = screens.find_pane(self._process_key.pid)
        if not pane:
            raise make_refused_error(
                "its terminal is not a reachable tmux, kitty or WezTerm pane; type there"
            )
        if not app.config.general.read_terminals:
            raise make_refused_error(
                "its pane cannot be checked while general.read_terminals is off"
            )
        self._pane = pane
        self._require_foreground_agent()

    async def capture_screen(self, *, is_styled: bool = False) -> Screen:
        screen = (await screens.capture_panes([self._pane], is_styled=is_styled))[self._pane]
        self._require_foreground_agent()  # afterwards: an exited agent's output stays visible
        if not isinstance(screen, Screen):
            raise RpcError(ErrorCode.FAILED, (screen or "its pane has closed").rstrip("."))
        return screen

    async def send(self, text: str, *, is_paste: bool = False) -> None:
        self._require_foreground_agent()
        try:
            await (self._pane.paste if is_paste else self._pane.press)(text)
        except JumpError as error:
            raise RpcError(ErrorCode.FAILED, str(error).rstrip(".")) from error

    async def press_guarded(self, key: str, screen: Screen, lines: Sequence[str]) -> bool:
        """Press `key` if the pane is idle and still has `lines` where `screen` had them.

        Return False only if the key was certainly not sent.
        """
        self._require_foreground_agent()
        try:
            if await self._pane.has_recent_input():
                return False
        except JumpError as error:
            raise RpcError(ErrorCode.FAILED, str(error).rstrip(".")) from error
        try:
            return await self._pane.press_if_unchanged(key, screen, lines)
        except JumpError:
            return True  # a terminal that timed out can still deliver the key

    def _require_foreground_agent(self) -> None:
        require_running(self._sessions, self._session_id)
        if self._sessions.get_proven_process(self._session_id) != self._process_key:
            raise make_refused_error(
                f"its process (pid {self._process_key.pid}) is unverified; use its terminal"
            )
        if not os_api.read_job_state(self._process_key.pid).is_in_foreground:
            raise make_refused_error("its agent is not in the foreground of its pane")
