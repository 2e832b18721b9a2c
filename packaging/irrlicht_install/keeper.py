"""A supervisor that restarts a program after a crash, on systems without a service manager.

Usage: python -m irrlicht_install.keeper NAME COMMAND...
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from irrlicht_ipc.paths import Paths, make_private_directory, try_acquire_lock

RESTART_DELAYS_S = (0.5, 1, 2, 4, 8)
"""The delay before each consecutive restart. After one more crash the supervisor exits."""
STABLE_RUNTIME_S = 60
"""A run longer than this resets the crash count."""
_INTENTIONAL_EXIT_STATUSES = (0, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP)


def get_lock_path(paths: Paths, name: str) -> Path:
    """Return the lock file of the supervisor for the service `name`."""
    return paths.state / f"{name}-keeper.lock"


def run_supervised(command: list[str]) -> int:
    """Run `command` until it exits intentionally or crashes too often. Return its exit status."""
    crash_count = 0
    while True:
        started_at = time.monotonic()
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd="/")
        try:
            status = child.wait()
        finally:
            child.terminate()  # needed when the supervisor itself receives SIGTERM
        if time.monotonic() - started_at > STABLE_RUNTIME_S:
            crash_count = 0
        if status in _INTENTIONAL_EXIT_STATUSES or crash_count == len(RESTART_DELAYS_S):
            return status
        time.sleep(RESTART_DELAYS_S[crash_count])
        crash_count += 1


def main() -> None:
    name, *command = sys.argv[1:]
    paths = Paths.from_environment()
    lock = try_acquire_lock(get_lock_path(paths, name))
    if lock:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        make_private_directory(paths.logs)
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
        os.dup2(os.open(paths.logs / f"{name}.stderr", flags, 0o600), sys.stderr.fileno())
        with lock:
            sys.exit(run_supervised(command) not in _INTENTIONAL_EXIT_STATUSES)


if __name__ == "__main__":
    main()
