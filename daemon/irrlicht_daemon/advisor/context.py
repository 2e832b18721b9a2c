"""Pure functions that format the machine's state as a model's context, within a token limit.

Every string that another program could control passes through `quote_text`, so that it stays on one
line and cannot close the data tag.
"""

import json
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, zip_longest

from irrlicht_daemon.config import Config
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.text import (
    format_count,
    format_duration,
    format_session_name,
    format_size,
    truncate_text,
)
from irrlicht_daemon.guardian.rules.consumers import list_consumers
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree, is_protected
from irrlicht_daemon.guardian.rules.reducer import HistoryEntry
from irrlicht_ipc import formatting
from irrlicht_ipc.models.alerts import Alert
from irrlicht_ipc.models.gaps import DataGap
from irrlicht_ipc.models.learning import Pattern
from irrlicht_ipc.models.machine import Health
from irrlicht_ipc.models.sessions import Session, TailEntry
from irrlicht_ipc.models.usage import Quota

BYTES_PER_TOKEN = 3.5
"""Lower than for prose, because numbers and paths split into short tokens."""
TREND_S = 600
TREND_POINTS = 6
MAX_LINES = 15
DATA_OPEN_TAG, DATA_CLOSE_TAG = "<data>", "</data>"


@dataclass(frozen=True)
class Focus:
    """The subject of the user's question."""

    alert: Alert | None = None
    session: Session | None = None
    tail: Sequence[TailEntry] = ()


@dataclass(frozen=True)
class SystemSnapshot:
    """A snapshot of the daemon's state."""

    sessions: Sequence[Session]
    health: Health
    alerts: Sequence[Alert]
    past_alerts: Sequence[Alert]
    process_tree: ProcessTree
    history: Sequence[HistoryEntry]
    patterns: Sequence[Pattern]
    quotas: Sequence[Quota]
    config: Config
    now: float
    gaps: Sequence[DataGap] = ()


@dataclass(frozen=True)
class Context:
    text: str
    processes: Mapping[int, ProcessKey]
    """The processes that `text` lists, by pid. An answer may refer to no others."""


@dataclass(frozen=True)
class _Section:
    title: str
    lines: Sequence[str]
    """In descending order of importance."""
    lines_per_round: int = 1


def estimate_tokens(text: str) -> int:
    return math.ceil(len(text.encode()) / BYTES_PER_TOKEN)


def quote_text(text: str, limit: int = 60) -> str:
    """Return `text` truncated to `limit`, as a JSON string with `<` and unprintables escaped."""
    quoted = json.dumps(truncate_text(text, limit), ensure_ascii=False)
    return "".join(
        char if char.isprintable() and char != "<" else f"\\u{ord(char):04x}" for char in quoted
    )


def build_context(
    system_snapshot: SystemSnapshot,
    max_tokens: int,
    focus: Focus,
    probe_results: Mapping[str, Sequence[str]] | None = None,
    *,
    with_commands: bool = True,
) -> Context:
    """Return the context for `focus`, of at most `max_tokens`.

    `probe_results` holds additional sections by title. `with_commands` includes command lines.
    """
    now = system_snapshot.now
    keys_by_line = {
        _format_process(process, system_snapshot, with_commands): process.key
        for process in select_candidate_processes(system_snapshot, focus)
    }
    sessions = [session for session in system_snapshot.sessions if not session.parent_session_id]
    sessions.sort(key=lambda session: -(session.metrics.total_priced_usd or 0))
    alerts = [*system_snapshot.alerts, *system_snapshot.past_alerts][:MAX_LINES]
    conversation_lines = [
        f"{entry.role}: {quote_text(entry.text, 400)}" for entry in reversed(focus.tail)
    ]
    sections = [
        _Section("Now", list(_format_metrics(system_snapshot)), lines_per_round=5),
        _Section(
            "The user asks about", list(_format_focus(focus, system_snapshot)), lines_per_round=6
        ),
        _Section("Alerts", [_format_alert(alert, now) for alert in alerts]),
        _Section("Last 10 minutes", list(_format_trend(system_snapshot)), lines_per_round=3),
        _Section("Processes", list(keys_by_line), lines_per_round=2),
        _Section(
            "That session's conversation, the latest first", conversation_lines, lines_per_round=3
        ),
        *(
            _Section(title, [quote_text(line, 160) for line in lines])
            for title, lines in (probe_results or {}).items()
        ),
        _Section(
            "Active applications and sessions, with all they run",
            _format_applications(system_snapshot),
        ),
        _Section(
            "Patterns of the last 30 days",
            [quote_text(pattern.description, 300) for pattern in system_snapshot.patterns],
        ),
        _Section(
            "Agent sessions",
            [_format_session(session, system_snapshot) for session in sessions[:MAX_LINES]],
        ),
        _Section("Quotas", list(_format_quotas(system_snapshot))),
    ]
    lines = _select_lines(sections, max_tokens)
    included_keys = {key.pid: key for line, key in keys_by_line.items() if line in lines}
    return Context("\n".join(lines), included_keys)


def select_candidate_processes(system_snapshot: SystemSnapshot, focus: Focus) -> list[Process]:
    """Return the processes to list in a context, the most relevant first.

    Processes named by alerts come first. The focused session's, the largest, the fastest growing
    and the busiest follow in round-robin order.
    """
    processes, now = system_snapshot.process_tree.processes, system_snapshot.now
    alerts = [
        alert for alert in (focus.alert, *system_snapshot.alerts) if alert and not alert.resolved_at
    ]
    alerted = [processes.get(alert.pid or 0) for alert in alerts]
    largest = sorted(processes.values(), key=lambda process: -process.memory_bytes)
    focused = [
        process
        for process in largest
        if focus.session and process.session_id == focus.session.session_id
    ]
    growth = {process: process.own_series.get_trend_per_min(now) for process in largest}
    growing = [process for process in largest if growth[process] > 0]
    growing.sort(key=lambda process: -growth[process])
    busiest = sorted(
        (process for process in largest if process.cpu_pct >= 5),
        key=lambda process: -process.cpu_pct,
    )
    ranked = chain(alerted, *zip_longest(focused, largest[:MAX_LINES], growing, busiest))
    return list(dict.fromkeys(filter(None, ranked)))[:MAX_LINES]


def _select_lines(sections: Sequence[_Section], max_tokens: int) -> list[str]:
    """Return the lines that fit `max_tokens`, chosen round-robin so that no section starves."""
    available_bytes = max_tokens * BYTES_PER_TOKEN - len(DATA_OPEN_TAG + DATA_CLOSE_TAG) - 1
    schedule = sorted(
        (line_index // section.lines_per_round, section_index, line_index)
        for section_index, section in enumerate(sections)
        for line_index in range(len(section.lines))
    )
    selected_lines: list[list[str]] = [[] for _ in sections]
    for _, section_index, line_index in schedule:
        heading = [] if selected_lines[section_index] else [f"## {sections[section_index].title}"]
        lines = [*heading, sections[section_index].lines[line_index]]
        size_bytes = sum(len(line.encode()) + 1 for line in lines)
        if size_bytes <= available_bytes:
            available_bytes -= size_bytes
            selected_lines[section_index] += lines
    return [DATA_OPEN_TAG, *chain(*selected_lines), DATA_CLOSE_TAG]


def _format_metrics(system_snapshot: SystemSnapshot) -> Iterator[str]:
    health, load = system_snapshot.health, system_snapshot.health.load
    yield f"{datetime.fromtimestamp(system_snapshot.now):%A %H:%M} local time"
    parts = []
    for name, gauge in (("memory", health.memory), ("swap", health.swap)):
        if gauge.used_pct is None:
            parts.append(f"no {name}")
        else:
            parts.append(f"{name} {gauge.used_pct:.0f}% of {format_size(gauge.total_bytes)}")
    if health.pressure:
        parts.append(f"memory pressure {health.pressure.level}")
    yield "; ".join(parts)
    yield f"load {load.avg_1m:.1f} {load.avg_5m:.1f} {load.avg_15m:.1f} on {load.cores} cores"
    if health.disk:
        yield (
            f"disk {format_size(health.disk.free_bytes)} free of"
            f" {format_size(health.disk.total_bytes)}"
        )


def _format_trend(system_snapshot: SystemSnapshot) -> Iterator[str]:
    recent_points = [
        point for point in system_snapshot.history if 0 <= system_snapshot.now - point.at <= TREND_S
    ]
    if len(recent_points) < 2:
        return
    steps = min(TREND_POINTS, len(recent_points)) - 1
    points = [
        recent_points[round(step * (len(recent_points) - 1) / steps)] for step in range(steps + 1)
    ]
    minutes_ago = " ".join(f"{(system_snapshot.now - point.at) / 60:.1f}" for point in points)
    yield f"minutes ago {minutes_ago}; memory% " + " ".join(
        f"{point.memory_pct:.0f}" for point in points
    )
    yield "load " + " ".join(f"{point.load:.1f}" for point in points)
    if all(point.swap_pct is not None for point in points):
        yield "swap% " + " ".join(f"{point.swap_pct:.0f}" for point in points)
    for point in points[:-1]:
        shares = (
            f"{quote_text(share.name)} {format_size(share.memory_bytes)}" for share in point.largest
        )
        largest = ", ".join(shares)
        if largest:
            yield f"largest {format_duration(system_snapshot.now - point.at)} ago: {largest}"


def _format_focus(focus: Focus, system_snapshot: SystemSnapshot) -> Iterator[str]:
    if focus.alert:
        yield f"alert: {_format_alert(focus.alert, system_snapshot.now)}"
    session = focus.session
    if session:
        yield f"session: {_format_session(session, system_snapshot)}"
        details = session.model_dump(include={"title", "question", "tool", "error"})
        yield from (
            f"its {name}: {quote_text(text, 300)}" for name, text in details.items() if text
        )


def _format_alert(alert: Alert, now: float) -> str:
    when = f"for {format_duration(now - alert.raised_at)}"
    if alert.resolved_at:
        when = (
            f"ended {format_duration(now - alert.resolved_at)}"
            f" ago, {quote_text(alert.outcome or '')}"
        )
    return f"{alert.level}, {when}: {quote_text(alert.message, 240)}"


def _format_process(process: Process, system_snapshot: SystemSnapshot, with_command: bool) -> str:
    resource_usage = _format_resource_usage(
        process.memory_bytes,
        process.own_series.get_trend_per_min(system_snapshot.now),
        process.cpu_pct,
    )
    parts = [f"pid {process.key.pid} {quote_text(process.name)}", resource_usage]
    origin = process.origin
    if origin:
        kind = "left by ended session" if origin.ended_at else "session"
        parts.append(f"{kind} {quote_text(origin.session_name)}")
    if process.is_irrlicht or process.kept or is_protected(process, system_snapshot.config):
        parts.append("protected")
    if with_command and process.argv:
        parts.append(f"runs {quote_text(shlex.join(process.argv), 120)}")
    return ", ".join(parts)


def _format_applications(system_snapshot: SystemSnapshot) -> list[str]:
    lines = []
    for consumer in list_consumers(system_snapshot.process_tree, system_snapshot.now, limit=8):
        resource_usage = _format_resource_usage(
            consumer.memory_bytes, consumer.growth_bytes_per_min, consumer.cpu_pct
        )
        process_count = format_count(consumer.processes, "process")
        lines.append(f"{quote_text(consumer.name)}: {resource_usage}, {process_count}")
    return lines


def _format_resource_usage(memory_bytes: int, growth_bytes_per_min: int, cpu_pct: float) -> str:
    sign = "+" if growth_bytes_per_min > 0 else "-"
    growth = f" {sign}{format_size(abs(growth_bytes_per_min))}/min" if growth_bytes_per_min else ""
    return f"{format_size(memory_bytes)}{growth}, cpu {cpu_pct:.0f}%"


def _format_session(session: Session, system_snapshot: SystemSnapshot) -> str:
    """Format `session` without any text that the user or the agent wrote."""
    metrics, now = session.metrics, system_snapshot.now
    parts = [
        (
            f"{quote_text(format_session_name(session))} ({session.adapter},"
            f" id {quote_text(session.session_id[:8])})"
        ),
        f"{session.state} ({session.reason}) for {format_duration(now - session.state_since)}",
    ]
    if session.model:
        parts.append(quote_text(session.model))
    if metrics.context_used_pct is not None:
        parts.append(f"context {metrics.context_used_pct:.0f}% full")
    usage = metrics.usage
    if usage:
        input_tokens = usage.input + usage.cache_read + usage.cache_write
        parts.append(f"{input_tokens} tokens in and {usage.output} out")
    if any(gap.kind == "cost" for gap in system_snapshot.gaps):
        parts.append(f"cost {formatting.format_cost(None, metrics.total_priced_usd)}")
    elif metrics.total_cost_usd is not None or metrics.total_priced_usd:
        usd = formatting.format_cost(metrics.total_cost_usd, metrics.total_priced_usd)
        parts.append(f"{usd} at API prices")
    return ", ".join(parts)


def _format_quotas(system_snapshot: SystemSnapshot) -> Iterator[str]:
    for quota in system_snapshot.quotas:
        time_until_reset = format_duration(quota.resets_at - system_snapshot.now)
        yield (
            f"{quota.adapter} {quota.window}: {quota.used_pct:.0f}%"
            f" used, resets in {time_until_reset}"
        )
