"""Observes the outcome of a tool call that Claude Code's approval hook reported.

Claude Code does not notify the hook of an answer in the terminal, and ignores the hook's decision
after one. It records a decision that it applied, but an approval only when the call ends.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

import trio

from irrlicht_daemon.agents.requests import Outcome
from irrlicht_daemon.agents.session_events import Call
from irrlicht_daemon.agents.tools import find_subject
from irrlicht_daemon.approvals.tool_calls import ToolCall, read_tool_calls
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.system import os_api
from irrlicht_ipc.models.prompts import Prompt

POLL_INTERVAL_S = 0.1
TRANSCRIPT_DELAY_S = 1.0
"""The time in which a denial in the terminal reaches the transcript."""
TIMESTAMP_RESOLUTION_S = 0.001
_QUOTING = re.compile(r"""\\?<\s*/dev/null|['"\\\s]""")


@dataclass(frozen=True)
class CallObserver:
    sessions: Sessions
    prompt: Prompt
    call: Call

    async def is_answered(self) -> bool:
        """Return whether the call has ended or its command runs."""
        calls = await self._read_candidates()
        return _have_all_ended(calls) or await self.is_running()

    async def is_running(self) -> bool:
        """Return whether a shell that the agent started after the prompt runs the command."""
        agent_process = self.sessions.get_process(self.prompt.session_id)
        command = self.call.arguments.get("command")
        if not agent_process or not isinstance(command, str):
            return False
        return await run_off_loop(
            _is_command_running, agent_process.pid, command, self.prompt.asked_at
        )

    async def wait_for_outcome(self, is_allowed: bool, sent_at: float) -> Outcome:
        """Poll until the decision sent at `sent_at` is applied, or the call ends without it."""
        resumed_deadline = float("inf")
        while True:
            await trio.sleep(POLL_INTERVAL_S)
            calls = await self._read_candidates()
            for call in calls:
                is_recent = call.decided_at >= sent_at - TIMESTAMP_RESOLUTION_S
                if call.is_allowed == is_allowed and is_recent:
                    return "confirmed"
            if _have_all_ended(calls):
                return "superseded"
            if await self.is_running():
                return "confirmed" if is_allowed else "superseded"
            if is_allowed and calls and self._has_resumed(sent_at):
                resumed_deadline = min(resumed_deadline, trio.current_time() + TRANSCRIPT_DELAY_S)
                if trio.current_time() >= resumed_deadline:
                    return "confirmed"

    def _has_resumed(self, sent_at: float) -> bool:
        record = self.sessions.get_record(self.prompt.session_id)
        status = record.evidence.status if record and not record.evidence.ended_at else None
        return status is not None and status.state == "working" and status.at >= sent_at

    async def _read_candidates(self) -> list[ToolCall]:
        """Return the calls that the prompt can be about: the hook's payload has no call id."""
        calls: list[ToolCall] = []
        asker_id = self.prompt.subagent_id or self.prompt.session_id
        transcript = self.sessions.get_transcript(asker_id)
        if transcript:
            with suppress(OSError):
                calls = await run_off_loop(read_tool_calls, transcript)
        asked_at = self.prompt.asked_at
        calls = [call for call in calls if call.ended_at is None or call.ended_at >= asked_at]
        # The payload can differ from the record: it has the plan's file, and normalized arguments.
        subject = find_subject(self.call.arguments)
        same_tool = [call for call in calls if call.call and call.call.tool == self.call.tool]
        exact_matches = [call for call in same_tool if call.call == self.call]
        if self.prompt.kind != "permission":
            return exact_matches or same_tool
        return exact_matches or [
            call for call in same_tool if call.call and find_subject(call.call.arguments) == subject
        ]


def _have_all_ended(calls: list[ToolCall]) -> bool:
    return bool(calls) and all(call.ended_at is not None for call in calls)


def _is_command_running(agent_pid: int, command: str, since: float) -> bool:
    """Claude Code runs `bash -c "... && eval COMMAND < /dev/null && pwd ..."`, quoted variously."""
    expected = f"eval{_QUOTING.sub('', command)}&&pwd"
    # A process's start time is derived from the boot time, which has a resolution of 1 s.
    for argv in os_api.list_descendant_argvs(agent_pid, since - 1):
        if expected in _QUOTING.sub("", " ".join(argv)):
            return True
    return False
