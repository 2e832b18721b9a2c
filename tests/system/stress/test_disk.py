"""The state directory on a small tmpfs. Mounting it requires root."""

import errno
import socket
import sys
import time

import pytest

from support.claude import (
    ClaudeSession,
    make_answer,
    make_expected_usage,
    make_prompt,
    make_tool_use,
)
from support.hooks import fire_hook
from support.sandbox import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def disk(sandbox):
    state = sandbox.paths.state
    state.mkdir()
    if sandbox.run("mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "tmpfs", state).returncode:
        pytest.skip("cannot mount a tmpfs")
    yield state
    sandbox.close()
    sandbox.run("umount", "--recursive", state)
    sandbox.run("umount", state)


def fill_disk(disk):
    """Fill `disk`, and return a function that frees the space."""
    with pytest.raises(OSError, match=str(errno.ENOSPC)):
        (disk / "filler").write_bytes(bytes(2**23))
    return (disk / "filler").unlink


def make_read_only(sandbox, disk):
    """Bind-mount `disk` read-only, since open files prevent a remount. Return the undo function."""
    assert sandbox.run("mount", "--bind", "-o", "ro", disk, disk).returncode == 0
    return lambda: sandbox.run("umount", "--lazy", disk)


@pytest.mark.parametrize("cause", ["No space left", "Read-only file system"])
def test_states_update_during_write_failure(sandbox, disk, cause):
    sandbox.start_daemon()
    session = ClaudeSession(sandbox).write(make_prompt(), make_answer())
    session.expect(usage=make_expected_usage(1))

    repair_disk = fill_disk(disk) if "space" in cause else make_read_only(sandbox, disk)
    session.write(*(make_answer() for _ in range(2000)), make_prompt()).expect(state="working")
    fire_hook(sandbox, "PermissionRequest", session.id, tool_name="Bash")
    session.expect(state="waiting")
    wait_until(lambda: cause in sandbox.get_errors().get("store", ""))

    repair_disk()
    session.write(make_answer()).expect(state="finished", usage=make_expected_usage(2002))
    stored_path = sandbox.paths.instances / f"{session.id}.json"
    wait_until(lambda: stored_path.exists() and '"output": 200200' in stored_path.read_text())
    wait_until(lambda: all(source["ok"] for source in sandbox.call("daemon.status")["sources"]))
    assert not list(disk.rglob("*.damaged-*"))


def test_daemon_starts_on_full_disk(sandbox, disk):
    sandbox.start_daemon()
    sandbox.kill_daemon()
    fill_disk(disk)
    sandbox.start_daemon()
    ClaudeSession(sandbox).write(make_prompt()).expect(state="working")
    assert sandbox.call("health.get")["memory"]
    assert sandbox.run("irrlicht", "daemon", "stop").returncode == 0


def test_read_only_disk_fails_start_but_not_hooks(sandbox, disk):
    make_read_only(sandbox, disk)
    result = sandbox.run(sys.executable, "-m", "irrlicht_daemon")
    assert result.returncode == 1
    assert "Read-only file system" in result.stderr
    assert "Traceback" not in result.stderr
    fire_hook(sandbox, "Stop")


def test_crash_on_full_disk_notifies_and_is_stored_later(sandbox, disk):
    sandbox.start_daemon()
    session = ClaudeSession(sandbox).write(make_prompt(), make_tool_use())
    session.expect(state="working", pid=session.process.pid)
    free_space = fill_disk(disk)
    with socket.socket(socket.AF_UNIX) as subscriber, subscriber.makefile() as messages:
        subscriber.settimeout(30)
        subscriber.connect(str(sandbox.paths.socket))
        subscriber.sendall(b'{"jsonrpc":"2.0","id":1,"method":"events.subscribe"}\n')
        messages.readline()
        session.exit()
        deadline = time.monotonic() + 30
        while '"key":"crash:' not in messages.readline():
            assert time.monotonic() < deadline, "no crash notification"

    incident_id = wait_until(lambda: sandbox.get_sessions()[session.id]["incident_id"])
    assert sandbox.call("incidents.get", incident_id=incident_id)["kind"] == "crash"
    sources = {source["name"]: source for source in sandbox.call("daemon.status")["sources"]}
    assert sources["crashes"]["restarts"] == 0
    incident_path = disk / "incidents" / f"{incident_id}.json"
    assert not incident_path.exists()

    free_space()
    wait_until(incident_path.exists)
    sandbox.kill_daemon()
    sandbox.start_daemon()
    assert sandbox.call("incidents.get", incident_id=incident_id)["kind"] == "crash"
    assert sandbox.call("recovery.list")["sessions"][0]["session_id"] == session.id
