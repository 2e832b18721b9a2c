"""The interface to an agent's records: a JSONL file, a database or a live service.

A record is opaque bytes that only its agent's adapter parses. A read failure raises OSError.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from irrlicht_daemon.agents.session_events import Identity
from irrlicht_daemon.core.files import FileWalker


class Address(NamedTuple):
    """The location of one session's records."""

    path: Path
    """The file that contains the records, or that names the service which does."""
    session_id: str = ""
    """Set only if the source is shared between sessions."""

    @property
    def key(self) -> bytes:
        return os.fsencode(f"{self.path}\0{self.session_id}" if self.session_id else self.path)


class Cursor(NamedTuple):
    """A position between two records.

    Callers store and compare it; only its source interprets it.
    """

    offset: int = 0
    mark: int | bytes = 0


class Batch(NamedTuple):
    records: list[bytes]
    size_bytes: int
    """The approximate size read. It is zero only if there was nothing new."""


class Reader(ABC):
    """Reads one session's records in order. A record that is modified is returned again."""

    modified_at: float

    @abstractmethod
    def identify(self) -> Identity | None:
        """Return the session's identity, or None if there is none yet. The cursor is unchanged."""

    @abstractmethod
    def tell(self) -> Cursor: ...

    @abstractmethod
    def seek(self, cursor: Cursor) -> bool:
        """Move to `cursor`. `Cursor()` is the start.

        If the content before `cursor` was replaced, move to the start and return False.
        """

    @abstractmethod
    def get_backlog_bytes(self) -> int:
        """Return the approximate size of the unread records."""

    @abstractmethod
    def read(self, target_bytes: int) -> Batch:
        """Return the next records: at least `target_bytes`, if that much is available."""

    @abstractmethod
    def read_last(self, target_bytes: int) -> tuple[list[bytes], bool]:
        """Return about `target_bytes` of final records, and whether they are all.

        Move to the end.
        """

    def read_bulk(self, target_bytes: int) -> Batch:
        """Read for counting, which processes every record. May return less, and blank records."""
        return self.read(target_bytes)


class Source(ABC):
    """Locates and opens the sessions in an agent's transcript directory."""

    suffixes: tuple[str, ...]
    """The suffixes of the files in the transcript directory whose changes mean new records."""
    compressed_suffixes: tuple[str, ...] = ()
    """The suffixes of compressed files, which are counted but not watched."""
    is_shared = False
    """One file contains many sessions.

    It is directly in the transcript directory, which is polled instead of watched, because its
    subdirectories may be whole work trees.
    """

    @abstractmethod
    def list_addresses(self, path: Path, since: float) -> list[Address]:
        """Return the sessions in `path`, newest first. Those older than `since` may be omitted."""

    @abstractmethod
    def find(self, directory: Path, session_id: str) -> list[Address]:
        """Return the sessions of any age in `directory` whose ids start with `session_id`.

        The result may include other sessions.
        """

    @abstractmethod
    def open(self, address: Address) -> AbstractContextManager[Reader]: ...

    @abstractmethod
    def get_revision(self, address: Address) -> object:
        """Return a value that changes with the records. It is polled, so it must be cheap."""

    def iterate_files(
        self, directory: Path, walk: FileWalker | None = None, *, include_compressed: bool = False
    ) -> Iterator[tuple[os.stat_result, str]]:
        """Yield the `stat` result and the path of each transcript file in `directory`."""
        suffixes = self.suffixes + (self.compressed_suffixes if include_compressed else ())
        if not self.is_shared:
            yield from (walk or FileWalker()).iter_files(directory, suffixes)
            return
        with suppress(OSError), os.scandir(directory) as entries:
            yield from [
                (entry.stat(), entry.path) for entry in entries if entry.name.endswith(suffixes)
            ]

    def peek(self, path: str, offset: int) -> Batch | None:
        """Return the few complete records after `offset` in `path`, if that is cheap, else None."""
        return None

    def check(self, path: Path) -> None:
        """Raise OSError, with a message for `doctor`, if the sessions in `path` are unreadable."""
        return

    def estimate_backlog(self, size_bytes: int, cursor: Cursor) -> int:
        """Estimate a file's unread bytes without opening it. If zero, it need not be opened."""
        return size_bytes
