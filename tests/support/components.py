"""The daemon's sessions, guardian and quotas in this process, with no task running."""

import time
from pathlib import Path

from irrlicht_daemon.app import App
from irrlicht_daemon.config import Config
from irrlicht_daemon.guardian.monitor import Monitor
from irrlicht_daemon.guardian.rules.inputs import Input as GuardianInput
from irrlicht_daemon.sessions.tracker import Tracker
from irrlicht_daemon.system import machine
from irrlicht_daemon.usage.prices import ModelCatalog
from irrlicht_daemon.usage.quotas import LatestQuotas
from irrlicht_ipc.paths import Paths

MISSING_DIRECTORY = Path("/nonexistent")


class Components:
    """The daemon's components, connected by the bus as in production."""

    def __init__(self, config=None, sample=None, clock=time.time, directory=MISSING_DIRECTORY):
        self.app = App(Paths(directory, directory / "config.toml"), config or Config(), clock)
        self.clock = clock
        self.tracker = Tracker(self.app, ModelCatalog(self.app.config.models).get_context_window)
        self.sessions = self.tracker.sessions
        self.monitor = Monitor(self.app, self.sessions, sample or machine.sample_machine())
        self.guardian = self.monitor.guardian
        self.quotas = LatestQuotas()

    def apply(self, event):
        """Pass `event` to the guardian if it is one of its inputs, else to the session tracker."""
        receiver = self.monitor if isinstance(event, GuardianInput) else self.tracker
        receiver.apply(event)

    def configure(self, **sections):
        self.app.settings.apply(Config.model_validate(sections))
