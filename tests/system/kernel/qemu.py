"""Starts, snapshots and stops a qemu guest, and exchanges messages with its guest agent."""

import json
import os
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path

MEMORY_MB = 1024
SWAP_MB = 512
PAYLOAD_BYTES = 64 * 2**20
IDLE_TIMEOUT_S = 120
KERNEL_OPTIONS = (
    "console=ttyS0 loglevel=4 systemd.show_status=0 mitigations=off tsc=reliable no_timer_check "
    "init_on_alloc=0 cryptomgr.notests"
)
# The guest's clock advances 1 s per 500 million instructions, and follows the host's clock only
# while idle. Host load therefore lengthens a test, but does not change its result.
EMULATION = ["-accel", "tcg", "-icount", "shift=1,sleep=on", "-rtc", "clock=vm"]
# The writable disks, vda and vdb in the guest. The swap disk is vdc and the payload vdd.
DISKS = ("root", "opt")


def build_qemu_command():
    command = ["qemu-system-x86_64", *EMULATION, "-m", str(MEMORY_MB), "-nodefaults"]
    command += ["-nic", "none", "-display", "none", "-serial", "file:console.log"]
    command += ["-kernel", "vmlinuz", "-initrd", "initrd.cpio", "-append", KERNEL_OPTIONS]
    for disk in (*(f"{name}.qcow2" for name in DISKS), "swap.raw", "payload.raw"):
        command += ["-drive", f"file={disk},format={disk.split('.')[1]},if=virtio,cache=unsafe"]
    command += ["-qmp", "unix:monitor,server=on,wait=off", "-device", "virtio-serial"]
    command += ["-chardev", "socket,id=requests,path=requests,server=on,wait=off"]
    command += ["-chardev", "file,id=log,path=log.jsonl"]
    command += ["-device", "virtserialport,nr=1,chardev=requests"]
    command += ["-device", "virtserialport,nr=2,chardev=log"]
    return command


class GuestError(Exception):
    pass


class Machine:
    """A guest whose files are in `directory`. Existing files belong to a running guest."""

    def __init__(self, directory):
        self.directory = directory
        self.entries = []
        """The log entries received from the guest agent."""
        self._offset = 0
        self._process = None
        self._requests = None

    def start(self, image, payload=None, detach=False):
        """Resume the memory snapshot of `image`, or boot it if it has none."""
        directory = self.directory
        for name in DISKS:
            backing = next(image.glob(f"{name}.*"))
            create_command = [
                "qemu-img",
                "create",
                "-qf",
                "qcow2",
                "-b",
                backing,
                "-F",
                backing.suffix[1:],
            ]
            subprocess.run([*create_command, directory / f"{name}.qcow2"], check=True)
        for name in ("vmlinuz", "initrd.cpio"):
            (directory / name).symlink_to((image / name).resolve())
        if payload:
            shutil.copy(payload, directory / "payload.raw")
        for name, size in (("swap.raw", SWAP_MB * 2**20), ("payload.raw", PAYLOAD_BYTES)):
            with (directory / name).open("ab") as disk:
                disk.truncate(size)

        command = build_qemu_command()
        if (image / "memory").exists():
            (directory / "saved").symlink_to(image / "memory")
            command += ["-incoming", "exec:cat saved"]
        if not detach:
            command = ["setpriv", "--pdeathsig", "KILL", *command]
        (directory / "log.jsonl").touch()
        with (directory / "qemu.log").open("w") as log:
            self._process = subprocess.Popen(
                command, cwd=directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._read_log_until(lambda: self.entries)

    def save(self):
        """Snapshot and stop the guest, so that its directory can serve as an image."""
        self._run_monitor_command("migrate-set-parameters", **{"max-bandwidth": 2**34})
        self._run_monitor_command("migrate", uri="exec:cat >memory")
        while (status := self._run_monitor_command("query-migrate")["status"]) != "completed":
            if status == "failed":
                raise GuestError("qemu could not save the guest")
            time.sleep(0.2)
        self.stop()

    def reset(self):
        """Hard-reset the guest."""
        self._run_monitor_command("system_reset")

    def stop(self):
        with suppress(OSError):
            self._run_monitor_command("quit")
        if self._requests:
            self._requests.close()
        if self._process:
            try:
                self._process.wait(30)
            except subprocess.TimeoutExpired:
                self._process.kill()

    @property
    def spare_disk(self):
        """The backing file of /dev/vdc, the optional swap disk."""
        return self.directory / "swap.raw"

    @property
    def now(self):
        """The guest's uptime, to within a second."""
        return self.entries[-1]["at"]

    def try_wait_until(self, condition, timeout_s):
        """Return the first true value of `condition`, or None after `timeout_s` of guest time."""
        self.read_log()
        deadline = self.now + timeout_s
        self._read_log_until(lambda: condition() or self.now > deadline)
        return condition() or None

    def sleep(self, duration_s):
        self.try_wait_until(lambda: False, duration_s)

    def send_request(self, operation, timeout_s, **arguments):
        """Call the guest agent's method `operation`, and return its response."""
        self._requests = self._requests or self._connect("requests")
        request = {"id": uuid.uuid4().hex, "operation": operation, "arguments": arguments}
        start_index = len(self.entries)
        self._requests.sendall(json.dumps(request).encode() + b"\n")

        def list_responses():
            return [
                entry for entry in self.entries[start_index:] if entry.get("id") == request["id"]
            ]

        if not self.try_wait_until(list_responses, timeout_s):
            raise GuestError(f"no response within {timeout_s} s to {operation} {arguments}")
        if error := list_responses()[0].get("error"):
            raise GuestError(f"{error}: {arguments}")
        return list_responses()[0]

    def run_shell(self, script, timeout_s=120):
        """Run `script` as root with `bash -e` and return its output, or raise GuestError."""
        response = self.send_request("run_shell", timeout_s, script=script)
        if response["status"]:
            raise GuestError(f"status {response['status']} from {script}\n{response['output']}")
        return response["output"].strip()

    def read_log(self):
        with (self.directory / "log.jsonl").open("rb") as log:
            log.seek(self._offset)
            lines = [line for line in log if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        for line in lines:
            with suppress(ValueError):  # a reset truncated the line
                self.entries.append(json.loads(line))
        return lines

    def _read_log_until(self, condition):
        last_entry_at = time.monotonic()
        while not condition():
            time.sleep(0.1)
            if self.read_log():
                last_entry_at = time.monotonic()
            has_exited = self._process and self._process.poll() is not None
            console_output = "".join(
                log.read_text(errors="replace") for log in self.directory.glob("*.log")
            )
            if (
                has_exited
                or "Kernel panic" in console_output
                or time.monotonic() - last_entry_at > IDLE_TIMEOUT_S
            ):
                raise GuestError(f"the guest has stopped\n{console_output[-2500:]}")

    def _connect(self, name):
        """Connect through a directory descriptor, since the path may be too long for a socket."""
        directory = os.open(self.directory, os.O_PATH)
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(IDLE_TIMEOUT_S)
        try:
            connection.connect(str(Path("/proc/self/fd", str(directory), name)))
        finally:
            os.close(directory)
        return connection

    def _run_monitor_command(self, command, **arguments):
        with self._connect("monitor") as connection, connection.makefile("rw") as monitor:
            json.dump({"execute": "qmp_capabilities"}, monitor)
            json.dump({"execute": command, "arguments": arguments, "id": 1}, monitor)
            monitor.flush()
            for message in map(json.loads, monitor):
                if "error" in message:
                    raise GuestError(message["error"]["desc"])
                if "id" in message:
                    return message["return"]
        return None
