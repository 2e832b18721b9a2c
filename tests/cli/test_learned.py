import json

import pytest

from support.sandbox import wait_until

ALWAYS_WARNS = """
[general]
check_interval_seconds = 0.5
[thresholds]
memory_warning = 0.01
memory_critical = 100
[detection]
consecutive_breaches = 1
"""


@pytest.mark.slow
def test_accepted_warning_persists_until_reset(sandbox):
    def list_memory_alerts():
        return [a for a in sandbox.call("alerts.list")["alerts"] if a["kind"] == "memory"]

    sandbox.configure(ALWAYS_WARNS)
    state_file = sandbox.paths.state / "learning.json"
    state_file.write_text('{"version": 1, "cont')
    sandbox.start_daemon()
    [alert] = wait_until(list_memory_alerts)
    [quarantined] = sandbox.paths.state.glob("learning.json.damaged-*")
    assert quarantined.name in json.dumps(sandbox.call("daemon.status"))

    result = sandbox.run("irrlicht", "alerts", "--normal", alert["alert_id"])
    assert "called normal" in result.stdout
    wait_until(state_file.exists)
    sandbox.kill_daemon()
    sandbox.start_daemon()
    output = sandbox.run("irrlicht", "learned").stdout
    assert "Memory warnings are quiet up to" in output
    assert "Too little data" in output

    refused = sandbox.run("irrlicht", "learned", "--reset", "all", "--about", "nobody")
    assert (refused.returncode, "nothing is learned about 'nobody'" in refused.stderr) == (1, True)
    reset = sandbox.run("irrlicht", "learned", "--reset", "preferences", "--json")
    assert json.loads(reset.stdout)["preferences"] == []
    wait_until(list_memory_alerts)
