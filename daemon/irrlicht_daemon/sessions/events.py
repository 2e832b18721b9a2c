"""The bus events that the session tracker publishes."""

from dataclasses import dataclass

from irrlicht_daemon.agents.base import Transcript
from irrlicht_ipc.models.sessions import Session
from irrlicht_ipc.models.usage import Quota


@dataclass(frozen=True)
class SessionChanged:
    """The base class of the changes to a local session."""

    session: Session


@dataclass(frozen=True)
class SessionCreated(SessionChanged):
    pass


@dataclass(frozen=True)
class SessionUpdated(SessionChanged):
    pass


@dataclass(frozen=True)
class SessionDeleted(SessionChanged):
    pass


@dataclass(frozen=True)
class RemoteSessionChanged:
    """A change to a linked host's session.

    It is not a `SessionChanged`, whose subscribers read this machine's files and processes.
    """

    session: Session
    is_gone: bool = False


@dataclass(frozen=True)
class TranscriptAppended:
    transcript: Transcript


@dataclass(frozen=True)
class QuotasReported:
    quotas: list[Quota]
