"""Discovery and watching of the agents' directories and transcripts."""

import os
import shutil
import subprocess
import time

import psutil

from irrlicht_daemon.agents.base import Launch
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.config import Config
from irrlicht_daemon.sessions.collectors.agent_dirs import AgentDirs
from support.claude import (
    ClaudeSession,
    make_answer,
    make_expected_usage,
    make_prompt,
    make_tool_use,
)
from support.sandbox import wait_until


def test_late_and_recreated_roots(daemon):
    ClaudeSession(daemon, "late", process=False).write(make_prompt()).expect(state="working")
    root = daemon.home / ".claude/projects"
    for remove in (shutil.rmtree, lambda path: path.rename(daemon.root / "moved")):
        remove(root)
        session = ClaudeSession(daemon, "again", process=False).write(make_prompt())
        session.expect(state="working")
        session.write(make_answer()).expect(state="finished")

    concurrent_sessions = [
        ClaudeSession(daemon, f"p{index}", process=False).write(make_prompt())
        for index in range(20)
    ]
    for session in concurrent_sessions:
        session.expect(state="working")
    assert not any(source["restarts"] for source in daemon.call("daemon.status")["sources"])


def test_profile_discovery(sandbox):
    sandbox.configure('[agents.claude-code]\nfolders = ["~/configured"]')
    sandbox.start_agent(["claude"], sandbox.root / "typo", CLAUDE_CONFIG_DIR="~no-such-user/claude")
    sandbox.start_daemon()
    unnamed, *named = (
        ClaudeSession(sandbox, f"in{profile}", process=False, profile=profile).write(make_prompt())
        for profile in ("unnamed", ".claude-work", "configured", "exported")
    )
    agent = sandbox.start_agent(["claude"], named[-1].cwd, CLAUDE_CONFIG_DIR=str(named[-1].profile))
    for session in named:
        session.expect(state="working")
    named[-1].write(make_tool_use()).expect(pid=agent.pid, reason="tool")
    assert unnamed.id not in sandbox.get_sessions()


def test_partial_truncated_and_replaced_transcripts(daemon):
    session = ClaudeSession(daemon, process=False).write(make_prompt())
    record = session.encode(make_answer())
    session.append(record[:50])
    session.expect(state="working")
    session.append(record[50:])
    session.expect(state="finished", usage=make_expected_usage(1))
    assert not any(daemon.call("daemon.status")["skipped_rows"].values())

    session.append(session.encode(make_answer())[:50])  # its writer was killed
    session.write(make_prompt()).expect(state="working", reason="prompt")

    session.path.write_bytes(session.encode(make_answer()))
    session.expect(state="finished")

    temporary_path = session.path.with_suffix(".tmp")
    temporary_path.write_bytes(session.encode(make_prompt("x" * 5000), make_tool_use()))
    temporary_path.replace(session.path)
    session.expect(reason="tool")
    session.write(make_answer()).expect(state="finished")


def test_special_files_are_ignored(daemon):
    session = ClaudeSession(daemon, process=False).write(make_prompt())
    session.expect(state="working")
    directory = session.path.parent
    os.mkfifo(directory / "pipe.jsonl")
    (directory / "binary.jsonl").write_bytes(bytes(range(256)) * 100)
    (directory / "folder.jsonl").mkdir()
    (directory / "loop").symlink_to(directory)
    (directory / "dangling.jsonl").symlink_to("nowhere")
    session.write(make_answer()).expect(state="finished")
    ClaudeSession(daemon, "next", process=False).write(make_prompt()).expect(state="working")
    assert len(daemon.get_sessions()) == 2
    assert not any(source["restarts"] for source in daemon.call("daemon.status")["sources"])


def test_old_transcript_needs_running_agent(sandbox):
    old_time = time.time() - 86_400
    abandoned = ClaudeSession(sandbox, "abandoned", process=False)
    running = ClaudeSession(sandbox, "running")
    for session in (abandoned, running):
        session.write(make_prompt("Old work", old_time), make_answer(at=old_time))
        os.utime(session.path, (old_time, old_time))
    running.report("idle")
    sandbox.start_daemon()
    running.expect(title="Old work", pid=running.process.pid, usage=make_expected_usage(1))
    assert sandbox.get_sessions().keys() == {running.id}

    abandoned.write(make_prompt(), make_answer()).expect(usage=make_expected_usage(2))


def test_discovered_directory_survives_restart(daemon):
    session = ClaudeSession(daemon, process=False, profile="elsewhere")
    session.process = daemon.start_agent(
        ["claude"], session.cwd, CLAUDE_CONFIG_DIR=str(session.profile)
    )
    session.write(make_prompt()).expect(state="working", pid=session.process.pid)
    session_path = daemon.paths.instances / f"{session.id}.json"
    wait_until(lambda: session_path.exists() and "elsewhere" in session_path.read_text())
    daemon.kill_daemon()
    session.write(make_answer()).exit()
    daemon.start_daemon()
    assert session.expect(reason="exited", tokens_in=50_000)["transcript_path"] == str(session.path)


def test_missing_directories_are_awaited_in_order(sandbox, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": str(sandbox.home)})
    (sandbox.home / ".claude.json").touch()
    agent_dirs = AgentDirs()
    sessions = sandbox.home / ".pi/agent/sessions"
    assert (agent_dirs.get_roots(Config()), agent_dirs.awaited_paths) == (set(), set())
    agent_dirs.register_launch(AGENTS["pi"], Launch(argv=("pi",)))
    for directory in (*reversed(sessions.parents[:2]), sessions):
        assert (agent_dirs.get_roots(Config()), agent_dirs.awaited_paths) == (set(), {directory})
        directory.mkdir()
    assert [root.path for root in agent_dirs.get_roots(Config())] == [sessions.resolve()]
    assert not agent_dirs.awaited_paths


def test_spare_process_creates_no_session(sandbox):
    spare = "(exec -a claude cat <&3) & echo $!; wait"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    argv = ["claude bg-pty-host", "-c", f"exec 3<&0; {spare}"]
    host = sandbox.spawn(argv, executable=shutil.which("bash"), cwd=sandbox.root, **pipes)
    spare_process = psutil.Process(int(host.stdout.readline()))
    wait_until(lambda: spare_process.cmdline() == ["claude"])
    session = ClaudeSession(sandbox).write(make_prompt())
    sandbox.start_daemon()
    session.expect(state="working", pid=session.process.pid)
    assert list(sandbox.get_sessions()) == [session.id]
