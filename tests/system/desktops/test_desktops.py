"""User interactions on each desktop, verified through screenshots."""

import json
import shutil
import sys
import time

import psutil
import pytest

from support.claude import ClaudeSession, make_answer, make_prompt
from support.desktop import SCREEN_SIZE
from support.panes import start_emulator
from support.sandbox import wait_until
from system.desktops.desktop_sessions import (
    STARTUP_TIMEOUT_S,
    Gnome,
    Plasma,
    StockGnome,
    Swaybar,
    Waybar,
)

BANNER_COLOUR = (63, 63, 63)
OUTSIDE_POINT = (200, 400)
DOUBLE_CLICK_S = 0.6


@pytest.fixture
def desktop(request, sandbox):
    desktop = request.param(sandbox)
    sandbox.start_daemon()
    ClaudeSession(sandbox).write(make_prompt(), make_answer("Shall I push?"))
    yield desktop
    desktop.save_screenshot(f"end-{request.node.originalname[5:20]}")
    print(desktop.log.read_text()[-1500:])


def on_desktops(*desktop_classes):
    return pytest.mark.parametrize(
        "desktop", desktop_classes, indirect=True, ids=lambda desktop_class: desktop_class.__name__
    )


def run_doctor(sandbox, *checks):
    findings = json.loads(sandbox.run("irrlicht", "doctor", "--json", *checks).stdout)["findings"]
    return [f"{finding['status']}: {finding['summary']}" for finding in findings]


def check_closing(desktop, open_popover, toggle):
    for close in (lambda: desktop.press("Escape"), lambda: desktop.click(OUTSIDE_POINT), toggle):
        time.sleep(DOUBLE_CLICK_S)
        close()
        wait_until(lambda: not desktop.find_popover())
        time.sleep(DOUBLE_CLICK_S)
        open_popover()
        wait_until(desktop.find_popover)


@on_desktops(Swaybar, Waybar, Gnome, Plasma)
def test_click_opens_popover_at_icon(sandbox, desktop):
    desktop.start_tray()
    wait_until(desktop.find_icon, STARTUP_TIMEOUT_S, 0.5)
    time.sleep(2)  # a panel moves its icons as it fills
    icon = desktop.find_icon()
    desktop.click(icon)
    left, top, right, bottom = wait_until(desktop.find_popover)
    assert left < icon[0] < right + 20
    assert min(abs(top - icon[1]), abs(bottom - icon[1])) < 60

    desktop.move_pointer(icon, OUTSIDE_POINT)
    desktop.move_pointer(OUTSIDE_POINT, ((left + right) // 2, (top + bottom) // 2 + 100))
    wait_until(desktop.shows_waiting_card)
    desktop.save_screenshot("open")
    desktop.press(*"zzz")  # filters it out
    wait_until(lambda: not desktop.shows_waiting_card())
    assert desktop.find_popover()
    desktop.save_screenshot("typed")
    desktop.press("Escape")
    check_closing(desktop, lambda: desktop.click(icon), lambda: desktop.click(icon))
    assert run_doctor(sandbox, "tray")[0].endswith(": a click opens the popover")


@on_desktops(Waybar)
def test_icon_returns_after_bar_restart(sandbox, desktop):
    desktop.start_tray()
    wait_until(desktop.find_icon)
    sandbox.end(desktop.waybar)
    wait_until(lambda: not desktop.find_icon())
    desktop.start_bar()
    wait_until(desktop.find_icon)


@on_desktops(StockGnome)
def test_popover_and_jump_without_tray(sandbox, desktop):
    def toggle():
        assert sandbox.run("irrlicht", "popover").returncode == 0

    toggle()
    assert wait_until(desktop.find_popover)[2] > SCREEN_SIZE[0] - 25
    wait_until(desktop.shows_waiting_card)
    desktop.save_screenshot("open")
    check_closing(desktop, toggle, toggle)
    toggle()
    wait_until(lambda: not desktop.find_popover())
    assert [line[:4] for line in run_doctor(sandbox, "tray", "jump")] == ["warn", "warn"]

    name, _ = start_agent_in_terminal(desktop, "shop")
    banner = (SCREEN_SIZE[0] // 2 - 200, 40, SCREEN_SIZE[0] // 2 + 200, 90)
    while desktop.count_pixels(BANNER_COLOUR, banner) > 5000:  # dismiss earlier banners
        desktop.click((banner[2], banner[3]))
        time.sleep(1.5)
    assert "lets no program" in sandbox.run("irrlicht", "jump", name).stderr
    wait_until(lambda: desktop.count_pixels(BANNER_COLOUR, banner) > 5000)
    desktop.save_screenshot("banner")


def start_agent_in_terminal(desktop, project):
    sandbox = desktop.sandbox
    directory = sandbox.root / project
    directory.mkdir()
    (directory / "claude").symlink_to(shutil.which("cat"))
    terminal = desktop.launch(*desktop.terminal, "env", "-C", directory, directory / "claude")
    wait_until(
        lambda: any(session["project"] == project for session in sandbox.get_sessions().values())
    )
    return project, terminal.pid


@on_desktops(Swaybar)
def test_jump_raises_terminal(sandbox, desktop):
    terminals = [start_agent_in_terminal(desktop, project) for project in ("shop", "blog")]
    sandbox.run("swaymsg", "workspace", "2")
    for name, pid in terminals:
        assert sandbox.run("irrlicht", "jump", name).stderr == ""
        assert desktop.get_focused_pid() == pid
    assert run_doctor(sandbox, "jump") == ["ok: windows are raised through sway"]


@on_desktops(Plasma)
def test_kwin_script_raises_windows(sandbox, desktop):
    """The script is for Wayland, but runs on X11 here because KWin cannot be nested on Wayland."""
    for name in ("first", "second"):
        start_emulator(sandbox, name)

    def run_kwin_script(*arguments):
        result = sandbox.run(
            sys.executable, "-m", "irrlicht_daemon.system.terminals.kwin", *arguments
        )
        assert result.stderr == ""
        return result.stdout

    raised = set()
    for window in json.loads(run_kwin_script()):
        if (title := psutil.Process(window["pid"]).name()) in ("first", "second"):
            run_kwin_script(window["handle"])
            wait_until(lambda title=title: desktop.has_focus(title))
            raised.add(title)
    assert len(raised) == 2
