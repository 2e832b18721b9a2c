"""`irrlicht stop`, `pause`, `unpause`, `limit`, `close`, `remedy` and `confirm`."""

import re
import time
from typing import NamedTuple

import click

from irrlicht_cli import confirmation, guardian_tables
from irrlicht_cli.commands.sessions import session_argument
from irrlicht_cli.connection import connect
from irrlicht_cli.output import print_blocks
from irrlicht_cli.text import to_single_line
from irrlicht_ipc.models.actions import ActionKind, ActionRequest
from irrlicht_ipc.protocol import ACTIONS_LIST, LIMITS_LIST, PAUSED_LIST


class _Pid(NamedTuple):
    number: int
    host: str | None


def _parse_pid(text: str) -> _Pid:
    match = re.fullmatch(r"([1-9][0-9]{0,9})(?:@(.+))?", text)
    if not match:
        raise ValueError(f"{text!r} is not a pid, such as 4242 or 4242@buildbox.")
    return _Pid(int(match[1]), match[2])


pid_argument = click.argument("pid", type=_parse_pid)
only_option = click.option("--only", is_flag=True, help="Leave the process's descendants running.")
children_option = click.option(
    "--children", metavar="NAME", help="Act on its children named NAME instead."
)
spare_option = click.option(
    "--spare", metavar="PID", type=int, multiple=True, help="Leave this child running."
)


@click.command("stop")
@pid_argument
@only_option
@children_option
@spare_option
@click.option("--paused", is_flag=True, help="Stop every process that was paused with it.")
@confirmation.yes_option
def stop_command(
    pid: _Pid, only: bool, children: str | None, spare: tuple[int, ...], paused: bool, yes: bool
) -> None:
    """Stop a process and its descendants with SIGTERM, then SIGKILL after a grace period.

    For a process on another host, write PID as in 4242@buildbox.
    """
    if paused and (only or children is not None):
        raise click.UsageError("--paused cannot be combined with --only or --children.")
    kind: ActionKind = "stop_process" if children is None else "stop_children"
    request = _build_process_request("stop_paused" if paused else kind, pid, only, children, spare)
    with connect() as client:
        confirmation.propose_and_confirm(client, request, yes=yes)


@click.command("pause")
@pid_argument
@only_option
@children_option
@spare_option
@confirmation.yes_option
def pause_command(
    pid: _Pid, only: bool, children: str | None, spare: tuple[int, ...], yes: bool
) -> None:
    """Pause a process and its descendants.

    They keep their memory, and `irrlicht unpause` continues them. An agent or an interactive shell
    is never paused.
    """
    request = _build_process_request("pause_process", pid, only, children, spare)
    with connect() as client:
        confirmation.propose_and_confirm(client, request, yes=yes)


@click.command("unpause")
@click.argument("pid", type=_parse_pid, required=False)
@confirmation.yes_option
def unpause_command(pid: _Pid | None, yes: bool) -> None:
    """Continue a paused process and every process that was paused with it.

    Without PID, list the paused processes.
    """
    with connect() as client:
        if pid is not None:
            request = ActionRequest(kind="unpause_process", pid=pid.number, host=pid.host)
            confirmation.propose_and_confirm(client, request, yes=yes)
            return
        paused = client.call(PAUSED_LIST).paused
        if paused:
            print_blocks(guardian_tables.render_paused(paused, time.time()))
        else:
            click.echo("Nothing is paused.")


def _build_process_request(
    kind: ActionKind, pid: _Pid, only: bool, children: str | None, spare: tuple[int, ...]
) -> ActionRequest:
    if spare and children is None:
        raise click.UsageError("--spare requires --children.")
    if only and children is not None:
        raise click.UsageError("--only cannot be combined with --children.")
    spared_pids = list(spare) or None
    return ActionRequest(
        kind=kind, pid=pid.number, host=pid.host, subtree=not only, name=children, value=spared_pids
    )


@click.command("limit")
@click.argument("session", required=False)
@click.argument("size", required=False)
@confirmation.yes_option
def limit_command(session: str | None, size: str | None, yes: bool) -> None:
    """Limit the memory of a session and of every process that it starts.

    SIZE is a size such as 4G or 512M, or `none` to remove the limit. A process that grows beyond
    the limit is paused, but the agent itself never is. Without SESSION, list the limits.
    """
    if session is not None and size is None:
        raise click.UsageError("Give a SIZE such as 4G, or none.")
    with connect() as client:
        if session is None:
            print_blocks(
                guardian_tables.render_limits(client.call(LIMITS_LIST).limits, client.sessions())
            )
        else:
            request = ActionRequest(kind="limit_session", session_id=session, value=size)
            confirmation.propose_and_confirm(client, request, yes=yes)


@click.command("close")
@session_argument
@confirmation.yes_option
def close_command(session: str, yes: bool) -> None:
    """Stop the agent of a session that is not working, and print how to resume it.

    SESSION is an id or its start, a project, a branch or PROJECT/BRANCH.
    """
    with connect() as client:
        session_id = client.session(session).session_id
        confirmation.propose_and_confirm(
            client, ActionRequest(kind="close_session", session_id=session_id), yes=yes
        )


@click.command("remedy")
@click.argument("name", required=False)
@confirmation.yes_option
def remedy_command(name: str | None, yes: bool) -> None:
    """Run a remedy that is defined in the config. Without NAME, list the remedies."""
    with connect() as client:
        if name is None:
            print_blocks(guardian_tables.render_remedies(client.call(ACTIONS_LIST).remedies))
        else:
            confirmation.propose_and_confirm(
                client, ActionRequest(kind="remedy", name=name), yes=yes
            )


@click.command("confirm")
@click.argument("action_id", required=False)
@confirmation.yes_option
def confirm_command(action_id: str | None, yes: bool) -> None:
    """Confirm or cancel an action that the guardian or an agent has proposed.

    Without ACTION_ID, list the open proposals.
    """
    with connect() as client:
        proposals = {
            action.action_id: action
            for action in client.call(ACTIONS_LIST).actions
            if action.status == "proposed"
        }
        if action_id is None:
            print_blocks(guardian_tables.render_proposals(list(proposals.values()), time.time()))
        elif action_id in proposals:
            confirmation.confirm_and_run(client, proposals[action_id], yes=yes)
        else:
            raise click.ClickException(
                f"no proposal {to_single_line(action_id)} is open. `irrlicht confirm` lists them."
            )
