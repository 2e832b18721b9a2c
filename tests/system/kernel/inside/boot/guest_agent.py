"""Runs the host's requests in the guest. It is locked in memory, so it keeps working during an OOM.

Requests arrive as JSON lines on virtio port 1. Port 2 carries responses, resource samples, kernel
messages and daemon events, each with its `kind` and the uptime `at`.

It runs on Debian's Python 3.11, so that it can report a failure of the interpreter under test.
"""

import ctypes
import json
import os
import re
import select
import socket
import subprocess
import time
from pathlib import Path

DEV_UID = 1000
DAEMON_SOCKET = "/home/dev/.local/state/irrlicht/daemon.sock"
USER_CGROUP = Path(f"/sys/fs/cgroup/user.slice/user-{DEV_UID}.slice")
EVENT_PREFIXES = ("alert_", "notice_", "incident_", "action_")
KILL_PATTERN = re.compile("Killed process|oom-kill:|fork rejected")
MCL_CURRENT_AND_FUTURE = 3


def get_port_path(number):
    return str(next(Path("/dev").glob(f"vport*p{number}")))


class GuestAgent:
    def __init__(self):
        self.readers = {}
        self.is_subscribed = False
        self.log_port = open(get_port_path(2), "wb")  # noqa: PTH123, SIM115
        self.requests = os.open(get_port_path(1), os.O_RDONLY | os.O_NONBLOCK)
        kernel_log = os.open("/dev/kmsg", os.O_RDONLY)
        os.lseek(kernel_log, 0, os.SEEK_END)
        self.add_line_reader(kernel_log, self.on_kernel_message)

    def run(self):
        self.log("boot")
        next_sample_at = 0
        while True:
            if time.monotonic() >= next_sample_at:
                next_sample_at = time.monotonic() + 1
                self.log_sample()
                self.listen_for_requests()
                self.subscribe()
            for fd in select.select(
                self.readers, [], [], max(0, next_sample_at - time.monotonic())
            )[0]:
                self.readers[fd]()

    def log(self, kind, **fields):
        entry = {"at": round(time.monotonic(), 2), "kind": kind, **fields}
        self.log_port.write(json.dumps(entry).encode() + b"\n")
        self.log_port.flush()

    def add_line_reader(self, fd, on_line, on_eof=lambda: None):
        pending = bytearray()

        def read():
            try:
                data = os.read(fd, 2**16)
            except BlockingIOError:
                return
            except BrokenPipeError:  # the kernel's log overran
                return
            except ConnectionError:
                data = b""
            pending.extend(data)
            if b"\n" in data:
                *lines, pending[:] = pending.split(b"\n")
                for line in filter(None, lines):
                    on_line(line)
            if not data:
                del self.readers[fd]
                on_eof()

        self.readers[fd] = read

    def add_exit_callback(self, pid, callback):
        fd = os.pidfd_open(pid)

        def on_exit():
            del self.readers[fd]
            os.close(fd)
            callback()

        self.readers[fd] = on_exit

    def log_sample(self):
        memory = re.findall(r"(MemAvailable|Swap\w+|Shmem): +(\d+)", read_file("/proc/meminfo"))
        mb = {name: int(kb) >> 10 for name, kb in memory}
        disk = os.statvfs("/home")
        self.log(
            "sample",
            available_mb=mb["MemAvailable"],
            swapped_mb=mb["SwapTotal"] - mb["SwapFree"],
            shared_mb=mb["Shmem"],
            stalled_pct=float(re.search(r"avg10=(\S+)", read_file("/proc/pressure/memory"))[1]),
            tasks=int(read_file(USER_CGROUP / "pids.current") or 0),
            disk_free_mb=disk.f_bavail * disk.f_frsize >> 20,
        )

    def on_kernel_message(self, line):
        text = line.decode(errors="replace").partition(";")[2]
        if KILL_PATTERN.search(text):
            self.log("kernel", text=text)

    def listen_for_requests(self):
        """Register the request port again, since it reports EOF while the host is disconnected."""
        if self.requests not in self.readers:
            self.add_line_reader(self.requests, self.handle_request)

    def handle_request(self, line):
        request = json.loads(line)

        def respond(**fields):
            self.log("response", id=request["id"], **fields)

        try:
            getattr(self, request["operation"])(respond, **request["arguments"])
        except OSError as error:
            respond(error=str(error))

    def run_shell(self, respond, script):
        self.log("shell", script=script)
        output = open(os.memfd_create("output"), "w+", errors="replace")  # noqa: PTH123, SIM115
        process = subprocess.Popen(
            ["bash", "-ec", f"echo 0 >/proc/self/oom_score_adj\n{script}"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        os.setpriority(os.PRIO_PROCESS, process.pid, 0)

        def on_exit():
            with output:
                output.seek(0)
                respond(status=process.wait(), output=output.read())

        self.add_exit_callback(process.pid, on_exit)

    def watch_exits(self, respond, pids):
        for pid in pids:
            self.add_exit_callback(pid, lambda pid=pid: self.log("exit", pid=pid))
        respond()

    def call_daemon(self, respond, method, params):
        daemon = send_daemon_request(method, params)
        daemon.shutdown(socket.SHUT_WR)
        self.add_line_reader(
            daemon.fileno(), lambda line: respond(reply=json.loads(line)), daemon.close
        )

    def subscribe(self):
        if self.is_subscribed:
            return
        try:
            daemon = send_daemon_request("events.subscribe", {})
        except OSError:
            return

        def on_disconnect():
            daemon.close()
            self.is_subscribed = False
            self.log("daemon_gone")

        self.is_subscribed = True
        self.add_line_reader(daemon.fileno(), self.on_daemon_message, on_disconnect)

    def on_daemon_message(self, line):
        message = json.loads(line)
        if "result" in message:
            self.log("daemon_up")
        elif message.get("method", "").startswith(EVENT_PREFIXES):
            self.log(message["method"], **message["params"])


def read_file(path):
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def send_daemon_request(method, params):
    daemon = socket.socket(socket.AF_UNIX)
    daemon.settimeout(1)
    os.seteuid(DEV_UID)  # the daemon accepts only its own uid
    try:
        daemon.connect(DAEMON_SOCKET)
    finally:
        os.seteuid(0)
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    daemon.sendall(json.dumps(request).encode() + b"\n")
    return daemon


ctypes.CDLL(None).mlockall(MCL_CURRENT_AND_FUTURE)
GuestAgent().run()
