"""Focuses a process's terminal, through any nested multiplexers.

The nearest ancestor that is a terminal is used. Environment variables alone would mislead: an
editor that was started from kitty inside tmux passes the variables of both to its own terminals.
"""

import math
import re
import time
from contextlib import suppress

import msgspec

from irrlicht_daemon.system import os_api, user_presence
from irrlicht_daemon.system.terminals import apple, kitty, tmux, vscode, wezterm, window
from irrlicht_daemon.system.terminals.location import (
    FocusResult,
    JumpError,
    Terminal,
    TerminalLocation,
    iter_ancestors,
)

TERMINALS = (kitty.KITTY, wezterm.WEZTERM, apple.ITERM, apple.TERMINAL, vscode.VS_CODE)
MAX_NESTING = 3
RECENT_INPUT_S = 10
"""Linux updates a terminal's access time at a resolution of 8 s."""


async def focus_process(pid: int, nesting: int = 0) -> FocusResult:
    """Focus the pane and window of `pid`. `nesting` counts the multiplexers traversed so far."""
    location, terminal = await _locate(pid)
    if location is None or nesting > MAX_NESTING:
        return FocusResult("nothing", "It runs in no terminal.")
    if terminal:
        return await _focus_terminal(location, terminal)
    try:
        client = await tmux.select(location)
    except JumpError as error:
        return FocusResult("nothing", str(error))
    outer = await focus_process(client, nesting + 1)
    if outer.reached == "pane" or await _needs_no_window(client):
        return FocusResult("pane", "Went to its tmux pane.")
    return FocusResult(outer.reached, f"Its tmux pane is selected. {outer.message}")


async def select_pane(pid: int) -> tuple[list[str], int | None]:
    """Select the tmux pane of `pid` without raising a window.

    Return the command that attaches to the pane (empty outside tmux), and the pid of the process
    whose terminal displays it, if any.
    """
    location, terminal = await _locate(pid)
    if location is None or terminal:
        return [], pid
    attach_command = [
        str(location.executable or "tmux"),
        *await tmux.build_attach_arguments(location),
    ]
    with suppress(JumpError):
        return attach_command, await tmux.select(location)
    return attach_command, None


async def get_last_viewed_time(pid: int, nesting: int = 0) -> float:
    """Return when the user last viewed the pane of `pid`.

    That is infinity if it has the focus, 0 if it does not, and the last input time if that is
    unknown.
    """
    location, terminal = await _locate(pid)
    if location is None or nesting > MAX_NESTING:
        return 0
    with suppress(JumpError, msgspec.DecodeError):
        if not terminal:
            clients = await tmux.list_viewer_pids(location)
            return max([await get_last_viewed_time(pid, nesting + 1) for pid in clients], default=0)
        has_focus = await terminal.is_focused(location)
        if has_focus is not None:
            return math.inf if has_focus else 0
    return user_presence.get_last_input_time([pid])


async def is_focused(pid: int, nesting: int = 0) -> bool | None:
    """Return whether the pane of `pid` has the focus, or None if that is unknown.

    A tmux client's current pane counts as focused unless its window is known not to be.
    """
    location, terminal = await _locate(pid)
    if location is None or nesting > MAX_NESTING:
        return None
    with suppress(JumpError, msgspec.DecodeError):
        if terminal:
            return await terminal.is_focused(location)
        outer = [
            await is_focused(client, nesting + 1)
            for client in await tmux.list_viewer_pids(location)
        ]
        return any(has_focus is not False for has_focus in outer)
    return None


async def _locate(pid: int) -> tuple[TerminalLocation | None, Terminal | None]:
    """Return the location and terminal of `pid`. A location without a terminal is a tmux pane."""
    ancestry = list(iter_ancestors(pid))
    if not ancestry:
        return None, None
    nearest = TerminalLocation.from_descendants(*ancestry[0])
    window_pids: set[int] | None = None
    for ancestor, descendant_pids in ancestry:
        if re.fullmatch(tmux.PROCESS_NAMES, ancestor.name):
            return TerminalLocation.from_descendants(ancestor, descendant_pids), None
        for terminal in TERMINALS:
            if re.fullmatch(terminal.process_names, ancestor.name):
                return TerminalLocation.from_descendants(ancestor, descendant_pids), terminal
        if nearest.tty and os_api.get_terminal(ancestor.key.pid) == nearest.tty:
            continue  # a shell, or a wrapper
        if window_pids is None:
            window_pids = set()
            with suppress(JumpError):  # in tmux, DISPLAY may be that of an earlier login
                window_pids = {
                    desktop_window.pid for desktop_window in await window.list_windows(nearest)
                }
        if ancestor.key.pid in window_pids:
            return TerminalLocation.from_descendants(ancestor, descendant_pids), window.GENERIC
    # On macOS, the application is the ancestor that launchd started.
    ancestor, descendant_pids = ancestry[-2:][0]
    return TerminalLocation(ancestor, descendant_pids, nearest.env, nearest.tty), window.GENERIC


async def _focus_terminal(location: TerminalLocation, terminal: Terminal) -> FocusResult:
    try:
        return await terminal.focus(location)
    except JumpError as error:
        if terminal is window.GENERIC:
            return FocusResult("nothing", str(error))
        fallback = await _focus_terminal(location, window.GENERIC)
        if fallback.reached == "pane":
            return fallback
        return FocusResult(fallback.reached, f"{fallback.message} {error}")


async def _needs_no_window(client: int) -> bool:
    """Return whether `client` has no window (ssh, a console) or just received a key binding."""
    location, terminal = await _locate(client)
    if location and terminal and not window.is_on_a_desktop(location):
        return True
    return time.time() - user_presence.get_last_input_time([client]) < RECENT_INPUT_S
