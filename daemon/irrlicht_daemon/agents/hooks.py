"""Parses hook payloads. Codex and Gemini CLI use Claude Code's format, so one parser suffices."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from irrlicht_daemon.agents import session_events
from irrlicht_daemon.agents.base import Agent, is_safe_id, redact_event
from irrlicht_daemon.agents.decoding import BoundedFloat, Count
from irrlicht_daemon.agents.hook_settings import COMMON_DIALECT, HookDialect
from irrlicht_daemon.agents.session_events import HookFired, Identity, SessionEvent
from irrlicht_daemon.agents.tools import build_permission_request
from irrlicht_ipc.hook import STATUS_LINE_EVENT
from irrlicht_ipc.reasons import Reason


class _Model(Struct):
    id: str


class _CurrentUsage(Struct):
    input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None


class _Window(Struct):
    context_window_size: Count | None = None
    used_percentage: BoundedFloat | None = None
    current_usage: _CurrentUsage | None = None


class _Limit(Struct):
    used_percentage: BoundedFloat | None = None
    resets_at: BoundedFloat | None = None


class _Limits(Struct):
    five_hour: _Limit | None = None
    seven_day: _Limit | None = None


class _Task(Struct):
    id: str = ""
    type: str = ""


class _Payload(Struct):
    session_id: str
    event: str = field(name="hook_event_name")
    cwd: str | None = None
    model: str | _Model | None = None
    context_window: _Window | None = None
    rate_limits: _Limits | None = None
    agent_id: str | None = None
    agent_type: str | None = None
    source: Any = None
    reason: Any = None
    trigger: Any = None
    error: Any = None
    prompt: str | None = None
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str | None = None
    notification_type: str | None = None
    message: str | None = None
    details: Any = None
    last_assistant_message: str | None = None
    prompt_response: str | None = None
    background_tasks: list[_Task] | None = None


def get_dialect(agent: Agent) -> HookDialect:
    """Return the dialect of `agent`. A user's own script can send hooks for any agent."""
    return agent.hooks.dialect if agent.hooks else COMMON_DIALECT


def parse_hook(agent: Agent, raw_payload: dict[str, Any], at: float) -> list[HookFired]:
    """Parse `raw_payload` into an event for the session, and one for its subagent if it has one.

    Raise ValueError if the payload is invalid. Its `transcript_path` is never opened: transcripts
    are located by session id, under the agent's own directories.
    """
    payload = msgspec.convert(raw_payload, _Payload)
    dialect = get_dialect(agent)
    payload.event = dialect.event_aliases.get(payload.event, payload.event)
    subagent_id = dialect.get_subagent_id(payload.agent_id) if payload.agent_id else None
    if not is_safe_id(payload.session_id) or (subagent_id and not is_safe_id(subagent_id)):
        raise ValueError("session_id and agent_id may contain only letters, digits and _ . -")
    turn_events = tuple(map(redact_event, _parse_turn_events(agent, payload)))
    events = (*_parse_metadata(payload), *turn_events)
    fired = HookFired(Identity(agent.name, payload.session_id), at, events, _get_kind(payload))
    if subagent_id is None:
        if not turn_events and fired.kind == "news":
            return [replace(fired, kind="figures")]
        return [fired]
    if payload.agent_type == "":
        return []  # an internal task of the agent, such as writing a summary
    if payload.event == "SubagentStop":
        return [replace(fired, facts=(session_events.SubagentEnded(subagent_id),))]
    started = (
        (session_events.SubagentStarted(subagent_id),) if payload.event == "SubagentStart" else ()
    )
    identity = Identity(agent.name, subagent_id, payload.session_id)
    return [replace(fired, facts=started), replace(fired, identity=identity)]


def _get_kind(payload: _Payload) -> Literal["news", "reminder", "figures", "exit", "clear"]:
    if payload.event == "SessionEnd":
        return "clear" if payload.reason == "clear" else "exit"
    if payload.event == "Notification" and _parse_notification(payload):
        return "reminder"
    return "figures" if payload.event == STATUS_LINE_EVENT else "news"


def _parse_metadata(payload: _Payload) -> Iterator[SessionEvent]:
    if payload.cwd:
        yield session_events.DirectoryChanged(payload.cwd)
    model_name = payload.model.id if isinstance(payload.model, _Model) else payload.model
    model = model_name.removesuffix("[1m]") if model_name else None  # transcripts omit the suffix
    if model:
        yield session_events.ModelChosen(model)
    window = payload.context_window or _Window()
    if window.context_window_size:
        yield session_events.WindowReported(window.context_window_size, model)
    if window.used_percentage is not None:
        tokens = sum(filter(None, msgspec.structs.astuple(window.current_usage or _CurrentUsage())))
        yield session_events.ContextPercentReported(window.used_percentage, tokens or None, model)
    limits = payload.rate_limits or _Limits()
    match limits.five_hour:
        case _Limit(float(used_pct), float(resets_at)):
            yield session_events.QuotaReported("five_hour", used_pct, resets_at)
    match limits.seven_day:
        case _Limit(float(used_pct), float(resets_at)):
            yield session_events.QuotaReported("weekly", used_pct, resets_at)


def _parse_turn_events(agent: Agent, payload: _Payload) -> Iterator[SessionEvent]:
    dialect = get_dialect(agent)
    call_id = payload.tool_use_id or payload.tool_name
    match payload.event:
        case "SessionStart" if payload.source != "compact":
            is_ready = payload.source == "clear" or dialect.is_ready_at_start
            yield session_events.Launched(may_have_prompt=not is_ready)
        case "UserPromptSubmit" | "SubagentStart":
            yield from dialect.parse_prompt(payload.prompt or "")
        case "PreToolUse":
            yield from agent.tools.parse_call(payload.tool_name, payload.tool_input, call_id)
        case "PostToolUse" | "PostToolUseFailure":
            yield session_events.ToolEnded(call_id)
        case "PermissionRequest":
            yield agent.tools.parse_question(payload.tool_name, payload.tool_input)
        case "Notification":
            input_request = _parse_notification(payload)
            if input_request:
                yield input_request
        case "PreCompact":
            yield session_events.CompactionStarted()
        case "PostCompact":
            yield session_events.CompactionEnded(turn_continues=payload.trigger != "manual")
        case "Stop":
            for task in payload.background_tasks or ():
                if task.type == "subagent":
                    yield session_events.SubagentStarted(dialect.get_subagent_id(task.id))
            yield session_events.TurnEnded(
                payload.last_assistant_message or payload.prompt_response or ""
            )
        case "StopFailure":
            yield session_events.Failed(payload.last_assistant_message or str(payload.error or ""))
        case "Interrupt":
            yield session_events.Interrupted()


def _parse_notification(payload: _Payload) -> session_events.InputRequested | None:
    message = payload.message or ""
    match payload.notification_type, payload.details:
        case "ToolPermission", {"type": "ask_user"}:
            return session_events.InputRequested(Reason.QUESTION, message)
        case "ToolPermission", {"command": str()}:
            return build_permission_request("Shell", payload.details)
        case "permission_prompt" | "ToolPermission", _:
            return session_events.InputRequested(Reason.PERMISSION, message)
        case "elicitation_dialog" | "agent_needs_input", _:
            return session_events.InputRequested(Reason.QUESTION, message)
        case None, _ if "permission" in message:  # older versions send no type
            return session_events.InputRequested(Reason.PERMISSION, message)
    return None
