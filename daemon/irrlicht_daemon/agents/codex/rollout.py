"""Parses the records of a rollout, which is Codex's transcript, into session events."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from irrlicht_daemon.agents import base, session_events
from irrlicht_daemon.agents.codex import spending
from irrlicht_daemon.agents.decoding import Count, Decoder, to_epoch_seconds
from irrlicht_daemon.agents.session_events import Entry, Identity, SessionEvent
from irrlicht_daemon.agents.tools import PLAN_QUESTION
from irrlicht_ipc.reasons import Reason

_WORKTREE = re.compile(r".*/worktrees/[0-9a-f]{4,}/([^/]+)")
_UNMARKED_VERSION = re.compile(r"0\.[1-9]\d\.")
"""Before 0.100, a rollout had neither `task_started` nor `task_complete`."""
_LATE_CREATION_THRESHOLD_S = 2
_ANSWERS_PREFIX = rb'"{\"answers\"'
_KNOWN_TYPES = base.make_word_set("""
    dynamic_tools_updated event_msg inter_agent_communication inter_agent_communication_metadata
    realtime_item response_item retained_context security_risk_score token_usage_record
    turn_context world_state
""")
_BASELINE_TOKENS = 12_000
"""Codex's estimate for its instructions and tools. Its context percentage excludes them."""
_SCRIPT_COMMAND_CALL = re.compile(r"""exec_command\(\s*\{[^{}]{0,400}?\bcmd["']?\s*:\s*(["'`])""")
_STRING_REST = {quote: re.compile(rf"(?s)(?:[^{quote}\\]|\\.)*+") for quote in "\"'`"}
_MAX_COMMANDS = 8
_DAY_MINUTES = 24 * 60

CallParser = Callable[[str, object, str], Iterator[SessionEvent]]
"""Converts a call's tool name, arguments and id to events."""


class _Limit(Struct):
    used_percent: float
    window_minutes: Count | None = None
    resets_at: float | str | None = None


class _Limits(Struct):
    limit_id: str | None = None
    primary: _Limit | None = None
    secondary: _Limit | None = None


class _Text(Struct):
    text: str = ""


class _Answer(Struct):
    answers: list[str]


class _Answers(Struct):
    answers: dict[str, _Answer]


class _Item(Struct):
    type: str
    content: list[_Text] | str | None = None


class _Settings(Struct):
    model: str | None = None
    approval_policy: Any = None
    approvals_reviewer: str | None = None


class _Payload(Struct):
    type: str = ""
    id: str | None = None
    cwd: str | None = None
    model: str | None = None
    info: spending.Info | None = None
    session_id: str | None = None
    approval_policy: Any = None
    approvals_reviewer: str | None = None
    thread_settings: _Settings | None = None
    thread_name: str | None = None
    reason: Any = None
    phase: str | None = None
    cli_version: str | None = None
    timestamp: Any = None
    parent_thread_id: str | None = None
    source: Any = None
    originator: str = ""
    agent_nickname: str | None = None
    role: str = ""
    content: list[_Text] | str | None = None
    message: Any = None
    item: _Item | None = None
    name: str = ""
    arguments: Any = None
    input: Any = None
    call_id: str | None = None
    output: msgspec.Raw = msgspec.Raw()
    last_agent_message: str | None = None
    error: Any = None
    model_context_window: Count | None = None
    rate_limits: _Limits | None = None


class _Record(Struct):
    type: str
    payload: _Payload
    timestamp: datetime | None = None


_decode_record = Decoder(_Record)


def identify(agent: str, first_record: bytes) -> Identity | None:
    """Identify a session by its header.

    After a rewind, it continues in a file with another name.
    """
    match _decode_record(first_record):
        case _Record("session_meta", _Payload(id=str(session_id)) as meta):
            match meta.source:
                case {"subagent": _} | {"internal": _} if meta.parent_thread_id:  # a review
                    return Identity(agent, session_id, meta.parent_thread_id)
                case {"subagent": {"thread_spawn": {"parent_thread_id": str(parent_id)}}}:
                    return Identity(agent, session_id, parent_id)
                case {"subagent": _} | {"internal": _} if meta.session_id != session_id:
                    return Identity(agent, session_id, meta.session_id)
            return Identity(agent, session_id)
    return None


def parse_record(record: bytes, parse_call: CallParser) -> Entry | None:
    """Parse `record`, using `parse_call` for tool calls.

    Return None if it is corrupt or unknown.
    """
    decoded = _decode_record(record)
    if not decoded:
        return None
    events = tuple(_parse_events(decoded.type, decoded.payload, parse_call))
    at = to_epoch_seconds(decoded.timestamp)
    opened_at = _parse_opened_at(decoded.payload) if decoded.type == "session_meta" else None
    if at and opened_at:
        # The header is written at the first prompt, but the thread opened when its client started.
        if at - opened_at > _LATE_CREATION_THRESHOLD_S:
            events = (*events, session_events.TranscriptCreatedLate())
        return Entry(min(at, opened_at), events)
    return Entry(at, events) if events or decoded.type in _KNOWN_TYPES else None


def _parse_events(
    record_type: str, payload: _Payload, parse_call: CallParser
) -> Iterator[SessionEvent]:
    match record_type, payload.type:
        case "session_meta" | "turn_context", _:
            yield from _parse_metadata(payload)
        case "compacted", _:
            yield session_events.ContextUsed(None)
        case "event_msg", _:
            yield from _parse_event_message(payload)
        case _, "function_call" | "custom_tool_call" | "local_shell_call":
            arguments = _parse_arguments(payload)
            yield from parse_call(payload.name or "shell", arguments, payload.call_id or "")
        case _, "function_call_output" | "custom_tool_call_output":
            yield session_events.ToolEnded(payload.call_id or "")
            yield from _parse_answers(payload.output)
        case _, "message" if payload.role == "assistant":
            text = _join_text(payload.content)
            yield session_events.Replied(payload.id or str(hash(text)))
            yield session_events.AssistantMessage(text, may_be_last=payload.phase != "commentary")
            if "<proposed_plan>" in text:
                yield session_events.InputRequested(Reason.PLAN, PLAN_QUESTION)


def _parse_answers(output: msgspec.Raw) -> Iterator[SessionEvent]:
    """Yield the user's answers, which are JSON inside a string. Other output is not decoded."""
    if bytes(memoryview(output)[: len(_ANSWERS_PREFIX)]) == _ANSWERS_PREFIX:
        with suppress(ValueError):
            text = msgspec.json.decode(output, type=str)
            by_question = msgspec.json.decode(text, type=_Answers).answers.values()
            yield session_events.UserTextEntered(
                "\n".join(", ".join(answer.answers) for answer in by_question)
            )


def _parse_opened_at(meta: _Payload) -> float | None:
    with suppress(ValueError, TypeError):
        return to_epoch_seconds(datetime.fromisoformat(meta.timestamp))
    return None


def _parse_metadata(payload: _Payload) -> Iterator[SessionEvent]:
    if payload.cwd:
        yield session_events.DirectoryChanged(payload.cwd)
        worktree = _WORKTREE.match(payload.cwd)
        if worktree:
            yield session_events.InWorktree(worktree[1])
    if payload.model:
        yield session_events.ModelChosen(payload.model)
    if _UNMARKED_VERSION.match(payload.cli_version or ""):
        yield session_events.TurnEndMarkersDetected(False)
    if payload.approvals_reviewer:
        yield _parse_reviewer(payload)
    if payload.source in ({"subagent": {"other": "guardian"}}, {"internal": "guardian"}):
        yield session_events.TitleChanged("Auto-review")
    if payload.agent_nickname:
        yield session_events.TitleChanged(payload.agent_nickname)
    if payload.originator and payload.originator not in ("codex-tui", "codex_cli_rs"):
        yield session_events.Headless()


def _parse_reviewer(settings: _Payload | _Settings) -> session_events.ReviewerChosen:
    is_automatic = settings.approvals_reviewer in ("auto_review", "guardian_subagent")
    return session_events.ReviewerChosen(
        not is_automatic or settings.approval_policy == "untrusted"
    )


def _parse_event_message(payload: _Payload) -> Iterator[SessionEvent]:
    window = payload.model_context_window
    if not window and payload.info:
        window = payload.info.model_context_window
    if window:
        yield session_events.WindowReported(window, baseline=_BASELINE_TOKENS)
    match payload:
        case _Payload("task_started" | "turn_started"):
            yield session_events.TurnEndMarkersDetected(
                True
            )  # a newer version may resume an old rollout
            yield session_events.Prompted("")
        case _Payload("user_message", message=str(text)):
            yield session_events.Prompted(text)
        case _Payload("item_completed", item=_Item("UserMessage", content)):
            yield session_events.Prompted(_join_text(content))
        case _Payload("token_count", info=info, rate_limits=limits):
            if info and info.last_token_usage:
                last = info.last_token_usage
                yield session_events.ContextUsed(last.total_tokens or last.input_tokens)
            if limits and limits.limit_id in (None, "codex"):  # others are for single models
                yield from filter(None, map(_parse_quota, (limits.primary, limits.secondary)))
        case _Payload("thread_settings_applied", thread_settings=_Settings() as settings):
            if settings.model:
                yield session_events.ModelChosen(settings.model)
            yield _parse_reviewer(settings)
        case _Payload("thread_name_updated", thread_name=str(title)):
            yield session_events.TitleChanged(title)
        case _Payload("thread_rolled_back"):
            yield session_events.Launched(
                may_have_prompt=False
            )  # any pending question is discarded
        case _Payload("stream_error"):
            yield session_events.Retrying()
        case _Payload("task_complete" | "turn_complete", error={"message": str(text)}) | _Payload(
            "error", message=str(text)
        ):
            yield session_events.Failed(text)
        case _Payload("task_complete" | "turn_complete"):
            yield session_events.TurnEnded(payload.last_agent_message or "")
        case _Payload("turn_aborted") if payload.reason != "replaced":  # replaced by the next turn
            yield session_events.Interrupted()


def _parse_quota(limit: _Limit | None) -> session_events.QuotaReported | None:
    match limit:
        case _Limit(used_pct, int(minutes), float(resets_at)) if minutes <= 8 * _DAY_MINUTES:
            is_weekly = minutes > _DAY_MINUTES
            return session_events.QuotaReported(
                "weekly" if is_weekly else "five_hour", used_pct, resets_at
            )
    return None


def _parse_arguments(call: _Payload) -> object:
    with suppress(ValueError, TypeError, RecursionError):
        return msgspec.json.decode(call.arguments)
    return {"command": _extract_commands(call.input) if call.name == "exec" else call.input}


def _extract_commands(script: object) -> object:
    """Return the shell commands in `script`, because a permission prompt shows only those.

    Newer models call their tools from JavaScript.
    """
    if not isinstance(script, str):
        return script
    commands = []
    for call in islice(_SCRIPT_COMMAND_CALL.finditer(script), _MAX_COMMANDS):
        literal = _STRING_REST[call[1]].match(script, call.end())
        if literal:
            commands.append(re.sub(r"(?s)\\(.)", _unescape, literal[0]))
    return "; ".join(commands) or script


def _unescape(escape: re.Match[str]) -> str:
    return {"n": "\n", "t": "\t"}.get(escape[1], escape[1])


def _join_text(content: list[_Text] | str | None) -> str:
    return "\n".join(part.text for part in content) if isinstance(content, list) else content or ""
