"""Workloads for a simulated machine. A trace that exhausts memory returns the offender."""

import math
from functools import partial

from support.simulation import CORES, GB, MB, Machine

SIZES_GB = (8, 16, 32, 64)


def run_trace(trace, gigabytes, seed=0):
    """Run `trace` at 40% memory usage, next to an unrelated browser.

    Return `(machine, offender)`.
    """
    machine = Machine(gigabytes, used_pct=30, seed=seed)
    machine.spawn("firefox", machine.init, machine.total / 10)
    machine.run(20 + machine.random.randrange(30))
    return machine, trace(machine)


def spawn_tool(machine, command, size=MB):
    """Start `command` under a shell of the agent, as a tool call does."""
    return machine.spawn(command, machine.spawn("bash -c tool", machine.agent), size)


def simulate_leak(machine, lasts_s=None, bytes_per_s=None, step_s=1):
    rate = bytes_per_s or 0.6 * machine.total / lasts_s
    offender = spawn_tool(machine, "python3 train.py", lambda age: rate * (age - age % step_s))
    machine.run(7200)
    return offender


def simulate_leak_after_build(machine):
    simulate_build(machine, to_pct=70, ramp_s=30, holds_s=20)
    return simulate_leak(machine, lasts_s=90)


def simulate_server_swarm(machine):
    for _ in range(2):
        machine.spawn("java -jar indexer.jar", machine.agent, machine.total / 20)
    machine.run(60)
    for count in range(440):
        machine.spawn("node /mcp/search/index.js", machine.agent, 0.5 * machine.total / 400)
        machine.run(count % 5 == 0)
    return machine.agent


def simulate_unbounded_make(machine, jobs_per_s=2, job_share=0.01, ramp_s=20):
    make, peak = spawn_tool(machine, "make -j"), job_share * machine.total
    while not machine.exhausted_at:
        for _ in range(jobs_per_s):
            machine.spawn(
                "cc1plus", machine.spawn("g++", make), lambda age: peak * min(1, age / ramp_s)
            )
        machine.run(1)
    return make


def simulate_sawtooth(machine, period_s, floor_lasts_s=math.inf):
    """Simulate a garbage-collected heap, whose minimum rises if `floor_lasts_s` is finite."""
    amplitude, floor_rate = 0.25 * machine.total, 0.35 * machine.total / floor_lasts_s
    heap = spawn_tool(
        machine,
        "java -jar shop.jar",
        lambda age: floor_rate * age + amplitude * (age / period_s % 1),
    )
    machine.run(min(floor_lasts_s + 2 * period_s, 600 if floor_rate == 0 else 7200))
    return heap


def simulate_build(machine, to_pct, ramp_s, holds_s=150, shape=lambda done: done):
    """Grow memory usage to `to_pct` over `ramp_s`, and free it after `holds_s`."""
    peak = (to_pct - 40) / 100 * machine.total - 50 * MB
    linker = spawn_tool(machine, "ld", lambda age: peak * shape(min(1, age / ramp_s)))
    machine.run(ramp_s + holds_s)
    machine.kill(linker)
    machine.run(20)


def simulate_parallel_build(machine, jobs, job_pct):
    """Run `jobs` short-lived compilers at a time for five minutes, on all cores."""
    make = spawn_tool(machine, f"make -j{jobs}")
    running = []
    machine.load = CORES + 2
    for _ in range(300):
        running = [job for job in running if job.key in machine.processes]
        while len(running) < jobs:
            lifetime_s = machine.random.randint(8, 40)
            rate = machine.random.uniform(0.5, 1) * job_pct / 100 * machine.total / lifetime_s
            running.append(
                machine.spawn(
                    "rustc", make, lambda age, rate=rate: rate * age, lifetime_s=lifetime_s
                )
            )
        machine.run(1)


def simulate_resume(machine):
    """Resume from suspend: memory jumps by a third, and the load decays from 80."""
    server = spawn_tool(machine, "vite", 100 * MB)
    machine.run(120)
    machine.sleep(8 * 3600)
    server.size = machine.total / 3
    for second in range(300):
        machine.load = 1 + 80 * math.exp(-max(0, second - 30) / 60)
        machine.run(1)


def simulate_steady_usage(machine, pct):
    """Keep usage at `pct` while browser tabs open and close. Below 80%, swap is nearly full."""
    machine.base_pct, machine.swap_pct = pct - 11, 90 if pct < 80 else 20
    for _ in range(20):
        machine.spawn(
            "firefox -contentproc", machine.init, lambda age: 10 * MB * min(age, 8), lifetime_s=40
        )
        machine.run(45)


EXHAUSTION_TRACES = {
    "Slow leak, an hour": partial(simulate_leak, lasts_s=3600),
    "Leak, 10 minutes": partial(simulate_leak, lasts_s=600),
    "Fast leak, 2 minutes": partial(simulate_leak, lasts_s=120),
    "Fast leak, 4 GB in 30 s": partial(simulate_leak, bytes_per_s=4 * GB / 30),
    "Leak in steps 15 s apart": partial(simulate_leak, lasts_s=300, step_s=15),
    "Leak after a build": simulate_leak_after_build,
    "Swarm of 400 servers": simulate_server_swarm,
    "`make -j`, small jobs": simulate_unbounded_make,
    "`make -j`, large jobs": partial(
        simulate_unbounded_make, jobs_per_s=1, job_share=0.04, ramp_s=12
    ),
    "Sawtooth on a rising floor": partial(simulate_sawtooth, period_s=20, floor_lasts_s=400),
}
HARMLESS_TRACES = {
    "Sawtooth, 10 s": partial(simulate_sawtooth, period_s=10),
    "Sawtooth, 60 s": partial(simulate_sawtooth, period_s=60),
    "Build, to 60% in 3 s": partial(simulate_build, to_pct=60, ramp_s=3),
    "Build, to 70% in 20 s": partial(simulate_build, to_pct=70, ramp_s=20),
    "Build, to 78% in 90 s": partial(simulate_build, to_pct=78, ramp_s=90),
    "Build, easing to 78% in 40 s": partial(
        simulate_build, to_pct=78, ramp_s=40, shape=lambda done: 1 - (1 - done) ** 2
    ),
    "Build, to 75% in 4 stages": partial(
        simulate_build, to_pct=75, ramp_s=120, shape=lambda done: math.ceil(4 * done) / 4
    ),
    "Build, 16 jobs at a time": partial(simulate_parallel_build, jobs=16, job_pct=4),
    "Build, 4 large jobs at a time": partial(simulate_parallel_build, jobs=4, job_pct=11),
    "Wake from sleep": simulate_resume,
    "Steady at 77%": partial(simulate_steady_usage, pct=77),
}
