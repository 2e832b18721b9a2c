"""No stored key, tuple index or enum value changes, and no sample loses data when it is saved."""

import ast
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from compat import stored_formats
from compat.stored_formats import DATABASE_SCHEMAS, RECORD_MODELS, STATE_FILE_MODELS
from irrlicht_daemon.actions.boot_file import BootFile
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.guardian.learning.observations import Dismissal, Hour
from irrlicht_daemon.storage import database
from irrlicht_daemon.storage.state_file import StateFile, unwrap_content

HERE = Path(__file__).parent
MIGRATIONS = {name: [unwrap_content] for name in ("learning.json", "leftovers.json", "quota.json")}
FILES_WITHOUT_MODEL = ("config.toml", "daemon.lock", "logs/*", "settings-backups/*.json", "stopped")


def find_samples(pattern):
    return sorted(str(path.relative_to(HERE)) for path in HERE.glob(f"**/state/{pattern}"))


def list_sample_cases(patterns):
    return [(pattern, sample) for pattern in patterns for sample in find_samples(pattern)]


def assert_contains(actual, expected, path="$"):
    """Assert that `actual` has every key and value of `expected`. It may have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    else:
        assert actual == expected, path


def test_formats_match_list():
    listed, actual = stored_formats.read_format_list(), stored_formats.describe_formats()
    assert sorted(listed - actual) == [], "stored data would be lost: keep the key with stored_as"
    assert sorted(actual - listed) == [], "new keys: run python tests/compat/stored_formats.py"
    written = stored_formats.describe_formats("serialization")  # also has the computed fields
    assert sorted(listed - written) == []


def test_named_tuple_order():
    """The format list cannot distinguish two fields of the same type."""
    hour = Hour(
        at=0,
        machine=1,
        applications=2,
        projects=3,
        under_pressure=4,
        had_incident=5,
        anomalous_applications=6,
    )
    dismissal = Dismissal(at=0, gesture=1, alert_id=2, kind=3, subject=4, amount=5)
    for record in (hour, dismissal, ProcessKey(pid=0, start_time=1)):
        assert list(record) == list(range(len(record)))


def test_every_state_file_model_is_listed():
    model_index = {StateFile.__name__: 1, BootFile.__name__: 2}
    model_names = set()
    for node in stored_formats.iterate_source_nodes(*model_index):
        match node:
            case ast.Call(ast.Name(function), arguments) if function in model_index:
                model_names.add(ast.unparse(arguments[model_index[function]]))
    class_names = {name for name in model_names if not name.islower()}  # not generic wrappers
    assert class_names == {model.__name__ for model in STATE_FILE_MODELS.values()}


def test_every_sample_has_known_format():
    patterns = [*STATE_FILE_MODELS, *RECORD_MODELS, *FILES_WITHOUT_MODEL]
    patterns += [f"{name}.sql" for name in DATABASE_SCHEMAS]
    samples = {sample for sample in find_samples("**/*") if (HERE / sample).is_file()}
    assert samples == {sample for _, sample in list_sample_cases(patterns)}


@pytest.mark.parametrize(("pattern", "sample"), list_sample_cases(STATE_FILE_MODELS))
def test_state_file_round_trip(tmp_path, pattern, sample):
    path = Path(shutil.copy(HERE / sample, tmp_path))
    original = json.loads(path.read_text())
    file = StateFile(path, STATE_FILE_MODELS[pattern], pytest.fail, MIGRATIONS.get(pattern, ()))
    file.write(file.read())
    original.pop("version", None)
    assert_contains(json.loads(path.read_text()), original.get("content", original))


@pytest.mark.parametrize(("pattern", "sample"), list_sample_cases(RECORD_MODELS))
def test_record_round_trip(pattern, sample):
    for line in (HERE / sample).read_text().splitlines():
        original = json.loads(line)
        original.pop("version", None)
        record = RECORD_MODELS[pattern].model_validate(original)
        assert_contains(record.model_dump(mode="json"), original)


@pytest.mark.parametrize(
    ("dump_name", "sample"), list_sample_cases(f"{name}.sql" for name in DATABASE_SCHEMAS)
)
def test_database_migration_keeps_rows(tmp_path, dump_name, sample):
    path = tmp_path / dump_name.removesuffix(".sql")
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((HERE / sample).read_text())
        tables = stored_formats.list_columns(connection)
        if "fast" in tables.get("buckets", ()):  # the migration from 0.1 converts it to `tier`
            tables["buckets"].remove("fast")
        queries = [f"SELECT {', '.join(columns)} FROM {table}" for table, columns in tables.items()]
        expected = [set(connection.execute(query)) for query in queries]
    assert all(expected)
    with database.open_database(path, DATABASE_SCHEMAS[path.name]) as connection:
        assert [set(connection.execute(query)) for query in queries] == expected
