"""The audit log: an append-only JSON Lines file."""

import logging
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio
from pydantic_core import from_json, to_json

from irrlicht_daemon.core.files import read_small_file_or_raise
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_ipc.models.actions import AuditEntry

MAX_RECENT = 30
READ_ATTEMPTS = 5
READ_RETRY_INTERVAL_S = 0.2
VERSION = 1
"""The format version of a line. It is independent of an entry's version on the socket."""

log = logging.getLogger(__name__)


class AuditLog:
    def __init__(self, path: Path, clock: Callable[[], float]) -> None:
        self.recent: deque[AuditEntry] = deque(maxlen=MAX_RECENT)
        self._path = path
        self._clock = clock
        self._write_limiter = trio.CapacityLimiter(1)

    async def append(
        self,
        kind: str,
        event: str,
        by: str,
        message: str,
        context: dict[str, Any],
        action_id: str | None = None,
    ) -> bool:
        """Append an entry, and return whether it reached the disk. If not, it is logged instead.

        The entry is stored verbatim, so its text must already be redacted.
        """
        entry = AuditEntry(
            at=self._clock(),
            event=event,
            action_id=action_id,
            kind=kind,
            by=by,
            message=message,
            context=context,
        )
        self.recent.append(entry)
        try:
            await run_off_loop(_write_entry, self._path, entry, limiter=self._write_limiter)
        except OSError as error:
            log.error("cannot write the audit log: %s; the entry was %s", error, entry)
            return False
        return True

    async def read_latest(self) -> list[AuditEntry]:
        """Return the entries in the last mebibyte of the file, oldest first.

        If the file stays unreadable, return the `recent` entries, so that no action is blocked.
        """
        for _ in range(READ_ATTEMPTS):
            try:
                return await run_off_loop(_read_entries, self._path)
            except OSError as error:
                log.warning("cannot read %s: %s", self._path, error.strerror)
            await trio.sleep(READ_RETRY_INTERVAL_S)
        return list(self.recent)


def _write_entry(path: Path, entry: AuditEntry) -> None:
    """Append `entry` to `path` and fsync it, since the machine may freeze a moment later."""
    line = to_json(entry.model_dump(mode="json") | {"version": VERSION})
    with os.fdopen(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
        size = os.fstat(file.fileno()).st_size
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":  # the last write was torn
            line = b"\n" + line
        file.write(line + b"\n")
        file.flush()
        os.fsync(file.fileno())


def _read_entries(path: Path) -> list[AuditEntry]:
    entries = []
    for line in read_small_file_or_raise(path).splitlines():
        with suppress(ValueError, TypeError):
            stored = dict(from_json(line))
            if stored.pop("version", 1) == VERSION:
                entries.append(AuditEntry.model_validate(stored))
    return entries
