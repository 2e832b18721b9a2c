"""Terminals whose shells descend from a server process that owns no window."""

import json
import socket
import sys

import psutil
import pytest

from irrlicht_daemon.system import user_presence
from irrlicht_daemon.system.terminals import apple, focus, window
from irrlicht_daemon.system.terminals.location import TerminalLocation, iter_ancestors
from support.notifications import FakeProgram
from support.panes import start_emulator

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

WEZTERM_ENV = {"WEZTERM_PANE": "3", "WEZTERM_UNIX_SOCKET": "/mux"}


@pytest.fixture
def set_front_pid(monkeypatch):
    monkeypatch.setattr(window, "ON_MACOS", True)

    def set_pid(pid):
        async def get_front_pid(_desktop):
            return pid

        monkeypatch.setattr(user_presence, "get_focused_pid", get_front_pid)

    return set_pid


def start_application(sandbox, name):
    [child_pid] = start_emulator(sandbox, name, **{window.BUNDLE_VARIABLE: f"org.example.{name}"})
    return psutil.Process(child_pid).ppid()


def install_wezterm(sandbox, *clients):
    defaults = {"hostname": socket.gethostname(), "focused_pane_id": 3}
    output = json.dumps([defaults | client for client in clients])
    FakeProgram(sandbox, "wezterm", script=f"echo '{output}'")


@pytest.mark.parametrize(("front_name", "expected"), [("iTerm2", None), ("Safari", False)])
async def test_iterm_tab_may_be_in_front_before_consent(
    sandbox, monkeypatch, set_front_pid, front_name, expected
):
    without_consent = apple._build_terminal("iTerm2", apple.ITERM.process_names, "", "")
    monkeypatch.setattr(focus, "TERMINALS", [without_consent])
    [pid] = start_emulator(
        sandbox, "iTermServer-3.5", **{window.BUNDLE_VARIABLE: "com.googlecode.iterm2"}
    )
    set_front_pid(start_application(sandbox, front_name))
    assert await focus.is_focused(pid) is expected


@pytest.mark.parametrize("name", ["zellij", "screen"])
async def test_focus_is_unknown_under_other_multiplexers(sandbox, set_front_pid, name):
    [pid] = start_emulator(sandbox, name, **{window.BUNDLE_VARIABLE: "com.apple.Terminal"})
    set_front_pid(start_application(sandbox, "Terminal"))
    server, descendant_pids = next(iter_ancestors(pid))
    assert (
        await window.has_focus(TerminalLocation.from_descendants(server, descendant_pids)) is None
    )


@pytest.mark.parametrize(
    ("client", "is_gui_in_front", "expected"),
    [
        ({}, True, True),
        ({}, False, False),
        ({"focused_pane_id": 4}, True, False),
        ({"hostname": "another-machine"}, True, None),
        ({"pid": 1}, True, None),
    ],
    ids=["focused", "other application", "other pane", "remote client", "pid of no GUI"],
)
async def test_wezterm_mux_pane_follows_its_client(
    sandbox, set_front_pid, client, is_gui_in_front, expected
):
    gui_pid = start_application(sandbox, "wezterm-gui")
    install_wezterm(sandbox, {"pid": gui_pid} | client)
    [pid] = start_emulator(sandbox, "wezterm-mux-server", **WEZTERM_ENV)
    set_front_pid(gui_pid if is_gui_in_front else start_application(sandbox, "Safari"))
    assert await focus.is_focused(pid) is expected


async def test_jump_raises_client_of_wezterm_mux_server(sandbox, monkeypatch):
    monkeypatch.setattr(window, "ON_MACOS", True)
    opener = FakeProgram(sandbox, "open")
    install_wezterm(sandbox, {"pid": start_application(sandbox, "wezterm-gui")})
    [pid] = start_emulator(sandbox, "wezterm-mux-server", **WEZTERM_ENV)
    assert (await focus.focus_process(pid)).reached == "window"
    assert opener.read_calls() == [["-b", "org.example.wezterm-gui"]]
