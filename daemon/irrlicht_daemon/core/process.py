"""Platform-independent descriptions of a process."""

import os
from dataclasses import dataclass
from typing import NamedTuple

INIT_PID = 1


class ProcessKey(NamedTuple):
    """Identifies a process uniquely. A pid can be reused, so it is paired with the start time."""

    pid: int
    start_time: int


class ProcessStat(NamedTuple):
    """The attributes that are cheap to read for every process."""

    key: ProcessKey
    ppid: int
    name: str
    cpu_s: float
    resident_bytes: int
    threads: int = 1
    """The thread count on platforms where threads count against the task limit, else 1."""


class JobState(NamedTuple):
    """The job control state of a process. Both flags are false after it has exited."""

    is_stopped: bool = False
    is_in_foreground: bool = False
    """Whether it is in the foreground process group of its terminal."""


@dataclass(frozen=True)
class PeerCredentials:
    """The process at the other end of a Unix socket."""

    pid: int
    uid: int


def decode_os_string(text: str) -> str:
    """Return `text`, a name or path from the OS, with invalid UTF-8 replaced for use in JSON."""
    return os.fsencode(text).decode(errors="replace")


SHELLS = frozenset({"sh", "bash", "dash", "zsh", "fish", "ksh", "nu", "csh", "tcsh", "pwsh"})
