"""Simulates weeks of usage against the real guardian.

The seed selects a machine's typical memory usage, build load and browser size. Leaks and periods of
pressure are injected on top. Used memory is the typical usage plus these, so the running
applications have no effect unless a pattern is injected.
"""

import math
import random
from dataclasses import dataclass

from irrlicht_daemon.core.samples import MachineSampled, ProcessesSampled, ProcessSample
from irrlicht_ipc.models.machine import Pressure
from support.simulation import GB, MB, Machine

STEP_S = 25
HOUR_S = 3600
HOURS_PER_DAY = 9
CORES = 8
PERMANENT_APPS_MB = {"ghostty": 300, "Slack": 600, "Zed": 500}
OCCASIONAL_APPS_MB = {"Docker": 1500, "Xcode": 1200, "Simulator": 900, "Figma": 700, "Zoom": 400}
PATTERN_APPS = {"Docker", "Simulator", "Xcode"}
SLOW_LEAK_APP = "Zed"
SLOW_LEAK_DAILY_FACTOR = 1.07
LEAK_BYTES = 3 * GB
"""A leak ends after gaining this much, or after three working days."""


@dataclass
class Leak:
    name: str
    bytes_per_hour: float
    gained_bytes: float = 0
    hours: float = 0
    notified_at_bytes: float | None = None
    """Its gain at the first notification that named it."""


class Month:
    """Runs the simulation for `days` on construction, and records leaks and false positives."""

    def __init__(self, seed, *, learning=True, pattern=True, days=30, first_leak_day=7):
        self.random = rng = random.Random(seed)
        self.machine = Machine(
            32, general={"check_interval_seconds": STEP_S}, learning={"enabled": learning}
        )
        self.typical_pct, self.build_load = rng.uniform(66, 83), rng.uniform(8, 22)
        self.sizes_mb = {"Arc": rng.uniform(1200, 2600), **PERMANENT_APPS_MB, **OCCASIONAL_APPS_MB}
        self.processes = {
            name: self.machine.spawn(name, self.machine.init) for name in self.sizes_mb
        }
        self.machine.run(1)
        self.leaks = []
        self.false_positives = []
        self.slow_leak = Leak(SLOW_LEAK_APP, 0)
        self._pattern = pattern
        self._leak = None
        self._running = set()
        self._has_pressure = False
        self._drift_pct = 0
        for day in range(days):
            if day >= first_leak_day and (day - first_leak_day) % 6 == 0:
                name = rng.choice(["ghostty", "Slack", "Arc"])
                self._leak = Leak(name, math.exp(rng.uniform(5, 7.5)) * MB)
                self.leaks.append(self._leak)
            leak_fraction = SLOW_LEAK_DAILY_FACTOR ** max(0, day - 3) - 1
            self.slow_leak.gained_bytes = leak_fraction * PERMANENT_APPS_MB[SLOW_LEAK_APP] * MB
            for _ in range(HOURS_PER_DAY):
                self._simulate_hour()
            self.machine.now += (24 - HOURS_PER_DAY) * HOUR_S

    @property
    def learned(self):
        return self.machine.guardian.learner.summarize()

    def _simulate_hour(self):
        rng = self.random
        self._running ^= {name for name in OCCASIONAL_APPS_MB if rng.random() < 0.4}
        chance = 0.4 if self._has_pressure else 0.03
        if self._pattern and self._running >= PATTERN_APPS:
            chance = 0.8
        self._has_pressure = rng.random() < chance
        self._drift_pct = 0.7 * self._drift_pct + rng.gauss(0, 1.2)
        sizes = {
            name: size_mb * MB * rng.lognormvariate(0, 0.1)
            if name in self._running or name not in OCCASIONAL_APPS_MB
            else 0
            for name, size_mb in self.sizes_mb.items()
        }
        build_from_s = rng.uniform(600, 2400) if rng.random() < 0.4 else math.inf
        build_load = self.build_load * rng.lognormvariate(0, 0.15)
        for second in range(0, HOUR_S, STEP_S):
            load = build_load if 0 <= second - build_from_s < 300 else 2
            self._simulate_step(
                sizes, load, under_pressure=self._has_pressure and 1200 <= second < 1800
            )

    def _simulate_step(self, sizes, load, under_pressure):
        machine, leak = self.machine, self._leak
        machine.now += STEP_S
        gains = {SLOW_LEAK_APP: self.slow_leak.gained_bytes}
        if leak:
            leak.hours += STEP_S / HOUR_S
            leak.gained_bytes = gains[leak.name] = leak.hours * leak.bytes_per_hour
            if leak.gained_bytes >= LEAK_BYTES or leak.hours >= 3 * HOURS_PER_DAY:
                self._leak = None
        samples = [
            ProcessSample(self.processes[name].key, int(size + gains.get(name, 0)), 0)
            for name, size in sizes.items()
        ]
        used_pct = self.typical_pct + self._drift_pct + 100 * sum(gains.values()) / machine.total
        free_bytes = int(machine.total * max(0.02, 1 - (92 if under_pressure else used_pct) / 100))
        pressure = Pressure(level="elevated" if under_pressure else "healthy", stalled_pct=None)
        machine.published_events.clear()
        machine.apply(ProcessesSampled(machine.now, samples))
        machine.apply(
            MachineSampled(
                machine.now, machine.total, free_bytes, 0, 0, (load,) * 3, CORES, pressure
            )
        )
        for at, notification in machine.list_notifications():
            named = [
                candidate
                for candidate in (leak, self.slow_leak)
                if candidate and notification.body.startswith(candidate.name)
            ]
            for offender in named:
                offender.notified_at_bytes = offender.notified_at_bytes or offender.gained_bytes
            if not (named or under_pressure or (leak and notification.title.startswith("Memory"))):
                self.false_positives.append(at)
