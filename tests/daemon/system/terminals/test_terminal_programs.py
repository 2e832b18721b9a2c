"""Terminal backends, run against fakes of the terminals and their commands."""

import json
import math
import sys

import psutil
import pytest

from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.terminals import focus, location, window
from support.notifications import FakeProgram
from support.panes import (
    IDLE_COMMAND,
    Tmux,
    get_tty,
    needs_tmux,
    set_last_input_time,
    start_emulator,
)
from support.sandbox import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

KITTY = {"KITTY_WINDOW_ID": "7", "KITTY_LISTEN_ON": "unix:/nowhere/a b"}
FOCUS_ARGUMENTS = ["@", "--to", "unix:/nowhere/a b", "focus-window", "--match", "id:7"]


@pytest.mark.parametrize(("tab_is_focused", "watched_at"), [(True, math.inf), (False, 0)])
async def test_kitty_is_controlled_through_socket(sandbox, tab_is_focused, watched_at):
    tab = {"id": 1, "is_focused": tab_is_focused, "windows": [{"id": 7, "is_focused": True}]}
    listing = json.dumps([{"id": 1, "is_focused": True, "tabs": [tab]}])
    kitty = FakeProgram(sandbox, "kitty", script=f"echo '{listing}'")
    [pid] = start_emulator(sandbox, "kitty", **KITTY)
    assert (await focus.focus_process(pid)).reached == "pane"
    assert kitty.read_calls() == [FOCUS_ARGUMENTS]
    assert await focus.get_last_viewed_time(pid) == watched_at


@needs_tmux
async def test_tmux_client_environment_selects_terminal(sandbox):
    kitty = FakeProgram(sandbox, "kitty")
    sandbox.env |= KITTY | {"KITTY_WINDOW_ID": "1"}  # where the server was started
    tmux = Tmux(sandbox, "server")
    _, pid = tmux.create_pane("new-session", "-s", "work")
    tmux.attach("work", "kitty", **KITTY)
    assert (await focus.focus_process(pid)).reached == "pane"
    assert kitty.read_calls() == [FOCUS_ARGUMENTS]


@pytest.mark.parametrize(
    ("script", "env", "cause"),
    [
        ("", {"KITTY_WINDOW_ID": "7"}, "set allow_remote_control and listen_on"),
        ("", KITTY | {"KITTY_WINDOW_ID": "7 or all"}, "did not name the pane"),
        ("echo Remote control is disabled >&2; exit 1", KITTY, "Remote control is disabled."),
        ("exec sleep 60", KITTY, "kitty did not answer within"),
    ],
)
async def test_terminal_failure_is_reported(sandbox, monkeypatch, script, env, cause):
    if "sleep" in script:
        monkeypatch.setattr(location, "TIMEOUT_S", 0.1)
    FakeProgram(sandbox, "kitty", script=script)
    [pid] = start_emulator(sandbox, "kitty", **env)
    reached, message = await focus.focus_process(pid)
    assert reached == "nothing"
    assert cause in message
    set_last_input_time(pid, at=1000)
    assert await focus.get_last_viewed_time(pid) == 1000


async def test_wezterm_selects_pane_in_its_instance(sandbox, monkeypatch):
    monkeypatch.setattr(window, "ON_MACOS", True)
    reply_script = '[ "$WEZTERM_UNIX_SOCKET" = /gui ] && echo \'[{"focused_pane_id": 4}]\''
    wezterm, opener = (
        FakeProgram(sandbox, "wezterm", script=reply_script),
        FakeProgram(sandbox, "open"),
    )
    env = {"WEZTERM_PANE": "3", "WEZTERM_UNIX_SOCKET": "/gui", window.BUNDLE_VARIABLE: "wez"}
    [pid] = start_emulator(sandbox, "wezterm-gui", **env)
    assert (await focus.focus_process(pid)).message.startswith("Its WezTerm pane is selected, but")
    assert wezterm.read_calls() == [["cli", "--no-auto-start", "activate-pane", "--pane-id", "3"]]
    assert opener.read_calls() == [["-b", "wez"]]
    assert await focus.get_last_viewed_time(pid) == 0


@pytest.mark.parametrize(
    ("name", "bundle"),
    [("iTermServer-3.5", "com.googlecode.iterm2"), ("Terminal", "com.apple.Terminal")],
)
async def test_applescript_gets_tty_as_argument(sandbox, name, bundle):
    known, unknown = start_emulator(sandbox, name, IDLE_COMMAND, IDLE_COMMAND)
    reply_script = f'[ "$4" = {get_tty(known)} ] && echo true || echo false'
    osascript = FakeProgram(sandbox, "osascript", script=reply_script)
    assert (await focus.is_focused(known), osascript.read_calls()) == (None, [])  # macOS would ask
    assert (await focus.focus_process(known)).reached == "pane"
    [(_, script, _, tty)] = osascript.read_calls()
    assert bundle in script
    assert tty not in script
    assert "has no tab with" in (await focus.focus_process(unknown)).message
    assert [await focus.get_last_viewed_time(pid) for pid in (known, unknown)] == [math.inf, 0]


async def test_editor_ignores_inherited_terminal_variables(sandbox):
    code, kitty = FakeProgram(sandbox, "code"), FakeProgram(sandbox, "kitty")
    directory = "/code/it's $(here); a b"
    [pid] = start_emulator(
        sandbox, "code", PWD=directory, TMUX="/nowhere,1,0", TMUX_PANE="%1", **KITTY
    )
    assert (await focus.focus_process(pid)).reached == "window"
    assert (code.read_calls(), kitty.read_calls()) == ([[directory]], [])


async def test_editor_without_environment_gets_no_directory(sandbox, monkeypatch):
    """As on macOS, where only the agent's directory is known, which would open a second window."""
    opener, read_context = FakeProgram(sandbox, "open"), os_api.read_context
    agent = "cd / && __CFBundleIdentifier=com.microsoft.VSCode cat; true"
    [shell] = start_emulator(sandbox, "code", ["sh", "-c", agent])
    [child] = wait_until(psutil.Process(shell).children)
    wait_until(lambda: child.name() == "cat")
    empty_context = os_api.ProcessContext("/", {})
    monkeypatch.setattr(
        os_api, "read_context", lambda pid: empty_context if pid == shell else read_context(pid)
    )
    monkeypatch.setattr(window, "ON_MACOS", True)
    assert (await focus.focus_process(child.pid)).reached == "window"
    assert opener.read_calls() == [["-b", "com.microsoft.VSCode"]]


@pytest.mark.parametrize("accepted_form", ["focuswindow", "hl.dsp.focus"])
async def test_hyprland_supports_both_dispatch_forms(sandbox, accepted_form):
    [pid] = start_emulator(sandbox, "foot", WAYLAND_DISPLAY="none", HYPRLAND_INSTANCE_SIGNATURE="a")
    clients = json.dumps([{"address": "0x5a", "pid": psutil.Process(pid).ppid()}])
    reply_script = (
        f"case $2 in clients) echo '{clients}' ;; {accepted_form}*) echo ok ;; *) exit 7 ;; esac"
    )
    hyprctl = FakeProgram(sandbox, "hyprctl", script=reply_script)
    assert (await focus.focus_process(pid)).reached == "pane"
    assert "address:0x5a" in hyprctl.read_calls()[-1][1]
