"""Reads a source's records into entries, for the tailer, `replay` and `sessions.tail`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from irrlicht_daemon.agents import session_events
from irrlicht_daemon.agents.base import Agent, Launch, Transcript, is_safe_id, redact_event
from irrlicht_daemon.agents.session_events import Entry
from irrlicht_daemon.agents.source import Address, Cursor, Reader

HEAD_BYTES = 2**16
TAIL_STEPS_BYTES = (2**19, 2**22, 2**24)
"""The tail sizes to read for the state. The next is tried if a tail has no turn event."""


def identify_transcript(agent: Agent, path: Path, reader: Reader) -> Transcript | None:
    """Return the transcript of `reader`. None for other files, or an incomplete first record."""
    identity = reader.identify()
    if identity and all(map(is_safe_id, (identity.session_id, identity.parent_id or "none"))):
        return Transcript(agent, path, identity)
    return None


def find_transcript(agent: Agent, address: Address) -> Transcript | None:
    """Return the transcript at `address`, or None if it is unreadable or no transcript."""
    with suppress(OSError), agent.source.open(address) as reader:
        return identify_transcript(agent, address.path, reader)
    return None


def list_addresses(agent: Agent, path: Path, since: float = 0) -> list[Address]:
    """Return the session addresses in `path`. Those older than `since` may be omitted."""
    with suppress(OSError):
        return agent.source.list_addresses(path, since)
    return []


def iterate_transcripts(agent: Agent, path: Path, since: float = 0) -> Iterator[Transcript]:
    """Iterate over the transcripts in `path`. Those older than `since` may be omitted."""
    addresses = list_addresses(agent, path, since)
    return filter(None, (find_transcript(agent, address) for address in addresses))


def parse_records(
    agent: Agent, records: Iterable[bytes], skipped: Counter[str], *, unredacted: bool = False
) -> list[Entry]:
    """Parse `records`, keeping only the last version of each, and count invalid ones in `skipped`.

    `unredacted` keeps secrets, for a user who reads the transcript.
    """
    results = list(map(agent.parse_record, records))
    entries = [entry for entry in results if entry]
    skipped[agent.name] += len(results) - len(entries)
    latest = {entry.version_of: entry for entry in entries}
    entries = [
        entry for entry in entries if not entry.version_of or latest[entry.version_of] is entry
    ]
    if unredacted:
        return entries
    return [replace(entry, events=tuple(map(redact_event, entry.events))) for entry in entries]


def read_sidecar_entry(transcript: Transcript) -> Entry:
    """Return an entry with the redacted events from the sidecar files of `transcript`."""
    sidecar_files = transcript.agent.sidecar_files
    if sidecar_files is None:
        return Entry(None, ())
    return Entry(None, tuple(map(redact_event, sidecar_files.read_events(transcript))))


def read_context_entries(
    transcript: Transcript, launch: Launch, events: Iterable[session_events.SessionEvent]
) -> list[Entry]:
    """Return an entry with the session's context rule, if the agent has one.

    The last provider named in `events` selects the settings.
    """
    settings = transcript.agent.context_settings
    if settings is None:
        return []
    providers = [
        event.provider for event in events if isinstance(event, session_events.ModelChosen)
    ]
    provider = next(filter(None, reversed(providers)), "")
    rule = settings.read_rule(transcript, launch, provider)
    return [Entry(None, (rule,))]


def read_head(transcript: Transcript, reader: Reader) -> list[Entry]:
    """Return the session metadata from the sidecar files and the first `HEAD_BYTES` of records."""
    reader.seek(Cursor())
    records = reader.read(HEAD_BYTES).records
    metadata_entries = [
        Entry(
            entry.at,
            tuple(
                event for event in entry.events if isinstance(event, session_events.MetadataEvent)
            ),
        )
        for entry in parse_records(transcript.agent, records, Counter())
    ]
    return [read_sidecar_entry(transcript), *metadata_entries]


def read_tail(
    transcript: Transcript, reader: Reader, skipped: Counter[str], *, unredacted: bool = False
) -> tuple[list[Entry], Cursor]:
    """Return the entries that determine the current state, and the cursor after the last record.

    The cost is independent of the transcript's size. `skipped` and `unredacted` are as in
    `parse_records`.
    """
    for tail_bytes in TAIL_STEPS_BYTES:
        records, is_all = reader.read_last(tail_bytes)
        tail_skipped: Counter[str] = Counter()
        tail = parse_records(transcript.agent, records, tail_skipped, unredacted=unredacted)
        tail_events = (event for entry in tail for event in entry.events)
        if is_all or any(isinstance(event, session_events.TurnEvent) for event in tail_events):
            break
    skipped.update(tail_skipped)
    end_cursor = reader.tell()
    head = [read_sidecar_entry(transcript)] if is_all else read_head(transcript, reader)
    return head + tail if tail else [], end_cursor
