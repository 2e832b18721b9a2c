import socket
import threading

import pytest

import irrlicht_ipc
from irrlicht_ipc.client import Client, DaemonUnavailableError
from irrlicht_ipc.protocol import ErrorCode, RpcError
from support.claude import ClaudeSession, make_answer, make_prompt


@pytest.fixture
def connection(sandbox):
    """A client, and the other end of its connection."""
    path = sandbox.root / "scripted.sock"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        with Client(path, timeout_s=0.2) as client, listener.accept()[0] as peer:
            yield client, peer


def test_calls_and_notifications_share_one_connection(daemon):
    with daemon.create_client() as client:
        changes = (
            notification
            for notification in client.notifications()
            if notification.method.startswith("session_")
        )
        assert client.subscribe().sessions == []
        session = ClaudeSession(daemon, process=False).write(make_prompt())
        session.expect(state="working")
        assert client.session(session.id).project == "api"
        assert next(changes).method == "session_created"
        with pytest.raises(RpcError) as raised:
            client.session("unknown")
        assert raised.value.code == ErrorCode.NOT_FOUND

        session.write(make_answer()).expect(state="finished")
        assert client.subscribe().sessions[0].state == "finished"
        session.write(make_prompt("Again"), make_answer(model="another"))
        session.expect(model="another")
        daemon.kill_daemon()
        states = []
        with pytest.raises(DaemonUnavailableError):
            states.extend(change.params.session.state for change in changes)
        assert "working" in states


def test_missing_daemon_error_names_socket(sandbox):
    with pytest.raises(DaemonUnavailableError, match=r"daemon\.sock"):
        sandbox.create_client()


@pytest.mark.parametrize("sent", [b"", b"HTTP/1.1 400 Bad Request\r\n"])
def test_timeout_and_invalid_json_raise(connection, sent):
    client, peer = connection
    peer.sendall(sent)
    with pytest.raises(DaemonUnavailableError):
        client.health()


def test_stale_response_is_skipped(connection):
    client, peer = connection
    peer.sendall(b'{"id": 0, "result": "late"}\n{"id": 1, "result": "ours"}\n')
    assert client.raw_call("anything") == "ours"


def test_close_interrupts_notifications(connection):
    client, peer = connection
    peer.sendall(b'{"method": "from_the_future", "params": {}}\n')
    threading.Timer(0.05, client.close).start()
    with pytest.raises(DaemonUnavailableError):
        next(client.notifications())


def test_package_exports_only_public_api():
    assert all(getattr(irrlicht_ipc, name) for name in irrlicht_ipc.__all__)
    assert irrlicht_ipc.Client is Client
    assert not hasattr(irrlicht_ipc, "Session")
