"""Large inputs: a 200 MB transcript, 20,000 old transcripts, and 10,000 short sessions."""

import json
import os
import statistics
import time
from functools import partial

import psutil

from benchmarks.daemon_load import measure_turn_latencies_ms
from benchmarks.measurements import (
    Measurement,
    check_limit,
    check_scaling,
    measure_event_latency_ms,
    read_cpu_s,
    read_rss_mib,
)
from support.claude import ClaudeSession, make_answer, make_prompt, make_tool_result, make_tool_use
from support.hooks import make_payload
from support.sandbox import temporary_sandbox, wait_until

RUNS = 3
SOAK_SESSIONS = 10_000
SOAK_BATCH_SIZE = 25
SOAK_ROUNDS = 47
"""Tool calls of 2 records. A prompt, an answer, 3 hooks and the exit make it 100 events."""


def measure_transcript():
    with temporary_sandbox() as sandbox:
        sandbox.start_daemon()
        probe_session = ClaudeSession(sandbox, "probe").write(make_prompt(), make_answer())
        probe_session.expect(state="finished")
        small, large = (
            [_measure_new_transcript(sandbox, probe_session, megabytes) for _ in range(RUNS)]
            for megabytes in (20, 200)
        )
    state_ms, delay_ms, totals_s, json_parse_s, cpu_time_s = map(
        statistics.median, zip(*large, strict=True)
    )
    yield check_limit("A 200 MB transcript: its state", state_ms / 1000, 0.3, " s", 2)
    measured = f"{totals_s:.2f} s, {totals_s / json_parse_s:.2f} times a `json.loads` pass"
    yield Measurement("The same: its totals", measured, "2 times", totals_s <= 2 * json_parse_s)
    yield check_limit("The same: another session's slowest update", delay_ms, 100, " ms")
    baseline_s = statistics.median(run[-1] for run in small)
    yield check_scaling("CPU time, a transcript of 20 and of 200 MB", baseline_s, cpu_time_s, " s")


def _measure_new_transcript(sandbox, probe_session, megabytes):
    session, staging_path = ClaudeSession(sandbox, f"big{time.monotonic()}"), sandbox.root / "draft"
    round_count = 0
    with staging_path.open("wb") as file:
        file.write(session.encode(make_prompt()))
        while file.tell() < megabytes * 10**6:
            file.write(session.encode(make_tool_use(), make_tool_result("a line\n" * 420)))
            round_count += 1
    started_at = time.perf_counter()
    with staging_path.open("rb") as lines:
        for line in lines:
            json.loads(line)
    json_parse_s = time.perf_counter() - started_at

    session.path.parent.mkdir(parents=True)
    before_s, started_at = read_cpu_s(sandbox.daemon_process.pid), time.perf_counter()
    move_into_place = partial(staging_path.rename, session.path)
    state_ms = measure_event_latency_ms(sandbox, move_into_place, session.id, state="working")
    delay_ms = max(measure_turn_latencies_ms(probe_session, 1))

    def get_output_tokens():
        usage = sandbox.call("sessions.get", session_id=session.id)["metrics"]["usage"]
        return usage and usage["output"]

    wait_until(lambda: get_output_tokens() == 100 * round_count)
    totals_s, cpu_time_s = (
        time.perf_counter() - started_at,
        read_cpu_s(sandbox.daemon_process.pid) - before_s,
    )
    session.path.unlink()
    return state_ms, delay_ms, totals_s, json_parse_s, cpu_time_s


def measure_start():
    baseline, tenfold = _measure_startup_s(2000), _measure_startup_s(20_000)
    yield check_limit("Start with 20,000 old transcripts: first answer", tenfold[0], 1, " s", 2)
    yield Measurement("The same: a live session has its state", f"{tenfold[1]:.2f} s")
    yield check_scaling("that time, with 2,000 and 20,000", baseline[1], tenfold[1], " s")


def _measure_startup_s(transcripts):
    yesterday, runs = time.time() - 86_400, []
    with temporary_sandbox() as sandbox:
        for number in range(transcripts):
            old = ClaudeSession(sandbox, f"old{number % 100}", process=False)
            os.utime(
                old.write(make_prompt(at=yesterday), make_answer(at=yesterday)).path,
                (yesterday, yesterday),
            )
        for number in range(RUNS):
            session = ClaudeSession(sandbox, f"live{number}").write(make_prompt())
            started_at = time.perf_counter()
            sandbox.start_daemon()
            answer_s = time.perf_counter() - started_at
            session.expect(state="working")
            runs.append((answer_s, time.perf_counter() - started_at))
            sandbox.end(sandbox.daemon_process)
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def measure_soak():
    with temporary_sandbox() as sandbox:
        sandbox.configure("[general]\nfinished_ttl_minutes = 0.05")
        sandbox.start_daemon()
        checkpoints = []
        for _ in range(2):  # the first half fills the buffers of recent history
            for _ in range(SOAK_SESSIONS // 2 // SOAK_BATCH_SIZE):
                _run_session_batch(sandbox)
            wait_until(lambda: not sandbox.get_sessions())
            checkpoints.append(_read_resource_usage(sandbox))
        counted_tokens = sandbox.call("usage.report")["total"]["usage"]["output"]
    written_tokens = 100 * (SOAK_ROUNDS + 1) * SOAK_SESSIONS
    yield Measurement(
        "A million events in 10,000 short sessions: output tokens",
        f"{counted_tokens:,}",
        f"{written_tokens:,}",
        counted_tokens == written_tokens,
    )
    tolerances = {"RSS in MiB": 2, "descriptors": 4, "tasks": 2}
    for name, midpoint_value in checkpoints[0].items():
        final_value, workload = checkpoints[1][name], f"The same: {name} after 5,000 and 10,000"
        is_flat = final_value <= midpoint_value + tolerances.get(name, final_value)
        yield Measurement(
            workload,
            f"{midpoint_value:.0f} → {final_value:.0f}",
            "flat" if name in tolerances else "",
            is_flat,
        )


def _run_session_batch(sandbox):
    sessions = [ClaudeSession(sandbox, f"project{n}") for n in range(SOAK_BATCH_SIZE)]
    with sandbox.create_client() as client:

        def deliver_hook(session, event):
            fields = json.loads(make_payload(event, session.id, cwd=str(session.cwd)))
            env = {"CLAUDE_PID": str(session.process.pid)}
            record = {"agent": "claude-code", "at": time.time(), "payload": fields, "env": env}
            client.raw_call("hooks.deliver", record)

        for session in sessions:
            deliver_hook(session, "SessionStart")
            deliver_hook(session.write(make_prompt()), "UserPromptSubmit")
        for _ in range(SOAK_ROUNDS):
            for session in sessions:
                session.write(make_tool_use(), make_tool_result())
        for session in sessions:
            deliver_hook(session.write(make_answer()), "Stop")
    sessions[-1].expect(state="finished")
    for session in sessions:
        sandbox.end(session.process)


def _read_resource_usage(sandbox):
    stored_bytes = sum(
        path.stat().st_size for path in sandbox.paths.state.rglob("*") if path.is_file()
    )
    return {
        "RSS in MiB": read_rss_mib(sandbox.daemon_process.pid),
        "descriptors": psutil.Process(sandbox.daemon_process.pid).num_fds(),
        "tasks": sandbox.call("daemon.status")["tasks"],
        "MB on disk": stored_bytes / 10**6,
    }
