"""The JSON Lines protocol between the daemon and a provider's worker process.

The daemon sends a `ProviderQuery`, followed by control messages. It closes the pipe to stop the
worker.
"""

from collections import deque
from dataclasses import dataclass
from typing import Literal

import msgspec
import trio

from irrlicht_ipc.line_buffer import LineBuffer, LineTooLongError

MAX_LINE_BYTES = 2**20

ControlMessage = Literal["allow", "deny", "interrupt"]
ErrorKind = Literal[
    "not_installed", "not_signed_in", "rate_limited", "malformed", "timeout", "failed"
]


@dataclass(frozen=True)
class ProviderQuery:
    instructions: str
    prompt: str
    """The complete prompt, including earlier turns. Providers keep no state between queries."""
    model: str
    timeout_s: float
    """Time spent waiting for the user's permission does not count."""
    max_cents: float
    """The cost at which a paid provider stops."""
    attended: bool = False
    """Whether a person is asking. Only then are tools, MCP servers and CLAUDE.md loaded."""
    cwd: str | None = None
    """The project whose context to inherit."""


class ProviderError(Exception):
    """A provider call failed. The message gives the remedy, and `cents` the cost incurred.

    With `is_cut_off`, the call ended before the provider reported its whole cost, so `cents` is
    only a lower bound.
    """

    def __init__(
        self, kind: ErrorKind, hint: str, cents: float = 0, *, is_cut_off: bool = False
    ) -> None:
        super().__init__(hint)
        self.kind = kind
        self.cents = cents
        self.is_cut_off = is_cut_off


class Text(msgspec.Struct, tag=True):
    delta: str


class ToolUsed(msgspec.Struct, tag=True):
    name: str


class ToolRequested(msgspec.Struct, tag=True):
    """A request for tool approval. At most one is pending, until `allow` or `deny` arrives."""

    name: str
    arguments: dict[str, object]


class Finished(msgspec.Struct, tag=True):
    tokens: int
    cents: float


class Failed(msgspec.Struct, tag=True):
    kind: ErrorKind
    hint: str
    cents: float
    is_cut_off: bool = False


Event = Text | ToolUsed | ToolRequested | Finished | Failed


def encode_line(message: object) -> bytes:
    return msgspec.json.encode(message) + b"\n"


class LineReader:
    """An async iterator over the lines of a stream. Iteration can resume after a cancellation."""

    def __init__(self, stream: trio.abc.ReceiveStream) -> None:
        self._stream = stream
        self._buffer = LineBuffer(MAX_LINE_BYTES)
        self._complete_lines: deque[bytes] = deque()

    def __aiter__(self) -> LineReader:
        return self

    async def __anext__(self) -> bytes:
        while not self._complete_lines:
            chunk = await self._stream.receive_some()
            if not chunk:
                raise StopAsyncIteration
            try:
                self._complete_lines.extend(self._buffer.feed(chunk))
            except LineTooLongError as error:
                hint = "The answer is too long. Ask for less."
                raise ProviderError("malformed", hint, is_cut_off=True) from error
        return self._complete_lines.popleft()
