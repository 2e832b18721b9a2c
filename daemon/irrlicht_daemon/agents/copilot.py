"""Copilot CLI: `session-state/<id>/events.jsonl`. Its subagents write into the same file."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from irrlicht_daemon.agents import base, session_events
from irrlicht_daemon.agents.base import Spend, Transcript
from irrlicht_daemon.agents.capabilities import EnvironmentMarker, PermissionLog, PidFileLock
from irrlicht_daemon.agents.decoding import Count, Decoder, to_epoch_seconds
from irrlicht_daemon.agents.dialogs import (
    DialogKeys,
    Dialogs,
    get_box_lines,
    matches_change,
    parse_inner_box,
    parse_last_box,
    parse_numbered_options,
    remove_whitespace,
)
from irrlicht_daemon.agents.input_box import InputBox
from irrlicht_daemon.agents.jsonl import JsonlAgent
from irrlicht_daemon.agents.requests import FileChange, Request
from irrlicht_daemon.agents.screen import ScreenPatterns, ScreenSupport
from irrlicht_daemon.agents.session_events import Entry, Identity, SessionEvent
from irrlicht_daemon.agents.tools import Tools, build_permission_request
from irrlicht_ipc.reasons import Reason

_NOT_SESSIONS = base.make_word_set("--help -h --version -v")


class _Usage(Struct, rename="camel"):
    model: str = ""
    input_tokens: Count = 0
    """Includes cached tokens."""
    output_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    max_prompt_tokens: Count | None = None
    api_call_id: str = ""


class _Context(Struct):
    cwd: str = ""
    branch: str | None = None


class _Data(Struct, rename="camel"):
    content: Any = None
    message: Any = None
    message_id: str | None = None
    title: Any = None
    context: _Context | str | None = None
    selected_model: str | None = None
    new_model: str | None = None
    tool_requests: list[Any] | None = None
    tool_call_id: str | None = None
    tool_name: str = ""
    arguments: Any = None
    request_id: str | None = None
    permission_request: Any = None
    response: Any = None
    result: Any = None
    usage: _Usage | None = None


class _Record(Struct, rename="camel"):
    type: str
    data: _Data = field(default_factory=_Data)
    id: str = ""
    timestamp: datetime | None = None
    agent_id: str | None = None


_decode_record = Decoder(_Record)

_QUEUE_HEADING = re.compile(r"(?m)^Permission request \([1-9]\d* remaining\)\n╭")
_FILE_DIALOG = re.compile(
    r"(?m)^ \S.* \+\d+ -\d+ *\n(?: *\n| [^\d ].*\n)+((?:.*\n)+?)"
    r" Do you want to (?:create|edit)\s((?:.*\n)*?.*)\? *\n(?: *\n)* [❯ ] 1\. "
)

_BOX = r"^─{10,}\n❯(.*(?:\n  .*)*)\n─{10,}"
_SCREEN = ScreenPatterns(
    input_box=rf"{_BOX}(?:\n.*){{1,2}}\Z",
    typed=rf"{_BOX}(?:\n.*){{1,2}}\Z",
    busy=r"^─{10,}\n .*\besc (?:esc|to cancel).*\Z",
    startup=r"^│ Confirm folder trust.*\n(?:│.*\n)+╰─+╯\Z",
)


def _read_lock_pids(transcript: Transcript) -> Iterator[tuple[int, float]]:
    for lock in transcript.path.parent.glob("inuse.*.lock"):
        with suppress(OSError, ValueError):
            yield int(lock.suffixes[0][1:]), lock.stat().st_mtime


def _read_decisions(record: bytes) -> dict[str, bool]:
    match _decode_record(record) if b'"permission.completed"' in record else None:
        case _Record(
            "permission.completed", _Data(tool_call_id=str(call_id), result={"kind": str(kind)})
        ):
            return {call_id: kind.startswith("approved")}
    return {}


class _Tools(Tools):
    def parse_question(
        self, tool: str, arguments: object, call_id: str | None = None
    ) -> session_events.InputRequested:
        match tool, arguments:
            case "ask_user", {"message": str(question)} | {"question": str(question)}:
                return session_events.InputRequested(Reason.QUESTION, question, call_id)
        return super().parse_question(tool, arguments, call_id)


_TOOLS = _Tools(
    interactive=frozendict({"ask_user": "question", "exit_plan_mode": "plan"}),
    kinds=frozendict({"bash": "shell", "create": "write", "edit": "edit"}),
)


def _find_dialog_keys(request: Request, screen: str, cwd: str) -> DialogKeys | None:
    lines = parse_last_box(screen)
    match request.subject:
        case FileChange() as change:
            is_match = _matches_file_dialog(change, cwd, lines)
        case str(command) if command:
            is_match = remove_whitespace(*parse_inner_box(lines)) == remove_whitespace(command)
        case _:
            return None
    allow = parse_numbered_options(lines).get("Yes")
    if not is_match or not allow:
        return None
    shows_queue = bool(_QUEUE_HEADING.search(screen))
    return DialogKeys(get_box_lines(screen), allow, "\x1b", shows_queue=shows_queue)


class Copilot(JsonlAgent):
    name = program = "copilot"
    label = "Copilot"
    resume_command = ("copilot", "--resume")
    repository = "github/copilot-cli"
    home_directory = ".copilot"
    home_variable = "COPILOT_HOME"
    transcript_directory = "session-state"
    tools = _TOOLS
    counting_version = 3

    screen = ScreenSupport(
        _SCREEN, input_box=InputBox(attaches_paths=False), dialogs=Dialogs(_find_dialog_keys)
    )
    environment_marker = EnvironmentMarker("COPILOT_AGENT_SESSION_ID", identifies="session")
    transcript_lock = PidFileLock(_read_lock_pids)
    permission_log = PermissionLog(_read_decisions, includes_requests=True)

    def is_process(self, argv: Sequence[str]) -> bool:
        """Match a session. AWS's unrelated `copilot` always takes a subcommand."""
        program, arguments = base.split_command(argv)
        is_copilot = program.name == "copilot" or program.match("@github/copilot/*.js")
        first_argument = next(iter(arguments), "-")
        return is_copilot and first_argument.startswith("-") and first_argument not in _NOT_SESSIONS

    def identify(self, path: Path, first_record: bytes) -> Identity | None:
        return Identity(self.name, path.parent.name) if path.name == "events.jsonl" else None

    def get_transcript_glob(self, session_id: str) -> str:
        return f"{session_id}*/events.jsonl"

    def parse_record(self, record: bytes) -> Entry | None:
        decoded = _decode_record(record)
        if not decoded or not ("." in decoded.type or decoded.type == "abort"):
            return None
        main_events = () if decoded.agent_id else self._parse_main_agent_events(decoded)
        return Entry(
            to_epoch_seconds(decoded.timestamp), (*main_events, *self._parse_tool_events(decoded))
        )

    def parse_spends(self, record: bytes, memo: dict[str, str]) -> Sequence[Spend]:
        match _decode_record(record) if b'"session.' in record[:64] else None:
            case _Record("session.usage_record", _Data(usage=_Usage() as usage)) as decoded:
                cache_read, cache_write = usage.cache_read_tokens, usage.cache_write_tokens
                uncached = max(0, usage.input_tokens - cache_read - cache_write)
                at = to_epoch_seconds(decoded.timestamp) or 0
                spend = Spend(
                    decoded.id,
                    at,
                    usage.model,
                    uncached,
                    usage.output_tokens,
                    cache_read,
                    cache_write,
                )
                return [base.identify_by_reply(spend, usage.api_call_id)]
            case _Record(data=_Data(context=_Context(cwd, branch))) if cwd:
                memo["cwd"] = cwd
                memo["branch"] = branch or ""
        return ()

    def _parse_main_agent_events(self, record: _Record) -> Iterator[SessionEvent]:
        data = record.data
        if isinstance(data.context, _Context) and data.context.cwd:
            yield session_events.DirectoryChanged(data.context.cwd)
        model = data.new_model or data.selected_model
        if model:
            yield session_events.ModelChosen(model)
        match record.type, data:
            case "user.message", _Data(content=str(text)):
                yield session_events.Prompted(text)
            case "assistant.message", _Data(content=text):
                yield session_events.Replied(data.message_id or record.id)
                message_text = text if isinstance(text, str) else ""
                yield (
                    session_events.AssistantMessage(message_text)
                    if data.tool_requests
                    else session_events.TurnEnded(message_text)
                )
            case "session.usage_record", _Data(usage=_Usage() as usage):
                yield session_events.ContextUsed(usage.input_tokens)
                if usage.max_prompt_tokens:
                    yield session_events.WindowReported(usage.max_prompt_tokens)
            case "session.title_changed", _Data(title=str(title)):
                yield session_events.TitleChanged(title)
            case "session.compaction_complete", _:
                yield session_events.ContextUsed(None)
            case "session.error", _:
                yield session_events.Failed(str(data.message or ""))
            case "abort", _:
                yield session_events.Interrupted()

    def _parse_tool_events(self, record: _Record) -> Iterator[SessionEvent]:
        """Yield the calls and prompts. Those of a subagent are attributed to the session."""
        data = record.data
        match record.type, data:
            case "tool.execution_start", _Data(tool_call_id=str(call_id)):
                yield from self.tools.parse_call(data.tool_name, data.arguments, call_id)
            case "tool.execution_complete", _Data(tool_call_id=str(call_id)):
                yield session_events.ToolEnded(call_id)
            case "permission.requested", _Data(permission_request={"kind": str(kind)} as request):
                subjects = (
                    request.get(key) for key in ("fullCommandText", "fileName", "path", "url")
                )
                arguments = {"command": next(filter(None, subjects), None)}
                yield build_permission_request(kind, arguments, data.request_id)
            case "permission.completed", _Data(request_id=str(request_id)):
                yield session_events.ToolEnded(request_id)
            case "human_response.recorded", _Data(response={"content": dict(answers)}):
                yield session_events.UserTextEntered("\n".join(map(str, answers.values())))


def _matches_file_dialog(change: FileChange, cwd: str, lines: Sequence[str]) -> bool:
    dialog = _FILE_DIALOG.search("\n".join(lines))
    if not dialog:
        return False
    path = "".join(part.strip() for part in dialog[2].split("\n"))
    return matches_change(change, cwd, path, dialog[1].splitlines())
