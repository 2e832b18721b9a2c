"""Executes stops and remedies. Each public function returns `(succeeded, outcome_message)`."""

import signal
from collections.abc import Callable, Sequence
from pathlib import Path

import trio

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.text import format_count, truncate_text
from irrlicht_daemon.system import os_api, programs
from irrlicht_daemon.system.programs import ProgramError
from irrlicht_ipc.redaction import redact

POLL_INTERVAL_S = 0.05
KILL_TIMEOUT_S = 3
REMEDY_TIMEOUT_S = 120
MAX_OUTPUT_BYTES = 2000


async def stop_processes(
    find_targets: Callable[[], list[ProcessKey]], grace_s: float
) -> tuple[bool, str]:
    """Send SIGTERM to the result of `find_targets`, and SIGKILL after `grace_s`.

    `find_targets` is called again before SIGKILL, since a process that ignores SIGTERM may keep
    starting children.
    """
    targets = list(filter(os_api.is_alive, find_targets()))
    if not targets:
        return False, "Nothing was stopped: it has ended, or been kept, since the preview."
    remaining = await _signal_and_wait(targets, signal.SIGTERM, grace_s)
    new_targets = [key for key in find_targets() if key not in targets] if remaining else []
    survivors = await _signal_and_wait(remaining + new_targets, signal.SIGKILL, KILL_TIMEOUT_S)
    if survivors:
        return (
            False,
            f"{format_count(len(survivors), 'process')} outlived SIGKILL, stuck in the kernel.",
        )
    kill_text = f" {len(remaining)} ignored SIGTERM and got SIGKILL." if remaining else ""
    return True, f"Stopped {format_count(len(targets + new_targets), 'process')}.{kill_text}"


async def _signal_and_wait(
    keys: list[ProcessKey], signal_number: int, timeout_s: float
) -> list[ProcessKey]:
    """Signal `keys`, and return those that are still alive after `timeout_s`."""
    for key in keys:
        os_api.send_signal(key, signal_number)
    for key in reversed(keys):  # A paused process handles SIGTERM only after SIGCONT.
        os_api.send_signal(key, signal.SIGCONT)
    with trio.move_on_after(timeout_s):
        while keys := list(filter(os_api.is_alive, keys)):  # noqa: ASYNC110
            await trio.sleep(POLL_INTERVAL_S)
    return keys


async def run_remedy(command: Sequence[str]) -> tuple[bool, str]:
    """Run `command` in the home directory. The outcome includes its last line of output."""
    try:
        status, output, _ = await programs.run(
            command, REMEDY_TIMEOUT_S, command[0], cwd=Path.home(), tail_bytes=MAX_OUTPUT_BYTES
        )
    except ProgramError as error:
        return False, f"{error}."
    last_line = truncate_text(
        redact(output.decode(errors="replace")).strip().rpartition("\n")[2], 200
    )
    summary = f"{command[0]} failed with status {status}." if status else f"{command[0]} finished."
    return not status, f"{summary} {last_line}".strip()
