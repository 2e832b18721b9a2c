"""With any one value mutated, no parser raises and every session view is valid JSON."""

import json
import math
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from irrlicht_daemon.agents import reading
from irrlicht_daemon.agents.hooks import parse_hook
from irrlicht_daemon.agents.jsonl import JsonlAgent
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.sessions.rules.inputs import TranscriptRead
from support import claude, codex, gemini, pi
from support.scenario import START, TTL_S, Scenario, flatten
from support.transcript_fixtures import TRANSCRIPT_STEPS

QUESTION_ARGUMENTS = {"questions": [{"question": "Which?"}]}
AGENT_SPECIFIC_RECORDS = {
    "claude-code": [
        claude.make_tool_use("AskUserQuestion", QUESTION_ARGUMENTS, START),
        claude.make_tool_result(
            at=START, toolUseResult={"agentId": "a1", "status": "async_launched"}
        ),
        claude.make_record(
            "system", START, subtype="compact_boundary", compactMetadata={"postTokens": 1}
        ),
    ],
    "codex": [
        codex.make_header("s1", "/a", START),
        codex.make_token_count(5, START),
        codex.make_quota(1, 2e9, START),
    ],
    "pi": [pi.make_header("s1", "/a", START), pi.make_tool_result(START)],
    "gemini-cli": [gemini.make_header("s1", START), {"$set": {"messages": []}}],
}
COMMON_BUILDERS = {
    "claude-code": (claude.make_prompt, claude.make_tool_use, claude.make_answer),
    "codex": (codex.make_prompt, codex.make_tool_use, codex.make_answer),
    "pi": (pi.make_prompt, pi.make_tool_use, pi.make_answer),
    "gemini-cli": (gemini.make_prompt, gemini.make_tool_use, gemini.make_answer),
}
RECORDS = {
    agent: flatten([*AGENT_SPECIFIC_RECORDS[agent], *(build(at=START) for build in builders)])
    for agent, builders in COMMON_BUILDERS.items()
}
RECORDS |= {agent: [record for record, _ in steps] for agent, steps in TRANSCRIPT_STEPS.items()}
CALL = {
    "type": "tool",
    "name": "question",
    "state": {"status": "completed", "input": QUESTION_ARGUMENTS},
}
REPLY = {"time": {"created": 1, "completed": 2}, "tokens": {"input": 1}, "content": [CALL]}
RECORDS["opencode"] = [
    {"type": kind, "id": kind, "session": "s1", "at": START * 1000, "data": data}
    for kind, data in [("user", {"text": "Go"}), ("assistant", REPLY), ("session", REPLY)]
]
PAYLOAD = {
    "session_id": "s1",
    "cwd": "/a",
    "model": {"id": "m"},
    "context_window": {"context_window_size": 1},
    "rate_limits": {"five_hour": {"used_percentage": 1, "resets_at": 2e9}},
    "tool_name": "AskUserQuestion",
    "tool_input": QUESTION_ARGUMENTS,
    "notification_type": "ToolPermission",
    "details": {"command": "ls"},
    "background_tasks": [{"id": "a1", "type": "subagent"}],
    **dict.fromkeys(["agent_id", "prompt", "error", "reason", "source", "trigger"]),
}
EVENTS = """
    SessionStart UserPromptSubmit PreToolUse PermissionRequest Notification PostToolUse PreCompact
    PostCompact SubagentStart SubagentStop Stop StopFailure Interrupt SessionEnd StatusLine
"""
EXTREME_TIMES = ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59"]
INVALID_VALUES = [
    None,
    True,
    -1,
    10**30,
    math.nan,
    math.inf,
    "",
    "s1",
    "clear",
    "\0?",
    [],
    [[]],
    {},
]


def generate_mutations(value):
    """Yield copies of `value` in which one nested value is removed or replaced."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield {name: member for name, member in value.items() if name != key}
            yield from (
                value | {key: mutated}
                for mutated in [*INVALID_VALUES, *EXTREME_TIMES, *generate_mutations(item)]
            )
    elif isinstance(value, list) and value:
        yield from (
            [mutated, *value[1:]] for mutated in [*INVALID_VALUES, *generate_mutations(value[0])]
        )


def replay_records(agent, lines):
    scenario = Scenario()
    memo = {}
    session = scenario.start_session(agent)
    for line in lines:
        if isinstance(session.agent, JsonlAgent):
            session.agent.identify(session.path, line)
        session.agent.parse_spends(line, memo)
        entries = tuple(reading.parse_records(session.agent, [line], Counter()))
        scenario.apply(
            TranscriptRead(session.identity, str(session.path), entries, scenario.now, False)
        )
    assert_valid_state(scenario)


def assert_valid_state(scenario):
    sessions = scenario.reducer.list_sessions(scenario.now)
    for model in [*sessions, *scenario.quotas.list_quotas()]:
        json.dumps(model.model_dump(), allow_nan=False)
    assert sum(session.pid is not None for session in sessions) == 1
    scenario.wait(2 * TTL_S)


@pytest.mark.parametrize("agent", AGENTS)
def test_mutated_record_values(agent):
    for record in RECORDS[agent]:
        replay_records(agent, claude.encode_records(generate_mutations(record)).splitlines())


@given(st.sampled_from(list(AGENTS)), st.integers(0, 400), st.integers(0, 30), st.binary())
def test_corrupt_record_bytes(agent, start, length, noise):
    lines = claude.encode_records(RECORDS[agent]).splitlines()
    replay_records(agent, [line[:start] + noise + line[start + length :] for line in lines])


hook_strategy = st.tuples(
    st.sampled_from(EVENTS.split()), st.sampled_from(list(generate_mutations(PAYLOAD)))
)


@given(st.lists(hook_strategy, min_size=15, max_size=30))
def test_mutated_hooks_in_any_order(hook_calls):
    scenario = Scenario()
    session = scenario.start_session().write(claude.make_prompt())
    for name, payload in hook_calls:
        scenario.wait(0.5)
        events = []
        with suppress(ValueError):
            events = parse_hook(session.agent, payload | {"hook_event_name": name}, scenario.now)
        for event in events:
            scenario.apply(event)
    assert_valid_state(scenario)
