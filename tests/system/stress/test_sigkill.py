"""SIGKILL at seeded random times. The sleeps choose those times, and wait for no condition."""

import random
import sys
import time

import psutil
import pytest

from irrlicht_tray.drawing import GLYPH_COLOURS
from irrlicht_tray.view import Glyph
from support.claude import (
    ClaudeSession,
    make_answer,
    make_expected_usage,
    make_prompt,
    make_tool_result,
    make_tool_use,
)
from support.desktop import ICON_POSITION, Desktop, needs_desktop
from support.hooks import fire_hook
from support.sandbox import has_ended, wait_until

pytestmark = pytest.mark.slow


def test_daemon_counts_each_request_once(sandbox):
    rng, session, reply_count = random.Random(1), ClaudeSession(sandbox).write(make_prompt()), 0
    for round_number in range(6):
        if round_number % 3:
            sandbox.start_daemon()
        else:  # kill it during startup
            sandbox.daemon_process = sandbox.spawn([sys.executable, "-m", "irrlicht_daemon"])
        for _ in range(rng.randrange(60)):
            session.write(make_tool_use(), make_tool_result())
            reply_count += 1
            time.sleep(0.01)
        fire_hook(sandbox, "PostToolUse", session.id)
        sandbox.kill_daemon()

    sandbox.start_daemon()
    session.write(make_answer()).expect(
        state="finished", pid=session.process.pid, usage=make_expected_usage(reply_count + 1)
    )
    assert sandbox.get_sessions().keys() == {session.id}
    assert sandbox.call("usage.report")["total"]["usage"] == make_expected_usage(reply_count + 1)
    assert sandbox.call("incidents.list")["incidents"] == []
    assert not list(sandbox.paths.state.rglob("*.damaged-*"))


@needs_desktop
def test_tray_and_popover_leave_no_orphans(daemon, session):
    rng, desktop = random.Random(1), Desktop(daemon)
    desktop.start_panel()

    def is_icon_working():
        return desktop.has_icon_colour(GLYPH_COLOURS[Glyph.WORKING])

    def open_popover_and_sleep(tray):
        time.sleep(0.4)  # any sooner, and the two clicks would count as one
        desktop.click(ICON_POSITION)
        [popover] = wait_until(psutil.Process(tray.pid).children)
        time.sleep(rng.uniform(0, 1))
        return [popover, *popover.children(recursive=True)]

    for _ in range(2):
        tray = desktop.start_tray()
        wait_until(is_icon_working)
        popover_processes = open_popover_and_sleep(tray)
        popover_processes[0].kill()
        wait_until(lambda tray=tray: not psutil.Process(tray.pid).children())
        popover_processes += open_popover_and_sleep(tray)
        tray.kill()
        wait_until(
            lambda popover_processes=popover_processes: (
                all(map(has_ended, popover_processes)) and not is_icon_working()
            )
        )

    desktop.start_tray()
    wait_until(is_icon_working)
    desktop.click(ICON_POSITION)
    wait_until(desktop.window)
    wait_until(lambda: daemon.call("daemon.status")["clients"] == 3)  # with the one that asks
