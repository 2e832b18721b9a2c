import itertools

import pytest

from irrlicht_daemon.incidents.exit_state import (
    TRANSITIONS,
    Effect,
    ExitCause,
    ExitEvent,
    ExitState,
    InvalidTransitionError,
    apply_events,
    get_search_events,
    is_search_due,
)

OPEN_STATES = [state for state in ExitState if state is not ExitState.CLOSED]
FILE, UPDATE, MARK_LOST = Effect.FILE_INCIDENT, Effect.UPDATE_INCIDENT, Effect.MARK_LOST


def run_searches(cause, record_results, *, is_running=False):
    """Return the effects of each search until the exit is closed."""
    state = ExitState.AWAITING_SEARCH
    effects_by_search = []
    for has_record in record_results:
        events = get_search_events(state, cause, has_record=has_record, is_running=is_running)
        state, effects = apply_events(state, *events)
        effects_by_search.append(effects)
        if state is ExitState.CLOSED:
            return effects_by_search
    raise AssertionError(f"the exit is still {state.name} after {len(record_results)} searches")


def iter_effect_paths(state):
    """Yield the effects of every path from `state` to CLOSED."""
    if state is ExitState.CLOSED:
        yield ()
    for next_state, effects in TRANSITIONS[state].values():
        for later_effects in iter_effect_paths(next_state):
            yield (*effects, *later_effects)


@pytest.mark.parametrize(
    ("cause", "record_results", "expected"),
    [
        (None, [True], [(FILE,)]),
        (None, [False, True], [(), (FILE,)]),
        (ExitCause.QUIT, [False, False], [(), ()]),
        (ExitCause.QUIT, [True], [(FILE,)]),
        (ExitCause.CRASHED, [False, False], [(FILE,), ()]),
        (ExitCause.CRASHED, [False, True], [(FILE,), (UPDATE,)]),
        (ExitCause.LOST, [False, False], [(MARK_LOST,), ()]),
        (ExitCause.LOST, [False, True], [(MARK_LOST,), (FILE,)]),
    ],
)
def test_search_effects(cause, record_results, expected):
    assert run_searches(cause, record_results) == expected


@pytest.mark.parametrize(
    ("cause", "expected"), [(ExitCause.QUIT, ()), (ExitCause.CRASHED, (FILE,))]
)
def test_running_process_is_searched_once(cause, expected):
    assert run_searches(cause, [False, True], is_running=True) == [expected]


def test_two_searches_close_every_exit():
    for cause, is_running, *record_results in itertools.product(
        [None, *ExitCause], *[[False, True]] * 3
    ):
        assert len(run_searches(cause, record_results, is_running=is_running)) <= 2


def test_shutdown_is_not_a_crash():
    expected = ExitState.CLOSED, (Effect.CLEAR_CRASH_FLAG, MARK_LOST)
    assert apply_events(ExitState.DETECTED, ExitEvent.SHUTDOWN) == expected


@pytest.mark.parametrize("state", OPEN_STATES)
def test_oom_kill_closes_open_exit(state):
    assert apply_events(state, ExitEvent.OOM_KILL) == (ExitState.CLOSED, (MARK_LOST,))


@pytest.mark.parametrize("state", OPEN_STATES)
def test_eviction_has_no_effects(state):
    assert apply_events(state, ExitEvent.EVICTED) == (ExitState.CLOSED, ())


def test_incident_is_filed_once_before_update():
    incident_effects = {
        tuple(effect for effect in effects if effect in (FILE, UPDATE))
        for effects in iter_effect_paths(ExitState.DETECTED)
    }
    assert incident_effects == {(), (FILE,), (FILE, UPDATE)}


def test_invalid_transition_names_event_and_state():
    with pytest.raises(InvalidTransitionError, match="CRASH_RECORD in exit state CLOSED"):
        apply_events(ExitState.DETECTED, ExitEvent.SHUTDOWN, ExitEvent.CRASH_RECORD)


@pytest.mark.parametrize(
    ("state", "age_s", "expected"),
    [
        (ExitState.DETECTED, 60, False),
        (ExitState.AWAITING_SEARCH, 1, False),
        (ExitState.AWAITING_SEARCH, 1.9, True),
        (ExitState.AWAITING_SEARCH, -3600, True),
        (ExitState.AWAITING_LATE_RECORD, 28, False),
        (ExitState.AWAITING_LATE_RECORD, 30, True),
        (ExitState.CRASH_FILED, 28, False),
        (ExitState.CRASH_FILED, 30, True),
        (ExitState.CLOSED, 60, False),
    ],
)
def test_search_due(state, age_s, expected):
    assert is_search_due(state, age_s) is expected
