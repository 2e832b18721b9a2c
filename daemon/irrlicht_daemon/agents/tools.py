"""Tool calls: their events, their one-line summaries, and the requests that a user approves."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from irrlicht_daemon.agents import session_events
from irrlicht_daemon.agents.requests import FileChange, Request, parse_questions
from irrlicht_daemon.agents.session_events import SessionEvent
from irrlicht_daemon.core.text import make_redacted_excerpt, truncate_text
from irrlicht_ipc.reasons import Reason
from irrlicht_ipc.redaction import ARGUMENT_SEPARATOR

ToolKind = Literal["shell", "write", "edit"]
CallSubject = tuple[str | FileChange, Mapping[str, object]]
"""The command or file change of a tool call, and its remaining arguments."""

PLAN_QUESTION = "Go ahead with the plan?"
_SUBJECT_KEYS = ("command", "cmd", "file_path", "path", "pattern", "url", "query", "description")
_ARGUMENT_ALIASES = {
    "file_path": "path",
    "filePath": "path",
    "file_text": "content",
    "old_string": "old",
    "old_str": "old",
    "oldString": "old",
    "new_string": "new",
    "new_str": "new",
    "newString": "new",
}
_DESCRIPTIVE_ARGUMENTS = ("description", "instruction")
"""The model's description of a call, which has no effect."""


@dataclass(frozen=True)
class Tools:
    """An agent's tools. An adapter subclasses this for calls that have an unusual format."""

    interactive: Mapping[str, Literal["question", "plan"]] = frozendict()
    """The tools that wait for the user, by name."""
    kinds: Mapping[str, ToolKind] = frozendict()
    """The tools whose calls are displayed as a command or a diff, by name."""
    gated: frozenset[str] = frozenset()
    """The tools that can wait for permission without a record of that: see `may_ask`."""

    def parse_call(self, tool: str, arguments: object, call_id: str) -> Iterator[SessionEvent]:
        """Yield the events for the start of a call. The first is always `ToolStarted`."""
        call = session_events.Call(tool, arguments) if isinstance(arguments, dict) else None
        signature = get_tool_signature(tool, arguments)
        yield session_events.ToolStarted(
            call_id, signature.summary, signature, self.may_ask(tool, arguments), call
        )
        if tool in self.interactive:
            yield self.parse_question(tool, arguments, call_id)

    def may_ask(self, tool: str, arguments: object) -> bool:
        """Return whether the call, once allowed, either starts a process or ends immediately.

        If such a call does neither, it is probably waiting for permission.
        """
        return tool in self.gated

    def parse_question(
        self, tool: str, arguments: object, call_id: str | None = None
    ) -> session_events.InputRequested:
        """Return the question, plan or permission request with which a call waits for the user."""
        match self.interactive.get(tool), arguments:
            case "plan", _:
                return session_events.InputRequested(Reason.PLAN, PLAN_QUESTION, call_id)
            case "question", {"questions": [{"question": str(question)}, *_]}:
                return session_events.InputRequested(Reason.QUESTION, question, call_id)
            case "question", _:
                return session_events.InputRequested(Reason.QUESTION, "", call_id)
        return build_permission_request(tool, arguments)

    def build_request(self, call: session_events.Call) -> Request:
        """Return the request for `call`. Raise ValueError if its plan or question is incomplete."""
        kind = self.interactive.get(call.tool)
        if kind == "question":
            questions = parse_questions(call.arguments)
            if not questions or not all(
                question.text and question.options for question in questions
            ):
                raise ValueError("a question has no text or no options")
            return Request(kind, call.tool, questions=questions)
        subject, extra_arguments = self.parse_subject(*call) or ("", call.arguments)
        return Request(kind or "permission", call.tool, subject, extra_arguments)

    def parse_subject(self, tool: str, arguments: Mapping[str, object]) -> CallSubject | None:
        """Return the call's subject for approval, or None to display `arguments` unchanged.

        An override raises ValueError for a call that cannot be displayed.
        """
        normalized = {_ARGUMENT_ALIASES.get(name, name): value for name, value in arguments.items()}
        if len(normalized) < len(arguments):
            return None  # two aliases of one argument, and it is unknown which the agent uses
        for name in _DESCRIPTIVE_ARGUMENTS:
            normalized.pop(name, None)
        match self.kinds.get(tool), normalized:
            case "shell", {"command": str(command), **rest}:
                return command, rest
            case "write", {"path": str(path), "content": str(new), **rest}:
                return FileChange(path, None, new), rest
            case "edit", {"path": str(path), "old": str(old), "new": str(new), **rest}:
                return FileChange(path, old, new), rest
        return None


def is_summary_of_subject(summary: str, subject: str) -> bool:
    """Return whether the `summary` of a tool call displays exactly `subject`."""
    return session_events.ToolSignature.parse_summary(summary).subject == subject


def get_tool_signature(name: str, arguments: object) -> session_events.ToolSignature:
    """Return the signature of a call to the tool `name`, not yet redacted."""
    return session_events.ToolSignature(name, find_subject(arguments))


def redact_signature(signature: session_events.ToolSignature) -> session_events.ToolSignature:
    """Return `signature` with only the redacted start of its subject.

    The result is equal for all sources, although a hook truncates long arguments, and redacts
    those that it spools.
    """
    return session_events.ToolSignature(
        truncate_text(signature.tool), truncate_text(make_redacted_excerpt(signature.subject))
    )


def build_permission_request(
    tool: str, arguments: object, call_id: str | None = None
) -> session_events.InputRequested:
    """Return the event for a request to call `tool` with `arguments`."""
    signature = get_tool_signature(tool, arguments)
    return session_events.InputRequested(Reason.PERMISSION, signature.summary, call_id, signature)


def find_subject(arguments: object) -> str:
    """Return the command, path or other argument that a call acts on, or an empty string."""
    if not isinstance(arguments, dict):
        return ""
    for subject in map(arguments.get, _SUBJECT_KEYS):
        if isinstance(subject, list):
            subject = ARGUMENT_SEPARATOR.join(map(str, subject))
        if isinstance(subject, str) and subject:
            return subject
    return ""
