"""Track the last published view of each session, and compute the change events."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from irrlicht_daemon.core.checkout import Checkout
from irrlicht_daemon.sessions.events import (
    SessionChanged,
    SessionCreated,
    SessionDeleted,
    SessionUpdated,
)
from irrlicht_daemon.sessions.rules import queue, view
from irrlicht_daemon.sessions.rules.context_share import WindowLookup
from irrlicht_daemon.sessions.rules.record import Record
from irrlicht_daemon.sessions.rules.registry import Registry
from irrlicht_daemon.sessions.rules.state_rules import (
    ResolvedState,
)
from irrlicht_ipc.models.sessions import Session

TURN_END_TOLERANCE_S = 2
"""The sources' timestamps for the end of one turn differ by up to this much."""


@dataclass(frozen=True)
class _PublishedView:
    """A session view as it was last published."""

    session: Session
    updated_at: float

    def build_session(self, now: float) -> Session:
        return view.add_timestamps(self.session, self.updated_at, now)


class Publisher:
    """Converts the dirty records of `registry` to `SessionChanged` events."""

    def __init__(self, registry: Registry, ttl_s: float, get_context_window: WindowLookup) -> None:
        self.registry = registry
        self.ttl_s = ttl_s
        self.get_context_window = get_context_window
        self.checkouts: dict[str, Checkout] = {}
        self._views: dict[str, _PublishedView] = {}
        self._deadlines: dict[str, float] = {}

    def list_sessions(self, now: float) -> list[Session]:
        """Return all sessions as of `now`, the most urgent first."""
        return sorted(
            (published.build_session(now) for published in self._views.values()),
            key=view.get_sort_key,
        )

    def get_session(self, session_id: str, now: float) -> Session | None:
        """Return the session as of `now`, or None if `session_id` is unknown."""
        published = self._views.get(session_id)
        return published.build_session(now) if published else None

    def get_published_view(self, session_id: str) -> Session | None:
        """Return the last published view, without `updated_at` and `elapsed_s`."""
        published = self._views.get(session_id)
        return published.session if published else None

    def get_next_deadline(self) -> float:
        """Return the next time at which a view changes without new evidence."""
        return min(self._deadlines.values(), default=math.inf)

    def mark_due_dirty(self, now: float) -> None:
        """Mark the sessions whose deadline has passed by `now` as dirty."""
        for session_id in [
            session_id for session_id, deadline in self._deadlines.items() if deadline <= now
        ]:
            self.registry.mark_dirty(self.registry.records[session_id])

    def set_checkout(self, cwd: str, checkout: Checkout) -> None:
        """Store `checkout` for the sessions in `cwd`, and delete the checkouts that none uses."""
        records = self.registry.records.values()
        in_use = {record.cwd for record in records}
        for unused in self.checkouts.keys() - in_use:
            del self.checkouts[unused]
        self.checkouts[cwd] = checkout
        self.registry.dirty_ids.update({record.id: None for record in records if record.cwd == cwd})

    def has_state_changed(self, record: Record, now: float) -> bool:
        """Return whether `record` must be published at once instead of at the end of a batch.

        Only a change of the reason while working, as from one tool to the next, can be delayed.
        """
        published = self._views.get(record.id)
        resolved = self.registry.resolve_state(record, now)
        if published is None or published.session.state != resolved.state:
            return True
        return resolved.state != "working" and resolved.reason != published.session.reason

    def publish_changes(self, now: float) -> Iterator[SessionChanged]:
        """Yield an event for each dirty session whose view has changed."""
        pending_ids = self.registry.dirty_ids
        self.registry.update_proofs()
        while pending_ids:
            # Removals first: a session must be deleted before its replacement is created.
            batch = sorted(pending_ids, key=self.registry.records.__contains__)
            pending_ids.clear()
            for session_id in batch:
                change = self._refresh(session_id, now)
                if change:
                    yield change
            self.registry.update_proofs()

    def _refresh(self, session_id: str, now: float) -> SessionChanged | None:
        record = self.registry.records.get(session_id)
        published = self._views.get(session_id)
        session = self._build_view(record, published, now) if record else None
        if session is None:
            if record:
                self.registry.remove(record)
            self._deadlines.pop(session_id, None)
            if not published:
                return None
            del self._views[session_id]
            return SessionDeleted(published.build_session(now))
        if published and published.session == session:
            return None
        updated = _PublishedView(session, now)
        self._views[session_id] = updated
        event_type = SessionUpdated if published else SessionCreated
        return event_type(updated.build_session(now))

    def _build_view(
        self, record: Record, published: _PublishedView | None, now: float
    ) -> Session | None:
        """Return the view as of `now`, or None if it has expired. Store its next deadline."""
        resolved = self.registry.resolve_state(record, now)
        if published and _is_same_state(published.session, resolved, record):
            # The state keeps its start time, regardless of which source reports it now.
            resolved = resolved._replace(since=published.session.state_since)

        parent = self.registry.records.get(record.identity.parent_id or "")
        runs_in_server = (
            record.binding.server_process
            and record.evidence.ended_at is None
            and resolved.state != "finished"
        )
        if self.registry.is_running(record) or runs_in_server:
            expires_at = resolved.since + self.ttl_s if resolved.state == "finished" else math.inf
        elif parent and self.registry.is_running(parent) and resolved.state != "finished":
            expires_at = math.inf
        else:
            expires_at = max(resolved.since, record.active_at) + self.ttl_s
            if now >= expires_at:
                return None

        deadlines = [resolved.valid_until, expires_at]
        message_times = view.list_recent_message_times(record, now)
        if message_times:
            deadlines.append(math.ceil(min(message_times) + view.RATE_WINDOW_S))
        self._deadlines[record.id] = min(
            (deadline for deadline in deadlines if deadline > now), default=math.inf
        )
        checkout = self.checkouts.get(record.cwd or "")
        return view.build_view(
            record,
            resolved,
            queue.compute_queue_status(record, resolved, self.registry.watching_since - self.ttl_s),
            parent=parent,
            idle=now >= expires_at,
            checkout=checkout,
            get_context_window=self.get_context_window,
            now=now,
        )


def _is_same_state(published: Session, resolved: ResolvedState, record: Record) -> bool:
    """Return whether `resolved` continues the `published` state, which clients identify by time."""
    if published.state != resolved.state or resolved.state == "working":
        return published.state == resolved.state
    is_near = abs(resolved.since - published.state_since) < TURN_END_TOLERANCE_S
    is_same_turn = is_near and record.evidence.prompted_at <= published.state_since
    return is_same_turn and resolved.reason == published.reason and published.need != "blocked"
