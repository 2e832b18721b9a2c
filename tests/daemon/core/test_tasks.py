import itertools
import math
import subprocess
import sys
import threading

import pytest
import trio

from irrlicht_daemon.core.tasks import Supervisor, WorkQueue, run_off_loop


async def test_work_queue_is_ordered_and_deduplicated(autojump_clock):
    queue = WorkQueue()
    for item in "abab":
        queue.add(item)
    assert await queue.drain() == ["a", "b"]
    with trio.move_on_after(1) as timeout_scope:
        await queue.drain()
    assert timeout_scope.cancelled_caught


async def test_restart_backoff_resets_after_stable_run(autojump_clock):
    supervisor, starts = Supervisor(print), []

    async def task():
        starts.append(trio.current_time())
        if len(starts) == 10:
            await trio.sleep(100)
        if len(starts) <= 10:
            raise ExceptionGroup("nursery", [OSError("disk full")])

    await supervisor.run("store", task)
    restart_intervals = [later - earlier for earlier, later in itertools.pairwise(starts)]
    assert restart_intervals == [0.5, 1, 2, 4, 8, 16, 32, 60, 60, 100.5]
    [health] = supervisor.list_health()
    assert (health.ok, health.restarts, health.problem) == (True, 10, "OSError: disk full")


async def record_gaps(name, run_times_s):
    """Supervise a task that fails after each of `run_times_s`, and then keeps running.

    Return each published change as `(time, kinds)`.
    """
    changes, remaining = [], list(run_times_s)

    def record_change(event):
        changes.append((trio.current_time(), [gap.kind for gap in event.gaps]))

    async def task():
        await trio.sleep(remaining.pop(0) if remaining else math.inf)
        raise OSError("disk full")

    with trio.move_on_after(100_000):
        await Supervisor(record_change).run(name, task)
    return changes


@pytest.mark.parametrize(
    ("run_times_s", "expected"),
    [
        pytest.param([0, 0], [], id="two failures"),
        pytest.param([0] * 3, [(1.5, ["cost"]), (13.5, [])], id="three failures"),
        pytest.param([0] * 10, [(1.5, ["cost"]), (253.5, [])], id="fast crash loop"),
        pytest.param([30] * 5, [(91.5, ["cost"]), (225.5, [])], id="slow crash loop"),
        pytest.param([3600] * 5, [], id="rare failures"),
    ],
)
async def test_gap_is_stable(autojump_clock, run_times_s, expected):
    assert await record_gaps("ledger", run_times_s) == expected


async def test_optional_task_causes_no_gap(autojump_clock):
    assert await record_gaps("telemetry", [0] * 5) == []


async def test_failing_task_is_not_ok_after_restart(autojump_clock):
    supervisor = Supervisor(print)

    async def task():
        await trio.sleep(1)
        raise OSError("disk full")

    with trio.move_on_after(7):  # in the middle of the fourth run
        await supervisor.run("sampler", task)
    [health] = supervisor.list_health()
    assert (health.ok, health.restarts) == (False, 3)
    assert [gap.kind for gap in health.gaps] == ["machine"]


def test_gap_lasts_until_every_blocker_is_removed():
    events = []
    supervisor = Supervisor(events.append)
    supervisor.set_blocker("ledger", "locked")
    supervisor.set_blocker("backfill", "locked")
    supervisor.set_blocker("ledger", None)
    assert [gap.kind for gap in supervisor.get_gaps()] == ["cost"]
    supervisor.set_blocker("backfill", None)
    assert [len(event.gaps) for event in events] == [1, 0]


async def test_runtime_error_from_call_is_propagated():
    threads = []

    def fail():
        threads.append(threading.current_thread())
        raise RuntimeError("can't start new thread")

    with pytest.raises(RuntimeError):
        await run_off_loop(fail)
    assert len(threads) == 1
    assert threads != [threading.main_thread()]


NO_THREADS_SCRIPT = """
import os, resource, threading, trio
from irrlicht_daemon.core import tasks

def get_context():
    return "loop" if threading.current_thread() is threading.main_thread() else "thread"

async def main():
    async def run_blocking_call():
        print(await tasks.run_in_thread(get_context))

    tasks.THREAD_RETRY_S = 0.01
    limiter = trio.CapacityLimiter(1)
    if not os.getuid():  # root is exempt from the limit
        os.setuid(54321)
    before = resource.getrlimit(resource.RLIMIT_NPROC)
    resource.setrlimit(resource.RLIMIT_NPROC, (0, before[1]))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(run_blocking_call)
        await trio.sleep(0.05)
        for _ in range(2):
            print(await tasks.run_off_loop(get_context, limiter=limiter))
        resource.setrlimit(resource.RLIMIT_NPROC, before)

trio.run(main)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the limit does not count threads")
def test_fallback_when_threads_are_exhausted():
    output = subprocess.check_output(
        [sys.executable, "-c", NO_THREADS_SCRIPT], text=True, timeout=60
    )
    assert output.split() == ["loop", "loop", "thread"]
