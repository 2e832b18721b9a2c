"""Runs the test in `lan.py` in a network namespace, so its multicast reaches no real network."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from daemon.actions.test_pid_namespace import UNSHARE
from support.browser import find_chromium

pytestmark = pytest.mark.slow

UNSHARE_NETWORK = [*UNSHARE, "--net"]


def test_dashboard_across_network_namespaces():
    find_chromium()
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("making network namespaces takes Linux's unshare, nsenter and ip")
    if subprocess.run(
        [*UNSHARE_NETWORK, "ip", "link", "add", "type", "veth"], check=False
    ).returncode:
        pytest.skip("no network namespaces joined by veth can be made here")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    result = subprocess.run(
        [*UNSHARE_NETWORK, *command, Path(__file__).with_name("lan.py")],
        capture_output=True,
        text=True,
        timeout=150,
        check=False,
    )
    assert "1 passed" in result.stdout, result.stdout + result.stderr
