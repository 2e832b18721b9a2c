"""Convert an incident and its audit entries to Graphiti episodes: prose for a model to parse."""

import zlib
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from irrlicht_daemon.core.text import format_project_branch, format_size, truncate_text
from irrlicht_ipc.models.actions import AuditEntry
from irrlicht_ipc.models.incidents import Incident

MAX_BODY_CHARS = 8000
MAX_LIST_ITEMS = 10


class Episode(NamedTuple):
    """One unit of text to add to the knowledge graph."""

    name: str
    """A unique name that is the same each time the episode is built."""
    body: str
    description: str
    time: str


def build_episodes(incident: Incident) -> list[Episode]:
    """Return an episode for `incident`, followed by one for each of its audit entries."""
    name = f"Irrlicht {incident.kind} {incident.incident_id}"
    incident_episode = Episode(
        name,
        _format_body(_iter_incident_lines(incident)),
        "Irrlicht incident",
        _format_timestamp(incident.started_at),
    )
    return [
        incident_episode,
        *(_build_audit_episode(incident, entry) for entry in incident.actions),
    ]


def _iter_incident_lines(incident: Incident) -> Iterator[str]:
    yield f"Incident {incident.incident_id} ({incident.kind}, {incident.level}): {incident.title}"
    started_at = _format_timestamp(incident.started_at)
    ended_at = _format_timestamp(incident.ended_at or incident.started_at)
    yield f"From {started_at} to {ended_at}."
    yield incident.conclusion
    if incident.application:
        yield f"Application: {incident.application}"
    yield from (f"Evidence: {text}" for text in incident.evidence[:MAX_LIST_ITEMS])
    if incident.points:
        peak_pct = max(point.memory_pct for point in incident.points)
        yield f"Memory use reached {peak_pct:.0f}% of {format_size(incident.memory_total_bytes)}."
    for diagnosis in incident.diagnoses[-MAX_LIST_ITEMS:]:
        yield f"Diagnosis by {diagnosis.provider} ({diagnosis.verdict}): {diagnosis.reason}"
    for process in incident.processes[:MAX_LIST_ITEMS]:
        yield (
            f"Process {process.name} of {process.application}"
            f" held {format_size(process.memory_bytes)}."
        )
    for session in incident.sessions[:MAX_LIST_ITEMS]:
        location = format_project_branch(session.project, session.branch) or "an unknown project"
        yield f"A {session.adapter} session in {location} was {session.state}."
    yield from (f"{_format_timestamp(event.at)}: {event.text}" for event in incident.timeline)


def _build_audit_episode(incident: Incident, entry: AuditEntry) -> Episode:
    """Build the episode for `entry`. Its context is omitted: it has command lines and settings."""
    checksum = zlib.crc32(repr((entry.at, entry.action_id, entry.message)).encode())
    lines = (
        f"During incident {incident.incident_id}: {incident.title}",
        f"Action {entry.kind}, {entry.event}, by {entry.by}: {entry.message}",
    )
    name = f"Irrlicht audit {incident.incident_id} {entry.event} {checksum:08x}"
    return Episode(name, _format_body(lines), "Irrlicht audit entry", _format_timestamp(entry.at))


def _format_body(lines: Iterable[str]) -> str:
    return truncate_text("\n".join(map(truncate_text, lines)), MAX_BODY_CHARS)


def _format_timestamp(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")
