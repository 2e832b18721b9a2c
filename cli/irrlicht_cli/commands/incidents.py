"""`irrlicht incidents` and `irrlicht resume`."""

import time
from collections.abc import Mapping, Sequence
from typing import Literal

import click
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.markdown import CodeBlock, Markdown
from rich.segment import Segment
from rich.text import Text

from irrlicht_cli.connection import connect, get_agent_labels
from irrlicht_cli.guardian_tables import ALERT_STYLES
from irrlicht_cli.output import json_option, make_cell, make_table, print_result
from irrlicht_cli.session_table import shorten_session_id
from irrlicht_cli.text import escape_unprintable, format_clock_time, to_single_line
from irrlicht_ipc import naming, protocol
from irrlicht_ipc.client import Client
from irrlicht_ipc.formatting import format_duration
from irrlicht_ipc.models.incidents import (
    ForgetLostParams,
    IncidentParams,
    IncidentSummary,
    Resumable,
    ResumeParams,
)
from irrlicht_ipc.models.sessions import TailParams

RESUME_WAIT_S = 60


class _VerbatimCodeBlock(CodeBlock):
    """A code block without wrapping or padding, so that a command can be copied."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Segment(f"{self.text.plain.rstrip()}\n")


class _PostMortemMarkdown(Markdown):
    elements = Markdown.elements | {"fence": _VerbatimCodeBlock}


@click.command("incidents")
@click.argument("incident_id", metavar="[ID]", required=False)
@json_option
@click.option("--markdown", is_flag=True, help="Print the post-mortem as Markdown.")
def incidents_command(incident_id: str | None, as_json: bool, markdown: bool) -> None:
    """List the incidents, or show the post-mortem of one.

    An incident is a series of alerts, a crash or an unclean shutdown. ID is an id from the list, or
    a unique prefix of one.
    """
    if markdown and (as_json or incident_id is None):
        raise click.UsageError("--markdown requires an ID, and cannot be combined with --json.")
    with connect() as client:
        if incident_id is None:
            incident_list = client.call(protocol.INCIDENTS_LIST)
            print_result(incident_list, as_json, [_render_incidents(incident_list.incidents)])
            return
        params = IncidentParams(incident_id=incident_id)
        if as_json:
            click.echo(client.call(protocol.INCIDENTS_GET, params).model_dump_json(indent=2))
            return
        document = escape_unprintable(client.call(protocol.INCIDENTS_MARKDOWN, params).markdown)
        if markdown:
            click.echo(document, nl=False)
        else:
            Console(highlight=False).print(
                _PostMortemMarkdown(document, hyperlinks=False), crop=False
            )
            client.call(protocol.INCIDENTS_SEEN, params)


@click.command("resume")
@click.argument("names", metavar="[SESSION]...", nargs=-1)
@click.option("--all", "select_all", is_flag=True, help="Select every lost session.")
@click.option(
    "--in",
    "where",
    type=click.Choice(["tmux", "terminal"]),
    help="Reopen the sessions here. The default is tmux, if it is installed.",
)
@click.option("--forget", is_flag=True, help="Remove the sessions from the list instead.")
@json_option
def resume_command(
    names: tuple[str, ...],
    select_all: bool,
    where: Literal["tmux", "terminal"] | None,
    forget: bool,
    as_json: bool,
) -> None:
    """List the sessions that a crash or a shutdown ended, or reopen the chosen ones.

    SESSION is an id or a name from the list, or an id from `irrlicht search`.
    """
    if names and select_all:
        raise click.UsageError("Name sessions or give --all, not both.")
    if (where or forget) and not (names or select_all):
        raise click.UsageError("Name the sessions, or give --all.")
    with connect() as client:
        lost = client.call(protocol.RECOVERY_LIST)
        labels = get_agent_labels(client)
        if select_all:
            selected_ids = [session.session_id for session in lost.sessions]
        else:
            selected_ids = [_resolve_session_id(client, lost.sessions, name) for name in names]
        session_ids = list(dict.fromkeys(selected_ids))
        if selected_ids and forget:
            lost = client.call(protocol.RECOVERY_FORGET, ForgetLostParams(session_ids=session_ids))
        if forget or not selected_ids:
            click.echo(
                lost.model_dump_json(indent=2)
                if as_json
                else _format_lost_sessions(lost.sessions, labels)
            )
            return
    with connect(timeout_s=2 * RESUME_WAIT_S) as client:
        params = ResumeParams(session_ids=session_ids, where=where, wait_s=RESUME_WAIT_S)
        result = client.call(protocol.RECOVERY_RESUME, params)
    if as_json:
        click.echo(result.model_dump_json(indent=2))
    else:
        labels_by_id = {
            session.session_id: _format_label(session, labels) for session in lost.sessions
        }
        for reopened in result.sessions:
            name = labels_by_id.get(reopened.session_id, reopened.session_id)
            click.echo(to_single_line(f"{name}: {reopened.message}"), err=not reopened.ok)
    if not all(reopened.ok for reopened in result.sessions):
        raise click.exceptions.Exit(1)


def _render_incidents(incidents: Sequence[IncidentSummary]) -> RenderableType:
    table = make_table("ID", "WHEN", "KIND", ">FOR", "*WHAT")
    for incident in incidents:
        duration_text = "ongoing"
        if incident.ended_at is not None:
            span_s = incident.ended_at - incident.started_at
            duration_text = format_duration(span_s) if span_s else ""
        table.add_row(
            make_cell(incident.incident_id),
            format_clock_time(incident.started_at, "%m-%d %H:%M"),
            Text(incident.kind, ALERT_STYLES[incident.level]),
            duration_text,
            make_cell(incident.title, "" if incident.seen else "bold"),
        )
    return table if incidents else Text("No incidents.")


def _format_lost_sessions(sessions: Sequence[Resumable], labels: Mapping[str, str]) -> str:
    if not sessions:
        return "No session is lost."
    lines = []
    session_ids = [session.session_id for session in sessions]
    for session in sessions:
        heading = to_single_line(
            f"{shorten_session_id(session.session_id, session_ids)}"
            f" {_format_label(session, labels)}"
        )
        last_seen = f"{session.state} {format_duration(time.time() - session.last_seen_at)} ago"
        details = to_single_line(" · ".join(filter(None, (session.title, last_seen))))
        lines += [f"{click.style(heading, bold=True)} · {details}"]
        lines += [f"  {escape_unprintable(session.command or '')}"]
    return "\n".join([*lines, "", "`irrlicht resume SESSION` reopens one, and `--all` every one."])


def _format_label(session: Resumable, labels: Mapping[str, str]) -> str:
    location = naming.format_project_branch(session.project, session.branch) or session.cwd
    return f"{labels.get(session.adapter, session.adapter)} in {location}"


def _resolve_session_id(client: Client, lost: Sequence[Resumable], name: str) -> str:
    """Return the full id of the lost session `name`, or else of any session with a transcript."""
    matches = [
        session for session in lost if session.session_id == name
    ] or naming.find_matching_sessions(name, lost)
    if len(matches) > 1:
        raise click.ClickException(to_single_line(naming.format_ambiguity_error(name, matches)))
    if matches and (matches[0].session_id == name or not naming.is_id_prefix(name, matches[0])):
        return matches[0].session_id
    try:  # the daemon also checks an id prefix against the live and past sessions
        tail = client.call(protocol.SESSIONS_TAIL, TailParams(session_id=name, limit=1))
    except protocol.RpcError as error:
        if error.code != protocol.ErrorCode.NOT_FOUND:
            raise
        if matches:
            return matches[0].session_id
        hint = "see `irrlicht resume` and `irrlicht search`"
        raise click.ClickException(f"no lost session {name[:80]!r}; {hint}") from error
    session_id = tail.session_id or name
    if matches and matches[0].session_id != session_id:
        labels = [matches[0].session_id, session_id]
        raise click.ClickException(
            to_single_line(naming.format_candidates(f"sessions fit {name!r}", labels))
        )
    return session_id
