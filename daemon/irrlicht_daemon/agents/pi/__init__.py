"""Pi: `sessions/<project>/<time>_<id>.jsonl`.

Its entries form a tree, but a rewind only appends under an earlier parent. The last entry is
therefore always on the current branch. Abandoned branches are still billed.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from irrlicht_daemon.agents import base, session_events
from irrlicht_daemon.agents.base import Spend, Transcript
from irrlicht_daemon.agents.capabilities import (
    ContextSettings,
    EnvironmentMarker,
    Relocation,
    SidecarFiles,
)
from irrlicht_daemon.agents.decoding import Count, Decoder, to_epoch_seconds
from irrlicht_daemon.agents.input_box import InputBox
from irrlicht_daemon.agents.jsonl import JsonlAgent
from irrlicht_daemon.agents.pi import settings
from irrlicht_daemon.agents.screen import ScreenPatterns, ScreenSupport
from irrlicht_daemon.agents.session_events import Entry, Identity, SessionEvent

_NOT_SESSIONS = base.make_word_set(
    "config install list remove uninstall update --help -h --version -v"
)
_SCRIPTS = ("pi-coding-agent/dist/cli.js", "pi-coding-agent/dist/bundle/cli.js")
_KNOWN_TYPES = base.make_word_set("""
    context_edit custom custom_message label message session_info thinking_level_change usage
""")


class _Cost(Struct):
    total: float = 0


class _Usage(Struct, rename="camel"):
    input: Count = 0
    output: Count = 0
    cache_read: Count = 0
    cache_write: Count = 0
    cache_write_1h: Count = field(default=0, name="cacheWrite1h")
    cost: _Cost | None = None


class _Block(Struct):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    arguments: Any = None


class _Message(Struct, rename="camel"):
    role: str
    content: str | list[_Block] = ""
    model: str = ""
    provider: str = ""
    usage: _Usage | None = None
    stop_reason: str | None = None
    error_message: str = ""
    tool_call_id: str = ""

    @property
    def blocks(self) -> list[_Block]:
        return [_Block("text", self.content)] if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.blocks if block.type == "text")


class _Record(Struct, rename="camel"):
    type: str
    id: str = ""
    timestamp: datetime | None = None
    cwd: str = ""
    parent_session: str | None = None
    model_id: str = ""
    name: str = ""
    model: str = ""
    provider: str = ""
    usage: _Usage | None = None
    replacement: Any = None
    message: _Message | None = None


_decode_record = Decoder(_Record)


_SCREEN = ScreenPatterns(
    input_box=r"^─{10}.*\n[/~].*\n.*%/.*(?:\n.*){0,3}\Z",
    typed=r"^─{10,}\n((?:(?!─{10}).*\n)*)─{10}.*\n[/~].*\n.*%/.*(?:\n.*){0,3}\Z",
    retry=r"^── [⠁-⣿] Retrying \(.*(?:\n.*){3,9}\Z",
    busy=r"^── [⠁-⣿] .*(?:\n.*){3,9}\Z",
    startup=r"^ Trust project folder\?(?:\n .*)+\n─{10,}\Z",
)


def _get_home(launch: base.Launch) -> Path:
    configured_path = launch.get_option("--agent-dir") or launch.variables.get(Pi.home_variable)
    return (
        _resolve_path(configured_path, launch)
        if configured_path
        else Path.home() / Pi.home_directory
    )


def _is_relocated(transcript: Transcript) -> bool:
    return transcript.path.parent.parent.name != Pi.transcript_directory


def _read_sidecar_events(transcript: Transcript) -> Iterator[SessionEvent]:
    model = settings.read_default_model(base.get_agent_home(transcript))
    if model:
        yield session_events.ModelChosen(model, by_default=True)


def _read_context_rule(
    transcript: Transcript, launch: base.Launch, provider: str
) -> session_events.ContextRule:
    home = _get_home(launch) if _is_relocated(transcript) else base.get_agent_home(transcript)
    return settings.read_context_rule(home, launch, provider)


class _Relocation(Relocation):
    def get_directories(self, launch: base.Launch) -> list[Path]:
        """Return the session directory. Pi overwrites `argv` after startup, hiding its options."""
        home = _get_home(launch)
        configured_path = (
            launch.get_option("--session-dir")
            or launch.variables.get("PI_CODING_AGENT_SESSION_DIR")
            or settings.read_session_directory(home, launch.cwd)
        )
        if configured_path:
            return [_resolve_path(configured_path, launch)]
        return [home / Pi.transcript_directory] if launch.get_option("--agent-dir") else []

    def get_resume_command(self, transcript: Transcript) -> tuple[str, ...] | None:
        directory = str(transcript.path.parent)
        session_id = transcript.identity.session_id
        command = (Pi.program, "--session-dir", directory, "--session", session_id)
        return command if _is_relocated(transcript) else None


class Pi(JsonlAgent):
    name = "pi"
    label = "Pi"
    program = "pi"
    resume_command = ("pi", "--session")
    home_directory = ".pi/agent"
    home_variable = "PI_CODING_AGENT_DIR"
    transcript_directory = "sessions"
    counting_version = 2

    screen = ScreenSupport(_SCREEN, input_box=InputBox(mention="", attaches_paths=False))
    environment_marker = EnvironmentMarker("PI_SESSION_ID", identifies="session")
    sidecar_files = SidecarFiles(_read_sidecar_events)
    context_settings = ContextSettings(_read_context_rule, ("PATH", home_variable))
    relocation = _Relocation()

    def is_process(self, argv: Sequence[str]) -> bool:
        program, arguments = base.split_command(argv)
        is_pi = program.name == "pi" or any(map(program.match, _SCRIPTS))
        return is_pi and _NOT_SESSIONS.isdisjoint(arguments[:1])

    def identify(self, path: Path, first_record: bytes) -> Identity | None:
        header = _decode_record(first_record)
        return Identity(self.name, header.id) if header and header.type == "session" else None

    def get_transcript_glob(self, session_id: str) -> str:
        return f"**/*_{session_id}*.jsonl"

    def parse_record(self, record: bytes) -> Entry | None:
        decoded = _decode_record(record)
        if not decoded:
            return None
        events = tuple(self._parse_events(decoded))
        if not events and decoded.type not in _KNOWN_TYPES:
            return None
        return Entry(to_epoch_seconds(decoded.timestamp), events)

    def parse_spends(self, record: bytes, memo: dict[str, str]) -> Sequence[Spend]:
        """Return the request in `record`.

        A summary or tool is attributed to the session's model.
        """
        is_relevant = b'"usage"' in record or b'"cwd"' in record or b'"model_change"' in record
        decoded = _decode_record(record) if is_relevant else None
        if not decoded:
            return ()
        at = to_epoch_seconds(decoded.timestamp) or 0
        billed = decoded.message or decoded
        match decoded:
            case _Record("session"):
                memo["cwd"] = decoded.cwd
                memo["forked_at"] = str(at if decoded.parent_session else 0)
            case (
                _Record("model_change", model_id=model)
                | _Record(message=_Message("assistant", model=model))
            ):
                memo["model"] = model
        usage = billed.usage
        if not usage or at < float(memo.get("forked_at", 0)):
            return ()
        key = f"{decoded.id}@{at}"  # ids have only 32 bits
        model = billed.model or memo.get("model", "")
        tokens = usage.input, usage.output, usage.cache_read, usage.cache_write
        usd = usage.cost.total if usage.cost else 0
        return [Spend(key, at, model, *tokens, usage.cache_write_1h, reported_usd=usd)]

    def _parse_events(self, record: _Record) -> Iterator[SessionEvent]:
        match record:
            case _Record("session"):
                yield session_events.DirectoryChanged(record.cwd)
            case _Record("model_change"):
                yield session_events.ModelChosen(record.model_id, provider=record.provider)
            case _Record("context_edit", replacement=None):  # it removes the retried attempt
                yield session_events.Retrying(if_failed=True)
            case _Record("session_info") if record.name:
                yield session_events.TitleChanged(record.name, by_user=True)
            case _Record("compaction" | "branch_summary"):
                yield session_events.ContextUsed(None)
            case _Record("message", message=_Message("user") as message):
                yield session_events.Prompted(message.text)
            case _Record("message", message=_Message("toolResult") as message):
                yield session_events.ToolEnded(message.tool_call_id)
            case _Record("message", message=_Message("assistant") as message):
                yield session_events.Replied(record.id)
                yield from self._parse_reply(message)

    def _parse_reply(self, message: _Message) -> Iterator[SessionEvent]:
        if message.model:
            yield session_events.ModelChosen(message.model, provider=message.provider)
        usage = message.usage or _Usage()
        context = usage.input + usage.cache_read + usage.cache_write
        if context and message.stop_reason not in ("aborted", "error"):
            yield session_events.ContextUsed(context, usage.output)
        match message.stop_reason:
            case "aborted":
                yield session_events.Interrupted()
            case "error":
                yield session_events.Failed(message.error_message, may_continue=True)
            case "toolUse" | "pending" | "deferred":
                yield session_events.AssistantMessage(message.text)
                for block in message.blocks:
                    if block.type == "toolCall":
                        yield from self.tools.parse_call(block.name, block.arguments, block.id)
            case _:
                yield session_events.TurnEnded(message.text)


def _resolve_path(configured_path: str, launch: base.Launch) -> Path:
    if configured_path.partition("/")[0] == "~":
        return Path.home() / configured_path[2:]
    return Path(launch.cwd or "", configured_path)
