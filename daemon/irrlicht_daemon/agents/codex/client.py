"""A connection to Codex's app-server: JSON-RPC over a WebSocket."""

import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec import Struct

from irrlicht_daemon.system import websocket
from irrlicht_ipc import __version__

log = logging.getLogger(__name__)

RESPONSE_TIMEOUT_S = 10
_HEADER = re.compile(r'(\{[^{]*?),\s*"(?:params|result|error)"\s*:')
"""The members that precede a message's payload: its `method` and `id`."""

_INITIALIZE_PARAMS = {
    # The server treats any client name except that of Codex's own probe as its user's client: it
    # puts the name into the User-Agent of all later requests to the model, and the first client to
    # connect becomes the originator of every thread and decides how the user signs in.
    "clientInfo": {"name": "codex_app_server_daemon", "title": "Irrlicht", "version": __version__},
    "capabilities": {
        "experimentalApi": True,  # for the edit behind a request that is open already
        "optOutNotificationMethods": [
            "item/agentMessage/delta",
            "item/commandExecution/outputDelta",
            "item/reasoning/summaryTextDelta",
            "item/reasoning/textDelta",
            "turn/diff/updated",
        ],
    },
}


class Message(Struct):
    id: int | str | None = None
    method: str | None = None
    params: Any = None
    result: Any = None
    is_oversized: bool = False
    """It exceeded the size limit, so only `id` and `method` are known."""


_decode = msgspec.json.Decoder(Message).decode


class Client:
    """A JSON-RPC client on an open WebSocket."""

    def __init__(self, connection: websocket.WebSocket) -> None:
        self.on_message: Callable[[Message], Awaitable[None]] | None = None
        """Receives every message, including those that arrive while `call` waits."""
        self._connection = connection
        self._last_id = 0
        self._send_lock = trio.Lock()

    async def call(self, method: str, params: object) -> Any:
        """Return the result, or None for an error. Raise ValueError if it is too large."""
        with trio.fail_after(RESPONSE_TIMEOUT_S):
            request_id = await self.request(method, params)
            while True:
                message = await self.receive()
                if message.id == request_id and not message.method:
                    if message.is_oversized:
                        limit = f"{websocket.MAX_MESSAGE_CHARS:,} characters"
                        raise ValueError(f"the response to {method} exceeds {limit}")
                    return message.result

    async def request(self, method: str, params: object) -> int:
        """Send a request without waiting for its response, and return its id."""
        self._last_id += 1
        await self.send(id=self._last_id, method=method, params=params)
        return self._last_id

    async def send(self, **message: object) -> None:
        with trio.fail_after(RESPONSE_TIMEOUT_S):
            async with self._send_lock:
                await self._connection.send(msgspec.json.encode(message).decode())

    async def receive(self) -> Message:
        """Return the next message, after passing it to `on_message`."""
        try:
            message = await self._read_message()
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError("received a message in an unknown format") from error
        if self.on_message:
            await self.on_message(message)
        return message

    async def _read_message(self) -> Message:
        try:
            return _decode(await self._connection.receive())
        except websocket.MessageTooLargeError as error:
            header = _HEADER.match(error.prefix)
            if not header:
                raise
            message = _decode(header[1] + "}")
            message.is_oversized = True
            log.warning("Codex's server, %r: %s", message.method or "response", error)
            return message


@asynccontextmanager
async def connect(socket: Path) -> AsyncIterator[Client]:
    """Connect to the app-server at `socket`, and yield an initialized client."""
    async with websocket.connect(socket) as connection:
        with trio.fail_after(RESPONSE_TIMEOUT_S):
            await connection.open()
        client = Client(connection)
        if await client.call("initialize", _INITIALIZE_PARAMS) is None:
            raise ValueError("the initialize request was rejected")
        await client.send(method="initialized")
        yield client
