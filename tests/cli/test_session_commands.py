import json
import signal

from hypothesis import given
from hypothesis import strategies as st

from irrlicht_cli.commands.sessions import find_new_entries
from support import claude
from support.claude import ClaudeSession
from support.sandbox import wait_until


def start_working_session(sandbox, prompt="Run the tests"):
    session = ClaudeSession(sandbox).write(claude.make_prompt(prompt))
    session.expect(state="working")
    return session


def test_list_tail_and_complete_session(daemon, irrlicht):
    session = start_working_session(daemon, "Say \x1b]0;gotcha\x07[bold]hello\ntwice")
    assert session.id[:8] in irrlicht("ls").stdout
    listed = json.loads(irrlicht("ls", "--json").stdout)["sessions"]
    assert session.id in [item["session_id"] for item in listed]

    result = irrlicht("rpc", "sessions.get", json.dumps({"session_id": session.id}))
    assert json.loads(result.stdout)["state"] == "working"

    tail = irrlicht("tail", session.id[:8]).stdout
    assert "[bold]hello" in tail
    assert not {"\x1b", "\x07"} & set(tail)

    words = {"COMP_WORDS": f"irrlicht tail {session.id[:4]}", "COMP_CWORD": "2"}
    completions = irrlicht(env=daemon.env | words | {"_IRRLICHT_COMPLETE": "bash_complete"})
    assert completions.stdout == f"plain,{session.id}\n"


def test_rpc_errors_go_to_stderr(daemon, irrlicht):
    for arguments in (["tail", "nobody"], ["open", "nobody"], ["rpc", "nobody"]):
        result = irrlicht(*arguments)
        assert result.returncode == 1
        assert "nobody" in result.stderr


def test_open_passes_directory_to_editor(sandbox, irrlicht):
    opened = sandbox.root / "opened"
    sandbox.install_program("code", f'echo "$@" > {opened}')
    sandbox.start_daemon()
    session = start_working_session(sandbox)
    assert irrlicht("open", session.id).returncode == 0
    wait_until(lambda: opened.exists() and str(session.cwd) in opened.read_text())


def test_watch_survives_daemon_restart(daemon, background_command):
    watch = background_command("ls", "--watch")
    watch.wait_for("No sessions")
    daemon.kill_daemon()
    watch.wait_for("Waiting for the daemon")
    daemon.start_daemon()
    watch.wait_for(start_working_session(daemon).id[:8])
    watch.process.send_signal(signal.SIGINT)
    assert (watch.process.wait(20), watch.stderr) == (130, "")


def test_watch_json_prints_each_change(daemon, background_command):
    watch = background_command("ls", "--watch", "--json")
    watch.wait_for("\n")
    watch.wait_for(start_working_session(daemon).id)
    assert json.loads(watch.stdout.splitlines()[0]) == {"sessions": []}


def test_follow_prints_each_entry_once(daemon, background_command):
    session = start_working_session(daemon, "first words")
    tail = background_command("tail", "-f", session.id)
    tail.wait_for("first words")
    daemon.kill_daemon()
    tail.wait_for("Waiting")
    session.write(claude.make_answer("last words"))
    daemon.start_daemon()
    tail.wait_for("last words")
    assert tail.stdout.count("first words") == 1


@given(st.integers(0, 20), st.integers(0, 8))
def test_sliding_window_yields_new_entries(length, growth):
    before, after = list(range(length)), list(range(length + growth))
    assert find_new_entries(before[-8:], after[-8:]) == after[length:]


def test_subscribe_streams_until_daemon_exits(daemon, background_command):
    events = background_command("rpc", "events.subscribe")
    events.wait_for("\n")
    events.wait_for(start_working_session(daemon).id)
    daemon.kill_daemon()
    assert events.process.wait(20) == 1
    snapshot, *notifications = map(json.loads, events.stdout.splitlines())
    assert snapshot["sessions"] == []
    assert "session_created" in [item["method"] for item in notifications]


def test_replay_needs_no_daemon(sandbox, irrlicht):
    session = ClaudeSession(sandbox, process=False)
    session.write(claude.make_prompt(at=1_700_000_000), claude.make_answer(at=1_700_000_125))
    result = json.loads(irrlicht("replay", session.path, "--json").stdout)
    assert [step["state"] for step in result["transitions"]][-2:] == ["working", "finished"]
    timeline = irrlicht("replay", session.path).stdout
    assert "● working   prompt            2 min\n" in timeline
    assert "50,000 tokens (25%)" in timeline


def test_watch_all_lists_exited_sessions(daemon, background_command):
    for session in [start_working_session(daemon) for _ in range(4)]:
        session.write(claude.make_answer()).expect(state="finished", pid=session.process.pid)
        session.exit()
        session.expect(look="exited")
    watch = background_command("ls", "--watch", "--all")
    watch.wait_for("Exited")
    assert "more exited" not in watch.stdout


def test_why_and_jump_without_window(daemon, irrlicht):
    session = ClaudeSession(daemon).write(claude.make_prompt(), claude.make_answer("Shall I push?"))
    session.expect(state="waiting", pid=session.process.pid)
    why = irrlicht("why", session.id[:8]).stdout
    assert "transcript" in why.splitlines()[0]
    assert f"Process {session.process.pid} runs." in why
    assert "  turn.use_newer_transcript: The transcript decides" in why
    jump = irrlicht("jump")
    assert jump.returncode == 1
    assert f"irrlicht open {session.id} terminal" in jump.stdout + jump.stderr


def test_wait_survives_daemon_restart(daemon, irrlicht, background_command):
    session = ClaudeSession(daemon).write(claude.make_prompt())
    session.expect(state="working")
    waiting = background_command("wait", session.id)
    expected_client_count = 2  # this test's call and the command
    wait_until(lambda: daemon.call("daemon.status")["clients"] >= expected_client_count)
    daemon.kill_daemon()
    daemon.start_daemon()
    assert irrlicht("wait", session.id[:8], "--timeout", "0.5").returncode == 124
    assert waiting.process.poll() is None, waiting.stderr
    session.write(claude.make_answer())
    assert waiting.process.wait(20) == 0
    assert waiting.stdout == "finished turn_done\n"
