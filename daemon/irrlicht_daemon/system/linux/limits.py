"""Reads memory and task limits on Linux: cgroups and resource limits."""

import os
import resource
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from irrlicht_daemon.core.samples import Limit, MemoryTotals, TaskLimits
from irrlicht_daemon.system.linux.procfs import read

assert sys.platform == "linux"

CGROUP_ROOT = Path("/sys/fs/cgroup")
_RECLAIMABLE = (b"active_file", b"inactive_file", b"slab_reclaimable")


class CgroupLimits:
    """The limits of `cgroups` and their ancestors. In a container, its limit is that of `root`."""

    def __init__(self, cgroups: Iterable[str], memory_bytes: int, root: Path = CGROUP_ROOT) -> None:
        paths = {PurePosixPath(cgroup) for cgroup in cgroups if cgroup and ".." not in cgroup}
        self._root = root
        self._memory_limits: dict[str, int] = {}
        self._task_limits: dict[str, int] = {}
        for cgroup in sorted(
            {str(ancestor) for path in paths for ancestor in (path, *path.parents)}
        ):
            # At `memory.high` the kernel throttles the cgroup to a halt, so it counts as a limit.
            bounds = (self._read_integer(cgroup, name) for name in ("memory.max", "memory.high"))
            bound = min(filter(None, bounds), default=memory_bytes)
            if bound < memory_bytes:
                self._memory_limits[cgroup] = bound
            tasks = self._read_integer(cgroup, "pids.max")
            if tasks:
                self._task_limits[cgroup] = tasks

    def sample(self, memory: MemoryTotals) -> Iterator[Limit]:
        """Yield the current usage of each limit."""
        for cgroup, maximum in self._task_limits.items():
            tasks = self._read_integer(cgroup, "pids.current")
            if tasks is not None:
                yield Limit("tasks", cgroup, tasks, maximum)
        for cgroup, maximum in self._memory_limits.items():
            charged = self._read_integer(cgroup, "memory.current")
            if charged is None:
                continue
            words = read(f"{self._root}{cgroup}/memory.stat").split()
            metrics = dict(zip(words[::2], words[1::2], strict=False))
            cache = sum(int(metrics.get(name, 0)) for name in _RECLAIMABLE)
            swapped = self._read_integer(cgroup, "memory.swap.current") or 0
            free_swap_bytes = memory.swap_total_bytes - memory.swap_used_bytes
            swap_maximum = self._read_integer(cgroup, "memory.swap.max")
            if swap_maximum is not None:
                free_swap_bytes = min(free_swap_bytes, max(0, swap_maximum - swapped))
            yield Limit(
                "memory", cgroup, max(0, charged - cache), maximum, swapped, free_swap_bytes
            )

    def _read_integer(self, cgroup: str, name: str) -> int | None:
        return _read_integer(f"{self._root}{cgroup}/{name}")


def count_tasks() -> int:
    """Return the number of processes and threads, which count against the same limits."""
    return int(read("/proc/loadavg").partition(b"/")[2].partition(b" ")[0] or 0)


def read_task_limits(pids: Iterable[int]) -> TaskLimits:
    """Return the machine's task limit and the lowest RLIMIT_NPROC of `pids`, which is hit first."""
    soft_limits = []
    if os.getuid() != 0:  # root is exempt
        for pid in pids:
            with suppress(OSError):
                soft_limits.append(resource.prlimit(pid, resource.RLIMIT_NPROC)[0])
    machine_limits = (
        _read_integer(f"/proc/sys/kernel/{name}") for name in ("threads-max", "pid_max")
    )
    user_limits = (tasks for tasks in soft_limits if tasks != resource.RLIM_INFINITY)
    return TaskLimits(
        min(filter(None, machine_limits), default=None), min(user_limits, default=None)
    )


def _read_integer(path: str) -> int | None:
    """Return the integer in the file `path`, or None if it is unreadable or says `max`."""
    text = read(path).strip()
    return int(text) if text.isdigit() else None
