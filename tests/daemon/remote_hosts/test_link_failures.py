"""How the exit status and stderr of a link's command are classified."""

import subprocess
import sys

import pytest

from irrlicht_daemon.config.schema import HostSettings
from irrlicht_daemon.remote_hosts import commands
from irrlicht_ipc.program_status import LINK_EXIT_START_FAILED

HOST = HostSettings(ssh="box")


@pytest.mark.parametrize(
    ("exit_status", "stderr"),
    [
        (LINK_EXIT_START_FAILED, "any text"),
        (1, "Error: the daemon did not start.\nbad config"),  # release 0.2
        (1, "Error: the daemon does not answer after 30 s."),  # release 0.2
    ],
)
def test_start_failure_is_recognized(exit_status, stderr):
    assert "irrlicht daemon start" in commands.classify_failure(HOST, exit_status, stderr).fix


def test_link_exit_status_on_start_failure(sandbox):
    sandbox.configure("unknown_key = 1\n")
    command = [sys.executable, "-m", "irrlicht_cli", "link"]
    result = subprocess.run(command, env=sandbox.env, capture_output=True, text=True, check=False)
    assert result.returncode == LINK_EXIT_START_FAILED
    assert "unknown_key" in result.stderr


@pytest.mark.parametrize(
    ("stderr", "expected"),
    [("box: Permission denied (publickey).", True), ("Connection refused", False)],
)
def test_refused_login_is_flagged(stderr, expected):
    assert commands.classify_failure(HOST, 255, stderr).is_login_refused == expected
