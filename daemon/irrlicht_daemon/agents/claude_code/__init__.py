"""Claude Code: `projects/<project>/<session>.jsonl`, and a status file for each process."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path, PurePath

from msgspec import Raw, Struct

from irrlicht_daemon.agents import base, session_events
from irrlicht_daemon.agents.base import (
    Spend,
    Transcript,
)
from irrlicht_daemon.agents.capabilities import (
    ContextSettings,
    EnvironmentMarker,
    HostProcess,
    PermissionLog,
    SidecarFiles,
    StatusFile,
    StatusFiles,
)
from irrlicht_daemon.agents.claude_code import billing, context
from irrlicht_daemon.agents.decoding import Count, Decoder, to_epoch_seconds
from irrlicht_daemon.agents.hook_settings import (
    APPROVE_OPTION,
    HookDialect,
    HookEvent,
    HookSettings,
)
from irrlicht_daemon.agents.input_box import InputBox
from irrlicht_daemon.agents.jsonl import JsonlAgent
from irrlicht_daemon.agents.requests import FileChange
from irrlicht_daemon.agents.screen import ScreenPatterns, ScreenSupport
from irrlicht_daemon.agents.session_events import Entry, Identity, Intent, SessionEvent, Status
from irrlicht_daemon.agents.tools import CallSubject, Tools
from irrlicht_daemon.core.files import read_small_file
from irrlicht_daemon.core.text import make_redacted_excerpt
from irrlicht_ipc import hook
from irrlicht_ipc.reasons import Reason

_NOT_SESSIONS = base.make_word_set("""
    accept-program agents attach auth auto-mode config daemon doctor gateway import install kill
    logs mcp plugin plugins purge respawn rm setup-token stop ultrareview update upgrade
    --bg-pty-host --bg-spare --chrome-native-host --claude-in-chrome-mcp --ripgrep
    --help -h --version -v
""")
_IGNORED_TYPES = base.make_word_set("""
    agent-color agent-name agent-setting api-request api-request-blob api-request-route
    api-request-shape artifact-autoreact-ledger artifact-comment-monitor atis-latch attachment
    attribution-snapshot bridge-session call-started content-replacement continued-in cost-state
    declined-call ended-by-model file-history-delta file-history-snapshot fork-context-ref
    frame-link history-suppression isolation-latch last-prompt marble-origami-commit
    marble-origami-reset marble-origami-snapshot mode observer-ref permission-mode pr-link progress
    queue-operation relocated speculation-accept summary system tag task-summary tools-used
    worktree-state
""")
_STARTS_NO_TURN = ("<command-name>", "<local-command-", "<bash-", "<user-memory-input>")
_NO_MODEL = "<synthetic>"
_DENIAL_PREFIX = "To tell you how to proceed, the user said:"
_STATUSES = {
    "busy": Status("working", Reason.PROMPT, 0),
    "idle": Status("finished", Reason.TURN_DONE, 0),
    "shell": Status("working", Reason.BACKGROUND, 0),
    "waiting": Status("waiting", Reason.QUESTION, 0),
}
_WAITING_STATUSES = {
    "permission prompt": Status("waiting", Reason.PERMISSION, 0),
    "sandbox request": Status("waiting", Reason.PERMISSION, 0, "Network access from the sandbox"),
    "worker request": Status("waiting", Reason.PERMISSION, 0),
    "goal proposal": Status("waiting", Reason.QUESTION, 0, "Accept the proposed goal?"),
    "dialog open": Status("waiting", Reason.QUESTION, 0, has_dialog=True),
}

# Since this version, the agent's own prompt stays usable during the hook, and it has a status file.
_APPROVAL = HookEvent(
    "PermissionRequest",
    (2, 1, 358),
    blocks=True,
    timeout_s=24 * 3600,
    arguments=(hook.APPROVE_OPTION,),
    option=APPROVE_OPTION,
)


def _parse_prompt(text: str) -> Iterator[SessionEvent]:
    if text.startswith("<task-notification>"):
        yield from _parse_task_notification(text)
        yield session_events.Prompted("")
    elif text.startswith("[Request interrupted by user"):
        yield session_events.Interrupted()
    elif not text.startswith(_STARTS_NO_TURN):
        # A skill starts with its message tag. A local command starts with its name tag.
        skill = re.match(r"<command-message>.*?<command-name>(.*?)<", text[:1000], re.DOTALL)
        yield session_events.Prompted(skill[1] if skill else text)


def _parse_task_notification(notification: str) -> Iterator[SessionEvent]:
    for task_id in re.findall(r"<task-id>([\w-]+)</task-id>", notification):
        yield session_events.SubagentEnded(_HOOK_DIALECT.get_subagent_id(task_id))


_HOOK_DIALECT = HookDialect(subagent_prefix="agent-", parse_prompt=_parse_prompt)

# An agent that is exiting does not wait for a background hook, so `SessionEnd` blocks.
_HOOKS = HookSettings(
    dialect=_HOOK_DIALECT,
    has_status_line=True,
    async_since=(2, 1, 78),
    events=(
        HookEvent("SessionStart", (2, 0, 42)),
        HookEvent("UserPromptSubmit", (2, 0, 42)),
        HookEvent("PreToolUse", (2, 0, 42)),
        HookEvent("PostToolUse", (2, 0, 42)),
        HookEvent("PostToolUseFailure", (2, 1, 78)),
        HookEvent("PermissionRequest", (2, 1, 10)),
        _APPROVAL,
        HookEvent("Notification", (2, 0, 42)),
        HookEvent("PreCompact", (2, 1, 78)),  # older, but of no use without its end
        HookEvent("PostCompact", (2, 1, 78)),
        HookEvent("SubagentStart", (2, 1, 78)),
        HookEvent("SubagentStop", (2, 0, 42)),
        HookEvent("Stop", (2, 0, 42)),
        HookEvent("StopFailure", (2, 1, 78)),
        HookEvent("Interrupt", (2, 1, 358)),
        HookEvent("SessionEnd", (2, 0, 42), blocks=True),
    ),
)


class _Block(Struct):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: object = None
    tool_use_id: str = ""


class _Message(billing.Billed):
    content: str | list[_Block] = ""

    @property
    def blocks(self) -> list[_Block]:
        return [_Block("text", self.content)] if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.blocks if block.type == "text")


class _ToolOutcome(Struct, rename="camel"):
    agent_id: str | None = None
    status: object = None
    answers: object = None


class _Attachment(Struct):
    prompt: object = None


class _Compaction(Struct, rename="camel"):
    post_tokens: Count | None = None


class _Record(Struct, rename="camel"):
    type: str
    subtype: str = ""
    timestamp: datetime | None = None
    cwd: str = ""
    entrypoint: str = ""
    message: _Message | str | None = None
    agent_id: str | None = None
    is_sidechain: bool = False
    is_meta: bool = False
    is_compact_summary: bool = False
    is_api_error_message: bool = False
    tool_use_result: _ToolOutcome | str | list[Raw] | None = None
    attachment: _Attachment | None = None
    compact_metadata: _Compaction | None = None
    ai_title: str = ""
    custom_title: str = ""
    operation: object = None
    content: object = None


class _StatusRecord(Struct, rename="camel"):
    pid: Count
    session_id: str
    cwd: str | None = None
    proc_start: str | int | None = None
    status: str | None = None
    waiting_for: str | None = None
    status_updated_at: float = 0
    prompted_at: float | None = None
    spare: bool = False
    parked_job_id: str | None = None
    name: str | None = None
    name_source: str | None = None

    @property
    def title(self) -> session_events.TitleChanged | None:
        """The session's name, unless it is merely derived from the directory."""
        if not self.name or self.name_source in ("derived", "collision"):
            return None
        return session_events.TitleChanged(
            make_redacted_excerpt(self.name), by_user=self.name_source == "user"
        )


class _SubagentMetadata(Struct):
    description: str


class _HookDecision(Struct, rename={"call_id": "toolUseID", "event": "hookEvent"}):
    type: str
    decision: str
    call_id: str
    event: str


class _DecisionRecord(Struct):
    attachment: _HookDecision


_decode_decision = Decoder(_DecisionRecord)
_decode_record = Decoder(_Record)
_decode_status = Decoder(_StatusRecord)
_decode_subagent_metadata = Decoder(_SubagentMetadata)


_INPUT_BOX = r"^─{10}.*\n[❯>!].*(?:\n  .*)*\n─{10}.*(?:\n.*){0,8}\Z"
_SCREEN = ScreenPatterns(
    input_box=_INPUT_BOX,
    typed=r"^(?:─{10}.*\n[❯>]|─── ↑ \d+ more ─+\n )(.*(?:\n  .*)*)\n─{10}.*(?:\n.*){0,8}\Z",
    startup=(
        r"(?i)trust (?:this folder|the files)|select login method|choose the text style"
        r"|paste code here|login successful|use this API key|MCP servers? found"
        r"|running in bypass permissions mode|allow external CLAUDE\.md"
        r"|press enter to continue…?\Z"
    ),
    # On the spinner's line. What the model or a tool prints is indented, or follows a bullet.
    retry=rf"^[·✢✳✶✻✽*] (?:.*\n )?.*[Rr]etrying\b.*\battempt \d+.*\n(?: .*\n){{0,12}}{_INPUT_BOX}",
)


def _read_sidecar_events(transcript: Transcript) -> Iterator[SessionEvent]:
    metadata = _decode_subagent_metadata(read_small_file(transcript.path.with_suffix(".meta.json")))
    if metadata:
        yield session_events.TitleChanged(metadata.description)


def _read_decisions(record: bytes) -> dict[str, bool]:
    """Return only the decisions of a PermissionRequest hook, not those of the terminal."""
    match _decode_decision(record) if b'"hook_permission_decision"' in record else None:
        case _DecisionRecord(
            _HookDecision("hook_permission_decision", decision, call_id, "PermissionRequest")
        ):
            return {call_id: decision == "allow"}
    return {}


def _read_context_rule(
    transcript: Transcript, launch: base.Launch, provider: str
) -> session_events.ContextRule:
    return context.read_rule(base.get_agent_home(transcript), launch)


def _is_host_process(argv: Sequence[str]) -> bool:
    """Return whether `argv` is the background service, or the pty host of one of its sessions.

    The session itself is a `bg-spare` child, identified by its status file once it is claimed.
    """
    program, arguments = base.split_command(argv)
    if program.name == "claude bg-pty-host":
        return True
    has_host_arguments = (
        tuple(arguments[:2]) == ("daemon", "run") or "--bg-pty-host" in arguments[:1]
    )
    return has_host_arguments and _is_claude(program)


def _parse_status_file(content: bytes) -> StatusFile | None:
    record = _decode_status(content)
    if not record:
        return None
    if record.spare and not record.prompted_at:
        return None  # a spare process of the background service, not yet used
    status = _STATUSES.get(record.status or "")
    if record.status == "waiting":
        status = _WAITING_STATUSES.get(record.waiting_for or "", status)
    if status:
        status = replace(status, at=record.status_updated_at / 1000)
    ticks = int(str(record.proc_start)) if str(record.proc_start).isdecimal() else None
    is_parked = bool(record.parked_job_id)
    return StatusFile(
        record.pid, ticks, record.session_id, record.cwd, status, is_parked, record.title
    )


class _Tools(Tools):
    def parse_subject(self, tool: str, arguments: Mapping[str, object]) -> CallSubject | None:
        match tool, arguments:
            case "ExitPlanMode", {"plan": str(plan), **rest}:
                rest.pop("planFilePath", None)
                return plan, rest
            case "ExitPlanMode", _:
                raise ValueError("the plan's text is missing")
        match super().parse_subject(tool, arguments):
            case FileChange() as change, extra_arguments:
                return change._replace(deletes_line_break=True), extra_arguments
            case subject:
                return subject


_TOOLS = _Tools(
    interactive=frozendict({"AskUserQuestion": "question", "ExitPlanMode": "plan"}),
    kinds=frozendict({"Bash": "shell", "Write": "write", "Edit": "edit"}),
)


class ClaudeCode(JsonlAgent):
    name = "claude-code"
    label = "Claude"
    program = "claude"
    resume_command = ("claude", "--resume")
    repository = "anthropics/claude-code"
    home_directory = ".claude"
    home_variable = "CLAUDE_CONFIG_DIR"
    transcript_directory = "projects"
    tools = _TOOLS
    counting_version = 4

    hooks = _HOOKS
    screen = ScreenSupport(_SCREEN, input_box=InputBox(attaches_paths=False, max_paste_chars=700))
    status_files = StatusFiles("sessions", _parse_status_file)
    host_process = HostProcess(_is_host_process)
    environment_marker = EnvironmentMarker("CLAUDE_PID", identifies="pid")
    sidecar_files = SidecarFiles(_read_sidecar_events)
    permission_log = PermissionLog(_read_decisions)
    context_settings = ContextSettings(_read_context_rule, context.VARIABLES)

    def is_process(self, argv: Sequence[str]) -> bool:
        program, arguments = base.split_command(argv)
        is_launcher = "--bg" in arguments or "--background" in arguments
        return _is_claude(program) and _NOT_SESSIONS.isdisjoint(arguments[:1]) and not is_launcher

    def parse_intent(self, argv: Sequence[str]) -> Intent:
        """Parse `argv`. An editor that controls the agent over stdio names a permission tool."""
        launch = base.Launch(argv=argv)
        is_programmatic = bool(
            {"-p", "--print"} & set(argv) or launch.get_option("--output-format")
        )
        is_unattended = is_programmatic and not launch.get_option("--permission-prompt-tool")
        return replace(super().parse_intent(argv), is_unattended=is_unattended)

    def identify(self, path: Path, first_record: bytes) -> Identity | None:
        for directory in path.parents[:3]:
            if directory.name == "subagents":
                is_agent = path.name.startswith("agent-")
                return Identity(self.name, path.stem, directory.parent.name) if is_agent else None
        return Identity(self.name, path.stem)

    def get_transcript_glob(self, session_id: str) -> str:
        return f"*/{session_id}*.jsonl"

    def parse_record(self, record: bytes) -> Entry | None:
        decoded = _decode_record(record)
        if decoded is None:
            return None
        events = self._parse_events(decoded)
        if events is None:
            return None
        if decoded.cwd:
            events.append(session_events.DirectoryChanged(decoded.cwd))
        return Entry(to_epoch_seconds(decoded.timestamp), tuple(events))

    def parse_spends(self, record: bytes, memo: dict[str, str]) -> Sequence[Spend]:
        return billing.parse_spends(record, memo)

    def _parse_events(self, record: _Record) -> list[SessionEvent] | None:
        match record:
            case _Record(is_sidechain=True, agent_id=None):
                return []  # old versions mix a subagent's records into its parent's file
            case _Record(type="user", message=_Message() as message):
                return list(self._parse_user_record(record, message))
            case _Record(type="assistant", message=_Message() as message):
                return list(self._parse_assistant_record(record, message))
            case _Record(type="system", subtype="turn_duration"):
                return [session_events.TurnEnded()]
            case _Record(type="system", subtype="api_error"):
                return [session_events.Retrying()]
            case _Record(type="system", subtype="compact_boundary", compact_metadata=compaction):
                return [session_events.ContextUsed(compaction.post_tokens if compaction else None)]
            case _Record(type="attachment", attachment=_Attachment(prompt=str(text))):
                return list(_parse_task_notification(text))
            case _Record(type="queue-operation", operation="enqueue", content=str(text)):
                return [] if text.startswith("<") else [session_events.UserTextEntered(text)]
            case _Record(type="ai-title"):
                return [session_events.TitleChanged(record.ai_title)]
            case _Record(type="custom-title"):
                return [session_events.TitleChanged(record.custom_title, by_user=True)]
        return [] if record.type in _IGNORED_TYPES else None

    def _parse_user_record(self, record: _Record, message: _Message) -> Iterator[SessionEvent]:
        if record.entrypoint.startswith("sdk"):
            yield session_events.Headless()
        results = [block for block in message.blocks if block.type == "tool_result"]
        yield from (session_events.ToolEnded(block.tool_use_id) for block in results)
        match record.tool_use_result:
            case _ToolOutcome(agent_id=str(agent_id), status="async_launched"):
                yield session_events.SubagentStarted(_HOOK_DIALECT.get_subagent_id(agent_id))
            case _ToolOutcome(agent_id=str(agent_id), status="completed"):
                yield session_events.SubagentEnded(_HOOK_DIALECT.get_subagent_id(agent_id))
            case _ToolOutcome(answers=dict(answers)):
                yield session_events.UserTextEntered("\n".join(map(str, answers.values())))
            case str(denial) if _DENIAL_PREFIX in denial:
                yield session_events.UserTextEntered(denial.partition(_DENIAL_PREFIX)[2])
        if not (results or record.is_meta or record.is_compact_summary):
            yield from _parse_prompt(message.text)

    def _parse_assistant_record(self, record: _Record, message: _Message) -> Iterator[SessionEvent]:
        if record.is_api_error_message:
            yield session_events.Failed(message.text)
        if record.is_api_error_message or message.model == _NO_MODEL:
            return
        if message.model:
            yield session_events.ModelChosen(message.model)
        yield session_events.Replied(message.id or "")
        if message.usage:
            # Some gateways report zeros.
            yield session_events.ContextUsed(message.usage.context_tokens or None)

        # Each block of a message has a record with the final stop reason, and thinking comes first.
        is_last = message.stop_reason in ("end_turn", "stop_sequence", "refusal")
        is_thinking_only = (
            all("thinking" in block.type for block in message.blocks) and message.blocks
        )
        if is_last and not is_thinking_only:
            yield session_events.TurnEnded(message.text)
        else:
            yield session_events.AssistantMessage(message.text)
        for block in message.blocks:
            if block.type == "tool_use":
                yield from self.tools.parse_call(block.name, block.input, block.id)


def _is_claude(program: PurePath) -> bool:
    return (
        program.name in ("claude", "claude.exe")
        or program.match("claude-code/cli.js")
        or program.match("claude-agent-sdk/cli.js")
        or program.match("claude/versions/*")
    )
