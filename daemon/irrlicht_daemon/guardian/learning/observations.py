"""The stored observations, from which baselines, preferences and patterns are recomputed."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self

from irrlicht_daemon.core.stored_model import FrozenStoredModel
from irrlicht_daemon.guardian.rules.alerts import Finding
from irrlicht_daemon.guardian.rules.consumers import MemoryTotals
from irrlicht_daemon.guardian.rules.growth_series import MB
from irrlicht_daemon.guardian.rules.health_levels import is_under_pressure
from irrlicht_ipc.models.learning import ForgetParams
from irrlicht_ipc.models.machine import Health

HOUR_S = 3600
DAY_S = 24 * HOUR_S
RETENTION_S = 30 * DAY_S

DismissalType = Literal["accepted", "snoozed", "refused"]


class Hour(NamedTuple):
    """The peak values of one hour in which the machine was awake."""

    at: int
    machine: dict[str, float]
    """`memory` in percent, and `load`."""
    applications: dict[str, float]
    """Megabytes by application."""
    projects: dict[str, float]
    """Megabytes by project, summed over its sessions."""
    under_pressure: bool = False
    """There was memory pressure, or memory was critical."""
    had_incident: bool = False
    """If set, the hour is excluded from the baselines."""
    anomalous_applications: tuple[str, ...] = ()
    """The applications that were far above their baseline."""

    @property
    def day(self) -> int:
        return self.at // DAY_S


class Dismissal(NamedTuple):
    at: float
    gesture: DismissalType
    alert_id: str
    kind: str
    subject: str | None
    amount: float


class Observations(FrozenStoredModel):
    """The content of `learning.json`."""

    hours: list[Hour] = []
    dismissals: list[Dismissal] = []
    application_anchors: dict[str, float] = {}
    """The first learned baseline, or a higher value that the user has accepted."""
    machine_anchors: dict[str, float] = {}

    def merge(self, newer: Observations) -> Observations:
        """Return the union with `newer`. An entry that is in both counts once."""
        return Observations(
            hours=[*self.hours, *(hour for hour in newer.hours if hour not in self.hours)],
            dismissals=list(dict.fromkeys([*self.dismissals, *newer.dismissals])),
            application_anchors=self.application_anchors | newer.application_anchors,
            machine_anchors=self.machine_anchors | newer.machine_anchors,
        )

    def exclude(self, params: ForgetParams) -> Self:
        """Return a copy without the observations that `params` selects."""

        def is_retained(name: str) -> bool:
            return params.name is not None and name.casefold() != params.name.casefold()

        def filter_amounts(amounts: dict[str, float]) -> dict[str, float]:
            return {name: amount for name, amount in amounts.items() if is_retained(name)}

        changes: dict[str, object] = {}
        if params.what != "baselines":
            changes["dismissals"] = [
                dismissal
                for dismissal in self.dismissals
                if is_retained(dismissal.subject or dismissal.kind)
            ]
        if params.what != "preferences":
            changes["application_anchors"] = filter_amounts(self.application_anchors)
            changes["machine_anchors"] = filter_amounts(self.machine_anchors)
            changes["hours"] = [
                hour._replace(
                    machine=filter_amounts(hour.machine),
                    applications=filter_amounts(hour.applications),
                )
                for hour in self.hours
                if params.name is not None
            ]
        return self.model_copy(update=changes)


MIN_OBSERVED_S = 600
MIN_RUNTIME_S = 300
MIN_BYTES = 50 * MB
MAX_NAMES = 20


class _Peaks:
    """Accumulates the peak megabytes of each name."""

    def __init__(self) -> None:
        self._peaks: dict[str, float] = {}
        self._runtime_s = defaultdict[str, float](float)

    def add(self, bytes_by_name: Mapping[str, int], span_s: float) -> None:
        for name, used_bytes in bytes_by_name.items():
            if used_bytes >= MIN_BYTES:
                self._peaks[name] = max(used_bytes // MB, self._peaks.get(name, 0))
                self._runtime_s[name] += span_s

    def select_largest(self) -> dict[str, float]:
        long_running = (
            name for name, runtime_s in self._runtime_s.items() if runtime_s >= MIN_RUNTIME_S
        )
        names = heapq.nlargest(MAX_NAMES, long_running, key=self._peaks.__getitem__)
        return {name: self._peaks[name] for name in names}


class HourAccumulator:
    """Accumulates the checks of the current hour."""

    def __init__(self, now: float) -> None:
        self._hour = Hour(int(now // HOUR_S * HOUR_S), {"memory": 0, "load": 0}, {}, {})
        self._applications, self._projects = _Peaks(), _Peaks()
        self._observed_s = 0.0

    def contains(self, now: float) -> bool:
        return 0 <= now - self._hour.at < HOUR_S

    def add(
        self,
        health: Health,
        totals: MemoryTotals,
        active_findings: Sequence[Finding],
        span_s: float,
    ) -> None:
        """Record a check that covers `span_s`.

        A warning at a fixed threshold is not an incident, since it may be normal for this machine.
        """
        self._observed_s += span_s
        self._applications.add(totals.applications, span_s)
        self._projects.add(totals.projects, span_s)
        hour = self._hour
        metrics = {"memory": health.memory.used_pct, "load": health.load.avg_1m}
        is_memory_low = is_under_pressure(health) or health.memory.level == "critical"
        is_severe = any(
            finding.level == "critical" or finding.kind in ("runaway", "growth")
            for finding in active_findings
        )
        anomalous = {
            finding.subject
            for finding in active_findings
            if finding.kind == "unusual" and finding.subject
        }
        self._hour = hour._replace(
            machine={kind: max(peak, metrics[kind] or 0) for kind, peak in hour.machine.items()},
            under_pressure=hour.under_pressure or is_memory_low,
            had_incident=hour.had_incident or is_memory_low or is_severe,
            anomalous_applications=tuple(anomalous.union(hour.anomalous_applications)),
        )

    def close(self) -> Hour | None:
        """Return the completed hour, or None if less than `MIN_OBSERVED_S` of it was observed."""
        if self._observed_s < MIN_OBSERVED_S:
            return None
        applications, projects = (
            self._applications.select_largest(),
            self._projects.select_largest(),
        )
        return self._hour._replace(applications=applications, projects=projects)
