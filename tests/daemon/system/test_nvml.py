"""The real pynvml on top of a fake libnvidia-ml."""

import ctypes
import importlib

import pytest

pynvml = pytest.importorskip("pynvml")
nvml = importlib.import_module("irrlicht_daemon.system.linux.nvml")

GB = 2**30
HEALTHY_DEVICE = {
    "name": "Card",
    "used_pct": 40,
    "memory_used_bytes": 3 * GB,
    "memory_total_bytes": 8 * GB,
    "processes": [{"pid": 77, "memory_bytes": GB, "used_pct": None}],
}


def get_count(count):
    count._obj.value = 2


def get_handle(index, handle):
    ctypes.c_size_t.from_buffer(handle._obj).value = index.value + 1


def get_name(_device, buffer, _size):
    buffer.value = b"Card"


def get_rates(_device, rates):
    rates._obj.gpu = 40


def get_memory(_device, memory):
    memory._obj.used, memory._obj.total = 3 * GB, 8 * GB


def get_processes(_device, count, processes):
    count._obj.value = 1
    if processes is None:
        return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
    processes[0].pid, processes[0].usedGpuMemory = 77, GB
    return None


def get_device_index(argument):
    if isinstance(argument, ctypes.c_uint):
        return argument.value
    return ctypes.c_size_t.from_buffer(argument).value - 1


class FakeLibrary:
    def __init__(self):
        self.first_device_errors = {}
        self.functions = {
            "nvmlInitWithFlags": lambda _flags: None,
            "nvmlDeviceGetCount_v2": get_count,
            "nvmlDeviceGetHandleByIndex_v2": get_handle,
            "nvmlDeviceGetName": get_name,
            "nvmlDeviceGetUtilizationRates": get_rates,
            "nvmlDeviceGetMemoryInfo": get_memory,
            "nvmlDeviceGetMemoryInfo_v2": get_memory,
            "nvmlDeviceGetComputeRunningProcesses_v3": get_processes,
        }

    def __getattr__(self, name):
        if name not in self.functions:
            raise AttributeError(name)

        def call(*arguments):
            if name in self.first_device_errors and get_device_index(arguments[0]) == 0:
                return self.first_device_errors[name]
            return self.functions[name](*arguments) or pynvml.NVML_SUCCESS

        return call


@pytest.fixture
def library(monkeypatch):
    library = FakeLibrary()
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    return library


@pytest.mark.parametrize(
    ("function", "error", "expected_name"),
    [
        ("nvmlDeviceGetHandleByIndex_v2", "GPU_IS_LOST", "GPU 0 (GPU is lost)"),
        ("nvmlDeviceGetHandleByIndex_v2", "NO_PERMISSION", "GPU 0 (Insufficient Permissions)"),
        ("nvmlDeviceGetName", "GPU_IS_LOST", "GPU 0 (GPU is lost)"),
        ("nvmlDeviceGetUtilizationRates", "RESET_REQUIRED", "Card (GPU requires restart)"),
    ],
)
def test_failed_device_does_not_hide_others(library, function, error, expected_name):
    library.first_device_errors[function] = getattr(pynvml, f"NVML_ERROR_{error}")
    failed_device = dict.fromkeys(HEALTHY_DEVICE) | {"name": expected_name, "processes": []}
    assert nvml.list_devices() == [failed_device, HEALTHY_DEVICE]


def test_unreadable_name_keeps_metrics(library):
    library.first_device_errors["nvmlDeviceGetName"] = pynvml.NVML_ERROR_UNKNOWN
    assert nvml.list_devices() == [HEALTHY_DEVICE | {"name": "GPU 0"}, HEALTHY_DEVICE]


def test_older_driver_keeps_utilization_and_memory(library):
    del library.functions["nvmlDeviceGetMemoryInfo_v2"]
    del library.functions["nvmlDeviceGetComputeRunningProcesses_v3"]
    assert nvml.list_devices() == [HEALTHY_DEVICE | {"processes": []}] * 2
