import os
import shutil
import signal
import subprocess

import psutil
import pytest

from daemon.actions.steps import (
    confirm_action,
    is_paused,
    is_running,
    list_audit_entries,
    propose_action,
    spawn_shell,
    start_background_job,
    start_finished_session,
    write_script,
)
from irrlicht_ipc.protocol import RpcError
from support.sandbox import wait_until

# Each generation forks the next, so the preview never lists them all.
CHAIN = """
import os, time
print(flush=True)
for _ in range(150):
    time.sleep(0.01)
    if os.fork():
        break
time.sleep(60)
"""


def pause_process(sandbox, **request):
    return confirm_action(sandbox, propose_action(sandbox, "pause_process", **request))


def list_pauses(sandbox):
    return sandbox.call("paused.list")["paused"]


def test_children_stay_paused_across_crash(daemon):
    session = start_finished_session(daemon)
    agent = session.process.pid
    *copies, excluded = (start_background_job(session, "sleep 60") for _ in range(3))
    with pytest.raises(RpcError, match="a live session, which is never paused"):
        propose_action(daemon, "pause_process", pid=agent)
    result = pause_process(daemon, pid=agent, name="sleep", value=[excluded])
    assert (result["outcome"], result["frees_bytes"]) == ("Paused 2 processes.", 0)
    assert [is_paused(pid) for pid in (*copies, excluded, agent)] == [True, True, False, False]

    daemon.kill_daemon()
    daemon.start_daemon()
    (entry,) = daemon.call("events.subscribe")["paused"]
    assert (entry["subject"], entry["processes"]) == ("2 sleep under claude in api", 2)
    assert "‖1" in daemon.run("irrlicht", "status").stdout
    assert f"irrlicht unpause {copies[0]}" in daemon.run("irrlicht", "unpause").stdout
    assert daemon.run("irrlicht", "unpause", str(copies[1]), "--yes").returncode == 0
    assert not any(map(is_paused, copies))
    assert list_pauses(daemon) == []


def test_pause_includes_concurrent_forks(daemon):
    chain = daemon.spawn(write_script(daemon, "chain", CHAIN), stdout=subprocess.PIPE)
    chain.stdout.readline()
    result = pause_process(daemon, pid=chain.pid)
    tree = [chain.pid, *(child.pid for child in psutil.Process(chain.pid).children(recursive=True))]
    assert result["outcome"] == f"Paused {len(tree)} processes."
    assert all(map(is_paused, tree))

    graceful = spawn_shell(daemon, "trap 'exit 7' TERM; echo; while :; do read -t 0.05; done")
    graceful.stdout.readline()
    pause_process(daemon, pid=graceful.pid)
    for entry in list_pauses(daemon):
        assert (
            "SIGKILL"
            not in confirm_action(daemon, propose_action(daemon, **entry["stop"]))["outcome"]
        )
    assert graceful.wait() == 7
    assert not any(map(is_running, tree))
    assert list_pauses(daemon) == []


def test_external_signals_and_uninstall(daemon):
    parent = spawn_shell(daemon, "sleep 60 & echo $!; wait")
    child, other = int(parent.stdout.readline()), daemon.spawn(["sleep", "60"]).pid
    os.kill(child, signal.SIGSTOP)
    wait_until(lambda: is_paused(child))
    assert pause_process(daemon, pid=parent.pid)["outcome"] == "Paused 1 process."
    pause_process(daemon, pid=other)
    os.kill(other, signal.SIGCONT)
    wait_until(lambda: list_audit_entries(daemon)[-1]["event"] == "continued")
    assert [entry["pid"] for entry in list_pauses(daemon)] == [parent.pid]

    assert daemon.run("irrlicht", "uninstall", "--yes").returncode == 0
    assert (is_paused(parent.pid), is_paused(child)) == (False, True)


@pytest.mark.skipif(not shutil.which("setsid"), reason="needs setsid")
def test_preview_warns_about_foreground_job(daemon):
    master_fd, slave_fd = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave_fd)
    root = daemon.spawn(["setsid", "--ctty", "--wait", "bash", "--norc", "-i"], **streams)
    os.write(master_fd, b"sleep 60\n")
    list_children = psutil.Process(root.pid).children
    (job,) = wait_until(lambda: [p for p in list_children(recursive=True) if p.name() == "sleep"])
    assert "`fg`" in propose_action(daemon, "pause_process", pid=job.pid)["warnings"][0]
    with pytest.raises(RpcError, match="an interactive shell, which is never paused"):
        propose_action(daemon, "pause_process", pid=job.ppid())
    job.parent().kill()
    os.close(master_fd)
    os.close(slave_fd)
