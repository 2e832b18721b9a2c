import pytest

from support.scenario import Scenario


@pytest.fixture
def scenario():
    return Scenario()
