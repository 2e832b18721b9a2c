"""Counts live transcripts into the ledger, and publishes each session's totals."""

import math
import sqlite3

import trio

from irrlicht_daemon.agents import reading
from irrlicht_daemon.agents.base import Transcript
from irrlicht_daemon.app import App
from irrlicht_daemon.config.live import SettingsUpdated
from irrlicht_daemon.core.tasks import WorkQueue, run_off_loop
from irrlicht_daemon.sessions.events import SessionDeleted, TranscriptAppended
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.sessions.rules.inputs import TotalsCounted
from irrlicht_daemon.storage import database
from irrlicht_daemon.usage import counting
from irrlicht_daemon.usage.backfill import count_in_worker
from irrlicht_daemon.usage.counting import LEDGER_SCHEMA
from irrlicht_daemon.usage.prices import ModelCatalog
from irrlicht_daemon.usage.totals import compute_session_totals, walk_ancestry

MAX_INLINE_BYTES = 2**21
"""A larger backlog goes to a worker process."""
DELAY_PER_TRANSCRIPT_S = 0.5
"""The delay after a commit, per transcript in it.

CPU use thus stays constant with more sessions.
"""
MAX_DELAY_S = 4
"""Shorter than the tailer's longest interval, so that a count immediately follows each read."""
MIN_DELAY_S = 0.1
"""The delay when a total is needed: for a report, a new session or the end of a turn."""
FLUSH_TIMEOUT_S = 1
BLOCKED_AFTER_S = 10
"""A count takes milliseconds, but waits `database.BUSY_TIMEOUT_S` for a lock before it fails."""


class LiveCounter:
    def __init__(self, app: App, sessions: Sessions) -> None:
        self._app = app
        self._sessions = sessions
        self._history = app.paths.history
        self._live_transcripts: dict[str, Transcript] = {}
        self._changed: WorkQueue[Transcript] = WorkQueue()
        self._large: WorkQueue[Transcript] = WorkQueue()
        self._count_requested = trio.Event()
        self._next_count = trio.Event()
        self._count_deadline = trio.CancelScope()
        app.bus.subscribe(
            lambda event: self._on_transcript_grew(event.transcript), TranscriptAppended
        )
        app.bus.subscribe(
            lambda event: self._remove_session(event.session.session_id), SessionDeleted
        )
        app.bus.subscribe(lambda _: self.recount(), SettingsUpdated)  # prices may have changed

    def _on_transcript_grew(self, transcript: Transcript) -> None:
        session_id = transcript.identity.session_id
        session = self._sessions.get(session_id)
        if session:
            if session_id not in self._live_transcripts or session.state != "working":
                self._count_requested.set()
            self._live_transcripts[session_id] = transcript
        self._changed.add(transcript)

    async def flush(self) -> None:
        """Wait until the records read so far are counted, or `FLUSH_TIMEOUT_S` has passed."""
        self._changed.add()
        self._count_requested.set()
        with trio.move_on_after(FLUSH_TIMEOUT_S):
            await self._next_count.wait()

    async def run(self) -> None:
        self._count_deadline = trio.CancelScope()  # a scope can be entered only once
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._count_large_backlogs)
            nursery.start_soon(self._report_blocked_counts)
            while True:
                with database.open_database(self._history, LEDGER_SCHEMA) as ledger:
                    self.recount()
                    self._changed.add()  # even an empty count removes an earlier blocker
                    await self._count_in_thread(ledger)

    def _remove_session(self, session_id: str) -> None:
        self._live_transcripts.pop(session_id, None)

    def recount(self) -> None:
        """Queue every live transcript, so that its totals are published again."""
        for transcript in self._live_transcripts.values():
            self._changed.add(transcript)

    async def _count_in_thread(self, ledger: sqlite3.Connection) -> None:
        """Count changed transcripts, until another connection replaces a corrupt database."""
        edition = database.get_inode(self._history)
        while True:
            changed = await self._changed.drain()
            if database.get_inode(self._history) != edition:
                return
            count_finished = self._next_count
            self._next_count = trio.Event()
            self._count_requested = trio.Event()
            self._count_deadline.deadline = trio.current_time() + BLOCKED_AFTER_S
            large, totals = await run_off_loop(self._count_batch, ledger, changed)
            self._count_deadline.deadline = math.inf
            self._app.supervisor.set_blocker("ledger", None)
            for transcript in large:
                self._large.add(transcript)
            for counted in totals:
                self._app.bus.publish(counted)
            count_finished.set()
            with trio.move_on_after(min(DELAY_PER_TRANSCRIPT_S * len(changed), MAX_DELAY_S)):
                await trio.sleep(MIN_DELAY_S)
                await self._count_requested.wait()

    async def _report_blocked_counts(self) -> None:
        """Mark the task as failing when a count exceeds its deadline, until a count succeeds."""
        while True:
            with self._count_deadline:
                await trio.sleep_forever()
            is_still_counting = self._count_deadline.deadline != math.inf
            self._count_deadline = trio.CancelScope()
            if is_still_counting:
                message = f"a count took over {BLOCKED_AFTER_S} s; {self._history} may be locked"
                self._app.supervisor.set_blocker("ledger", message)

    def _count_batch(
        self, ledger: sqlite3.Connection, changed: list[Transcript]
    ) -> tuple[list[Transcript], list[TotalsCounted]]:
        """Count the transcripts in `changed` that have a small backlog.

        Return the large ones, and the new totals. A session with a large backlog gets no partial
        total.
        """
        large = [
            transcript
            for transcript in changed
            if counting.get_backlog_bytes(ledger, transcript) > MAX_INLINE_BYTES
        ]
        small = [transcript for transcript in changed if transcript not in large]
        sum(counting.count_transcripts(ledger, small))
        affected_ids = set[str]()
        for transcript in small:
            affected_ids.update(walk_ancestry(ledger, transcript.identity.session_id))
        complete_ids = affected_ids - {transcript.identity.session_id for transcript in large}
        catalog = ModelCatalog(self._app.config.models)
        return large, [
            TotalsCounted(session_id, compute_session_totals(ledger, session_id, catalog))
            for session_id in complete_ids
        ]

    async def _count_large_backlogs(self) -> None:
        while True:
            large = await self._large.drain()
            await count_in_worker(
                self._history, [(transcript.agent, transcript.path) for transcript in large]
            )
            for transcript in filter(_is_still_transcript, large):
                self._changed.add(transcript)
            self._count_requested.set()


def _is_still_transcript(transcript: Transcript) -> bool:
    """Return whether the file is still a transcript.

    The worker skips any other file, which would then be queued for it endlessly.
    """
    return reading.find_transcript(transcript.agent, transcript.address) is not None
