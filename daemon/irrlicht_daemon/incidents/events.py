"""The events that the incidents feature publishes on the bus."""

from dataclasses import dataclass

from irrlicht_ipc.models.incidents import IncidentSummary


@dataclass(frozen=True)
class IncidentUpdated:
    incident: IncidentSummary
