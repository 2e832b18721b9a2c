import json
import sys

import pytest

from irrlicht_daemon.system.terminals import screens
from support.notifications import FakeProgram
from support.panes import KITTY, Tmux, draw, needs_tmux, start_emulator
from support.sandbox import wait_until

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@needs_tmux
async def test_tmux_panes_are_captured_in_one_call(sandbox, monkeypatch):
    tmux = Tmux(sandbox, "server")
    pids = [tmux.create_pane("new-session")[1] for _ in range(3)]
    for pid in pids:
        draw(pid, f"text {pid}", f"✋ {pid}")
    calls, run_tmux = [], screens.tmux._run_tmux
    monkeypatch.setattr(
        screens.tmux,
        "_run_tmux",
        lambda *arguments: calls.append(arguments) or run_tmux(*arguments),
    )
    wait_until(lambda: tmux("list-panes", "-a", "-F", "#T").count("✋") == 3)
    results = await screens.capture_panes(map(screens.find_pane, pids))
    assert len(calls) == 1
    assert [(screen.title, screen.text.split()[-1]) for screen in results.values()] == [
        (f"✋ {pid}", str(pid)) for pid in pids
    ]


PANE = {"id": 7, "pane_id": 7, "is_focused": True, "title": "its title"}
WEZTERM = {"WEZTERM_PANE": "7", "WEZTERM_UNIX_SOCKET": "/nowhere"}


@on_linux
@pytest.mark.parametrize(
    ("terminal_name", "env", "listing", "pane_arguments"),
    [
        ("kitty", KITTY, PANE | {"tabs": [PANE | {"windows": [PANE]}]}, ["--match", "id:7"]),
        ("wezterm-gui", WEZTERM, PANE, ["--pane-id", "7"]),
    ],
)
async def test_kitty_and_wezterm_capture_title_and_text(
    sandbox, terminal_name, env, listing, pane_arguments
):
    script = f"case $* in *get-text*) echo its text;; *) echo '{json.dumps([listing])}';; esac"
    program = FakeProgram(sandbox, terminal_name.removesuffix("-gui"), script=script)
    [pid] = start_emulator(sandbox, terminal_name, **env)
    [screen] = (await screens.capture_panes([screens.find_pane(pid)])).values()
    assert (screen.title, screen.text) == ("its title", "its text")
    assert program.read_calls()[-1][-3:] == ["get-text", *pane_arguments]
    assert screens.find_pane(start_emulator(sandbox, terminal_name)[0]) is None
