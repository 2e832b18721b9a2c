import subprocess
import sys

import pytest

from irrlicht_daemon.core.samples import Limit, MemoryTotals
from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.machine import MachineMeter
from irrlicht_daemon.system.open_files import FileMeter
from irrlicht_daemon.system.platform import limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups and /dev/shm")

MB = 2**20
MACHINE = MemoryTotals(8000 * MB, 4000 * MB, 1000 * MB, 100 * MB)


def write_cgroup(root, path, **files):
    directory = root / path
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (directory / name.replace("_", ".")).write_text(f"{text}\n")


def test_ancestor_limits_exclude_reclaimable_memory(tmp_path):
    stat = f"anon {100 * MB}\nactive_file {60 * MB}\ninactive_file {90 * MB}\nslab_reclaimable 0"
    write_cgroup(tmp_path, ".", memory_max=2000 * MB, memory_current=500 * MB, memory_swap_max=0)
    write_cgroup(
        tmp_path, "user", memory_max=9000 * MB, memory_current=1, pids_max=300, pids_current=12
    )
    write_cgroup(tmp_path, "user/box", memory_max="max", memory_high=300 * MB, pids_max="max")
    write_cgroup(
        tmp_path, "user/box", memory_current=250 * MB, memory_stat=stat, memory_swap_current=MB
    )
    write_cgroup(tmp_path, "user/other", memory_max=MB, memory_current=MB)
    cgroup_limits = limits.CgroupLimits(
        ["/user/box", "/../outside", ""], MACHINE.total_bytes, tmp_path
    )
    assert list(cgroup_limits.sample(MACHINE)) == [
        Limit("tasks", "/user", 12, 300),
        Limit("memory", "/", 500 * MB, 2000 * MB),
        Limit("memory", "/user/box", 100 * MB, 300 * MB, MB, 900 * MB),
    ]


def test_dev_shm_is_in_memory_volume():
    volumes = {volume.path: volume for volume in MachineMeter().sample().volumes}
    assert volumes["/dev/shm"].in_memory


def test_deleted_open_file_is_found(tmp_path):
    script = "import os, sys; os.write(1, bytes(2**20)); print(file=sys.stderr); input()"
    input_path = tmp_path / "read"
    input_path.write_bytes(bytes(MB))
    with (tmp_path / "out.log").open("wb") as output_file, input_path.open("rb") as input_file:
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "stdout": output_file}
        command = [sys.executable, "-c", script]
        with subprocess.Popen(command, pass_fds=[input_file.fileno()], **pipes) as writer:
            writer.stderr.readline()
            (tmp_path / "out.log").unlink()
            (file,) = FileMeter().measure([os_api.read_stat(writer.pid)])
            writer.communicate(b"\n")
    assert (file.process_key.pid, file.path) == (writer.pid, f"{output_file.name} (deleted)")
    assert file.size_bytes >= MB
