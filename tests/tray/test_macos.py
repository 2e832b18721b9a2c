import sys
from pathlib import Path

import pytest

TEST_DIRECTORY = Path(__file__).parent


@pytest.mark.parametrize("scenario_name", ["tray", "popover", "dialog"])
def test_scenario_with_mock_appkit(daemon, scenario_name):
    env = daemon.env | {"PYTHONPATH": str(TEST_DIRECTORY.parent)}
    result = daemon.run(
        sys.executable, TEST_DIRECTORY / "macos_scenarios.py", scenario_name, env=env
    )
    assert result.stdout.endswith("passed\n"), result.stderr
    assert "Traceback" not in result.stderr
