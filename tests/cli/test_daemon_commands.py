import os
import signal
import sys

import psutil
import pytest

from irrlicht_cli import programs
from support.sandbox import wait_until


def get_daemon_pid(sandbox):
    return sandbox.call("daemon.status")["pid"]


def test_start_restart_and_stop(sandbox, irrlicht):
    assert irrlicht("daemon", "start").returncode == 0
    pid = get_daemon_pid(sandbox)
    assert os.getsid(pid) == pid
    assert psutil.Process(pid).cwd() == "/"
    assert f"already running (pid {pid})" in irrlicht("daemon", "start").stdout
    assert f"pid {pid}" in irrlicht("daemon", "status").stdout

    assert irrlicht("daemon", "restart").returncode == 0
    assert get_daemon_pid(sandbox) != pid

    assert irrlicht("daemon", "stop").returncode == 0
    assert not sandbox.probe_daemon()
    assert irrlicht("daemon", "status").returncode == 3


def test_concurrent_starts_both_succeed(sandbox, irrlicht):
    starts = [sandbox.spawn(["irrlicht", "daemon", "start"]) for _ in range(2)]
    assert [start.wait(60) for start in starts] == [0, 0]
    assert sandbox.probe_daemon()


def test_failed_start_shows_daemon_stderr(sandbox, irrlicht):
    sandbox.configure("[thresholds]\nmemory_warnign = 70\n")
    result = irrlicht("daemon", "start")
    assert result.returncode == 1
    assert "memory_warnign" in result.stderr


def test_relative_irrlicht_home_is_resolved(sandbox, irrlicht):
    irrlicht("daemon", "start", cwd=sandbox.root, env=sandbox.env | {"IRRLICHT_HOME": "state"})
    assert sandbox.probe_daemon()


def test_run_execs_daemon_with_safe_path(sandbox):
    (sandbox.root / "trio.py").write_text("raise SystemExit('imported from the working directory')")
    process = sandbox.spawn(["irrlicht", "daemon", "run"], cwd=sandbox.root)
    assert wait_until(sandbox.probe_daemon)["pid"] == process.pid


def test_stop_kills_hung_daemon(daemon, monkeypatch):
    monkeypatch.setattr(programs, "STOP_TIMEOUT_S", 1)
    daemon.daemon_process.send_signal(signal.SIGSTOP)
    wait_until(lambda: psutil.Process(daemon.daemon_process.pid).status() == psutil.STATUS_STOPPED)
    assert programs.make_daemon_program(daemon.paths).stop()
    assert daemon.daemon_process.wait(10) == -signal.SIGKILL


def test_stop_ignores_reused_pid(sandbox, irrlicht):
    unrelated_process = sandbox.spawn(["sleep", "60"])
    sandbox.paths.state.mkdir()
    sandbox.paths.daemon_lock.write_text(f"{unrelated_process.pid}\n")
    assert "not running" in irrlicht("daemon", "stop").stdout
    assert unrelated_process.poll() is None


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS always has a display")
def test_bare_command_without_display_starts_daemon(sandbox, irrlicht):
    result = irrlicht()
    assert result.returncode == 0
    assert "irrlicht ls" in result.stdout
    assert sandbox.probe_daemon()
