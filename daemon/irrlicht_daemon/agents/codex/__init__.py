"""Codex: `sessions/YYYY/MM/DD/rollout-<time>-<id>.jsonl`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import Struct

from irrlicht_daemon.agents import base, session_events
from irrlicht_daemon.agents.base import Spend, Transcript
from irrlicht_daemon.agents.capabilities import (
    EnvironmentMarker,
    HostProcess,
    OpenFileLock,
    Server,
    ServerListener,
    SidecarFiles,
)
from irrlicht_daemon.agents.codex import command_line, rollout, spending, trust
from irrlicht_daemon.agents.decoding import Decoder
from irrlicht_daemon.agents.hook_settings import HookEvent, HookSettings
from irrlicht_daemon.agents.input_box import InputBox
from irrlicht_daemon.agents.jsonl import JsonlAgent
from irrlicht_daemon.agents.requests import RequestsCallback
from irrlicht_daemon.agents.screen import ScreenPatterns, ScreenSupport
from irrlicht_daemon.agents.session_events import Entry, Identity, Intent, SessionEvent
from irrlicht_daemon.agents.tools import Tools
from irrlicht_daemon.core.files import read_small_file
lazy from irrlicht_daemon.agents.codex import approvals, server
lazy from irrlicht_daemon.agents.codex.client import connect

_HOOKS = HookSettings(
    file_name="hooks.json",
    async_since=(0, 177, 3),  # older versions skip an async hook entirely
    post_install_hint=(
        "Codex runs new hooks only once you trust them, in a dialog at its next start."
    ),
    will_run=trust.will_run,
    events=(
        HookEvent("SessionStart", (0, 147, 0)),
        HookEvent("UserPromptSubmit", (0, 147, 0)),
        HookEvent("PreToolUse", (0, 147, 0)),
        HookEvent("PostToolUse", (0, 147, 0)),
        # There is no approval hook, because Codex hides its own prompt while a hook waits.
        HookEvent("PermissionRequest", (0, 147, 0)),
        HookEvent("PreCompact", (0, 177, 3)),
        HookEvent("PostCompact", (0, 177, 3)),
        HookEvent("SubagentStart", (0, 177, 3)),
        HookEvent("SubagentStop", (0, 177, 3)),
        HookEvent("Stop", (0, 147, 0)),
        # Codex warns at each start if one of these two has a longer timeout.
        HookEvent("Interrupt", (0, 177, 3), timeout_s=3),
        HookEvent("SessionEnd", (0, 147, 0), blocks=True, timeout_s=3),
    ),
)


class _IndexRecord(Struct):
    id: str
    thread_name: str


_decode_index = Decoder(_IndexRecord)


_SCREEN = ScreenPatterns(
    # A dialog marks its selected option with the same character, but numbers it.
    input_box=(
        r"^›(?! \d+\. ).*(?:\n  (?!\d+\. ).*)*"
        r"(?:\n─{10}.*(?:\n  .*){0,4}|\n  .*(?:for shortcuts|context left).*)\Z"
    ),
    typed=r"^─{10}.*\n›(.*(?:\n  .*)*)\n─{10}.*(?:\n  .*){0,4}\Z",
    startup=(
        r"Trust this folder\?|Do you trust the|Hooks need review|Sign in with ChatGPT"
        r"|Finish signing in|Use your own OpenAI API key|^[›>] \d\. (?:Update now|Skip|Try new)"
    ),
    approval=r"^› \d\. .*(?:\n  .*)*\n  Press enter to confirm or esc to cancel.*\Z",
    plan=r"^  Implement this plan\?(?:\n[› ] .*){2,12}\Z",
    # The status line, with the error under it, is directly above the input box.
    retry=(
        r"^(?:\S )?Reconnecting\.\.\. .*esc to interrupt\).*(?:\n  .*){0,6}"
        r"(?:\n─{10}.*)?\n› .*(?:\n[ ─].*){0,12}\Z"
    ),
    asking_title=r"\A\[ [!.] \] Action Required",
    busy_title=r"\A[⠁-⣿] ",
    background=(
        r"^(?:  |[•◦] .* to interrupt\) · )\d+ background terminals? running · .*\n"
        r"(?:  └.*\n)?(?:─+\n)?›.*(?:\n[ ─].*)*\Z"
    ),
)


@dataclass(frozen=True)
class _CompactionLimit(session_events.ContextRule):
    """A configured limit. It changes when Codex compacts, but not its context percentage."""

    tokens: int

    def compute_window(
        self,
        model: str,
        reported: session_events.WindowReported | None,
        listed: int | None,
        tokens: int,
    ) -> session_events.WindowReported | None:
        return replace(reported, compacts_at=self.tokens) if reported else None


def _read_sidecar_events(transcript: Transcript) -> Iterator[SessionEvent]:
    home = base.get_agent_home(transcript)
    session_id = transcript.identity.session_id
    config = trust.read_config(home)
    model = config.get("model")
    if isinstance(model, str):
        yield session_events.ModelChosen(model, by_default=True)
    limit = config.get("model_auto_compact_token_limit")
    if isinstance(limit, int) and limit > 0:
        yield _CompactionLimit(limit)
    for line in read_small_file(home / "session_index.jsonl").splitlines():
        index_record = _decode_index(line) if session_id.encode() in line else None
        if index_record:
            yield session_events.TitleChanged(index_record.thread_name)


class _Server(Server):
    process_names = ("codex",)

    def get_address(self, home: Path) -> Path:
        return home / "app-server-control/app-server-control.sock"

    async def watch_status(self, address: Path, listener: ServerListener) -> None:
        await server.watch_status(address, listener)

    async def watch_requests(
        self, address: Path, session_id: str, on_requests: RequestsCallback
    ) -> None:
        await approvals.watch_requests(address, session_id, on_requests)

    async def send_message(self, address: Path, session_id: str, text: str) -> None:
        async with connect(address) as client:
            params = {"threadId": session_id, "input": [{"type": "text", "text": text}]}
            if await client.call("turn/start", params) is None:
                raise ValueError("turn/start was rejected; send the message in the terminal")


class _Tools(Tools):
    def parse_call(self, tool: str, arguments: object, call_id: str) -> Iterator[SessionEvent]:
        yield from super().parse_call(tool, arguments, call_id)
        match tool, arguments:
            case "request_user_input_async", {"questions": [{"title": str(question)}, *_]}:
                yield session_events.AsyncQuestionAsked(question)

    def may_ask(self, tool: str, arguments: object) -> bool:
        return "require_escalated" in str(arguments)


_TOOLS = _Tools(interactive=frozendict({"request_user_input": "question"}))


class Codex(JsonlAgent):
    name = "codex"
    label = "Codex"
    program = "codex"
    resume_command = ("codex", "resume")
    repository = "openai/codex"
    home_directory = ".codex"
    home_variable = "CODEX_HOME"
    transcript_directory = "sessions"
    archive_directories = ("archived_sessions",)
    tools = _TOOLS
    counting_version = 3

    hooks = _HOOKS
    screen = ScreenSupport(_SCREEN, input_box=InputBox())
    server = _Server()
    host_process = HostProcess(command_line.is_host)
    environment_marker = EnvironmentMarker("CODEX_THREAD_ID", identifies="session")
    transcript_lock = OpenFileLock()
    sidecar_files = SidecarFiles(_read_sidecar_events)

    def is_process(self, argv: Sequence[str]) -> bool:
        return command_line.is_session(argv)

    def parse_intent(self, argv: Sequence[str]) -> Intent:
        return command_line.parse_intent(argv)

    def identify(self, path: Path, first_record: bytes) -> Identity | None:
        return rollout.identify(self.name, first_record)

    def get_transcript_glob(self, session_id: str) -> str:
        return f"**/rollout-*{session_id}*.jsonl*"

    def parse_record(self, record: bytes) -> Entry | None:
        return rollout.parse_record(record, self.tools.parse_call)

    def parse_spends(self, record: bytes, memo: dict[str, str]) -> Sequence[Spend]:
        return spending.parse_spends(record, memo)
