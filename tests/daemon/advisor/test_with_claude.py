import pytest

from daemon.advisor import scenarios
from support.model_server import ModelServer

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("scenario", scenarios.FAST_SCENARIOS)
def test_scenario_with_real_sdk(sandbox, scenario):
    with ModelServer() as model:
        scenario(sandbox, model, "claude")
