"""Explain in words why a session has its state."""

from collections.abc import Iterator

from irrlicht_daemon.agents.session_events import Status
from irrlicht_daemon.core.text import get_first_line
from irrlicht_daemon.sessions.rules.record import Record
from irrlicht_daemon.sessions.rules.registry import Registry
from irrlicht_daemon.sessions.rules.state_rules import RuleMatch
from irrlicht_daemon.sessions.rules.turn import Turn
from irrlicht_ipc.models.sessions import Clue, Evidence, Explanation, Session, StateRule
from irrlicht_ipc.reasons import Reason

_REASON_DESCRIPTIONS: dict[str, str] = {
    Reason.STARTING: "starting",
    Reason.PROMPT: "working on a reply",
    Reason.TOOL: "running a tool",
    Reason.SUBAGENTS: "working through its subagents",
    Reason.BACKGROUND: "at work in the background",
    Reason.COMPACTING: "compacting its context",
    Reason.RETRYING: "retrying a request",
    Reason.PERMISSION: "waiting for permission",
    Reason.PLAN: "waiting for a plan to be approved",
    Reason.QUESTION: "waiting for an answer",
    Reason.STARTUP: "waiting at a dialog before it can start",
    Reason.SUSPENDED: "suspended in the middle of a turn",
    Reason.TURN_DONE: "done with its turn",
    Reason.INTERRUPTED: "interrupted",
    Reason.ERROR: "stopped by an error",
    Reason.NEW: "ready for a first prompt",
    Reason.EXITED: "over",
}
_SOURCE_DESCRIPTIONS: dict[Evidence, str] = {
    "process": "its process",
    "status_file": "the agent's own status file",
    "server": "the agent's own server",
    "terminal": "its terminal",
    "hook": "its hooks",
    "transcript": "its transcript",
}
_GUESS_DESCRIPTIONS: dict[str, str] = {
    Reason.STARTUP: "it has written no status file yet",
    Reason.PERMISSION: "a call that may need approval is open, and has started no process",
    Reason.TOOL: "it has started a process since it asked for permission",
}
_TRANSCRIPT_ONLY_WARNING = (
    "With no hook or status file, a request for permission may look like work."
)
_SCREEN_DESCRIPTIONS: dict[str, str] = {
    Reason.STARTUP: "It shows a start-up dialog.",
    Reason.PERMISSION: "It shows a dialog that asks you.",
    Reason.PLAN: "It shows the plan's dialog.",
    Reason.RETRYING: "It shows that a request is being retried.",
}


def explain_state(session: Session, registry: Registry, now: float) -> Explanation:
    """Return what each source says about `session`, and the rules that decide its state."""
    record = registry.records[session.session_id]
    summary = (
        f"It is {_describe_reason(session.reason)}, going by"
        f" {_SOURCE_DESCRIPTIONS[session.evidence]}."
    )
    is_observed = session.evidence in ("process", "terminal")
    if (
        session.state == "waiting"
        and not is_observed
        and "waiting" not in _list_reported_states(record)
    ):
        summary += " One of its subagents asks."
    if session.confidence == "low":
        guess = _GUESS_DESCRIPTIONS.get(session.reason) if session.evidence == "process" else None
        summary += f" That is a guess: {guess}." if guess else f" {_TRANSCRIPT_ONLY_WARNING}"
    trace: list[RuleMatch] = []
    registry.resolve_state(record, now, trace)
    rules = [StateRule(**match._asdict()) for match in trace]
    return Explanation(summary=summary, clues=list(_iter_clues(record, registry)), rules=rules)


def _list_reported_states(record: Record) -> list[str]:
    """Return the states that the session's own sources report, without its subagents."""
    sources = (
        record.evidence.status,
        *record.evidence.live.values(),
        record.evidence.hook,
        record.evidence.transcript,
    )
    return [source.state for source in sources if source]


def _iter_clues(record: Record, registry: Registry) -> Iterator[Clue]:
    yield Clue(
        source="process", says=_describe_process(record, registry), at=record.evidence.ended_at
    )
    status = record.evidence.status
    if status:
        yield _build_status_clue("status_file", status)
    else:
        yield Clue(source="status_file", says="There is none.", at=None)
    server_status = record.evidence.live.get("server")
    if server_status:
        yield _build_status_clue("server", server_status)
    screen_status = record.evidence.live.get("terminal")
    if screen_status:
        description = _SCREEN_DESCRIPTIONS.get(screen_status.reason, "It shows no dialog.")
        yield Clue(source="terminal", says=description, at=screen_status.at)
    yield _build_turn_clue("hook", record.evidence.hook, "None has told of a turn.")
    fallback = "It has no turn yet." if record.path else "None was found."
    yield _build_turn_clue("transcript", record.evidence.transcript, fallback)


def _describe_process(record: Record, registry: Registry) -> str:
    if record.identity.parent_id:
        return "A subagent runs in its parent's process."
    if record.evidence.ended_at is not None:
        return "It has crashed, or was killed." if record.crashed else "It has exited."
    if not record.binding.process or not registry.is_running(record):
        return "None was found."
    if record.evidence.process_state and record.evidence.process_state.suspended_at:
        return (
            f"Process {record.binding.process.pid} is suspended. `fg` in its terminal continues it."
        )
    if registry.get_proven_process(record):
        return f"Process {record.binding.process.pid} runs."
    return (
        f"Process {record.binding.process.pid} runs. That it is this session's is a guess, "
        "so the session cannot be closed from here."
    )


def _build_status_clue(source: Evidence, status: Status) -> Clue:
    description = "at its prompt" if status.state == "finished" else _describe_reason(status.reason)
    return Clue(source=source, says=f"It is {description}.", at=status.at)


def _build_turn_clue(source: Evidence, turn: Turn, fallback: str) -> Clue:
    if not turn.at:
        return Clue(source=source, says=fallback, at=None)
    suffix = f": {get_first_line(turn.detail)}" if turn.detail else "."
    return Clue(source=source, says=f"It is {_describe_reason(turn.reason)}{suffix}", at=turn.at)


def _describe_reason(reason: str) -> str:
    return _REASON_DESCRIPTIONS.get(reason, reason)
