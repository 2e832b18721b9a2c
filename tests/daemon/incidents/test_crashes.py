"""Crash detection and application restarts, through a real daemon."""

import json
import shutil
import subprocess
import sys

import psutil

from daemon.actions.steps import FAST_CONFIG, confirm_action, list_audit_entries, propose_action
from support.claude import ClaudeSession, make_answer, make_prompt, make_tool_use
from support.hooks import fire_hook
from support.sandbox import wait_until


def install_fake_journal(sandbox):
    """Return a function that appends a message to the output of the daemon's `journalctl`."""
    path = sandbox.root / "journal"
    path.touch()
    sandbox.install_program("journalctl", f"cat {path}")

    def append_message(message):
        with path.open("a") as file:
            print(json.dumps({"MESSAGE": message}), file=file)

    return append_message


def list_crashes(sandbox):
    summaries = sandbox.call("incidents.list")["incidents"]
    crashes = (incident["incident_id"] for incident in summaries if incident["kind"] == "crash")
    return [sandbox.call("incidents.get", incident_id=name) for name in crashes]


def test_only_unintended_exit_is_crash(sandbox):
    append_message = install_fake_journal(sandbox)
    sandbox.configure(FAST_CONFIG)
    names = ("quit", "finished", "signed-off", "tidied", "stopped", "left", "oom", "killed")
    sessions = {
        name: ClaudeSession(sandbox, name).write(make_prompt(), make_tool_use()) for name in names
    }
    closed = ClaudeSession(sandbox, "closed", process=False)
    terminal = sandbox.spawn(
        ["bash", "-s"], cwd=closed.cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    )
    terminal.stdin.write(b"(exec -a claude cat)\n")
    wait_until(psutil.Process(terminal.pid).children)
    closed.write(make_prompt(), make_tool_use())
    for name in ("quit", "oom"):
        sessions[name].write(make_answer())
    for name in ("tidied", "killed"):
        sessions[name].report("busy")
    sandbox.start_daemon()
    for name, session in sessions.items():
        state = "finished" if name in ("quit", "oom") else "working"
        session.expect(state=state, pid=session.process.pid)
    sessions["tidied"].expect(evidence="status_file")
    assert closed.expect(state="working")["pid"]

    confirm_action(sandbox, propose_action(sandbox, pid=sessions["stopped"].process.pid))
    sandbox.end(terminal)
    (sessions["tidied"].profile / f"sessions/{sessions['tidied'].process.pid}.json").unlink()
    sessions["tidied"].expect(evidence="transcript")
    for name in ("tidied", "quit", "finished", "signed-off"):
        sessions[name].exit()
    sessions["finished"].write(make_answer())
    if sys.platform == "linux":  # where its exit status can be learned
        sessions["left"].run_shell_command("exit 0")
        sessions["left"].expect(reason="exited")
    else:
        sessions["left"].write(make_answer()).exit()
    fire_hook(sandbox, "SessionEnd", sessions["signed-off"].id, reason="other")
    append_message(
        f"Out of memory: Killed process {sessions['oom'].process.pid} (claude) anon-rss:9kB"
    )
    sessions["oom"].exit()
    sessions["oom"].expect(reason="exited")
    sessions["killed"].exit()

    wait_until(lambda: any("in killed" in incident["title"] for incident in list_crashes(sandbox)))
    killed, oom = list_crashes(sandbox)
    assert killed["title"] == "Claude in killed ended mid-turn"
    assert "It was working (Bash: pytest), and that turn never ended." in killed["evidence"]
    assert oom["conclusion"].startswith("The kernel killed Claude in oom")
    assert "anon-rss:9kB" in oom["crash_records"][0]["text"]

    def get_failed_sessions():
        views = [view for view in sandbox.get_sessions().values() if view["look"] == "error"]
        return {view["project"]: (view["reason"], view["incident_id"]) for view in views}

    expected_failures = {
        "killed": ("exited", killed["incident_id"]),
        "oom": ("exited", oom["incident_id"]),
    }
    wait_until(lambda: get_failed_sessions() == expected_failures)
    assert sandbox.run("irrlicht", "status").stdout.split()[0] == "✗2"
    table = sandbox.run("irrlicht", "ls").stdout
    assert "✓" not in table
    assert f"irrlicht incidents {killed['incident_id']}" in table

    def list_lost_projects():
        return [session["project"] for session in sandbox.call("recovery.list")["sessions"]]

    assert list_lost_projects() == ["killed", "oom"]
    sandbox.start_agent(["claude", "-s", "--", "--resume", sessions["oom"].id], sessions["oom"].cwd)
    wait_until(lambda: list_lost_projects() == ["killed"])


def test_provisional_crash_flag_is_cleared(daemon):
    session = ClaudeSession(daemon).write(make_prompt(), make_tool_use())
    session.expect(state="working", pid=session.process.pid)
    session.exit()
    session.expect(crashed=True, incident_id=None)
    session.write(make_answer())
    session.expect(crashed=False, reason="exited")
    assert not list_crashes(daemon)


def test_restart_requires_config_and_is_limited(sandbox):
    append_message = install_fake_journal(sandbox)
    for name in ("viewer", "player", "editor"):
        (sandbox.root / "bin" / name).symlink_to(shutil.which("sleep"))
    started = sandbox.root / "started"
    sandbox.install_program("start", f'echo "$1" >>{started}')
    restart = "".join(
        f'[restart.{name}]\ncommand = ["start", "{name}"]\nmax_per_hour = 1\n'
        for name in ("viewer", "player", "editor")
    )
    sandbox.configure(FAST_CONFIG + restart)
    earlier_entry = {"at": 2e9, "event": "restarting", "action_id": None, "kind": "restart"}
    earlier_entry |= {"by": "guardian", "message": "", "context": {"application": "player"}}
    sandbox.paths.audit.write_text(json.dumps(earlier_entry) + "\n")
    running = {name: sandbox.spawn([name, "60"]) for name in ("editor", "viewer", "player")}
    sandbox.start_daemon()

    for name in ("viewer", "player"):
        append_message(
            f"Process {running[name].pid} ({name}) of user 1000 dumped core.\n\n#0 paint"
        )
    for process in running.values():
        sandbox.end(process)
    wait_until(lambda: len(list_crashes(sandbox)) == 2)
    incidents_by_application = {
        incident["application"]: incident for incident in list_crashes(sandbox)
    }
    assert incidents_by_application["viewer"]["crash_records"][0]["source"] == "systemd-coredump"
    assert wait_until(lambda: started.exists() and started.read_text()) == "viewer\n"
    assert {
        (entry["event"], entry["context"]["application"])
        for entry in list_audit_entries(sandbox)[1:]
    } == {
        ("restarting", "viewer"),
        ("done", "viewer"),
        ("refused", "player"),
    }
    assert (
        "1 restart within the hour" in incidents_by_application["player"]["actions"][-1]["message"]
    )


def test_kill_at_dialog_is_crash(daemon):
    question = {"questions": [{"question": "Which?"}]}
    last_records = {
        "plan": make_tool_use("ExitPlanMode", {"plan": "Rewrite the parser"}),
        "question": make_tool_use("AskUserQuestion", question),
        "closing": make_answer("Shall I push?"),
    }
    sessions = {
        name: ClaudeSession(daemon, name).write(make_prompt(), record)
        for name, record in last_records.items()
    }
    for session in sessions.values():
        session.expect(state="waiting", pid=session.process.pid)
    for name in ("closing", "plan", "question"):
        sessions[name].exit()
        sessions[name].expect(reason="exited")

    wait_until(lambda: len(list_crashes(daemon)) >= 2)
    lost_sessions = daemon.call("recovery.list")["sessions"]
    assert {session["project"] for session in lost_sessions} == {"plan", "question"}
    crashed = {view["project"] for view in daemon.get_sessions().values() if view["crashed"]}
    assert crashed == {"plan", "question"}
