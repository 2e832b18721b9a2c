"""A blocking, typed client of the daemon's socket.

with Client() as client:
    for session in client.sessions():
        print(session.project, session.state)
"""

import itertools
import json
import socket
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from irrlicht_ipc import protocol
from irrlicht_ipc.models.base import Model, Params
from irrlicht_ipc.models.daemon import DaemonStatus, Snapshot
from irrlicht_ipc.models.machine import Health
from irrlicht_ipc.models.sessions import Session, SessionParams
from irrlicht_ipc.paths import Paths
from irrlicht_ipc.protocol import Method, Notification, RpcError

Json = dict[str, Any]


class DaemonUnavailableError(ConnectionError):
    """The daemon is not running, closed the connection, or did not respond in time."""


class Client:
    """One connection to the daemon, for one thread at a time. Any thread may call `close`."""

    def __init__(self, path: Path | None = None, timeout_s: float = 10) -> None:
        """Connect to the socket at `path`, or the default one. Each call waits for `timeout_s`."""
        self._path = path or Paths.from_environment().socket
        self._timeout_s = timeout_s
        self._request_ids = itertools.count(1)
        self._pending_notifications: deque[Json] = deque()
        self._socket = socket.socket(socket.AF_UNIX)
        self._reader = self._socket.makefile("rb")
        with self._convert_io_errors(timeout_s):
            self._socket.connect(str(self._path))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. A blocked read then raises DaemonUnavailableError."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self._socket.close()

    def status(self) -> DaemonStatus:
        """Return the daemon's version, its resource use and the health of its tasks."""
        return self.call(protocol.DAEMON_STATUS)

    def sessions(self) -> list[Session]:
        """Return all sessions, the most urgent first."""
        return self.call(protocol.SESSIONS_LIST).sessions

    def session(self, session_id: str) -> Session:
        """Return the session that `session_id` selects: an id, an id prefix or a name."""
        return self.call(protocol.SESSIONS_GET, SessionParams(session_id=session_id))

    def health(self) -> Health:
        """Return the machine's memory, swap, load and disk metrics."""
        return self.call(protocol.HEALTH_GET)

    def subscribe(self) -> Snapshot:
        """Subscribe to changes, which `notifications` yields, and return the current state."""
        snapshot = self.call(protocol.SUBSCRIBE)
        # These belong to an earlier subscription, and are older than the snapshot.
        self._pending_notifications.clear()
        return snapshot

    def notifications(self) -> Iterator[Notification]:
        """Yield notifications forever, skipping the kinds that this version does not know."""
        for message in self.raw_notifications():
            model = protocol.NOTIFICATIONS.get(message["method"])
            if model:
                yield Notification(message["method"], model.model_validate(message["params"]))

    def call[P: Params, R: Model](self, method: Method[P, R], params: P | None = None) -> R:
        """Call `method` with `params`, and return its typed result. An error raises RpcError."""
        arguments = params.model_dump(mode="json", exclude_unset=True) if params else {}
        return method.result.model_validate(self.raw_call(method.name, arguments))

    def raw_call(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        """Call the method named `method` with plain JSON `params`. An error raises RpcError."""
        request = {
            "jsonrpc": "2.0",
            "id": next(self._request_ids),
            "method": method,
            "params": params or {},
        }
        with self._convert_io_errors(self._timeout_s), suppress(ConnectionError):
            # If the daemon has closed the connection, it sent the error that is read next.
            self._socket.sendall(json.dumps(request).encode() + b"\n")
        while True:
            response = self._read_message(self._timeout_s)
            if "method" in response:
                self._pending_notifications.append(response)
            elif response.get("id") in (request["id"], None):
                break  # any other id belongs to a call that Ctrl-C interrupted
        error = response.get("error")
        if error:
            raise RpcError(error["code"], error["message"])
        return response["result"]

    def raw_notifications(self) -> Iterator[Json]:
        """Yield every notification as plain JSON, forever."""
        while True:
            message = (
                self._pending_notifications.popleft()
                if self._pending_notifications
                else self._read_message(None)
            )
            if "method" in message:
                yield message

    def _read_message(self, timeout_s: float | None) -> Json:
        with self._convert_io_errors(timeout_s):
            line = self._reader.readline()
            if not line.endswith(b"\n"):
                raise ConnectionResetError("it closed the connection")
            message: Json = json.loads(line)
        return message

    @contextmanager
    def _convert_io_errors(self, timeout_s: float | None) -> Iterator[None]:
        """Apply `timeout_s`. On an I/O error, close and raise DaemonUnavailableError."""
        try:
            self._socket.settimeout(timeout_s)
            yield
        except (OSError, ValueError) as error:  # ValueError: invalid JSON, or a closed file
            self.close()
            cause = getattr(error, "strerror", None) or error
            raise DaemonUnavailableError(f"no daemon answers at {self._path}: {cause}") from error
