"""Prompts that only an agent's pane shows, answered with a key.

A key names no request: whichever dialog is open when the agent reads it takes it. So a call is
offered only while the dialog matches it and no other call, and no other dialog can follow.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import trio

from irrlicht_daemon.agents.dialogs import DialogKeys, Dialogs
from irrlicht_daemon.agents.diffs import resolve_diff
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.requests import Decision, Outcome, Request
from irrlicht_daemon.agents.screen import get_screen_tail
from irrlicht_daemon.app import App
from irrlicht_daemon.approvals import session_tasks
from irrlicht_daemon.approvals.broker import Broker, Offer
from irrlicht_daemon.approvals.keyboard import Keyboard, make_refused_error
from irrlicht_daemon.approvals.prompt_conversion import build_prompt, get_workspace
from irrlicht_daemon.approvals.tool_calls import ToolCall, read_tool_calls
from irrlicht_daemon.core.backoff import Backoff
from irrlicht_daemon.core.tasks import WorkQueue, run_off_loop
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.sessions.rules.record_view import RecordView
from irrlicht_daemon.system.terminals.location import Screen
from irrlicht_ipc.protocol import ErrorCode, RpcError
from irrlicht_ipc.reasons import Reason

MIN_POLL_INTERVAL_S = 0.25
MAX_POLL_INTERVAL_S = 8
"""One dialog can follow another with no change to the session."""
SEND_POLL_INTERVAL_S = 0.1
TYPING_TIMEOUT_S = 3.5
"""How long an answer waits for typing in the pane to end."""
TRANSCRIPT_DELAY_S = 1.0
"""The time in which a denial in the terminal reaches the transcript."""

QUEUED_REASON = "another queued dialog could take the key"
MISMATCH_REASON = "the dialog does not show the whole of exactly one tool call"
ANSWERED_REASON = "an answer was already sent to this dialog"
TYPING_REASON = "its pane is in use or changing; answer there, or try again in a few seconds"


class _Dialog(NamedTuple):
    asker_id: str
    call_id: str
    request: Request
    keys: DialogKeys
    screen: Screen
    is_only_call: bool

    @property
    def request_key(self) -> str:
        """Includes the content, because some providers reuse call ids."""
        return f"dialog:{self.asker_id}:{self.call_id}:{hash(repr(self.request))}"


class DialogPrompts:
    def __init__(
        self,
        app: App,
        sessions: Sessions,
        broker: Broker,
        report_reason: Callable[[str, str | None], None],
    ) -> None:
        """`report_reason` takes a session id and why its dialog is not offered, or None."""
        self._app = app
        self._sessions = sessions
        self._broker = broker
        self._report_reason = report_reason

    async def run(self) -> None:
        await session_tasks.run_session_tasks(
            self._app.bus, self._sessions, self._is_waiting, self.watch_session
        )

    def _is_waiting(self, record: RecordView) -> bool:
        if _get_dialogs(record) is None:
            return False
        session = self._sessions.get(record.id)
        return (
            session is not None and session.need == "blocked" and session.reason != Reason.STARTUP
        )

    async def watch_session(self, record: RecordView) -> None:
        """Offer each answerable dialog of `record` until cancelled."""
        offer: Offer | None = None
        backoff = Backoff(MIN_POLL_INTERVAL_S, MAX_POLL_INTERVAL_S)
        answered = WorkQueue[None]()

        async def send(dialog: _Dialog, decision: Decision) -> Outcome:
            try:
                return await self._send(record, dialog, decision)
            finally:
                answered.add(None)

        try:
            while True:
                dialog, reason = None, None
                try:
                    dialog = await self._find_dialog(record)
                except RpcError as error:
                    reason = str(error)
                if offer and not (dialog and dialog.request_key == offer.request_key):
                    self._broker.remove_offer(offer.prompt)
                    offer = None
                    backoff.reset()
                if dialog and self._broker.is_sent(dialog.request_key):
                    reason = ANSWERED_REASON
                elif dialog and not offer:
                    request = await resolve_diff(dialog.request, get_workspace(record))
                    prompt = build_prompt(request, record.identity, self._app.clock())
                    offer = Offer(dialog.request_key, prompt, partial(send, dialog))
                    self._broker.add_offer(offer)
                self._report_reason(record.id, reason)
                with trio.move_on_after(backoff.delay_s):
                    await answered.wait()
                backoff.increase()
                if answered.drain_nowait():
                    backoff.reset()
        finally:
            self._report_reason(record.id, None)
            if offer:
                self._broker.remove_offer(offer.prompt)

    async def _find_dialog(self, record: RecordView) -> _Dialog:
        """Return the dialog that a key can answer safely, or raise RpcError with the reason."""
        agent = AGENTS[record.identity.agent]
        dialogs = _get_dialogs(record)
        if dialogs is None:
            raise make_refused_error(
                f"the dialogs of {agent.label} take no keys; answer in its terminal"
            )
        # The screen comes first: the transcript then has every call that the screen can show.
        screen = await Keyboard(self._app, self._sessions, record.id).capture_screen()
        pending_calls = await self._read_pending_calls(record)
        call_count = sum(map(len, pending_calls.values()))
        matches = []
        for asker_id, calls in pending_calls.items():
            for call in calls:
                try:
                    request = agent.tools.build_request(call.call) if call.call else None
                except ValueError:
                    continue
                keys = request and dialogs.find_keys(
                    request, get_screen_tail(screen.text), record.cwd or ""
                )
                if request and keys:
                    matches.append(
                        _Dialog(asker_id, call.call_id, request, keys, screen, call_count == 1)
                    )
        if len(matches) != 1:
            raise make_refused_error(QUEUED_REASON if call_count > 1 else MISMATCH_REASON)
        (dialog,) = matches
        if _has_queue(dialog, pending_calls, record, dialogs):
            raise make_refused_error(QUEUED_REASON)
        return dialog

    async def _read_pending_calls(self, record: RecordView) -> dict[str, list[ToolCall]]:
        """Return the undecided calls of the session and of each running subagent, by their id."""
        subagents = self._sessions.list_subagents(record.id)
        askers = [
            record,
            *(agent for agent in subagents if agent.evidence.transcript.state != "finished"),
        ]
        return {
            asker.id: [call for call in await self._read_calls(asker.id) if call.is_pending]
            for asker in askers
        }

    async def _read_calls(self, asker_id: str) -> list[ToolCall]:
        transcript = self._sessions.get_transcript(asker_id)
        try:
            return await run_off_loop(read_tool_calls, transcript) if transcript else []
        except OSError as error:
            raise RpcError(ErrorCode.FAILED, f"its transcript cannot be read: {error}") from error

    async def _read_call(self, dialog: _Dialog) -> ToolCall | None:
        calls = await self._read_calls(dialog.asker_id)
        return next((call for call in calls if call.call_id == dialog.call_id), None)

    async def _send(self, record: RecordView, offered: _Dialog, decision: Decision) -> Outcome:
        deadline = trio.current_time() + TYPING_TIMEOUT_S
        while True:
            try:
                dialog = await self._find_dialog(record)
            except RpcError:
                call = await self._read_call(offered)
                if call and call.is_pending:
                    raise
                return "superseded"
            if dialog.request_key != offered.request_key:
                return "superseded"
            keyboard = Keyboard(self._app, self._sessions, record.id)
            key = _select_key(dialog, decision)
            if await keyboard.press_guarded(key, dialog.screen, dialog.keys.lines):
                return await self._wait_for_outcome(record, dialog, decision)
            if trio.current_time() >= deadline:
                raise make_refused_error(TYPING_REASON)
            await trio.sleep(MIN_POLL_INTERVAL_S)

    async def _wait_for_outcome(
        self, record: RecordView, dialog: _Dialog, decision: Decision
    ) -> Outcome:
        """Poll for the recorded decision. The broker's timeout ends the wait."""
        closed_at = None
        while True:
            await trio.sleep(SEND_POLL_INTERVAL_S)
            with suppress(RpcError):
                call = await self._read_call(dialog)
                if call and call.is_allowed is not None:
                    return "confirmed" if call.is_allowed == decision.allow else "superseded"
                if call and call.ended_at is not None:
                    return "superseded" if decision.allow else "confirmed"
                # Some agents record an approval only when the call ends. They record a denial at
                # once, unless it waits for the other calls of its batch.
                if decision.allow and dialog.is_only_call and await self._is_working(record):
                    closed_at = closed_at or trio.current_time()
                    if trio.current_time() - closed_at >= TRANSCRIPT_DELAY_S:
                        return "confirmed"

    async def _is_working(self, record: RecordView) -> bool:
        screen = await Keyboard(self._app, self._sessions, record.id).capture_screen()
        support = AGENTS[record.identity.agent].screen
        return (
            support is not None
            and support.patterns.classify_screen(screen.title, screen.text) == "busy"
        )


def _get_dialogs(record: RecordView) -> Dialogs | None:
    support = AGENTS[record.identity.agent].screen
    return support.dialogs if support else None


def _has_queue(
    dialog: _Dialog, pending_calls: dict[str, list[ToolCall]], record: RecordView, dialogs: Dialogs
) -> bool:
    """Return whether another dialog can follow `dialog` without a new response of the model."""
    if dialog.keys.shows_queue:
        return True
    if dialog.asker_id == record.id:
        has_other_asker = len(pending_calls) > 1
    else:  # the parent's one pending call is the one that runs this subagent
        has_other_asker = len(pending_calls) > 2 or len(pending_calls[record.id]) > 1
    calls = pending_calls[dialog.asker_id]
    if dialogs.follows_call_order:
        return has_other_asker or calls[-1].call_id != dialog.call_id
    return has_other_asker or len(calls) > 1


def _select_key(dialog: _Dialog, decision: Decision) -> str:
    if decision.choices:
        labels = [label for label, _ in dialog.request.questions[0].options]
        return dialog.keys.options[labels.index(decision.choices[0][0])]
    return dialog.keys.allow if decision.allow else dialog.keys.deny
