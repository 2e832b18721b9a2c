"""Reads processes and memory on Linux directly from /proc, which is ten times as fast as psutil."""

import ctypes
import fcntl
import os
import platform
import re
import socket
import struct
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from stat import S_ISREG, S_IWUSR

import psutil
import trio

from irrlicht_daemon.core.process import (
    INIT_PID,
    JobState,
    PeerCredentials,
    ProcessKey,
    ProcessStat,
    decode_os_string,
)
from irrlicht_daemon.core.samples import MemoryTotals, OpenFile
from irrlicht_daemon.core.text import format_size
from irrlicht_daemon.system.linux.procfs import read
from irrlicht_daemon.system.programs import Probe
from irrlicht_ipc.models.machine import GpuList, Level, Pressure
from irrlicht_ipc.redaction import redact

assert sys.platform == "linux"

START_TIME_IS_IN_TICKS = True
"""Start times are clock ticks since boot, which is also how other programs record them."""
MEMORY_IS_ELASTIC = False
WATCH_SEES_OPEN_FILES = True
MAX_SOCKET_PATH_BYTES = 107
MAX_DESCRIPTORS_READ = 2000
GPU_COMMAND = (sys.executable, "-P", "-m", "irrlicht_daemon.system.linux.nvml")
_JOURNAL_OPTIONS = "--priority=warning --since=-10min --reverse --no-hostname --quiet --lines=12"
SYSTEM_PROBES: dict[str, Probe] = {"System log": (["journalctl", *_JOURNAL_OPTIONS.split()], "")}

_TERMINAL_PREFIXES = ("/dev/pts/", "/dev/tty")
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# From <asm-generic/unistd.h>. x86-64 uses the same number.
_SYS_PIDFD_OPEN = 434
# From <linux/pidfd.h>. Of `pidfd_info`: mask and exit_code.
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8
_PIDFD_INFO = struct.Struct("=Q52xi")
# From <linux/posix-timers.h>.
_CPUCLOCK_SCHED = 2
# From <malloc.h>.
_M_ARENA_MAX = -8

_libc = ctypes.CDLL(None, use_errno=True)


def list_pids() -> set[int]:
    return set(map(int, filter(str.isdecimal, os.listdir("/proc"))))  # noqa: PTH208


def read_change_token() -> bytes | None:
    """Return the task count and the newest pid, which change whenever a process starts or exits."""
    counts = read("/proc/loadavg").partition(b"/")[2]
    return None if counts.split() in ([], [b"0", b"0"]) else counts  # a sandbox may report 0


def read_stat(pid: int) -> ProcessStat | None:
    """Return the attributes of `pid`, or None if it has exited or is a zombie."""
    before, _, after = read(f"/proc/{pid}/stat").rpartition(b")")
    fields = after.split(maxsplit=22)
    if not fields or fields[0] in b"ZX":
        return None
    return ProcessStat(
        ProcessKey(pid, int(fields[19])),
        int(fields[1]),
        before.partition(b"(")[2].decode(errors="replace"),
        (int(fields[11]) + int(fields[12])) / _TICKS_PER_S,
        int(fields[21]) * _PAGE_BYTES,
        int(fields[17]),
    )


def read_cpu_time_ns(pid: int) -> int | None:
    """Return the CPU time of all threads of `pid`, at 10% of the cost of `read_stat`.

    The clock id is computed as in clock_getcpuclockid(3).
    """
    try:
        return time.clock_gettime_ns(~pid << 3 | _CPUCLOCK_SCHED)
    except OSError:
        return None


def read_job_state(pid: int) -> JobState:
    match read(f"/proc/{pid}/stat").rpartition(b")")[2].split(maxsplit=6):
        case [state, _, group, _, _, foreground_group, _]:
            return JobState(state == b"T", group == foreground_group)
    return JobState()


def read_raw_arguments(pid: int) -> list[str]:
    """Return the unparsed argv of `pid`. psutil would split a process title at its spaces."""
    return os.fsdecode(read(f"/proc/{pid}/cmdline")).removesuffix("\0").split("\0")


def read_cgroup(pid: int) -> str:
    """Return the path of `pid` in the unified cgroup hierarchy, or ""."""
    return os.fsdecode((b"\n" + read(f"/proc/{pid}/cgroup")).partition(b"\n0::")[2].rstrip())


def read_unreclaimable_bytes(process: ProcessStat) -> int:
    """Return the anonymous, shared and swapped memory of `process`.

    File pages are excluded, since the kernel can reclaim them.
    """
    status = read(f"/proc/{process.key.pid}/status")
    return _sum_kb_fields(status, b"RssAnon", b"RssShmem", b"VmSwap")


def read_shared_bytes(pid: int) -> int:
    """Return the unreclaimable bytes of `pid` that are other processes' proportional share.

    This is slow for a large process.
    """
    rollup = read(f"/proc/{pid}/smaps_rollup")
    if b"Pss_Anon" not in rollup:
        return 0
    status = read(f"/proc/{pid}/status")
    total_bytes = _sum_kb_fields(rollup, b"Anonymous", b"Swap") + _sum_kb_fields(
        status, b"RssShmem"
    )
    return max(0, total_bytes - _sum_kb_fields(rollup, b"Pss_Anon", b"Pss_Shmem", b"SwapPss"))


def read_written_bytes(pid: int) -> int | None:
    """Return the bytes that `pid` has written to storage."""
    match = re.search(rb"\nwrite_bytes: (\d+)", read(f"/proc/{pid}/io"))
    return int(match[1]) if match else None


def read_output_bytes(pid: int) -> int | None:
    """Return the bytes that `pid` has written anywhere, including to tmpfs."""
    match = re.search(rb"\nwchar: (\d+)", read(f"/proc/{pid}/io"))
    return int(match[1]) if match else None


def list_written_files(key: ProcessKey) -> list[OpenFile]:
    """Return the files that `key` has open for writing.

    Unlike psutil, include deleted files, which also occupy space.
    """
    files = []
    with suppress(OSError), os.scandir(f"/proc/{key.pid}/fd") as links:
        for link in islice(links, MAX_DESCRIPTORS_READ):
            with suppress(OSError):
                if not link.stat(follow_symlinks=False).st_mode & S_IWUSR:
                    continue
                file = link.stat()
                if S_ISREG(file.st_mode):
                    path = decode_os_string(os.readlink(link))  # noqa: PTH115
                    files.append(OpenFile(key, path, file.st_dev, 512 * file.st_blocks))
    return files


def read_memory_totals() -> MemoryTotals:
    table = b"\n" + read("/proc/meminfo")
    names = b"MemTotal", b"MemAvailable", b"SwapTotal", b"SwapFree", b"Shmem"
    total, available, swap, free_swap, shared = (_sum_kb_fields(table, name) for name in names)
    return MemoryTotals(total, min(available, total), swap, swap - free_swap, shared)


def read_memory_pressure() -> Pressure | None:
    """Read the PSI, in which `some` is the time that any task stalled and `full` that all did."""
    stalls = re.findall(rb"avg10=([\d.]+)", read("/proc/pressure/memory"))
    if len(stalls) != 2:
        return None
    some, full = map(float, stalls)
    level: Level = "healthy"
    if full >= 25:
        level = "critical"
    elif some >= 10:
        level = "elevated"
    return Pressure(level=level, stalled_pct=some)


def trim_heap() -> None:
    """Return the free heap pages that glibc retains after a burst of work to the OS."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def limit_malloc_arenas() -> None:
    """Limit glibc to one malloc arena. It would use one per thread, but only one runs at a time."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_ARENA_MAX, 1)


def get_start_time(key: ProcessKey) -> float:
    """Return the start time of `key` as a Unix timestamp."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + key.start_time / _TICKS_PER_S


async def wait_for_exit(key: ProcessKey) -> int | None:
    """Wait until `key` exits, and return its wait status, or None if that is unavailable."""
    try:
        pidfd = _open_pidfd(key.pid)
    except ProcessLookupError:
        return None
    try:
        process = read_stat(key.pid)
        if process and process.key == key:
            await trio.lowlevel.wait_readable(pidfd)
            return _read_wait_status(key, pidfd)
        return None
    finally:
        os.close(pidfd)


def _open_pidfd(pid: int) -> int:
    """Call pidfd_open(2). Builds for an old glibc, such as conda's, lack `os.pidfd_open`."""
    pidfd: int = _libc.syscall(_SYS_PIDFD_OPEN, pid, 0)
    if pidfd < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    return pidfd


def _read_wait_status(key: ProcessKey, pidfd: int) -> int | None:
    """Read the status from the zombie or, once it is reaped, from `pidfd` (Linux 6.15 or later)."""
    fields = read(f"/proc/{key.pid}/stat").rpartition(b")")[2].split()
    # Without permission, `exit_code` reads as 0, but so does `wchan`, which is 1 for a zombie.
    if len(fields) > 49 and int(fields[19]) == key.start_time:
        return int(fields[49]) if fields[32] == b"1" or int(fields[49]) else None
    with suppress(OSError):
        request = _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)
        result_mask, status = _PIDFD_INFO.unpack(fcntl.ioctl(pidfd, _PIDFD_GET_INFO, request))
        return int(status) if result_mask & _PIDFD_INFO_EXIT else None
    return None


def get_peer_credentials(connection: trio.socket.SocketType) -> PeerCredentials:
    """Return the pid and uid of the process at the other end of `connection`."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, _ = struct.unpack("iII", credentials)
    return PeerCredentials(pid, uid)


def get_terminal(process: psutil.Process) -> str | None:
    """Return the terminal of `process`.

    The descriptors are checked first, since psutil caches the device list and misses terminals
    opened later.
    """
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            device = os.readlink(f"/proc/{process.pid}/fd/{descriptor}")  # noqa: PTH115
            if device.startswith(_TERMINAL_PREFIXES):
                return device
    return process.terminal()


async def read_boot_id() -> str | None:
    """Return an identifier of this boot.

    Unlike the boot time, it is unaffected by clock changes.
    """
    kernel_boot_id = read("/proc/sys/kernel/random/boot_id").decode().strip()
    if not kernel_boot_id:
        return None
    # A restarted container keeps the kernel's boot id, but has a new init process.
    init_process = read_stat(INIT_PID)
    return f"{kernel_boot_id}/{init_process.key.start_time}" if init_process else kernel_boot_id


def get_os_name() -> str:
    with suppress(OSError):
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    return "Linux"


def read_watch_limit() -> int | None:
    """Return the maximum number of inotify watches per user, or None if it is unknown."""
    return int(read("/proc/sys/fs/inotify/max_user_watches") or 0) or None


def parse_gpus(output: bytes) -> GpuList:
    return GpuList.model_validate_json(output)


def build_process_probes(pid: int) -> dict[str, Probe]:
    """Return the advisor's diagnostic probes for `pid`, by title."""
    return {"Memory map": partial(_list_largest_mappings, pid)}


def _list_largest_mappings(pid: int) -> list[str]:
    """Parse smaps line by line: psutil would load all of it, which is megabytes for a browser."""
    bytes_by_name = Counter[str]()
    name = ""
    with Path(f"/proc/{pid}/smaps").open(errors="replace") as file:
        for line in file:
            field, *rest = line.split(maxsplit=5)
            if not field.endswith(":"):
                name = Path(rest[4].strip()).name if rest[4:] else "[anonymous]"
            elif field in ("Rss:", "Swap:"):
                bytes_by_name[name] += int(rest[0]) * 1024
    return [
        f"{format_size(amount)} {redact(name)}" for name, amount in bytes_by_name.most_common(5)
    ]


def _sum_kb_fields(table: bytes, *names: bytes) -> int:
    """Return the sum, in bytes, of the fields `names` in a `table` such as /proc/PID/status."""
    rows = (table.partition(b"\n%s:" % name)[2].split(maxsplit=1) for name in names)
    return 1024 * sum(int(row[0]) for row in rows if row)
