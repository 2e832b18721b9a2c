"""Agent-independent types for a request to the user during a turn, and for the decision."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class FileChange(NamedTuple):
    """An edit that replaces `old` by `new` in the file at `path`."""

    path: str
    old: str | None
    """None if the whole file is replaced."""
    new: str
    deletes_line_break: bool = False
    """If `new` is empty, the agent also deletes a line break that follows `old`."""


class Patch(NamedTuple):
    diff: str


class Question(NamedTuple):
    text: str
    options: tuple[tuple[str, str], ...]
    """Each label with its description."""
    is_multi_select: bool = False


@dataclass(frozen=True)
class Request:
    """A permission request, plan or question that waits for the user."""

    kind: Literal["permission", "plan", "question"]
    tool: str
    subject: str | FileChange | Patch = ""
    extra_arguments: Mapping[str, object] = field(default_factory=dict)
    """All other arguments. They are displayed, because one may disable the sandbox."""
    questions: tuple[Question, ...] = ()
    also_denied: tuple[str, ...] = ()
    """Summaries of the other pending requests that the agent rejects if this one is denied."""


class Decision(NamedTuple):
    allow: bool
    choices: tuple[tuple[str, ...], ...] = ()
    """The chosen labels for each question, in the order of its options."""
    message: str | None = None


Outcome = Literal["confirmed", "superseded", "unconfirmed"]
"""The result of sending a decision.

`confirmed`: the agent was observed to apply it. `superseded`: the request was closed by something
else. `unconfirmed`: the decision may have been sent, but no effect was observed.
"""


class ServerRequest(NamedTuple):
    """A request that is pending on an agent's server."""

    key: str
    """Stable across reconnections, and never reused for another request of the session."""
    request: Request
    answer: Callable[[Decision], Awaitable[Outcome]]
    """Sends the decision and waits for its effect. Raises RpcError only if nothing was sent."""
    takes_message: bool = False


RequestsCallback = Callable[[Sequence[ServerRequest]], None]
"""Receives all pending requests after each change."""


def parse_questions(arguments: Mapping[str, object]) -> tuple[Question, ...]:
    """Parse the questions in a call's `arguments`, in Claude Code's format, which most agents use.

    A question in an unknown format has no options.
    """
    raw_questions = arguments.get("questions", [arguments])
    return tuple(map(_parse_question, raw_questions)) if isinstance(raw_questions, list) else ()


def _parse_question(raw_question: object) -> Question:
    match raw_question:
        case {"question": str(text), **rest}:
            raw_options = rest.get("options") or rest.get("choices")
            options = (
                tuple(map(_parse_option, raw_options)) if isinstance(raw_options, list) else ()
            )
            is_multiple = any(map(rest.get, ("multiSelect", "multi_select", "multiple")))
            if not all(label for label, _ in options):
                options = ()
            return Question(text, options, is_multiple)
    return Question("", ())


def _parse_option(raw_option: object) -> tuple[str, str]:
    match raw_option:
        case str():
            return raw_option, ""
        case {"label": str(label), **rest}:
            return label, str(rest.get("description") or "")
    return "", ""
