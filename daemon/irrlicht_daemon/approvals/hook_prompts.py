"""Prompts from a blocked approval hook, which are answered through the hook's output."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import trio

from irrlicht_daemon.agents.diffs import resolve_diff
from irrlicht_daemon.agents.hooks import get_dialect
from irrlicht_daemon.agents.registry import APPROVING_AGENT
from irrlicht_daemon.agents.requests import Decision, Outcome
from irrlicht_daemon.agents.session_events import Call, Identity
from irrlicht_daemon.agents.tools import get_tool_signature, redact_signature
from irrlicht_daemon.app import App
from irrlicht_daemon.approvals.broker import Broker, Offer
from irrlicht_daemon.approvals.hook_effects import CallObserver
from irrlicht_daemon.approvals.prompt_conversion import build_prompt, get_workspace
from irrlicht_daemon.approvals.prompt_state import PromptState, PromptStateTracker
from irrlicht_daemon.sessions.events import SessionChanged
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_ipc.models.prompts import Prompt, PromptRequest
from irrlicht_ipc.protocol import ErrorCode, RpcError

DEFAULT_DENIAL_MESSAGE = "The user denied this."
MAX_WAITING_HOOKS = 128
"""Each waiting hook occupies one socket connection."""
POLL_INTERVAL_S = 0.5
"""In addition to each session change: the end of one of several calls need not cause one."""


@dataclass(eq=False)
class _PendingPrompt:
    prompt: Prompt
    state_tracker: PromptStateTracker
    observer: CallObserver
    hung_up: trio.Event
    is_queued: bool = False
    """The session has had another prompt, so its status does not reflect an answer to this."""
    state: PromptState = "expected"
    decision: Decision | None = None
    sleep_scope: trio.CancelScope = field(default_factory=trio.CancelScope)


class HookPrompts:
    def __init__(self, app: App, sessions: Sessions, broker: Broker) -> None:
        self._app = app
        self._sessions = sessions
        self._broker = broker
        self._pending_prompts: set[_PendingPrompt] = set()

    async def wait_for_decision(
        self, request: PromptRequest, hung_up: trio.Event
    ) -> dict[str, Any] | None:
        """Offer `request` until it is closed or `hung_up` is set.

        Return the hook's output, or None if the prompt was not answered through the daemon.
        """
        key = self._sessions.get_process(request.session_id)
        if key and self._sessions.agent_processes[key].intent.is_unattended:
            return None
        pending = await self._register_prompt(request, hung_up)
        try:
            with self._app.bus.subscribe_temporarily(
                lambda _: pending.sleep_scope.cancel(), SessionChanged
            ):
                while self._poll_state(pending) != "over":
                    with trio.move_on_after(POLL_INTERVAL_S) as pending.sleep_scope:
                        await hung_up.wait()
                    if (
                        pending.is_queued
                        and pending.state == "open"
                        and await pending.observer.is_running()
                    ):
                        self._set_state(pending, "over")
        finally:
            self._set_state(pending, "over")
            self._pending_prompts.remove(pending)
        return pending.decision and _build_hook_output(
            pending.prompt, request.tool_input, pending.decision
        )

    async def _register_prompt(self, request: PromptRequest, hung_up: trio.Event) -> _PendingPrompt:
        agent = APPROVING_AGENT
        asker = Identity(agent.name, request.session_id)
        if request.agent_id:
            subagent_id = get_dialect(agent).get_subagent_id(request.agent_id)
            asker = Identity(agent.name, subagent_id, request.session_id)
        try:
            agent_request = agent.tools.build_request(Call(request.tool_name, request.tool_input))
        except ValueError as error:
            raise RpcError(ErrorCode.INVALID_PARAMS, str(error)) from error
        agent_request = await resolve_diff(
            agent_request, get_workspace(self._sessions.get_record(request.session_id))
        )
        if len(self._pending_prompts) >= MAX_WAITING_HOOKS:
            message = f"too many pending prompts (limit {MAX_WAITING_HOOKS})"
            raise RpcError(ErrorCode.LIMIT_REACHED, message)
        prompt = build_prompt(agent_request, asker, request.at)
        call = Call(request.tool_name, request.tool_input)
        state_tracker = PromptStateTracker(prompt, redact_signature(get_tool_signature(*call)))
        observer = CallObserver(self._sessions, prompt, call)
        pending = _PendingPrompt(prompt, state_tracker, observer, hung_up)
        for other in self._pending_prompts:
            if other.prompt.session_id == prompt.session_id:
                other.is_queued = pending.is_queued = True
        self._pending_prompts.add(pending)
        return pending

    async def _send(self, pending: _PendingPrompt, decision: Decision) -> Outcome:
        if await pending.observer.is_answered() or self._poll_state(pending) != "open":
            self._set_state(pending, "over")
            return "superseded"
        pending.decision = decision
        self._set_state(pending, "over")
        return await pending.observer.wait_for_outcome(decision.allow, self._app.clock())

    def _poll_state(self, pending: _PendingPrompt) -> PromptState:
        if pending.state == "over" or pending.hung_up.is_set():
            self._set_state(pending, "over")
        else:
            call_ids = (other.state_tracker.call_id for other in self._pending_prompts)
            claimed_call_ids = {call_id for call_id in call_ids if call_id}
            self._set_state(
                pending,
                pending.state_tracker.poll_state(
                    self._sessions.get_record, claimed_call_ids, self._app.clock()
                ),
            )
        return pending.state

    def _set_state(self, pending: _PendingPrompt, state: PromptState) -> None:
        if state != "open":
            self._broker.remove_offer(pending.prompt)
        elif pending.state != "open":
            key = f"hook:{pending.prompt.prompt_id}"
            self._broker.add_offer(
                Offer(key, pending.prompt, partial(self._send, pending), takes_message=True)
            )
        pending.state = state
        if state == "over":
            pending.sleep_scope.cancel()


def _build_hook_output(
    prompt: Prompt, tool_input: dict[str, Any], decision: Decision
) -> dict[str, Any]:
    if not decision.allow:
        return {"behavior": "deny", "message": decision.message or DEFAULT_DENIAL_MESSAGE}
    if prompt.kind == "permission":
        return {"behavior": "allow"}
    # For a plan or a question, an approval applies only if it includes the tool's input.
    pairs = zip(prompt.questions, decision.choices, strict=True)
    answers = {question.question: ", ".join(labels) for question, labels in pairs}
    return {
        "behavior": "allow",
        "updatedInput": tool_input | ({"answers": answers} if answers else {}),
    }
