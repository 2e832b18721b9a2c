"""Detects system sleep by comparing two clocks, without an OS API."""

from collections.abc import Callable
from typing import NamedTuple

import trio

MIN_SLEEP_S = 2


class SleepInterval(NamedTuple):
    start: float
    end: float


class SleepDetector:
    """Detects sleep, during which trio's monotonic clock stops and the wall clock does not."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._last_times: tuple[float, float] | None = None

    def poll(self) -> tuple[float, SleepInterval | None]:
        """Return the time, and the interval since the last call if sleep or a clock change
        occurred.
        """
        now = self._clock()
        monotonic_s = trio.current_time()
        previous, previous_monotonic_s = self._last_times or (now, monotonic_s)
        self._last_times = now, monotonic_s
        slept_s = (now - previous) - (monotonic_s - previous_monotonic_s)
        return now, SleepInterval(previous, now) if abs(slept_s) > MIN_SLEEP_S else None
