"""Builders for Claude Code's records, and a fake session that appends them to a transcript."""

import json
import re
import time
import uuid
from datetime import UTC, datetime

MODEL = "claude-haiku-4-5-20251001"
USAGE = {"input_tokens": 10, "cache_read_input_tokens": 49_990, "output_tokens": 100}


def format_timestamp(at=None):
    """Return `at`, by default the current time, as an ISO 8601 timestamp in UTC."""
    timestamp = datetime.fromtimestamp(time.time() if at is None else at, UTC)
    return timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def encode_records(records):
    """Return `records` as JSON Lines."""
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def make_record(kind, at=None, **fields):
    return {"type": kind, "uuid": str(uuid.uuid4()), "timestamp": format_timestamp(at), **fields}


def make_prompt(text="Run the tests", at=None, **fields):
    return make_record("user", at, message={"role": "user", "content": text}, **fields)


def make_reply(block, stop_reason, at=None, *, model=MODEL, usage=USAGE, message_id=None, **fields):
    """Return an assistant record with the one content block `block`."""
    message = {
        "id": message_id or f"msg_{uuid.uuid4().hex}",
        "role": "assistant",
        "model": model,
        "content": [block],
        "stop_reason": stop_reason,
        "usage": usage,
    }
    return make_record("assistant", at, message=message, **fields)


def make_answer(text="Done.", at=None, **options):
    """Return an assistant record that ends the turn with `text`."""
    return make_reply({"type": "text", "text": text}, "end_turn", at, **options)


def make_tool_use(name="Bash", arguments=None, at=None, *, call_id="call", **options):
    arguments = arguments or {"command": "pytest"}
    block = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
    return make_reply(block, "tool_use", at, **options)


def make_tool_result(content="ok", at=None, *, call_id="call", **fields):
    return make_prompt(
        [{"type": "tool_result", "tool_use_id": call_id, "content": content}], at, **fields
    )


def make_hook_decision(behavior, at=None, *, call_id="call"):
    attachment = {
        "type": "hook_permission_decision",
        "decision": behavior,
        "toolUseID": call_id,
        "hookEvent": "PermissionRequest",
    }
    return make_record("attachment", at, attachment=attachment)


def make_title(text):
    return {"type": "ai-title", "aiTitle": text}


def make_expected_usage(reply_count):
    """Return the usage totals of `reply_count` replies with the default `USAGE`."""
    return {
        "input": 10 * reply_count,
        "output": 100 * reply_count,
        "cache_read": 49_990 * reply_count,
        "cache_write": 0,
    }


class ClaudeSession:
    """A fake session: a transcript and, if `process` is true, a process named `claude`."""

    def __init__(self, sandbox, project="api", *, process=True, profile=".claude"):
        self.sandbox = sandbox
        self.id = str(uuid.uuid4())
        self.cwd = sandbox.root / project
        self.cwd.mkdir(parents=True, exist_ok=True)
        self.profile = sandbox.home / profile
        project_directory = re.sub(r"[^A-Za-z0-9]", "-", str(self.cwd))
        self.path = self.profile / "projects" / project_directory / f"{self.id}.jsonl"
        self.process = sandbox.start_agent(["claude"], self.cwd) if process else None

    def encode(self, *records):
        return encode_records(
            {"cwd": str(self.cwd), "sessionId": self.id, **record} for record in records
        )

    def write(self, *records):
        self.append(self.encode(*records))
        return self

    def append(self, data):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as transcript:
            transcript.write(data)

    def report(self, status, waiting_for=None, **fields):
        """Write the status file."""
        now_ms = int(time.time() * 1000)
        content = {
            "pid": self.process.pid,
            "sessionId": self.id,
            "cwd": str(self.cwd),
            "status": status,
            "waitingFor": waiting_for,
            "startedAt": now_ms,
            "statusUpdatedAt": now_ms,
            **fields,
        }
        file = self.profile / "sessions" / f"{self.process.pid}.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(content))

    def run_shell_command(self, command):
        """Run `command` in the fake agent's shell."""
        self.process.stdin.write(command.encode() + b"\n")

    def exit(self):
        self.process.kill()
        self.process.wait()

    def expect(self, **fields):
        """Wait until the daemon's view of the session has `fields`."""
        return self.sandbox.expect(self.id, **fields)
