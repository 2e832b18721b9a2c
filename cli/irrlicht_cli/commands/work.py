"""`irrlicht changes` and `irrlicht search`."""

import json
import os
import sys
import time
from collections.abc import Iterator, Mapping

import click
from rich.console import RenderableType
from rich.text import Text

from irrlicht_cli.commands.sessions import session_argument
from irrlicht_cli.connection import connect, get_agent_labels
from irrlicht_cli.output import json_option, make_cell, make_table, print_result
from irrlicht_cli.text import escape_unprintable, to_single_line
from irrlicht_ipc.client import Client
from irrlicht_ipc.formatting import format_count, format_duration
from irrlicht_ipc.models.search import Hit, SearchParams
from irrlicht_ipc.models.sessions import Changes, SessionParams
from irrlicht_ipc.naming import format_session_name
from irrlicht_ipc.protocol import SESSIONS_CHANGES, SESSIONS_SEARCH

MAX_WORDS_CHARS = 500


@click.command("changes")
@session_argument
@json_option
def changes_command(session: str, as_json: bool) -> None:
    """List the files that changed in a session's work tree since it began, committed or not."""
    with connect() as client:
        changes = client.call(SESSIONS_CHANGES, SessionParams(session_id=session))
    print_result(changes, as_json, _render_changes(changes))


def _render_changes(changes: Changes) -> Iterator[RenderableType]:
    table = make_table("", ">", ">", "*")
    table.show_header = False
    for file in changes.files:
        if file.added is None:
            table.add_row(file.status, "binary", "", make_cell(file.path))
        else:
            line_counts = Text(f"+{file.added}", "green"), Text(f"-{file.removed}", "red")
            table.add_row(file.status, *line_counts, make_cell(file.path))
    if changes.files:
        yield table
    added = sum(file.added or 0 for file in changes.files)
    removed = sum(file.removed or 0 for file in changes.files)
    total = f"{format_count(len(changes.files), 'file')}, +{added} -{removed}"
    omitted_suffix = f", and {changes.omitted} more" if changes.omitted else ""
    yield make_cell(
        f"{total if changes.files else 'No changes'}{omitted_suffix} in {changes.work_tree}", "dim"
    )


@click.command("search")
@click.argument("words", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help='Print {"sessions": [...]} instead.')
def search_command(words: tuple[str, ...], as_json: bool) -> None:
    """Find the sessions whose conversation contains all WORDS, and list the newest first.

    `irrlicht tail` and `irrlicht resume` accept the ids that it prints.
    """
    if not 0 < len(" ".join(words).strip()) <= MAX_WORDS_CHARS:
        raise click.UsageError(f"WORDS must have 1 to {MAX_WORDS_CHARS} characters.")
    with connect(timeout_s=60) as client:
        labels = get_agent_labels(client)
        hits = _search_sessions(client, " ".join(words).strip())
        if as_json:
            click.echo(json.dumps({"sessions": [hit.model_dump() for hit in hits]}, indent=2))
            return
        has_hits = False
        for hit in hits:
            _print_hit(hit, labels)
            has_hits = True
        if not has_hits:
            click.echo("No session has all of these words.", err=True)


def _search_sessions(client: Client, words: str) -> Iterator[Hit]:
    """Yield the hits for `words` as they arrive, and show the progress on a terminal."""
    cursor = None
    progress = ""
    while True:
        step = client.call(SESSIONS_SEARCH, SearchParams(words=words, cursor=cursor))
        if progress:  # erase the line, bypassing the filter for control characters
            os.write(sys.stderr.fileno(), b"\r\x1b[K")
        yield from step.hits
        cursor = step.cursor
        if not cursor:
            return
        if sys.stderr.isatty():
            progress = f"Searching… {step.scanned_bytes / max(step.total_bytes, 1):.0%}"
            click.echo(progress, err=True, nl=False)


def _print_hit(hit: Hit, labels: Mapping[str, str]) -> None:
    age = "running" if hit.is_running else f"{format_duration(time.time() - hit.at)} ago"
    name = f"{hit.session_id} {labels.get(hit.adapter, hit.adapter)} in {format_session_name(hit)}"
    details = " · ".join(filter(None, (age, hit.title)))
    click.echo(f"{click.style(to_single_line(name), bold=True)} · {to_single_line(details)}")
    click.echo(f"  {to_single_line(hit.excerpt)}")
    if hit.resume_command:
        click.secho(f"  {escape_unprintable(hit.resume_command)}", dim=True)
