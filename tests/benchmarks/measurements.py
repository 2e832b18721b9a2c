"""Measurement functions that the benchmarks share."""

import statistics
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import psutil

WINDOW_S = 30
SETTLE_S = 8
"""Longer than the daemon's period of fast polling for a new process."""


class Measurement(NamedTuple):
    workload: str
    measured: str
    target: str = ""
    is_met: bool = True


def check_limit(workload, value, limit, unit, digits=0):
    return Measurement(workload, f"{value:.{digits}f}{unit}", f"{limit}{unit}", value <= limit)


def check_scaling(workload, baseline, tenfold, unit, digits=2):
    measured = f"{baseline:.{digits}f} → {tenfold:.{digits}f}{unit}, {tenfold / baseline:.1f} times"
    return Measurement(f"Tenfold: {workload}", measured, "10 times", tenfold <= 10 * baseline)


def get_p95(values):
    return statistics.quantiles(values, n=20)[-1]


def list_process_tree(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def read_cpu_s(pid):
    """Return the CPU time of `pid` and its descendants, running or exited, by their CPU clocks."""
    total = 0
    for process in list_process_tree(pid):
        with suppress(psutil.NoSuchProcess, OSError):
            total += time.clock_gettime(~process.pid << 3 | 2) + sum(process.cpu_times()[2:4])
    return total


def count_wake_ups(pid):
    """Return the number of voluntary context switches of each thread of `pid`."""
    threads = (psutil.Process(thread.id) for thread in psutil.Process(pid).threads())
    return Counter({thread.pid: thread.num_ctx_switches().voluntary for thread in threads})


def measure_cpu_pct(pid, workload=lambda: time.sleep(WINDOW_S)):
    """Return the CPU usage of `pid` during `workload`, as a percentage of one core."""
    initial_cpu_s, started_at = read_cpu_s(pid), time.monotonic()
    workload()
    return 100 * (read_cpu_s(pid) - initial_cpu_s) / (time.monotonic() - started_at)


def read_rss_mib(pid):
    return psutil.Process(pid).memory_info().rss / 2**20


def read_pss_mb(*pids):
    return sum(p.memory_full_info().pss for pid in pids for p in list_process_tree(pid)) / 10**6


def measure_event_latency_ms(sandbox, action, session_id, **fields):
    """Return the time from calling `action` until a subscriber sees `fields` on the session."""
    expected = {"session_id": session_id, **fields}.items()
    with sandbox.create_client() as client:
        client.raw_call("events.subscribe")
        started_at = time.perf_counter()
        action()
        session_updates = (
            message["params"].get("session", {}) for message in client.raw_notifications()
        )
        next(session for session in session_updates if expected <= session.items())
        return 1000 * (time.perf_counter() - started_at)
