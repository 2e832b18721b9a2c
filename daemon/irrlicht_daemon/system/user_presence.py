"""Detects whether the user is active at a process's terminal or window, or at the machine."""

import math
import os
import re
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from irrlicht_daemon.system import os_api, platform
from irrlicht_daemon.system.opener import Desktop

TIMEOUT_S = 2
TYPING_S = 10
"""Linux updates a terminal's access time at a resolution of 8 s."""
ITERM_NAME = "iTerm2"
ITERM_SERVER_PATTERN = "iTermServer.*"
"""The parent of iTerm2's shells. It owns no window, and outlives the application."""
WEZTERM_SERVER_PATTERN = "wezterm-mux-ser.*"
"""Linux truncates a process name to 15 bytes."""
MULTIPLEXER_PATTERN = f"tmux(: server)?|screen|zellij|abduco|dtach|{WEZTERM_SERVER_PATTERN}"


def get_last_input_time(pids: Sequence[int]) -> float:
    """Return the time of the last input on any terminal of `pids`, or 0 if they have none."""
    times = [0.0]
    for pid in pids:
        with suppress(OSError):
            terminal = os_api.get_terminal(pid)
            if terminal:
                times.append(os.stat(terminal).st_atime)  # noqa: PTH116
    return max(times)


async def get_focused_pid(desktop: Desktop) -> int | None:
    """Return the pid that owns the focused window: 0 if there is none, None if it is unknown."""
    pid = await platform.desktop.get_focused_pid(desktop.env, TIMEOUT_S)
    return int(pid) if pid else None


def is_window_owner(window_pid: int, ancestor_pid: int, ancestor_name: str) -> bool | None:
    """Return whether the application `window_pid` displays what runs under the ancestor.

    Return None if that is unknown: any application can hold a client of a multiplexer.
    """
    if window_pid == ancestor_pid:
        return True
    if re.fullmatch(ITERM_SERVER_PATTERN, ancestor_name):
        application = os_api.read_stat(window_pid)
        return application.name == ITERM_NAME if application else None
    return None if re.fullmatch(MULTIPLEXER_PATTERN, ancestor_name, re.IGNORECASE) else False


def get_last_terminal_input_time() -> float:
    """Return the time of the last input on any of the user's terminals."""
    times = [0.0]
    directory, prefix = ("/dev", "ttys") if sys.platform == "darwin" else ("/dev/pts", "")
    with suppress(OSError), os.scandir(directory) as devices:
        for device in devices:
            if device.name.removeprefix(prefix).isdigit():
                with suppress(OSError):
                    status = device.stat()
                    if status.st_uid == os.getuid():
                        times.append(status.st_atime)
    return max(times)


def is_typing() -> bool:
    """Return whether any of the user's terminals received input recently."""
    return 0 <= time.time() - get_last_terminal_input_time() < TYPING_S


async def get_idle_seconds(desktop: Desktop) -> float:
    """Return the seconds since the last input, or infinity if the screen is locked or absent."""
    if not desktop.has_display:
        return math.inf
    reported_s = await platform.desktop.get_idle_seconds(desktop.env, 2 * TIMEOUT_S)
    return time.time() - get_last_terminal_input_time() if reported_s is None else reported_s
