"""The generic terminal backend, which knows only windows or macOS applications."""

import sys

import msgspec

from irrlicht_daemon.system import os_api, user_presence
from irrlicht_daemon.system.terminals.compositors import detect_window_system
from irrlicht_daemon.system.terminals.location import (
    FocusResult,
    JumpError,
    Terminal,
    TerminalLocation,
    Window,
)

ON_MACOS = sys.platform == "darwin"
BUNDLE_VARIABLE = "__CFBundleIdentifier"
"""macOS sets it for an application that it launches."""


def is_on_a_desktop(location: TerminalLocation) -> bool:
    return any(map(location.env.get, ("DISPLAY", "WAYLAND_DISPLAY", BUNDLE_VARIABLE)))


async def list_windows(location: TerminalLocation) -> list[Window]:
    """Return all windows on the desktop of `location`."""
    backend = detect_window_system(location.env)
    if ON_MACOS or not backend:
        return []
    try:
        return await backend.list_windows(location)
    except msgspec.DecodeError as error:
        raise JumpError(f"{backend.name} did not list its windows.") from error


async def raise_window(location: TerminalLocation) -> bool:
    """Raise the terminal's window, and return whether it is known to be the right one."""
    bundle = location.env.get(BUNDLE_VARIABLE)
    if ON_MACOS and bundle:
        await location.run_program("open", "-b", bundle)
        return False
    candidates = await _list_candidate_windows(location)
    backend = detect_window_system(location.env)
    if candidates and backend:
        await backend.activate(location, candidates[0].handle)
        return len(candidates) == 1
    if location.env.get("WAYLAND_DISPLAY"):
        raise JumpError("This desktop lets no program bring a terminal's window forward.")
    raise JumpError("It has no window on this desktop.")


async def has_focus(location: TerminalLocation) -> bool | None:
    """Return whether a window that may contain `location` has the focus, or None if unknown."""
    if ON_MACOS:
        focused_pid = await user_presence.get_focused_pid(location.desktop)
        if not focused_pid or not is_on_a_desktop(location):
            return None
        return user_presence.is_window_owner(
            focused_pid, location.owner.key.pid, location.owner.name
        )
    candidates = await _list_candidate_windows(location)
    return any(window.active for window in candidates) if candidates else None


async def _focus_window(location: TerminalLocation) -> FocusResult:
    await raise_window(location)
    if _is_only_terminal(location):
        return FocusResult("pane", f"Brought {location.owner.name} forward.")
    return FocusResult("window", f"Brought {location.owner.name} forward, but cannot pick the tab.")


async def _has_pane_focus(location: TerminalLocation) -> bool | None:
    focused = await has_focus(location)
    return None if focused and not _is_only_terminal(location) else focused


def _is_only_terminal(location: TerminalLocation) -> bool:
    """Return whether the application runs only this terminal, with no other tab or window."""
    processes = filter(None, map(os_api.read_stat, os_api.list_pids()))
    children = (process.key.pid for process in processes if process.ppid == location.owner.key.pid)
    # An application that was started from a shell inherits its terminal, as do its helpers.
    inherited = os_api.get_terminal(location.owner.key.pid)
    return set(map(os_api.get_terminal, children)) - {None, inherited} == {location.tty}


async def _list_candidate_windows(location: TerminalLocation) -> list[Window]:
    owned_windows = [
        window for window in await list_windows(location) if window.pid == location.owner.key.pid
    ]
    return [
        window for window in owned_windows if window.handle == location.env.get("WINDOWID")
    ] or owned_windows


GENERIC = Terminal(".*", _focus_window, _has_pane_focus)
