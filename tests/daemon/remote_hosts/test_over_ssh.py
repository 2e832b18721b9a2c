"""Two sandboxes, each with its own daemon, linked through a real sshd."""

import json
import shutil
import subprocess
import sys
import time

import psutil
import pytest

from irrlicht_ipc.protocol import RpcError
from support.claude import ClaudeSession, make_answer, make_expected_usage, make_prompt
from support.panes import needs_tmux, start_emulator
from support.sandbox import wait_until
from support.ssh import (
    find_free_port,
    get_hosts,
    is_port_open,
    needs_sshd,
    start_ssh_host,
    wait_for_link,
)

pytestmark = needs_sshd


@pytest.fixture
def sshd(sandbox):
    with start_ssh_host(sandbox) as sshd:
        yield sshd


@pytest.fixture
def remote(sandbox, sshd):
    sshd.remote.start_daemon()
    sandbox.configure('[hosts.box]\nssh = "box"\n')
    sandbox.start_daemon()
    wait_for_link(sandbox)
    return sshd.remote


def run_cli(sandbox, *arguments):
    result = sandbox.run("irrlicht", *arguments, env=sandbox.env | {"COLUMNS": "200"})
    return result.returncode, result.stdout + result.stderr


def list_audit_events(sandbox):
    return [(entry["event"], entry["by"]) for entry in sandbox.call("audit.list")["entries"]]


def test_add_host_reports_each_failure_cause(sandbox, sshd):
    sandbox.start_daemon()
    with pytest.raises(RpcError, match="needs a confirmation"):
        sandbox.call("config.set", key="hosts.box.ssh", value="box")
    for file, expected_hint in (
        (sshd.key_directory / "known_hosts", "Run `ssh box` once"),
        (sshd.key_directory / "authorized_keys", "Run `ssh-copy-id box`"),
    ):
        moved_file = file.rename(file.with_name("aside"))
        status, output = run_cli(sandbox, "hosts", "add", "box", "--yes")
        assert (status, get_hosts(sandbox)) == (1, {})
        assert expected_hint in output
        moved_file.rename(file)

    (sshd.remote.home / ".bashrc").write_text("printf 'Welcome'")
    session = ClaudeSession(sshd.remote).write(make_prompt())
    assert run_cli(sandbox, "hosts", "add", "box", "--yes")[0] == 0
    assert '[hosts.box]\nssh = "box"' in sandbox.paths.config.read_text()
    sandbox.expect(f"{session.id}@box", host="box", state="working")
    assert "connected" in run_cli(sandbox, "hosts")[1]
    assert run_cli(sandbox, "hosts", "remove", "box", "--yes")[0] == 0
    assert sandbox.get_sessions() == {}
    wait_until(lambda: not sshd.list_logins())


def test_remote_sessions_merge_with_local(sandbox, remote):
    local_session = ClaudeSession(sandbox).write(make_prompt(), make_answer("Here."))
    remote_session = ClaudeSession(remote).write(
        make_prompt(), make_answer("There."), make_answer("Shall I go on?")
    )
    sandbox.expect(f"{remote_session.id}@box", need="question", usage=make_expected_usage(2))
    local_session.expect(usage=make_expected_usage(1))
    assert list(sandbox.get_sessions()) == [f"{remote_session.id}@box", local_session.id]
    assert "api @box" in run_cli(sandbox, "ls")[1]
    assert "There." in run_cli(sandbox, "tail", "api@box")[1]
    assert "2 sessions fit" in run_cli(sandbox, "tail", "api")[1]
    assert "on box" in run_cli(sandbox, "open", remote_session.id)[1]

    shutil.copy(
        remote_session.path, local_session.path.with_name(remote_session.path.name)
    )  # as a shared directory would
    wait_until(lambda: len(sandbox.call("usage.report", by="session")["rows"]) == 2)
    wait_until(lambda: sandbox.call("usage.report")["hosts"][0]["usage"] == make_expected_usage(0))
    assert sandbox.call("usage.report")["total"]["usage"] == make_expected_usage(3)
    assert list(sandbox.get_sessions()) == [f"{remote_session.id}@box", local_session.id]

    assert run_cli(sandbox, "dismiss", "api@box")[0] == 0
    remote_session.expect(dismissed=True)
    assert run_cli(sandbox, "dismiss", "--undo", "api@box")[0] == 0
    remote_session.expect(dismissed=False)


def test_remote_pause_refused_for_agents(sandbox, remote):
    remote_session, local_session = (
        ClaudeSession(remote).write(make_prompt()),
        ClaudeSession(sandbox).write(make_prompt()),
    )
    sandbox.expect(f"{remote_session.id}@box", pid_proven=True)
    local_session.expect(pid_proven=True)
    remote_session.run_shell_command(
        f"{sys.executable} -c 'import time; held = b\"x\" * 2**27; time.sleep(99)' &"
    )
    [child] = wait_until(psutil.Process(remote_session.process.pid).children)

    local_session.run_shell_command(f"irrlicht pause {child.pid}@box --yes 2>{sandbox.root}/said")
    wait_until(lambda: [event for event, _ in list_audit_events(sandbox)] == ["refused"])
    assert list_audit_events(remote) == []

    status, output = run_cli(sandbox, "pause", f"{child.pid}@box", "--yes")
    assert (status, child.status()) == (0, psutil.STATUS_STOPPED), output
    assert output.startswith("On box: ")
    assert [event for event, _ in list_audit_events(sandbox)] == [
        "refused",
        "proposed",
        "confirmed",
    ]
    assert " for " in dict(list_audit_events(remote))["confirmed"]
    assert f"irrlicht unpause {child.pid}@box" in run_cli(sandbox, "unpause")[1]
    assert run_cli(sandbox, "unpause", f"{child.pid}@box", "--yes")[0] == 0
    assert child.status() != psutil.STATUS_STOPPED


@pytest.mark.slow
def test_silent_link_goes_stale_and_recovers(sandbox, sshd, remote):
    session = ClaudeSession(remote).write(make_prompt())
    name = f"{session.id}@box"
    with sandbox.create_client() as client:
        client.subscribe()
        session.report("waiting", "permission prompt")
        notices = (
            notification.params.notice
            for notification in client.notifications()
            if notification.method == "notice_posted"
        )
        notice = next(notices)
        assert (notice.host, notice.brief) == ("box", "Claude in api on box needs permission")

        [login] = sshd.list_logins()
        login.suspend()
        suspended_at = time.time()
        stale_since = sandbox.expect(name, stale=True)["stale_since"]
        assert stale_since < suspended_at + 1
        sandbox.expect(name, state="waiting", need=None, counted=False)
        assert "Stale for" in run_cli(sandbox, "ls")[1]
        sandbox.expect(name, stale=False, need="blocked")

        later = ClaudeSession(remote, "later").write(make_prompt())
        later.report("waiting", "permission prompt")
        assert next(notices).session_id == f"{later.id}@box"


@pytest.mark.slow
def test_stopped_daemon_is_not_restarted(sandbox, remote):
    remote.daemon_process.terminate()
    remote.daemon_process.wait()
    assert wait_for_link(sandbox, state="unreachable")["problem"] == "its daemon was stopped"
    remote.start_daemon()
    wait_for_link(sandbox)
    assert remote.daemon_process.poll() is None


def test_stop_marker_persists_until_next_start(daemon):
    daemon.run("irrlicht", "daemon", "stop")
    assert daemon.run("irrlicht", "link", input="").returncode == 3
    assert not daemon.probe_daemon()
    daemon.start_daemon()
    assert not daemon.paths.stopped.exists()


@needs_tmux
@pytest.mark.slow
def test_jump_opens_then_reuses_terminal(sandbox, sshd, remote):
    tmux = ("tmux", "-S", remote.root / "tmux")
    (remote.root / "claude").symlink_to(shutil.which("cat"))
    remote.run(*tmux, "new", "-d", "-c", remote.home, "cat")
    remote.run(*tmux, "new-window", "-d", "-c", remote.home, f"exec -a claude {remote.root}/claude")
    try:
        [name] = wait_until(sandbox.get_sessions)
        arguments_file = sandbox.root / "asked"
        record = "import json, sys; print(json.dumps(sys.argv[1:]))"
        sandbox.install_program(
            "xdg-terminal-exec", f"{sys.executable} -c '{record}' \"$@\" >{arguments_file}"
        )
        jump = "irrlicht", "jump", name
        assert sandbox.run(*jump, env=sandbox.env | {"DISPLAY": ":none"}).stderr == ""
        command = json.loads(
            wait_until(lambda: arguments_file.exists() and arguments_file.read_text())
        )
        arguments_file.unlink()

        start_emulator(sandbox, "xterm", command)
        list_clients = (*tmux, "list-clients", "-F", "#{window_index}")
        wait_until(lambda: remote.run(*list_clients).stdout == "1\n")
        remote.run(*tmux, "select-window", "-t", ":0")
        assert "no window on this desktop" in sandbox.run(*jump).stderr
        assert (remote.run(*list_clients).stdout, arguments_file.exists()) == ("1\n", False)
    finally:
        remote.run(*tmux, "kill-server")


@pytest.mark.parametrize("jump_hosts", ["none", "first", "first,second"])
def test_link_shares_no_connection(sandbox, sshd, jump_hosts):
    config = sshd.key_directory / "ssh_config"
    control_directory = sandbox.root / "control"
    control_directory.mkdir()
    forwarded_port = find_free_port()
    config.write_text(f"""{config.read_text()}
        ControlMaster auto
        ControlPath {control_directory}/%n
        GSSAPIDelegateCredentials yes
        Host box
        ProxyJump {jump_hosts}
        LocalForward {forwarded_port} 127.0.0.1:{sshd.port}
    """)
    sshd.remote.start_daemon()
    sandbox.configure('[hosts.box]\nssh = "box"\n')
    sandbox.start_daemon()
    wait_for_link(sandbox)
    assert not list(control_directory.iterdir())
    assert not is_port_open(forwarded_port)
    (link,) = (
        process
        for process in psutil.Process(sandbox.daemon_process.pid).children()
        if process.name() == "ssh"
    )
    assert len(link.children(recursive=True)) == len(set(jump_hosts.split(",")) - {"none"})
    effective_config = sandbox.run("ssh", "-G", *link.cmdline()[1:]).stdout
    assert "gssapidelegatecredentials no" in effective_config

    user_ssh = sandbox.spawn(["ssh", "box", "cat"], stdin=subprocess.PIPE)
    wait_until(lambda: (control_directory / "box").exists() and is_port_open(forwarded_port))
    sandbox.daemon_process.terminate()
    sandbox.daemon_process.wait()
    sandbox.start_daemon()
    wait_for_link(sandbox)
    assert user_ssh.poll() is None
    user_ssh.stdin.close()
    assert user_ssh.wait(timeout=20) == 0  # a master does not exit while it has a client
