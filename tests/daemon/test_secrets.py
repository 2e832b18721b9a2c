"""Feeds secrets to every input of a real daemon, and searches all of its output for them."""

import json
import shlex
import sqlite3
import time
import uuid
from collections import Counter
from contextlib import closing

import pytest

from compat.test_releases import STORED_AT, restore
from irrlicht_daemon.agents import reading
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.sessions.conversation import build_tail_entries
from irrlicht_ipc.protocol import RpcError
from irrlicht_ipc.redaction import REDACTION_MARKER
from support import claude, codex, gemini, pi
from support.claude import ClaudeSession
from support.clock import start_daemon_with_clock
from support.hooks import fire_hook, run_hook
from support.sandbox import wait_until
from support.secrets import COMMANDS, SENTENCES

SECRET = "Zq81xW7vLm42Tt90Rb55Kd"
TEXTS = [text.replace("§", SECRET) for text in (*SENTENCES, *map(shlex.join, COMMANDS))]
COMMAND = shlex.join(["bash", "-lc", f"API_TOKEN='{SECRET}' ./deploy"])
KEY = f"ghp_{SECRET}"
READ_METHODS = (
    "events.subscribe advisor.disclosure processes.list leftovers.list recovery.list audit.list"
    " incidents.list chat.history daemon.status usage.report"
)


def list_leaking_responses(sandbox):
    """Return the names of the responses that contain the secret or a prefix of it."""
    responses = {method: sandbox.call(method) for method in READ_METHODS.split()}
    responses["timeline"] = sandbox.call("sessions.timeline", since=0)
    for incident in responses["incidents.list"]["incidents"]:
        name = incident["incident_id"]
        responses[name] = sandbox.call("incidents.get", incident_id=name)
    return [name for name, response in responses.items() if SECRET[:6] in json.dumps(response)]


def list_leaking_files(sandbox):
    files = (path for path in sandbox.paths.state.rglob("*") if path.is_file())
    return sorted(path.name for path in files if SECRET[:6].encode() in path.read_bytes())


def stop_daemon(sandbox):
    sandbox.daemon_process.terminate()
    sandbox.daemon_process.wait()


@pytest.mark.parametrize(
    ("agent", "build_records"),
    [
        (
            "claude-code",
            lambda text: [
                claude.make_prompt(text),
                claude.make_tool_use("Bash", {"cmd": text}),
                claude.make_title(text),
            ],
        ),
        (
            "codex",
            lambda text: [
                *codex.make_prompt(text),
                codex.make_tool_use(text),
                *codex.make_answer(text),
            ],
        ),
        ("codex", lambda text: [codex.make_event("error", message=text)]),
        ("codex", lambda _: [codex.make_tool_use(["serve", "--password", f"two {SECRET}"])]),
        (
            "gemini-cli",
            lambda text: [
                gemini.make_prompt(text),
                gemini.make_tool_use(text),
                gemini.make_answer(text),
            ],
        ),
        ("pi", lambda text: [pi.make_prompt(text), pi.make_tool_use(text), pi.make_answer(text)]),
    ],
)
def test_only_tail_is_unredacted(agent, build_records):
    for text in TEXTS:
        records = claude.encode_records(build_records(text)).splitlines()
        assert SECRET not in repr(reading.parse_records(AGENTS[agent], records, Counter()))
        tail = build_tail_entries(
            AGENTS[agent],
            reading.parse_records(AGENTS[agent], records, Counter(), unredacted=True),
            9999,
        )
        assert all(SECRET in line.text and "\0" not in line.text for line in tail)


def test_no_output_or_file_contains_secret(sandbox):
    for number, text in enumerate(TEXTS[::4]):
        fire_hook(
            sandbox, "PermissionRequest", f"s{number}", tool_name="Bash", tool_input={"cmd": text}
        )
    fire_hook(sandbox, "PreToolUse", tool_name="Log in", tool_input={"password": SECRET})
    run_hook(sandbox, b"\xff" + SECRET.encode(), "--agent", "claude-code", "--approve")
    assert len(list(sandbox.paths.spool.iterdir())) == len(TEXTS[::4]) + 1
    assert list_leaking_files(sandbox) == []

    sandbox.start_daemon()
    session = ClaudeSession(sandbox)
    (session.cwd / ".git").mkdir()
    (session.cwd / ".git/HEAD").write_text(f"ref: refs/heads/{KEY}")
    secret_at_truncation_point = f"{'x' * 105} {KEY}"
    session.write(
        claude.make_prompt(secret_at_truncation_point),
        claude.make_tool_use("Bash", {"command": COMMAND}),
    )
    session.report("busy")
    session.run_shell_command(
        shlex.join(["bash", "-c", f"API_TOKEN='{SECRET}'; sleep 99; true"]) + " &"
    )
    assert REDACTION_MARKER in session.expect(state="working", branch=REDACTION_MARKER)["tool"]
    for text in TEXTS:
        payload = {"session_id": str(uuid.uuid4()), "hook_event_name": "StopFailure", "error": text}
        sandbox.call("hooks.deliver", agent="claude-code", at=time.time(), payload=payload)
    run_hook(sandbox, b"{}", "--agent", KEY)
    sandbox.call("chat.send", text=f"Is {KEY} using memory?", session_id=session.id)
    assert SECRET in json.dumps(sandbox.call("sessions.tail", session_id=session.id))
    wait_until(
        lambda: (
            REDACTION_MARKER in json.dumps(sandbox.call("processes.list", session_id=session.id))
        )
    )
    assert list_leaking_responses(sandbox) == []

    session.exit()
    wait_until(lambda: sandbox.call("incidents.list")["incidents"])
    assert list_leaking_responses(sandbox) == []
    stop_daemon(sandbox)
    assert list_leaking_files(sandbox) == []


def test_release_0_1_state_is_redacted(sandbox):
    state = restore(sandbox, "0.1")
    [incident] = state.glob("incidents/*.json")
    for path in (*state.rglob("*.json"), state / "audit.jsonl"):
        text = path.read_text().replace("Fix the login", f"Use {KEY}")
        for key in ("message", "command", "prompt"):
            text = text.replace(f'"{key}":"', f'"{key}":{json.dumps(COMMAND)[:-1]} ')
        path.write_text(text)
    record = {"source": "earlyoom", "text": f'sending SIGTERM, cmdline "claude -p {SECRET}"'}
    incident.write_text(json.dumps(json.loads(incident.read_text()) | {"crash_records": [record]}))
    with closing(sqlite3.connect(state / "timeline.db", isolation_level=None)) as timeline:
        timeline.execute("PRAGMA secure_delete = OFF")
        timeline.execute("UPDATE tracks SET title = ?", [KEY])
        timeline.execute("INSERT INTO tracks VALUES ('gone', '', '', '', ?, 0)", [KEY * 1000])
        timeline.execute("DELETE FROM tracks WHERE session_id = 'gone'")
    audit_line_count = len((state / "audit.jsonl").read_text().splitlines())
    assert {"audit.jsonl", "blackbox.json", "timeline.db"} < set(list_leaking_files(sandbox))

    start_daemon_with_clock(sandbox, STORED_AT - time.time())
    sandbox.expect("spooled", state="working")
    assert list_leaking_responses(sandbox) == []
    stop_daemon(sandbox)
    assert list_leaking_files(sandbox) == []
    assert len((state / "audit.jsonl").read_text().splitlines()) == audit_line_count


@pytest.mark.parametrize("name", ["sk-admin-dashboard", "hf_transformers2024benchmarks"])
def test_project_name_survives_crash_and_restart(sandbox, name):
    sandbox.start_daemon()
    session = ClaudeSession(sandbox, name)
    (session.cwd / ".git").mkdir()
    session.write(claude.make_prompt()).report("busy")
    session.run_shell_command("sleep 99 &")
    session.expect(state="working", project=name, pid_proven=True)
    sandbox.call("actions.propose", kind="limit_session", session_id=session.id, value="4G")
    session.exit()
    wait_until(lambda: sandbox.call("incidents.list")["incidents"])
    wait_until(lambda: sandbox.call("recovery.list")["sessions"])
    stop_daemon(sandbox)
    (sandbox.paths.state / "redaction.json").unlink()  # so that the migration sees these files too

    sandbox.start_daemon()
    session.expect(project=name, cwd=str(session.cwd))
    [lost] = sandbox.call("recovery.list")["sessions"]
    assert lost["command"].startswith(f"cd {session.cwd} && ")
    [incident] = sandbox.call("incidents.list")["incidents"]
    assert name in incident["title"]
    assert name in sandbox.call("audit.list")["entries"][0]["message"]
    for method in ("sessions.list", "recovery.list", "incidents.list", "audit.list"):
        assert REDACTION_MARKER not in json.dumps(sandbox.call(method)), method


def test_refused_request_is_audited_without_secret(daemon):
    with pytest.raises(RpcError):
        daemon.call("actions.propose", kind="remedy", name=COMMAND)
    assert daemon.call("audit.list")["entries"]
    assert list_leaking_files(daemon) == []
