"""An HTTP client for a process of the same user on loopback. Import it only when it is needed.

Requests raise ConnectionRefusedError unless that exact process listens on the port, since any
process may bind it after the exit. They raise EOFError on a disconnect, and ValueError for an
unsuccessful response.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import NamedTuple

import h11
import trio

from irrlicht_daemon.system import os_api
from irrlicht_ipc.line_buffer import LineBuffer

MAX_BYTES = 2**22

Headers = list[tuple[str, str]]


class Endpoint(NamedTuple):
    host: str
    port: int
    pid: int


class StatusError(ValueError):
    """The response has a status other than 2xx."""

    def __init__(self, status_code: int) -> None:
        super().__init__(f"the server responded with HTTP status {status_code}")
        self.status_code = status_code


class _Exchange:
    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._protocol = h11.Connection(h11.CLIENT)

    async def send_request(self, method: str, target: str, headers: Headers, body: bytes) -> None:
        """Send a request and read the response headers."""
        body_headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        request = h11.Request(
            method=method, target=target, headers=headers + (body_headers if body else [])
        )
        events = request, h11.Data(body), h11.EndOfMessage()
        with suppress(trio.BrokenResourceError):  # the next read reports it
            await self._stream.send_all(
                b"".join(self._protocol.send(event) or b"" for event in events)
            )
        response = await self._receive_event()
        if not isinstance(response, h11.Response | h11.InformationalResponse):
            raise EOFError
        if response.status_code // 100 != 2:
            raise StatusError(response.status_code)

    async def read_chunk(self) -> bytes:
        """Return the next chunk of the response body, or empty bytes at its end."""
        event = await self._receive_event()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def _receive_event(self) -> object:
        try:
            while (event := self._protocol.next_event()) is h11.NEED_DATA:
                self._protocol.receive_data(await self._stream.receive_some())
        except (trio.BrokenResourceError, h11.RemoteProtocolError) as error:
            raise EOFError from error
        return event


async def fetch(peer: Endpoint, method: str, target: str, headers: Headers, body: bytes) -> bytes:
    """Send one request to `peer`, and return the response body."""
    async with await _connect(peer) as stream:
        exchange = _Exchange(stream)
        response_body = b""
        await exchange.send_request(method, target, [_build_host_header(peer), *headers], body)
        while chunk := await exchange.read_chunk():
            response_body += chunk
            if len(response_body) > MAX_BYTES:
                raise ValueError(f"the response exceeds {MAX_BYTES:,} bytes")
        return response_body


@asynccontextmanager
async def stream_lines(
    peer: Endpoint, target: str, headers: Headers, timeout_s: float
) -> AsyncIterator[AsyncIterator[bytes]]:
    """GET `target`, and yield an iterator over the lines of its streaming response.

    The response headers have arrived, within `timeout_s`, when the block starts.
    """
    async with await _connect(peer) as stream:
        exchange = _Exchange(stream)
        with trio.fail_after(timeout_s):
            await exchange.send_request("GET", target, [_build_host_header(peer), *headers], b"")
        async with aclosing(_iter_lines(exchange)) as line_iterator:
            yield line_iterator


async def _iter_lines(exchange: _Exchange) -> AsyncGenerator[bytes]:
    """Yield each line. Of one over `MAX_BYTES`, yield the beginning, which identifies it."""
    buffer = LineBuffer(MAX_BYTES, truncate=True)
    while chunk := await exchange.read_chunk():
        for line in buffer.feed(chunk):
            yield line
    raise EOFError


async def _connect(peer: Endpoint) -> trio.SocketStream:
    with suppress(ValueError):
        if os_api.is_owned_by_user(peer.pid) and peer.port in os_api.list_listening_ports(peer.pid):
            return await trio.open_tcp_stream(peer.host, peer.port)
    raise ConnectionRefusedError(f"pid {peer.pid} does not listen on port {peer.port}")


def _build_host_header(peer: Endpoint) -> tuple[str, str]:
    return "Host", f"[{peer.host}]:{peer.port}" if ":" in peer.host else f"{peer.host}:{peer.port}"
