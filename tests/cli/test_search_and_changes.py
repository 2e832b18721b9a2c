"""`search`, `changes` and `tail`: what sessions said and did."""

import json
import os
import time

import pytest

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.sessions import search
from irrlicht_daemon.sessions.collectors.agent_dirs import Root
from support.claude import ClaudeSession, make_answer, make_prompt, make_tool_result, make_tool_use
from support.panes import Tmux, needs_tmux
from support.sandbox import wait_until

MONTH_AGO = time.time() - 30 * 86400


def write_past_session(sandbox, project, *records, age_s=0):
    session = ClaudeSession(sandbox, project, process=False).write(
        *(record | {"timestamp": "2026-01-01T00:00:00Z"} for record in records)
    )
    os.utime(session.path, (MONTH_AGO - age_s, MONTH_AGO - age_s))
    return session


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("flaky", ["new", "old"]),
        ("RETRY flaky", ["old"]),
        ("ошибка", ["new"]),
        ('"größe"', ["new"]),
        ("a/b.py", ["old"]),
        ("output", []),
        ("sessionId", []),
    ],
)
def test_search_requires_all_words(sandbox, monkeypatch, words, expected):
    bulk = [make_tool_result("output " * 900)] * 4
    write_past_session(
        sandbox, "old", make_prompt("a Flaky test"), *bulk, make_answer("Retry in a/b.py"), age_s=9
    )
    write_past_session(sandbox, "new", make_prompt('flaky: Ошибка, "Größe"'), *bulk)
    monkeypatch.setattr(search, "BLOCK_BYTES", 4096)
    ticks = iter(range(10**6))
    monkeypatch.setattr(
        search.time, "monotonic", lambda: next(ticks) * search.STEP_DURATION_S * 0.6
    )
    scan = search.Search(
        words, [Root(AGENTS["claude-code"], sandbox.home / ".claude/projects", 0, False)]
    )
    hits = []
    while not scan.is_finished:
        hits += scan.run_step()
    assert [hit.project for hit, _ in hits] == expected
    assert scan.scanned_bytes == scan.total_bytes > 0


@needs_tmux
def test_search_tail_and_resume_past_session(sandbox):
    secret = "ghp_" + "a1B2" * 9
    old = write_past_session(
        sandbox, "shop", make_prompt(f"Index orders with {secret}"), make_answer("Indexed.")
    )
    sandbox.env["TMUX"] = f"{Tmux(sandbox, 'tmux').socket},0,0"
    sandbox.env["SHELL"] = "/bin/bash"
    (sandbox.home / ".bashrc").write_text(f"PATH={sandbox.env['PATH']}")
    sandbox.install_program("claude", 'echo "$@" >resumed; exec cat')
    sandbox.start_daemon()
    (hit,) = json.loads(sandbox.run("irrlicht", "search", "orders", "--json").stdout)["sessions"]
    assert (hit["session_id"], hit["project"], hit["is_running"]) == (old.id, "shop", False)
    assert hit["resume_command"] == f"cd {old.cwd} && claude --resume {old.id}"
    assert secret not in str(hit)
    assert "Indexed." in sandbox.run("irrlicht", "tail", old.id[:8]).stdout
    assert "Reopened in tmux" in sandbox.run("irrlicht", "resume", old.id[:8]).stdout
    assert (old.cwd / "resumed").read_text() == f"--resume {old.id}\n"


def test_tail_has_complete_entries(daemon):
    long_text = "word " * 900 + "The warning."
    question_input = {
        "questions": [{"question": "Which?", "options": [{"label": "Red"}, {"label": "Blue"}]}]
    }
    session = ClaudeSession(daemon).write(
        make_prompt("Paint it"),
        make_tool_use("ExitPlanMode", {"plan": "# Plan"}, call_id="plan"),
        make_tool_use("AskUserQuestion", question_input),
        make_tool_result(toolUseResult={"answers": {"Which?": "Blue"}}),
        {"type": "queue-operation", "operation": "enqueue", "content": "and dry it"},
        make_tool_result("x" * 700_000),
        make_prompt("and dry it"),
        make_answer(long_text),
    )
    session.expect(state="finished")
    texts = [entry["text"] for entry in daemon.call("sessions.tail", session_id="api")["entries"]]
    options = "Which?\n\n1. **Red**\n2. **Blue**"
    assert texts == ["Paint it", "# Plan", options, "Blue", "and dry it", long_text]


def test_changes_run_no_configured_program(daemon):
    directory = daemon.root / "api"

    def run_shell(script, **env):
        git_identity = {
            f"GIT_{role}_{field}": "t"
            for role in ("AUTHOR", "COMMITTER")
            for field in ("NAME", "EMAIL")
        }
        result = daemon.run("sh", "-ec", script, cwd=directory, env=daemon.env | git_identity | env)
        assert result.returncode == 0, result.stderr

    directory.mkdir()
    run_shell(
        """git init -q; seq 9 >kept; seq 20 >moved; seq 3 | tee edited gone dirty >same
        echo '* filter=x diff=x' >.gitattributes; echo ignored >.gitignore
        git add .; git commit -qm first; echo before >>dirty; echo before >stray""",
        GIT_COMMITTER_DATE=f"{int(MONTH_AGO)} +0000",
    )
    started_at = time.time() + 0.02
    wait_until(lambda: time.time() > started_at + 0.02)
    ClaudeSession(daemon).write(make_prompt(at=started_at), make_answer()).expect(state="finished")
    run_shell(
        """echo more >>kept; git commit -qm second kept; git mv moved 'mö ved'; rm gone
        printf '1\\nx\\ny\\n' >edited; printf 'a\\nb' >new; printf '\\0' >blob; touch same ignored
        for key in core.fsmonitor filter.x.clean filter.x.process diff.external diff.x.textconv
        do git config $key 'touch ../ran; cat'; done; cp .git/index ../index""",
        GIT_COMMITTER_DATE=f"{int(started_at) + 5} +0000",
    )
    files = daemon.call("sessions.changes", session_id="api")["files"]
    assert [tuple(file.values()) for file in files] == [
        ("blob", "added", None, None),
        ("edited", "modified", 2, 2),
        ("gone", "deleted", 0, 3),
        ("kept", "modified", 1, 0),
        ("mö ved", "renamed", 0, 0),
        ("new", "added", 2, 0),
    ]
    assert "6 files, +5 -5" in daemon.run("irrlicht", "changes", "api").stdout
    assert not (daemon.root / "ran").exists()
    assert (directory / ".git/index").read_bytes() == (daemon.root / "index").read_bytes()
