"""The shared services that are passed to every feature."""

import time
from collections.abc import Awaitable, Callable
from functools import partial

from irrlicht_daemon.config import Config
from irrlicht_daemon.config.live import LiveConfig
from irrlicht_daemon.core.bus import Bus
from irrlicht_daemon.core.notification_events import NotificationPosted
from irrlicht_daemon.core.tasks import Supervisor
from irrlicht_daemon.server.rpc import Dispatcher
from irrlicht_daemon.storage import state_loader
from irrlicht_daemon.storage.audit_log import AuditLog
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.paths import Paths


class App:
    """The config, event bus, RPC dispatcher and task registry. It holds no feature's state."""

    def __init__(
        self, paths: Paths, config: Config, clock: Callable[[], float] = time.time
    ) -> None:
        self.paths = paths
        self.clock = clock
        self.bus = Bus()
        self.settings = LiveConfig(paths.config, config, self.bus)
        self.rpc = Dispatcher(self.bus)
        self.audit = AuditLog(paths.audit, clock)
        self.supervisor = Supervisor(self.bus.publish)
        self.state_loader = state_loader.StateLoader(self.supervisor)
        self.tasks: dict[str, Callable[[], Awaitable[None]]] = {
            state_loader.TASK_NAME: self.state_loader.run
        }
        """The tasks, by their name in `daemon.status`. They all start together."""

    @property
    def config(self) -> Config:
        return self.settings.current

    def post_notification(self, notification: Notice) -> None:
        """Post `notification` to the desktop."""
        self.bus.publish(NotificationPosted(notification))

    def make_warning_reporter(self, task_name: str) -> Callable[[str], None]:
        """Return a function that reports errors from which the task `task_name` has recovered."""
        return partial(self.supervisor.report_warning, task_name)
