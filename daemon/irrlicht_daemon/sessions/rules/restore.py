"""Restore the parts of a stored session that the agent's own files do not contain."""

from dataclasses import dataclass, replace

from irrlicht_daemon.agents.session_events import Identity, TitleChanged, ToolSignature
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.sessions.rules.context_share import ContextUsage
from irrlicht_daemon.sessions.rules.inputs import Totals
from irrlicht_daemon.sessions.rules.record import Record
from irrlicht_daemon.sessions.rules.registry import Registry, make_placeholder_id
from irrlicht_daemon.sessions.rules.turn import Turn
from irrlicht_ipc.models.sessions import Session
from irrlicht_ipc.reasons import Reason

_NON_TURN_REASONS = (
    Reason.NEW,
    Reason.SUBAGENTS,
    Reason.BACKGROUND,
    Reason.STARTUP,
    Reason.SUSPENDED,
    Reason.EXITED,
)
"""The reasons that do not come from a `Turn`, so that none can be rebuilt from them."""


@dataclass(frozen=True)
class Restored:
    """The stored sessions, and the retirement time of each retired session id."""

    sessions: list[Session]
    retired: dict[str, float]
    is_late: bool = False
    """The files were unreadable at the start, so the registry may have newer evidence."""


def restore_sessions(registry: Registry, event: Restored) -> None:
    """Apply `event` to `registry`, which must already contain the running processes."""
    registry.retired.update(event.retired)
    for session in event.sessions:
        if event.is_late and session.session_id in registry.records:
            _merge_into_record(registry, session)
        else:
            _create_record(registry, session)


def _merge_into_record(registry: Registry, stored: Session) -> None:
    """Add what only `stored` can tell to the session's record, and keep all newer evidence."""
    record = registry.records[stored.session_id]
    if stored.title and stored.renamed and not record.title:
        record.title = TitleChanged(stored.title, by_user=True)
    if stored.seen:
        record.seen_at = max(record.seen_at or 0, stored.updated_at)
    if stored.dismissed:
        record.dismissed_at = max(record.dismissed_at, stored.updated_at)
    is_hook_turn = stored.evidence == "hook" and stored.reason not in _NON_TURN_REASONS
    if is_hook_turn and record.evidence.hook.at < stored.state_since:
        record.evidence.hook = _build_turn(stored)
    registry.dirty_ids[record.id] = None


def _build_turn(stored: Session) -> Turn:
    detail = stored.question or stored.tool or stored.error
    at = stored.state_since
    reason = Reason(stored.reason)
    call = ToolSignature.parse_summary(detail) if detail and reason == Reason.PERMISSION else None
    return Turn(stored.state, reason, detail, since=at, at=at, requested_call=call)


def _create_record(registry: Registry, stored: Session) -> None:
    key = None
    if stored.pid and not stored.pid_shared:  # a server is found again by its open files
        key = ProcessKey(stored.pid, stored.pid_birth or 0)
    if key and stored.session_id == make_placeholder_id(key):
        return
    identity = Identity(stored.adapter, stored.session_id, stored.parent_session_id)
    record = registry.register(identity, stored.first_seen, attached_at=stored.updated_at)
    if record is None:
        return
    record.active_at = stored.state_since
    record.path = stored.transcript_path
    record.cwd = stored.cwd
    record.model = stored.model
    record.first_prompt = stored.title
    record.title = (
        TitleChanged(stored.title, by_user=True) if stored.title and stored.renamed else None
    )
    record.evidence.last_message = stored.last_words
    # The view was valid until its last update. The transcript's timestamp may differ slightly.
    if stored.seen:
        record.seen_at = stored.updated_at
    elif stored.need:
        record.seen_at = 0
    else:
        record.seen_at = None
    record.dismissed_at = stored.updated_at if stored.dismissed else 0

    _restore_metrics(record, stored)
    # Evidence from the terminal or the process is collected again if it is still true.
    if stored.reason not in _NON_TURN_REASONS and stored.evidence not in ("terminal", "process"):
        turn = _build_turn(stored)
        if stored.evidence == "hook":
            record.evidence.hook = replace(turn, is_restored_dialog=stored.need == "blocked")
        else:
            record.evidence.transcript = turn  # until the transcript has been read again

    if key in registry.processes and stored.reason != Reason.EXITED:
        registry.bind(record, key, stored.updated_at, guessed=True)
        if stored.pid_proven:
            record.binding.sole_candidate = key
        else:  # the cause of the ambiguity is not stored
            record.binding.ambiguous_at = registry.watching_since
    elif key or stored.reason == Reason.EXITED:
        record.binding.process = None if key in registry.processes else key
        ended_at = stored.state_since if stored.reason == Reason.EXITED else stored.updated_at
        record.evidence.ended_at = ended_at
        if stored.crashed:
            record.evidence.crashed_at = ended_at
            record.incident_id = stored.incident_id


def _restore_metrics(record: Record, stored: Session) -> None:
    """Copy the metrics of `stored`. They are recounted later if the transcript still exists."""
    metrics = stored.metrics
    context_usage = ContextUsage(
        metrics.tokens_in,
        metrics.context_capacity,
        metrics.context_used_pct,
        metrics.compaction_near,
    )
    record.metrics.context.tokens = metrics.tokens_in
    record.metrics.context.stored = (stored.model, context_usage)
    usage = metrics.usage
    if usage:
        record.metrics.totals = Totals(
            input=usage.input,
            output=usage.output,
            cache_read=usage.cache_read,
            cache_write=usage.cache_write,
            cost_usd=metrics.cost_usd,
            cost_with_subagents_usd=metrics.total_cost_usd,
            priced_usd=metrics.priced_usd,
            priced_with_subagents_usd=metrics.total_priced_usd,
        )
