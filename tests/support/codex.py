"""Builders for Codex's records."""

import json

from support.claude import format_timestamp

MODEL = "gpt-5.1-codex"
WINDOW = 258_400


def make_record(kind, at, /, **payload):
    return {"timestamp": format_timestamp(at), "type": kind, "payload": payload}


def make_event(kind, at=None, **fields):
    return make_record("event_msg", at, type=kind, **fields)


def make_header(session_id, cwd, at=None, *, parent=None, originator="codex-tui", **fields):
    source = {"subagent": {"thread_spawn": {"parent_thread_id": parent}}} if parent else "cli"
    meta = {"id": session_id, "cwd": cwd, "originator": originator, "source": source}
    return make_record("session_meta", at, **(meta | fields))


def make_prompt(text="Run the tests", at=None):
    """Return the three records with which the prompt `text` starts a turn."""
    item = {"type": "UserMessage", "content": [{"type": "text", "text": text}]}
    return [
        make_event("task_started", at, model_context_window=WINDOW),
        make_record("turn_context", at, model=MODEL),
        make_event("item_completed", at, item=item),
    ]


def make_tool_use(command="pytest", at=None, *, call_id="call"):
    call = {"name": "exec_command", "arguments": json.dumps({"cmd": command}), "call_id": call_id}
    return make_record("response_item", at, type="function_call", **call)


def make_tool_result(at=None, *, call_id="call"):
    return make_record(
        "response_item", at, type="function_call_output", call_id=call_id, output="ok"
    )


def make_answer(text="Done.", at=None):
    """Return the two records that end a turn with `text`."""
    content = [{"type": "output_text", "text": text}]
    return [
        make_record("response_item", at, type="message", role="assistant", content=content),
        make_event("task_complete", at, last_agent_message=text),
    ]


def make_token_count(context, at=None):
    """Return a `token_count` event whose total is `context`."""
    usage = {"input_tokens": context - 50, "output_tokens": 50, "total_tokens": context}
    return make_event(
        "token_count", at, info={"total_token_usage": usage, "last_token_usage": usage}
    )


def make_quota(used_pct, resets_at, at=None, *, minutes=300, limit_id="codex"):
    limit = {"used_percent": used_pct, "window_minutes": minutes, "resets_at": resets_at}
    return make_event(
        "token_count", at, info=None, rate_limits={"limit_id": limit_id, "primary": limit}
    )
