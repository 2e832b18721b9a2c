"""Opens and migrates SQLite databases that the daemon's threads and workers share."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from irrlicht_daemon.storage.quarantine import quarantine_file

BUSY_TIMEOUT_S = 30


class HistoryError(Exception):
    """A database cannot be used. The message is shown to the user."""


class Schema(NamedTuple):
    script: Path
    """The SQL file that creates the current version and sets `user_version`."""
    migrations: tuple[str, ...] = ()
    """SQL scripts. The first migrates version 1 to version 2, and so on."""

    @property
    def version(self) -> int:
        return len(self.migrations) + 1


def connect(path: Path | None, schema: Schema) -> sqlite3.Connection:
    """Open and migrate the database at `path`, or an in-memory one if `path` is None.

    Any thread may use the connection, but only one at a time.
    """
    database = sqlite3.connect(
        path or ":memory:", timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
    )
    try:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > schema.version:
            raise HistoryError(f"{path} was written by a newer Irrlicht; upgrade to open it")
        # A commit survives a killed process. A power cut may lose the last few, offsets included,
        # and those rows are then simply counted again.
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        database.execute("PRAGMA cache_size = -256")  # KiB; the system caches the file anyway
        if version == 0:
            database.executescript(f"BEGIN IMMEDIATE; {schema.script.read_text()} COMMIT;")
        else:
            for new_version, script in enumerate(schema.migrations[version - 1 :], version + 1):
                step = f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {new_version}; COMMIT;"
                database.executescript(step)
    except BaseException:
        database.close()
        raise
    return database


@contextmanager
def open_database(path: Path, schema: Schema) -> Iterator[sqlite3.Connection]:
    """Yield a connection to `path`. If the database is corrupt, raise HistoryError.

    The first user to detect corruption quarantines the file. The others see that its inode changed.
    """
    try:
        with _lock_directory(path):
            path.touch(mode=0o600)
            opened_inode = get_inode(path)
            database = connect(path, schema)
        with closing(database):
            yield database
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        with _lock_directory(path):
            if get_inode(path) != opened_inode:
                raise HistoryError(f"{path} was damaged; it has been quarantined") from error
            raise HistoryError(quarantine_file(path, "-wal", "-shm")) from error


def get_inode(path: Path) -> int | None:
    """Return the inode of `path`, which distinguishes a database from its replacement."""
    with suppress(FileNotFoundError):
        return path.stat().st_ino
    return None


@contextmanager
def begin_transaction(database: sqlite3.Connection) -> Iterator[None]:
    """Run the block in an immediate transaction on `database`."""
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield


@contextmanager
def _lock_directory(path: Path) -> Iterator[None]:
    """Lock the directory of `path` exclusively.

    SQLite's locks cover neither a rename nor two connections that both switch to WAL.
    """
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
