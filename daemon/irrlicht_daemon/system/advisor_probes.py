"""Read-only diagnostics for the advisor. The daemon runs them, so the model needs no tools."""

import time
from collections.abc import Sequence
from functools import partial

import psutil
import trio

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.tasks import run_in_thread
from irrlicht_daemon.core.text import format_duration
from irrlicht_daemon.system import os_api, programs
from irrlicht_daemon.system.platform import kernel
from irrlicht_daemon.system.programs import Probe, ProgramError
from irrlicht_ipc.redaction import redact, strip_command_line

TIMEOUT_S = 5
MAX_OUTPUT_BYTES = 256 * 1024
MAX_LINES = 12
MAX_PROBED_PROCESSES = 3


async def run_probes(process_keys: Sequence[ProcessKey]) -> dict[str, list[str]]:
    """Run the system probes and those for `process_keys`, and return their output by title.

    A failed probe reports its error, since missing output would imply that nothing is wrong.
    """
    live_pids = [key.pid for key in process_keys[:MAX_PROBED_PROCESSES] if os_api.is_alive(key)]
    probes: dict[str, Probe] = {
        f"Details of pid {pid}": partial(_describe_process, pid) for pid in live_pids
    }
    for pid in live_pids[:1]:
        probes |= {
            f"{label} of pid {pid}": process_probe
            for label, process_probe in kernel.build_process_probes(pid).items()
        }
    probes |= kernel.SYSTEM_PROBES
    results = {title: [f"unknown: no answer within {TIMEOUT_S} s"] for title in probes}

    async def collect_result(title: str, probe: Probe) -> None:
        try:
            results[title] = (await _run_probe(probe))[:MAX_LINES] or [
                "nothing that this user can read"
            ]
        except (OSError, psutil.Error, ProgramError) as error:
            results[title] = [f"unknown: {getattr(error, 'strerror', None) or error}"]

    with trio.move_on_after(TIMEOUT_S):
        async with trio.open_nursery() as nursery:
            for title, probe in probes.items():
                nursery.start_soon(collect_result, title, probe)
    return results


def _describe_process(pid: int) -> list[str]:
    process = psutil.Process(pid)
    with process.oneshot():
        age_s = time.time() - process.create_time()
        cpu = process.cpu_times()
        return [
            f"{process.status()}, parent {process.ppid()}, {format_duration(age_s)} old, "
            f"{format_duration(cpu.user + cpu.system)} of CPU, {process.num_threads()} threads, "
            f"{process.num_fds()} open files"
        ]


async def _run_probe(probe: Probe) -> list[str]:
    if callable(probe):
        # Reading a process's memory map blocks for as long as that process is paging.
        return await run_in_thread(probe, abandon_on_cancel=True)
    command, start = probe
    result = await programs.run(command, TIMEOUT_S, tail_bytes=MAX_OUTPUT_BYTES)
    text = redact(result.output.decode(errors="replace"))
    lines = text[max(0, text.find(start)) :].splitlines()
    return [" ".join(strip_command_line(line).split()) for line in lines if line.strip()]
