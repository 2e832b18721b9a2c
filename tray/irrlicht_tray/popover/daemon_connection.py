"""The popover's connection to the daemon. It relays lines without parsing them."""

import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

RECONNECT_DELAY_S = 0.25
SEND_TIMEOUT_S = 5
# Far above the largest response, which is the snapshot or a long transcript tail.
MAX_LINE_BYTES = 64 * 2**20


class Connection:
    def __init__(self, connected_socket: socket.socket) -> None:
        self._socket = connected_socket
        # Unlike settimeout, this sets no read timeout: the daemon may be idle indefinitely.
        timeout = struct.pack("ll", SEND_TIMEOUT_S, 0)
        connected_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeout)

    def send(self, text: str) -> None:
        """Send `text` as one line. A failure shuts the socket down, which causes a reconnect."""
        try:
            self._socket.sendall(text.encode() + b"\n")
        except OSError:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


def run_connection_loop(
    path: Path, on_change: Callable[[Connection | None], None], on_line: Callable[[str], None]
) -> NoReturn:
    """Connect to the socket at `path`, pass each line to `on_line`, and reconnect forever.

    `on_change` receives each new connection, and None after a disconnect or a failed attempt.
    """
    while True:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as peer, peer.makefile("rb") as lines:
            peer.connect(str(path))
            on_change(Connection(peer))
            while (line := lines.readline(MAX_LINE_BYTES)).endswith(b"\n"):
                on_line(line.decode(errors="replace"))
        on_change(None)
        time.sleep(RECONNECT_DELAY_S)
