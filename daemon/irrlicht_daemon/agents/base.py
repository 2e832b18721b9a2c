"""The base class of the agent adapters. The installer imports it, so avoid heavy imports."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path, PurePath
from typing import NamedTuple

from irrlicht_daemon.agents import capabilities, session_events
from irrlicht_daemon.agents.decoding import extract_error_message
from irrlicht_daemon.agents.hook_settings import HookSettings
from irrlicht_daemon.agents.screen import ScreenSupport
from irrlicht_daemon.agents.session_events import Entry, Identity, Intent, SessionEvent
from irrlicht_daemon.agents.source import Address, Reader, Source
from irrlicht_daemon.agents.tools import Tools, redact_signature
from irrlicht_daemon.core.text import make_redacted_excerpt, truncate_text

MIN_UNIQUE_ID_LENGTH = 16
"""Shorter reply ids can repeat: some gateways use a constant, or one of a thousand values."""

_STANDARD_PRICE_TIERS = frozenset(("standard", "default", "auto", "global", "not_available"))
_INTERPRETERS = ("node", "nodejs", "bun")


class Spend(NamedTuple):
    """The token usage of one request to a model."""

    key: str
    """Equal for every copy of the request: in a later record, a fork or a resumed session."""
    at: float
    model: str
    input: int
    output: int
    cache_read: int
    cache_write: int
    """The sum of both cache tiers."""
    cache_write_1h: int = 0
    tier: str = ""
    """The price modifiers, such as `fast`, `priority`, `flex`, `batch` or a region."""
    reported_usd: float = 0
    """The total cost that the agent reports, including surcharges."""
    web_searches: int = 0
    """The number of searches that the provider ran and bills."""
    former_keys: tuple[str, ...] = ()
    """The keys under which an earlier `counting_version` may have stored this request."""


@dataclass(frozen=True)
class Launch:
    """The directory, arguments and environment of a session's process, where known."""

    cwd: str | None = None
    argv: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    def get_option(self, name: str) -> str | None:
        """Return the value of `--name=value` or `--name value` in `argv`, or None."""
        for argument, next_argument in zip(self.argv, (*self.argv[1:], None), strict=False):
            option_name, _, value = argument.partition("=")
            if option_name == name:
                return value or next_argument
        return None


@dataclass(frozen=True)
class Transcript:
    """One session's records: the agent that wrote them, their file, and the session's identity."""

    agent: Agent
    path: Path
    identity: Identity

    @property
    def address(self) -> Address:
        return Address(self.path, self.identity.session_id if self.agent.source.is_shared else "")

    def open(self) -> AbstractContextManager[Reader]:
        return self.agent.source.open(self.address)


class Agent(ABC):
    """The adapter for one agent: its identity, its processes, and how to parse its transcripts.

    Everything else is an optional capability, which callers test for None.
    """

    name: str
    """The identifier in the config and on the socket."""
    label: str
    """The display name."""
    program: str
    """The executable's name on the `PATH`."""
    resume_command: tuple[str, ...]
    """The command that resumes a session, without the session id that follows it."""
    repository: str | None = None
    """The GitHub repository for bug reports, as `owner/name`."""

    home_directory: str
    """The agent's home directory, relative to the user's. Further profiles add a suffix."""
    home_variable: str
    """The environment variable that overrides the agent's home directory."""
    home_variable_subdirectory = ""
    """The subdirectory to append, if `home_variable` names the parent of the home directory."""
    transcript_directory: str
    """Relative to the home directory. It distinguishes a profile from a similar directory."""
    archive_directories: tuple[str, ...] = ()
    """Directories in the home directory whose transcripts are counted, but not watched."""

    source: Source
    tools = Tools()
    counting_version = 1
    """Increment it when `parse_spends` changes, to recount the files on disk.

    If a `Spend.key` changes, list the old one in `Spend.former_keys`. Otherwise a copy of a
    deleted transcript is counted twice.
    """

    # Optional capabilities. Each is None if the agent lacks it.
    hooks: HookSettings | None = None
    screen: ScreenSupport | None = None
    status_files: capabilities.StatusFiles | None = None
    server: capabilities.Server | None = None
    host_process: capabilities.HostProcess | None = None
    environment_marker: capabilities.EnvironmentMarker | None = None
    transcript_lock: capabilities.PidFileLock | capabilities.OpenFileLock | None = None
    sidecar_files: capabilities.SidecarFiles | None = None
    permission_log: capabilities.PermissionLog | None = None
    context_settings: capabilities.ContextSettings | None = None
    relocation: capabilities.Relocation | None = None

    @abstractmethod
    def is_process(self, argv: Sequence[str]) -> bool:
        """Return whether `argv` is a session, rather than a helper, a server or another program."""

    def parse_intent(self, argv: Sequence[str]) -> Intent:
        """Parse a session's command line. The default recognizes the common options."""
        options = {argument.partition("=")[0] for argument in argv}
        forks = not options.isdisjoint(("--fork", "--fork-session", "--session-file"))
        resumes = not options.isdisjoint(("--resume", "-r", "--continue", "-c", "--session"))
        return Intent(resumes=resumes and not forks, forks=forks)

    @abstractmethod
    def parse_record(self, record: bytes) -> Entry | None:
        """Parse a transcript record. Return None if it is corrupt or of an unknown type."""

    @abstractmethod
    def parse_spends(self, record: bytes, memo: dict[str, str]) -> Sequence[Spend]:
        """Return the model requests in `record`. This runs for every record, so reject early.

        `memo` carries state from earlier records, and is stored with the cursor. Its keys `cwd` and
        `branch` attribute the request to a project, and `start` is reserved for the counter.
        """

    def get_env_homes(self, env: Mapping[str, str]) -> list[Path]:
        """Return the home directory that `home_variable` names in `env`, if it is set."""
        value = env.get(self.home_variable)
        return [Path(value).expanduser() / self.home_variable_subdirectory] if value else []


def make_word_set(text: str) -> frozenset[str]:
    """Return the set of the whitespace-separated words in `text`."""
    return frozenset(text.split())


@lru_cache(maxsize=64)
def format_price_tier(*modifiers: str | None) -> str:
    """Return the `Spend.tier` for `modifiers`, omitting those that mean the standard price."""
    names = make_word_set(" ".join(filter(None, modifiers)).lower())
    return " ".join(sorted(names - _STANDARD_PRICE_TIERS))


def identify_by_reply(spend: Spend, reply_id: str | None) -> Spend:
    """Rekey `spend`, whose key is the id of its only record, if `reply_id` identifies it better.

    The key includes the time, because a gateway may reuse even a long id.
    """
    if not reply_id or len(reply_id) < MIN_UNIQUE_ID_LENGTH:
        return spend
    return spend._replace(key=f"{reply_id}@{spend.at}", former_keys=(reply_id,))


def is_safe_id(session_id: str) -> bool:
    """Return whether `session_id` is safe to use in a file name or a glob."""
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}", session_id) is not None


def split_command(argv: Sequence[str]) -> tuple[PurePath, Sequence[str]]:
    """Split `argv` into the program and its arguments, skipping Node or Bun and its options."""
    program_index = 0
    if PurePath(argv[0]).name in _INTERPRETERS:
        for index in range(1, len(argv)):
            if not argv[index].startswith("-"):
                program_index = index
                break
    return PurePath(argv[program_index].strip()), argv[program_index + 1 :]


def redact_event(event: SessionEvent) -> SessionEvent:
    """Return `event` with its secrets redacted.

    Every event from a transcript or a hook passes through here, except for `sessions.tail`.
    """
    match event:
        case (
            session_events.Prompted(text)
            | session_events.AssistantMessage(text)
            | session_events.UserTextEntered(text)
        ) if text:
            return replace(event, text=make_redacted_excerpt(text))
        case session_events.ToolStarted(summary=summary):
            signature = redact_signature(event.signature)
            return replace(
                event,
                summary=truncate_text(make_redacted_excerpt(summary)),
                signature=signature,
                call=None,
            )
        case session_events.InputRequested(question=question) if event.signature:
            signature = redact_signature(event.signature)
            return replace(
                event, question=truncate_text(make_redacted_excerpt(question)), signature=signature
            )
        case session_events.InputRequested(question=question) | session_events.AsyncQuestionAsked(
            question
        ):
            return replace(event, question=truncate_text(make_redacted_excerpt(question)))
        case session_events.TurnEnded(final_text) if final_text:
            return replace(event, final_message=make_redacted_excerpt(final_text))
        case session_events.Failed(message):
            return replace(event, message=make_redacted_excerpt(extract_error_message(message)))
        case session_events.TitleChanged(title):
            return replace(event, title=make_redacted_excerpt(title))
    return event


def get_agent_home(transcript: Transcript) -> Path:
    """Return the agent's home directory that contains `transcript`."""
    names = (transcript.agent.transcript_directory, *transcript.agent.archive_directories)
    for directory in transcript.path.parents:
        if directory.name in names:
            return directory.parent
    return transcript.path.parent
