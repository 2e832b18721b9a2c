"""How the states of a parent and its subagents depend on each other."""

import pytest

from support import codex
from support.claude import make_answer, make_prompt, make_tool_result, make_tool_use
from support.scenario import TTL_S

CHILD = {"agent_id": "a1", "agent_type": "general-purpose"}


@pytest.fixture
def parent(scenario):
    launched = make_tool_result(toolUseResult={"agentId": "a1", "status": "async_launched"})
    return scenario.start_session().write(make_prompt(), make_tool_use("Agent"), launched)


@pytest.fixture
def child(scenario, parent):
    return scenario.create_session(session_id="agent-a1", parent="s1").write(
        make_prompt(), make_tool_use()
    )


def test_parent_works_until_subagent_result(scenario, parent, child):
    parent.write(make_answer())
    scenario.wait(2 * TTL_S)
    parent.expect("working", "subagents", tool="Bash: pytest")
    child.expect("working", parent_session_id="s1", pid=None)
    child.write(make_answer("Anything else?")).expect("finished")
    parent.write(make_prompt("<task-notification><task-id>a1</task-id>")).write(make_answer())
    assert parent.list_published_states() == ["working", "finished"]


def test_parent_waits_with_subagent(parent, child):
    parent.send_hook("PermissionRequest", tool_name="Bash", tool_input={"command": "rm x"}, **CHILD)
    parent.send_hook("Stop", background_tasks=[{"id": "a1", "type": "subagent"}])
    for session in (parent, child):
        session.expect("waiting", "permission", question="Bash: rm x")
    parent.send_hook("PostToolUse", tool_name="Bash", **CHILD).expect("working", "subagents")


def test_subagent_stop_leaves_parent_working(parent, child):
    parent.send_hook("SubagentStop", **CHILD).expect("working")
    child.expect("finished", "turn_done")


def test_subagents_exit_with_parent(scenario, parent, child):
    scenario.exit_process(parent.process)
    child.expect("finished", "exited")
    scenario.wait(TTL_S)
    assert not scenario.get_session_ids()


def test_resumed_parent_ignores_ended_subagent(scenario):
    parent = scenario.start_session("codex").write(
        codex.make_header("s1", "/code/api"), codex.make_prompt()
    )
    child = scenario.create_session("codex", "c1", parent="s1").write(
        codex.make_prompt(), codex.make_tool_use()
    )
    scenario.exit_process(parent.process)
    scenario.launch("codex")
    parent.write(codex.make_prompt()).write(codex.make_answer()).expect("finished", "turn_done")
    assert child.list_published_states() == ["working", "finished"]


def test_parent_status_confirms_subagent(parent, child):
    child.expect("working", confidence="low")
    parent.report("busy")
    child.expect("working", confidence="high")
