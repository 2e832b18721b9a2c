import json
import socket

import pytest

from irrlicht_ipc.protocol import ErrorCode
from irrlicht_tray.geometry import Rect
from irrlicht_tray.popover import bridge
from irrlicht_tray.popover.bridge import HIDDEN_TIMEOUT_S, Bridge
from irrlicht_tray.popover.daemon_connection import Connection
from irrlicht_tray.popover.process import Command, Request
from support.sandbox import wait_until


class FakePopover:
    """A bridge with a fake window and a fake clock."""

    def __init__(self):
        self.now = 0
        self.seq = 0
        self.visible = False
        self.size = None
        self.received = []
        self.requests = []
        self.bridge = Bridge(self, "1.0", self.requests.append, lambda: self.now)

    def set_position(self, icon, size):
        self.size = size

    def show(self):
        self.visible = True

    def hide(self):
        self.visible = False

    def send_to_page(self, message_json):
        message = json.loads(message_json)
        self.received.append(message.get("method", message))

    def send_from_page(self, method, **fields):
        self.seq += 1
        self.bridge.on_page_message(self.seq, {"jsonrpc": "2.0", "method": method, **fields})

    def send_from_tray(self, verb, size=(400, 500)):
        self.bridge.on_command(Command.decode(Command(verb, Rect(0, 0, 22, 22), size).encode()))


@pytest.fixture
def popover():
    """An open popover whose page has loaded."""
    popover = FakePopover()
    popover.send_from_tray("toggle")
    popover.send_from_page("host.ready")
    return popover


@pytest.fixture
def daemon(popover):
    popover_socket, daemon_socket = socket.socketpair()
    with popover_socket, daemon_socket, daemon_socket.makefile() as lines:
        popover.bridge.on_connection(Connection(popover_socket))
        yield lines


def test_opens_once_page_is_ready():
    popover = FakePopover()
    popover.send_from_tray("toggle")
    popover.send_from_tray("toggle")
    assert (popover.visible, popover.received) == (False, [])
    popover.send_from_page("host.ready")
    assert (popover.visible, popover.received) == (True, ["host.offline", "host.shown"])


def test_toggle_hides_and_open_does_not(popover):
    popover.send_from_tray("open")
    assert popover.visible
    popover.send_from_tray("toggle")
    assert (popover.visible, popover.received[-1]) == (False, "host.hidden")


def test_toggle_after_dismiss_is_debounced(popover):
    popover.send_from_page("host.hide", params={"showing": 1})
    popover.now += 0.1
    popover.send_from_tray("toggle")
    assert not popover.visible
    popover.now += 1
    popover.send_from_tray("toggle")
    assert popover.visible


def test_stale_hide_request_is_ignored(popover):
    popover.send_from_tray("toggle")
    popover.send_from_tray("toggle")
    popover.send_from_page("host.hide", params={"showing": 1})
    assert popover.visible
    popover.send_from_page("host.hide", params={"showing": 2})
    assert not popover.visible


def test_resize_does_not_open(popover):
    popover.send_from_tray("toggle")
    popover.send_from_tray("resize", (500, 600))
    assert (popover.visible, popover.size) == (False, (500, 600))


def test_expires_after_hidden_timeout(popover):
    popover.now += 10 * HIDDEN_TIMEOUT_S
    assert not popover.bridge.expired
    popover.send_from_page("host.hide", params={"showing": 1})
    popover.now += HIDDEN_TIMEOUT_S - 1
    assert not popover.bridge.expired
    popover.now += 1
    assert popover.bridge.expired


def test_page_messages_are_reordered(popover, daemon):
    for seq in (4, 2, 3):
        popover.bridge.on_page_message(seq, {"id": seq, "method": "health.get"})
    assert [json.loads(daemon.readline())["id"] for _ in range(3)] == [2, 3, 4]


def test_host_messages_go_to_tray(popover, daemon):
    popover.send_from_page("host.restart_daemon")
    popover.send_from_page("host.quit")
    popover.send_from_page("health.get", id=1)
    assert popover.requests == [Request.HIDE_TOOLTIP, Request.RESTART_DAEMON, Request.QUIT]
    assert json.loads(daemon.readline())["method"] == "health.get"


def test_connection_change_is_reported_once(popover, daemon):
    popover.bridge.on_connection(None)
    popover.bridge.on_connection(None)
    assert popover.received[2:] == ["host.online", "host.offline"]


def test_call_fails_without_daemon(popover):
    popover.send_from_page("health.get", id=7)
    reply = popover.received[-1]
    assert (reply["id"], reply["error"]["code"]) == (7, ErrorCode.FAILED)


def test_open_report_validates_url_and_reports_errors(popover, sandbox, monkeypatch):
    def get_open_error(url):
        popover.send_from_page("host.open_report", id=1, params={"url": url})
        return popover.received[-1].get("error", {}).get("message")

    report_url = "https://github.com/o/r/issues/new?title=a+%24b"
    opener_log = sandbox.root / "opened"
    monkeypatch.setattr(bridge, "OPENER", str(sandbox.root / "bin/opener"))
    assert "does not start" in get_open_error(report_url)
    sandbox.install_program("opener", "exit 3")
    assert "no browser" in wait_until(lambda: get_open_error(report_url))

    sandbox.install_program("opener", f'echo "$@" >> {opener_log}')
    for invalid_url in (
        "file:///tmp",
        report_url.replace(".com", ".com.example"),
        f"{report_url}\n",
        None,
    ):
        assert "not GitHub's page" in get_open_error(invalid_url)
    assert get_open_error(report_url) is None
    assert wait_until(lambda: opener_log.exists() and opener_log.read_text()) == f"{report_url}\n"
