"""Process containment on Linux: run state and OOM scores."""

import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.system.linux import kernel

assert sys.platform == "linux"

HAS_OOM_SCORES = True


def is_running(pid: int) -> bool:
    """Return whether `pid` is neither stopped nor has SIGSTOP pending.

    Return False in uninterruptible sleep, where either is possible.
    """
    with suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_bytes()
        pending = re.search(rb"\nShdPnd:\s(\w+)", status)
        is_stop_pending = pending and int(pending[1], 16) >> (signal.SIGSTOP - 1) & 1
        return not is_stop_pending and bool(re.search(rb"\nState:\s[RS]", status))
    return False


def get_oom_score(key: ProcessKey) -> int | None:
    """Return the `oom_score_adj` of `key`, or None if it has exited or belongs to another user."""
    path = Path(f"/proc/{key.pid}/oom_score_adj")
    with suppress(OSError, ValueError):
        score = int(path.read_bytes())
        if path.stat().st_uid == os.getuid() and _is_alive(key):
            return score
    return None


def set_oom_score(key: ProcessKey, score: int) -> None:
    """Set the `oom_score_adj` of `key`.

    The file is opened before the identity check, so a reused pid cannot redirect the write.
    """
    with suppress(OSError), Path(f"/proc/{key.pid}/oom_score_adj").open("wb", 0) as file:
        if _is_alive(key):
            file.write(b"%d" % score)


def _is_alive(key: ProcessKey) -> bool:
    process = kernel.read_stat(key.pid)
    return process is not None and process.key == key
