"""Supervision, worker threads, ticks and work queues for the daemon's long-running tasks."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from irrlicht_daemon.core.backoff import Backoff
from irrlicht_daemon.core.gaps import GapsUpdated, find_gaps
from irrlicht_ipc.models.daemon import SourceHealth
from irrlicht_ipc.models.gaps import DataGap
from irrlicht_ipc.redaction import redact

MIN_RESTART_DELAY_S = 0.5
MAX_RESTART_DELAY_S = 60
FAILURE_THRESHOLD = 3
MIN_RECOVERY_S = 10.0
MAX_RECOVERY_S = 600
THREAD_RETRY_S = 1

log = logging.getLogger(__name__)


class _NoThreadError(Exception):
    """A thread cannot be started because a task limit is reached, as in a fork storm."""


async def run_off_loop[*Args, T](
    function: Callable[[*Args], T], *args: *Args, limiter: trio.CapacityLimiter | None = None
) -> T:
    """Run `function(*args)` in a worker thread, or on the event loop if thread creation fails.

    That happens in a fork storm, when the daemon must keep working.
    """
    try:
        return await _try_run_in_thread(partial(function, *args), limiter, abandon_on_cancel=False)
    except _NoThreadError:
        pass
    # The limiter is released, but its next waiter cannot run before this call returns.
    return function(*args)


async def run_in_thread[*Args, T](
    function: Callable[[*Args], T], *args: *Args, abandon_on_cancel: bool = False
) -> T:
    """Run `function(*args)` in a worker thread, retrying until one can be started.

    Use it for a call that may block indefinitely, and so must never run on the event loop.
    """
    while True:
        try:
            return await _try_run_in_thread(partial(function, *args), None, abandon_on_cancel)
        except _NoThreadError:
            await trio.sleep(THREAD_RETRY_S)


async def _try_run_in_thread[T](
    call: Callable[[], T], limiter: trio.CapacityLimiter | None, abandon_on_cancel: bool
) -> T:
    has_started = False

    def run_call() -> T:
        nonlocal has_started
        has_started = True
        return call()

    try:
        return await trio.to_thread.run_sync(  # noqa: TID251
            run_call, limiter=limiter, abandon_on_cancel=abandon_on_cancel
        )
    except RuntimeError as error:
        if has_started:  # raised by `call` itself
            raise
        raise _NoThreadError from error


async def wait_for_tick(period_s: float) -> None:
    """Sleep until the next multiple of `period_s`, so that periodic tasks share one wake-up."""
    await trio.sleep_until((trio.current_time() // period_s + 1) * period_s)


class WorkQueue[T]:
    """An ordered queue of work items in which each item occurs at most once."""

    def __init__(self) -> None:
        self._items: dict[T, None] = {}
        self._wakeup = trio.Event()

    def add(self, *items: T) -> None:
        """Append the `items` that are not queued yet, and wake the consumer."""
        for item in items:
            self._items[item] = None
        self._wakeup.set()

    async def wait(self) -> None:
        """Wait until `add` has been called since the last drain."""
        await self._wakeup.wait()

    async def drain(self) -> list[T]:
        """Wait for `add`, then remove and return all items."""
        await self.wait()
        return self.drain_nowait()

    def drain_nowait(self) -> list[T]:
        """Remove and return all items without waiting."""
        items = list(self._items)
        self._items = {}
        if self._wakeup.is_set():
            self._wakeup = trio.Event()
        return items


class Supervisor:
    """Restarts each failed task independently, and tracks its health for `daemon.status`.

    A task is *failing* after FAILURE_THRESHOLD consecutive failures, or while it has a blocker.
    A restart does not end that state. The task must run twice as long as its last failed run,
    between MIN_RECOVERY_S and MAX_RECOVERY_S, so a slow crash loop is as stable as a fast one.
    `publish` receives each change to the data gaps that the failing tasks cause.
    """

    def __init__(self, publish: Callable[[GapsUpdated], None]) -> None:
        self._publish = publish
        self._failure_counts = Counter[str]()
        self._blocked_tasks: set[str] = set()
        self._gaps: list[DataGap] = []
        self._health: dict[str, SourceHealth] = {}
        self._last_errors: dict[str, str | None] = {}

    def list_health(self) -> list[SourceHealth]:
        """Return the health of each task."""
        failing_tasks = self._get_failing_tasks()
        return [
            source.model_copy(update={"ok": False, "gaps": find_gaps([name])})
            if name in failing_tasks
            else source
            for name, source in self._health.items()
        ]

    def get_gaps(self) -> list[DataGap]:
        return self._gaps

    def report_warning(self, name: str, error_message: str) -> None:
        """Log and record an error from which the task `name` has recovered."""
        log.warning("%s: %s", name, error_message)
        self._update(name, problem=error_message)

    def set_error(self, name: str, error_message: str | None) -> None:
        """Record the error that keeps the task `name` from working, or clear it with None.

        Only a change is logged, so a task may call this on every attempt.
        """
        previous_message = self._last_errors.get(name)
        self._last_errors[name] = error_message
        if error_message != previous_message:
            level = logging.WARNING if error_message else logging.INFO
            log.log(level, "%s: %s", name, error_message or "works")
        if error_message or previous_message:
            self._update(name, ok=error_message is None, problem=error_message)

    def set_detail(self, name: str, detail: str | None) -> None:
        """Record the current activity of the task `name`, which is not always needed."""
        self._update(name, detail=detail)

    def set_blocker(self, name: str, error_message: str | None) -> None:
        """Mark the running task `name` as failing with `error_message`, or unmark it with None."""
        if error_message:
            log.warning("%s: %s", name, error_message)
            self._blocked_tasks.add(name)
            self._update(name, problem=error_message)
        else:
            self._blocked_tasks.discard(name)
        self._publish_gaps()

    async def run(self, name: str, task: Callable[[], Awaitable[None]]) -> None:
        """Run `task` until it returns, and restart it with a backoff whenever it raises."""
        backoff = Backoff(MIN_RESTART_DELAY_S, MAX_RESTART_DELAY_S)
        recovery_s = MIN_RECOVERY_S
        while True:
            self._update(name, ok=True)
            started_at = trio.current_time()
            try:
                await self._run_once(name, task, recovery_s)
            except Exception as error:
                log.exception("%s failed", name)
                self._record_failure(name, error)
            else:
                self._reset_failures(name)
                return
            run_time_s = trio.current_time() - started_at
            recovery_s = min(max(MIN_RECOVERY_S, 2 * run_time_s), MAX_RECOVERY_S)
            backoff.reset_if_stable(run_time_s)
            await backoff.sleep()

    async def _run_once(
        self, name: str, task: Callable[[], Awaitable[None]], recovery_s: float
    ) -> None:
        """Run `task`, and reset its failure count once it has run for `recovery_s`."""
        if name not in self._failure_counts:
            await task()
            return

        async def reset_after_recovery() -> None:
            await trio.sleep(recovery_s)
            self._reset_failures(name)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(reset_after_recovery)
            await task()
            nursery.cancel_scope.cancel()

    def _record_failure(self, name: str, error: Exception) -> None:
        restarts = self._health[name].restarts + 1
        self._update(name, ok=False, problem=_format_root_cause(error), restarts=restarts)
        self._failure_counts[name] += 1
        self._publish_gaps()

    def _reset_failures(self, name: str) -> None:
        self._failure_counts.pop(name, None)
        self._publish_gaps()

    def _get_failing_tasks(self) -> set[str]:
        counts = self._failure_counts
        return self._blocked_tasks | {name for name in counts if counts[name] >= FAILURE_THRESHOLD}

    def _publish_gaps(self) -> None:
        gaps = find_gaps(self._get_failing_tasks())
        if gaps != self._gaps:
            self._gaps = gaps
            self._publish(GapsUpdated(gaps))

    def _update(self, name: str, **changes: object) -> None:
        initial = SourceHealth(name=name, ok=True, problem=None, restarts=0)
        self._health[name] = self._health.get(name, initial).model_copy(update=changes)


def _format_root_cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return redact(f"{type(error).__name__}: {error}")
