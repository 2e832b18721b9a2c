"""Copilot CLI, Kimi Code and Qwen Code: the state after each record, and the token totals."""

import json

import pytest

from irrlicht_daemon.agents.registry import AGENTS
from support.scenario import Scenario
from support.transcript_fixtures import (
    COPILOT_USAGE,
    QWEN_USAGE,
    TRANSCRIPT_STEPS,
    make_copilot_record,
    make_qwen_event,
)


def parse_spends(name, records):
    memo = {}
    spends = []
    for record in records:
        spends += AGENTS[name].parse_spends(json.dumps(record | {"timestamp": None}).encode(), memo)
    return spends


@pytest.mark.parametrize("name", TRANSCRIPT_STEPS)
def test_state_after_each_record(name):
    session = Scenario().start_session(name)
    for record, reason in TRANSCRIPT_STEPS[name]:
        session.write(record).expect(reason=reason)


@pytest.mark.parametrize(
    ("name", "confidence"), [("copilot", "high"), ("kimi", "high"), ("qwen", "low")]
)
def test_confidence_from_transcript_alone(name, confidence):
    session = Scenario().start_session(name)
    for record, _ in TRANSCRIPT_STEPS[name]:
        session.write(record)
    session.expect(confidence=confidence)


@pytest.mark.parametrize("name", TRANSCRIPT_STEPS)
def test_spend_model_and_cached_tokens(name):
    spends = parse_spends(name, (record for record, _ in TRANSCRIPT_STEPS[name]))
    assert [spend[2:7] for spend in spends] == [("m", 10, 5, 50, 0)]


@pytest.mark.parametrize(
    ("name", "make_record"),
    [
        (
            "copilot",
            lambda key: make_copilot_record(
                "session.usage_record", usage=COPILOT_USAGE | {"apiCallId": key}
            ),
        ),
        ("qwen", lambda key: make_qwen_event("api_response", response_id=key, **QWEN_USAGE)),
    ],
)
@pytest.mark.parametrize(
    ("key", "request_count"), [("chatcmpl-412", 2), (f"chatcmpl-{'x' * 29}", 1)]
)
def test_short_gateway_id_keeps_requests_separate(name, make_record, key, request_count):
    spends = []
    for record_id in "ab":
        spends += parse_spends(name, [make_record(key) | {"id": record_id, "uuid": record_id}])
    assert len({spend.key for spend in spends}) == request_count


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("node /bin/copilot --resume a", "copilot"),
        ("copilot svc deploy", None),
        ("kimi-code", "kimi"),
        ("kimi login", None),
        ("node --expose-gc /lib/qwen-code/cli.js", "qwen"),
        ("opencode ../api", "opencode"),
        ("opencode.exe serve --service", None),
        ("node /lib/claude-agent-sdk/cli.js", "claude-code"),
    ],
)
def test_process_matches_agent(command, name):
    assert (
        next((agent.name for agent in AGENTS.values() if agent.is_process(command.split())), None)
        == name
    )
