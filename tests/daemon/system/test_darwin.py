"""The macOS code, run against fakes that follow macOS's sources and public reports."""

import ctypes
import importlib.util
import math
import os
import struct
import sys
from types import SimpleNamespace

import psutil
import pytest

from irrlicht_daemon.core.samples import MemoryTotals
from irrlicht_daemon.system import programs, protected_directories
from irrlicht_daemon.system.darwin import desktop
from irrlicht_daemon.system.git import resolve_checkout
from support import codex
from support.claude import ClaudeSession, encode_records, make_prompt
from support.scenario import flatten

GB = 2**30
PAGES_PER_GB = GB // os.sysconf("SC_PAGE_SIZE")
MIG_ARRAY_TOO_LARGE = -307


class FakeLibSystem:
    """libSystem of macOS 27, whose statistics exceed the 38 words of earlier releases."""

    def __init__(self):
        self.words = 62
        self.sysctls = {
            b"hw.memsize": struct.pack("Q", 16 * GB),
            b"vm.swapusage": struct.pack("QQQIi", 3 * GB, GB, 2 * GB, 16384, 1),
            b"kern.memorystatus_vm_pressure_level": struct.pack("i", 2),
        }

    def mach_host_self(self):
        return 0x1C03

    def host_statistics64(self, port, flavor, buffer, count):
        assert (port, flavor, ctypes.sizeof(buffer)) == (0x1C03, 4, 4 * count._obj.value)
        if count._obj.value < self.words:
            return MIG_ARRAY_TOO_LARGE
        buffer[:4] = [gb * PAGES_PER_GB for gb in (1, 7, 5, 3)]  # free, active, inactive, wired
        return 0

    def sysctlbyname(self, name, buffer, size, *_):
        if name not in self.sysctls or size._obj.value < len(self.sysctls[name]):
            return -1
        buffer.raw = self.sysctls[name]
        return 0


@pytest.fixture
def kernel(monkeypatch):
    spec = importlib.util.find_spec("irrlicht_daemon.system.darwin.kernel")
    module = importlib.util.module_from_spec(spec)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(ctypes, "CDLL", lambda _: FakeLibSystem())
        spec.loader.exec_module(module)
    return module


def make_failing_function(error):
    def fail(*_, **__):
        raise error

    return fail


def test_memory_is_read_without_psutil(kernel, monkeypatch):
    for name in ("virtual_memory", "swap_memory"):
        monkeypatch.setattr(
            psutil, name, make_failing_function(RuntimeError("array not large enough"))
        )
    assert kernel.read_memory_totals() == MemoryTotals(16 * GB, 6 * GB, 3 * GB, 2 * GB)
    assert kernel.read_memory_pressure().level == "elevated"


def test_only_swap_may_be_unknown(kernel):
    del kernel._system.sysctls[b"vm.swapusage"]
    assert kernel.read_memory_totals() == MemoryTotals(16 * GB, 6 * GB, 0, 0)
    kernel._system.words = 2000
    with pytest.raises(OSError, match="-307"):
        kernel.read_memory_totals()


@pytest.mark.parametrize("error", [SystemError, RuntimeError])
def test_process_with_unreadable_arguments_is_alive(kernel, monkeypatch, error):
    monkeypatch.setattr(psutil._psplatform.Process, "name", lambda _: "com.apple.WebKit")
    monkeypatch.setattr(psutil._psplatform.Process, "cmdline", make_failing_function(error()))
    process = kernel.read_stat(os.getpid())
    assert (process.name, process.ppid) == ("com.apple.WebKit", os.getppid())
    assert kernel.read_raw_arguments(os.getpid()) == []


NOTE_EXIT, NOTE_EXITSTATUS = 0x80000000, 0x04000000


class FakeKqueue:
    """EVFILT_PROC as in XNU's kern_event.c, for a process that exits once it is registered."""

    def __init__(self, wait_status, can_signal=True):
        self.wait_status, self.can_signal = wait_status, can_signal
        self.descriptor, self.write_descriptor = os.pipe()
        self.fflags = 0

    def control(self, changes, max_events, timeout=None):
        for change in changes or []:
            if change.fflags & NOTE_EXITSTATUS and not self.can_signal:
                raise PermissionError
            self.fflags = change.fflags
            os.write(self.write_descriptor, b"x")
        data = self.wait_status if self.fflags & NOTE_EXITSTATUS else 0
        return [SimpleNamespace(fflags=self.fflags, data=data)][:max_events]

    def fileno(self):
        return self.descriptor

    def close(self):
        os.close(self.descriptor)
        os.close(self.write_descriptor)


@pytest.mark.parametrize(
    ("wait_status", "can_signal", "expected"),
    [(0, True, 0), (3 << 8, True, 3 << 8), (9, True, 9), (9, False, None)],
    ids=["clean exit", "exit code 3", "SIGKILL", "another user's process"],
)
async def test_wait_for_exit_returns_wait_status(kernel, wait_status, can_signal, expected):
    queue = FakeKqueue(wait_status, can_signal)
    kernel.select = SimpleNamespace(
        kqueue=lambda: queue,
        kevent=lambda _pid, _filter, _flags, fflags: SimpleNamespace(fflags=fflags),
        KQ_FILTER_PROC=-5,
        KQ_EV_ADD=1,
        KQ_NOTE_EXIT=NOTE_EXIT,
    )
    assert await kernel.wait_for_exit(kernel.read_stat(os.getpid()).key) == expected
    assert queue.fflags & NOTE_EXIT


FLAKY_DAEMON = """
import psutil
from irrlicht_daemon import main
from irrlicht_daemon.system import os_api

def fail_first_call(owner, name, error):
    original = getattr(owner, name)
    seen_arguments = set()
    def flaky(*arguments):
        if arguments in seen_arguments:
            return original(*arguments)
        seen_arguments.add(arguments)
        raise error
    setattr(owner, name, flaky)

%s
main.main()
"""


@pytest.mark.parametrize(
    ("faults", "failing_tasks"),
    [
        (
            "fail_first_call(psutil.Process, 'cmdline', SystemError)\n"
            "fail_first_call(psutil.Process, 'environ', RuntimeError)",
            [],
        ),
        ("fail_first_call(os_api, 'list_pids', RuntimeError)", ["scanner"]),
    ],
    ids=["one process", "the whole list"],
)
def test_daemon_survives_psutil_errors(sandbox, faults, failing_tasks):
    session = ClaudeSession(sandbox).write(make_prompt())
    sandbox.start_daemon([sys.executable, "-c", FLAKY_DAEMON % faults])
    session.expect(state="working", pid=session.process.pid)
    assert list(sandbox.get_errors()) == failing_tasks


SILENT_WATCHER_DAEMON = """
import runpy, trio
from irrlicht_daemon.system import file_watch, os_api

async def follow(*_, task_status):
    task_status.started()
    await trio.sleep_forever()

file_watch.watch_directories, os_api.WATCH_SEES_OPEN_FILES = follow, False
runpy.run_module("irrlicht_daemon")
"""


def test_open_transcript_is_polled_without_events(sandbox):
    directory = sandbox.home / ".codex/sessions/2026/01/01"
    directory.mkdir(parents=True)
    path = directory / "rollout-2026-01-01T00-00-00-s1.jsonl"
    path.touch()
    agent = sandbox.start_agent(["codex"], sandbox.root / "api")
    agent.stdin.write(f"exec 3>>{path}\n".encode())
    sandbox.start_daemon([sys.executable, "-c", SILENT_WATCHER_DAEMON])
    sandbox.expect(f"proc-{agent.pid}", adapter="codex")
    path.write_bytes(
        encode_records(
            flatten([codex.make_header("s1", str(sandbox.root / "api")), codex.make_prompt()])
        )
    )
    sandbox.expect("s1", state="working", pid=agent.pid)


def test_protected_directory_requires_opt_in(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(protected_directories, "DIRECTORIES", ("Documents",))
    project = tmp_path / "Documents/shop/.git"
    project.mkdir(parents=True)
    (project / "HEAD").write_text("ref: refs/heads/main")
    for is_allowed, branch in ((True, "main"), (False, None)):
        protected_directories.allow(is_allowed)
        checkout = resolve_checkout(str(project.parent))
        assert (checkout.project, checkout.branch) == ("shop", branch)


@pytest.mark.parametrize(
    ("output", "idle_s"),
    [('"HIDIdleTime" = 7500000000', 7.5), ('"CGSSessionScreenIsLocked"=Yes', math.inf), ("", None)],
)
async def test_idle_time_is_parsed(monkeypatch, output, idle_s):
    async def fake_ioreg(*_, **__):
        return output.encode()

    monkeypatch.setattr(programs, "check_output", fake_ioreg)
    assert await desktop.get_idle_seconds({}, 1) == idle_s
