"""Builders for Pi's records."""

import uuid

from support.claude import format_timestamp

MODEL = "claude-haiku-4-5"
USAGE = {"input": 10, "output": 100, "cacheRead": 49_990, "cacheWrite": 0}


def make_record(kind, at=None, **fields):
    return {"type": kind, "id": uuid.uuid4().hex[:8], "timestamp": format_timestamp(at), **fields}


def make_header(session_id, cwd, at=None):
    return make_record("session", at, version=3, id=session_id, cwd=cwd)


def make_message(role, at=None, **fields):
    return make_record("message", at, message={"role": role, **fields})


def make_prompt(text="Run the tests", at=None):
    return make_message("user", at, content=[{"type": "text", "text": text}])


def make_reply(content, stop_reason, at=None, **fields):
    fields |= {"model": MODEL, "usage": USAGE, "stopReason": stop_reason}
    return make_message("assistant", at, content=content, **fields)


def make_answer(text="Done.", at=None):
    return make_reply([{"type": "text", "text": text}], "stop", at)


def make_tool_use(command="pytest", at=None):
    call = {"type": "toolCall", "id": "call", "name": "bash", "arguments": {"command": command}}
    return make_reply([call], "toolUse", at)


def make_tool_result(at=None):
    return make_message(
        "toolResult", at, toolCallId="call", content=[{"type": "text", "text": "ok"}]
    )
