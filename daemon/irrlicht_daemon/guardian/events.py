"""The events that the guardian publishes on the bus."""

from dataclasses import dataclass

from irrlicht_daemon.guardian.rules.process_tree import Process
from irrlicht_ipc.models.alerts import Alert, LeftoverList
from irrlicht_ipc.models.learning import Learned
from irrlicht_ipc.models.machine import Health


@dataclass(frozen=True)
class HealthUpdated:
    health: Health


@dataclass(frozen=True)
class ProcessesEnded:
    processes: set[Process]


@dataclass(frozen=True)
class AlertChanged:
    """Base class of the alert events."""

    alert: Alert


@dataclass(frozen=True)
class AlertRaised(AlertChanged):
    """An alert was opened, or its level increased."""


@dataclass(frozen=True)
class AlertUpdated(AlertChanged):
    pass


@dataclass(frozen=True)
class AlertResolved(AlertChanged):
    pass


@dataclass(frozen=True)
class LearningUpdated:
    learned: Learned


@dataclass(frozen=True)
class LeftoversUpdated:
    leftovers: LeftoverList
