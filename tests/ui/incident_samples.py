"""Sample incidents, lost sessions, GPUs and learned data for the scenarios."""

from ui.samples import GB, NOW, make_process

SHUTDOWN_AT = NOW - 900


def make_lost_session(index, project, branch, title):
    resume_id = f"5f0c2a9e-6b1d-4c58-9e72-a3f4d8c01b6{index}"
    return {
        "session_id": f"lost{index}",
        "adapter": "claude-code",
        "state": "working",
        "lost": True,
        "project": project,
        "branch": branch,
        "title": title,
        "cwd": f"/code/{project}",
        "command": f"cd /code/{project} && claude --resume {resume_id}",
        "last_seen_at": SHUTDOWN_AT,
    }


def make_shutdown(names, **fields):
    session_name = f"{names[1][0]}/{names[1][1]}"
    culprit = make_process(42, "pytest", 9) | {"ppid": 1, "session_id": "lost1", "protected": False}
    culprit["growth_bytes_per_min"] = GB
    other_process = make_process(7, "firefox", 2) | {
        "ppid": 1,
        "session_id": None,
        "protected": True,
    }
    points = [
        {
            "at": SHUTDOWN_AT - 10 * (60 - index),
            "memory_pct": 46 + 1.7 * max(0, index - 30),
            "load": 2 + index / 9,
        }
        | {"swap_pct": 4 + 60 * (index / 60) ** 9, "largest": []}
        for index in range(61)
    ]
    diagnosis = {
        "tier": 1,
        "verdict": "urgent",
        "confidence": 0.9,
        "alert_id": None,
        "at": SHUTDOWN_AT,
    }
    audit_entry = {"action_id": "x", "kind": "stop_process", "by": "guardian", "context": {}}
    return {
        "incident_id": "7c41e0b2",
        "kind": "shutdown",
        "level": "critical",
        "seen": True,
        "started_at": SHUTDOWN_AT - 100,
        "ended_at": SHUTDOWN_AT,
        "memory_total_bytes": 16 * GB,
        "application": "pytest",
        "culprit": culprit,
        "processes": [culprit, other_process],
        "title": "The machine went down",
        "conclusion": f"Memory was running out. The likely cause is pytest in {session_name}.",
        "evidence": ["Irrlicht was never asked to stop.", f"{session_name} grew 1 GB a minute."],
        "points": points,
        "timeline": [
            {
                "at": SHUTDOWN_AT - 100,
                "text": f"Warning: pytest in {session_name} grows 1 GB a minute.",
            },
            {"at": SHUTDOWN_AT, "text": "The last sample: memory at 97%."},
        ],
        "sessions": [
            make_lost_session(index, *name) for index, name in enumerate([*names[:2], names[-1]])
        ],
        "diagnoses": [
            diagnosis | {"provider": "claude", "reason": f"A test in {session_name} leaks."}
        ],
        "actions": [
            audit_entry | {"at": SHUTDOWN_AT - 40, "event": "proposed", "message": "Stop pytest."}
        ],
        "crash_records": [{"source": "kernel log", "text": f"Out of memory: {names[-1][0]}"}],
        "kills": [],
    } | fields


def make_learned_data(application="Slack"):
    baseline = {"normal": 1, "warns_at": 2, "hours": 112}
    counts = {"hours_together": 6, "pressed_together": 5, "hours_otherwise": 40}
    return {
        "hours": 214,
        "note": None,
        "baselines": [
            {"kind": "memory", "application": None, **baseline}
            | {"description": "Memory is normally up to 81.0%; it warns at 84% instead of 80%."},
            {"kind": "application", "application": application, **baseline}
            | {"description": f"{application} normally holds up to 1.1 GB; it warns at 2.2 GB."},
        ],
        "preferences": [
            {"kind": "load", "subject": None, "quiet_up_to": 18}
            | {"description": "Load warnings are quiet up to 18: you called it normal."}
        ],
        "patterns": [
            {"names": ["Docker", "Zoom"], "pressed_otherwise": 1, **counts}
            | {"suggestion": "Close Docker (about 6 GB) while you use Zoom."}
            | {
                "description": "Memory was short in 5 of the 6 hours when Docker and Zoom ran"
                " together, and in 1 of 40 otherwise."
            }
        ],
    }


def make_gpu(**fields):
    gpu_process = {"pid": 42, "name": "train.py", "session_id": "s1", "memory_bytes": 9 * GB}
    memory = {"memory_used_bytes": 10 * GB, "memory_total_bytes": 24 * GB}
    device = {
        "name": "NVIDIA RTX 4090",
        "used_pct": 72,
        "processes": [gpu_process | {"used_pct": 70}],
    }
    return device | memory | fields


def make_incidents(names):
    incident = make_shutdown(names)
    earlier = {"incident_id": "d9a3", "kind": "alert", "level": "warning", "ended_at": NOW - 89_700}
    earlier |= {"title": f"Memory was running out: {names[-1][0]}", "started_at": NOW - 90_000}
    return [incident, incident | earlier]


def make_responses(names):
    incident = make_shutdown(names)
    body = "### What happened\n\n" + f"It grew steadily, beside {names[-1][0]}.\n" * 30
    return {
        "incidents.get": incident,
        "incidents.markdown": {"markdown": f"# {incident['title']}\n\n{incident['conclusion']}"},
        "incidents.draft": {
            "incident_id": "7c41e0b2",
            "title": "pytest leaks memory",
            "body": body,
            "grounds": "It grew steadily by 8.2 GB in 5 min.",
            "repository": "pytest-dev/pytest",
            "url": "https://github.com/pytest-dev/pytest/issues/new?title=pytest+leaks+memory",
        },
        "recovery.list": {"sessions": incident["sessions"]},
        "learning.get": make_learned_data(names[-1][0]),
        "gpu.list": {"gpus": [make_gpu()]},
    }


NO_INCIDENTS = {
    "recovery.list": {"sessions": []},
    "learning.get": {"hours": 0, "baselines": [], "preferences": [], "patterns": []}
    | {"note": "Too little data for baselines or patterns: a normal takes 20 calm hours."},
    "gpu.list": {"gpus": []},
}
