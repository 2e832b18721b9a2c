"""Saves the black box and the episodes, at an interval that shortens with memory pressure."""

import math

import trio

from irrlicht_daemon.advisor.events import AdvisorUpdated
from irrlicht_daemon.app import App
from irrlicht_daemon.core.tasks import WorkQueue, run_off_loop
from irrlicht_daemon.guardian.events import AlertRaised, AlertResolved, HealthUpdated
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.incidents import last_shutdown
from irrlicht_daemon.incidents.archive import Archive, store_incident
from irrlicht_daemon.incidents.episodes import Episode, Episodes
from irrlicht_daemon.incidents.last_shutdown import BlackBox
from irrlicht_daemon.incidents.machine_snapshot import (
    MachineSnapshot,
    capture_snapshot,
    find_blamed_suspect,
)
from irrlicht_daemon.incidents.recovery.lost_sessions import LostSessions
from irrlicht_daemon.sessions.events import SessionChanged
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.storage.state_file import StateFile
from irrlicht_daemon.system import oom_killers, os_api

IDLE_INTERVAL_S = 60
ACTIVE_INTERVAL_S = 10
URGENT_INTERVAL_S = 2
MIN_SAVE_INTERVAL_S = 0.5
JITTER_S = 0.5
"""The tolerance of the save interval: saves follow samples, which can arrive early."""
MIN_MEMORY_CHANGE_PCT = 1
"""The change in used memory that shortens the save interval."""
EPISODE_REFRESH_INTERVAL_S = 600
"""The save interval of an open episode without new events, whose history still grows."""
RECOVERY_TIMEOUT_S = 6


class IncidentRecorder:
    def __init__(self, app: App, sessions: Sessions, guardian: Guardian, archive: Archive) -> None:
        self._app = app
        self._sessions = sessions
        self._guardian = guardian
        self._archive = archive
        self._report_warning = app.make_warning_reporter("incidents")
        self._file = StateFile(
            app.paths.state / "blackbox.json", BlackBox, self._report_warning, durably=True
        )
        self._save_requests = WorkQueue[None]()
        self.lost_sessions = LostSessions(app, sessions, lambda: self._save_requests.add(None))
        self.episodes = Episodes()
        self.previous_black_box: BlackBox | None = None
        """Set if the previous run was just killed, on a machine that stayed up."""
        self._save_lock = trio.Lock()
        self._recovered = trio.Event()
        self._unprocessed_black_box: BlackBox | None = None
        """The previous run's, from loading until recovery.

        Its file is not overwritten meanwhile.
        """
        self._stored_ids: set[str] = set()
        """The incidents that this run stored before that recovery."""
        self._boot_id: str | None = None
        self._saved_sessions: dict[str, tuple[str, bool]] = {}
        """The state of each session in the black box, and whether it is resumable."""
        self._saved_memory_pct = 0.0
        self._saved_at = self._refreshed_at = -math.inf
        self._has_changed = self._is_failing = False

    async def wait_until_recovered(self) -> None:
        """Wait until the previous black box is processed, for at most RECOVERY_TIMEOUT_S."""
        with trio.move_on_after(RECOVERY_TIMEOUT_S):
            await self._recovered.wait()

    async def run(self) -> None:
        """Process the previous run's black box, then save on demand and at cancellation."""
        event_types = HealthUpdated, SessionChanged, AlertRaised, AlertResolved, AdvisorUpdated
        with self._app.bus.subscribe_temporarily(self._on_event, *event_types):
            if not self._recovered.is_set():
                self._boot_id = await os_api.read_boot_id()
                self._app.state_loader.call_until_loaded(self._file.path, self._load_black_box)
                await self._recover_previous_run()
            try:
                while True:
                    self._save_requests.drain_nowait()
                    await self._recover_previous_run()
                    await self.record()
                    await trio.sleep(MIN_SAVE_INTERVAL_S)
                    await self._save_requests.drain()
            except trio.Cancelled:
                with trio.CancelScope(shield=True):
                    await self.record(stopping=True)
                raise

    def _load_black_box(self) -> None:
        self._unprocessed_black_box = self._file.read() or BlackBox()
        self._save_requests.add(None)

    async def _recover_previous_run(self) -> None:
        black_box = self._unprocessed_black_box
        if black_box is None:
            self._recovered.set()
            return
        try:
            self.lost_sessions.add(black_box.lost_sessions)
            shutdown_kind = last_shutdown.classify_shutdown(
                black_box, self._boot_id, self._sessions, self._app.clock()
            )
            now = self._app.clock()
            self.lost_sessions.add(
                last_shutdown.list_lost_sessions(black_box, shutdown_kind, self._sessions, now)
            )
            interrupted = await last_shutdown.store_shutdown_incidents(
                self._app, self._archive, black_box, shutdown_kind, self._stored_ids
            )
            if (
                black_box.snapshot
                and shutdown_kind == "daemon"
                and last_shutdown.was_just_killed(black_box, now)
            ):
                self.previous_black_box = black_box
                self.episodes.current[:0] = (
                    Episode.restore_interrupted(incident, black_box.snapshot)
                    for incident in interrupted
                )
        except OSError as error:
            self._report_warning(f"cannot store the incidents of the previous run: {error}")
        self._unprocessed_black_box = None
        self._stored_ids.clear()
        self._recovered.set()

    def _on_event(self, event: object) -> None:
        match event:
            case HealthUpdated():
                self.lost_sessions.refresh()
                if (
                    trio.current_time() - self._saved_at
                    >= self._compute_save_interval_s() - JITTER_S
                ):
                    self._save_requests.add(None)
                for episode in self.episodes.current:
                    episode.add_audit_entries(self._app.audit.recent)
            case SessionChanged(session):
                saved = self._saved_sessions.get(session.session_id)
                is_running = self._sessions.get_process(session.session_id) is not None
                is_resumable = session.transcript_path is not None
                if (saved and saved[1]) != (is_resumable if is_running else None):
                    self._save_requests.add(None)
                elif saved and (
                    saved[0] != session.state or session.metrics.memory_growth_bytes_per_min
                ):
                    self._has_changed = True
            case AlertRaised(alert):
                self.episodes.add_raised_alert(alert, self._app.clock())
                self._save_requests.add(None)
            case AlertResolved(alert):
                self.episodes.add_resolved_alert(alert, self._app.clock())
            case AdvisorUpdated(status):
                self.episodes.add_diagnoses(status.diagnoses)
        if not self._is_failing and any(episode.is_dirty for episode in self.episodes.current):
            self._save_requests.add(None)

    def _compute_save_interval_s(self) -> float:
        guardian = self._guardian
        health = guardian.health
        has_memory_changed = (
            abs((health.memory.used_pct or 0) - self._saved_memory_pct) >= MIN_MEMORY_CHANGE_PCT
        )
        is_sampling_fast = guardian.is_fast_sampling(self._app.clock())
        if any(finding.kind == "runaway" for finding in guardian.get_findings().values()) or (
            is_sampling_fast and has_memory_changed
        ):
            return URGENT_INTERVAL_S
        must_retry = self._is_failing or self._archive.has_unsaved
        if must_retry or self._has_changed or has_memory_changed or health.level == "critical":
            return ACTIVE_INTERVAL_S
        return IDLE_INTERVAL_S

    async def record(self, *, stopping: bool = False) -> None:
        """Save the black box and the changed episodes now. `stopping` marks a requested stop."""
        async with self._save_lock:
            await self._record(stopping)

    async def _record(self, stopping: bool) -> None:
        snapshot = capture_snapshot(self._app, self._sessions, self._guardian)
        findings = self._guardian.get_findings()
        for episode in self.episodes.current:
            if episode.open_alerts or episode.is_dirty:
                suspects_by_alert = {}
                for alert_id in episode.open_alerts.keys() & findings.keys():
                    finding = findings[alert_id]
                    suspect = find_blamed_suspect([finding], self._app.config, snapshot.at)
                    if suspect:
                        suspects_by_alert[alert_id] = suspect
                episode.add_snapshot(snapshot, suspects_by_alert)
        try:
            await self._save(snapshot, stopping)
        except OSError as error:
            if not self._is_failing:
                self._report_warning(f"cannot write the black box or an incident: {error.strerror}")
            self._is_failing = True
        else:
            self._is_failing = False

    async def _save(self, snapshot: MachineSnapshot, stopping: bool) -> None:
        self._saved_sessions = {
            s.session_id: (s.state, s.command is not None) for s in snapshot.sessions
        }
        self._saved_memory_pct = snapshot.points[-1].memory_pct
        self._has_changed = False
        self._saved_at = trio.current_time()
        is_refresh_due = (
            stopping or self._saved_at - self._refreshed_at >= EPISODE_REFRESH_INTERVAL_S
        )
        if is_refresh_due:
            self._refreshed_at = self._saved_at
        # Build all incidents before the first checkpoint, at which new episodes can begin.
        incidents = {
            episode: episode.build_incident()
            for episode in self.episodes.current
            if episode.is_dirty or (is_refresh_due and episode.open_alerts)
        }
        for episode in incidents:
            episode.is_dirty = False
        black_box = BlackBox(
            boot_id=self._boot_id,
            stop_requested=stopping,
            snapshot=snapshot,
            lost_sessions=self.lost_sessions.list_retained(),
            recently_exited_sessions=self.lost_sessions.list_recent_exits(),
            kernel_kills=oom_killers.count_kernel_kills(),
        )
        try:
            if self._file.is_unreadable or self._unprocessed_black_box:
                self._stored_ids.update(incident.incident_id for incident in incidents.values())
            else:
                await self._file.save(black_box)
        finally:
            for incident in incidents.values():
                await store_incident(self._app.bus, self._archive, incident)
            self.episodes.remove_expired(snapshot.at)
            if self._archive.has_unsaved:
                await run_off_loop(self._archive.save_pending)
