"""The platform-independent interface to processes and the kernel."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from irrlicht_daemon.core.process import ProcessKey, decode_os_string
from irrlicht_daemon.system.platform import kernel

list_pids = kernel.list_pids
read_change_token = kernel.read_change_token
read_stat = kernel.read_stat
read_cpu_time_ns = kernel.read_cpu_time_ns
read_job_state = kernel.read_job_state
read_cgroup = kernel.read_cgroup
read_unreclaimable_bytes = kernel.read_unreclaimable_bytes
read_shared_bytes = kernel.read_shared_bytes
read_written_bytes = kernel.read_written_bytes
read_output_bytes = kernel.read_output_bytes
list_written_files = kernel.list_written_files
read_memory_totals = kernel.read_memory_totals
read_memory_pressure = kernel.read_memory_pressure
trim_heap = kernel.trim_heap
limit_malloc_arenas = kernel.limit_malloc_arenas
get_start_time = kernel.get_start_time
wait_for_exit = kernel.wait_for_exit
get_peer_credentials = kernel.get_peer_credentials
read_boot_id = kernel.read_boot_id
get_os_name = kernel.get_os_name
read_watch_limit = kernel.read_watch_limit
parse_gpus = kernel.parse_gpus
START_TIME_IS_IN_TICKS = kernel.START_TIME_IS_IN_TICKS
MEMORY_IS_ELASTIC = kernel.MEMORY_IS_ELASTIC
WATCH_SEES_OPEN_FILES = kernel.WATCH_SEES_OPEN_FILES
GPU_COMMAND = kernel.GPU_COMMAND
MAX_SOCKET_PATH_BYTES = kernel.MAX_SOCKET_PATH_BYTES

PROCESS_ERRORS = (psutil.Error, OSError, RuntimeError, SystemError)
"""On macOS psutil 7.2 raises the last two sporadically, for arguments that it cannot read."""


@dataclass(frozen=True)
class ProcessContext:
    """The working directory and environment of a process."""

    cwd: str | None
    env: dict[str, str]


def get_machine_name() -> str:
    """Return the short host name, restricted to word characters and hyphens."""
    return re.sub(r"[^\w-]", "_", os.uname().nodename.partition(".")[0])[:64] or "unnamed"


def is_alive(key: ProcessKey) -> bool:
    """Return whether the process `key` exists and is not a zombie."""
    process = read_stat(key.pid)
    return process is not None and process.key == key


def send_signal(key: ProcessKey, signal_number: int) -> None:
    """Send a signal to the process `key`, but never to one that has reused its pid."""
    with suppress(*PROCESS_ERRORS):
        process = psutil.Process(key.pid)  # psutil checks the start time again when it signals
        if is_alive(key):
            process.send_signal(signal_number)


def read_argv(pid: int) -> tuple[str, ...]:
    return tuple(map(decode_os_string, _query_process(pid, psutil.Process.cmdline) or ()))


def list_descendant_argvs(pid: int, since: float) -> list[tuple[str, ...]]:
    """Return the arguments of each descendant of `pid` that started at `since` or later."""
    descendants = _query_process(pid, lambda process: process.children(recursive=True)) or ()
    return [
        tuple(_query_process(child.pid, psutil.Process.cmdline) or ())
        for child in descendants
        if (_query_process(child.pid, psutil.Process.create_time) or 0) >= since
    ]


def is_retitled(pid: int) -> bool:
    """Return whether `pid` has overwritten its arguments with a title, which cannot restart it."""
    arguments = kernel.read_raw_arguments(pid)
    has_spaces = bool(arguments) and " " in arguments[0] and not os.path.isfile(arguments[0])  # noqa: PTH113
    return has_spaces or arguments[-2:] == ["", ""]


def is_owned_by_user(pid: int) -> bool:
    """Return whether `pid` belongs to the daemon's user."""
    uids = _query_process(pid, psutil.Process.uids)
    return uids is not None and uids.real == os.getuid()


def get_session_leader(pid: int) -> int | None:
    """Return the leader of the POSIX session of `pid`. The leader may have exited."""
    with suppress(OSError):
        return os.getsid(pid)
    return None


def is_detached(pid: int) -> bool:
    """Return whether `pid` leads its own POSIX session."""
    return get_session_leader(pid) == pid


def is_job_of(pid: int, shell_pid: int) -> bool:
    """Return whether `pid` is in the session of `shell_pid` but in another process group."""
    with suppress(OSError):
        return os.getpgid(pid) != os.getpgid(shell_pid) and os.getsid(pid) == os.getsid(shell_pid)
    return False


def list_open_files(pid: int) -> list[str]:
    return [file.path for file in _query_process(pid, psutil.Process.open_files) or ()]


def list_listening_ports(pid: int) -> list[int]:
    connections = _query_process(pid, lambda process: process.net_connections("tcp")) or ()
    return [
        connection.laddr.port
        for connection in connections
        if connection.laddr and connection.status == psutil.CONN_LISTEN
    ]


def get_terminal(pid: int) -> str | None:
    """Return the path of the terminal device of `pid`, if it has one."""
    return _query_process(pid, kernel.get_terminal)


def read_context(pid: int) -> ProcessContext | None:
    """Return the working directory and environment of `pid`.

    Return None if it has exited or belongs to another user.
    """
    if not is_owned_by_user(pid):
        return None
    cwd = _query_process(pid, psutil.Process.cwd)
    env = _query_process(pid, psutil.Process.environ)
    return ProcessContext(decode_os_string(cwd) if cwd else None, env or {})


def _query_process[T](pid: int, query: Callable[[psutil.Process], T]) -> T | None:
    try:
        return query(psutil.Process(pid))
    except PROCESS_ERRORS:
        return None
