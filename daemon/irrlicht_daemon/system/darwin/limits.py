"""Process limits on macOS, which has no memory limit for a group of processes."""

import resource
import sys
from collections.abc import Iterable

import psutil

from irrlicht_daemon.core.samples import Limit, MemoryTotals, TaskLimits

assert sys.platform == "darwin"


class CgroupLimits:
    def __init__(self, cgroups: Iterable[str], memory_bytes: int) -> None:
        pass

    def sample(self, memory: MemoryTotals) -> Iterable[Limit]:
        return ()


def count_tasks() -> int:
    """Return the number of processes. Threads do not count against the limit."""
    return len(psutil.pids())


def read_task_limits(pids: Iterable[int]) -> TaskLimits:
    """Return the daemon's own RLIMIT_NPROC, since that of `pids` cannot be read."""
    soft_limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    return TaskLimits(None, None if soft_limit == resource.RLIM_INFINITY else soft_limit)
