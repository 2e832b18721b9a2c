"""Session states from hooks, with and without a transcript."""

import pytest

from support import codex, gemini
from support.claude import make_answer, make_prompt, make_tool_result, make_tool_use

BASH = {"tool_name": "Bash", "tool_input": {"command": "rm -r build"}}


@pytest.fixture
def session(scenario):
    return scenario.start_session().send_hook("UserPromptSubmit", prompt="Clean up")


@pytest.fixture
def waiting_session(session):
    session.send_hook("PreToolUse", tool_use_id="call", **BASH)
    return session.send_hook("PermissionRequest", after_s=0.1, **BASH)


def test_full_turn_from_hooks(scenario, waiting_session):
    waiting_session.expect("waiting", "permission", question="Bash: rm -r build", confidence="high")
    waiting_session.send_hook(
        "Notification", notification_type="permission_prompt", message="Needs you"
    )
    waiting_session.expect(question="Bash: rm -r build")
    waiting_session.send_hook("PostToolUse", tool_use_id="call", **BASH).expect("working")
    waiting_session.send_hook("Stop").send_hook(
        "Notification", notification_type="idle_prompt", message="Waiting"
    )
    waiting_session.expect("finished", "turn_done", title="Clean up")
    assert waiting_session.list_published_states() == ["working", "waiting", "working", "finished"]
    waiting_session.send_hook("SessionEnd", reason="other").expect("finished", "exited")


def test_launch_without_prompt_becomes_new(scenario):
    session = (
        scenario.start_session()
        .send_hook("SessionStart", source="startup")
        .expect("working", "starting")
    )
    scenario.wait(2)
    session.expect("finished", "new")


def test_denial_or_failure_ends_turn(waiting_session):
    waiting_session.send_hook("Interrupt", reason="permission_denied").expect(
        "finished", "interrupted"
    )
    waiting_session.send_hook("UserPromptSubmit").send_hook("StopFailure", error="rate_limit")
    waiting_session.expect("finished", "error", error="rate_limit")


def test_prompt_survives_own_call_record(waiting_session):
    waiting_session.write(make_prompt(), after_s=-1).write(make_tool_use()).expect(
        "waiting", "permission"
    )


def test_prompt_survives_parallel_call(scenario):
    session = scenario.start_session("codex").write(codex.make_prompt())
    session.write(codex.make_tool_use("ls", call_id="beside"), codex.make_tool_use("rm -r build"))
    session.send_hook(
        "PreToolUse", tool_use_id="beside", tool_name="Bash", tool_input={"command": "ls"}
    )
    session.send_hook("PreToolUse", tool_use_id="call", **BASH).send_hook(
        "PermissionRequest", **BASH
    )
    session.send_hook("PostToolUse", tool_use_id="beside").write(
        codex.make_tool_result(call_id="beside")
    )
    session.expect("waiting", "permission", question="Bash: rm -r build")
    session.write(codex.make_tool_result()).expect("working")
    assert session.list_published_states() == ["working", "waiting", "working"]


def test_denied_call_ends_wait(waiting_session):
    waiting_session.write(make_tool_use(), make_tool_result("Refused")).expect("working")
    waiting_session.send_hook("PreToolUse", tool_use_id="next", tool_name="Read").expect(
        "working", tool="Read"
    )


def test_out_of_order_hooks_are_ignored(session):
    session.send_hook("PermissionRequest", **BASH).send_hook("PreToolUse", after_s=0.01, **BASH)
    session.expect("waiting")
    session.send_hook("Stop").send_hook("PostToolUse", after_s=0.01, **BASH).expect("finished")
    session.send_hook("PreToolUse", late_s=3, **BASH).expect("finished")


def test_stop_and_final_record_publish_once(session):
    session.write(make_prompt(), after_s=0.1).send_hook("Stop", last_assistant_message="Done.")
    session.write(make_answer(), after_s=0.2)
    assert session.list_published_states() == ["working", "finished"]


@pytest.mark.parametrize(
    ("trigger", "expected_state"), [("manual", "finished"), ("auto", "working")]
)
def test_compaction_restores_previous_state(scenario, session, trigger, expected_state):
    session.send_hook("PreCompact", trigger=trigger)
    session.send_hook("SubagentStop", agent_id="a1", agent_type="")
    session.send_hook("SessionStart", source="compact").expect("working", "compacting")
    session.send_hook("PostCompact", trigger=trigger).expect(expected_state)
    assert scenario.get_session_ids() == {"s1"}


def test_gemini_cancel_comes_from_transcript(scenario):
    session = (
        scenario.start_session("gemini-cli")
        .send_hook("BeforeAgent", prompt="Go")
        .write(gemini.make_prompt())
    )
    details = {"type": "exec", "command": "rm -r build"}
    session.send_hook("Notification", notification_type="ToolPermission", details=details)
    session.write(gemini.make_tool_use()).expect("waiting", question="Shell: rm -r build")
    session.write(gemini.make_record("info", "Request cancelled.")).expect(
        "finished", "interrupted"
    )


def test_killed_session_resumes_idle(scenario):
    session = (
        scenario.start_session("gemini-cli").send_hook("BeforeAgent").write(gemini.make_prompt())
    )
    scenario.exit_process(session.process)
    session.process = scenario.launch("gemini-cli")
    session.send_hook("SessionStart", source="resume")
    scenario.wait(2)
    session.expect("finished", "new", pid=session.process.pid)


def test_status_line_creates_no_session(scenario):
    scenario.create_session().send_hook("StatusLine")
    assert not scenario.get_session_ids()


@pytest.mark.parametrize("is_written", [True, False])
def test_transcript_message_overrides_hook(scenario, is_written):
    session = scenario.start_session("gemini-cli")
    session.write(
        gemini.make_header(session.id), gemini.make_prompt(), gemini.make_answer("Earlier.")
    )
    session.send_hook("BeforeAgent", prompt="Go")
    if is_written:
        session.write(gemini.make_prompt(), gemini.make_answer("It is done."))
    session.send_hook("AfterAgent", after_s=0.5, prompt_response="It is done. is done.")
    session.expect("finished", last_words="It is done." if is_written else "It is done. is done.")
