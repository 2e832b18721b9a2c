"""The real agents deliver hooks through what `irrlicht install` wrote."""

import json

from support.sandbox import wait_until
from system.real_agents.clis import ClaudeCode, Codex, GeminiCli, write_file


def install(cli, *options):
    result = cli.run_irrlicht("install", "--yes", "--no-service", *options)
    assert result.returncode == 0, result.stderr
    assert "version unknown" not in result.stdout


def wait_for_events(cli, names):
    """No daemon runs, so each hook leaves its record in the spool."""

    def list_delivered_events():
        records = [json.loads(path.read_text()) for path in cli.sandbox.paths.spool.glob("*.json")]
        return {
            record["payload"]["hook_event_name"]
            for record in records
            if record["agent"] == cli.name
        }

    wait_until(lambda: list_delivered_events() >= set(names.split()))
    assert not (cli.sandbox.paths.logs / "hook.log").exists()


def test_claude_code_runs_hooks_and_status_line(sandbox, tmux, model):
    cli = ClaudeCode(tmux, model)
    settings = cli.home / ".claude/settings.json"
    write_file(settings, {"statusLine": {"type": "command", "command": 'echo "it\'s" my own line'}})
    install(cli, "--status-line")

    terminal = cli.start()
    terminal.wait_for("it's my own line")
    cli.run_turn(terminal, "first")
    terminal.submit("second #shell{touch made.txt}")
    terminal.wait_for("Do you want to proceed")
    terminal.press_until("Escape", "Interrupted")
    cli.quit(terminal)
    events = "SessionStart UserPromptSubmit Stop PreToolUse PermissionRequest Interrupt SessionEnd"
    wait_for_events(cli, events)

    assert sandbox.run("irrlicht", "uninstall", "--yes").returncode == 0
    assert "irrlicht" not in settings.read_text()


def test_gemini_runs_hooks_from_commented_file(tmux, model):
    cli = GeminiCli(tmux, model)
    settings = cli.home / ".gemini/settings.json"
    settings.write_text("// mine\n" + settings.read_text())
    install(cli)

    terminal = cli.start()
    cli.run_turn(terminal, "first")
    wait_for_events(cli, "SessionStart BeforeAgent AfterAgent")


def test_codex_runs_trusted_hooks(tmux, model):
    cli = Codex(tmux, model)
    cli.options = ("--no-daemon",)  # its server would hold SessionEnd back for a minute
    install(cli)

    terminal = tmux.open([cli.executable, *cli.options], cli.cwd, cli.env)
    terminal.wait_for("Trust all")
    terminal.press_until("Down", "› .*Trust all")
    terminal.press("Enter")
    terminal.wait_for(cli.ready)
    cli.run_turn(terminal, "first")
    assert "hooks.json" not in terminal.capture_screen()  # as in a warning about one of our entries
    cli.quit(terminal)
    wait_for_events(cli, "SessionStart UserPromptSubmit Stop SessionEnd")
