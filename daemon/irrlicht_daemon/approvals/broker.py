"""The prompts that can be answered, from any source. Each request is answered at most once."""

import hashlib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import trio

from irrlicht_daemon.agents.requests import Decision, Outcome
from irrlicht_daemon.agents.tools import is_summary_of_subject
from irrlicht_daemon.app import App
from irrlicht_daemon.approvals.audited_send import AuditedSend
from irrlicht_daemon.approvals.prompt_conversion import build_decision
from irrlicht_daemon.core.bounded_dict import put_bounded
from irrlicht_daemon.core.notification_events import BUTTON_ACTOR, Button
from irrlicht_daemon.core.text import truncate_text
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.models.prompts import Prompt, PromptAnswer, PromptList
from irrlicht_ipc.protocol import ErrorCode, RpcError
from irrlicht_ipc.redaction import redact

MAX_PROMPTS = 32
MAX_TOTAL_BYTES = 768 * 2**10
"""All prompts go out in one message."""
MAX_SENT_KEYS = 10_000
SEND_TIMEOUT_S = 7
"""For sending a decision and observing its effect. Shorter than the timeout of any client."""
MAX_AUDITED_CHARS = 2000
MAX_NOTIFICATION_CHARS = 72
"""A notification server shows this much of a body without cutting it."""
_ERROR_EVENTS: dict[int, str] = {ErrorCode.REFUSED: "refused"}


@dataclass(frozen=True)
class PromptsUpdated:
    listed: PromptList


@dataclass
class Offer:
    request_key: str
    """Identifies the agent's request, under however many prompt ids it is offered."""
    prompt: Prompt
    send: Callable[[Decision], Awaitable[Outcome]]
    """Sends the decision and waits for its effect. Raises RpcError only if nothing was sent."""
    takes_message: bool = False
    also_denied: tuple[str, ...] = ()
    """Summaries of the other requests that the agent rejects together with this one."""


class Broker:
    def __init__(self, app: App) -> None:
        self._app = app
        self._offers: dict[str, Offer] = {}
        self._backlog: dict[str, Offer] = {}
        self._claimed_keys: set[str] = set()
        self._sent_keys: dict[str, None] = {}

    def list_prompts(self) -> PromptList:
        prompts = (offer.prompt for offer in self._offers.values())
        return PromptList(prompts=sorted(prompts, key=lambda prompt: prompt.asked_at))

    def is_sent(self, request_key: str) -> bool:
        return request_key in self._sent_keys

    def add_offer(self, offer: Offer) -> None:
        """List `offer` as soon as it fits the limits, unless its request was already answered."""
        if not self.is_sent(offer.request_key):
            self._backlog[offer.prompt.prompt_id] = offer
            if self._promote_backlog():
                self._publish()

    def remove_offer(self, prompt: Prompt) -> None:
        """Remove the offer of `prompt`, and list the backlog's offers that now fit."""
        self._backlog.pop(prompt.prompt_id, None)
        if self._offers.pop(prompt.prompt_id, None):
            self._promote_backlog()
            self._publish()

    async def audit_denial(self, prompt_id: str, by: str, reason: str) -> None:
        """Audit a refused answer. Raise RpcError if the prompt is no longer open."""
        await self._audit("refused", self._get_open_offer(prompt_id).prompt, by, {"reason": reason})

    async def answer_prompt(self, answer: PromptAnswer, by: str) -> None:
        """Send `answer`, and raise RpcError unless its effect was observed."""
        offer = self._get_open_offer(answer.prompt_id)
        if answer.digest and answer.digest != offer.prompt.digest:
            reason = (
                f"digest {answer.digest[:64]!r} does not match prompt {answer.prompt_id}; "
                "display the prompt again"
            )
            await self.audit_denial(answer.prompt_id, by, reason)
            raise RpcError(ErrorCode.REFUSED, reason)
        if answer.message and not answer.allow and not offer.takes_message:
            hint = "this agent takes no message with a denial; deny, and then reply"
            raise RpcError(ErrorCode.INVALID_PARAMS, hint)
        try:
            decision = build_decision(offer.prompt, answer)
        except ValueError as error:
            raise RpcError(ErrorCode.INVALID_PARAMS, str(error)) from error

        event = get_confirmed_event(answer)
        context = answer.model_dump(include={"allow", "answers", "message"}, exclude_none=True)
        if offer.also_denied and not answer.allow:
            context["also_denied"] = [
                redact(text)[:MAX_AUDITED_CHARS] for text in offer.also_denied
            ]
        self._claimed_keys.add(offer.request_key)
        try:
            with trio.CancelScope(shield=True):  # the outcome is audited even if the client exits
                outcome = await self._send(offer, decision, by, context)
                final_event = event if outcome == "confirmed" else outcome
                await self._audit(final_event, offer.prompt, by, context)
        finally:
            self._claimed_keys.remove(offer.request_key)
        if outcome == "superseded":
            raise RpcError(
                ErrorCode.NOT_FOUND,
                f"prompt {answer.prompt_id} was answered or closed elsewhere first; "
                "this answer had no effect",
            )
        if outcome == "unconfirmed":
            raise RpcError(
                ErrorCode.UNCONFIRMED,
                f"the answer to prompt {answer.prompt_id} was sent, but its effect was not "
                "observed; check the agent's terminal",
            )

    def build_buttons(self, notification: Notice) -> list[Button]:
        send = partial(self.answer_prompt, by=BUTTON_ACTOR)
        return build_answer_buttons(notification, self.list_prompts().prompts, send)

    def _get_open_offer(self, prompt_id: str) -> Offer:
        offer = self._offers.get(prompt_id)
        if not offer or offer.request_key in self._claimed_keys:
            raise RpcError(ErrorCode.NOT_FOUND, "that prompt is no longer open")
        return offer

    def _publish(self) -> None:
        self._app.bus.publish(PromptsUpdated(self.list_prompts()))

    def _promote_backlog(self) -> bool:
        """List the backlog's offers that fit, oldest first. Return whether there were any."""
        previous_count = len(self._offers)
        total_bytes = sum(map(_measure_bytes, self._offers.values()))
        for prompt_id, offer in list(self._backlog.items()):
            if len(self._offers) >= MAX_PROMPTS:
                break
            size_bytes = _measure_bytes(offer)
            if total_bytes + size_bytes <= MAX_TOTAL_BYTES:
                self._offers[prompt_id] = self._backlog.pop(prompt_id)
                total_bytes += size_bytes
        return len(self._offers) > previous_count

    async def _send(
        self, offer: Offer, decision: Decision, by: str, context: dict[str, Any]
    ) -> Outcome:
        async def append_entry(event: str, error: str | None) -> bool:
            details = context if error is None else {"reason": error}
            return await self._audit(event, offer.prompt, by, details)

        outcome: Outcome = "unconfirmed"
        async with AuditedSend(append_entry, _ERROR_EVENTS).audit_attempt("attempted"):
            with trio.move_on_after(SEND_TIMEOUT_S):
                outcome = await offer.send(decision)
        self._mark_sent(offer.request_key)
        return outcome

    def _mark_sent(self, request_key: str) -> None:
        put_bounded(self._sent_keys, request_key, None, MAX_SENT_KEYS)
        for offer in [*self._backlog.values(), *self._offers.values()]:
            if offer.request_key == request_key:
                self.remove_offer(offer.prompt)

    async def _audit(
        self, event: str, prompt: Prompt, by: str, extra_context: dict[str, Any]
    ) -> bool:
        body = redact(prompt.body)
        context = {
            "session_id": prompt.session_id,
            "body": body[:MAX_AUDITED_CHARS],
            "body_sha256": hashlib.sha256(body.encode()).hexdigest(),
        }
        message, audit = truncate_text(f"{prompt.tool}: {body}"), self._app.audit
        return await audit.append(
            "prompt", event, by, message, context | extra_context, prompt.prompt_id
        )


def get_confirmed_event(answer: PromptAnswer) -> str:
    """Return the audit event for `answer` once its effect was observed."""
    if not answer.allow:
        return "denied"
    return "answered" if answer.answers else "approved"


def _measure_bytes(offer: Offer) -> int:
    return len(offer.prompt.model_dump_json().encode())


def build_answer_buttons(
    notification: Notice,
    open_prompts: Iterable[Prompt],
    send: Callable[[PromptAnswer], Awaitable[object]],
) -> list[Button]:
    """Return Allow and Deny buttons if `notification` shows the whole command verbatim."""
    prompts = [prompt for prompt in open_prompts if prompt.session_id == notification.session_id]
    if len(prompts) != 1 or notification.key != f"session:{notification.session_id}":
        return []
    prompt, body = prompts[0], notification.body
    is_plain = body.isascii() and body.isprintable() and len(body) <= MAX_NOTIFICATION_CHARS
    if prompt.kind != "permission" or not is_plain or not is_summary_of_subject(body, prompt.body):
        return []
    buttons = []
    for label, is_allowed in (("Allow", True), ("Deny", False)):
        answer = PromptAnswer(prompt_id=prompt.prompt_id, digest=prompt.digest, allow=is_allowed)
        key = f"{'allow' if is_allowed else 'deny'} {prompt.prompt_id}"
        buttons.append(Button(key, label, partial(send, answer)))
    return buttons
