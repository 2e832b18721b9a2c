"""The agent-independent events that transcript records and hook payloads are parsed into."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_ipc.reasons import Reason

# Turn events


@dataclass(frozen=True)
class Launched:
    """The session started or was reset."""

    may_have_prompt: bool
    """A prompt may have been passed on the command line."""


@dataclass(frozen=True)
class Prompted:
    """A prompt started a turn. `text` is empty if the record does not contain it."""

    text: str


@dataclass(frozen=True)
class AssistantMessage:
    """The agent wrote a message, and the turn continues."""

    text: str
    may_be_last: bool = False
    """The message ends the turn if this version of the agent writes no turn end markers."""


class Call(NamedTuple):
    tool: str
    arguments: Mapping[str, object]


class ToolSignature(NamedTuple):
    """Identifies a tool call in events that have no call id."""

    tool: str
    subject: str = ""
    """The main argument, such as a command or a path. It is empty if the call has none."""

    @property
    def summary(self) -> str:
        """The call as one phrase for display, such as `Bash: pytest -x`."""
        return f"{self.tool}: {self.subject}" if self.subject else self.tool

    @classmethod
    def parse_summary(cls, summary: str) -> ToolSignature:
        """Return the signature that `summary` displays, where no other form is stored or sent."""
        tool, _, subject = summary.partition(": ")
        return cls(tool, subject)


@dataclass(frozen=True)
class ToolStarted:
    call_id: str
    summary: str
    signature: ToolSignature = field(repr=False)
    may_ask: bool = field(default=False, compare=False)
    call: Call | None = field(default=None, compare=False, repr=False)
    """The unredacted call, for the transcript view and approvals. `redact_event` removes it."""


@dataclass(frozen=True)
class ToolEnded:
    call_id: str


@dataclass(frozen=True)
class InputRequested:
    """The agent waits for a permission, the approval of a plan, or an answer."""

    reason: Literal[Reason.PERMISSION, Reason.PLAN, Reason.QUESTION]
    question: str
    call_id: str | None = None
    signature: ToolSignature | None = field(default=None, repr=False)
    """The call that a permission request is about, if the event names it."""


@dataclass(frozen=True)
class AsyncQuestionAsked:
    """The agent asked a question without blocking. It still needs an answer after the turn."""

    question: str


@dataclass(frozen=True)
class Retrying:
    """The agent retries a request to the model."""

    if_failed: bool = False
    """The record indicates a retry only if it follows a failure."""


@dataclass(frozen=True)
class CompactionStarted:
    """The agent began to compact its context."""


@dataclass(frozen=True)
class CompactionEnded:
    turn_continues: bool


@dataclass(frozen=True)
class TurnEnded:
    final_message: str = ""
    may_continue: bool = False
    """The turn may continue, in which case the next record is written immediately."""
    may_be_truncated: bool = False
    """An interrupted reply has the same record, but no preceding `ReplyCompleted`."""


@dataclass(frozen=True)
class Interrupted:
    """The user interrupted the turn."""


@dataclass(frozen=True)
class Failed:
    message: str
    may_continue: bool = False


TurnEvent = (
    Launched
    | Prompted
    | AssistantMessage
    | ToolStarted
    | ToolEnded
    | InputRequested
    | AsyncQuestionAsked
    | Retrying
    | CompactionStarted
    | CompactionEnded
    | TurnEnded
    | Interrupted
    | Failed
)


@dataclass(frozen=True)
class UserTextEntered:
    """The user entered text that starts no turn: an answer in a dialog, or a queued message."""

    text: str


# Session metadata


@dataclass(frozen=True)
class DirectoryChanged:
    """The session's working directory was reported."""

    cwd: str


@dataclass(frozen=True)
class TitleChanged:
    title: str
    by_user: bool = False


@dataclass(frozen=True)
class ModelChosen:
    model: str
    by_default: bool = False
    """The model comes from the agent's settings, and applies if the session names none."""
    provider: str = ""


@dataclass(frozen=True)
class Headless:
    """The session is not interactive, so it cannot have replaced another in a terminal."""


@dataclass(frozen=True)
class InWorktree:
    """The agent created a worktree, so its process is still in the original checkout."""

    checkout_name: str


@dataclass(frozen=True)
class ReviewerChosen:
    """Whether the user or a model reviews permission requests. Hooks fire in both cases."""

    is_user: bool


@dataclass(frozen=True)
class TurnEndMarkersDetected:
    """Whether this version of the agent writes a record when a turn ends."""

    has_markers: bool


@dataclass(frozen=True)
class TranscriptCreatedLate:
    """The transcript was created long after the session: at its first prompt or abandonment."""


MetadataEvent = (
    DirectoryChanged
    | TitleChanged
    | ModelChosen
    | Headless
    | InWorktree
    | ReviewerChosen
    | TurnEndMarkersDetected
)

# Metrics


@dataclass(frozen=True)
class Replied:
    """One message from the model, which may span several records."""

    message_id: str


@dataclass(frozen=True)
class ReplyCompleted:
    """A request to the model completed."""


@dataclass(frozen=True)
class ContextUsed:
    """The number of tokens in the context.

    `tokens` is None if it is unknown, as after compaction.
    """

    tokens: int | None
    reply_tokens: int = 0
    """The last reply's tokens, for an agent whose context percentage includes them."""


@dataclass(frozen=True)
class WindowReported:
    tokens: int
    """The window size on which the agent bases its context percentage."""
    model: str | None = None
    """None if the agent reports the window again after every change of model."""
    baseline: int = 0
    """Tokens that the agent subtracts from both the used tokens and the window."""
    compacts_at: int | None = None


@dataclass(frozen=True)
class ContextPercentReported:
    """The context percentage that the agent displays, with a precision of 1% or better."""

    used_pct: float
    tokens: int | None = None
    model: str | None = None


class ContextRule(ABC):
    """Derives the context window from an agent's settings, where no record contains it."""

    @abstractmethod
    def compute_window(
        self, model: str, reported: WindowReported | None, listed: int | None, tokens: int
    ) -> WindowReported | None:
        """Return the effective window for `model`, or None if it is unknown.

        `reported` is the agent's own report, `listed` is the size in the model catalog, and
        `tokens` is the number in use.
        """


@dataclass(frozen=True)
class QuotaReported:
    window: Literal["five_hour", "weekly"]
    used_pct: float
    resets_at: float


# Subagent events, reported by the parent session


@dataclass(frozen=True)
class SubagentStarted:
    session_id: str


@dataclass(frozen=True)
class SubagentEnded:
    session_id: str


SessionEvent = (
    TurnEvent
    | MetadataEvent
    | UserTextEntered
    | TranscriptCreatedLate
    | Replied
    | ReplyCompleted
    | ContextUsed
    | WindowReported
    | ContextPercentReported
    | ContextRule
    | QuotaReported
    | SubagentStarted
    | SubagentEnded
)


@dataclass(frozen=True)
class Entry:
    """The events parsed from one record."""

    at: float | None
    events: tuple[SessionEvent, ...]
    version_of: str | None = None
    """The record's id, for an agent that revises a record by writing it again."""


@dataclass(frozen=True)
class Identity:
    """Identifies a session. `parent_id` is set for a subagent."""

    agent: str
    session_id: str
    parent_id: str | None = None


@dataclass(frozen=True)
class Status:
    """The current state that an agent reports in a status file, its server or its terminal."""

    state: Literal["working", "waiting", "finished"]
    reason: Reason
    at: float
    detail: str | None = None
    """The redacted question or tool. It is stored, so it must never be text from the screen."""
    has_dialog: bool = False
    """A dialog is open. If the user opened it, the session needs no attention."""


@dataclass(frozen=True)
class Intent:
    """The properties of a session that its command line specifies."""

    directory: str | None = None
    """The working directory, if it differs from the process's. It may be relative to that."""
    makes_worktree: bool = False
    resumes: bool = False
    forks: bool = False
    """The session named on the command line is copied instead of continued."""
    is_headless: bool | None = None
    """None if the command line does not specify it."""
    is_unattended: bool = False
    """No user sees its prompts, so it would block while a hook waits for an answer."""
    is_viewer: bool = False
    """The process can open and prompt sessions, but owns none."""


@dataclass(frozen=True)
class HookFired:
    """The events parsed from one hook payload."""

    identity: Identity
    at: float
    facts: tuple[SessionEvent, ...]
    kind: Literal["news", "reminder", "figures", "exit", "clear"] = "news"
    """`reminder` repeats a prompt that may be known.

    `figures` (metrics) never creates a session.
    """
    process: ProcessKey | None = None
