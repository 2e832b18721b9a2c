"""Replies typed into a real tmux pane."""

import signal

import pytest

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_ipc.protocol import RpcError
from support.claude import make_answer, make_prompt
from support.panes import Tmux, needs_tmux
from support.sandbox import wait_until
from support.tui_agent import start_claude_in_tmux

pytestmark = needs_tmux


@pytest.fixture
def waiting_agent(daemon):
    session, agent = start_claude_in_tmux(Tmux(daemon, "tmux"), "api")
    session.write(make_prompt(), make_answer("Shall I go on?")).report("idle")
    session.expect(need="question", pid_proven=True, pane="api:0.0")
    return session, agent


def get_reply_error(sandbox, text="yes", **params):
    with pytest.raises(RpcError) as raised:
        sandbox.call("sessions.reply", session_id="api", text=text, **params)
    return str(raised.value)


def test_reply_reaches_only_target_pane(daemon, waiting_agent):
    session, agent = waiting_agent
    agent.record_messages(session.path)
    other_pane, _ = agent.tmux.create_pane("split-window", "-t", agent.pane)
    agent.tmux("set", "-w", "-t", agent.pane, "synchronize-panes", "on")
    text = "yes; $(touch x) #{pane_id} C-c\n\n  Grüße, TOKEN=ghp_" + "a1B2" * 9 + "\\"
    result = daemon.run("irrlicht", "reply", "api", "-", input=text)
    assert (result.stdout, agent.read_inputs()) == ("Typed into its pane.\n", [f"{text} "])
    assert agent.tmux("capture-pane", "-p", "-t", other_pane) == agent.tmux("list-buffers") == ""
    entries = daemon.call("audit.list")["entries"]
    assert {entry["event"] for entry in entries if entry["kind"] == "reply"} == {
        "confirmed",
        "done",
    }
    assert "a1B2" not in daemon.paths.audit.read_text()


@pytest.mark.parametrize(
    ("text", "observation"), [("yes", "does not have it"), ("yes ALTERED", "a different message")]
)
def test_reply_missing_from_transcript_is_unconfirmed(daemon, waiting_agent, text, observation):
    session, agent = waiting_agent
    session.write(make_prompt(text), make_answer("Shall I push?")).report("idle")
    session.expect(question="Shall I push?")
    if "ALTERED" in text:
        agent.record_messages(session.path)
    result = daemon.run("irrlicht", "reply", "api", text)
    assert (result.returncode, result.stdout) == (1, "")
    assert "unconfirmed" in result.stderr
    assert observation in result.stderr
    events = {entry["event"] for entry in daemon.call("audit.list")["entries"]}
    assert events & {"done", "unconfirmed"} == {"unconfirmed"}


def test_reply_requires_idle_empty_prompt(daemon, waiting_agent):
    session, agent = waiting_agent
    stale_state_since = session.expect()["state_since"]
    for text, expected_error in (
        ("!ls", "command"),
        ("/clear", "command"),
        ("a\x1b[201~", "U+001B"),
        ("\ufeff!ls", "U+FEFF"),
        ("a\tb", "tab"),
    ):
        assert expected_error in get_reply_error(daemon, text)

    agent.press("half a thought")
    wait_until(lambda: "half a thought" in agent.capture_screen())
    assert "something is typed" in get_reply_error(daemon)
    agent.press("Enter")
    wait_until(agent.read_inputs)

    session.write(make_prompt()).report("busy")
    session.expect(state="working")
    assert "working" in get_reply_error(daemon)
    session.write(make_answer("Shall I push?")).report("idle")
    session.expect(question="Shall I push?")
    assert "moved on" in get_reply_error(daemon, state_since=stale_state_since)

    agent.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: "Stopped" in agent.capture_screen())
    assert "suspended" in get_reply_error(daemon)
    agent.process.send_signal(signal.SIGCONT)
    assert "not in the foreground" in get_reply_error(daemon) or "suspended" in get_reply_error(
        daemon
    )
    agent.process.kill()
    session.expect(reason="exited")
    assert "exited" in get_reply_error(daemon, "touch ran")
    assert agent.read_inputs() == ["half a thought"]
    assert "touch ran" not in agent.capture_screen()


def test_reply_waits_for_prompt_to_render(daemon, waiting_agent):
    session, agent = waiting_agent
    agent.record_messages(session.path)
    agent.show("Still drawing")
    assert "shows no prompt" in get_reply_error(daemon)

    reply = daemon.spawn(["irrlicht", "reply", "api", "yes"])
    wait_until(lambda: daemon.paths.audit.read_text().count('"confirmed"') == 2)
    (agent.cwd / "dialog").unlink()
    assert (reply.wait(), agent.read_inputs()) == (0, ["yes "])


def test_exit_during_reply_sends_shell_nothing(daemon, waiting_agent):
    _, agent = waiting_agent
    assert "exited" in get_reply_error(daemon, "DIE\ntouch ran\n")
    agent.press("echo the end", "Enter")
    wait_until(lambda: agent.capture_screen().count("the end") == 2)
    assert not (agent.cwd / "ran").exists()


def test_agent_cannot_reply_to_another(daemon, waiting_agent):
    other = daemon.start_agent(["claude"], daemon.root / "web")
    other.stdin.write(b"irrlicht reply api yes >said 2>&1\n")
    output_path = daemon.root / "web/said"
    wait_until(lambda: output_path.exists() and "only a person" in output_path.read_text())
    assert waiting_agent[1].read_inputs() == []


RULE = "─" * 20


@pytest.mark.parametrize(
    ("agent", "screen", "typed"),
    [
        ("claude-code", f"{RULE}\n❯\xa0\x1b[7m \x1b[0m\n{RULE}", ""),
        ("claude-code", f"{RULE}\n❯\xa0\x1b[7mh\x1b[0m\n{RULE}", "h"),
        ("claude-code", f"{RULE}\n❯ \x1b[38;2;2;2;2mhi\x1b[38;5;2m you\n{RULE}", "hi you"),
        ("claude-code", f"{RULE}\n❯\n  below\n{RULE}", "below"),
        ("claude-code", f"─── ↑ 1 more {RULE}\n  scrolled\n{RULE}", "scrolled"),
        ("claude-code", f"{RULE}\n! \n{RULE}", None),
        ("codex", f"{RULE}\n\x1b[1m›\x1b[0m \x1b[2mAsk Codex\x1b[0m\n{RULE}\n  model", ""),
        ("pi", f"\x1b[2m{RULE}\n\x1b[0;7m \x1b[0m\n\x1b[2m{RULE}\n/api\n1%/128k", ""),
        ("pi", f"\x1b[2m{RULE}\n\x1b[0mhi\n\x1b[2m{RULE}\n/api\n1%/128k", "hi"),
        ("gemini-cli", f"{RULE}\n▄▄\n >   Type your message or @path/to/file\n▀▀", ""),
        ("gemini-cli", f"{RULE}\n▄▄\n !   Type your shell command\n▀▀", None),
        ("claude-code", "me@host:~$", None),
    ],
)
def test_placeholder_is_not_typed_text(agent, screen, typed):
    assert AGENTS[agent].screen.patterns.parse_typed_text("", screen) == typed
