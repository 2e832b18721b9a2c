"""Creation, expiry and restoration of sessions."""

import os
import time

from irrlicht_daemon.sessions.rules import inputs
from support.claude import ClaudeSession, make_answer, make_prompt
from support.sandbox import wait_until


def test_session_replaces_placeholder(daemon):
    session, silent = ClaudeSession(daemon), ClaudeSession(daemon, "silent")
    placeholder_id = f"proc-{session.process.pid}"
    daemon.expect(placeholder_id, state="finished", reason="new", project="api")
    daemon.expect(f"proc-{silent.process.pid}", reason="new")
    assert daemon.call("sessions.tail", session_id=placeholder_id)["entries"] == []

    session.write(make_prompt()).expect(state="working", pid=session.process.pid)
    silent.exit()
    session.exit()
    session.expect(state="finished", reason="exited")
    wait_until(lambda: daemon.get_sessions().keys() == {session.id})
    wait_until(lambda: os.listdir(daemon.paths.instances) == [f"{session.id}.json"])  # noqa: PTH208


def test_stale_status_files_are_ignored(sandbox):
    dead, reused, alive = (ClaudeSession(sandbox, name, process=name != "b") for name in "abc")
    dead.report("busy")
    dead.exit()
    reused.process = sandbox.spawn(["sleep", "60"])
    reused.report("busy")
    earlier = time.time() - 3600
    os.utime(reused.profile / f"sessions/{reused.process.pid}.json", (earlier, earlier))
    (dead.profile / "sessions/1.json").write_text('{"pid": ')
    sandbox.start_daemon()
    alive.report("waiting", "permission prompt")
    alive.expect(state="waiting", reason="permission", confidence="high")
    assert sandbox.get_sessions().keys() == {alive.id}


def test_ttl_removes_exited_and_idles_running(sandbox):
    sandbox.configure("[general]\nfinished_ttl_minutes = 0.02")
    sandbox.start_daemon()
    exited, finished, busy = (ClaudeSession(sandbox, name).write(make_prompt()) for name in "abc")
    for session in (exited, finished, busy):
        session.expect(pid=session.process.pid)
    session_path = sandbox.paths.instances / f"{exited.id}.json"
    wait_until(session_path.exists)
    exited.exit()
    finished.write(make_answer()).expect(state="finished", idle=True)
    wait_until(lambda: exited.id not in sandbox.get_sessions() and not session_path.exists())
    busy.expect(state="working", idle=False)

    # With no status file and a transcript past the TTL, only the cwd identifies the process.
    sandbox.kill_daemon()
    for file in sandbox.paths.instances.iterdir():
        file.unlink()
    sandbox.start_daemon()
    finished.expect(pid=finished.process.pid, idle=True)
    finished.write(make_prompt()).expect(state="working", idle=False)


def test_crash_persists_until_resume(scenario):
    session = scenario.start_session().write(make_prompt())
    scenario.exit_process(session.process)
    session.expect(reason="exited", look="exited")
    scenario.apply(inputs.Crashed(session.id, "abc"))
    scenario.restart()
    session.expect(reason="exited", look="error", crashed=True, incident_id="abc")
    session.process = scenario.launch()
    session.report("idle")
    scenario.exit_process(session.process)
    session.expect(reason="exited", crashed=False, incident_id=None)
