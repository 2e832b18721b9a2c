"""A helper program that prints the NVIDIA devices as JSON.

It is a separate process because the driver's library is large, keeps a laptop's GPU awake while it
is loaded, and can hang.
"""

import json
import time
from collections.abc import Callable
from typing import Any

import pynvml

RECENT_S = 2


def _query(function: Callable[..., Any], *arguments: object) -> Any:
    """Return None if the device, the driver's version or the user's rights do not allow the call.

    NVMLLibraryMismatchError, for a function that an older driver lacks, is not an NVMLError.
    """
    try:
        return function(*arguments)
    except pynvml.NVMLError_GpuIsLost, pynvml.NVMLError_ResetRequired:
        raise
    except pynvml.NVMLError, pynvml.NVMLLibraryMismatchError:
        return None


def _list_processes(device: object) -> list[dict[str, int | None]]:
    since_us = int((time.time() - RECENT_S) * 1e6)
    samples = _query(pynvml.nvmlDeviceGetProcessUtilization, device, since_us) or []
    used_pct = {sample.pid: sample.smUtil for sample in samples}
    running = [
        *(_query(pynvml.nvmlDeviceGetComputeRunningProcesses, device) or []),
        *(_query(pynvml.nvmlDeviceGetGraphicsRunningProcesses, device) or []),
    ]
    memory_by_pid = {process.pid: process.usedGpuMemory for process in running}
    return [
        {"pid": pid, "memory_bytes": memory_by_pid[pid], "used_pct": used_pct.get(pid)}
        for pid in memory_by_pid
    ]


def _read_memory(device: object) -> Any:
    """Prefer version 2: version 1 counts the driver's reserved memory as used."""
    memory = _query(pynvml.nvmlDeviceGetMemoryInfo, device, pynvml.nvmlMemory_v2)
    return memory or _query(pynvml.nvmlDeviceGetMemoryInfo, device)


def _read_device(index: int) -> dict[str, object]:
    """Return the metrics of device `index`. A failed device has none, and the error in its name."""
    name = f"GPU {index}"
    try:
        device = pynvml.nvmlDeviceGetHandleByIndex(index)
        name = _query(pynvml.nvmlDeviceGetName, device) or name
        rates = _query(pynvml.nvmlDeviceGetUtilizationRates, device)
        memory = _read_memory(device)
        processes = _list_processes(device)
    except pynvml.NVMLError as error:
        name, rates, memory, processes = f"{name} ({error})", None, None, []
    return {
        "name": name,
        "used_pct": rates and rates.gpu,
        "memory_used_bytes": memory and memory.used,
        "memory_total_bytes": memory and memory.total,
        "processes": processes,
    }


def list_devices() -> list[dict[str, object]]:
    """Raise NVMLError if a driver is installed but no device can be read through it."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded:
        return []
    return [_read_device(index) for index in range(pynvml.nvmlDeviceGetCount())]


if __name__ == "__main__":
    print(json.dumps({"gpus": list_devices()}))
