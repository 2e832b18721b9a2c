import json
from compression import zstd

import pytest

from daemon.usage.ledger_harness import BASE_TIME, Codex, identify_transcript
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.usage import counting
from support import codex
from support.claude import encode_records
from support.sandbox import wait_until

TURN = codex.make_record("turn_context", BASE_TIME, turn_id="turn", model="gpt-5")


def build_usage(tokens):
    return {"input_tokens": tokens, "output_tokens": tokens // 10}


def build_usage_record(tokens, response_id="response", **fields):
    return codex.make_record(
        "token_usage_record",
        BASE_TIME,
        usage=build_usage(tokens),
        response_id=response_id,
        **fields,
    )


def build_token_count(tokens, total):
    info = {"last_token_usage": build_usage(tokens), "total_token_usage": build_usage(total)}
    return codex.make_event("token_count", BASE_TIME, info=info)


def parse_spends(*records):
    memo = {}
    lines = (json.dumps(row).encode() for row in records)
    return list(
        {
            spend.key: spend for line in lines for spend in AGENTS["codex"].parse_spends(line, memo)
        }.values()
    )


@pytest.mark.parametrize(
    ("records", "expected_inputs"),
    [
        (
            [
                build_usage_record(100),
                build_token_count(100, 100),
                build_usage_record(100),
                build_token_count(100, 200),
            ],
            [100, 100],
        ),
        (
            [
                build_token_count(100, 100),
                build_usage_record(100),
                build_token_count(100, 200),
                build_usage_record(100),
            ],
            [100, 100],
        ),
        (
            [
                build_token_count(100, 100),
                build_usage_record(200),
                build_token_count(200, 300),
                build_token_count(200, 300),
            ],
            [100, 200],
        ),
        (
            [
                build_usage_record(100),
                build_token_count(100, 100),
                build_usage_record(900),
                build_token_count(0, 100),
                build_usage_record(50),
            ],
            [100, 900, 50],
        ),
        (
            [
                build_usage_record(100, "a"),
                build_usage_record(100, "b"),
                build_usage_record(100, "c"),
            ],
            [100, 100, 100],
        ),
    ],
    ids=["both rows", "reversed", "upgraded", "remote compaction", "never counted"],
)
def test_each_request_counts_once(records, expected_inputs):
    assert [spend.input for spend in parse_spends(TURN, *records)] == expected_inputs


def test_request_keys_match_earlier_releases():
    records = [
        build_usage_record(100),
        build_token_count(100, 100),
        build_usage_record(900),
        build_usage_record(200),
        build_token_count(200, 300),
    ]
    assert {"turn:100+10", "turn:300+30"} < {spend.key for spend in parse_spends(TURN, *records)}


def test_fork_skips_copied_records():
    older, fork, newer = (f"01a2c46{n}-0000-7000-8000-000000000000" for n in range(3))
    header = codex.make_header(fork, "/code/api", forked_from_id="parent")
    records = (
        build_usage_record(100, turn_id=older),
        build_usage_record(200, turn_id=newer, model="other"),
    )
    assert [(spend.input, spend.model) for spend in parse_spends(header, *records)] == [
        (200, "other")
    ]


@pytest.mark.parametrize(
    ("setting", "expected_tier"),
    [("priority", "priority"), ("fast", "priority"), ("flex", "flex"), ("default", ""), (None, "")],
)
def test_service_tier_persists_until_changed(setting, expected_tier):
    def build_tier_event(name):
        return codex.make_event("thread_settings_applied", thread_settings={"service_tier": name})

    records = (
        build_tier_event("ultrafast"),
        TURN,
        build_usage_record(100),
        build_tier_event(setting),
        TURN,
        build_usage_record(200),
    )
    assert [spend.tier for spend in parse_spends(*records)] == ["ultrafast", expected_tier]


def test_only_web_searches_are_billed():
    records = [
        codex.make_record(
            "response_item", BASE_TIME, type="web_search_call", id=kind, action={"type": kind}
        )
        for kind in ("search", "open_page")
    ]
    assert [spend.web_searches for spend in parse_spends(TURN, *records)] == [1]


def test_compressed_rollout_counts_once(files, monkeypatch):
    monkeypatch.setattr(counting, "READ_BYTES", 300)
    monkeypatch.setattr(counting, "COMMIT_BYTES", 300)
    builder = Codex().add_turn(100)
    files.add("plain", builder.records, "codex")
    path = files.directory / "plain.jsonl.zst"
    compressed = zstd.compress(encode_records(builder.add_turn(20).records))
    path.write_bytes(compressed)
    assert files.count(identify_transcript("codex", path))
    assert files.get_tokens(builder.id) == (20, 120, 180, 0)
    assert not files.count(identify_transcript("codex", path))
    cursor = counting.load_cursors(files.ledger, AGENTS["codex"])[bytes(path)]
    assert not AGENTS["codex"].source.estimate_backlog(len(compressed), cursor)
    for corrupt in (compressed[:20], b"not compressed"):
        path.write_bytes(corrupt)
        assert identify_transcript("codex", path) is None


def test_archived_and_compressed_rollouts_found(sandbox):
    directory = sandbox.home / ".codex/archived_sessions"
    directory.mkdir(parents=True)
    (directory / "rollout-a.jsonl").write_bytes(encode_records(Codex(1).add_turn(100).records))
    (directory / "rollout-b.jsonl.zst").write_bytes(
        zstd.compress(encode_records(Codex(2).add_turn(20).records))
    )
    sandbox.start_daemon()
    wait_until(lambda: sandbox.call("usage.report", since=0)["total"]["usage"]["output"] == 120)
