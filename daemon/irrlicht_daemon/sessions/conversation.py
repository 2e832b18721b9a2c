"""Render the end of a transcript as a readable conversation."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from irrlicht_daemon.agents import reading, session_events
from irrlicht_daemon.agents.base import Agent, Transcript
from irrlicht_daemon.agents.requests import parse_questions
from irrlicht_daemon.agents.session_events import Entry
from irrlicht_daemon.core.text import truncate_text
from irrlicht_ipc.models.sessions import TailEntry
from irrlicht_ipc.protocol import ErrorCode, RpcError
from irrlicht_ipc.reasons import Reason
from irrlicht_ipc.redaction import ARGUMENT_SEPARATOR

TAIL_SIZES_BYTES = (2**19, 2**22, 2**25)
"""The sizes that are tried in turn, since large tool results can leave too few messages."""
MAX_EXCERPT_CHARS = 2000
MAX_MESSAGE_CHARS = 2**18
MAX_TOTAL_CHARS = 2**20

Role = Literal["user", "agent", "tool", "note"]


def read_tail(transcript: Transcript | None, limit: int, *, whole: bool = False) -> list[TailEntry]:
    """Return the last `limit` messages of `transcript`. Raise RpcError if it is unreadable.

    With `whole`, they are complete, for display to the user. Otherwise they are truncated and
    redacted.
    """
    if transcript is None:
        return []
    agent = transcript.agent
    lines: list[TailEntry] = []
    try:
        with transcript.open() as reader:
            if not reader.identify():
                return []
            for size_bytes in TAIL_SIZES_BYTES:
                records, is_whole_file = reader.read_last(size_bytes)
                entries = reading.parse_records(agent, records, Counter(), unredacted=whole)
                lines = build_tail_entries(
                    agent, entries, MAX_MESSAGE_CHARS if whole else MAX_EXCERPT_CHARS
                )
                if is_whole_file or len(lines) >= limit:
                    break
    except OSError as error:
        cause = error.strerror or "not a regular file"
        raise RpcError(ErrorCode.FAILED, f"cannot read {transcript.path}: {cause}") from error
    lines = lines[-limit:]
    while sum(len(line.text) for line in lines) > MAX_TOTAL_CHARS:
        del lines[0]
    return lines


def build_tail_entries(
    agent: Agent, entries: Iterable[Entry], message_chars: int
) -> list[TailEntry]:
    """Return the messages in `entries` without duplicates, each truncated to `message_chars`."""
    lines: list[TailEntry] = []
    queued_prompts: set[str] = set()
    for entry in entries:
        for event, role, full_text in iter_messages(agent, entry):
            limit = MAX_EXCERPT_CHARS if role == "tool" else message_chars
            text = truncate_text(full_text.replace(ARGUMENT_SEPARATOR, " "), limit)
            is_duplicate = False
            if role != "user" and lines:
                # Agents repeat an answer at the end of the turn, or rewrite a record in progress.
                previous = lines[-1]
                is_same_text = previous.role == role and previous.text == text
                is_duplicate = is_same_text and (role == "agent" or previous.at == entry.at)
            if isinstance(event, session_events.UserTextEntered):
                queued_prompts.add(text)
            elif isinstance(event, session_events.Prompted):
                is_duplicate = text in queued_prompts  # it was shown when it was queued
                queued_prompts.discard(text)
            if text and not is_duplicate:
                lines.append(TailEntry(at=entry.at or 0, role=role, text=text))
    return lines


def iter_messages(
    agent: Agent, entry: Entry
) -> Iterator[tuple[session_events.SessionEvent, Role, str]]:
    """Yield `(event, role, text)` for each event in `entry` that is part of the conversation."""
    dialogs = {}
    for event in entry.events:
        if isinstance(event, session_events.ToolStarted) and event.call:
            dialog = _format_dialog(agent, event.call)
            if dialog:
                dialogs[event.call_id] = dialog
    for event in entry.events:
        match event:
            case session_events.Prompted(text) | session_events.UserTextEntered(text):
                yield event, "user", text
            case session_events.AssistantMessage(text) | session_events.TurnEnded(text):
                yield event, "agent", re.sub(r"</?proposed_plan>", "", text)
            case session_events.InputRequested(reason, question, call_id) if (
                reason != Reason.PERMISSION
            ):
                yield event, "agent", dialogs.get(call_id or "", question)
            case session_events.ToolStarted(call_id, summary) if call_id not in dialogs:
                yield event, "tool", summary
            case session_events.Failed(text):
                yield event, "note", text
            case session_events.Interrupted():
                yield event, "note", "Interrupted"
            case session_events.Retrying():
                yield event, "note", "The request failed; retrying"


def _format_dialog(agent: Agent, call: session_events.Call) -> str:
    """Return the plan or the questions of `call` in Markdown, or "" for any other tool."""
    match agent.tools.interactive.get(call.tool), call.arguments:
        case "plan", {"plan": str(plan)}:
            return plan
        case "question", _:
            lines = []
            for question in parse_questions(call.arguments):
                lines += ["", question.text, ""]
                for number, (label, description) in enumerate(question.options, 1):
                    suffix = f": {description}" if description else ""
                    lines.append(f"{number}. **{label}**{suffix}")
            return "\n".join(lines).strip()
    return ""
