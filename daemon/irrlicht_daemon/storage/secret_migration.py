"""Removes the secrets that earlier releases stored, once for each version of the redaction rules.

Each file is replaced atomically and redaction is idempotent. The version is recorded last, so a
migration that is interrupted, or fails for one file, runs again at the next start.
"""

import json
import os
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from fnmatch import fnmatch
from functools import cache, partial
from glob import escape
from pathlib import Path
from typing import Any

from irrlicht_daemon.core.files import list_files, open_regular_file
from irrlicht_daemon.core.stored_model import StoredModel
from irrlicht_daemon.storage.foreign_files import is_foreign_session
from irrlicht_daemon.storage.state_file import StateFile
from irrlicht_ipc.paths import write_atomically
from irrlicht_ipc.redaction import (
    IDENTIFIER_KEYS,
    REDACTION_MARKER,
    find_secret_spans,
    redact,
    redact_json,
    redact_urls,
    strip_command_line,
)

RULES_VERSION = 1
"""Increase it to apply new redaction rules to what is stored."""

_FILE_FORMATS = frozendict(
    {
        "audit.jsonl*": 1,
        "blackbox.json*": 1,
        "learning.json*": 2,
        "leftovers.json*": 2,
        "paused.json*": 1,
        "quota.json*": 2,
        "*.db*.damaged-*": 1,
        ".irrlicht-*.tmp": 2,
        "graphiti/queue.json*": 1,
        "incidents/*.json*": 1,
        "incidents/.irrlicht-*.tmp": 1,
        "instances/*.json*": 1,
        "logs/daemon.log*": 1,
        "logs/hook.log*": 1,
        "logs/daemon.stderr": 1,
        "logs/tray.stderr": 1,
        "spool/[0-9]*.[0-9]*-[0-9]*": 1,
    }
)
"""The files that can hold text, each with the latest format that was written with older rules.

The others hold only numbers and identifiers, or hold secrets on purpose: the config, the
dashboard's tokens and the backups of agents' settings.
"""
_DATABASES = frozendict(
    {
        "timeline.db": (1, "UPDATE tracks SET title = redact(title), branch = redact(branch);"),
        # Branches that differ only in their secret would violate the table's unique constraint.
        "history.db": (
            2,
            """UPDATE OR IGNORE buckets SET branch = redact(branch) WHERE branch != redact(branch);
            UPDATE buckets SET branch = redact(branch) || ' ' || id WHERE branch != redact(branch);
            """,
        ),
    }
)
"""By file name: the latest format that was written with older rules, and the SQL that redacts."""
_PRIVATE_KEY_BODY = re.compile(r"(?<=PRIVATE KEY-----\n)(?:[ \t]*+[A-Za-z0-9+/=]{4,}+\n)++")


class _Marker(StoredModel):
    rules_version: int


def migrate_secrets(state_directory: Path, log_file: Path) -> list[str]:
    """Redact the stored files unless that is done, and return any error messages.

    Call it with the daemon's lock, before any of the files is opened. `log_file` may be elsewhere.
    """
    warnings: list[str] = []
    marker_path = state_directory / "redaction.json"
    marker_file = StateFile(marker_path, _Marker, warnings.append, durably=True)
    try:
        marker = marker_file.read()
        if marker and marker.rules_version >= RULES_VERSION:
            return warnings
        errors = _redact_files(state_directory, log_file)
        if errors:  # the cause may be transient, and the daemon is about to read these files
            errors = _redact_files(state_directory, log_file)
        if not errors:
            marker_file.write(_Marker(rules_version=RULES_VERSION))
    except OSError as error:
        errors = [f"cannot remove secrets from {state_directory}: {error}"]
    return warnings + errors


def _redact_files(state_directory: Path, log_file: Path) -> list[str]:
    """Return an error message for each file that could not be redacted."""
    formats = dict.fromkeys(list_files(log_file.parent, f"{escape(log_file.name)}.[0-9]"), 1)
    formats[log_file] = 1
    for pattern, version in _FILE_FORMATS.items():
        full_pattern = state_directory / pattern
        formats |= dict.fromkeys(list_files(full_pattern.parent, full_pattern.name), version)
    identifiers = _collect_identifiers([path for path in formats if path.suffix == ".json"])
    steps: dict[Path, Callable[[Path], None]] = {
        path: partial(_redact_file, max_version=version, identifiers=identifiers)
        for path, version in formats.items()
    }
    for name in _DATABASES:
        steps[state_directory / name] = partial(_redact_database, identifiers=identifiers)
    errors = []
    for path, step in steps.items():
        try:
            if path.is_file():
                step(path)
        except (OSError, MemoryError, sqlite3.Error) as error:
            errors.append(f"cannot remove secrets from {path}: {error}")
    return errors


def _collect_identifiers(paths: list[Path]) -> set[str]:
    """Return the stored paths, projects and ids that look like a secret."""
    identifiers: set[str] = set()
    for path in paths:
        with suppress(OSError, ValueError, RecursionError), open_regular_file(path) as file:
            for record in _walk_objects(json.load(file)):
                values = (record[key] for key in IDENTIFIER_KEYS & record.keys())
                identifiers.update(value for value in values if isinstance(value, str))
    return {identifier for identifier in identifiers if redact(identifier) != identifier}


def _walk_objects(value: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _walk_objects(item)


def _redact_file(path: Path, max_version: int, identifiers: Collection[str]) -> None:
    status = path.stat()
    content = path.read_bytes()
    if path.parent.name == "instances" and path.suffix == ".json" and is_foreign_session(content):
        return
    if fnmatch(path.name, "*.db*.damaged-*"):
        redacted = _mask_binary(content)
    else:
        text = _redact_text(content.decode(errors="surrogateescape"), max_version, identifiers)
        redacted = text.encode(errors="surrogateescape")
    if redacted != content:
        write_atomically(path.resolve(), redacted, durably=True)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # retention uses the mtime


def _mask_binary(content: bytes) -> bytes:
    """Overwrite each secret with as many asterisks, so that every offset stays valid."""
    masked = bytearray(content)
    for start, end in find_secret_spans(content.decode("latin-1")):
        masked[start:end] = b"*" * (end - start)
    return bytes(masked)


def _redact_text(text: str, max_version: int, identifiers: Collection[str]) -> str:
    """Redact one JSON document, or else each line: as JSON if it parses, and as text if not."""
    with suppress(ValueError, RecursionError):
        return _redact_document(text, max_version, identifiers)
    lines = []
    for line in _PRIVATE_KEY_BODY.sub(f"{REDACTION_MARKER}\n", text).split("\n"):
        try:
            lines.append(_redact_document(line, max_version, identifiers))
        except ValueError, RecursionError:
            lines.append(redact(line, identifiers))
    return "\n".join(lines)


def _redact_document(text: str, max_version: int, identifiers: Collection[str]) -> str:
    """Return `text` itself if it has no secret or a newer format. Raises ValueError if not JSON."""
    document = json.loads(text)
    match document:
        case {"version": int(version)} if version > max_version:
            return text
    redacted = redact_json(document, identifiers=identifiers)
    for record in _walk_objects(redacted):
        match record:
            case {"source": _, "text": str(system_record)}:
                record["text"] = strip_command_line(system_record)
            case {"kind": "change_setting", "name": str(name), "value": value} if "push" in name:
                record["value"] = _remove_addresses(value)
    if redacted == document:
        return text
    body = text.rstrip()
    indent, separators = (2, None) if "\n" in body else (None, (",", ":"))
    return json.dumps(redacted, indent=indent, separators=separators) + text[len(body) :]


def _remove_addresses(value: object) -> object:
    if isinstance(value, list):
        return [_remove_addresses(item) for item in value]
    return redact_urls(value) if isinstance(value, str) else value


def _redact_database(path: Path, identifiers: Collection[str]) -> None:
    """Redact the text columns, and rebuild the file, since freed pages hold deleted rows."""
    max_version, script = _DATABASES[path.name]
    redact_column = cache(lambda text: text and redact(text, identifiers))
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if not 1 <= version <= max_version:
                return
            database.create_function("redact", 1, redact_column)
            database.executescript(f"{script} VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        write_atomically(path, _mask_binary(path.read_bytes()), durably=True)
