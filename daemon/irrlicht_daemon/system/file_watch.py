"""Watches files: with inotify on Linux, and otherwise with watchfiles, which can also poll."""

import errno
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path

import trio
lazy import watchfiles
lazy from watchfiles._rust_notify import RustNotify

from irrlicht_daemon.core.tasks import THREAD_RETRY_S, WorkQueue, run_in_thread, run_off_loop
from irrlicht_daemon.system.linux.inotify import Inotify

BUSY_STEP_MS = 11
IDLE_STEP_MS = 50
"""watchfiles polls its queue at this interval, and reports a change after one or two steps. Its
public `watch` has a fixed step, so its private class is used, and its version is capped."""
IDLE_AFTER_MS = 2000
POLL_MS = 1000
SPARE_THREADS = 8
"""A watcher that cannot start its thread aborts the process, so none is opened near the limit."""

Change = tuple[str, str]
"""`added`, `modified` or `deleted`, and a path."""
Listener = Callable[[Iterable[Change]], None]


class CannotWatchError(Exception):
    """Watching failed in a way that a retry cannot fix, but polling may work."""


async def watch_directories(
    directories: Iterable[Path],
    missing_directories: Iterable[Path],
    listener: Listener,
    polling: bool,
    task_status: trio.TaskStatus[None],
) -> None:
    """Pass the changes under `directories` to `listener` until cancelled.

    `task_status.started()` is called once the watch is active. Only inotify reports the creation of
    one of `missing_directories`.
    """
    paths = list(map(str, directories))
    missing_paths = list(map(str, missing_directories))
    try:
        if sys.platform == "linux" and not polling and (paths or missing_paths):
            await _watch_with_inotify(paths, missing_paths, listener, task_status)
        elif paths:
            await _watch_with_watchfiles(paths, listener, polling, task_status)
        else:
            task_status.started()
    except FileNotFoundError:
        raise
    except (OSError, RuntimeError) as error:
        is_limit = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EMFILE)
        cause = "the system's limit on file watches is reached" if is_limit else str(error)
        raise CannotWatchError(cause) from error


async def _watch_with_inotify(
    directories: list[str],
    missing_directories: list[str],
    listener: Listener,
    task_status: trio.TaskStatus[None],
) -> None:
    with closing(Inotify(directories, missing_directories)) as inotify:
        await run_off_loop(inotify.watch_all)
        task_status.started()
        while True:
            await trio.lowlevel.wait_readable(inotify.descriptor)
            listener(dict.fromkeys(inotify.read_changes()))


async def _watch_with_watchfiles(
    directories: list[str], listener: Listener, polling: bool, task_status: trio.TaskStatus[None]
) -> None:
    token = trio.lowlevel.current_trio_token()
    stop = threading.Event()
    changes = WorkQueue[tuple[int, str]]()

    def read_changes() -> None:
        step_ms, timeout_ms = IDLE_STEP_MS, 0
        with watch:
            while (batch := watch.watch(1, step_ms, timeout_ms, stop)) != "stop":
                if isinstance(batch, set):
                    token.run_sync_soon(changes.add, *batch)
                    step_ms, timeout_ms = BUSY_STEP_MS, IDLE_AFTER_MS
                else:
                    step_ms, timeout_ms = IDLE_STEP_MS, 0

    while not _has_spare_threads():  # noqa: ASYNC110
        await trio.sleep(THREAD_RETRY_S)
    watch = RustNotify(directories, False, polling, POLL_MS, True, True)
    task_status.started()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(run_in_thread, read_changes)
        try:
            while True:
                listener(
                    [(watchfiles.Change(kind).name, path) for kind, path in await changes.drain()]
                )
        finally:
            stop.set()


def _has_spare_threads() -> bool:
    release_threads = threading.Event()
    threads = []
    with suppress(RuntimeError):
        for _ in range(SPARE_THREADS):
            thread = threading.Thread(target=release_threads.wait)
            thread.start()
            threads.append(thread)
    release_threads.set()
    for thread in threads:
        thread.join()
    return len(threads) == SPARE_THREADS
