"""Builders for Gemini CLI's records and dialogs."""

import uuid

from support.claude import format_timestamp

MODEL = "gemini-2.5-pro"
TOKENS = {"input": 50_000, "output": 100, "cached": 49_990}


def make_record(kind, content, at=None, **fields):
    identity = {"id": str(uuid.uuid4()), "timestamp": format_timestamp(at)}
    return {**identity, "type": kind, "content": content, **fields}


def make_header(session_id, at=None):
    return {"sessionId": session_id, "startTime": format_timestamp(at), "kind": "main"}


def make_prompt(text="Run the tests", at=None):
    return make_record("user", [{"text": text}], at)


def make_answer(text="Done.", at=None, **fields):
    return make_record("gemini", text, at, model=MODEL, tokens=TOKENS, **fields)


def make_tool_batch(calls, statuses):
    """Return one response with `calls`, each a tool's name and its arguments."""
    tool_calls = [
        {"id": f"call-{index}", "name": name, "args": arguments, "status": status}
        for index, ((name, arguments), status) in enumerate(zip(calls, statuses, strict=True))
    ]
    return make_answer("", id="reply", toolCalls=tool_calls)


def draw_dialog(heading, *content):
    options = "● 1. Allow once", "  2. Allow for this session", "  3. No, suggest changes (esc)"
    inner_lines = (f"│ {line:<56} │" for line in content)
    lines = heading, f"╭{'─' * 58}╮", *inner_lines, f"╰{'─' * 58}╯", *options
    return "\n".join([f"╭{'─' * 70}╮", *(f"│ {line:<68} │" for line in lines), f"╰{'─' * 70}╯"])


def draw_shell_dialog(command):
    return draw_dialog(f"? Shell  {command}", command)


def make_tool_use(command="pytest", at=None, *, status="scheduled"):
    """Return a reply with one shell call. Gemini rewrites that record for each new `status`."""
    call = {"id": "call", "name": "run_shell_command", "args": {"command": command}}
    return make_answer(
        "", at, id="reply", toolCalls=[call | {"status": status, "timestamp": format_timestamp(at)}]
    )
