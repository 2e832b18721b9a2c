"""An example agent that stores all its sessions in one SQLite file, and updates rows in place."""

import json
import sqlite3
from contextlib import closing, contextmanager

from irrlicht_daemon.agents import session_events
from irrlicht_daemon.agents.base import Agent, Spend
from irrlicht_daemon.agents.source import Address, Batch, Cursor, Reader, Source

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE message (id TEXT PRIMARY KEY, session TEXT, revision INTEGER, at REAL, data TEXT);
"""


@contextmanager
def _connect(path):
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        raise OSError(str(error)) from error


class _Reader(Reader):
    def __init__(self, database, session_id):
        self._database = database
        self._session_id = session_id
        self._revision = 0
        self.modified_at, self.latest = self._select("max(at), max(revision)").fetchone()

    def identify(self):
        return session_events.Identity(Toy.name, self._session_id) if self.latest else None

    def tell(self):
        return Cursor(mark=b"%d" % self._revision)

    def seek(self, cursor):
        is_valid = int(cursor.mark) <= (self.latest or 0)
        self._revision = int(cursor.mark) if is_valid else 0
        return is_valid

    def get_backlog_bytes(self):
        return int(self._select("total(length(data))").fetchone()[0])

    def read(self, target_bytes) -> Batch:
        rows = self._select("revision, CAST(data AS BLOB)").fetchall()
        self._revision = rows[-1][0] if rows else self._revision
        return Batch([row for _, row in rows], sum(len(row) for _, row in rows))

    def read_last(self, target_bytes):
        self._revision = 0
        return self.read(target_bytes).records, True

    def _select(self, columns):
        query = (
            f"SELECT {columns} FROM message WHERE session = ? AND revision > ? ORDER BY revision"
        )
        return self._database.execute(query, [self._session_id, self._revision])


class _Source(Source):
    suffixes = ("toy.db", "toy.db-wal")
    is_shared = True

    def list_addresses(self, path, since):
        path = path.with_name("toy.db")
        query = "SELECT session FROM message GROUP BY 1 HAVING max(at) > ? ORDER BY max(at) DESC"
        with _connect(path) as database:
            return [Address(path, session_id) for (session_id,) in database.execute(query, [since])]

    def find(self, directory, session_id):
        return [Address(directory / "toy.db", session_id)]

    @contextmanager
    def open(self, address):
        with _connect(address.path) as database:
            yield _Reader(database, address.session_id)

    def get_revision(self, address):
        with self.open(address) as reader:
            return reader.latest


class Toy(Agent):
    name = program = "toy"
    label = "Toy"
    home_directory = ".toy"
    home_variable = "TOY_HOME"
    transcript_directory = "store"
    resume_command = ("toy", "--session")
    source = _Source()

    def is_process(self, argv):
        return argv[0] == "toy"

    def parse_record(self, record):
        message = json.loads(record)
        event_types = {
            "user": session_events.Prompted,
            "writing": session_events.AssistantMessage,
            "done": session_events.TurnEnded,
        }
        events = (
            session_events.DirectoryChanged(message["cwd"]),
            event_types[message["type"]](message["text"]),
        )
        return session_events.Entry(message["at"], events, version_of=message["id"])

    def parse_spends(self, record, memo):
        message = json.loads(record)
        if message["type"] == "user":
            return ()
        memo["cwd"] = message["cwd"]
        return [Spend(message["id"], message["at"], "toy-1", 10, message["output"], 0, 0)]
