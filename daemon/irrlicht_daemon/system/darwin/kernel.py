"""Reads processes and memory on macOS, through psutil and libSystem."""

import ctypes
import os
import platform
import select
import struct
import sys
from contextlib import closing, suppress

import psutil
import trio

from irrlicht_daemon.core.process import (
    JobState,
    PeerCredentials,
    ProcessKey,
    ProcessStat,
    decode_os_string,
)
from irrlicht_daemon.core.samples import MemoryTotals, OpenFile
from irrlicht_daemon.system import programs
from irrlicht_ipc.models.machine import GpuList, Level, Pressure
lazy from irrlicht_daemon.system.darwin import gpu

assert sys.platform == "darwin"

START_TIME_IS_IN_TICKS = False
MEMORY_IS_ELASTIC = True
WATCH_SEES_OPEN_FILES = False
"""FSEvents reports an append only when the file is closed."""
MAX_SOCKET_PATH_BYTES = 103
GPU_COMMAND = ("/usr/sbin/ioreg", "-a", "-r", "-d", "1", "-c", "IOAccelerator")
_MEMORY_LOG = 'process == "kernel" AND eventMessage CONTAINS "memorystatus"'
SYSTEM_PROBES: dict[str, programs.Probe] = {
    "vm_stat": (["vm_stat"], ""),
    "System log": (
        ["log", "show", "--last", "10m", "--style", "compact", "--predicate", _MEMORY_LOG],
        "",
    ),
}
SYSCTL_TIMEOUT_S = 5

# From <sys/un.h> and <sys/ucred.h>.
_SOL_LOCAL, _LOCAL_PEERCRED, _LOCAL_PEERPID = 0, 1, 2
_XUCRED_BYTES = 76
# From <sys/event.h>. The `select` module does not define it.
_NOTE_EXITSTATUS = 0x04000000
# From <sys/resource.h>: a 16-byte uuid, then 18 counters of 64 bits.
_RUSAGE_INFO_V2, _RUSAGE_V2_BYTES = 2, 160
_PHYS_FOOTPRINT_OFFSET, _DISKIO_BYTESWRITTEN_OFFSET = 72, 152
# From <sys/proc_info.h> and <sys/proc.h>. Of `proc_bsdinfo`: pbi_status, pbi_pgid and e_tpgid.
_PROC_PIDTBSDINFO, _SSTOP = 3, 4
_BSDINFO = struct.Struct("=4xI92xI8xI20x")
# From <mach/host_info.h>. Of `vm_statistics64`: free_count and inactive_count.
_HOST_VM_INFO64, _HOST_INFO_MAX = 4, 1024
_FREE_INDEX, _INACTIVE_INDEX = 0, 2
# From <sys/sysctl.h>. Of `xsw_usage`: xsu_total and xsu_used.
_SWAP_USAGE = struct.Struct("=Q8xQ8x")
_UINT64, _INT = struct.Struct("=Q"), struct.Struct("=i")
_ERRORS = (psutil.Error, OSError, RuntimeError, SystemError)
_KERNEL_PID = 0
"""The parent of launchd and of itself, so an ancestor walk that reached it would never end."""
_PRESSURE_LEVELS: dict[int, Level] = {1: "healthy", 2: "elevated", 4: "critical"}

_system = ctypes.CDLL("/usr/lib/libSystem.B.dylib")
_host_port = _system.mach_host_self()


def list_pids() -> set[int]:
    return set(psutil.pids()) - {_KERNEL_PID}


def read_change_token() -> bytes | None:
    """Return None: macOS has no change indicator that is cheaper than listing the processes."""
    return None


def read_stat(pid: int) -> ProcessStat | None:
    """Return the attributes of `pid`, or None if it has exited. Another user's has zero metrics."""
    if pid == _KERNEL_PID:
        return None
    try:
        process = psutil.Process(pid)
        with process.oneshot():
            if process.status() == psutil.STATUS_ZOMBIE:
                return None
            # The public `create_time` changes when the clock is set, which would change every key.
            create_time = process._proc.create_time(monotonic=True)  # type: ignore[attr-defined]
            key = ProcessKey(pid, round(create_time * 1e6))
            cpu_s, resident_bytes = 0.0, 0
            with suppress(psutil.AccessDenied, RuntimeError, SystemError):
                cpu_s, resident_bytes = sum(process.cpu_times()[:2]), process.memory_info().rss
            return ProcessStat(
                key,
                process.ppid(),
                decode_os_string(_get_process_name(process)),
                cpu_s,
                resident_bytes,
            )
    except _ERRORS:
        return None


def read_cpu_time_ns(_pid: int) -> int | None:
    """Return None: macOS has no source of CPU time that is cheaper than `read_stat`."""
    return None


def read_job_state(pid: int) -> JobState:
    info = ctypes.create_string_buffer(_BSDINFO.size)
    size = _system.proc_pidinfo(pid, _PROC_PIDTBSDINFO, ctypes.c_uint64(0), info, _BSDINFO.size)
    if size != _BSDINFO.size:
        return JobState()
    status, group, foreground_group = _BSDINFO.unpack(info.raw)
    return JobState(status == _SSTOP, group == foreground_group)


def read_raw_arguments(pid: int) -> list[str]:
    with suppress(*_ERRORS):
        return psutil.Process(pid).cmdline()
    return []


def read_cgroup(_pid: int) -> str:
    return ""


def read_unreclaimable_bytes(process: ProcessStat) -> int:
    """Return the physical footprint, as in Activity Monitor.

    RSS would miss a leak, whose cold pages are compressed.
    """
    footprint = _read_rusage_field(process.key.pid, _PHYS_FOOTPRINT_OFFSET)
    return process.resident_bytes if footprint is None else footprint


def read_shared_bytes(pid: int) -> int:
    """Return 0: the footprint already charges each page to one process."""
    return 0


def read_written_bytes(pid: int) -> int | None:
    return _read_rusage_field(pid, _DISKIO_BYTESWRITTEN_OFFSET)


read_output_bytes = read_written_bytes


def list_written_files(key: ProcessKey) -> list[OpenFile]:
    """Return the open files of `key`. Read-only ones are included, since psutil reports no mode."""
    files = []
    with suppress(*_ERRORS):
        for open_file in psutil.Process(key.pid).open_files():
            with suppress(OSError):
                file = os.stat(open_file.path)  # noqa: PTH116
                path = decode_os_string(open_file.path)
                files.append(OpenFile(key, path, file.st_dev, 512 * file.st_blocks))
    return files


def read_memory_totals() -> MemoryTotals:
    """Compute the same metrics as psutil 7.2, whose buffer is too small for those of macOS 27."""
    pages = (ctypes.c_uint32 * _HOST_INFO_MAX)()
    count = ctypes.c_uint32(_HOST_INFO_MAX)
    status = _system.host_statistics64(_host_port, _HOST_VM_INFO64, pages, ctypes.byref(count))
    total = _read_sysctl(b"hw.memsize", _UINT64)
    if status or not total:
        raise OSError(f"cannot read the kernel's memory statistics (status {status})")
    available_bytes = (pages[_FREE_INDEX] + pages[_INACTIVE_INDEX]) * os.sysconf("SC_PAGE_SIZE")
    swap_total_bytes, swap_used_bytes = _read_sysctl(b"vm.swapusage", _SWAP_USAGE) or (0, 0)
    return MemoryTotals(total[0], available_bytes, swap_total_bytes, swap_used_bytes)


def read_memory_pressure() -> Pressure | None:
    level = _read_sysctl(b"kern.memorystatus_vm_pressure_level", _INT)
    pressure_level = _PRESSURE_LEVELS.get(level[0]) if level else None
    return Pressure(level=pressure_level, stalled_pct=None) if pressure_level else None


def trim_heap() -> None:
    """Do nothing: the allocator releases free memory by itself under pressure."""


def limit_malloc_arenas() -> None:
    """Do nothing: the allocator has no arena limit."""


def get_start_time(key: ProcessKey) -> float:
    return key.start_time / 1e6


async def wait_for_exit(key: ProcessKey) -> int | None:
    """Return the wait status, or None if the process has already exited or cannot be signalled."""
    with closing(select.kqueue()) as queue, suppress(ProcessLookupError):
        _register_exit_event(queue, key.pid)
        process = read_stat(key.pid)
        if process and process.key == key:
            await trio.lowlevel.wait_readable(queue.fileno())
            for event in queue.control(None, 1, 0):
                if event.fflags & _NOTE_EXITSTATUS:
                    return int(event.data)
    return None


def _register_exit_event(queue: select.kqueue, pid: int) -> None:
    """XNU refuses NOTE_EXITSTATUS with EACCES unless the caller is the parent or may kill `pid`."""

    def register(fflags: int) -> None:
        queue.control([select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, fflags)], 0)

    try:
        register(select.KQ_NOTE_EXIT | _NOTE_EXITSTATUS)
    except PermissionError:
        register(select.KQ_NOTE_EXIT)


def get_peer_credentials(connection: trio.socket.SocketType) -> PeerCredentials:
    credentials = connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES)
    _version, uid = struct.unpack_from("II", credentials)
    try:
        return PeerCredentials(connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID), uid)
    except OSError:  # The peer has disconnected, as a hook does. Its data is still readable.
        return PeerCredentials(_KERNEL_PID, uid)


def get_terminal(process: psutil.Process) -> str | None:
    """Return the terminal of `process`.

    psutil's device cache is cleared, since it would miss every terminal opened later.
    """
    psutil._psposix.get_terminal_map.cache_clear()  # type: ignore[attr-defined]
    return process.terminal()


async def read_boot_id() -> str | None:
    command = ["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"]
    return await programs.search(r"(\S+)", command, SYSCTL_TIMEOUT_S)


def get_os_name() -> str:
    return f"macOS {platform.mac_ver()[0]}"


def read_watch_limit() -> int | None:
    """Return None: FSEvents watches a whole tree without a per-directory limit."""
    return None


def parse_gpus(output: bytes) -> GpuList:
    return gpu.parse(output)


def build_process_probes(pid: int) -> dict[str, programs.Probe]:
    sample = ["sample", str(pid), "1", "-file", "/dev/stdout"]
    return {
        "Memory map": (["vmmap", "-summary", str(pid)], "Physical footprint"),
        "Busiest functions": (sample, "Sort by top of stack"),
    }


def _get_process_name(process: psutil.Process) -> str:
    """Return the name of `process`, even if psutil cannot complete it from the arguments."""
    try:
        return process.name()
    except RuntimeError, SystemError:
        return str(process._proc.name())  # type: ignore[attr-defined]


def _read_sysctl(name: bytes, layout: struct.Struct) -> tuple[int, ...] | None:
    value = ctypes.create_string_buffer(layout.size)
    size = ctypes.c_size_t(layout.size)
    failed = _system.sysctlbyname(name, value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return None if failed else layout.unpack(value.raw)


def _read_rusage_field(pid: int, offset: int) -> int | None:
    """Return the counter at `offset` of the rusage of `pid`, or None for another user's process."""
    info = ctypes.create_string_buffer(_RUSAGE_V2_BYTES)
    if _system.proc_pid_rusage(pid, _RUSAGE_INFO_V2, info):
        return None
    return int.from_bytes(info.raw[offset : offset + 8], sys.byteorder)
