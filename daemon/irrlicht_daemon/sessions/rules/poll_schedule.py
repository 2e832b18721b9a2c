"""When the screen of an agent's terminal is captured.

The poller runs in ticks, so that one command captures all due panes of a terminal. The interval
is short after a change and grows while the screen stays the same. After IDLE_THRESHOLD_S without
a change, a capture also needs CPU or terminal activity.

All times here are monotonic. The wall-clock timestamps of transcripts enter only as durations.
The constants are tuned against the screens of real agents.
"""

import math
from dataclasses import dataclass

from irrlicht_daemon.agents.screen import ScreenState

MIN_INTERVAL_S = 0.4
MAX_INTERVAL_S = 1.4
"""A change of the screen must be reported within 2 s."""
INTERVAL_RATIO = 0.1
"""The interval as a fraction of the time since the last change, so that short states are seen."""
FAST_INTERVAL_S = 0.1
FAST_POLLING_DURATION_S = 1
"""The screen often refines a new state at once, with a retry or a background command."""
DEBOUNCE_S = 0.1
"""No capture follows a turn event sooner than this. It delays the report of a dialog."""
IDLE_THRESHOLD_S = 30
IDLE_INTERVAL_S = 15
ERROR_RETRY_INTERVAL_S = 20
STARTUP_TIMEOUT_S = 60
"""A startup dialog may open for this long after the launch or the previous startup dialog."""
STARTUP_COMPLETE_S = 8
"""No startup dialog follows an input box that has been shown for this long."""


@dataclass
class PollState:
    """The polling history of one agent process."""

    startup_deadline: float = -math.inf
    fast_polling_deadline: float = -math.inf
    changed_at: float = -math.inf
    """The last change of the screen state, the turn or the suspension of the process."""
    polled_at: float = -math.inf
    was_checked: bool = False
    """The screen was captured at least once, or was found unreadable during startup."""
    screen_state: ScreenState | None = None
    error: str | None = None
    """Why the last capture failed."""

    def is_starting(self, now: float) -> bool:
        """Return whether a startup dialog may be open. Even an old process is checked once."""
        return not self.was_checked or now < self.startup_deadline

    def is_fast_polling(self, now: float) -> bool:
        return now < self.fast_polling_deadline

    def record_poll(self, screen_state: ScreenState | None, error: str | None, now: float) -> None:
        """Store the result of a capture, and extend or end the startup phase."""
        self.polled_at = now
        self.was_checked = True
        self.error = error
        if screen_state != self.screen_state:
            self.screen_state = screen_state
            self.changed_at = now
        if screen_state == "startup":
            self.startup_deadline = now + STARTUP_TIMEOUT_S
        elif screen_state == "input" and now > self.changed_at + STARTUP_COMPLETE_S:
            self.startup_deadline = -math.inf


def get_poll_interval(unchanged_s: float) -> float:
    """Return the interval in seconds for a screen that has not changed for `unchanged_s`."""
    return min(max(INTERVAL_RATIO * unchanged_s, MIN_INTERVAL_S), MAX_INTERVAL_S)


def get_next_poll_time(
    state: PollState, now: float, *, tick_interval_s: float, debounce_remaining_s: float = 0
) -> float:
    """Return the earliest time, not before `now`, at which a tick may capture the screen.

    The capture belongs to the last tick within the poll interval, so the result precedes the end
    of that interval by `tick_interval_s`.
    """
    if state.error:
        return max(now, state.polled_at + ERROR_RETRY_INTERVAL_S)
    debounced_at = now + debounce_remaining_s
    if state.is_fast_polling(now):
        return debounced_at
    interval_end = state.polled_at + get_poll_interval(now - state.changed_at)
    return max(debounced_at, interval_end - tick_interval_s)


def get_debounce_remaining(turn_event_age_s: float, debounce_s: float) -> float:
    """Return the seconds left of `debounce_s`. An event dated in the future delays nothing."""
    if 0 <= turn_event_age_s < debounce_s:
        return debounce_s - turn_event_age_s
    return 0


def requires_activity(state: PollState, now: float) -> bool:
    """Return whether a due capture is skipped unless the process or its terminal was active."""
    is_idle = now - state.changed_at >= IDLE_THRESHOLD_S
    return is_idle and now <= state.polled_at + IDLE_INTERVAL_S
