"""Claude Code's status file, and agents' records that retract the previous one."""

import json

import pytest

from irrlicht_daemon.agents.base import Launch
from irrlicht_daemon.agents.decoding import extract_error_message
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.config import Config
from irrlicht_daemon.sessions.collectors.agent_dirs import AgentDirs
from support import gemini, pi
from support.claude import make_answer, make_prompt

ERROR_BODY = json.dumps(
    {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down"}}
)


def test_background_shell_finishes_turn(scenario):
    session = scenario.start_session().write(make_prompt(), make_answer()).report("shell")
    session.expect("finished", "background", look="working")
    session.report("waiting", "dialog open").expect("finished", "background")
    session.report("idle").expect("finished", "turn_done")


def test_only_mid_turn_dialog_waits(scenario):
    session = scenario.start_session().write(make_prompt()).report("busy")
    session.report("waiting", "dialog open").expect("waiting", "question")
    session.report("busy").write(make_answer())
    session.report("waiting", "dialog open").expect("finished", "turn_done")
    session.write(make_prompt()).report("busy").report("idle")
    session.report("waiting", "dialog open").expect("finished", "interrupted")


@pytest.mark.parametrize(
    ("waiting_for", "reason"),
    [("input needed", "question"), ("sandbox request", "permission"), ("novel", "question")],
)
def test_waiting_for_maps_to_reason(scenario, waiting_for, reason):
    scenario.start_session().write(make_prompt()).report("waiting", waiting_for).expect(
        "waiting", reason
    )


def test_derived_name_is_not_title(scenario):
    session = scenario.start_session().write(make_prompt("Fix it"))
    session.report("busy", name="api-f0", nameSource="derived").expect(title="Fix it")
    session.report("busy", name="Release", nameSource="user").expect(title="Release")


def test_pi_retry_shows_no_failure(scenario):
    failed = pi.make_reply([], "error", errorMessage=f"429 {ERROR_BODY}")
    session = scenario.start_session("pi").write(pi.make_prompt()).write(failed).expect("working")
    session.write(pi.make_record("context_edit", replacement=None), after_s=0.05)
    scenario.wait(60)
    session.expect("working", "retrying")
    scenario.wait(300)  # cancelling a retry writes nothing
    session.expect("finished", "error", error="429 Slow down")


def test_pi_context_edit_is_not_retry(scenario):
    session = scenario.start_session("pi").write(pi.make_prompt(), pi.make_answer())
    session.write(pi.make_record("context_edit", replacement=None)).expect("finished", "turn_done")


def test_gemini_text_before_call_continues_turn(scenario):
    session = scenario.start_session("gemini-cli").write(gemini.make_prompt())
    session.write(gemini.make_answer("Shall we see?", id="reply")).expect("working")
    session.write(gemini.make_tool_use(), after_s=0.05)
    scenario.wait(5)
    session.expect("working", "tool")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            f"[API Error: {json.dumps({'error': {'message': ERROR_BODY}})}]",
            "[API Error: Slow down]",
        ),
        ('500 {"error": {"mess', '500 {"error": {"mess'),
        ('Bad input {"a": 1}', 'Bad input {"a": 1}'),
    ],
)
def test_error_body_is_parsed(text, expected):
    assert extract_error_message(text) == expected


@pytest.mark.parametrize(("setting", "is_watched"), [("kept", True), (".", False), ("\0", False)])
def test_pi_session_directory_setting(tmp_path, monkeypatch, setting, is_watched):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("api/.pi", "api/kept"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "api/.pi/settings.json").write_text(json.dumps({"sessionDir": setting}))
    agent_dirs = AgentDirs()
    agent_dirs.register_launch(AGENTS["pi"], Launch(str(tmp_path / "api")))
    watched = [root.path for root in agent_dirs.get_roots(Config())]
    expected = [tmp_path.resolve() / "api/kept"] if is_watched else []
    assert watched == expected


@pytest.mark.parametrize("last_call", ["complete_task", "read_file"])
def test_gemini_subagent_end(scenario, last_call):
    parent = scenario.start_session("gemini-cli").write(gemini.make_prompt())
    child = scenario.create_session("gemini-cli", "child", parent="s1").write(gemini.make_prompt())
    child.write(gemini.make_answer("", toolCalls=[{"id": "last", "name": last_call}]))
    child.expect("finished" if last_call == "complete_task" else "working")
    completed_call = {"id": "call", "name": "invoke_agent", "status": "success", "agentId": "child"}
    parent.write(gemini.make_answer("", toolCalls=[completed_call])).write(gemini.make_answer())
    scenario.wait(1)
    parent.expect("finished", "turn_done")


def test_gemini_start_hook_keeps_new_state(scenario):
    scenario.start_session("gemini-cli").send_hook("SessionStart", source="startup").expect(
        "finished", "new"
    )


def test_stale_idle_status_is_not_interruption(scenario):
    session = (
        scenario.start_session()
        .send_hook("SessionStart", source="startup")
        .report("idle", after_s=0.1)
    )
    session.send_hook("UserPromptSubmit", after_s=10).expect("working", "prompt")
