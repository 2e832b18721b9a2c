import shutil

import pytest

from daemon.usage.ledger_harness import (
    BASE_TIME,
    BUILDER_TYPES,
    Codex,
    build_reply,
    identify_transcript,
)
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.zstd_reader import zstd
from irrlicht_daemon.usage import counting


@pytest.fixture
def bump_counting_version(monkeypatch):
    """A function that bumps an agent's counting version, with new keys and doubled output."""

    def bump_version(name):
        agent = AGENTS[name]
        parse_original = agent.parse_spends

        def parse_doubled(record, memo):
            return [
                spend._replace(key=f"{spend.key}!", output=2 * spend.output)
                for spend in parse_original(record, memo)
            ]

        monkeypatch.setattr(agent, "parse_spends", parse_doubled)
        monkeypatch.setattr(agent, "counting_version", agent.counting_version + 1)

    return bump_version


@pytest.mark.parametrize("builder_type", BUILDER_TYPES)
def test_new_version_recounts_existing_files(files, bump_counting_version, builder_type):
    kept = files.add("a", builder_type(1).add_turn(10).add_turn(20).records, builder_type.agent)
    files.add(
        "b", builder_type(2, BASE_TIME + 60).add_turn(400).records, builder_type.agent
    ).path.unlink()
    bump_counting_version(builder_type.agent)
    assert counting.get_backlog_bytes(files.ledger, kept) == files.count(kept) > 0
    assert (files.get_total().usage.output, files.count(kept)) == (460, 0)


@pytest.mark.parametrize("is_outdated", [False, True])
def test_archived_rollout_counts_once(files, bump_counting_version, is_outdated):
    builder = Codex().add_turn(10)
    path = files.add("sessions/rollout", builder.records, "codex").path
    if is_outdated:
        bump_counting_version("codex")
    archived = identify_transcript("codex", path.rename(files.directory / path.name))
    files.count(archived)
    assert (
        files.get_total().usage.output
        == files.get_session_totals(builder.id).output
        == (20 if is_outdated else 10)
    )
    assert list(counting.load_cursors(files.ledger, archived.agent)) == [archived.address.key]


@pytest.mark.parametrize("is_outdated", [False, True])
def test_compressed_rollout_counts_once(files, bump_counting_version, is_outdated):
    plain = files.add("rollout", Codex().add_turn(10).records, "codex").path
    compressed = plain.with_suffix(".jsonl.zst")
    compressed.write_bytes(zstd.compress(plain.read_bytes()))
    plain.unlink()
    if is_outdated:
        bump_counting_version("codex")
    files.count(identify_transcript("codex", compressed))
    assert files.get_total().usage.output == (20 if is_outdated else 10)


def test_recount_keeps_rewritten_requests(files, bump_counting_version):
    files.add("s", [build_reply("a", output_tokens=100)])
    bump_counting_version("claude-code")
    files.add("s", [build_reply("b", output_tokens=1)], mode="wb")
    assert files.get_total().usage.output == 102


def test_recount_keeps_removed_worktree_project(files, bump_counting_version):
    git_directory, worktree = files.directory / "shop/.git/worktrees/fix", files.directory / "fix"
    git_directory.mkdir(parents=True)
    worktree.mkdir()
    (git_directory / "HEAD").write_text("ref: refs/heads/fix")
    (git_directory / "commondir").write_text("../..")
    (worktree / ".git").write_text(f"gitdir: {git_directory}")
    transcript = files.add("s", [build_reply("a", output_tokens=1, fields={"cwd": str(worktree)})])
    shutil.rmtree(worktree)
    counting._resolve_checkout.cache_clear()
    bump_counting_version("claude-code")
    files.count(transcript)
    assert files.get_outputs("project") == {"shop": 2}
