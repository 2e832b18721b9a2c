"""The agents' own hooks, calling the real `irrlicht-hook`."""

import json

from support.model_server.tags import AFTER_TOOL
from support.sandbox import BIN, wait_until
from system.real_agents.clis import ClaudeCode, GeminiCli, write_file

COMMAND = "touch made.txt"


def install_hooks(cli, settings_file, events):
    hook = {"type": "command", "command": f"{BIN}/irrlicht-hook --agent {cli.name}"}
    path = cli.home / settings_file
    settings = json.loads(path.read_text()) if path.exists() else {}
    write_file(path, settings | {"hooks": {event: [{"hooks": [hook]}] for event in events.split()}})


def test_claude_code_hooks_report_window_and_question(daemon, tmux, model):
    cli = ClaudeCode(tmux, model)
    events = "SessionStart UserPromptSubmit PreToolUse PermissionRequest PostToolUse Stop"
    install_hooks(cli, ".claude/settings.json", events)
    # No agent has a window of one token, so any other figure was reported by a hook.
    daemon.configure('[models."claude"]\ncontext_window = 1')
    wait_until(lambda: daemon.call("events.subscribe")["settings"]["config"]["models"])

    terminal = cli.start()
    terminal.submit(f"first #shell{{{COMMAND}}}")
    terminal.wait_for("Do you want to proceed")
    session = cli.wait_for_session_id("first #shell")
    daemon.expect(session, reason="permission", question=f"Bash: {COMMAND}", pid=terminal.pid)
    terminal.press_until("Enter", AFTER_TOOL)
    view = daemon.expect(session, state="finished", reason="turn_done")
    assert view["metrics"]["context_capacity"] >= 200_000
    assert not (daemon.paths.logs / "hook.log").exists()


def test_gemini_hooks_report_permission_request(daemon, tmux, model):
    cli = GeminiCli(tmux, model)
    events = "SessionStart BeforeAgent BeforeTool Notification AfterTool AfterAgent SessionEnd"
    install_hooks(cli, ".gemini/settings.json", events)

    terminal = cli.start()
    terminal.submit(f"first #shell{{{COMMAND}}}")
    terminal.wait_for("Allow once")
    session = cli.wait_for_session_id("first #shell")
    view = daemon.expect(
        session, reason="permission", question=f"Shell: {COMMAND}", evidence="hook"
    )
    assert view["pid"] in terminal.get_pids()
    terminal.press_until("Enter", AFTER_TOOL)
    daemon.expect(session, state="finished", reason="turn_done", confidence="high")
    cli.quit(terminal)
    daemon.expect(session, reason="exited")
    assert not (daemon.paths.logs / "hook.log").exists()
