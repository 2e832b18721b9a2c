"""The daemon's CPU usage, memory and latency among many sessions and processes."""

import itertools
import os
import random
import statistics
import sys
import threading
import time
from contextlib import closing, contextmanager
from functools import partial

from benchmarks.measurements import (
    SETTLE_S,
    WINDOW_S,
    Measurement,
    check_limit,
    check_scaling,
    count_wake_ups,
    get_p95,
    measure_cpu_pct,
    measure_event_latency_ms,
    read_rss_mib,
)
from support.claude import ClaudeSession, make_answer, make_prompt, make_tool_result, make_tool_use
from support.sandbox import temporary_sandbox, wait_until
from support.terminal import Tmux


@contextmanager
def start_populated_daemon(sessions, processes=500):
    """Run a daemon with default settings, finished sessions and sleeping processes."""
    with temporary_sandbox() as sandbox:
        for _ in range(processes):
            sandbox.spawn(["sleep", "900"])
        started_sessions = [
            ClaudeSession(sandbox, f"project{n}").write(make_prompt(), make_answer())
            for n in range(sessions)
        ]
        sandbox.start_daemon()
        wait_until(lambda: sum(bool(s["pid"]) for s in sandbox.get_sessions().values()) == sessions)
        time.sleep(SETTLE_S)
        yield sandbox, started_sessions


@contextmanager
def write_continuously(sessions, *, synchronized=False):
    """Append 2 tool records per second to each session, while a subscriber reads the events."""
    stop_event, batch_size = threading.Event(), len(sessions) if synchronized else 1
    step_s = 0.5 * batch_size / len(sessions)
    record_factories = itertools.cycle(
        [make_tool_use, partial(make_tool_result, "a line of output\n" * 60)]
    )
    turns = ((session, make_record) for make_record in record_factories for session in sessions)

    def write():
        started_at = time.monotonic()
        for step, (session, make_record) in enumerate(turns):
            if stop_event.wait(started_at + step // batch_size * step_s - time.monotonic()):
                return
            session.write(make_record())

    sandbox = sessions[0].sandbox
    subscriber = sandbox.spawn([sys.executable, "-c", _SUBSCRIBER])
    for session in sessions:
        session.write(make_prompt())
    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        stop_event.set()
        writer.join()
        sandbox.end(subscriber)


_SUBSCRIBER = """
from irrlicht_ipc.client import Client
(client := Client()).subscribe()
for _ in client.raw_notifications():
    pass
"""


def measure_turn_latencies_ms(session, count, measure_latency_ms=measure_event_latency_ms):
    """Yield the append-to-subscriber latency at the start and the end of `count` turns."""
    rng = random.Random(1)
    for _ in range(count):
        for state, make_record in (("working", make_prompt), ("finished", make_answer)):
            time.sleep(rng.uniform(0.02, 0.2))
            write = partial(session.write, make_record())
            yield measure_latency_ms(session.sandbox, write, session.id, state=state)


def measure_exit_latencies_ms(sessions):
    for session in sessions:
        time.sleep(0.1)
        yield measure_event_latency_ms(
            session.sandbox, session.process.kill, session.id, reason="exited"
        )


def start_session_in_tmux(sandbox, tmux, number):
    """Return a session whose agent process runs in a tmux pane."""
    session = ClaudeSession(sandbox, f"project{number}", process=False)
    tmux.open(["bash", "-c", "exec -a claude cat"], session.cwd, {})
    return session


def measure_idle():
    with temporary_sandbox() as sandbox, closing(Tmux(sandbox)) as tmux:
        for _ in range(500):
            sandbox.spawn(["sleep", "900"])
        sessions = [start_session_in_tmux(sandbox, tmux, number) for number in range(12)]
        (sandbox.home / ".claude/projects").mkdir(parents=True)
        sandbox.start_daemon()
        wait_until(lambda: len(sandbox.get_sessions()) == len(sessions))
        for session in sessions:
            session.write(make_prompt(), make_answer()).expect(need="unseen", pid_proven=True)
        time.sleep(SETTLE_S)
        wake_ups = count_wake_ups(sandbox.daemon_process.pid)
        baseline = measure_cpu_pct(sandbox.daemon_process.pid)
        yield check_limit("Idle CPU, 12 sessions in tmux and 500 processes", baseline, 0.5, "%", 2)
        wake_ups = (count_wake_ups(sandbox.daemon_process.pid) - wake_ups).total() / WINDOW_S
        yield Measurement("Wake-ups, the same", f"{wake_ups:.1f} a second")
        yield check_limit(
            "Daemon RSS, the same", read_rss_mib(sandbox.daemon_process.pid), 55, " MiB", 1
        )
        yield from measure_commands(sandbox)

        sandbox.kill_daemon()
        glances = sandbox.spawn(["glances", "--quiet", "--disable-check-update"])
        time.sleep(SETTLE_S)
        glances_pct = measure_cpu_pct(glances.pid)
        cost = f"{glances_pct:.2f}%, {read_rss_mib(glances.pid):.0f} MiB"
        yield Measurement(
            "glances, with no display, among those",
            cost,
            "6 times ours",
            glances_pct >= 6 * baseline,
        )
    with start_populated_daemon(12, 5000) as (sandbox, _):
        yield check_scaling(
            "idle CPU, 5,000 processes", baseline, measure_cpu_pct(sandbox.daemon_process.pid), "%"
        )


def measure_busy():
    with start_populated_daemon(13) as (sandbox, (probe_session, *other_sessions)):
        with write_continuously(other_sessions):
            time.sleep(SETTLE_S)
            baseline = measure_cpu_pct(sandbox.daemon_process.pid)
            yield check_limit(
                "CPU, 12 sessions writing 2 rows a second, in turn", baseline, 2, "%", 2
            )
            yield check_limit(
                "Daemon RSS, the same", read_rss_mib(sandbox.daemon_process.pid), 55, " MiB", 1
            )
            latencies_ms = measure_turn_latencies_ms(probe_session, 100)
            yield check_limit(
                "Append to subscriber, p95, the same", get_p95(latencies_ms), 25, " ms"
            )
        with write_continuously(other_sessions, synchronized=True):
            time.sleep(SETTLE_S)
            synchronized = measure_cpu_pct(sandbox.daemon_process.pid)
            yield check_limit("CPU, those 12 writing at the same moments", synchronized, 2, "%", 2)
        yield Measurement(
            "Process exit to subscriber, p50",
            f"{statistics.median(measure_exit_latencies_ms(other_sessions)):.1f} ms",
        )
    with start_populated_daemon(120) as (sandbox, sessions), write_continuously(sessions):
        time.sleep(SETTLE_S)
        yield check_scaling(
            "CPU, 120 sessions writing", baseline, measure_cpu_pct(sandbox.daemon_process.pid), "%"
        )


def measure_crowd():
    with start_populated_daemon(200) as (sandbox, _):
        yield check_limit(
            "Idle CPU, 200 sessions", measure_cpu_pct(sandbox.daemon_process.pid), 1, "%", 2
        )


def measure_saturated():
    with (
        start_populated_daemon(13) as (sandbox, (probe_session, *other_sessions)),
        write_continuously(other_sessions),
    ):
        for _ in range(4 * os.cpu_count()):
            sandbox.spawn([sys.executable, "-c", "while True: pass"])
        started_at, latencies_ms = time.monotonic(), []
        while time.monotonic() - started_at < WINDOW_S / 2:
            latencies_ms += measure_turn_latencies_ms(probe_session, 5)
        workload = "Append to subscriber, p95, with four spinning processes a core"
        yield Measurement(workload, f"{get_p95(latencies_ms):.0f} ms")


def measure_commands(sandbox):
    def measure_run_ms(*argv):
        started_at = time.perf_counter()
        sandbox.run(*argv)
        return 1000 * (time.perf_counter() - started_at)

    commands = [(sys.executable, "-c", code) for code in ("pass", "import json, socket")]
    commands += [("irrlicht", name) for name in ("status", "ls")]
    rounds = [[measure_run_ms(*command) for command in commands] for _ in range(30)]
    empty_ms, imports_ms, *command_times_ms = map(statistics.median, zip(*rounds, strict=True))
    yield Measurement(
        "Python's start: with nothing, with json and socket", f"{empty_ms:.0f}, {imports_ms:.0f} ms"
    )
    for name, command_ms, max_ratio in zip(
        ("status", "ls"), command_times_ms, (1.5, 4), strict=True
    ):
        measured = f"{command_ms:.0f} ms, {command_ms / imports_ms:.1f} times the latter"
        yield Measurement(
            f"`irrlicht {name}`",
            measured,
            f"{max_ratio} times",
            command_ms <= max_ratio * imports_ms,
        )


_COMPILER = """
import time
blocks = []
for _ in range(30):
    blocks.append(b"x" * 10 * 2**20)
    time.sleep(0.1)
"""


def measure_build():
    """Measure CPU usage beside 4 parallel jobs that each allocate 300 MB in 3 s and exit."""
    with start_populated_daemon(12) as (sandbox, (session, *_)):
        script = sandbox.root / "cc1.py"
        script.write_text(_COMPILER)
        for job in range(4):
            session.run_shell_command(
                f"(sleep {0.4 * job}; while :; do {sys.executable} {script}; done) &"
            )
        time.sleep(SETTLE_S)
        workload = "CPU while a build makes memory rise and fall"
        yield check_limit(workload, measure_cpu_pct(sandbox.daemon_process.pid), 2, "%", 2)
