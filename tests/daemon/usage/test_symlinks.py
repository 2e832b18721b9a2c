import os
import time

import pytest

from irrlicht_daemon.core.files import FileWalker
from support.claude import ClaudeSession, make_answer, make_prompt
from support.sandbox import wait_until


def test_walk_follows_symlinks_once(tmp_path):
    for name in ("top/real/a", "far/b", "c"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.jsonl").touch()
    links = {"top/alias": "real", "top/far": "../far", "top/c.jsonl": "../c.jsonl", "top/up": ".."}
    links |= {"far/back": "../top", "far/self": ".", "top/knot": "knot", "top/none": "nowhere"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    walk, top = FileWalker(), tmp_path / "top"
    paths = sorted(os.path.relpath(name, top) for _, name in walk.iter_files(top, ".jsonl"))
    assert (paths, walk.unreadable_paths) == (["c.jsonl", "far/b.jsonl", "real/a.jsonl"], [])


def test_symlinked_transcripts_are_counted(sandbox):
    def create_symlinked_session(name):
        session, store = ClaudeSession(sandbox, name, process=False), sandbox.root / f"{name}-store"
        store.mkdir()
        session.path.parent.parent.mkdir(parents=True, exist_ok=True)
        session.path.parent.symlink_to(store)
        (store / "loop").symlink_to(store)
        return session

    early = create_symlinked_session("early")
    sandbox.start_daemon()
    early.write(make_prompt()).expect(state="working", transcript_path=str(early.path))
    late = create_symlinked_session("late")
    file, store = ClaudeSession(sandbox, "file", process=False), sandbox.root / "file.jsonl"
    store.touch()
    file.path.parent.mkdir()
    file.path.symlink_to(store)
    time.sleep(0.5)  # so that the scan for the new symlinks does not read the records too
    for session in (early, late, file):
        session.write(make_prompt(), make_answer(usage={"output_tokens": 7})).expect(
            state="finished"
        )
    wait_until(lambda: sandbox.call("usage.report")["total"]["usage"]["output"] == 21)


def test_unreadable_paths_keep_backfill_incomplete(sandbox):
    sessions = [ClaudeSession(sandbox, name, process=False).write(make_answer()) for name in "ab"]
    unreadable_paths = [sessions[0].path.parent, sessions[1].path]
    for path in unreadable_paths:
        path.chmod(0)
    try:
        if os.access(unreadable_paths[0], os.R_OK):
            pytest.skip("this user can read everything")
        sandbox.start_daemon()
        wait_until(lambda: sandbox.call("usage.report")["backfill"]["unreadable"])
        backfill = sandbox.call("usage.report")["backfill"]
        assert (backfill["complete"], backfill["unreadable"]) == (
            False,
            list(map(str, unreadable_paths)),
        )
    finally:
        for path in unreadable_paths:
            path.chmod(0o700)
