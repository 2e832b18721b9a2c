"""Detects one large allocation. It is not sustained growth, and debouncing would take minutes."""

from collections.abc import Iterator
from typing import NamedTuple

from irrlicht_daemon.core.text import format_size
from irrlicht_daemon.guardian.rules.alerts import FORECAST_PREFIX, LEVELS, Finding
from irrlicht_daemon.guardian.rules.forecast import ForecastContext
from irrlicht_daemon.guardian.rules.growth_attribution import Offender, find_main_offender
from irrlicht_daemon.guardian.rules.growth_series import Growth
from irrlicht_daemon.guardian.rules.health_levels import LEVELS as HEALTH_LEVELS

TOPIC = f"{FORECAST_PREFIX}allocation"
MIN_MEMORY_FRACTION = 0.2
"""The minimum size of an allocation, as a fraction of total memory."""
WINDOW_S = 8
MIN_DURATION_S = 2
"""A shorter peak raises no alert."""
ALERT_DURATION_S = 60
"""How long the alert lasts while memory is healthy.

Otherwise it lasts until the memory is freed.
"""


class _Allocation(NamedTuple):
    offender: Offender
    at: float
    baseline_bytes: int


class AllocationDetector:
    def __init__(self) -> None:
        self._latest: _Allocation | None = None

    def detect(self, context: ForecastContext, runaways: list[Finding]) -> Iterator[Finding]:
        """Yield a finding for the latest large allocation, unless one of `runaways` reports it."""
        memory = context.health.memory
        tree = context.process_tree
        min_bytes = MIN_MEMORY_FRACTION * memory.total_bytes
        self._record_allocation(context, min_bytes)
        latest = self._latest
        if not latest:
            return
        offender = latest.offender
        age_s = context.now - latest.at
        allocated_bytes = offender.memory_bytes - latest.baseline_bytes
        is_allocated = tree.get(offender.process.key) and allocated_bytes >= min_bytes / 2
        if not is_allocated or (memory.level == "healthy" and not 0 <= age_s < ALERT_DURATION_S):
            self._latest = None
        elif age_s >= MIN_DURATION_S and all(runaway.level == "watching" for runaway in runaways):
            level = LEVELS[HEALTH_LEVELS.index(memory.level)]
            if level != "watching" or not runaways:
                yield Finding(
                    TOPIC,
                    "memory",
                    level,
                    f"{offender.describe()} took {format_size(allocated_bytes)} at once;"
                    f" memory is at {memory.used_pct:.0f}%",
                    offender.process,
                    suggestion=offender.build_suggestion(tree, context.config),
                    amount=memory.used_pct,
                )

    def _record_allocation(self, context: ForecastContext, min_bytes: float) -> None:
        machine = context.resource_metrics.machine
        is_elastic = (
            context.resource_metrics.sample.memory_is_elastic
        )  # If so, the total barely changes.
        if not is_elastic and machine.usage.get_change(context.now, WINDOW_S) < min_bytes:
            return
        processes = context.process_tree.processes.values()
        gains = {
            process: process.own_series.get_change(context.now, WINDOW_S) for process in processes
        }
        gained_bytes = sum(gains.values())
        if gained_bytes < min_bytes:
            return
        offender = find_main_offender(
            context.process_tree, gains, Growth(0, WINDOW_S, gained_bytes)
        )
        if offender and not (self._latest and self._latest.offender.process is offender.process):
            baseline_bytes = offender.memory_bytes - offender.process.tree_series.get_change(
                context.now, WINDOW_S
            )
            self._latest = _Allocation(offender, context.now, baseline_bytes)
