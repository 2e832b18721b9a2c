"""One module and one registration add an agent, even one that writes no JSONL."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

import irrlicht_daemon
from support import sqlite_agent
from support.sandbox import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def write_message(sandbox):
    """Register the agent in a copy of the daemon, and yield a function that writes its messages."""
    package = sandbox.root / "source/irrlicht_daemon"
    shutil.copytree(Path(irrlicht_daemon.__file__).parent, package)
    shutil.copy(sqlite_agent.__file__, package / "agents/toy.py")
    with (package / "agents/registry.py").open("a") as registry:
        registry.write("from irrlicht_daemon.agents.toy import Toy\nAGENTS['toy'] = Toy()\n")
    sandbox.env["PYTHONPATH"] = str(package.parent)

    store = sandbox.home / ".toy/store"
    store.mkdir(parents=True)
    with closing(sqlite3.connect(store / "toy.db", isolation_level=None)) as database:
        database.executescript(sqlite_agent.SCHEMA)
        revisions = count(1)

        def write_message(session, name, kind, text, output=0, age_s=0):
            at = time.time() - age_s
            row = {
                "id": name,
                "type": kind,
                "text": text,
                "output": output,
                "at": at,
                "cwd": "/api",
            }
            values = [name, session, next(revisions), at, json.dumps(row)]
            database.execute("REPLACE INTO message VALUES (?, ?, ?, ?, ?)", values)

        yield write_message


def get_output_tokens(sandbox):
    rows = sandbox.call("usage.report", by="session")["rows"]
    return {row["key"]: row["usage"]["output"] for row in rows}


def test_sqlite_agent_state_tail_and_usage(sandbox, write_message):
    write_message("old", "m0", "done", "Long ago.", output=7, age_s=30 * 86400)
    write_message("a", "m1", "user", "Fix the login")
    sandbox.start_daemon()
    assert "Toy" in [agent["label"] for agent in sandbox.call("agents.list")["agents"]]
    sandbox.expect("a", adapter="toy", state="working", cwd="/api")

    write_message("b", "m2", "user", "Trim the bundle")
    write_message("a", "m3", "writing", "Look", output=5)
    wait_until(lambda: get_output_tokens(sandbox) == {"old": 7, "a": 5})
    write_message("a", "m3", "done", "Looks fine.", output=20)
    sandbox.expect("a", state="finished")
    sandbox.expect("b", state="working")
    wait_until(lambda: sandbox.get_sessions()["a"]["metrics"]["usage"]["output"] == 20)
    assert sandbox.get_sessions().keys() == {"a", "b"}
    tail = sandbox.call("sessions.tail", session_id="a")["entries"]
    assert [entry["text"] for entry in tail] == ["Fix the login", "Looks fine."]

    sandbox.kill_daemon()
    write_message("b", "m4", "done", "Trimmed.", output=3)
    sandbox.start_daemon()
    sandbox.expect("b", state="finished")
    wait_until(lambda: get_output_tokens(sandbox) == {"old": 7, "a": 20, "b": 3})
    assert sandbox.get_errors() == {}


def test_replay_and_doctor_support_agent(sandbox, write_message):
    write_message("a", "m1", "user", "Fix the login")
    write_message("a", "m2", "done", "Fixed.", output=20)
    result = sandbox.run(
        "irrlicht", "replay", sandbox.home / ".toy/store/toy.db", "--agent=toy", "--json"
    )
    session = json.loads(result.stdout)["session"]
    assert (session["state"], session["metrics"]["usage"]["output"]) == ("finished", 20)
    assert "toy (version unknown)" in sandbox.run("irrlicht", "doctor").stdout
