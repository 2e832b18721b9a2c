"""`irrlicht machine`, `alerts`, `learned`, `leftovers` and `audit`."""

import json
import time
from typing import Literal

import click
from rich.console import Console

from irrlicht_cli import confirmation, guardian_tables, machine_tables
from irrlicht_cli.commands.sessions import complete_session
from irrlicht_cli.connection import connect
from irrlicht_cli.output import json_option, print_blocks, print_result
from irrlicht_cli.text import to_single_line
from irrlicht_ipc import protocol
from irrlicht_ipc.client import Client
from irrlicht_ipc.models.actions import ActionRequest, AuditParams
from irrlicht_ipc.models.alerts import KeepParams, SnoozeParams
from irrlicht_ipc.models.base import HostParams
from irrlicht_ipc.models.learning import AcceptParams, ForgetParams
from irrlicht_ipc.models.machine import GpuList, HistoryParams, ProcessList, ProcessParams
from irrlicht_ipc.models.sessions import Session

TOP_ROWS = 8
BUSY_PCT = 25

host_option = click.option("--host", metavar="NAME", help="Show this host instead of this machine.")


@click.command("machine")
@click.argument("session", required=False, shell_complete=complete_session)
@click.option(
    "--by",
    "--sort",
    type=click.Choice(["memory", "cpu"]),
    default="memory",
    help="Sort the processes by this resource.",
)
@host_option
@json_option
def machine_command(
    session: str | None, by: Literal["memory", "cpu"], host: str | None, as_json: bool
) -> None:
    """Show memory, swap, load and disk, and the sessions and processes that use the most.

    With SESSION, list that session's processes.
    """
    with connect() as client:
        selected = None if session is None else client.session(session)
        host = selected.host if selected else host
        session_ids = [other.session_id for other in client.sessions()]
        health = client.call(protocol.HEALTH_GET, HostParams(host=host))
        history_params = HistoryParams(span_s=machine_tables.CHART_SPAN_S, host=host)
        history = client.call(protocol.HEALTH_HISTORY, history_params)
        process_list = _list_top_processes(
            client, selected, ProcessParams(by=by, host=host, limit=TOP_ROWS)
        )
        paused = client.call(protocol.PAUSED_LIST)
        try:
            gpus = client.call(protocol.GPU_LIST, HostParams(host=host))
        except protocol.RpcError as error:  # a broken driver must not hide the rest
            gpus = GpuList(gpus=[])
            click.echo(to_single_line(str(error)), err=True)
    if as_json:
        parts = {"health": health.model_dump(), "history": history.model_dump()["points"]}
        parts |= process_list.model_dump() | gpus.model_dump() | paused.model_dump()
        click.echo(json.dumps(parts, indent=2))
    else:
        tables = list(
            machine_tables.render_machine(
                health, history.points, process_list, gpus.gpus, Console().width, host, session_ids
            )
        )
        if paused.paused:
            tables.append(guardian_tables.render_paused(paused.paused, time.time()))
        print_blocks(*tables)


def _list_top_processes(
    client: Client, session: Session | None, params: ProcessParams
) -> ProcessList:
    """Return the processes of `session`, or else the top processes by `params`.

    The busiest processes above BUSY_PCT are included, however little memory they use.
    """
    if session is not None:
        session_filter = {"session_id": session.session_id, "limit": 100}
        return client.call(protocol.PROCESSES_LIST, params.model_copy(update=session_filter))
    process_list = client.call(protocol.PROCESSES_LIST, params)
    cpu_params = ProcessParams(by="cpu", host=params.host, limit=TOP_ROWS // 2)
    busiest = client.call(protocol.PROCESSES_LIST, cpu_params)
    listed_pids = {process.pid for process in process_list.processes}
    busy_processes = [
        process
        for process in busiest.processes
        if process.cpu_pct >= BUSY_PCT and process.pid not in listed_pids
    ]
    return process_list.model_copy(update={"processes": process_list.processes + busy_processes})


@click.command("alerts")
@json_option
@click.option("--snooze", "alert_id", metavar="ID", help="Silence this alert for a while.")
@click.option(
    "--minutes",
    type=click.IntRange(0, 24 * 60),
    default=30,
    show_default=True,
    help="Snooze for this many minutes. 0 ends a snooze.",
)
@click.option(
    "--normal",
    "normal_id",
    metavar="ID",
    help="Mark this warning as normal, and silence similar ones.",
)
def alerts_command(
    as_json: bool, alert_id: str | None, minutes: int, normal_id: str | None
) -> None:
    """Show the active alerts, then the recent ones with their outcome."""
    with connect() as client:
        if alert_id is not None:
            client.call(protocol.ALERTS_SNOOZE, SnoozeParams(alert_id=alert_id, minutes=minutes))
        if normal_id is not None:
            client.call(protocol.ALERTS_ACCEPT, AcceptParams(alert_id=normal_id))
        alert_list = client.call(protocol.ALERTS_LIST)
    print_result(alert_list, as_json, guardian_tables.render_alerts(alert_list, time.time()))


@click.command("learned")
@json_option
@click.option(
    "--reset",
    "scope",
    type=click.Choice(["all", "baselines", "preferences"]),
    help="Delete this data. Patterns are deleted with the baselines.",
)
@click.option("--about", "name", metavar="NAME", help="Reset only this program, memory or load.")
def learned_command(
    as_json: bool, scope: Literal["all", "baselines", "preferences"] | None, name: str | None
) -> None:
    """Show what is normal on this machine, which warnings you silenced, and what recurs."""
    if name is not None and not scope:
        raise click.UsageError("--about requires --reset.")
    with connect() as client:
        if scope:
            client.call(protocol.LEARNING_FORGET, ForgetParams(what=scope, name=name))
        learned = client.call(protocol.LEARNING_GET)
    print_result(learned, as_json, guardian_tables.render_learned(learned))


@click.command("leftovers")
@json_option
@click.option("--keep", type=int, metavar="PID", help="Exclude this process from every cleanup.")
@click.option("--unkeep", type=int, metavar="PID", help="Include this process in cleanups again.")
@click.option("--clean", is_flag=True, help="Stop every leftover that is not kept.")
@confirmation.yes_option
def leftovers_command(
    as_json: bool, keep: int | None, unkeep: int | None, clean: bool, yes: bool
) -> None:
    """Show processes that outlived their session, duplicate processes and idle sessions."""
    if clean and as_json:
        raise click.UsageError("--clean cannot be combined with --json.")
    with connect() as client:
        for pid, is_kept in ((keep, True), (unkeep, False)):
            if pid is not None:
                client.call(protocol.LEFTOVERS_KEEP, KeepParams(pid=pid, keep=is_kept))
        leftover_list = client.call(protocol.LEFTOVERS_LIST)
        sessions = client.sessions()
        if not clean:
            print_result(
                leftover_list,
                as_json,
                guardian_tables.render_leftovers(leftover_list, sessions, time.time()),
            )
        elif leftover_list.leftovers:
            confirmation.propose_and_confirm(client, ActionRequest(kind="clean_leftovers"), yes=yes)
        else:
            click.echo("There is nothing to clean up.")


@click.command("audit")
@json_option
@click.option(
    "-n",
    "--entries",
    "count",
    type=click.IntRange(1, 1000),
    default=20,
    show_default=True,
    help="Show this many of the latest entries.",
)
@host_option
def audit_command(as_json: bool, count: int, host: str | None) -> None:
    """Show the end of the log of proposals, refusals and actions."""
    with connect() as client:
        audit_log = client.call(protocol.AUDIT_LIST, AuditParams(limit=count, host=host))
    print_result(audit_log, as_json, guardian_tables.render_audit_log(audit_log.entries))
