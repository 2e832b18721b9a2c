"""Opens a tmux or desktop terminal window in which a lost session resumes."""

import os
import pwd
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.core.text import truncate_text
from irrlicht_daemon.system import programs
from irrlicht_daemon.system.opener import SHELL_OPTIONS, Desktop, LaunchError
from irrlicht_ipc.models.incidents import Resumable
from irrlicht_ipc.redaction import redact

TMUX_SESSION = "irrlicht"
TIMEOUT_S = 5
OUTPUT_TAIL_LINES = 3

_SHELL_COMMAND = 'cd "$IRRLICHT_FOLDER"; /bin/sh -c "$IRRLICHT_RESUME"; exec "$SHELL"'
"""The user's shell supplies the PATH and API keys, and keeps the window open after an error.

Shells differ in their quoting, so this command contains no text from a transcript.
"""
EXIT_MARKER = "Irrlicht: the agent ended with status"
"""Begins the line that follows the agent's output."""
_SCRIPT = """trap : INT QUIT
echo $$ 2>/dev/null >{directory}/pid || {{ echo "Irrlicht has given up on this window."; exit; }}
/bin/sh -c {command}
status=$?
printf '\\n%s\\n' "{ended} $status."
echo $status 2>/dev/null >{directory}/status"""


class Launch:
    """Tracks a command that is not a child process, through its pid and status files."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(mode=0o700, exist_ok=True)
        self._directory = Path(tempfile.mkdtemp(dir=parent))

    def build_script(self, command: str) -> str:
        """Return a /bin/sh script that runs `command` and writes its pid and exit status."""
        directory = shlex.quote(str(self._directory))
        return _SCRIPT.format(directory=directory, command=shlex.quote(command), ended=EXIT_MARKER)

    def read_exit_status(self) -> int | None:
        return self._read_integer("status")

    def is_running(self) -> bool:
        pid = self._read_integer("pid")
        return pid is not None and self.read_exit_status() is None and psutil.pid_exists(pid)

    def has_ended(self) -> bool:
        return self._read_integer("pid") is not None and not self.is_running()

    def cancel(self) -> bool:
        """Prevent the command from starting, however late its window opens.

        Return False if it has already started.
        """
        with suppress(OSError):
            self._directory.rmdir()
        return not self._directory.exists()

    def close(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)

    def _read_integer(self, name: str) -> int | None:
        with suppress(OSError, ValueError):
            return int((self._directory / name).read_bytes())
        return None


@dataclass(frozen=True)
class OpenedWindow:
    location_text: str
    """The text that follows "Reopened" or "See it" in a message."""
    capture_argv: tuple[str, ...] = ()
    """The command that prints the window's screen, or empty if there is none."""
    env: Mapping[str, str] | None = None

    async def read_output_tail(self) -> str:
        """Return the last lines that the exited agent printed, redacted."""
        screen = b""
        if self.capture_argv:
            with suppress(programs.ProgramError):
                screen = await programs.check_output(self.capture_argv, TIMEOUT_S, env=self.env)
        output = redact(screen.decode(errors="replace").partition(EXIT_MARKER)[0])
        lines = [line.strip() for line in output.splitlines() if line.strip()]
        return truncate_text(" ".join(lines[-OUTPUT_TAIL_LINES:]))


async def open_window(
    session: Resumable,
    launch: Launch,
    where: Literal["tmux", "terminal"] | None,
    env: Mapping[str, str],
    terminal: str | None,
) -> OpenedWindow:
    """Open a window that resumes `session`, or raise LaunchError.

    `where` selects tmux or `terminal`; None prefers tmux. `env` is the RPC caller's environment.
    """
    directory = session.cwd or ""
    if (
        "\0" in directory
        or not directory.startswith("/")
        or not await run_off_loop(Path(directory).is_dir)
    ):
        raise LaunchError(f"Its directory {directory} is gone.")
    shell = env.get("SHELL") or pwd.getpwuid(os.getuid()).pw_shell or "/bin/sh"
    script = launch.build_script(session.command or "")
    # The trailing slash keeps tmux from parsing a final semicolon as a command separator.
    variables = f"SHELL={shell}", f"IRRLICHT_FOLDER={directory}/", f"IRRLICHT_RESUME={script}"
    argv = ["env", *variables, shell, *SHELL_OPTIONS, "-c", _SHELL_COMMAND]
    tmux = programs.find("tmux")
    if where == "terminal" or not (where or tmux):
        await Desktop.from_env(env).open_terminal(directory, terminal, argv)
        return OpenedWindow("in a terminal.")
    if not tmux:
        raise LaunchError("tmux is not on the daemon's PATH.")
    return await _open_tmux_window(tmux, argv, session.project or session.adapter, env)


async def _open_tmux_window(
    tmux: str, argv: list[str], name: str, env: Mapping[str, str]
) -> OpenedWindow:
    """Run `argv` on the tmux server that the caller's `env` names, or else on the daemon's."""
    tmux_env = {key: value for key, value in Desktop.from_env(env).env.items() if key != "TMUX"}
    tmux_env |= {key: env[key] for key in ("TMUX", "TMUX_TMPDIR") if env.get(key)}

    plain_name = re.sub(r"\W", "-", name)[:30]  # tmux would run a `#(command)` in it
    try:
        subcommand = "new-window", "-t", f"={TMUX_SESSION}:"
        probe_argv = [tmux, "has-session", "-t", f"={TMUX_SESSION}"]
        if (await programs.run(probe_argv, TIMEOUT_S, env=tmux_env)).status:
            subcommand = "new-session", "-s", TMUX_SESSION
        options = "-d", "-P", "-F", "#{pane_id}", "-n", plain_name
        command = [
            tmux,
            *subcommand,
            *options,
            "--",
            *programs.build_detached_command(argv),
        ]  # a scope for each
        if subcommand[0] == "new-session":  # which may start the server
            command = programs.build_detached_command(command)
        pane = await programs.check_output(command, programs.LAUNCH_TIMEOUT_S, "tmux", tmux_env)
    except programs.ProgramError as error:
        raise LaunchError(f"{error}.") from error
    attach_command = f"tmux {'switch' if env.get('TMUX') else 'attach'} -t {TMUX_SESSION}"
    if tmux_env.get("TMUX_TMPDIR") and not env.get("TMUX") and not env.get("TMUX_TMPDIR"):
        attach_command = f"TMUX_TMPDIR={shlex.quote(tmux_env['TMUX_TMPDIR'])} {attach_command}"
    capture = tmux, "capture-pane", "-p", "-J", "-t", pane.decode(errors="replace").strip()
    return OpenedWindow(f"in tmux: {attach_command}", capture, tmux_env)
