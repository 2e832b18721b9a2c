from dataclasses import replace

import pytest

from irrlicht_daemon.agents.screen import ScreenPatterns
from irrlicht_daemon.agents.session_events import Identity, Status
from irrlicht_daemon.sessions.rules import state_rules
from irrlicht_daemon.sessions.rules.record import Record
from irrlicht_daemon.sessions.rules.screen_classifier import (
    PollReason,
    classify_screen,
    get_poll_reason,
)
from irrlicht_daemon.sessions.rules.turn import Turn

PATTERNS = ScreenPatterns(approval="Allow")


def classify_at(screen_state, poll_reason, patterns=PATTERNS, unchanged_s=0):
    return classify_screen(
        screen_state, poll_reason, patterns, unchanged_s=unchanged_s, captured_at=100
    )


@pytest.mark.parametrize(
    ("poll_reason", "screen_state", "state", "reason"),
    [
        (PollReason.STARTUP, "startup", "waiting", "startup"),
        (PollReason.TURN, "approval", "waiting", "permission"),
        (PollReason.TURN, "retry", "working", "retrying"),
        (PollReason.TURN, "busy", "working", "tool"),
        (PollReason.TURN, "input", "working", "tool"),
        (PollReason.TURN, "background", "working", "background"),
        (PollReason.RETRY, "busy", "working", "prompt"),
        (PollReason.RETRY, "input", "finished", "interrupted"),
        (PollReason.PLAN, "plan", "waiting", "plan"),
        (PollReason.PLAN, "input", "finished", "turn_done"),
        (PollReason.TURN_END, "background", "working", "background"),
    ],
)
def test_screen_proves_status(poll_reason, screen_state, state, reason):
    assert classify_at(screen_state, poll_reason) == Status(state, reason, 100)


@pytest.mark.parametrize(
    ("poll_reason", "screen_state"),
    [
        (PollReason.STARTUP, "input"),
        (PollReason.TURN, None),
        (PollReason.TURN, "startup"),
        (PollReason.RETRY, "retry"),
        (PollReason.TURN_END, "approval"),
    ],
)
def test_unrelated_screen_proves_nothing(poll_reason, screen_state):
    assert classify_at(screen_state, poll_reason) is None


def test_running_tool_needs_approval_pattern():
    assert classify_at("busy", PollReason.TURN, ScreenPatterns()) is None
    assert classify_at("retry", PollReason.TURN, ScreenPatterns()).reason == "retrying"


@pytest.mark.parametrize(
    ("shows_every_turn", "unchanged_s", "expected_reason"),
    [(True, 1, "tool"), (True, 1.1, "interrupted"), (False, 1.1, "tool")],
)
def test_stable_input_box_ends_turn(shows_every_turn, unchanged_s, expected_reason):
    patterns = replace(PATTERNS, shows_every_turn=shows_every_turn)
    assert classify_at("input", PollReason.TURN, patterns, unchanged_s).reason == expected_reason


def create_record(state, reason):
    record = Record(Identity("codex", "session"), 100, 100)
    record.evidence.transcript = Turn(state, reason, at=100)
    return record


def get_reason(record, patterns, now=100, is_starting=False, turn_end_checked_at=0):
    return get_poll_reason(
        record,
        state_rules.resolve_reported_state(record, [], now),
        patterns,
        now,
        is_starting=is_starting,
        has_pane=True,
        turn_end_checked_at=turn_end_checked_at,
    )


@pytest.mark.parametrize(
    ("state", "reason", "pattern_name", "expected"),
    [
        ("working", "tool", "approval", PollReason.TURN),
        ("working", "prompt", "retry", PollReason.TURN),
        ("working", "retrying", "busy", PollReason.RETRY),
        ("waiting", "plan", "plan", PollReason.PLAN),
        ("finished", "turn_done", "background", PollReason.TURN_END),
    ],
)
def test_poll_reason_needs_pattern(state, reason, pattern_name, expected):
    record = create_record(state, reason)
    assert get_reason(record, ScreenPatterns(**{pattern_name: "text"})) is expected
    assert get_reason(record, ScreenPatterns()) is None


def test_headless_session_is_not_polled():
    record = create_record("finished", "new")
    assert get_reason(record, PATTERNS, is_starting=True) is PollReason.STARTUP
    record.headless = True
    assert get_reason(record, PATTERNS, is_starting=True) is None


def test_dismissed_plan_is_polled_until_rendered():
    record = create_record("waiting", "plan")
    record.evidence.live["terminal"] = Status("finished", "turn_done", 101)
    patterns = ScreenPatterns(plan="text")
    assert get_reason(record, patterns, now=105) is PollReason.PLAN
    assert get_reason(record, patterns, now=106) is None


def test_turn_end_is_polled_while_background_command_runs():
    record = create_record("finished", "turn_done")
    patterns = ScreenPatterns(background="text")
    assert get_reason(record, patterns, now=102, turn_end_checked_at=101) is None
    record.evidence.live["terminal"] = Status("working", "background", 101)
    assert get_reason(record, patterns, now=102, turn_end_checked_at=101) is PollReason.TURN_END
