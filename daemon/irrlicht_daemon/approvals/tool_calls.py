"""The tool calls at the end of a transcript, with the decision that the agent recorded for each."""

from dataclasses import dataclass

from irrlicht_daemon.agents import session_events
from irrlicht_daemon.agents.base import Transcript
from irrlicht_daemon.agents.reading import TAIL_STEPS_BYTES


@dataclass
class ToolCall:
    call_id: str
    call: session_events.Call | None
    ended_at: float | None = None
    """0 if the record has no timestamp."""
    is_allowed: bool | None = None
    """None until a decision is recorded."""
    decided_at: float = 0

    @property
    def is_pending(self) -> bool:
        """Whether it may wait for a decision, as far as the transcript says."""
        return self.ended_at is None and self.is_allowed is None


def read_tool_calls(transcript: Transcript) -> list[ToolCall]:
    """Return the recent calls in order, unredacted. Raises OSError."""
    with transcript.open() as reader:
        for tail_bytes in TAIL_STEPS_BYTES:
            records, is_all = reader.read_last(tail_bytes)
            calls, has_reply = _parse_records(transcript, records)
            if is_all or (calls and has_reply):
                break
    return calls


def _parse_records(transcript: Transcript, records: list[bytes]) -> tuple[list[ToolCall], bool]:
    """Return the calls in `records`, and whether the records include a reply of the model."""
    calls: dict[str, ToolCall] = {}
    has_reply = False
    for record in records:
        entry = transcript.agent.parse_record(record) or session_events.Entry(None, ())
        timestamp = entry.at or 0
        for event in entry.events:
            match event:
                case session_events.Replied():
                    has_reply = True
                case session_events.ToolStarted(call_id) if _is_new_call(calls.get(call_id), event):
                    calls.pop(call_id, None)
                    calls[call_id] = ToolCall(call_id, event.call)
                case session_events.ToolEnded(call_id) if call_id in calls:
                    calls[call_id].ended_at = timestamp
                case session_events.Prompted() | session_events.Interrupted():
                    for call in calls.values():
                        if call.ended_at is None:
                            call.ended_at = timestamp
        permission_log = transcript.agent.permission_log
        decisions = permission_log.read_decisions(record) if permission_log else {}
        for call_id, is_allowed in decisions.items():
            if call_id in calls:
                calls[call_id].is_allowed = is_allowed
                calls[call_id].decided_at = timestamp
    return list(calls.values()), has_reply


def _is_new_call(previous: ToolCall | None, start: session_events.ToolStarted) -> bool:
    """An open call can be recorded twice, and some providers reuse the id of an ended call."""
    if previous is None or previous.ended_at is not None:
        return True
    return previous.is_pending and previous.call != start.call
