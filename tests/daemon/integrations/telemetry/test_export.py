import socket
from pathlib import Path

import psutil
import pytest

from irrlicht_daemon.integrations.telemetry.metrics import Instrument
from irrlicht_ipc.protocol import RpcError
from support.claude import MODEL, ClaudeSession, make_answer, make_prompt, make_title, make_tool_use
from support.sandbox import WAIT_TIMEOUT_S, wait_until


def change_setting(sandbox, key, value):
    proposal = sandbox.call("actions.propose", kind="change_setting", name=key, value=value)
    assert sandbox.call("actions.confirm", action_id=proposal["action_id"])["status"] == "done"


def get_export_error(sandbox):
    sources = sandbox.call("daemon.status")["sources"]
    return "".join(source["problem"] or "" for source in sources if source["name"] == "telemetry")


def test_export_needs_confirmation_and_omits_text(sandbox, collector):
    sandbox.env |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=blue,malformed hunter2",
        "OTEL_METRIC_EXPORT_INTERVAL": "1000",
        "OTEL_RESOURCE_ATTRIBUTES": "host.name=desk-7,team=blue",
    }
    session = ClaudeSession(sandbox, "private-project").write(
        make_prompt("private prompt"), make_answer()
    )
    sandbox.start_daemon()
    wait_until(lambda: session.expect(state="finished")["metrics"]["usage"])
    for key, value in [("enabled", True), ("endpoint", collector.url)]:
        with pytest.raises(RpcError, match="needs a confirmation"):
            sandbox.call("config.set", key=f"telemetry.{key}", value=value)
    with pytest.raises(RpcError, match="http://"):
        change_setting(sandbox, "telemetry.endpoint", "localhost:4318")
    assert collector.exports == []

    change_setting(sandbox, "telemetry.enabled", True)
    first = wait_until(lambda: collector.exports)[0]
    assert (first.path, first.headers["x-team"]) == ("/v1/metrics", "blue")
    expected = {"service.name": "irrlicht", "host.name": "desk-7", "team": "blue"}
    assert expected.items() <= first.resource.items()
    assert first.get_points("irrlicht.session.count")["claude-code", "finished"] == 1
    assert first.get_points("irrlicht.usage.tokens") == {}
    memory = first.get_points("system.memory.usage")
    assert memory["used",] + memory["available",] == psutil.virtual_memory().total

    tool_call = make_tool_use("Bash", {"command": "private command"})
    session.write(make_title("private title"), make_prompt("private too"), tool_call)
    session.report("waiting", "approve Bash")
    wait_until(lambda: collector.get_latest_points("irrlicht.usage.tokens"))
    wait_until(
        lambda: collector.get_latest_points("irrlicht.session.time").get(("claude-code", "waiting"))
    )
    last = collector.exports[-1]
    assert last.get_points("irrlicht.session.count")["claude-code", "waiting"] == 1
    assert last.get_points("irrlicht.usage.tokens")["claude-code", MODEL, "output"] == 100
    assert last.get_points("irrlicht.usage.cost")["claude-code", MODEL] == pytest.approx(0.005509)
    assert last.metrics["irrlicht.usage.tokens"].sum.is_monotonic
    for secret in ("private", session.id, str(sandbox.root)):
        assert not any(secret.encode() in export.body for export in collector.exports)
    log = (sandbox.paths.logs / "daemon.log").read_text()
    assert "Header format invalid" in log
    assert "hunter2" not in log

    change_setting(sandbox, "telemetry.endpoint", f"{collector.url}/team/")
    wait_until(lambda: collector.exports[-1].path == "/team/v1/metrics")


def test_collector_failure_is_logged_once(sandbox, collector):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening_socket.getsockname()[1]}"
        sandbox.env["OTEL_EXPORTER_OTLP_TIMEOUT"] = "0.5"
        settings = f'enabled = true\ninterval_seconds = 1\nendpoint = "http://{address}"'
        sandbox.configure(f"[telemetry]\n{settings}")
        sandbox.start_daemon()
        wait_until(lambda: "nothing is exported" in get_export_error(sandbox))

    collector.response = 401
    change_setting(sandbox, "telemetry.endpoint", collector.url)
    wait_until(lambda: len(collector.exports) >= 3)
    log = (sandbox.paths.logs / "daemon.log").read_text()
    assert log.count("nothing is exported") == 2
    assert '"opentelemetry' not in log

    collector.response = 200
    wait_until(lambda: "nothing is exported" not in get_export_error(sandbox))

    collector.response = "endless"
    wait_until(lambda: "nothing is exported" in get_export_error(sandbox))
    ClaudeSession(sandbox).write(make_prompt()).expect(state="working")
    sandbox.daemon_process.terminate()
    assert sandbox.daemon_process.wait(WAIT_TIMEOUT_S) == 0


def test_daemon_starts_without_sdk(sandbox):
    code = "import sys, irrlicht_daemon.main; print(*sys.modules)"
    loaded = sandbox.run("python", "-c", code).stdout.split()
    assert [name for name in loaded if "telemetry" in name] == [
        "irrlicht_daemon.integrations.telemetry",
        "irrlicht_daemon.integrations.telemetry.service",
    ]


def test_docs_list_every_metric():
    docs = (Path(__file__).parents[4] / "docs/integrations.md").read_text()
    assert [
        instrument.value.name
        for instrument in Instrument
        if f"`{instrument.value.name}`" not in docs
    ] == []
