"""The Unix socket server: one JSON-RPC message per line, for the daemon's user only."""

import logging
import os
import socket
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path

import trio

from irrlicht_daemon.core.process import PeerCredentials
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.server import rpc
from irrlicht_daemon.server.connection import Connection
from irrlicht_daemon.system import os_api
from irrlicht_ipc.line_buffer import LineBuffer, LineTooLongError
from irrlicht_ipc.models.alerts import Notice, NoticeEvent, NoticeWithdrawn
from irrlicht_ipc.protocol import (
    LINK_NOTIFICATIONS,
    Channel,
    ErrorCode,
    Notification,
)

MAX_LINE_BYTES = 2**20
MAX_CLIENTS = 200
HOOK_TIMEOUT_S = 0.2

log = logging.getLogger(__name__)


async def listen(path: Path) -> trio.SocketListener:
    """Bind a listener to `path`.

    The caller holds the daemon lock, so an existing socket is stale.
    """
    with suppress(FileNotFoundError):
        os.unlink(path)  # noqa: PTH108
    listener = socket.socket(socket.AF_UNIX)
    await run_off_loop(listener.bind, os.fspath(path))  # trio's own `bind` requires a thread
    os.chmod(path, 0o600)  # noqa: PTH101
    listener.listen(MAX_CLIENTS)
    return trio.SocketListener(trio.socket.from_stdlib_socket(listener))


class Server:
    def __init__(
        self, dispatcher: rpc.Dispatcher, get_denial_reason: Callable[[int], str | None]
    ) -> None:
        """`get_denial_reason(pid)` returns why that process is not a person, or None."""
        self.connections: set[Connection] = set()
        self._get_denial_reason = get_denial_reason
        self._dispatcher = dispatcher

    async def run(self, listener: trio.SocketListener) -> None:
        """Serve the clients of `listener` until cancelled."""
        with (
            self._dispatcher.attach_transport(self._broadcast),
            self._dispatcher.attach_transport(self._broadcast_to_links, to_links=True),
        ):
            await trio.serve_listeners(self._serve, [listener])

    def _broadcast_to_links(self, notification: Notification) -> None:
        """Send `notification` to linked daemons, unless it originates from a remote host."""
        params = notification.params
        subject = params.notice if isinstance(params, NoticeEvent) else params
        is_remote = isinstance(subject, Notice | NoticeWithdrawn) and subject.host is not None
        if notification.method in LINK_NOTIFICATIONS and not is_remote:
            self._broadcast(notification, to_links=True)

    def _broadcast(self, notification: Notification, to_links: bool = False) -> None:
        subscribers = [
            connection
            for connection in self.connections
            if connection.subscribed and connection.is_link == to_links
        ]
        if subscribers:
            message = rpc.encode_notification(notification)
            for connection in subscribers:
                connection.notify(message)

    async def _serve(self, stream: trio.SocketStream) -> None:
        try:
            await self._run_connection(stream)
        except* trio.BrokenResourceError, OSError:
            pass  # the client disconnected
        except* Exception:
            log.exception("a connection failed")

    async def _run_connection(self, stream: trio.SocketStream) -> None:
        async def send(messages: list[bytes]) -> None:
            await stream.send_all(b"\n".join([*messages, b""]))

        peer = os_api.get_peer_credentials(stream.socket)
        if peer.uid != os.getuid():
            return await send(
                [rpc.encode_error(None, ErrorCode.REFUSED, "this daemon belongs to another user")]
            )
        if len(self.connections) >= MAX_CLIENTS:
            return await self._reject_client(stream, peer)
        get_denial_reason = partial(self._get_denial_reason, peer.pid)
        connection = Connection(self._dispatcher, peer, send, get_denial_reason, Channel.SOCKET)
        self.connections.add(connection)
        try:
            async with aclosing(_read_lines(stream, connection.enqueue)) as lines:
                await connection.run(lines)
        finally:
            self.connections.remove(connection)

    async def _reject_client(self, stream: trio.SocketStream, peer: PeerCredentials) -> None:
        """Send a limit error, but still handle one hook delivery.

        The hook also spools its record, but the spool would be read seconds later.
        """
        reason = f"{MAX_CLIENTS} clients are connected already"

        with suppress(trio.BrokenResourceError):
            await stream.send_all(rpc.encode_error(None, ErrorCode.LIMIT_REACHED, reason) + b"\n")
        caller = rpc.Caller(peer, lambda: None, lambda: reason, Channel.OVERLOADED_SOCKET)
        with trio.move_on_after(HOOK_TIMEOUT_S):
            async with aclosing(_read_lines(stream, lambda _: None)) as lines:
                await self._dispatcher.handle_message(await anext(lines, b""), caller)


async def _read_lines(
    stream: trio.SocketStream, post: Callable[[bytes], None]
) -> AsyncGenerator[bytes]:
    """Yield each non-blank line of `stream`.

    At a line that is too long, `post` an error and stop.
    """
    buffer = LineBuffer(MAX_LINE_BYTES)
    async for chunk in stream:
        try:
            lines = buffer.feed(chunk)
        except LineTooLongError as error:
            post(rpc.encode_error(None, ErrorCode.LIMIT_REACHED, str(error)))
            return
        for line in filter(bytes.strip, lines):
            yield line
    last_line = buffer.flush()
    if last_line.strip():
        yield last_line
