"""Opens terminals and viewers and finds the frontmost application, through Launch Services."""

import math
import os
import shlex
import tempfile
from collections.abc import Mapping, Sequence

from irrlicht_daemon.system import programs

NOTIFICATION_BACKEND = "macos"
SHELL_OPTIONS = ("-l", "-i")
"""The options with which a terminal starts the user's shell."""


def has_display(env: Mapping[str, str]) -> bool:
    return True


async def open_terminal(
    directory: str, terminal: str | None, argv: Sequence[str], env: Mapping[str, str]
) -> None:
    """Open the application named `terminal`, running `argv` or a shell in `directory`."""
    await _open("-a", terminal or "Terminal", _write_command_file(argv) if argv else directory)


async def open_without_command(
    path: str, editor: str, or_any_viewer: bool, env: Mapping[str, str]
) -> bool:
    """Open `path` although `editor` is not on the PATH, and return whether that was possible."""
    if or_any_viewer:
        await _open("-t", path)
    elif editor == "code":  # its command is an optional extra
        await _open("-b", "com.microsoft.VSCode", path)
    return or_any_viewer or editor == "code"


async def get_focused_pid(env: Mapping[str, str], timeout_s: float) -> str | None:
    """Return the pid of the frontmost application as text, or None if it is unknown."""
    application = await programs.search(
        r"(ASN:\S+)", ["/usr/bin/lsappinfo", "front"], timeout_s, env
    )
    return application and await programs.search(
        r"=\s*(\d+)", ["/usr/bin/lsappinfo", "info", "-only", "pid", application], timeout_s, env
    )


async def get_idle_seconds(env: Mapping[str, str], timeout_s: float) -> float | None:
    """Return the seconds since the last input: infinity if locked, None if unknown."""
    console_command = ["/usr/sbin/ioreg", "-n", "Root", "-d", "1"]
    if await programs.search(r'("CGSSessionScreenIsLocked" ?= ?Yes)', console_command, timeout_s):
        return math.inf
    hid_command = ["/usr/sbin/ioreg", "-r", "-c", "IOHIDSystem", "-d", "1"]
    idle_ns = await programs.search(r'"HIDIdleTime" = (\d+)', hid_command, timeout_s)
    return int(idle_ns) / 1e9 if idle_ns else None


async def _open(*arguments: str) -> None:
    try:
        await programs.check_output(["/usr/bin/open", *arguments], programs.LAUNCH_TIMEOUT_S)
    except programs.ProgramError as error:
        raise programs.LaunchError(f"{error}.") from error


def _write_command_file(argv: Sequence[str]) -> str:
    """Write a self-deleting `.command` file that runs `argv`, and return its path."""
    descriptor, path = tempfile.mkstemp(prefix="irrlicht-resume-", suffix=".command")
    with os.fdopen(descriptor, "w") as script:
        os.fchmod(descriptor, 0o700)
        script.write(f'#!/bin/sh\nrm -- "$0"\nexec {shlex.join(argv)}\n')
    return path
