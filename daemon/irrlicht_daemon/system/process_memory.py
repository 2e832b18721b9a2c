"""Measures the memory of processes, and queries the OS only for those that have changed."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from irrlicht_daemon.core.process import ProcessKey, ProcessStat
from irrlicht_daemon.core.samples import ProcessSample
from irrlicht_daemon.system import os_api

SHARING_MAX_AGE_S = 600
SHARING_BUDGET_S = 0.05
"""Per scan. Measuring a process's shared memory walks all its pages, at about 10 ms per GB."""
SMALL_BYTES = 2**19
"""Below this, shared memory is not subtracted, since the error is not worth the cost."""
LARGE_BYTES = 64 * 2**20
NEVER = float("-inf")


@dataclass(slots=True)
class _CacheEntry:
    activity: tuple[int, float] = (-1, 0)
    relative_counts: tuple[int, int] | None = None
    """The counts of same-named processes and of children at `shared_at`; None if invalidated."""
    cgroup: str = ""
    held_bytes: int = 0
    shared_bytes: int = 0
    shared_at: float = NEVER


class MemoryMeter:
    def __init__(self) -> None:
        self._cache: dict[ProcessKey, _CacheEntry] = {}

    def measure(self, stats: Sequence[ProcessStat], *, with_writes: bool) -> list[ProcessSample]:
        """Return a sample for each of `stats`, including its bytes written if `with_writes`."""
        self._cache = {stat.key: self._cache.get(stat.key) or _CacheEntry() for stat in stats}
        now = time.monotonic()
        active_names = set()
        for stat in stats:
            entry = self._cache[stat.key]
            activity = (stat.resident_bytes, stat.cpu_s)
            if entry.activity != activity:
                entry.activity = activity
                entry.held_bytes = os_api.read_unreclaimable_bytes(stat)
                entry.cgroup = os_api.read_cgroup(stat.key.pid)
                if entry.shared_bytes >= LARGE_BYTES:
                    active_names.add(stat.name)
        for stat in stats:
            # Writing to a shared page copies it: memory fills up while no resident size changes.
            if stat.name in active_names and self._cache[stat.key].shared_bytes >= LARGE_BYTES:
                self._cache[stat.key].relative_counts = None
        self._refresh_shared_bytes(stats, now)
        return [
            ProcessSample(
                stat.key,
                max(0, entry.held_bytes - entry.shared_bytes),
                stat.cpu_s,
                os_api.read_written_bytes(stat.key.pid) if with_writes else None,
                entry.cgroup,
                stat.threads,
            )
            for stat, entry in zip(stats, self._cache.values(), strict=True)
        ]

    def _refresh_shared_bytes(self, stats: Sequence[ProcessStat], now: float) -> None:
        # Pages are shared by forking, so sharing changes when a sibling or child starts or exits.
        counts_by_name = Counter(stat.name for stat in stats)
        child_counts = Counter(stat.ppid for stat in stats)
        outdated = []
        for stat in stats:
            entry = self._cache[stat.key]
            relative_counts = (counts_by_name[stat.name], child_counts[stat.key.pid])
            is_stale = (
                entry.relative_counts != relative_counts
                or now - entry.shared_at > SHARING_MAX_AGE_S
            )
            if is_stale and entry.held_bytes >= SMALL_BYTES:
                outdated.append((entry.shared_at, -entry.held_bytes, stat.key, relative_counts))
        for *_, key, relative_counts in sorted(outdated):
            entry = self._cache[key]
            # Measure a large new process at once, or a pool of forks would be heavily overcounted.
            is_urgent = entry.shared_at == NEVER and entry.held_bytes >= LARGE_BYTES
            if not is_urgent and time.monotonic() - now > SHARING_BUDGET_S:
                break
            entry.shared_bytes = os_api.read_shared_bytes(key.pid)
            entry.shared_at = now
            entry.relative_counts = relative_counts
