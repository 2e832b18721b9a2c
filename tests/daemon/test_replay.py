import codecs
import itertools

import pytest

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.replay import ReplayError, replay
from irrlicht_daemon.sessions.rules.state_rules import NEXT_RECORD_TIMEOUT_S
from irrlicht_daemon.usage.prices import ModelCatalog
from support import claude, codex, gemini, pi
from support.scenario import START, flatten

WRITERS = {
    "claude-code": (claude, claude.make_title("Tests")),
    "codex": (codex, codex.make_header("s1", "/code/api", START)),
    "pi": (pi, pi.make_header("s1", "/code/api", START)),
    "gemini-cli": (gemini, gemini.make_header("s1", START)),
}


def build_transcript(agent):
    builder, header = WRITERS[agent]
    turn = [
        builder.make_prompt(at=START + 1),
        builder.make_tool_use(at=START + 2),
        builder.make_answer("More?", START + 9),
    ]
    return claude.encode_records(flatten([header, *turn]))


def run_replay(tmp_path, agent, content):
    path = tmp_path / "s1.jsonl"
    path.write_bytes(content)
    return replay(AGENTS[agent], path, ModelCatalog({}))


@pytest.mark.parametrize("agent", WRITERS)
def test_record_timestamps_drive_clock(tmp_path, agent):
    result = run_replay(tmp_path, agent, build_transcript(agent))
    steps = [(step["at"] - START, step["reason"]) for step in result["transitions"]]
    end = [(9, "question")]
    if agent == "gemini-cli":  # no record ends its turn, so a tool call may still follow
        end = [(9, "prompt"), (pytest.approx(9 + NEXT_RECORD_TIMEOUT_S), "question")]
    assert steps[-2 - len(end) :] == [(1, "prompt"), (2, "tool"), *end]
    assert result["session"]["question"] == "More?"


@pytest.mark.parametrize("agent", WRITERS)
def test_bom_and_crlf_are_ignored(tmp_path, agent):
    content = build_transcript(agent)
    saved = codecs.BOM_UTF8 + content.replace(b"\n", b"\r\n\r\n").rstrip()
    assert run_replay(tmp_path, agent, saved) == run_replay(tmp_path, agent, content)


@pytest.mark.parametrize(("agent", "writer"), list(itertools.permutations(WRITERS, 2)))
def test_other_agents_transcript_is_rejected(tmp_path, agent, writer):
    with pytest.raises(ReplayError, match="Is --agent right"):
        run_replay(tmp_path, agent, build_transcript(writer))


def test_skipped_records_are_counted(tmp_path):
    assert (
        run_replay(tmp_path, "pi", build_transcript("pi") + b'{"type": "novel"}\n')["skipped_rows"]
        == 1
    )
