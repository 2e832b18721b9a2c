"""Forecasts memory exhaustion: the limit, the time and the offender. Nothing is debounced."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from irrlicht_daemon.config import Config
from irrlicht_daemon.core.samples import Limit, OpenFile
from irrlicht_daemon.core.text import format_duration, format_size
from irrlicht_daemon.guardian.rules.alerts import FORECAST_PREFIX, LEVELS, Finding
from irrlicht_daemon.guardian.rules.growth_attribution import (
    MAIN_FRACTION,
    Offender,
    build_stop_request,
    find_main_offender,
    find_offenders,
    format_process_label,
)
from irrlicht_daemon.guardian.rules.growth_series import JITTER_FRACTION, Growth
from irrlicht_daemon.guardian.rules.health_levels import classify_level, is_under_pressure
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree
from irrlicht_daemon.guardian.rules.resource_usage import Pool, ResourceUsage, VolumeUsage
from irrlicht_daemon.guardian.rules.writers import Writer, WriteTracker
from irrlicht_ipc.models.alerts import AlertLevel
from irrlicht_ipc.models.machine import Health

IMMINENT_S = 30
SOON_S = 19
URGENT_S = 10
URGENT_USED_PCT = 60
"""The usage at which `URGENT_S` remaining is a warning.

At half that time, any usage is. A test run can allocate a third of memory in a few seconds.
"""
EARLY_MARGIN_PCT = 5
"""Imminent exhaustion notifies from this many points below the warning threshold."""
SUSTAINED_WINDOW_S = 20
"""A parallel build can grow for a few seconds by chance, but not for this long."""
MIN_ESTIMATE_S = 8
"""Below this, the kernel's reserves determine the remaining time, so none is reported."""
SIGNIFICANT_FRACTION = 0.05
SIGNIFICANT_DURATION_S = 60
"""Growth notifies only after it gains `SIGNIFICANT_FRACTION` of the limit, or lasts this long.

Otherwise every new browser tab would notify on a machine that is always nearly full.
"""
MIN_NET_FRACTION = 0.7
"""If the pool grows by less than this fraction of the offenders' rate, its own rate is used."""


@dataclass(frozen=True)
class ForecastContext:
    """The inputs of a forecast."""

    process_tree: ProcessTree
    resource_metrics: ResourceUsage
    writers: WriteTracker
    health: Health
    config: Config

    @property
    def now(self) -> float:
        return self.process_tree.sampled_at


class Prediction(NamedTuple):
    """An alert level and the estimated time until exhaustion."""

    level: AlertLevel
    remaining_s: float | None
    """None if no reliable estimate is possible."""

    def describe(self, limit: str = "") -> str:
        """Return the end of an alert message. `limit` is empty for the machine's memory."""
        if self.remaining_s is None:
            return f"it is close to {limit}" if limit else "memory is nearly gone"
        suffix = f"until {limit}" if limit else "left"
        return f"about {format_duration(self.remaining_s)} {suffix}"


def predict_exhaustion(
    limit: Limit, growth: Growth, config: Config, sustained_gain: int | None
) -> Prediction:
    """Return the alert level and the time until `growth` reaches `limit`.

    A build and a leak are indistinguishable until one levels off, so the warning comes as late as
    possible. `sustained_gain` is the pool's gain in the last `SUSTAINED_WINDOW_S`, or None for an
    evident build, which gets no early warning.
    """
    remaining_s = limit.available / growth.rate_per_s
    used_pct = 100 * limit.used / limit.maximum
    thresholds = config.thresholds
    usage_level = classify_level(used_pct, thresholds.memory_warning, thresholds.memory_critical)
    is_high = usage_level != "healthy"
    is_imminent = remaining_s < IMMINENT_S
    is_near = remaining_s < URGENT_S and (used_pct >= URGENT_USED_PCT or remaining_s < URGENT_S / 2)
    if sustained_gain is not None:
        is_near |= is_imminent and used_pct >= thresholds.memory_warning - EARLY_MARGIN_PCT
        is_near |= remaining_s < SOON_S and sustained_gain > limit.available
    is_within_horizon = remaining_s < config.detection.runaway_horizon_seconds
    level: AlertLevel = "watching"
    if _is_significant(growth, limit.maximum) and (is_high or is_near):
        is_critical = (is_high and is_imminent) or (usage_level == "critical" and is_within_horizon)
        level = "critical" if is_critical else "warning"
    return Prediction(level, remaining_s if remaining_s >= MIN_ESTIMATE_S else None)


def forecast_memory(context: ForecastContext) -> list[Finding]:
    """Return at most one finding per session or application, across all limits and offenders."""
    findings: list[Finding] = []
    for pool in context.resource_metrics.list_pools("memory"):
        findings.extend(_forecast_pool(pool, context))
    for usage in context.resource_metrics.volumes.values():
        if usage.volume.in_memory:
            findings.extend(_forecast_tmpfs(usage, context))
    return select_most_severe(findings)


def select_most_severe(findings: Iterable[Finding]) -> list[Finding]:
    """Return one finding per topic: the highest level, then the least remaining time."""

    def get_sort_key(finding: Finding) -> tuple[int, float]:
        return -LEVELS.index(finding.level), finding.seconds_left or 0

    by_topic: dict[str, Finding] = {}
    for finding in sorted(findings, key=get_sort_key):
        by_topic.setdefault(finding.topic, finding)
    return list(by_topic.values())


def mark_stalled(finding: Finding) -> Finding:
    """Return `finding` rewritten for a runaway that stopped growing because no memory is left."""
    assert finding.offender
    memory_size = format_size(finding.offender.tree_bytes)
    message = f"{format_process_label(finding.offender)} holds {memory_size}; memory is nearly gone"
    return replace(finding, message=finding.message if finding.file else message, seconds_left=None)


def get_owner_id(process: Process) -> str:
    """Return the session or application of `process`, as the suffix of a topic."""
    origin = process.origin
    return f"{origin.agent or origin.session_id}" if origin else process.application


def _forecast_pool(pool: Pool, context: ForecastContext) -> Iterator[Finding]:
    limit = pool.limit
    is_machine = limit.scope == "machine"
    if not is_machine and not pool.usage.detect_growth(context.now):
        return
    # Swap is ignored: the machine thrashes once memory is full, however much swap is free.
    min_rate = (limit.maximum - limit.used) / context.config.detection.runaway_horizon_seconds
    candidates = find_offenders(context.process_tree, context.now, min_rate)
    offenders = [offender for offender in candidates if any(map(pool.contains, offender.processes))]
    unowned = _get_unowned_growth(pool, context, min_rate, offenders)
    if not offenders and not unowned:
        offenders = _find_fallback_offenders(pool, context)
    growths = [offender.growth for offender in offenders]
    if unowned:
        growths.append(unowned)
    if not growths:
        return

    rate = _compute_net_rate(pool, growths, context.now)
    gained = sum(growth.gain for growth in growths)
    is_build = any(
        offender.has_turnover(context.now - SUSTAINED_WINDOW_S) for offender in offenders
    )
    sustained_gain = None if is_build else pool.usage.get_change(context.now, SUSTAINED_WINDOW_S)

    def predict(part_growth: Growth) -> tuple[Prediction, str]:
        total = Growth(rate, part_growth.duration_s, gained)
        prediction = predict_exhaustion(limit, total, context.config, sustained_gain)
        if is_machine:
            return _apply_pressure(prediction, _is_significant(total, limit.maximum), context)
        return prediction, prediction.describe(f"its limit of {format_size(limit.maximum)}")

    for offender in offenders:
        prediction, description = predict(offender.growth)
        process = offender.process
        offender_rate = offender.growth.rate_per_s
        yield Finding(
            f"{FORECAST_PREFIX}{get_owner_id(process)}",
            "runaway",
            prediction.level,
            (
                f"{offender.describe()} grows {format_size(offender_rate * 60)}"
                f" a minute; {description}"
            ),
            process,
            offender_rate,
            prediction.remaining_s,
            offender.build_suggestion(context.process_tree, context.config),
            subject=process.name,
            amount=process.tree_bytes,
        )
    if unowned:
        yield _build_unowned_finding(unowned, *predict(unowned), context)


def _compute_net_rate(pool: Pool, growths: list[Growth], now: float) -> float:
    """Return the summed rate of `growths`, reduced if the pool as a whole grows much less.

    In a parallel build each compiler grows while others exit, and the total stays constant.
    """
    rate = sum(growth.rate_per_s for growth in growths)
    span_s = min(max(growth.duration_s for growth in growths), SUSTAINED_WINDOW_S)
    net_rate = pool.usage.get_rate(now, span_s)
    exceeds_jitter = rate * span_s >= JITTER_FRACTION * pool.limit.maximum
    return (
        max(net_rate, rate / 4) if exceeds_jitter and net_rate < MIN_NET_FRACTION * rate else rate
    )


def _apply_pressure(
    prediction: Prediction, is_significant: bool, context: ForecastContext
) -> tuple[Prediction, str]:
    """Return `prediction` and its description, with the kernel's pressure taking precedence."""
    health = context.health
    pressure_level: AlertLevel = "watching"
    if is_significant and is_under_pressure(health) and health.pressure:
        pressure_level = "critical" if health.pressure.level == "critical" else "warning"
    if context.resource_metrics.sample.memory_is_elastic:
        description = (
            "memory is under pressure" if is_under_pressure(health) else "the machine copes so far"
        )
        return Prediction(pressure_level, None), description
    if pressure_level == "critical":  # The machine is thrashing, for an unpredictable time.
        prediction = Prediction(pressure_level, None)
    prediction = prediction._replace(level=max(prediction.level, pressure_level, key=LEVELS.index))
    return prediction, prediction.describe()


def _get_unowned_growth(
    pool: Pool, context: ForecastContext, min_rate: float, offenders: list[Offender]
) -> Growth | None:
    """Return the growth of memory that no process owns, unless `offenders` explain it.

    The kernel's tables for a growing process or a worker group are attributed to that offender.
    """
    growth = pool.unowned.detect_growth(context.now)
    total = pool.usage.detect_growth(context.now)
    if not growth or not total or context.resource_metrics.sample.memory_is_elastic:
        return None
    rate = min(growth.rate_per_s, total.rate_per_s)
    owned_rate = sum(offender.growth.rate_per_s for offender in offenders)
    is_independent = rate >= min_rate and rate >= MAIN_FRACTION * (rate + owned_rate)
    return growth._replace(rate_per_s=rate) if is_independent else None


def _find_fallback_offenders(pool: Pool, context: ForecastContext) -> list[Offender]:
    """Attribute the pool's growth by net gains, if exhaustion is imminent.

    Below its earlier peak, a leak is otherwise mistaken for a garbage collector's sawtooth.
    """
    growth = pool.usage.detect_growth(context.now)
    limit = pool.limit
    if not growth or predict_exhaustion(limit, growth, context.config, None).level != "critical":
        return []
    if (
        limit.available / growth.rate_per_s >= IMMINENT_S
        or context.resource_metrics.sample.memory_is_elastic
    ):
        return []
    members = pool.iter_members(context.process_tree)
    gains = {
        process: process.own_series.get_change(context.now, growth.duration_s)
        for process in members
    }
    offender = find_main_offender(context.process_tree, gains, growth)
    return [offender] if offender else []


def _build_unowned_finding(
    growth: Growth, prediction: Prediction, description: str, context: ForecastContext
) -> Finding:
    rate = growth.rate_per_s
    volumes = context.resource_metrics.volumes.values()
    devices = {usage.volume.device for usage in volumes if usage.volume.in_memory}

    def is_in_memory(file: OpenFile) -> bool:
        return file.device in devices or file.path.startswith("/memfd:")

    def is_main_cause(part_growth: Growth | None) -> bool:
        return part_growth is not None and part_growth.rate_per_s >= MAIN_FRACTION * rate

    filling = (
        usage
        for usage in volumes
        if usage.volume.in_memory and is_main_cause(usage.usage_series.detect_growth(context.now))
    )
    location = next((usage.volume.path for usage in filling), None)
    if not location and is_main_cause(
        context.resource_metrics.shared_memory.detect_growth(context.now)
    ):
        location = "shared memory"
    writer = context.writers.find_file_writer(context.process_tree, is_in_memory, rate)
    return _build_in_memory_finding(writer, location, rate, prediction, description, context)


def _forecast_tmpfs(usage: VolumeUsage, context: ForecastContext) -> Iterator[Finding]:
    """Forecast an in-memory file system, whose size limit may be reached before the machine's."""
    volume = usage.volume
    growth = usage.usage_series.detect_growth(context.now)
    horizon_s = context.config.detection.runaway_horizon_seconds
    if growth and volume.free_bytes < growth.rate_per_s * horizon_s:
        limit = Limit("memory", "", volume.total_bytes - volume.free_bytes, volume.total_bytes)
        prediction = predict_exhaustion(
            limit,
            growth,
            context.config,
            usage.usage_series.get_change(context.now, SUSTAINED_WINDOW_S),
        )
        rate = growth.rate_per_s
        writer = context.writers.find_file_writer(
            context.process_tree, lambda file: file.device == volume.device, rate
        )
        description = prediction.describe(f"its size of {format_size(volume.total_bytes)}")
        yield _build_in_memory_finding(writer, volume.path, rate, prediction, description, context)


def _build_in_memory_finding(
    writer: Writer | None,
    location: str | None,
    rate: float,
    prediction: Prediction,
    description: str,
    context: ForecastContext,
) -> Finding:
    rate_text = f"{format_size(rate * 60)} a minute; {description}"
    finding = Finding(
        f"{FORECAST_PREFIX}unowned",
        "runaway",
        prediction.level,
        "",
        None,
        rate,
        prediction.remaining_s,
    )
    if not writer:
        subject = f"Files in {location} grow" if location else "Memory that no process holds grows"
        return replace(finding, message=f"{subject} {rate_text}")
    return replace(
        finding,
        topic=f"{FORECAST_PREFIX}{get_owner_id(writer.process)}",
        message=(
            f"{format_process_label(writer.process)} fills"
            f" {writer.file}, which is in memory, by {rate_text}"
        ),
        offender=writer.process,
        suggestion=build_stop_request(context.process_tree, writer.process),
        file=writer.file,
    )


def _is_significant(growth: Growth, maximum: int) -> bool:
    return (
        growth.gain >= SIGNIFICANT_FRACTION * maximum or growth.duration_s >= SIGNIFICANT_DURATION_S
    )
