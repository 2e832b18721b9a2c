"""Records observations, recomputes what is learned every hour, and applies it to the rules."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from irrlicht_daemon.config import Config
from irrlicht_daemon.core.text import format_size
from irrlicht_daemon.guardian.learning import baselines, patterns, preferences
from irrlicht_daemon.guardian.learning.baselines import UsageBaseline
from irrlicht_daemon.guardian.learning.observations import (
    RETENTION_S,
    Dismissal,
    HourAccumulator,
    Observations,
)
from irrlicht_daemon.guardian.rules.alerts import Finding
from irrlicht_daemon.guardian.rules.consumers import MemoryTotals
from irrlicht_daemon.guardian.rules.health_levels import is_under_pressure
from irrlicht_daemon.guardian.rules.thresholds import Reading
from irrlicht_ipc.models.learning import Baseline, ForgetParams, Learned, Pattern, Preference
from irrlicht_ipc.models.machine import Health

_UNITS: dict[Literal["memory", "load"], str] = {"memory": "%", "load": ""}


class Learner:
    def __init__(self, config: Config) -> None:
        self.observations = Observations()
        self.tuned_config = self._config = config
        """The config with its warning thresholds raised."""
        self.applications: dict[str, UsageBaseline] = {}
        self.patterns: list[Pattern] = []
        self._machine: dict[str, UsageBaseline] = {}
        self._preferences: dict[tuple[str, str | None], Preference] = {}
        self._current_hour: HourAccumulator | None = None

    def configure(self, config: Config) -> None:
        self._config = config
        self.load(self.observations)

    def load(self, observations: Observations) -> None:
        """Replace the observations, and recompute the baselines, preferences and patterns."""
        self.observations = observations
        config = self._config
        effective = observations if config.learning.enabled else Observations()
        applications = baselines.compute_application_baselines(effective.hours)
        machine = baselines.compute_machine_baselines(effective.hours)
        self.applications = baselines.clamp_to_anchors(
            applications, observations.application_anchors, "process"
        )
        self._machine = baselines.clamp_to_anchors(machine, observations.machine_anchors)
        self._preferences = {
            (preference.kind, preference.subject): preference
            for preference in preferences.compute_preferences(effective.dismissals)
        }
        self.patterns = list(patterns.find_patterns(effective.hours))
        self.tuned_config = baselines.tune_config(config, self._machine)

    def observe(
        self, health: Health, totals: MemoryTotals, active_findings: Sequence[Finding]
    ) -> bool:
        """Record one check. Return whether it completed an hour, which updates what is learned."""
        if not self._config.learning.enabled:
            return False
        now = health.sampled_at
        completed_hour = None
        if not self._current_hour or not self._current_hour.contains(now):
            if self._current_hour:
                completed_hour = self._current_hour.close()
            self._current_hour = HourAccumulator(now)
        self._current_hour.add(
            health, totals, active_findings, self._config.general.check_interval_seconds
        )
        if completed_hour:
            recent = [hour for hour in self.observations.hours if abs(now - hour.at) < RETENTION_S]
            dismissals = preferences.prune_dismissals(self.observations.dismissals, now)
            self._update_observations(hours=[*recent, completed_hour], dismissals=dismissals)
        return completed_hour is not None

    def dismiss(self, dismissal: Dismissal) -> None:
        """Record `dismissal`. An accepted value also raises the anchor of its baseline."""
        if not self._config.learning.enabled:
            return
        if dismissal.gesture == "accepted":
            observations = self.observations
            anchors = (
                observations.application_anchors
                if dismissal.subject
                else observations.machine_anchors
            )
            name = dismissal.subject or dismissal.kind
            if name in anchors:
                anchors[name] = max(anchors[name], dismissal.amount)
        dismissals = [*self.observations.dismissals, dismissal]
        self._update_observations(dismissals=preferences.prune_dismissals(dismissals, dismissal.at))

    def forget(self, params: ForgetParams) -> None:
        """Delete the observations that `params` selects."""
        self.load(self.observations.exclude(params))

    def adjust_reading(self, reading: Reading, health: Health) -> Reading:
        """Return `reading` with its warning threshold raised to the user's preference."""
        limit = self._get_accepted_limit(reading.finding, health)
        if limit is None or limit <= reading.warning:
            return reading
        margin = min(reading.margin, baselines.add_headroom(reading.finding.kind, limit) - limit)
        return replace(reading, warning=min(limit, reading.critical), margin=margin)

    def adjust_finding(self, finding: Finding, health: Health) -> Finding:
        """Lower a warning to "watching" if its amount is within the user's preference.

        The alert stays listed. This applies to the rules that are not debounced.
        """
        limit = self._get_accepted_limit(finding, health)
        is_accepted = limit is not None and finding.amount is not None and finding.amount < limit
        is_muted = is_accepted and finding.level == "warning"
        return replace(finding, level="watching") if is_muted else finding

    def summarize(self) -> Learned:
        """Return the socket model of everything that is learned."""
        learned_baselines = list(self._describe_baselines())
        note = None
        if not self._config.learning.enabled:
            note = "Learning is off. To turn it on: irrlicht config set learning.enabled true"
        elif not learned_baselines:
            requirement = f"{baselines.MIN_HOURS} calm hours on {baselines.MIN_DAYS} days"
            note = f"Too little data for baselines or patterns: a normal takes {requirement}."
        return Learned(
            hours=len(self.observations.hours),
            note=note,
            baselines=learned_baselines,
            preferences=list(self._preferences.values()),
            patterns=self.patterns,
        )

    def _update_observations(self, **changes: Any) -> None:
        self.load(self.observations.model_copy(update=changes))

    def _get_accepted_limit(self, finding: Finding, health: Health) -> float | None:
        """Return the amount up to which `finding` is muted, or None, as under memory pressure."""
        preference = self._preferences.get((finding.kind, finding.subject))
        return preference.quiet_up_to if preference and not is_under_pressure(health) else None

    def _describe_baselines(self) -> Iterator[Baseline]:
        for kind, unit in _UNITS.items():
            baseline = self._machine.get(kind)
            if baseline:
                configured = getattr(self._config.thresholds, f"{kind}_warning")
                warns_at = getattr(self.tuned_config.thresholds, f"{kind}_warning")
                change_text = f" instead of {configured:g}{unit}" if warns_at != configured else ""
                yield Baseline(
                    kind=kind,
                    application=None,
                    normal=round(baseline.p90, 1),
                    warns_at=warns_at,
                    hours=baseline.hours,
                    description=f"{kind.capitalize()} is normally up to {baseline.p90:.1f}{unit};"
                    f" it warns at {warns_at:g}{unit}{change_text}.",
                )
        for name, baseline in sorted(self.applications.items(), key=lambda item: -item[1].p90):
            yield Baseline(
                kind="application",
                application=name,
                normal=round(baseline.p90),
                warns_at=round(baseline.anomaly_threshold_bytes),
                hours=baseline.hours,
                description=f"{name} normally holds up to {format_size(baseline.p90)};"
                f" it warns at {format_size(baseline.anomaly_threshold_bytes)}.",
            )
