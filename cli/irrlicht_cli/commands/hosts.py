"""`irrlicht hosts`."""

import re
import sys
import time
from collections.abc import Sequence

import click
from rich.console import Group, RenderableType
from rich.text import Text

from irrlicht_cli import confirmation
from irrlicht_cli.connection import connect
from irrlicht_cli.output import json_option, make_cell, make_table, print_result
from irrlicht_cli.session_table import LEVEL_STYLES
from irrlicht_cli.text import format_percent, to_single_line
from irrlicht_ipc.client import Client
from irrlicht_ipc.formatting import format_count, format_duration
from irrlicht_ipc.models.actions import ActionRequest
from irrlicht_ipc.models.hosts import HOST_NAME_PATTERN, Host
from irrlicht_ipc.models.sessions import Session
from irrlicht_ipc.protocol import HOSTS_LIST

CONNECT_TIMEOUT_S = 100
POLL_INTERVAL_S = 0.1
READ_ONLY_HINT = (
    "It runs the first release, so its sessions are only shown. Upgrade it to act on them."
)


@click.group("hosts", invoke_without_command=True)
@click.pass_context
def hosts_command(ctx: click.Context) -> None:
    """Monitor other machines that run Irrlicht. With no command, list them."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_hosts)


@hosts_command.command("list")
@json_option
def list_hosts(as_json: bool) -> None:
    """Show each host's link, sessions and gauges."""
    with connect() as client:
        host_list = client.call(HOSTS_LIST)
        sessions = client.sessions()
    print_result(host_list, as_json, [_render_hosts(host_list.hosts, sessions)])


@hosts_command.command("add")
@click.argument("name")
@click.argument("destination", metavar="[DESTINATION | -- COMMAND...]", nargs=-1)
@confirmation.yes_option
def add_host(name: str, destination: tuple[str, ...], yes: bool) -> None:
    """Add a host and connect to it. If the connection fails, the host is removed again.

    \b
    irrlicht hosts add buildbox                     as `ssh buildbox` reaches it
    irrlicht hosts add ci me@10.0.0.7
    irrlicht hosts add dev -- docker exec -i dev
    """
    setting: dict[str, object]
    if not destination:
        setting = {"ssh": name}
        name = name.rpartition("@")[2].partition(".")[0]
    elif len(destination) > 1 or sys.argv[-2] == "--":  # click removes the `--`
        setting = {"command": list(destination)}
    else:
        setting = {"ssh": destination[0]}
    if not re.fullmatch(HOST_NAME_PATTERN, name) or name.isdigit():
        raise click.UsageError("Give a NAME of letters, digits, - and _, and then the destination.")
    with connect() as client:
        if _find_host(client, name):
            raise click.ClickException(
                f"host {name} already exists. Run `irrlicht hosts remove {name}` first."
            )
        confirmation.propose_and_confirm(client, _build_setting_request(name, setting), yes=yes)
        click.echo(f"Connecting to {name}…")
        host = _wait_for_connection(client, name)
        if not host or host.state != "connected":
            confirmation.run_without_confirmation(client, _build_setting_request(name, None))
            problem = host.problem if host and host.problem else "it does not answer"
            fix = host.fix if host and host.fix else ""
            raise click.ClickException(
                f"{name} is not kept: {to_single_line(problem)}.\n{fix}".strip()
            )
        session_count = sum(session.host == name for session in client.sessions())
    click.echo(f"Following {name}, which has {format_count(session_count, 'session')}.")
    if host.read_only:
        click.echo(READ_ONLY_HINT)


@hosts_command.command("remove")
@click.argument("name")
@confirmation.yes_option
def remove_host(name: str, yes: bool) -> None:
    """Stop monitoring a host. Its own daemon keeps running."""
    with connect() as client:
        if not _find_host(client, name):
            raise click.ClickException(
                f"no host {to_single_line(name)}; `irrlicht hosts` lists them."
            )
        confirmation.propose_and_confirm(client, _build_setting_request(name, None), yes=yes)


def _build_setting_request(name: str, setting: object) -> ActionRequest:
    return ActionRequest(kind="change_setting", name=f"hosts.{name}", value=setting)


def _find_host(client: Client, name: str) -> Host | None:
    return next((host for host in client.call(HOSTS_LIST).hosts if host.name == name), None)


def _wait_for_connection(client: Client, name: str) -> Host | None:
    """Return the host `name` once it has left the state "connecting", or after the timeout."""
    deadline = time.monotonic() + CONNECT_TIMEOUT_S
    while True:
        host = _find_host(client, name)
        if (host is not None and host.state != "connecting") or time.monotonic() > deadline:
            return host
        time.sleep(POLL_INTERVAL_S)


def _render_hosts(hosts: Sequence[Host], sessions: Sequence[Session]) -> RenderableType:
    table = make_table("HOST", "*VIA", ">SESSIONS", ">MEMORY", ">LOAD", "*LINK")
    for host in hosts:
        host_sessions = [
            session
            for session in sessions
            if session.host == host.name and not session.parent_session_id
        ]
        memory = load = Text()
        health = host.health
        if health:
            memory = Text(format_percent(health.memory.used_pct), LEVEL_STYLES[health.memory.level])
            load = Text(f"{health.load.avg_1m:.1f}", LEVEL_STYLES[health.load.level])
        age = f" for {format_duration(time.time() - host.stale_since)}" if host.stale_since else ""
        state = f"{host.state}{age}" + (f": {host.problem}" if host.problem else "")
        link_lines = [make_cell(state, "yellow" if host.problem else "")]
        if host.fix:
            link_lines.append(make_cell(host.fix, "dim"))
        if host.read_only:
            link_lines.append(make_cell(READ_ONLY_HINT, "dim"))
        link = Group(*link_lines)
        table.add_row(host.name, make_cell(host.via), str(len(host_sessions)), memory, load, link)
    return table if hosts else Text("No hosts. `irrlicht hosts add me@buildbox` adds one.")
