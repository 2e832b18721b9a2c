"""Each OOM scenario runs once, without intervention, and all tests share its outcome."""

import pytest

from system.kernel import comparison
from system.kernel.guest import start_guest
from system.kernel.oom_scenarios import SCENARIOS, run_scenario
from system.kernel.postmortems import check_kill

MIN_LEAD_S = 15
SAMPLE_INTERVAL_S = 2
"""The sampling interval, which bounds the error of both a forecast and the failure time."""

outcomes = {}


def parametrize_scenarios(predicate=lambda scenario: True):
    names = [name for name, scenario in SCENARIOS.items() if predicate(scenario)]
    params = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names]
    return pytest.mark.parametrize("outcome", params, indirect=True)


@pytest.fixture
def outcome(request):
    name = request.param
    print(f"See tests/system/kernel/logs/{name}.log")
    if name not in outcomes:
        outcomes[name] = None
        with start_guest(name) as guest:
            outcomes[name] = run_scenario(SCENARIOS[name], guest)
    return outcomes[name] or pytest.fail(f"scenario {name} failed to run: see its first test")


@parametrize_scenarios()
def test_warning_lead_time(outcome, record_property):
    record_property("comparison_row", comparison.build_row(outcome))
    assert outcome.lead_s >= MIN_LEAD_S


@parametrize_scenarios(lambda scenario: scenario.file)
def test_warning_names_file(outcome):
    assert outcome.scenario.file in {alert["file"] for alert in outcome.warnings}


@parametrize_scenarios()
def test_forecast_accuracy(outcome):
    first_third_end = outcome.started_at + (outcome.ended_at - outcome.started_at) / 3
    forecasts = [
        (alert["seconds_left"], round(outcome.ended_at - alert["at"]))
        for alert in outcome.guest.alerts
        if first_third_end <= alert["at"] < outcome.ended_at and alert["seconds_left"] is not None
    ]
    inaccurate_forecasts = [
        f"{forecast_s} s with {actual_s} s to go"
        for forecast_s, actual_s in forecasts
        if not (actual_s - SAMPLE_INTERVAL_S) / 2
        <= forecast_s
        <= (actual_s + SAMPLE_INTERVAL_S) * 2
    ]
    assert not inaccurate_forecasts


@parametrize_scenarios()
def test_single_incident(outcome):
    titles = [incident["title"] for incident in outcome.incidents]
    assert len(titles) == 1, titles


@parametrize_scenarios()
def test_single_notification(outcome):
    """It sounds at most twice. The kill notification replaces it silently."""
    keys = {notification["key"] for notification in outcome.notifications} - {"kill"}
    audible_titles = [
        notification["title"]
        for notification in outcome.notifications
        if not (notification["is_update"] or notification["is_silent"])
    ]
    assert len(keys) == 1, keys
    assert 1 <= len(audible_titles) <= 2, audible_titles


@parametrize_scenarios()
def test_daemon_and_bystanders_survive(outcome):
    assert {"the daemon", "claude", "systemd"} <= set(outcome.bystanders.values())
    exited = outcome.list_exited(outcome.bystanders)
    if outcome.scenario is SCENARIOS["shared_memory"] and exited == ["hog"]:
        assert outcome.guest.kills[0].pid in outcome.culprits
        pytest.xfail("killing the writer frees nothing, so the kernel kills the largest process")
    assert exited == []


@parametrize_scenarios(lambda scenario: scenario.killer)
def test_kill_is_reported(outcome):
    check_kill(outcome)


@parametrize_scenarios()
def test_resume_list_has_only_lost_session(outcome):
    assert outcome.guest.is_daemon_up
    is_lost = outcome.guest.get_exit_time(outcome.session.pid) is not None
    assert outcome.lost_sessions == ({outcome.session.session_id} if is_lost else set())


@pytest.mark.parametrize("name", SCENARIOS)
def test_earlyoom_baseline(name, record_property):
    """Record the same scenario with Debian's default earlyoom and no Irrlicht, for comparison."""
    with start_guest(f"earlyoom_baseline_{name}", image="bare") as guest:
        guest.start_earlyoom()
        outcome = run_scenario(SCENARIOS[name], guest)
        assert guest.run_shell("systemctl is-active earlyoom") == "active"
    record_property("comparison_row", comparison.build_row(outcome))
