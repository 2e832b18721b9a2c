"""Classifies at startup how the previous run ended, and stores an incident if it was unclean."""

import zlib
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from irrlicht_daemon.app import App
from irrlicht_daemon.core.stored_model import FrozenStoredModel, stored_as
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.core.text import format_count, format_duration, join_names
from irrlicht_daemon.incidents import evidence
from irrlicht_daemon.incidents.archive import Archive, store_incident
from irrlicht_daemon.incidents.episodes import MAX_ENTRIES
from irrlicht_daemon.incidents.machine_snapshot import (
    LOOKBACK_S,
    LiveSession,
    MachineSnapshot,
    Suspect,
)
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.system import crash_records, oom_killers, os_api
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.models.incidents import Incident, IncidentTimelineEntry, Resumable
from irrlicht_ipc.protocol import RpcError

ShutdownKind = Literal["daemon", "orderly", "machine", "desktop"]
"""How a run ended.

`daemon`: only the daemon exited. `orderly`: the machine shut down cleanly. `machine`: it went down
uncleanly. `desktop`: it stayed up while the daemon and all agents were killed, as when systemd-oomd
ends a login session.
"""

LATE_WRITE_S = 180
"""A transcript that was written this long after the last save shows that the daemon died first."""
PROMPT_RESTART_S = 120
PRECEDING_EPISODE_WINDOW_S = 3600
"""An open episode that began within this time before the shutdown is part of its incident."""
MIN_HISTORY_S = 5
MAX_CRASH_RECORDS = 5


class BlackBox(FrozenStoredModel):
    """The one file from which the next start learns how this run ended."""

    boot_id: Annotated[str | None, stored_as("boot")] = None
    stop_requested: Annotated[bool, stored_as("stopped")] = False
    """The daemon was asked to stop, as it is in an orderly shutdown."""
    snapshot: Annotated[MachineSnapshot | None, stored_as("scene")] = None
    lost_sessions: Annotated[list[Resumable], stored_as("lost")] = []
    recently_exited_sessions: Annotated[list[Resumable], stored_as("departed")] = []
    """Sessions that had just exited in a way that the start of a shutdown would explain."""
    kernel_kills: int | None = None


def classify_shutdown(
    black_box: BlackBox, boot_id: str | None, sessions: Sessions, now: float
) -> ShutdownKind:
    """Return how the run that wrote `black_box` ended. `boot_id` is that of the current boot."""
    snapshot = black_box.snapshot
    if not snapshot or (
        not snapshot.is_memory_critical
        and any(
            _has_outlived_daemon(live_session, snapshot.at)
            for live_session in snapshot.live_sessions
        )
    ):
        return "daemon"
    if boot_id and black_box.boot_id and boot_id != black_box.boot_id:
        return "orderly" if black_box.stop_requested else "machine"
    if (
        black_box.stop_requested
        or not snapshot.live_sessions
        or not all(
            _has_exited_uncleanly(live_session, sessions) for live_session in snapshot.live_sessions
        )
    ):
        return "daemon"
    # If the daemon was down for long, the user may have quit them all.
    has_open_turn = snapshot.has_open_turn
    if has_open_turn is None:
        has_open_turn = any(session.state == "working" for session in snapshot.sessions)
    was_interrupted = has_open_turn and now - snapshot.at < PROMPT_RESTART_S
    if snapshot.is_memory_critical or snapshot.suspect or was_interrupted:
        return "desktop"
    return "daemon"


def was_just_killed(black_box: BlackBox, now: float) -> bool:
    """Return whether the previous run ended unrequested, within PROMPT_RESTART_S of `now`."""
    return (
        black_box.snapshot is not None
        and not black_box.stop_requested
        and 0 <= now - black_box.snapshot.at < PROMPT_RESTART_S
    )


def list_lost_sessions(
    black_box: BlackBox, shutdown_kind: ShutdownKind, sessions: Sessions, now: float
) -> list[Resumable]:
    """Return the sessions in `black_box` that a shutdown of `shutdown_kind` ended."""
    snapshot = black_box.snapshot
    if not snapshot:
        return []
    if shutdown_kind == "orderly":
        return [*black_box.recently_exited_sessions, *snapshot.sessions]
    if shutdown_kind != "daemon":
        return snapshot.sessions
    if snapshot.is_memory_critical and was_just_killed(black_box, now):
        return [
            live_session.session
            for live_session in snapshot.live_sessions
            if _has_exited_uncleanly(live_session, sessions)
        ]
    return []


async def store_shutdown_incidents(
    app: App,
    archive: Archive,
    black_box: BlackBox,
    shutdown_kind: ShutdownKind,
    current_ids: Container[str],
) -> list[Incident]:
    """Store an unclean shutdown, and close the previous run's other open incidents.

    Return the closed incidents. `current_ids` are the incidents of this run, which stay open.
    """
    snapshot = black_box.snapshot
    preceding_incident = None
    closed_incidents = []
    await run_off_loop(archive.prune)
    for summary in await run_off_loop(archive.list_summaries):
        if summary.ended_at is None and summary.incident_id not in current_ids:
            try:
                episode = await run_off_loop(archive.get, summary.incident_id)
            except RpcError:  # it is damaged or unreadable
                continue
            is_recent = snapshot and snapshot.at - episode.started_at < PRECEDING_EPISODE_WINDOW_S
            if shutdown_kind in ("machine", "desktop") and is_recent and not preceding_incident:
                preceding_incident = episode
            else:
                closed_incidents.append(_close_incident(episode, snapshot))
                await store_incident(app.bus, archive, closed_incidents[-1])
    if not snapshot or shutdown_kind not in ("machine", "desktop"):
        return closed_incidents

    incident = _build_shutdown_incident(snapshot, shutdown_kind, preceding_incident, app.clock())
    since = min(incident.started_at, snapshot.at - LOOKBACK_S)
    entries = evidence.filter_action_entries(await app.audit.read_latest())
    exit_records = await crash_records.list_exit_records(since, snapshot.at + LOOKBACK_S)
    details = {
        "actions": [entry for entry in entries if entry.at >= since][-MAX_ENTRIES:],
        "crash_records": [exit_record.record for exit_record in exit_records][-MAX_CRASH_RECORDS:],
        "evidence": [
            *incident.evidence,
            *_describe_oom_kills(black_box, shutdown_kind, exit_records),
        ],
    }
    await store_incident(app.bus, archive, incident.model_copy(update=details))
    body = f"{incident.conclusion} See `irrlicht incidents {incident.incident_id}`."
    app.post_notification(
        Notice(
            key="incident:shutdown",
            level="warning",
            title=incident.title,
            body=body,
            brief="Sessions were cut off",
        )
    )
    return closed_incidents


def _describe_oom_kills(
    black_box: BlackBox, shutdown_kind: ShutdownKind, exit_records: list[crash_records.ExitRecord]
) -> Iterator[str]:
    killed_units = {exit_record.unit for exit_record in exit_records if exit_record.unit}
    units = sorted(killed_units)[:MAX_CRASH_RECORDS]
    if units:
        yield f"systemd-oomd killed all processes of {join_names(units)}."
    if shutdown_kind == "desktop" and black_box.kernel_kills is not None:
        kill_count = (oom_killers.count_kernel_kills() or 0) - black_box.kernel_kills
        if kill_count > 0:
            yield (
                f"The kernel has killed {format_count(kill_count, 'process')}"
                " for lack of memory since."
            )


def _has_outlived_daemon(live_session: LiveSession, saved_at: float) -> bool:
    with suppress(OSError):
        if live_session.transcript_path:
            return Path(live_session.transcript_path).stat().st_mtime > saved_at + LATE_WRITE_S
    return False


def _has_exited_uncleanly(live_session: LiveSession, sessions: Sessions) -> bool:
    record = sessions.get_record(live_session.session.session_id)
    return not os_api.is_alive(live_session.process) and not (
        record and record.evidence.has_exit_hook
    )


def _close_incident(episode: Incident, snapshot: MachineSnapshot | None) -> Incident:
    at = max(episode.started_at, snapshot.at if snapshot else 0, *(p.at for p in episode.points))
    last_entry = IncidentTimelineEntry(
        at=at, text="Irrlicht stopped, and did not see how this ended."
    )
    return episode.model_copy(update={"ended_at": at, "timeline": [*episode.timeline, last_entry]})


def _build_shutdown_incident(
    snapshot: MachineSnapshot,
    shutdown_kind: ShutdownKind,
    preceding_incident: Incident | None,
    now: float,
) -> Incident:
    suspect = snapshot.suspect or _find_earlier_suspect(snapshot, preceding_incident)
    points = evidence.append_points(
        preceding_incident.points if preceding_incident else [], snapshot.points
    )
    title = "The machine went down"
    observation = "The machine has started anew"
    if shutdown_kind == "desktop":
        title = "All sessions ended at once"
        observation = "The machine stayed up, but every agent is gone"
    timeline = list(preceding_incident.timeline) if preceding_incident else []
    recorded_times = {entry.at for entry in timeline}
    for alert in snapshot.alerts:
        is_unrecorded = alert.level == "watching" and alert.raised_at not in recorded_times
        if not preceding_incident or is_unrecorded:
            timeline += evidence.build_alert_timeline(alert, snapshot.at)
    timeline += [
        IncidentTimelineEntry(
            at=snapshot.at, text=f"The last sample: memory at {points[-1].memory_pct:.0f}%."
        ),
        IncidentTimelineEntry(
            at=now, text=f"Irrlicht started again, {format_duration(now - snapshot.at)} later."
        ),
    ]
    return Incident(
        # Deterministic, so that an interrupted startup does not store it twice.
        incident_id=preceding_incident.incident_id
        if preceding_incident
        else f"{zlib.crc32(b'%f' % snapshot.at):08x}",
        kind="shutdown",
        level="critical",
        title=title,
        application=suspect.process.application if suspect else None,
        started_at=preceding_incident.started_at if preceding_incident else snapshot.at,
        ended_at=snapshot.at,
        seen=False,
        conclusion=_format_conclusion(snapshot, suspect),
        evidence=[
            f"{observation}, and Irrlicht was never asked to stop.",
            *evidence.describe_suspect(suspect),
            *evidence.describe_memory(points, snapshot.memory_total_bytes),
            f"{format_count(len(snapshot.live_sessions), 'session')} ran at the time.",
        ],
        culprit=suspect.process if suspect else None,
        memory_total_bytes=snapshot.memory_total_bytes,
        points=points,
        timeline=sorted(timeline, key=lambda timeline_entry: timeline_entry.at),
        processes=snapshot.processes,
        sessions=[session.model_copy(update={"lost": True}) for session in snapshot.sessions],
        diagnoses=preceding_incident.diagnoses if preceding_incident else [],
        actions=[],
        crash_records=[],
        kills=preceding_incident.kills if preceding_incident else [],
    )


def _find_earlier_suspect(
    snapshot: MachineSnapshot, preceding_incident: Incident | None
) -> Suspect | None:
    """Return the preceding incident's offender if it still ran: thrashing stalls even a leak."""
    for process in snapshot.processes:
        if (
            preceding_incident
            and preceding_incident.culprit
            and preceding_incident.culprit.pid == process.pid
        ):
            reason = f"An alert had blamed {process.name}, which still ran"
            return Suspect(process=process, name=process.name, evidence=reason)
    return None


def _format_conclusion(snapshot: MachineSnapshot, suspect: Suspect | None) -> str:
    memory = f"at {snapshot.points[-1].memory_pct:.0f}% in the last sample"
    if snapshot.is_memory_critical and suspect:
        return f"Memory was running out, {memory}. The likely cause is {suspect.name}."
    if snapshot.is_memory_critical:
        return f"Memory was running out, {memory}. No single process stands out."
    if suspect:
        return f"Memory was {memory}, which proves nothing. The suspect is {suspect.name}."
    if snapshot.at - snapshot.points[0].at < MIN_HISTORY_S:
        return "There is too little data to say why: the record had only just begun."
    other_causes = "A loss of power, a forced restart or a fault of the kernel looks like this."
    return f"Nothing in the samples explains it: memory was {memory}. {other_causes}"
