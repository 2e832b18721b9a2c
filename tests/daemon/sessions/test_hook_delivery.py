"""Delivery from the real `irrlicht-hook` to the session view."""

import json
import signal
import time

from support.claude import ClaudeSession, make_prompt, make_tool_use
from support.hooks import fire_hook, make_payload, run_hook
from support.sandbox import wait_until

BASH = {"tool_name": "Bash", "tool_input": {"command": "rm -r build"}}


def test_spool_skips_invalid_records(sandbox):
    killed = ClaudeSession(sandbox)
    fire_hook(sandbox, "UserPromptSubmit", killed.id, env={"CLAUDE_PID": str(killed.process.pid)})
    killed.exit()
    for event in ("UserPromptSubmit", "Stop", "UserPromptSubmit", "PermissionRequest"):
        fire_hook(sandbox, event, **BASH)
    (sandbox.paths.spool / "0-cut.json").write_text('{"agent": ')
    (sandbox.paths.spool / "0-folder.json").mkdir()
    sandbox.start_daemon()
    sandbox.expect("s1", state="waiting", question="Bash: rm -r build", transcript_path=None)
    killed.expect(state="finished", reason="exited")
    wait_until(lambda: not any(path.is_file() for path in sandbox.paths.spool.iterdir()))


def test_hook_ids_and_paths_are_untrusted(daemon):
    outside = ClaudeSession(daemon, process=False, profile="elsewhere").write(
        make_prompt("Private")
    )
    for unsafe_id in ("../escaped", "/escaped", "*", "", "x" * 300):
        fire_hook(daemon, "UserPromptSubmit", unsafe_id)
    fire_hook(daemon, "SubagentStart", agent_id="../../escaped", agent_type="Explore")
    run_hook(daemon, make_payload("UserPromptSubmit"), "--agent", "unheard-of")
    fire_hook(daemon, "UserPromptSubmit", outside.id, transcript_path=str(outside.path))
    outside.expect(state="working", transcript_path=None, title=None)
    assert daemon.call("sessions.tail", session_id=outside.id)["entries"] == []
    assert daemon.get_sessions().keys() == {outside.id}
    assert not list(daemon.root.rglob("*escaped*"))


def test_hook_prompt_survives_restart(daemon):
    session = ClaudeSession(daemon).write(make_prompt(), make_tool_use())
    env = {"CLAUDE_PID": str(session.process.pid)}
    fire_hook(daemon, "PermissionRequest", session.id, env=env, **BASH)
    session_path = daemon.paths.instances / f"{session.id}.json"
    wait_until(lambda: session_path.exists() and "rm -r build" in session_path.read_text())
    daemon.kill_daemon()
    daemon.start_daemon()
    session.expect(tokens_in=50_000, question="Bash: rm -r build", pid=session.process.pid)

    limits = {"seven_day": {"used_percentage": 11, "resets_at": time.time() + 3600}}
    line = make_payload("Status", session.id, rate_limits=limits)
    assert run_hook(daemon, line, "--status-line", "echo mine") == b"mine\n"
    (quota,) = wait_until(lambda: daemon.call("events.subscribe")["quotas"])
    assert (quota["window"], quota["used_pct"], quota["profile"]) == ("weekly", 11, ".claude")
    session.expect(state="waiting")


def test_record_survives_hung_daemon(daemon):
    daemon.daemon_process.send_signal(signal.SIGSTOP)
    fire_hook(daemon, "PermissionRequest", **BASH)
    daemon.kill_daemon()
    daemon.start_daemon()
    daemon.expect("s1", state="waiting", question="Bash: rm -r build")


def test_duplicate_record_is_applied_once(daemon):
    daemon.daemon_process.send_signal(signal.SIGSTOP)
    fire_hook(daemon, "UserPromptSubmit")
    (spooled,) = daemon.paths.spool.iterdir()
    record = json.loads(spooled.read_bytes())
    spooled.unlink()
    daemon.daemon_process.send_signal(signal.SIGCONT)
    daemon.expect("s1", state="working")
    received_at = daemon.call("daemon.status")["last_hook_at"]
    daemon.call("hooks.deliver", **record)
    assert daemon.call("daemon.status")["last_hook_at"] == received_at
