"""Qwen Code: `projects/<project>/chats/<id>.jsonl`. It logs no permission request and no Esc.

Its hooks are not used: they report a question as a permission request, and never report its end.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from irrlicht_daemon.agents import base, session_events
from irrlicht_daemon.agents.base import Spend, Transcript
from irrlicht_daemon.agents.capabilities import (
    EnvironmentMarker,
    PermissionLog,
    PidFileLock,
    Relocation,
)
from irrlicht_daemon.agents.decoding import Count, Decoder, to_epoch_seconds
from irrlicht_daemon.agents.dialogs import (
    DialogKeys,
    Dialogs,
    matches_change,
    parse_numbered_options,
    remove_whitespace,
)
from irrlicht_daemon.agents.input_box import InputBox
from irrlicht_daemon.agents.jsonl import JsonlAgent
from irrlicht_daemon.agents.requests import FileChange, Request
from irrlicht_daemon.agents.screen import ScreenPatterns, ScreenSupport
from irrlicht_daemon.agents.session_events import Entry, Identity, SessionEvent
from irrlicht_daemon.agents.tools import ToolKind, Tools
from irrlicht_daemon.core.files import read_small_file

_NOT_SESSIONS = base.make_word_set("""
    auth board channel extensions hooks mcp review sandbox serve sessions update
    --help -h --version -v
""")


class _Call(Struct):
    id: str = ""
    name: str = ""
    args: Any = None


class _Part(Struct, rename="camel"):
    text: str = ""
    thought: Any = False
    function_call: _Call | None = None


class _Message(Struct):
    parts: list[_Part] = []


class _Result(Struct, rename="camel"):
    call_id: str = ""
    status: str = ""
    result_display: Any = None


class _Telemetry(Struct):
    name: str = field(default="", name="event.name")
    response_id: str | None = None
    model: str = ""
    input_token_count: Count = 0
    """Includes cached tokens."""
    output_token_count: Count = 0
    cached_content_token_count: Count = 0
    total_token_count: Count = 0
    error_message: str = ""
    status_code: Any = None
    subagent_name: str | None = None


class _Payload(Struct, rename="camel"):
    ui_event: _Telemetry | None = None
    custom_title: str = ""


class _Context(Struct, rename="camel"):
    prompt_token_count: Count | None = None


class _Record(Struct, rename="camel"):
    type: str
    subtype: str = ""
    uuid: str = ""
    timestamp: datetime | None = None
    cwd: str = ""
    git_branch: str | None = None
    model: str = ""
    message: _Message = field(default_factory=_Message)
    usage_metadata: _Context | None = None
    context_window_size: Count | None = None
    tool_call_result: _Result | None = None
    system_payload: _Payload | None = None

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.message.parts if not part.thought)


class _Runtime(Struct):
    pid: Count


_decode_record = Decoder(_Record)
_decode_runtime = Decoder(_Runtime)

_BOX = r"^─{10,}.*\n[>*](.*(?:\n .*)*)\n─{10,}(?:\n.*){0,8}\Z"
_WAITING = r"^  \S Waiting for user confirmation.*(?:\n .*){0,6}\Z"
_SCREEN = ScreenPatterns(
    input_box=_BOX,
    typed=_BOX,
    hint=r"\(shift \+ tab|\? for shortcuts",
    startup=r"(?i)^ *│.*(?:do you trust|select authentication method).*\n(?: *│.*\n)+ *╰─+╯\Z",
    approval=rf"1\. Yes, allow once\n(?: .*\n){{1,6}}{_WAITING}",
    busy=r"esc to cancel\)(?:\n .*){0,3}\n─{10,}.*\n[>*]",
    busy_title=r"\A[◐-◓]",
    asking_title=r"\A✳",
    shows_every_turn=True,
)
_DIALOG = re.compile(
    rf"^  \? (.*) ←\n((?:   .*\n)+?)   (?:Allow execution of|Apply this change).*\n"
    rf"((?:   [› ] \d\. .*\n)+){_WAITING}",
    re.MULTILINE,
)


def _read_lock_pids(transcript: Transcript) -> Iterator[tuple[int, float]]:
    file = transcript.path.with_suffix(".runtime.json")
    runtime = _decode_runtime(read_small_file(file))
    if runtime:
        with suppress(OSError):
            yield runtime.pid, file.stat().st_mtime


def _read_decisions(record: bytes) -> dict[str, bool]:
    match _decode_record(record) if b'"tool_result"' in record else None:
        case _Record("tool_result", tool_call_result=_Result(call_id, status)):
            return {call_id: status != "cancelled"}
    return {}


class _Relocation(Relocation):
    def get_directories(self, launch: base.Launch) -> list[Path]:
        runtime_directory = launch.variables.get("QWEN_RUNTIME_DIR")
        return (
            [Path(runtime_directory).expanduser() / Qwen.transcript_directory]
            if runtime_directory
            else []
        )

    def get_resume_command(self, transcript: base.Transcript) -> tuple[str, ...] | None:
        """Set only the runtime directory, because the settings and the login stay in its home."""
        directory = base.get_agent_home(transcript)
        session_id = transcript.identity.session_id
        is_home = (
            directory.name.startswith(Qwen.home_directory) or (directory / "settings.json").exists()
        )
        command = ("env", f"QWEN_RUNTIME_DIR={directory}", *Qwen.resume_command, session_id)
        return None if is_home else command


_TOOL_KINDS: Mapping[str, ToolKind] = frozendict(
    {"run_shell_command": "shell", "write_file": "write", "edit": "edit"}
)
_TOOLS = Tools(
    interactive=frozendict({"ask_user_question": "question", "exit_plan_mode": "plan"}),
    kinds=_TOOL_KINDS,
    gated=frozenset(_TOOL_KINDS),
)


def _find_dialog_keys(request: Request, screen: str, cwd: str) -> DialogKeys | None:
    dialog = _DIALOG.search(screen)
    if not dialog:
        return None
    match request.subject:
        case FileChange() as change:
            path = re.sub(r"^(?:WriteFile Writing to|Edit) ", "", dialog[1])
            is_match = matches_change(change, cwd, path, dialog[2].splitlines())
        case str(command) if command:
            is_match = dialog[1].startswith("Shell") and remove_whitespace(
                dialog[2]
            ) == remove_whitespace(command)
        case _:
            return None
    options = parse_numbered_options(dialog[3].splitlines())
    allow, deny = options.get("Yes, allow once"), options.get("No, suggest changes (esc)")
    lines = screen[dialog.start() : dialog.end(3)].splitlines()
    return DialogKeys(lines, allow, deny) if is_match and allow and deny else None


class Qwen(JsonlAgent):
    name = program = "qwen"
    label = "Qwen"
    resume_command = ("qwen", "--resume")
    repository = "QwenLM/qwen-code"
    home_directory = ".qwen"
    home_variable = "QWEN_HOME"
    transcript_directory = "projects"
    tools = _TOOLS
    counting_version = 3

    screen = ScreenSupport(
        _SCREEN, input_box=InputBox(), dialogs=Dialogs(_find_dialog_keys, follows_call_order=True)
    )
    environment_marker = EnvironmentMarker("QWEN_CODE_SESSION_ID", identifies="session")
    transcript_lock = PidFileLock(_read_lock_pids)
    permission_log = PermissionLog(_read_decisions)
    relocation = _Relocation()

    def is_process(self, argv: Sequence[str]) -> bool:
        program, arguments = base.split_command(argv)
        is_qwen = program.name == "qwen" or program.match("qwen-code/cli*.js")
        return is_qwen and _NOT_SESSIONS.isdisjoint(arguments[:1])

    def identify(self, path: Path, first_record: bytes) -> Identity | None:
        match path.parts[-3:-1]:
            case ["subagents", parent_id]:
                return Identity(self.name, path.stem, parent_id)
            case [_, "chats"]:
                return Identity(self.name, path.stem)
        return None

    def get_transcript_glob(self, session_id: str) -> str:
        return f"*/chats/{session_id}*.jsonl"

    def parse_record(self, record: bytes) -> Entry | None:
        decoded = _decode_record(record)
        if not decoded or decoded.type not in ("user", "assistant", "tool_result", "system"):
            return None
        directory_events = [session_events.DirectoryChanged(decoded.cwd)] if decoded.cwd else []
        return Entry(
            to_epoch_seconds(decoded.timestamp), (*directory_events, *self._parse_events(decoded))
        )

    def parse_spends(self, record: bytes, memo: dict[str, str]) -> Sequence[Spend]:
        """Count telemetry, as `/stats` does: only it includes subagents and side requests."""
        match _decode_record(record) if b"qwen-code.api_response" in record else None:
            case _Record(
                "system", system_payload=_Payload(_Telemetry() as telemetry)
            ) as decoded if telemetry.name == "qwen-code.api_response":
                memo["cwd"] = decoded.cwd
                memo["branch"] = decoded.git_branch or ""
                at = to_epoch_seconds(decoded.timestamp) or 0
                cached = telemetry.cached_content_token_count
                uncached = max(0, telemetry.input_token_count - cached)
                output = max(
                    telemetry.output_token_count, telemetry.total_token_count - uncached - cached
                )
                spend = Spend(decoded.uuid, at, telemetry.model, uncached, output, cached, 0)
                return [base.identify_by_reply(spend, telemetry.response_id)]
        return ()

    def _parse_events(self, record: _Record) -> Iterator[SessionEvent]:
        match record:
            case _Record("user") if record.text:
                yield session_events.Prompted(record.text)
            case _Record("assistant"):
                yield from self._parse_reply(record)
            case _Record("tool_result", tool_call_result=_Result(call_id, status, display)):
                yield session_events.ToolEnded(call_id)
                if status == "cancelled":
                    yield session_events.Interrupted()
                elif isinstance(display, str) and display.startswith("User has provided"):
                    yield session_events.UserTextEntered(
                        "\n".join(re.findall(r"\*\*: (.*)", display))
                    )
            case _Record(
                "system", system_payload=_Payload(_Telemetry("qwen-code.api_response") as telemetry)
            ):
                if not telemetry.subagent_name:
                    yield session_events.ReplyCompleted()
            case _Record("system", "chat_compression"):
                yield session_events.ContextUsed(None)
            case _Record("system", system_payload=_Payload(custom_title=title)) if title:
                yield session_events.TitleChanged(title)
            case _Record(
                "system", system_payload=_Payload(_Telemetry("qwen-code.api_error") as error)
            ):
                if not error.subagent_name:
                    yield session_events.Failed(error.error_message)
                    if error.status_code == 429 or str(error.status_code).startswith("5"):
                        yield session_events.Retrying(if_failed=True)

    def _parse_reply(self, record: _Record) -> Iterator[SessionEvent]:
        yield session_events.Replied(record.uuid)
        if record.model:
            yield session_events.ModelChosen(record.model)
        if record.usage_metadata:
            yield session_events.ContextUsed(record.usage_metadata.prompt_token_count)
        if record.context_window_size:
            yield session_events.WindowReported(record.context_window_size)
        calls = [part.function_call for part in record.message.parts if part.function_call]
        yield (
            session_events.AssistantMessage(record.text)
            if calls
            else session_events.TurnEnded(record.text, may_be_truncated=True)
        )
        for call in calls:
            yield from self.tools.parse_call(call.name, call.args, call.id)
