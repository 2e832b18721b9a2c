"""Which question a session's screen can answer, and what the answer means.

`get_poll_reason` names what the agent's own reports leave open. `classify_screen` turns the
screen state into a status for that reason. Timestamps here are wall-clock times, like those of
all other evidence.
"""

from enum import Enum, auto
from typing import Literal

from irrlicht_daemon.agents.screen import ScreenPatterns, ScreenState
from irrlicht_daemon.agents.session_events import Status
from irrlicht_daemon.sessions.rules import state_rules
from irrlicht_daemon.sessions.rules.record_view import RecordView
from irrlicht_ipc.reasons import Reason

PLAN_RENDER_DELAY_S = 5
"""A plan is in the transcript up to this long before its dialog is on the screen."""
TURN_END_RENDER_DELAY_S = 1
"""The transcript and the screen show the end of a turn up to this far apart."""


class PollReason(Enum):
    """Why the screen must be captured."""

    STARTUP = auto()
    """A startup dialog may be open."""
    TURN = auto()
    """A turn may be blocked by an approval dialog or a retry."""
    RETRY = auto()
    """A retry may have ended or been cancelled, which no transcript records."""
    PLAN = auto()
    """The dialog of a plan may be open or dismissed."""
    TURN_END = auto()
    """A background command may be running after the end of the turn."""


type _State = Literal["working", "waiting", "finished"]

_RESULTS: dict[tuple[PollReason, ScreenState | None], tuple[_State, Reason]] = {
    (PollReason.STARTUP, "startup"): ("waiting", Reason.STARTUP),
    (PollReason.TURN, "approval"): ("waiting", Reason.PERMISSION),
    (PollReason.TURN, "retry"): ("working", Reason.RETRYING),
    (PollReason.TURN, "busy"): ("working", Reason.TOOL),
    (PollReason.TURN, "input"): ("working", Reason.TOOL),
    (PollReason.TURN, "background"): ("working", Reason.BACKGROUND),
    (PollReason.RETRY, "busy"): ("working", Reason.PROMPT),
    (PollReason.RETRY, "input"): ("finished", Reason.INTERRUPTED),
    (PollReason.PLAN, "plan"): ("waiting", Reason.PLAN),
    (PollReason.PLAN, "input"): ("finished", Reason.TURN_DONE),
    (PollReason.TURN_END, "background"): ("working", Reason.BACKGROUND),
}


def classify_screen(
    screen_state: ScreenState | None,
    poll_reason: PollReason,
    patterns: ScreenPatterns | None,
    *,
    unchanged_s: float,
    captured_at: float,
) -> Status | None:
    """Return the status that `screen_state` proves, or None if it proves nothing.

    `unchanged_s` is the time since the screen state or the turn last changed.
    """
    if patterns is None:
        return None
    is_idle_in_turn = poll_reason is PollReason.TURN and screen_state == "input"
    if is_idle_in_turn and patterns.shows_every_turn and unchanged_s > TURN_END_RENDER_DELAY_S:
        return Status("finished", Reason.INTERRUPTED, captured_at)
    result = _RESULTS.get((poll_reason, screen_state))
    if result is None:
        return None
    state, reason = result
    if reason == Reason.TOOL and not patterns.approval:
        return None  # without that pattern, an open approval dialog cannot be ruled out
    return Status(state, reason, captured_at)


def get_poll_reason(
    record: RecordView,
    reported_state: state_rules.ResolvedState,
    patterns: ScreenPatterns | None,
    now: float,
    *,
    is_starting: bool,
    has_pane: bool,
    turn_end_checked_at: float,
) -> PollReason | None:
    """Return why the screen of `record` must be captured, or None if it can add nothing.

    `turn_end_checked_at` is the time of the last poll for PollReason.TURN_END.
    """
    if record.headless:
        return None
    if is_starting:
        return PollReason.STARTUP
    if patterns is None:
        return None
    reason = reported_state.reason
    if reason == Reason.PLAN and patterns.plan:
        return None if _is_plan_dismissed(record, now) else PollReason.PLAN
    if reason == Reason.TURN_DONE and patterns.background and has_pane:
        is_unchecked = turn_end_checked_at < get_turn_event_time(record) + TURN_END_RENDER_DELAY_S
        screen_status = record.evidence.live.get("terminal")
        has_background = screen_status is not None and screen_status.reason == Reason.BACKGROUND
        return PollReason.TURN_END if is_unchecked or has_background else None
    if reason == Reason.RETRYING and patterns.busy:
        return PollReason.RETRY
    if reason == Reason.PROMPT and patterns.retry and not patterns.busy:
        return PollReason.TURN
    reports_dialogs = record.evidence.status or record.evidence.live.get("server")
    if (
        patterns.approval
        and not reports_dialogs
        and state_rules.is_mid_turn(reported_state, record)
    ):
        return PollReason.TURN
    return None


def get_turn_event_time(record: RecordView) -> float:
    """Return the time of the last turn event from a hook or the transcript."""
    return max(record.evidence.hook.at, record.evidence.transcript.at)


def _is_plan_dismissed(record: RecordView, now: float) -> bool:
    screen_status = record.evidence.live.get("terminal")
    if screen_status is None or screen_status.state != "finished":
        return False
    planned_at = get_turn_event_time(record)
    return screen_status.at >= planned_at and now > planned_at + PLAN_RENDER_DELAY_S
