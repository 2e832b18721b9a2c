"""Classification of agents' terminal screens."""

import textwrap
import time

import pytest

from irrlicht_daemon.agents.registry import AGENTS
from support import screens

INPUTS = {
    "claude-code": screens.CLAUDE_INPUT,
    "codex": screens.CODEX_INPUT,
    "gemini-cli": screens.GEMINI_INPUT,
    "pi": screens.PI_INPUT,
}
DIALOGS = [
    ("claude-code", "", screens.CLAUDE_TRUST, "startup"),
    ("codex", "", screens.CODEX_HOOKS, "startup"),
    ("codex", "", screens.CODEX_SIGN_IN, "startup"),
    ("codex", "project", screens.CODEX_PLAN, "plan"),
    ("codex", screens.CODEX_ASKING, screens.CODEX_APPROVAL, "approval"),
    ("codex", "titles are off", screens.CODEX_APPROVAL, "approval"),
    ("codex", screens.CODEX_ASKING, "a dialog of a later version", "approval"),
    ("gemini-cli", screens.GEMINI_READY, screens.GEMINI_TRUST, "startup"),
    ("gemini-cli", screens.GEMINI_READY, screens.GEMINI_SIGN_IN, "startup"),
    ("gemini-cli", screens.GEMINI_ASKING, screens.GEMINI_APPROVAL, "approval"),
    ("gemini-cli", "titles are off", screens.GEMINI_APPROVAL, "approval"),
    ("pi", "", screens.PI_TRUST, "startup"),
]
RETRIES = [
    ("claude-code", screens.CLAUDE_RETRY),
    ("codex", screens.CODEX_RETRY),
    ("gemini-cli", screens.GEMINI_RETRY),
]


@pytest.mark.parametrize(("agent", "title", "dialog", "expected"), DIALOGS)
def test_dialog_ignored_above_input_box(agent, title, dialog, expected):
    classify = AGENTS[agent].screen.patterns.classify_screen
    assert classify(title, f"{dialog}\n\n\n") == expected
    for printed in (dialog, textwrap.indent(dialog, "  ")):
        assert classify(title, f"{printed}\n{INPUTS[agent]}") == "input"


@pytest.mark.parametrize(("agent", "line"), RETRIES)
def test_retry_only_on_spinner_line(agent, line):
    classify = AGENTS[agent].screen.patterns.classify_screen
    assert classify("", f"{line}\n{INPUTS[agent]}") == "retry"
    for printed in (f"  {line}", f"● {line}", f"✦ {line}", f"{line}\n✻ Thinking…"):
        assert classify("", f"{printed}\n{INPUTS[agent]}") == "input"


@pytest.mark.parametrize(
    ("agent", "tail"),
    [("codex", screens.CODEX_BACKGROUND), ("gemini-cli", screens.GEMINI_BACKGROUND)],
)
def test_background_only_at_input_box(agent, tail):
    classify = AGENTS[agent].screen.patterns.classify_screen
    assert classify("", tail) == "background"
    assert classify("", f"{textwrap.indent(tail, '  ')}\n{INPUTS[agent]}") == "input"


def test_pi_retry_differs_from_busy():
    classify = AGENTS["pi"].screen.patterns.classify_screen
    assert [classify("", tail) for tail in (screens.PI_RETRY, screens.PI_BUSY)] == ["retry", "busy"]
    assert classify("", f"{textwrap.indent(screens.PI_RETRY, ' ')}\n{screens.PI_INPUT}") == "input"


def test_title_ignored_while_command_runs():
    assert (
        AGENTS["codex"].screen.patterns.classify_screen(
            screens.CODEX_ASKING, "output", runs_command=True
        )
        is None
    )
    assert (
        AGENTS["gemini-cli"].screen.patterns.classify_screen(
            screens.GEMINI_BUSY, screens.GEMINI_APPROVAL
        )
        == "busy"
    )


@pytest.mark.parametrize("agent", [name for name, agent in AGENTS.items() if agent.screen])
def test_classification_time_is_bounded(agent):
    started_at = time.process_time()
    for line in ("─", "› ", "  ", "│ do you trust ", "✻ retrying attempt 1 ", " ⠇ (Attempt 1/2)"):
        AGENTS[agent].screen.patterns.classify_screen("", f"{line * 5000}\n" * 100 + "tail")
    assert time.process_time() - started_at < 3
