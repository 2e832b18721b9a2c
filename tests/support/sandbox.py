"""A temporary home directory that runs a real daemon and fake agent processes."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil
import trio

from irrlicht_ipc.client import Client, DaemonUnavailableError
from irrlicht_ipc.paths import Paths

WAIT_TIMEOUT_S = 20
COVERAGE_VARIABLE = "COVERAGE_PROCESS_CONFIG"
"""Set under `tests/run --coverage`. A Python process that inherits it records its coverage."""
COVERAGE_EXIT_TIMEOUT_S = 10
BIN = Path(sys.executable).parent


def wait_until(probe, timeout_s=WAIT_TIMEOUT_S, interval_s=0.02):
    """Call `probe` every `interval_s` and return its first true value; fail after `timeout_s`.

    Use it for changes in other processes, which a mock clock cannot advance.
    """
    deadline = time.monotonic() + timeout_s
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout_s} s"
        time.sleep(interval_s)
    return value


async def wait_until_async(probe, timeout_s=WAIT_TIMEOUT_S):
    """Run `wait_until` in a worker thread, so that the event loop keeps running."""
    return await trio.to_thread.run_sync(wait_until, probe, timeout_s)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Sandbox:
    def __init__(self, root):
        self.root = root
        self.home = root / "home"
        self.home.mkdir()
        self.paths = Paths(root / "state", root / "state/config.toml")
        self.env = {
            "HOME": str(self.home),
            "IRRLICHT_HOME": str(self.paths.state),
            "PATH": os.pathsep.join([str(root / "bin"), str(BIN), os.environ["PATH"]]),
            "LANG": "C.UTF-8",
            "TZ": "UTC",
        }
        if COVERAGE_VARIABLE in os.environ:
            self.env[COVERAGE_VARIABLE] = os.environ[COVERAGE_VARIABLE]
        (root / "bin").mkdir()
        self.daemon_process = None
        self._children = []

    def spawn(self, argv, **options):
        """Start a process that ends with the test, together with its process group."""
        child = subprocess.Popen(argv, start_new_session=True, **{"env": self.env, **options})
        self._children.append(child)
        return child

    def run(self, *argv, **options):
        options = {"env": self.env, "capture_output": True, "text": True, **options}
        return subprocess.run(argv, timeout=60, check=False, **options)

    def move_to_noon(self):
        """Select a time zone whose day cannot end during the test, and return its date."""
        now = datetime.now(UTC)
        self.env["TZ"] = f"NOON{now.hour - 12:+}"
        return now.date()

    def configure(self, toml):
        self.paths.state.mkdir(exist_ok=True)
        self.paths.config.write_text(toml)

    def install_program(self, name, script):
        """Put a shell script first on the PATH."""
        program = self.root / "bin" / name
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        return program

    def start_daemon(self, argv=(sys.executable, "-m", "irrlicht_daemon")):
        self.daemon_process = self.spawn(argv)
        wait_until(self.probe_daemon)

    def kill_daemon(self):
        self.daemon_process.kill()
        self.daemon_process.wait()

    def probe_daemon(self):
        with suppress(DaemonUnavailableError):
            return self.call("daemon.status")
        return None

    def create_client(self):
        return Client(self.paths.socket, timeout_s=WAIT_TIMEOUT_S)

    def call(self, method, **params):
        with self.create_client() as client:
            return client.raw_call(method, params)

    def get_errors(self):
        """Return the daemon's errors by task name, except for the missing session bus.

        That error appears whenever a slow test lets a notification become due.
        """
        errors = {
            source["name"]: source["problem"] for source in self.call("daemon.status")["sources"]
        }
        return {
            name: text for name, text in errors.items() if text and "no session bus" not in text
        }

    def get_sessions(self):
        return {
            session["session_id"]: session for session in self.call("sessions.list")["sessions"]
        }

    def expect(self, session_id, **fields):
        """Wait until the session has these fields or metrics, and return it."""
        actual = {}

        def get_matching_session():
            session = self.get_sessions().get(session_id, {})
            all_fields = {**session.get("metrics", {}), **session}
            actual.update({key: all_fields.get(key) for key in fields})
            return actual == fields and session

        with suppress(AssertionError):
            return wait_until(get_matching_session)
        raise AssertionError(f"{session_id} has {actual}, not {fields}")

    def start_agent(self, argv, cwd, **env):
        """Start a shell under an agent's name. It runs the commands on its standard input."""
        cwd.mkdir(parents=True, exist_ok=True)
        executable = self.root / "agents" / argv[0]
        if not executable.exists():
            executable.parent.mkdir(exist_ok=True)
            executable.symlink_to(shutil.which("bash"))
        options = {"cwd": cwd, "env": self.env | env, "stdin": subprocess.PIPE, "bufsize": 0}
        return self.spawn(argv, executable=executable, **options)

    def end(self, child):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        with child:
            self._children.remove(child)

    def close(self):
        if COVERAGE_VARIABLE in self.env and self.daemon_process:
            # SIGKILL would discard the daemon's coverage data.
            self.daemon_process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.daemon_process.wait(COVERAGE_EXIT_TIMEOUT_S)
        for child in self._children.copy():
            self.end(child)


@contextmanager
def temporary_sandbox():
    # Not tmp_path: a socket's path may have only about 100 bytes.
    with (
        tempfile.TemporaryDirectory(prefix="irr", ignore_cleanup_errors=True) as root,
        closing(Sandbox(Path(root).resolve())) as sandbox,
    ):
        yield sandbox
