"""Selects the sampling interval: long by default, and 1 s while usage changes quickly."""

from collections.abc import Iterable

from irrlicht_daemon.config import Config
from irrlicht_daemon.core.samples import Limit
from irrlicht_daemon.guardian.rules.alerts import Finding
from irrlicht_daemon.guardian.rules.growth_series import MB
from irrlicht_daemon.guardian.rules.process_tree import ProcessTree
from irrlicht_daemon.guardian.rules.resource_usage import ResourceUsage
from irrlicht_ipc.models.machine import Health

SAMPLE_INTERVAL_S = 2
FULL_SCAN_INTERVAL_S = 8
HIGH_USAGE_SCAN_INTERVAL_S = 4
FAST_INTERVAL_S = 1
FAST_DURATION_S = 10
"""Must exceed the shortest window in which growth is detected."""
MIN_FAST_RATE_PER_S = {"memory": 2 * MB, "tasks": 3}
MIN_SHARED_GAIN_BYTES = 8 * MB


class SamplingPolicy:
    def __init__(self) -> None:
        self._fast_until = self._writers_until = 0.0

    def is_fast_sampling(self, now: float) -> bool:
        return now < self._fast_until or self.should_sample_writes(now)

    def should_sample_writes(self, now: float) -> bool:
        """Return whether a full scan must also read write counters and open files."""
        return now < self._writers_until

    def get_interval_s(self, now: float) -> float:
        return FAST_INTERVAL_S if self.is_fast_sampling(now) else SAMPLE_INTERVAL_S

    def is_full_scan_due(self, now: float, scanned_at: float, health: Health) -> bool:
        interval_s = (
            FULL_SCAN_INTERVAL_S if health.memory.level == "healthy" else HIGH_USAGE_SCAN_INTERVAL_S
        )
        return (
            self.is_fast_sampling(now) or not 0 <= now - scanned_at < interval_s - FAST_INTERVAL_S
        )

    def enable_fast_sampling(self, now: float, duration_s: float = FAST_DURATION_S) -> None:
        self._fast_until = max(self._fast_until, now + duration_s)

    def reset(self) -> None:
        self._fast_until = self._writers_until = 0

    def observe_resources(self, resources: ResourceUsage, config: Config) -> None:
        """Enable fast sampling if a pool or a volume is filling quickly."""
        now = resources.sample.at
        detection = config.detection
        for pool in (*resources.list_pools("memory"), *resources.list_pools("tasks")):
            if _is_filling_fast(pool.limit, pool.usage.get_rate(now, SAMPLE_INTERVAL_S), config):
                self.enable_fast_sampling(now)
        if (
            now < self._fast_until
            and resources.shared_memory.get_change(now, FAST_DURATION_S) > MIN_SHARED_GAIN_BYTES
        ):
            self._writers_until = now + FAST_DURATION_S
        for usage in resources.volumes.values():
            volume = usage.volume
            rate = usage.usage_series.get_rate(now, 2 * SAMPLE_INTERVAL_S)
            horizon_s = detection.disk_horizon_seconds
            if volume.in_memory:
                horizon_s = detection.runaway_horizon_seconds
            if rate * horizon_s > max(
                volume.free_bytes, MIN_FAST_RATE_PER_S["memory"] * horizon_s / 2
            ):
                self._writers_until = now + FAST_DURATION_S

    def observe_processes(
        self,
        process_tree: ProcessTree,
        since_scan_s: float,
        findings: Iterable[Finding],
        memory: Limit,
        config: Config,
    ) -> None:
        """Enable fast sampling if one process grows quickly.

        The machine's total can be constant while one process grows and another shrinks.
        """
        now = process_tree.sampled_at
        span_s = min(max(since_scan_s, FAST_INTERVAL_S), FULL_SCAN_INTERVAL_S)
        rates = (
            process.own_series.get_rate(now, span_s) for process in process_tree.processes.values()
        )
        is_growing = any(finding.seconds_left or finding.rate_bytes_per_s for finding in findings)
        if is_growing or _is_filling_fast(memory, max(rates, default=0), config):
            self.enable_fast_sampling(now)


def _is_filling_fast(limit: Limit, rate_per_s: float, config: Config) -> bool:
    """Return whether `rate_per_s` would exhaust `limit` within 1.5 forecast horizons."""
    projected_gain = rate_per_s * 1.5 * config.detection.runaway_horizon_seconds
    return (
        rate_per_s > MIN_FAST_RATE_PER_S[limit.resource]
        and projected_gain > limit.maximum - limit.used
    )
