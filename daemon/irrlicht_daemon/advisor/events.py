"""The events that the advisor publishes on the bus."""

from dataclasses import dataclass

from irrlicht_ipc.models.advisor import AdvisorStatus
from irrlicht_ipc.models.chat import ChatMessage


@dataclass(frozen=True)
class AdvisorUpdated:
    status: AdvisorStatus


@dataclass(frozen=True)
class ChatUpdated:
    message: ChatMessage


@dataclass(frozen=True)
class ChatCleared:
    pass
