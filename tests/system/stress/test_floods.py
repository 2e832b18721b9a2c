import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
import pytest

from irrlicht_daemon.server.unix import MAX_CLIENTS
from support.claude import make_answer
from support.hooks import fire_hook
from support.sandbox import wait_until

pytestmark = pytest.mark.slow


def connect(sandbox):
    connection = socket.socket(socket.AF_UNIX)
    with ExitStack() as on_failure:
        on_failure.enter_context(connection).connect(str(sandbox.paths.socket))
        on_failure.pop_all()
    return connection


def count_descriptors_and_tasks(sandbox):
    descriptor_count = psutil.Process(sandbox.daemon_process.pid).num_fds()
    return descriptor_count, sandbox.call("daemon.status")["tasks"]


def is_near_baseline(sandbox, baseline):
    return all(
        current <= initial + 6
        for current, initial in zip(count_descriptors_and_tasks(sandbox), baseline, strict=True)
    )


def test_hook_flood(daemon, session):
    def deliver_hook(number):
        event = "PostToolUse" if number % 2 else "PreToolUse"
        payload = {"hook_event_name": event, "session_id": session.id, "tool_name": "Bash"}
        payload["tool_use_id"] = f"call{number // 2}"
        record = {"agent": "claude-code", "at": time.time(), "payload": payload}
        call = {"jsonrpc": "2.0", "id": 1, "method": "hooks.deliver", "params": record}
        with connect(daemon) as connection:
            connection.sendall(json.dumps(call).encode() + b"\n")
            return "result" in json.loads(connection.recv(4096))

    baseline = count_descriptors_and_tasks(daemon)
    with ThreadPoolExecutor(20) as senders:
        accepted = senders.map(deliver_hook, range(2000))
        assert session.id in daemon.get_sessions()
        assert all(accepted)
    fire_hook(daemon, "PermissionRequest", session.id, tool_name="Bash")
    session.expect(state="waiting", reason="permission")
    assert len(daemon.get_sessions()) == 1
    wait_until(lambda: is_near_baseline(daemon, baseline))


def test_connection_flood_loses_no_events(daemon, session):
    baseline = count_descriptors_and_tasks(daemon)
    with daemon.create_client() as subscriber, ExitStack() as connections:
        subscriber.raw_call("events.subscribe")
        for _ in range(MAX_CLIENTS):
            connections.enter_context(connect(daemon))
        for _ in range(1000):
            with suppress(ConnectionRefusedError), connect(daemon) as refused:
                assert b"connected already" in refused.recv(4096)
        session.write(make_answer())
        updates = (
            message["params"].get("session", {}) for message in subscriber.raw_notifications()
        )
        next(update for update in updates if update.get("state") == "finished")
        fire_hook(daemon, "PermissionRequest", session.id, tool_name="Bash")
    wait_until(lambda: psutil.Process(daemon.daemon_process.pid).num_fds() < MAX_CLIENTS / 2)
    session.expect(state="waiting")
    wait_until(lambda: is_near_baseline(daemon, baseline))
