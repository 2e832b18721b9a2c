"""Each folder beside this file is what a release promised and stored. None is ever edited."""

import json
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from compat import interface
from irrlicht_daemon.agents.jsonl import make_cursor
from irrlicht_daemon.storage.database import open_database
from irrlicht_daemon.usage.counting import LEDGER_SCHEMA
from support.claude import ClaudeSession, make_answer, make_expected_usage, make_prompt
from support.clock import start_daemon_with_clock
from support.sandbox import wait_until

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/openrpc.json"))
STORED_AT = 1_798_218_230


def restore(sandbox, release):
    state = shutil.copytree(HERE / release / "state", sandbox.paths.state)
    for dump in state.glob("*.sql"):
        with closing(sqlite3.connect(dump.with_suffix(""))) as database:
            database.executescript(dump.read_text())
        dump.unlink()
    return state


@pytest.mark.parametrize("release", RELEASES)
def test_released_interface_is_preserved(daemon, release):
    released, current = (
        json.loads((HERE / release / "openrpc.json").read_text()),
        daemon.call("rpc.discover"),
    )
    assert (
        set(interface.iter_socket_lines(released)) - set(interface.iter_socket_lines(current))
        == set()
    )
    for method, required in interface.get_required_params(released).items():
        assert interface.get_required_params(current)[method] <= required, method
    promised = (HERE / release / "interface.txt").read_text().splitlines()
    assert set(promised) - set(interface.iter_other_lines()) == set()


def test_state_of_0_1_loads(sandbox):
    state = restore(sandbox, "0.1")
    [stored] = state.glob("instances/*.json")
    start_daemon_with_clock(sandbox, STORED_AT - time.time())
    call = sandbox.call

    sandbox.expect(
        stored.stem, title="Fix the login", reason="exited", usage=make_expected_usage(2)
    )
    sandbox.expect("spooled", state="working")
    assert call("usage.report")["total"]["usage"] == make_expected_usage(2)
    [track] = (
        t for t in call("sessions.timeline", since=0)["tracks"] if t["session_id"] == stored.stem
    )
    assert [span["state"] for span in track["spans"]] == ["working", "finished", "working"]
    events = [entry["event"] for entry in call("audit.list")["entries"]]
    assert events == ["proposed", "confirmed", "done"]
    config = call("config.get")["config"]
    assert (config["ui"]["editor"], config["models"]["local-2.5"]["input"]) == ("zed", 1.5)
    assert [quota["used_pct"] for quota in call("quota.list")["quotas"]] == [42]
    assert call("advisor.status")["budget"]["spent_cents"] == 12.5
    assert "Slack" in json.dumps(call("learning.get")["preferences"])
    [incident] = call("incidents.list")["incidents"]
    whole = json.loads((state / f"incidents/{incident['incident_id']}.json").read_text())
    assert call("incidents.get", incident_id=incident["incident_id"])["points"] == whole["points"]
    [lost] = call("recovery.list")["sessions"]
    assert lost["command"].endswith(f"claude --resume {stored.stem}")
    assert sandbox.get_errors() == {}
    assert not list(state.rglob("*.damaged-*"))


def test_state_of_0_2_loads(sandbox):
    state = restore(sandbox, "0.2")
    cards = [json.loads(path.read_text()) for path in state.glob("instances/*.json")]
    audited = [json.loads(line) for line in (state / "audit.jsonl").read_text().splitlines()]
    start_daemon_with_clock(sandbox, STORED_AT - time.time())
    call = sandbox.call

    assert {key: card["title"] for key, card in sandbox.get_sessions().items()} == {
        card["session_id"]: card["title"] for card in cards
    }
    assert call("usage.report")["total"]["usage"] == make_expected_usage(2)
    assert len(call("sessions.timeline", since=0)["tracks"]) == len(cards)
    entries = call("audit.list")["entries"][: len(audited)]
    assert [entry["message"] for entry in entries] == [entry["message"] for entry in audited]
    assert call("config.get")["config"]["spend"]["daily_limit_usd"] == 0.0001
    assert [quota["used_pct"] for quota in call("quota.list")["quotas"]] == [42]
    assert "Slack" in json.dumps(call("learning.get")["preferences"])
    assert call("incidents.get", incident_id="4ba8a9c0")["points"]
    assert sandbox.get_errors() == {}
    assert not list(state.rglob("*.damaged-*"))


def test_undercounted_history_is_recounted_once(sandbox):
    state = restore(sandbox, "0.1")
    kept = ClaudeSession(sandbox, process=False)
    kept.write(make_answer(at=STORED_AT - 9000, usage={"output_tokens": 700}))
    with kept.path.open("rb") as file:
        cursor = make_cursor(file, kept.path.stat().st_size)
    with closing(sqlite3.connect(state / "history.db")) as old, old:
        row = [bytes(kept.path), kept.id, *cursor]
        old.execute(
            "INSERT INTO transcripts VALUES (2, ?, 'claude-code', ?, NULL, 0, ?, ?, '{}')", row
        )
        old.execute(
            "INSERT INTO buckets VALUES (2, 2, 900, 'm', 0, 1, 'api', '', 0, 0, 0, 0, 0, 0)"
        )
        old.execute("INSERT INTO requests VALUES (1, 2, 0, 5, 0, 0, 0, 0)")
    start_daemon_with_clock(sandbox, STORED_AT - time.time())
    wait_until(lambda: sandbox.call("usage.report")["backfill"]["complete"])
    rows = sandbox.call("usage.report", by="project")["rows"]
    assert {row["key"]: row["usage"]["output"] for row in rows} == {"api": 700, "Büro": 200}


def test_concurrent_migration_matches_new_schema(sandbox):
    def read_layout(path):
        with open_database(path, LEDGER_SCHEMA) as ledger:
            parts = ledger.execute("SELECT name FROM sqlite_schema ORDER BY name").fetchall()
            query = "SELECT * FROM pragma_table_info(?)"
            return {name: ledger.execute(query, [name]).fetchall() for (name,) in parts}

    state = restore(sandbox, "0.1")
    with ThreadPoolExecutor(6) as pool:
        assert (
            list(pool.map(read_layout, [state / "history.db"] * 6))
            == [read_layout(state / "new.db")] * 6
        )


def test_newer_audit_and_spool_entries_are_skipped(sandbox):
    state = restore(sandbox, "0.1")
    for path in (state / "audit.jsonl", *state.glob("spool/*.json")):
        first, *rest = path.read_text().splitlines()
        path.write_text("\n".join([json.dumps(json.loads(first) | {"version": 2}), *rest]))
    start_daemon_with_clock(sandbox, STORED_AT - time.time())
    assert "a newer Irrlicht" in wait_until(sandbox.get_errors)["spool"]
    assert len(list(state.glob("spool/*.json"))) == 1
    assert "spooled" not in json.dumps(sandbox.call("sessions.list"))
    events = [entry["event"] for entry in sandbox.call("audit.list")["entries"]]
    assert events == ["confirmed", "done"]


def test_damaged_files_are_quarantined_and_reported(sandbox):
    state = restore(sandbox, RELEASES[-1])
    files = [*state.glob("*.db"), *(p for p in state.rglob("*.json") if p.parent.name != "spool")]
    for path in files:
        path.write_bytes(path.read_bytes()[20:45])
    start_daemon_with_clock(sandbox, STORED_AT - time.time())
    ClaudeSession(sandbox).write(make_prompt()).expect(state="working")
    sandbox.call("sessions.timeline", since=0)  # or it would be opened only in a minute

    def list_unreported():
        log = (state / "logs/daemon.log").read_text()
        return [path.name for path in files if f"kept as {path.name}.damaged-" not in log]

    wait_until(lambda: not list_unreported())
    for path in files:
        [kept] = path.parent.glob(f"{path.name}.damaged-*[0-9]")
        assert kept.stat().st_size == 25
