import errno
import os

import pytest
from pydantic import BaseModel

from irrlicht_daemon.storage import database
from irrlicht_daemon.storage.audit_log import AuditLog
from irrlicht_daemon.storage.state_file import StateFile, UnreadableFileError


class Counts(BaseModel):
    total: int


def test_state_file_migrates_from_any_version(tmp_path):
    path, errors = tmp_path / "counts.json", []
    migrations = [lambda old: {"sum": old["a"] + old["b"]}, lambda old: {"total": old["sum"]}]
    file = StateFile(path, Counts, errors.append, migrations)
    for stored in ('{"version": 1, "a": 1, "b": 2}', '{"version": 2, "sum": 3}'):
        path.write_text(stored)
        assert file.read() == Counts(total=3)
    file.write(Counts(total=4))
    assert (path.read_text(), errors) == ('{"version":3,"total":4}\n', [])


@pytest.mark.parametrize("code", ["ENFILE", "EMFILE", "EIO", "ENOMEM", "EACCES"])
def test_read_error_protects_file_until_it_is_read(tmp_path, monkeypatch, code):
    def fail_open(*_):
        raise OSError(getattr(errno, code), code)

    path, errors = tmp_path / "counts.json", []
    path.write_text('{"total": 3}')
    file = StateFile(path, Counts, errors.append)
    with monkeypatch.context() as patch, pytest.raises(UnreadableFileError):  # noqa: PT012
        patch.setattr(os, "open", fail_open)
        file.read()
    for change in (lambda: file.write(Counts(total=0)), file.delete):
        with pytest.raises(UnreadableFileError):
            change()
    assert (file.read(), errors) == (Counts(total=3), [])
    file.write(Counts(total=4))
    assert file.read() == Counts(total=4)


async def test_audit_log_read_is_retried(tmp_path, monkeypatch, autojump_clock):
    def fail_once(*_):
        monkeypatch.undo()
        raise OSError(errno.ENFILE, "ENFILE")

    path = tmp_path / "audit.jsonl"
    await AuditLog(path, lambda: 1).append("remedy", "done", "user", "Done.", {})
    monkeypatch.setattr(os, "open", fail_once)
    assert [entry.message for entry in await AuditLog(path, lambda: 2).read_latest()] == ["Done."]


def test_newer_file_is_not_replaced_even_if_never_read(tmp_path):
    path = tmp_path / "counts.json"
    path.write_text('{"version": 2}')
    with pytest.raises(UnreadableFileError, match="a newer Irrlicht"):
        StateFile(path, Counts, print).write(Counts(total=0))
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], '{"version": 2}')


def test_database_migration_is_atomic_and_idempotent(tmp_path):
    script, path = tmp_path / "schema.sql", tmp_path / "counts.db"
    script.write_text("CREATE TABLE t (n); INSERT INTO t VALUES (1); PRAGMA user_version = 1;")
    with database.open_database(path, database.Schema(script)):
        pass
    invalid_schema = database.Schema(script, ("UPDATE t SET n = 9; SELECT * FROM absent",))
    with pytest.raises(Exception, match="absent"), database.open_database(path, invalid_schema):
        pass
    for _ in range(2):
        with database.open_database(
            path, database.Schema(script, ("UPDATE t SET n = n * 2",))
        ) as counts:
            assert counts.execute("SELECT n FROM t").fetchall() == [(2,)]
