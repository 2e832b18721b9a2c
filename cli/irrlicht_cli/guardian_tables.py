"""Renders alerts, leftovers, paused processes, proposals and the audit log for a terminal."""

import shlex
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from irrlicht_cli.output import format_pid, make_cell, make_table, make_truncated_cell
from irrlicht_cli.session_table import shorten_session_id
from irrlicht_cli.text import UNKNOWN, format_clock_time
from irrlicht_ipc.formatting import format_duration, format_size
from irrlicht_ipc.models.actions import Action, ActionRequest, AuditEntry, Limit, Pause, Remedy
from irrlicht_ipc.models.alerts import AlertList, Leftover, LeftoverList
from irrlicht_ipc.models.learning import Learned
from irrlicht_ipc.models.sessions import Session

ALERT_STYLES = {"watching": "dim", "warning": "yellow", "critical": "bold red"}
EVENT_STYLES = {"refused": "yellow", "failed": "red", "automatic": "bold red", "done": "green"}
PAUSE_CAUSE_SUFFIXES = {
    "asked": "",
    "crisis": " (automatically)",
    "limit": " (by its session's limit)",
}
SUBCOMMANDS_BY_ACTION_KIND = {
    "pause_process": "pause",
    "unpause_process": "unpause",
    "stop_paused": "stop --paused",
}


def render_alerts(alert_list: AlertList, now: float) -> Iterator[RenderableType]:
    """Yield a table of the active alerts, then one of the recently resolved alerts."""
    table = make_table("LEVEL", "ID", ">FOR", "*ALERT")
    for alert in alert_list.alerts:
        lines = [make_cell(alert.message)]
        if alert.snoozed_until and alert.snoozed_until > now:
            lines.append(
                Text(f"Snoozed until {format_clock_time(alert.snoozed_until, '%H:%M')}.", "dim")
            )
        if alert.file and alert.file not in alert.message:
            lines.append(make_cell(alert.file, "dim"))
        for request in (alert.pause, alert.suggestion):
            if request:
                lines.append(make_cell(_format_command(request), "cyan"))
        level = Text(alert.level, ALERT_STYLES[alert.level])
        age = format_duration(now - alert.raised_at)
        table.add_row(level, make_cell(alert.alert_id), age, Group(*lines))
    yield table if alert_list.alerts else Text("No alerts.")
    if alert_list.recent:
        table = make_table("RESOLVED", "LEVEL", "*ALERT")
        for alert in alert_list.recent:
            description = Group(
                make_cell(alert.message), make_cell(alert.outcome or UNKNOWN, "dim")
            )
            table.add_row(
                format_clock_time(alert.resolved_at or now, "%a %H:%M"), alert.level, description
            )
        yield table


def render_learned(learned: Learned) -> Iterator[RenderableType]:
    """Yield the tables of learned patterns, baselines and preferences."""
    if learned.patterns:
        table = make_table("*PATTERNS")
        for pattern in learned.patterns:
            table.add_row(
                Group(make_cell(pattern.description), make_cell(pattern.suggestion, "cyan"))
            )
        yield table
    if learned.baselines:
        table = make_table("*BASELINES", ">CALM HOURS")
        for baseline in learned.baselines:
            table.add_row(make_cell(baseline.description), str(baseline.hours))
        yield table
    if learned.preferences:
        table = make_table("*PREFERENCES")
        for preference in learned.preferences:
            table.add_row(make_cell(preference.description))
        yield table
    yield Text(" ".join(filter(None, (f"Hours on record: {learned.hours}.", learned.note))), "dim")


def render_leftovers(
    leftover_list: LeftoverList, sessions: Sequence[Session], now: float
) -> Iterator[RenderableType]:
    """Yield the tables of leftover processes, duplicate processes and idle sessions."""
    if leftover_list.leftovers:
        yield _render_leftover_table("LEFTOVER", leftover_list.leftovers, now)
        yield Text("`irrlicht leftovers --clean` stops them; `--keep PID` spares one.", "dim")
    else:
        yield Text("No leftovers.")
    if leftover_list.kept:
        yield _render_leftover_table("KEPT", leftover_list.kept, now)
    projects = {session.session_id: session.project or "" for session in sessions}

    def make_session_cell(session_id: str) -> Text:
        return make_truncated_cell(
            f"{shorten_session_id(session_id, list(projects))} {projects.get(session_id, '')}"
        )

    if leftover_list.hoards:
        table = make_table("*HOARDING SESSION", ">COPIES", ">MEMORY", "*TO STOP THEM")
        for duplicates in leftover_list.hoards:
            command = make_cell(_format_command(duplicates.suggestion), "cyan")
            parent_cell = (
                make_session_cell(duplicates.session_id)
                if duplicates.session_id
                else make_truncated_cell(duplicates.holder)
            )
            table.add_row(
                parent_cell, str(duplicates.count), format_size(duplicates.memory_bytes), command
            )
        yield table
    if leftover_list.idle_sessions:
        table = make_table("*IDLE SESSION", ">FOR", ">MEMORY")
        for idle in leftover_list.idle_sessions:
            age = format_duration(now - idle.since)
            table.add_row(make_session_cell(idle.session_id), age, format_size(idle.memory_bytes))
        yield table
        yield Text("`irrlicht close SESSION` ends one and prints how to resume it.", "dim")


def render_paused(pauses: Sequence[Pause], now: float) -> RenderableType:
    table = make_table(">PID", ">MEMORY", ">PROCS", ">FOR", "*PAUSED")
    for pause in pauses:
        table.add_row(
            format_pid(pause.pid, pause.host),
            format_size(pause.memory_bytes),
            str(pause.processes),
            format_duration(now - pause.since),
            Group(
                make_cell(pause.subject).append(PAUSE_CAUSE_SUFFIXES[pause.cause], "dim"),
                *(
                    make_cell(_format_command(request), "cyan")
                    for request in (pause.unpause, pause.stop)
                ),
            ),
        )
    return table


def render_limits(limits: Sequence[Limit], sessions: Sequence[Session]) -> RenderableType:
    table = make_table("SESSION", ">MEMORY", ">LIMIT", "*HOW")
    sessions_by_id = {session.session_id: session for session in sessions}
    for limit in limits:
        session = sessions_by_id.get(limit.session_id)
        used_bytes = session.metrics.memory_bytes if session else None
        project = session.project if session else None
        description = make_cell(limit.description)
        if limit.from_config:
            description.append(" From the config.", "dim")
        table.add_row(
            make_cell(
                f"{shorten_session_id(limit.session_id, list(sessions_by_id))} {project or ''}"
            ),
            UNKNOWN if used_bytes is None else format_size(used_bytes),
            format_size(limit.limit_bytes),
            description,
        )
    return table if limits else Text("No session has a memory limit.")


def render_targets(action: Action) -> RenderableType:
    """Return a table of the processes that `action` affects."""
    table = make_table(">PID", ">MEMORY", "*COMMAND")
    for target in action.targets:
        table.add_row(
            format_pid(target.pid, action.request.host),
            format_size(target.memory_bytes),
            make_truncated_cell(target.command),
        )
    omitted_count = action.target_count - len(action.targets)
    if omitted_count:
        table.add_row("", "", Text(f"and {omitted_count} more", "dim"))
    return table


def render_proposals(proposals: Sequence[Action], now: float) -> RenderableType:
    table = make_table("ID", "BY", ">EXPIRES", "*PROPOSAL")
    for action in proposals:
        time_left = f"in {format_duration(action.expires_at - now)}"
        table.add_row(
            make_cell(action.action_id), action.proposed_by, time_left, make_cell(action.preview)
        )
    return table if proposals else Text("No proposal is waiting.")


def render_remedies(remedies: Sequence[Remedy]) -> RenderableType:
    table = make_table("REMEDY", "*DESCRIPTION")
    for remedy in remedies:
        table.add_row(make_cell(remedy.name), make_cell(remedy.description))
    hint = "Add [remedies.NAME] with a `command` to the file that `irrlicht paths config` names."
    return table if remedies else Text(f"No remedies. {hint}")


def render_audit_log(entries: Sequence[AuditEntry]) -> Iterator[RenderableType]:
    table = make_table("TIME", "EVENT", "BY", "*WHAT")
    for entry in entries:
        lines = [make_cell(entry.message)]
        undo = entry.context.get("undo")
        if entry.event == "done" and undo:
            lines.append(make_cell(f"To undo: {undo}", "dim"))
        event = make_cell(entry.event, EVENT_STYLES.get(entry.event, ""))
        table.add_row(
            format_clock_time(entry.at, "%m-%d %H:%M:%S"), event, make_cell(entry.by), Group(*lines)
        )
    yield table if entries else Text("The audit log is empty.")


def _render_leftover_table(
    heading: str, leftovers: Sequence[Leftover], now: float
) -> RenderableType:
    table = make_table(">PID", ">MEMORY", ">PROCS", ">FOR", f"*{heading}")
    for leftover in leftovers:
        ports = f" Listens on {', '.join(map(str, leftover.ports))}." if leftover.ports else ""
        origin = make_cell(f"From {leftover.session_name}: {leftover.evidence}.{ports}", "dim")
        table.add_row(
            str(leftover.pid),
            format_size(leftover.memory_bytes),
            str(leftover.processes),
            format_duration(now - leftover.since),
            Group(make_truncated_cell(leftover.command), origin),
        )
    return table


def _format_command(request: ActionRequest) -> str:
    """Return the `irrlicht` command line that proposes `request`."""
    subcommand = SUBCOMMANDS_BY_ACTION_KIND.get(request.kind, "stop").split()
    command = ["irrlicht", *subcommand, format_pid(request.pid, request.host)]
    if request.name is not None:
        command += ["--children", request.name]
    if isinstance(request.value, list):
        command += [f"--spare={pid}" for pid in request.value]
    return shlex.join(command)
