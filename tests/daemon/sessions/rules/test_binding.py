"""Each process is bound to one live session."""

import pytest

from support import codex, pi
from support.claude import make_answer, make_prompt


def test_reused_pid_does_not_resume_session(scenario):
    session = scenario.start_session().write(make_prompt())
    scenario.exit_process(session.process)
    scenario.launch(pid=session.process.pid)
    session.expect("finished", "exited")
    assert scenario.get_session_ids() == {"s1", f"proc-{session.process.pid}"}


@pytest.mark.parametrize("is_clean", [True, False])
def test_transcript_read_after_exit(scenario, is_clean):
    session = scenario.start_session()
    records = make_prompt(at=scenario.now, cwd=session.cwd), make_answer(at=scenario.now)
    scenario.wait(1)
    scenario.exit_process(session.process, is_clean)
    successor = scenario.launch()
    session.write_verbatim(*records).expect("finished", "exited")
    assert (
        scenario.reducer.registry.records["s1"].evidence.clean_exit == session.process
    ) is is_clean
    assert scenario.get_session_ids() == {"s1", f"proc-{successor.pid}"}


def test_clear_ignores_late_records(scenario):
    old = scenario.start_session().send_hook("UserPromptSubmit").write(make_prompt(), make_answer())
    new = scenario.create_session(session_id="s2")
    new.process = old.process
    old.send_hook("SessionEnd", reason="clear")
    new.send_hook("SessionStart", source="clear").expect("finished", "new", pid=old.process.pid)
    old.write({"type": "cost-state"})
    assert scenario.get_session_ids() == {"s2"}


def test_clear_without_hooks_replaces_session(scenario):
    old = scenario.start_session().write(make_prompt(), make_answer())
    scenario.create_session(session_id="s2").write(make_prompt()).expect(pid=old.process.pid)
    changes = [(method, session.session_id) for method, session in scenario.published_changes]
    assert changes.index(("session_deleted", "s1")) < changes.index(("session_created", "s2"))
    assert scenario.get_session_ids() == {"s2"}


def test_headless_session_skips_interactive_process(scenario):
    terminal = scenario.start_session().write(make_prompt(), make_answer())
    scenario.create_session(session_id="s2").write(make_prompt(entrypoint="sdk-cli")).expect(
        pid=None
    )
    terminal.expect(pid=terminal.process.pid)


def test_status_file_corrects_guess(scenario):
    first, second = scenario.start_session(), scenario.start_session(session_id="s2")
    second.write(make_prompt()).expect(pid=first.process.pid)
    first.write(make_prompt()).report("busy")
    first.expect(pid=first.process.pid)
    second.expect(pid=second.process.pid)
    assert scenario.get_session_ids() == {"s1", "s2"}


def test_open_file_overrides_launch_order(scenario):
    scenario.start_session("codex")
    second = scenario.start_session("codex", "s2")
    second.write(codex.make_header("s2", second.cwd), codex.make_prompt(), holder=second.process)
    second.expect(pid=second.process.pid)


def test_cwd_change_keeps_process(scenario):
    session = scenario.start_session().write(make_prompt()).write(make_answer(cwd="/code/api/sub"))
    session.expect(cwd="/code/api/sub", pid=session.process.pid)


def test_resumed_session_binds_at_first_prompt(scenario):
    session = scenario.start_session("pi").write(
        pi.make_header("s1", "/code/api"), pi.make_prompt(), pi.make_answer()
    )
    scenario.exit_process(session.process)
    resumed = scenario.launch("pi")
    session.expect(reason="exited").write(pi.make_prompt()).expect("working", pid=resumed.pid)
    assert scenario.get_session_ids() == {"s1"}


def test_fork_does_not_resume_original(scenario):
    original = scenario.start_session("codex").write(
        codex.make_header("s1", "/code/api"), codex.make_prompt()
    )
    scenario.exit_process(original.process)
    process = scenario.launch("codex", "/code/api", "fork", "s1")
    scenario.create_session("codex", "s2").write(codex.make_header("s2", "/code/api")).expect(
        pid=process.pid
    )
    original.expect(reason="exited")


def test_codex_rewind_switches_transcript(scenario):
    initial_records = [codex.make_header("s1", "/code/api"), *codex.make_prompt()]
    session = scenario.start_session("codex").write(initial_records, codex.make_answer())
    session.path = session.path.with_name("rewound.jsonl")
    session.write(initial_records).expect("working", transcript_path=str(session.path))
    assert scenario.get_session_ids() == {"s1"}


def test_simultaneous_launches_bind_in_order(scenario):
    older = scenario.start_session("pi", "older")
    header = pi.make_header("older", older.cwd, scenario.now + 0.4)
    newer = scenario.start_session("pi", "newer")
    newer.write(pi.make_header("newer", newer.cwd), pi.make_prompt(), after_s=0.4)
    scenario.wait(2)
    older.write_verbatim(header, pi.make_prompt(at=scenario.now))
    older.expect(pid=older.process.pid)
    newer.expect(pid=newer.process.pid)


def test_parked_session_is_removed(scenario):
    terminal = scenario.start_session().write(make_prompt(), make_answer()).report("idle")
    terminal.report("idle", parkedJobId="s2")
    scenario.start_session(session_id="s2").report("idle")
    terminal.write({"type": "cost-state"})
    assert scenario.get_session_ids() == {"s2"}
    assert (
        terminal.agent.status_files.parse(b'{"pid": 7, "sessionId": "s3", "spare": true}') is None
    )
