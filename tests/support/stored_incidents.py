"""Factories for synthetic incidents, as the archive stores them."""

import time

from irrlicht_ipc.models.incidents import Incident

MB = 2**20
LEAK_MB = [400] * 10 + [400 + 50 * step for step in range(1, 31)]
"""Samples 10 s apart: a constant baseline, then growth of 300 MB per minute."""


def make_incident(
    incident_id="leak",
    application="ghostty",
    held_mb=LEAK_MB,
    *,
    share=None,
    culprit=None,
    **fields,
):
    """Return an incident that has just ended. `share` is the name of its memory samples."""
    now = time.time()
    started_at = now - 10 * len(held_mb)
    process = {
        "pid": 42,
        "pid_birth": 1,
        "ppid": 1,
        "session_id": None,
        "protected": False,
        "name": application or "",
        "application": application or "",
        "command": "prog",
        "memory_bytes": int(max(held_mb, default=100) * MB),
        "growth_bytes_per_min": 0,
        "cpu_pct": 7,
        **(culprit or {}),
    }
    points = [
        {
            "at": started_at + 10 * step,
            "memory_pct": 50 + sample_mb / 100,
            "swap_pct": None,
            "load": 1,
            "largest": [
                {"name": share or application or "", "memory_bytes": int(sample_mb * MB)},
                {"name": "bystander", "memory_bytes": 300 * MB},
            ],
        }
        for step, sample_mb in enumerate(held_mb)
    ]
    return Incident.model_validate(
        {
            "incident_id": incident_id,
            "kind": "alert",
            "level": "warning",
            "seen": True,
            "title": f"{application} filled the memory",
            "application": application,
            "started_at": started_at,
            "ended_at": now,
            "conclusion": "It grew.",
            "evidence": [],
            "culprit": process,
            "processes": [process],
            "memory_total_bytes": 16384 * MB,
            "points": points,
            "timeline": [],
            "sessions": [],
            "diagnoses": [],
            "actions": [],
            "crash_records": [],
            **fields,
        }
    )


def make_crash(incident_id="crash", application="ghostty", record=None, **fields):
    records = [{"source": "kernel log", "text": record}] if record else []
    return make_incident(
        incident_id, application, [], kind="crash", crash_records=records, **fields
    )


def make_session(**fields):
    return {
        "session_id": "s1",
        "adapter": "codex",
        "project": "moonshot",
        "branch": "fix-billing",
        "title": "Plan the merger",
        "state": "working",
        "cwd": "/srv/Top Secret Plans",
        "command": "codex resume s1",
        "last_seen_at": 0,
        **fields,
    }


def make_audit_entry(event, message="Stop ghostty", **context):
    return {
        "at": 1_700_000_000,
        "event": event,
        "action_id": "a1",
        "kind": "stop_process",
        "by": "user",
        "message": message,
        "context": context,
    }
