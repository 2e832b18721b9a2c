import pytest

from support.model_server import ModelServer
from support.terminal import Tmux
from system.real_agents.clis import ClaudeCode, Codex, GeminiCli, Pi


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def tmux(sandbox):
    server = Tmux(sandbox)
    yield server
    server.close()


@pytest.fixture(params=[ClaudeCode, Codex, Pi, GeminiCli], ids=lambda kind: kind.name)
def cli(request, tmux, model):
    return request.param(tmux, model)


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    summaries = [
        lines for report in reports for name, lines in report.user_properties if name == "scenario"
    ]
    if summaries:
        terminalreporter.section("session view and screen")
    for lines in sorted(summaries):
        terminalreporter.line("\n    ".join(lines))
