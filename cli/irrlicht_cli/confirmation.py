"""Runs an action from the terminal: preview, confirmation, outcome and undo command."""

from contextlib import suppress

import click
from rich.console import Console
from rich.text import Text

from irrlicht_cli import guardian_tables
from irrlicht_cli.text import escape_unprintable, to_single_line
from irrlicht_ipc import protocol
from irrlicht_ipc.client import Client
from irrlicht_ipc.models.actions import Action, ActionEvent, ActionParams, ActionRequest

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")


def propose_and_confirm(client: Client, action_request: ActionRequest, *, yes: bool) -> None:
    """Propose `action_request`, then confirm and run it. Cancel the proposal if the user aborts."""
    action = client.call(protocol.ACTIONS_PROPOSE, action_request)
    try:
        confirm_and_run(client, action, yes=yes)
    except click.Abort:  # Ctrl-C or end of input at the prompt
        with suppress(protocol.RpcError):
            client.call(protocol.ACTIONS_CANCEL, ActionParams(action_id=action.action_id))
        raise


def run_without_confirmation(client: Client, action_request: ActionRequest) -> Action:
    """Run a short action that the user has already agreed to, without any output."""
    proposal = client.call(protocol.ACTIONS_PROPOSE, action_request)
    return client.call(protocol.ACTIONS_CONFIRM, ActionParams(action_id=proposal.action_id))


def confirm_and_run(client: Client, action: Action, *, yes: bool) -> None:
    """Preview `action`, ask for confirmation unless `yes`, run it and print the outcome.

    Raise a click exception if the user declines or the action does not succeed.
    """
    console = Console(highlight=False)
    console.print(Text(to_single_line(action.preview), "bold"))
    if action.targets:
        console.print("", guardian_tables.render_targets(action), "")
    for warning in action.warnings:
        console.print(Text(to_single_line(warning), "yellow"))
    if not yes and not click.confirm("Go ahead?"):
        client.call(protocol.ACTIONS_CANCEL, ActionParams(action_id=action.action_id))
        click.echo("Cancelled.")
        raise click.exceptions.Exit(1)
    action = _run_action(client, action)
    if action.status != "done":
        raise click.ClickException(to_single_line(action.outcome or action.status))
    console.print(Text(to_single_line(action.outcome or "Done."), "green"))
    if action.undo:
        host_suffix = f" on {action.request.host}" if action.request.host else ""
        click.echo(
            f"To undo{host_suffix}: {escape_unprintable(action.undo)}"
        )  # not wrapped, for copying


def _run_action(client: Client, action: Action) -> Action:
    """Confirm `action` and return it once it is no longer running."""
    client.subscribe()  # a slow action returns as `running`; its result is a notification
    try:
        action = client.call(protocol.ACTIONS_CONFIRM, ActionParams(action_id=action.action_id))
    except protocol.RpcError as error:
        if error.code != protocol.ErrorCode.REFUSED:
            raise
        hint = f"The user can run `irrlicht confirm {action.action_id}` in their own terminal."
        raise click.ClickException(f"{to_single_line(str(error))}\n{hint}") from error
    notifications = client.notifications()
    while action.status == "running":
        event = next(notifications).params
        if isinstance(event, ActionEvent) and event.action.action_id == action.action_id:
            # Only the response to `actions.confirm` has the unredacted undo command.
            action = event.action.model_copy(update={"undo": action.undo})
    return action
