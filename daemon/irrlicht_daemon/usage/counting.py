"""Counts the requests in transcripts into the ledger database.

Reading takes no lock. Each batch is committed together with its cursor, and only if the stored
cursor is unchanged since the read began. A SIGKILL therefore neither loses nor repeats a request,
and the daemon and its workers can count concurrently.
"""

import json
import os
import sqlite3
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2b
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from irrlicht_daemon.agents.base import Agent, Spend, Transcript
from irrlicht_daemon.agents.session_events import DirectoryChanged
from irrlicht_daemon.agents.source import Cursor, Reader
from irrlicht_daemon.core.checkout import Checkout
from irrlicht_daemon.storage.database import Schema, begin_transaction
from irrlicht_daemon.system import git

LEDGER_SCHEMA = Schema(
    Path(__file__).with_name("schema.sql"),
    (Path(__file__).with_name("schema_1_to_2.sql").read_text(),),
)
CONTEXT_BANDS = (0, 32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288)
"""The context sizes above which providers charge long-context rates."""
SLOT_S = 900
MAX_TIMESTAMP = 2**32
"""A record dated after this, or before 1970, is assigned its file's mtime."""
READ_BYTES = 2**18
COMMIT_BYTES = 2**26
"""Keys are scattered over the whole table, so many small commits would rewrite it many times."""
ROWS_PER_STATEMENT = 100
"""SQLite journals each statement that has a trigger, which costs more than the row itself."""

# A request counts once: at its largest output, for the oldest transcript that still contains it. A
# row of another counting version is replaced, since the current version may not find it there.
_UPSERT_REQUESTS_SQL = """
INSERT INTO requests VALUES {rows}
ON CONFLICT (key) DO UPDATE SET
    bucket = excluded.bucket, input = excluded.input, output = excluded.output,
    cache_read = excluded.cache_read, cache_write = excluded.cache_write,
    cache_write_1h = excluded.cache_write_1h, reported_usd = excluded.reported_usd,
    web_searches = excluded.web_searches
WHERE (
    SELECT CASE WHEN owner.id = rival.id THEN excluded.output >= requests.output
                ELSE owner.path IS NULL OR owner.rules <> rival.rules
                    OR rival.seniority < owner.seniority END
    FROM transcripts AS owner, transcripts AS rival
    WHERE owner.id = (SELECT transcript FROM buckets WHERE id = requests.bucket)
      AND rival.id = (SELECT transcript FROM buckets WHERE id = excluded.bucket)
)
"""
# Several requests may have shared a former key, so the time and the tokens must match too. Only a
# copy of the same session may differ in its output, if it was made during the reply.
_REKEY_REQUEST_SQL = """
UPDATE OR IGNORE requests SET key = ?1
WHERE key = ?2 AND (input, cache_read, cache_write) = (?4, ?5, ?6)
    AND (
        SELECT slot = ?3 AND (requests.output = ?7 OR session_id = ?8)
        FROM buckets JOIN transcripts ON transcript = transcripts.id
        WHERE buckets.id = requests.bucket
    )
"""
_UPSERT_BUCKET_SQL = """
INSERT INTO buckets (transcript, slot, model, band, tier, project, folder, branch)
VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET band = band RETURNING id
"""


_StartMode = Literal["resumed", "again", "afresh"]
"""Where a read starts.

`resumed` continues at the stored cursor. `again` rereads the file and replaces its counted
requests. `afresh` rereads it but keeps them, since their records may be gone.
"""


class _TranscriptRow(NamedTuple):
    """A row of the `transcripts` table."""

    id: int
    cursor: Cursor
    memo: str
    counting_version: int
    path: bytes


@dataclass
class _Batch:
    """The uncommitted result of reading one transcript."""

    transcript: Transcript
    stored: _TranscriptRow | None
    start: _StartMode
    modified_at: float
    cursor: Cursor
    memo: dict[str, str]
    size_bytes: int = 0
    spends: dict[str, tuple[Spend, str, str]] = field(default_factory=dict)
    """Each request with its working directory and branch, by request key."""


def get_backlog_bytes(database: sqlite3.Connection, transcript: Transcript) -> int:
    """Return the uncounted bytes of `transcript`, or 0 if it is unreadable."""
    with suppress(OSError), transcript.open() as reader:
        _seek_to_cursor(reader, transcript, _find_transcript_row(database, transcript))
        return reader.get_backlog_bytes()
    return 0


def load_cursors(database: sqlite3.Connection, agent: Agent) -> dict[bytes, Cursor]:
    """Return the cursors of `agent` by address key, except those of another counting version."""
    query = "SELECT path, offset, mark FROM transcripts WHERE agent = ? AND rules = ?"
    rows = database.execute(query, [agent.name, agent.counting_version])
    return {key: Cursor(offset, mark) for key, offset, mark in rows if key}


def count_transcripts(
    database: sqlite3.Connection, transcripts: Iterable[Transcript]
) -> Iterator[int]:
    """Count the new records of `transcripts`. Yield the bytes that each commit covered."""
    batches: list[_Batch] = []
    available_bytes = COMMIT_BYTES
    for transcript in transcripts:
        while batch := _read_batch(database, transcript, available_bytes):
            batches.append(batch)
            available_bytes -= batch.size_bytes
            if available_bytes > 0:
                break
            yield from _commit_batches(database, batches)
            batches = []
            available_bytes = COMMIT_BYTES
    if batches:
        yield from _commit_batches(database, batches)


def _find_transcript_row(
    database: sqlite3.Connection, transcript: Transcript
) -> _TranscriptRow | None:
    """Return the row of `transcript`, under its current address or the one before a move."""
    query = "SELECT id, offset, mark, memo, rules, path FROM transcripts"
    key = transcript.address.key
    row = database.execute(f"{query} WHERE path = ?", [key]).fetchone()
    if not row and not transcript.agent.source.is_shared:
        session = [transcript.identity.session_id, transcript.identity.agent]
        others = database.execute(f"{query} WHERE session_id = ? AND agent = ?", session).fetchall()
        row = next(
            (other for other in others if other[-1] and _is_same_transcript(other[-1], key)), None
        )
    return _TranscriptRow(row[0], Cursor(*row[1:3]), *row[3:]) if row else None


def _is_same_transcript(old_path: bytes, new_path: bytes) -> bool:
    """Return whether `old_path` was moved, linked, compressed or decompressed to `new_path`.

    A copy is a different file.
    """
    shorter, longer = sorted((_get_basename(old_path), _get_basename(new_path)), key=len)
    if not longer.startswith(shorter):
        return False
    try:
        return os.path.samefile(old_path, new_path)  # noqa: PTH121
    except OSError:
        return not os.path.lexists(old_path)


def _get_basename(path: bytes) -> bytes:
    return path.rpartition(b"/")[2]


def _seek_to_cursor(
    reader: Reader, transcript: Transcript, stored: _TranscriptRow | None
) -> _StartMode:
    """Position `reader` where counting continues, and return the start mode."""
    if not stored:
        return "afresh"
    is_current = stored.counting_version == transcript.agent.counting_version
    # Compression or decompression invalidates the cursor.
    if _get_basename(stored.path) != _get_basename(transcript.address.key):
        return "afresh" if is_current else "again"
    if not reader.seek(stored.cursor):
        return "afresh"
    if is_current:
        return "resumed"
    reader.seek(Cursor())
    return "again"


def _read_batch(
    database: sqlite3.Connection, transcript: Transcript, available_bytes: int
) -> _Batch | None:
    """Read about `available_bytes` of new records. Return None if there are none, or on OSError."""
    stored = _find_transcript_row(database, transcript)
    with suppress(OSError), transcript.open() as reader:
        start = _seek_to_cursor(reader, transcript, stored)
        memo = (
            json.loads(stored.memo)
            if stored and start == "resumed"
            else _build_initial_memo(transcript)
        )
        batch = _Batch(transcript, stored, start, reader.modified_at, Cursor(), memo)
        parse_spends = transcript.agent.parse_spends
        spends = batch.spends
        while batch.size_bytes < available_bytes:
            records, size_bytes = reader.read_bulk(READ_BYTES)
            if not size_bytes:
                break
            batch.size_bytes += size_bytes
            for record in records:
                for spend in parse_spends(record, memo):
                    earlier = spends.get(spend.key)
                    if not earlier or spend.output >= earlier[0].output:
                        spends[spend.key] = spend, memo.get("cwd", ""), memo.get("branch", "")
        batch.cursor = reader.tell()
        has_moved = stored and stored.path != transcript.address.key
        return batch if batch.size_bytes or has_moved else None
    return None


def _build_initial_memo(transcript: Transcript) -> dict[str, str]:
    sidecar_files = transcript.agent.sidecar_files
    sidecar_events = sidecar_files.read_events(transcript) if sidecar_files else ()
    return {
        "cwd": next(
            (event.cwd for event in sidecar_events if isinstance(event, DirectoryChanged)), ""
        )
    }


def _commit_batches(database: sqlite3.Connection, batches: list[_Batch]) -> Iterator[int]:
    """Store `batches` in one transaction, then recount those that lost a race for the cursor."""
    requests: list[tuple[float, ...]] = []
    conflicting: list[Transcript] = []
    with begin_transaction(database):
        current = [
            batch
            for batch in batches
            if _find_transcript_row(database, batch.transcript) == batch.stored
        ]
        _delete_requests(
            database,
            [batch.stored.id for batch in current if batch.stored and batch.start == "again"],
        )
        _rekey_requests(database, current)
        # Parents first: a subagent's project depends on its parent's start directory.
        for batch in sorted(batches, key=lambda batch: bool(batch.transcript.identity.parent_id)):
            if _find_transcript_row(database, batch.transcript) == batch.stored:
                requests += _advance_cursor(database, batch)
            else:
                conflicting.append(batch.transcript)
        _upsert_requests(database, sorted(requests))
    yield sum(batch.size_bytes for batch in batches)
    yield from count_transcripts(database, conflicting)  # the other counter may have read less


def _delete_requests(database: sqlite3.Connection, transcript_ids: list[int]) -> None:
    """Delete the requests of `transcript_ids`, in one statement because it scans the table.

    The buckets remain, since they record the projects.
    """
    if transcript_ids:
        condition = f"transcript IN ({', '.join(map(str, transcript_ids))})"
        query = f"DELETE FROM requests WHERE bucket IN (SELECT id FROM buckets WHERE {condition})"
        database.execute(query)


def _rekey_requests(database: sqlite3.Connection, batches: list[_Batch]) -> None:
    """Give their current keys to requests that a deleted or rewritten transcript has stored."""
    outdated_query = "SELECT 1 FROM transcripts WHERE agent = ? AND rules <> ?"
    has_outdated: dict[Agent, bool] = {}
    for batch in batches:
        agent = batch.transcript.agent
        spends = [spend for spend, _, _ in batch.spends.values() if spend.former_keys]
        if spends and agent not in has_outdated:
            outdated = database.execute(outdated_query, [agent.name, agent.counting_version])
            has_outdated[agent] = outdated.fetchone() is not None
        if not spends or not has_outdated[agent]:
            continue
        for spend in spends:
            tokens = spend.input, spend.cache_read, spend.cache_write, spend.output
            match_values = _get_slot(spend, batch), *tokens, batch.transcript.identity.session_id
            for former_key in spend.former_keys:
                database.execute(
                    _REKEY_REQUEST_SQL, [_hash_key(spend.key), _hash_key(former_key), *match_values]
                )


def _hash_key(key: str) -> int:
    return int.from_bytes(blake2b(key.encode(), digest_size=8).digest(), signed=True)


def _get_slot(spend: Spend, batch: _Batch) -> int:
    at = spend.at if 0 < spend.at < MAX_TIMESTAMP else batch.modified_at
    return int(at // SLOT_S) * SLOT_S


def _upsert_requests(database: sqlite3.Connection, requests: list[tuple[float, ...]]) -> None:
    placeholders = "(?, ?, ?, ?, ?, ?, ?, ?, ?)"
    remainder_count = len(requests) % ROWS_PER_STATEMENT
    database.executemany(_UPSERT_REQUESTS_SQL.format(rows=placeholders), requests[:remainder_count])
    for start in range(remainder_count, len(requests), ROWS_PER_STATEMENT):
        values = list(chain.from_iterable(requests[start : start + ROWS_PER_STATEMENT]))
        database.execute(
            _UPSERT_REQUESTS_SQL.format(rows=", ".join([placeholders] * ROWS_PER_STATEMENT)), values
        )


def _advance_cursor(database: sqlite3.Connection, batch: _Batch) -> Iterator[tuple[float, ...]]:
    """Store the new cursor, and yield the rows for `requests`."""
    transcript = batch.transcript
    stored = batch.stored
    memo = batch.memo
    transcript_id = (
        stored.id if stored and batch.start != "afresh" else _insert_transcript(database, batch)
    )
    if "start" not in memo and batch.spends:
        _, first_cwd, _ = next(iter(batch.spends.values()))
        memo["start"] = _get_start_directory(database, transcript.identity.parent_id) or first_cwd
    address = transcript.address.key
    counting_version = transcript.agent.counting_version
    database.execute(
        "UPDATE transcripts SET offset = ?, mark = ?, memo = ?, rules = ?, path = ? WHERE id = ?",
        [*batch.cursor, json.dumps(memo), counting_version, address, transcript_id],
    )
    buckets: dict[tuple[object, ...], int] = {}
    for spend, cwd, branch in batch.spends.values():
        (
            key,
            _,
            model,
            input_tokens,
            output,
            cache_read,
            cache_write,
            cache_write_1h,
            tier,
            usd,
            searches,
            _,
        ) = spend
        context_tokens = input_tokens + cache_read + cache_write
        if not (context_tokens or output or searches or usd):
            continue
        slot = _get_slot(spend, batch)
        band = CONTEXT_BANDS[max(0, bisect_left(CONTEXT_BANDS, context_tokens) - 1)]
        group = (slot, model, band, tier, cwd, branch)
        bucket = buckets.get(group)
        if bucket is None:
            label = "" if branch == "HEAD" else git.format_branch_label(branch)
            checkout = _resolve_checkout(cwd, memo["start"])
            project = checkout.project, checkout.directory
            if stored and not os.path.isdir(cwd):  # noqa: PTH112
                project = _find_former_project(database, transcript_id, slot, checkout) or project
            values = [transcript_id, slot, model, band, tier, *project, label]
            (bucket,) = database.execute(_UPSERT_BUCKET_SQL, values).fetchone()
            buckets[group] = bucket
        digest = _hash_key(key)
        yield (
            digest,
            bucket,
            input_tokens,
            output,
            cache_read,
            cache_write,
            min(cache_write, cache_write_1h),
            usd,
            searches,
        )


def _insert_transcript(database: sqlite3.Connection, batch: _Batch) -> int:
    path = batch.transcript.address.key
    identity = batch.transcript.identity
    if batch.stored:
        database.execute("UPDATE transcripts SET path = NULL WHERE id = ?", [batch.stored.id])
    insert_cursor = database.execute(
        "INSERT INTO transcripts (path, agent, session_id, parent_id, seniority)"
        " VALUES (?, ?, ?, ?, ?)",
        [path, identity.agent, identity.session_id, identity.parent_id, batch.modified_at],
    )
    assert insert_cursor.lastrowid
    return insert_cursor.lastrowid


def _get_start_directory(database: sqlite3.Connection, session_id: str | None) -> str:
    memos = database.execute("SELECT memo FROM transcripts WHERE session_id = ?", [session_id])
    return next(filter(None, [json.loads(memo).get("start") for (memo,) in memos]), "")


def _find_former_project(
    database: sqlite3.Connection, transcript_id: int, slot: int, fallback: Checkout
) -> tuple[str, str] | None:
    """Return the project and directory that an earlier count stored for `slot`, or None.

    After a worktree is removed, a recount can no longer resolve its repository.
    """
    query = "SELECT project, folder FROM buckets WHERE transcript = ? AND slot = ? ORDER BY id"
    former: list[tuple[str, str]] = database.execute(query, [transcript_id, slot]).fetchall()
    for project, directory in former:
        if project == fallback.project:
            return project, directory
    return former[0] if former else None


@lru_cache(maxsize=256)
def _resolve_checkout(cwd: str, start: str) -> Checkout:
    return git.resolve_checkout(cwd, start) if cwd else Checkout("", None)
