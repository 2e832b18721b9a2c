import os
import shlex

import psutil
import pytest

from daemon.actions.steps import (
    confirm_action,
    is_running,
    propose_action,
    spawn_shell,
    start_background_job,
    start_finished_session,
    write_script,
)
from irrlicht_ipc.protocol import RpcError
from support.claude import make_answer, make_prompt
from support.sandbox import wait_until

SERVER = """
import pathlib, socket, time
server = socket.create_server(("127.0.0.1", 0))
pathlib.Path("port").write_text(str(server.getsockname()[1]))
time.sleep(60)
"""


def get_leftovers(sandbox, group):
    return {entry["pid"]: entry for entry in sandbox.call("leftovers.list")[group]}


def test_leftovers_kept_across_restart_and_cleaned(daemon):
    session, port = start_finished_session(daemon), daemon.root / "api/port"
    server = start_background_job(session, shlex.join(write_script(daemon, "devserver", SERVER)))
    shared = start_background_job(
        session, shlex.join(write_script(daemon, "watchman", "import time; time.sleep(60)"))
    )
    kept_early, kept_late = (start_background_job(session, "sleep 60") for _ in range(2))
    wait_until(lambda: port.exists() and port.read_text())
    propose_action(daemon, pid=server)  # Forces a full scan while the agent is alive.
    session.exit()

    leftovers = wait_until(lambda: get_leftovers(daemon, "leftovers"))
    assert leftovers.keys() == {server, kept_early, kept_late}
    assert leftovers[server]["session_id"] == session.id
    assert leftovers[server]["ports"] == [int(port.read_text())]
    assert leftovers[server]["memory_bytes"] > 0
    assert leftovers[server]["evidence"].startswith("seen as a child of")

    daemon.call("leftovers.keep", pid=kept_early)
    stored = daemon.paths.state / "leftovers.json"
    wait_until(lambda: stored.exists() and '"kept":[{' in stored.read_text())
    daemon.kill_daemon()
    daemon.start_daemon()
    assert wait_until(lambda: get_leftovers(daemon, "kept")).keys() == {kept_early}

    action = propose_action(daemon, "clean_leftovers")
    assert {target["pid"] for target in action["targets"]} == {server, kept_late}
    daemon.call("leftovers.keep", pid=kept_late)
    confirm_action(daemon, action)
    assert [is_running(pid) for pid in (server, kept_early, kept_late, shared)] == [
        False,
        True,
        True,
        True,
    ]

    # A kept process is excluded from cleanup, but can be stopped by pid.
    assert confirm_action(daemon, propose_action(daemon, pid=kept_early))["status"] == "done"
    assert not is_running(kept_early)


def test_close_session_only_when_idle(daemon):
    session = start_finished_session(daemon)
    child = start_background_job(session, "sleep 60")
    stale_action = propose_action(daemon, "close_session", session_id=session.id)
    session.write(make_prompt()).expect(state="working")
    assert "is working" in confirm_action(daemon, stale_action)["outcome"]
    with pytest.raises(RpcError, match="is working"):
        propose_action(daemon, "close_session", session_id=session.id)
    assert is_running(session.process.pid)

    session.write(make_answer()).expect(state="finished")
    result = confirm_action(daemon, propose_action(daemon, "close_session", session_id=session.id))
    assert result["undo"] == f"cd {session.cwd} && claude --resume {session.id}"
    assert daemon.call("audit.list", limit=1)["entries"][0]["context"]["undo"] == result["undo"]
    assert not is_running(child)
    session.expect(reason="exited")


def test_orphan_traced_by_environment(daemon):
    session, pid_file = start_finished_session(daemon), daemon.root / "pid"
    # From a subshell, as in a tool call, so that its parent is never seen alive.
    session.run_shell_command(
        f"export CLAUDE_PID=$$; (sleep 60 & echo $! >{pid_file}); sleep 0.05; exit"
    )
    (leftover,) = wait_until(lambda: get_leftovers(daemon, "leftovers")).values()
    assert (leftover["pid"], leftover["session_id"]) == (int(pid_file.read_text()), session.id)
    assert leftover["evidence"] == "its environment names the session"


def test_new_session_blocks_stop(daemon):
    parent = spawn_shell(daemon, "read; (exec -a claude bash) <&0 & echo $!; wait")
    action = propose_action(daemon, pid=parent.pid)
    parent.stdin.write("\n")
    agent = int(parent.stdout.readline())
    daemon.expect(f"proc-{agent}", pid=agent)
    assert "a live session, would end with it" in confirm_action(daemon, action)["outcome"]
    assert is_running(parent.pid)
    assert is_running(agent)
    with pytest.raises(RpcError, match="a live session"):
        propose_action(daemon, pid=parent.pid, subtree=False)


def test_new_interactive_shell_blocks_stop(daemon):
    master_fd, slave_fd = os.openpty()
    parent = daemon.spawn(["sh", "-c", "bash -c 'read; exec bash --norc'; :"], stdin=slave_fd)
    (child,) = wait_until(psutil.Process(parent.pid).children)
    wait_until(lambda: child.name() == "bash")
    action = propose_action(daemon, pid=parent.pid)
    os.write(master_fd, b"\n")
    wait_until(lambda: child.cmdline() == ["bash", "--norc"])
    assert "an interactive shell, would end with it" in confirm_action(daemon, action)["outcome"]


def test_piped_shell_does_not_block_stop(daemon):
    parent = spawn_shell(daemon, "echo 'echo; sleep 60; :' | bash; :")
    parent.stdout.readline()
    assert (
        confirm_action(daemon, propose_action(daemon, pid=parent.pid))["outcome"]
        == "Stopped 3 processes."
    )
