"""Tiered diagnosis: tier 1 triages a warning cheaply, and tier 2 finds the root cause."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from irrlicht_daemon.advisor import context, instructions
from irrlicht_daemon.advisor.context import Focus, SystemSnapshot
from irrlicht_daemon.advisor.provider_router import NoAnswerError, ProviderRouter, Purpose, Request
from irrlicht_daemon.app import App
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.record_redaction import redact_model
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.guardian.events import AlertRaised, AlertResolved, HealthUpdated
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.guardian.rules.alerts import is_more_severe
from irrlicht_daemon.system import advisor_probes
from irrlicht_ipc.models.actions import Action, ActionRequest, Proposer
from irrlicht_ipc.models.advisor import Diagnosis, Suggestion
from irrlicht_ipc.models.alerts import Alert, AlertLevel, Notice
from irrlicht_ipc.protocol import RpcError

MAX_DIAGNOSES = 10
PROVIDER_MEMORY_BYTES = 600 * 2**20
HIGH_CONFIDENCE = 0.8
DIAGNOSIS_VALID_S = 600

Propose = Callable[[ActionRequest, Proposer], Awaitable[Action]]

log = logging.getLogger(__name__)


@dataclass
class _Incident:
    """A period during which at least one alert is above `watching`."""

    diagnosed_level: AlertLevel = "watching"
    """The highest alert level that was diagnosed. After tier 2, no level is diagnosed again."""


class Diagnoser:
    def __init__(
        self,
        app: App,
        guardian: Guardian,
        get_system_snapshot: Callable[[], SystemSnapshot],
        router: ProviderRouter,
        propose: Propose,
        on_change: Callable[[], None],
    ) -> None:
        self.diagnoses: deque[Diagnosis] = deque(maxlen=MAX_DIAGNOSES)
        self._app = app
        self._guardian = guardian
        self._get_system_snapshot = get_system_snapshot
        self._router = router
        self._propose = propose
        self._on_change = on_change
        self._incident = _Incident()
        self._confirmed_offenders: frozenset[ProcessKey] = frozenset()
        """The processes that the latest tier 2 recommended stopping with high confidence."""
        self._confirmed_at = 0.0

    async def run(self) -> None:
        """Diagnose each alert that exceeds the level already diagnosed in its incident."""
        pending_checks = WorkQueue[None]()

        def on_health_event(_: object) -> None:
            if self._list_diagnosable_alerts():
                pending_checks.add(None)
            else:
                self._incident = _Incident()

        with self._app.bus.subscribe_temporarily(
            on_health_event, AlertRaised, AlertResolved, HealthUpdated
        ):
            while True:
                await pending_checks.drain()
                now = self._app.clock()
                incident = self._incident
                alert = next(
                    (
                        candidate
                        for candidate in self._list_diagnosable_alerts()
                        if (candidate.snoozed_until or 0) <= now
                    ),
                    None,
                )
                can_diagnose = (
                    self._app.config.intelligence.enabled and self._has_available_memory()
                )
                if can_diagnose and alert and is_more_severe(alert.level, incident.diagnosed_level):
                    # Set before the call, or every sample would retry a failure.
                    incident.diagnosed_level = alert.level
                    try:
                        await self._diagnose_in_tiers(alert, incident)
                    except NoAnswerError as error:
                        log.warning("no diagnosis: %s", error)

    def get_denial_reason(self, offender: ProcessKey) -> str | None:
        """Return why the guardian may not stop `offender` automatically, or None if it may."""
        config = self._app.config
        if not config.intelligence.enabled or not config.safety.require_diagnosis:
            return None
        if (
            offender in self._confirmed_offenders
            and 0 <= self._app.clock() - self._confirmed_at <= DIAGNOSIS_VALID_S
        ):
            return None
        return "no recent diagnosis is sure of this process"

    async def diagnose(self, alert: Alert | None, purpose: Purpose) -> Diagnosis:
        """Run a tier 2 diagnosis of `alert`. Raise UnansweredError if no provider answers."""
        focus = Focus(alert)
        incident = self._incident if self._list_diagnosable_alerts() else _Incident()
        candidates = context.select_candidate_processes(self._get_system_snapshot(), focus)
        probe_results = await advisor_probes.run_probes([process.key for process in candidates])
        context_tokens = instructions.TIER2_TOKENS - context.estimate_tokens(
            instructions.TIER2_INSTRUCTIONS
        )
        prompt_context = context.build_context(
            self._get_system_snapshot(), context_tokens, focus, probe_results
        )
        context_built_at = self._app.clock()
        provider, analysis = await self._router.send_request(
            Request(purpose, instructions.TIER2_INSTRUCTIONS, prompt_context.text),
            partial(instructions.parse_answer, instructions.Analysis),
        )
        analysis = redact_model(analysis)
        incident.diagnosed_level = "critical"
        suggestions = []
        offenders = set()
        for suggestion in analysis.suggestions:
            if suggestion.kind != "stop_process":
                suggestions.append(Suggestion(kind=suggestion.kind, text=suggestion.text))
                continue
            key = prompt_context.processes.get(suggestion.pid or 0)
            if key and key not in offenders:
                offenders.add(key)
                suggestions.append(await self._propose_stop(key, suggestion.text))
        is_confident = (
            analysis.confidence >= HIGH_CONFIDENCE and analysis.verdict != "normal_high_usage"
        )
        self._confirmed_offenders = frozenset(offenders if is_confident else ())
        self._confirmed_at = context_built_at
        return self._record_diagnosis(2, analysis, suggestions, alert, provider)

    async def _diagnose_in_tiers(self, alert: Alert, incident: _Incident) -> None:
        if alert.level != "critical" or not self._app.config.intelligence.skip_tier1_on_critical:
            triage = await self._run_triage(alert)
            is_resolved = triage.verdict == "normal_high_usage" or incident is not self._incident
            if is_resolved or not self._has_available_memory():
                return
        incident.diagnosed_level = "critical"
        diagnosis = await self.diagnose(alert, "tier2")
        if diagnosis.verdict != "normal_high_usage":
            body = " ".join(
                [diagnosis.reason, *(suggestion.text for suggestion in diagnosis.suggestions)]
            )
            title = "The advisor's diagnosis"
            self._app.post_notification(
                Notice(key="advisor:diagnosis", level="info", title=title, body=body)
            )

    async def _run_triage(self, alert: Alert) -> Diagnosis:
        context_tokens = instructions.TIER1_TOKENS - context.estimate_tokens(
            instructions.TIER1_INSTRUCTIONS
        )
        prompt_context = context.build_context(
            self._get_system_snapshot(), context_tokens, Focus(), with_commands=False
        )
        provider, triage = await self._router.send_request(
            Request("tier1", instructions.TIER1_INSTRUCTIONS, prompt_context.text),
            partial(instructions.parse_answer, instructions.Triage),
        )
        return self._record_diagnosis(1, redact_model(triage), [], alert, provider)

    async def _propose_stop(self, key: ProcessKey, text: str) -> Suggestion:
        request = ActionRequest(kind="stop_process", pid=key.pid, pid_birth=key.start_time)
        try:
            action = await self._propose(request, "advisor")
        except RpcError as error:
            return Suggestion(kind="stop_process", text=f"{text} (Not proposed: {error}.)")
        return Suggestion(kind="stop_process", text=text, action_id=action.action_id)

    def _record_diagnosis(
        self,
        tier: Literal[1, 2],
        answer: instructions.Triage,
        suggestions: list[Suggestion],
        alert: Alert | None,
        provider: str,
    ) -> Diagnosis:
        diagnosis = Diagnosis(
            tier=tier,
            verdict=answer.verdict,
            confidence=answer.confidence,
            reason=answer.reason,
            suggestions=suggestions,
            alert_id=alert.alert_id if alert else None,
            provider=provider,
            at=self._app.clock(),
        )
        self.diagnoses.appendleft(diagnosis)
        self._on_change()
        return diagnosis

    def _list_diagnosable_alerts(self) -> list[Alert]:
        """Return the alerts to diagnose.

        A duplicate process alert is excluded: it explains itself, and may stay open for days.
        """
        alerts = self._guardian.list_alerts().alerts
        return [alert for alert in alerts if alert.level != "watching" and alert.kind != "hoard"]

    def _has_available_memory(self) -> bool:
        """Return whether a provider's process can start without exhausting the memory."""
        health = self._guardian.health
        is_thrashing = health.pressure and health.pressure.level == "critical"
        free_bytes = health.memory.total_bytes - health.memory.used_bytes
        return free_bytes >= PROVIDER_MEMORY_BYTES and not is_thrashing
