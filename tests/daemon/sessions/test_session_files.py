"""Recovery of the stored session files."""

import json

from support.claude import ClaudeSession, make_answer, make_prompt
from support.sandbox import wait_until


def read_stored_session(sandbox, session):
    path = sandbox.paths.instances / f"{session.id}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def test_exact_recovery_after_sigkill(daemon):
    running, exiting = (
        ClaudeSession(daemon, name).write(make_prompt(), make_answer()) for name in "ab"
    )
    for session in (running, exiting):
        wait_until(
            lambda current=session: (
                read_stored_session(daemon, current).get("pid") == current.process.pid
            )
        )
    before = running.expect(state="finished")
    assert read_stored_session(daemon, running).keys() == before.keys()
    running.write(*(make_answer() for _ in range(500)))
    daemon.kill_daemon()

    running.write(make_answer(), make_prompt())
    exiting.write(make_prompt()).exit()
    new_session = ClaudeSession(daemon, "c").write(make_prompt())
    daemon.start_daemon()
    usage = {"input": 5020, "output": 50_200, "cache_read": 502 * 49_990, "cache_write": 0}
    running.expect(state="working", usage=usage, pid=before["pid"], first_seen=before["first_seen"])
    exiting.expect(state="finished", reason="exited")
    new_session.expect(state="working", pid=new_session.process.pid)
    assert len(daemon.get_sessions()) == 3


def test_corrupt_files_quarantined_foreign_kept(sandbox):
    truncated, shared = (
        ClaudeSession(sandbox, name, process=False).write(make_prompt()) for name in "ab"
    )
    directory = sandbox.paths.instances
    directory.mkdir(parents=True)
    corrupt = {truncated.id: '{"session_id": "', "empty": "", "odd": '{"pid_birth": []}'}
    foreign = {name: json.dumps({"session_id": name}) for name in (shared.id, "other")}
    for name, content in (corrupt | foreign).items():
        (directory / f"{name}.json").write_text(content)
    (directory / ".irrlicht-draft.tmp").touch()
    (sandbox.paths.state / "retired.json").write_text("[")

    sandbox.start_daemon()
    shared.expect(state="working")
    wait_until(lambda: read_stored_session(sandbox, truncated).get("state") == "working")
    sources = {source["name"]: source for source in sandbox.call("daemon.status")["sources"]}
    assert "was damaged" in sources["store"]["problem"]
    sandbox.daemon_process.terminate()
    sandbox.daemon_process.wait()

    quarantined = {
        path.name.split(".")[0]: path.read_text() for path in directory.glob("*.damaged-*")
    }
    assert quarantined == corrupt
    assert {name: (directory / f"{name}.json").read_text() for name in foreign} == foreign
    assert not list(directory.glob(".*"))
