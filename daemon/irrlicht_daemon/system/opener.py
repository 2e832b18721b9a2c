"""Opens editors and terminals on the user's desktop."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from irrlicht_daemon.system import os_api, platform, programs
from irrlicht_daemon.system.programs import LaunchError

__all__ = ["NOTIFICATION_BACKEND", "SHELL_OPTIONS", "Desktop", "LaunchError"]

_SESSION_VARIABLES = (
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_CURRENT_DESKTOP",
    "XDG_RUNTIME_DIR",
)
NOTIFICATION_BACKEND = platform.desktop.NOTIFICATION_BACKEND
SHELL_OPTIONS = platform.desktop.SHELL_OPTIONS


@dataclass(frozen=True)
class Desktop:
    """The environment that connects a program to a graphical session."""

    env: dict[str, str]

    @classmethod
    def from_pid(cls, pid: int) -> Self:
        """Return the desktop of the process `pid`.

        The daemon may have started before any existed.
        """
        context = os_api.read_context(pid)
        return cls.from_env(context.env if context else {})

    @classmethod
    def from_env(cls, process_env: Mapping[str, str]) -> Self:
        """Return the daemon's environment with the session variables of `process_env`."""
        session_env = {
            name: process_env[name] for name in _SESSION_VARIABLES if name in process_env
        }
        return cls({**os.environ, **session_env})

    @property
    def has_display(self) -> bool:
        return platform.desktop.has_display(self.env)

    async def open_in_editor(self, path: str, editor: str, *, or_any_viewer: bool) -> None:
        """Open `path` with the command `editor`. Raise LaunchError if nothing can open it."""
        command = programs.split(editor)
        if shutil.which(command[0]):
            await programs.launch([*command, path], self.env)
        elif not await platform.desktop.open_without_command(path, editor, or_any_viewer, self.env):
            raise LaunchError(f"{command[0]} is not installed. Name your editor as ui.editor.")

    async def open_terminal(
        self, directory: str, terminal: str | None, argv: Sequence[str] = ()
    ) -> None:
        """Open `terminal` in `directory`, running `argv` or, if that is empty, a shell."""
        await platform.desktop.open_terminal(directory, terminal, argv, self.env)
