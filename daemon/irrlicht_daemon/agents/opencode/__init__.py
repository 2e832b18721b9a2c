"""OpenCode: all sessions in `opencode.db`. Version 2 runs them in a service of its own."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from irrlicht_daemon.agents import base, session_events
from irrlicht_daemon.agents.base import Agent, Spend
from irrlicht_daemon.agents.capabilities import (
    EnvironmentMarker,
    HostProcess,
    Server,
    ServerListener,
)
from irrlicht_daemon.agents.decoding import BoundedFloat, Count, Decoder, EpochMillis
from irrlicht_daemon.agents.opencode.store import Store
from irrlicht_daemon.agents.requests import RequestsCallback
from irrlicht_daemon.agents.session_events import Entry, Intent, SessionEvent
from irrlicht_daemon.agents.tools import ToolKind, Tools
lazy from irrlicht_daemon.agents.opencode import service

_NOT_SESSIONS = base.make_word_set("""
    agent api auth completion db debug export github import mcp models pair plugin reload serve
    service session stats uninstall upgrade web --help -h --version -v
""")
_PROGRAMS = ("opencode", "opencode.exe", ".opencode")


class _Cache(Struct):
    read: Count = 0
    write: Count = 0


class _Tokens(Struct):
    input: Count = 0
    output: Count = 0
    reasoning: Count = 0
    cache: _Cache = field(default_factory=_Cache)

    @property
    def billed(self) -> tuple[int, int, int, int]:
        return self.input, self.output + self.reasoning, self.cache.read, self.cache.write


class _ToolState(Struct):
    status: str = ""
    input: Any = None
    metadata: Any = None
    error: Any = None


class _Part(Struct):
    """Version 2 uses `id` and `name`. Version 1 uses `callID` and `tool`."""

    type: str = ""
    text: str = ""
    synthetic: bool = False
    id: str = ""
    call_id: str = field(default="", name="callID")
    name: str = ""
    tool: str = ""
    state: _ToolState | None = None


class _Times(Struct):
    created: EpochMillis = 0
    completed: EpochMillis | None = None


class _Data(Struct):
    time: _Times = field(default_factory=_Times)
    text: str = ""
    content: list[_Part] = []
    model: Any = None
    model_id: str = field(default="", name="modelID")
    tokens: _Tokens | None = None
    cost: BoundedFloat = 0
    finish: str | None = None
    error: Any = None
    retry: Any = None
    outcome: str = ""
    directory: str = ""
    title: str | None = None

    @property
    def model_name(self) -> str:
        return str(self.model.get("id", "")) if isinstance(self.model, dict) else self.model_id


class _Record(Struct):
    """A record in the format that `store.py` builds."""

    type: str
    id: str
    session: str
    at: EpochMillis
    data: _Data
    is_copied: bool = False
    parts: list[_Part] | None = None


_decode_record = Decoder(_Record)


class _Server(Server):
    process_names = _PROGRAMS

    def get_address(self, home: Path) -> Path:
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        return Path(state, "opencode/service.json")

    async def watch_status(self, address: Path, listener: ServerListener) -> None:
        await service.watch_status(address, listener)

    async def watch_requests(
        self, address: Path, session_id: str, on_requests: RequestsCallback
    ) -> None:
        await service.watch_requests(address, session_id, _TOOLS.build_request, on_requests)

    async def send_message(self, address: Path, session_id: str, text: str) -> None:
        await service.Service(address).call("POST", f"session/{session_id}/prompt", {"text": text})


def _is_host_process(argv: Sequence[str]) -> bool:
    program, arguments = base.split_command(argv)
    return program.name in _PROGRAMS and tuple(arguments[:1]) in (("serve",), ("web",))


_TOOL_KINDS: Mapping[str, ToolKind] = frozendict(
    {"shell": "shell", "bash": "shell", "write": "write", "edit": "edit"}
)
_TOOLS = Tools(
    interactive=frozendict({"question": "question"}),
    kinds=_TOOL_KINDS,
    gated=frozenset(_TOOL_KINDS),
)


class OpenCode(Agent):
    name = program = "opencode"
    label = "OpenCode"
    resume_command = ("opencode", "--session")
    repository = "anomalyco/opencode"
    home_directory = ".local/share/opencode"
    home_variable = "XDG_DATA_HOME"
    home_variable_subdirectory = "opencode"
    transcript_directory = "."
    source = Store(name)
    tools = _TOOLS

    server = _Server()
    host_process = HostProcess(_is_host_process)
    environment_marker = EnvironmentMarker("OPENCODE_SESSION_ID", identifies="session")

    def is_process(self, argv: Sequence[str]) -> bool:
        program, arguments = base.split_command(argv)
        return program.name in _PROGRAMS and _NOT_SESSIONS.isdisjoint(arguments[:1])

    def parse_intent(self, argv: Sequence[str]) -> Intent:
        arguments = base.split_command(argv)[1] if argv else ()
        first_argument = arguments[0] if arguments else "-"
        is_directory = not first_argument.startswith("-") and first_argument not in (
            "run",
            "acp",
            "mini",
            "attach",
        )
        resumes = "-s" in argv or super().parse_intent(argv).resumes
        return Intent(
            directory=first_argument if is_directory else None,
            resumes=resumes,
            forks="--fork" in argv,
        )

    def parse_record(self, record: bytes) -> Entry | None:
        decoded = _decode_record(record)
        if not decoded:
            return None
        at = None if decoded.type == "session" else decoded.at / 1000
        return Entry(at, tuple(self._parse_events(decoded)), version_of=decoded.id)

    def parse_spends(self, record: bytes, memo: dict[str, str]) -> Sequence[Spend]:
        """Return the request in a message, or the part of a session's total that no message has.

        That part includes the request for the title. The key contains a time instead of an id, so
        it is equal in the tables of both versions.
        """
        decoded = _decode_record(record)
        if not decoded:
            return ()
        data = decoded.data
        at_ms = data.time.created
        memo["cwd"] = data.directory or memo.get("cwd", "")
        if not data.tokens or decoded.is_copied:
            return ()
        metrics: Sequence[float] = (*data.tokens.billed, data.cost)
        counted = [float(value) for value in memo.get("counted", "0 0 0 0 0").split()]
        if decoded.type == "session":
            metrics = tuple(
                max(0, total - part) for total, part in zip(metrics, counted, strict=True)
            )
        elif data.time.completed and at_ms > float(memo.get("counted_until", 0)):
            memo["counted"] = " ".join(
                str(new + old) for new, old in zip(metrics, counted, strict=True)
            )
            memo["counted_until"] = str(at_ms)
        model = memo["model"] = data.model_name or memo.get("model", "")
        uncached, output, cache_read, cache_write = map(int, metrics[:4])
        key = f"{decoded.session}:{decoded.type}:{at_ms:.0f}"
        spend = Spend(
            key,
            at_ms / 1000,
            model,
            uncached,
            output,
            cache_read,
            cache_write,
            reported_usd=metrics[4],
        )
        return [spend] if any(metrics[:4]) else ()

    def _parse_events(self, record: _Record) -> Iterator[SessionEvent]:
        data = record.data
        parts = record.parts or data.content
        text = data.text or "\n\n".join(
            part.text for part in parts if part.type == "text" and not part.synthetic
        )
        match record.type:
            case "session" if data.directory:
                yield session_events.DirectoryChanged(data.directory)
                if data.title and not data.title.startswith("New session - "):
                    yield session_events.TitleChanged(data.title)
            case "user":
                yield session_events.Prompted(text)
            case "assistant":
                yield from self._parse_reply(record, text, parts)
            case "compaction":
                yield session_events.ContextUsed(None)
            case "idle" if data.outcome == "succeeded":
                yield session_events.TurnEnded()
            case "idle" if data.outcome == "interrupted":
                yield session_events.Interrupted()
            case "idle":
                yield session_events.Failed(_parse_error(data.error)[1])

    def _parse_reply(
        self, record: _Record, text: str, parts: list[_Part]
    ) -> Iterator[SessionEvent]:
        data = record.data
        yield session_events.Replied(record.id)
        if data.model_name:
            yield session_events.ModelChosen(data.model_name)
        token_count = sum(data.tokens.billed) if data.tokens else 0
        if token_count:
            yield session_events.ContextUsed(token_count)
        yield session_events.AssistantMessage(text)
        for part in parts:
            yield from self._parse_tool_part(part)
        kind, message = _parse_error(data.error)
        is_rejected = any(_is_rejected(part) for part in parts)
        if "abort" in kind.lower() or (is_rejected and record.parts):
            yield session_events.Interrupted()
        elif data.error:
            yield session_events.Failed(message)
        elif data.retry and not data.finish:
            yield session_events.Retrying()
        elif record.parts is not None and data.finish == "stop":  # version 1 has no `idle`
            yield session_events.TurnEnded()

    def _parse_tool_part(self, part: _Part) -> Iterator[SessionEvent]:
        if part.type != "tool" or not part.state or part.state.status in ("streaming", "pending"):
            return
        call_id = part.call_id or part.id
        yield from self.tools.parse_call(part.name or part.tool, part.state.input, call_id)
        if part.state.status in ("completed", "error"):
            yield session_events.ToolEnded(call_id)
        match part.state.metadata:
            case {"answers": [[*_], *_] as answers}:
                lines = (
                    ", ".join(map(str, labels)) for labels in answers if isinstance(labels, list)
                )
                yield session_events.UserTextEntered("\n".join(lines))


def _is_rejected(part: _Part) -> bool:
    return part.state is not None and "user rejected permission" in str(part.state.error)


def _parse_error(error: object) -> tuple[str, str]:
    """Return the type and the message of `error`."""
    match error:
        case {"type": str(kind), "message": str(message)}:
            return kind, message
        case {"name": str(kind), "data": {"message": str(message)}}:
            return kind, message
        case {"name": str(kind)}:
            return kind, kind
    return "", ""
