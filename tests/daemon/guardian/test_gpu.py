import plistlib

from irrlicht_daemon.system.darwin import gpu as apple
from support.sandbox import wait_until

FAKE_PYNVML = """
from types import SimpleNamespace as Record

class NVMLError(Exception): ...
NVMLError_LibraryNotFound = NVMLError_DriverNotLoaded = type("Absent", (NVMLError,), {{}})
NVMLError_GpuIsLost = NVMLError_ResetRequired = type("Lost", (NVMLError,), {{}})
class NVMLLibraryMismatchError(Exception): ...
nvmlMemory_v2 = 2

def unsupported(*_): raise NVMLError
def nvmlInit(): {init}
nvmlDeviceGetCount = lambda: 1
nvmlDeviceGetHandleByIndex = str
nvmlDeviceGetName = lambda _: "Card [bold]"
nvmlDeviceGetUtilizationRates = lambda _: Record(gpu=0)
nvmlDeviceGetMemoryInfo = lambda *_: Record(used=3 * 2**30, total=8 * 2**30)
nvmlDeviceGetProcessUtilization = nvmlDeviceGetGraphicsRunningProcesses = unsupported
nvmlDeviceGetComputeRunningProcesses = lambda _: [
    Record(pid=2**22 + 1, usedGpuMemory=None), Record(pid={pid}, usedGpuMemory=2**31)
]
"""


def install_driver(sandbox, init="pass", pid=0):
    (sandbox.root / "pynvml.py").write_text(FAKE_PYNVML.format(init=init, pid=pid))
    sandbox.env["PYTHONPATH"] = str(sandbox.root)


def test_gpu_listed_with_processes(sandbox):
    agent = sandbox.start_agent(["claude"], sandbox.root / "api")
    install_driver(sandbox, pid=agent.pid)
    sandbox.start_daemon()
    wait_until(lambda: sandbox.call("gpu.list")["gpus"][0]["processes"][0]["session_id"])
    [gpu] = sandbox.call("gpu.list")["gpus"]
    assert gpu["used_pct"] == 0
    assert [
        (process["session_id"], process["memory_bytes"], process["used_pct"])
        for process in gpu["processes"]
    ] == [
        (f"proc-{agent.pid}", 2**31, None),
        (None, None, None),
    ]
    assert "3 GB of 8 GB, Card [bold]" in sandbox.run("irrlicht", "machine").stdout


def test_broken_or_missing_driver(sandbox):
    install_driver(sandbox, init="raise NVMLError('Driver/library version mismatch')")
    sandbox.start_daemon()
    result = sandbox.run("irrlicht", "machine")
    assert ("version mismatch" in result.stderr, "Memory" in result.stdout) == (True, True)
    install_driver(sandbox, init="raise NVMLError_DriverNotLoaded")
    result = sandbox.run("irrlicht", "machine")
    assert (result.stderr, "GPU" in result.stdout) == ("", False)


def test_parse_apple_counters():
    counters = {"Device Utilization %": 41, "In use system memory": 2**30}
    entries = [{"model": "Apple M2", "PerformanceStatistics": counters}, {"model": b"other"}]
    [gpu] = apple.parse(plistlib.dumps(entries)).gpus
    assert (gpu.name, gpu.used_pct, gpu.memory_used_bytes) == ("Apple M2", 41, 2**30)
    assert apple.parse(b"").gpus == []
