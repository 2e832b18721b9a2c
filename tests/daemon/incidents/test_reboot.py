"""End to end: a real leak, a simulated freeze, the post-mortem, and resuming the sessions."""

import json
import re
import uuid

import pytest

from daemon.actions.steps import FAST_CONFIG, list_audit_entries, start_background_job, write_script
from support import codex
from support.claude import ClaudeSession, encode_records, make_prompt, make_tool_use
from support.panes import Tmux, needs_tmux
from support.sandbox import wait_until

pytestmark = pytest.mark.slow

LONG_HORIZON_CONFIG = "[detection]\nrunaway_horizon_seconds = 1e6\n"
# 20 MB a second, and never more than 500.
LEAK_SCRIPT = """
import time
held = []
for _ in range(500):
    held.append(b"x" * 2**20)
    time.sleep(0.05)
"""
SHELL_METACHARACTERS = "it's #(touch pwned) $(touch pwned);"


def read_black_box(sandbox):
    path = sandbox.paths.state / "blackbox.json"
    return json.loads(path.read_text()) if path.exists() else {"scene": {"alive": []}}


def start_codex(sandbox):
    session_id, cwd = str(uuid.uuid4()), sandbox.root / "web"
    process = sandbox.start_agent(["codex"], cwd)
    path = (
        sandbox.home / f".codex/sessions/2026/01/02/rollout-2026-01-02T10-00-00-{session_id}.jsonl"
    )
    path.parent.mkdir(parents=True)
    path.write_bytes(
        encode_records(
            [codex.make_header(session_id, str(cwd)), *codex.make_prompt(), *codex.make_answer()]
        )
    )
    sandbox.expect(session_id, pid=process.pid)
    return session_id, process


def run_cli(sandbox, *arguments, status=0):
    result = sandbox.run("irrlicht", *arguments)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


@needs_tmux
def test_freeze_post_mortem_and_resume(sandbox):
    sandbox.configure(FAST_CONFIG + LONG_HORIZON_CONFIG)
    claude = ClaudeSession(sandbox, SHELL_METACHARACTERS, profile=".claude-work").write(
        make_prompt(), make_tool_use()
    )
    sandbox.start_daemon()
    codex_id, codex_process = start_codex(sandbox)
    wait_until(lambda: len(read_black_box(sandbox)["scene"]["alive"]) == 2)

    sandbox.kill_daemon()
    sandbox.start_daemon()
    assert sandbox.call("incidents.list")["incidents"] == []
    assert sandbox.call("recovery.list")["sessions"] == []

    leak = start_background_job(claude, " ".join(write_script(sandbox, "hungry", LEAK_SCRIPT)))
    wait_until(
        lambda: (
            (read_black_box(sandbox)["scene"]["suspect"] or {}).get("process", {}).get("pid")
            == leak
        )
    )
    for process in (sandbox.daemon_process, claude.process, codex_process):
        sandbox.end(process)
    (sandbox.paths.state / "blackbox.json").write_text(
        json.dumps(read_black_box(sandbox) | {"boot": "before"})
    )
    sandbox.start_daemon()

    (summary,) = json.loads(run_cli(sandbox, "incidents", "--json"))["incidents"]
    assert (summary["kind"], summary["application"], summary["seen"]) == (
        "shutdown",
        "hungry",
        False,
    )
    incident = sandbox.call("incidents.get", incident_id=summary["incident_id"])
    assert incident["title"] == "The machine went down"
    assert (incident["culprit"]["pid"], incident["culprit"]["session_id"]) == (leak, claude.id)
    output = run_cli(sandbox, "incidents", summary["incident_id"][:4])
    assert re.search(r"is\s+hungry\s+in\s+it's", output)
    assert "100% │" in output
    assert sandbox.call("incidents.list")["incidents"][0]["seen"]

    log = sandbox.root / "resumed"
    log.touch()
    for name in ("claude", "codex"):
        sandbox.install_program(name, f'echo "$PWD|$CLAUDE_CONFIG_DIR|{name} $*" >>{log}')
    expected = {
        f"{claude.cwd}|{claude.profile}|claude --resume {claude.id}",
        f"{sandbox.root / 'web'}||codex resume {codex_id}",
    }
    for line in output.splitlines():
        if line.startswith("cd "):
            sandbox.run("sh", "-c", line)
    assert set(log.read_text().splitlines()) == expected

    log.write_text("")
    agent = sandbox.start_agent(["claude"], sandbox.root / "other")
    agent.stdin.write(f"irrlicht resume --all 2>{log}; exit\n".encode())
    assert agent.wait(30) == 1
    assert "only a person" in log.read_text()

    log.write_text("")
    for name in ("claude", "codex"):
        sandbox.install_program(name, f'echo "$PWD|$CLAUDE_CONFIG_DIR|{name} $*" >>{log}; cat')
    tmux = Tmux(sandbox, "tmux.sock")
    sandbox.env |= {"TMUX": f"{tmux.socket},1,0", "SHELL": "/bin/sh"}
    assert run_cli(sandbox, "resume", "--all").count("Reopened in tmux") == 2
    wait_until(lambda: set(log.read_text().splitlines()) == expected)
    assert len(tmux("list-windows", "-t", "irrlicht").splitlines()) == 2
    assert list(sandbox.root.rglob("pwned")) == []
    second_results = sandbox.call("recovery.resume", session_ids=[codex_id])["sessions"]
    assert [result["ok"] for result in second_results] == [False]
    assert [entry["event"] for entry in list_audit_entries(sandbox)] == [
        "refused",
        *["confirmed"] * 2,
        *["done"] * 2,
    ]
