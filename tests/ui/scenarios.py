"""Scenarios, each a table of the daemon's responses, and the clicks that open each view.

The tests load them in Chromium, and `screenshots.py` in WebKitGTK.
"""

import json
import math
from datetime import date, datetime, timedelta
from itertools import cycle

from irrlicht_daemon.config.schema import Config
from irrlicht_ipc import protocol
from ui import incident_samples
from ui.samples import (
    AGENTS,
    GB,
    HEALTH,
    MARKUP,
    NOW,
    STOP,
    make_action,
    make_alert,
    make_limit,
    make_pause,
    make_process,
    make_prompt,
    make_session,
)

# A fake host, which responds to each call at once from a table.
FAKE_HOST = """(responses, now) => {
    Date.now = () => now * 1000;
    window.sent = [];
    const serve = (up) => {
        sent.push(up);
        const { id, method, params } = up.message;
        const result = responses[`${method} ${params.by}`] ?? responses[method];
        if (method === "host.ready") irrlicht.receive(responses[method]);
        else if (result) irrlicht.receive({ id, result });
    };
    window.pywebview = { state: { set up(value) { serve(value); } } };
    window.dispatchEvent(new CustomEvent("pywebviewready"));
}"""
# Clicks the first control that has each name, or that matches each selector.
CLICK_THROUGH = """async (steps) => {
    const frame = () => new Promise(requestAnimationFrame);
    while (!sent.length) await frame();
    for (const step of steps) {
        await frame();
        await frame();
        const all = document.querySelectorAll("button:not([inert] *), summary:not([inert] *)");
        const named = (el) => (el.getAttribute("aria-label") ?? el.textContent) === step;
        const control = [...all].find((el) => step[0] === "." ? el.matches(step) : named(el));
        if (!control) throw new Error(`no ${step} in: ${document.body.innerText}`);
        control.click();
        control.scrollIntoView({ block: "nearest" });
    }
    await frame();
    await frame();
}"""
VIEWS = {
    "sessions": [],
    "card": [".summary", "Why this state"],
    "finished": ['.card[data-need="unseen"] .summary'],
    "tail": [".summary", "Tail"],
    "machine": ["Machine"],
    "history": ["History"],
    "incidents": ["History", ".history-incidents"],
    "incident": ["History", ".history-incidents", ".incident-link"],
    "markdown": ["History", ".history-incidents", ".incident-link", "Export as Markdown…"],
    "report": ["History", ".history-incidents", ".incident-link", "Draft a bug report…"],
    "learned": ["Menu", "What it has learned"],
    "forget_dialog": ["Menu", "What it has learned", "Reset all…"],
    "menu": ["Menu"],
    "preferences": ["Menu", "Preferences", ".names summary"],
    "safety_change": ["Menu", "Preferences", "Ask before stopping anything"],
    "diagnostics": ["Menu", "Diagnostics"],
    "chat": ["Chat"],
    "disclosure": ["Chat", "Turn on the AI advisor…"],
}

PLAIN_NAMES = [
    ("web", "checkout-form", "Release the checkout form"),
    ("api", "fix-auth", "Fix token refresh"),
    ("docs", "quick-start", "Rewrite the quick start"),
    ("api", "main", "Index the orders table"),
    ("infra", "upgrade-postgres", "Move the replicas to 17"),
]
EDGE_CASE_NAMES = [
    (
        "決済サービス",
        "機能/トークン更新の競合を修正する",
        "一時間で切断される原因を調べる",
    ),
    ("a-monorepo-whose-name-goes-on-and-on-and-on", "feature/" + "very-long-" * 9, "Why? " * 40),
    ("مشروع-الدفع", "إصلاح-تسجيل-الدخول", "لماذا يتم تسجيل خروج المستخدمين؟"),
    ("Überweisung", "исправить-вход", "🚀 Ship it"),
    (MARKUP, MARKUP, MARKUP),
]
STATES = [
    {"state": "waiting", "reason": "permission", "question": "Bash: npm publish --access public"},
    {"reason": "tool", "tool": "Bash: pytest tests/auth", "cpu_pct": 180},
    {"state": "finished", "reason": "error", "error": "API Error: rate limit reached"},
    {"state": "finished", "reason": "turn_done", "adapter": "codex", "model": "gpt-5-codex"}
    | {"need": "unseen", "last_words": "The index is in place, and the query takes 4 ms."},
    {"state": "waiting", "reason": "question", "question": "Build the index online?"},
    {"confidence": "low", "context_used_pct": 91, "compaction_near": True},
    {"state": "finished", "reason": "turn_done", "idle": True},
    {"state": "finished", "reason": "exited"},
    {"state": "waiting", "reason": "permission", "question": "Edit: auth/tokens.py"},
    {},
    {"state": "finished", "reason": "exited", "crashed": True, "incident_id": "i"},
    {"state": "waiting", "reason": "startup"},
    {"state": "waiting", "reason": "suspended"},
    {"state": "finished", "reason": "background"},
    *[{}] * 2,
]
METRICS = {"context_used_pct": 46, "cost_usd": 1.84, "memory_bytes": GB // 2, "msgs_per_min": 2}
METRICS["total_cost_usd"] = METRICS["cost_usd"]
DIFF = "--- auth/tokens.py\n+++ auth/tokens.py\n@@ -1,9 +1,9 @@\n" + "".join(
    f"{sign}    token = refresh(session, attempt={index})\n"
    for index, sign in enumerate(" --+++  -+  ")
)
OPTIONS = [
    {"label": "Online", "description": "Slower, and the shop stays open"},
    {"label": "Lock the table", "description": "About a minute of downtime"},
]
PROMPTS = [
    make_prompt("p0", "s0", body="npm publish --access public"),
    make_prompt(
        "p4", "s4", kind="question", questions=[{"question": "Which way?", "options": OPTIONS}]
    ),
    make_prompt("p8", "s8", tool="Edit", body=DIFF, is_diff=True),
    make_prompt("p9", "s8"),
]


def make_usage_row(key, usd, unpriced=()):
    usage = {"input": 900, "output": int(usd * 4000), "cache_read": int(usd * 1e6)}
    row = {"key": key, "usage": usage | {"cache_write": 0}, "priced_usd": usd}
    return row | {"cost_usd": None if unpriced else usd, "unpriced_models": list(unpriced)}


def make_usage_report(rows):
    unpriced = [model for row in rows for model in row["unpriced_models"]]
    total = make_usage_row(None, sum(row["priced_usd"] for row in rows), unpriced)
    backfill = {"complete": True, "done_bytes": 1, "total_bytes": 1, "unreadable": []}
    today = date.fromtimestamp(NOW)
    since = datetime.combine(today - timedelta(days=6), datetime.min.time()).timestamp()
    period = {"today": str(today), "since": since, "hosts": [], "missing_hosts": [], "gaps": []}
    return {"rows": rows, "total": total, "backfill": backfill, **period}


def make_track(session, minutes):
    """Build a timeline track that ends now. `minutes` are the lengths of consecutive states."""
    spans, start = [], NOW - 60 * sum(minutes)
    for state, length in zip(cycle(["working", "waiting", "working", "finished"]), minutes):
        spans.append({"state": state, "reason": "tool", "start": start, "end": start + 60 * length})
        start += 60 * length
    totals = {
        f"{state}_s": sum(span["end"] - span["start"] for span in spans if span["state"] == state)
        for state in ("working", "waiting")
    }
    names = {key: session[key] for key in ("session_id", "adapter", "project", "branch", "title")}
    return names | totals | {"spans": spans}


def make_orchestrator(**fields):
    def make_worker(role, name, session_id, work_unit=None):
        return {"role": role, "name": name, "session_ids": [session_id], "work_unit": work_unit}

    workers = [
        make_worker("polecat", "toast", "s1", "gt-4f2"),
        make_worker("witness", "witness", "s3"),
        make_worker("polecat", "nux", "s0", "gt-9a1"),
    ]
    rig = {"name": "shop", "status": None, "worktrees": [{"path": "/gt/shop", "workers": workers}]}
    status = {"root": "/gt", "running": True, "stale": False, "problem": None, "updated_at": NOW}
    agents = {"global_agents": [make_worker("mayor", "mayor", "s2")], "codebases": [rig]}
    return status | agents | {"work_units": []} | fields


def make_scenario(
    count, names=PLAIN_NAMES, *, crisis=False, warned=False, orchestrator=None, **host
):
    """Build the response to each method, validated against the socket's models."""
    sessions = [
        make_session(
            f"s{index}",
            **dict(zip(("project", "branch", "title"), name, strict=True)),
            **{"model": "claude-opus-4-5", "pid": 4000 + index, "pid_proven": True}
            | METRICS
            | state,
        )
        for index, name, state in zip(range(count), cycle(names), cycle(STATES))
    ]
    healthy_memory = {
        "level": "healthy",
        "used_pct": 50,
        "used_bytes": 8 * GB,
        "total_bytes": 16 * GB,
    }
    health = HEALTH if crisis else HEALTH | {"level": "healthy", "memory": healthy_memory}
    runaway_message = "pytest in api/fix-auth grows 1.2 GB a minute; about 4 minutes left"
    runaway = make_alert(
        "critical", message=runaway_message, process_name="pytest", suggestion=STOP
    )
    runaway["pause"] = STOP | {"kind": "pause_process"}
    unusual = {"kind": "unusual", "can_be_normal": True, "suggestion": STOP}
    unusual_message = "Slack holds 3.1 GB, and normally up to 1.1 GB"
    warning = make_alert("warning", message=unusual_message, process_name="Slack", **unusual)
    alerts = []
    if crisis:
        alerts = [runaway, warning]
    elif warned:
        alerts = [warning, make_alert("watching")]
    account = {"adapter": "codex", "profile": None, "reported_at": NOW - 180}
    quotas = [
        account | {"window": "five_hour", "used_pct": 84, "resets_at": NOW + 7200},
        account | {"window": "weekly", "used_pct": 61, "resets_at": NOW + 259_200},
    ]
    costs = [12.4, 31.07, 0.4, 8.5, 19.2, 24.9][:count]
    days = [str(date.fromtimestamp(NOW) - timedelta(offset)) for offset in (0, 1, 2, 4, 5, 6)]
    labels = {
        "day": days,
        "project": [*dict.fromkeys(name[0] for name in names), "tools", None],
        "model": ["claude-opus-4-5", "gpt-5-codex", "claude-haiku-4-5-20251001"],
    }
    sources = [
        {"name": name, "ok": True, "problem": None, "restarts": 0}
        for name in ("scanner", "watcher", "tailer", "hooks", "git", "sampler", "notifier")
    ]
    if crisis:
        sources[1] |= {
            "ok": False,
            "problem": "OSError: no inotify watch is left",
            "restarts": 3,
        }
    budget = {"level": "ok", "spent_cents": 0, "limit_cents": 50, "resets_at": NOW}
    clues = [
        {"source": "process", "says": "Process 4000 runs.", "at": None},
        {"source": "status_file", "says": "It is waiting for a permission.", "at": NOW - 120},
        {"source": "transcript", "says": f"It is using a tool: {names[-1][2]}", "at": NOW - 125},
    ]
    user_message = {
        "message_id": 1,
        "role": "user",
        "text": "Who needs me?",
        "done": True,
        "at": NOW,
    }
    assistant_message = {"message_id": 2, "role": "assistant", "text": f"**{names[-1][0]}** does."}
    largest = make_process(42, "pytest", 6) | {"ppid": 1, "session_id": "s1", "protected": False}
    setting_request = {
        "kind": "change_setting",
        "name": "safety.require_confirmation",
        "value": False,
    }
    paused_process = make_pause(name="cc1plus", subject="12 cc1plus under make in web")
    responses = {
        "events.subscribe": {
            "version": "1",
            "sessions": sessions,
            "health": health,
            "settings": {"config": Config().model_dump(exclude={"version"}), "error": None},
            "quotas": quotas if count else [],
            "alerts": alerts,
            "limits": [make_limit("s0"), make_limit("s1")] if warned else [],
            "paused": [paused_process] if warned else [],
            "orchestrator": orchestrator,
            "agents": AGENTS,
            "prompts": PROMPTS,
            "incidents": incident_samples.make_incidents(names) if count else [],
            "chat": [user_message, user_message | assistant_message | {"answered_by": "claude"}][
                :count
            ],
            "advisor": {
                "enabled": False,
                "busy": False,
                "tool_requests": [],
                "diagnoses": [],
                "problems": {},
                "budget": budget | {"free_requests": 0, "free_requests_limit": 1000},
            },
        },
        "alerts.list": {"alerts": alerts, "recent": []},
        "actions.list": {"actions": [], "remedies": []},
        "actions.propose": make_action(
            request=setting_request,
            preview="Set safety.require_confirmation to false in ~/.config/irrlicht/config.toml.",
            warnings=[],
            targets=[],
            target_count=0,
            undo=None,
        ),
        "processes.list": {"processes": [largest], "consumers": [], "sampled_at": NOW},
        "health.history": {
            "points": [
                {"at": NOW - offset, "memory_pct": 50 + 9 * math.sin(offset / 90), "load": 3}
                | {"swap_pct": None, "largest": []}
                for offset in range(600, 0, -10)
            ]
        },
        "sessions.explain": {"summary": "It is waiting, going by its status file.", "clues": clues},
        "sessions.tail": {"entries": [{"at": NOW, "role": "user", "text": names[0][2]}]},
        "sessions.timeline": {
            "tracks": [
                make_track(session, [9, 2 * (index % 4), 14, 6, 5 + index, 1])
                for index, session in enumerate(sessions)
            ]
        },
        "daemon.status": {
            "version": "1",
            "pid": 812,
            "uptime_s": 9000,
            "cpu_s": 31,
            "clients": 2,
            "memory_bytes": 47 * 2**20,
            "sources": sources,
            "config_error": None,
            "skipped_rows": {"codex": 3} if count else {},
            "last_hook_at": {"claude-code": NOW - 120} if count else {},
        },
        "extras.get": {"state": "missing", "size_mb": 400, "progress": None},
        "advisor.disclosure": {"recipients": ["Anthropic"], "summary": ["Figures"], "sample": "…"},
    } | {
        f"usage.report {by}": make_usage_report(
            [make_usage_row(*row) for row in zip(keys, costs, strict=False)]
        )
        for by, keys in labels.items()
    }
    responses |= incident_samples.make_responses(names) if count else incident_samples.NO_INCIDENTS
    models = {
        method.name: method.result
        for method in vars(protocol).values()
        if isinstance(method, protocol.Method)
    }
    validated = {
        call: models[call.split()[0]].model_validate(result).model_dump()
        for call, result in responses.items()
    }
    return validated | {"host.ready": {"method": "host.online", "params": host}}


def add_remote_hosts(responses):
    """Move two sessions to a connected remote host, and two to an unreachable one."""
    state, stale_since = responses["events.subscribe"], NOW - 300
    connected_host = {
        "name": "buildbox",
        "via": "me@buildbox",
        "state": "connected",
        "health": HEALTH,
    }
    unreachable_host = {"name": "dev", "via": "docker exec -i dev", "state": "unreachable"}
    unreachable_host |= {
        "problem": "no answer within 12 s",
        "fix": None,
        "stale_since": stale_since,
    }
    overrides = [{"host": "buildbox"}, {"host": "dev", "stale_since": stale_since, "need": None}]
    sessions = [
        session | override
        for session, override in zip(state["sessions"], [{}, *overrides * 2], strict=True)
    ]
    state = state | {"hosts": [connected_host, unreachable_host], "sessions": sessions}
    validated = protocol.SUBSCRIBE.result.model_validate(state).model_dump()
    return responses | {"events.subscribe": validated}


def build_script(responses, steps):
    """Return a JavaScript expression that runs a scenario on a newly loaded page."""
    return (
        f"(({FAKE_HOST})({json.dumps(responses)}, {NOW}), ({CLICK_THROUGH})({json.dumps(steps)}))"
    )


SCENARIOS = {
    "none": make_scenario(0),
    "one": make_scenario(1),
    "twelve": make_scenario(12),
    "sixty": make_scenario(60),
    "edge_cases": make_scenario(12, EDGE_CASE_NAMES),
    "crisis": make_scenario(12, crisis=True),
    "warned": make_scenario(4, warned=True),
    "town": make_scenario(
        4, orchestrator=make_orchestrator(stale=True, problem="gt did not answer within 10 s")
    ),
    "hosts": add_remote_hosts(make_scenario(5)),
    "offline": {"host.ready": {"method": "host.offline"}},
}


def get_available_views(name):
    """Return the views that can be opened in the scenario `name`."""
    if name == "offline":
        return ["sessions", "menu"]
    unavailable_steps = {".summary", ".incident-link", "Reset all…"} if name == "none" else set()
    unavailable_steps |= set(VIEWS["finished"]) if name in ("none", "one") else set()
    return [view for view, steps in VIEWS.items() if unavailable_steps.isdisjoint(steps)]
