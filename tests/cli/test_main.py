import json
import os
import subprocess
import sys

import click
import pytest

from irrlicht_cli.main import COMMANDS, cli
from irrlicht_ipc import __version__


def test_runs_as_module(sandbox):
    result = sandbox.run(sys.executable, "-m", "irrlicht_cli", "--version")
    assert result.stdout == f"irrlicht {__version__}\n"


def test_help_imports_no_command(sandbox):
    result = sandbox.run(sys.executable, "-X", "importtime", "-m", "irrlicht_cli", "--help")
    assert all(f"\n  {name} " in result.stdout for name in COMMANDS)
    assert "irrlicht_cli.main" in result.stderr
    assert not any(module in result.stderr for module in ("pydantic", "rich", "psutil"))


def test_help_is_grouped_by_task(irrlicht):
    _, *parts = irrlicht("--help").stdout.partition("Options:")[2].split("\n\n")
    sections = [part.splitlines() for part in parts]
    assert sections[0][0] == "See your agents:"
    assert [line.split()[0] for _, *lines in sections for line in lines] == list(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_listed_command_exists(name):
    _, command, _ = cli.resolve_command(click.Context(cli), [name])
    assert command.name == name
    assert command.callback


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["lss"], "No such command"),
        (["ls"], "irrlicht daemon start"),
        (["rpc", "sessions.get", "{oops"], "not JSON"),
        (["rpc", "sessions.get", "[1]"], "not a JSON object"),
        (["replay", "missing.jsonl"], "missing.jsonl"),
        (["replay", __file__, "--agent", "hal"], "claude-code"),
        (["tray"], "no display"),
    ],
)
def test_usage_error_goes_to_stderr(irrlicht, arguments, cause):
    if arguments == ["tray"] and sys.platform == "darwin":
        pytest.skip("macOS always has a display")
    result = irrlicht(*arguments)
    assert result.returncode != 0
    assert result.stdout == ""
    assert cause in result.stderr


def test_broken_pipe_is_silent(sandbox, irrlicht):
    reader, writer = os.pipe()
    os.close(reader)
    result = irrlicht("paths", capture_output=False, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert result.stderr == ""


def test_paths_use_irrlicht_home(sandbox, irrlicht):
    assert irrlicht("paths", "socket").stdout == f"{sandbox.paths.socket}\n"
    assert json.loads(irrlicht("paths", "--json").stdout)["config"] == str(sandbox.paths.config)


@pytest.mark.skipif(sys.platform == "darwin", reason="its bash is too old for click")
@pytest.mark.parametrize(("words", "completed"), [("dae", "daemon"), ("daemon res", "restart")])
def test_bash_completes_commands(sandbox, words, completed):
    script = f"""
        eval "$(irrlicht completion bash)"
        COMP_WORDS=(irrlicht {words}) COMP_CWORD={len(words.split())}
        _irrlicht_completion irrlicht
        echo "${{COMPREPLY[@]}}"
    """
    assert sandbox.run("bash", "-c", script).stdout == f"{completed}\n"


def test_hosts_add_accepts_one_word_command(daemon, irrlicht):
    assert "./enter" in irrlicht("hosts", "add", "dev", "--", "./enter", input="n\n").stdout
    (proposed, _) = daemon.call("audit.list")["entries"]
    assert "command" in proposed["message"]
    assert "ssh" not in proposed["message"]
