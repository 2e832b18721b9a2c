import json
from dataclasses import asdict

import pytest

from support.model_server.tags import AFTER_TOOL, ANSWER, CHOICE, HELD
from support.sandbox import wait_until
from system.real_agents.clis import ClaudeCode

COMMAND = "touch made.txt"


@pytest.fixture
def cli(tmux, model):
    return ClaudeCode(tmux, model)


@pytest.fixture
def terminal(daemon, cli):
    return cli.start()


@pytest.fixture
def blocked_session(daemon, cli, terminal):
    """The id of a session that asks for permission to run COMMAND."""
    terminal.submit(f"first #shell{{{COMMAND}}}")
    terminal.wait_for("Do you want to proceed")
    session = cli.wait_for_session_id("first #shell")
    daemon.expect(session, state="waiting", reason="permission", confidence="high")
    wait_until(lambda: COMMAND in (cli.get_session_views()[session]["question"] or ""))
    return session


def test_approval_ends_wait(daemon, cli, terminal, blocked_session):
    terminal.press_until("Enter", AFTER_TOOL)
    assert (cli.cwd / "made.txt").exists()
    daemon.expect(blocked_session, state="finished", reason="turn_done", question=None)


def test_denial_ends_turn(daemon, terminal, blocked_session):
    terminal.press_until("Escape", "Interrupted")
    daemon.expect(blocked_session, state="finished", reason="interrupted", question=None)


def test_question_waits_for_answer(daemon, cli, terminal):
    terminal.submit("first #choose")
    terminal.wait_for(CHOICE)
    session = cli.wait_for_session_id("first #choose")
    daemon.expect(session, state="waiting", reason="question", question=CHOICE)
    terminal.press_until("Enter", AFTER_TOOL)
    daemon.expect(session, state="finished", reason="turn_done")


def test_escape_before_output_ends_turn(daemon, cli, model, terminal):
    session = cli.run_turn(terminal, "first")
    terminal.submit("second #hang")
    wait_until(lambda: model.list_turns("second #hang"))
    daemon.expect(session, state="working")
    terminal.press("Escape")
    daemon.expect(session, state="finished")


def test_rate_limit_is_error(daemon, cli, terminal):
    terminal.submit("first #429")
    terminal.wait_for("API Error")
    daemon.expect(cli.wait_for_session_id("first #429"), state="finished", reason="error")


def test_clear_replaces_the_session(daemon, cli, model, terminal):
    old = cli.run_turn(terminal, "first")
    daemon.expect(old, reason="turn_done")
    terminal.submit("/clear")
    (new,) = wait_until(lambda: cli.get_session_views().keys() - {old})
    daemon.expect(new, state="finished", reason="new", pid=terminal.pid)
    wait_until(lambda: old not in cli.get_session_views())

    session = cli.run_turn(terminal, "second")
    daemon.expect(session, pid=terminal.pid, usage=asdict(model.sum_usage("second #say")))


def test_branch_excludes_inherited_usage(daemon, cli, model, terminal):
    original = cli.run_turn(terminal, "first")
    terminal.submit("/branch")
    terminal.wait_for("Branched")
    branch = cli.run_turn(terminal, "second")
    assert branch != original
    daemon.expect(branch, pid=terminal.pid, usage=asdict(model.sum_usage("second #say")))


def test_shell_escape_leaves_session_idle(daemon, cli, terminal):
    terminal.press("!")
    terminal.wait_for("shell mode")
    terminal.submit("echo escaped")
    terminal.wait_for(ANSWER)
    daemon.expect(cli.wait_for_session_id("echo escaped"), state="finished", reason="turn_done")


def test_subagent_keeps_parent_working(daemon, cli, model, terminal):
    terminal.submit("first #subagent{errand #hold}")
    session = cli.wait_for_session_id("first #subagent")
    (child,) = wait_until(
        lambda: [
            key
            for key, view in cli.get_session_views().items()
            if view["parent_session_id"] == session
        ]
    )
    wait_until(lambda: any(HELD in turn.reply.text for turn in model.list_turns()))
    daemon.expect(child, state="working")
    daemon.expect(session, state="working")

    model.release()
    (subagent,) = [turn.reply for turn in model.list_turns() if turn.reply.hold]
    daemon.expect(child, state="finished", usage=asdict(subagent.usage))
    daemon.expect(session, state="finished", reason="turn_done")


def test_totals_match_ccusage(daemon, cli, terminal):
    terminal.submit("first #shell{ls}")
    terminal.wait_for(AFTER_TOOL)
    session = cli.wait_for_session_id("first #shell")
    cli.quit(terminal)
    report = daemon.run(
        cli.executable.with_name("ccusage"), "claude", "daily", "--json", "--offline"
    )
    totals = json.loads(report.stdout)["totals"]
    usage = {
        "input": totals["inputTokens"],
        "output": totals["outputTokens"],
        "cache_read": totals["cacheReadTokens"],
        "cache_write": totals["cacheCreationTokens"],
    }
    daemon.expect(session, usage=usage)


def test_background_session_survives_cleanup(daemon, cli, model):
    starter = cli.start()
    first = cli.run_turn(starter, "first")
    starter.press("!")
    starter.wait_for("for shell mode")
    starter.submit(f"{cli.executable} --bg --permission-mode default 'errand #hold'")
    starter.wait_for("backgrounded")
    (status,) = wait_until(
        lambda: [
            json.loads(content)
            for path in cli.home.glob(".claude/sessions/*.json")
            if '"kind":"bg"' in (content := path.read_text())
        ]
    )
    session, pid = status["sessionId"], status["pid"]
    daemon.expect(session, state="working", pid=pid, pid_proven=True)
    cli.quit(starter)
    daemon.expect(first, reason="exited")

    client = cli.tmux.open([cli.executable, "attach", session[:8]], cli.cwd, cli.env)
    client.wait_for("errand")
    result = daemon.run("irrlicht", "leftovers", "--clean", "--yes")
    assert "Traceback" not in result.stderr
    model.release()
    client.submit("again #question")
    daemon.expect(session, state="waiting", reason="question", pid=pid)
    assert set(daemon.get_sessions()) == {first, session}


def test_backgrounded_session_has_one_view(daemon, cli):
    terminal = cli.start()
    cli.run_turn(terminal, "first")
    terminal.press_until("Left", "moved to the background")
    terminal.press_until("Escape", r"\A(?![\s\S]*moved to the background)[\s\S]*Answered first")
    session = cli.run_turn(terminal, "second")
    assert daemon.expect(session, reason="turn_done", pid_proven=True)["pid"] != terminal.pid
    wait_until(lambda: list(daemon.get_sessions()) == [session])
