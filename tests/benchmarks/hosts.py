"""Twenty hosts behind a real sshd."""

import time
from contextlib import ExitStack

from benchmarks.daemon_load import measure_turn_latencies_ms
from benchmarks.measurements import (
    SETTLE_S,
    check_limit,
    get_p95,
    measure_cpu_pct,
    measure_event_latency_ms,
)
from support.claude import ClaudeSession, make_answer, make_prompt
from support.sandbox import temporary_sandbox, wait_until
from support.ssh import start_ssh_host

HOST_COUNT, SESSIONS_PER_HOST = 20, 12


def measure_hosts():
    with ExitStack() as stack:
        local_sandbox = stack.enter_context(temporary_sandbox())
        config, ssh_config = "", ""
        for number in range(HOST_COUNT):
            sshd = stack.enter_context(start_ssh_host(local_sandbox))
            sessions = [
                ClaudeSession(sshd.remote, f"p{n}").write(make_prompt(), make_answer())
                for n in range(SESSIONS_PER_HOST)
            ]
            sshd.remote.start_daemon()
            name = f"box{number}"
            config += f'[hosts.{name}]\nssh = "{name}"\n'
            ssh_config += f"Host {name}\n{(sshd.key_directory / 'ssh_config').read_text()}\n"
        (sshd.key_directory / "ssh_config").write_text(ssh_config)
        local_sandbox.configure(config)
        local_sandbox.start_daemon()
        wait_until(
            lambda: len(local_sandbox.get_sessions()) == HOST_COUNT * SESSIONS_PER_HOST, 60, 1
        )
        time.sleep(SETTLE_S)
        workload = f"Idle CPU, {HOST_COUNT} hosts of {SESSIONS_PER_HOST} sessions, with their ssh"
        yield check_limit(workload, measure_cpu_pct(local_sandbox.daemon_process.pid), 2, "%", 2)

        def measure_remote_latency_ms(_, write, session_id, **fields):
            return measure_event_latency_ms(local_sandbox, write, f"{session_id}@{name}", **fields)

        latencies_ms = measure_turn_latencies_ms(sessions[0], 25, measure_remote_latency_ms)
        yield check_limit(
            "Append on a host to subscriber here, p95", get_p95(latencies_ms), 100, " ms"
        )
