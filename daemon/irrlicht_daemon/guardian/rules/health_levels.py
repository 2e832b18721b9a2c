"""Computes the machine's health levels from a sample."""

from irrlicht_daemon.config import Config
from irrlicht_daemon.core.samples import MachineSampled
from irrlicht_ipc.models.machine import Disk, Gauge, Health, Level, Load

LEVELS: tuple[Level, ...] = ("healthy", "elevated", "critical")


def compute_health(
    sample: MachineSampled, config: Config, growth_bytes_per_hour: int | None = None
) -> Health:
    """Return the metrics of `sample`, each with its level under the thresholds of `config`."""
    thresholds = config.thresholds
    used_bytes = sample.memory_total_bytes - sample.memory_available_bytes
    memory = _build_gauge(
        used_bytes, sample.memory_total_bytes, thresholds.memory_warning, thresholds.memory_critical
    )
    swap = _build_gauge(
        sample.swap_used_bytes,
        sample.swap_total_bytes,
        thresholds.swap_warning,
        thresholds.swap_critical,
    )
    if sample.memory_is_elastic and sample.pressure:
        # A healthy Mac has most of its memory in use, and sizes its swap to be nearly full.
        memory = memory.model_copy(update={"level": sample.pressure.level})
        swap = swap.model_copy(update={"level": "healthy"})
    avg_1m, avg_5m, avg_15m = (round(average, 2) for average in sample.load)
    load_level = classify_level(avg_1m, thresholds.load_warning, thresholds.load_critical)
    load = Load(level=load_level, avg_1m=avg_1m, avg_5m=avg_5m, avg_15m=avg_15m, cores=sample.cores)
    # Swap stays full long after a shortage, so it counts only while memory is high.
    components = (memory, load, sample.pressure, None if memory.level == "healthy" else swap)
    return Health(
        level=max((component.level for component in components if component), key=LEVELS.index),
        memory=memory,
        swap=swap,
        load=load,
        pressure=sample.pressure,
        disk=_build_disk(sample, config),
        growth_bytes_per_hour=growth_bytes_per_hour,
        sampled_at=sample.at,
    )


def is_under_pressure(machine: Health | MachineSampled) -> bool:
    """Return whether the kernel reports memory pressure."""
    return machine.pressure is not None and machine.pressure.level != "healthy"


def _build_disk(sample: MachineSampled, config: Config) -> Disk | None:
    if not sample.disk:
        return None
    detection = config.detection
    free_gb = sample.disk.free_bytes / 2**30
    level = classify_level(
        -free_gb, -detection.disk_free_warning_gb, -detection.disk_free_critical_gb
    )
    path, free_bytes, total_bytes, *_ = sample.disk
    return Disk(level=level, path=path, free_bytes=free_bytes, total_bytes=total_bytes)


def _build_gauge(used_bytes: int, total_bytes: int, warning: float, critical: float) -> Gauge:
    used_pct = round(100 * used_bytes / total_bytes, 1) if total_bytes else None
    level = classify_level(used_pct or 0, warning, critical)
    return Gauge(level=level, used_pct=used_pct, used_bytes=used_bytes, total_bytes=total_bytes)


def classify_level(value: float, warning: float, critical: float) -> Level:
    """Return the level of `value`, given the `warning` and `critical` thresholds."""
    return LEVELS[(value >= warning) + (value >= critical)]
