import json
import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from daemon.dashboard.clients import (
    build_request,
    connect_dashboard,
    extract_token,
    start_dashboard,
)
from irrlicht_daemon.dashboard.access import ACCESS_POLICIES
from irrlicht_daemon.dashboard.websocket import (
    CLOSE_CODE_INVALID_TOKEN,
    MAX_CLIENTS,
    MAX_MESSAGE_BYTES,
    MAX_SOCKETS,
)
from irrlicht_ipc import protocol
from irrlicht_ipc.protocol import ErrorCode, RpcError
from support import claude
from support.claude import ClaudeSession
from support.sandbox import WAIT_TIMEOUT_S, wait_until


@pytest.fixture
def link(sandbox):
    return start_dashboard(sandbox)["local"]


def get_close_code(link, **options):
    with pytest.raises(ConnectionClosed) as closed, connect_dashboard(link, **options):
        pass
    return closed.value.rcvd.code


def http_get(link, path, **headers):
    with closing(HTTPConnection(urlsplit(link).netloc, timeout=WAIT_TIMEOUT_S)) as http:
        http.request("GET", path, headers=headers)
        response = http.getresponse()
        return response.status, response.headers, response.read()


def test_requires_token_and_same_origin(sandbox, link):
    token, port = extract_token(link), urlsplit(link).port
    for wrong_token in ("0" * len(token), token[:-1], f"{token}0", ""):
        assert get_close_code(link, token=wrong_token) == CLOSE_CODE_INVALID_TOKEN
    assert get_close_code(link, subprotocols=None) == CLOSE_CODE_INVALID_TOKEN

    for foreign_options in (
        {"origin": "http://site.example"},
        {"origin": "null"},
        {"origin": f"http://127.0.0.1:{port + 1}"},
        {"host": f"site.example:{port}", "origin": f"http://site.example:{port}"},
    ):
        with pytest.raises(InvalidStatus, match="403"), connect_dashboard(link, **foreign_options):
            pass
    for tunnel in ("localhost:9000", "127.0.0.1:9000", "[::1]:9000"):
        with connect_dashboard(link, host=tunnel, origin=f"http://{tunnel}") as client:
            assert client.welcome["access"] == "read"

    ticket_link = sandbox.call("web.links")["once"]
    assert token not in ticket_link
    with connect_dashboard(ticket_link) as client:
        assert client.welcome["token"] == token
    assert get_close_code(ticket_link) == CLOSE_CODE_INVALID_TOKEN

    status, headers, body = http_get(link, "/")
    assert (status, headers["Content-Type"]) == (200, "text/html; charset=utf-8")
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert token.encode() not in body
    assert http_get(link, "/core/rpc.js")[0] == http_get(link, "/vendor/preact/hooks.js")[0] == 200
    assert http_get(link, "/", Host="site.example")[0] == 403
    for path in ("/__init__.py", "/core/types.d.ts", "/core", "/../irrlicht_ui/main.js"):
        assert http_get(link, path)[0] == 404
    log = (sandbox.paths.logs / "daemon.log").read_text()
    assert token not in log
    assert "traceback" not in log


def test_loopback_client_is_read_only(sandbox, link):
    session = ClaudeSession(sandbox).write(claude.make_prompt("Why so slow?"))
    session.expect(state="working")
    proposal = sandbox.call("actions.propose", kind="change_setting", name="ui.editor", value="vi")
    with connect_dashboard(link) as client:
        assert client.call("sessions.tail", session_id=session.id)["entries"][0]["text"] == (
            "Why so slow?"
        )
        client.call("chat.send", text="load?")
        assert client.call("chat.history")["messages"][-1]["answered_by"] == "measurements"

        with pytest.raises(RpcError, match="use the popover or `irrlicht confirm`"):
            client.call("actions.confirm", action_id=proposal["action_id"])
        assert client.call("actions.list")["actions"][0]["status"] == "proposed"

        served = {method["name"] for method in sandbox.call("rpc.discover")["methods"]}
        channel = ACCESS_POLICIES["read"].channel
        allowed = {
            method.name for method in protocol.METHODS.values() if channel in method.channels
        }
        refused_methods = served - protocol.NOTIFICATIONS.keys() - allowed
        assert refused_methods >= {
            *("actions.propose", "actions.cancel", "prompts.answer", "prompts.ask", "config.set"),
            *("advisor.permit", "sessions.jump", "sessions.open", "alerts.snooze", "web.links"),
            *("web.renew", "hooks.deliver", "leftovers.keep"),
        }
        client.websocket.send(json.dumps([build_request(method) for method in refused_methods]))
        assert [response["error"]["code"] for response in client.receive()] == [
            ErrorCode.REFUSED
        ] * len(refused_methods)


def test_exceeded_limits_are_reported(link):
    with connect_dashboard(link) as client:
        client.websocket.send(json.dumps(build_request("health.get")).ljust(MAX_MESSAGE_BYTES))
        assert "result" in client.receive()
        client.websocket.send(" " * (MAX_MESSAGE_BYTES + 1))
        with pytest.raises(ConnectionClosed, match=f"limit of {MAX_MESSAGE_BYTES} bytes"):
            client.receive()

    with ExitStack() as stack:
        clients = [stack.enter_context(connect_dashboard(link)) for _ in range(MAX_CLIENTS)]
        with pytest.raises(ConnectionClosed, match="connected already"), connect_dashboard(link):
            pass
        address = "127.0.0.1", urlsplit(link).port
        for _ in range(MAX_SOCKETS - MAX_CLIENTS):
            stack.enter_context(socket.create_connection(address))
        with pytest.raises(ConnectionError):
            http_get(link, "/")
        assert clients[0].call("health.get")


def test_stalled_subscriber_does_not_affect_others(sandbox, link):
    for _ in range(10):
        sandbox.call("chat.send", text="🔥" * 8000)
    session = ClaudeSession(sandbox, process=False)
    with ExitStack() as stack:
        stalled_client = stack.enter_context(connect_dashboard(link, max_queue=1, max_size=None))
        subscribers = [stack.enter_context(connect_dashboard(link)) for _ in range(99)]
        for client in (stalled_client, *subscribers):
            client.call("events.subscribe")

        for turn in range(6):
            session.write(claude.make_prompt()).expect(state="working")
            session.write(claude.make_answer()).expect(state="finished")
            if turn == 2:  # 16 MB, which it never reads
                stalled_client.websocket.send(json.dumps([build_request("chat.history")] * 50))
        session.write(claude.make_title("The end"))

        for client in subscribers:
            client.receive_until(lambda message: "The end" in str(message))
            all_params = [json.loads(text).get("params", {}) for text in client.frames]
            states = [params["session"]["state"] for params in all_params if "session" in params]
            changes = [new for old, new in zip([None, *states], states, strict=False) if new != old]
            assert changes == ["working", "finished"] * 6
        wait_until(
            lambda: "dropped a subscriber" in (sandbox.paths.logs / "daemon.log").read_text()
        )
        with pytest.raises(ConnectionClosed):
            stalled_client.receive_until(lambda _: False)
