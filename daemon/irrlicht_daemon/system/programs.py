"""Runs external programs, which may be missing, hang, or produce unbounded output."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio

from irrlicht_daemon.core.text import format_duration, format_size, get_first_line
from irrlicht_ipc.redaction import redact

MAX_OUTPUT_BYTES = 2**20
DRAIN_S = 0.5
"""How long to read after the exit, since a server that it started may keep the pipes open."""
HOMEBREW_DIRECTORIES = ("/opt/homebrew/bin", "/usr/local/bin")
"""launchd leaves them out of a service's PATH."""
LAUNCH_TIMEOUT_S = 10
_DETACH = (sys.executable, "-I", "-S", str(Path(__file__).with_name("detach.py")))


Probe = Callable[[], list[str]] | tuple[list[str], str]
"""A source of diagnostics: a blocking function, or a command and the text to start from."""


class ProgramError(Exception):
    """A program failed. The message is shown to the user, and has no final period."""


class LaunchError(Exception):
    """An application could not be launched. The message is a full sentence for the user."""


class ProgramResult(NamedTuple):
    status: int
    output: bytes
    stderr: str


def build_search_path(*extra_directories: str) -> str:
    """Return the PATH plus `extra_directories`.

    Relative entries are dropped, since they could resolve to a directory that agents write to.
    """
    directories = (*os.get_exec_path(), *extra_directories, *HOMEBREW_DIRECTORIES)
    return os.pathsep.join(directory for directory in directories if directory.startswith("/"))


def find(program: str, *extra_directories: str) -> str | None:
    """Return the path of `program` in the PATH or `extra_directories`, or None."""
    return shutil.which(program, path=build_search_path(*extra_directories))


async def check_output(
    command: Sequence[str],
    timeout_s: float,
    name: str = "",
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
) -> bytes:
    """Run `command` and return its stdout. Raise ProgramError unless it exits with status 0."""
    status, output, stderr = await run(command, timeout_s, name, env, stdin=stdin)
    if status:
        cause = get_first_line(stderr).rstrip(".") or f"status {status}"
        raise ProgramError(f"{name or Path(command[0]).name} failed: {cause}")
    return output


async def search(
    pattern: str, command: Sequence[str], timeout_s: float, env: Mapping[str, str] | None = None
) -> str | None:
    """Return group 1 of `pattern` in the stdout of `command`, or None on failure or no match."""
    with suppress(ProgramError):
        output = await check_output(command, timeout_s, env=env)
        match = re.search(pattern, output.decode(errors="replace"))
        if match:
            return match[1]
    return None


def split(command: str) -> list[str]:
    """Split a `command` from the config into arguments. Raise LaunchError if it is malformed."""
    try:
        program, *arguments = shlex.split(command)
    except ValueError as error:
        raise LaunchError(f"{command!r} in the config is not a command") from error
    return [os.path.expanduser(program), *arguments]  # noqa: PTH111


def build_detached_command(command: Sequence[str]) -> list[str]:
    """Wrap `command` to run outside the daemon's systemd unit.

    Use it for any command that may leave a process behind.
    """
    return [*_DETACH, "exec", *command]


async def launch(command: Sequence[str], env: Mapping[str, str], cwd: str = "/") -> None:
    """Start `command` outside the daemon's systemd unit, through a parent that exits at once."""
    detached = [*_DETACH, "spawn", *command]
    env = {**env, "PWD": cwd}
    name = f"{command[0]} in {cwd}"
    try:
        result = await run(detached, LAUNCH_TIMEOUT_S, name, env, cwd=Path(cwd), tail_bytes=0)
    except ProgramError as error:
        raise LaunchError(f"{error}.") from error
    if result.status:
        raise LaunchError(f"{command[0]} does not start. Try it in a terminal.")


async def run(
    command: Sequence[str],
    timeout_s: float,
    name: str = "",
    env: Mapping[str, str] | None = None,
    *,
    cwd: Path = Path("/"),
    stdin: bytes = b"",
    tail_bytes: int | None = None,
    on_output: Callable[[bytes], None] = lambda _: None,
) -> ProgramResult:
    """Run `command`. On a timeout or cancellation, kill its whole process group.

    With `tail_bytes`, the output may be unbounded: stdout and stderr are merged, only the last
    `tail_bytes` are kept, and `on_output` receives them after each chunk. `name` is used in errors.
    """
    name = name or Path(command[0]).name
    output, stderr = bytearray(), bytearray()
    try:
        process = await trio.lowlevel.open_process(
            [word.encode(errors="surrogateescape") for word in command],  # UTF-8 in any locale
            stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
            stdout=subprocess.DEVNULL if tail_bytes == 0 else subprocess.PIPE,
            stderr=subprocess.PIPE if tail_bytes is None else subprocess.STDOUT,
            cwd=cwd,
            env=env,
            start_new_session=True,
        )
    except OSError as error:
        raise ProgramError(f"{name} did not start: {error.strerror}") from error
    except RuntimeError as error:  # trio starts it from a thread, which fails in a fork storm
        raise ProgramError(f"{name} did not start: {error}") from error

    async def write_stdin(stream: trio.abc.SendStream) -> None:
        async with stream:
            with suppress(trio.BrokenResourceError):
                await stream.send_all(stdin)

    async def read_stream(stream: trio.abc.ReceiveStream, buffer: bytearray) -> None:
        async with stream:
            async for chunk in stream:
                buffer.extend(chunk)
                if tail_bytes:
                    del buffer[:-tail_bytes]
                    on_output(bytes(buffer))
                elif len(buffer) > MAX_OUTPUT_BYTES:
                    timeout_scope.cancel()

    try:
        with trio.move_on_after(timeout_s) as timeout_scope:
            async with trio.open_nursery() as nursery:
                if process.stdin:
                    nursery.start_soon(write_stdin, process.stdin)
                for stream, buffer in ((process.stdout, output), (process.stderr, stderr)):
                    if stream:
                        nursery.start_soon(read_stream, stream, buffer)
                await process.wait()
                timeout_scope.relative_deadline = DRAIN_S
    finally:
        status = process.returncode
        if status is None:
            kill_group(process.pid)
            with trio.CancelScope(shield=True, relative_deadline=DRAIN_S):
                await process.wait()
    if max(len(output), len(stderr)) > MAX_OUTPUT_BYTES:
        raise ProgramError(f"{name} printed more than {format_size(MAX_OUTPUT_BYTES)}")
    if status is None:
        raise ProgramError(f"{name} did not answer within {format_duration(timeout_s)}")
    return ProgramResult(status, bytes(output), redact(stderr.decode(errors="replace")))


def kill_group(leader_pid: int) -> None:
    """Kill the process group of `leader_pid`, an unreaped child whose pid cannot be reused."""
    with suppress(OSError):
        os.killpg(leader_pid, signal.SIGKILL)
