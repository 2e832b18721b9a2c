import pytest

from daemon.actions.steps import FAST_CONFIG


@pytest.fixture
def daemon(sandbox):
    """A daemon with a short grace period and no automatic actions."""
    sandbox.configure(FAST_CONFIG)
    sandbox.start_daemon()
    return sandbox
