"""The machine's health, and what uses it."""

from typing import Literal

from pydantic import Field

from irrlicht_ipc.models.base import HostParams, Model

Level = Literal["healthy", "elevated", "critical"]


class Gauge(Model):
    level: Level
    used_pct: float | None
    """Null if the total is 0, as on a machine without swap."""
    used_bytes: int
    total_bytes: int


class Load(Model):
    level: Level
    avg_1m: float
    avg_5m: float
    avg_15m: float
    cores: int


class Pressure(Model):
    """Memory pressure: how much a shortage of memory delays processes."""

    level: Level
    stalled_pct: float | None
    """Linux only: the share of the last 10 s in which some process waited for memory."""


class Disk(Model):
    level: Level
    path: str
    free_bytes: int
    total_bytes: int


class Health(Model):
    level: Level
    """The worst of memory, load and pressure, and of swap while memory is not healthy."""
    memory: Gauge
    swap: Gauge
    load: Load
    pressure: Pressure | None = None
    disk: Disk | None = None
    """The disk of the home or of the temporary directory, whichever has less space left."""
    growth_bytes_per_hour: int | None = None
    """The growth of memory and swap use over the last 15 minutes; null in the first 5."""
    sampled_at: float


class HealthEvent(Model):
    health: Health


class Process(Model):
    pid: int
    pid_birth: int
    ppid: int
    name: str
    """The display name: `pytest`, not `python3`."""
    command: str
    session_id: str | None
    application: str
    memory_bytes: int
    """Swapped and compressed pages included; shared ones in proportion."""
    growth_bytes_per_min: int
    cpu_pct: int
    """As a percentage of one core."""
    protected: bool
    """Never stopped automatically."""
    can_stop: bool = True
    """False for init, Irrlicht itself and other users' processes."""
    host: str | None = None
    """The host's name under `[hosts]`; null for this machine."""


class Consumer(Model):
    """A session with its process tree, or an application with its helpers."""

    name: str
    session_id: str | None
    memory_bytes: int
    growth_bytes_per_min: int
    cpu_pct: int
    processes: int


class ProcessParams(HostParams):
    session_id: str | None = None
    """Only this session's tree."""
    by: Literal["memory", "cpu"] = "memory"
    limit: int = Field(default=15, ge=1, le=1000)


class ProcessList(Model):
    processes: list[Process]
    consumers: list[Consumer]
    sampled_at: float


class GpuProcess(Model):
    pid: int
    name: str | None = None
    """Null for a process that the daemon cannot see, as in another container."""
    session_id: str | None = None
    memory_bytes: int | None
    used_pct: int | None


class Gpu(Model):
    name: str
    used_pct: int | None
    memory_used_bytes: int | None
    memory_total_bytes: int | None
    """Null where it shares the machine's memory."""
    processes: list[GpuProcess]
    """The largest first. Only NVIDIA's driver reports them."""


class GpuList(Model):
    gpus: list[Gpu]


class HistoryParams(HostParams):
    span_s: float = Field(default=600, gt=0)


class Share(Model):
    name: str
    memory_bytes: int
    session_id: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """Absent for an application."""
    agent_pid: int | None = Field(default=None, exclude_if=lambda value: value is None)
    """The pid of the session's agent, which stays the same when it switches to another session."""


class HistoryPoint(Model):
    at: float
    memory_pct: float
    swap_pct: float | None
    load: float
    largest: list[Share]
    """The three largest sessions or applications."""


class History(Model):
    points: list[HistoryPoint]
    """Every 10 s for up to 2 hours, downsampled to at most 240. System sleep leaves a gap."""
