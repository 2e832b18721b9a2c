"""An ambiguous id prefix is an error that lists the candidates."""

import os

import pytest

from daemon.remote_hosts.test_over_commands import build_host_config
from irrlicht_daemon.incidents.archive import Archive
from irrlicht_ipc.models.incidents import Incident
from irrlicht_ipc.protocol import ErrorCode, RpcError
from support import stored_incidents
from support.claude import ClaudeSession, make_answer, make_prompt
from support.sandbox import temporary_sandbox
from support.ssh import wait_for_link

PREFIX = "0199aaaa"
CALLS = {
    "sessions.get": {},
    "sessions.tail": {},
    "sessions.explain": {},
    "sessions.changes": {},
    "sessions.seen": {},
    "sessions.dismiss": {},
    "sessions.jump": {},
    "sessions.open": {"target": "transcript"},
    "sessions.reply": {"text": "Go on"},
    "processes.list": {},
    "chat.send": {"text": "Why?"},
    "actions.propose": {"kind": "limit_session", "value": "4G"},
}


def create_session(sandbox, index, *, is_past=False):
    session = ClaudeSession(sandbox, f"project{index}", process=not is_past)
    session.id = f"{PREFIX}-{index}000-7000-8000-000000000000"
    session.path = session.path.with_name(f"{session.id}.jsonl")
    timestamp = 1_700_000_000 if is_past else None
    session.write(make_prompt(at=timestamp), make_answer(at=timestamp))
    if is_past:
        os.utime(session.path, (timestamp, timestamp))
    return session


def assert_ambiguous(sandbox, method, expected_ids, **params):
    with pytest.raises(RpcError) as caught:
        sandbox.call(method, **params)
    assert caught.value.code == ErrorCode.INVALID_PARAMS, method
    assert all(expected_id in str(caught.value) for expected_id in expected_ids), caught.value


@pytest.mark.parametrize("is_past", [True, False], ids=["past", "exited"])
def test_prefix_of_live_and_ended_session(sandbox, is_past):
    running, ended = create_session(sandbox, 1), create_session(sandbox, 2, is_past=is_past)
    sandbox.start_daemon()
    running.expect(pid=running.process.pid)
    if not is_past:
        ended.expect(pid=ended.process.pid)
        ended.exit()
        ended.expect(reason="exited")
    assert (ended.id in sandbox.get_sessions()) != is_past

    for prefix in (PREFIX, PREFIX[:4]):
        for method, params in CALLS.items():
            assert_ambiguous(sandbox, method, [running.id, ended.id], session_id=prefix, **params)
    assert ended.id in sandbox.run("irrlicht", "resume", PREFIX).stderr
    assert (
        ended.id in sandbox.call("recovery.resume", session_ids=[PREFIX])["sessions"][0]["message"]
    )
    for session in (running, ended):
        assert sandbox.call("sessions.tail", session_id=session.id[:10])["session_id"] == session.id
    assert sandbox.call("sessions.get", session_id="project1")["session_id"] == running.id


@pytest.mark.parametrize("past_side", ["local", "remote"])
def test_prefix_across_hosts(sandbox, past_side):
    with temporary_sandbox() as remote:
        local_session = create_session(sandbox, 1, is_past=past_side == "local")
        remote_session = create_session(remote, 2, is_past=past_side == "remote")
        for machine, incident_id in ((sandbox, "ab12"), (remote, "ab34")):
            incident = Incident.model_validate(stored_incidents.make_crash(incident_id))
            Archive(machine.paths.state / "incidents").put(incident)
        remote.start_daemon()
        sandbox.configure(build_host_config("box", remote))
        sandbox.start_daemon()
        wait_for_link(sandbox)
        remote_id = f"{remote_session.id}@box"
        sandbox.expect(remote_id if past_side == "local" else local_session.id, state="finished")

        for method in ("sessions.tail", "sessions.get"):
            assert_ambiguous(sandbox, method, [local_session.id, remote_id], session_id=PREFIX)
        assert sandbox.call("sessions.tail", session_id=f"{PREFIX}@box")["session_id"] == remote_id
        assert_ambiguous(sandbox, "incidents.get", ["ab12", "ab34@box"], incident_id="ab")
        assert sandbox.call("incidents.get", incident_id="ab3")["incident_id"] == "ab34@box"
