"""Kimi Code: `sessions/<project>/<session>/agents/<agent>/wire.jsonl`, with `main` among them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from irrlicht_daemon.agents import base, session_events
from irrlicht_daemon.agents.base import Spend, Transcript
from irrlicht_daemon.agents.capabilities import PermissionLog, SidecarFiles
from irrlicht_daemon.agents.decoding import Count, Decoder, EpochMillis
from irrlicht_daemon.agents.dialogs import (
    DialogKeys,
    Dialogs,
    parse_numbered_options,
    remove_whitespace,
)
from irrlicht_daemon.agents.input_box import InputBox
from irrlicht_daemon.agents.jsonl import JsonlAgent
from irrlicht_daemon.agents.requests import Request
from irrlicht_daemon.agents.screen import ScreenPatterns, ScreenSupport
from irrlicht_daemon.agents.session_events import Entry, Identity, SessionEvent
from irrlicht_daemon.agents.tools import CallSubject, Tools
from irrlicht_daemon.core.files import read_small_file

_NOT_SESSIONS = base.make_word_set("""
    doctor export fork install-desktop login migrate provider rc server session upgrade vis web
    --help -h --version -V
""")
_BILLING_PREFIXES = (b'{"type":"profile.', b'{"type":"llm.request', b'{"type":"usage.')
_DISPLAYED_ARGUMENTS = base.make_word_set("command cwd description path plan")
_MIN_WINDOW = 200_000
"""A request's `maxTokens` is the whole window, unless the model has a smaller limit on output."""


class _Usage(Struct, rename="camel"):
    input_other: Count = 0
    output: Count = 0
    input_cache_read: Count = 0
    input_cache_creation: Count = 0


class _Part(Struct):
    type: str = ""
    text: str = ""


class _Event(Struct, rename="camel"):
    type: str = ""
    part: _Part | None = None
    step_uuid: str = ""
    tool_call_id: str = ""
    name: str = ""
    args: Any = None


class _Environment(Struct):
    cwd: str = ""


class _Record(Struct, rename="camel"):
    type: str
    time: EpochMillis | None = None
    id: Any = None
    kind: str = ""
    reason: Any = None
    error: Any = None
    input: list[_Part] | str | None = None
    event: _Event | None = None
    request: Any = None
    response: Any = None
    model: str = ""
    max_tokens: Count | None = None
    tokens: Count | None = None
    usage: _Usage | None = None
    environment_disclosure: _Environment | None = None


class _State(Struct, rename="camel"):
    cwd: str = ""
    title: str | None = None
    is_custom_title: bool = False


class _Decision(Struct, rename="camel"):
    type: str
    tool_call_id: str
    result: Any = None


_decode_decision = Decoder(_Decision)
_decode_record = Decoder(_Record)
_decode_state = Decoder(_State)

_FOOTER = r"(?:\n .*){1,3}\Z"
_BOX = rf"^ ╭─+╮\n │ >(.*(?:\n │.*)*)\n ╰─+╯{_FOOTER}"
_SCREEN = ScreenPatterns(
    input_box=_BOX, typed=_BOX, startup=r"^  Trust this folder\?(?:\n .*)+\n ─{10,}\Z"
)
_COMMAND_DIALOG = re.compile(
    rf"^ ─{{10,}}\n   ▶ Run this command\?\n   cwd: .*\n   \$ ((?:.*\n)+?)"
    rf"((?:   [▶ ] \d\. .*\n)+)   ↑/↓ .*\n ─{{10,}}{_FOOTER}",
    re.MULTILINE,
)


def _read_sidecar_events(transcript: Transcript) -> Iterator[SessionEvent]:
    state = _decode_state(read_small_file(transcript.path.parents[2] / "state.json")) or _State()
    if state.cwd:
        yield session_events.DirectoryChanged(state.cwd)
    if state.title and not transcript.identity.parent_id:
        yield session_events.TitleChanged(state.title, state.is_custom_title)


def _read_decisions(record: bytes) -> dict[str, bool]:
    match _decode_decision(record) if b"record_approval_result" in record else None:
        case _Decision("permission.record_approval_result", call_id, {"decision": decision}):
            return {call_id: decision == "approved"}
    return {}


class _Tools(Tools):
    def parse_subject(self, tool: str, arguments: Mapping[str, object]) -> CallSubject | None:
        """Keep the description, because Kimi's dialog displays it under the command."""
        match tool, arguments:
            case "Bash", {"command": str(command), **rest}:
                return command, rest
        return None


_TOOLS = _Tools(interactive=frozendict({"AskUserQuestion": "question", "ExitPlanMode": "plan"}))


def _find_dialog_keys(request: Request, screen: str, cwd: str) -> DialogKeys | None:
    dialog = _COMMAND_DIALOG.search(screen)
    if not dialog or not request.subject or not isinstance(request.subject, str):
        return None
    expected = remove_whitespace(
        request.subject, str(request.extra_arguments.get("description") or "")
    )
    options = parse_numbered_options(dialog[2].splitlines())
    allow, deny = options.get("Approve once"), options.get("Reject")
    if remove_whitespace(dialog[1]) != expected or not allow or not deny:
        return None
    lines = screen[dialog.start() : dialog.end(2)].splitlines()
    shows_queue = not _is_last_call(request.subject, screen[: dialog.start()])
    return DialogKeys(lines, allow, deny, shows_queue=shows_queue)


class Kimi(JsonlAgent):
    name = program = "kimi"
    label = "Kimi"
    resume_command = ("kimi", "--session")
    repository = "MoonshotAI/kimi-code"
    home_directory = ".kimi-code"
    home_variable = "KIMI_CODE_HOME"
    transcript_directory = "sessions"
    tools = _TOOLS
    counting_version = 2

    screen = ScreenSupport(
        _SCREEN,
        input_box=InputBox(mention="", attaches_paths=False),
        dialogs=Dialogs(_find_dialog_keys, follows_call_order=True),
    )
    sidecar_files = SidecarFiles(_read_sidecar_events)
    permission_log = PermissionLog(_read_decisions, includes_requests=True)

    def is_process(self, argv: Sequence[str]) -> bool:
        program, arguments = base.split_command(argv)
        return program.name in ("kimi", "kimi-code") and _NOT_SESSIONS.isdisjoint(arguments[:1])

    def identify(self, path: Path, first_record: bytes) -> Identity | None:
        match path.parts[-4:]:
            case [session_id, "agents", "main", "wire.jsonl"]:
                return Identity(self.name, session_id)
            case [session_id, "agents", agent, "wire.jsonl"]:
                return Identity(self.name, f"{agent}.{session_id}", session_id)
        return None

    def get_transcript_glob(self, session_id: str) -> str:
        return f"*/{session_id}*/agents/main/wire.jsonl"

    def parse_record(self, record: bytes) -> Entry | None:
        decoded = _decode_record(record)
        if not decoded or not ("." in decoded.type or decoded.type == "metadata"):
            return None
        return Entry(decoded.time and decoded.time / 1000, tuple(self._parse_events(decoded)))

    def parse_spends(self, record: bytes, memo: dict[str, str]) -> Sequence[Spend]:
        """Return the request in `record`.

        A usage record names the model by the user's alias, so the name is taken from the preceding
        request record.
        """
        is_relevant = record.startswith(_BILLING_PREFIXES) or not record.startswith(b'{"type":"')
        match _decode_record(record) if is_relevant else None:
            case _Record("profile.bind", environment_disclosure=_Environment(cwd)):
                memo["cwd"] = cwd
            case _Record("llm.request", model=model):
                memo["model"] = model
            case _Record(
                "usage.record",
                float(at_ms),
                usage=_Usage(uncached, output, cache_read, cache_write),
            ):
                former_key = f"{at_ms:.0f}:{uncached}:{cache_read}"
                key = f"{former_key}:{output}"  # parallel subagents can end in the same millisecond
                tokens = uncached, output, cache_read, cache_write
                model = memo.get("model", "")
                return [Spend(key, at_ms / 1000, model, *tokens, former_keys=(former_key,))]
        return ()

    def _parse_events(self, record: _Record) -> Iterator[SessionEvent]:
        match record:
            case _Record("turn.prompt", input=list(parts)):
                yield session_events.Prompted("\n".join(part.text for part in parts if part.text))
            case _Record("context.append_loop_event", event=_Event() as event):
                yield from self._parse_step(event)
            case _Record("llm.request", kind="loop"):
                yield session_events.ModelChosen(record.model)
                if record.max_tokens and record.max_tokens >= _MIN_WINDOW:
                    yield session_events.WindowReported(record.max_tokens)
            case _Record(
                "token_counting.measured" | "token_counting.turn_recorded", tokens=int(token_count)
            ):
                yield session_events.ContextUsed(token_count)
            case _Record("interaction.request", id=str(request_id), request=dict(request)):
                yield from self._parse_interaction(record.kind, request_id, request)
            case _Record("interaction.resolved", id=str(request_id)):
                yield session_events.ToolEnded(request_id)
                match record.response:
                    case {"answers": dict(answers)}:
                        yield session_events.UserTextEntered("\n".join(map(str, answers.values())))
            case _Record("turn.step.retrying"):
                yield session_events.Retrying()
            case _Record("turn.ended", reason="cancelled"):
                yield session_events.Interrupted()
            case _Record("turn.ended", reason="completed"):
                yield session_events.TurnEnded()
            case _Record("turn.ended", error={"message": str(message)} | str(message)):
                yield session_events.Failed(message)
            case _Record("turn.ended"):
                yield session_events.Failed("")

    def _parse_step(self, event: _Event) -> Iterator[SessionEvent]:
        match event:
            case _Event("content.part", _Part("text", text)):
                yield session_events.Replied(event.step_uuid)
                yield session_events.AssistantMessage(text)
            case _Event("tool.call"):
                yield session_events.Replied(event.step_uuid)
                # Only `ToolStarted`: the interaction has a record of its own.
                yield next(self.tools.parse_call(event.name, event.args, event.tool_call_id))
            case _Event("tool.result"):
                yield session_events.ToolEnded(event.tool_call_id)

    def _parse_interaction(
        self, kind: str, request_id: str, request: dict[str, Any]
    ) -> Iterator[SessionEvent]:
        """Yield the call and its request.

        The call's own record is written only once it is allowed.
        """
        if kind == "question":
            yield self.tools.parse_question("AskUserQuestion", request, request_id)
            return
        tool = str(request.get("toolName"))
        display = request.get("display")
        arguments = {}
        if isinstance(display, dict):
            arguments = {
                name: value for name, value in display.items() if name in _DISPLAYED_ARGUMENTS
            }
        yield next(self.tools.parse_call(tool, arguments, str(request.get("toolCallId"))))
        input_request = self.tools.parse_question(tool, arguments)
        yield session_events.InputRequested(
            input_request.reason, input_request.question, request_id, input_request.signature
        )


def _is_last_call(command: str, history: str) -> bool:
    """Return whether `command` is the last call listed in `history`, and no other resembles it.

    The transcript has a call only once it is asked about, but the screen lists the whole batch.
    """
    matches = []
    for heading in re.findall(r"(?m)^ ● (.*)", history):
        prefix = re.fullmatch(r"Running a command · \$ (.+?)(?:…|\.\.\.)?", heading)
        matches.append(
            prefix is not None
            and remove_whitespace(command).startswith(remove_whitespace(prefix[1]))
        )
    return matches.count(True) == 1 and matches[-1]
