import re

import pytest

from system.kernel import comparison
from system.kernel.guest import start_guest


@pytest.fixture
def guest(request):
    """A new guest with Irrlicht and the sessions `web` and `api`."""
    name = re.sub(r"\W+", "_", request.node.name.removeprefix("test_")).strip("_")
    print(f"See tests/system/kernel/logs/{name}.log")
    with start_guest(name) as guest:
        yield guest


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    rows = [
        value
        for report in reports
        for name, value in report.user_properties
        if name == "comparison_row"
    ]
    if rows:
        terminalreporter.section("for docs/testing.md")
        terminalreporter.line(comparison.format_table(rows))
