"""`irrlicht ls`."""

import json

import click
from rich.console import Console

from irrlicht_cli import session_table, watch
from irrlicht_cli.connection import connect
from irrlicht_cli.text import to_single_line
from irrlicht_ipc.formatting import describe_gaps
from irrlicht_ipc.models.gaps import DataGap
from irrlicht_ipc.models.sessions import SessionList
from irrlicht_ipc.paths import Paths
from irrlicht_ipc.protocol import GAPS_LIST, SESSIONS_LIST


@click.command("ls")
@click.option("--json", "as_json", is_flag=True, help='Print {"sessions": [...]} instead.')
@click.option(
    "-w",
    "--watch",
    "is_watching",
    is_flag=True,
    help="Keep the list current, even if the daemon restarts.",
)
@click.option("-a", "--all", "shows_all", is_flag=True, help="List every exited session too.")
def ls_command(as_json: bool, is_watching: bool, shows_all: bool) -> None:
    """List the sessions, with those that need you first.

    With --json and --watch, print one line of JSON after each change.
    """
    if is_watching and as_json:
        _watch_json(Paths.from_environment())
    elif is_watching:
        _watch_table(Paths.from_environment(), shows_all)
    elif as_json:
        with connect() as client:
            click.echo(json.dumps(client.raw_call(SESSIONS_LIST.name), indent=2))
            _print_gap_warning(client.call(GAPS_LIST).gaps)
    else:
        with connect() as client:
            data = watch.read_table_data(client)
        console = Console()
        console.print(session_table.render_sessions(*data, console.width, shows_all=shows_all))


def _watch_table(paths: Paths, shows_all: bool) -> None:
    with watch.open_live_table(paths, "Ctrl-C quits.", shows_all=shows_all) as draw_frame:
        for _ in watch.iterate_frames():
            draw_frame()


def _watch_json(paths: Paths) -> None:
    last_content: object = None
    for _ in watch.iterate_frames():
        data = watch.fetch_table_data(paths)
        content = (
            data if isinstance(data, str) else (watch.compute_fingerprint(data.sessions), data.gaps)
        )
        if content == last_content:
            continue
        last_content = content
        if isinstance(data, str):
            click.echo(data, err=True)
        else:
            click.echo(json.dumps(SessionList(sessions=data.sessions).model_dump(mode="json")))
            _print_gap_warning(data.gaps)


def _print_gap_warning(gaps: list[DataGap]) -> None:
    if gaps:
        click.echo(to_single_line(describe_gaps(gap.message for gap in gaps)), err=True)
