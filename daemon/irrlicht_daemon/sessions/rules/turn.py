"""The state machine of a turn, as one source (the transcript or the hooks) reports it."""

from dataclasses import dataclass, replace

from irrlicht_daemon.agents import session_events
from irrlicht_daemon.core.text import truncate_text
from irrlicht_daemon.sessions.rules import closing_message
from irrlicht_ipc.models.sessions import State
from irrlicht_ipc.reasons import Reason

MAX_OPEN_TOOLS = 32


@dataclass(frozen=True)
class Turn:
    """The state of the current turn according to one source."""

    state: State = "finished"
    reason: Reason = Reason.NEW
    detail: str | None = None
    """The question, the tool or the error, according to the state."""
    since: float = 0
    at: float = 0
    """The time of the latest event, or 0 if the source has reported none."""
    settled_at: float = 0
    """The time of the latest event that proves that no earlier prompt is still open."""
    open_tools: tuple[session_events.ToolStarted, ...] = ()
    asking_call_id: str | None = None
    """The id of the call that waits for the user."""
    requested_call: session_events.ToolSignature | None = None
    """The call that the open permission request is about."""
    is_restored_dialog: bool = False
    """The turn was blocked before a restart. `asking_call_id` is not stored."""
    last_message: str = ""
    async_question: str | None = None
    """A question that was asked during this turn without blocking it."""
    may_continue: bool = False
    """The turn has ended, unless another record follows immediately."""
    failure: str | None = None
    """The error that is being retried, if the agent would not report a cancelled retry."""

    @property
    def blocked(self) -> bool:
        """Whether the turn waits for a dialog, as opposed to having ended with a question."""
        has_dialog = (
            self.reason == Reason.PERMISSION or bool(self.asking_call_id) or self.is_restored_dialog
        )
        return self.state == "waiting" and has_dialog


def advance_turn(turn: Turn, event: session_events.TurnEvent, at: float) -> Turn:
    """Return `turn` after `event`, which occurred at `at`."""
    next_turn = _apply_transition(turn, event)
    if next_turn is turn:
        return turn
    closes_prompts = not isinstance(
        event,
        session_events.AssistantMessage
        | session_events.ToolStarted
        | session_events.InputRequested,
    )
    keeps_question = next_turn.state != "finished" and not isinstance(
        event, session_events.Prompted
    )
    is_same_state = turn.at and next_turn.state == turn.state and turn.reason != Reason.STARTING
    return replace(
        next_turn,
        async_question=(next_turn.async_question or turn.async_question)
        if keeps_question
        else None,
        at=at,
        may_continue=isinstance(event, session_events.TurnEnded | session_events.Failed)
        and event.may_continue,
        since=turn.since if is_same_state else at,
        settled_at=at if closes_prompts else turn.settled_at,
    )


def _apply_transition(turn: Turn, event: session_events.TurnEvent) -> Turn:
    """Return the next state without its timestamps, or `turn` itself if `event` changes nothing.

    Hooks run concurrently and can arrive out of order. So a tool's start must not undo the
    permission request about it, and a tool's end must not undo the end of the turn.
    """
    match event:
        case session_events.Launched(may_have_prompt) if turn.state != "working":
            if may_have_prompt:
                return Turn("working", Reason.STARTING)
            return Turn("finished", Reason.NEW)
        case session_events.Prompted():
            return Turn("working", Reason.PROMPT)
        case session_events.AssistantMessage(text) if not turn.blocked:
            return replace(
                _build_working_turn(turn.open_tools),
                last_message=text[-closing_message.MAX_CHARS :],
            )
        case session_events.ToolStarted():
            tools = (*_list_other_tools(turn, event.call_id), event)[-MAX_OPEN_TOOLS:]
            return replace(turn, open_tools=tools) if turn.blocked else _build_working_turn(tools)
        case session_events.ToolEnded(call_id) if turn.asking_call_id not in (None, call_id):
            return replace(turn, open_tools=_list_other_tools(turn, call_id))
        case session_events.ToolEnded(call_id) if turn.state != "finished" or not turn.at:
            return _build_working_turn(_list_other_tools(turn, call_id))
        case session_events.InputRequested(reason, question, call_id, signature):
            # A permission request has no call id, but has the signature of an open call.
            matching_ids = (tool.call_id for tool in turn.open_tools if tool.signature == signature)
            detail = truncate_text(question) or None
            asking_call_id = call_id or next(matching_ids, turn.asking_call_id)
            return replace(
                turn,
                state="waiting",
                reason=reason,
                detail=detail,
                asking_call_id=asking_call_id,
                requested_call=signature,
            )
        case session_events.AsyncQuestionAsked(question):
            return replace(turn, async_question=question)
        case session_events.Retrying(if_failed=False):
            return Turn("working", Reason.RETRYING)
        case session_events.Retrying() if turn.reason == Reason.ERROR:
            return Turn("working", Reason.RETRYING, failure=turn.detail or "")
        case session_events.CompactionStarted():
            return Turn("working", Reason.COMPACTING)
        case session_events.CompactionEnded(turn_continues) if turn.reason == Reason.COMPACTING:
            if turn_continues:
                return Turn("working", Reason.PROMPT)
            return Turn("finished", Reason.TURN_DONE)
        case session_events.TurnEnded() if turn.reason == Reason.PLAN and not turn.blocked:
            return turn  # a plan proposed in a message still needs an answer
        case session_events.TurnEnded(final_message) if (
            final_message or turn.blocked or turn.state == "working" or not turn.at
        ):
            request = (
                closing_message.find_request(final_message or turn.last_message)
                or turn.async_question
            )
            if request:
                return Turn("waiting", Reason.QUESTION, truncate_text(request))
            return Turn(reason=Reason.TURN_DONE)
        case session_events.Interrupted():
            return Turn("finished", Reason.INTERRUPTED)
        case session_events.Failed(message):
            return Turn("finished", Reason.ERROR, truncate_text(message) or None)
    return turn


def _build_working_turn(tools: tuple[session_events.ToolStarted, ...]) -> Turn:
    if not tools:
        return Turn("working", Reason.PROMPT)
    return Turn("working", Reason.TOOL, tools[0].summary, open_tools=tools)


def _list_other_tools(turn: Turn, call_id: str) -> tuple[session_events.ToolStarted, ...]:
    return tuple(tool for tool in turn.open_tools if tool.call_id != call_id)
