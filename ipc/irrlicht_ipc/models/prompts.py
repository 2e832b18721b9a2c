"""Agents' permission prompts and multiple-choice questions, answered from outside."""

from typing import Any, Literal

from pydantic import Field, FiniteFloat

from irrlicht_ipc.models.base import Model, Params

MAX_DENIAL_CHARS = 4000


class Option(Model):
    label: str
    description: str = ""


class Question(Model):
    question: str
    options: list[Option]
    multiple: bool = False


class Prompt(Model):
    prompt_id: str
    """Identifies one request and its content."""
    digest: str = ""
    """A hash of all that is displayed. Empty from a host that runs release 0.2."""
    session_id: str
    """The session whose terminal shows it."""
    subagent_id: str | None = None
    kind: Literal["permission", "plan", "question"]
    tool: str
    body: str
    """The whole command, edit or plan."""
    is_diff: bool = False
    """`body` is a unified diff."""
    questions: list[Question] = []
    asked_at: float


class PromptList(Model):
    prompts: list[Prompt]
    """The oldest first."""


class PromptAnswer(Params):
    prompt_id: str
    digest: str | None = Field(default=None, exclude_if=lambda digest: not digest)
    """The `digest` of the prompt that was displayed. A mismatch is refused."""
    allow: bool = True
    answers: dict[str, list[str]] = {}
    """For a question: the chosen labels, by each question's text."""
    message: str | None = Field(default=None, max_length=MAX_DENIAL_CHARS)
    """With a denial: what to tell the agent. Not every agent supports it."""


class PromptRequest(Params):
    """A prompt from a waiting hook. No field is truncated."""

    session_id: str
    agent_id: str | None = None
    tool_name: str
    tool_input: dict[str, Any]
    at: FiniteFloat


class PromptOutcome(Model):
    decision: dict[str, Any] | None
    """In Claude Code's own terms. Null leaves the prompt to the terminal."""
