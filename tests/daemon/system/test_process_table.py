import subprocess
import sys

import pytest

from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.process_table import ProcessTable
from support.sandbox import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="macOS reads every process")

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
ALLOCATOR_SCRIPT = """
import os, threading
def grow():
    os.write(1, b"ready\\n")
    os.read(0, 1)
    heap = b"x" * 2**25
    os.write(1, b"grown\\n")
    os.read(0, 1)
threading.Thread(target=grow).start()
"""


def read_process(table, pid):
    return next(
        (stat for stat in table.read(os_api.list_pids(), set()) if stat.key.pid == pid), None
    )


def wait_until_cached(table, pid):
    wait_until(lambda: read_process(table, pid) is read_process(table, pid))
    return read_process(table, pid)


def test_sleeping_process_is_cached_until_it_runs(sandbox):
    allocator, table = (
        sandbox.spawn([sys.executable, "-S", "-c", ALLOCATOR_SCRIPT], **PIPES),
        ProcessTable(),
    )
    allocator.stdout.readline()
    before = wait_until_cached(table, allocator.pid)
    allocator.stdin.write(b"\n")
    allocator.stdout.readline()
    assert read_process(table, allocator.pid).resident_bytes > before.resident_bytes + 2**24

    wait_until_cached(table, allocator.pid)
    allocator.kill()
    wait_until(lambda: not os_api.read_stat(allocator.pid))
    assert not read_process(table, allocator.pid)  # a zombie, since nothing has waited for it


def test_sleeping_orphan_gets_new_parent(sandbox):
    parent = sandbox.spawn(["sh", "-c", "exec 3<&0; cat <&3 & echo $!; wait"], **PIPES)
    child, table = int(parent.stdout.readline()), ProcessTable()
    assert wait_until_cached(table, child).ppid == parent.pid
    parent.kill()
    parent.wait()
    assert read_process(table, child).ppid == os_api.read_stat(child).ppid != parent.pid
