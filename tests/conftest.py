import os
import time

import pytest
from hypothesis import settings

from support.sandbox import temporary_sandbox

pytest_plugins = ["support.suites"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# One zone for the tests, their browser and their sandboxes, and one whose clocks never change.
os.environ["TZ"] = "UTC"
time.tzset()


@pytest.fixture
def sandbox():
    """A temporary home directory with no daemon."""
    with temporary_sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def daemon(sandbox):
    """A sandbox with a running daemon."""
    sandbox.start_daemon()
    return sandbox
