"""Exercises each kind of operating system call, for `irrlicht doctor`."""

import os
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import trio
import watchfiles

from irrlicht_daemon.system import machine, os_api, user_presence
from irrlicht_daemon.system.opener import Desktop
from irrlicht_daemon.system.terminals.compositors import X11, detect_window_system
from irrlicht_daemon.system.terminals.location import JumpError, TerminalLocation
from irrlicht_daemon.system.terminals.window import ON_MACOS
from irrlicht_ipc.checks import CheckResult

TIMEOUT_S = 5


async def verify_system_calls() -> dict[str, bool]:
    """Run each call on a process with known attributes, and return whether each was correct."""
    pid = os.getpid()
    process = os_api.read_stat(pid)
    context = os_api.read_context(pid)
    sample = machine.sample_machine()
    assert process
    results = {
        "process list": pid in os_api.list_pids() and process.ppid == os.getppid(),
        "start time": abs(time.time() - os_api.get_start_time(process.key)) < 60,
        "command line": sys.argv[-1] in os_api.read_argv(pid),
        "working directory": context is not None and context.cwd == str(Path.cwd()),
        "memory": 2**20
        < os_api.read_unreclaimable_bytes(process) - os_api.read_shared_bytes(pid)
        < 2**30,
        "machine": 0 < sample.memory_available_bytes <= sample.memory_total_bytes,
        "socket peer": await _verify_peer_credentials(),
        "process exit": await _verify_exit_detection(),
    }
    # On Linux these depend on the kernel's options and on the desktop.
    if sys.platform == "darwin":
        results["memory pressure"] = os_api.read_memory_pressure() is not None
        results["disk writes"] = os_api.read_written_bytes(pid) is not None
        results["front window"] = bool(await user_presence.get_focused_pid(Desktop.from_pid(pid)))
        results["terminal"] = _verify_terminal()
    return results


def _verify_terminal() -> bool:
    terminal = os_api.get_terminal(os.getpid())
    return terminal is None or Path(terminal).is_char_device()


async def _verify_peer_credentials() -> bool:
    """Verify credentials after a disconnect too: a hook exits before the daemon reads them."""
    with tempfile.TemporaryDirectory() as directory, trio.socket.socket(socket.AF_UNIX) as listener:
        await listener.bind(f"{directory}/s")
        listener.listen()
        with trio.socket.socket(socket.AF_UNIX) as client:
            await client.connect(f"{directory}/s")
            connection, _ = await listener.accept()
            open_peer = os_api.get_peer_credentials(connection)
        with connection:
            return (
                open_peer.pid == os.getpid()
                and os_api.get_peer_credentials(connection).uid == os.getuid()
            )


async def _verify_exit_detection() -> bool:
    with trio.move_on_after(TIMEOUT_S):
        async with trio.open_nursery() as nursery:
            process = await nursery.start(trio.run_process, ["/bin/sleep", "0.5"])
            assert isinstance(process, trio.Process)
            child = os_api.read_stat(process.pid)
            if child:
                await os_api.wait_for_exit(child.key)
            await trio.sleep(0.1)  # macOS reports an exit just before it is complete
            return child is not None and not os_api.is_alive(child.key)
    return False


def verify_file_watch() -> bool:
    """Return whether the file watcher reports a write in a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        batches = watchfiles.watch(
            directory, watch_filter=None, step=10, rust_timeout=100, yield_on_timeout=True
        )
        deadline = time.monotonic() + TIMEOUT_S
        with closing(batches):
            while not (batch := next(batches)) and time.monotonic() < deadline:
                Path(directory, "probe").write_text("probe")
        return bool(batch)


def check_jump() -> Iterator[CheckResult]:
    """Check whether this desktop allows a jump to raise a window."""
    backend = detect_window_system(os.environ)
    process = os_api.read_stat(os.getpid())
    if not Desktop.from_env({}).has_display:
        yield CheckResult("skip", "there is no display; tmux panes are selected")
    elif ON_MACOS:
        yield CheckResult("ok", "macOS asks for the Automation permission at the first jump")
    elif not backend or (backend is X11 and os.environ.get("WAYLAND_DISPLAY")):
        summary = "this desktop lets no program raise a window, so only the pane is selected"
        yield CheckResult(
            "warn", summary, "Keep your agents in one tmux, or a terminal on XWayland."
        )
    elif process:
        try:
            trio.run(backend.list_windows, TerminalLocation(process, (), os.environ, None))
            yield CheckResult("ok", f"windows are raised through {backend.name}")
        except JumpError as error:
            fix = "Run this in your desktop's session."
            yield CheckResult("warn", f"{backend.name} does not list its windows", fix, str(error))
