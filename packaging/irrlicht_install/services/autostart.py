"""An XDG autostart entry. The desktop does not restart a crashed program, so `keeper` does."""

import os
import re
import subprocess
import sys
from pathlib import Path

from irrlicht_install import keeper, processes
from irrlicht_install.errors import InstallError
from irrlicht_install.services.base import Service, get_config_home

KEEPER_STOP_TIMEOUT_S = 5

_ENTRY = """\
# {mark}
[Desktop Entry]
Type=Application
Name={title}
Exec={command}
Terminal=false
"""


class Autostart(Service):
    manager = "autostart"

    @property
    def files(self) -> tuple[Path, ...]:
        return (get_config_home() / f"autostart/irrlicht-{self.name}.desktop",)

    def render(self, command: list[str], environment: dict[str, str]) -> tuple[bytes, ...]:
        variables = [f"{name}={value}" for name, value in environment.items()]
        supervised_command = [sys.executable, "-P", "-m", keeper.__name__, self.name, *command]
        return (
            render_desktop_entry(
                self.marker,
                f"Irrlicht {self.name}",
                ["/usr/bin/env", *variables, *supervised_command],
            ),
        )

    def start(self) -> None:
        self.stop()  # a supervisor may be sleeping between two restarts
        command = _parse_exec_line(os.fsdecode(self.files[0].read_bytes()))
        if not command:
            raise InstallError(f"{self.files[0]} has no command. `irrlicht install` repairs it.")
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )

    def stop(self) -> None:
        process = processes.find_lock_holder(keeper.get_lock_path(self.paths, self.name))
        if process:
            processes.terminate_process(process, KEEPER_STOP_TIMEOUT_S)


def render_desktop_entry(marker: str, title: str, command: list[str]) -> bytes:
    """Return a desktop entry named `title` that runs `command`, with `marker` as a comment."""
    # The specification escapes twice: each argument, and then the value as a whole.
    arguments = ['"' + re.sub(r'["`$\\]', r"\\\g<0>", argument) + '"' for argument in command[1:]]
    escapes = str.maketrans({"\\": "\\\\", "\n": "\\n", "%": "%%"})
    line = " ".join([command[0], *arguments]).translate(escapes)
    return os.fsencode(_ENTRY.format(mark=marker, title=title, command=line))


def _parse_exec_line(text: str) -> list[str]:
    """Return the unescaped arguments of the Exec line of the desktop entry `text`."""
    line = "".join(re.findall(r"^Exec=(.*)", text, re.MULTILINE)[:1]).replace("%%", "%")
    line = re.sub(r"\\([\\n])", lambda match: match[1].replace("n", "\n"), line)
    arguments = re.findall(r'"((?:[^"\\]|\\.)*)"|(\S+)', line)
    return [unquoted or re.sub(r"\\(.)", r"\1", quoted) for quoted, unquoted in arguments]
