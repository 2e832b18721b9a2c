"""Gemini CLI: `tmp/<project>/chats/session-<time>-<id8>.jsonl`, a log of changes to its records."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, field

from irrlicht_daemon.agents import base, session_events
from irrlicht_daemon.agents.base import Spend, Transcript
from irrlicht_daemon.agents.capabilities import (
    ContextSettings,
    EnvironmentMarker,
    PermissionLog,
    Relocation,
    SidecarFiles,
)
from irrlicht_daemon.agents.decoding import (
    BoundedFloat,
    Count,
    Decoder,
    read_settings,
    to_epoch_seconds,
)
from irrlicht_daemon.agents.dialogs import Dialogs
from irrlicht_daemon.agents.gemini_cli import dialogs
from irrlicht_daemon.agents.gemini_cli.documents import ChatSource
from irrlicht_daemon.agents.hook_settings import HookDialect, HookEvent, HookSettings
from irrlicht_daemon.agents.input_box import InputBox
from irrlicht_daemon.agents.jsonl import JsonlAgent
from irrlicht_daemon.agents.screen import ScreenPatterns, ScreenSupport
from irrlicht_daemon.agents.session_events import Entry, Identity, SessionEvent
from irrlicht_daemon.agents.tools import ToolKind, Tools
from irrlicht_daemon.core.files import read_small_file
from irrlicht_daemon.system.protected_directories import may_read

_NOT_SESSIONS = base.make_word_set(
    "extensions hooks mcp skills --help -h --version -v --list-sessions"
)
_KNOWN_TYPES = base.make_word_set("error gemini info user warning")
_STARTS_NO_TURN = ("<session_context>", "<state_snapshot>", "I ran the following shell command:")
_INTERRUPTION_TEXT = "[The previous response was interrupted before it completed.]"
_WINDOW = 1_048_576
_GEMMA_WINDOW = 256_000
_DEFAULT_COMPRESSION_THRESHOLD = 0.5
_FINAL_STATUSES = ("success", "error", "cancelled")


def _parse_prompt(text: str) -> Iterator[SessionEvent]:
    if not text.startswith(_STARTS_NO_TURN):
        yield session_events.Prompted(text)


_HOOKS = HookSettings(
    dialect=HookDialect(
        event_aliases=frozendict(
            {
                "BeforeAgent": "UserPromptSubmit",
                "BeforeTool": "PreToolUse",
                "AfterTool": "PostToolUse",
                "AfterAgent": "Stop",
            }
        ),
        is_ready_at_start=True,
        parse_prompt=_parse_prompt,
    ),
    allows_comments=True,
    timeout_units_per_s=1000,
    hook_name="irrlicht",
    events=(
        HookEvent("SessionStart", (0, 26, 0)),
        HookEvent("BeforeAgent", (0, 26, 0)),
        HookEvent("BeforeTool", (0, 26, 0)),
        HookEvent("AfterTool", (0, 26, 0)),
        HookEvent("Notification", (0, 26, 0)),
        HookEvent("AfterAgent", (0, 26, 0)),
        HookEvent("SessionEnd", (0, 26, 0)),
    ),
)


class _Tokens(Struct):
    input: Count = 0
    """Includes cached tokens."""
    output: Count = 0
    cached: Count = 0
    thoughts: Count = 0
    tool: Count = 0


class _Part(Struct, rename="camel"):
    text: str = ""
    thought: Any = False
    function_call: Raw = Raw()


class _Patch(Struct, rename="camel"):
    remove_ids: list[Raw] = []


class _Call(Struct, rename="camel"):
    id: str = ""
    name: str = ""
    args: Any = None
    status: str = ""
    result_display: Raw = Raw()
    agent_id: str | None = None
    timestamp: datetime | None = None


class _Record(Struct, rename="camel"):
    type: str = ""
    id: str = ""
    timestamp: datetime | None = None
    content: str | _Part | list[_Part | str] | None = None
    model: str = ""
    tokens: _Tokens | None = None
    tool_calls: list[_Call] = []
    session_id: str = ""
    start_time: datetime | None = None
    kind: str = ""
    set: Raw = field(default=Raw(), name="$set")
    patch: _Patch | None = field(default=None, name="$patch")
    rewind: Raw = field(default=Raw(), name="$rewindTo")

    @property
    def is_known(self) -> bool:
        if self.type:
            return self.type in _KNOWN_TYPES and bool(self.id)
        return bool(self.session_id or self.set or self.patch or self.rewind)

    @property
    def parts(self) -> list[_Part]:
        raw_parts = self.content if isinstance(self.content, list) else [self.content or ""]
        return [_Part(part) if isinstance(part, str) else part for part in raw_parts]

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if not part.thought)

    @property
    def drops_history(self) -> bool:
        """Whether the record is a rewind or a compression."""
        is_replaced = b'"messages"' in bytes(self.set)[:16]
        return bool(self.rewind or is_replaced or (self.patch and self.patch.remove_ids))


class _LoggedPrompt(Struct, rename="camel"):
    session_id: str


class _ModelSettings(Struct, rename="camel"):
    compression_threshold: BoundedFloat | None = None


class _Settings(Struct):
    model: _ModelSettings


@dataclass(frozen=True)
class _ContextRule(session_events.ContextRule):
    """The footer shows a percentage of the whole window, but Gemini compresses at `threshold`."""

    threshold: float

    def compute_window(
        self,
        model: str,
        reported: session_events.WindowReported | None,
        listed: int | None,
        tokens: int,
    ) -> session_events.WindowReported:
        size = _GEMMA_WINDOW if model.startswith("gemma-4") else _WINDOW
        return session_events.WindowReported(size, compacts_at=int(size * self.threshold))


_decode_settings = Decoder(_Settings, lenient=True)
_decode_text = Decoder(str)
_decode_record = Decoder(_Record)
_decode_log = Decoder(list[_LoggedPrompt])


# Earlier prompts are drawn like the input box, but without the status line and its rule above them.
_INPUT_BOX = (
    r"^─{10,}\n(?: .*\n){0,3}(?:▄+\n |╭─+╮\n│ )[>!*] .*\n(?:[ │].*\n)*[▀╰].*(?:\n .*){0,4}\Z"
)
_BOX_END = r".*\n(?: ?│.*\n)* ?╰─+╯(?:\n.*ctrl\+o.*)?\Z"
_SCREEN = ScreenPatterns(
    input_box=_INPUT_BOX,
    typed=(
        r"^─{10,}\n(?: .*\n){0,3}▄+\n [>*](?: +Type your message or @path/to/file$)?"
        r"(.*\n(?: .*\n)*)▀.*(?:\n .*){0,4}\Z"
    ),
    startup=(
        r"(?i)^ ?│.*(?:do you trust|how would you like to authenticate|enter gemini api key"
        rf"|waiting for auth|do you want to connect){_BOX_END}"
    ),
    approval=rf"(?i)^│ [● ] 1\. allow once{_BOX_END}",
    retry=rf"^ [⠁-⣿] .*(?:\(Attempt \d+/\d+\)|taking a bit longer).*\n(?: .*\n)?{_INPUT_BOX}",
    asking_title=r"\A✋ +Action Required",
    busy_title=r"\A[✦⏲] ",
    background=r"^─{10,}\n .*\b\d+ Background process.*(?:\n[ ▄▀╭│╰].*){3,12}\Z",
)


def _read_sidecar_events(transcript: Transcript) -> Iterator[SessionEvent]:
    for directory in transcript.path.parents[1:3]:
        cwd = read_small_file(directory / ".project_root").decode(errors="replace").strip()
        if cwd:
            yield session_events.DirectoryChanged(cwd)


def _read_decisions(record: bytes) -> dict[str, bool]:
    decoded = _decode_record(record) if b'"toolCalls"' in record else None
    calls = decoded.tool_calls if decoded else ()
    return {call.id: call.status != "cancelled" for call in calls if call.status in _FINAL_STATUSES}


def _read_context_rule(
    transcript: Transcript, launch: base.Launch, provider: str
) -> session_events.ContextRule:
    home = base.get_agent_home(transcript)
    if home.parent.name == ".cache":
        home = home.parent.with_name(GeminiCli.home_directory)
    cwd = launch.cwd
    directories = (Path(cwd, GeminiCli.home_directory), home) if cwd and may_read(cwd) else (home,)
    layers = (
        read_settings(directory / "settings.json", _decode_settings) for directory in directories
    )
    thresholds = (settings.model.compression_threshold for settings in layers if settings)
    return _ContextRule(next(filter(None, thresholds), _DEFAULT_COMPRESSION_THRESHOLD))


class _Relocation(Relocation):
    def get_directories(self, launch: base.Launch) -> list[Path]:
        """Return the directory under `.cache` that Gemini uses in its sandbox on macOS."""
        home = Path(launch.variables.get(GeminiCli.home_variable) or Path.home())
        sandbox_home = home / ".cache" / GeminiCli.home_directory
        is_used = launch.variables.get("SANDBOX") == "sandbox-exec" or sandbox_home.is_dir()
        return [sandbox_home / GeminiCli.transcript_directory] if is_used else []

    def get_resume_command(self, transcript: Transcript) -> tuple[str, ...] | None:
        if (
            base.get_agent_home(transcript)
            != Path.home().resolve() / ".cache" / GeminiCli.home_directory
        ):
            return None
        return GeminiCli.program, "--sandbox", "--resume", transcript.identity.session_id


_TOOL_KINDS: Mapping[str, ToolKind] = frozendict(
    {"run_shell_command": "shell", "write_file": "write", "replace": "edit"}
)
_TOOLS = Tools(
    interactive=frozendict({"ask_user": "question", "exit_plan_mode": "plan"}),
    kinds=_TOOL_KINDS,
    gated=frozenset(_TOOL_KINDS),
)


class GeminiCli(JsonlAgent):
    name = "gemini-cli"
    label = "Gemini"
    program = "gemini"
    resume_command = ("gemini", "--resume")
    repository = "google-gemini/gemini-cli"
    home_directory = ".gemini"
    home_variable = "GEMINI_CLI_HOME"
    home_variable_subdirectory = ".gemini"
    transcript_directory = "tmp"
    tools = _TOOLS

    hooks = _HOOKS
    screen = ScreenSupport(
        _SCREEN,
        input_box=InputBox(mention=r"(?<!\\)@\S+"),
        dialogs=Dialogs(dialogs.find_dialog_keys, follows_call_order=True),
    )
    environment_marker = EnvironmentMarker("GEMINI_CLI", identifies="agent")
    sidecar_files = SidecarFiles(_read_sidecar_events)
    permission_log = PermissionLog(_read_decisions)
    context_settings = ContextSettings(_read_context_rule)
    relocation = _Relocation()

    def __init__(self) -> None:
        self.source = ChatSource(self)

    def is_process(self, argv: Sequence[str]) -> bool:
        program, arguments = base.split_command(argv)
        is_gemini = program.name in ("gemini", "gemini.js") or program.match(
            "gemini-cli/dist/index.js"
        )
        return is_gemini and _NOT_SESSIONS.isdisjoint(arguments[:1])

    def identify(self, path: Path, first_record: bytes) -> Identity | None:
        header = _decode_record(first_record)
        if not header:
            return None
        if header.session_id:
            is_subagent = header.kind == "subagent" and path.parent.parent.name == "chats"
            return Identity(self.name, header.session_id, path.parent.name if is_subagent else None)
        if path.parent.name != "chats":
            return None
        # At startup, Gemini deletes the file of any session that has no prompt yet. That session
        # then writes without a header, and only the prompt log still has its full id.
        short_id = path.stem.rpartition("-")[2]
        logged_prompts = _decode_log(read_small_file(path.parent.parent / "logs.json")) or []
        full_ids = (
            entry.session_id for entry in logged_prompts if entry.session_id.startswith(short_id)
        )
        return Identity(self.name, next(full_ids, short_id))

    def get_transcript_glob(self, session_id: str) -> str:
        return f"*/chats/session-*-{session_id[:8]}*.json*"

    def parse_record(self, record: bytes) -> Entry | None:
        decoded = _decode_record(record)
        if not decoded or not decoded.is_known:
            return None
        # A revised record keeps its first time; its tool calls have their own.
        call_times = (call.timestamp for call in decoded.tool_calls)
        times = (decoded.timestamp, decoded.start_time, *call_times)
        at = max(filter(None, map(to_epoch_seconds, times)), default=None)
        return Entry(at, tuple(self._parse_events(decoded)), version_of=decoded.id or None)

    def parse_spends(self, record: bytes, memo: dict[str, str]) -> Sequence[Spend]:
        match _decode_record(record) if b'"tokens"' in record or b'"startTime"' in record else None:
            case _Record(start_time=datetime() as started):
                memo["started_at"] = str(to_epoch_seconds(started) or 0)
            case _Record("gemini", tokens=_Tokens() as tokens) as message:
                at = to_epoch_seconds(message.timestamp) or 0
                if at >= float(memo.get("started_at", 0)):  # else imported from another session
                    uncached = max(0, tokens.input - tokens.cached) + tokens.tool
                    output = tokens.output + tokens.thoughts
                    return [
                        Spend(message.id, at, message.model, uncached, output, tokens.cached, 0)
                    ]
        return ()

    def _parse_events(self, record: _Record) -> Iterator[SessionEvent]:
        match record.type:
            case "user" if record.text:  # without text, it contains tool results
                yield from _parse_prompt(record.text)
            case "gemini" if record.text == _INTERRUPTION_TEXT:
                yield session_events.Interrupted()
            case "gemini":
                yield from self._parse_reply(record)
            case "info" if record.text == "Request cancelled.":
                yield session_events.Interrupted()
            case "error" if record.text.startswith("[API Error"):
                yield session_events.Failed(record.text)
            case "" if record.drops_history:
                yield session_events.ContextUsed(None)

    def _parse_reply(self, record: _Record) -> Iterator[SessionEvent]:
        yield session_events.Replied(record.id)
        if record.model:
            yield session_events.ModelChosen(record.model)
        if record.tokens:
            yield session_events.ContextUsed(record.tokens.input)
        # No record ends a turn. Text without a call suggests it, but calls may follow.
        if (
            record.text
            and not record.tool_calls
            and not any(part.function_call for part in record.parts)
        ):
            yield session_events.TurnEnded(record.text, may_continue=True)
        else:
            yield session_events.AssistantMessage(record.text)
        for call in record.tool_calls:
            yield from self.tools.parse_call(call.name, call.args, call.id)
            if call.status in _FINAL_STATUSES:
                yield session_events.ToolEnded(call.id)
                if call.name == "ask_user":
                    display_text = _decode_text(bytes(call.result_display))
                    if display_text:
                        yield session_events.UserTextEntered(
                            "\n".join(re.findall(r"→ (.*)", display_text))
                        )
                if call.agent_id:
                    yield session_events.SubagentEnded(call.agent_id)
        if record.tool_calls and all(call.status == "cancelled" for call in record.tool_calls):
            yield session_events.Interrupted()
        elif any(call.name == "complete_task" for call in record.tool_calls):  # ends a subagent
            yield session_events.TurnEnded()
