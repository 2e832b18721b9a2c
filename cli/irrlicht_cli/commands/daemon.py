"""`irrlicht daemon`, `irrlicht tray`, and `irrlicht` with no command."""

from contextlib import suppress

import click

from irrlicht_cli import programs
from irrlicht_cli.text import to_single_line
from irrlicht_ipc.formatting import format_duration, format_size
from irrlicht_ipc.paths import Paths
lazy from irrlicht_cli.connection import connect

EXIT_NOT_RUNNING = 3  # As with systemctl and init scripts.


@click.group("daemon")
@click.pass_context
def daemon_command(ctx: click.Context) -> None:
    """Run, start, stop or inspect the daemon, which watches the agents and serves the socket."""
    ctx.obj = programs.make_daemon_program(Paths.from_environment())


@daemon_command.command("run")
@click.pass_obj
def run_daemon(daemon: programs.Program) -> None:
    """Run the daemon in the foreground."""
    daemon.exec_in_foreground()


@daemon_command.command("start")
@click.pass_obj
def start_daemon(daemon: programs.Program) -> None:
    """Start the daemon in the background, unless it is already running."""
    start_and_report(daemon)


@daemon_command.command("stop")
@click.pass_obj
def stop_daemon(daemon: programs.Program) -> None:
    """Stop the daemon, and kill it if it hangs."""
    was_running = daemon.stop()
    with suppress(OSError):  # it has never run, or the disk is full
        daemon.paths.stopped.touch(mode=0o600)
    click.echo("Stopped the daemon." if was_running else "The daemon is not running.")


@daemon_command.command("restart")
@click.pass_obj
def restart_daemon(daemon: programs.Program) -> None:
    """Stop the daemon if it is running, then start it."""
    daemon.stop()
    start_and_report(daemon)


@daemon_command.command("status")
@click.pass_obj
def show_status(daemon: programs.Program) -> None:
    """Show the daemon's version, resource use and errors."""
    if daemon.find_process() is None:
        click.echo("The daemon is not running. `irrlicht daemon start` starts it.", err=True)
        raise click.exceptions.Exit(EXIT_NOT_RUNNING)
    with connect() as client:
        status = client.status()
    rows = [
        ("daemon", f"running for {format_duration(status.uptime_s)}, pid {status.pid}"),
        ("version", status.version),
        ("cost", f"{format_size(status.memory_bytes)}, {status.cpu_s:.1f} s of CPU"),
        ("clients", str(status.clients)),
        ("config", status.config_error or "ok"),
        ("sources", f"{sum(source.ok for source in status.sources)} of {len(status.sources)} ok"),
    ]
    for source in status.sources:
        if source.ok and not source.problem:
            continue
        health = f"{'ok, after' if source.ok else 'failing'}: {source.problem or 'cause unknown'}"
        restarts = f" (restarts: {source.restarts})" if source.restarts else ""
        rows.append((f"  {source.name}", health + restarts))
    rows += [
        (agent, f"rows skipped: {count}") for agent, count in status.skipped_rows.items() if count
    ]
    width = max(len(name) for name, _ in rows)
    for name, value in rows:
        click.echo(f"{name:<{width}}  {to_single_line(value)}")


def start_and_report(program: programs.Program) -> None:
    """Start `program` unless it is running, and print its pid."""
    pid, was_started = program.start()
    message = (
        f"Started the {program.name}" if was_started else f"The {program.name} is already running"
    )
    click.echo(f"{message} (pid {pid}).")


@click.command("tray")
def tray_command() -> None:
    """Run the tray icon in the foreground, without starting the daemon."""
    programs.make_tray_program(Paths.from_environment()).exec_in_foreground()


def start_daemon_and_tray(restart: bool) -> None:
    """Start the daemon, and the tray if there is a display. With `restart`, stop them first.

    Without a display, a running tray is not stopped, because it could not be started again.
    """
    paths = Paths.from_environment()
    daemon = programs.make_daemon_program(paths)
    tray = programs.make_tray_program(paths)
    if restart:
        daemon.stop()
        if programs.has_display():
            tray.stop()
    start_and_report(daemon)
    if programs.has_display():
        start_and_report(tray)
    else:
        click.echo(
            "There is no display for the tray icon. `irrlicht ls --watch` shows the sessions."
        )
