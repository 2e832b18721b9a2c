"""Context windows from settings. The expected values are those that each agent displayed."""

import json

import pytest

from irrlicht_daemon.agents.base import Launch, Transcript
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.session_events import Identity
from irrlicht_daemon.sessions.rules.context_share import ContextState

OPUS = "claude-opus-5-6"
WINDOW = "CLAUDE_CODE_AUTO_COMPACT_WINDOW"


@pytest.fixture
def read_context(tmp_path):
    def read_context(name, model, tokens, files=(), variables=(), listed=None):
        for relative_path, content in dict(files).items():
            path = tmp_path / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        agent = AGENTS[name]
        path = tmp_path / agent.transcript_directory / "api/s1.jsonl"
        launch = Launch(
            str(tmp_path / "api"), (), {"PATH": str(tmp_path / "bin"), **dict(variables)}
        )
        rule = agent.context_settings.read_rule(
            Transcript(agent, path, Identity(name, "s1")), launch, "acme"
        )
        return ContextState(tokens, rule=rule).compute_usage(model, lambda _: listed)

    return read_context


@pytest.mark.parametrize(
    ("model", "settings", "variables", "capacity"),
    [
        (OPUS, {}, {}, 400_000),
        ("us.anthropic.claude-opus-4-7-v1", {}, {}, 400_000),
        ("claude-opus-4-6", {}, {}, 200_000),
        ("claude-sonnet-4-20250514", {}, {}, 200_000),
        ("claude-opus-4-6", {"model": "claude-opus-4-6[1m]"}, {}, 1_000_000),
        ("claude-haiku-4-5", {"model": "opus[1m]", "autoCompactWindow": 600_000}, {}, 200_000),
        (OPUS, {"autoCompactWindow": 600_000}, {}, 600_000),
        (OPUS, {"autoCompactWindow": 600_000.0}, {}, 600_000),
        (OPUS, {"autoCompactWindow": 600_000}, {WINDOW: "300k"}, 300_000),
        (OPUS, {"env": {WINDOW: "500000"}}, {WINDOW: "300k"}, 500_000),
        (OPUS, {"modelSettings": {OPUS: {"autoCompactWindow": 250_000}}}, {}, 250_000),
        (OPUS, {"autoCompactEnabled": False}, {}, 1_000_000),
        (OPUS, {}, {"CLAUDE_CODE_DISABLE_1M_CONTEXT": "1"}, 200_000),
        (OPUS, '{"autoCompactWindow": ', {WINDOW: "lots"}, 400_000),
        ("mystery", {}, {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": "128000"}, 128_000),
    ],
)
def test_claude_window(read_context, model, settings, variables, capacity):
    files = {"settings.json": settings}
    assert (
        read_context("claude-code", model, 16_000, files, variables, 1_000_000).capacity == capacity
    )


def test_claude_compaction_threshold(read_context):
    assert read_context("claude-code", OPUS, 360_000) == (360_000, 400_000, 90, True)
    assert read_context("claude-code", OPUS, 500_000) == (500_000, 1_000_000, 50, False)
    variables = {"CLAUDE_AUTOCOMPACT_PCT_OVERRIDE": "50"}
    assert read_context("claude-code", OPUS, 460_000, variables=variables) == (
        460_000,
        1_000_000,
        46,
        True,
    )


def test_gemini_compression_threshold(read_context):
    assert read_context("gemini-cli", "gemini-9-pro", 490_000) == (490_000, 1_048_576, 46.7, True)
    files = {"api/.gemini/settings.json": '// mine\n{"model": {"compressionThreshold": 0.7,}}'}
    assert not read_context("gemini-cli", "gemini-9-pro", 490_000, files).is_near


def test_pi_window_from_model_tables(read_context, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/pi").touch(0o755)
    table = "node_modules/@earendil-works/pi-ai/dist/providers/data/acme.json"
    files = {table: {"api": {"chat:m": {"id": "m", "contextWindow": 272_000}}}}
    assert read_context("pi", "m", 1000, files, listed=400_000).capacity == 272_000
    provider = {"models": [{"id": "local"}], "modelOverrides": {"m": {"contextWindow": 32_000}}}
    files = {"models.json": {"providers": {"acme": provider}}}
    assert read_context("pi", "local", 1000, files).capacity == 128_000
    assert read_context("pi", "m", 15_000) == (15_000, 32_000, 46.9, True)
    assert not read_context(
        "pi", "m", 15_000, {"settings.json": {"compaction": {"enabled": False}}}
    ).is_near
