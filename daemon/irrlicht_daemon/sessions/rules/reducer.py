"""Reduce evidence about sessions to changes of their views."""

from collections.abc import Iterator
from dataclasses import replace
from typing import assert_never

from irrlicht_daemon.agents import session_events
from irrlicht_daemon.sessions.events import (
    SessionChanged,
)
from irrlicht_daemon.sessions.rules import inputs
from irrlicht_daemon.sessions.rules.context_share import WindowLookup
from irrlicht_daemon.sessions.rules.publisher import Publisher
from irrlicht_daemon.sessions.rules.registry import Registry
from irrlicht_daemon.sessions.rules.restore import Restored, restore_sessions
from irrlicht_ipc.models.sessions import Session

HISTORY_AGE_S = 5.0
"""On the first read of a transcript, older records publish no intermediate states.

Neither does any record of a subagent, whose transcript may begin with a copy of its parent's.
"""

Input = inputs.Observation | Restored


class SessionReducer:
    """Applies evidence to the records, and yields the changes for clients.

    The iterators that its methods return are lazy, so the caller must exhaust them.
    """

    def __init__(self, ttl_s: float, get_context_window: WindowLookup) -> None:
        self.registry = Registry()
        self._publisher = Publisher(self.registry, ttl_s, get_context_window)
        self.checkouts = self._publisher.checkouts

    def list_sessions(self, now: float) -> list[Session]:
        """Return all sessions as of `now`, the most urgent first."""
        return self._publisher.list_sessions(now)

    def get_session(self, session_id: str, now: float) -> Session | None:
        """Return the session as of `now`, or None if `session_id` is unknown."""
        return self._publisher.get_session(session_id, now)

    def get_published_view(self, session_id: str) -> Session | None:
        """Return the last published view, without `updated_at` and `elapsed_s`."""
        return self._publisher.get_published_view(session_id)

    def get_next_deadline(self) -> float:
        """Return the next time at which a view changes without new evidence."""
        return self._publisher.get_next_deadline()

    def advance_time(self, now: float) -> Iterator[SessionChanged]:
        """Yield the changes whose deadline has passed by `now`."""
        self._publisher.mark_due_dirty(now)
        return self._publisher.publish_changes(now)

    def set_ttl(self, ttl_s: float, now: float) -> Iterator[SessionChanged]:
        """Set `ttl_s`, the time to live of finished sessions, and yield the resulting changes."""
        self._publisher.ttl_s = ttl_s
        self.registry.dirty_ids.update(dict.fromkeys(self.registry.records))
        return self._publisher.publish_changes(now)

    def apply_input(self, evidence: Input, now: float) -> Iterator[SessionChanged]:
        """Apply `evidence`, which arrived at `now`, and yield the resulting changes."""
        registry = self.registry
        registry.watching_since = min(registry.watching_since, now)
        match evidence:
            case inputs.TranscriptRead():
                yield from self._apply_transcript(evidence, now)
            case session_events.HookFired():
                self._apply_hook(evidence, now)
            case inputs.StatusReported():
                self._apply_status_file(evidence)
            case inputs.StatusWithdrawn(key):
                record = registry.owners.get(key)
                if record:
                    record.evidence.status = None
                    registry.mark_dirty(record)
            case inputs.LiveReported(session_id, source, status, server):
                record = registry.records.get(session_id)
                if record:
                    record.evidence.live[source] = status
                    if source == "server":
                        record.server = server
                    registry.mark_dirty(record)
            case inputs.ProcessStateReported(session_id, process_state):
                record = registry.records.get(session_id)
                if record:
                    record.evidence.process_state = process_state
                    registry.mark_dirty(record)
            case inputs.ProcessFound(process):
                registry.add_process(process)
            case inputs.ProcessExited(key, is_clean):
                registry.end_process(key, now, is_clean=is_clean)
            case inputs.Crashed(session_id, incident_id, is_retracted):
                record = registry.records.get(session_id)
                if record:
                    record.evidence.crashed_at = None if is_retracted else record.evidence.ended_at
                    record.incident_id = incident_id
                    registry.dirty_ids[session_id] = None
            case inputs.Acknowledged(session_id, at, is_dismissed):
                record = registry.records.get(session_id)
                if record:
                    record.seen_at = at
                    if is_dismissed:
                        record.dismissed_at = at
                    registry.dirty_ids[session_id] = None
            case inputs.DismissalUndone(session_id):
                record = registry.records.get(session_id)
                if record:
                    # A finished turn is queued only while it is unseen.
                    record.seen_at = record.dismissed_at = 0
                    registry.dirty_ids[session_id] = None
            case inputs.PaneNamed(session_id, pane):
                record = registry.records.get(session_id)
                if record:
                    record.pane = pane
                    registry.dirty_ids[session_id] = None
            case inputs.DialogChecked(session_id, reason):
                record = registry.records.get(session_id)
                if record and record.terminal_only_reason != reason:
                    record.terminal_only_reason = reason
                    registry.dirty_ids[session_id] = None
            case inputs.TotalsCounted(session_id, totals):
                record = registry.records.get(session_id)
                if record:
                    record.metrics.totals = totals
                    registry.dirty_ids[session_id] = None
            case inputs.TreesMeasured(usage_by_process):
                for record in registry.records.values():
                    owner = record.binding.process or record.binding.server_process
                    usage = usage_by_process.get(owner) if owner else None
                    if usage != record.metrics.resource_usage:
                        record.metrics.resource_usage = usage
                        registry.dirty_ids[record.id] = None
            case Restored():
                restore_sessions(registry, evidence)
            case inputs.CheckoutRead(cwd, checkout):
                self._publisher.set_checkout(cwd, checkout)
            case _:
                assert_never(evidence)
        yield from self._publisher.publish_changes(now)

    def _apply_transcript(
        self, evidence: inputs.TranscriptRead, now: float
    ) -> Iterator[SessionChanged]:
        """Apply the entries of a transcript, and yield each intermediate change of state."""
        if evidence.identity.session_id not in self.registry.records and _is_abandoned(evidence):
            return
        # Records' timestamps take priority over the mtime, since agents touch old transcripts.
        modified_at = min(evidence.modified_at, now)
        timestamps = [min(entry.at, now) for entry in evidence.entries if entry.at] or [modified_at]
        timed_events = [
            (min(entry.at or modified_at, now), entry.events) for entry in evidence.entries
        ]
        prompt_times = (
            at
            for at, events in timed_events
            for event in events
            if isinstance(event, session_events.Prompted)
        )
        record = self.registry.register(
            evidence.identity, timestamps[0], attached_at=max(prompt_times, default=0)
        )
        if record is None:
            return  # the session is retired
        if record.path not in (None, evidence.path) and max(timestamps) < record.turn_at:
            return  # an earlier file of a session that continues in another
        if record.path is None and timestamps[0] < record.first_seen:
            self.registry.discard_guess(record)
        record.path = evidence.path
        record.first_seen = min(record.first_seen, timestamps[0])
        record.active_at = max(record.active_at, *timestamps)
        record.binding.holder = evidence.holder or record.binding.holder
        if evidence.replaces_previous:
            record.reset_transcript_state()

        for at, events in timed_events:
            for event in events:
                record.apply_transcript_event(event, at)
            if evidence.server_process and record.headless and not evidence.identity.parent_id:
                record.binding.server_process = evidence.server_process
            if evidence.replaces_previous and (
                at < now - HISTORY_AGE_S or evidence.identity.parent_id
            ):
                continue
            ended_at = record.evidence.ended_at
            if (
                not evidence.replaces_previous
                and ended_at
                and record.evidence.prompted_at > ended_at
            ):
                self.registry.mark_resumed(record)
            if record.evidence.transcript.at == at and self._publisher.has_state_changed(
                record, now
            ):
                self.registry.bind_guessed_process(record, now)
                self.registry.mark_dirty(record)
                yield from self._publisher.publish_changes(now)
                if record.id not in self.registry.records:
                    return
        self.registry.bind_guessed_process(record, now)
        self.registry.mark_dirty(record)

    def _apply_hook(self, evidence: session_events.HookFired, now: float) -> None:
        registry = self.registry
        at = min(evidence.at, now)
        record = registry.records.get(evidence.identity.session_id)
        if evidence.kind == "clear":
            registry.retire(evidence.identity.session_id, at)
            return
        starts_activity = any(
            isinstance(event, session_events.Launched | session_events.Prompted)
            for event in evidence.facts
        )
        if record or evidence.kind in ("news", "reminder"):
            record = registry.register(
                evidence.identity, at, attached_at=at if starts_activity else 0
            )
        if record is None:
            return
        if evidence.kind == "reminder" and registry.resolve_state(record, now).state == "waiting":
            return
        if starts_activity and record.evidence.ended_at and record.evidence.ended_at < at:
            registry.mark_resumed(record)
        is_out_of_order = at < record.evidence.hook.at
        for event in evidence.facts:
            if not (is_out_of_order and isinstance(event, session_events.TurnEvent)):
                record.apply_hook_event(event, at)
        if evidence.kind == "figures":
            return
        record.active_at = max(record.active_at, at)
        if evidence.kind == "exit":
            record.evidence.ended_at = record.evidence.ended_at or at
            record.evidence.has_exit_hook = True
            return
        if evidence.process in registry.processes:
            registry.bind(record, evidence.process, at, guessed=False)
        else:
            registry.bind_guessed_process(record, at)

    def _apply_status_file(self, evidence: inputs.StatusReported) -> None:
        process = self.registry.processes.get(evidence.process)
        if not process:
            return
        at = evidence.written_at
        if evidence.is_parked:
            self.registry.mark_as_viewer(process, evidence.identity.session_id, at)
            return
        record = self.registry.register(evidence.identity, at, attached_at=at)
        if not record:
            return
        self.registry.bind(record, process.key, at, guessed=False)
        status = evidence.status
        if status and not status.at:
            status = replace(status, at=at)
        record.apply_status(status)
        if evidence.title:
            record.apply_hook_event(evidence.title, at)
        record.cwd = record.cwd or evidence.cwd or process.cwd


def _is_abandoned(evidence: inputs.TranscriptRead) -> bool:
    """Return whether the transcript is marked as written late, and has no turn.

    If a prompt follows later, the whole transcript is read again.
    """
    events = [event for entry in evidence.entries for event in entry.events]
    has_turn = any(isinstance(event, session_events.TurnEvent) for event in events)
    return session_events.TranscriptCreatedLate() in events and not has_turn
