"""The mutable record of one session. Only the reducer changes it; see also `record_view.py`."""

from collections import deque
from dataclasses import dataclass, field, replace
from pathlib import Path

from irrlicht_daemon.agents import session_events
from irrlicht_daemon.agents.session_events import Identity, Status
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.text import get_first_line, summarize_markdown
from irrlicht_daemon.sessions.rules.context_share import ContextState
from irrlicht_daemon.sessions.rules.inputs import LiveSource, ProcessState, ResourceUsage, Totals
from irrlicht_daemon.sessions.rules.turn import Turn, advance_turn
from irrlicht_ipc.reasons import Reason

MAX_MESSAGE_TIMES = 1000


@dataclass(slots=True)
class ProcessBinding:
    """Which process runs a session, and how certain that is. `registry.py` maintains it."""

    process: ProcessKey | None = None
    process_is_declared: bool = False
    """A status file or a hook names the process, and would also name a replacement session."""
    process_is_proven: bool = False
    sole_candidate: ProcessKey | None = None
    """The only process that can have run the session. It may run another session by now."""
    ambiguous_at: float = 0
    """When another candidate was lost. Only a prompt after this time can prove the process."""
    was_replaced: bool = False
    """Another session took over its process, and this session was resumed afterwards."""
    is_placeholder: bool = False
    """The record is a placeholder for a process whose session is not known yet."""
    holder: ProcessKey | None = None
    """A process that was observed with the transcript open."""
    server_process: ProcessKey | None = None
    """The server that runs a session with no process of its own, possibly among other sessions."""


@dataclass(slots=True)
class SessionEvidence:
    """The latest value from each source. `state_rules.py` resolves the state from it."""

    ended_at: float | None = None
    has_exit_hook: bool = False
    """A hook reported the session's end, which was therefore not a crash."""
    clean_exit: ProcessKey | None = None
    """The session's last process that exited with status 0."""
    crashed_at: float | None = None
    """The `ended_at` of the last crash."""

    status: Status | None = None
    """From the agent's status file."""
    live: dict[LiveSource, Status | None] = field(default_factory=dict)
    """From the agent's server and from its terminal."""
    process_state: ProcessState | None = None
    hook: Turn = field(default_factory=Turn)
    transcript: Turn = field(default_factory=Turn)

    prompted_at: float = 0
    replied_at: float = 0
    completed_at: float = 0
    last_message: str | None = None
    subagents_started: dict[str, float] = field(default_factory=dict)
    subagents_ended: dict[str, float] = field(default_factory=dict)

    user_reviews: bool = True
    """Permission requests go to the user, and not to an automatic reviewer."""
    ends_are_marked: bool = True
    """The transcript has a record for the end of each turn."""


@dataclass(slots=True)
class SessionMetrics:
    """A session's usage and resource measurements. They never affect its state."""

    context: ContextState = field(default_factory=ContextState)
    resource_usage: ResourceUsage | None = None
    totals: Totals | None = None
    last_message_id: str | None = None
    message_times: deque[float] = field(default_factory=lambda: deque(maxlen=MAX_MESSAGE_TIMES))


@dataclass(slots=True)
class Record:
    """Everything that is known about one session."""

    identity: Identity
    first_seen: float
    active_at: float
    """When anything was last written about the session, even a record without events."""

    binding: ProcessBinding = field(default_factory=ProcessBinding)
    evidence: SessionEvidence = field(default_factory=SessionEvidence)
    metrics: SessionMetrics = field(default_factory=SessionMetrics)

    path: str | None = None
    """The path of the transcript."""
    server: Path | None = None
    """The address of the agent server that has the session."""
    launch_cwd: str | None = None
    cwd: str | None = None
    worktree_of: str | None = None
    pane: str | None = None
    terminal_only_reason: str | None = None
    title: session_events.TitleChanged | None = None
    first_prompt: str | None = None
    headless: bool = False
    model: str | None = None
    incident_id: str | None = None
    """The post-mortem of the last crash."""

    seen_at: float | None = None
    """The user has seen any state that began by this time. None if that is unknown."""
    dismissed_at: float = 0

    @property
    def id(self) -> str:
        return self.identity.session_id

    @property
    def crashed(self) -> bool:
        return (
            self.evidence.ended_at is not None
            and self.evidence.ended_at == self.evidence.crashed_at
        )

    @property
    def turn_at(self) -> float:
        """The time of the conversation's latest event."""
        return max(self.evidence.hook.at, self.evidence.transcript.at, self.first_seen)

    @property
    def attached_at(self) -> float:
        """The last time at which a process certainly ran the session.

        This is the last prompt, since a turn can outlive the client that began it.
        """
        return max(self.first_seen, self.evidence.prompted_at)

    def reset_transcript_state(self) -> None:
        """Discard the evidence from the transcript, before it is read again."""
        self.evidence.transcript = Turn()
        self.metrics.context.tokens = None
        self.metrics.last_message_id = None
        self.metrics.message_times.clear()

    def apply_transcript_event(self, event: session_events.SessionEvent, at: float) -> None:
        """Apply `event`, from a transcript record with the timestamp `at`."""
        evidence = self.evidence
        if isinstance(event, session_events.Prompted) and event.text:
            self.metrics.message_times.append(at)
        if (
            isinstance(event, session_events.ToolEnded)
            and event.call_id == evidence.hook.asking_call_id
        ):
            evidence.hook = advance_turn(evidence.hook, event, at)  # no hook reports a denied call
        if (
            isinstance(event, session_events.AssistantMessage)
            and event.may_be_last
            and not evidence.ends_are_marked
        ):
            event = session_events.TurnEnded(event.text)
        if isinstance(event, session_events.TurnEnded) and event.may_be_truncated:
            is_incomplete = evidence.completed_at < evidence.transcript.at
            if is_incomplete and not self.identity.parent_id:
                event = session_events.Interrupted()
        evidence.transcript = self._apply_event(evidence.transcript, event, at)

    def apply_status(self, status: Status | None) -> None:
        """Store `status`. A dialog that opens between turns does not change the state."""
        previous = self.evidence.status
        if (
            status
            and status.has_dialog
            and previous
            and previous.reason in (Reason.TURN_DONE, Reason.BACKGROUND)
        ):
            status = replace(previous, has_dialog=True)
        self.evidence.status = status

    def apply_hook_event(self, event: session_events.SessionEvent, at: float) -> None:
        """Apply `event`, from a hook that ran at `at`."""
        evidence = self.evidence
        if isinstance(event, session_events.TurnEnded) and self._has_final_message():
            # The transcript's message is kept, since Gemini CLI's hook duplicates parts of it.
            evidence.hook = advance_turn(evidence.hook, event, at)
            return
        is_permission_request = (
            isinstance(event, session_events.InputRequested) and event.reason == Reason.PERMISSION
        )
        if evidence.user_reviews or not is_permission_request:
            evidence.hook = self._apply_event(evidence.hook, event, at)

    def _has_final_message(self) -> bool:
        """Return whether the transcript has ended the current turn with a message."""
        turn = self.evidence.transcript
        has_ended = turn.state != "working" and not turn.blocked
        is_current = turn.at >= self.evidence.prompted_at
        return has_ended and is_current and self.evidence.last_message is not None

    def _withdraw_permission_request(self, reviewer_chosen_at: float) -> None:
        """Withdraw a hook's request that was applied before the automatic reviewer was known."""
        hook = self.evidence.hook
        if hook.reason == Reason.PERMISSION and hook.at >= reviewer_chosen_at:
            self.evidence.hook = replace(
                hook, state="working", reason=Reason.TOOL, asking_call_id=None
            )

    def _apply_event(self, turn: Turn, event: session_events.SessionEvent, at: float) -> Turn:
        """Apply `event` to this record, and return `turn` as the event advances it."""
        match event:
            case session_events.DirectoryChanged(cwd):
                self.launch_cwd = self.launch_cwd or cwd
                self.cwd = cwd
            case session_events.TitleChanged(by_user=by_user):
                if by_user or not (self.title and self.title.by_user):
                    self.title = event
            case session_events.ModelChosen(model, by_default):
                if not by_default or not self.model:
                    self.model = model
            case session_events.Headless():
                self.headless = True
            case session_events.InWorktree(checkout_name):
                self.worktree_of = checkout_name
            case session_events.ReviewerChosen(is_user):
                if self.evidence.user_reviews and not is_user:
                    self._withdraw_permission_request(at)
                self.evidence.user_reviews = is_user
            case session_events.TurnEndMarkersDetected(are_marked):
                self.evidence.ends_are_marked = are_marked
            case session_events.TranscriptCreatedLate() | session_events.UserTextEntered():
                pass
            case session_events.Replied(message_id):
                self.evidence.replied_at = max(self.evidence.replied_at, at)
                if message_id != self.metrics.last_message_id:
                    self.metrics.last_message_id = message_id
                    self.metrics.message_times.append(at)
            case session_events.ReplyCompleted():
                self.evidence.completed_at = at
            case session_events.ContextUsed(tokens, reply_tokens):
                self.metrics.context.tokens = tokens
                self.metrics.context.reply_tokens = reply_tokens
            case (
                session_events.WindowReported()
                | session_events.ContextPercentReported()
                | session_events.ContextRule()
            ):
                self.metrics.context.apply_event(event)
            case session_events.QuotaReported():
                pass  # a quota belongs to the account, not to the session
            case session_events.SubagentStarted(session_id):
                self.evidence.subagents_started[session_id] = at
            case session_events.SubagentEnded(session_id):
                self.evidence.subagents_started.pop(session_id, None)
                self.evidence.subagents_ended[session_id] = at
            case session_events.Prompted(text):
                self.evidence.prompted_at = max(self.evidence.prompted_at, at)
                self.first_prompt = self.first_prompt or get_first_line(text) or None
                if at >= self.evidence.replied_at:
                    self.evidence.last_message = None
                return advance_turn(turn, event, at)
            case session_events.AssistantMessage(text) | session_events.TurnEnded(text) if text:
                self.evidence.last_message = summarize_markdown(text)
                return advance_turn(turn, event, at)
            case _:
                return advance_turn(turn, event, at)
        return turn
