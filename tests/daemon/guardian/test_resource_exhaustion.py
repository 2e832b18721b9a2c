"""Forecasts for swap, in-memory files, cgroups, tasks and disks, and their notifications."""

import pytest

from irrlicht_daemon.config.schema import Safety
from irrlicht_daemon.guardian.rules.automatic_policy import is_crisis
from irrlicht_daemon.guardian.rules.inputs import Paused, Snoozed
from support import traces
from support.simulation import GB, MB, Machine


def spawn_leak(machine, bytes_per_s, **attributes):
    return machine.spawn("pytest", machine.agent, lambda age: bytes_per_s * age, **attributes)


def list_estimates(machine, kind="runaway"):
    """Return `(time, seconds_left)` for each estimate in an alert of `kind`."""
    updates = (
        (at, event.alert)
        for at, name, event in machine.published_events
        if name in ("alert_raised", "alert_updated")
    )
    return [
        (at, alert.seconds_left)
        for at, alert in updates
        if alert.kind == kind and alert.seconds_left is not None
    ]


def list_notified_levels(machine):
    return [
        (notification.key, notification.level) for _, notification in machine.list_notifications()
    ]


@pytest.mark.parametrize("swap_gb", [0, 2, 16])
@pytest.mark.parametrize("mb_per_s", [15, 100])
def test_estimate_within_factor_of_two(swap_gb, mb_per_s):
    machine = Machine(8).run(20)
    machine.swap_bytes = swap_gb * GB
    spawn_leak(machine, mb_per_s * MB)
    ratios = [
        remaining_s / (machine.exhausted_at - at)
        for at, remaining_s in list_estimates(machine.run(3000))
    ]
    assert 0.5 < min(ratios) <= max(ratios) < 2
    assert list_notified_levels(machine) == [("memory", "warning"), ("memory", "critical")]


def test_in_memory_file_names_writer():
    machine = Machine(8).run(20)
    machine.spawn("java", machine.launch_agent(), GB)
    writer = machine.spawn("tee", machine.agent, writes_bytes_per_s=40 * MB, file="/dev/shm/cache")
    at, first = next(
        (at, alert) for at, alert in machine.run(300).list_raised() if alert.level != "watching"
    )
    assert (first.kind, first.pid, first.file) == ("runaway", writer.pid, "/dev/shm/cache")
    assert machine.exhausted_at - at >= 15
    assert list_notified_levels(machine) == [("memory", "warning"), ("memory", "critical")]


def test_tmpfs_limit_forecast():
    machine = Machine(64).run(20)
    machine.shared_size = 2 * GB
    machine.spawn("tee", machine.agent, writes_bytes_per_s=20 * MB, file="/dev/shm/cache")
    (alert,) = machine.run(85).list_alerts()
    assert alert.level == "critical"
    assert alert.message.endswith("about 17 s until its size of 2 GB")


@pytest.mark.parametrize(
    ("attribute", "step", "expected_text"),
    [
        ("shared_bytes", 80 * MB, "Files in /dev/shm grow"),
        ("base_pct", 0.5, "Memory that no process holds grows"),
    ],
)
def test_unowned_growth_has_no_offender(attribute, step, expected_text):
    machine = Machine()
    machine.spawn("java", machine.agent, 2 * GB)
    machine.run(20)
    while not machine.exhausted_at:
        setattr(machine, attribute, getattr(machine, attribute) + step)
        machine.run(1)
    (at, notification), _ = machine.list_notifications()
    assert machine.exhausted_at - at >= 15
    assert notification.body.startswith(expected_text)
    assert {(alert.pid, alert.suggestion) for _, alert in machine.list_raised()} == {(None, None)}


def test_cgroup_limit_forecast():
    machine = Machine(64).run(20)
    machine.memory_limits["/user/box"] = 300 * MB
    machine.spawn("vite", machine.launch_agent(), lambda age: 10 * MB * age)
    offender = spawn_leak(machine, 5 * MB, cgroup="/user/box/inner")
    (at, notification), _ = machine.run(100).list_notifications()
    assert machine.exhausted_at - at >= 15
    assert notification.body.endswith("until its limit of 300 MB")
    assert {alert.pid for _, alert in machine.list_raised()} == {offender.pid}
    assert all(
        0.5 < remaining_s / (machine.exhausted_at - at) < 2
        for at, remaining_s in list_estimates(machine)
    )


def test_leak_below_earlier_peak():
    machine = Machine(noise=0).run(20)
    heap = machine.spawn("java", machine.agent, 0.59 * machine.total)
    machine.run(1).run(1)
    heap.size = 0
    start_age = machine.run(30).now - heap.started_at
    heap.size = lambda age: (age - start_age) * machine.total / 200
    at, alert = machine.run(200).list_raised("runaway")[0]
    assert (alert.pid, alert.level) == (heap.pid, "critical")
    assert machine.exhausted_at - at >= 15


def test_fork_storm_forecast():
    machine = Machine().run(70)
    machine.task_limit = 600
    machine.spawn("firefox", machine.init, threads=200)
    machine.run(70)
    parent = traces.spawn_tool(machine, "python3 spawn.py")
    while len(machine.processes) + 199 < machine.task_limit:
        for _ in range(5):
            machine.spawn("sleep 9999", parent)
        machine.run(1)
    (at, _), _ = machine.list_notifications()
    assert machine.now - at >= 15
    (alert,) = machine.run(200).list_alerts()
    assert (alert.kind, alert.level, alert.pid) == ("tasks", "critical", parent.pid)
    assert (alert.pause.kind, alert.suggestion.kind) == ("pause_process", "stop_process")
    assert list_notified_levels(machine) == [("memory", "warning"), ("memory", "critical")]


def test_thread_leak_names_process():
    machine = Machine().run(70)
    machine.task_limit = 4000
    offender = machine.spawn("java", machine.agent, threads=lambda age: 40 * age)
    assert [(alert.kind, alert.pid) for alert in machine.run(30).list_alerts()] == [
        ("tasks", offender.pid)
    ]


def test_small_process_burst_ignored():
    machine = Machine().run(70)
    for _ in range(10):
        for _ in range(30):
            machine.spawn("cc1", machine.agent, lifetime_s=20)
        machine.run(1)
    assert machine.run(60).list_raised() == []


def test_disk_forecast_after_file_deletion():
    machine = Machine().run(10)
    machine.spawn("tee", machine.agent, writes_bytes_per_s=500 * MB, file="/home/debug.log")
    assert [alert.file for alert in machine.run(200).list_alerts()] == ["/home/debug.log"]
    machine.disk_free = 200 * GB
    (alert,) = machine.run(40).list_alerts()
    assert alert.seconds_left == pytest.approx(machine.disk_free / (500 * MB), rel=0.1)


@pytest.mark.parametrize(("share", "level"), [(0.3, "watching"), (0.45, "warning")])
@pytest.mark.parametrize("phase", range(4))
def test_large_allocation_reported_immediately(share, level, phase):
    machine = Machine().run(20 + phase)
    offender = traces.spawn_tool(machine, "python3 load.py", share * machine.total)
    (alert,) = machine.run(6).list_alerts()
    assert (alert.level, alert.pid, alert.pause) == (level, offender.pid, None)
    assert (alert.session_id, alert.suggestion.pid) == (f"proc-{machine.agent.pid}", offender.pid)
    assert (
        len(machine.run(300).list_alerts())
        == len(machine.list_notifications())
        == (level == "warning")
    )
    machine.kill(offender)
    assert machine.run(3).list_alerts() == []


def test_pause_resolves_runaway_alert():
    machine = Machine(noise=0).run(20)
    offender = spawn_leak(machine, 80 * MB)
    growing, offender.size = offender.size, offender.get_memory_bytes(machine.run(90).now)
    machine.apply(Paused(frozenset({offender.key})))
    assert machine.run(3).list_alerts("runaway") == []
    assert machine.guardian.alerts.list_alerts().recent[0].outcome == "pytest was paused"
    machine.apply(Paused(frozenset()))
    offender.size = growing
    assert [alert.pid for alert in machine.run(10).list_alerts("runaway")] == [offender.pid]


def test_stalled_runaway_stays_critical():
    machine = Machine().run(20)
    machine.spawn("pytest", machine.agent, lambda age: min(age, 110) * machine.total / 200)
    (alert,) = machine.run(300).list_alerts("runaway")
    assert (alert.level, alert.seconds_left) == ("critical", None)


def test_notification_updated_in_place():
    machine = Machine().run(20)
    spawn_leak(machine, 25 * MB)
    machine.load = 60
    posted = [
        notification
        for _, notification in machine.run(500).list_posted()
        if notification.key == "memory"
    ]
    assert len(machine.list_alerts()) > 2
    assert [notification.level for notification in posted if not notification.is_update] == [
        "warning",
        "critical",
    ]
    assert 5 < len(posted) < 20
    assert [request.kind for request in posted[-1].actions] == ["pause_process", "stop_process"]


def test_runaway_notifies_during_memory_warning():
    machine = Machine(used_pct=82).run(200)
    spawn_leak(machine, 15 * MB)
    assert [notification.title for _, notification in machine.run(70).list_notifications()] == [
        "Memory is high",
        "Memory is running out",
    ]


def test_second_runaway_bypasses_cooldown():
    machine = Machine().run(20)
    for agent in (machine.agent, machine.launch_agent()):
        offender = machine.spawn("pytest", agent, lambda age: 50 * MB * age)
        machine.run(140).kill(offender)
        machine.run(20)
    assert list_notified_levels(machine) == [("memory", "warning")] * 2


def test_snooze_mutes_group_until_critical():
    machine = Machine().run(20)
    spawn_leak(machine, 10 * MB)
    while not machine.run(1).list_notifications():
        pass
    machine.apply(Snoozed(machine.list_alerts()[0].alert_id, machine.now + 1800))
    before = len(machine.list_posted())
    assert len(machine.run(130).list_posted()) == before
    assert list_notified_levels(machine.run(60)) == [("memory", "warning"), ("memory", "critical")]


def test_macos_high_usage_is_healthy():
    machine = Machine(used_pct=88)
    machine.mac_pressure, machine.swap_pct = "healthy", 88
    assert machine.run(400).list_raised() == []
    health = machine.guardian.health
    assert {health.level, health.memory.level, health.swap.level} == {"healthy"}


def test_macos_level_follows_pressure():
    machine = Machine(used_pct=60)
    machine.mac_pressure, machine.swap_pct = "healthy", 88
    offender = spawn_leak(machine.run(20), 40 * MB)
    levels = []
    for machine.mac_pressure in ("healthy", "elevated", "critical"):
        (alert,) = machine.run(40).list_alerts("runaway")
        levels.append((alert.level, alert.pid, alert.seconds_left))
    assert levels == [(level, offender.pid, None) for level in ("watching", "warning", "critical")]


@pytest.mark.parametrize(
    ("used_pct", "pressure", "expected"), [(97, "healthy", False), (70, "critical", True)]
)
def test_macos_crisis_follows_pressure(used_pct, pressure, expected):
    machine = Machine(used_pct=used_pct)
    machine.mac_pressure = pressure
    assert is_crisis(machine.run(20).guardian.health, Safety()) == expected
