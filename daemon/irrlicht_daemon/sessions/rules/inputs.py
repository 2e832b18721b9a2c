"""The evidence that the collectors pass to the session reducer."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from irrlicht_daemon.agents.session_events import (
    Entry,
    HookFired,
    Identity,
    Intent,
    Status,
    TitleChanged,
)
from irrlicht_daemon.core.checkout import Checkout
from irrlicht_daemon.core.process import ProcessKey

LiveSource = Literal["terminal", "server"]
"""In ascending order of priority."""


@dataclass(frozen=True)
class AgentProcess:
    """A running process of an agent."""

    key: ProcessKey
    agent: str
    cwd: str | None
    argv: tuple[str, ...]
    started_at: float
    intent: Intent = field(default_factory=Intent)
    variables: tuple[tuple[str, str], ...] = ()
    """The environment variables that affect the agent's context window."""


@dataclass(frozen=True)
class Totals:
    """A session's cumulative token counts and costs."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    cost_usd: float | None
    cost_with_subagents_usd: float | None
    priced_usd: float | None = None
    priced_with_subagents_usd: float | None = None


@dataclass(frozen=True)
class ResourceUsage:
    """The resource usage of an agent and all its descendants."""

    memory_bytes: int
    growth_bytes_per_min: int
    cpu_pct: int


@dataclass(frozen=True)
class TranscriptRead:
    """New entries have been read from a transcript."""

    identity: Identity
    path: str
    entries: tuple[Entry, ...]
    modified_at: float
    replaces_previous: bool
    """These entries replace all earlier evidence from the transcript."""
    holder: ProcessKey | None = None
    """The agent process that has the transcript locked or open."""
    server_process: ProcessKey | None = None


@dataclass(frozen=True)
class StatusReported:
    """An agent has written its status file."""

    identity: Identity
    process: ProcessKey
    cwd: str | None
    status: Status | None
    written_at: float
    is_parked: bool = False
    title: TitleChanged | None = None


@dataclass(frozen=True)
class StatusWithdrawn:
    """The status file of `process` has been deleted."""

    process: ProcessKey


@dataclass(frozen=True)
class LiveReported:
    """A server or a terminal shows a session's current status."""

    session_id: str
    source: LiveSource
    status: Status | None
    """None withdraws the source's earlier status."""
    server: Path | None = None


@dataclass(frozen=True)
class ChildProcess:
    """A running process that an agent has started."""

    started_at: float
    words: frozenset[str] = field(repr=False)
    """The words of its command line."""


@dataclass(frozen=True)
class ProcessState:
    """What an agent's process shows about its session."""

    children: tuple[ChildProcess, ...] = ()
    suspended_at: float | None = None
    is_startup_stalled: bool = False
    """The status file is overdue, and the screen cannot be read."""


@dataclass(frozen=True)
class ProcessStateReported:
    session_id: str
    process_state: ProcessState | None
    """None once the session is idle."""


@dataclass(frozen=True)
class ProcessFound:
    process: AgentProcess


@dataclass(frozen=True)
class ProcessExited:
    key: ProcessKey
    is_clean: bool = False
    """The exit status is known to be 0."""


@dataclass(frozen=True)
class Crashed:
    """A session's exit has been classified as a crash."""

    session_id: str
    incident_id: str | None = None
    is_retracted: bool = False
    """A late record or hook has shown that the exit was not a crash."""


@dataclass(frozen=True)
class Acknowledged:
    """The user has seen or dismissed each state of the session that began by `at`."""

    session_id: str
    at: float
    is_dismissed: bool = False


@dataclass(frozen=True)
class DismissalUndone:
    """The user has put a dismissed session back in the queue."""

    session_id: str


@dataclass(frozen=True)
class PaneNamed:
    session_id: str
    pane: str | None


@dataclass(frozen=True)
class DialogChecked:
    """A dialog has been checked. With a reason, it can be answered only in the terminal."""

    session_id: str
    terminal_only_reason: str | None


@dataclass(frozen=True)
class TotalsCounted:
    """The usage history has new totals for a session."""

    session_id: str
    totals: Totals | None


@dataclass(frozen=True)
class CheckoutRead:
    cwd: str
    checkout: Checkout


@dataclass(frozen=True)
class TreesMeasured:
    """The guardian has measured the process tree of each agent."""

    resource_usage: dict[ProcessKey, ResourceUsage]


Observation = (
    TranscriptRead
    | HookFired
    | StatusReported
    | StatusWithdrawn
    | LiveReported
    | ProcessStateReported
    | ProcessFound
    | ProcessExited
    | Crashed
    | Acknowledged
    | DismissalUndone
    | PaneNamed
    | DialogChecked
    | TotalsCounted
    | TreesMeasured
    | CheckoutRead
)
