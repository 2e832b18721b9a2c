"""Builds the text of a bug report.

It uses only metrics. Text that can name the user's work, such as an incident's timeline and
diagnoses, is excluded.
"""

import os
import platform
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import urlencode

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.core.text import format_count, format_size, truncate_text
from irrlicht_daemon.incidents.reports import eligibility, versions
from irrlicht_daemon.incidents.reports.privacy import Scrubber, split_command
from irrlicht_daemon.system import os_api
from irrlicht_ipc import __version__
from irrlicht_ipc.models.incidents import Incident, ReportDraft

MAX_QUERY_BYTES = 6000
"""Web servers commonly reject a request line of 8 KB, and a login redirect lengthens it."""
MAX_NAME_CHARS = 60
MAX_ROWS = 12
MAX_RECORDS = 3

REPOSITORIES = {agent.program: agent.repository for agent in AGENTS.values()}
"""By exact name: `Claude` is the desktop application, which has no public tracker."""


def build_draft(
    incident: Incident, related_incidents: Sequence[Incident], repositories: Mapping[str, str]
) -> ReportDraft:
    """Build the report for `incident`, or raise NotEligibleError if it shows no defect.

    `repositories` maps application names to GitHub repositories. This function blocks.
    """
    defects = eligibility.find_defects(incident, related_incidents)
    application = incident.application or ""
    scrubber = Scrubber(incident)
    name = truncate_text(scrubber.scrub_line(application), MAX_NAME_CHARS)
    evidence = " ".join(defect.evidence for defect in defects)
    title = f"{name} {defects[0].symptom}"
    text = "\n\n".join(
        [
            f"### What happened\n\nThis is about {_format_inline_code(name)}. {evidence}",
            _format_section("Versions and system", _describe_system(incident, scrubber)),
            _format_section("Conditions", _describe_conditions(incident, scrubber)),
            _format_section("Memory timeline", _format_timeline(incident)),
        ]
    )
    records = "\n\n".join(
        scrubber.scrub_text(f"{record.source}:\n{record.text}")
        for record in incident.crash_records[:MAX_RECORDS]
    )
    body = _build_body(title, text, records)
    configured_repositories = {key.casefold(): value for key, value in repositories.items()}
    repository = configured_repositories.get(application.casefold()) or REPOSITORIES.get(
        application
    )
    return ReportDraft(
        incident_id=incident.incident_id,
        grounds=evidence,
        title=title,
        body=body,
        repository=repository,
        url=repository
        and f"https://github.com/{repository}/issues/new?{_encode_query(title, body)}",
    )


def _describe_system(incident: Incident, scrubber: Scrubber) -> Iterator[str]:
    argv = split_command(incident.culprit.command) if incident.culprit else []
    installed_versions = versions.list_installed_versions(incident.application or "", argv)
    version_text = ", ".join(
        _format_inline_code(truncate_text(scrubber.scrub_package(text), MAX_NAME_CHARS))
        for text in installed_versions
    )
    yield (
        f"- Installed when this was drafted: {version_text}"
        if version_text
        else "- Version: unknown"
    )
    yield f"- System: {os_api.get_os_name()}, kernel {platform.release()}, {platform.machine()}"
    yield (
        f"- Hardware: {format_size(incident.memory_total_bytes)} of memory, {os.cpu_count()} cores"
    )


def _describe_conditions(incident: Incident, scrubber: Scrubber) -> Iterator[str]:
    offender = incident.culprit
    if offender:
        yield (
            f"- The process held {format_size(offender.memory_bytes)},"
            f" at {offender.cpu_pct}% of a core."
        )
        options = scrubber.list_option_names(offender.command)
        if options:
            yield f"- Its options, without their values: {_format_inline_code(' '.join(options))}"
        if offender.session_id:
            yield "- It ran in a coding agent's session."
    points = incident.points
    if points:
        memory, load = max(p.memory_pct for p in points), max(p.load for p in points)
        yield f"- The machine's memory use reached {memory:.0f}%, and its load {load:.1f}."
    agents = Counter(session.adapter for session in incident.sessions)
    agent_text = ", ".join(
        f"{number} {_format_inline_code(agent)}" for agent, number in agents.most_common(4)
    )
    yield f"- Coding agents' sessions: {agent_text or 'none'}."
    action_count = sum(entry.event == "done" for entry in incident.actions)
    if action_count:
        actions_text = format_count(action_count, "action")
        yield f"- {actions_text}, such as stopping a process, may show in the timeline."
    if incident.kind == "shutdown":
        yield "- Then the machine, or all its sessions, ended without a clean shutdown."


def _format_timeline(incident: Incident) -> Iterator[str]:
    """Yield the memory table.

    Times are relative, since clock times reveal the user's time zone and hours.
    """
    points = incident.points
    if not points:
        yield "No samples were kept."
        return
    curve = eligibility.build_memory_curve(incident)
    indexes = {round(row * (len(points) - 1) / (MAX_ROWS - 1)) for row in range(MAX_ROWS)}
    indexes.add(max(range(len(points)), key=lambda i: curve.bytes_by_time.get(points[i].at, 0)))
    memory_heading = "Its process tree" if curve.is_session_total else "Application"
    yield f"| Minute | {memory_heading} | Machine's memory | Swap | Load |"
    yield "|---|---|---|---|---|"
    for point in (points[index] for index in sorted(indexes)):
        memory_bytes = curve.bytes_by_time.get(point.at)
        cells = (
            f"{(point.at - points[0].at) / 60:.1f}",
            "unknown" if memory_bytes is None else format_size(memory_bytes),
            f"{point.memory_pct:.0f}%",
            "none" if point.swap_pct is None else f"{point.swap_pct:.0f}%",
            f"{point.load:.1f}",
        )
        yield f"| {' | '.join(cells)} |"


def _build_body(title: str, text: str, records: str) -> str:
    """Return the body, with `records` truncated to fit a URL, so that every route sends the same
    text.
    """
    footer = f"Measured and drafted by Irrlicht {__version__}, with private details removed."
    while records:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", records))])
        body = f"{text}\n\n### System records\n\n{fence}text\n{records}\n{fence}\n\n{footer}"
        if len(_encode_query(title, body)) <= MAX_QUERY_BYTES:
            return body
        records = truncate_text(records, len(records) * 4 // 5) if len(records) > 50 else ""
    return f"{text}\n\n{footer}"


def _encode_query(title: str, body: str) -> str:
    return urlencode({"title": title, "body": body})


def _format_section(heading: str, lines: Iterator[str]) -> str:
    return "\n".join([f"### {heading}", "", *lines])


def _format_inline_code(text: str) -> str:
    """Return `text` as inline code, in which GitHub renders no mention, link or markup."""
    return "`{}`".format(text.replace("`", "'"))
