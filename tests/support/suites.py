"""A pytest plugin that marks the slow suites, selects them, and reports what was deselected.

Each test in a directory of `tests/system/` gets the marker of the same name. A suite with a `run`
script is selected only if `-m` names it, and runs only under that script, which installs its
prerequisites and isolates it.
"""

import os
import re
from collections import Counter
from pathlib import Path

import pytest

SYSTEM_DIRECTORY = Path(__file__).parents[1] / "system"
SUITE_DESCRIPTIONS = {
    "real_agents": "drives the real agent CLIs",
    "kernel": "needs a virtual machine",
    "desktops": "needs sway, GNOME Shell and Plasma",
    "stress": "exhausts the daemon's resources",
}
SCRIPTED_SUITES = ("real_agents", "kernel", "desktops")
SUITE_VARIABLE = "IRRLICHT_TEST_SUITE"
"""Each `run` script sets this environment variable to the name of its suite."""

_DESELECTED_COUNTS = pytest.StashKey[Counter]()


def get_run_command(marker):
    """Return the command that runs the tests with `marker`."""
    if marker in SCRIPTED_SUITES:
        return f"tests/system/{marker}/run"
    return f"tests/run -m {marker}"


def pytest_configure(config):
    config.stash[_DESELECTED_COUNTS] = Counter()
    for suite, description in SUITE_DESCRIPTIONS.items():
        config.addinivalue_line("markers", f"{suite}: {description}; `{get_run_command(suite)}`")

    expression = config.option.markexpr
    named_markers = re.findall(r"\w+", expression)
    clauses = [f"({expression})"] if expression else []
    clauses += [f"not {suite}" for suite in SCRIPTED_SUITES if suite not in named_markers]
    config.option.markexpr = " and ".join(clauses)


def pytest_itemcollected(item):
    for suite in SUITE_DESCRIPTIONS:
        if item.path.is_relative_to(SYSTEM_DIRECTORY / suite):
            item.add_marker(suite)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Abort the run, before any fixture is set up, if a suite was not started by its script."""
    for suite in SCRIPTED_SUITES:
        if item.get_closest_marker(suite) and os.environ.get(SUITE_VARIABLE) != suite:
            message = (
                f"the {suite} suite runs only under `{get_run_command(suite)}`, "
                "which installs its prerequisites and isolates it"
            )
            item.session.shouldfail = message
            pytest.fail(message, pytrace=False)


def pytest_deselected(items):
    for item in items:
        markers = [name for name in (*SUITE_DESCRIPTIONS, "slow") if item.get_closest_marker(name)]
        if markers:
            item.config.stash[_DESELECTED_COUNTS][markers[0]] += 1


def pytest_sessionfinish(session):
    """Send a worker's counts to the controller, because xdist does not report deselected tests."""
    config = session.config
    if hasattr(config, "workeroutput"):
        config.workeroutput["deselected_counts"] = dict(config.stash[_DESELECTED_COUNTS])


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Merge a worker's counts by maximum, since every worker deselects the same tests."""
    worker_output = getattr(node, "workeroutput", {})
    node.config.stash[_DESELECTED_COUNTS] |= Counter(worker_output.get("deselected_counts"))


def pytest_terminal_summary(terminalreporter, config):
    for marker, count in sorted(config.stash[_DESELECTED_COUNTS].items()):
        if marker != os.environ.get(SUITE_VARIABLE):
            terminalreporter.line(f"{count} deselected as {marker}: {get_run_command(marker)}")
