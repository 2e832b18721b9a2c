import os

import pytest

from irrlicht_cli.demo.temporary_home import TemporaryHome
from irrlicht_tray import first_launch


@pytest.fixture
def settings(sandbox, monkeypatch):
    """Claude Code's settings, for a user who runs Irrlicht from a package."""
    (sandbox.root / "packaged").touch()
    monkeypatch.setattr(first_launch, "PACKAGED_MARKER_PATH", sandbox.root / "packaged")
    monkeypatch.setattr(
        first_launch, "INSTALL_COMMAND", [*first_launch.INSTALL_COMMAND, "--no-service"]
    )
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in sandbox.env.items():
        monkeypatch.setenv(name, value)
    sandbox.install_program("claude", "echo 2.1.80")
    (sandbox.home / ".claude").mkdir()
    path = sandbox.home / ".claude/settings.json"
    path.write_text("{}")
    return path


def run_prompt(sandbox, answer):
    """Run the prompt, pressing the button `answer` in every dialog. Return the dialogs."""
    dialogs = []

    def show_dialog(*dialog):
        dialogs.append(dialog)
        return answer

    first_launch.prompt_for_install(sandbox.paths, show_dialog)
    return dialogs


def test_no_prompt_outside_package(sandbox):
    assert not first_launch.is_first_launch(sandbox.paths)


def test_accepting_installs_displayed_plan(sandbox, settings):
    (_, plan, _), (outcome, _, _) = run_prompt(sandbox, first_launch.INSTALL_LABEL)
    assert "~/.claude/settings.json" in plan
    assert "irrlicht-hook" in settings.read_text()
    assert outcome == "Irrlicht is set up."


@pytest.mark.parametrize("answer", [first_launch.DECLINE_LABEL, None])
def test_declining_is_final(sandbox, settings, answer):
    assert first_launch.is_first_launch(sandbox.paths)
    assert len(run_prompt(sandbox, answer)) == 1
    assert settings.read_text() == "{}"
    assert not first_launch.is_first_launch(sandbox.paths)


def test_invalid_settings_are_reported(sandbox, settings):
    settings.write_text("{")
    ((_, text, buttons),) = run_prompt(sandbox, first_launch.CLOSE_LABEL)
    assert "settings.json, line 1" in text
    assert buttons == [first_launch.CLOSE_LABEL]


def test_no_prompt_after_uninstall(sandbox, settings):
    assert sandbox.run("irrlicht", "install", "--yes", "--no-service").returncode == 0
    assert sandbox.run("irrlicht", "uninstall", "--yes").returncode == 0
    assert not first_launch.is_first_launch(sandbox.paths)


def test_no_prompt_in_demo(sandbox, settings):
    root = sandbox.root / "demo"
    root.mkdir()
    assert not first_launch.is_first_launch(TemporaryHome(root).paths)
