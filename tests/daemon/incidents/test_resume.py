"""A resume succeeds only once the agent has started and keeps running."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from irrlicht_cli.text import escape_unprintable
from irrlicht_daemon.agents.session_events import Identity
from irrlicht_daemon.incidents.recovery.lost_sessions import MAX_LOST_SESSIONS
from irrlicht_daemon.sessions.resume_command import (
    build_record_resume_command,
    format_command_in_directory,
)
from irrlicht_daemon.sessions.rules.record import Record
from irrlicht_daemon.sessions.rules.registry import Registry
from support import stored_incidents as stored
from support.panes import Tmux, needs_tmux
from support.sandbox import wait_until

SECRET = "sk-ant-api03-" + "Zq7x" * 12


@pytest.fixture
def tmux(sandbox):
    tmux = Tmux(sandbox, "tmux.sock")
    sandbox.env |= {"TMUX": f"{tmux.socket},1,0", "SHELL": "/bin/sh"}
    return tmux


def start_with_lost_sessions(sandbox, *names):
    common_fields = {"cwd": str(sandbox.root), "last_seen_at": time.time(), "lost": True}
    lost = [
        stored.make_session(session_id=name, command=f"agent {name}", **common_fields)
        for name in names
    ]
    sandbox.configure("")
    (sandbox.paths.state / "blackbox.json").write_text(json.dumps({"version": 1, "lost": lost}))
    sandbox.start_daemon()


def get_resume_commands(sandbox):
    return {
        session["session_id"]: session["command"]
        for session in sandbox.call("recovery.list")["sessions"]
    }


def resume_session(sandbox, name, **params):
    result = sandbox.run(
        "irrlicht", "rpc", "recovery.resume", json.dumps({"session_ids": [name], **params})
    )
    return json.loads(result.stdout)["sessions"][0]


@needs_tmux
def test_startup_failure_keeps_session_listed(sandbox, tmux):
    sandbox.install_program("agent", f'sleep $1; echo "Bad key {SECRET}" >&2; exit 1')
    start_with_lost_sessions(sandbox, "0", "2")
    result = sandbox.run("irrlicht", "resume", "--all")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.count("Bad key") == result.stderr.count("ended with status 1") == 2
    assert SECRET not in result.stderr
    assert get_resume_commands(sandbox) == {"0": "agent 0", "2": "agent 2"}

    sandbox.daemon_process.terminate()
    sandbox.daemon_process.wait()
    sandbox.start_daemon()
    assert get_resume_commands(sandbox) == {"0": "agent 0", "2": "agent 2"}
    (sandbox.root / "bin/agent").unlink()
    assert "did not find the agent" in resume_session(sandbox, "0")["message"]


@needs_tmux
@pytest.mark.parametrize(("status", "expected_commands"), [(1, {"one": "agent one"}), (0, {})])
def test_concurrent_resumes_start_one_agent(sandbox, tmux, status, expected_commands):
    starts = sandbox.root / "starts"
    sandbox.install_program("agent", f"echo $1 >>{starts}; read status; exit $status")
    start_with_lost_sessions(sandbox, "one")
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda _: resume_session(sandbox, "one", wait_s=30)["ok"], range(2))
        assert sorted(results) == [False, True]
    assert starts.read_text() == "one\n"
    assert get_resume_commands(sandbox) == {}

    tmux("send-keys", "-t", "irrlicht:", str(status), "Enter")
    wait_until(lambda: not list((sandbox.paths.state / "resuming").iterdir()))
    assert get_resume_commands(sandbox) == expected_commands


@needs_tmux
def test_late_window_starts_nothing(sandbox, tmux):
    sandbox.install_program("agent", f"touch {sandbox.root / 'started'}")
    sandbox.env["SHELL"] = str(sandbox.install_program("slow", 'read _; exec /bin/sh "$@"'))
    start_with_lost_sessions(sandbox, "one")
    assert "in time" in resume_session(sandbox, "one", wait_s=3)["message"]
    tmux("send-keys", "-t", "irrlicht:", "Enter")
    wait_until(lambda: "given up" in tmux("capture-pane", "-p", "-t", "irrlicht:"))
    assert not (sandbox.root / "started").exists()
    assert get_resume_commands(sandbox) == {"one": "agent one"}


@needs_tmux
def test_resume_all_at_capacity(sandbox, tmux):
    sandbox.install_program("agent", "exec cat")
    start_with_lost_sessions(sandbox, *map(str, range(MAX_LOST_SESSIONS)))
    result = sandbox.run("irrlicht", "resume", "--all")
    assert (result.stderr, result.stdout.count("Reopened in tmux")) == ("", MAX_LOST_SESSIONS)
    assert get_resume_commands(sandbox) == {}


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    "special_text",
    ["it's $(a) `b` !c; *", "a\tb\x1b[2J\x9b\u202e", "two\r\nlines\n", "日本\u3000%s\\n"],
)
def test_printed_command_is_executable(sandbox, shell, special_text):
    (sandbox.root / special_text).mkdir()
    argv = ["env", f"PLACE={special_text}", "sh", "-c", 'printf %s "$PWD|$PLACE|$#"', "sh", ""]
    printed = escape_unprintable(
        format_command_in_directory(str(sandbox.root / special_text), argv)
    )
    assert (
        sandbox.run(shell, "-c", printed, text=False).stdout.decode()
        == f"{sandbox.root / special_text}|{special_text}|1"
    )


def test_default_profile_overrides_environment(sandbox, monkeypatch):
    sandbox.env["CODEX_HOME"] = str(sandbox.root / "other")
    for name in ("HOME", "CODEX_HOME"):
        monkeypatch.setenv(name, sandbox.env[name])
    sandbox.install_program("codex", 'echo "${CODEX_HOME:-usual} $*"')
    path = str(sandbox.home / ".codex/sessions/1/s.jsonl")
    record = Record(Identity("codex", "s"), 0, 0, path=path, cwd=str(sandbox.root))
    assert (
        sandbox.run("sh", "-c", build_record_resume_command(record, Registry()).command).stdout
        == "usual resume s\n"
    )


@pytest.mark.parametrize(
    ("agent", "path", "command"),
    [
        ("qwen", "run/projects/p/s.jsonl", "env QWEN_RUNTIME_DIR={home}/run qwen --resume s"),
        ("qwen", "work/projects/p/s.jsonl", "env QWEN_HOME={home}/work qwen --resume s"),
        ("gemini-cli", ".cache/.gemini/tmp/p/chats/s.jsonl", "gemini --sandbox --resume s"),
    ],
)
def test_runtime_directory_is_not_used_as_home(sandbox, monkeypatch, agent, path, command):
    home = sandbox.home.resolve()
    monkeypatch.setenv("HOME", str(home))
    (home / "work").mkdir()
    (home / "work/settings.json").touch()
    record = Record(Identity(agent, "s"), 0, 0, path=str(home / path), cwd="/code")
    assert (
        build_record_resume_command(record, Registry()).command
        == f"cd /code && {command.format(home=home)}"
    )


@needs_tmux
@pytest.mark.parametrize("owner", ["daemon", "caller"])
def test_resume_uses_tmux_tmpdir(sandbox, owner):
    directories = {name: sandbox.root / name for name in ("daemon", "caller")}
    for directory in directories.values():
        directory.mkdir()
    sandbox.install_program("agent", "sleep 60")
    sandbox.env |= {"SHELL": "/bin/sh", "TMUX_TMPDIR": str(directories["daemon"])}
    start_with_lost_sessions(sandbox, "one")
    del sandbox.env["TMUX_TMPDIR"]
    if owner == "caller":
        sandbox.env["TMUX_TMPDIR"] = str(directories["caller"])
    server_env = sandbox.env | {"TMUX_TMPDIR": str(directories[owner])}
    try:
        result = resume_session(sandbox, "one", wait_s=30)
        assert result["ok"]
        assert sandbox.run("tmux", "has-session", "-t", "irrlicht", env=server_env).returncode == 0
        assert (f"TMUX_TMPDIR={directories['daemon']} " in result["message"]) == (owner == "daemon")
    finally:
        sandbox.run("tmux", "kill-server", env=server_env)
