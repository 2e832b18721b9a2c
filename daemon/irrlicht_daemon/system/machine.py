"""Samples the machine's totals, and the limits and volumes that a session can exhaust."""

import os
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from irrlicht_daemon.core.samples import Limit, MachineSampled, TaskLimits, Volume
from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.platform import limits

MIN_DISK_BYTES = 2**34
"""A temporary directory on a smaller volume would always appear nearly full."""
MOUNTS_MAX_AGE_S = 300
_REMOTE_FILE_SYSTEMS = (
    "nfs",
    "cifs",
    "smb",
    "afp",
    "webdav",
    "fuse",
    "9p",
    "ceph",
    "autofs",
    "macfuse",
)
"""Querying the free space of these file system types can hang."""


class MachineMeter:
    def __init__(self) -> None:
        self._cgroups = limits.CgroupLimits((), 0)
        self._max_tasks = TaskLimits(None, None)
        self._other_users_task_count = 0
        self._directories = _list_default_directories()
        self._mounts: dict[str, str] = {}
        """The file system type of each mount point."""
        self._mounts_read_at = -float("inf")

    def set_targets(
        self,
        cgroups: set[str],
        agents: Collection[int],
        directories: Iterable[str],
        user_task_count: int,
    ) -> None:
        """Select the limits and volumes to sample, from the sessions' `cgroups`, the pids `agents`
        and their working `directories`.
        """
        self._cgroups = limits.CgroupLimits(cgroups, os_api.read_memory_totals().total_bytes)
        self._max_tasks = limits.read_task_limits(agents or [os.getpid()])
        self._other_users_task_count = limits.count_tasks() - user_task_count
        mounts = filter(None, map(self._find_mount_point, directories))
        local_mounts = (
            mount for mount in mounts if not self._mounts[mount].startswith(_REMOTE_FILE_SYSTEMS)
        )
        self._directories = [*_list_default_directories(), *sorted(set(local_mounts))]

    def sample(self) -> MachineSampled:
        """Measure memory, load, volumes and limits."""
        memory = os_api.read_memory_totals()
        volumes = self._sample_volumes()
        home, temporary = _list_default_directories()[:2]
        disks = (
            volume
            for volume in volumes
            if volume.path == home
            or (volume.path == temporary and volume.total_bytes >= MIN_DISK_BYTES)
        )
        return MachineSampled(
            time.time(),
            memory.total_bytes,
            memory.available_bytes,
            memory.swap_total_bytes,
            memory.swap_used_bytes,
            os.getloadavg(),
            os.cpu_count() or 1,
            os_api.read_memory_pressure(),
            min(disks, key=lambda disk: disk.free_bytes // 2**30, default=None),
            volumes,
            (*self._cgroups.sample(memory), *self._iter_task_limits()),
            memory.shared_bytes,
            os_api.MEMORY_IS_ELASTIC,
        )

    def _iter_task_limits(self) -> Iterator[Limit]:
        tasks = limits.count_tasks()
        if tasks:  # a sandbox may report 0
            if self._max_tasks.machine:
                yield Limit("tasks", "machine", tasks, self._max_tasks.machine)
            if self._max_tasks.user:
                yield Limit(
                    "tasks", "user", tasks - self._other_users_task_count, self._max_tasks.user
                )

    def _sample_volumes(self) -> tuple[Volume, ...]:
        volumes_by_device: dict[int, Volume] = {}
        for directory in self._directories:
            with suppress(OSError):
                device = os.stat(directory).st_dev  # noqa: PTH116
                if device in volumes_by_device:
                    continue
                space = os.statvfs(directory)
                free = space.f_bavail * space.f_frsize
                total = space.f_blocks * space.f_frsize
                in_memory = self._mounts.get(self._find_mount_point(directory) or "") == "tmpfs"
                volumes_by_device[device] = Volume(directory, free, total, device, in_memory)
        return tuple(volumes_by_device.values())

    def _find_mount_point(self, directory: str) -> str | None:
        if time.monotonic() - self._mounts_read_at > MOUNTS_MAX_AGE_S:
            self._mounts = {
                partition.mountpoint: partition.fstype
                for partition in psutil.disk_partitions(all=True)
            }
            self._mounts_read_at = time.monotonic()
        while directory and directory not in self._mounts:
            directory = directory.rpartition("/")[0]
        return directory or ("/" if "/" in self._mounts else None)


def sample_machine() -> MachineSampled:
    """Return one sample of the machine, without any session's limits or volumes."""
    return MachineMeter().sample()


def _list_default_directories() -> list[str]:
    temporary = os.environ.get("TMPDIR") or "/tmp"
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    return list(filter(None, (str(Path.home()), temporary, "/dev/shm", runtime)))
