"""The inputs of the guardian's reducer, other than the samples."""

from dataclasses import dataclass

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.samples import (
    MachineSampled,
    ProcessesChanged,
    ProcessesSampled,
)
from irrlicht_daemon.guardian.learning.observations import DismissalType, Observations
from irrlicht_ipc.models.alerts import LeftoverList
from irrlicht_ipc.models.learning import ForgetParams


@dataclass(frozen=True)
class Snoozed:
    alert_id: str
    until: float


@dataclass(frozen=True)
class Dismissed:
    """The user has dismissed an alert."""

    alert_id: str
    gesture: DismissalType


@dataclass(frozen=True)
class Kept:
    """The user has marked or unmarked a leftover as one to keep."""

    key: ProcessKey
    keep: bool


@dataclass(frozen=True)
class Stopping:
    """The processes `keys` are about to be stopped, so their exit is expected."""

    keys: list[ProcessKey]


@dataclass(frozen=True)
class Paused:
    """`keys` is the complete set of processes that Irrlicht has paused."""

    keys: frozenset[ProcessKey]


Input = (
    MachineSampled
    | ProcessesChanged
    | ProcessesSampled
    | Snoozed
    | Dismissed
    | ForgetParams
    | Kept
    | Stopping
    | Paused
    | LeftoverList
    | Observations
)
"""`LeftoverList` and `Observations` carry the state that the previous daemon stored."""
