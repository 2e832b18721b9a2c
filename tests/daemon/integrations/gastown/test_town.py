import os
import time
from pathlib import PurePath

import pytest

from irrlicht_daemon.integrations.gastown.town import (
    WorkerKey,
    find_root,
    find_worker,
    read_state_files,
)
from support.gastown import FakeTown


@pytest.mark.parametrize(
    ("directory", "worker"),
    [
        ("/gt/mayor/rig", (None, "mayor", "mayor")),
        ("/gt/deacon", (None, "deacon", "deacon")),
        ("/gt/deacon/dogs", (None, "deacon", "deacon")),
        ("/gt/deacon/dogs/boot", (None, "boot", "boot")),
        ("/gt/deacon/dogs/rex/web", (None, "dog", "rex")),
        ("/gt/web/mayor/rig", ("web", "mayor", "mayor")),
        ("/gt/web/witness", ("web", "witness", "witness")),
        ("/gt/web/refinery/rig/src", ("web", "refinery", "refinery")),
        ("/gt/web/polecats/toast/web/", ("web", "polecat", "toast")),
        ("/gt/web/crew/max", ("web", "crew", "max")),
        ("/gt", None),
        ("/gt/web", None),
        ("/gt/web/polecats", None),
        ("/gt2/mayor", None),
        ("/gt/../elsewhere/mayor", None),
    ],
)
def test_directory_determines_worker(directory, worker):
    assert find_worker(PurePath("/gt"), directory) == worker
    if worker:
        assert PurePath(directory).is_relative_to("/gt" / WorkerKey(*worker).directory)


def test_root_lookup_precedence(sandbox, home, monkeypatch):
    (sandbox.root / "project/mayor").mkdir(parents=True)
    directories = [str(sandbox.root / "project"), "/no\0where", "relative"]
    assert find_root(None, directories) is None

    session_root = FakeTown(sandbox, sandbox.root / "a").root
    directories.append(str(FakeTown(sandbox, session_root / "web").root / "crew/max"))
    assert find_root(None, directories) == session_root

    default_root = FakeTown(sandbox, sandbox.root / "b").root
    (home / "gt").symlink_to(default_root)
    assert find_root(None, directories) == default_root

    monkeypatch.setenv("GT_TOWN_ROOT", str(sandbox.root / "gone"))
    variable_root = FakeTown(sandbox, sandbox.root / "c").root
    monkeypatch.setenv("GT_ROOT", str(variable_root))
    assert find_root(None, directories) == variable_root

    assert find_root("~/d", directories) is None
    configured_root = FakeTown(sandbox, home / "d").root
    assert find_root("~/d", directories) == configured_root


def test_other_users_town_is_ignored(town, monkeypatch):
    other_uid = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: other_uid)
    assert find_root(None, [str(town.root)]) is None


def test_running_requires_original_process(sandbox, town):
    state_path = town.root / "daemon/state.json"
    assert not read_state_files(town.root).running
    daemon = sandbox.spawn(["sleep", "60"])
    town.write_heartbeat(daemon.pid)
    assert read_state_files(town.root).running

    os.utime(state_path, (time.time() - 3600,) * 2)  # simulates a reused pid
    assert not read_state_files(town.root).running
    town.write_heartbeat(daemon.pid, running=False)
    assert not read_state_files(town.root).running

    town.write_heartbeat(daemon.pid)
    daemon.kill()
    daemon.wait()
    assert not read_state_files(town.root).running
    for invalid_content in (b'{"running": tr', b"[]", b'{"running": true, "pid": -1}', b"\xff"):
        state_path.write_bytes(invalid_content)
        assert not read_state_files(town.root).running
