"""The capabilities of the registered agents are consistent, and cost nothing until used."""

import subprocess
import sys

import pytest

from irrlicht_daemon.agents import session_events
from irrlicht_daemon.agents.hooks import parse_hook
from irrlicht_daemon.agents.registry import AGENTS


@pytest.mark.parametrize("name", [name for name, agent in AGENTS.items() if agent.screen])
def test_screen_dependencies(name):
    agent = AGENTS[name]
    assert bool(agent.screen.input_box) == bool(agent.screen.patterns.typed)
    if agent.screen.dialogs:
        assert agent.permission_log, "an answer by key is confirmed from the transcript"


def test_hook_without_capability():
    agent = AGENTS["pi"]
    assert agent.hooks is None
    payload = {"session_id": "s1", "hook_event_name": "UserPromptSubmit", "prompt": "Fix it"}
    (event,) = parse_hook(agent, payload, 0)
    assert event.facts == (session_events.Prompted("Fix it"),)


def test_server_clients_load_lazily():
    script = "import sys, irrlicht_daemon.agents.registry; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "irrlicht_daemon.agents.codex" in modules
    assert "irrlicht_daemon.agents.codex.client" not in modules
    assert "irrlicht_daemon.agents.opencode.service" not in modules
