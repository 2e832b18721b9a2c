"""A state file for changes made to running processes, which is valid until the next reboot."""

from collections.abc import Callable
from pathlib import Path

from irrlicht_daemon.app import App
from irrlicht_daemon.core.stored_model import StoredModel
from irrlicht_daemon.storage.state_file import StateFile


class BootScopedModel(StoredModel):
    """Base class of the content of a `BootFile`."""

    boot_id: str | None = None
    """After a reboot, the same pid and start time can identify an unrelated process."""


class BootFile[M: BootScopedModel]:
    """A state file that is written without a thread, and deleted when its content is empty."""

    def __init__(self, app: App, path: Path, model: type[M], boot_id: str | None) -> None:
        self._file = StateFile(path, model, app.make_warning_reporter(path.stem))
        self._supervisor = app.supervisor
        self._loader = app.state_loader
        self._boot_id = boot_id
        self._empty = model()
        self._written: M | None = None

    @property
    def is_unreadable(self) -> bool:
        return self._file.is_unreadable

    def load(self, merge: Callable[[M], None]) -> None:
        """Call `merge` with what was stored during this boot: now, or once it can be read."""
        self._loader.load(
            self._file, lambda stored: merge(stored) if stored.boot_id == self._boot_id else None
        )

    def save(self, content: M) -> None:
        """Write `content` if it has changed.

        A write error is reported, and the next call retries.
        """
        if content == self._written or self.is_unreadable:
            return
        path = self._file.path
        error_message = None
        try:
            if content == self._empty:
                self._file.delete()
            else:
                self._file.write(content.model_copy(update={"boot_id": self._boot_id}))
            self._written = content
        except OSError as error:
            error_message = f"cannot write {path.name}: {error.strerror}"
        self._supervisor.set_error(path.stem, error_message)
