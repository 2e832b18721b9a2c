"""A time series, and the detection of sustained growth in it."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

MB = 2**20

RETENTION_S = 300
WINDOWS_S = (6, 20, 60, 150)
"""Short windows detect a fast leak early, and long ones a slow or intermittent leak."""
MIN_GAIN_UNITS = 32
MIN_THIRD_FRACTION = 0.15
"""The fraction of a window's gain that each third must have. A burst has all of it in one."""
JITTER_FRACTION = 0.03
"""A gain below this fraction of the value is too small to estimate a rate from."""
MIN_TREND_BYTES_PER_MIN = 5 * MB


def round_up_to_mb(amount_bytes: int) -> int:
    """Round `amount_bytes` up to a multiple of `MB`, so that a small amount never displays as 0."""
    return -(-amount_bytes // MB) * MB


class Growth(NamedTuple):
    """Sustained growth, in the unit of its series: bytes or tasks."""

    rate_per_s: float
    duration_s: float
    gain: int
    """The gain over the longest window in which the growth was sustained."""


class Series:
    """A time series that stores only changes of at least `unit`, so a constant costs one point."""

    __slots__ = ("_has_sawtooth", "_retention_s", "_times", "_unit", "_values")

    def __init__(
        self, retention_s: float = RETENTION_S, unit: int = MB, *, has_sawtooth: bool = True
    ) -> None:
        self._retention_s = retention_s
        self._unit = unit
        self._has_sawtooth = has_sawtooth
        self._times: list[float] = []
        self._values: list[int] = []

    def add(self, at: float, value: int) -> None:
        """Append `value` at time `at`, and drop the points older than the retention."""
        if self._values and abs(value - self._values[-1]) < self._unit:
            return
        expired_count = max(0, bisect_right(self._times, at - self._retention_s) - 1)
        del self._times[:expired_count], self._values[:expired_count]
        self._times.append(at)
        self._values.append(value)

    def clear(self) -> None:
        self._times.clear()
        self._values.clear()

    def get_change(self, now: float, span_s: float) -> int:
        """Return the net change over the last `span_s`, or over the recorded part of it."""
        if len(self._times) < 2:
            return 0
        return self._values[-1] - self._values[max(0, bisect_right(self._times, now - span_s) - 1)]

    def get_rate(self, now: float, span_s: float) -> float:
        """Return the net change per second over the last `span_s`, or the recorded part of it."""
        if len(self._times) < 2:
            return 0
        recorded_s = min(span_s, now - self._times[0])
        if recorded_s <= 0:
            return 0
        return self.get_change(now, span_s) / recorded_s

    def get_trend_per_min(self, now: float) -> int:
        """Return the last minute's change for display: rounded to `MB`, and 0 for jitter."""
        change = self.get_change(now, 60)  # Not extrapolated: a new process's startup is no trend.
        return round(change / MB) * MB if abs(change) >= MIN_TREND_BYTES_PER_MIN else 0

    def detect_growth(self, now: float, windows_s: Sequence[float] = WINDOWS_S) -> Growth | None:
        """Return the growth if there is a new maximum in each third of a window, else None.

        Comparing running maxima ignores a garbage collector's sawtooth but detects a rising one.
        The rate comes from the shortest such window whose gain exceeds jitter.
        """
        if len(self._times) < 4 or self._times[-1] < now - windows_s[-1] / 3:
            return None
        min_gain = MIN_GAIN_UNITS * self._unit
        lowest = self._values[0] if self._has_sawtooth else min(self._values)
        if max(self._values) - lowest < min_gain:
            return None
        highs = list(accumulate(self._values, max)) if self._has_sawtooth else self._values
        growths: list[Growth] = []
        for window_s in windows_s:
            if now - window_s < self._times[0]:
                break
            boundaries = (now - window_s * thirds_ago / 3 for thirds_ago in (3, 2, 1, 0))
            values = [highs[bisect_right(self._times, at) - 1] for at in boundaries]
            gain = values[-1] - values[0]
            steps = [end - start for start, end in pairwise(values)]
            if gain >= min_gain and min(steps) >= MIN_THIRD_FRACTION * gain:
                growths.append(Growth(gain / window_s, window_s, gain))
        if not growths:
            return None
        recent = next(
            (growth for growth in growths if growth.gain >= JITTER_FRACTION * highs[-1]),
            growths[-1],
        )
        return growths[-1]._replace(rate_per_s=recent.rate_per_s)
