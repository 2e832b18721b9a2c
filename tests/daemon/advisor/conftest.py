import pytest

from daemon.advisor.harness import Harness
from irrlicht_daemon.system import advisor_probes


@pytest.fixture
async def harness(tmp_path, monkeypatch):
    """A running advisor. Tests request `autojump_clock` themselves, as pytest-trio requires."""

    # The processes do not exist, and a mock clock does not wait for threads.
    async def collect_fake_probes(process_keys):
        return {"System log": [f"looked at {[key.pid for key in process_keys]}"]}

    monkeypatch.setattr(advisor_probes, "run_probes", collect_fake_probes)
    async with Harness(tmp_path).run_tasks() as harness:
        yield harness
