"""A ledger over real files, and builders that write one conversation in four agents' formats."""

from dataclasses import astuple

from irrlicht_daemon.agents import reading
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.config import ModelSettings
from irrlicht_daemon.usage import counting
from irrlicht_daemon.usage.prices import ModelCatalog
from irrlicht_daemon.usage.totals import compute_report, compute_session_totals
from support import claude
from support.claude import encode_records, format_timestamp

BASE_TIME = 1_780_000_200
"""The start of a quarter hour in May 2026. Listed prices depend on the date."""


def build_reply(key, at=BASE_TIME, model=claude.MODEL, fields=None, **usage):
    """Return one record of a Claude Code message with the id `key`."""
    usage = {"input_tokens": 0, "output_tokens": 0} | usage
    return claude.make_answer(at=at, message_id=key, model=model, usage=usage, **(fields or {}))


def build_catalog(models=None):
    return ModelCatalog({name: ModelSettings(**entry) for name, entry in (models or {}).items()})


def identify_transcript(agent, path):
    return next(reading.iterate_transcripts(AGENTS[agent], path), None)


class LedgerHarness:
    def __init__(self, directory, ledger):
        self.directory = directory
        self.ledger = ledger

    def write(self, name, records, agent="claude-code", mode="ab"):
        path = self.directory / f"{name}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(encode_records(records))
        return identify_transcript(agent, path)

    def count(self, *transcripts):
        return sum(counting.count_transcripts(self.ledger, transcripts))

    def add(self, *arguments, **options):
        transcript = self.write(*arguments, **options)
        self.count(transcript)
        return transcript

    def get_session_totals(self, session_id, models=None):
        return compute_session_totals(self.ledger, session_id, build_catalog(models))

    def get_tokens(self, session_id):
        return astuple(self.get_session_totals(session_id))[:4]

    def get_total(self, models=None):
        return compute_report(self.ledger, "day", 0, build_catalog(models))[1]

    def get_outputs(self, by, since=0):
        return {
            record.key: record.usage.output
            for record in compute_report(self.ledger, by, since, build_catalog())[0]
        }


class TranscriptBuilder:
    """Build a transcript. Each request has 10 uncached and 90 cached input tokens."""

    def __init__(self, number=1, at=BASE_TIME, parent=None):
        self.at = at
        self.id = self.generate_id(number)
        self.parent = parent
        self.records = list(self.build_header())
        self.output = self.requests = 0

    def generate_id(self, number=0):
        """Advance the time, and return a version 7 UUID for it."""
        self.at += 0.25
        time = f"{int(self.at * 1000):012x}"
        return f"{time[:8]}-{time[8:]}-7000-8000-{number:012x}"

    def add_turn(self, output, ending="answer"):
        """Append a turn with `output` tokens. `ending` is "answer" or "tool"."""
        self.output += output
        self.requests += 1
        self.records += self.build_exchange(self.generate_id(), output, ending == "tool")
        return self

    def fork(self):
        child = type(self)(2, self.at + 60, self)
        child.records += map(child.inherit_record, self.records[len(list(self.build_header())) :])
        return child

    def inherit_record(self, record):
        return record

    @property
    def tokens(self):
        return 10 * self.requests, self.output, 90 * self.requests, 0


class ClaudeCode(TranscriptBuilder):
    agent = "claude-code"

    def build_header(self):
        return ()

    def inherit_record(self, record):
        return record | {"sessionId": self.id, "requestSessionId": self.parent.id}

    def build_exchange(self, key, output, calls_tool):
        common = {"at": self.at, "sessionId": self.id, "cwd": "/code/api"}
        usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1}
        thought = {"type": "thinking", "thinking": "Hm"}
        yield claude.make_prompt("Run the tests", **common)
        yield claude.make_reply(thought, None, message_id=key, usage=usage, **common)
        last = claude.make_tool_use if calls_tool else claude.make_answer
        yield last(message_id=key, usage=usage | {"output_tokens": output}, **common)


class Codex(TranscriptBuilder):
    agent = "codex"

    def build_record(self, kind, /, **payload):
        return {"timestamp": format_timestamp(self.at), "type": kind, "payload": payload}

    def build_header(self):
        origin = {"forked_from_id": self.parent and self.parent.id}
        yield self.build_record("session_meta", id=self.id, cwd="/code/api", **origin)

    def inherit_record(self, record):
        return record | {"timestamp": format_timestamp(self.at)}

    def build_exchange(self, key, output, calls_tool):
        def build_usage(requests, output):
            inputs = {"input_tokens": 100 * requests, "cached_input_tokens": 90 * requests}
            return inputs | {"output_tokens": output}

        inherited = (self.parent.requests, self.parent.output) if self.parent else (0, 0)
        total = build_usage(inherited[0] + self.requests, inherited[1] + self.output)
        info = {"total_token_usage": total, "last_token_usage": build_usage(1, output)}
        yield self.build_record("event_msg", type="task_started", model_context_window=1000)
        yield self.build_record("turn_context", turn_id=key, model="gpt-5")
        yield self.build_record("event_msg", type="user_message", message="Run the tests")
        yield from [self.build_record("event_msg", type="token_count", info=info)] * 2
        if calls_tool:
            call = {"name": "shell", "arguments": '{"cmd": "pytest"}', "call_id": key}
            yield self.build_record("response_item", type="function_call", **call)
        else:
            yield self.build_record("event_msg", type="task_complete", last_agent_message="Done.")


class Pi(TranscriptBuilder):
    agent = "pi"

    def build_header(self):
        origin = {"parentSession": self.parent and self.parent.id, "cwd": "/code/api"}
        yield {"type": "session", "id": self.id, "timestamp": format_timestamp(self.at), **origin}

    def build_exchange(self, key, output, calls_tool):
        entry = {"type": "message", "timestamp": format_timestamp(self.at)}
        call = {"type": "toolCall", "id": key, "name": "bash", "arguments": {"command": "pytest"}}
        message = {
            "role": "assistant",
            "model": "gpt-5",
            "content": [call] if calls_tool else "Done.",
            "usage": {"input": 10, "cacheRead": 90, "output": output},
            "stopReason": "toolUse" if calls_tool else "stop",
        }
        yield entry | {"id": f"u{key}", "message": {"role": "user", "content": "Run the tests"}}
        yield entry | {"id": key, "message": message}


class GeminiCli(TranscriptBuilder):
    agent = "gemini-cli"

    def build_header(self):
        yield {"sessionId": self.id, "startTime": format_timestamp(self.at), "kind": "main"}

    def build_exchange(self, key, output, calls_tool):
        entry = {
            "timestamp": format_timestamp(self.at),
            "type": "gemini",
            "id": key,
            "content": "Done.",
        }
        tokens = {"input": 100, "cached": 90, "output": output - 1, "thoughts": 1}
        billed = entry | {"model": "gemini-2.5-pro", "tokens": tokens}
        call = {"id": key, "name": "shell", "args": {"command": "pytest"}, "status": "executing"}
        yield entry | {"type": "user", "id": f"u{key}", "content": "Run the tests"}
        yield billed
        yield billed | {"toolCalls": [call] if calls_tool else []}
        yield {"$set": {"lastUpdated": format_timestamp(self.at)}}


BUILDER_TYPES = [ClaudeCode, Codex, Pi, GeminiCli]
