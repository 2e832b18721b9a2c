"""Starts and stops the daemon and the tray. No other module of the CLI does.

A program that has a login service is started and stopped through its service manager.
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NoReturn

import click
import psutil

from irrlicht_cli.text import escape_unprintable
from irrlicht_install import processes, services
from irrlicht_install.errors import InstallError
from irrlicht_ipc.paths import Paths, make_private_directory
from irrlicht_ipc.program_status import format_ready_marker
lazy from irrlicht_ipc.client import Client, DaemonUnavailableError
lazy from irrlicht_ipc.protocol import DAEMON_STATUS, RpcError

START_TIMEOUT_S = 30
STOP_TIMEOUT_S = 5
SERVICE_LOCK_TIMEOUT_S = 15
STDERR_TAIL_BYTES = 4000

_FAILURE_LINE = re.compile(r"^(irrlicht|Traceback)", re.MULTILINE)


def build_python_command(module: str, *arguments: str) -> list[str]:
    """Return the command that runs `module` with this interpreter."""
    # -P keeps the working directory off the import path.
    return [sys.executable, "-P", "-m", module, *arguments]


def has_display() -> bool:
    variables = ("DISPLAY", "WAYLAND_DISPLAY")
    return sys.platform == "darwin" or any(os.environ.get(name) for name in variables)


def can_open_browser() -> bool:
    return has_display() and "SSH_CONNECTION" not in os.environ


@dataclass(frozen=True)
class Program:
    """A program with one instance per state directory: the holder of its lock file."""

    name: str
    paths: Paths
    lock: Path
    is_ready: Callable[[], bool]
    """Called once the program holds its lock."""
    ready_marker_timeout_s: float = 0
    """How long to wait, after `is_ready`, for the program to write its ready marker or exit."""
    arguments: tuple[str, ...] = ()

    @property
    def stderr(self) -> Path:
        return self.paths.logs / f"{self.name}.stderr"

    @property
    def command(self) -> list[str]:
        return build_python_command(f"irrlicht_{self.name}", *self.arguments)

    def exec_in_foreground(self) -> NoReturn:
        """Replace this process with the program, which keeps the pid and none of the memory."""
        os.execv(sys.executable, self.command)

    def find_process(self) -> psutil.Process | None:
        """Return the process that holds the lock, or None if the program is not running."""
        return processes.find_lock_holder(self.lock)

    def start(self, environment: Mapping[str, str] = os.environ) -> tuple[int, bool]:
        """Start the program in the background, unless it is running.

        Return its pid and whether this call started it. Raise ClickException if it fails to start.
        """
        service = services.find_installed_service(self.paths, self.name)
        child = None
        needs_start = self.find_process() is None
        if needs_start:
            with self._truncate_stderr() as stderr, convert_install_errors():
                if service:
                    service.start()
                else:
                    child = self._spawn(environment, stderr)
        lock_deadline = time.monotonic() + (SERVICE_LOCK_TIMEOUT_S if needs_start else 0)

        def is_running() -> bool:
            return self.find_process() is not None and self.is_ready()

        def has_failed() -> bool:
            if child:
                has_exited = child.poll() is not None
            else:  # A service cannot be polled, but it writes its errors to stderr.
                has_exited = time.monotonic() >= lock_deadline or bool(
                    _FAILURE_LINE.search(self.read_stderr_tail())
                )
            # Losing the lock to a concurrent start is not a failure.
            return has_exited and self.find_process() is None

        is_settled = processes.wait_until(lambda: has_failed() or is_running(), START_TIMEOUT_S)
        if needs_start and is_settled:
            processes.wait_until(
                lambda: has_failed() or self._has_ready_marker(), self.ready_marker_timeout_s
            )
        process = self.find_process()
        if process and is_settled:
            was_started = child.pid == process.pid if child else needs_start
            return process.pid, was_started
        problem = "did not start" if is_settled else f"does not answer after {START_TIMEOUT_S} s"
        cause = self.read_stderr_tail() or (service.troubleshooting_hint if service else "")
        raise click.ClickException(f"the {self.name} {problem}.\n{cause}".strip())

    def start_without_service(self) -> None:
        """Spawn the program directly, and wait until it is ready or exits. It need not keep its
        lock.
        """
        with self._truncate_stderr() as stderr:
            child = self._spawn(os.environ, stderr)
        processes.wait_until(
            lambda: child.poll() is not None or self._has_ready_marker(), START_TIMEOUT_S
        )
        if child.poll():
            raise click.ClickException(
                self.read_stderr_tail().removeprefix(f"irrlicht {self.name}: ")
            )

    def _has_ready_marker(self) -> bool:
        return format_ready_marker(self.name) in self.read_stderr_tail()

    def stop(self) -> bool:
        """Terminate the program, with SIGKILL after a timeout. Return whether it was running."""
        process = self.find_process()
        service = services.find_installed_service(self.paths, self.name)
        if service:
            with convert_install_errors():
                service.stop()  # first, or the manager would treat the kill as a crash
        if process and not processes.terminate_process(process, STOP_TIMEOUT_S):
            raise click.ClickException(
                f"the {self.name} (pid {process.pid}) still runs after SIGKILL"
            )
        return process is not None

    def read_stderr_tail(self) -> str:
        """Return the end of the program's stderr since its last start in the background."""
        with suppress(FileNotFoundError), self.stderr.open("rb") as file:
            file.seek(max(0, self.stderr.stat().st_size - STDERR_TAIL_BYTES))
            return escape_unprintable(file.read().decode(errors="replace")).strip()
        return ""

    def _truncate_stderr(self) -> IO[bytes]:
        make_private_directory(self.paths.state)
        make_private_directory(self.paths.logs)
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
        return os.fdopen(os.open(self.stderr, flags, 0o600), "wb")

    def _spawn(self, environment: Mapping[str, str], stderr: IO[bytes]) -> subprocess.Popen[bytes]:
        environment = dict(environment)
        if environment.get("IRRLICHT_HOME"):
            # A relative path would resolve differently in the program's working directory.
            environment["IRRLICHT_HOME"] = str(self.paths.state)
        return subprocess.Popen(
            self.command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            cwd="/",
            env=environment,
            start_new_session=True,
        )


def make_daemon_program(paths: Paths) -> Program:
    return Program("daemon", paths, paths.daemon_lock, lambda: _is_daemon_responding(paths))


def make_tray_program(paths: Paths) -> Program:
    # The tray has no socket to query, and waits for a panel for 5 s after taking its lock.
    return Program("tray", paths, paths.tray_lock, lambda: True, ready_marker_timeout_s=8)


@contextmanager
def convert_install_errors() -> Iterator[None]:
    """Raise an InstallError as a ClickException, which click prints without a traceback."""
    try:
        yield
    except InstallError as error:
        raise click.ClickException(escape_unprintable(str(error))) from error


def _is_daemon_responding(paths: Paths) -> bool:
    try:
        with Client(paths.socket, timeout_s=2) as client:
            client.raw_call(DAEMON_STATUS.name)
    except DaemonUnavailableError:
        return False
    except RpcError:
        pass  # An error response, such as the client limit, also shows that it runs.
    return True
