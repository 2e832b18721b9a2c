"""Full-text search over the transcripts. They are scanned each time; there is no index.

The raw bytes are searched first. Only a record that contains a word is decoded, to check that the
word is in the conversation: most of a transcript is tool output and metadata.
"""

import time
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from irrlicht_daemon.agents import reading, session_events
from irrlicht_daemon.agents.base import Agent
from irrlicht_daemon.agents.source import Address, Cursor
from irrlicht_daemon.core.text import make_redacted_excerpt
from irrlicht_daemon.sessions import past_sessions
from irrlicht_daemon.sessions.collectors.agent_dirs import Root
from irrlicht_daemon.sessions.conversation import iter_messages
from irrlicht_daemon.sessions.search_filter import RecordBlock, WordFilter, fold_text

STEP_DURATION_S = 0.2
BLOCK_BYTES = 2**20
MAX_HITS_PER_STEP = 50
CHARS_BEFORE = 40
EXCERPT_CHARS = 160


@dataclass
class _Candidate:
    agent: Agent
    address: Address
    size_bytes: int
    written_at: float
    cursor: Cursor = field(default_factory=Cursor)
    read_bytes: int = 0


class Search:
    """An incremental search for `words`. Its methods block. No file stays open between steps."""

    def __init__(self, words: str, roots: Iterable[Root]) -> None:
        self._filters = {fold_text(word): WordFilter(word) for word in words.split()}
        self._remaining = deque(
            sorted(_iter_candidates(roots), key=lambda candidate: -candidate.written_at)
        )
        self.total_bytes = sum(candidate.size_bytes for candidate in self._remaining)
        self._completed_bytes = 0
        self._unmatched_filters = dict(self._filters)
        self._excerpt = ""
        self._matched_ids: set[str] = set()

    @property
    def is_finished(self) -> bool:
        return not self._remaining

    @property
    def scanned_bytes(self) -> int:
        first = self._remaining[0] if self._remaining else None
        return self._completed_bytes + (min(first.read_bytes, first.size_bytes) if first else 0)

    def run_step(self) -> list[tuple[past_sessions.PastSession, str]]:
        """Search for about `STEP_DURATION_S`. Return the sessions with all words, and excerpts."""
        hits: list[tuple[past_sessions.PastSession, str]] = []
        deadline = time.monotonic() + STEP_DURATION_S
        while self._remaining and time.monotonic() < deadline and len(hits) < MAX_HITS_PER_STEP:
            candidate = self._remaining[0]
            with suppress(OSError), candidate.agent.source.open(candidate.address) as reader:
                transcript = reading.identify_transcript(
                    candidate.agent, candidate.address.path, reader
                )
                identity = transcript.identity if transcript else None
                if (
                    identity
                    and not identity.parent_id
                    and identity.session_id not in self._matched_ids
                ):
                    reader.seek(candidate.cursor)
                    while (
                        self._unmatched_filters
                        and (batch := reader.read_bulk(BLOCK_BYTES)).size_bytes
                    ):
                        self._scan(candidate.agent, batch.records)
                        candidate.read_bytes += batch.size_bytes
                        if self._unmatched_filters and time.monotonic() >= deadline:
                            candidate.cursor = reader.tell()
                            return hits
                    if transcript and not self._unmatched_filters:
                        self._matched_ids.add(identity.session_id)
                        hits.append((past_sessions.read_session(transcript, reader), self._excerpt))
            self._completed_bytes += self._remaining.popleft().size_bytes
            self._unmatched_filters = dict(self._filters)
            self._excerpt = ""
        return hits

    def _scan(self, agent: Agent, records: list[bytes]) -> None:
        block = RecordBlock(records)
        for word, word_filter in list(self._unmatched_filters.items()):
            texts = (
                text
                for record in word_filter.select_records(block)
                for text in _iter_texts(agent, record)
            )
            text = next((text for text in texts if word in fold_text(text)), None)
            if text:
                del self._unmatched_filters[word]
                self._excerpt = self._excerpt or _make_excerpt(word, text)


def _iter_candidates(roots: Iterable[Root]) -> Iterator[_Candidate]:
    for root in roots:
        source = root.agent.source
        seen_addresses: set[Address] = set()
        for stat, name in source.iterate_files(root.path, include_compressed=True):
            addresses = [
                address
                for address in reading.list_addresses(root.agent, Path(name))
                if address not in seen_addresses
            ]
            seen_addresses.update(addresses)
            for address in addresses:
                written_at = stat.st_mtime
                with suppress(OSError):
                    if source.is_shared:
                        with source.open(address) as reader:
                            written_at = reader.modified_at
                yield _Candidate(root.agent, address, stat.st_size // len(addresses), written_at)


def _iter_texts(agent: Agent, record: bytes) -> Iterator[str]:
    entry = agent.parse_record(record)
    if entry:
        yield from (text for _, role, text in iter_messages(agent, entry) if role != "note")
        yield from (
            event.title for event in entry.events if isinstance(event, session_events.TitleChanged)
        )


def _make_excerpt(word: str, text: str) -> str:
    """Return a redacted excerpt of `text` around the first occurrence of `word`."""
    line = " ".join(make_redacted_excerpt(text).split())
    folded_index = fold_text(line).find(word)  # folding changes lengths
    index = bisect_left(range(len(line)), folded_index, key=lambda end: len(fold_text(line[:end])))
    start = max(0, index - CHARS_BEFORE)
    prefix = "…" if start else ""
    suffix = "…" if len(line) > start + EXCERPT_CHARS else ""
    return f"{prefix}{line[start : start + EXCERPT_CHARS]}{suffix}"
