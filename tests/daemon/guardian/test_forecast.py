import pytest

from irrlicht_daemon.core.checkout import Checkout
from irrlicht_daemon.guardian.rules import automatic_policy
from irrlicht_daemon.guardian.rules.inputs import Kept, Stopping
from irrlicht_daemon.guardian.rules.reducer import HISTORY_POINTS
from irrlicht_daemon.sessions.rules.inputs import CheckoutRead
from support import traces
from support.simulation import GB, MB, Machine


def spawn_leak(machine, lasts_s, command="python3 train.py"):
    rate = (1 - machine.base_pct / 100) * machine.total / lasts_s
    return traces.spawn_tool(machine, command, lambda age: rate * age)


@pytest.mark.parametrize("gigabytes", traces.SIZES_GB)
@pytest.mark.parametrize("lasts_s", [60, 280])
def test_leak_detected_within_ten_seconds(gigabytes, lasts_s):
    for phase in range(8):
        machine = Machine(gigabytes, seed=phase).run(16 + phase)
        offender = spawn_leak(machine, lasts_s)
        (alert,) = machine.run(10).list_alerts()
        assert (alert.kind, alert.level, alert.pid) == ("runaway", "watching", offender.pid)
        assert alert.seconds_left == pytest.approx(lasts_s - 10, rel=0.2)
        assert alert.rate_bytes_per_min == pytest.approx(
            0.6 * machine.total / lasts_s * 60, rel=0.2
        )
        assert machine.list_notifications() == []


def test_leak_beyond_horizon_not_listed():
    machine = Machine().run(10)
    spawn_leak(machine, 500)
    assert machine.run(120).list_alerts() == []
    assert machine.run(90).list_alerts("runaway")


def test_runaway_escalates_as_one_alert():
    machine = Machine().run(10)
    offender = spawn_leak(machine, 200)
    raised = [alert for _, alert in machine.run(180).list_raised("runaway")]
    assert [alert.level for alert in raised] == ["watching", "warning", "critical"]
    assert len({alert.alert_id for alert in raised}) == 1
    machine.apply(Stopping([offender.key]))
    machine.kill(offender)
    assert machine.run(3).list_alerts("runaway") == []
    assert machine.guardian.alerts.list_alerts().recent[0].outcome == "train was stopped"


def test_build_alert_leaves_no_history():
    machine = Machine().run(10)
    traces.simulate_build(machine, to_pct=70, ramp_s=30)
    assert {alert.level for _, alert in machine.list_raised()} == {"watching"}
    assert machine.list_alerts() == machine.guardian.alerts.list_alerts().recent == []


def test_concurrent_leaks_share_remaining_time():
    machine = Machine()
    agents = [machine.agent, machine.launch_agent()]
    machine.run(10)
    pids = {machine.spawn("pytest", agent, lambda age: 50 * MB * age).pid for agent in agents}
    assert {alert.pid for alert in machine.run(20).list_alerts()} == pids
    assert machine.list_alerts()[0].seconds_left == pytest.approx(
        0.6 * machine.total / (100 * MB) - 20, rel=0.1
    )


def test_swarm_suggestion_excludes_agent():
    machine = Machine()
    for _ in range(2):
        machine.spawn("java -jar indexer.jar", machine.agent, 2 * GB)
    machine.run(200)
    for _ in range(20):
        machine.spawn("node /mcp/search/index.js", machine.agent, 60 * MB)
        machine.run(1)
    (alert,) = machine.list_alerts()
    assert alert.message.startswith("a swarm of 20 search under claude")
    assert (alert.suggestion.kind, alert.suggestion.name) == ("stop_children", "search")


def test_sampling_rate_follows_usage():
    assert Machine(noise=0).run(80).full_scan_count == 10
    assert Machine(used_pct=85, noise=0).run(80).full_scan_count == 20
    machine = Machine()
    spawn_leak(machine, 200)
    assert machine.run(80).full_scan_count > 70


def test_history_is_bounded():
    machine = Machine(noise=0).run(7400)
    assert len(machine.guardian.history) == HISTORY_POINTS
    assert machine.guardian.history[-1].largest[0][:2] == (f"proc-{machine.agent.pid}", 50 * MB)


def test_disk_forecast_names_writer():
    machine = Machine().run(10)
    machine.spawn("rsync", machine.init, writes_bytes_per_s=20 * MB)
    writer = machine.spawn("tee", machine.agent, writes_bytes_per_s=500 * MB)
    (alert,) = machine.run(10).list_alerts()
    assert (alert.kind, alert.level, alert.pid) == ("disk", "watching", writer.pid)
    assert alert.seconds_left == pytest.approx(machine.disk_free / (520 * MB), rel=0.1)
    assert [notification.level for _, notification in machine.run(350).list_notifications()] == [
        "warning",
        "critical",
    ]


def test_unknown_writer_not_guessed():
    machine = Machine().run(10)
    machine.spawn("rsync", machine.init, writes_bytes_per_s=20 * MB)
    for _ in range(10):
        machine.disk_free -= 500 * MB
        machine.run(1)
    assert [(alert.kind, alert.pid, alert.suggestion) for alert in machine.list_alerts()] == [
        ("disk", None, None)
    ]


def test_large_copy_raises_no_alert():
    machine = Machine().run(10)
    machine.spawn("cp", machine.agent, writes_bytes_per_s=GB, lifetime_s=20)
    assert machine.run(200).list_notifications() == machine.list_alerts() == []


def find_stoppable_key(machine):
    offender = automatic_policy.find_stoppable_offender(
        machine.guardian.process_tree, machine.guardian.health, machine.guardian.config
    )
    return offender and offender.process.key


@pytest.mark.parametrize(
    ("used_pct", "load", "expected"),
    [(96, 1, True), (94.3, 101, True), (94.3, 99, False), (70, 500, False)],
)
def test_crisis_conditions(used_pct, load, expected):
    machine = Machine(used_pct=used_pct, noise=0)
    machine.load = load
    assert (
        automatic_policy.is_crisis(machine.run(2).guardian.health, machine.guardian.config.safety)
        == expected
    )


@pytest.mark.parametrize(
    ("gigabytes", "command", "initial_gb", "rate_mb", "expected"),
    [
        (16, "pytest", 4, 10, True),
        (16, "pytest", 3, 10, False),
        (64, "pytest", 10, 30, True),
        (64, "pytest", 9, 30, False),
        (16, "pytest", 6, 0, False),
        (16, "firefox", 6, 10, False),
        (16, "codex app-server", 6, 10, False),
        (16, "irrlicht daemon", 6, 10, False),
    ],
)
def test_automatic_stop_conditions(gigabytes, command, initial_gb, rate_mb, expected):
    machine = Machine(gigabytes)
    process = machine.spawn(
        command, machine.terminal, lambda age: initial_gb * GB + rate_mb * MB * age
    )
    assert find_stoppable_key(machine.run(30)) == (process.key if expected else None)


def test_leaking_agent_not_stoppable():
    machine = Machine()
    machine.agent.size = lambda age: 150 * MB * age
    assert [alert.pid for alert in machine.run(40).list_alerts()] == [machine.agent.pid]
    assert find_stoppable_key(machine) is None


def test_kept_or_protected_blocks_automatic_stop():
    machine = Machine()
    offender = spawn_leak(machine, 60)
    assert find_stoppable_key(machine.run(40)) == offender.key
    machine.apply(Kept(offender.key, True))
    assert find_stoppable_key(machine) is None
    machine.apply(Kept(offender.key, False))
    machine.spawn("vim", offender)
    assert find_stoppable_key(machine.run(1)) is None


@pytest.mark.parametrize(
    ("minutes_ago", "expected"),
    [([], True), ([4], False), ([5, 20], True), ([6, 20, 59], False), ([6, 20, 61], True)],
)
def test_automatic_action_rate_limit(minutes_ago, expected):
    machine = Machine()
    action_times = [machine.now - 60 * minutes for minutes in minutes_ago]
    assert (
        automatic_policy.is_within_rate_limit(
            action_times, machine.guardian.config.safety, machine.now
        )
        == expected
    )


def test_new_leak_in_slowly_growing_tree():
    machine = Machine()
    machine.spawn("vite", machine.agent, lambda age: 5 * MB * age)
    machine.run(160)
    offender = spawn_leak(machine, 120)
    assert [alert.pid for alert in machine.run(10).list_alerts()] == [offender.pid]


def test_parent_and_child_leaks_both_reported():
    machine = Machine()
    parent = machine.spawn("pytest", machine.terminal, lambda age: 150 * MB * age)
    child = machine.spawn("redis-server", parent, lambda age: 40 * MB * age)
    assert {alert.pid for alert in machine.run(30).list_alerts()} == {parent.pid, child.pid}


def test_leaks_not_attributed_to_terminal():
    machine = Machine()
    tabs = {name: machine.spawn("zsh", machine.terminal) for name in ("jest", "cargo", "pytest")}
    pids = {machine.spawn(name, tab, lambda age: 50 * MB * age).pid for name, tab in tabs.items()}
    assert {alert.pid for alert in machine.run(30).list_alerts()} == pids


def test_alert_disambiguates_session_names():
    machine = Machine()
    other = machine.launch_agent()
    list(
        machine.reducer.apply_input(CheckoutRead("/code/api", Checkout("api", "main")), machine.now)
    )
    spawn_leak(machine.run(10), 200)
    (alert,) = machine.run(15).list_alerts()
    assert alert.message.startswith(f"train in api/main (Claude, pid {machine.agent.pid}) grows")
    machine.kill(other)
    assert machine.run(3).list_alerts()[0].message.startswith("train in api/main grows")
