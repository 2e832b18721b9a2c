"""Tail the active transcripts, and pass the events of their new records to the tracker.

A busy agent mostly goes from one tool call to the next, which does not change its state. Such
routine records are only peeked at. They are deferred and read in a batch: within 2 s of the last
one, and periodically while they keep arriving. Any other record or evidence flushes them.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import trio

from irrlicht_daemon.agents import reading, session_events
from irrlicht_daemon.agents.base import Agent, Launch, Transcript
from irrlicht_daemon.agents.session_events import Entry
from irrlicht_daemon.agents.source import Address, Cursor, Reader
from irrlicht_daemon.core.process import decode_os_string
from irrlicht_daemon.core.tasks import WorkQueue, wait_for_tick
from irrlicht_daemon.sessions.collectors.process_scanner import ProcessScanner
from irrlicht_daemon.sessions.events import SessionChanged
from irrlicht_daemon.sessions.rules.inputs import TranscriptRead
from irrlicht_daemon.sessions.rules.state_rules import find_unconfirmed_call
from irrlicht_daemon.sessions.tracker import Tracker
from irrlicht_ipc.reasons import Reason

SLICE_BYTES = 2**16
"""The amount that is read from one transcript before the next one is read."""
MAX_BACKLOG_BYTES = 2**25
"""With a larger backlog, only the end of the transcript is read."""
POLL_INTERVAL_S = 2
"""Polling detects the changes that the watcher has missed."""
INACTIVITY_DELAY_S = 1
"""Deferred records are flushed after this time without growth, so that a slow call is shown."""
FLUSH_INTERVAL_PER_TRANSCRIPT_S = 0.4
"""While records keep arriving, the flush interval grows by this much per deferred transcript."""
MIN_FLUSH_INTERVAL_S = 2
MAX_FLUSH_INTERVAL_S = 5
_ROUTINE_REASONS = (Reason.PROMPT, Reason.TOOL, Reason.SUBAGENTS)
_ROUTINE_EVENTS = frozenset(
    {
        *(
            session_events.ToolStarted,
            session_events.ToolEnded,
            session_events.AssistantMessage,
            session_events.Replied,
            session_events.ReplyCompleted,
        ),
        *(
            session_events.DirectoryChanged,
            session_events.ModelChosen,
            session_events.ContextUsed,
            session_events.WindowReported,
        ),
    }
)


@dataclass
class _DeferralState:
    """A transcript whose latest records were routine, so that further ones can be deferred."""

    agent: Agent
    address: Address
    offset: int
    grew_at: float
    has_unread: bool = False


@dataclass
class _TailState:
    """A transcript that is being tailed, with the position and revision of its last read."""

    transcript: Transcript
    cursor: Cursor
    revision: object


class Tailer:
    """Reads the transcripts that have changed, and calls `on_read` with each that had entries."""

    def __init__(
        self, tracker: Tracker, scanner: ProcessScanner, on_read: Callable[[Transcript], None]
    ) -> None:
        self.skipped_rows: Counter[str] = Counter()
        self._tracker = tracker
        self._scanner = scanner
        self._on_read = on_read
        self._tail_states: dict[Address, _TailState] = {}
        self._changed: WorkQueue[tuple[Agent, Address]] = WorkQueue()
        self._deferrals: dict[str, _DeferralState] = {}
        self._deferral_started = WorkQueue[None]()
        tracker.flush_deferred_records = self.flush_deferred_records
        tracker.app.bus.subscribe(self._on_session_changed, SessionChanged)

    def try_defer(self, name: str) -> bool:
        """Defer the new records of the file `name` if they are routine, and return whether so.

        Deferred records are read later, without a call to `schedule_read`.
        """
        deferral = self._deferrals.get(name)
        if not deferral:
            return False
        with suppress(OSError):
            batch = deferral.agent.source.peek(name, deferral.offset)
            if batch and _are_routine(map(deferral.agent.parse_record, batch.records)):
                deferral.offset += batch.size_bytes
                deferral.has_unread = True
                deferral.grew_at = trio.current_time()
                return True
        return False

    def flush_deferred_records(self, inactive_since: float = math.inf) -> None:
        """Read the deferred records of the transcripts that last grew by `inactive_since`."""
        due = [
            deferral
            for deferral in self._deferrals.values()
            if deferral.has_unread and deferral.grew_at <= inactive_since
        ]
        for deferral in due:
            # Reading one transcript can flush the others through the tracker.
            if self._deferrals.get(str(deferral.address.path)) is deferral:
                self._open_and_read(deferral.agent, deferral.address)

    def schedule_read(self, agent: Agent, address: Address) -> None:
        """Queue the transcript of `agent` at `address` for reading."""
        self._changed.add((agent, address))

    async def run(self) -> None:
        """Read the queued transcripts in turn, yielding to the event loop between them."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._poll)
            nursery.start_soon(self._flush_periodically)
            while True:
                for index, (agent, address) in enumerate(await self._changed.drain()):
                    if index:
                        await trio.lowlevel.checkpoint()
                    self._open_and_read(agent, address)

    def _open_and_read(self, agent: Agent, address: Address) -> None:
        self._deferrals.pop(str(address.path), None)
        with suppress(OSError):
            revision = agent.source.get_revision(address)  # before reading, to miss no record
            with agent.source.open(address) as reader:
                self._read(agent, address, reader, revision)

    def _on_session_changed(self, change: SessionChanged) -> None:
        if change.session.reason not in _ROUTINE_REASONS:
            deferral = self._deferrals.pop(change.session.transcript_path or "", None)
            if deferral and deferral.has_unread:
                self.schedule_read(deferral.agent, deferral.address)

    async def _flush_periodically(self) -> None:
        flushed_at = -math.inf
        while True:
            if not self._deferrals:
                await self._deferral_started.drain()
            await wait_for_tick(INACTIVITY_DELAY_S)
            now = trio.current_time()
            self._deferrals = {
                name: deferral
                for name, deferral in self._deferrals.items()
                if deferral.has_unread or now - deferral.grew_at < MIN_FLUSH_INTERVAL_S
            }
            interval_s = min(
                max(FLUSH_INTERVAL_PER_TRANSCRIPT_S * len(self._deferrals), MIN_FLUSH_INTERVAL_S),
                MAX_FLUSH_INTERVAL_S,
            )
            if int(now) - flushed_at >= interval_s:
                flushed_at = int(now)
                self.flush_deferred_records()
            else:
                self.flush_deferred_records(inactive_since=now - INACTIVITY_DELAY_S)

    async def _poll(self) -> None:
        while True:
            await wait_for_tick(POLL_INTERVAL_S)
            deferred_addresses = {
                deferral.address for deferral in self._deferrals.values() if deferral.has_unread
            }
            for address, tail_state in list(self._tail_states.items()):
                if not self._is_tracked(tail_state.transcript):
                    del self._tail_states[address]
                    continue
                agent = tail_state.transcript.agent
                with suppress(OSError):
                    has_changed = agent.source.get_revision(address) != tail_state.revision
                    if has_changed and address not in deferred_addresses:
                        self.schedule_read(agent, address)

    def _read(self, agent: Agent, address: Address, reader: Reader, revision: object) -> None:
        """Read from the stored cursor, or else the transcript's end, and apply the entries."""
        tail_state = self._tail_states.get(address)
        if tail_state and self._seek_to_cursor(tail_state, reader):
            transcript = tail_state.transcript
            is_initial = False
            entries = self._read_slice(transcript, reader)
            cursor = reader.tell()
        else:
            identified = reading.identify_transcript(agent, address.path, reader)
            if not identified:
                return
            transcript = identified
            is_initial = True
            entries, cursor = reading.read_tail(transcript, reader, self.skipped_rows)

        is_resumed = not is_initial and self._is_resumed(transcript, entries)
        holder = None
        if is_initial or is_resumed:
            self._scanner.scan()  # its process may be newer than the last scan
            holder = self._scanner.find_lock_holder(transcript)
        self._tail_states[address] = _TailState(transcript, cursor, revision)
        if not entries:
            return

        entries += self._read_context_rule(transcript, entries, is_initial=is_initial)
        is_headless = any(session_events.Headless() in entry.events for entry in entries)
        may_have_server = is_resumed or (is_headless and not holder)
        server = self._scanner.find_server_process(transcript) if may_have_server else None
        identity = transcript.identity
        path = decode_os_string(str(address.path))
        self._tracker.apply(
            TranscriptRead(
                identity, path, tuple(entries), reader.modified_at, is_initial, holder, server
            )
        )
        self._on_read(transcript)
        if not is_initial and _are_routine(entries) and self._can_defer(identity.session_id):
            deferral = _DeferralState(agent, address, cursor.offset, trio.current_time())
            self._deferrals[str(address.path)] = deferral
            self._deferral_started.add(None)

    def _can_defer(self, session_id: str) -> bool:
        """Return whether the session's next records may be deferred.

        They may not while a call is unconfirmed: with its end unread, it would be mistaken for a
        permission request.
        """
        session = self._tracker.reducer.get_published_view(session_id)
        record = self._tracker.registry.records.get(session_id)
        is_routine = session is not None and session.reason in _ROUTINE_REASONS
        return is_routine and record is not None and not find_unconfirmed_call(record)

    def _read_slice(self, transcript: Transcript, reader: Reader) -> list[Entry]:
        records, size_bytes = reader.read(SLICE_BYTES)
        if size_bytes >= SLICE_BYTES:
            self.schedule_read(transcript.agent, transcript.address)
        entries = reading.parse_records(transcript.agent, records, self.skipped_rows)
        if any(
            isinstance(event, session_events.TurnEnded)
            for entry in entries
            for event in entry.events
        ):
            entries.append(
                reading.read_sidecar_entry(transcript)
            )  # a title may have been generated
        return entries

    def _read_context_rule(
        self, transcript: Transcript, entries: list[Entry], *, is_initial: bool
    ) -> list[Entry]:
        """Read the agent's context settings: initially, after a turn, and after a model change."""
        registry = self._tracker.registry
        identity = transcript.identity
        record = registry.records.get(identity.session_id)
        events = [event for entry in entries for event in entry.events]
        models = (event.model for event in events if isinstance(event, session_events.ModelChosen))
        is_new = is_initial or not record or any(model != record.model for model in models)
        if not is_new and not any(isinstance(event, session_events.TurnEnded) for event in events):
            return []

        cwd = record.launch_cwd if record else None
        if not cwd:
            cwd = next(
                (
                    event.cwd
                    for event in events
                    if isinstance(event, session_events.DirectoryChanged)
                ),
                None,
            )
        process = None
        if record and record.binding.process:
            process = registry.processes.get(record.binding.process)
        if not process:
            # An unbound session most likely belongs to a process in its directory.
            candidates = (
                candidate
                for candidate in registry.processes.values()
                if candidate.agent == identity.agent and candidate.cwd == cwd
            )
            process = next(candidates, None)
        launch = Launch(cwd, process.argv, dict(process.variables)) if process else Launch(cwd)
        return reading.read_context_entries(transcript, launch, events)

    def _seek_to_cursor(self, tail_state: _TailState, reader: Reader) -> bool:
        """Seek to the stored cursor. Return False if the transcript needs an initial read again."""
        can_continue = (
            reader.seek(tail_state.cursor) and reader.get_backlog_bytes() < MAX_BACKLOG_BYTES
        )
        return can_continue and self._is_tracked(tail_state.transcript)

    def _is_resumed(self, transcript: Transcript, entries: list[Entry]) -> bool:
        record = self._tracker.registry.records[transcript.identity.session_id]
        if record.evidence.ended_at is None:
            return False
        return any(
            isinstance(event, session_events.Prompted)
            for entry in entries
            for event in entry.events
        )

    def _is_tracked(self, transcript: Transcript) -> bool:
        record = self._tracker.registry.records.get(transcript.identity.session_id)
        return record is not None and record.path == decode_os_string(str(transcript.path))


def _are_routine(entries: Iterable[Entry | None]) -> bool:
    return all(entry and _ROUTINE_EVENTS.issuperset(map(type, entry.events)) for entry in entries)
