"""Renders an incident as Markdown. All untrusted text is escaped or fenced."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from irrlicht_daemon.agents.registry import get_agent_label
from irrlicht_daemon.core.text import (
    format_duration,
    format_project_branch,
    format_size,
    truncate_text,
)
from irrlicht_daemon.incidents.reports.eligibility import has_crash_record
from irrlicht_ipc.models.incidents import Incident, Resumable
from irrlicht_ipc.models.machine import HistoryPoint

CHART_COLUMNS = 60
CHART_ROWS = 5
BLOCK_CHARACTERS = " ▁▂▃▄▅▆▇█"
MIN_SUSPEND_GAP_S = 30
"""Samples further apart than this, and than four columns, have a system suspend between them."""
MAX_COMMAND_CHARS = 60

_CONTROL_CHARACTERS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def render_markdown(incident: Incident) -> str:
    """Return the post-mortem of `incident`, omitting empty sections."""
    sections = {
        "Evidence": _format_bullets(map(_escape_markdown, incident.evidence)),
        "Memory": _format_code_block(render_chart(incident.points)) if incident.points[1:] else "",
        "Timeline": _format_bullets(
            f"{_format_time(entry.at)} {_escape_markdown(entry.text)}"
            for entry in incident.timeline
        ),
        "Largest processes": "\n".join(_format_process_table(incident))
        if incident.processes
        else "",
        "Lost sessions": "\n\n".join(_format_lost_session(s) for s in incident.sessions if s.lost),
        "Sessions that ran": _format_bullets(
            _format_session(s) for s in incident.sessions if not s.lost
        ),
        "Diagnosis": _format_bullets(
            _escape_markdown(
                f"{diagnosis.provider}, {diagnosis.confidence:.0%} sure by its own account:"
                f" {diagnosis.reason}"
                f" {' '.join(suggestion.text for suggestion in diagnosis.suggestions)}"
            )
            for diagnosis in incident.diagnoses
        ),
        "Actions": _format_bullets(
            f"{_format_time(entry.at)}"
            f" {_escape_markdown(f'{entry.event}, {entry.by}: {entry.message}')}"
            for entry in incident.actions
        ),
        "The system's records": "\n\n".join(
            f"From {_escape_markdown(record.source)}:\n\n{_format_code_block(record.text)}"
            for record in incident.crash_records
        ),
    }
    parts = [
        f"# {_escape_markdown(incident.title)}",
        _format_byline(incident),
        _escape_markdown(incident.conclusion),
    ]
    parts += [f"## {heading}\n\n{body}" for heading, body in sections.items() if body]
    return "\n\n".join(parts) + "\n"


def render_chart(points: Sequence[HistoryPoint]) -> str:
    """Return a text chart of the memory use in `points`.

    Each column shows the peak of its interval, in eighths of a row. The scale is fixed at 0 to
    100%.
    """
    start, span_s = points[0].at, max(points[-1].at - points[0].at, 1)

    def get_column(point: HistoryPoint) -> int:
        return max(0, min(CHART_COLUMNS - 1, int((point.at - start) / span_s * CHART_COLUMNS)))

    heights = [0] * CHART_COLUMNS
    for point, next_point in pairwise([*points, points[-1]]):
        first, last = get_column(point), get_column(next_point)
        is_gap = next_point.at - point.at > MIN_SUSPEND_GAP_S and last - first > 4
        for column in range(first, first + 1 if is_gap else max(first + 1, last)):
            heights[column] = max(
                heights[column], 1, round(point.memory_pct / 100 * 8 * CHART_ROWS)
            )
    lines = [
        f"{100 * (row + 1) // CHART_ROWS:>3}% │"
        + "".join(BLOCK_CHARACTERS[max(0, min(8, height - 8 * row))] for height in heights).rstrip()
        for row in reversed(range(CHART_ROWS))
    ]
    return "\n".join(
        [*lines, f"      {_format_time(start):<{CHART_COLUMNS - 8}}{_format_time(points[-1].at)}"]
    )


def _describe_kind(incident: Incident) -> str:
    """Name what was observed. The kind `crash` also covers kills, and exits of unknown cause."""
    if incident.kind != "crash":
        return "Alerts" if incident.kind == "alert" else "Unclean shutdown"
    if any(kill.is_certain for kill in incident.kills):
        return "Kill for lack of memory"
    if incident.kills:
        return "Probable kill for lack of memory"
    return "Crash" if has_crash_record(incident) else "Unexpected exit"


def _format_byline(incident: Incident) -> str:
    parts = [
        _describe_kind(incident),
        incident.level,
        _format_time(incident.started_at, "%Y-%m-%d %H:%M %Z"),
    ]
    if incident.ended_at is None:
        parts.append("still going on")
    elif incident.ended_at > incident.started_at:
        parts.append(f"lasted {format_duration(incident.ended_at - incident.started_at)}")
    return " · ".join([*parts, f"incident {_escape_markdown(incident.incident_id)}"])


def _format_process_table(incident: Incident) -> Iterator[str]:
    yield "| Process | PID | Memory | Last minute | Command |"
    yield "|---|--:|--:|--:|---|"
    for process in incident.processes:
        name = _escape_markdown(process.name)
        growth = process.growth_bytes_per_min
        if incident.culprit and process.pid == incident.culprit.pid:
            name = f"**{name}**"
        change = (
            f"{'+' if growth > 0 else '-'}{format_size(abs(growth))}" if growth else "none measured"
        )
        command = _escape_markdown(truncate_text(process.command, MAX_COMMAND_CHARS))
        yield (
            f"| {name} | {process.pid} | {format_size(process.memory_bytes)}"
            f" | {change} | {command} |"
        )


def _format_session(session: Resumable) -> str:
    agent = get_agent_label(session.adapter)
    location = format_project_branch(session.project, session.branch) or session.session_id[:8]
    title = f": {session.title}" if session.title else ""
    return _escape_markdown(f"{agent} in {location}, {session.state}{title}")


def _format_lost_session(session: Resumable) -> str:
    resume_text = (
        _format_code_block(session.command, "sh")
        if session.command
        else "It has nothing to resume."
    )
    return f"{_format_session(session)}\n\n{resume_text}"


def _format_bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _escape_markdown(text: str) -> str:
    """Return `text` as one line that renders no markup or link."""
    line = re.sub(_CONTROL_CHARACTERS, "\ufffd", " ".join(text.split()))
    line = re.sub(r"[\\`*_\[\]<>|&#~$@]|:(?=//)|(?<=www)\.|^[-+=]", r"\\\g<0>", line)
    return re.sub(r"^(\d+)([.)])", r"\1\\\2", line)


def _format_code_block(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    printable_text = re.sub(_CONTROL_CHARACTERS, "\ufffd", text)
    return f"{fence}{language}\n{printable_text}\n{fence}"


def _format_time(at: float, pattern: str = "%H:%M:%S") -> str:
    return time.strftime(pattern, time.localtime(at))
