"""Process matching, transcript identification and record parsing in the agent adapters."""

import json
from collections import Counter

import pytest

from irrlicht_daemon.agents import reading, session_events
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.session_events import Identity
from support import claude, codex, gemini, pi


def write_transcript(path, agent, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(claude.encode_records(records))
    return next(reading.iterate_transcripts(AGENTS[agent], path), None)


@pytest.mark.parametrize(
    ("command", "agent"),
    [
        ("claude --resume abc", "claude-code"),
        ("node /lib/claude-code/cli.js -p mcp", "claude-code"),
        ("/opt/claude/versions/2.1.358", "claude-code"),
        ("/vendor/codex exec fix", "codex"),
        ("pi", "pi"),
        ("node --max-old-space-size=8000 /bin/gemini", "gemini-cli"),
        ("claude mcp serve", None),
        ("claude --version", None),
        ("codex app-server --listen unix://", None),
        ("codex -c key=1 app-server daemon pid-update-loop", None),
        ("vim claude", None),
        ("node server.js gemini", None),
        ("node", None),
    ],
)
def test_only_sessions_match_as_processes(command, agent):
    matching_names = [
        name for name, adapter in AGENTS.items() if adapter.is_process(command.split())
    ]
    assert matching_names == ([agent] if agent else [])


@pytest.mark.parametrize(
    ("agent", "path", "first_record", "ids"),
    [
        ("claude-code", "p/s1/subagents/agent-a1.jsonl", claude.make_prompt(), ("agent-a1", "s1")),
        ("claude-code", "p/s1/subagents/journal.jsonl", claude.make_prompt(), None),
        ("codex", "rollout-s1_other.jsonl", codex.make_header("s1", "/a"), ("s1",)),
        ("codex", "rollout-c1.jsonl", codex.make_header("c1", "/a", parent="s1"), ("c1", "s1")),
        ("codex", "rollout.jsonl", codex.make_header("../s1", "/a"), None),
        ("pi", "t_s1.jsonl", pi.make_header("s1", "/a"), ("s1",)),
        ("pi", "t_s1.jsonl", pi.make_prompt(), None),
        ("gemini-cli", "p/chats/session-t-s1.jsonl", gemini.make_header("s1-whole"), ("s1-whole",)),
    ],
)
def test_transcript_identified_by_path_or_header(tmp_path, agent, path, first_record, ids):
    transcript = write_transcript(tmp_path / path, agent, first_record)
    if ids:
        assert transcript.identity == Identity(agent, *ids)
    else:
        assert transcript is None


def test_gemini_transcript_without_header(tmp_path):
    (tmp_path / "logs.json").write_text(json.dumps([{"sessionId": "aad7e591-6e66"}]))
    (tmp_path / ".project_root").write_text("/code/api\n")
    path = tmp_path / "chats/session-t-aad7e591.jsonl"
    transcript = write_transcript(path, "gemini-cli", gemini.make_prompt())
    assert transcript.identity.session_id == "aad7e591-6e66"
    assert reading.read_sidecar_entry(transcript).events == (
        session_events.DirectoryChanged("/code/api"),
    )


@pytest.mark.parametrize(
    ("agent", "header", "name", "settings"),
    [
        ("codex", codex.make_header("s1", "/a"), "config.toml", 'model = "usual"'),
        ("pi", pi.make_header("s1", "/a"), "settings.json", '{"defaultModel": "usual"}'),
    ],
)
def test_default_model_read_from_settings(tmp_path, agent, header, name, settings):
    transcript = write_transcript(tmp_path / "sessions/a/s1.jsonl", agent, header)
    (tmp_path / name).write_text(settings)
    assert reading.read_sidecar_entry(transcript).events == (
        session_events.ModelChosen("usual", by_default=True),
    )
    (tmp_path / name).write_text(settings[:-2])
    assert reading.read_sidecar_entry(transcript).events == ()


@pytest.mark.parametrize("agent", AGENTS)
def test_invalid_records_are_counted(agent):
    skipped = Counter()
    records = [b'{"type":"novel","payload":{}}', b'{"type":', b"[]", b"\xff\0"]
    assert reading.parse_records(AGENTS[agent], records, skipped) == []
    assert skipped == {agent: len(records)}


def test_lone_surrogate_is_replaced():
    entry = AGENTS["claude-code"].parse_record(
        claude.encode_records([claude.make_prompt("Cut \ud83d")])
    )
    assert entry.events == (session_events.Prompted("Cut \ufffd"),)


def test_tail_skips_large_ignored_records(tmp_path):
    filler = [{"type": "attachment", "body": "x" * 60_000}] * 20
    transcript = write_transcript(
        tmp_path / "s1.jsonl", "claude-code", claude.make_answer("Go on?"), *filler
    )
    with transcript.open() as reader:
        entries, cursor = reading.read_tail(transcript, reader, Counter())
    assert any(session_events.TurnEnded("Go on?") in entry.events for entry in entries)
    assert cursor.offset == transcript.path.stat().st_size
