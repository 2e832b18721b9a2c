"""End-to-end tests of the tray on a virtual X11 desktop."""

import subprocess
import sys
import time

import psutil
import pytest

from irrlicht_tray.drawing import GLYPH_COLOURS, STATUS_COLOURS
from irrlicht_tray.popover.bridge import TOGGLE_DEBOUNCE_S
from irrlicht_tray.view import Glyph, StatusColour
from support import claude
from support.desktop import (
    BACKGROUND_POSITION,
    ICON_POSITION,
    PANEL_HEIGHT,
    SCREEN_SIZE,
    Desktop,
    needs_desktop,
)
from support.sandbox import has_ended, wait_until

pytestmark = needs_desktop

TRAY_COMMAND = (sys.executable, "-m", "irrlicht_tray")
TOOLTIP_DELAY_S = 0.5
DOUBLE_CLICK_S = 0.5
KEY_INTERVAL_S = 1.5
"""Longer than the 600 ms for which the page must have shown a session before a key acts on it."""
POPOVER_HEADER = (SCREEN_SIZE[0] - 380, PANEL_HEIGHT + 20, SCREEN_SIZE[0] - 20, PANEL_HEIGHT + 50)


@pytest.fixture
def desktop(sandbox):
    desktop = Desktop(sandbox)
    desktop.start_panel()
    return desktop


def start_tray(desktop, **options):
    tray = desktop.start_tray(**options)
    wait_until(lambda: has_icon(desktop))
    return tray


def has_icon(desktop):
    return any(map(desktop.has_icon_colour, STATUS_COLOURS.values()))


def open_popover(desktop):
    # An earlier click would be debounced as the one that hid the popover.
    time.sleep(TOGGLE_DEBOUNCE_S)
    desktop.click(ICON_POSITION)
    wait_until(lambda: desktop.window() and desktop.has_focus())


def select_menu_item(desktop, item_number):
    desktop.click(ICON_POSITION, button=3)
    wait_until(
        lambda: desktop.screenshot().getpixel((ICON_POSITION[0], PANEL_HEIGHT + 10)) != (0, 0, 0)
    )
    desktop.press(*["Down"] * item_number, "Return")


def get_popover_process(tray):
    (child,) = psutil.Process(tray.pid).children()
    return child


def test_icon_tracks_sessions_settings_and_restarts(sandbox, desktop):
    start_tray(desktop)
    assert desktop.has_icon_colour(STATUS_COLOURS[StatusColour.GREY])

    sandbox.start_daemon()
    session = claude.ClaudeSession(sandbox).write(claude.make_prompt())
    wait_until(lambda: desktop.has_icon_colour(GLYPH_COLOURS[Glyph.WORKING]))

    sandbox.kill_daemon()
    wait_until(lambda: desktop.has_icon_colour(STATUS_COLOURS[StatusColour.GREY]))
    session.write(claude.make_answer("Shall I push?"))
    sandbox.start_daemon()
    wait_until(lambda: desktop.has_icon_colour(GLYPH_COLOURS[Glyph.WAITING]))

    sandbox.configure("[ui]\nshow_menu_bar_icon = false")
    wait_until(lambda: not has_icon(desktop))
    sandbox.configure("")
    wait_until(lambda: desktop.has_icon_colour(GLYPH_COLOURS[Glyph.WAITING]))


def test_popover_opens_at_icon_and_hides(daemon, desktop):
    tray = start_tray(desktop)
    assert not psutil.Process(tray.pid).children()

    open_popover(desktop)
    x, y, width, height = desktop.frame()
    assert (width, height) == (400, 640)
    assert SCREEN_SIZE[0] - 20 < x + width <= SCREEN_SIZE[0]
    assert PANEL_HEIGHT <= y < PANEL_HEIGHT + 20
    popover = get_popover_process(tray)
    assert not any(
        process.net_connections("inet") for process in [popover, *popover.children(True)]
    )

    daemon.configure("[ui]\ndropdown_width = 460\ndropdown_height = 420")
    wait_until(lambda: desktop.frame() == (x - 60, y, 460, 420))

    for dismiss in (
        lambda: desktop.press("Escape"),
        lambda: desktop.click(BACKGROUND_POSITION),
        lambda: desktop.click(ICON_POSITION),
    ):
        dismiss()
        wait_until(lambda: not desktop.window())
        open_popover(desktop)
        assert desktop.frame() == (x - 60, y, 460, 420)
    assert get_popover_process(tray) == popover


def test_queue_keys_work_after_cold_open(daemon, desktop):
    def get_dismissed_ids():
        return [
            view["session_id"]
            for view in daemon.call("sessions.list")["sessions"]
            if view["dismissed"]
        ]

    def press_until_dismissed():
        time.sleep(KEY_INTERVAL_S)
        if not get_dismissed_ids():
            desktop.press("Delete")
        return get_dismissed_ids()

    sessions = []
    for project in ("first", "second"):
        session = claude.ClaudeSession(daemon, project)
        session.write(claude.make_prompt(), claude.make_answer("Shall I push?")).expect(
            need="question"
        )
        sessions.append(session)
    head = sessions[0]
    start_tray(desktop)
    open_popover(desktop)
    assert wait_until(press_until_dismissed) == [head.id]
    time.sleep(KEY_INTERVAL_S)
    desktop.press("ctrl+z")
    head.expect(dismissed=False, need="question")

    # The X server repeats a held key, while the focus advances to the second session.
    time.sleep(KEY_INTERVAL_S)
    desktop.run_xdotool("keydown", "Delete", "sleep", 2 * KEY_INTERVAL_S, "keyup", "Delete")
    assert get_dismissed_ids() == [head.id]


@pytest.mark.slow
def test_stalled_page_does_not_hide_reopened_popover(desktop):
    tray = start_tray(desktop)
    open_popover(desktop)
    (page,) = (
        process
        for process in get_popover_process(tray).children(True)
        if process.name() == "WebKitWebProcess"
    )
    wait_until(lambda: len(desktop.screenshot(POPOVER_HEADER).getcolors(2**16)) > 2)

    page.suspend()
    desktop.click(ICON_POSITION)
    wait_until(lambda: not desktop.window())
    time.sleep(DOUBLE_CLICK_S)
    desktop.click(ICON_POSITION)
    time.sleep(TOGGLE_DEBOUNCE_S)
    page.resume()

    # Give the page time to process the loss of focus.
    time.sleep(1)
    wait_until(lambda: desktop.window() and desktop.has_focus())
    desktop.press("Escape")
    wait_until(lambda: not desktop.window())


@pytest.mark.slow
def test_tooltip_hidden_while_popover_is_open(desktop):
    def has_tooltip():
        return desktop.window("irrlicht-tray") != icon

    start_tray(desktop)
    # The icon's own window has the same name as its tooltip.
    icon = desktop.window("irrlicht-tray")
    desktop.run_xdotool("mousemove", *ICON_POSITION)
    wait_until(has_tooltip)
    open_popover(desktop)
    desktop.run_xdotool("mousemove_relative", 1, 1)
    time.sleep(TOOLTIP_DELAY_S * 2)
    assert not has_tooltip()

    desktop.press("Escape")
    wait_until(lambda: not desktop.window())
    desktop.run_xdotool("mousemove", *BACKGROUND_POSITION, "mousemove", *ICON_POSITION)
    wait_until(has_tooltip)


@pytest.mark.slow
def test_popover_restarts_and_exits_with_tray(desktop):
    tray = start_tray(desktop)
    open_popover(desktop)
    first = get_popover_process(tray)
    first.kill()
    wait_until(lambda: not first.is_running())

    open_popover(desktop)
    descendants = psutil.Process(tray.pid).children(recursive=True)
    tray.kill()
    wait_until(lambda: all(map(has_ended, descendants)))


def test_menu_starts_daemon_and_quits(sandbox, desktop):
    tray = start_tray(desktop, stderr=subprocess.PIPE, text=True)
    second = sandbox.run(*TRAY_COMMAND)
    assert second.returncode == 1
    assert "already running" in second.stderr

    try:
        select_menu_item(desktop, 2)
        wait_until(sandbox.probe_daemon)
        wait_until(lambda: not desktop.has_icon_colour(STATUS_COLOURS[StatusColour.GREY]))
    finally:
        sandbox.run(sys.executable, "-m", "irrlicht_cli", "daemon", "stop")

    select_menu_item(desktop, 3)
    assert tray.wait(20) == 0
    stderr = tray.stderr.read()
    assert "irrlicht tray: ready\n" in stderr
    assert "Traceback" not in stderr


NAVIGATING_PAGE = """<body><script>
window.irrlicht = { receive() {} };
let seq = 0;
const send = (method) => { pywebview.state.up = { seq: ++seq, message: { method } }; };
addEventListener("pywebviewready", () => send("host.ready"));
addEventListener("keydown", () => {
  location = "elsewhere.html";
  setTimeout(() => send("host.quit"), 1000);
});
</script>"""


def test_page_cannot_navigate_but_can_quit(sandbox, desktop):
    (sandbox.root / "index.html").write_text(NAVIGATING_PAGE)
    (sandbox.root / "elsewhere.html").write_text("A page that never quits.")
    (sandbox.root / "irrlicht_ui.py").write_text(
        "from pathlib import Path\nINDEX = Path(__file__).with_name('index.html')"
    )
    tray = start_tray(desktop, env=sandbox.env | {"PYTHONPATH": str(sandbox.root)})
    open_popover(desktop)
    desktop.press("a")
    assert tray.wait(20) == 0


def get_startup_error(sandbox, **env):
    result = sandbox.run(*TRAY_COMMAND, env=sandbox.env | env)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


@pytest.mark.parametrize("env", [{}, {"DISPLAY": "/no/such/display"}])
def test_no_display_suggests_terminal(sandbox, env):
    assert "irrlicht ls" in get_startup_error(sandbox, **env)


def test_no_tray_host_suggests_package(sandbox):
    Desktop(sandbox)
    assert "apt install trayer" in get_startup_error(sandbox)


def test_missing_pygobject_suggests_extra(sandbox):
    (sandbox.root / "gi.py").write_text("raise ImportError")
    message = get_startup_error(sandbox, DISPLAY="/no/such/display", PYTHONPATH=str(sandbox.root))
    assert "Run: irrlicht extras add gtk" in message


def test_popover_command_works_without_tray_host(daemon):
    desktop = Desktop(daemon)
    try:
        for is_shown in (True, False, True):
            assert daemon.run("irrlicht", "popover").returncode == 0
            wait_until(lambda is_shown=is_shown: bool(desktop.window()) == is_shown)
            time.sleep(TOGGLE_DEBOUNCE_S)
        x, _, width, _ = desktop.frame()
        assert x + width > SCREEN_SIZE[0] - 20
    finally:
        tray = psutil.Process(int((daemon.paths.state / "popover.lock").read_text()))
        tray.children()[0].kill()
    wait_until(lambda: has_ended(tray))


def test_idle_time_comes_from_x_server(sandbox):
    desktop = Desktop(sandbox)

    def read_idle_s():
        return float(
            sandbox.run(sys.executable, "-m", "irrlicht_daemon.system.linux.idle_time").stdout
        )

    wait_until(lambda: read_idle_s() > 1)
    started_at = time.monotonic()
    desktop.press("a")
    assert read_idle_s() < time.monotonic() - started_at
