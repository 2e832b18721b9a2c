"""`irrlicht popover`. Users bind it to a key, so it imports little if the tray is running."""

import socket
from dataclasses import replace

import click

from irrlicht_ipc.paths import Paths
lazy from irrlicht_cli import programs


@click.command("popover")
def popover_command() -> None:
    """Open or close the popover.

    This works without a tray icon, and starts the daemon if it is not running.
    """
    paths = Paths.from_environment()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as tray:
        if not tray.connect_ex(str(paths.tray_socket)):
            tray.send(b".")
            return
    programs.make_daemon_program(paths).start()
    replace(programs.make_tray_program(paths), arguments=("--popover",)).start_without_service()
