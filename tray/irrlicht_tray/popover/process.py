"""The tray's handle on the popover process, and the line protocol between the two."""

import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Literal, Self

from irrlicht_ipc import __version__
from irrlicht_tray.geometry import Rect

# -P keeps the working directory, which may be an untrusted project, off the import path. The child
# receives the tray's version, because after an upgrade it runs newer code than the tray.
COMMAND = [sys.executable, "-P", "-m", "irrlicht_tray.popover", __version__]

log = logging.getLogger(__name__)


MAX_LINE_BYTES = 1024

Verb = Literal["toggle", "open", "resize"]


@dataclass(frozen=True)
class Command:
    """A message from the tray to the popover."""

    verb: Verb
    icon: Rect
    size: tuple[int, int]

    def encode(self) -> bytes:
        return json.dumps([self.verb, self.icon, self.size]).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> Self:
        verb, icon, (width, height) = json.loads(line)
        return cls(verb, Rect(*icon), (width, height))


class Request(Enum):
    """A message from the popover to the tray."""

    QUIT = b"quit\n"
    RESTART_DAEMON = b"restart_daemon\n"
    HIDE_TOOLTIP = b"hide_tooltip\n"
    RESTORE_TOOLTIP = b"restore_tooltip\n"
    ENDED = b""


class PopoverProcess:
    """The child process. It exits when its stdin closes, so it cannot outlive the tray."""

    def __init__(self, on_request: Callable[[Request], None]) -> None:
        self._on_request = on_request
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def send(self, command: Command) -> None:
        """Write `command` to the child, starting it first if it is not running."""
        if not self.running:
            self._start()
        assert self._process
        assert self._process.stdin
        try:
            os.write(self._process.stdin.fileno(), command.encode())
        except OSError as error:
            log.warning("cannot write to the popover (%s); the next click starts another", error)
            self._process.kill()

    def _start(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
        self._process = subprocess.Popen(COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdin
        os.set_blocking(self._process.stdin.fileno(), False)
        threading.Thread(target=self._read_requests, args=(self._process,), daemon=True).start()

    def _read_requests(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        requests_by_line = {request.value: request for request in Request}
        with process.stdout:
            while line := process.stdout.readline(MAX_LINE_BYTES):
                # WebKit's helper processes share this pipe, and may print to it.
                if line in requests_by_line:
                    self._on_request(requests_by_line[line])
        status = process.wait()
        if status:
            log.warning("the popover ended with status %d; the next click starts another", status)
        self._on_request(Request.ENDED)
