"""Read sessions that are no longer listed from their transcripts. These functions block."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from irrlicht_daemon.agents import reading, session_events
from irrlicht_daemon.agents.base import Transcript, is_safe_id
from irrlicht_daemon.agents.source import Cursor, Reader
from irrlicht_daemon.core.text import get_first_line
from irrlicht_daemon.sessions.collectors.agent_dirs import Root
from irrlicht_daemon.sessions.queries import require_unique
from irrlicht_daemon.sessions.resume_command import ResumeCommand, build_resume_command
from irrlicht_daemon.system.git import resolve_checkout
from irrlicht_ipc import naming

MIN_PREFIX_CHARS = 8
HEAD_BYTES = 2**18
"""The first prompt can follow the agent's long instructions."""


class PastSession(NamedTuple):
    """A session as its transcript alone describes it."""

    transcript: Transcript
    title: str | None
    project: str | None
    resumption: ResumeCommand | None
    written_at: float
    branch: None = None
    """Unknown: the directory's current branch says nothing about a past session."""

    @property
    def session_id(self) -> str:
        return self.transcript.identity.session_id

    @property
    def adapter(self) -> str:
        return self.transcript.agent.name


def find_session(roots: Iterable[Root], prefix: str) -> PastSession | None:
    """Return the session whose id begins with `prefix`. Raise RpcError if it is ambiguous."""
    matches = find_sessions(roots, prefix) if len(prefix) >= MIN_PREFIX_CHARS else []
    require_unique(prefix, matches)
    return next(iter(matches), None)


def find_sessions(roots: Iterable[Root], prefix: str) -> list[PastSession]:
    """Return the session with the id `prefix`, or else those whose ids begin with it.

    The search ends when there are more matches than an error message lists.
    """
    if not is_safe_id(prefix):
        return []
    matches: dict[str, PastSession] = {}
    for session in _read_matches(roots, prefix):
        previous = matches.get(session.session_id)
        if not previous or session.written_at > previous.written_at:
            matches[session.session_id] = session
        if len(matches) > naming.MAX_LISTED_CANDIDATES:
            break
    return [matches[prefix]] if prefix in matches else list(matches.values())


def _read_matches(roots: Iterable[Root], prefix: str) -> Iterator[PastSession]:
    for root in roots:
        with suppress(OSError):
            for address in root.agent.source.find(root.path, prefix):
                session = None
                with suppress(OSError), root.agent.source.open(address) as reader:
                    transcript = reading.identify_transcript(root.agent, address.path, reader)
                    if transcript and transcript.identity.session_id.startswith(prefix):
                        session = read_session(transcript, reader)
                if session:
                    yield session


def read_session(transcript: Transcript, reader: Reader) -> PastSession:
    """Return the session that the beginning of `transcript` describes. This seeks `reader`."""
    reader.seek(Cursor())
    head_entries = reading.parse_records(
        transcript.agent, reader.read(HEAD_BYTES).records, Counter()
    )
    entries = (reading.read_sidecar_entry(transcript), *head_entries)
    events = [event for entry in entries for event in entry.events]
    cwds = [event.cwd for event in events if isinstance(event, session_events.DirectoryChanged)]
    # The latest title, or else the first prompt.
    titles = [event.title for event in events if isinstance(event, session_events.TitleChanged)][
        -1:
    ]
    titles += [
        event.text for event in events if isinstance(event, session_events.Prompted) and event.text
    ]
    return PastSession(
        transcript,
        get_first_line(titles[0]) if titles else None,
        resolve_checkout(cwds[0]).project if cwds else None,
        build_resume_command(transcript, cwds[:1]) if cwds else None,
        reader.modified_at,
    )
