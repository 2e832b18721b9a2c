"""The Unix socket of a real daemon."""

import json
import socket
import stat
import sys
from contextlib import ExitStack, contextmanager

import pytest

from irrlicht_daemon.server.unix import MAX_CLIENTS, MAX_LINE_BYTES
from irrlicht_ipc import protocol
from irrlicht_ipc.protocol import ErrorCode, RpcError
from support.claude import ClaudeSession, make_prompt
from support.sandbox import WAIT_TIMEOUT_S, wait_until


def encode_request(method, call_id=1, **params):
    message = {"jsonrpc": "2.0", "id": call_id, "method": method, "params": params}
    return json.dumps(message).encode() + b"\n"


@contextmanager
def open_connection(sandbox):
    with socket.socket(socket.AF_UNIX) as sock, sock.makefile("rb") as lines:
        sock.settimeout(WAIT_TIMEOUT_S)
        sock.connect(str(sandbox.paths.socket))
        yield sock, map(json.loads, lines)


def test_half_closed_client_gets_responses(daemon):
    with open_connection(daemon) as (sock, replies):
        slow_request = encode_request("chat.send", "slow", text="load?")
        sock.sendall(
            slow_request + b"\r\nnonsense\n" + encode_request("health.get", "unterminated").strip()
        )
        sock.shutdown(socket.SHUT_WR)
        assert {reply["id"]: "result" in reply for reply in replies} == {
            None: False,
            "unterminated": True,
            "slow": True,
        }

    with open_connection(daemon) as (sock, replies):
        sock.sendall(encode_request("events.subscribe"))
        sock.shutdown(socket.SHUT_WR)
        assert next(replies)["result"]["sessions"] == []
        session = ClaudeSession(daemon, process=False).write(make_prompt())
        created = next(reply for reply in replies if reply["method"] == "session_created")
        assert created["params"]["session"]["session_id"] == session.id
    wait_until(lambda: daemon.call("daemon.status")["clients"] == 1)


def test_closed_link_frees_its_connection(daemon):
    with daemon.create_client() as observer:
        for _ in range(3):
            daemon.call("link.open", machine="laptop")
        wait_until(lambda: observer.status().clients == 1, timeout_s=5)


def test_exceeded_limits_are_reported(daemon):
    with open_connection(daemon) as (sock, replies):
        sock.sendall(encode_request("health.get").strip().ljust(MAX_LINE_BYTES) + b"\n")
        assert "result" in next(replies)
    with pytest.raises(RpcError, match=f"at most {MAX_LINE_BYTES} bytes"):
        daemon.call("chat.send", text="x" * 3 * MAX_LINE_BYTES)

    wait_until(lambda: daemon.call("daemon.status")["clients"] == 1)
    with ExitStack() as stack:
        clients = [stack.enter_context(daemon.create_client()) for _ in range(MAX_CLIENTS)]
        assert clients[-1].status().clients == MAX_CLIENTS
        with pytest.raises(RpcError, match="connected already") as raised:
            daemon.call("health.get")
        assert raised.value.code == ErrorCode.LIMIT_REACHED
        clients.pop().close()
        wait_until(lambda: clients[0].status().clients < MAX_CLIENTS)
        assert daemon.call("health.get")


def test_stalled_subscriber_is_dropped(daemon):
    with (
        open_connection(daemon) as (stalled_socket, stalled_replies),
        open_connection(daemon) as (sock, replies),
    ):
        stalled_socket.sendall(encode_request("events.subscribe"))
        next(stalled_replies)
        for _ in range(10):  # 5 MB of notifications
            sock.sendall(encode_request("chat.send", text="🔥" * 8000) * 16)
            assert all("result" in next(replies) for _ in range(16))
        wait_until(lambda: daemon.call("daemon.status")["clients"] == 2)
    assert "dropped a subscriber" in (daemon.paths.logs / "daemon.log").read_text()


def test_discovery_lists_methods_and_notifications(daemon):
    document = daemon.call("rpc.discover")
    methods = {method["name"]: method for method in document["methods"]}
    declared = {
        value.name for value in vars(protocol).values() if isinstance(value, protocol.Method)
    }
    assert methods.keys() == declared | protocol.NOTIFICATIONS.keys()
    required = {
        parameter["name"]: parameter["required"] for parameter in methods["sessions.tail"]["params"]
    }
    assert required == {"session_id": True, "limit": False}
    for reference in json.dumps(document).split('"#/components/schemas/')[1:]:
        assert reference.partition('"')[0] in document["components"]["schemas"]


def test_single_instance_with_private_files(daemon):
    second_daemon = daemon.run(sys.executable, "-m", "irrlicht_daemon")
    assert (second_daemon.returncode, second_daemon.stderr) == (
        1,
        "irrlicht: a daemon is already running\n",
    )
    assert daemon.call("daemon.status")["pid"] == daemon.daemon_process.pid

    daemon.kill_daemon()
    assert daemon.paths.socket.is_socket()
    daemon.start_daemon()
    session = ClaudeSession(daemon, process=False).write(make_prompt())
    wait_until((daemon.paths.instances / f"{session.id}.json").exists)
    wait_until(daemon.paths.history.exists)
    for path in (daemon.paths.state, *daemon.paths.state.rglob("[!.]*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path

    daemon.daemon_process.terminate()
    assert daemon.daemon_process.wait(WAIT_TIMEOUT_S) == 0
    assert not daemon.paths.socket.exists()
