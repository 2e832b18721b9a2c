import json
import stat

import pytest

from daemon.actions.steps import (
    FAST_CONFIG,
    confirm_action,
    is_running,
    list_audit_events,
    propose_action,
)
from irrlicht_ipc.protocol import RpcError

REMEDIES = """
[remedies]
note = { command = ["touch", "$HOME; ran"], undo = "rm ran" }
fail = { command = ["sh", "-c", "echo first; echo no luck >&2; exit 3"] }
absent = { command = ["no-such-program"] }
peek = { command = ["sh", "-c", "tail -n 1 $IRRLICHT_HOME/audit.jsonl >seen"] }
"""


@pytest.fixture
def remedy_daemon(sandbox):
    sandbox.configure(FAST_CONFIG + REMEDIES)
    sandbox.start_daemon()
    return sandbox


def test_remedy_runs_verbatim_and_reports_failure(remedy_daemon):
    def run_remedy(name):
        return confirm_action(remedy_daemon, propose_action(remedy_daemon, "remedy", name=name))

    result = run_remedy("note")
    assert (result["status"], result["undo"]) == ("done", "rm ran")
    assert (remedy_daemon.home / "$HOME; ran").exists()
    assert run_remedy("fail")["outcome"] == "sh failed with status 3. no luck"
    assert "did not start" in run_remedy("absent")["outcome"]
    with pytest.raises(RpcError, match="the config has: note, fail"):
        run_remedy("touch x")


def test_audit_precedes_action_despite_truncated_line(remedy_daemon):
    log = remedy_daemon.paths.audit
    action = propose_action(remedy_daemon, "remedy", name="peek")
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    truncated = log.read_bytes() + b'{"version":1,"at":17'
    log.write_bytes(truncated)
    confirm_action(remedy_daemon, action)
    last_entry = json.loads((remedy_daemon.home / "seen").read_text())
    assert (last_entry["event"], last_entry["action_id"]) == ("confirmed", action["action_id"])
    assert last_entry["context"]["memory_pct"] > 0
    assert log.read_bytes().startswith(truncated)
    assert list_audit_events(remedy_daemon) == ["proposed", "confirmed", "done"]


def test_user_stop_works_without_audit_log(daemon):
    daemon.paths.audit.mkdir()
    target = daemon.spawn(["sleep", "60"])
    assert confirm_action(daemon, propose_action(daemon, pid=target.pid))["status"] == "done"
    assert not is_running(target.pid)
    assert "cannot write the audit log" in (daemon.paths.logs / "daemon.log").read_text()
