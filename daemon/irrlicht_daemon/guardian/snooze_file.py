"""Stores the snoozed alerts for the next daemon of the same boot."""

from irrlicht_daemon.app import App
from irrlicht_daemon.core.stored_model import StoredModel
from irrlicht_daemon.guardian.rules.alerts import Snoozes
from irrlicht_daemon.guardian.rules.reducer import GuardianReducer
from irrlicht_daemon.storage.state_file import StateFile


class _StoredSnoozes(StoredModel):
    boot_id: str | None = None
    """A topic can contain a pid, which identifies another process after a reboot."""
    alerts: Snoozes = {}
    notifications: Snoozes = {}


class SnoozeFile:
    """Loads and saves the snoozes of alerts and notifications in `snoozes.json`."""

    def __init__(self, app: App, reducer: GuardianReducer, boot_id: str | None) -> None:
        self._clock = app.clock
        self._reducer = reducer
        self._boot_id = boot_id
        self._file = StateFile(
            app.paths.state / "snoozes.json", _StoredSnoozes, app.make_warning_reporter("sampler")
        )
        self._loader = app.state_loader

    def load(self) -> None:
        """Apply the stored snoozes that have not expired, as soon as the file is readable."""
        self._loader.load(self._file, self._restore)

    def _restore(self, stored: _StoredSnoozes) -> None:
        if stored.boot_id == self._boot_id:
            self._reducer.alerts.restore_snoozes(self._select_active(stored.alerts))
            notifications = self._select_active(stored.notifications)
            self._reducer.notifier.restore_snoozes(notifications, self._clock())

    async def save(self) -> None:
        """Write the snoozes that have not expired, and report a write error."""
        await self._file.save_current(self._collect_snoozes)

    def _collect_snoozes(self) -> _StoredSnoozes:
        return _StoredSnoozes(
            boot_id=self._boot_id,
            alerts=self._select_active(self._reducer.alerts.snoozes),
            notifications=self._select_active(self._reducer.notifier.snoozes),
        )

    def _select_active(self, snoozes: Snoozes) -> Snoozes:
        now = self._clock()
        return {key: (until, level) for key, (until, level) in snoozes.items() if until > now}
