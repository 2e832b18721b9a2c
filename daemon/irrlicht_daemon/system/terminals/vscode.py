"""Focuses VS Code and its forks. Opening a directory that is already open raises its window."""

from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.terminals import window
from irrlicht_daemon.system.terminals.location import (
    FocusResult,
    JumpError,
    Terminal,
    TerminalLocation,
)


async def _focus_window(location: TerminalLocation) -> FocusResult:
    shell = os_api.read_context(location.pids[0])
    if location.tty and not (shell and shell.env):
        # macOS hides the environment of /bin/zsh. The agent's directory could open a new window.
        await window.raise_window(location)
        return FocusResult("window", "Brought the editor forward, but cannot pick its window.")
    directory = _find_workspace(location)
    if not directory or not directory.startswith("/"):
        raise JumpError("The editor did not name its folder.")
    bundle = location.env.get(window.BUNDLE_VARIABLE)
    if bundle:
        await location.run_program("open", "-b", bundle, directory)
    else:
        await location.run_program(location.owner.name, directory)
    return FocusResult("window", "Brought the editor forward. It lets no program pick a terminal.")


def _find_workspace(location: TerminalLocation) -> str | None:
    """Return the window's workspace directory, in which the editor starts its child processes."""
    if location.tty:
        return location.env.get("PWD")  # the shell's initial value, before any `cd`
    context = os_api.read_context(location.pids[-1])
    return context.cwd if context else None


async def _has_focus(_: TerminalLocation) -> None:
    """Return None: the terminal may be hidden even if the window has the focus."""


VS_CODE = Terminal(
    "code(-insiders|-oss)?|codium|cursor|(Code|Code - Insiders|VSCodium|Cursor) Helper.*",
    _focus_window,
    _has_focus,
)
