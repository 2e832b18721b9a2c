"""The state machine of one process exit. It is pure: it has no clock and performs no I/O."""

# Theory of operation
# ===================
#
# When an agent or a watched application exits, the cause is not known yet. The evidence arrives
# late and from several sources: the agent's last transcript records and hooks within a second or
# two, the kernel's OOM counters at once, and a crash reporter's record after up to 30 s. So each
# exit has one state, which says what evidence it still awaits:
#
#     DETECTED ---> AWAITING_SEARCH --+--> AWAITING_LATE_RECORD --+--> CLOSED
#     (agents)      (applications     |                           |
#                    start here)      +--> CRASH_FILED -----------+
#
# 1. DETECTED. Shortly after an agent's exit, the session's own evidence gives a provisional exit
#    cause. If the machine is shutting down, that explains the exit, and nothing else is searched.
# 2. AWAITING_SEARCH. The exit cause is determined again, and the system's crash records are
#    searched. A record closes the exit as a crash. Without one, the exit cause decides whether an
#    incident is filed, or the session is only offered for resuming.
# 3. AWAITING_LATE_RECORD and CRASH_FILED. The records are searched a last time, for a slow crash
#    reporter. The two states differ in whether a record files a new incident or updates one.
#
# An OOM kill closes an exit in any open state. It belongs to the episode of the alerts that led to
# it, and so has no incident of its own.
#
# `CrashWatcher` in crashes.py owns the timers. It collects the evidence, turns it into events, and
# performs the effects that TRANSITIONS lists. A pair of state and event that is missing from the
# table is a programming error.

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple


class ExitCause(Enum):
    """Why an agent exited, by the evidence of its session alone."""

    QUIT = auto()
    CRASHED = auto()
    """It exited in the middle of a turn."""
    LOST = auto()
    """It was not mid-turn, but its terminal exited while memory was running out."""


class ExitState(Enum):
    DETECTED = auto()
    AWAITING_SEARCH = auto()
    AWAITING_LATE_RECORD = auto()
    CRASH_FILED = auto()
    CLOSED = auto()


class ExitEvent(Enum):
    # The results of the provisional classification.
    SHUTDOWN = auto()
    DELIBERATE_QUIT = auto()
    """The agent quit in a way that the start of a shutdown would not explain."""
    INCONCLUSIVE = auto()

    # The results of a search of the system's crash records.
    CRASH_RECORD = auto()
    NO_RECORD = auto()
    NO_RECORD_BUT_CRASHED = auto()
    NO_RECORD_BUT_LOST = auto()
    STILL_RUNNING = auto()
    """The session has ended but its process has not, so no record can follow."""

    # These can occur in every open state.
    OOM_KILL = auto()
    EVICTED = auto()
    """Too many exits are open, and this is the oldest."""


class Effect(Enum):
    DISCARD_RECENT_EXIT = auto()
    """Do not offer the session for resuming if the machine shuts down now."""
    MARK_LOST = auto()
    """Offer the session, if the exit has one, for resuming."""
    CLEAR_CRASH_FLAG = auto()
    FILE_INCIDENT = auto()
    """Store a crash incident, notify the user, and offer the session for resuming."""
    UPDATE_INCIDENT = auto()
    """Add the crash records to the stored incident, without a second notification."""


class Transition(NamedTuple):
    next_state: ExitState
    effects: tuple[Effect, ...] = ()


_FROM_ANY_OPEN_STATE = {
    ExitEvent.OOM_KILL: Transition(ExitState.CLOSED, (Effect.MARK_LOST,)),
    ExitEvent.EVICTED: Transition(ExitState.CLOSED),
}

TRANSITIONS: Mapping[ExitState, Mapping[ExitEvent, Transition]] = {
    ExitState.DETECTED: {
        ExitEvent.SHUTDOWN: Transition(
            ExitState.CLOSED, (Effect.CLEAR_CRASH_FLAG, Effect.MARK_LOST)
        ),
        ExitEvent.DELIBERATE_QUIT: Transition(
            ExitState.AWAITING_SEARCH, (Effect.DISCARD_RECENT_EXIT,)
        ),
        ExitEvent.INCONCLUSIVE: Transition(ExitState.AWAITING_SEARCH),
        **_FROM_ANY_OPEN_STATE,
    },
    ExitState.AWAITING_SEARCH: {
        ExitEvent.CRASH_RECORD: Transition(ExitState.CLOSED, (Effect.FILE_INCIDENT,)),
        ExitEvent.NO_RECORD: Transition(ExitState.AWAITING_LATE_RECORD),
        ExitEvent.NO_RECORD_BUT_CRASHED: Transition(ExitState.CRASH_FILED, (Effect.FILE_INCIDENT,)),
        ExitEvent.NO_RECORD_BUT_LOST: Transition(
            ExitState.AWAITING_LATE_RECORD, (Effect.MARK_LOST,)
        ),
        **_FROM_ANY_OPEN_STATE,
    },
    ExitState.AWAITING_LATE_RECORD: {
        ExitEvent.CRASH_RECORD: Transition(ExitState.CLOSED, (Effect.FILE_INCIDENT,)),
        ExitEvent.NO_RECORD: Transition(ExitState.CLOSED),
        ExitEvent.STILL_RUNNING: Transition(ExitState.CLOSED),
        **_FROM_ANY_OPEN_STATE,
    },
    ExitState.CRASH_FILED: {
        ExitEvent.CRASH_RECORD: Transition(ExitState.CLOSED, (Effect.UPDATE_INCIDENT,)),
        ExitEvent.NO_RECORD: Transition(ExitState.CLOSED),
        ExitEvent.STILL_RUNNING: Transition(ExitState.CLOSED),
        **_FROM_ANY_OPEN_STATE,
    },
    ExitState.CLOSED: {},
}

CLASSIFICATION_DELAY_S = 0.3
"""By this time after an agent's exit, its last transcript records have nearly always been read."""
FIRST_SEARCH_DELAY_S = 2
"""By this time after an exit, its last transcript records and hooks have arrived."""
LATE_SEARCH_DELAY_S = 30
"""By this time after an exit, a slow crash reporter has finished."""
SEARCH_TOLERANCE_S = 0.5
"""The exit that starts the search timer must be due when that timer first fires."""

_SEARCH_DELAYS_S = {
    ExitState.AWAITING_SEARCH: FIRST_SEARCH_DELAY_S,
    ExitState.AWAITING_LATE_RECORD: LATE_SEARCH_DELAY_S,
    ExitState.CRASH_FILED: LATE_SEARCH_DELAY_S,
}


class InvalidTransitionError(Exception):
    """An event occurred in a state for which TRANSITIONS has no entry."""


def apply_events(state: ExitState, *events: ExitEvent) -> Transition:
    """Return the state after `events`, and their effects in order.

    Raises InvalidTransitionError if an event is not valid in the state that it meets.
    """
    effects: list[Effect] = []
    for event in events:
        transition = TRANSITIONS[state].get(event)
        if transition is None:
            raise InvalidTransitionError(f"cannot handle {event.name} in exit state {state.name}")
        state = transition.next_state
        effects.extend(transition.effects)
    return Transition(state, tuple(effects))


def is_search_due(state: ExitState, age_s: float) -> bool:
    """Return whether the crash records must be searched for an exit of `age_s` seconds ago."""
    delay_s = _SEARCH_DELAYS_S.get(state)
    if delay_s is None:
        return False
    # The age is negative if the clock was set back.
    return abs(age_s) > delay_s - SEARCH_TOLERANCE_S


def get_search_events(
    state: ExitState, cause: ExitCause | None, *, has_record: bool, is_running: bool
) -> list[ExitEvent]:
    """Return the events for the result of one search. `cause` is None for an application."""
    if has_record:
        return [ExitEvent.CRASH_RECORD]
    if state is not ExitState.AWAITING_SEARCH:
        return [ExitEvent.NO_RECORD]
    match cause:
        case ExitCause.CRASHED:
            events = [ExitEvent.NO_RECORD_BUT_CRASHED]
        case ExitCause.LOST:
            events = [ExitEvent.NO_RECORD_BUT_LOST]
        case _:
            events = [ExitEvent.NO_RECORD]
    if is_running:
        events.append(ExitEvent.STILL_RUNNING)
    return events
