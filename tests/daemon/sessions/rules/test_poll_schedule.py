import pytest

from irrlicht_daemon.sessions.rules.poll_schedule import (
    PollState,
    get_debounce_remaining,
    get_next_poll_time,
    get_poll_interval,
    requires_activity,
)


@pytest.mark.parametrize(("unchanged_s", "expected_s"), [(0, 0.4), (4, 0.4), (9, 0.9), (99, 1.4)])
def test_interval_grows_without_changes(unchanged_s, expected_s):
    assert get_poll_interval(unchanged_s) == pytest.approx(expected_s)


@pytest.mark.parametrize(
    ("state", "debounce_remaining_s", "expected_time"),
    [
        pytest.param(PollState(), 0, 100, id="never polled"),
        pytest.param(PollState(polled_at=99.6, changed_at=99), 0, 100, id="recent change"),
        pytest.param(PollState(polled_at=99.6, changed_at=0), 0, 100.6, id="old change"),
        pytest.param(PollState(polled_at=99.6, changed_at=99), 0.2, 100.2, id="debounced"),
        pytest.param(PollState(polled_at=99.9, fast_polling_deadline=101), 0, 100, id="fast"),
        pytest.param(PollState(fast_polling_deadline=101), 0.2, 100.2, id="fast, debounced"),
        pytest.param(PollState(polled_at=99.9, fast_polling_deadline=100), 0, 100.9, id="expired"),
        pytest.param(
            PollState(polled_at=99, fast_polling_deadline=101, error="timeout"), 0, 119, id="error"
        ),
    ],
)
def test_next_poll_time(state, debounce_remaining_s, expected_time):
    next_poll_at = get_next_poll_time(
        state, 100, tick_interval_s=0.4, debounce_remaining_s=debounce_remaining_s
    )
    assert next_poll_at == pytest.approx(expected_time)


@pytest.mark.parametrize(("age_s", "expected_s"), [(-5, 0), (0, 0.3), (0.1, 0.2), (0.4, 0)])
def test_debounce_remaining(age_s, expected_s):
    assert get_debounce_remaining(age_s, 0.3) == pytest.approx(expected_s)


@pytest.mark.parametrize(
    ("changed_at", "polled_at", "expected"), [(71, 99, False), (70, 85, True), (70, 84, False)]
)
def test_idle_screen_requires_activity(changed_at, polled_at, expected):
    assert requires_activity(PollState(changed_at=changed_at, polled_at=polled_at), 100) is expected


def test_old_process_is_checked_once():
    state = PollState()
    assert state.is_starting(100)
    state.record_poll(None, None, 100)
    assert not state.is_starting(100)


def test_startup_dialog_extends_startup():
    state = PollState(startup_deadline=101)
    state.record_poll("startup", None, 100)
    assert state.is_starting(159)
    assert not state.is_starting(160)


def test_stable_input_box_ends_startup():
    state = PollState(startup_deadline=160)
    state.record_poll("input", None, 100)
    state.record_poll("input", None, 108)
    assert state.is_starting(108)
    state.record_poll("input", None, 109)
    assert not state.is_starting(109)
