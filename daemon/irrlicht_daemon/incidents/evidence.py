"""Builds the evidence sentences and timeline entries of an incident from its samples."""

from collections.abc import Iterable, Iterator, Sequence

from irrlicht_daemon.core.text import format_duration, format_size
from irrlicht_daemon.guardian.rules.growth_series import MB
from irrlicht_daemon.incidents.machine_snapshot import Suspect
from irrlicht_ipc.models.actions import AuditEntry
from irrlicht_ipc.models.alerts import Alert
from irrlicht_ipc.models.incidents import IncidentTimelineEntry
from irrlicht_ipc.models.machine import HistoryPoint, Process

MAX_POINTS = 240
MIN_RISE_PCT = 5


def append_points(
    points: Sequence[HistoryPoint], new_points: Sequence[HistoryPoint]
) -> list[HistoryPoint]:
    """Return `points` plus the later of `new_points`, downsampled to MAX_POINTS.

    Downsampling preserves both ends and the peaks.
    """
    merged = [*points, *(point for point in new_points if not points or point.at > points[-1].at)]
    while len(merged) > MAX_POINTS:
        densest_index = min(
            range(1, len(merged) - 2), key=lambda i: merged[i + 2].at - merged[i - 1].at
        )
        del merged[min(densest_index, densest_index + 1, key=lambda i: merged[i].memory_pct)]
    return merged


def filter_action_entries(entries: Iterable[AuditEntry]) -> list[AuditEntry]:
    """Return `entries` without answers and replies to agents, which quote the user's work."""
    return [entry for entry in entries if entry.kind not in ("prompt", "reply")]


def describe_memory(points: Sequence[HistoryPoint], total_bytes: int) -> Iterator[str]:
    """Yield sentences on the peak memory, load and swap in `points`."""
    peak = max(reversed(points), key=lambda point: point.memory_pct)
    lowest_point = min((p for p in reversed(points) if p.at <= peak.at), key=lambda p: p.memory_pct)
    peak_text = f"{peak.memory_pct:.0f}% of {format_size(total_bytes)}"
    if peak.memory_pct - lowest_point.memory_pct >= MIN_RISE_PCT:
        span = format_duration(peak.at - lowest_point.at)
        yield f"Memory rose from {lowest_point.memory_pct:.0f}% to {peak_text} in {span}."
    else:
        span = format_duration(points[-1].at - points[0].at)
        yield f"Memory peaked at {peak_text} in the {span} on record."
    swap_pct = max(point.swap_pct or 0 for point in points)
    swap_text = f", and swap {swap_pct:.0f}%" if swap_pct else ""
    yield f"The load reached {max(point.load for point in points):.1f}{swap_text}."


def describe_suspect(suspect: Suspect | None) -> Iterator[str]:
    """Yield the evidence against `suspect`, if there is one."""
    if suspect:
        yield f"{suspect.evidence}."
        yield from describe_process_size(suspect.process)


def describe_process_size(process: Process) -> Iterator[str]:
    if process.memory_bytes >= MB:
        yield f"{process.name} (pid {process.pid}) held {format_size(process.memory_bytes)}."


def build_alert_timeline(alert: Alert, seen_at: float) -> Iterator[IncidentTimelineEntry]:
    """Yield the timeline entries of `alert`.

    Its message describes the time `seen_at`, however long before that the alert was raised.
    """
    if alert.raised_at < seen_at - 1:
        yield build_onset_entry(alert)
    yield IncidentTimelineEntry(at=seen_at, text=f"{alert.level.capitalize()}: {alert.message}.")


def build_onset_entry(alert: Alert) -> IncidentTimelineEntry:
    text = f"The guardian began to watch {alert.process_name or 'it'}."
    return IncidentTimelineEntry(at=alert.raised_at, text=text)
