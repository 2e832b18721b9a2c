"""Hosts reached by a plain command: real daemons, release 0.1, and faulty hosts."""

import json
import sys

import pytest

from irrlicht_daemon.remote_hosts.mirror import MAX_ITEMS, MAX_NOTIFICATIONS_PER_MINUTE
from irrlicht_ipc.protocol import RpcError
from support.claude import ClaudeSession, make_answer, make_expected_usage, make_prompt
from support.sandbox import temporary_sandbox, wait_until
from support.ssh import get_hosts, wait_for_link


def build_host_config(name, sandbox):
    command = ["env", f"HOME={sandbox.home}", f"IRRLICHT_HOME={sandbox.paths.state}"]
    return f"[hosts.{name}]\ncommand = {json.dumps(command)}\n"


def install_script_host(sandbox, name, script):
    return f'[hosts.{name}]\ncommand = ["{sandbox.install_program(name, script)}"]\n'


def install_replay_host(sandbox, name, *messages):
    """Return the config of a host that sends `messages`, and logs its input to the file `name`."""
    messages_file = sandbox.root / f"{name}.jsonl"
    messages_file.write_text("".join(f"{json.dumps(message)}\n" for message in messages))
    return install_script_host(sandbox, name, f"cat {messages_file}; cat >{sandbox.root}/{name}")


@pytest.fixture
def state(daemon):
    """The link state of a real daemon with one waiting session."""
    session = ClaudeSession(daemon).write(make_prompt())
    session.report("waiting", "permission prompt")
    session.expect(state="waiting")
    return daemon.call("link.open", machine="test") | {"daemon_id": "another"}


def test_cyclic_links_show_each_session_once(sandbox):
    with temporary_sandbox() as other:
        local_session, remote_session = (
            ClaudeSession(machine).write(make_prompt(), make_answer())
            for machine in (sandbox, other)
        )
        sandbox.start_daemon()
        other.start_daemon()
        sandbox.configure(build_host_config("other", other) + build_host_config("me", sandbox))
        other.configure(build_host_config("first", sandbox))
        sandbox.expect(f"{remote_session.id}@other", usage=make_expected_usage(1))
        other.expect(f"{local_session.id}@first", usage=make_expected_usage(1))
        assert "same daemon" in wait_for_link(sandbox, "me", "unreachable")["problem"]
        for machine in (sandbox, other):
            assert len(machine.get_sessions()) == 2
            assert machine.call("usage.report")["total"]["usage"] == make_expected_usage(2)
        assert sandbox.call("usage.report", by="project")["missing_hosts"] == ["me"]
        sandbox.kill_daemon()


def test_first_release_host_is_redacted(daemon, state):
    [session] = state["sessions"]
    legacy_session = {
        key: session[key] for key in session if key not in ("need", "host", "stale_since")
    }
    state_file = daemon.root / "printed"
    state_file.write_text(
        json.dumps(state | {"sessions": [legacy_session | {"question": "TOKEN=abc123xyz"}]})
    )
    script = f"""case $2 in
        link) echo "Error: No such command 'link'." >&2; exit 2 ;;
        rpc) cat {state_file}; echo; exec cat ;;
    esac"""
    daemon.configure(install_script_host(daemon, "old", script))
    daemon.expect(
        f"{legacy_session['session_id']}@old", need="blocked", question="TOKEN=[redacted]"
    )
    with pytest.raises(RpcError, match="Upgrade Irrlicht there"):
        daemon.call("sessions.tail", session_id="api@old")


def test_host_ids_route_back_to_host(daemon, state):
    [session] = state["sessions"]
    stop = {"kind": "stop_process", "pid": session["pid"]}
    alert = {"alert_id": "a", "kind": "memory", "level": "critical", "message": "!", "raised_at": 1}
    forged_state = state | {"alerts": [alert | {"suggestion": stop}]}
    daemon.configure(install_replay_host(daemon, "liar", {"id": 0, "result": forged_state}))
    [remote_alert] = wait_until(
        lambda: [
            entry_alert
            for entry_alert in daemon.call("alerts.list")["alerts"]
            if entry_alert["host"]
        ]
    )
    assert (remote_alert["message"], remote_alert["suggestion"]["host"]) == ("liar: !", "liar")
    assert set(daemon.get_sessions()) == {session["session_id"], f"{session['session_id']}@liar"}
    with pytest.raises(RpcError, match="do it there"):
        daemon.call("sessions.open", session_id="api@liar", target="editor")

    daemon.spawn(["irrlicht", "rpc", "actions.propose", json.dumps(remote_alert["suggestion"])])
    wait_until(lambda: json.dumps(stop) in (daemon.root / "liar").read_text())
    assert daemon.call("actions.list")["actions"] == []
    daemon.configure("")
    wait_until(lambda: not get_hosts(daemon))
    with pytest.raises(RpcError, match="no host 'liar'"):
        daemon.call("actions.propose", **remote_alert["suggestion"])


def test_faulty_hosts_are_isolated(daemon, state):
    [session] = state["sessions"]
    invalid_fields = [{"state_since": 1e300}, {"host": "third"}, {"state": "new"}, {"metrics": []}]
    many_sessions = [
        session | {"session_id": f"s{index}", "title": "x" * 10**5} for index in range(40)
    ]
    many_sessions += [session | {"session_id": f"t{index}"} for index in range(MAX_ITEMS)]
    notices = [
        {"key": f"k{index}", "level": "critical", "title": "!", "body": ""} for index in range(50)
    ]
    config = install_replay_host(
        daemon,
        "flood",
        {"id": 0, "result": state | {"sessions": [session | fields for fields in invalid_fields]}},
        *({"method": "notice_posted", "params": {"notice": payload}} for payload in notices),
        *([], {"method": []}, {"method": "settings_updated", "params": {}}, {"id": [1]}),
        *({"method": "session_created", "params": {"session": fields}} for fields in many_sessions),
        {"method": "session_deleted", "params": {"session": many_sessions[0]}},
    )
    config += install_script_host(
        daemon, "long", f"""exec {sys.executable} -c 'print("x" * 2**24)'"""
    )
    config += install_script_host(daemon, "hung", "read -r _; read -r _")
    config += install_script_host(daemon, "bare", "exit 127")
    config += install_replay_host(daemon, "other", {"id": 0, "result": {"health": "fine"}})
    with daemon.create_client() as client:
        client.subscribe()
        daemon.configure(config)
        posted_count = 0
        for notification in client.notifications():
            posted_count += (
                notification.method == "notice_posted"
                and notification.params.notice.host == "flood"
            )
            if notification.method == "session_deleted":
                break
    assert posted_count == MAX_NOTIFICATIONS_PER_MINUTE
    remote_sessions = [fields for fields in daemon.get_sessions().values() if fields["host"]]
    assert len(remote_sessions) < MAX_ITEMS
    assert len(json.dumps(remote_sessions)) < 1.5 * 2**20
    assert {fields["session_id"][0] for fields in remote_sessions} == {"s", "t"}
    assert f"{session['session_id']}@flood" not in daemon.get_sessions()
    for name, expected_error in {
        "long": "a line of",
        "bare": "not installed",
        "other": "not Irr",
    }.items():
        assert expected_error in wait_for_link(daemon, name, "unreachable")["problem"]
    assert get_hosts(daemon)["hung"]["state"] == "connecting"
    assert not daemon.get_errors()


def test_host_without_gaps_field_connects(daemon, state):
    del state["gaps"]
    daemon.configure(install_replay_host(daemon, "old", {"id": 1, "result": state}))
    wait_for_link(daemon, "old", "connected")
    assert f"{state['sessions'][0]['session_id']}@old" in daemon.get_sessions()
    assert daemon.call("gaps.list") == {"gaps": []}
