"""Owns the guardian's state, and samples the machine at the interval that the rules set."""

import trio

from irrlicht_daemon.app import App
from irrlicht_daemon.config.live import SettingsUpdated
from irrlicht_daemon.core.process import ProcessKey, ProcessStat
from irrlicht_daemon.core.samples import MachineSampled, ProcessesChanged, ProcessesSampled
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.guardian.rules.inputs import Dismissed, Input, Paused, Stopping
from irrlicht_daemon.guardian.rules.reducer import GuardianReducer
from irrlicht_daemon.sessions.collectors.process_scanner import ProcessScanner
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.machine import MachineMeter
from irrlicht_daemon.system.open_files import FileMeter
from irrlicht_daemon.system.process_memory import MemoryMeter

MAX_PORT_LOOKUPS = 50


class Monitor:
    """Feeds inputs to the `GuardianReducer` and publishes its events."""

    def __init__(self, app: App, sessions: Sessions, first_sample: MachineSampled) -> None:
        self.reducer = GuardianReducer(sessions, app.config, first_sample)
        self.guardian = Guardian(self.reducer)
        self.sessions = sessions
        self._app = app
        app.bus.subscribe(self.apply, ProcessesChanged)
        app.bus.subscribe(self.apply, Dismissed)
        app.bus.subscribe(self.apply, Stopping)
        app.bus.subscribe(self.apply, Paused)
        app.bus.subscribe(lambda _: self.reducer.configure(app.config), SettingsUpdated)

    def apply(self, input_event: Input) -> None:
        """Reduce `input_event` and publish the resulting events."""
        for event in self.reducer.fold(input_event, self._app.clock()):
            self._app.bus.publish(event)


class Sampler:
    """Samples the machine on every tick, and all processes when a full scan is due."""

    def __init__(self, app: App, monitor: Monitor, scanner: ProcessScanner) -> None:
        self._clock = app.clock
        self._monitor = monitor
        self._scanner = scanner
        self._machine_meter = MachineMeter()
        self._memory_meter = MemoryMeter()
        self._file_meter = FileMeter()
        self._scan_lock = trio.Lock()

    async def run(self) -> None:
        reducer = self._monitor.reducer
        while True:
            started_at = trio.current_time()
            self._monitor.apply(self._machine_meter.sample())
            if reducer.is_full_scan_due(self._clock()):
                await self.run_full_scan()
            await trio.sleep_until(int(started_at) + reducer.sampling.get_interval_s(self._clock()))

    async def run_full_scan(self) -> None:
        """Sample every process now."""
        async with self._scan_lock:
            stats = self._scanner.scan(full=True)
            now = self._clock()
            reducer = self._monitor.reducer
            processes = reducer.process_tree.processes.values()
            orphans = [
                process.key for process in processes if process.origin and process.origin.ended_at
            ]
            with_writes = reducer.sampling.should_sample_writes(now)
            # Use a thread: reading a process's memory blocks while it is being paged.
            sampled = await run_off_loop(self._measure, now, stats, orphans, with_writes)
            self._monitor.apply(sampled)
            self._update_watched_resources()

    def _update_watched_resources(self) -> None:
        """Point the machine meter at the sessions' cgroups, pids and directories.

        Irrlicht's cgroup is included to cover the user's slice and any enclosing container.
        """
        processes = self._monitor.reducer.process_tree.processes.values()
        agents = self._monitor.sessions.agent_processes.values()
        self._machine_meter.set_targets(
            {process.cgroup for process in processes if process.origin or process.is_irrlicht},
            [agent.key.pid for agent in agents],
            {agent.cwd for agent in agents if agent.cwd},
            sum(process.threads for process in processes if not process.is_foreign),
        )

    def _measure(
        self, now: float, stats: list[ProcessStat], orphans: list[ProcessKey], with_writes: bool
    ) -> ProcessesSampled:
        os_api.trim_heap()
        ports = {key: os_api.list_listening_ports(key.pid) for key in orphans[:MAX_PORT_LOOKUPS]}
        samples = self._memory_meter.measure(stats, with_writes=with_writes)
        return ProcessesSampled(
            now, samples, ports, self._file_meter.measure(stats if with_writes else ())
        )
