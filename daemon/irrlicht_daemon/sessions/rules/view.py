"""Build the session view: the `Session` model that clients receive."""

from pathlib import PurePath

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.core.checkout import Checkout
from irrlicht_daemon.core.text import get_first_line
from irrlicht_daemon.sessions.rules.context_share import WindowLookup
from irrlicht_daemon.sessions.rules.queue import QueueStatus
from irrlicht_daemon.sessions.rules.record import Record
from irrlicht_daemon.sessions.rules.state_rules import ResolvedState, is_mid_turn
from irrlicht_ipc.models.sessions import Metrics, Session, Usage
from irrlicht_ipc.reasons import Reason

RATE_WINDOW_S = 60


def build_view(
    record: Record,
    resolved: ResolvedState,
    queue_status: QueueStatus,
    *,
    parent: Record | None,
    idle: bool,
    checkout: Checkout | None,
    get_context_window: WindowLookup,
    now: float,
) -> Session:
    """Return the view of `record` in the state `resolved`.

    `add_timestamps` sets `updated_at` and `elapsed_s` later, so that views can be compared.
    """
    crashed = record.crashed and resolved.reason == Reason.EXITED
    process = record.binding.process or record.binding.server_process
    directory_name = PurePath(record.cwd).name if record.cwd else None
    return Session(
        session_id=record.id,
        adapter=record.identity.agent,
        state=resolved.state,
        reason=resolved.reason,
        confidence="high" if _has_high_confidence(record, parent, resolved) else "low",
        evidence=resolved.evidence,
        state_since=resolved.since,
        idle=idle,
        question=resolved.detail if resolved.state == "waiting" else None,
        tool=resolved.detail if resolved.state == "working" else None,
        error=resolved.detail if resolved.reason == Reason.ERROR else None,
        last_words=None if is_mid_turn(resolved, record) else record.evidence.last_message,
        need=queue_status.need,
        seen=queue_status.seen,
        dismissed=queue_status.dismissed,
        crashed=crashed,
        incident_id=record.incident_id if crashed else None,
        model=record.model,
        cwd=record.cwd,
        transcript_path=record.path,
        project=checkout.project if checkout else directory_name,
        branch=checkout.branch if checkout else None,
        title=get_first_line(record.title.title) if record.title else record.first_prompt,
        renamed=bool(record.title and record.title.by_user),
        pid=process.pid if process else None,
        pid_birth=process.start_time if process else None,
        pid_shared=record.binding.process is None and record.binding.server_process is not None,
        pid_proven=record.binding.process_is_proven,
        terminal_only_reason=record.terminal_only_reason,
        pane=record.pane if record.evidence.ended_at is None else None,
        parent_session_id=record.identity.parent_id,
        first_seen=record.first_seen,
        active_at=record.turn_at,
        updated_at=0,
        metrics=_build_metrics(record, get_context_window, now),
    )


def add_timestamps(session: Session, updated_at: float, now: float) -> Session:
    """Return a copy of `session` with `updated_at`, and with `elapsed_s` as of `now`."""
    is_finished_subagent = session.parent_session_id and session.state == "finished"
    has_ended = session.reason == Reason.EXITED or is_finished_subagent
    end = session.state_since if has_ended else now
    elapsed_s = max(0, int(end - session.first_seen))
    metrics = session.metrics.model_copy(update={"elapsed_s": elapsed_s})
    return session.model_copy(update={"updated_at": updated_at, "metrics": metrics})


def get_sort_key(session: Session) -> tuple[int, float]:
    """Return a sort key that puts the sessions that need the user first."""
    return session.rank, session.state_since


def list_recent_message_times(record: Record, now: float) -> list[float]:
    """Return the times of the messages within `RATE_WINDOW_S` before `now`."""
    return [at for at in record.metrics.message_times if at > now - RATE_WINDOW_S]


def _has_high_confidence(record: Record, parent: Record | None, resolved: ResolvedState) -> bool:
    """Return whether `resolved` is reliable.

    Most transcripts alone cannot distinguish work from a permission request.
    """
    if resolved.is_guess:
        return False
    permission_log = AGENTS[record.identity.agent].permission_log
    if resolved.evidence == "transcript" and permission_log and permission_log.includes_requests:
        return True
    if parent and parent.evidence.status and parent.evidence.status.state == "working":
        return True  # it would be waiting if a subagent asked
    has_reliable_source = bool(
        record.evidence.status or record.evidence.hook.at or any(record.evidence.live.values())
    )
    is_inferred = resolved.evidence in ("process", "transcript")
    return (
        has_reliable_source
        or not is_inferred
        or resolved.reason in (Reason.EXITED, Reason.SUSPENDED)
    )


def _build_metrics(record: Record, get_context_window: WindowLookup, now: float) -> Metrics:
    context = record.metrics.context.compute_usage(record.model, get_context_window)
    totals = record.metrics.totals
    tree_usage = record.metrics.resource_usage if record.evidence.ended_at is None else None
    return Metrics(
        msgs_per_min=len(list_recent_message_times(record, now)) if record.path else None,
        tokens_in=context.tokens,
        context_capacity=context.capacity,
        context_used_pct=context.used_pct,
        compaction_near=context.is_near,
        usage=Usage.model_validate(totals, from_attributes=True) if totals else None,
        cost_usd=totals.cost_usd if totals else None,
        total_cost_usd=totals.cost_with_subagents_usd if totals else None,
        priced_usd=totals.priced_usd if totals else None,
        total_priced_usd=totals.priced_with_subagents_usd if totals else None,
        memory_bytes=tree_usage.memory_bytes if tree_usage else None,
        memory_growth_bytes_per_min=tree_usage.growth_bytes_per_min if tree_usage else None,
        cpu_pct=tree_usage.cpu_pct if tree_usage else None,
    )
