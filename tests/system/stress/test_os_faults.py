"""Operating system faults: inotify limits, clock jumps, CPU saturation and a hung git."""

import os
import sys
import time

import pytest

from support.claude import (
    ClaudeSession,
    make_answer,
    make_expected_usage,
    make_prompt,
    make_tool_use,
)
from support.clock import start_daemon_with_clock
from support.sandbox import wait_until

pytestmark = pytest.mark.slow

DAY_S = 86_400


@pytest.mark.skipif(sys.platform != "linux", reason="only inotify has this limit")
@pytest.mark.parametrize(
    ("kind", "limit", "projects_at_start"),
    [("watches", 4, 1), ("watches", 4, 8), ("instances", 0, 1)],
)
def test_polling_fallback_at_inotify_limit(sandbox, kind, limit, projects_at_start):
    # A user namespace has limits of its own, so the machine's stay as they are.
    script = f'echo {limit} >/proc/sys/user/max_inotify_{kind} && exec "$@"'
    command_prefix = ["unshare", "--map-root-user", "sh", "-c", script, "--"]
    if sandbox.run(*command_prefix, "true").returncode:
        pytest.skip("cannot make a user namespace")
    sessions = [ClaudeSession(sandbox, f"p{n}", process=False) for n in range(8)]
    for session in sessions[:projects_at_start]:
        session.write(make_prompt())
    sandbox.start_daemon([*command_prefix, sys.executable, "-m", "irrlicht_daemon"])
    sessions[0].expect(state="working")
    for session in sessions:
        session.write(make_tool_use())
    for session in sessions:
        session.expect(reason="tool")
    wait_until(lambda: "polling" in sandbox.get_errors().get("watcher", ""))
    ClaudeSession(sandbox, "p7", process=False).write(make_prompt()).expect(state="working")


@pytest.mark.parametrize("jump_s", [DAY_S, -DAY_S])
def test_clock_jump_keeps_state(sandbox, jump_s):
    move_clock = start_daemon_with_clock(sandbox)
    session = ClaudeSession(sandbox).write(make_prompt(), make_tool_use())
    session.expect(reason="tool", pid=session.process.pid)

    def write(make_record):
        at = time.time() + jump_s
        os.utime(session.write(make_record(at=at)).path, (at, at))

    move_clock(jump_s)
    wait_until(lambda: abs(sandbox.call("health.get")["sampled_at"] - jump_s - time.time()) < 60)
    assert session.expect(reason="tool")["metrics"]["elapsed_s"] >= 0
    write(make_answer)
    session.expect(state="finished", usage=make_expected_usage(2))
    write(make_prompt)
    session.expect(state="working")
    session.exit()
    session.expect(reason="exited")
    assert not sandbox.get_errors()


def test_responsive_under_cpu_saturation(daemon, session):
    for _ in range(2 * os.cpu_count()):
        daemon.spawn(["sh", "-c", "while :; do :; done"])
    sampled_at = daemon.call("health.get")["sampled_at"]
    session.write(make_answer()).expect(state="finished", usage=make_expected_usage(1))
    wait_until(lambda: daemon.call("health.get")["sampled_at"] > sampled_at)


def test_hung_git_does_not_block(daemon):
    daemon.install_program("git", "exec sleep 600")
    session = ClaudeSession(daemon, "stuck")
    (session.cwd / ".git").mkdir()
    os.mkfifo(session.cwd / ".git/HEAD")
    session.write(make_prompt()).expect(state="working", project="stuck", branch=None)

    other = ClaudeSession(daemon, "fine")
    (other.cwd / ".git").mkdir()
    (other.cwd / ".git/HEAD").write_text("ref: refs/heads/main\n")
    other.write(make_prompt()).expect(branch="main")
