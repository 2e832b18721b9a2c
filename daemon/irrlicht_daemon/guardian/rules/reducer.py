"""The guardian's reducer, which turns samples into health, alerts and leftovers."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple, assert_never

from irrlicht_daemon.config import Config
from irrlicht_daemon.core.samples import MachineSampled, ProcessesChanged, ProcessesSampled
from irrlicht_daemon.guardian.events import (
    HealthUpdated,
    LearningUpdated,
    LeftoversUpdated,
    ProcessesEnded,
)
from irrlicht_daemon.guardian.learning.learner import Learner
from irrlicht_daemon.guardian.learning.observations import Dismissal, Observations
from irrlicht_daemon.guardian.rules import (
    allocations,
    duplicate_processes,
    forecast,
    inputs,
    leftovers,
    thresholds,
)
from irrlicht_daemon.guardian.rules.alert_notifications import AlertNotifier
from irrlicht_daemon.guardian.rules.alerts import FORECAST_PREFIX, AlertStore, Finding
from irrlicht_daemon.guardian.rules.consumers import (
    MemoryShare,
    list_largest_owners,
    measure_sessions,
    sum_memory,
)
from irrlicht_daemon.guardian.rules.disk_forecast import forecast_disks
from irrlicht_daemon.guardian.rules.growth_series import Series
from irrlicht_daemon.guardian.rules.health_levels import compute_health, is_under_pressure
from irrlicht_daemon.guardian.rules.process_tree import Origin, Process, ProcessTree
from irrlicht_daemon.guardian.rules.resource_usage import ResourceUsage
from irrlicht_daemon.guardian.rules.sampling_interval import FAST_INTERVAL_S, SamplingPolicy
from irrlicht_daemon.guardian.rules.task_forecast import TaskForecaster
from irrlicht_daemon.guardian.rules.writers import WriteTracker
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.sessions.rules.inputs import TreesMeasured
from irrlicht_ipc.models.alerts import LeftoverList
from irrlicht_ipc.models.learning import ForgetParams
from irrlicht_ipc.models.machine import HistoryPoint, Share

MAX_SAMPLE_GAP_S = 30
"""A longer gap between samples is a suspend or a clock change, and resets all series."""
RESOLVE_DELAY_S = 10
GROWTH_WINDOW_S = 900
MIN_GROWTH_SPAN_S = 300
HISTORY_INTERVAL_S = 10
HISTORY_POINTS = 720


class HistoryEntry(NamedTuple):
    """One point of the machine's history. The field names match `HistoryPoint`."""

    at: float
    memory_pct: float
    swap_pct: float | None
    load: float
    largest: tuple[MemoryShare, ...]

    def to_point(self) -> HistoryPoint:
        shares = [Share(**share._asdict()) for share in self.largest]
        return HistoryPoint.model_validate(self._asdict() | {"largest": shares})


class GuardianReducer:
    """Holds the guardian's state. It does no I/O and reads no clock."""

    def __init__(self, sessions: Sessions, config: Config, sample: MachineSampled) -> None:
        self.config = config
        self.learner = Learner(config)
        self.health = compute_health(sample, config)
        self.process_tree = ProcessTree()
        self.alerts = AlertStore()
        self.leftovers = LeftoverList()
        self.history: deque[HistoryEntry] = deque(maxlen=HISTORY_POINTS)
        self.sampling = SamplingPolicy()
        self._sessions = sessions
        self._debouncer = thresholds.Debouncer()
        self.notifier = AlertNotifier()
        self._resources = ResourceUsage(sample)
        self._writers = WriteTracker()
        self._task_forecaster = TaskForecaster()
        self._allocations = allocations.AllocationDetector()
        self._used_bytes = Series(retention_s=2 * GROWTH_WINDOW_S)
        self._awake_since = self._checked_at = sample.at

    def configure(self, config: Config) -> None:
        self.config = config
        self.learner.configure(config)

    def is_full_scan_due(self, now: float) -> bool:
        return self.sampling.is_full_scan_due(now, self.process_tree.sampled_at, self.health)

    def fold(self, event: inputs.Input, now: float) -> Iterator[object]:
        """Apply `event` at time `now`, and yield the events to publish."""
        yield from self._dispatch(event, now)
        notifiable = self.alerts.get_notifiable()
        new_topics = self.alerts.drain_new_topics()
        yield from self.notifier.update(notifiable, new_topics, now, self._cooldown_s)

    @property
    def _cooldown_s(self) -> float:
        return self.config.detection.notification_cooldown_minutes * 60

    def _dispatch(self, event: inputs.Input, now: float) -> Iterator[object]:
        match event:
            case MachineSampled():
                yield from self._on_machine_sampled(event)
            case ProcessesChanged():
                self._sync_origins(now)
                ended = self.process_tree.apply_changes(event, self.config)
                if ended:
                    yield ProcessesEnded(ended)
            case ProcessesSampled():
                yield from self._on_processes_sampled(event)
            case inputs.Snoozed(alert_id, until):
                finding = self.alerts.get_findings().get(alert_id)
                if finding:
                    yield from self.notifier.snooze(finding, self.alerts.get_notifiable(), until)
                yield from self.alerts.snooze(alert_id, until, now)
            case inputs.Dismissed():
                yield from self._on_dismissed(event, now)
            case ForgetParams():
                self.learner.forget(event)
                yield self._build_learning_event()
            case Observations():
                self.learner.load(event)
            case inputs.Kept(key, keep):
                process = self.process_tree.get(key)
                if process:
                    process.kept = keep
                yield from self._update_leftovers(now)
            case inputs.Stopping(keys):
                for process in filter(None, map(self.process_tree.get, keys)):
                    process.stopping = True
                self.sampling.enable_fast_sampling(now)
            case inputs.Paused(keys):
                for process in self.process_tree.processes.values():
                    process.paused = process.key in keys
            case LeftoverList():
                leftovers.restore_leftovers(self.process_tree, event)
            case _:
                assert_never(event)

    def _on_machine_sampled(self, sample: MachineSampled) -> Iterator[object]:
        now = sample.at
        if not 0 <= now - self._resources.sample.at < MAX_SAMPLE_GAP_S:
            self._reset_series(now)
        self._resources.apply_sample(sample)
        self._used_bytes.add(now, sample.memory.used + sample.swap_used_bytes)
        self.sampling.observe_resources(self._resources, self.config)

        bytes_per_hour = round(self._used_bytes.get_rate(now, GROWTH_WINDOW_S) * 3600)
        awake_s = now - self._awake_since
        is_rate_known = awake_s >= MIN_GROWTH_SPAN_S
        # Learned thresholds do not apply under memory pressure.
        config = self.config if is_under_pressure(sample) else self.learner.tuned_config
        self.health = compute_health(sample, config, bytes_per_hour if is_rate_known else None)
        yield HealthUpdated(self.health)
        self._sync_origins(now)
        self._append_history(now)
        if now - self._checked_at >= config.general.check_interval_seconds:
            self._checked_at = now
            yield from self._check_thresholds(config, awake_s, now)

    def _check_thresholds(self, config: Config, awake_s: float, now: float) -> Iterator[object]:
        health = self.health
        process_tree = self.process_tree
        learner = self.learner
        growth = self._used_bytes.detect_growth(now, [GROWTH_WINDOW_S])
        totals = sum_memory(process_tree)
        is_elastic = self._resources.sample.memory_is_elastic
        machine_readings = thresholds.iter_machine_readings(
            health, growth, process_tree, config, awake_s, is_elastic=is_elastic
        )
        is_explained = allocations.TOPIC in self.alerts.get_notifiable()
        readings = (
            *(
                reading
                for reading in machine_readings
                if not (is_explained and reading.finding.kind == "memory")
            ),
            *thresholds.iter_program_readings(process_tree, totals, learner.applications, config),
        )
        relaxed = (learner.adjust_reading(reading, health) for reading in readings)
        findings = self._debouncer.check(relaxed, config.detection.consecutive_breaches)
        yield from self._resolve_finished(now)
        yield from self._update_alerts(findings, thresholds.TOPIC_PREFIX, now, resolve_delay_s=0)
        active_findings = [
            finding
            for finding in self.alerts.get_findings().values()
            if finding.level != "watching"
        ]
        if learner.observe(health, totals, active_findings):
            yield self._build_learning_event()

    def _on_dismissed(self, event: inputs.Dismissed, now: float) -> Iterator[object]:
        finding = self.alerts.get_findings().get(event.alert_id)
        if not finding or finding.amount is None or finding.level == "critical":
            return
        self.learner.dismiss(
            Dismissal(
                now, event.gesture, event.alert_id, finding.kind, finding.subject, finding.amount
            )
        )
        if event.gesture == "accepted":
            self._debouncer.reset_topic(finding.topic)
            yield from self.alerts.resolve_topic(finding.topic, "called normal", now)
        yield self._build_learning_event()

    def _build_learning_event(self) -> LearningUpdated:
        return LearningUpdated(self.learner.summarize())

    def _on_processes_sampled(self, event: ProcessesSampled) -> Iterator[object]:
        process_tree = self.process_tree
        now = event.at
        since_scan_s = now - process_tree.sampled_at
        process_tree.apply_samples(event)
        self._sync_origins(now)
        yield from self._resolve_finished(now)
        self._resources.update_unowned(process_tree)
        self._writers.apply_samples(event)
        findings = self._run_forecasts()
        memory = self._resources.sample.memory
        self.sampling.observe_processes(process_tree, since_scan_s, findings, memory, self.config)
        findings = [self.learner.adjust_finding(finding, self.health) for finding in findings]
        yield from self._update_alerts(findings, FORECAST_PREFIX, now, RESOLVE_DELAY_S)
        yield TreesMeasured(measure_sessions(process_tree, now))
        yield from self._update_leftovers(now)

    def _run_forecasts(self) -> list[Finding]:
        context = forecast.ForecastContext(
            self.process_tree, self._resources, self._writers, self.health, self.config
        )
        runaways = {finding.topic: finding for finding in forecast.forecast_memory(context)}
        if is_under_pressure(self.health) and not self._resources.sample.memory_is_elastic:
            for topic, finding in self.alerts.get_notifiable().items():
                if finding.kind == "runaway" and finding.offender and topic not in runaways:
                    runaways[topic] = forecast.mark_stalled(finding)
        findings = (
            *runaways.values(),
            *self._allocations.detect(context, list(runaways.values())),
            *self._task_forecaster.forecast(context),
            *forecast_disks(context),
        )
        return [finding for finding in findings if not self._get_resolution(finding)]

    def _resolve_finished(self, now: float) -> Iterator[object]:
        """Resolve the alerts whose offender has exited or is paused."""
        for finding in self.alerts.get_findings().values():
            resolution = self._get_resolution(finding)
            if resolution:
                process_name, outcome = resolution
                yield from self.alerts.resolve_topic(finding.topic, outcome, now, process_name)
                if finding.is_growing:  # Do not attribute its gain to the remaining processes.
                    self._resources.clear_series()

    def _get_resolution(self, finding: Finding) -> tuple[str, str] | None:
        """Return `(process_name, outcome)` if the offender has exited or is paused, else None."""
        offender = finding.offender
        if not offender:
            return None
        if self.process_tree.get(offender.key) is not offender:
            return offender.name, "was stopped" if offender.stopping else "ended"
        targets: list[Process] = [offender]
        name = finding.suggestion.name if finding.suggestion else None
        if name:
            processes = self.process_tree.processes.values()
            targets = [
                process
                for process in processes
                if process.parent is offender and process.name == name
            ]
        is_paused = 2 * sum(process.paused for process in targets) > len(targets)
        return (targets[0].name, "was paused") if finding.is_growing and is_paused else None

    def _update_alerts(
        self, findings: list[Finding], topic_prefix: str, now: float, resolve_delay_s: float
    ) -> Iterator[object]:
        yield from self.alerts.update(findings, now, self._cooldown_s)
        yield from self.alerts.resolve_stale(topic_prefix, now - resolve_delay_s, now)

    def _update_leftovers(self, now: float) -> Iterator[object]:
        leftover_list = leftovers.build_leftover_list(
            self.process_tree, self._sessions.list_sessions(), self.config, now
        )
        if leftover_list != self.leftovers:
            self.leftovers = leftover_list
            yield LeftoversUpdated(leftover_list)
        open_alerts = self.alerts.get_findings().values()
        duplicates = duplicate_processes.detect_duplicates(
            self.process_tree, open_alerts, self.config, now
        )
        findings = [self.learner.adjust_finding(finding, self.health) for finding in duplicates]
        yield from self._update_alerts(
            findings, duplicate_processes.TOPIC_PREFIX, now, RESOLVE_DELAY_S
        )

    def _sync_origins(self, now: float) -> None:
        origins = self.process_tree.origins
        for key in origins.keys() - self._sessions.agent_processes.keys():
            origins.pop(key).ended_at = now
            self.sampling.enable_fast_sampling(now, leftovers.GRACE_S + 2 * FAST_INTERVAL_S)
        origins_by_name = defaultdict[str, list[Origin]](list)
        for key, session_id, session_name in self._sessions.iter_running_agents():
            if key not in origins:
                self.process_tree.add_agent(Origin(key, session_id, session_id[:13]), key)
            origins[key].session_id = session_id
            origins[key].session_name = session_name or origins[key].session_name
            origins_by_name[origins[key].session_name].append(origins[key])
        for group in origins_by_name.values():
            disambiguators = (
                self._sessions.build_distinguishing_labels([origin.session_id for origin in group])
                if len(group) > 1
                else {}
            )
            for origin in group:
                origin.disambiguator = disambiguators.get(origin.session_id)

    def _append_history(self, now: float) -> None:
        if not self.history or not 0 <= now - self.history[-1].at < HISTORY_INTERVAL_S:
            shares = tuple(list_largest_owners(self.process_tree, 3))
            memory, swap, load = self.health.memory, self.health.swap, self.health.load
            self.history.append(
                HistoryEntry(now, memory.used_pct or 0, swap.used_pct, load.avg_1m, shares)
            )

    def _reset_series(self, now: float) -> None:
        self._awake_since = self._checked_at = now
        self.sampling.reset()
        self._debouncer.reset_counts()
        self._used_bytes.clear()
        self._resources.clear_series()
        self.process_tree.clear_series()
