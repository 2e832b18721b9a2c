"""Decide whether a session is in the queue of those that need the user, and why."""

from typing import NamedTuple

from irrlicht_daemon.sessions.rules.record import Record
from irrlicht_daemon.sessions.rules.state_rules import ResolvedState, is_mid_turn
from irrlicht_ipc.models.sessions import Need
from irrlicht_ipc.reasons import Reason


class QueueStatus(NamedTuple):
    need: Need | None = None
    seen: bool = False
    dismissed: bool = False


def compute_queue_status(
    record: Record, resolved: ResolvedState, stale_before: float
) -> QueueStatus:
    """Return the queue status of `record` in the state `resolved`.

    A turn that ended before `stale_before`, long before the daemon started, counts as seen.
    """
    if resolved.state == "working" or record.identity.parent_id:
        return QueueStatus()
    seen_at = stale_before if record.seen_at is None else record.seen_at
    seen = resolved.since <= seen_at
    if resolved.state == "waiting" and _is_blocked(record, resolved):
        return QueueStatus("blocked", seen)
    if resolved.since <= record.dismissed_at:
        return QueueStatus(None, seen, dismissed=True)
    if resolved.state == "waiting":
        return QueueStatus("question", seen)
    if resolved.reason == Reason.ERROR or (record.crashed and resolved.reason == Reason.EXITED):
        return QueueStatus("failed", seen)
    has_ended_turn = resolved.reason in (Reason.TURN_DONE, Reason.BACKGROUND)
    return QueueStatus("unseen" if has_ended_turn and not seen else None, seen)


def _is_blocked(record: Record, resolved: ResolvedState) -> bool:
    """Return whether a dialog is open, as opposed to a question that has ended the turn."""
    return resolved.reason != Reason.QUESTION or is_mid_turn(resolved, record)
