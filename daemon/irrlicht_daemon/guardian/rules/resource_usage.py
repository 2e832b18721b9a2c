"""Tracks the usage of every exhaustible resource over time."""

from collections.abc import Iterator
from dataclasses import dataclass

from irrlicht_daemon.core.samples import Limit, MachineSampled, Volume
from irrlicht_daemon.guardian.rules.growth_series import MB, Series
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree

UNOWNED_RESOLUTION = 1600
"""Unowned memory is the difference of two estimates, so only a gain of 2% counts as growth."""


@dataclass
class Pool:
    """A limit on memory or tasks, of the machine, the user or a cgroup, with its usage."""

    limit: Limit
    usage: Series
    unowned: Series
    """Used memory that no process owns: in-memory files, the kernel and other containers."""

    @classmethod
    def from_limit(cls, limit: Limit) -> Pool:
        unit = MB if limit.resource == "memory" else 1
        unowned = Series(unit=max(MB, limit.maximum // UNOWNED_RESOLUTION), has_sawtooth=False)
        return cls(limit, Series(unit=unit, has_sawtooth=False), unowned)

    def contains(self, process: Process) -> bool:
        """Return whether `process` counts against this limit."""
        scope = self.limit.scope
        return not scope.startswith("/") or f"{process.cgroup}/".startswith(f"{scope.rstrip('/')}/")

    def iter_members(self, process_tree: ProcessTree) -> Iterator[Process]:
        return filter(self.contains, process_tree.processes.values())


@dataclass
class VolumeUsage:
    volume: Volume
    usage_series: Series


class ResourceUsage:
    """The usage series of all pools and volumes."""

    def __init__(self, sample: MachineSampled) -> None:
        self.sample = sample
        self.shared_memory = Series(has_sawtooth=False)
        self.volumes: dict[str, VolumeUsage] = {}
        self._pools: dict[tuple[str, str], Pool] = {}
        self.apply_sample(sample)
        self.clear_series()  # The first sample is repeated at the time of the first scan.

    @property
    def machine(self) -> Pool:
        return self._pools["memory", "machine"]

    def list_pools(self, resource: str) -> list[Pool]:
        return [pool for pool in self._pools.values() if pool.limit.resource == resource]

    def apply_sample(self, sample: MachineSampled) -> None:
        """Append `sample` to the series, and drop the pools and volumes that it lacks."""
        now = sample.at
        self.sample = sample
        previous_pools, self._pools = self._pools, {}
        for limit in (sample.memory, *sample.limits):
            key = limit.resource, limit.scope
            pool = previous_pools.get(key) or Pool.from_limit(limit)
            pool.limit = limit
            self._pools[key] = pool
            pool.usage.add(now, limit.used + limit.swapped)
        previous_volumes, self.volumes = self.volumes, {}
        for volume in sample.volumes:
            usage = previous_volumes.get(volume.path) or VolumeUsage(
                volume, Series(has_sawtooth=False)
            )
            usage.volume = volume
            self.volumes[volume.path] = usage
            usage.usage_series.add(now, volume.total_bytes - volume.free_bytes)
        self.shared_memory.add(now, sample.memory_shared_bytes)

    def update_unowned(self, process_tree: ProcessTree) -> None:
        """Record each memory pool's usage minus the memory of its processes."""
        for pool in self.list_pools("memory"):
            owned_bytes = sum(process.memory_bytes for process in pool.iter_members(process_tree))
            in_use_bytes = pool.limit.used + pool.limit.swapped
            pool.unowned.add(process_tree.sampled_at, in_use_bytes - owned_bytes)

    def clear_series(self) -> None:
        self.shared_memory.clear()
        for usage in self.volumes.values():
            usage.usage_series.clear()
        for pool in self._pools.values():
            pool.usage.clear()
            pool.unowned.clear()
