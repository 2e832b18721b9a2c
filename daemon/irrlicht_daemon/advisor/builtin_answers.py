"""Pure functions that answer common questions from measurements, without an AI provider."""

import re
from collections.abc import Callable

from irrlicht_daemon.advisor.context import Focus, SystemSnapshot
from irrlicht_daemon.core.text import format_duration, format_session_name, format_size
from irrlicht_daemon.guardian.rules.consumers import group_by_owner
from irrlicht_daemon.guardian.rules.process_tree import Process
from irrlicht_ipc.formatting import describe_gaps
from irrlicht_ipc.models.sessions import Session

MAX_LISTED_ITEMS = 5
NO_AGENTS_MESSAGE = "No agent is running."


def build_answer(question: str, system_snapshot: SystemSnapshot, focus: Focus) -> str:
    """Return the answer to `question`, whose topics are detected by keyword."""
    parts = []
    subject = question
    if focus.session:
        parts.append(_describe_session(focus.session, system_snapshot))
    elif focus.alert:
        parts.append(f"{focus.alert.message}.")
        subject = {"load": "load", "disk": ""}.get(focus.alert.kind, "memory")
    topics = [describe for pattern, describe in _TOPICS if re.search(pattern, subject, re.I)]
    if not focus.session and re.search(r"\b(sessions?|agents?)\b", subject, re.I):
        topics = [
            _describe_session_memory if describe is _describe_memory else describe
            for describe in topics
        ]
    parts += [describe(system_snapshot) for describe in topics]
    text = "\n\n".join(parts) or (
        "From measurements I can tell who needs you, what uses memory and why the load is high."
        f"\n\n{_describe_waiting_sessions(system_snapshot)}"
    )
    if system_snapshot.gaps:
        return f"{describe_gaps(gap.message for gap in system_snapshot.gaps)}\n\n{text}"
    return text


def _describe_session(session: Session, system_snapshot: SystemSnapshot) -> str:
    detail = session.question or session.error or session.tool or session.reason.replace("_", " ")
    state_duration = format_duration(system_snapshot.now - session.state_since)
    lines = [
        f"{format_session_name(session)} has been {session.state} for {state_duration}: {detail}"
    ]
    processes = [
        process
        for process in system_snapshot.process_tree.processes.values()
        if process.session_id == session.session_id
    ]
    for process in sorted(processes, key=lambda process: -process.memory_bytes)[:MAX_LISTED_ITEMS]:
        lines.append(
            f"• {process.name}: {format_size(process.memory_bytes)},"
            f" {process.cpu_pct:.0f}% of a core"
        )
    return "\n".join(lines)


def _describe_waiting_sessions(system_snapshot: SystemSnapshot) -> str:
    sessions = [session for session in system_snapshot.sessions if not session.parent_session_id]
    lines = [
        (
            f"• {format_session_name(session)}, for"
            f" {format_duration(system_snapshot.now - session.state_since)}: "
        )
        + (session.question or session.error or ("crashed" if session.crashed else session.reason))
        for session in sessions
        if session.need not in (None, "unseen")
    ]
    working_count = sum(session.state == "working" for session in sessions)
    working_summary = f"{working_count} {'is' if working_count == 1 else 'are'} working."
    if not lines:
        return f"No session needs you. {working_summary}" if sessions else NO_AGENTS_MESSAGE
    verb = "session needs" if len(lines) == 1 else "sessions need"
    return "\n".join([f"{len(lines)} {verb} you:", *lines, working_summary])


def _describe_memory(system_snapshot: SystemSnapshot) -> str:
    memory, swap = system_snapshot.health.memory, system_snapshot.health.swap
    summary = (
        f"Memory is at {memory.used_pct:.0f}% ({format_size(memory.used_bytes)} of "
        f"{format_size(memory.total_bytes)}), with"
        f" {format_size(swap.used_bytes)} in swap. The largest:"
    )
    alerts = [f"⚠ {alert.message}" for alert in system_snapshot.alerts if alert.kind == "runaway"]
    top_consumers = _rank_consumers(system_snapshot, lambda process: process.memory_bytes)
    return "\n".join(
        [summary, *(f"• {name}: {format_size(amount)}" for name, amount in top_consumers), *alerts]
    )


def _describe_session_memory(system_snapshot: SystemSnapshot) -> str:
    top_consumers = _rank_consumers(
        system_snapshot, lambda process: process.memory_bytes if process.session_id else 0
    )
    lines = [f"• {name}: {format_size(amount)}" for name, amount in top_consumers if amount]
    return (
        "\n".join(["The largest sessions, with all they started:", *lines])
        if lines
        else NO_AGENTS_MESSAGE
    )


def _describe_load(system_snapshot: SystemSnapshot) -> str:
    load = system_snapshot.health.load
    comparison = "more than" if load.avg_1m > load.cores else "within"
    summary = f"Load is {load.avg_1m:.1f}, {comparison} what {load.cores} cores can run at once."
    top_consumers = _rank_consumers(system_snapshot, lambda process: round(process.cpu_pct))
    busy_lines = [f"• {name}: {amount}% of a core" for name, amount in top_consumers if amount >= 2]
    if busy_lines:
        return "\n".join([f"{summary} The busiest:", *busy_lines])
    idle_hint = " The load is past, or it is processes that wait for the disk."
    return f"{summary} No process is busy now.{idle_hint if load.avg_1m > load.cores else ''}"


def _rank_consumers(
    system_snapshot: SystemSnapshot, get_metric: Callable[[Process], int]
) -> list[tuple[str, int]]:
    """Return the sessions and applications with the largest sums of `get_metric`.

    Two sessions with the same name remain separate entries.
    """
    sums = [
        (owner if isinstance(owner, str) else owner.label, sum(map(get_metric, processes)))
        for owner, processes in group_by_owner(system_snapshot.process_tree).items()
    ]
    return sorted(sums, key=lambda entry: -entry[1])[:MAX_LISTED_ITEMS]


_TOPICS = (
    (r"\b(needs?|waiting|waits?|stuck|blocked|attention|status)\b", _describe_waiting_sessions),
    (r"\b(memory|mem|ram|swap\w*|leak\w*)\b", _describe_memory),
    (r"\b(load|cpu|slow|hot|fans?|lag\w*)\b", _describe_load),
)
