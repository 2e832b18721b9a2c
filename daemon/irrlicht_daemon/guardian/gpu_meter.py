"""Reads GPU usage on demand, caches it for all clients, and resolves the process names."""

import math

import trio

from irrlicht_daemon.guardian.rules.process_tree import ProcessTree
from irrlicht_daemon.system import os_api, programs
from irrlicht_daemon.system.programs import ProgramError
from irrlicht_ipc.models.machine import GpuList, GpuProcess
from irrlicht_ipc.protocol import ErrorCode, RpcError

CACHE_TTL_S = 2
NO_GPU_CACHE_TTL_S = 600
TIMEOUT_S = 5


async def read_gpus() -> GpuList:
    """Run the platform's GPU query. Raise RpcError if it fails."""
    return os_api.parse_gpus(await _run_query(*os_api.GPU_COMMAND))


async def _run_query(*command: str) -> bytes:
    try:
        result = await programs.run(command, TIMEOUT_S, "its driver")
    except ProgramError as error:
        raise RpcError(ErrorCode.FAILED, f"cannot read the GPU: {error}") from error
    if result.status:
        cause = result.stderr.strip().rpartition("\n")[2]
        raise RpcError(ErrorCode.FAILED, f"cannot read the GPU: {cause}")
    return result.output


class GpuMeter:
    def __init__(self, process_tree: ProcessTree) -> None:
        self._process_tree = process_tree
        self._latest = GpuList(gpus=[])
        self._valid_until = -math.inf
        self._lock = trio.Lock()

    async def list_gpus(self) -> GpuList:
        """Return the GPUs with their processes, in descending order of memory."""
        async with self._lock:
            if trio.current_time() >= self._valid_until:
                self._latest = await read_gpus()
                ttl_s = CACHE_TTL_S if self._latest.gpus else NO_GPU_CACHE_TTL_S
                self._valid_until = trio.current_time() + ttl_s
        gpus = []
        for gpu in self._latest.gpus:
            processes = sorted(
                map(self._resolve_process, gpu.processes),
                key=lambda process: -(process.memory_bytes or 0),
            )
            gpus.append(gpu.model_copy(update={"processes": processes}))
        return GpuList(gpus=gpus)

    def _resolve_process(self, gpu_process: GpuProcess) -> GpuProcess:
        process = self._process_tree.processes.get(gpu_process.pid)
        if not process:
            return gpu_process
        return gpu_process.model_copy(
            update={"name": process.name, "session_id": process.session_id}
        )
