import pytest

from irrlicht_daemon.integrations.gastown.town import ROOT_VARIABLES
from support.gastown import FakeTown


@pytest.fixture
def home(sandbox, monkeypatch):
    """The sandbox's home, set as this process's HOME, with only the fake `gt` on PATH."""
    monkeypatch.setenv("HOME", str(sandbox.home))
    monkeypatch.setenv("PATH", sandbox.env["PATH"])
    for name in ROOT_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return sandbox.home


@pytest.fixture
def town(sandbox, home):
    return FakeTown(sandbox)
