"""The daemon's threads and its workers share one database, and any of them may be killed."""

import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest
import trio

from daemon.usage.ledger_harness import LedgerHarness, build_reply
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.storage import database
from irrlicht_daemon.storage.secret_migration import migrate_secrets
from irrlicht_daemon.usage import counting, live_counter
from irrlicht_daemon.usage.backfill import count_in_worker
from irrlicht_daemon.usage.counting import LEDGER_SCHEMA
from irrlicht_ipc.protocol import RpcError
from support.claude import ClaudeSession, make_answer, make_prompt
from support.sandbox import wait_until

GARBAGE = b"not a database " * 100
# Commits are small, and the worker blocks inside its third transaction, after writing the offset.
STALLING_WORKER = """
import itertools, signal
from irrlicht_daemon.usage import counting, worker
advance, commits = counting._advance_cursor, itertools.count(1)
def stalling(*arguments):
    yield from advance(*arguments)
    if next(commits) == 3:
        print("stalled", flush=True)
        signal.pause()
counting._advance_cursor, counting.READ_BYTES, counting.COMMIT_BYTES = stalling, 1000, 1000
worker.main()
"""


def build_replies(name, count):
    return [build_reply(f"{name}{index}", output_tokens=1) for index in range(count)]


def run_backfill(files):
    progress = []
    locations = [(AGENTS["claude-code"], files.directory)]
    history = files.directory / "history.db"
    trio.run(count_in_worker, history, locations, lambda *step: progress.append(step))
    return progress


def test_backfill_resumes_after_kill(files, sandbox):
    size_bytes = files.write("s", build_replies("m", 50)).path.stat().st_size
    argv = [sys.executable, "-c", STALLING_WORKER, files.directory / "history.db"]
    worker = sandbox.spawn(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with worker.stdin:
        json.dump([["claude-code", str(files.directory)]], worker.stdin)
    assert "stalled\n" in worker.stdout
    worker.kill()
    worker.wait()
    assert 0 < files.get_session_totals("s").output < 50

    done_bytes, total_bytes = run_backfill(files)[-1]

    assert files.get_session_totals("s").output == 50
    assert 0 < done_bytes == total_bytes < size_bytes


def test_cursor_conflict_is_recounted(files, monkeypatch):
    monkeypatch.setattr(counting, "READ_BYTES", 1)
    transcript = files.write("s", build_replies("m", 5))

    def yield_then_commit_concurrently():
        yield transcript
        with (
            database.open_database(files.directory / "history.db", LEDGER_SCHEMA) as other,
            monkeypatch.context() as patch,
        ):
            patch.setattr(counting, "COMMIT_BYTES", 1)
            next(counting.count_transcripts(other, [transcript]))

    sum(counting.count_transcripts(files.ledger, yield_then_commit_concurrently()))
    assert files.get_session_totals("s").output == 5


def test_concurrent_database_creation(files):
    transcripts = [files.write(name, build_replies(name, 20)) for name in "abc"]
    barrier = Barrier(4)

    def count_into(path):
        barrier.wait(20)
        with database.open_database(path, LEDGER_SCHEMA) as ledger:
            thread_files = LedgerHarness(files.directory, ledger)
            thread_files.count(*transcripts)
            return thread_files.get_total().usage.output

    with ThreadPoolExecutor(4) as pool:
        for attempt in range(15):
            assert list(pool.map(count_into, [files.directory / f"{attempt}.db"] * 4)) == [60] * 4


def test_newer_schema_is_refused_unchanged(tmp_path):
    path = tmp_path / "history.db"
    with closing(sqlite3.connect(path)) as newer:
        newer.execute(f"PRAGMA user_version = {LEDGER_SCHEMA.version + 1}")
    before = path.read_bytes()
    with (
        pytest.raises(database.HistoryError, match="newer Irrlicht"),
        database.open_database(path, LEDGER_SCHEMA),
    ):
        pass
    assert path.read_bytes() == before


def test_worker_quarantines_corrupt_history(tmp_path):
    (tmp_path / "history.db").write_bytes(GARBAGE)
    with pytest.RaisesGroup(pytest.RaisesExc(database.HistoryError, match="damaged; it is kept")):
        run_backfill(LedgerHarness(tmp_path, None))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [GARBAGE]


def test_late_corruption_report_spares_new_history(tmp_path):
    path = tmp_path / "history.db"
    with database.open_database(path, LEDGER_SCHEMA):
        pass
    corrupt_page(path, "buckets")

    def read_corrupt_database(before=lambda: None):
        with (  # noqa: PT012
            pytest.raises(database.HistoryError, match="damaged"),
            database.open_database(path, LEDGER_SCHEMA) as old,
        ):
            before()
            old.execute("SELECT * FROM buckets")

    def replace_database():
        read_corrupt_database()
        with database.open_database(path, LEDGER_SCHEMA) as new:
            LedgerHarness(tmp_path, new).add("s", build_replies("m", 2))

    read_corrupt_database(before=replace_database)
    with database.open_database(path, LEDGER_SCHEMA) as ledger:
        assert LedgerHarness(tmp_path, ledger).get_total().usage.output == 2


def corrupt_page(path, name):
    """Overwrite the first page of a table or an index."""
    with closing(sqlite3.connect(path)) as ledger, path.open("r+b") as file:
        query = "SELECT rootpage - 1, page_size FROM sqlite_schema, pragma_page_size WHERE name = ?"
        page, size = ledger.execute(query, [name]).fetchone()
        file.seek(page * size)
        file.write(GARBAGE)


def get_complete_output_total(sandbox):
    report = sandbox.call("usage.report")
    return report["backfill"]["complete"] and report["total"]["usage"]["output"]


def test_daemon_recounts_after_corruption(sandbox):
    session = ClaudeSession(sandbox, process=False).write(make_prompt(), make_answer())
    sandbox.configure("")
    sandbox.paths.history.write_bytes(GARBAGE)
    sandbox.start_daemon()
    session.expect(cost_usd=0.005509)
    assert wait_until(lambda: get_complete_output_total(sandbox)) == 100
    (quarantined,) = sandbox.paths.state.glob("history.db.damaged-*")
    assert quarantined.read_bytes() == GARBAGE
    assert quarantined.name in json.dumps(sandbox.call("daemon.status"))


def test_corruption_found_by_report_is_repaired(sandbox):
    sandbox.configure("")
    # The first start would rebuild the database, and so repair the index.
    migrate_secrets(sandbox.paths.state, sandbox.paths.logs / "daemon.log")
    with database.open_database(sandbox.paths.history, LEDGER_SCHEMA):
        pass
    corrupt_page(sandbox.paths.history, "buckets_by_slot")
    sandbox.start_daemon()
    with pytest.raises(RpcError, match="damaged; it is kept"):
        sandbox.call("usage.report")
    ClaudeSession(sandbox, process=False).write(make_prompt(), make_answer()).expect(
        cost_usd=0.005509
    )
    assert sandbox.call("usage.report")["total"]["usage"]["output"] == 100


def test_large_live_backlog_is_counted(daemon):
    session = ClaudeSession(daemon, process=False)
    filler = "x" * live_counter.MAX_INLINE_BYTES
    session.write(make_answer(), make_prompt(filler), make_answer()).expect(cost_usd=0.011018)


def test_report_includes_all_finished_turns(daemon):
    sessions = [ClaudeSession(daemon, f"project{index}", process=False) for index in range(12)]
    for turns in range(1, 4):
        for session in sessions:
            session.write(make_prompt()).expect(state="working")
        for session in sessions:
            session.write(make_answer()).expect(state="finished")
        assert daemon.call("usage.report")["total"]["usage"]["output"] == 1200 * turns
