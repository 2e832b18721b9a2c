import pytest

from irrlicht_daemon.guardian.rules.inputs import Snoozed
from support.simulation import GB, MB, Machine

THREE_CHECKS_S = 96


def run_with(machine, seconds=THREE_CHECKS_S, **metrics):
    vars(machine).update(metrics)
    return machine.run(seconds)


def list_notified_levels(machine):
    return [notification.level for _, notification in machine.list_notifications()]


def list_alert_levels(machine, kind):
    return [alert.level for alert in machine.list_alerts(kind)]


def test_alert_needs_three_consecutive_breaches():
    machine = Machine(used_pct=85).run(70)
    run_with(run_with(machine, 30, base_pct=70), 60, base_pct=85)
    assert machine.list_alerts() == []
    assert (
        list_alert_levels(machine.run(30), "memory") == list_notified_levels(machine) == ["warning"]
    )


def test_debounce_and_thresholds_configurable():
    machine = Machine(
        general={"check_interval_seconds": 5},
        detection={"consecutive_breaches": 1},
        thresholds={"memory_warning": 30},
    )
    assert list_alert_levels(machine.run(8), "memory") == ["warning"]


def test_suspend_resets_breach_count():
    machine = Machine(used_pct=85).run(70)
    machine.sleep(3600)
    assert machine.run(80).list_alerts() == []
    assert list_alert_levels(machine.run(20), "memory") == ["warning"]


def test_alert_resolves_below_margin():
    machine = Machine(used_pct=92).run(THREE_CHECKS_S)
    observed = [
        list_alert_levels(run_with(machine, 32, base_pct=pct), "memory") for pct in (86, 83, 76, 73)
    ]
    assert observed == [["critical"], ["warning"], ["warning"], []]
    assert [
        (alert.level, alert.outcome) for alert in machine.guardian.alerts.list_alerts().recent
    ] == [("critical", "recovered")]
    assert "notice_withdrawn" in [method for _, method, _ in machine.published_events]


def test_swap_muted_while_memory_available():
    machine = run_with(Machine(used_pct=77), swap_pct=80)
    assert machine.list_alerts() == []
    assert list_alert_levels(run_with(machine, base_pct=82), "swap") == ["critical"]
    assert list_alert_levels(run_with(machine, base_pct=77), "swap") == ["critical"]
    assert list_alert_levels(run_with(machine, base_pct=60), "swap") == []


def test_load_alert_relative_to_cores():
    machine = run_with(Machine().run(300), load=20)
    assert machine.list_alerts() == []
    observed = [
        list_alert_levels(run_with(machine, load=load), "load") for load in (30, 60, 9.5, 8)
    ]
    assert observed == [["warning"], ["critical"], ["warning"], []]


def test_load_alerts_under_pressure():
    assert list_alert_levels(run_with(Machine(used_pct=95), load=12), "load") == ["warning"]


@pytest.mark.parametrize(
    ("used_pct", "gb_per_hour", "expected"),
    [(65, 3, []), (81, 1, []), (81, 3, ["warning"]), (65, 12, ["critical"]), (30, 12, [])],
)
def test_slow_growth_needs_high_usage(used_pct, gb_per_hour, expected):
    machine = Machine(64, used_pct, noise=0.0002)
    machine.spawn("postgres", machine.init, lambda age: age * gb_per_hour * GB / 3600)
    assert machine.run(200).guardian.health.growth_bytes_per_hour is None
    assert list_alert_levels(machine.run(850), "growth") == expected
    assert machine.guardian.health.growth_bytes_per_hour == pytest.approx(
        gb_per_hour * GB, rel=0.15
    )


def test_cooldown_allows_only_escalation():
    machine = Machine(used_pct=85).run(THREE_CHECKS_S)
    run_with(run_with(machine, base_pct=50), base_pct=85)
    assert list_alert_levels(machine, "memory") == list_notified_levels(machine) == ["warning"]
    assert list_notified_levels(run_with(machine, base_pct=92)) == ["warning", "critical"]
    assert list_notified_levels(run_with(run_with(machine, 600, base_pct=50), base_pct=85))[2:] == [
        "warning"
    ]


def build_snoozed_machine(seconds):
    machine = Machine(used_pct=85).run(THREE_CHECKS_S)
    machine.apply(Snoozed(machine.list_alerts()[0].alert_id, machine.now + seconds))
    return machine


def test_alert_notifies_after_snooze():
    machine = build_snoozed_machine(200).run(190)
    assert machine.list_alerts()[0].snoozed_until == machine.now + 10
    assert list_notified_levels(machine) == ["warning"]
    assert list_notified_levels(machine.run(45)) == ["warning", "warning"]
    assert machine.list_alerts()[0].snoozed_until is None


def test_critical_level_ends_snooze():
    machine = run_with(build_snoozed_machine(3600), base_pct=92)
    assert list_notified_levels(machine) == ["warning", "critical"]
    assert machine.list_alerts()[0].snoozed_until is None


def test_watchlist_matches_whole_names():
    machine = Machine(64)
    named = [
        machine.spawn(command, machine.init, 2100 * MB) for command in ("arc", "node /app/shop.js")
    ]
    for command, megabytes in (("search", 2100), ("nodemon", 2100), ("ghostty", 1900)):
        machine.spawn(command, machine.init, megabytes * MB)
    assert {alert.pid for alert in machine.run(THREE_CHECKS_S).list_alerts()} == {
        process.pid for process in named
    }


@pytest.mark.parametrize(("free_gb", "expected"), [(6, []), (4, ["warning"]), (0.5, ["critical"])])
def test_low_disk_space_alerts(free_gb, expected):
    assert list_alert_levels(run_with(Machine(), disk_free=int(free_gb * GB)), "disk") == expected
