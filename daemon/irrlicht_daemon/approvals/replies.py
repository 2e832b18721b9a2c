"""Sends a text reply through the agent's server, or else by typing into its pane.

An agent can exit between any check and the keys, and its shell then receives them. So each line is
pasted without its terminator, and a line break or Enter follows only after the agent has rendered
that line. A shell can thus receive unexecuted text or an empty line, but never a command.

A reply counts as delivered only once the session's transcript contains exactly that message.
"""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from irrlicht_daemon.agents import reading, session_events
from irrlicht_daemon.agents.base import Transcript
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.app import App
from irrlicht_daemon.approvals.audited_send import AuditedSend
from irrlicht_daemon.approvals.keyboard import Keyboard, make_refused_error, require_running
from irrlicht_daemon.approvals.server_prompts import SERVER_ERRORS, describe_server_error
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.core.text import make_redacted_excerpt, truncate_text
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_ipc.models.sessions import Replied, ReplyParams, Session, ShownParams
from irrlicht_ipc.protocol import ErrorCode, RpcError

MAX_AUDITED_CHARS = 2000
RENDER_TIMEOUT_S = 3
SCREEN_POLL_INTERVAL_S = 0.05
ENTER_DELAY_S = 0.25
"""Agents treat an Enter that closely follows a paste as part of the paste."""
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
CONFIRM_TIMEOUT_S = 5
CONFIRM_INTERVAL_S = 0.1
TIMESTAMP_RESOLUTION_S = 0.001
_ERROR_EVENTS: dict[int, str] = {ErrorCode.FAILED: "failed", ErrorCode.UNCONFIRMED: "unconfirmed"}


class Replies:
    def __init__(self, app: App, sessions: Sessions) -> None:
        self._app = app
        self._sessions = sessions
        self._sending_session_ids: set[str] = set()

    async def audit_denial(self, params: ReplyParams, by: str, reason: str) -> None:
        """Audit a refused reply. Raise RpcError if its session does not exist."""
        session_id = self._sessions.find(params.session_id).session_id
        text = _normalize_text(params.text)
        await self._audit(session_id, text, by, "refused", make_redacted_excerpt(reason))

    async def send(self, params: ReplyParams, by: str) -> Replied:
        """Deliver and audit a reply. Raise RpcError unless it was seen in the transcript."""
        # A client that disconnects leaves nothing half typed, and no outcome unaudited.
        with trio.CancelScope(shield=True):
            replied = await self._send(params, by)
        return replied  # noqa: RET504

    async def _send(self, params: ReplyParams, by: str) -> Replied:
        session_id = self._sessions.find(params.session_id).session_id
        text = _normalize_text(params.text)

        async def append_entry(event: str, error: str | None) -> bool:
            return await self._audit(
                session_id, text, by, event, make_redacted_excerpt(error or text)
            )

        audited = AuditedSend(append_entry, _ERROR_EVENTS, default_error_event="refused")
        if session_id in self._sending_session_ids:
            raise make_refused_error("another reply to it is in progress")
        self._sending_session_ids.add(session_id)
        try:
            async with audited.audit_errors():
                _require_text(text)
                expected_state = ShownParams(session_id=session_id, state_since=params.state_since)
                session = self._require_idle(expected_state)
            async with audited.audit_attempt("confirmed"):
                process, sent_at = self._sessions.get_process(session_id), self._app.clock()
                message = await self._deliver(session, text)
                await self._confirm_delivery(session_id, process, text, sent_at)
        finally:
            self._sending_session_ids.remove(session_id)
        await self._audit(session_id, text, by, "done", message)
        return Replied(session_id=session_id, message=message)

    async def _audit(self, session_id: str, text: str, by: str, event: str, message: str) -> bool:
        context = {
            "session_id": session_id,
            "text": make_redacted_excerpt(text)[:MAX_AUDITED_CHARS],
        }
        return await self._app.audit.append("reply", event, by, truncate_text(message), context)

    def _require_idle(self, expected_state: ShownParams) -> Session:
        if self._sessions.find(expected_state.session_id).parent_session_id:
            raise make_refused_error("a subagent takes no messages; reply to its parent")
        require_running(self._sessions, expected_state.session_id)
        session = self._sessions.find_unchanged(expected_state)
        if session.state == "working":
            raise make_refused_error("it is working, and not at its prompt")
        if session.need == "blocked":
            raise make_refused_error(f"it is not at its prompt: it {session.label.lower()}")
        return session

    async def _deliver(self, session: Session, text: str) -> str:
        expected_state = ShownParams(session_id=session.session_id, state_since=session.state_since)
        agent, record = AGENTS[session.adapter], self._sessions.get_record(session.session_id)
        self._require_idle(expected_state)
        if not record or not record.server or not agent.server:
            await self._type_into_pane(expected_state, text)
            return "Typed into its pane."
        try:
            await agent.server.send_message(record.server, record.id, text)
        except EOFError, trio.TooSlowError:
            pass  # the server may have taken the message, which the transcript will show
        except SERVER_ERRORS as error:
            raise RpcError(
                ErrorCode.FAILED, f"{agent.label}'s server: {describe_server_error(error)}"
            ) from error
        return f"Sent through {agent.label}'s server."

    async def _confirm_delivery(
        self, session_id: str, process: ProcessKey | None, text: str, sent_at: float
    ) -> None:
        """Raise RpcError unless the transcript gets the user message `text` in time."""
        messages: list[str] = []
        with trio.move_on_after(CONFIRM_TIMEOUT_S):
            while True:
                transcript = self._find_transcript(session_id, process)
                if transcript:
                    messages = await run_off_loop(_read_user_messages, transcript, sent_at)
                if text in messages:
                    return
                await trio.sleep(CONFIRM_INTERVAL_S)
        observation = "has a different message" if messages else "does not have it"
        raise RpcError(
            ErrorCode.UNCONFIRMED,
            f"the reply is unconfirmed: after {CONFIRM_TIMEOUT_S} s the transcript {observation}; "
            "check the agent's terminal before you send it again",
        )

    def _find_transcript(self, session_id: str, process: ProcessKey | None) -> Transcript | None:
        """Return the session's transcript. A new session gets its id with its first message."""
        record = self._sessions.get_record(session_id)
        if record and not record.binding.is_placeholder:
            return self._sessions.get_transcript(session_id)
        for agent in self._sessions.iter_running_agents():
            if agent.key == process:
                return self._sessions.get_transcript(agent.session_id)
        return None

    async def _type_into_pane(self, expected_state: ShownParams, text: str) -> None:
        keyboard = Keyboard(self._app, self._sessions, expected_state.session_id)
        session = self._require_idle(expected_state)
        agent = AGENTS[session.adapter]
        if agent.screen is None or agent.screen.input_box is None:
            raise make_refused_error(
                f"cannot type into the input box of {agent.label}; reply in its terminal"
            )
        patterns, input_box = agent.screen.patterns, agent.screen.input_box
        error_message = await run_off_loop(input_box.find_rejection_reason, text, session.cwd)
        if error_message:
            raise make_refused_error(error_message)

        async def read_input_box() -> str | None:
            screen = await keyboard.capture_screen(is_styled=True)
            return patterns.parse_typed_text(screen.title, screen.text)

        async def wait_for_input_box(
            is_expected: Callable[[str | None], bool], timeout_message: str
        ) -> str | None:
            with trio.move_on_after(RENDER_TIMEOUT_S):
                while not is_expected(content := await read_input_box()):  # noqa: ASYNC110
                    await trio.sleep(SCREEN_POLL_INTERVAL_S)
                return content
            raise RpcError(ErrorCode.FAILED, timeout_message)

        input_text = None
        with trio.move_on_after(RENDER_TIMEOUT_S):  # the screen lags behind the session state
            while (input_text := await read_input_box()) is None:  # noqa: ASYNC110
                await trio.sleep(SCREEN_POLL_INTERVAL_S)
        if input_text != "":
            raise make_refused_error(
                "something is typed in its pane" if input_text else "its pane shows no prompt"
            )
        for chunk in input_box.split_into_pastes(text):
            self._require_idle(expected_state)
            await keyboard.send(chunk, is_paste=True)
            if chunk.strip():
                unsent = "the text was typed into its pane, but not sent: the pane did not show it"
                input_text = await wait_for_input_box(partial(_has_new_text, input_text), unsent)
        await trio.sleep(ENTER_DELAY_S)
        if not await read_input_box():
            raise RpcError(
                ErrorCode.FAILED, "the text was typed, but not sent: its prompt has gone"
            )
        self._require_idle(expected_state)
        await keyboard.send("\r")


def _read_user_messages(transcript: Transcript, since: float) -> list[str]:
    """Return the user's messages that `transcript` has recorded since the time `since`."""
    entries: list[session_events.Entry] = []
    with suppress(OSError), transcript.open() as reader:
        entries, _ = reading.read_tail(transcript, reader, Counter(), unredacted=True)
    return [
        event.text
        for entry in entries
        if entry.at and entry.at >= since - TIMESTAMP_RESOLUTION_S
        for event in entry.events
        if isinstance(event, session_events.Prompted | session_events.UserTextEntered)
        and event.text
    ]


def _has_new_text(before: str | None, after: str | None) -> bool:
    return bool(after) and after != before


def _normalize_text(text: str) -> str:
    return text.replace("\r\n", "\n").rstrip(" \n")


def _require_text(text: str) -> None:
    if not text.strip():
        raise RpcError(ErrorCode.INVALID_PARAMS, "the text is empty")
    match = _CONTROL_CHARACTERS.search(text)
    if match:
        error_message = f"the text has the control character U+{ord(match[0]):04X}"
        raise RpcError(ErrorCode.INVALID_PARAMS, error_message)
