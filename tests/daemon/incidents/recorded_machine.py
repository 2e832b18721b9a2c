"""The simulated machine with a real recorder and crash watcher, on trio's mock clock."""

from contextlib import asynccontextmanager

import trio
import trio.testing

from irrlicht_daemon.actions.proposals import ProposalManager
from irrlicht_daemon.incidents.archive import Archive
from irrlicht_daemon.incidents.crashes import CrashWatcher
from irrlicht_daemon.incidents.recorder import IncidentRecorder
from irrlicht_daemon.sessions.rules.inputs import ProcessExited
from support.components import Components
from support.simulation import Machine

NO_SUCH_PID = 2**22
"""Above the kernel's limit, so that no simulated process is taken for a real one."""


class RecordedMachine(Machine):
    def __init__(self, folder, clock, **options):
        super().__init__(**options)
        self.directory = folder
        self.clock = clock
        self.warnings = []
        self._last_pid = NO_SUCH_PID
        self.parts = parts = Components(
            self.guardian.config, self.sample_machine(), lambda: self.now, folder
        )
        self.reducer, self.guardian = parts.tracker.reducer, parts.monitor.reducer
        parts.app.supervisor.report_warning = lambda _, message: self.warnings.append(message)
        self.processes, self._met = {}, []
        self.init = self.spawn("systemd", None)
        self.terminal = self.spawn("kitty", self.init)
        self.agent = self.launch_agent()
        self.black_box_path = folder / "blackbox.json"
        self.archive = Archive(folder / "incidents", self.warnings.append)
        dependencies = parts.app, parts.sessions, parts.guardian
        self.proposals = ProposalManager(*dependencies, None)
        self.recorder = IncidentRecorder(*dependencies, self.archive)
        self.crashes = CrashWatcher(*dependencies, self.proposals, self.archive, self.recorder)

    def apply(self, event):
        self.parts.apply(event)

    def kill(self, process):
        self.parts.apply(ProcessExited(process.key))
        super().kill(process)

    @asynccontextmanager
    async def run_recorder(self, *, simulate_freeze=False):
        """Run the recorder and the crash watcher.

        With `simulate_freeze`, discard the writes made at exit.
        """
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.recorder.run)
            nursery.start_soon(self.crashes.run)
            await self.recorder.wait_until_recovered()
            await self.advance_async(1)
            yield self
            frozen_files = {
                path: path.read_bytes()
                for path in self.directory.rglob("*.json")
                if simulate_freeze
            }
            nursery.cancel_scope.cancel()
        for path, content in frozen_files.items():
            path.write_bytes(content)

    async def advance_async(self, seconds):
        """Advance the simulation and the clock by `seconds`, letting all tasks run each second."""
        for _ in range(seconds):
            self.run(1)
            self.clock.jump(1)
            await trio.testing.wait_all_tasks_blocked()

    def list_incidents(self):
        """Return the stored incidents, oldest first."""
        return [
            self.archive.get(summary.incident_id)
            for summary in reversed(self.archive.list_summaries())
        ]

    def spawn_leak(self, duration_s, command="python3 train.py"):
        """Spawn a process that fills the available memory in `duration_s`."""
        rate = (1 - self.base_pct / 100) * self.total / duration_s
        return self.spawn(command, self.agent, lambda age: rate * age)
