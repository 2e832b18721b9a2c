"""Computes usage baselines, and the warning thresholds that they allow.

Three rules keep a leak out of a baseline: hours with an incident are excluded, hours of sustained
growth are excluded, and a baseline can rise only slightly above its first value, the anchor.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from irrlicht_daemon.config import Config
from irrlicht_daemon.guardian.learning.observations import DAY_S, Hour
from irrlicht_daemon.guardian.rules.growth_series import MB

MIN_HOURS = 20
MIN_DAYS = 3
MIN_LEAK_HOURS = 5
MIN_LEAK_FACTOR = 1.5
HEADROOM = 1.25
"""The factor by which a value may exceed a baseline or an accepted value."""
HEADROOM_PCT = 3
"""The equivalent of `HEADROOM` for a percentage, in points."""
MIN_UNUSUAL_BYTES = 500 * MB
MAX_MEMORY_SHIFT_PCT = 7
MAX_LOAD_FACTOR = 3
MAX_PROCESS_FACTOR = 2


class UsageBaseline(NamedTuple):
    median: float
    """The median of the hourly peaks."""
    p90: float
    """The 90th percentile of the hourly peaks."""
    hours: int

    @property
    def anomaly_threshold_bytes(self) -> float:
        """The warning threshold, which is higher for an application with a wide spread."""
        spread = self.p90 - self.median
        return self.p90 + max(self.p90, 3 * spread, MIN_UNUSUAL_BYTES)

    def get_process_limit_bytes(self, configured_bytes: float) -> float:
        """Return `configured_bytes`, raised toward this baseline by up to `MAX_PROCESS_FACTOR`."""
        learned_bytes = min(self.p90 * HEADROOM, configured_bytes * MAX_PROCESS_FACTOR)
        return max(configured_bytes, learned_bytes)


class Point(NamedTuple):
    hour: Hour
    value: float


def compute_baseline(points: Sequence[Point]) -> UsageBaseline | None:
    """Return the baseline of `points`, or None if they cover too few hours or days."""
    if len(points) < MIN_HOURS or len({point.hour.day for point in points}) < MIN_DAYS:
        return None
    deciles = statistics.quantiles((point.value for point in points), n=10, method="inclusive")
    return UsageBaseline(deciles[4], deciles[8], len(points))


def compute_application_baselines(hours: Sequence[Hour]) -> dict[str, UsageBaseline]:
    """Return the memory baseline of each application that has enough data in `hours`."""
    points_by_name = defaultdict[str, list[Point]](list)
    for hour in hours:
        for name, peak_mb in hour.applications.items():
            points_by_name[name].append(Point(hour, peak_mb * MB))
    baselines = {}
    for name, points in points_by_name.items():
        usable = [
            point
            for point in _exclude_leaks(points)
            if not point.hour.had_incident and name not in point.hour.anomalous_applications
        ]
        baseline = compute_baseline(usable)
        if baseline:
            baselines[name] = baseline
    return baselines


def compute_machine_baselines(hours: Sequence[Hour]) -> dict[str, UsageBaseline]:
    """Return the baselines of "memory" and "load", if `hours` has enough data."""
    points_by_name = defaultdict[str, list[Point]](list)
    for hour in hours:
        for kind, peak in hour.machine.items():
            if not hour.had_incident and not (hour.anomalous_applications and kind == "memory"):
                points_by_name[kind].append(Point(hour, peak))
    baselines = {}
    for kind, points in points_by_name.items():
        baseline = compute_baseline(points)
        if baseline:
            baselines[kind] = baseline
    return baselines


def add_headroom(kind: str, value: float) -> float:
    """Return `value` plus the headroom for a metric of `kind`."""
    return value + HEADROOM_PCT if kind in ("memory", "swap") else value * HEADROOM


def clamp_to_anchors(
    baselines: dict[str, UsageBaseline], anchors: dict[str, float], kind: str | None = None
) -> dict[str, UsageBaseline]:
    """Scale down each baseline that exceeds its anchor plus headroom.

    A new baseline is added to `anchors`. Omit `kind` for the machine's baselines, whose names are
    their kinds.
    """
    clamped = {}
    for name, baseline in baselines.items():
        limit = add_headroom(kind or name, anchors.setdefault(name, baseline.p90))
        scale = limit / baseline.p90 if baseline.p90 > limit else 1
        clamped[name] = UsageBaseline(baseline.median * scale, baseline.p90 * scale, baseline.hours)
    return clamped


def tune_config(config: Config, machine: dict[str, UsageBaseline]) -> Config:
    """Return `config` with its warning thresholds raised to the `machine` baselines.

    They never decrease, and stay below the critical thresholds, which never change.
    """
    thresholds = config.thresholds
    detection = config.detection
    ceilings = {
        "memory": min(
            thresholds.memory_warning + MAX_MEMORY_SHIFT_PCT,
            thresholds.memory_critical - HEADROOM_PCT,
        ),
        "load": min(thresholds.load_warning * MAX_LOAD_FACTOR, thresholds.load_critical / HEADROOM),
    }
    raised = {}
    for kind, baseline in machine.items():
        threshold = round(min(add_headroom(kind, baseline.p90), ceilings[kind]), 1)
        if threshold > getattr(thresholds, f"{kind}_warning"):
            raised[f"{kind}_warning"] = threshold
    if "memory_warning" in raised:  # An alert must resolve when memory returns to its baseline.
        margin = min(detection.recovery_margin_percent, HEADROOM_PCT)
        detection = detection.model_copy(update={"recovery_margin_percent": margin})
    changes = {"thresholds": thresholds.model_copy(update=raised), "detection": detection}
    return config.model_copy(update=changes)


def _exclude_leaks(points: Sequence[Point]) -> Iterator[Point]:
    """Yield `points`, keeping only the first hour of each long run of growth."""
    start = 0
    for end in range(1, len(points) + 1):
        if end < len(points) and _is_increase(points[end - 1], points[end]):
            continue
        run = points[start:end]
        start = end
        is_leak = len(run) >= MIN_LEAK_HOURS and run[-1].value >= MIN_LEAK_FACTOR * run[0].value
        yield from run[:1] if is_leak else run


def _is_increase(before: Point, after: Point) -> bool:
    """Return whether growth continues from `before` to `after`, even across a night's suspend."""
    return after.value > before.value and after.hour.at - before.hour.at <= DAY_S
