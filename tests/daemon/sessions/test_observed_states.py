"""The priority of terminal and process evidence over what an agent reports."""

import pytest

from irrlicht_daemon.agents.session_events import Status
from irrlicht_daemon.sessions.rules import inputs
from irrlicht_daemon.sessions.rules.by_process import extract_words
from irrlicht_daemon.sessions.rules.explanation import explain_state
from support import claude, codex, gemini, pi


def report_screen(session, state, reason):
    session.scenario.wait(0.5)
    status = Status(state, reason, session.scenario.now)
    session.scenario.apply(inputs.LiveReported(session.id, "terminal", status))
    return session


def report_process(session, *commands, **fields):
    children = tuple(
        inputs.ChildProcess(session.scenario.now, extract_words(command)) for command in commands
    )
    session.scenario.apply(
        inputs.ProcessStateReported(session.id, inputs.ProcessState(children, **fields))
    )
    return session


@pytest.fixture
def tool_session(scenario):
    session = scenario.start_session("gemini-cli")
    return session.write(
        gemini.make_header(session.id), gemini.make_prompt(), gemini.make_tool_use("make test")
    )


@pytest.fixture
def waiting_session(scenario):
    call = {"tool_name": "Bash", "tool_input": {"command": "cd api && make test"}}
    return (
        scenario.start_session("codex")
        .send_hook("UserPromptSubmit")
        .send_hook("PermissionRequest", **call)
    )


def test_terminal_reports_prompt_and_answer(tool_session):
    report_screen(tool_session, "waiting", "permission")
    tool_session.expect("waiting", "permission", question="run_shell_command: make test")
    tool_session.expect(confidence="high", evidence="terminal")
    report_process(report_screen(tool_session, "working", "tool")).scenario.wait(5)
    tool_session.expect("working", "tool")


def test_screen_status_ends_with_turn(tool_session):
    report_screen(tool_session, "waiting", "permission")
    tool_session.write(gemini.make_tool_use(status="cancelled")).expect("finished", "interrupted")


def test_screen_retry_overrides_status_file(scenario):
    session = scenario.start_session().write(claude.make_prompt()).report("busy")
    report_screen(session, "working", "retrying").expect("working", "retrying")
    session.write(claude.make_answer()).report("idle").expect("finished", "turn_done")


def test_input_box_keeps_closing_question(tool_session):
    tool_session.write(
        gemini.make_tool_use(status="success"), gemini.make_answer("Shall I apply it?")
    )
    report_screen(tool_session, "working", "tool").expect("waiting", "question")


def test_retry_lasts_until_turn_end(scenario):
    session = scenario.start_session("gemini-cli")
    report_screen(
        session.write(gemini.make_header(session.id), gemini.make_prompt()), "working", "retrying"
    )
    session.write(gemini.make_answer()).expect("working", "retrying")
    scenario.wait(1)
    session.expect("finished", "turn_done")


def test_background_command_shows_after_turn(tool_session):
    report_screen(tool_session, "working", "background").expect("working", "tool")
    tool_session.write(gemini.make_answer()).scenario.wait(1)
    tool_session.expect("finished", "background")
    tool_session.write(gemini.make_prompt(), gemini.make_answer("Shall I stop it?")).scenario.wait(
        1
    )
    tool_session.expect("waiting", "question")


def test_screen_reports_pi_retry_and_cancel(scenario):
    session = scenario.start_session("pi").write(
        pi.make_prompt(), pi.make_reply([], "error", errorMessage="429")
    )
    session.write(pi.make_record("context_edit", replacement=None), after_s=0.05)
    report_screen(session, "working", "prompt").expect("working", "prompt")
    report_screen(session, "finished", "interrupted").expect("finished", "interrupted")
    scenario.wait(400)
    session.expect("finished", "interrupted")
    session.write(pi.make_prompt()).expect("working", "prompt")


def test_dismissed_plan_finishes_turn(scenario):
    session = scenario.start_session("codex")
    session.write(codex.make_header(session.id, session.cwd), codex.make_prompt())
    session.write(codex.make_answer("<proposed_plan>Do it</proposed_plan>")).expect(
        "waiting", "plan"
    )
    report_screen(session, "finished", "turn_done").expect("finished", "turn_done")


def test_matching_child_ends_prompt(waiting_session):
    report_process(waiting_session, "/bin/sh -c paplay ding.wav").scenario.wait(
        5
    )  # the user's own hook
    waiting_session.expect("waiting", "permission")
    report_process(waiting_session, "make test").expect(
        "working", "tool", confidence="high", evidence="process"
    )


def test_unrelated_child_is_guessed_approval(waiting_session):
    waiting_session.scenario.wait(5)
    report_process(waiting_session, "pytest").expect("waiting", "permission")
    waiting_session.scenario.wait(1)
    waiting_session.expect("working", "tool", confidence="low")
    report_process(waiting_session).expect("waiting", "permission", confidence="high")


def test_call_without_child_is_guessed_prompt(tool_session):
    report_process(tool_session).expect("working", "tool")
    tool_session.scenario.wait(2)
    tool_session.expect("waiting", "permission", confidence="low")
    reducer = tool_session.scenario.reducer
    view = reducer.get_session(tool_session.id, tool_session.scenario.now)
    assert (
        "That is a guess"
        in explain_state(view, reducer.registry, tool_session.scenario.now).summary
    )
    report_process(tool_session, "bash -c make test").expect("working", "tool")


def test_guess_is_not_restored(tool_session):
    report_process(tool_session).scenario.wait(2)
    tool_session.scenario.restart()
    assert tool_session.scenario.reducer.get_session(tool_session.id, 0).state != "waiting"


def test_suspension_applies_only_mid_turn(tool_session):
    report_process(tool_session, suspended_at=tool_session.scenario.now).expect(
        "waiting", "suspended"
    )
    tool_session.write(gemini.make_tool_use(status="cancelled")).expect("finished", "interrupted")
