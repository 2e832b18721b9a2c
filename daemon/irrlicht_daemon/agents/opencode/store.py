"""Reads OpenCode's SQLite database: read-only, without waiting for locks, and only session tables.

A session is read from the tables of version 2 if it is there, else from those of version 1, which
an upgrade leaves behind. Only a session's last reply is modified in place, so a cursor stays on
that reply until it is complete. Each batch starts with a record of the session's metadata, and the
last ends with one of its totals.
"""

import sqlite3
import sys
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Raw

from irrlicht_daemon.agents.session_events import Identity
from irrlicht_daemon.agents.source import Address, Batch, Cursor, Reader, Source

DATABASE_NAME = "opencode.db"


class _Tables(NamedTuple):
    """The table names and SQL expressions of one schema version."""

    sessions: str
    messages: str
    position: str
    """The column that orders a session's messages."""
    kind: str
    written_at: str
    parts: str
    totals: str


_VERSIONS = (
    _Tables(
        "session_v2",
        "session_message",
        "seq",
        "type",
        "time_updated",
        "NULL",
        """json_object(
            'input', tokens_input, 'output', tokens_output, 'reasoning', tokens_reasoning,
            'cache', json_object('read', tokens_cache_read, 'write', tokens_cache_write)
        ), 'cost', cost""",
    ),
    _Tables(
        "session",
        "message",
        "time_created",
        "json_extract(data, '$.role')",
        "max(time_updated,"
        " coalesce((SELECT max(time_updated) FROM part WHERE message_id = m.id), 0))",
        "(SELECT '[' || coalesce(group_concat(data), '') || ']'"
        " FROM (SELECT data FROM part WHERE message_id = m.id ORDER BY id))",
        "NULL",
    ),
)
_READABLE_TABLES = {
    "sqlite_master",
    "part",
    *(tables.sessions for tables in _VERSIONS),
    *(tables.messages for tables in _VERSIONS),
}


class Store(Source):
    """The source for all sessions in `opencode.db`."""

    suffixes = (DATABASE_NAME, f"{DATABASE_NAME}-wal")
    is_shared = True

    def __init__(self, agent: str) -> None:
        self._agent = agent

    def list_addresses(self, path: Path, since: float) -> list[Address]:
        return self._select_addresses(
            path.with_name(DATABASE_NAME), "time_updated > ?", since * 1000
        )

    def find(self, directory: Path, session_id: str) -> list[Address]:
        return self._select_addresses(directory / DATABASE_NAME, "instr(id, ?) = 1", session_id)

    @contextmanager
    def open(self, address: Address) -> Iterator[Reader]:
        with _connect(address.path) as database:
            for tables in _detect_schemas(database):
                query = f"SELECT 1 FROM {tables.sessions} WHERE id = ?"
                if database.execute(query, [address.session_id]).fetchone():
                    yield _Reader(database, tables, self._agent, address.session_id)
                    return
        raise FileNotFoundError(f"{address.session_id} is not in {address.path}")

    def get_revision(self, address: Address) -> object:
        files = self.iterate_files(address.path.parent)
        return sorted((stat.st_size, stat.st_mtime_ns) for stat, _ in files)

    def check(self, path: Path) -> None:
        for address in self.list_addresses(path, 0)[:1]:
            with self.open(address) as reader:
                reader.read_last(1)

    def _select_addresses(self, path: Path, condition: str, value: object) -> list[Address]:
        with _connect(path) as database:
            queries = (
                f"SELECT time_updated, id FROM {tables.sessions} WHERE {condition}"
                for tables in _detect_schemas(database)
            )
            matches = [match for query in queries for match in database.execute(query, [value])]
        session_ids = dict.fromkeys(session_id for _, session_id in sorted(matches, reverse=True))
        return [Address(path, session_id) for session_id in session_ids]


class _Reader(Reader):
    def __init__(
        self, database: sqlite3.Connection, tables: _Tables, agent: str, session_id: str
    ) -> None:
        self._database = database
        self._tables = tables
        self._id = session_id
        database.execute("BEGIN")  # one snapshot, so that the totals match the messages
        parent_id, self._created_ms, updated_ms, self._metadata, self._totals = database.execute(
            f"""SELECT parent_id, time_created, time_updated,
                json_object('directory', directory, 'title', title),
                json_object('time', json_object('created', time_created), 'tokens', {tables.totals})
            FROM {tables.sessions} WHERE id = ?""",
            [session_id],
        ).fetchone()
        self._identity = Identity(agent, session_id, parent_id)
        latest = self._select_messages(
            f"{tables.position}, {tables.written_at}", 0, "DESC LIMIT 4"
        ).fetchall()
        self._last_position = latest[0][0] if latest else 0
        self.modified_at = max([updated_ms, *(at for _, at in latest)]) / 1000
        digest = zlib.crc32(f"{latest}{self._metadata}{self._totals}".encode())
        self._revision_mark = f"{tables.sessions} {digest}".encode()
        self._cursor = Cursor()

    def identify(self) -> Identity | None:
        return self._identity

    def tell(self) -> Cursor:
        return self._cursor

    def seek(self, cursor: Cursor) -> bool:
        """Move to `cursor`, unless it is for the other schema or beyond reverted messages."""
        tables = cursor.mark.partition(b" ")[0].decode() if isinstance(cursor.mark, bytes) else ""
        is_same_schema = tables == self._tables.sessions
        is_valid = cursor == Cursor() or (
            is_same_schema and cursor.offset <= self._last_position + 1
        )
        self._cursor = cursor if is_valid else Cursor()
        return is_valid

    def get_backlog_bytes(self) -> int:
        if self._cursor.mark == self._revision_mark:
            return 0
        sizes = self._select_messages(self._size_expression, self._cursor.offset, "")
        return 1 + sum(size for (size,) in sizes)

    def read(self, target_bytes: int) -> Batch:
        if self._cursor.mark == self._revision_mark:
            return Batch([], 0)
        tables = self._tables
        position = self._cursor.offset
        incomplete_position = None
        size_bytes = 0
        records = [self._encode_record("session", "about", 0, self._metadata)]
        completed_column = "json_extract(data, '$.time.completed')"
        columns = (
            f"{tables.position}, {tables.kind}, id, time_created,"
            f" {tables.written_at}, {completed_column}"
        )
        messages = self._select_messages(f"{columns}, data, {tables.parts}", position, "")
        for sequence, kind, message_id, created_ms, written_ms, is_done, data, parts in messages:
            if size_bytes >= target_bytes and incomplete_position is None:
                self._cursor = Cursor(position, f"{tables.sessions} ".encode())
                return Batch(records, size_bytes)
            if kind in ("assistant", "idle"):
                incomplete_position = sequence if kind == "assistant" and not is_done else None
            at_ms = written_ms if kind == "assistant" else created_ms
            records.append(
                self._encode_record(
                    kind, message_id, at_ms, data, parts, created_ms < self._created_ms
                )
            )
            position = sequence + 1
            size_bytes += len(records[-1])
        if incomplete_position is None:
            records.append(self._encode_record("session", "totals", 0, self._totals))
        self._cursor = Cursor(
            position if incomplete_position is None else incomplete_position, self._revision_mark
        )
        return Batch(records, size_bytes or 1)

    def read_last(self, target_bytes: int) -> tuple[list[bytes], bool]:
        start = size_bytes = 0
        for position, size in self._select_messages(
            f"{self._tables.position}, {self._size_expression}", 0, "DESC"
        ):
            size_bytes += size
            if size_bytes >= target_bytes:
                start = position
                break
        self._cursor = Cursor(start)
        return self.read(sys.maxsize).records, not start

    @property
    def _size_expression(self) -> str:
        return f"length(data) + coalesce(length({self._tables.parts}), 0)"

    def _select_messages(self, columns: str, start: int, order: str) -> sqlite3.Cursor:
        position = self._tables.position
        query = f"SELECT {columns} FROM {self._tables.messages} AS m WHERE session_id = ?"
        return self._database.execute(
            f"{query} AND {position} >= ? ORDER BY {position} {order}", [self._id, start]
        )

    def _encode_record(
        self,
        kind: str,
        record_id: str,
        at_ms: int,
        data: str,
        parts: str | None = None,
        is_copied: bool = False,
    ) -> bytes:
        record = {
            "type": kind,
            "id": record_id,
            "session": self._id,
            "at": at_ms,
            "is_copied": is_copied,
        }
        return msgspec.json.encode(record | {"data": Raw(data), "parts": parts and Raw(parts)})


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    """Open `path` read-only.

    Without a writer, SQLite creates a WAL unless the file is immutable.
    """
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    path.stat()
    try:
        with closing(
            sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True, timeout=0)
        ) as database:
            database.text_factory = lambda text: text.decode(errors="replace")
            database.set_authorizer(_authorize_query)
            yield database
    except (sqlite3.Error, TypeError) as error:
        raise OSError(f"{path} {_describe_error(error)}") from error


def _authorize_query(action: int, table: str | None, *_: str | None) -> int:
    """Deny reads of all other tables, because the database also contains the user's credentials."""
    is_denied = action == sqlite3.SQLITE_READ and table not in _READABLE_TABLES
    return sqlite3.SQLITE_DENY if is_denied else sqlite3.SQLITE_OK


def _detect_schemas(database: sqlite3.Connection) -> list[_Tables]:
    names = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    known = [tables for tables in _VERSIONS if tables.sessions in names]
    if names and not known:
        raise sqlite3.OperationalError("no such table: session_v2")
    return known


def _describe_error(error: Exception) -> str:
    if "locked" in str(error):
        return "is locked by another program"
    if str(error).startswith("no such"):
        return f"is from a newer OpenCode than this Irrlicht knows ({error})"
    return f"is damaged ({error})"
