"""Groups alerts and OOM kills that are close in time into episodes. Each episode is an incident."""

import secrets
from collections.abc import Iterable, Iterator, Sequence

from irrlicht_daemon.core.bounded_dict import put_bounded
from irrlicht_daemon.core.text import format_duration, join_names
from irrlicht_daemon.guardian.rules.alerts import is_more_severe
from irrlicht_daemon.incidents import evidence, kills
from irrlicht_daemon.incidents.machine_snapshot import MachineSnapshot, Suspect
from irrlicht_ipc.models.actions import AuditEntry
from irrlicht_ipc.models.advisor import Diagnosis
from irrlicht_ipc.models.alerts import Alert
from irrlicht_ipc.models.incidents import (
    CrashRecord,
    Incident,
    IncidentTimelineEntry,
    Kill,
    Resumable,
)
from irrlicht_ipc.models.machine import HistoryPoint, Process

JOIN_WINDOW_S = 1800
"""An alert joins an open episode whose last event is this recent.

An episode that stays open for days therefore accepts no unrelated alerts.
"""
REOPEN_WINDOW_S = 300
"""An ended episode reopens if an alert is raised within this time."""
TRAILING_WINDOW_S = 30
"""How long after its end an episode accepts entries: a stop is audited after its alert ends."""
MAX_TIMELINE_ENTRIES = 100
MAX_ENTRIES = 30
MAX_NAMED_ITEMS = 3
MAX_KILL_EVIDENCE = 6

_TITLES = {
    "runaway": "Memory was running out",
    "tasks": "Processes were multiplying",
    "memory": "Memory was high",
    "swap": "Swap was high",
    "growth": "Memory kept growing",
    "load": "Load was high",
    "unusual": "An application was larger than usual",
    "process": "A process was large",
    "disk": "The disk was filling up",
}
"""The title for each alert kind, the most specific kind first."""
_MEMORY_KINDS = ("runaway", "memory", "swap", "growth")


class Episode:
    """Accumulates the alerts, kills, snapshots and actions of one incident."""

    def __init__(self, now: float, incident_id: str | None = None) -> None:
        self.incident_id = incident_id or secrets.token_hex(4)
        self.open_alerts: dict[str, Alert] = {}
        self.started_at = self.last_event_at = now
        self.ended_at: float | None = None
        self.is_dirty = True
        """Whether it has changed since it was last stored."""
        self.kills: list[Kill] = []
        self._primary_alert: Alert | None = None
        self._resolved_alerts: dict[str, Alert] = {}
        """By alert id, in the order of resolution."""
        self._alert_ids: set[str] = set()
        self._timeline: list[IncidentTimelineEntry] = []
        self._points: list[HistoryPoint] = []
        self._peak_snapshot: MachineSnapshot | None = None
        self._likely_suspect: Suspect | None = None
        self._suspects_by_alert: dict[str, tuple[str, Suspect]] = {}
        """The kind and the suspect of each alert, by alert id."""
        self._victims: dict[int, Process] = {}
        self._kill_evidence: list[str] = []
        self._crash_records: list[CrashRecord] = []
        self._lost_sessions: dict[str, Resumable] = {}
        self._collateral_names: list[str] = []
        self._diagnoses: list[Diagnosis] = []
        self._actions: list[AuditEntry] = []

    @classmethod
    def restore_interrupted(cls, stored: Incident, last_snapshot: MachineSnapshot) -> Episode:
        """Rebuild the episode `stored`, which was open at the previous run's `last_snapshot`."""
        episode = cls(stored.started_at, stored.incident_id)
        episode.ended_at = episode.last_event_at = last_snapshot.at
        episode.is_dirty = False
        episode.kills = stored.kills
        episode._timeline = list(stored.timeline)
        episode._points = stored.points
        episode._peak_snapshot = last_snapshot
        episode._likely_suspect = last_snapshot.suspect
        episode._crash_records = stored.crash_records
        episode._diagnoses = stored.diagnoses
        episode._actions = stored.actions
        episode._lost_sessions = {
            session.session_id: session for session in stored.sessions if session.lost
        }
        is_about_memory = stored.kills or stored.alert_kind in (None, *_MEMORY_KINDS)
        kinds = _MEMORY_KINDS if is_about_memory else (stored.alert_kind,)
        episode._primary_alert = next(
            (alert for alert in last_snapshot.alerts if alert.kind in kinds), None
        )
        return episode

    def accepts_alert(self, kind: str, now: float) -> bool:
        """Return whether an alert of `kind` at `now` belongs to this episode."""
        if (kind == "disk") != (self._kind == "disk"):
            return False
        window_s = JOIN_WINDOW_S if self.ended_at is None else REOPEN_WINDOW_S
        return now - self.last_event_at < window_s

    def add_raised_alert(self, alert: Alert, now: float) -> None:
        if alert.alert_id not in self._alert_ids and alert.raised_at < now - 1:
            self._timeline.append(evidence.build_onset_entry(alert))
        self.open_alerts[alert.alert_id] = alert
        self.ended_at = None
        self.last_event_at = now
        self._alert_ids.add(alert.alert_id)
        primary_alert = self._primary_alert
        if (
            not primary_alert
            or is_more_severe(alert.level, primary_alert.level)
            or (
                alert.level == primary_alert.level
                and _get_kind_rank(alert.kind) < _get_kind_rank(primary_alert.kind)
            )
        ):
            self._primary_alert = alert
        self._add_timeline_entry(now, f"{alert.level.capitalize()}: {alert.message}.")

    def add_resolved_alert(self, alert: Alert, now: float) -> None:
        del self.open_alerts[alert.alert_id]
        resolved_alert = alert.model_copy(update={"resolved_at": now})
        put_bounded(self._resolved_alerts, alert.alert_id, resolved_alert, MAX_ENTRIES)
        if not self.open_alerts:
            self.ended_at = self.last_event_at = now
        self.is_dirty = True

    def add_kill(self, oom_kill: kills.OomKill, victim: Process | None) -> None:
        kill = oom_kill.kill
        self.started_at = min(self.started_at, kill.at)
        self.last_event_at = max(self.last_event_at, kill.at)
        if not self.open_alerts:
            self.ended_at = max(self.ended_at or 0, kill.at)
        if len(self.kills) < MAX_ENTRIES:
            self.kills = [*self.kills, kill]
            self._kill_evidence = [*self._kill_evidence, *oom_kill.evidence]
            self._crash_records = [*self._crash_records, *oom_kill.records]
            if victim:
                self._victims[victim.pid] = victim
        self._add_timeline_entry(kill.at, kills.describe_kill(kill))

    def add_lost_session(self, session: Resumable, name: str, *, is_victim: bool) -> None:
        """Record that `session` ended, as the victim of a kill or together with it."""
        self._lost_sessions[session.session_id] = session.model_copy(update={"lost": True})
        self.is_dirty = True
        if not is_victim:
            self._collateral_names.append(name)
            at = max(session.last_seen_at, self.kills[-1].at)  # the kill can be detected later
            self._add_timeline_entry(at, f"{name} ended at the same time.")

    def add_diagnoses(self, diagnoses: Iterable[Diagnosis]) -> None:
        """Add those of `diagnoses` that concern this episode's alerts or time span."""
        for diagnosis in diagnoses:
            is_related = diagnosis.alert_id in self._alert_ids or (
                diagnosis.alert_id is None and self._contains_time(diagnosis.at)
            )
            if is_related and diagnosis not in self._diagnoses:
                self._diagnoses = [*self._diagnoses, diagnosis][-MAX_ENTRIES:]
                self.is_dirty = True

    def add_audit_entries(self, entries: Iterable[AuditEntry]) -> None:
        """Add the actions among `entries` that lie within this episode's time span."""
        for entry in evidence.filter_action_entries(entries):
            if self._contains_time(entry.at) and entry not in self._actions:
                self._actions = [*self._actions, entry][-MAX_ENTRIES:]
                self.is_dirty = True

    def add_snapshot(
        self, snapshot: MachineSnapshot, suspects_by_alert: dict[str, Suspect]
    ) -> None:
        """Extend the history with `snapshot`, and update the peak and the suspects.

        `suspects_by_alert` has the suspect of each open alert, which outranks that of `snapshot`.
        """
        self._points = evidence.append_points(self._points, snapshot.points)
        peak_snapshot = self._peak_snapshot
        is_peak = (
            not peak_snapshot
            or snapshot.points[-1].memory_pct >= peak_snapshot.points[-1].memory_pct
        )
        if is_peak and (self.open_alerts or not peak_snapshot):
            self._peak_snapshot = snapshot
        for alert_id, suspect in suspects_by_alert.items():
            _, previous_suspect = self._suspects_by_alert.get(alert_id, (None, None))
            if (
                not previous_suspect
                or suspect.process.memory_bytes >= previous_suspect.process.memory_bytes
            ):
                self._suspects_by_alert[alert_id] = self.open_alerts[alert_id].kind, suspect
        # Memory that is in a file is not held by the process that happens to be largest.
        if is_peak and self.open_alerts and self.is_about_memory and not self._file:
            self._likely_suspect = snapshot.suspect or self._likely_suspect

    def build_incident(self) -> Incident:
        """Build the incident. At least one snapshot must have been added."""
        snapshot = self._peak_snapshot
        assert snapshot
        primary_alert = self._primary_alert
        blamed_suspects = self._list_blamed_suspects()
        suspects = blamed_suspects
        if not suspects and self._likely_suspect:
            suspects = [self._likely_suspect]
        title = _TITLES.get(self._kind, "The guardian raised an alert")
        conclusion = self._format_conclusion(title, blamed_suspects)
        offender = suspects[0].process if suspects else None
        if self.kills:
            main_kill = self.main_kill
            title = kills.format_kill_title(main_kill)
            offender = offender or self._victims.get(main_kill.pid or 0)
        elif suspects:
            title = f"{title}: {join_names([suspect.name for suspect in suspects])}"
        is_critical = self.kills or (primary_alert and primary_alert.level == "critical")
        processes = {process.pid: process for process in snapshot.processes} | self._victims
        sessions = {
            session.session_id: session for session in snapshot.sessions
        } | self._lost_sessions
        sentences = list(dict.fromkeys(self._kill_evidence))[:MAX_KILL_EVIDENCE]
        for suspect in suspects:
            sentences += evidence.describe_suspect(suspect)
        if primary_alert and not blamed_suspects:
            sentences.append(f"{primary_alert.message}.")
        sentences += evidence.describe_memory(self._points, snapshot.memory_total_bytes)
        return Incident(
            incident_id=self.incident_id,
            kind="crash" if self.kills else "alert",
            level="critical" if is_critical else "warning",
            title=title,
            application=offender.application if offender else None,
            started_at=self.started_at,
            ended_at=self.ended_at,
            seen=True,
            conclusion=conclusion,
            evidence=sentences,
            culprit=offender,
            memory_total_bytes=snapshot.memory_total_bytes,
            points=self._points,
            timeline=sorted(
                [*self._timeline, *self._build_resolution_entries()], key=lambda entry: entry.at
            ),
            processes=sorted(processes.values(), key=lambda process: -process.memory_bytes),
            sessions=list(sessions.values()),
            diagnoses=self._diagnoses,
            actions=self._actions,
            crash_records=self._crash_records,
            kills=self.kills,
            alert_kind=primary_alert.kind if primary_alert else None,
        )

    def format_kills(self) -> str:
        """Describe the kills, and the sessions that ended with them."""
        sentences = list(kills.describe_kills(self.kills, MAX_NAMED_ITEMS))
        if self._collateral_names:
            sentences.append(f"{join_names(self._collateral_names)} ended at the same time.")
        return " ".join(sentences)

    @property
    def main_kill(self) -> Kill:
        return max(self.kills, key=lambda kill: kill.memory_bytes or 0)

    @property
    def is_about_memory(self) -> bool:
        return self._kind in _MEMORY_KINDS

    @property
    def had_alerts(self) -> bool:
        return self._primary_alert is not None

    @property
    def has_resumable_losses(self) -> bool:
        return any(session.command for session in self._lost_sessions.values())

    @property
    def _kind(self) -> str:
        return self._primary_alert.kind if self._primary_alert else "runaway"

    @property
    def _file(self) -> str | None:
        return self._primary_alert.file if self._primary_alert else None

    def _list_blamed_suspects(self) -> list[Suspect]:
        """Return the suspects of the most specific alert kind, largest first."""
        ranked_suspects = [
            (_get_kind_rank(kind), suspect)
            for kind, suspect in self._suspects_by_alert.values()
            if kind == self._kind or not (self._file or (self.kills and kind == "load"))
        ]
        best_rank = min((rank for rank, _ in ranked_suspects), default=0)
        by_pid = {
            suspect.process.pid: suspect for rank, suspect in ranked_suspects if rank == best_rank
        }
        suspects = sorted(by_pid.values(), key=lambda suspect: -suspect.process.memory_bytes)
        return suspects[:MAX_NAMED_ITEMS]

    def _format_conclusion(self, title: str, blamed_suspects: list[Suspect]) -> str:
        cause = "No single process stands out."
        suspects = blamed_suspects
        if blamed_suspects:
            names = join_names([suspect.name for suspect in blamed_suspects])
            cause = f"The causes are {names}." if blamed_suspects[1:] else f"The cause is {names}."
        elif self._file:
            cause = f"The cause is the file {self._file}."
        elif self._likely_suspect:
            cause = f"The likely cause is {self._likely_suspect.name}."
            suspects = [self._likely_suspect]
        if self.kills:
            killed_pids = {kill.pid for kill in self.kills}
            has_surviving_suspect = any(
                suspect.process.pid not in killed_pids for suspect in suspects
            )
            if has_surviving_suspect or self._file:
                return f"{self.format_kills()} {cause}"
            return self.format_kills()
        if self.ended_at is None:
            return f"{title}. {cause}"
        resolved_alerts = [
            alert for alert in self._resolved_alerts.values() if alert.kind == self._kind
        ]
        outcomes = [
            self._format_outcome(alert, is_only_alert=len(resolved_alerts) == 1)
            for alert in resolved_alerts[-MAX_NAMED_ITEMS:]
        ]
        outcome_text = f": {', then '.join(dict.fromkeys(outcomes))}" if outcomes else ""
        duration_text = format_duration(self.ended_at - self.started_at)
        return f"{title}. {cause} It ended after {duration_text}{outcome_text}."

    def _build_resolution_entries(self) -> Iterator[IncidentTimelineEntry]:
        for alert in self._resolved_alerts.values():
            text = (
                f"The {alert.kind} alert ended: {self._format_outcome(alert, is_only_alert=True)}."
            )
            yield IncidentTimelineEntry(at=alert.resolved_at or 0, text=text)

    def _format_outcome(self, alert: Alert, *, is_only_alert: bool) -> str:
        """Describe how `alert` ended. The guardian detects an exit, but not its cause."""
        name = alert.process_name
        outcome = alert.outcome or "recovered"
        if name and any(kill.pid == alert.pid and kill.is_certain for kill in self.kills):
            return f"{name} was killed"
        return (
            outcome if is_only_alert or not name or alert.outcome_subject else f"{name} {outcome}"
        )

    def _contains_time(self, at: float) -> bool:
        return self.started_at <= at and (
            self.ended_at is None or at <= self.ended_at + TRAILING_WINDOW_S
        )

    def _add_timeline_entry(self, at: float, text: str) -> None:
        self.is_dirty = True
        self._timeline.append(IncidentTimelineEntry(at=at, text=text))
        if len(self._timeline) > MAX_TIMELINE_ENTRIES:
            del self._timeline[MAX_TIMELINE_ENTRIES // 2]


class Episodes:
    """Routes alerts and diagnoses to episodes."""

    def __init__(self) -> None:
        self.current: list[Episode] = []
        """The episodes that are open or can still reopen."""

    def add_raised_alert(self, alert: Alert, now: float) -> None:
        # Duplicate processes are no danger by themselves.
        if alert.level == "watching" or alert.kind == "hoard":
            return
        episode = (
            self._find_by_open_alert(alert)
            or self.find_accepting(alert.kind, now)
            or self.begin(now)
        )
        episode.add_raised_alert(alert, now)

    def find_accepting(self, kind: str, now: float) -> Episode | None:
        """Return the newest episode that accepts an alert of `kind` at `now`, or None."""
        for episode in reversed(self.current):
            if episode.accepts_alert(kind, now):
                return episode
        return None

    def begin(self, now: float, incident_id: str | None = None) -> Episode:
        episode = Episode(now, incident_id)
        self.current.append(episode)
        return episode

    def add_resolved_alert(self, alert: Alert, now: float) -> None:
        episode = self._find_by_open_alert(alert)
        if episode:
            episode.add_resolved_alert(alert, now)

    def add_diagnoses(self, diagnoses: Sequence[Diagnosis]) -> None:
        for episode in self.current:
            episode.add_diagnoses(reversed(diagnoses))

    def remove_expired(self, now: float) -> None:
        """Remove the episodes that are stored and can no longer reopen."""
        self.current = [
            episode
            for episode in self.current
            if episode.ended_at is None
            or episode.is_dirty
            or now - episode.ended_at < REOPEN_WINDOW_S
        ]

    def _find_by_open_alert(self, alert: Alert) -> Episode | None:
        return next(
            (episode for episode in self.current if alert.alert_id in episode.open_alerts), None
        )


def _get_kind_rank(kind: str) -> int:
    return [*_TITLES, kind].index(kind)
