"""The optional capabilities of an agent. `Agent` has an attribute for each, None by default.

A capability is stateless and complete: an agent that has one implements all of it. Hooks are in
`hook_settings.py`, and the screen is in `screen.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from irrlicht_daemon.agents.requests import RequestsCallback
from irrlicht_daemon.agents.session_events import ContextRule, SessionEvent, Status, TitleChanged
from irrlicht_ipc.reasons import Reason

if TYPE_CHECKING:
    from irrlicht_daemon.agents.base import Launch, Transcript


@dataclass(frozen=True)
class StatusFile:
    """The parsed content of a status file."""

    pid: int
    start_ticks: int | None
    """The process's start time, if it is numeric. Its unit is known only on Linux."""
    session_id: str
    cwd: str | None
    status: Status | None
    is_parked: bool = False
    """The session continues in the background under another id; this process only displays it."""
    title: TitleChanged | None = None


@dataclass(frozen=True)
class StatusFiles:
    """Each process of the agent publishes its state in a file named `<pid>.json`."""

    directory: str
    """Relative to the agent's home directory."""
    parse: Callable[[bytes], StatusFile | None]
    """Parse a file's content. Returns None if it is invalid or describes no session."""


class ServerListener(Protocol):
    """Receives the session states that an agent's server reports."""

    def on_connected(self) -> None: ...

    def on_status(
        self, session_id: str, state: Literal["working", "waiting", "finished"], reason: Reason
    ) -> None: ...

    def on_lost(self, session_id: str, error: str | None = None) -> None:
        """Handle a session that the server unloaded, or whose state is invalid (`error`)."""


class Server(ABC):
    """A process that runs many sessions, and has an API for their state and their prompts.

    The async methods raise EOFError if the server disconnects, and ValueError for a response of
    an unknown format. Import the client lazily, because the installer loads every agent.
    """

    process_names: tuple[str, ...]

    @abstractmethod
    def get_address(self, home: Path) -> Path:
        """Return the path of the server's socket, or of the file that contains its URL."""

    @abstractmethod
    async def watch_status(self, address: Path, listener: ServerListener) -> None:
        """Report the state of every session to `listener` until the server disconnects."""

    @abstractmethod
    async def watch_requests(
        self, address: Path, session_id: str, on_requests: RequestsCallback
    ) -> None:
        """Call `on_requests` with the pending requests after each change, until cancelled."""

    @abstractmethod
    async def send_message(self, address: Path, session_id: str, text: str) -> None:
        """Start a turn with the user message `text`."""


@dataclass(frozen=True)
class HostProcess:
    """Sessions can run in or under a long-lived process, whether or not it has an API."""

    matches: Callable[[Sequence[str]], bool]
    """Return whether a command line is such a process."""


@dataclass(frozen=True)
class EnvironmentMarker:
    """A variable that the agent sets for the commands that it runs."""

    variable: str
    identifies: Literal["pid", "session", "agent"]
    """The value is the agent's pid, the session id, or a constant that names the agent."""

    def get_value(self, environment: Mapping[str, str], kind: Literal["pid", "session"]) -> str:
        """Return the pid or the session id in `environment`, or "" if the marker has none."""
        return environment.get(self.variable, "") if self.identifies == kind else ""


@dataclass(frozen=True)
class PidFileLock:
    """A file next to a transcript names the process that writes the transcript."""

    read_pids: Callable[[Transcript], Iterator[tuple[int, float]]]
    """Yield each pid with the modification time of the file that names it."""


class OpenFileLock:
    """The process that writes a transcript keeps it open, so its descriptors identify it."""


@dataclass(frozen=True)
class SidecarFiles:
    """Files other than the transcript describe a session: its title, directory or model."""

    read_events: Callable[[Transcript], Iterator[SessionEvent]]


@dataclass(frozen=True)
class PermissionLog:
    """The transcript records the outcome of permission requests."""

    read_decisions: Callable[[bytes], Mapping[str, bool]]
    """Return whether each call that a record decides was allowed, by call id."""
    includes_requests: bool = False
    """It also records every request, so the transcript alone shows that a session is waiting."""


@dataclass(frozen=True)
class ContextSettings:
    """The size of the context window depends on settings, and is not in the transcript."""

    read_rule: Callable[[Transcript, Launch, str], ContextRule]
    """Read the settings that apply to a session. The last argument is the model's provider."""
    variables: tuple[str, ...] = ()
    """The environment variables that `read_rule` needs. No others are retained."""


class Relocation(ABC):
    """A setting, an option or a variable can move transcripts out of the agent's home directory."""

    @abstractmethod
    def get_directories(self, launch: Launch) -> list[Path]:
        """Return the additional transcript directories of a process started with `launch`."""

    @abstractmethod
    def get_resume_command(self, transcript: Transcript) -> tuple[str, ...] | None:
        """Return the command that resumes a relocated session, or None if it is not relocated."""
