"""The chat. The conversation is stored in the daemon, so every client sees the same one."""

from typing import Literal

from pydantic import Field

from irrlicht_ipc.models.base import Model, Params


class ChatMessage(Model):
    message_id: int
    role: Literal["user", "assistant"]
    text: str
    """The complete text so far, not a delta. Markdown if an AI wrote it, else plain text."""
    done: bool
    answered_by: str | None = None
    """A provider, or `measurements` for a built-in answer, which involves no AI."""
    activity: str | None = None
    """While it is not done: the tool in use."""
    problem: str | None = None
    """Why a provider did not answer, or did not finish, and what to do about it."""
    at: float


class ChatParams(Params):
    text: str = Field(min_length=1, max_length=8000)
    session_id: str | None = None
    """Ask about this session. Only then is any text from its transcript sent."""
    alert_id: str | None = None


class ChatStarted(Model):
    message_id: int
    """The id of the answer, which arrives in `chat_updated` notifications."""


class ChatHistory(Model):
    messages: list[ChatMessage]


class ChatEvent(Model):
    message: ChatMessage
