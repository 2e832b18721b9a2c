"""Session states from a fake Codex app server."""

import time

import pytest

from irrlicht_daemon.agents.session_events import Status
from irrlicht_daemon.sessions.rules.inputs import LiveReported
from irrlicht_daemon.system.websocket import MAX_MESSAGE_CHARS
from support import claude, codex
from support.codex_server import IDLE, AppServer, make_active_status
from support.sandbox import wait_until
from support.scenario import Scenario

THREAD = "thread-1"


def start_turn(sandbox, profile=".codex"):
    cwd = sandbox.root / "api"
    cwd.mkdir(exist_ok=True)
    client = sandbox.start_agent(["codex"], cwd)
    now = time.time()
    records = [
        codex.make_header(THREAD, str(cwd), now),
        *codex.make_prompt(at=now),
        codex.make_tool_use("make", now),
    ]
    path = sandbox.home / profile / f"sessions/2026/01/01/rollout-x-{THREAD}.jsonl"
    path.parent.mkdir(parents=True)
    path.write_bytes(claude.encode_records(records))
    return client


def get_server_health(sandbox):
    return next(
        source
        for source in sandbox.call("daemon.status")["sources"]
        if source["name"] == "Codex server"
    )


def test_server_is_observed_read_only(daemon):
    with AppServer(daemon.home / ".codex-work", daemon.root / "s") as server:
        server.threads[THREAD] = make_active_status("waitingOnApproval")
        assert (get_server_health(daemon)["detail"], server.received_messages) == (None, [])
        client = start_turn(daemon, ".codex-work")
        expected_fields = {
            "question": "exec_command: make",
            "evidence": "server",
            "confidence": "high",
        }
        daemon.expect(THREAD, state="waiting", reason="permission", **expected_fields)
        assert "Codex server: connected" in daemon.run("irrlicht", "doctor", "daemon").stdout

        wait_until(lambda: "thread/resume" in server.list_received_methods())
        server.send(method="item/completed", params={"text": "x" * MAX_MESSAGE_CHARS})
        server.send(id=1, method="item/fileChange/requestApproval", params={"threadId": "child"})
        server.set_status(THREAD, make_active_status())
        daemon.expect(THREAD, state="working", reason="tool", evidence="server")

        daemon.end(client)
        daemon.expect(THREAD, state="working", reason="background")
        server.set_status(THREAD, IDLE)
        daemon.expect(THREAD, state="finished", reason="exited")
        wait_until(lambda: not server.clients)
        observer_methods = ["initialize", "initialized", "thread/loaded/list", "thread/read"]
        approver_methods = [
            "initialize",
            "initialized",
            "thread/resume",
        ]  # for the prompt, while it waited
        assert sorted(server.list_received_methods()) == sorted(
            [*observer_methods, *approver_methods, "thread/unsubscribe"]
        )
        assert {"threadId": "child"} in [
            message.get("params") for message in server.received_messages
        ]


def test_server_failure_falls_back_to_transcript(daemon):
    with AppServer(daemon.home / ".codex", daemon.root / "s") as server:
        server.threads[THREAD] = make_active_status("waitingOnUserInput")
        start_turn(daemon)
        daemon.expect(THREAD, state="waiting", reason="question")
        server.set_status(THREAD, make_active_status("waitingOnSomethingNew"))
        daemon.expect(THREAD, state="working", evidence="transcript")
        assert "does not know" in get_server_health(daemon)["problem"]

        server.threads[THREAD] = make_active_status("waitingOnApproval")
        server.clients[0].send("no JSON")
        daemon.expect(THREAD, state="waiting", reason="permission")
        assert get_server_health(daemon)["ok"]
    daemon.expect(THREAD, state="working", evidence="transcript")
    wait_until(lambda: get_server_health(daemon)["ok"] and not get_server_health(daemon)["detail"])
    assert get_server_health(daemon)["restarts"] == 0


@pytest.fixture
def thread():
    return (
        Scenario()
        .start_session("codex")
        .write(codex.make_header("s1", "/code/api"), codex.make_prompt())
    )


def report_server_status(session, state, reason):
    session.scenario.wait(1)
    status = Status(state, reason, session.scenario.now)
    session.scenario.apply(LiveReported(session.id, "server", status))
    session.scenario.wait(1)
    return session


def test_idle_thread_includes_subagents(thread):
    child = thread.scenario.create_session("codex", "child", parent="s1")
    child.write(
        codex.make_header("child", "/code/api", parent="s1"),
        codex.make_prompt(),
        codex.make_tool_use(),
    )
    report_server_status(child, "waiting", "permission")
    report_server_status(thread, "working", "prompt").expect("waiting", "permission")
    thread.write(codex.make_answer())
    report_server_status(thread, "finished", "turn_done").expect(
        "waiting", question="exec_command: pytest"
    )
    report_server_status(child, "working", "prompt")
    thread.expect("working", "subagents")


def test_idle_thread_keeps_plan(thread):
    thread.write(codex.make_answer("<proposed_plan>Do it.</proposed_plan>"))
    report_server_status(thread, "finished", "turn_done").expect("waiting", "plan")
