import os
import signal

import psutil
import pytest

from daemon.actions.steps import (
    confirm_action,
    is_running,
    list_audit_entries,
    list_audit_events,
    propose_action,
    spawn_shell,
    start_background_job,
    start_finished_session,
)
from irrlicht_ipc.protocol import ErrorCode, RpcError
from support.sandbox import wait_until

NOBODY = 65534


def catch_rpc_error(call, *arguments, **options):
    with pytest.raises(RpcError) as caught:
        call(*arguments, **options)
    return caught.value


def test_proposal_executes_once_after_confirmation(daemon):
    target_process = daemon.spawn(["sleep", "60"], cwd=daemon.home)
    cancelled = propose_action(daemon, pid=target_process.pid)
    daemon.call("actions.cancel", action_id=cancelled["action_id"])
    assert catch_rpc_error(confirm_action, daemon, cancelled).code == ErrorCode.NOT_FOUND
    action = propose_action(daemon, pid=target_process.pid)
    assert [target["pid"] for target in action["targets"]] == [target_process.pid]
    assert action["undo"] == f"cd {daemon.home} && sleep 60"
    assert target_process.poll() is None

    assert confirm_action(daemon, action)["outcome"] == "Stopped 1 process."
    assert target_process.wait() == -signal.SIGTERM
    assert catch_rpc_error(confirm_action, daemon, action).code == ErrorCode.NOT_FOUND
    assert list_audit_events(daemon) == ["proposed", "cancelled", "proposed", "confirmed", "done"]


def test_sigkill_includes_new_children(daemon):
    target_process = spawn_shell(
        daemon, "trap 'sleep 60 & echo $!' TERM; echo; while :; do read -t 0.05; done"
    )
    target_process.stdout.readline()
    result = confirm_action(daemon, propose_action(daemon, pid=target_process.pid))
    assert result["outcome"] == "Stopped 2 processes. 1 ignored SIGTERM and got SIGKILL."
    assert target_process.wait() == -signal.SIGKILL
    assert not is_running(int(target_process.stdout.readline()))


@pytest.mark.parametrize("subtree", [True, False])
def test_subtree_includes_children_after_preview(daemon, subtree):
    unrelated = daemon.spawn(["sleep", "60"])
    parent = spawn_shell(daemon, "sleep 60 & echo $!; read; sleep 60 & echo $!; wait")
    child = int(parent.stdout.readline())
    action = propose_action(daemon, pid=parent.pid, subtree=subtree)
    assert action["target_count"] == 1 + subtree
    parent.stdin.write("\n")
    new_child = int(parent.stdout.readline())
    confirm_action(daemon, action)
    assert not is_running(parent.pid)
    assert is_running(child) == is_running(new_child) == (not subtree)
    assert is_running(unrelated.pid)


def test_stop_children_matches_name_only(daemon):
    session = start_finished_session(daemon)
    copies = [start_background_job(session, "sleep 60") for _ in range(3)]
    other = start_background_job(session, "tail -f /dev/null")
    action = propose_action(daemon, "stop_children", pid=session.process.pid, name="sleep")
    assert action["preview"].endswith("The agent keeps running.")
    confirm_action(daemon, action)
    assert not any(map(is_running, copies))
    assert is_running(other)
    assert is_running(session.process.pid)
    assert propose_action(daemon, pid=session.process.pid)["warnings"] == [
        "This ends the agent in api."
    ]


def test_invalid_targets_refused_and_audited(daemon):
    process = daemon.spawn(["sleep", "60"])
    assert "part of Irrlicht" in str(
        catch_rpc_error(propose_action, daemon, pid=daemon.daemon_process.pid)
    )
    assert "first process" in str(catch_rpc_error(propose_action, daemon, pid=1))
    assert "no longer runs" in str(
        catch_rpc_error(propose_action, daemon, pid=process.pid, pid_birth=1)
    )
    assert catch_rpc_error(propose_action, daemon).code == ErrorCode.INVALID_PARAMS
    assert list_audit_events(daemon) == ["refused"] * 4
    assert daemon.call("actions.list")["actions"] == []


@pytest.mark.skipif(os.getuid() != 0, reason="only root can start a process as another user")
def test_foreign_process_never_signaled(daemon):
    foreign = daemon.spawn(["sleep", "60"], user=NOBODY, cwd="/")
    assert "another user's" in str(catch_rpc_error(propose_action, daemon, pid=foreign.pid))

    parent = spawn_shell(daemon, f"setpriv --reuid {NOBODY} sleep 60 & echo $!; wait")
    child = psutil.Process(int(parent.stdout.readline()))
    wait_until(lambda: child.uids().real == NOBODY)
    assert (
        confirm_action(daemon, propose_action(daemon, pid=parent.pid))["outcome"]
        == "Stopped 1 process."
    )
    assert is_running(child.pid)


def test_agent_cannot_confirm(daemon):
    session, output_file = start_finished_session(daemon), daemon.root / "output"
    target_process = daemon.spawn(["sleep", "60"])
    output_file.touch()
    session.run_shell_command(
        f"sh -c 'irrlicht stop {target_process.pid} --yes; echo status $?' >{output_file} 2>&1"
    )
    wait_until(lambda: "status 1" in output_file.read_text())
    assert is_running(target_process.pid)
    (action,) = daemon.call("actions.list")["actions"]
    assert (action["status"], action["proposed_by"]) == ("proposed", "agent")
    assert f"irrlicht confirm {action['action_id']}" in output_file.read_text()
    assert "inside an agent" in list_audit_entries(daemon)[-1]["message"]

    assert confirm_action(daemon, action)["status"] == "done"
    assert not is_running(target_process.pid)
