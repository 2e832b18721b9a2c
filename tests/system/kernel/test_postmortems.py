"""Combinations of OOM killer and journal access that test_oom_scenarios.py does not cover."""

from dataclasses import replace

import pytest

from system.kernel.guest import Guest
from system.kernel.oom_scenarios import SCENARIOS, OomScenario, run_scenario
from system.kernel.postmortems import check_kill

EARLYOOM = OomScenario("earlyoom", "hog leak 30", Guest.start_earlyoom, killer="earlyoom")


@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(replace(SCENARIOS["agent"], command="hog leak 40"), id="kernel"),
        pytest.param(replace(SCENARIOS["cgroup"], command="hog leak 20"), id="limit"),
        pytest.param(replace(SCENARIOS["oomd"], command="hog churn 30"), id="oomd"),
        pytest.param(EARLYOOM, id="earlyoom"),
    ],
)
def test_kill_with_journal(guest, scenario):
    guest.grant_journal_access()
    outcome = run_scenario(scenario, guest)
    check_kill(outcome)
    [incident] = outcome.incidents
    assert incident["crash_records"]
    assert all(kill["is_certain"] for kill in incident["kills"])


def test_earlyoom_kill_without_journal(guest):
    check_kill(run_scenario(EARLYOOM, guest))
