"""A versioned JSON file, in which the daemon stores a model."""

import errno
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import trio
from pydantic import BaseModel
from pydantic_core import to_json

from irrlicht_daemon.core.bus import Bus
from irrlicht_daemon.core.files import open_regular_file
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.storage.quarantine import quarantine_file
from irrlicht_ipc.paths import write_atomically

Migration = Callable[[dict[str, Any]], dict[str, Any]]

MAX_BYTES = 2**24


def unwrap_content(stored: dict[str, Any]) -> dict[str, Any]:
    """Migrate a file whose version 1 stored its model under `content`."""
    return dict(stored["content"])


class UnreadableFileError(OSError):
    """A state file may be intact, but cannot be read now. `strerror` gives the cause."""

    def __init__(self, path: Path, cause: str, code: int | None = None) -> None:
        super().__init__(code, cause, str(path))

    def __str__(self) -> str:
        return f"cannot read {self.filename}: {self.strerror}"


@dataclass
class StateFile[M: BaseModel]:
    """A JSON file that stores one `model`. Its `version` is independent of the socket API's.

    A file that cannot be read is never replaced or deleted. `StateLoader` retries the read.
    """

    path: Path
    model: type[M]
    report: Callable[[str], None]
    """Receives a message when the file is quarantined or cannot be written."""
    migrations: Sequence[Migration] = ()
    """The first turns version 1 into version 2, and so on. Add one to change the format."""
    durably: bool = False
    """Whether each write is fsynced, in case the machine freezes a moment later."""
    _last_read: Literal["succeeded"] | UnreadableFileError | None = field(default=None, init=False)
    _save_lock: trio.Lock = field(default_factory=trio.Lock, init=False, compare=False)

    @property
    def is_unreadable(self) -> bool:
        """Whether the last `read` raised, so that the file's content is still unknown."""
        return isinstance(self._last_read, UnreadableFileError)

    def read(self) -> M | None:
        """Return the content, or None if the file is missing or was quarantined as unparsable.

        Raises UnreadableFileError for an I/O error, and for the file of a newer release.
        """
        try:
            content = self._parse()
        except UnreadableFileError as error:
            self._last_read = error
            raise
        self._last_read = "succeeded"
        return content

    def _parse(self) -> M | None:
        latest_version = len(self.migrations) + 1
        try:
            stored = dict(json.loads(self._read_bytes()))
            version = stored.pop("version", 1)
            if version > latest_version:
                cause = (
                    f"a newer Irrlicht wrote it (format {version}; this release reads up to"
                    f" {latest_version}). Upgrade Irrlicht, or move the file away"
                )
                raise UnreadableFileError(self.path, cause)
            if version < 1:
                raise ValueError(f"invalid version {version}")
            for migrate in self.migrations[version - 1 :]:
                stored = migrate(stored)
            return self.model.model_validate(stored)
        except FileNotFoundError, NotADirectoryError:
            return None
        except MemoryError as error:
            raise UnreadableFileError(self.path, os.strerror(errno.ENOMEM), errno.ENOMEM) from error
        except ValueError, TypeError, LookupError, RecursionError:
            self.report(quarantine_file(self.path))
            return None

    def _read_bytes(self) -> bytes:
        try:
            with open_regular_file(self.path) as file:
                return file.read(MAX_BYTES)
        except FileNotFoundError, NotADirectoryError:
            raise
        except OSError as error:
            if error.errno is None:  # not a regular file, so there is no content to lose
                raise ValueError(error) from error
            raise UnreadableFileError(self.path, os.strerror(error.errno), error.errno) from error

    def _require_replaceable(self) -> None:
        if isinstance(self._last_read, UnreadableFileError):
            cause = self._last_read
            raise UnreadableFileError(self.path, str(cause.strerror), cause.errno)
        if self._last_read is None:  # it may be a newer release's
            self._parse()
            self._last_read = "succeeded"

    def delete(self) -> None:
        """Remove the file if it exists. Raises OSError, as `write` does."""
        self._require_replaceable()
        self.path.unlink(missing_ok=True)

    def write(self, content: M, indent: int | None = None) -> None:
        """Replace the file, blocking. Raises OSError, also while the file is unreadable."""
        self._require_replaceable()
        stored = content.model_dump(mode="json", exclude={"version"})
        document = {"version": len(self.migrations) + 1, **stored}
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        write_atomically(self.path, to_json(document, indent=indent) + b"\n", durably=self.durably)

    async def save(self, content: M) -> None:
        """Write `content` in a worker thread."""
        if self.is_unreadable:  # a read may succeed before the thread runs, and outdate `content`
            self._require_replaceable()
        await run_off_loop(self.write, content)

    async def save_current(self, get_content: Callable[[], M]) -> None:
        """Save `get_content()` after all earlier calls have finished, and report a write error."""
        try:
            with trio.CancelScope(shield=True):
                async with self._save_lock:
                    await self.save(get_content())
        except UnreadableFileError:
            pass  # `StateLoader` reports it
        except OSError as error:
            self.report(f"cannot write {self.path.name}: {error.strerror}")

    async def save_on_change(
        self, get_content: Callable[[], M], bus: Bus, event_type: type
    ) -> None:
        """Save `get_content()` after each event of `event_type`, and flush on cancellation."""
        with bus.subscribe_wakeups(event_type) as unsaved:
            try:
                while True:
                    await unsaved.drain()
                    await self.save_current(get_content)
            finally:
                if unsaved.drain_nowait():
                    await self.save_current(get_content)
