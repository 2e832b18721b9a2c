import random
from collections import Counter

import pytest

from irrlicht_daemon.config import Config
from irrlicht_daemon.guardian.learning import patterns
from irrlicht_daemon.guardian.learning.learner import Learner
from irrlicht_daemon.guardian.learning.observations import DAY_S, HOUR_S, Hour, Observations
from irrlicht_daemon.guardian.rules import inputs
from irrlicht_ipc.models.learning import ForgetParams
from support.months import Month
from support.simulation import GB, MB, START, Machine

CHECKS_S = 4 * 30


def build_hours(count, memory=50, load=2, first=0, **applications_mb):
    """Return `count` days of eight hours before `START`. A size may be a function of the index."""
    return [
        Hour(
            int(START + (first + index // 8 - 40) * DAY_S + index % 8 * HOUR_S),
            {"memory": memory, "load": load},
            {name: mb(index) if callable(mb) else mb for name, mb in applications_mb.items()},
            {},
        )
        for index in range(count * 8)
    ]


def build_learner(hours, **config) -> Learner:
    learner = Learner(Config.model_validate(config))
    learner.load(Observations(hours=hours))
    return learner


def build_machine(hours=(), **options):
    machine = Machine(noise=0, **options)
    machine.apply(Observations(hours=hours))
    return machine


def test_two_days_insufficient():
    learned = build_learner(build_hours(2, memory=84, Arc=900)).summarize()
    assert (learned.hours, learned.baselines) == (16, [])
    assert "Too little data" in learned.note


@pytest.mark.parametrize(
    ("memory", "load", "warnings"),
    [(50, 2, (80, 10)), (82, 16, (85, 20)), (89, 45, (87, 30))],
)
def test_only_warning_thresholds_rise(memory, load, warnings):
    thresholds = build_learner(build_hours(3, memory, load)).tuned_config.thresholds
    assert (thresholds.memory_warning, thresholds.load_warning) == warnings
    assert (thresholds.memory_critical, thresholds.load_critical) == (90, 50)


def test_disabled_learning_changes_nothing():
    learner = build_learner(build_hours(3, memory=84, Arc=900), learning={"enabled": False})
    assert (learner.tuned_config.thresholds.memory_warning, learner.applications) == (80, {})


def test_baseline_ignores_incidents_and_outliers():
    incidents = [hour._replace(had_incident=True) for hour in build_hours(5, 95, first=4, Arc=9000)]
    learner = build_learner(
        build_hours(4, Arc=lambda index: 7000 if index in (3, 20) else 900) + incidents
    )
    assert learner.applications["Arc"].p90 == 900 * MB
    assert learner.tuned_config.thresholds.memory_warning == 80


def test_baseline_ignores_daily_leak():
    learner = build_learner(build_hours(25, ghostty=lambda index: 300 + index % 8 * 400))
    assert learner.applications["ghostty"].p90 == 300 * MB


def test_baseline_capped_by_anchor():
    learner = build_learner(build_hours(3, Zed=400))
    for week, size_mb in enumerate((500, 650, 800, 950)):
        later = build_hours(7, first=3 + 7 * week, Zed=size_mb)
        learner.load(learner.observations.model_copy(update={"hours": later}))
    assert learner.applications["Zed"].p90 == 500 * MB


def test_alert_far_above_baseline():
    machine = build_machine(build_hours(3, ghostty=300))
    ghostty = machine.spawn("ghostty", machine.init, 700 * MB)
    assert not machine.run(CHECKS_S).list_alerts()
    ghostty.size = 900 * MB
    [alert] = machine.run(CHECKS_S).list_alerts()
    assert (alert.kind, alert.pid) == ("unusual", ghostty.pid)
    assert alert.message == "ghostty holds 900 MB; it normally stays under 300 MB"


def test_high_baseline_raises_threshold():
    machine = build_machine(build_hours(3, memory=83), used_pct=83).run(CHECKS_S)
    assert (machine.list_alerts(), machine.guardian.health.level) == ([], "healthy")
    machine.base_pct = 88
    assert [alert.level for alert in machine.run(CHECKS_S).list_alerts("memory")] == ["warning"]


def test_accepted_amount_muted_until_exceeded():
    machine = build_machine()
    node = machine.spawn("node", machine.agent, 2500 * MB)
    [alert] = machine.run(CHECKS_S).list_alerts()
    machine.apply(inputs.Dismissed(alert.alert_id, "accepted"))
    assert not machine.run(CHECKS_S).list_alerts()
    assert machine.guardian.alerts.list_alerts().recent[0].outcome == "called normal"
    node.size = 3300 * MB
    assert machine.run(CHECKS_S).list_alerts("process")
    node.size = 2500 * MB
    assert not machine.run(CHECKS_S).list_alerts()
    machine.apply(ForgetParams(name="Node"))
    assert machine.run(CHECKS_S).list_alerts("process")


def test_three_dismissals_create_preference():
    machine = build_machine()
    for gestures in (["snoozed"] * 3, ["refused"], ["snoozed"]):
        node = machine.spawn("node", machine.agent, 2500 * MB)
        [alert] = machine.run(CHECKS_S).list_alerts()
        for gesture in gestures:
            machine.apply(inputs.Dismissed(alert.alert_id, gesture))
        machine.kill(node)
    machine.spawn("node", machine.agent, 2500 * MB)
    arc = machine.spawn("Arc", machine.init, 2500 * MB)
    assert [alert.pid for alert in machine.run(CHECKS_S).list_alerts()] == [arc.pid]


def test_accepted_runaway_still_turns_critical():
    machine = build_machine()
    machine.spawn("cargo", machine.agent, lambda age_s: age_s * GB / 30)
    while not machine.list_notifications():
        machine.run(1)
    machine.apply(inputs.Dismissed(machine.list_alerts("runaway")[0].alert_id, "accepted"))
    machine.run(600)
    assert "critical" in [alert.level for _, alert in machine.list_raised("runaway")]


def build_random_hours(seed):
    """Return 30 days of random applications and unrelated periods of pressure."""
    rng, running, under_pressure, hours = random.Random(seed), set(), False, []
    for hour in build_hours(30):
        running ^= {name for name in "ABCDEFGHIJKL" if rng.random() < 0.25}
        under_pressure = rng.random() < (0.6 if under_pressure else 0.05)
        applications = {name: 300 + 100 * (ord(name) - 64) for name in running}
        hours.append(hour._replace(applications=applications, under_pressure=under_pressure))
    return hours


def test_noise_has_no_pattern():
    assert [
        pattern
        for seed in range(40)
        for pattern in patterns.find_patterns(build_random_hours(seed))
    ] == []


def test_pattern_counts_and_suggestion():
    sizes = {"Docker": 6144, "Xcode": 2000, "Zoom": 500}
    hours = [
        hour._replace(
            applications={name: sizes[name] for bit, name in enumerate(sizes) if index >> bit & 1},
            under_pressure=(index % 8 == 7 and index != 7) or index == 2,
        )
        for index, hour in enumerate(build_hours(6))
    ]
    [pattern] = patterns.find_patterns(hours)
    assert pattern.description == (
        "Memory was short in 5 of the 6 hours when Docker, Xcode and Zoom ran together,"
        " and in 1 of 42 otherwise."
    )
    assert pattern.suggestion == "Close Docker (about 6 GB) while you use Zoom and Xcode."


def test_single_day_is_no_pattern():
    hours = [
        hour._replace(under_pressure=True, applications={"Zoom": 900}) for hour in build_hours(1)
    ]
    assert list(patterns.find_patterns(hours + build_hours(20, first=1))) == []


@pytest.mark.slow
def test_learning_removes_false_positives():
    week = Month(0, days=6, first_leak_day=5)
    by_day = Counter((at - START) // DAY_S for at in week.false_positives)
    assert by_day[0] + by_day[1] >= 4
    assert by_day[4] == 0
    assert week.leaks[0].notified_at_bytes
