"""A WebSocket client over a Unix socket. Import it only when it is needed."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio
from wsproto import ConnectionType, WSConnection, events
from wsproto.utilities import ProtocolError

MAX_MESSAGE_CHARS = 2**20
MAX_HANDSHAKE_BYTES = 2**16
PREFIX_CHARS = 512


class MessageTooLargeError(ValueError):
    """A message exceeded `MAX_MESSAGE_CHARS`. It was consumed, so the connection stays usable."""

    def __init__(self, prefix: str, char_count: int) -> None:
        super().__init__(f"a message has {char_count:,} characters (limit {MAX_MESSAGE_CHARS:,})")
        self.prefix = prefix


class WebSocket:
    """A client connection.

    It raises EOFError on a disconnect, and ValueError on a protocol error.
    """

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream
        self._protocol = WSConnection(ConnectionType.CLIENT)
        self._events: deque[events.Event] = deque()

    async def open(self) -> None:
        """Perform the opening handshake."""
        await self._send(events.Request(host="localhost", target="/"))
        received_bytes = 0
        while not self._events and received_bytes < MAX_HANDSHAKE_BYTES:
            received_bytes += await self._read()
        if not self._events or not isinstance(self._events.popleft(), events.AcceptConnection):
            raise ValueError("the server rejected the WebSocket handshake")

    async def send(self, text: str) -> None:
        await self._send(events.TextMessage(text))

    async def receive(self) -> str:
        """Return the next text message. Raise MessageTooLargeError for one over the limit."""
        text = ""
        char_count = 0
        while True:
            while not self._events:
                await self._read()
            event = self._events.popleft()
            match event:
                case events.TextMessage():
                    char_count += len(event.data)
                    text += event.data
                    if char_count > MAX_MESSAGE_CHARS:
                        text = text[:PREFIX_CHARS]
                        if event.message_finished:
                            raise MessageTooLargeError(text, char_count)
                    elif event.message_finished:
                        return text
                case events.Ping():
                    await self._send(event.response())
                case events.CloseConnection():
                    raise EOFError

    async def _read(self) -> int:
        try:
            data = await self._stream.receive_some()
            if not data:
                raise EOFError
            self._protocol.receive_data(bytes(data))
            self._events.extend(self._protocol.events())
        except trio.BrokenResourceError as error:
            raise EOFError from error
        except ProtocolError as error:
            raise ValueError("the server violated the WebSocket protocol") from error
        return len(data)

    async def _send(self, event: events.Event) -> None:
        try:
            await self._stream.send_all(self._protocol.send(event))
        except (trio.BrokenResourceError, ProtocolError) as error:  # the latter after a close frame
            raise EOFError from error


@asynccontextmanager
async def connect(path: Path) -> AsyncIterator[WebSocket]:
    """Connect to the Unix socket `path`. Call `open` on the result before any other method."""
    async with await trio.open_unix_socket(path) as stream:
        yield WebSocket(stream)
