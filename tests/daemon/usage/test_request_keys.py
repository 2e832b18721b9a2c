"""A request counts once whatever ids a gateway gives it, also in a history from 0.1 or 0.2."""

import json

import pytest

from daemon.usage.ledger_harness import BASE_TIME, build_reply
from irrlicht_daemon.agents.registry import AGENTS
from support import claude, codex
from support.transcript_fixtures import (
    COPILOT_USAGE,
    KIMI_USAGE,
    QWEN_USAGE,
    make_copilot_record,
    make_kimi_record,
    make_qwen_event,
)

SHORT_ID, LONG_ID = "msg_1", "chatcmpl-" + "0" * 29
ANTHROPIC_ID = "msg_01" + "a" * 22
DAY_S = 86_400
gateway_ids = pytest.mark.parametrize("message_id", [SHORT_ID, LONG_ID, ANTHROPIC_ID])


def make_turn(message_id, at, request_id=None, output=100):
    """Return a prompt and a reply of two records, with 20,000 input tokens."""
    options = {"fields": {"requestId": request_id}, "input_tokens": 20_000}
    return [
        claude.make_prompt(at=at),
        build_reply(message_id, at + 1, output_tokens=1, **options),
        build_reply(message_id, at + 2, output_tokens=output, **options),
    ]


@gateway_ids
@pytest.mark.parametrize("request_id", [None, "req_1", "req_{:032}"])
@pytest.mark.parametrize("session_count", [1, 4])
def test_reused_id_counts_each_request(files, message_id, request_id, session_count):
    for index in range(4):
        records = make_turn(
            message_id, BASE_TIME + 10 * index, request_id and request_id.format(index)
        )
        for record in records:  # one commit for each record, as in a live session
            files.add(f"session{index % session_count}", [record])
    assert (files.get_total().usage.input, files.get_total().usage.output) == (80_000, 400)


@gateway_ids
def test_resumed_copy_counts_once(files, message_id):
    records = make_turn(message_id, BASE_TIME)
    files.add("original", records)
    copied_records = [record | {"uuid": f"copy{index}"} for index, record in enumerate(records)]
    files.add("resumed", copied_records + make_turn(message_id, BASE_TIME + 60, output=5))
    assert files.get_outputs("session") == {"original": 100, "resumed": 5}


@gateway_ids
def test_parallel_calls_are_one_request(files, message_id):
    records = []
    for index, context_tokens in enumerate([500, 500, 900]):
        usage = {"input_tokens": context_tokens, "output_tokens": 10}
        records.append(
            claude.make_tool_use(at=BASE_TIME + index, message_id=message_id, usage=usage)
        )
        records.append(claude.make_tool_result(at=BASE_TIME + index))
    files.add("s", records)
    assert files.get_tokens("s") == (1400, 20, 0, 0)


@gateway_ids
def test_context_reported_with_last_block(files, message_id):
    thought = {"type": "thinking", "thinking": "Hm"}
    first_record = claude.make_reply(
        thought, None, BASE_TIME, message_id=message_id, usage={"output_tokens": 1}
    )
    files.add(
        "s",
        [first_record, build_reply(message_id, BASE_TIME + 1, input_tokens=500, output_tokens=10)],
    )
    assert files.get_tokens("s") == (500, 10, 0, 0)


def get_keys(agent_name, records):
    memo, agent = {}, AGENTS[agent_name]
    return {
        spend.key
        for record in records
        for spend in agent.parse_spends(json.dumps(record).encode(), memo)
    }


@pytest.mark.parametrize(
    ("agent_name", "record"),
    [
        (
            "copilot",
            make_copilot_record(
                "session.usage_record", usage=COPILOT_USAGE | {"apiCallId": LONG_ID}
            ),
        ),
        ("qwen", make_qwen_event("api_response", response_id=LONG_ID, **QWEN_USAGE)),
    ],
)
def test_reused_reply_id_of_other_agents(agent_name, record):
    records = [
        record | {"timestamp": claude.format_timestamp(at)}
        for at in (BASE_TIME, BASE_TIME + 1, BASE_TIME)
    ]
    assert len(get_keys(agent_name, records)) == 2


def test_kimi_requests_in_one_millisecond():
    usages = [KIMI_USAGE | {"output": output} for output in (5, 6, 5)]
    records = [make_kimi_record("usage.record", usage=usage, time=1.8e12) for usage in usages]
    assert len(get_keys("kimi", records)) == 2


def test_codex_reused_search_id():
    search = codex.make_record("response_item", BASE_TIME, type="web_search_call", id="ws_1")
    turns = [codex.make_record("turn_context", BASE_TIME, turn_id=turn_id) for turn_id in "ab"]
    assert len(get_keys("codex", [turns[0], search, turns[1], search])) == 2


@pytest.fixture(params=["0.1", "0.2"])
def add_with_old_keys(request, files, monkeypatch):
    """Return a function that writes a transcript and counts it under that release's keys."""
    agent = AGENTS["claude-code"]
    get_spends = agent.parse_spends

    def get_old_spends(record, memo):
        for spend in get_spends(record, memo):
            key = json.loads(record)["message"]["id"]
            if request.param == "0.2" and len(key) < 16:
                key += f"/{spend.input}"
            yield spend._replace(key=key, former_keys=())

    def add_transcript(name, records):
        with monkeypatch.context() as patch:
            patch.setattr(agent, "parse_spends", get_old_spends)
            patch.setattr(agent, "counting_version", {"0.1": 0, "0.2": 3}[request.param])
            return files.add(name, records)

    return add_transcript


@gateway_ids
@pytest.mark.parametrize("is_first_deleted", [False, True])
def test_upgrade_recounts_collisions(files, add_with_old_keys, message_id, is_first_deleted):
    transcripts = [
        add_with_old_keys(f"s{index}", make_turn(message_id, at, output=100 + index))
        for index, at in enumerate([BASE_TIME, BASE_TIME + 10, BASE_TIME + DAY_S])
    ]
    assert files.get_total().usage.output == 100
    if is_first_deleted:
        transcripts[0].path.unlink()
    files.count(*transcripts)
    assert files.get_outputs("session") == {"s0": 100, "s1": 101, "s2": 102}


@gateway_ids
@pytest.mark.parametrize("copy_name", ["s", "backup/s", "resumed"])
def test_copy_of_deleted_transcript_after_upgrade(files, add_with_old_keys, message_id, copy_name):
    records = make_turn(message_id, BASE_TIME)
    add_with_old_keys("s", records).path.unlink()
    files.add(copy_name, [claude.make_prompt("Rewritten"), *records])
    assert (files.get_total().usage.input, files.get_total().usage.output) == (20_000, 100)
