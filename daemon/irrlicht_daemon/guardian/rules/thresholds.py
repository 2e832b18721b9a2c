"""Debounced threshold rules: a metric must exceed its threshold in consecutive checks."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from irrlicht_daemon.config import Config
from irrlicht_daemon.core.text import format_size
from irrlicht_daemon.guardian.learning.baselines import MIN_UNUSUAL_BYTES, UsageBaseline
from irrlicht_daemon.guardian.rules.alerts import LEVELS, Finding
from irrlicht_daemon.guardian.rules.consumers import MemoryTotals, list_largest_owners
from irrlicht_daemon.guardian.rules.growth_attribution import (
    build_stop_request,
    find_main_offender,
    format_process_label,
)
from irrlicht_daemon.guardian.rules.growth_series import MB, RETENTION_S, Growth
from irrlicht_daemon.guardian.rules.health_levels import is_under_pressure
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree
from irrlicht_ipc.models.machine import Health

TOPIC_PREFIX = "threshold:"

GB = 2**30
RECOVERY_FRACTION = 0.1
"""The hysteresis of a metric that is not a percentage, as a fraction of its warning threshold."""
GROWTH_FLOOR_PCT = 60
FAST_GB_PER_HOUR = 10
"""Above `GROWTH_FLOOR_PCT`, this growth rate raises an alert even without pressure."""
BUSY_LOAD_PER_CORE = 1.5
"""A parallel build causes a load of slightly more than 1 per core."""
LOAD_WARMUP_S = 300
"""Load is ignored this long after a start or a resume, when all pending work runs at once."""


@dataclass(frozen=True)
class Reading:
    """The current value of a metric, with its thresholds and its hysteresis `margin`."""

    finding: Finding
    """The finding to report if `value` reaches a threshold."""
    value: float
    warning: float
    critical: float
    margin: float
    muted: bool = False
    """If set, it raises no alert but sustains an open one, so that muting does not cause flapping.
    """

    def get_severity(self, offset: float = 0) -> int:
        """Return how many thresholds `value + offset` reaches, as an index into `LEVELS`."""
        return (self.value + offset >= self.warning) + (self.value + offset >= self.critical)


class Debouncer:
    def __init__(self) -> None:
        self._recent_severities: dict[str, deque[int]] = {}
        self._raised_severities: dict[str, int] = {}

    def reset_counts(self) -> None:
        self._recent_severities.clear()

    def reset_topic(self, topic: str) -> None:
        self._recent_severities.pop(topic, None)
        self._raised_severities.pop(topic, None)

    def check(self, readings: Iterable[Reading], required_count: int) -> list[Finding]:
        """Return the findings that breached a threshold in `required_count` consecutive checks.

        A raised finding remains until its value falls below the threshold minus its margin.
        """
        previous = self._recent_severities
        raised = self._raised_severities
        findings = []
        self._recent_severities, self._raised_severities = {}, {}
        for reading in readings:
            topic = reading.finding.topic
            latest = 0 if reading.muted else reading.get_severity()
            severities = self._recent_severities[topic] = deque(
                [*previous.get(topic, ()), latest], required_count
            )
            reached = min(severities) if len(severities) == required_count else 0
            sustained = min(raised.get(topic, 0), reading.get_severity(reading.margin))
            severity = max(reached, sustained)
            if severity:
                self._raised_severities[topic] = severity
                amount = None if reading.finding.kind == "disk" else reading.value
                findings.append(replace(reading.finding, level=LEVELS[severity], amount=amount))
        return findings


def iter_machine_readings(
    health: Health,
    growth: Growth | None,
    process_tree: ProcessTree,
    config: Config,
    awake_s: float,
    *,
    is_elastic: bool,
) -> Iterator[Reading]:
    """Yield the readings for memory, swap, load, growth and disk.

    Omitting a reading resolves its alert.
    """
    thresholds = config.thresholds
    detection = config.detection
    margin_pct = detection.recovery_margin_percent
    used_pct = health.memory.used_pct or 0
    under_pressure = is_under_pressure(health)
    is_high = under_pressure or health.memory.level != "healthy"
    is_nearly_high = under_pressure or used_pct >= thresholds.memory_warning - margin_pct

    def build_finding(kind: str, message: str) -> Finding:
        return Finding(f"{TOPIC_PREFIX}{kind}", kind, "warning", message)

    memory_message = "Memory is under pressure" if is_elastic else f"Memory is at {used_pct:.0f}%"
    if is_nearly_high:
        for share in list_largest_owners(process_tree, 1):
            memory_message += f"; {share.name} holds {format_size(share.memory_bytes)}"
    memory_finding = build_finding("memory", memory_message)
    if not is_elastic:
        yield Reading(
            memory_finding,
            used_pct,
            thresholds.memory_warning,
            thresholds.memory_critical,
            margin_pct,
        )
    elif is_high:  # The kernel's level has its own hysteresis.
        critical = 0 if health.memory.level == "critical" else math.inf
        yield Reading(memory_finding, used_pct, 0, critical, 0)

    swap_pct = health.swap.used_pct
    if is_nearly_high and not is_elastic and swap_pct:
        swap_finding = build_finding(
            "swap", f"Swap is at {swap_pct:.0f}% ({format_size(health.swap.used_bytes)})"
        )
        yield Reading(
            swap_finding,
            swap_pct,
            thresholds.swap_warning,
            thresholds.swap_critical,
            margin_pct,
            muted=not is_high,
        )

    load_finding = build_finding(
        "load", f"Load is {health.load.avg_1m:.0f} on {health.load.cores} cores"
    )
    is_load_expected = (
        awake_s < LOAD_WARMUP_S or health.load.avg_1m < BUSY_LOAD_PER_CORE * health.load.cores
    )
    yield _build_reading(
        load_finding,
        health.load.avg_1m,
        thresholds.load_warning,
        thresholds.load_critical,
        is_load_expected and not under_pressure,
    )

    gb_per_hour = growth.rate_per_s * 3600 / GB if growth else 0
    if used_pct >= GROWTH_FLOOR_PCT - margin_pct:
        message = f"Memory grows {gb_per_hour:.1f} GB an hour and is at {used_pct:.0f}%"
        if growth and gb_per_hour >= thresholds.memory_growth_rate_warning:
            message += _describe_main_offender(process_tree, growth)
        growth_finding = build_finding("growth", message)
        yield _build_reading(
            growth_finding,
            gb_per_hour,
            thresholds.memory_growth_rate_warning,
            thresholds.memory_growth_rate_critical,
            muted=used_pct < GROWTH_FLOOR_PCT or not (is_high or gb_per_hour >= FAST_GB_PER_HOUR),
        )

    disk = health.disk
    if disk:  # The values are negated, since less is worse.
        disk_finding = build_finding(
            "disk", f"{disk.path} has only {format_size(disk.free_bytes)} free"
        )
        warning_gb, critical_gb = detection.disk_free_warning_gb, detection.disk_free_critical_gb
        yield _build_reading(disk_finding, -disk.free_bytes / GB, -warning_gb, -critical_gb)


def iter_program_readings(
    process_tree: ProcessTree,
    totals: MemoryTotals,
    baselines: Mapping[str, UsageBaseline],
    config: Config,
) -> Iterator[Reading]:
    """Yield the readings for large watchlist processes and applications above `baselines`."""
    configured_bytes = config.detection.process_memory_threshold_mb * MB
    for process in process_tree.processes.values():
        is_large = process.memory_bytes > configured_bytes / 2
        if is_large and process.is_named(config.detection.process_watchlist):
            baseline = None if process.origin else baselines.get(process.application)
            limit = (
                baseline.get_process_limit_bytes(configured_bytes) if baseline else configured_bytes
            )
            message = f"{format_process_label(process)} holds {format_size(process.memory_bytes)}"
            large_finding = _build_process_finding(
                process_tree, process, f"{process.key}", "process", process.name, message
            )
            yield _build_reading(large_finding, process.memory_bytes, limit, math.inf)

    for name, baseline in baselines.items():
        used_bytes = totals.applications[name]
        if used_bytes > baseline.p90 + MIN_UNUSUAL_BYTES / 2:
            processes = (
                process
                for process in process_tree.processes.values()
                if process.application == name and not process.origin
            )
            largest_process = max(processes, key=lambda process: process.memory_bytes)
            message = (
                f"{name} holds {format_size(used_bytes)}; it normally"
                f" stays under {format_size(baseline.p90)}"
            )
            unusual_finding = _build_process_finding(
                process_tree, largest_process, f"unusual:{name}", "unusual", name, message
            )
            yield _build_reading(
                unusual_finding, used_bytes, baseline.anomaly_threshold_bytes, math.inf
            )


def _describe_main_offender(process_tree: ProcessTree, growth: Growth) -> str:
    now = process_tree.sampled_at
    processes = process_tree.processes.values()
    gains = {process: process.own_series.get_change(now, RETENTION_S) for process in processes}
    recent_growth = growth._replace(gain=round(growth.rate_per_s * RETENTION_S))
    offender = find_main_offender(process_tree, gains, recent_growth)
    return f"; {offender.describe()} grows most" if offender else ""


def _build_process_finding(
    process_tree: ProcessTree, process: Process, topic: str, kind: str, subject: str, message: str
) -> Finding:
    finding = Finding(f"{TOPIC_PREFIX}{topic}", kind, "warning", message, process)
    return replace(finding, suggestion=build_stop_request(process_tree, process), subject=subject)


def _build_reading(
    finding: Finding, value: float, warning: float, critical: float, muted: bool = False
) -> Reading:
    """Return a reading whose margin is `RECOVERY_FRACTION` of `warning`."""
    return Reading(finding, value, warning, critical, RECOVERY_FRACTION * abs(warning), muted)
