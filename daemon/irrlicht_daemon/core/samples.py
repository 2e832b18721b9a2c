"""Measurements of the machine and its processes, and the events that carry them."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_ipc.models.machine import Pressure

Role = Literal["agent", "host"]
"""Derived from the command line: an agent, with or without a session, or a session server."""


class MemoryTotals(NamedTuple):
    total_bytes: int
    available_bytes: int
    swap_total_bytes: int
    swap_used_bytes: int
    shared_bytes: int = 0
    """tmpfs files and shared memory segments, which can outlive every process."""


class Volume(NamedTuple):
    path: str
    free_bytes: int
    total_bytes: int
    device: int = 0
    in_memory: bool = False


class Limit(NamedTuple):
    """The usage and maximum of a resource, in bytes or in tasks (processes and threads)."""

    resource: Literal["memory", "tasks"]
    scope: str
    """`machine`, `user`, or a cgroup's path."""
    used: int
    """Excludes memory that the kernel can reclaim."""
    maximum: int
    swapped: int = 0
    swap_available: int = 0

    @property
    def available(self) -> int:
        return max(0, self.maximum - self.used) + self.swap_available


class TaskLimits(NamedTuple):
    """The maximum task counts of the machine and of the user. None means no known limit."""

    machine: int | None
    user: int | None


@dataclass(frozen=True)
class MachineSampled:
    at: float
    memory_total_bytes: int
    memory_available_bytes: int
    swap_total_bytes: int
    swap_used_bytes: int
    load: tuple[float, float, float]
    cores: int
    pressure: Pressure | None = None
    disk: Volume | None = None
    """The volume of the home or of the temporary directory, whichever has less free space."""
    volumes: tuple[Volume, ...] = ()
    limits: tuple[Limit, ...] = ()
    memory_shared_bytes: int = 0
    memory_is_elastic: bool = False
    """Memory is compressed and swap grows on demand, so only `pressure` indicates a shortage."""

    @property
    def memory(self) -> Limit:
        return Limit(
            "memory",
            "machine",
            used=self.memory_total_bytes - self.memory_available_bytes,
            maximum=self.memory_total_bytes,
            swapped=self.swap_used_bytes,
            swap_available=self.swap_total_bytes - self.swap_used_bytes,
        )


@dataclass(frozen=True)
class NewProcess:
    """A process that has just started, or has executed another program."""

    key: ProcessKey
    ppid: int
    name: str
    argv: tuple[str, ...]
    launcher: str | None = None
    """The desktop entry that started it."""
    claimed_agent: ProcessKey | None = None
    """The agent named in its environment. Set only if its original parent was never observed."""
    is_other_user: bool = False
    """Whether it belongs to another user."""
    role: Role | None = None
    is_detached: bool = False
    """Whether it leads its own POSIX session, and so is expected to outlive its parent."""
    has_terminal: bool = True
    """Checked only for shells: in `curl … | sh`, a non-interactive one has no script argument."""


@dataclass(frozen=True)
class ProcessesChanged:
    added: list[NewProcess]
    removed: list[ProcessKey]


class ProcessSample(NamedTuple):
    key: ProcessKey
    memory_bytes: int
    cpu_s: float
    written_bytes: int | None = None
    cgroup: str = ""
    threads: int = 1


class OpenFile(NamedTuple):
    process_key: ProcessKey
    path: str
    device: int
    size_bytes: int
    """The allocated size, which for a sparse file is less than its length."""


@dataclass(frozen=True)
class ProcessesSampled:
    at: float
    samples: list[ProcessSample]
    ports: dict[ProcessKey, list[int]] = field(default_factory=dict)
    """The listening ports, only of processes whose session has ended."""
    files: list[OpenFile] = field(default_factory=list)
    """The files that the most active writers have open, only while a volume is filling up."""
