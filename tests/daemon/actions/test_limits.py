"""Session limits without systemd. tests/system/kernel covers scopes."""

import shlex

import pytest

from daemon.actions.steps import (
    confirm_action,
    is_paused,
    propose_action,
    start_background_job,
    start_finished_session,
    write_script,
)
from irrlicht_daemon.actions.containment_rules import build_overrun_pause, compute_cap_bytes
from irrlicht_ipc.protocol import RpcError
from support.sandbox import wait_until
from support.simulation import MB, Machine

# 50 MB a second, and never more than 400.
LEAK = """
import time
chunks = []
for _ in range(400):
    chunks.append(b"x" * 2**20)
    time.sleep(0.02)
time.sleep(60)
"""


def list_limits(sandbox):
    return [
        (limit["limit_bytes"], limit["method"]) for limit in sandbox.call("limits.list")["limits"]
    ]


def test_limit_survives_restart_and_pauses_leak(daemon):
    session = start_finished_session(daemon)
    session_id = daemon.call("sessions.list")["sessions"][0]["session_id"]
    for invalid_value, expected_error in (
        ("4", "not a size"),
        ("1M", "too small"),
        (None, "not a size"),
    ):
        with pytest.raises(RpcError, match=expected_error):
            propose_action(daemon, "limit_session", session_id=session_id, value=invalid_value)
    stdout = daemon.run("irrlicht", "limit", session_id[:6], "80M", "--yes").stdout
    assert "No systemd scope" in " ".join(stdout.split())
    daemon.kill_daemon()
    daemon.start_daemon()
    assert list_limits(daemon) == [(80 * MB, "watch")]

    unrelated_pid = start_background_job(session, "sleep 60")
    leak_pid = start_background_job(session, shlex.join(write_script(daemon, "leak", LEAK)))
    (pause,) = wait_until(lambda: daemon.call("paused.list")["paused"])
    assert (pause["pid"], pause["cause"]) == (leak_pid, "limit")
    assert wait_until(lambda: is_paused(leak_pid))
    assert not any(map(is_paused, (unrelated_pid, session.process.pid)))
    assert "paused again" in propose_action(daemon, **pause["unpause"])["warnings"][0]

    confirm_action(
        daemon,
        propose_action(daemon, "change_setting", name="safety.session_memory_limit", value="2G"),
    )
    assert list_limits(daemon) == [(80 * MB, "watch")]
    confirm_action(
        daemon, propose_action(daemon, "limit_session", session_id=session_id, value="none")
    )
    assert list_limits(daemon) == []
    start_finished_session(daemon, "web")
    assert wait_until(lambda: list_limits(daemon)) == [(2048 * MB, "watch")]


def run_and_build_pause(machine, start):
    def list_session_processes():
        return [
            process
            for process in machine.guardian.process_tree.processes.values()
            if process.origin
        ]

    machine.run(10)
    before = {process.key: process.memory_bytes for process in list_session_processes()}
    started = start()
    machine.run(10)
    return started, build_overrun_pause(
        list_session_processes(), before, machine.guardian.process_tree, machine.guardian.config
    )


def test_overrun_pauses_smallest_growing_subtree():
    machine = Machine()
    machine.spawn("vite", machine.agent, 2000 * MB)
    shell = machine.spawn("bash -c tool", machine.agent)
    leak, request = run_and_build_pause(machine, lambda: machine.spawn("pytest", shell, 300 * MB))
    assert (request.kind, request.pid, request.name) == ("pause_process", leak.pid, None)

    def make_swarm_starter(parent):
        return lambda: [machine.spawn("cc1", parent, 10 * MB) for _ in range(8)]

    assert run_and_build_pause(machine, make_swarm_starter(shell))[1].pid == shell.pid
    _, request = run_and_build_pause(machine, make_swarm_starter(machine.agent))
    assert (request.pid, request.name) == (machine.agent.pid, "cc1")
    assert (
        run_and_build_pause(machine, lambda: machine.spawn("git status", machine.agent, 5 * MB))[1]
        is None
    )
    assert run_and_build_pause(machine, lambda: machine.spawn("nvim", shell, 500 * MB))[1] is None


@pytest.mark.parametrize(
    ("uncharged", "charged", "agent", "present", "expected"),
    [
        (0, 0, 100, 0, 1250),
        (600, 0, 100, 0, 650),  # Memory from before the move counts.
        (0, 900, 900, 1250, 1864),  # the agent may double
        (0, 3000, 100, 5000, 3064),  # a lowered limit kills nothing by itself
    ],
)
def test_cap_for_1000_mb_limit(uncharged, charged, agent, present, expected):
    cap = compute_cap_bytes(
        1000 * MB,
        uncharged_bytes=uncharged * MB,
        charged_bytes=charged * MB,
        agent_bytes=agent * MB,
        current_cap_bytes=present * MB,
        health=Machine().guardian.health,
    )
    assert cap == expected * MB
