"""The queue's order, dismissals, jumps, and the names that select a session."""

import pytest

from irrlicht_ipc.protocol import RpcError
from support.claude import ClaudeSession, make_answer, make_prompt, make_record, make_tool_use
from support.panes import Tmux, needs_tmux
from support.sandbox import wait_until
from support.scenario import Scenario
from support.tui_agent import start_claude_in_tmux

CHOICE = {"questions": [{"question": "Which?", "options": [{"label": "Red"}]}]}


def test_queue_order_by_need():
    scenario = Scenario()
    final_records = {
        "unseen": make_answer("## Result\nAll **12** tests pass."),
        "question": make_answer("Shall I go on?"),
        "failed": make_answer("Overloaded", isApiErrorMessage=True),
        None: make_tool_use(),
        "blocked": make_tool_use("AskUserQuestion", CHOICE),
    }
    for need, final_record in final_records.items():
        scenario.start_session(session_id=str(need), cwd=f"/{need}").write(
            make_prompt(), final_record
        ).expect(need=need)
    listed = scenario.reducer.list_sessions(scenario.now)
    assert [session.need for session in listed] == ["blocked", "failed", "question", "unseen", None]
    assert listed[3].last_words == "Result All 12 tests pass."


def test_dismissal_persists_until_state_change(daemon):
    title_record = {"type": "custom-title", "customTitle": "Mine"}
    padding = [make_record("attachment", text="x" * 2**17) for _ in range(6)]
    session = ClaudeSession(daemon).write(
        {"type": "ai-title", "aiTitle": "Its"}, make_prompt(), *padding
    )
    session.expect(state="working")
    session.write(title_record, *padding, make_answer("Shall I go on?")).expect(
        need="question", title="Mine"
    )
    assert daemon.run("irrlicht", "status").stdout.partition("⚠")[0].strip() == "◔1"
    assert daemon.run("irrlicht", "dismiss", "api").returncode == 0
    assert daemon.run("irrlicht", "status").stdout.partition("⚠")[0].strip() == "✓1"
    daemon.daemon_process.terminate()
    daemon.daemon_process.wait()
    daemon.start_daemon()
    session.expect(dismissed=True, need=None, title="Mine", tokens_in=50_000)

    session.write(make_prompt(), make_tool_use("AskUserQuestion", CHOICE))
    session.expect(dismissed=False, need="blocked")
    assert "stays in the queue" in daemon.run("irrlicht", "dismiss", "api").stderr


@pytest.mark.parametrize(("text", "need"), [("Shall I go on?", "question"), ("Done.", "unseen")])
def test_undo_restores_dismissed_session(daemon, text, need):
    def restart_daemon():
        daemon.daemon_process.terminate()
        daemon.daemon_process.wait()
        daemon.start_daemon()

    session = ClaudeSession(daemon).write(make_prompt())
    session.expect(state="working")
    session.write(make_answer(text)).expect(need=need)
    assert "is not dismissed" in daemon.run("irrlicht", "dismiss", "--undo", "api").stderr
    assert daemon.run("irrlicht", "dismiss", "api").returncode == 0
    restart_daemon()
    session.expect(dismissed=True, need=None)
    with pytest.raises(RpcError, match="moved on"):
        daemon.call("sessions.undismiss", session_id="api", state_since=1)
    assert daemon.run("irrlicht", "dismiss", "--undo", "api").returncode == 0
    session.expect(dismissed=False, need=need)
    restart_daemon()
    session.expect(dismissed=False, need=need)


def test_session_selected_by_project_or_branch(daemon):
    def create_session_on_branch(directory, branch):
        session = ClaudeSession(daemon, directory)
        (session.cwd / ".git").mkdir(exist_ok=True)
        (session.cwd / ".git/HEAD").write_text(f"ref: refs/heads/{branch}\n")
        session.write(make_prompt(), make_answer()).report("idle")
        session.expect(branch=branch)
        return session

    api, web = (
        create_session_on_branch("api", "fix/auth"),
        create_session_on_branch("web", "fix/auth"),
    )
    for name in ("api", "API/fix/auth", api.id[:8], "api/Claude"):
        assert daemon.call("sessions.get", session_id=name)["session_id"] == api.id
    with pytest.raises(RpcError, match=rf"2 sessions fit .*{web.id[:8]} \(web/fix/auth, claude"):
        daemon.call("sessions.get", session_id="fix/auth")
    api.exit()
    api.expect(reason="exited")
    for name in ("fix/auth", "claude", "claude-code"):
        assert daemon.call("sessions.get", session_id=name)["session_id"] == web.id
    same_name = create_session_on_branch("claude", "main")
    assert daemon.call("sessions.get", session_id="claude")["session_id"] == same_name.id


@needs_tmux
def test_jump_cycles_through_queue(daemon):
    tmux = Tmux(daemon, "tmux")
    final_records = {
        "done": make_answer(),
        "asks": make_answer("Go on?"),
        "stuck": make_tool_use("AskUserQuestion", CHOICE),
    }
    sessions, panes = {}, {}
    for name, final_record in final_records.items():
        sessions[name], agent = start_claude_in_tmux(tmux, name)
        panes[agent.pane] = name
        sessions[name].write(make_prompt(), final_record).report(
            "waiting" if name == "stuck" else "idle"
        )
        sessions[name].expect(pid_proven=True, seen=False, pane=f"{name}:0.0")
    client = tmux.attach("stuck")
    sessions["stuck"].expect(seen=True, need="blocked")

    visited = []
    for _ in range(4):
        daemon.call("sessions.jump")
        visited.append(panes[tmux.get_client_panes()[client]])
    assert visited == ["asks", "stuck", "done", "stuck"]
    sessions["done"].expect(seen=True, need=None)


def test_spend_limit_notifies_once(sandbox):
    def read_spend_keys(client, last_key):
        keys = []
        for message in client.raw_notifications():
            if message["method"] == "notice_posted":
                keys.append(message["params"]["notice"]["key"])
            if last_key in keys:
                return [key for key in keys if key.startswith("spend")]
        return None

    today = sandbox.move_to_noon()
    sandbox.configure("[spend]\nsession_limit_usd = 0.004\ndaily_limit_usd = 0.015\n")
    sandbox.start_daemon()
    with sandbox.create_client() as client:
        client.subscribe()
        first = ClaudeSession(sandbox).write(make_prompt(), make_answer())
        assert read_spend_keys(client, f"spend:{first.id}") == [f"spend:{first.id}"]
    wait_until(lambda: (sandbox.paths.state / "spend.json").exists())
    sandbox.kill_daemon()
    sandbox.start_daemon()
    with sandbox.create_client() as client:
        client.subscribe()
        first.write(make_prompt(), make_answer(), make_prompt(), make_answer())
        assert read_spend_keys(client, f"spend:{today}") == [f"spend:{today}"]
