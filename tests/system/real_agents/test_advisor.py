import os

import pytest

from daemon.advisor import scenarios


@pytest.fixture(autouse=True)
def _gemini_on_the_path(sandbox):
    sandbox.env["PATH"] = os.pathsep.join([os.environ["IRRLICHT_AGENT_BIN"], sandbox.env["PATH"]])


@pytest.mark.parametrize("scenario", scenarios.FAST_SCENARIOS)
def test_advisor_scenario_with_gemini_cli(sandbox, model, scenario):
    scenario(sandbox, model, "gemini")


@pytest.mark.parametrize("provider", ["claude", "gemini"])
def test_advisor_times_out_on_hung_model(sandbox, model, provider):
    scenarios.check_timeout(sandbox, model, provider)
