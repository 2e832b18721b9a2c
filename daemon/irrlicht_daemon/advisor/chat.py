"""The chat history, and the generation of one reply at a time."""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

import trio

from irrlicht_daemon.advisor import builtin_answers, context, instructions
from irrlicht_daemon.advisor.context import Focus, SystemSnapshot
from irrlicht_daemon.advisor.diagnosis import Diagnoser
from irrlicht_daemon.advisor.events import ChatCleared, ChatUpdated
from irrlicht_daemon.advisor.provider_router import NoAnswerError, ProviderRouter, Request
from irrlicht_daemon.advisor.providers.client import Listener
from irrlicht_daemon.advisor.tool_approvals import ToolApprovals
from irrlicht_daemon.app import App
from irrlicht_daemon.core.tasks import WorkQueue, run_off_loop
from irrlicht_daemon.core.text import get_first_line
from irrlicht_ipc.models.advisor import Diagnosis
from irrlicht_ipc.models.alerts import Alert, Notice
from irrlicht_ipc.models.chat import ChatMessage
from irrlicht_ipc.protocol import ErrorCode, RpcError
from irrlicht_ipc.redaction import redact

BUILTIN_PROVIDER_NAME = "measurements"
MAX_MESSAGES = 100
MAX_TURNS = 20
MAX_ANSWER_CHARS = 32_000
UPDATE_INTERVAL_S = 0.1
"""The minimum interval between updates, each of which carries the whole text."""


class _Reply(Listener):
    """A reply that is being generated."""

    def __init__(self, message: ChatMessage, approvals: ToolApprovals) -> None:
        self.message = message
        self.pending_updates = WorkQueue[None]()
        self.scope = trio.CancelScope()
        self.ended = trio.Event()
        self._approvals = approvals

    def on_start(self, provider: str) -> None:
        """Discard any partial text from a provider that failed before `provider`."""
        self.update_message(text="", activity=None, answered_by=provider)

    def on_text(self, delta: str) -> None:
        self.update_message(text=(self.message.text + delta)[:MAX_ANSWER_CHARS], activity=None)

    def on_tool(self, name: str) -> None:
        self.update_message(activity=name)

    async def approve_tool(self, tool: str, arguments: Mapping[str, object]) -> bool:
        return await self._approvals.request_approval(tool, arguments)

    def set_final_text(self, text: str, answered_by: str, problem: str | None = None) -> None:
        """Set the final text, redacted and truncated to `MAX_ANSWER_CHARS`."""
        text = redact(text)
        if len(text) > MAX_ANSWER_CHARS:
            problem = f"The answer was cut at {MAX_ANSWER_CHARS} characters."
        self.update_message(text=text[:MAX_ANSWER_CHARS], answered_by=answered_by, problem=problem)

    def get_redacted_message(self) -> ChatMessage:
        """Return the message with secrets redacted.

        A model may repeat what its tools have read, split over any number of deltas.
        """
        return self.message.model_copy(update={"text": redact(self.message.text)})

    def update_message(self, **fields: object) -> None:
        self.message = self.message.model_copy(update=fields)
        self.pending_updates.add(None)


class Chat:
    def __init__(
        self,
        app: App,
        get_system_snapshot: Callable[[], SystemSnapshot],
        scan_processes: Callable[[], Awaitable[None]],
        router: ProviderRouter,
        diagnoser: Diagnoser,
        approvals: ToolApprovals,
    ) -> None:
        self.messages: deque[ChatMessage] = deque(maxlen=MAX_MESSAGES)
        self._app = app
        self._get_system_snapshot = get_system_snapshot
        self._scan_processes = scan_processes
        self._router = router
        self._diagnoser = diagnoser
        self._approvals = approvals
        self._ids = itertools.count(1)
        self._reply: _Reply | None = None
        self._pending_replies = WorkQueue[Callable[[], Awaitable[None]]]()
        self._turns: deque[tuple[str, str]] = deque(maxlen=MAX_TURNS)
        """The history sent to a model: a person's questions with an AI's answers.

        Other messages are excluded because they may contain an agent's text, as a question or
        quoted in a built-in answer.
        """

    @property
    def is_answering(self) -> bool:
        return self._reply is not None

    async def run(self) -> None:
        """Generate the queued replies, so that each survives a disconnect of its client."""
        while True:
            for generate_reply in await self._pending_replies.drain():
                await generate_reply()

    async def answer_from_measurements(
        self, question: str, focus: Focus, problem: str | None = None
    ) -> int:
        """Answer `question` without an AI provider, and return the id of the answer."""
        await self._scan_processes()
        text = builtin_answers.build_answer(
            self._add_question(question), self._get_system_snapshot(), focus
        )
        return self._add_message(
            text, answered_by=BUILTIN_PROVIDER_NAME, problem=problem
        ).message_id

    def submit_question(self, question: str, focus: Focus, *, is_diagnosis: bool = False) -> int:
        """Queue a reply to `question`, and return the id of its still empty message."""
        question = self._add_question(question)
        self._reply = reply = _Reply(self._add_message("", done=False), self._approvals)
        self._pending_replies.add(
            lambda: self._generate_reply(reply, question, focus, is_diagnosis)
        )
        return reply.message.message_id

    def diagnose(self, alert: Alert | None) -> int:
        """Queue a tier 2 diagnosis of `alert`, and return the id of its message."""
        return self.submit_question("Run a full diagnosis.", Focus(alert), is_diagnosis=True)

    async def stop(self) -> None:
        """Cancel the current reply, and wait until it has ended."""
        while reply := self._reply:
            reply.scope.cancel()
            await reply.ended.wait()

    async def clear(self) -> None:
        await self.stop()
        self._turns.clear()
        self.messages.clear()
        self._app.bus.publish(ChatCleared())

    def _add_question(self, question: str) -> str:
        """Append `question` to the chat, and return its redacted text."""
        if self._reply:
            message = "an answer is still being written; wait for it, or stop it with chat.stop"
            raise RpcError(ErrorCode.LIMIT_REACHED, message)
        return self._add_message(redact(question), role="user").text

    def _add_message(self, text: str, **fields: Any) -> ChatMessage:
        fields = {"role": "assistant", "done": True, "at": self._app.clock(), **fields}
        message = ChatMessage(message_id=next(self._ids), text=text, **fields)
        self._publish_message(message)
        return message

    def _publish_message(self, message: ChatMessage) -> None:
        if self.messages and self.messages[-1].message_id == message.message_id:
            self.messages.pop()
        self.messages.append(message)
        self._app.bus.publish(ChatUpdated(message))

    async def _stream_updates(self, reply: _Reply) -> None:
        while True:
            await reply.pending_updates.drain()
            self._publish_message(reply.get_redacted_message())
            await trio.sleep(UPDATE_INTERVAL_S)

    async def _generate_reply(
        self, reply: _Reply, question: str, focus: Focus, is_diagnosis: bool
    ) -> None:
        try:
            with reply.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._stream_updates, reply)
                    await self._produce_answer(reply, question, focus, is_diagnosis)
                    nursery.cancel_scope.cancel()
        except Exception:
            reply.set_final_text("", BUILTIN_PROVIDER_NAME, "It failed unexpectedly; see the log.")
            raise
        finally:
            self._reply = None
            stop_fields = {"problem": "Stopped."} if reply.scope.cancelled_caught else {}
            reply.update_message(done=True, activity=None, **stop_fields)
            answer = reply.get_redacted_message()
            self._publish_message(answer)
            reply.ended.set()
            if answer.text and answer.answered_by != BUILTIN_PROVIDER_NAME:
                self._turns.append((question, answer.text))

    async def _produce_answer(
        self, reply: _Reply, question: str, focus: Focus, is_diagnosis: bool
    ) -> None:
        await self._scan_processes()
        try:
            if is_diagnosis:
                reply.on_tool("diagnosis")
                diagnosis = await self._diagnoser.diagnose(focus.alert, "diagnosis")
                provider = diagnosis.provider
                text = _format_diagnosis(diagnosis)
            else:
                provider, text = await self._query_provider(reply, question, focus)
        except NoAnswerError as error:
            topics = "memory and load" if is_diagnosis else question
            text = builtin_answers.build_answer(topics, self._get_system_snapshot(), focus)
            reply.set_final_text(text, BUILTIN_PROVIDER_NAME, str(error))
        else:
            reply.set_final_text(text, provider)
            title = "The advisor has answered"
            body = get_first_line(question)
            self._app.post_notification(
                Notice(key="advisor:answer", level="info", title=title, body=body)
            )

    async def _query_provider(self, reply: _Reply, question: str, focus: Focus) -> tuple[str, str]:
        prompt_context = context.build_context(
            self._get_system_snapshot(), instructions.CHAT_CONTEXT_TOKENS, focus
        )
        prompt = instructions.build_chat_prompt(prompt_context, self._turns, question)
        cwd = focus.session.cwd if focus.session else None
        # A worktree may have been removed after its merge.
        if cwd and not await run_off_loop(Path(cwd).is_dir):
            cwd = None
        return await self._router.send_request(
            Request("chat", instructions.CHAT_INSTRUCTIONS, prompt, cwd, reply), str
        )


def _format_diagnosis(diagnosis: Diagnosis) -> str:
    verdict = diagnosis.verdict.replace("_", " ").capitalize()
    summary = f"**{verdict}** ({diagnosis.confidence:.0%} sure). {diagnosis.reason}"
    items = []
    for suggestion in diagnosis.suggestions:
        item = f"- {suggestion.text}"
        if suggestion.action_id:
            item += f" Proposal `{suggestion.action_id}` waits for your confirmation."
        items.append(item)
    return "\n".join([summary, "", *items]).strip()
