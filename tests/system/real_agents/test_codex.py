import json
import subprocess
import time
from dataclasses import asdict

import psutil
import pytest

from irrlicht_daemon.sessions.rules.binding import CLOCK_TOLERANCE_S
from support.model_server.messages import Call, Reply
from support.model_server.tags import AFTER_TOOL, HELD, is_title_request, reply_by_tag
from support.sandbox import wait_until
from system.real_agents.clis import Codex, write_file


@pytest.fixture
def cli(tmux, model):
    return Codex(tmux, model)


def test_server_is_not_a_session(daemon, cli, model):
    # By default the terminal client starts a server, which holds the rollout and outlives it.
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    daemon.expect(session, reason="turn_done", pid=terminal.pid, usage=asdict(model.sum_usage()))
    wait_until(lambda: list(cli.get_session_views()) == [session])
    cli.quit(terminal)
    daemon.expect(session, state="finished", reason="exited")


def test_subagent_keeps_parent_working(daemon, cli, model):
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    terminal.submit("second #subagent{errand #hold}")
    terminal.wait_for(AFTER_TOOL)
    (subagent_turn,) = wait_until(
        lambda: [turn.reply for turn in model.list_turns() if turn.reply.hold]
    )
    (child,) = wait_until(lambda: cli.get_session_views().keys() - {session})
    daemon.expect(child, state="working", parent_session_id=session)
    daemon.expect(session, state="working", reason="subagents")

    model.release()
    daemon.expect(child, state="finished", usage=asdict(subagent_turn.usage))
    daemon.expect(session, state="finished", reason="turn_done")


def test_rate_limit_is_error(daemon, cli):
    terminal = cli.start()
    terminal.submit("first #429")
    terminal.wait_for("Too Many Requests|rate limit")
    daemon.expect(cli.wait_for_session_id("first #429"), state="finished", reason="error")


def expect_process(daemon, session, terminal, **fields):
    assert daemon.expect(session, **fields)["pid"] in terminal.get_pids()


def close_session(daemon, session):
    return daemon.run("irrlicht", "close", "--yes", session)


def test_open_rollout_proves_process(daemon, cli):
    cli.options = ("--no-daemon",)
    older, newer = cli.start(), cli.start()
    first, second = cli.run_turn(older, "first"), cli.run_turn(newer, "second")
    expect_process(daemon, first, older, pid_proven=True)
    expect_process(daemon, second, newer, pid_proven=True)


def test_close_spares_other_session_in_directory(daemon, cli, model):
    older = cli.start()
    older.wait_for("for shortcuts")
    wait_until(lambda: list(cli.home.glob(".codex/thread-writer-locks/[0-9]*")))
    opened_at = time.time()
    wait_until(lambda: time.time() > opened_at + CLOCK_TOLERANCE_S)
    newer = cli.start()
    finished = cli.run_turn(newer, "second")
    older.submit("first #hold")
    older.wait_for(HELD)
    working = cli.wait_for_session_id("first #hold")
    expect_process(daemon, working, older, state="working", pid_proven=True)
    expect_process(daemon, finished, newer, reason="turn_done", pid_proven=True)

    result = close_session(daemon, finished)
    assert result.returncode == 0, result.stderr
    newer.wait_for_exit()
    model.release()
    expect_process(daemon, working, older, reason="turn_done")
    assert cli.run_turn(older, "third") == working


def test_ambiguous_thread_is_not_closed(daemon, cli):
    older = cli.start()
    cli.run_turn(older, "first")
    newer = cli.start()
    session = cli.run_turn(newer, "second")
    expect_process(daemon, session, newer, reason="turn_done", pid_proven=False)
    assert close_session(daemon, session).returncode != 0
    assert cli.run_turn(newer, "third") == session


def test_client_with_other_directory_has_one_view(daemon, cli):
    terminal = cli.tmux.open([cli.executable, "-C", cli.cwd.name], cli.cwd.parent, cli.env)
    terminal.wait_for(cli.ready)
    session = cli.run_turn(terminal, "first")
    expect_process(daemon, session, terminal, reason="turn_done", pid_proven=True)
    assert list(daemon.get_sessions()) == [session]


def test_client_in_worktree_has_one_view(daemon, cli):
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
    for command in (("init",), (*author, "commit", "--allow-empty", "-m", "Start")):
        subprocess.run(["git", *command], cwd=cli.cwd, env=daemon.env, check=True)
    terminal = cli.start("--worktree")
    session = cli.run_turn(terminal, "first")
    expect_process(daemon, session, terminal, reason="turn_done", pid_proven=True)
    assert list(daemon.get_sessions()) == [session]


def test_review_is_subagent_and_new_thread_replaces_view(daemon, cli):
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    terminal.submit("/review the change")
    (review,) = wait_until(
        lambda: [
            session_id
            for session_id, other_view in cli.get_session_views().items()
            if other_view["parent_session_id"]
        ]
    )
    daemon.expect(review, state="finished", parent_session_id=session)
    expect_process(daemon, session, terminal, reason="turn_done", pid_proven=True)

    terminal.submit("/new")
    terminal.wait_for(r"\A(?![\s\S]*Answered first)[\s\S]*for shortcuts")
    successor = cli.run_turn(terminal, "second")
    expect_process(daemon, successor, terminal, reason="turn_done", pid_proven=True)
    assert list(daemon.get_sessions()) == [successor]


def test_command_center_has_no_view(daemon, cli):
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    cli.tmux.open([cli.executable, "agents"], cli.cwd, cli.env).wait_for("Command Center")
    other = cli.start_headless("errand #say")  # a new transcript makes the daemon scan
    headless_session = cli.wait_for_session_id("errand #say")
    other.wait(60)
    daemon.expect(headless_session, state="finished")
    expect_process(daemon, session, terminal, reason="turn_done", pid_proven=True)
    wait_until(lambda: set(daemon.get_sessions()) == {session, headless_session})


def test_abandoned_thread_has_no_view(daemon, cli):
    hook = {"type": "command", "command": "true"}
    write_file(cli.home / ".codex/hooks.json", {"hooks": {"SessionEnd": [{"hooks": [hook]}]}})
    abandoned = cli.tmux.open([cli.executable], cli.cwd, cli.env)
    abandoned.wait_for("Trust all")
    abandoned.press_until("Down", "› .*Trust all")
    abandoned.press("Enter")
    abandoned.wait_for(cli.ready)
    wait_until(lambda: list(cli.home.glob(".codex/thread-writer-locks/[0-9]*")))
    cli.quit(abandoned)
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    # The server writes it for that hook, a minute after its client has gone.
    wait_until(lambda: len(cli.list_transcripts()) == 2, timeout_s=120, interval_s=0.5)
    terminal.submit("second #question")
    expect_process(daemon, session, terminal, state="waiting", pid_proven=True)
    assert list(daemon.get_sessions()) == [session]


def make_escalated_reply(command):
    arguments = {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "x"}
    return Reply(calls=[Call("exec_command", arguments)])


def set_replies(model, **replies):
    """Answer the first request of a turn with the reply whose keyword is in the prompt."""

    def build_reply(request):
        if "risk_level" in str(request.body.get("text")):
            return Reply('{"risk_level": "low", "outcome": "allow", "rationale": "Harmless."}')
        is_first = not request.tool_results and not is_title_request(request)
        chosen = [reply for word, reply in replies.items() if word in request.prompt.split()]
        return chosen[-1] if chosen and is_first else reply_by_tag(request)

    model.script = build_reply


def test_server_reports_prompt_and_approval(daemon, cli, model):
    set_replies(model, deploy=make_escalated_reply("sleep 4"))
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    daemon.expect(session, reason="turn_done", evidence="server")
    terminal.submit("deploy")
    terminal.wait_for("Yes, proceed")
    daemon.expect(session, reason="permission", question="exec_command: sleep 4", evidence="server")
    terminal.press_until("Enter", "approved")
    daemon.expect(session, state="working", reason="tool", evidence="server")
    daemon.expect(session, reason="turn_done", usage=asdict(model.sum_usage()))
    assert {turn.request.headers["originator"] for turn in model.list_turns()} == {"codex-tui"}
    assert all("(codex-tui;" in turn.request.headers["user-agent"] for turn in model.list_turns())
    assert not any(daemon.call("daemon.status")["skipped_rows"].values())


def test_subscription_keeps_no_thread_loaded(daemon, cli):
    def list_open_rollouts():
        files = (
            file.path
            for candidate in psutil.process_iter(["open_files"])
            for file in candidate.info["open_files"] or ()
        )
        return {str(path) for path in cli.list_transcripts()}.intersection(files)

    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    daemon.expect(session, evidence="server")
    terminal.submit("second #subagent{errand #say}")
    terminal.wait_for("Completed")
    cli.start()  # which keeps us connected
    assert len(list_open_rollouts()) == 2
    cli.quit(terminal)
    wait_until(lambda: not list_open_rollouts(), timeout_s=120, interval_s=1)


def test_turn_survives_client_kill(daemon, cli, model):
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    terminal.submit("second #hold")
    daemon.expect(session, state="working", evidence="server")
    terminal.wait_for(HELD)
    for process in map(psutil.Process, terminal.get_pids()):
        if "app-server" not in process.cmdline():
            process.kill()
    daemon.expect(session, state="working", reason="background")
    model.release()
    daemon.expect(session, reason="exited", usage=asdict(model.sum_usage()))


def test_trusted_hooks_and_auto_review(daemon, cli, model):
    def get_hooks_status():
        (finding,) = json.loads(daemon.run("irrlicht", "doctor", "hooks", "--json").stdout)[
            "findings"
        ]
        return finding["status"]

    daemon.install_program("codex", f'exec "{cli.executable}" "$@"')
    result = daemon.run("irrlicht", "install", "--yes", "--no-service")
    assert result.returncode == 0, result.stderr
    assert get_hooks_status() == "warn"
    set_replies(model, deploy=make_escalated_reply("sleep 3"))
    argv = [cli.executable, "--no-daemon", "-c", 'approvals_reviewer="auto_review"']
    terminal = cli.tmux.open(argv, cli.cwd, cli.env)
    terminal.wait_for("Trust all")
    terminal.press_until("Down", "› .*Trust all")
    terminal.press("Enter")
    terminal.wait_for(cli.ready)
    wait_until(lambda: get_hooks_status() == "ok")

    terminal.submit("deploy")
    session, states = cli.wait_for_session_id('"deploy"'), set()
    while "All done." not in terminal.capture_screen():
        states |= {view["state"] for view in daemon.get_sessions().values()}
    daemon.expect(session, reason="turn_done")
    assert "waiting" not in states
    assert [
        key for key, view in cli.get_session_views().items() if not view["parent_session_id"]
    ] == [session]


def test_dismissed_plan_and_async_question(daemon, cli, model):
    questions = [{"title": "Which store?", "options": ["Redis", "SQLite"]}]
    async_question = Reply(calls=[Call("request_user_input_async", {"questions": questions})])
    set_replies(
        model, cache=async_question, design=Reply("<proposed_plan>\n# Do it\n</proposed_plan>")
    )
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    terminal.submit("cache")
    daemon.expect(session, state="waiting", question="Which store?")
    terminal.submit("/plan")
    terminal.wait_for("for Plan mode")
    terminal.submit("design")
    terminal.wait_for("Implement this plan")
    daemon.expect(session, state="waiting", reason="plan")
    terminal.press_until("Escape", r"\A(?![\s\S]*Implement this plan)")
    daemon.expect(session, state="finished", reason="turn_done")


def test_retry_is_shown(daemon, cli, model):
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    model.script = lambda _: Reply("Scripted failure", status=500)
    terminal.submit("second")
    terminal.wait_for("Reconnecting")
    daemon.expect(session, state="working", reason="retrying")
    model.script = reply_by_tag
    daemon.expect(session, reason="turn_done")


def test_subagent_prompt_is_answered_via_parent(daemon, cli, model):
    def build_reply(request):
        is_subagent = "x-openai-subagent" in request.headers
        if is_subagent and "sleep 1" not in json.dumps(request.body):
            return make_escalated_reply("sleep 1")
        return Reply("Slept.") if is_subagent else reply_by_tag(request)

    model.script = build_reply
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    terminal.submit("second #subagent{errand}")
    terminal.wait_for("Yes, proceed")
    daemon.expect(session, reason="permission", question="exec_command: sleep 1", evidence="server")
    terminal.press_until("Enter", r"\A(?![\s\S]*Yes, proceed)")
    daemon.expect(session, state="finished", reason="turn_done")
