"""Factories for the daemon's messages, with defaults for the fields that a test omits."""

from irrlicht_daemon.actions.limits import METHOD_DESCRIPTIONS
from irrlicht_ipc.models.actions import Action, ActionRequest, Limit, Pause
from irrlicht_ipc.models.alerts import Alert
from irrlicht_ipc.models.machine import Health
from irrlicht_ipc.models.prompts import Prompt
from irrlicht_ipc.models.sessions import Metrics, Session

NOW = 1_800_000_000
GB = 2**30
STOP = ActionRequest(kind="stop_process", pid=42, pid_birth=7).model_dump()
MARKUP = "<img src=x onerror=alert(1)>" + "長" * 300
LABELS = {"claude-code": "Claude", "codex": "Codex", "pi": "Pi", "gemini-cli": "Gemini"}
AGENTS = [
    {"name": name, "label": label, "program": label.lower(), "folder": f"~/.{label.lower()}"}
    for name, label in LABELS.items()
]
HEALTH = Health(
    level="critical",
    memory={"level": "critical", "used_pct": 93.8, "used_bytes": 15 * GB, "total_bytes": 16 * GB},
    swap={"level": "healthy", "used_pct": None, "used_bytes": 0, "total_bytes": 0},
    load={"level": "healthy", "avg_1m": 3.21, "avg_5m": 2.8, "avg_15m": 12.4, "cores": 8},
    sampled_at=NOW,
).model_dump()


def make_session(session_id, **fields):
    metrics = {key: fields.pop(key) for key in Metrics.model_fields if key in fields}
    defaults = {
        "adapter": "claude-code",
        "state": "working",
        "reason": "prompt",
        "confidence": "high",
        "evidence": "hook",
        "project": "api",
        "cwd": "/code/api",
        "transcript_path": "/t.jsonl",
        **dict.fromkeys(["state_since", "first_seen", "updated_at"], NOW - 120),
    }
    if not fields.get("parent_session_id"):
        has_failed = fields.get("crashed") or fields.get("reason") == "error"
        is_waiting = fields.get("state") == "waiting"
        defaults["need"] = None
        if has_failed:
            defaults["need"] = "failed"
        elif is_waiting:
            defaults["need"] = "blocked"
    return Session(session_id=session_id, metrics=metrics, **defaults | fields).model_dump()


def make_alert(level, **fields):
    defaults = {"alert_id": level, "kind": "runaway", "message": f"It is {level}", "raised_at": NOW}
    return Alert(level=level, **defaults | fields).model_dump()


def make_action(**fields):
    target = {"pid": 42, "name": "pytest", "command": "-x", "memory_bytes": GB, "protected": False}
    defaults = {
        "action_id": "x",
        "request": STOP,
        "status": "proposed",
        "proposed_by": "user",
        "proposed_at": NOW,
        "expires_at": NOW + 300,
        "preview": "Stop pytest in api.",
        "warnings": ["It may hold unsaved work."],
        "targets": [target],
        "target_count": 3,
        "frees_bytes": GB,
        "undo": "cd /api && pytest",
    }
    return Action(**defaults | fields).model_dump()


def make_process(pid, name, gigabytes):
    metrics = {"memory_bytes": gigabytes * GB, "growth_bytes_per_min": 0, "cpu_pct": 0}
    names = {"name": name, "command": name, "application": name}
    return {"pid": pid, "pid_birth": 100 + pid, "can_stop": True, **names, **metrics}


def make_prompt(prompt_id, session_id="a", **fields):
    defaults = {"kind": "permission", "tool": "Bash", "body": "make", "asked_at": NOW}
    return Prompt(prompt_id=prompt_id, session_id=session_id, **defaults | fields).model_dump()


def make_pause(**fields):
    request_kinds = {"unpause": "unpause_process", "stop": "stop_paused"}
    defaults = {"pid": 4242, "pid_birth": 1, "name": "pytest", "subject": "pytest in api/main"}
    defaults |= {"session_id": None, "cause": "asked", "since": NOW - 90, "processes": 3}
    defaults |= {field: ActionRequest(kind=kind, pid=4242) for field, kind in request_kinds.items()}
    return Pause(**defaults | {"memory_bytes": 5 * GB} | fields).model_dump()


def make_limit(session_id):
    enforcement = {
        "method": "scope",
        "description": METHOD_DESCRIPTIONS["scope"],
        "from_config": False,
    }
    return Limit(session_id=session_id, limit_bytes=4 * GB, **enforcement).model_dump()
