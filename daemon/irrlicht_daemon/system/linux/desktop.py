"""Opens terminals and viewers and finds the focused window, under X11 and Wayland."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from irrlicht_daemon.system import programs
from irrlicht_daemon.system.programs import LaunchError

NOTIFICATION_BACKEND = "freedesktop"
SHELL_OPTIONS = ("-i",)
"""The options with which a terminal starts the user's shell."""
_TERMINALS = {
    "xdg-terminal-exec": "",
    "x-terminal-emulator": "-e",
    "gnome-terminal": "--",
    "ptyxis": "--",
    "konsole": "-e",
    "xfce4-terminal": "-x",
    "ghostty": "-e",
    "kitty": "",
    "wezterm": "start --",
    "alacritty": "-e",
    "foot": "",
    "xterm": "-e",
}
"""In order of preference, each with the options that precede a command."""


def has_display(env: Mapping[str, str]) -> bool:
    return "DISPLAY" in env or "WAYLAND_DISPLAY" in env


async def open_terminal(
    directory: str, terminal: str | None, argv: Sequence[str], env: Mapping[str, str]
) -> None:
    """Run the command `terminal`, or the first known terminal, with `argv` in `directory`."""
    if argv and not has_display(env):
        raise LaunchError("There is no display for a terminal. Use tmux.")
    commands = [programs.split(terminal)] if terminal else [[name] for name in _TERMINALS]
    command = next((candidate for candidate in commands if shutil.which(candidate[0])), None)
    if not command:
        raise LaunchError("No terminal was found. Name yours as ui.terminal.")
    exec_options = _TERMINALS.get(Path(command[0]).name, "-e").split() if argv else []
    missing_options = [option for option in exec_options if option not in command]
    await programs.launch([*command, *missing_options, *argv], env, directory)


async def open_without_command(
    path: str, editor: str, or_any_viewer: bool, env: Mapping[str, str]
) -> bool:
    """Open `path` although `editor` is not on the PATH, and return whether that was possible."""
    has_viewer = or_any_viewer and bool(shutil.which("xdg-open"))
    if has_viewer:
        await programs.launch(["xdg-open", path], env)
    return has_viewer


async def get_focused_pid(env: Mapping[str, str], timeout_s: float) -> str | None:
    """Return the pid of the focused window as text: "0" if there is none, None if it is unknown."""
    if env.get("WAYLAND_DISPLAY"):
        return None
    if not env.get("DISPLAY"):
        return "0"
    active_window_command = ["xprop", "-root", "_NET_ACTIVE_WINDOW"]
    window = await programs.search(r"# (0x\w+)", active_window_command, timeout_s, env)
    if window == "0x0":
        return "0"
    return window and await programs.search(
        r"= (\d+)", ["xprop", "-id", window, "_NET_WM_PID"], timeout_s, env
    )


async def get_idle_seconds(env: Mapping[str, str], timeout_s: float) -> float | None:
    """Return the seconds since the last input: infinity if locked, None if unknown."""
    probe = [sys.executable, "-P", "-m", "irrlicht_daemon.system.linux.idle_time"]
    output = await programs.search(r"([\d.]+|inf)", probe, timeout_s, env)
    return float(output) if output else None
