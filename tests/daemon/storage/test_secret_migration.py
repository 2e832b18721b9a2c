"""The one-time redaction of the files that earlier releases stored."""

import errno
import json
import sqlite3
from contextlib import closing

import pytest

from compat.test_releases import RELEASES, restore
from irrlicht_daemon.storage import secret_migration
from irrlicht_ipc.redaction import REDACTION_MARKER

SECRET = "Zq81xW7vLm42Tt90Rb55Kd"
TEXT = f'bash -c "zip -P {SECRET} a.zip"'
ENTRY = json.dumps({"version": 1, "message": TEXT})
LINE_FILES = [
    "audit.jsonl",
    "logs/daemon.log",
    "logs/daemon.log.3",
    "logs/hook.log.1",
    "logs/tray.stderr",
    "custom.log",
    "custom.log.1",
    "incidents/a.json",
    "instances/a.json",
    "instances/a.json.damaged-1",
    "spool/1.2-3.tmp",
    "blackbox.json.damaged-1",
    "leftovers.json",
    "paused.json",
    ".irrlicht-a.tmp",
]


def migrate(state):
    return secret_migration.migrate_secrets(state, state / "custom.log")


def write_files(state, contents):
    for name, content in contents.items():
        (state / name).parent.mkdir(exist_ok=True)
        (state / name).write_text(content, errors="surrogateescape")


def read_files(state):
    paths = (path for path in state.rglob("*") if path.is_file() and path.name != "redaction.json")
    return {
        str(path.relative_to(state)): path.read_text(errors="surrogateescape") for path in paths
    }


def test_every_line_is_kept_without_its_secret(tmp_path):
    lines = [ENTRY, ENTRY[:-4], f"\udcff KEY={SECRET}", "", '{"message":  "é"}', ""]
    write_files(tmp_path, dict.fromkeys(LINE_FILES, "\n".join(lines)))
    assert migrate(tmp_path) == []
    for name, content in read_files(tmp_path).items():
        first_line, *other_lines = content.split("\n")
        assert json.loads(first_line) == json.loads(ENTRY.replace(SECRET, REDACTION_MARKER)), name
        assert other_lines == [line.replace(SECRET, REDACTION_MARKER) for line in lines[1:]], name


def test_secrets_without_inline_name_are_removed(tmp_path):
    request = {"kind": "change_setting", "name": "push.urls", "value": [f"ntfy://{SECRET[:9]}"]}
    contents = {
        "audit.jsonl": json.dumps({"context": {"request": request}}),
        "logs/daemon.stderr": f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n{SECRET}\nnext entry\n",
        "timeline.db.damaged-1": f"\0\udcff\1use KEY={SECRET}\0next entry",
    }
    write_files(tmp_path, contents)
    migrate(tmp_path)
    migrated = read_files(tmp_path)
    assert SECRET[:9] not in repr(migrated)
    assert "next entry" in migrated["logs/daemon.stderr"]
    assert len(migrated["timeline.db.damaged-1"]) == len(contents["timeline.db.damaged-1"])


def test_foreign_newer_and_intentional_files_are_untouched(tmp_path):
    contents = {
        "audit.jsonl": json.dumps({"version": 2, "message": TEXT}) + "\n{}\n",
        "instances/go.json": json.dumps({"session_id": "go", "title": TEXT}),
        **dict.fromkeys(["config.toml", "settings-backups/a.json", "logs/events.log"], ENTRY),
    }
    write_files(tmp_path, contents)
    migrate(tmp_path)
    assert read_files(tmp_path) == contents


@pytest.mark.parametrize("release", RELEASES)
def test_files_without_secrets_are_unchanged(sandbox, release):
    state = restore(sandbox, release)
    stored = read_files(state)
    assert migrate(state) == []
    assert {name for name, text in read_files(state).items() if text != stored[name]} <= {
        "history.db",
        "timeline.db",
    }


@pytest.mark.parametrize("error", [SystemExit(), OSError(errno.ENOSPC, "disk full")])
def test_interrupted_migration_resumes_and_then_never_runs_again(tmp_path, monkeypatch, error):
    write_atomically = secret_migration.write_atomically

    def fail_for_audit_log(path, content, **options):
        if path.name == "audit.jsonl":
            raise error
        write_atomically(path, content, **options)

    write_files(tmp_path, dict.fromkeys(LINE_FILES, ENTRY))
    with monkeypatch.context() as patch:
        patch.setattr(secret_migration, "write_atomically", fail_for_audit_log)
        if isinstance(error, OSError):
            [error_message] = migrate(tmp_path)
            assert "audit.jsonl" in error_message
        else:
            with pytest.raises(SystemExit):
                migrate(tmp_path)
    assert read_files(tmp_path)["audit.jsonl"] == ENTRY

    assert migrate(tmp_path) == []
    assert SECRET not in repr(read_files(tmp_path))
    write_files(tmp_path, {"audit.jsonl": ENTRY})
    migrate(tmp_path)
    assert read_files(tmp_path)["audit.jsonl"] == ENTRY


@pytest.mark.parametrize("release", RELEASES)
def test_history_keeps_every_bucket_without_branch_secrets(sandbox, release):
    state = restore(sandbox, release)
    with closing(sqlite3.connect(state / "history.db")) as history, history:
        history.execute("CREATE TEMP TABLE template AS SELECT * FROM buckets LIMIT 1")
        history.execute("DELETE FROM buckets")
        for row in enumerate(["main", f"token={SECRET}1", f"token={SECRET}2"], 1):
            history.execute("UPDATE template SET id = ?, branch = ?, input = 7", row)
            history.execute("INSERT INTO buckets SELECT * FROM template")

    assert migrate(state) == []

    assert SECRET.encode() not in (state / "history.db").read_bytes()
    with closing(sqlite3.connect(state / "history.db")) as history:
        buckets = history.execute("SELECT branch, input FROM buckets ORDER BY id").fetchall()
    assert buckets == [
        ("main", 7),
        (f"token={REDACTION_MARKER}", 7),
        (f"token={REDACTION_MARKER} 3", 7),
    ]
