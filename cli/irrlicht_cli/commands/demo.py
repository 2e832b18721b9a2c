"""`irrlicht demo`."""

import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import click

from irrlicht_cli import programs, watch
from irrlicht_cli.demo import past_incidents
from irrlicht_cli.demo.scenarios import Playback
from irrlicht_cli.demo.temporary_home import TemporaryHome

TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command("demo")
@click.option("--seconds", type=click.FloatRange(0, min_open=True), help="Exit after this long.")
def demo_command(seconds: float | None) -> None:
    """Watch simulated sessions in the tray, or in a table if there is no display.

    A real daemon reads them from a temporary home directory, which is removed at the end. Your own
    agents and your own Irrlicht are not affected.
    """
    for signal_number in TERMINATION_SIGNALS:
        signal.signal(signal_number, lambda signal_number, _: _exit_demo(128 + signal_number))
    with ExitStack() as cleanup:
        root = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="irrlicht-demo-"))
        home = TemporaryHome(Path(root).resolve())
        daemon = programs.make_daemon_program(home.paths)
        tray = programs.make_tray_program(home.paths)
        for stop in (home.close, daemon.stop, tray.stop):
            cleanup.callback(stop)

        past_incidents.write_incidents(home.paths, time.time())
        playback = Playback(home)
        playback.advance_to(0)
        daemon.start(home.environment)
        click.echo(f"To look from another shell: IRRLICHT_HOME={home.paths.state} irrlicht ls")
        if programs.has_display() and _start_tray(tray, home):
            click.echo("Simulated sessions are playing in the tray: click its icon. Ctrl-C quits.")
            _run_playback(playback, seconds, lambda: None if tray.find_process() else _exit_demo(0))
        else:
            with watch.open_live_table(
                home.paths, "These sessions are simulated. Ctrl-C quits."
            ) as draw_frame:
                _run_playback(playback, seconds, draw_frame)


def _start_tray(tray: programs.Program, home: TemporaryHome) -> bool:
    try:
        tray.start(home.environment)
    except click.ClickException as error:
        error.show()
        return False
    return True


def _run_playback(playback: Playback, seconds: float | None, on_frame: Callable[[], None]) -> None:
    started_at = time.monotonic()
    for _ in watch.iterate_frames():
        on_frame()
        elapsed_s = time.monotonic() - started_at
        if seconds and elapsed_s >= seconds:
            _exit_demo(0)
        playback.advance_to(elapsed_s)


def _exit_demo(exit_status: int) -> None:
    # A second Ctrl-C must not interrupt the cleanup.
    for signal_number in TERMINATION_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    sys.exit(exit_status)
