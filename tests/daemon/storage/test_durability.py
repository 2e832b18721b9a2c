"""An acknowledged write survives SIGKILL, and the daemon exits without its state directory."""

import json
import shutil
import signal
import time

import pytest

from daemon.actions.steps import propose_action, start_background_job, start_finished_session
from support import stored_incidents
from support.claude import ClaudeSession, make_answer, make_prompt
from support.hooks import fire_hook
from support.sandbox import wait_until

LOW_MEMORY_THRESHOLD = """
[general]
check_interval_seconds = 0.1
[thresholds]
memory_warning = 0.01
memory_critical = 100
[detection]
consecutive_breaches = 1
"""
PERMISSION = {"tool_name": "Bash", "tool_input": {"command": "npm publish"}}
QUESTION = {
    "tool_name": "AskUserQuestion",
    "tool_use_id": "ask",
    "tool_input": {"questions": [{"question": "Which?"}]},
}


def kill_and_restart(sandbox):
    sandbox.kill_daemon()
    sandbox.start_daemon()


def wait_for_memory_alert(sandbox):
    def find_alert():
        alerts = sandbox.call("alerts.list")["alerts"]
        return next((alert for alert in alerts if alert["kind"] == "memory"), None)

    return wait_until(find_alert)


@pytest.mark.parametrize(
    ("event", "fields", "reason"),
    [("PermissionRequest", PERMISSION, "permission"), ("PreToolUse", QUESTION, "question")],
)
def test_hook_survives_kill(daemon, event, fields, reason):
    payload = {"hook_event_name": event, "session_id": "s1", **fields}
    daemon.call("hooks.deliver", agent="claude-code", at=time.time(), payload=payload)
    kill_and_restart(daemon)
    daemon.expect("s1", state="waiting", reason=reason, need="blocked")


def test_spooled_hook_survives_kill(sandbox):
    fire_hook(sandbox, "PermissionRequest", **PERMISSION)
    sandbox.start_daemon()
    wait_until(lambda: not any(sandbox.paths.spool.iterdir()), interval_s=0.001)
    kill_and_restart(sandbox)
    sandbox.expect("s1", state="waiting", reason="permission")


@pytest.mark.parametrize(("method", "field"), [("dismiss", "dismissed"), ("seen", "seen")])
def test_queue_change_survives_kill(daemon, method, field):
    session = ClaudeSession(daemon).write(make_prompt(), make_answer("Shall I push?"))
    session.expect(need="question", **{field: False})
    daemon.call(f"sessions.{method}", session_id=session.id)
    kill_and_restart(daemon)
    session.expect(state="waiting", **{field: True})
    if method == "dismiss":
        daemon.call("sessions.undismiss", session_id=session.id)
        kill_and_restart(daemon)
        session.expect(need="question", dismissed=False)


def test_kept_leftover_survives_kill(daemon):
    session = start_finished_session(daemon)
    pid = start_background_job(session, "sleep 60")
    propose_action(daemon, pid=pid)  # forces a scan while the agent is alive
    session.exit()
    wait_until(lambda: daemon.call("leftovers.list")["leftovers"])
    daemon.call("leftovers.keep", pid=pid)
    kill_and_restart(daemon)
    assert wait_until(lambda: daemon.call("leftovers.list")["kept"])[0]["pid"] == pid


def test_snooze_survives_kill(sandbox):
    sandbox.configure(LOW_MEMORY_THRESHOLD)
    sandbox.start_daemon()
    started_at = time.time()
    sandbox.call("alerts.snooze", alert_id=wait_for_memory_alert(sandbox)["alert_id"], minutes=10)
    kill_and_restart(sandbox)
    alert = wait_for_memory_alert(sandbox)
    assert started_at + 600 <= alert["snoozed_until"] <= time.time() + 600

    sandbox.call("alerts.snooze", alert_id=alert["alert_id"], minutes=0)
    kill_and_restart(sandbox)
    assert wait_for_memory_alert(sandbox)["snoozed_until"] is None


def test_learning_changes_survive_kill(sandbox):
    sandbox.configure(LOW_MEMORY_THRESHOLD)
    sandbox.start_daemon()
    sandbox.call("alerts.accept", alert_id=wait_for_memory_alert(sandbox)["alert_id"])
    kill_and_restart(sandbox)
    assert sandbox.call("learning.get")["preferences"]
    sandbox.call("learning.forget")
    kill_and_restart(sandbox)
    assert not sandbox.call("learning.get")["preferences"]


def test_forgotten_session_survives_kill(sandbox):
    lost = stored_incidents.make_session(session_id="s1", command="agent", last_seen_at=time.time())
    sandbox.configure("")
    (sandbox.paths.state / "blackbox.json").write_text(json.dumps({"version": 1, "lost": [lost]}))
    sandbox.start_daemon()
    sandbox.call("recovery.forget", session_ids=["s1"])
    kill_and_restart(sandbox)
    assert sandbox.call("recovery.list")["sessions"] == []


def test_orphaned_daemon_exits_and_keeps_successor_socket(daemon):
    orphan = daemon.daemon_process
    orphan.send_signal(signal.SIGSTOP)
    shutil.rmtree(daemon.paths.state)
    daemon.start_daemon()
    orphan.send_signal(signal.SIGCONT)
    assert orphan.wait(timeout=20) == 1
    assert daemon.call("daemon.status")["pid"] == daemon.daemon_process.pid
    assert "Stopped" in daemon.run("irrlicht", "daemon", "stop").stdout
    assert not daemon.paths.socket.exists()
