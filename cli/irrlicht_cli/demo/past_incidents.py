"""The demo's incidents: a leak that was stopped in time, and one that froze the machine."""

import json
from typing import Any

from irrlicht_ipc.models.actions import AuditEntry
from irrlicht_ipc.models.incidents import Incident, IncidentTimelineEntry, Resumable
from irrlicht_ipc.models.machine import HistoryPoint, Process, Share
from irrlicht_ipc.paths import Paths, make_private_directory, write_atomically

MB, GB = 2**20, 2**30
TOTAL_BYTES = 16 * GB
BASE_PCT = 46
STEP_S = 10
PROJECTS_DIRECTORY = "/home/demo/code"
"""It does not exist, so reopening one of these sessions starts no real agent."""


def write_incidents(paths: Paths, now: float) -> None:
    """Store both incidents and the lost sessions in the state directory of `paths`."""
    shutdown = _build_shutdown_incident(now - 3 * 3600)
    make_private_directory(paths.state)
    directory = paths.state / "incidents"
    make_private_directory(directory)
    for incident in (shutdown, _build_alert_incident(now - 26 * 3600)):
        content = incident.model_dump_json().encode()
        write_atomically(directory / f"{incident.incident_id}.json", content)
    black_box = {"version": 1, "lost": [session.model_dump() for session in shutdown.sessions]}
    write_atomically(paths.state / "blackbox.json", json.dumps(black_box).encode())


def _build_shutdown_incident(ended_at: float) -> Incident:
    name = "pytest in api/fix-auth"
    sessions = [
        _build_lost_session(
            "claude-code",
            "claude --resume",
            "5f0c2a9e",
            "api",
            "fix-auth",
            "Retry logins",
            ended_at,
        ),
        _build_lost_session(
            "codex", "codex resume", "019b7d41", "web", "main", "Trim the bundle", ended_at
        ),
    ]
    offender = _build_process(48211, "pytest", "python -m pytest tests/load", 8.3, 1.7, sessions[0])
    return Incident(
        **_build_leak_fields("api/fix-auth", offender, ended_at, peak_pct=98),
        incident_id="7c41e0b2",
        kind="shutdown",
        level="critical",
        title="The machine went down",
        started_at=ended_at - 100,
        conclusion="Memory was running out, at 98% in the last sample."
        f" The likely cause is {name}.",
        evidence=[
            "The machine has started anew, and Irrlicht was never asked to stop.",
            f"{name} grows 1.7 GB a minute; about 11 s left.",
            "Memory rose from 46% to 98% of 16 GB in 5 min.",
        ],
        timeline=_build_timeline(
            (ended_at - 280, "The guardian began to watch pytest."),
            (ended_at - 100, f"Warning: {name} grows 1.7 GB a minute; about 2 min left."),
            (ended_at - 45, f"Critical: {name} grows 1.7 GB a minute; about 56 s left."),
            (ended_at, "The last sample: memory at 98%."),
            (ended_at + 240, "Irrlicht started again, 4 min later."),
        ),
        sessions=sessions,
        actions=[],
    )


def _build_alert_incident(ended_at: float) -> Incident:
    offender = _build_process(30977, "ghostty", "/usr/bin/ghostty", 6.2, 1.2)
    steps = (
        (ended_at - 9, "confirmed", "Stop ghostty (pid 30977), freeing about 6.2 GB."),
        (ended_at - 8, "done", "Stopped 1 process."),
    )
    request = {"kind": "stop_process", "by": "user", "action_id": "3be19a07c2d4", "context": {}}
    return Incident(
        **_build_leak_fields("ghostty", offender, ended_at, peak_pct=85),
        incident_id="d9a35f18",
        kind="alert",
        level="warning",
        title="Memory was running out: ghostty",
        started_at=ended_at - 40,
        conclusion="Memory was running out. The cause is ghostty."
        " It ended after 40 s: ghostty was stopped.",
        evidence=[
            "ghostty grows 1.2 GB a minute; about 2 min left.",
            "Memory rose from 46% to 85% of 16 GB in 5 min.",
        ],
        timeline=_build_timeline(
            (ended_at - 40, "Warning: ghostty grows 1.2 GB a minute; about 3 min left."),
            (ended_at, "The runaway alert ended: ghostty was stopped."),
        ),
        sessions=[],
        actions=[
            AuditEntry.model_validate(request | {"at": at, "event": event, "message": message})
            for at, event, message in steps
        ],
    )


def _build_leak_fields(
    consumer_name: str, offender: Process, ended_at: float, peak_pct: float
) -> dict[str, Any]:
    """Return the Incident fields for five minutes of steady memory use and five of growth."""
    points = []
    for step in range(-30, 31):
        progress = max(0, step) / 30
        bytes_by_name = {
            consumer_name: 90 * MB + progress * (offender.memory_bytes - 90 * MB),
            "firefox": 2.4 * GB,
        }
        points.append(
            HistoryPoint(
                at=ended_at + (step - 30) * STEP_S,
                memory_pct=round(BASE_PCT + (peak_pct - BASE_PCT) * progress, 1),
                swap_pct=round(4 + (peak_pct - 30) * progress**6, 1),
                load=round(1.8 + (peak_pct - 80) * progress**4, 1),
                largest=[
                    Share(name=name, memory_bytes=round(bytes_by_name[name]))
                    for name in sorted(bytes_by_name, key=bytes_by_name.__getitem__, reverse=True)
                ],
            )
        )
    others = (
        _build_process(2210, "firefox", "firefox", 2.4),
        _build_process(3318, "code", "code", 1.1),
    )
    return {
        "application": offender.application,
        "ended_at": ended_at,
        "seen": True,
        "culprit": offender,
        "memory_total_bytes": TOTAL_BYTES,
        "points": points,
        "processes": [offender, *others],
        "diagnoses": [],
        "crash_records": [],
    }


def _build_process(
    pid: int,
    name: str,
    command: str,
    gb: float,
    gb_per_min: float = 0,
    session: Resumable | None = None,
) -> Process:
    return Process(
        pid=pid,
        pid_birth=0,
        ppid=1,
        name=name,
        command=command,
        session_id=session.session_id if session else None,
        application=name,
        memory_bytes=round(gb * GB),
        growth_bytes_per_min=round(gb_per_min * GB),
        cpu_pct=97 if gb_per_min else 3,
        protected=session is None,
    )


def _build_lost_session(
    adapter: str,
    resume_command: str,
    id_prefix: str,
    project: str,
    branch: str,
    title: str,
    at: float,
) -> Resumable:
    session_id = f"{id_prefix}-6b1d-4c58-9e72-a3f4d8c01b65"
    return Resumable(
        session_id=session_id,
        adapter=adapter,
        project=project,
        branch=branch,
        title=title,
        state="working",
        cwd=f"{PROJECTS_DIRECTORY}/{project}",
        command=f"cd {PROJECTS_DIRECTORY}/{project} && {resume_command} {session_id}",
        last_seen_at=at,
        lost=True,
    )


def _build_timeline(*entries: tuple[float, str]) -> list[IncidentTimelineEntry]:
    return [IncidentTimelineEntry(at=at, text=text) for at, text in entries]
