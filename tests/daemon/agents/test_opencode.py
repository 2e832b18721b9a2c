"""OpenCode's database and service, mostly through a real daemon."""

import json
import os
import sqlite3
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from irrlicht_daemon.agents.opencode import service, store
from support.claude import ClaudeSession, make_prompt

SESSION = "id, parent_id, directory, title, time_created, time_updated"
TOTALS = (
    "cost, tokens_input, tokens_output, tokens_reasoning, tokens_cache_read, tokens_cache_write"
)
SCHEMA = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE credential (value);
CREATE TABLE session ({SESSION});
CREATE TABLE message (id PRIMARY KEY, session_id, time_created, time_updated, data);
CREATE TABLE part (id, message_id, time_updated, data);
CREATE TABLE session_v2 ({SESSION}, {TOTALS});
CREATE TABLE session_message (
    id PRIMARY KEY, session_id, type, seq, time_created, time_updated, data
);
"""
TOKENS = {"input": 10, "output": 4, "reasoning": 1, "cache": {"read": 100, "write": 0}}


class Database:
    def __init__(self, sandbox):
        self.path = sandbox.home / ".local/share/opencode/opencode.db"
        self.path.parent.mkdir(parents=True)
        self.connection = sqlite3.connect(self.path, isolation_level=None, timeout=0)
        self.connection.executescript(SCHEMA)
        self.started_ms = int(time.time() * 1000) - 60_000
        self.session = "ses_a", None, str(sandbox.root), "Paint", self.started_ms, self.started_ms

    def insert_row(self, table, *values):
        values = [json.dumps(value) if isinstance(value, dict) else value for value in values]
        placeholders = ", ".join("?" * len(values))
        self.connection.execute(f"INSERT OR REPLACE INTO {table} VALUES ({placeholders})", values)

    def insert_message(self, seq, kind, is_done=True, **data):
        at = self.started_ms + seq
        data["time"] = {"created": at, **({"completed": at} if is_done else {})}
        self.insert_row(
            "session_message", f"new{seq}", "ses_a", kind, seq, at, time.time() * 1000, data
        )


@pytest.fixture
def database(sandbox):
    database = Database(sandbox)
    with closing(database.connection):
        yield database


def make_expected_usage(reply_count, title_tokens=0):
    return {
        "input": 10 * reply_count + title_tokens,
        "output": 5 * reply_count + title_tokens,
        "cache_read": 100 * reply_count,
        "cache_write": 0,
    }


def test_upgraded_session_is_counted_once(sandbox, database):
    at = database.started_ms + 2
    reply = {"role": "assistant", "time": {"created": at, "completed": at}, "modelID": "m"}
    database.insert_row("session", *database.session)
    database.insert_row(
        "message", "old", "ses_a", at, at, reply | {"tokens": TOKENS, "finish": "stop"}
    )
    database.insert_row("part", "p", "old", at, {"type": "text", "text": "Shall I go on?"})
    sandbox.start_daemon()
    sandbox.expect(
        "ses_a", adapter="opencode", need="question", title="Paint", usage=make_expected_usage(1)
    )

    database.insert_row("session_v2", *database.session, 0, 10, 4, 1, 100, 0)
    database.insert_message(2, "assistant", tokens=TOKENS, model={"id": "m"})
    database.insert_message(3, "user", text="Yes")
    call = {"type": "tool", "id": "c", "name": "shell"}
    running = {"status": "running", "input": {"command": "make"}}
    database.insert_message(4, "assistant", is_done=False, content=[call | {"state": running}])
    sandbox.expect("ses_a", tool="shell: make", usage=make_expected_usage(1))

    database.connection.execute("BEGIN")
    ended = call | {"state": running | {"status": "completed"}}
    database.insert_message(4, "assistant", tokens=TOKENS, content=[ended])
    database.insert_message(5, "idle", outcome="succeeded")
    totals_with_title = (
        "tokens_input = 23, tokens_output = 11, tokens_reasoning = 2, tokens_cache_read = 200"
    )
    database.connection.execute(f"UPDATE session_v2 SET {totals_with_title}")
    database.connection.execute("COMMIT")
    sandbox.expect("ses_a", reason="turn_done", usage=make_expected_usage(2, title_tokens=3))
    assert sandbox.call("usage.report")["total"]["usage"] == make_expected_usage(2, title_tokens=3)


def test_database_access_is_restricted(database):
    database.connection.close()
    with pytest.raises(OSError, match="prohibited"), store._connect(database.path) as connection:
        connection.execute("SELECT value FROM credential")
    assert list(database.path.parent.iterdir()) == [database.path]


@pytest.mark.slow
def test_unreadable_database_is_reported(sandbox, database):
    def run_doctor():
        return sandbox.run("irrlicht", "doctor", "transcripts").stdout

    database.connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
    sandbox.start_daemon()
    ClaudeSession(sandbox).write(make_prompt()).expect(state="working")
    assert "is locked" in run_doctor()
    database.connection.executescript("ALTER TABLE session_v2 RENAME time_updated TO changed")
    database.connection.close()
    assert "newer OpenCode" in run_doctor()
    database.path.write_bytes(b"x" * 4096)
    assert "is damaged" in run_doctor()
    assert sandbox.get_errors() == {}


@contextmanager
def run_http_server(authorizations):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            authorizations.append(self.headers["Authorization"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"data": 1}')

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.trio
async def test_password_sent_only_to_registered_process(sandbox):
    def register_service(host, pid):
        file = sandbox.root / "service.json"
        file.write_text(json.dumps({"url": f"http://{host}:{port}", "pid": pid, "password": "p"}))
        return service.Service(file)

    authorizations = []
    with run_http_server(authorizations) as port:
        with pytest.raises(ValueError, match="not on loopback"):
            register_service("192.0.2.1", os.getpid())
        with pytest.raises(ConnectionRefusedError):
            await register_service("127.0.0.1", sandbox.spawn(["sleep", "60"]).pid).call("GET", "x")
        assert authorizations == []
        assert await register_service("127.0.0.1", os.getpid()).call("GET", "x") == 1
    assert authorizations == ["Basic b3BlbmNvZGU6cA=="]
