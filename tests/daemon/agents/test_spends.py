"""Billing of requests other than a session's ordinary replies."""

import json

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.session_events import ContextUsed
from support import claude, pi


def parse_spends(agent, *records):
    memo = {}
    return [
        spend
        for record in records
        for spend in AGENTS[agent].parse_spends(json.dumps(record).encode(), memo)
    ]


def make_pass(kind, tokens, **fields):
    return {"type": kind, "input_tokens": tokens, **fields}


def test_advisor_billed_separately():
    passes = [
        make_pass("message", 90),
        make_pass("advisor_message", 92, model="wise"),
        make_pass("message", 94),
    ]
    usage = {
        "input_tokens": 184,
        "iterations": passes,
        "server_tool_use": {"web_search_requests": 2},
    }
    record = claude.make_answer(usage=usage | {"speed": "fast", "inference_geo": "us"})
    spends = parse_spends("claude-code", record)
    assert [(spend.model, spend.input, spend.tier, spend.web_searches) for spend in spends] == [
        (claude.MODEL, 184, "fast us", 2),
        ("wise", 92, "us", 0),
    ]
    assert spends[0].key != spends[1].key
    assert ContextUsed(94) in AGENTS["claude-code"].parse_record(json.dumps(record).encode()).events


def test_fallback_billed_at_answering_model():
    passes = [
        make_pass("compaction", 70),
        make_pass("message", 10),
        make_pass("fallback_message", 11, model="other"),
    ]
    record = claude.make_answer(usage={"input_tokens": 11, "iterations": passes})
    billed = [(spend.model, spend.input) for spend in parse_spends("claude-code", record)]
    assert billed == [("other", 11), (claude.MODEL, 70)]


def test_pi_bills_summaries_and_tools():
    usage = {"input": 5, "cost": {"total": 0.5}}
    spends = parse_spends(
        "pi",
        pi.make_record("model_change", modelId="chosen"),
        pi.make_record("compaction", usage=usage),
        pi.make_record("usage", model="warm", usage=usage),
        pi.make_record("branch_summary", usage=usage),
        pi.make_message("toolResult", usage=usage),
        pi.make_record("custom", data={"usage": usage}),
    )
    assert [spend.model for spend in spends] == ["chosen", "warm", "chosen", "chosen"]
    assert sum(spend.reported_usd for spend in spends) == 2
