"""Forecasts when a disk will be full, and identifies the writer and the file."""

from collections.abc import Iterator

from irrlicht_daemon.core.samples import OpenFile
from irrlicht_daemon.core.text import format_duration, format_size
from irrlicht_daemon.guardian.rules.alerts import FORECAST_PREFIX, Finding
from irrlicht_daemon.guardian.rules.forecast import (
    SIGNIFICANT_DURATION_S,
    ForecastContext,
    select_most_severe,
)
from irrlicht_daemon.guardian.rules.growth_attribution import (
    build_stop_request,
    format_process_label,
)
from irrlicht_daemon.guardian.rules.resource_usage import VolumeUsage
from irrlicht_ipc.models.alerts import AlertLevel

WARNING_REMAINING_S = 300
CRITICAL_REMAINING_S = 60


def forecast_disks(context: ForecastContext) -> list[Finding]:
    """Return at most one finding, since volumes that share a disk fill together."""
    disks = (
        usage for usage in context.resource_metrics.volumes.values() if not usage.volume.in_memory
    )
    return select_most_severe(
        finding for usage in disks for finding in _forecast_volume(usage, context)
    )


def _forecast_volume(usage: VolumeUsage, context: ForecastContext) -> Iterator[Finding]:
    disk = usage.volume
    tree = context.process_tree
    growth = usage.usage_series.detect_growth(context.now)
    if not growth:
        return
    rate = growth.rate_per_s
    remaining_s = disk.free_bytes / rate
    if remaining_s > context.config.detection.disk_horizon_seconds:
        return
    # On an overlay or in a subvolume, a file's device differs from its volume's.
    other_devices = {
        other.volume.device
        for other in context.resource_metrics.volumes.values()
        if other.volume.total_bytes != disk.total_bytes
    }

    def may_be_on_volume(file: OpenFile) -> bool:
        return file.device not in other_devices and not file.path.startswith("/memfd:")

    writer = context.writers.find_file_writer(
        tree, may_be_on_volume, rate
    ) or context.writers.find_disk_writer(tree, rate)
    level: AlertLevel = "watching"
    is_significant = (
        growth.duration_s >= SIGNIFICANT_DURATION_S or growth.gain >= disk.free_bytes / 4
    )
    if is_significant and remaining_s < WARNING_REMAINING_S:
        level = "critical" if remaining_s < CRITICAL_REMAINING_S else "warning"
    subject = f"{disk.path} fills"
    if writer:
        subject = f"{format_process_label(writer.process)} fills {writer.file or disk.path}"
    yield Finding(
        f"{FORECAST_PREFIX}disk",
        "disk",
        level,
        (
            f"{subject} by {format_size(rate * 60)} a minute;"
            f" about {format_duration(remaining_s)} left"
        ),
        writer.process if writer else None,
        rate,
        remaining_s,
        build_stop_request(tree, writer.process) if writer else None,
        file=writer.file if writer else None,
    )
