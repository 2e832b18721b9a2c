"""The real tray and popover on a virtual display: from a hook to changed pixels, and memory."""

import subprocess
import time
from contextlib import closing
from functools import partial
from statistics import median

import psutil
from Xlib import X
from Xlib.display import Display
from Xlib.ext.xtest import fake_input

from benchmarks.daemon_load import start_populated_daemon
from benchmarks.measurements import (
    SETTLE_S,
    Measurement,
    check_limit,
    get_p95,
    measure_cpu_pct,
    read_pss_mb,
)
from irrlicht_tray.drawing import GLYPH_COLOURS
from irrlicht_tray.view import Glyph
from support.desktop import ICON_POSITION, PANEL_HEIGHT, SCREEN_SIZE, Desktop
from support.hooks import fire_hook
from support.sandbox import wait_until

CARD_AMBER = "#e58600"
ICON_BOX = (SCREEN_SIZE[0] - PANEL_HEIGHT, 0, PANEL_HEIGHT, PANEL_HEIGHT)
HEADER_BOX, PAGE_GREY = (SCREEN_SIZE[0] - 200, PANEL_HEIGHT + 20, 8, 8), "#f2f2f4"
HOVER_S = 0.1
HOOK_COUNT = 40
CLICK_COUNT = 20
COLD_CLICK_COUNT = 5


def measure_ui():
    with start_populated_daemon(12) as (sandbox, (session, *_)):
        desktop = Desktop(sandbox)
        desktop.start_panel()
        tray = desktop.start_tray(stderr=subprocess.DEVNULL)
        wait_until(lambda: desktop.has_icon_colour(GLYPH_COLOURS[Glyph.FINISHED]))
        time.sleep(SETTLE_S)
        baseline_mb = read_pss_mb(sandbox.daemon_process.pid, tray.pid)
        yield check_limit("Daemon plus tray PSS, popover gone", baseline_mb, 100, " MB")

        desktop.run_xdotool("mousemove", *ICON_POSITION)
        time.sleep(HOVER_S)
        yield check_limit(
            "First click ever to a painted popover", _measure_open_s(sandbox), 0.7, " s", 2
        )
        time.sleep(SETTLE_S)
        popover_mb = read_pss_mb(sandbox.daemon_process.pid, tray.pid) - baseline_mb
        yield Measurement("What the open popover adds to that PSS", f"{popover_mb:.0f} MB")

        x, y, _, _ = desktop.frame()
        first_card = (x, y + 100, 40, 150)
        with closing(Display(sandbox.env["DISPLAY"])) as display:
            icon = partial(_has_colour, display, ICON_BOX, GLYPH_COLOURS[Glyph.WAITING])
            card = partial(_has_colour, display, first_card, CARD_AMBER)
            latencies_ms = [_measure_paint_ms(session, icon, card) for _ in range(HOOK_COUNT)]
            yield check_limit(
                "Hook's start to painted card and icon, p95", get_p95(latencies_ms), 250, " ms"
            )
            latencies_ms = [
                _measure_reopen_ms(session, desktop, display, card) for _ in range(CLICK_COUNT)
            ]
        yield check_limit(
            "Click to a warm popover's changed card, p95", get_p95(latencies_ms), 60, " ms"
        )

        desktop.press("Escape")
        time.sleep(SETTLE_S)
        [popover] = psutil.Process(tray.pid).children()
        yield Measurement("CPU of a hidden popover", f"{measure_cpu_pct(popover.pid):.2f}%")

        latencies_ms = []
        for _ in range(COLD_CLICK_COUNT):
            [popover] = psutil.Process(tray.pid).children()
            popover.kill()  # as if it had been hidden for long
            time.sleep(2)
            latencies_ms.append(_measure_open_s(sandbox))
        yield check_limit(
            "First click after the popover has ended", median(latencies_ms), 0.7, " s", 2
        )


def _measure_open_s(sandbox):
    with closing(Display(sandbox.env["DISPLAY"])) as display:
        started_at = time.perf_counter()
        for event in (X.ButtonPress, X.ButtonRelease):
            fake_input(display, event, 1)
        return (
            _measure_ms_until_visible(
                started_at, partial(_has_colour, display, HEADER_BOX, PAGE_GREY)
            )
            / 1000
        )


def _measure_paint_ms(session, *pixel_checks):
    _set_working(session, *pixel_checks)
    started_at = time.perf_counter()
    _request_permission(session)
    return _measure_ms_until_visible(started_at, *pixel_checks)


def _measure_reopen_ms(session, desktop, display, card):
    """Time a click until the popover shows a change that happened while it was hidden."""
    _set_working(session, card)
    desktop.press("Escape")
    wait_until(lambda: not desktop.window())
    _request_permission(session)
    time.sleep(1)
    started_at = time.perf_counter()
    for event in (X.ButtonPress, X.ButtonRelease):
        fake_input(display, event, 1)
    return _measure_ms_until_visible(started_at, card)


def _set_working(session, *pixel_checks):
    fire_hook(session.sandbox, "UserPromptSubmit", session.id, env=_build_hook_env(session))
    wait_until(lambda: not any(is_visible() for is_visible in pixel_checks))
    time.sleep(0.5)


def _request_permission(session):
    fire_hook(
        session.sandbox,
        "PermissionRequest",
        session.id,
        env=_build_hook_env(session),
        tool_name="Bash",
    )


def _build_hook_env(session):
    return {"CLAUDE_PID": str(session.process.pid)}


def _measure_ms_until_visible(started_at, *pixel_checks):
    wait_until(lambda: all(is_visible() for is_visible in pixel_checks), interval_s=0.004)
    return 1000 * (time.perf_counter() - started_at)


def _has_colour(display, box, colour):
    pixels = display.screen().root.get_image(*box, X.ZPixmap, 0xFFFFFF).data
    return bytes.fromhex(colour[1:])[::-1] in pixels
