"""Exponential backoff for retry and polling loops."""

import trio


class Backoff:
    """A delay, `delay_s`, that starts at `initial_delay_s` and doubles up to `max_delay_s`."""

    def __init__(self, initial_delay_s: float, max_delay_s: float) -> None:
        self._initial_delay_s = initial_delay_s
        self._max_delay_s = max_delay_s
        self.delay_s = initial_delay_s

    async def sleep(self) -> None:
        """Sleep for `delay_s`, then increase it."""
        await trio.sleep(self.delay_s)
        self.increase()

    def increase(self) -> None:
        """Double `delay_s`, up to the maximum."""
        self.delay_s = min(2 * self.delay_s, self._max_delay_s)

    def reset(self) -> None:
        """Set `delay_s` to the initial delay."""
        self.delay_s = self._initial_delay_s

    def reset_if_stable(self, run_time_s: float) -> None:
        """Reset the delay if the failed attempt ran for longer than the maximum delay."""
        if run_time_s > self._max_delay_s:
            self.reset()
