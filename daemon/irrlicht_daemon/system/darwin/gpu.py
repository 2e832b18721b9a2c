"""Parses the GPU driver's counters in the I/O Registry, which any user may read.

The Neural Engine has no such counter, and `powermetrics` requires root.
"""

import plistlib

from irrlicht_ipc.models.machine import Gpu, GpuList


def parse(output: bytes) -> GpuList:
    """Parse the `output` of ioreg, which is empty if there is no GPU."""
    entries = plistlib.loads(output) if output.strip() else []
    gpus = []
    for entry in entries:
        counters = entry.get("PerformanceStatistics")
        if not counters:
            continue
        model = entry.get("model")
        gpus.append(
            Gpu(
                name=model if isinstance(model, str) else "GPU",
                used_pct=counters.get("Device Utilization %"),
                memory_used_bytes=counters.get("In use system memory"),
                memory_total_bytes=None,
                processes=[],
            )
        )
    return GpuList(gpus=gpus)
