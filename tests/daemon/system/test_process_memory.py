import subprocess
import sys

import pytest

from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.process_memory import MemoryMeter

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="macOS does its own apportioning")

MB = 2**20
# Fills 200 MB and forks three workers. For each line of input, one of them overwrites its copy.
FORK_POOL_SCRIPT = """
import os
heap = bytearray(b"x") * (200 * 2**20)
print(os.getpid(), flush=True)
os.read(0, 1)
for _ in range(3):
    if not os.fork():
        os.write(1, b"%d\\n" % os.getpid())
        while os.read(0, 1):
            for at in range(0, len(heap), 4096):
                heap[at] = 0
            os.write(1, b"copied\\n")
os.wait()
"""


def test_shared_pages_count_once_until_written(sandbox):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    pool, meter = (
        sandbox.spawn([sys.executable, "-S", "-c", FORK_POOL_SCRIPT], **pipes),
        MemoryMeter(),
    )
    pids = [int(pool.stdout.readline())]

    def measure_total_mb():
        for _ in pids:  # on a busy machine, a scan's budget may cover only one
            samples = meter.measure(list(map(os_api.read_stat, pids)), with_writes=False)
        return sum(sample.memory_bytes for sample in samples) / MB

    assert measure_total_mb() == pytest.approx(200, abs=20)
    pool.stdin.write(b"\n")
    pids += [int(pool.stdout.readline()) for _ in range(3)]
    assert measure_total_mb() == pytest.approx(200, abs=20)
    pool.stdin.write(b"\n")
    pool.stdout.readline()
    assert measure_total_mb() == pytest.approx(400, abs=20)
