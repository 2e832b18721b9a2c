import pytest
import trio
from trio.testing import MockClock

from irrlicht_daemon.core.backoff import Backoff


def test_sleep_doubles_up_to_maximum() -> None:
    wake_times = []

    async def sleep_repeatedly() -> None:
        backoff = Backoff(1, 5)
        for _ in range(5):
            await backoff.sleep()
            wake_times.append(trio.current_time())

    trio.run(sleep_repeatedly, clock=MockClock(autojump_threshold=0))
    assert wake_times == [1, 3, 7, 12, 17]


def test_reset_restores_initial_delay() -> None:
    backoff = Backoff(0.5, 60)
    backoff.increase()
    backoff.reset()
    assert backoff.delay_s == 0.5


@pytest.mark.parametrize(("run_time_s", "expected_delay_s"), [(60, 2), (60.1, 1)])
def test_only_stable_run_resets(run_time_s: float, expected_delay_s: float) -> None:
    backoff = Backoff(1, 60)
    backoff.increase()
    backoff.reset_if_stable(run_time_s)
    assert backoff.delay_s == expected_delay_s
