"""A cache of process metrics. A sleeping process is not read again until it has run."""

import time
from collections.abc import Set

from irrlicht_daemon.core.process import ProcessStat
from irrlicht_daemon.system import os_api

MAX_AGE_S = 60
"""The kernel can reclaim pages from a sleeping process."""


class ProcessTable:
    def __init__(self) -> None:
        self._cache: dict[int, tuple[int | None, ProcessStat]] = {}
        """By pid: the CPU time just before the read, and the metrics."""
        self._cleared_at = time.monotonic()

    def read(self, pids: Set[int], refresh_pids: Set[int]) -> list[ProcessStat]:
        """Return the metrics of `pids`, which must be all processes.

        A cache hit returns the same object as before. `refresh_pids` bypass the cache.
        """
        if time.monotonic() - self._cleared_at > MAX_AGE_S:
            self._cache = {}
            self._cleared_at = time.monotonic()
        previous_cache, self._cache = self._cache, {}
        for pid in pids:
            cached = previous_cache.get(pid)
            cpu_time_ns = os_api.read_cpu_time_ns(pid)
            is_unchanged = (
                cached and cpu_time_ns and cached[0] == cpu_time_ns and pid not in refresh_pids
            )
            # An orphan is reparented without running.
            if cached and is_unchanged and (cached[1].ppid in pids or not cached[1].ppid):
                self._cache[pid] = cached
                continue
            stat = os_api.read_stat(pid)
            if stat:
                self._cache[pid] = cpu_time_ns, stat
        return [stat for _, stat in self._cache.values()]
