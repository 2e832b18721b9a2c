"""Login services, tested against fake service managers."""

import os
import plistlib
import shutil
import signal
import sys

import psutil
import pytest

from irrlicht_install import keeper, processes
from irrlicht_install.errors import InstallError
from irrlicht_install.services.autostart import Autostart
from irrlicht_install.services.launchd import Launchd
from irrlicht_install.services.systemd import Systemd
from support.sandbox import wait_until

SPECIAL_CHARACTERS = "a b'\"$HOME %h `x` \\n ü"


def get_daemon_pid(sandbox):
    return (sandbox.probe_daemon() or {}).get("pid")


def list_home_files(sandbox):
    return [path for path in sandbox.home.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("name", "enable_call", "disable_call"),
    [
        ("systemctl", "--user enable irrlicht-daemon", "--user disable irrlicht-daemon"),
        ("launchctl", "bootstrap gui/", "bootout gui/"),
    ],
    ids=["systemd", "launchd"],
)
@pytest.mark.slow
def test_service_manager_takes_over_daemon(
    daemon, irrlicht, manager, name, enable_call, disable_call
):
    read_calls = manager(name)
    irrlicht("install", "--yes")
    assert daemon.daemon_process.wait(5) == 0
    first_pid = get_daemon_pid(daemon)
    assert first_pid == int((daemon.root / "job.pid").read_text())
    assert psutil.Process(first_pid).environ()["PATH"].startswith(daemon.env["PATH"])
    assert any(call.startswith(enable_call) for call in read_calls())

    irrlicht("daemon", "restart")
    assert first_pid != get_daemon_pid(daemon) == int((daemon.root / "job.pid").read_text())

    irrlicht("uninstall", "--yes")
    assert any(call.startswith(disable_call) for call in read_calls())
    assert not get_daemon_pid(daemon)
    assert list_home_files(daemon) == []


def test_launchd_runs_daemon_without_desktop_login(sandbox, irrlicht, manager):
    manager("launchctl")
    (sandbox.root / "no-desktop-login").touch()
    job_pid = sandbox.root / "job.pid"
    job_target = sandbox.root / "job.target"
    irrlicht("install", "--yes")
    assert get_daemon_pid(sandbox) == int(job_pid.read_text())
    assert job_target.read_text() == f"user/{os.getuid()}/irrlicht.daemon"

    (sandbox.root / "no-desktop-login").unlink()
    background_pid = get_daemon_pid(sandbox)
    irrlicht("daemon", "restart")
    assert background_pid != get_daemon_pid(sandbox) == int(job_pid.read_text())
    assert job_target.read_text() == f"gui/{os.getuid()}/irrlicht.daemon"
    assert list(sandbox.paths.state.glob("*.plist")) == []


def test_launchd_refuses_tray_without_desktop_login(sandbox, manager, monkeypatch):
    manager("launchctl")
    (sandbox.root / "no-desktop-login").touch()
    monkeypatch.setenv("PATH", str(sandbox.root / "bin"))
    with pytest.raises(InstallError, match="no desktop login"):
        Launchd(sandbox.paths, "tray").start()


def test_service_failure_rolls_back_install(daemon, irrlicht, manager):
    read_calls = manager("systemctl")
    (daemon.root / "refuse-start").touch()
    (daemon.home / ".claude").mkdir()

    assert "start is refused" in irrlicht("install", "--yes", succeeds=False).stderr
    assert list(daemon.home.rglob("*")) == [daemon.home / ".claude"]
    assert read_calls()[-1] == "--user disable irrlicht-daemon.service"
    assert get_daemon_pid(daemon)


@pytest.mark.slow
def test_autostart_restarts_crashed_daemon(sandbox, irrlicht):
    sandbox.env["PATH"] += f":/{SPECIAL_CHARACTERS}"
    irrlicht("install", "--yes")
    first_pid = get_daemon_pid(sandbox)
    assert SPECIAL_CHARACTERS in psutil.Process(first_pid).environ()["PATH"]
    os.kill(first_pid, signal.SIGKILL)
    wait_until(lambda: get_daemon_pid(sandbox) not in (None, first_pid))

    # Another state directory, like the demo's, neither sees nor replaces this service.
    original_home = sandbox.env["IRRLICHT_HOME"]
    sandbox.env["IRRLICHT_HOME"] = str(sandbox.root / "other")
    assert "another IRRLICHT_HOME" in irrlicht("install", "--yes", succeeds=False).stderr
    sandbox.env["IRRLICHT_HOME"] = original_home

    irrlicht("uninstall", "--yes")
    assert not processes.find_lock_holder(keeper.get_lock_path(sandbox.paths, "daemon"))
    assert not get_daemon_pid(sandbox)
    assert list_home_files(sandbox) == []


@pytest.mark.parametrize(
    ("exit_command", "expected_runs"),
    [("exit 0", 1), ("kill -TERM $$", 1), ("kill -KILL $$", 3), ("exit 1", 3)],
)
def test_supervisor_restarts_are_limited_to_crashes(
    tmp_path, monkeypatch, exit_command, expected_runs
):
    monkeypatch.setattr(keeper, "RESTART_DELAYS_S", (0, 0))
    keeper.run_supervised(["/bin/sh", "-c", f'echo >>"$0"; {exit_command}', str(tmp_path / "runs")])
    assert (tmp_path / "runs").read_text() == "\n" * expected_runs


def test_launch_agent_restarts_only_after_crash(sandbox):
    (content,) = Launchd(sandbox.paths, "tray").render(
        [SPECIAL_CHARACTERS, "tray"], {"PATH": "<&>"}
    )
    job = plistlib.loads(content)
    assert job["ProgramArguments"] == [SPECIAL_CHARACTERS, "tray"]
    assert job["EnvironmentVariables"] == {"PATH": "<&>"}
    assert (job["RunAtLoad"], job["KeepAlive"]) == (True, {"SuccessfulExit": False})


@pytest.mark.parametrize(
    ("validator", "service_class", "index"),
    [
        (["systemd-analyze", "verify", "--recursive-errors=no"], Systemd, 0),
        (["desktop-file-validate"], Systemd, 1),
        (["desktop-file-validate"], Autostart, 0),
    ],
)
def test_service_files_pass_validators(sandbox, validator, service_class, index):
    if not shutil.which(validator[0]):
        pytest.skip(f"needs {validator[0]}")
    service = service_class(sandbox.paths, "daemon")
    path = sandbox.root / service.files[index].name
    path.write_bytes(
        service.render([sys.executable, SPECIAL_CHARACTERS], {"PATH": SPECIAL_CHARACTERS})[index]
    )
    result = sandbox.run(*validator, path)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
