"""`irrlicht link`, which another machine's daemon runs here. It is long-lived, so it imports
little.
"""

import os
import socket
import sys
import threading
from contextlib import suppress

import click

from irrlicht_ipc.paths import Paths
from irrlicht_ipc.program_status import LINK_EXIT_DAEMON_STOPPED, LINK_EXIT_START_FAILED
lazy from irrlicht_cli import programs
lazy from irrlicht_cli.connection import connect
lazy from irrlicht_install import processes
lazy from irrlicht_ipc.models.sessions import SessionParams
lazy from irrlicht_ipc.protocol import LINK_SELECT

CHUNK_BYTES = 2**16


@click.command("link")
@click.option("--no-start", is_flag=True, help="Do not start the daemon.")
@click.option("--attach", metavar="SESSION", help="Attach to this session's tmux pane instead.")
def link_command(no_start: bool, attach: str | None) -> None:
    """Forward standard input to the daemon's socket, and its responses to standard output.

    The exit status is 3 if the daemon has been stopped, and 4 if it cannot be started.
    """
    if attach is not None:
        _attach_tmux(attach)
    paths = Paths.from_environment()
    with socket.socket(socket.AF_UNIX) as daemon:
        if daemon.connect_ex(str(paths.socket)):
            if no_start or paths.stopped.exists():
                sys.exit(LINK_EXIT_DAEMON_STOPPED)
            _start_daemon(paths)
            daemon.connect(str(paths.socket))
        threading.Thread(target=_forward_requests, args=[daemon], daemon=True).start()
        output = sys.stdout.buffer
        chunk = b"\n"  # terminates an incomplete line of the shell's login banner
        with suppress(ConnectionResetError):
            while chunk:
                output.write(chunk)
                output.flush()
                chunk = daemon.recv(CHUNK_BYTES)
    # The daemon removes its socket on a clean shutdown, but not when it is killed.
    was_stopped = processes.wait_until(lambda: not paths.socket.exists(), 0.5)
    sys.exit(LINK_EXIT_DAEMON_STOPPED if was_stopped else "the daemon has closed the link")


def _start_daemon(paths: Paths) -> None:
    try:
        programs.make_daemon_program(paths).start()
    except click.ClickException as error:
        error.show()
        sys.exit(LINK_EXIT_START_FAILED)


def _forward_requests(daemon: socket.socket) -> None:
    with suppress(OSError):
        while chunk := os.read(0, CHUNK_BYTES):
            daemon.sendall(chunk)
        os._exit(0)


def _attach_tmux(session: str) -> None:
    with connect() as client:
        command = client.call(LINK_SELECT, SessionParams(session_id=session)).attach
    if not command:
        raise click.ClickException(f"cannot attach to session {session!r}: it runs outside tmux.")
    os.execvp(command[0], command)
