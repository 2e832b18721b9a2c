"""Find and terminate the process that holds one of Irrlicht's lock files."""

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil


def find_lock_holder(lock_path: Path) -> psutil.Process | None:
    """Return the process whose pid is in `lock_path`, provided that it has that file open."""
    with suppress(FileNotFoundError, ValueError, psutil.Error):
        process = psutil.Process(int(lock_path.read_text()))
        try:
            is_holder = str(lock_path.resolve()) in {file.path for file in process.open_files()}
        except psutil.AccessDenied:  # one of its open files is in an inaccessible directory
            is_holder = process.uids().real == os.getuid() and _is_locked(lock_path)
        return process if is_holder else None
    return None


def _is_locked(lock_path: Path) -> bool:
    """Return whether `lock_path` is locked.

    This is only a fallback, because the probe briefly blocks a starting process from locking it.
    """
    with lock_path.open() as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return False
    return True


def terminate_process(process: psutil.Process, timeout_s: float) -> bool:
    """Send SIGTERM to `process`, then SIGKILL after `timeout_s`. Return whether it exited."""
    # psutil compares start times before each signal, so a reused pid is never signalled.
    for send_signal in (process.terminate, process.kill):
        with suppress(psutil.NoSuchProcess):
            send_signal()
        if wait_until(lambda: _has_exited(process), timeout_s):
            return True
    return False


def wait_until(condition: Callable[[], bool], timeout_s: float) -> bool:
    """Poll `condition` for up to `timeout_s`, and return whether it became true."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.03)
    return True


def _has_exited(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True
