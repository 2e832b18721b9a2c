"""The read-only interface of the guardian for other features."""

from collections.abc import Sequence

from irrlicht_daemon.guardian.rules.alerts import Finding
from irrlicht_daemon.guardian.rules.process_tree import ProcessTree
from irrlicht_daemon.guardian.rules.reducer import GuardianReducer, HistoryEntry
from irrlicht_ipc.models.alerts import AlertList
from irrlicht_ipc.models.learning import Pattern
from irrlicht_ipc.models.machine import Health


class Guardian:
    """A read-only view of the `GuardianReducer`."""

    def __init__(self, reducer: GuardianReducer) -> None:
        self._reducer = reducer

    @property
    def health(self) -> Health:
        return self._reducer.health

    @property
    def process_tree(self) -> ProcessTree:
        return self._reducer.process_tree

    @property
    def history(self) -> Sequence[HistoryEntry]:
        return self._reducer.history

    @property
    def patterns(self) -> Sequence[Pattern]:
        return self._reducer.learner.patterns

    def list_alerts(self) -> AlertList:
        return self._reducer.alerts.list_alerts()

    def get_findings(self) -> dict[str, Finding]:
        """Return the finding of each open alert, by alert id."""
        return self._reducer.alerts.get_findings()

    def is_fast_sampling(self, now: float) -> bool:
        """Return whether the shortest sampling interval is in effect at `now`."""
        return self._reducer.sampling.is_fast_sampling(now)
