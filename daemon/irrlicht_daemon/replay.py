"""`replay FILE AGENT`: runs a transcript through the state rules, clocked by its timestamps."""

import json
import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from irrlicht_daemon import config
from irrlicht_daemon.agents import reading
from irrlicht_daemon.agents.base import Agent, Launch, Transcript
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.session_events import Entry, Identity, ModelChosen, SessionEvent
from irrlicht_daemon.agents.source import Address, Cursor, Reader
from irrlicht_daemon.core.process import decode_os_string
from irrlicht_daemon.sessions.events import (
    SessionChanged,
)
from irrlicht_daemon.sessions.rules.inputs import TotalsCounted, TranscriptRead
from irrlicht_daemon.sessions.rules.reducer import SessionReducer
from irrlicht_daemon.sessions.rules.state_rules import NEXT_RECORD_TIMEOUT_S
from irrlicht_daemon.storage import database
from irrlicht_daemon.usage import counting, price_table
from irrlicht_daemon.usage.counting import LEDGER_SCHEMA
from irrlicht_daemon.usage.prices import ModelCatalog
from irrlicht_daemon.usage.totals import compute_session_totals
from irrlicht_ipc.paths import Paths


class ReplayError(Exception):
    """The file cannot be replayed. The message is shown to the user."""


def replay(agent: Agent, path: Path, catalog: ModelCatalog) -> dict[str, Any]:
    """Return the state transitions and the final session that the transcript `path` produces.

    If the file contains several sessions, the newest is replayed.
    """
    reducer = SessionReducer(math.inf, catalog.get_context_window)
    transitions: list[dict[str, Any]] = []
    name = decode_os_string(str(path))
    now = 0.0
    skipped_records = Counter[str]()

    def record_transitions(changes: Iterable[SessionChanged]) -> None:
        for session in (change.session for change in changes):
            step = {"state": session.state, "reason": session.reason}
            if not transitions or not step.items() <= transitions[-1].items():
                transitions.append({"at": now, **step})

    def advance_time(next_at: float) -> None:
        """Confirm an end of turn if the next record, at `next_at`, is too late to revoke it."""
        nonlocal now
        if reducer.get_next_deadline() <= now + NEXT_RECORD_TIMEOUT_S < next_at:
            now += NEXT_RECORD_TIMEOUT_S
            record_transitions(reducer.advance_time(now))

    address = next(iter(agent.source.list_addresses(path, 0)), None)
    if not address:
        raise ReplayError(f"{path} contains no session. Is --agent right?")
    with agent.source.open(address) as reader:
        transcript = _identify_transcript(agent, address, reader)
        identity = transcript.identity
        first_entries = reading.read_head(transcript, reader)
        now = next((entry.at for entry in first_entries if entry.at), reader.modified_at)
        for entry in _iter_entries(transcript, reader, skipped_records):
            advance_time(entry.at or 0)
            now = max(now, entry.at or 0)
            record_transitions(
                reducer.apply_input(
                    TranscriptRead(identity, name, (entry,), now, replaces_previous=False), now
                )
            )
        advance_time(math.inf)
    if not transitions:
        raise ReplayError(f"{path} has no record that {agent.name} writes. Is --agent right?")

    with closing(database.connect(None, LEDGER_SCHEMA)) as ledger:
        sum(counting.count_transcripts(ledger, [transcript]))
        totals = compute_session_totals(ledger, identity.session_id, catalog)
    record_transitions(reducer.apply_input(TotalsCounted(identity.session_id, totals), now))
    (session,) = reducer.list_sessions(now)
    return {
        "transitions": transitions,
        "session": session.model_dump(),
        "skipped_rows": skipped_records.total(),
    }


def _identify_transcript(agent: Agent, address: Address, reader: Reader) -> Transcript:
    """Identify the transcript. A copied or renamed file is replayed as a top-level session."""
    transcript = reading.identify_transcript(agent, address.path, reader)
    if transcript:
        return replace(transcript, identity=replace(transcript.identity, parent_id=None))
    session_id = address.session_id or decode_os_string(address.path.stem)
    return Transcript(agent, address.path, Identity(agent.name, session_id))


def _iter_entries(
    transcript: Transcript, reader: Reader, skipped_records: Counter[str]
) -> Iterator[Entry]:
    has_entries = False
    models: list[SessionEvent] = []
    reader.seek(Cursor())
    while (batch := reader.read(counting.READ_BYTES)).size_bytes:
        entries = reading.parse_records(transcript.agent, batch.records, skipped_records)
        has_entries = has_entries or bool(entries)
        events = (event for entry in entries for event in entry.events)
        models += [event for event in events if isinstance(event, ModelChosen)][-1:]
        yield from entries
    if has_entries:
        yield reading.read_sidecar_entry(transcript)
        yield from reading.read_context_entries(transcript, Launch(), models)


def main() -> None:
    name, agent = sys.argv[1:]
    try:
        if agent not in AGENTS:
            raise ReplayError(f"{agent} is not an agent. Use one of: {', '.join(AGENTS)}")
        with suppress(OSError):  # the bundled prices apply
            price_table.load(Paths.from_environment().state, lambda _: None)
        catalog = ModelCatalog(config.load(Paths.from_environment().config).models)
        print(json.dumps(replay(AGENTS[agent], Path(name).absolute(), catalog)))
    except (ReplayError, config.ConfigError) as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"cannot read {name}: {error.strerror or error}")


if __name__ == "__main__":
    main()
