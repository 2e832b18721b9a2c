"""Raises an offender's OOM score so that the kernel kills it first, and restores it afterwards.

The assigned scores are unusual values that no other program uses. A child inherits its parent's
score, so it is recognized even if its parent was never observed.
"""

from collections.abc import Callable, Mapping
from typing import Annotated

from irrlicht_daemon.actions.boot_file import BootFile, BootScopedModel
from irrlicht_daemon.actions.containment_rules import is_near_exhaustion, list_offender_processes
from irrlicht_daemon.actions.limits import LimitManager, LimitsUpdated
from irrlicht_daemon.app import App
from irrlicht_daemon.config.live import SettingsUpdated
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.samples import ProcessesChanged
from irrlicht_daemon.core.stored_model import stored_as
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.core.text import format_count
from irrlicht_daemon.guardian.events import AlertChanged
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.guardian.rules.growth_attribution import format_process_label
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree
from irrlicht_daemon.system.controls import containment

OFFENDER_SCORE = 997
CHILD_SCORE_OFFSET = 497
"""In thousandths of a scope's cap. The agent uses under half, so any child is killed before it."""
MAX_ROUNDS = 5


class _StoredScores(BootScopedModel):
    default_original_scores: Annotated[dict[int, int], stored_as("usual")] = {}
    """Maps each assigned score to the score that is restored by default."""
    original_score_overrides: Annotated[
        tuple[tuple[ProcessKey, int], ...], stored_as("unusual")
    ] = ()
    """The processes whose original score differs from that default."""
    earliest_birth: Annotated[int | None, stored_as("first_birth")] = None
    """The start time of the oldest process that was assigned a score."""


class ScoreTable:
    """Assigns OOM scores, and stores the original ones in `oom_scores.json`."""

    def __init__(
        self,
        app: App,
        process_tree: ProcessTree,
        boot_id: str | None,
        on_loaded: Callable[[], None],
    ) -> None:
        self._on_loaded = on_loaded
        self._process_tree = process_tree
        self._file = BootFile(app, app.paths.state / "oom_scores.json", _StoredScores, boot_id)
        self._default_original_scores: dict[int, int] = {}
        self._original_score_overrides: dict[ProcessKey, int] = {}
        self._earliest_birth: int | None = None
        self._current_scores: dict[ProcessKey, int | None] = {}
        self._file.load(self._merge_stored)

    def _merge_stored(self, stored: _StoredScores) -> None:
        self._default_original_scores = (
            stored.default_original_scores | self._default_original_scores
        )
        self._original_score_overrides = (
            dict(stored.original_score_overrides) | self._original_score_overrides
        )
        births = (stored.earliest_birth, self._earliest_birth)
        self._earliest_birth = min((birth for birth in births if birth is not None), default=None)
        self._on_loaded()

    @property
    def has_changes(self) -> bool:
        return self._earliest_birth is not None

    def apply(self, target_scores: Mapping[ProcessKey, int]) -> int:
        """Set `target_scores`, and restore all other processes. Return the number of changes."""
        earliest_birth = self._earliest_birth
        scores = {}
        for process in self._process_tree.processes.values():
            key = process.key
            if key in target_scores or (
                earliest_birth is not None and key.start_time >= earliest_birth
            ):
                scores[key] = (
                    self._current_scores[key]
                    if key in self._current_scores
                    else containment.get_oom_score(key)
                )
        self._current_scores = scores
        changes = {}
        for key, score in self._current_scores.items():
            if score is None:
                continue
            original = (
                self._original_score_overrides.get(key, self._default_original_scores[score])
                if score in self._default_original_scores
                else score
            )
            target = max(original, target_scores.get(key, original))
            if target == score:
                continue
            changes[key] = target
            if target != original:
                self._record_original(key, original, target)
        self._original_score_overrides = {
            key: original
            for key, original in self._original_score_overrides.items()
            if key in self._current_scores
        }
        self._save()  # Save first, so that a crash leaves no score raised permanently.
        for key, target in changes.items():
            # Skip a process that has changed its own score since.
            if containment.get_oom_score(key) == self._current_scores[key]:
                containment.set_oom_score(key, target)
            self._current_scores[key] = target
        return len(changes)

    def clear(self) -> None:
        self._default_original_scores = {}
        self._original_score_overrides = {}
        self._current_scores = {}
        self._earliest_birth = None
        self._save()

    def _record_original(self, key: ProcessKey, original: int, assigned: int) -> None:
        if self._default_original_scores.setdefault(assigned, original) != original:
            self._original_score_overrides[key] = original
        if self._earliest_birth is None or key.start_time < self._earliest_birth:
            self._earliest_birth = key.start_time

    def _save(self) -> None:
        overrides = tuple(self._original_score_overrides.items())
        self._file.save(
            _StoredScores(
                default_original_scores=self._default_original_scores,
                original_score_overrides=overrides,
                earliest_birth=self._earliest_birth,
            )
        )


class OomScoreManager:
    """Raises the OOM scores of offenders and of the children of scoped agents."""

    def __init__(
        self,
        app: App,
        guardian: Guardian,
        limits: LimitManager,
        scan: Callable[[], object],
        boot_id: str | None,
    ) -> None:
        self._app = app
        self._guardian = guardian
        self._limits = limits
        self._scan = scan
        self._wakeup = WorkQueue[None]()
        self._scores = ScoreTable(
            app, guardian.process_tree, boot_id, lambda: self._wakeup.add(None)
        )
        self._labels_by_alert: dict[str, str] = {}
        """The offender's label, by the id of the alert for which scores are raised."""

    async def run(self) -> None:
        """Update the scores after each change in alerts, limits, settings or processes."""
        wakeups = self._wakeup
        bus = self._app.bus

        def on_processes_changed(_: ProcessesChanged) -> None:
            if self._scores.has_changes or self._limits.bytes_before_scope:
                wakeups.add(None)

        if not containment.HAS_OOM_SCORES:
            return
        wakeups.add(None)
        with (
            bus.subscribe_temporarily(on_processes_changed, ProcessesChanged),
            bus.subscribe_temporarily(
                lambda _: wakeups.add(None), AlertChanged, LimitsUpdated, SettingsUpdated
            ),
        ):
            try:
                while True:
                    await wakeups.drain()
                    await self._sync_with_alerts()
            finally:  # Alerts end with the daemon, but scopes persist.
                self._apply_scores({})

    async def _sync_with_alerts(self) -> None:
        guardian = self._guardian
        config = self._app.config
        previous = self._labels_by_alert
        offenders: dict[str, list[Process]] = {}
        for alert_id, finding in guardian.get_findings().items():
            is_due = alert_id in previous or is_near_exhaustion(finding, guardian.health)
            if is_due and config.safety.raise_oom_score:
                offenders[alert_id] = list_offender_processes(
                    finding, guardian.process_tree, config
                )
        self._apply_scores(
            {
                process.key: OFFENDER_SCORE
                for processes in offenders.values()
                for process in processes
            }
        )
        self._labels_by_alert = {
            alert_id: previous.get(alert_id) or format_process_label(processes[0])
            for alert_id, processes in offenders.items()
            if processes or alert_id in previous
        }
        for alert_id in self._labels_by_alert.keys() - previous.keys():
            label = self._labels_by_alert[alert_id]
            pids = [process.key.pid for process in offenders[alert_id]]
            message = (
                f"If memory runs out, {label} goes first: {format_count(len(pids), 'process')}."
            )
            await self._audit("raised", message, alert_id=alert_id, pids=pids[:20])
        for alert_id in previous.keys() - self._labels_by_alert.keys():
            await self._audit(
                "restored", f"{previous[alert_id]} no longer goes first.", alert_id=alert_id
            )

    def _apply_scores(self, offenders: dict[ProcessKey, int]) -> None:
        target_scores: dict[ProcessKey, int] = {}
        for agent, children in self._limits.get_scoped_children().items():
            score = min(
                max(containment.get_oom_score(agent) or 0, 0) + CHILD_SCORE_OFFSET,
                OFFENDER_SCORE - 1,
            )
            target_scores |= {child.key: score for child in children}
        target_scores |= offenders
        if target_scores:
            self._scores.apply(target_scores)
        elif self._scores.has_changes:
            for _ in range(MAX_ROUNDS):  # A process may have forked just before its restore.
                self._scan()
                if not self._scores.apply({}):
                    break
            if not self._limits.bytes_before_scope:
                self._scores.clear()
        else:
            self._scores.clear()

    async def _audit(self, event: str, message: str, **context: object) -> None:
        context["memory_pct"] = self._guardian.health.memory.used_pct
        await self._app.audit.append("oom_score", event, "guardian", message, context)
