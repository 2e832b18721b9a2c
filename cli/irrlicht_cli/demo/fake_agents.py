"""Fakes of Claude Code and Codex that write transcripts and status files in the real formats."""

import json
import re
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from irrlicht_cli.demo.temporary_home import TemporaryHome
from irrlicht_ipc.client import Json
from irrlicht_ipc.paths import write_atomically

TOKENS_PER_REPLY = 900
# After this many replies the context size is reset, so that it never overflows in a long demo.
REPLIES_PER_CONTEXT = 40
CODEX_CONTEXT_WINDOW = 258_400
# Name: (window in minutes, percent used, minutes until the reset).
CODEX_LIMITS = {"primary": (300, 34, 132), "secondary": (10_080, 61, 4_600)}


class Transcript:
    """A Claude Code transcript, of a session or a subagent."""

    def __init__(self, path: Path, model: str, context_tokens: int, **common_fields: Any) -> None:
        self.path = path
        self._model = model
        self._context_tokens = context_tokens
        self._common_fields = common_fields
        self._reply_count = 0
        self._call_id = ""
        path.parent.mkdir(parents=True, exist_ok=True)

    def write_record(self, record_type: str, ago_s: float = 0, **fields: Any) -> None:
        record = {
            "type": record_type,
            "uuid": str(uuid.uuid4()),
            "timestamp": format_timestamp(ago_s),
        }
        with self.path.open("a") as file:
            file.write(json.dumps(record | self._common_fields | fields) + "\n")

    def write_prompt(self, text: str, ago_s: float = 0) -> None:
        self.write_record("user", ago_s, message={"role": "user", "content": text})

    def write_tool_call(self, name: str, **arguments: Any) -> str:
        self._call_id = f"toolu_{uuid.uuid4().hex}"
        block = {"type": "tool_use", "id": self._call_id, "name": name, "input": arguments}
        self._write_reply(block, "tool_use")
        return self._call_id

    def write_tool_result(self, text: str, **fields: Any) -> None:
        block = {"type": "tool_result", "tool_use_id": self._call_id, "content": text}
        self.write_record("user", message={"role": "user", "content": [block]}, **fields)

    def write_answer(self, text: str) -> None:
        self._write_reply({"type": "text", "text": text}, "end_turn")

    def _write_reply(self, block: Json, stop_reason: str) -> None:
        self._reply_count += 1
        growth = self._reply_count % REPLIES_PER_CONTEXT * TOKENS_PER_REPLY
        usage = {
            "input_tokens": 6,
            "cache_read_input_tokens": self._context_tokens + growth,
            "cache_creation_input_tokens": TOKENS_PER_REPLY,
            "output_tokens": 240,
        }
        message = _build_message(self._model, block, stop_reason) | {"usage": usage}
        self.write_record("assistant", message=message)


class FakeClaude(Transcript):
    """A Claude Code session with its own process and status file."""

    def __init__(self, home: TemporaryHome, cwd: Path, model: str, context_tokens: int) -> None:
        session_id = str(uuid.uuid4())
        profile = home.path / ".claude"
        project_directory = profile / "projects" / re.sub(r"[^A-Za-z0-9]", "-", str(cwd))
        self._identity = {"sessionId": session_id, "cwd": str(cwd), "entrypoint": "cli"}
        super().__init__(
            project_directory / f"{session_id}.jsonl", model, context_tokens, **self._identity
        )
        self._pid = home.start_agent("claude", cwd)
        self._started_ms = _get_time_ms()
        self._status_file = profile / "sessions" / f"{self._pid}.json"
        self._status_file.parent.mkdir(exist_ok=True)

    def write_status(self, status: str, waiting_for: str | None = None) -> None:
        content = self._identity | {
            "pid": self._pid,
            "kind": "interactive",
            "startedAt": self._started_ms,
            "status": status,
            "waitingFor": waiting_for,
            "statusUpdatedAt": _get_time_ms(),
        }
        write_atomically(self._status_file, json.dumps(content).encode())

    def start_session(self, title: str, prompt: str, minutes_ago: float) -> None:
        self.write_prompt(prompt, minutes_ago * 60)
        self.write_record("ai-title", aiTitle=title)

    def write_prompt(self, text: str, ago_s: float = 0) -> None:
        super().write_prompt(text, ago_s)
        self.write_status("busy")

    def write_answer(self, text: str) -> None:
        super().write_answer(text)
        self.write_status("idle")

    def write_api_error(self, text: str) -> None:
        message = _build_message("<synthetic>", {"type": "text", "text": text}, "stop_sequence")
        self.write_record("assistant", message=message, isApiErrorMessage=True)
        self.write_status("idle")

    def start_subagent(self, task: str, model: str) -> Transcript:
        """Start a subagent for `task`, and return its transcript."""
        call_id = self.write_tool_call("Agent", description=task, prompt=task)
        agent_id = uuid.uuid4().hex[:17]
        path = self.path.with_suffix("") / "subagents" / f"agent-{agent_id}.jsonl"
        subagent = Transcript(
            path, model, 21_000, **self._identity, agentId=agent_id, isSidechain=True
        )
        metadata = {"agentType": "general-purpose", "description": task, "toolUseId": call_id}
        path.with_suffix(".meta.json").write_text(json.dumps(metadata))
        subagent.write_prompt(task)
        return subagent


def format_timestamp(ago_s: float) -> str:
    """Return the time `ago_s` seconds ago in ISO 8601."""
    timestamp = datetime.fromtimestamp(time.time() - ago_s, UTC)
    return timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _build_message(model: str, block: Json, stop_reason: str) -> Json:
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "role": "assistant",
        "model": model,
        "content": [block],
        "stop_reason": stop_reason,
    }


def _get_time_ms() -> int:
    return int(time.time() * 1000)


class FakeCodex:
    """A Codex session with its own process."""

    def __init__(self, home: TemporaryHome, cwd: Path, model: str, context_tokens: int) -> None:
        self._id = str(uuid.uuid4())
        self._cwd = str(cwd)
        self._model = model
        self._context_tokens = context_tokens
        self._reply_count = 0
        self._call_id = ""
        self._limits = {
            name: {
                "window_minutes": window_min,
                "used_percent": used_pct,
                "resets_at": time.time() + 60 * reset_in_min,
            }
            for name, (window_min, used_pct, reset_in_min) in CODEX_LIMITS.items()
        }
        self._profile = home.path / ".codex"
        name = time.strftime(f"%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S-{self._id}.jsonl")
        self._path = self._profile / "sessions" / name
        self._path.parent.mkdir(parents=True)
        # Codex holds its rollout open, which identifies its process.
        with self._path.open("ab") as rollout:
            home.start_agent("codex", cwd, stdout=rollout.fileno())

    def start_session(self, title: str, prompt: str, minutes_ago: float) -> None:
        index_entry = {"id": self._id, "thread_name": title}
        (self._profile / "session_index.jsonl").write_text(json.dumps(index_entry) + "\n")
        header = {"id": self._id, "cwd": self._cwd, "originator": "codex-tui"}
        self._write_record("session_meta", minutes_ago * 60, **header)
        self.write_prompt(prompt)

    def write_prompt(self, text: str) -> None:
        self._write_record(
            "turn_context", turn_id=str(uuid.uuid4()), cwd=self._cwd, model=self._model
        )
        self._write_record("event_msg", type="user_message", message=text)

    def write_tool_call(self, name: str, **arguments: Any) -> None:
        self._call_id = f"call_{uuid.uuid4().hex}"
        call = {"name": name, "arguments": json.dumps(arguments), "call_id": self._call_id}
        self._write_reply(type="function_call", **call)

    def write_tool_result(self, text: str) -> None:
        result = {"call_id": self._call_id, "output": text}
        self._write_record("response_item", 0, type="function_call_output", **result)

    def write_answer(self, text: str) -> None:
        content = [{"type": "output_text", "text": text}]
        self._write_reply(
            type="message", id=f"msg_{uuid.uuid4().hex}", role="assistant", content=content
        )
        self._write_record("event_msg", type="task_complete", last_agent_message=text)

    def _write_reply(self, **item: Any) -> None:
        self._write_record("response_item", **item)
        self._reply_count += 1
        cached = self._context_tokens + self._reply_count % REPLIES_PER_CONTEXT * TOKENS_PER_REPLY
        tokens = {"input_tokens": cached + TOKENS_PER_REPLY, "cached_input_tokens": cached}
        info = {
            "last_token_usage": tokens | {"output_tokens": 240},
            "model_context_window": CODEX_CONTEXT_WINDOW,
        }
        self._write_record("event_msg", type="token_count", info=info, rate_limits=self._limits)

    def _write_record(self, record_type: str, ago_s: float = 0, /, **payload: Any) -> None:
        record = {"timestamp": format_timestamp(ago_s), "type": record_type, "payload": payload}
        with self._path.open("a") as file:
            file.write(json.dumps(record) + "\n")
