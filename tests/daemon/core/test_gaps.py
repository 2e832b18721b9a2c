"""Data gaps on the socket and in the tray, with daemons whose tasks really fail."""

import json
import sqlite3
from contextlib import closing

import pytest

from irrlicht_daemon.core.gaps import GAP_DEFINITIONS
from irrlicht_ipc.protocol import RpcError
from irrlicht_tray.subscription import watch_views
from irrlicht_tray.view import Glyph
from support import claude, faults
from support.claude import ClaudeSession
from support.faults import start_faulty_daemon, wait_for_gaps
from support.sandbox import temporary_sandbox, wait_until
from support.ssh import wait_for_link


def get_causes(sandbox):
    sources = sandbox.call("daemon.status")["sources"]
    return {source["name"]: source["problem"] for source in sources if source["gaps"]}


def test_declared_tasks_exist(daemon):
    running = {source["name"] for source in daemon.call("daemon.status")["sources"]}
    declared = {name for definition in GAP_DEFINITIONS.values() for name in definition.task_names}
    assert declared - running == set()


def test_tray_shows_gap_until_recovery(sandbox):
    ClaudeSession(sandbox).write(claude.make_prompt(), claude.make_answer())
    flag = start_faulty_daemon(sandbox, faults.SQLITE)
    with closing(watch_views(sandbox.paths.socket)) as views:
        degraded = next(view for view in views if Glyph.INCOMPLETE in view.icon_state.glyphs)
        assert "cost are not fully counted. Run `irrlicht doctor`" in degraded.tooltip
        flag.unlink()
        recovered = next(view for view in views if Glyph.INCOMPLETE not in view.icon_state.glyphs)
    assert "doctor" not in recovered.tooltip
    report = sandbox.call("usage.report")
    assert report["gaps"] == []
    assert report["total"]["cost_usd"] > 0


def test_newer_history_is_a_gap(sandbox):
    sandbox.configure("")
    with closing(sqlite3.connect(sandbox.paths.history)) as history:
        history.execute("PRAGMA user_version = 999")
    sandbox.start_daemon()
    wait_for_gaps(sandbox, "cost")
    assert "newer Irrlicht" in get_causes(sandbox)["ledger"]


def test_locked_history_is_a_gap(daemon):
    session = ClaudeSession(daemon).write(claude.make_prompt(), claude.make_answer())
    session.expect(usage=claude.make_expected_usage(1))
    with closing(sqlite3.connect(daemon.paths.history, isolation_level=None)) as history:
        history.execute("BEGIN IMMEDIATE")
        session.write(claude.make_answer())
        wait_for_gaps(daemon, "cost")
        assert "may be locked" in get_causes(daemon)["ledger"]
        total = daemon.call("usage.report")["total"]
        assert total["cost_usd"] is None
        assert total["priced_usd"] > 0
    wait_for_gaps(daemon)
    session.expect(usage=claude.make_expected_usage(2))


def test_history_that_becomes_unreadable_is_a_gap(sandbox):
    flag = start_faulty_daemon(sandbox, faults.SQLITE, broken=False)
    wait_until(lambda: sandbox.call("usage.report")["backfill"]["complete"])
    flag.touch()
    with pytest.raises(RpcError, match="cost is unknown"):
        sandbox.call("usage.report")
    wait_for_gaps(sandbox, "cost")
    assert faults.CAUSE in get_causes(sandbox)["history"]


def test_remote_gap_names_its_host(sandbox):
    with temporary_sandbox() as remote:
        flag = start_faulty_daemon(remote, faults.PROCESS_SCAN, broken=False)
        command = ["env", f"HOME={remote.home}", f"IRRLICHT_HOME={remote.paths.state}"]
        config = f"[hosts.box]\ncommand = {json.dumps(command)}\n"
        sandbox.configure(config)
        sandbox.start_daemon()
        wait_for_link(sandbox, "box", "connected")
        with sandbox.create_client() as client:
            assert client.subscribe().gaps == []
            flag.touch()
            update = next(
                notification
                for notification in client.notifications()
                if notification.method == "gaps_updated"
            )
        assert {gap.host for gap in update.params.gaps} == {"box"}
        assert all(gap.message.startswith("box: ") for gap in update.params.gaps)
        wait_for_gaps(sandbox, "sessions")
        doctor = sandbox.run("irrlicht", "doctor", "hosts")
        assert doctor.returncode == 1
        assert "box: Sessions" in doctor.stdout

        sandbox.configure("")
        wait_for_gaps(sandbox)
        sandbox.configure(config)  # a new link gets the gaps with the host's initial state
        wait_for_gaps(sandbox, "sessions", "processes")
        sandbox.kill_daemon()
