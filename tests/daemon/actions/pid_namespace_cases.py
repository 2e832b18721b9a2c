"""Tests of automatic actions and of pid reuse.

`test_pid_namespace.py` runs each one as pid 1 of a new PID namespace, where the daemon can see and
signal only the processes that the test has started.
"""

import json
import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from daemon.actions.steps import (
    FAST_CONFIG,
    confirm_action,
    is_paused,
    is_running,
    list_audit_entries,
    list_audit_events,
    propose_action,
    start_background_job,
    start_finished_session,
    write_script,
)
from daemon.advisor.harness import build_diagnosis_json
from support.panes import start_emulator
from support.sandbox import wait_until

pytestmark = pytest.mark.skipif(os.getpid() != 1, reason="needs a private PID namespace")

AUTOMATIC = "require_confirmation = false"
CRISIS = """
raise_oom_score = false
crisis_override_threshold_memory = 0.01
large_process_gb = 0.03
[detection]
runaway_horizon_seconds = 1e6
"""
ADVISOR = '[intelligence]\nenabled = true\npremium_provider = "gemini"\n'
# 10 MB a second, and never more than 400.
LEAK = """
import time
chunks = []
for _ in range(400):
    chunks.append(b"x" * 2**20)
    time.sleep(0.1)
"""
# Exceeds the 1% of total memory at which a pause counts as insufficient.
FILL = """
import os, time
chunks = b"x" * (os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 50)
time.sleep(60)
"""
SPAWN_CHILD = "sleep 60 & echo $!"
WAIT_TIMEOUT_S = 40


def start_crisis(sandbox, safety):
    sandbox.configure(FAST_CONFIG + safety + CRISIS)
    sandbox.start_daemon()
    return start_finished_session(sandbox)


def start_leak(session, before="", after=""):
    return start_background_job(
        session, f"{before} {shlex.join(write_script(session.sandbox, 'leak', LEAK))} {after}"
    )


def wait_for_audit_entry(sandbox, event):
    entries = wait_until(
        lambda: [entry for entry in list_audit_entries(sandbox) if entry["event"] == event],
        WAIT_TIMEOUT_S,
    )
    return entries[-1]


def assert_confirmation_required(sandbox, pid, reason):
    assert reason in wait_for_audit_entry(sandbox, "refused")["message"]
    (proposal,) = sandbox.call("actions.list")["actions"]
    assert (proposal["proposed_by"], proposal["status"]) == ("guardian", "proposed")
    assert not is_paused(pid)
    confirm_action(sandbox, proposal)
    assert is_paused(pid)


def test_pause_then_stop_then_rate_limit(
    sandbox,
):
    session = start_crisis(sandbox, AUTOMATIC)
    protected_leak = sandbox.spawn(write_script(sandbox, "vim", LEAK.replace("2**20", "2**21")))
    leak_pid = start_leak(session)
    wait_for_audit_entry(sandbox, "done")
    assert list_audit_events(sandbox)[:3] == ["proposed", "automatic", "done"]
    assert list_audit_entries(sandbox)[0]["kind"] == "pause_process"
    filler = sandbox.spawn(write_script(sandbox, "emacs", FILL))
    wait_until(lambda: len(list_audit_events(sandbox)) == 6, WAIT_TIMEOUT_S)
    filler.kill()
    assert [(entry["kind"], entry["event"]) for entry in list_audit_entries(sandbox)[4:]] == [
        ("stop_paused", "automatic"),
        ("stop_paused", "done"),
    ]
    assert [is_running(pid) for pid in (leak_pid, protected_leak.pid, session.process.pid)] == [
        False,
        True,
        True,
    ]

    protected_leak.kill()
    sandbox.kill_daemon()
    sandbox.start_daemon()
    assert_confirmation_required(sandbox, start_leak(session), "limit on automatic actions")


def test_dry_run_sends_no_signal(sandbox):
    leak_pid = start_leak(start_crisis(sandbox, f"{AUTOMATIC}\ndry_run = true"))
    wait_for_audit_entry(sandbox, "dry_run")
    assert list_audit_events(sandbox) == ["proposed", "dry_run"]
    assert is_running(leak_pid)


def test_asks_when_terminal_active(sandbox):
    master_fd, slave_fd = os.openpty()
    os.write(master_fd, b"ls\n")
    os.read(slave_fd, 10)
    leak_pid = start_leak(start_crisis(sandbox, AUTOMATIC), after=f"<{os.ttyname(slave_fd)}")
    assert_confirmation_required(sandbox, leak_pid, "its terminal was used")


def test_asks_when_foreground_unknown(sandbox):
    leak_pid = start_leak(start_crisis(sandbox, AUTOMATIC), before="WAYLAND_DISPLAY=none")
    assert_confirmation_required(sandbox, leak_pid, "cannot tell which window")


def start_leak_under_server(sandbox, server_name, front_pid):
    sandbox.install_program("xprop", f"echo 'window id # 0x1, pid = {front_pid}'")
    start_crisis(sandbox, AUTOMATIC)
    server_code = (
        "import subprocess as s, sys; p = s.Popen(sys.argv[1:]); print(p.pid, flush=1); p.wait()"
    )
    argv = write_script(sandbox, server_name, server_code) + write_script(sandbox, "leak", LEAK)
    server = sandbox.spawn(argv, env=sandbox.env | {"DISPLAY": "none"}, stdout=subprocess.PIPE)
    return int(server.stdout.readline())


def test_asks_under_multiplexer(sandbox):
    leak_pid = start_leak_under_server(sandbox, "zellij", front_pid=99999)
    assert_confirmation_required(sandbox, leak_pid, "cannot tell which window")


def test_asks_under_wezterm_mux_server(sandbox):
    leak_pid = start_leak_under_server(sandbox, "wezterm-mux-server", front_pid=99999)
    assert_confirmation_required(sandbox, leak_pid, "cannot tell which window")


def test_asks_when_iterm_is_foreground(sandbox):
    [shell_pid] = start_emulator(sandbox, "iTerm2")
    application_pid = psutil.Process(shell_pid).ppid()
    leak_pid = start_leak_under_server(sandbox, "iTermServer-3.5.14", application_pid)
    assert_confirmation_required(sandbox, leak_pid, "its window is in front")


def test_advisor_veto_until_diagnosis(sandbox):
    answer = sandbox.root / "answer"
    sandbox.install_program("gemini", f"until cat {answer}; do sleep 0.1; done")
    sandbox.configure(FAST_CONFIG + AUTOMATIC + CRISIS + ADVISOR)
    sandbox.start_daemon()
    leak_pid = start_leak(start_finished_session(sandbox))
    assert "no recent diagnosis" in wait_for_audit_entry(sandbox, "refused")["message"]
    assert is_running(leak_pid)

    message = {
        "type": "message",
        "role": "assistant",
        "content": build_diagnosis_json(stop=leak_pid),
    }
    lines = map(json.dumps, (message, {"type": "result", "status": "success"}))
    draft = sandbox.root / "draft"
    draft.write_text("\n".join(lines) + "\n")
    draft.rename(answer)
    sandbox.call("advisor.diagnose")
    wait_for_audit_entry(sandbox, "automatic")
    wait_for_audit_entry(sandbox, "done")
    assert not is_running(leak_pid) or is_paused(leak_pid)


def test_automatic_action_requires_audit_log(sandbox):
    sandbox.paths.audit.mkdir(parents=True)
    leak_pid = start_leak(start_crisis(sandbox, AUTOMATIC))
    log = sandbox.paths.logs / "daemon.log"
    wait_until(
        lambda: "Not done: the audit log cannot be written" in log.read_text(), WAIT_TIMEOUT_S
    )
    assert is_running(leak_pid)


def read_oom_score(pid):
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


def test_oom_score_restored_after_crash(sandbox):
    low_thresholds = "[thresholds]\nmemory_warning = 0.01\nmemory_critical = 0.01\n"
    sandbox.configure(f"{FAST_CONFIG}{low_thresholds}[detection]\nrunaway_horizon_seconds = 1e6\n")
    sandbox.start_daemon()
    session, original_score = start_finished_session(sandbox), read_oom_score(os.getpid())
    pid_file = sandbox.root / "child"
    forking = (
        f"import os, signal\nsignal.signal(10, lambda *_: os.system('{SPAWN_CHILD} >{pid_file}'))\n"
    )
    leak_pid = start_background_job(
        session, shlex.join(write_script(sandbox, "leak", forking + LEAK))
    )
    assert wait_for_audit_entry(sandbox, "raised")["context"]["pids"] == [leak_pid]
    assert (read_oom_score(leak_pid), read_oom_score(session.process.pid)) == (997, original_score)

    sandbox.kill_daemon()
    os.kill(leak_pid, signal.SIGUSR1)
    child_pid = int(wait_until(lambda: pid_file.exists() and pid_file.read_text()))
    os.kill(leak_pid, signal.SIGSTOP)
    assert read_oom_score(child_pid) == 997
    sandbox.start_daemon()
    wait_until(lambda: read_oom_score(child_pid) == read_oom_score(leak_pid) == original_score)

    os.kill(leak_pid, signal.SIGCONT)
    wait_until(lambda: read_oom_score(leak_pid) == 997, WAIT_TIMEOUT_S)
    confirm_action(
        sandbox,
        propose_action(sandbox, "change_setting", name="safety.raise_oom_score", value=False),
    )
    wait_for_audit_entry(sandbox, "restored")
    assert read_oom_score(leak_pid) == original_score
    assert not (sandbox.paths.state / "oom_scores.json").exists()


def test_reused_pid_not_signaled(daemon):
    victim = daemon.spawn(["sleep", "60"])
    action = propose_action(daemon, pid=victim.pid)
    victim.kill()
    victim.wait()
    time.sleep(0.02)  # start times are counted in hundredths of a second

    def try_reuse_pid():
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(victim.pid - 1))
        return daemon.spawn(["sleep", "60"]).pid == victim.pid

    wait_until(try_reuse_pid)
    assert confirm_action(daemon, action)["status"] == "failed"
    assert is_running(victim.pid)
