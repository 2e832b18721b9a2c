"""The events with which a feature posts or withdraws a desktop notification."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from irrlicht_ipc.models.alerts import Notice

MEMORY_NOTIFICATION_KEY = "memory"
"""The key of the single notification that all memory exhaustion alerts share."""
BUTTON_ACTOR = "a notice's button"
"""The actor that the audit log records for a button press."""


@dataclass(frozen=True)
class Button:
    """An action button on a notification."""

    key: str
    """Identifies the effect, so that a press that races with an update cannot trigger another."""
    label: str
    press: Callable[[], Awaitable[object]]
    """An RpcError that it raises is shown to the user."""


@dataclass(frozen=True)
class NotificationPosted:
    notice: Notice
    buttons: tuple[Button, ...] = ()
    """They confirm what the text says, so they are omitted if the text is truncated."""


@dataclass(frozen=True)
class NotificationWithdrawn:
    key: str
    host: str | None = None
