"""Runs each test of `pid_namespace_cases.py` in a private PID namespace."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from daemon.actions import pid_namespace_cases

pytestmark = pytest.mark.slow

AS_ROOT = ["--user", "--map-root-user"] if os.getuid() else []
UNSHARE = ["unshare", *AS_ROOT, "--pid", "--fork", "--kill-child", "--mount-proc"]


def run_in_namespace(name):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    return subprocess.run(
        [*UNSHARE, *command, f"{pid_namespace_cases.__file__}::{name}"],
        capture_output=True,
        text=True,
        timeout=150,
        check=False,
    )


def test_pid_namespace_cases():
    """The cases run concurrently, since each mostly waits for a leak to be detected."""
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("no private PID namespace can be made here")
    names = [name for name in vars(pid_namespace_cases) if name.startswith("test_")]
    with ThreadPoolExecutor(len(names)) as pool:
        results = list(pool.map(run_in_namespace, names))
    failures = [
        result.stdout + result.stderr
        for result in results
        if result.returncode or "1 passed" not in result.stdout
    ]
    assert not failures, "\n".join(failures)
