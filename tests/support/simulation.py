"""A simulated machine that drives the real `GuardianReducer` at the interval that it requests."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from irrlicht_daemon.config import Config
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.samples import (
    Limit,
    MachineSampled,
    NewProcess,
    OpenFile,
    ProcessesChanged,
    ProcessesSampled,
    ProcessSample,
    Volume,
)
from irrlicht_daemon.guardian.rules.reducer import GuardianReducer
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.sessions.rules.inputs import (
    AgentProcess,
    ProcessExited,
    ProcessFound,
    TreesMeasured,
)
from irrlicht_daemon.sessions.rules.reducer import SessionReducer
from irrlicht_ipc.models.machine import Pressure
from support.events import get_notification_name

MB, GB = 2**20, 2**30
START = 1_800_000_000.0
CORES = 16
DISK_BYTES = 500 * GB
SWAP_BYTES = 4 * GB
SHM_DEVICE = 1
"""The device number of /dev/shm."""
NOISE = 0.003
"""The maximum random error of a sample, as a fraction of its value or of total memory."""


@dataclass(eq=False)
class SimulatedProcess:
    key: ProcessKey
    ppid: int
    name: str
    size: float | Callable[[float], float]
    """The memory in bytes, or a function from the age in seconds to bytes."""
    started_at: float
    lifetime_s: float = math.inf
    writes_bytes_per_s: int = 0
    ports: tuple[int, ...] = ()
    detached: bool = False
    file: str | None = None
    """The file that it writes. A file under /dev/shm uses memory."""
    cgroup: str = "/user"
    threads: int | Callable[[float], float] = 1

    @property
    def pid(self):
        return self.key.pid

    def get_threads(self, now):
        return int(self.threads(now - self.started_at) if callable(self.threads) else self.threads)

    def get_memory_bytes(self, now):
        return int(self.size(now - self.started_at) if callable(self.size) else self.size)


class Machine:
    """A desktop with one terminal that runs one agent. Time advances in whole seconds."""

    def __init__(self, gigabytes=16, used_pct=40, seed=0, noise=NOISE, **config):
        self.now = START
        self.total = gigabytes * GB
        self.base_pct = used_pct
        self.swap_pct = 0
        self.swap_bytes = 0
        self.load = 1
        self.disk_free = 200 * GB
        self.shared_bytes = 0
        self.shared_size = self.total
        self.memory_limits = {}
        self.task_limit = 30_000
        self.mac_pressure = None
        self.random = random.Random(seed)
        self.noise = noise
        self.processes = {}
        self.published_events = []
        self.used_pcts = []
        self.exhausted_at = None
        self.full_scan_count = 0
        self._started = []
        self._exited = []
        self._last_pid = 0
        self._sample_at = START
        self.reducer = SessionReducer(900, {}.get)
        self.sessions = Sessions(self.reducer, lambda: self.now)
        self.guardian = GuardianReducer(
            self.sessions, Config.model_validate(config), self.sample_machine()
        )
        self.init = self.spawn("systemd", None)
        self.terminal = self.spawn("kitty", self.init)
        self.agent = self.launch_agent()

    def spawn(self, command, parent, size=0, launcher=None, claims=None, **attributes):
        """Start `command` under `parent`. `attributes` are further fields of the process."""
        argv = tuple(command.split()) if isinstance(command, str) else command
        self._last_pid += 1
        key = ProcessKey(self._last_pid, int(self.now))
        name = argv[0].rpartition("/")[2][:15]
        process = SimulatedProcess(
            key, parent.pid if parent else 0, name, size, self.now, **attributes
        )
        self.processes[key] = process
        claim = claims.key if claims else None
        role = "host" if {"app-server", "daemon"} & {*argv} and name != "irrlicht" else None
        attributes = {"role": role, "is_detached": process.detached}
        self._started.append(
            NewProcess(key, process.ppid, name, argv, launcher, claim, **attributes)
        )
        return process

    def launch_agent(self):
        """Start an agent in a new shell in the terminal."""
        return self.register_agent(self.spawn("claude", self.spawn("zsh", self.terminal), 50 * MB))

    def register_agent(self, agent):
        """Report the process `agent` to the session reducer, and return it."""
        agent_process = AgentProcess(agent.key, "claude-code", "/code/api", ("claude",), self.now)
        list(self.reducer.apply_input(ProcessFound(agent_process), self.now))
        return agent

    def kill(self, process):
        del self.processes[process.key]
        self._exited.append(process.key)
        if process.key in self.reducer.registry.processes:
            list(self.reducer.apply_input(ProcessExited(process.key), self.now))

    def run(self, seconds):
        """Advance by `seconds`, as the scanner and sampler would. Stop if memory is exhausted."""
        for _ in range(seconds):
            if self.exhausted_at:
                break
            self.now += 1
            for process in list(self.processes.values()):
                if (process.file or "").startswith("/dev/shm"):
                    self.shared_bytes += process.writes_bytes_per_s
                else:
                    self.disk_free -= process.writes_bytes_per_s
                if self.now - process.started_at >= process.lifetime_s:
                    self.kill(process)
            if self._started or self._exited:
                started = [
                    new_process
                    for new_process in self._started
                    if new_process.key in self.processes
                ]
                self.apply(ProcessesChanged(started, self._exited))
                self._started, self._exited = [], []
            sample = self.sample_machine()
            self.used_pcts.append(100 - 100 * sample.memory_available_bytes / self.total)
            if not all(limit.available for limit in (sample.memory, *sample.limits[1:])):
                self.exhausted_at = self.now
            elif self.now >= self._sample_at:
                self.apply(sample)
                if self.guardian.is_full_scan_due(self.now):
                    self.full_scan_count += 1
                    self.apply(self.sample_processes())
                self._sample_at = self.now + self.guardian.sampling.get_interval_s(self.now)
        return self

    def sleep(self, seconds):
        """Simulate a suspend: advance the clock by `seconds` without aging any process."""
        self.now = self._sample_at = self.now + seconds
        for process in self.processes.values():
            process.started_at += seconds

    def sample_machine(self):
        used = self.shared_bytes + self._sum_memory()
        used_fraction = (
            used / self.total + self.base_pct / 100 + self.random.uniform(-1, 1) * self.noise
        )
        swap = (
            self.swap_bytes,
            min(self.swap_bytes, max(0, int((used_fraction - 0.97) * self.total))),
        )
        used_fraction -= swap[1] / self.total
        if self.swap_pct:
            swap = SWAP_BYTES, int(SWAP_BYTES * self.swap_pct / 100)
        level = "healthy"
        if used_fraction > 0.98:
            level = "critical"
        elif used_fraction > 0.94:
            level = "elevated"
        disk = Volume("/home", self.disk_free, DISK_BYTES)
        free_bytes = self.shared_size - self.shared_bytes
        tasks = sum(process.get_threads(self.now) for process in self.processes.values())
        cgroup_limits = self.memory_limits.items()
        return MachineSampled(
            self.now,
            self.total,
            max(0, int((1 - used_fraction) * self.total)),
            *swap,
            (self.load,) * 3,
            CORES,
            Pressure(
                level=self.mac_pressure or level, stalled_pct=None if self.mac_pressure else 0
            ),
            disk,
            (disk, Volume("/dev/shm", free_bytes, self.shared_size, SHM_DEVICE, True)),
            (
                Limit("tasks", "/user", tasks, self.task_limit),
                *(
                    Limit("memory", name, self._sum_memory(name), size)
                    for name, size in cgroup_limits
                ),
            ),
            self.shared_bytes,
            self.mac_pressure is not None,
        )

    def sample_processes(self):
        with_writes = self.guardian.sampling.should_sample_writes(self.now)
        samples = []
        files = []
        for key, process in self.processes.items():
            size = process.get_memory_bytes(self.now) * (
                1 + self.random.uniform(-1, 1) * self.noise
            )
            written = int(process.writes_bytes_per_s * (self.now - process.started_at))
            device = SHM_DEVICE if (process.file or "").startswith("/dev/shm") else 0
            if with_writes and process.file:
                files.append(OpenFile(key, process.file, device, written))
            disk_bytes = written if with_writes and not device else None
            threads = process.get_threads(self.now)
            samples.append(ProcessSample(key, int(size), 0, disk_bytes, process.cgroup, threads))
        ports = {
            key: list(process.ports) for key, process in self.processes.items() if process.ports
        }
        return ProcessesSampled(self.now, samples, ports, files)

    def _sum_memory(self, cgroup=""):
        return sum(
            process.get_memory_bytes(self.now)
            for process in self.processes.values()
            if process.cgroup.startswith(cgroup)
        )

    def apply(self, event):
        """Reduce `event`, and record each output as `(time, method, event)`."""
        self.published_events += [(self.now, *entry) for entry in self._reduce(event)]

    def get_tree_node(self, process):
        return self.guardian.process_tree.get(process.key)

    def list_alerts(self, kind=None):
        return [
            alert
            for alert in self.guardian.alerts.list_alerts().alerts
            if kind in (None, alert.kind)
        ]

    def list_notifications(self):
        """Return `(time, notification)` for each notification, without the silent updates."""
        return [
            (at, notification)
            for at, notification in self.list_posted()
            if not notification.is_update
        ]

    def list_posted(self):
        """Return `(time, notification)` for each notification, including the silent updates."""
        return [
            (at, event.notice)
            for at, method, event in self.published_events
            if method == "notice_posted"
        ]

    def list_raised(self, kind=None):
        """Return `(time, alert)` for each time that an alert of `kind` was raised or escalated."""
        entries = [
            (at, event.alert)
            for at, method, event in self.published_events
            if method == "alert_raised"
        ]
        return [(at, alert) for at, alert in entries if kind in (None, alert.kind)]

    def _reduce(self, input_event):
        for event in self.guardian.fold(input_event, self.now):
            if isinstance(event, TreesMeasured):
                list(self.reducer.apply_input(event, self.now))
            elif get_notification_name(event) != "health_updated":
                yield get_notification_name(event), event
