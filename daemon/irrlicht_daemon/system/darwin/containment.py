"""Process containment on macOS, which offers only signals."""

import sys

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.system.darwin import kernel

assert sys.platform == "darwin"

HAS_OOM_SCORES = False


def is_running(pid: int) -> bool:
    return not kernel.read_job_state(pid).is_stopped


def get_oom_score(_key: ProcessKey) -> int | None:
    return None


def set_oom_score(_key: ProcessKey, _score: int) -> None:
    """Do nothing: macOS has no OOM scores."""
