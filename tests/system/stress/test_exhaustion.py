"""No threads, processes or disk space. It runs as another user, since root has no task limit."""

import errno
import json
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from support.sandbox import Sandbox, wait_until

pytestmark = pytest.mark.slow

UID = 54321
AS_USER = {"user": UID, "group": UID, "extra_groups": []}
NO_TASKS = ("prlimit", "--nproc=0")
DAEMON = (sys.executable, "-m", "irrlicht_daemon")
CONFIG = """
general.check_interval_seconds = 2
detection = {process_watchlist = ["hog"], process_memory_threshold_mb = 30}
"""
HOG = "import time; data = b'x' * 60 * 2**20; time.sleep(120)"


@pytest.fixture
def sandbox():
    with tempfile.TemporaryDirectory(dir="/tmp") as root, closing(Sandbox(Path(root))) as sandbox:
        state = sandbox.paths.state
        state.mkdir()
        if sandbox.run("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", state).returncode:
            pytest.skip("cannot mount a tmpfs")
        try:
            sandbox.configure(CONFIG)
            (sandbox.home / ".claude/projects").mkdir(parents=True)
            for path in (sandbox.root, *sandbox.root.rglob("*")):
                os.chown(path, UID, UID)
            if sandbox.run(
                "test", "-r", __file__, "-a", "-x", sys.executable, **AS_USER
            ).returncode:
                pytest.skip("another user cannot read this checkout")
            yield sandbox
        finally:
            sandbox.close()
            sandbox.run("umount", state)


def run_irrlicht(sandbox, *arguments):
    return sandbox.run(*NO_TASKS, "irrlicht", *arguments, cwd="/", **AS_USER)


def start_daemon(sandbox, *command_prefix):
    sandbox.daemon_process = sandbox.spawn([*command_prefix, *DAEMON], cwd="/", **AS_USER)
    wait_until(lambda: run_irrlicht(sandbox, "daemon", "status").returncode == 0, 60)


@pytest.mark.parametrize("is_limited_at_start", [False, True])
def test_alert_and_stop_without_resources(sandbox, is_limited_at_start):
    start_daemon(sandbox)
    with pytest.raises(OSError, match=str(errno.ENOSPC)):
        (sandbox.paths.state / "filler").write_bytes(bytes(2**23))
    if is_limited_at_start:
        sandbox.kill_daemon()
        start_daemon(sandbox, *NO_TASKS)
    else:
        assert (
            sandbox.run(*NO_TASKS, f"--pid={sandbox.daemon_process.pid}", **AS_USER).returncode == 0
        )
    assert sandbox.run(*NO_TASKS, "sh", "-c", "true & wait", **AS_USER).returncode

    (sandbox.home / ".claude/projects/new").mkdir()  # makes the daemon try to add a watch
    script = sandbox.root / "hog.py"
    script.write_text(HOG)
    hog = sandbox.spawn([sys.executable, script], **AS_USER)

    def list_alert_pids():
        response = json.loads(run_irrlicht(sandbox, "rpc", "alerts.list").stdout)
        return [alert["pid"] for alert in response["alerts"]]

    wait_until(lambda: hog.pid in list_alert_pids(), 60, interval_s=1)
    result = run_irrlicht(sandbox, "stop", str(hog.pid), "--yes")
    assert "Stopped 1 process." in result.stdout, result.stderr
    assert hog.wait(5) == -15
    assert sandbox.daemon_process.poll() is None
    assert run_irrlicht(sandbox, "daemon", "stop").returncode == 0
    assert sandbox.daemon_process.wait(5) == 0
