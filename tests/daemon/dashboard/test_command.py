import socket
import stat

import psutil
import pytest
from websockets.exceptions import ConnectionClosed

from daemon.dashboard.clients import connect_dashboard, extract_token, find_free_port
from irrlicht_ipc.protocol import RpcError
from support.claude import ClaudeSession, make_prompt
from support.sandbox import wait_until


def list_socket_addresses(sandbox):
    connections = psutil.Process(sandbox.daemon_process.pid).net_connections("inet")
    return [tuple(connection.laddr) for connection in connections]


def get_web_error(sandbox):
    source = next(
        entry for entry in sandbox.call("daemon.status")["sources"] if entry["name"] == "web"
    )
    return None if source["ok"] else source["problem"]


def test_disabled_by_default(sandbox):
    for name in ("websockets", "zeroconf"):
        (sandbox.root / f"{name}.py").write_text(
            f"open({str(sandbox.root / 'imported')!r}, 'w').close()\n"
            f"raise ModuleNotFoundError(name={name!r})"
        )
    sandbox.env["PYTHONPATH"] = str(sandbox.root)
    sandbox.start_daemon()
    session = ClaudeSession(sandbox).write(make_prompt())
    session.expect(state="working")
    assert list_socket_addresses(sandbox) == []
    assert not (sandbox.root / "imported").exists()

    with pytest.raises(RpcError, match="needs a confirmation"):
        sandbox.call("config.set", key="web.enabled", value=True)
    session.run_shell_command("irrlicht web >said 2>&1; touch ended")
    wait_until((session.cwd / "ended").exists)
    assert "only a person" in (session.cwd / "said").read_text()
    assert not sandbox.paths.config.exists()

    result = sandbox.run("irrlicht", "web")
    assert (result.returncode, result.stdout) == (1, "")
    assert "extras add web" in result.stderr
    assert "extras add web" in get_web_error(sandbox)
    assert sandbox.call("web.links")["problems"] == [get_web_error(sandbox)]  # this call retries
    assert (sandbox.paths.logs / "daemon.log").read_text().count("extras add web") == 1


def test_enable_renew_and_disable(daemon):
    port, opened_url_file = find_free_port(), daemon.root / "opened"
    with socket.create_server(("127.0.0.1", port)):
        port_conflict = daemon.run("irrlicht", "web", "--port", str(port))
    assert port_conflict.returncode == 1
    assert "Another program has that port" in port_conflict.stderr

    browser = daemon.install_program("browser", f'echo "$1" > {opened_url_file}')
    result = daemon.run(
        "irrlicht", "web", env=daemon.env | {"DISPLAY": ":9", "BROWSER": str(browser)}
    )
    link = result.stdout.strip()
    assert (result.returncode, get_web_error(daemon)) == (0, None)
    assert list_socket_addresses(daemon) == [("127.0.0.1", port)]
    assert stat.S_IMODE((daemon.paths.state / "web-token.json").stat().st_mode) == 0o600
    assert extract_token(link) not in opened_url_file.read_text()

    with connect_dashboard(opened_url_file.read_text().strip()) as client:
        renewed = daemon.run("irrlicht", "web", "--renew", env=daemon.env | {"SSH_CONNECTION": "a"})
        with pytest.raises(ConnectionClosed):
            client.receive()
    assert f"ssh -N -L {port}:127.0.0.1:{port} " in renewed.stderr
    with pytest.raises(ConnectionClosed, match="wrong or missing token"), connect_dashboard(link):
        pass
    with connect_dashboard(renewed.stdout.strip()) as client:
        assert client.call("health.get")

    assert daemon.run("irrlicht", "web", "--off").stdout == "The dashboard is off.\n"
    assert list_socket_addresses(daemon) == []
    daemon.configure(f"[web]\nenabled = true\nport = {port}\n")
    wait_until(lambda: list_socket_addresses(daemon))
