import json
import shlex
import socket
import sys
from contextlib import suppress

import pytest

from daemon.actions.steps import FAST_CONFIG, propose_action
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.guardian.rules.lineage import (
    AgentRun,
    Orphan,
    find_parentage,
    hash_agent_markers,
    hash_terminal_markers,
)
from irrlicht_ipc.protocol import RpcError
from support.sandbox import wait_until

PANE, OTHER_PANE = {"TMUX_PANE": "%1"}, {"TMUX_PANE": "%2"}
GEMINI = {"GEMINI_CLI": "1"}


def build_run(agent, pid, env=PANE, cwd="/api", **fields):
    markers = {
        "terminal_markers": hash_terminal_markers(env),
        "inherited_markers": hash_agent_markers(env),
    }
    return AgentRun(key=ProcessKey(pid, pid), agent=agent, cwd=cwd, **markers, **fields)


def find_parent_pids(env, *runs, server_env=None):
    orphan = Orphan(ProcessKey(50, 50), 1000, "/api/web", env, hash_terminal_markers(env))
    parentage = find_parentage(orphan, runs, hash_terminal_markers(server_env or {}))
    return [build_run.key.pid for build_run in parentage.runs] if parentage else []


@pytest.mark.parametrize(
    ("agent", "marker"),
    [
        ("claude-code", {"CLAUDE_PID": "7"}),
        ("codex", {"CODEX_THREAD_ID": "a"}),
        ("pi", {"PI_SESSION_ID": "a"}),
        ("gemini-cli", GEMINI),
    ],
)
def test_marker_requires_agent_and_terminal(agent, marker):
    sessions = {"a": True}
    assert find_parent_pids(PANE | marker, build_run(agent, 7, sessions=sessions)) == [7]
    assert find_parent_pids(PANE, build_run(agent, 7, sessions=sessions)) == []
    assert find_parent_pids(OTHER_PANE | marker, build_run(agent, 7, sessions=sessions)) == []
    assert (
        find_parent_pids(PANE | marker, build_run(agent, 7, PANE | marker, sessions=sessions)) == []
    )
    assert find_parent_pids(PANE | marker, build_run(agent, 70, sessions=sessions)) == []


def test_server_terminal_is_inherited():
    client, env = build_run("codex", 7, sessions={"a": True}), OTHER_PANE | {"CODEX_THREAD_ID": "a"}
    assert find_parent_pids(env, client, server_env=OTHER_PANE) == [7]
    assert (
        find_parent_pids(env | {"CODEX_THREAD_ID": "an editor's"}, client, server_env=OTHER_PANE)
        == []
    )


def test_unproven_session_keeps_all_candidates():
    unproven, other = build_run("pi", 7, sessions={"a": False}), build_run("pi", 8)
    assert find_parent_pids(PANE | {"PI_SESSION_ID": "a"}, unproven, other) == [7, 8]


def test_nested_agent_is_parent():
    env = PANE | GEMINI | {"CLAUDE_PID": "7"}
    assert find_parent_pids(env, build_run("claude-code", 7), build_run("gemini-cli", 9)) == [9]
    assert find_parent_pids(env, build_run("claude-code", 7), build_run("gemini-cli", 5)) == [7]


def test_anonymous_marker_needs_terminal_or_directory():
    assert find_parent_pids(PANE | GEMINI, build_run("gemini-cli", 7, ended_at=999)) == []
    assert find_parent_pids(GEMINI, build_run("gemini-cli", 7)) == []
    assert find_parent_pids(GEMINI, build_run("gemini-cli", 7, {}, "/shop")) == []
    assert find_parent_pids(
        GEMINI, build_run("gemini-cli", 7, {}), build_run("gemini-cli", 8, {}, "/shop")
    ) == [7, 8]


def spawn_orphan(sandbox, shell, prefix=""):
    """Start a process from a subshell, like a tool call, so that its parent is never observed."""
    output_file = sandbox.root / "pid"
    output_file.write_text("")
    shell.stdin.write(f"({prefix} sleep 60 & echo $! >{shlex.quote(str(output_file))})\n".encode())
    return int(wait_until(output_file.read_text))


def test_orphans_traced_across_restart(sandbox):
    def read_stored_pids():
        stored = sandbox.paths.state / "leftovers.json"
        runs = json.loads(stored.read_text())["runs"] if stored.exists() else []
        return {
            key[0]
            for build_run in runs
            for key in (build_run["key"], *(member[0] for member in build_run["members"]))
        }

    def list_leftover_pids():
        with suppress(RpcError):
            propose_action(sandbox, pid=1)  # Refused, but forces a full scan.
        return {leftover["pid"] for leftover in sandbox.call("leftovers.list")["leftovers"]}

    sandbox.configure(FAST_CONFIG)
    sandbox.start_daemon()
    directory = sandbox.root / "api"
    claude, user = (sandbox.start_agent([name], directory, **PANE) for name in ("claude", "bash"))
    gemini_agents = [sandbox.start_agent(["gemini"], directory, **OTHER_PANE) for _ in range(2)]
    claude.stdin.write(f"sleep 60 & echo $! >{directory}/child\n".encode())
    unmarked = int(
        wait_until(lambda: (directory / "child").exists() and (directory / "child").read_text())
    )
    wait_until(
        lambda: read_stored_pids() >= {claude.pid, unmarked, *(twin.pid for twin in gemini_agents)}
    )

    sandbox.kill_daemon()
    marked = spawn_orphan(sandbox, claude, "CLAUDE_PID=$$")
    ambiguous = spawn_orphan(sandbox, gemini_agents[0], "GEMINI_CLI=1")
    spawn_orphan(sandbox, user)
    spawn_orphan(sandbox, claude, "CLAUDE_PID=$$ TMUX_PANE=%9")  # in a terminal opened for the user
    for agent in (claude, gemini_agents[1]):
        agent.kill()
        agent.wait()
    sandbox.start_daemon()
    assert wait_until(list_leftover_pids, interval_s=0.3) == {marked, unmarked}
    gemini_agents[0].kill()
    wait_until(lambda: list_leftover_pids() == {marked, unmarked, ambiguous}, interval_s=0.3)


MOVING_SERVER = """
import pathlib, socket
while True:
    with socket.create_server(("127.0.0.1", 0)) as server:
        pathlib.Path("port").write_text(str(server.getsockname()[1]))
        server.accept()
"""


def test_leftover_port_is_refreshed(daemon):
    def is_listed(port):
        with suppress(RpcError):
            propose_action(daemon, pid=1)  # Refused, but forces a full scan.
        return [leftover["ports"] for leftover in daemon.call("leftovers.list")["leftovers"]] == [
            [port]
        ]

    agent, output_file = daemon.start_agent(["claude"], daemon.root), daemon.root / "port"
    agent.stdin.write(f"{shlex.join([sys.executable, '-c', MOVING_SERVER])} &\n".encode())
    first = int(wait_until(lambda: output_file.exists() and output_file.read_text()))
    assert not is_listed(first)
    agent.kill()
    wait_until(lambda: is_listed(first), interval_s=0.3)
    socket.create_connection(("127.0.0.1", first)).close()
    second = int(
        wait_until(lambda: output_file.read_text() != str(first) and output_file.read_text())
    )
    wait_until(lambda: is_listed(second), interval_s=0.3)
