"""Tracks whether a prompt is still open in the terminal. Its hook is not notified of an answer."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal

from irrlicht_daemon.agents.session_events import ToolSignature
from irrlicht_daemon.sessions.rules.record_view import RecordView
from irrlicht_daemon.sessions.rules.turn import Turn
from irrlicht_ipc.models.prompts import Prompt

APPEARANCE_TIMEOUT_S = 3.0
SUBAGENT_APPEARANCE_TIMEOUT_S = 1.0
"""Claude Code shows a background subagent's prompt only once the hook has ended, so it must end."""

PromptState = Literal["expected", "open", "over"]


@dataclass
class PromptStateTracker:
    prompt: Prompt
    signature: ToolSignature
    """Identifies the call, because a permission request has no call id."""
    call_id: str | None = None
    _seen_sources: set[str] = field(default_factory=set)

    def poll_state(
        self,
        get_record: Callable[[str], RecordView | None],
        claimed_call_ids: Collection[str],
        now: float,
    ) -> PromptState:
        """Return the prompt's state at `now`. `claimed_call_ids` are the calls of other prompts."""
        asked_at, subagent_id = self.prompt.asked_at, self.prompt.subagent_id
        deadline = asked_at + (
            SUBAGENT_APPEARANCE_TIMEOUT_S if subagent_id else APPEARANCE_TIMEOUT_S
        )
        default_state: PromptState = "expected" if now < deadline else "over"
        session = get_record(self.prompt.session_id)
        if not session:
            return default_state
        if (
            session.evidence.ended_at
            or session.evidence.subagents_ended.get(subagent_id or "", 0) > asked_at
        ):
            return "over"
        status = session.evidence.status
        if not status:
            return default_state
        if status.state != "waiting":
            return "over" if status.at > asked_at else default_state
        # The status stays `waiting` while any prompt is queued, so check this prompt's call.
        asker = get_record(subagent_id) if subagent_id else session
        return "over" if asker and self._has_ended(asker, claimed_call_ids) else "open"

    def _has_ended(self, asker: RecordView, claimed_call_ids: Collection[str]) -> bool:
        # A hook reports a call just before its prompt; a transcript also lists queued calls.
        matching_ids = [
            *reversed(self._list_matching_calls(asker.evidence.hook)),
            *self._list_matching_calls(asker.evidence.transcript),
        ]
        self.call_id = self.call_id or next(
            (call_id for call_id in matching_ids if call_id not in claimed_call_ids), None
        )
        turns = {"hook": asker.evidence.hook, "transcript": asker.evidence.transcript}
        open_sources = {
            name for name, turn in turns.items() if self.call_id in self._list_matching_calls(turn)
        }
        self._seen_sources |= open_sources
        return open_sources != self._seen_sources

    def _list_matching_calls(self, turn: Turn) -> list[str]:
        return [tool.call_id for tool in turn.open_tools if tool.signature == self.signature]
