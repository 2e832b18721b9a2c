import signal
import sys

import pytest

from irrlicht_daemon.system import os_api

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@on_linux
@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("kill -9 $$", signal.SIGKILL)])
async def test_wait_for_exit_returns_wait_status(sandbox, script, status):
    child = sandbox.spawn(["sh", "-c", f"sleep 0.3; {script}"])
    assert await os_api.wait_for_exit(os_api.read_stat(child.pid).key) == status
