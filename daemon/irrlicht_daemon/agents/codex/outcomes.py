"""Observes which decision Codex applied to a request.

`serverRequest/resolved` is sent whichever client answered, so it proves nothing. The evidence is
the item's final status, its running process, or the answer that the rollout records. If the
terminal gave the same answer first, the two cannot be distinguished, and have the same effect.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import trio

from irrlicht_daemon.agents.codex.client import Client, Message
from irrlicht_daemon.agents.requests import Decision, Outcome
from irrlicht_daemon.core.files import read_small_file
from irrlicht_daemon.core.tasks import run_off_loop

POLL_INTERVAL_S = 0.1
_QUESTION_METHOD = "item/tool/requestUserInput"


def build_response(request: Message, decision: Decision) -> dict[str, object]:
    """Return the JSON-RPC result that answers `request` with `decision`."""
    if request.method != _QUESTION_METHOD:
        return {"decision": "accept" if decision.allow else "decline"}
    question_ids = [question.get("id") for question in request.params["questions"]]
    pairs = zip(question_ids, decision.choices, strict=False)  # a denial has no choices
    return {"answers": {name: {"answers": list(labels)} for name, labels in pairs}}


class OutcomeObserver:
    """Call `join` before the decision is sent, and `wait_for_outcome` afterwards."""

    def __init__(self, client: Client, request: Message, decision: Decision) -> None:
        self._client = client
        self._request = request
        self._decision = decision
        self._thread_id = request.params["threadId"]
        self._item_id = request.params.get("itemId")
        self._is_stdin = request.params.get("kind") == "writeStdin"
        self._rollout: Path | None = None
        self._outcome: Outcome | None = None
        client.on_message = self._on_message

    async def join(self, resume_params: dict[str, object]) -> None:
        """Subscribe to the thread's notifications."""
        match await self._client.call("thread/resume", resume_params):
            case {"thread": {"path": str(path)}}:
                self._rollout = Path(path)
            case None:
                raise ValueError(f"thread/resume was rejected for thread {self._thread_id}")

    async def wait_for_outcome(self) -> Outcome:
        """Wait until there is evidence. The caller sets the timeout."""
        while True:
            # Notifications are received during this call. A command that runs without output
            # causes none until it ends, but is listed here.
            params = {"threadId": self._thread_id}
            match await self._client.call("thread/backgroundTerminals/list", params):
                case {"data": list(processes)} if any(map(self._is_requested_process, processes)):
                    self._record_outcome(was_allowed=True)
            if self._request.method == _QUESTION_METHOD:
                await self._check_rollout()
            if self._outcome:
                return self._outcome
            await trio.sleep(POLL_INTERVAL_S)

    async def _on_message(self, message: Message) -> None:
        if not isinstance(message.params, dict):
            return
        if message.params.get("threadId") != self._thread_id:
            return
        match message.method, message.params:
            case "item/commandExecution/terminalInteraction", {"itemId": item_id, "stdin": stdin}:
                if self._is_stdin and item_id == self._item_id and stdin:
                    self._record_outcome(was_allowed=True)
            case "item/completed", {"item": dict(item)} if self._is_requested_item(item):
                # After a sandbox retry, an exit code may be that of the first attempt.
                is_first_attempt = not self._request.params.get("approvalId")
                has_exited = is_first_attempt and item.get("exitCode") is not None
                if item.get("status") == "declined":
                    self._record_outcome(was_allowed=False)
                elif item.get("status") == "completed" or has_exited:
                    self._record_outcome(was_allowed=True)

    def _is_requested_item(self, item: dict[str, Any]) -> bool:
        """Exclude the parent item of a subcommand or of input: it runs whatever the decision."""
        if item.get("id") != self._item_id or self._is_stdin:
            return False
        params = self._request.params
        return not params.get("approvalId") or item.get("command") == params.get("command")

    def _is_requested_process(self, process: object) -> bool:
        if not isinstance(process, dict) or self._request.params.get("approvalId"):
            return False
        return process.get("itemId") == self._item_id and not self._is_stdin

    def _record_outcome(self, *, was_allowed: bool) -> None:
        if not self._outcome and self._request.method != _QUESTION_METHOD:
            self._outcome = "confirmed" if was_allowed == self._decision.allow else "superseded"

    async def _check_rollout(self) -> None:
        if not self._rollout:
            return
        output = await run_off_loop(_read_call_output, self._rollout, str(self._item_id))
        if output is not None:
            is_same_answer = _decode_json(output) == build_response(self._request, self._decision)
            self._outcome = "confirmed" if is_same_answer else "superseded"


def _read_call_output(rollout: Path, call_id: str) -> str | None:
    for record in read_small_file(rollout).split(b"\n"):
        if call_id.encode() in record:
            match _decode_json(record):
                case {"payload": {"call_id": record_call_id, "output": str(output)}}:
                    if record_call_id == call_id:
                        return output
    return None


def _decode_json(text: str | bytes) -> object:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    return None
