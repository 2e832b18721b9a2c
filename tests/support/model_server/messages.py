"""Requests and replies, apart from any provider's wire format."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Usage:
    """Tokens, under the names of a session's `usage`: `input` excludes the cached ones."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def __add__(self, other):
        return Usage(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Request:
    api: str  # "anthropic", "openai" or "gemini"
    model: str
    prompt: str  # all that the user has said since the model last ended a turn
    tool_results: Sequence[str]  # of the turn so far
    tools: Sequence[str]  # the names on offer
    body: dict
    headers: dict  # by lower-case name


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict
    namespace: str | None = None  # only OpenAI groups its tools


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence[Call] = ()
    usage: Usage | None = None  # by default, other numbers for each request
    status: int = 200  # with any other, `text` is the error's message
    delay_s: float = 0  # before anything is sent
    hold: bool = False  # stream the text, then wait for `ModelServer.release`
    hang: bool = False  # send nothing at all before `ModelServer.release`


@dataclass(frozen=True)
class Exchange:
    request: Request
    reply: Reply  # with the usage that the server reports
