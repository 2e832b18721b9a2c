from functools import partial

import pytest

from support.traces import (
    EXHAUSTION_TRACES,
    HARMLESS_TRACES,
    SIZES_GB,
    run_trace,
    simulate_steady_usage,
)

pytestmark = pytest.mark.slow


def list_cases(traces):
    """Pair each of `traces` with the smallest and the largest memory size."""
    return [(name, size) for name in traces for size in (min(SIZES_GB), max(SIZES_GB))]


@pytest.mark.parametrize(("name", "gigabytes"), list_cases(EXHAUSTION_TRACES))
def test_exhaustion_notifies_with_offender(name, gigabytes):
    machine, offender = run_trace(EXHAUSTION_TRACES[name], gigabytes, seed=gigabytes)
    notified = [
        (at, alert) for at, alert in machine.list_raised("runaway") if alert.level != "watching"
    ]
    assert {(alert.pid, alert.session_id) for _, alert in notified} == {
        (offender.pid, f"proc-{machine.agent.pid}")
    }
    at, first = notified[0]
    assert machine.exhausted_at - at >= 5
    assert (at, first.message) in [
        (at, notification.body) for at, notification in machine.list_posted()
    ]
    assert {notification.key for _, notification in machine.list_posted()} == {"memory"}
    assert len(machine.list_notifications()) <= 2


@pytest.mark.parametrize(("name", "gigabytes"), list_cases(HARMLESS_TRACES))
def test_harmless_trace_never_notifies(name, gigabytes):
    machine, _ = run_trace(HARMLESS_TRACES[name], gigabytes, seed=gigabytes)
    assert not machine.exhausted_at
    assert machine.list_notifications() == []


@pytest.mark.parametrize("gigabytes", SIZES_GB)
def test_steady_high_usage_warns_once(gigabytes):
    machine, _ = run_trace(partial(simulate_steady_usage, pct=85), gigabytes)
    assert [
        (notification.level, notification.title) for _, notification in machine.list_notifications()
    ] == [("warning", "Memory is high")]
