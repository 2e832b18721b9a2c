"""`irrlicht install` and `irrlicht uninstall`."""

import difflib
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

from irrlicht_cli import confirmation, programs
from irrlicht_cli.commands.daemon import start_and_report
from irrlicht_cli.connection import connect
from irrlicht_cli.text import escape_unprintable, to_single_line
from irrlicht_install import plan
from irrlicht_install.changes import Change
from irrlicht_install.errors import InstallError
from irrlicht_install.plan import Step
from irrlicht_install.purge import purge as purge_data
from irrlicht_ipc import protocol
from irrlicht_ipc.models.actions import ActionRequest
from irrlicht_ipc.paths import Paths

STATUS_LINE_QUESTION = (
    "Claude Code tells its quota only to its status line. Pass that through Irrlicht?"
    " Your own status line keeps working."
)
APPROVE_QUESTION = (
    "Answer Claude Code's permission prompts and questions from Irrlicht too?"
    " The terminal's prompt keeps working."
)

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask any questions.")
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Show the plan without changing anything."
)
diff_option = click.option("--diff", is_flag=True, help="Show each line that changes.")


@click.command("install")
@yes_option
@dry_run_option
@diff_option
@click.option("--no-service", is_flag=True, help="Add the hooks, but no login services.")
@click.option(
    "--status-line/--no-status-line",
    default=None,
    help="Pass Claude Code's status line through Irrlicht, which then knows the quota.",
)
@click.option(
    "--approve/--no-approve",
    default=None,
    help="Let the popover and `irrlicht approve` answer Claude Code's prompts.",
)
def install_command(
    *,
    yes: bool,
    dry_run: bool,
    diff: bool,
    no_service: bool,
    status_line: bool | None,
    approve: bool | None,
) -> None:
    """Add hooks to the agents' settings, and start Irrlicht now and at each login.

    Everything else in those files stays as it is. If a step fails, all are undone.
    """
    paths = Paths.from_environment()
    with programs.convert_install_errors():
        is_interactive = not (yes or dry_run) and _has_terminal()
        if status_line is None and is_interactive and plan.is_status_line_missing(paths):
            status_line = click.confirm(STATUS_LINE_QUESTION) or None
        if approve is None and is_interactive and plan.is_approval_missing(paths):
            approve = click.confirm(APPROVE_QUESTION) or None
        steps = list(plan.add_hooks(paths, status_line, approve))
        if not steps:
            click.echo("Found no agent that has hooks. Run this again once you have used one.")
        if not no_service:
            steps += plan.add_services(paths)
        _print_plan(steps, diff)
        needed_steps = [step for step in steps if step.is_needed]
        if dry_run:
            return
        if needed_steps:
            _confirm_plan(yes, default=True)
        with ExitStack() as undo:
            for step in needed_steps:
                _apply_step(step, undo)
            if not no_service:
                _start_daemon(paths, any(step.service for step in needed_steps), undo)
            undo.pop_all()
    if not no_service:
        _start_tray(paths)
    if any(change.after is not None for step in needed_steps for change in step.backup[:1]):
        _print_line(f"Your settings as they were: {_abbreviate_path(paths.backups)}")
    for hint in dict.fromkeys(step.hint for step in needed_steps if step.hint):
        click.echo(hint)
    click.echo(
        "Installed. `irrlicht uninstall` undoes it." if needed_steps else "Nothing to change."
    )


@click.command("uninstall")
@yes_option
@dry_run_option
@diff_option
@click.option(
    "--restore-backup",
    is_flag=True,
    help="Restore the settings from before the last install, and discard later edits.",
)
@click.option(
    "--purge", is_flag=True, help="Also delete Irrlicht's config, history, logs and backups."
)
def uninstall_command(
    yes: bool, dry_run: bool, diff: bool, restore_backup: bool, purge: bool
) -> None:
    """Remove Irrlicht's hooks and login services, and stop it. Your own edits stay."""
    paths = Paths.from_environment()
    with programs.convert_install_errors():
        steps, errors = plan.remove_hooks(paths, restore_backup)
        steps = [step for step in (*steps, *plan.remove_services(paths)) if step.is_needed]
    _print_plan(steps, diff)
    has_pauses_or_limits = any(
        (paths.state / name).exists() for name in ("paused.json", "limits.json")
    )
    if has_pauses_or_limits:
        click.echo("Let paused processes go on, and lift the sessions' memory limits.")
    click.echo("Stop the daemon and the tray.")
    if purge:
        _print_line(
            f"Delete {_abbreviate_path(paths.config)} and our"
            f" files in {_abbreviate_path(paths.state)}."
        )
    failures = [str(error) for error in errors]
    if not dry_run:
        _confirm_plan(yes, default=not (purge or restore_backup))
        actions: list[Callable[[], object]] = (
            [partial(_release_processes, paths)] if has_pauses_or_limits else []
        )
        actions += [programs.make_tray_program(paths).stop]
        actions += [
            programs.make_daemon_program(paths).stop,
            *(partial(_apply_removal_step, step) for step in steps),
        ]
        for action in actions:
            try:
                action()
            except (InstallError, click.ClickException) as error:
                failures.append(str(error))
    if failures:
        kept = ["Nothing was purged."] if purge else []
        raise click.ClickException(escape_unprintable("\n".join([*failures, *kept])))
    if not dry_run:
        if purge:
            for directory in purge_data(paths):
                _print_line(
                    f"Kept {_abbreviate_path(directory)}, which has files that are not ours."
                )
        click.echo("Uninstalled.")


def _release_processes(paths: Paths) -> None:
    """Remove all local memory limits and continue all local paused processes.

    Nothing could list them after the uninstall. Only the daemon sends signals, so it is started if
    necessary.
    """
    programs.make_daemon_program(paths).start()
    with connect() as client:

        def run_action(request: ActionRequest) -> None:
            action = confirmation.run_without_confirmation(client, request)
            click.echo(to_single_line(f"{action.preview} {action.outcome or ''}"))

        limits = client.call(protocol.LIMITS_LIST).limits
        for limit in limits:
            is_remote = "@" in limit.session_id
            if not is_remote:
                run_action(
                    ActionRequest(kind="limit_session", session_id=limit.session_id, value="none")
                )
        while paused := [
            pause for pause in client.call(protocol.PAUSED_LIST).paused if not pause.host
        ]:
            run_action(paused[0].unpause)


def _apply_step(step: Step, undo: ExitStack) -> None:
    for change in (*step.backup, *step.changes):
        change.apply(undo)
    if step.service:
        if step.changes[0].before is None:
            undo.callback(step.service.disable)
        step.service.enable()


def _apply_removal_step(step: Step) -> None:
    if step.service:
        step.service.disable()
    for change in (*step.backup, *step.changes):
        change.apply(ExitStack())  # never unwound: a removal is not rolled back
    if step.service:
        step.service.reload_manager()


def _start_daemon(paths: Paths, has_service_changed: bool, undo: ExitStack) -> None:
    """Start the daemon. If its service has changed, replace a running one with the managed one."""
    daemon = programs.make_daemon_program(paths)
    if has_service_changed:
        was_running = daemon.stop()
        if was_running:
            # A rollback restarts it last, so that it starts with its previous configuration.
            later_undo = undo.pop_all()
            undo.callback(daemon.start)
            undo.enter_context(later_undo)
        undo.callback(daemon.stop)
    start_and_report(daemon)


def _start_tray(paths: Paths) -> None:
    """Start the tray if there is a display. A failure is only a warning.

    A running tray is not restarted, since it may have started this command.
    """
    if programs.has_display():
        try:
            start_and_report(programs.make_tray_program(paths))
        except click.ClickException as error:
            click.echo(f"Warning: {error.message}", err=True)


def _print_plan(steps: list[Step], show_diff: bool) -> None:
    for step in steps:
        _print_line(f"{step.title}: {step.summary}")
        for change in step.changes:
            _print_line(f"  {_get_operation_name(change):<6} {_abbreviate_path(change.path)}")
            if show_diff:
                for line in _compute_diff(change):
                    _print_line(f"    {line}")


def _get_operation_name(change: Change) -> str:
    if change.before == change.after:
        return "keep"
    if change.before is None:
        return "create"
    return "delete" if change.after is None else "edit"


def _compute_diff(change: Change) -> list[str]:
    before, after = (
        (content or b"").decode(errors="replace").splitlines()
        for content in (change.before, change.after)
    )
    return list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]


def _confirm_plan(yes: bool, default: bool) -> None:
    if yes:
        return
    if not _has_terminal():
        raise click.ClickException("there is no terminal to ask on. Pass --yes to go ahead.")
    click.confirm("Go ahead?", default=default, abort=True)


def _has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _abbreviate_path(path: Path) -> str:
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)


def _print_line(text: str) -> None:
    click.echo(escape_unprintable(text))
