"""Runs the state machine of each exit: collects its evidence, and performs its effects.

exit_state.py has the theory of operation and the table of transitions.
"""

import signal
from collections.abc import Sequence
from typing import assert_never

import trio

from irrlicht_daemon.actions.proposals import ProposalManager
from irrlicht_daemon.app import App
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.guardian.events import HealthUpdated, ProcessesEnded
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.incidents.archive import Archive, store_incident
from irrlicht_daemon.incidents.episodes import Episode
from irrlicht_daemon.incidents.evidence import filter_action_entries
from irrlicht_daemon.incidents.exit_detector import ExitDetector, is_restartable
from irrlicht_daemon.incidents.exit_state import (
    CLASSIFICATION_DELAY_S,
    FIRST_SEARCH_DELAY_S,
    Effect,
    ExitCause,
    ExitEvent,
    ExitState,
    apply_events,
    get_search_events,
    is_search_due,
)
from irrlicht_daemon.incidents.exits import (
    MAX_RECORD_LEAD_S,
    Exit,
    build_crash_incident,
    classify_exit,
)
from irrlicht_daemon.incidents.machine_snapshot import build_resumable
from irrlicht_daemon.incidents.oom_detector import OomDetector
from irrlicht_daemon.incidents.oom_reporter import OomReporter
from irrlicht_daemon.incidents.recorder import IncidentRecorder
from irrlicht_daemon.incidents.recovery import restarts
from irrlicht_daemon.sessions.events import SessionChanged
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.sessions.rules.inputs import Crashed
from irrlicht_daemon.system import crash_records, os_api, shutdown
from irrlicht_daemon.system.crash_records import ExitRecord
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.models.incidents import Resumable

MAX_OPEN_EXITS = 100


class CrashWatcher:
    """Has two timers, so that a slow search of the crash records never delays a session's state."""

    def __init__(
        self,
        app: App,
        sessions: Sessions,
        guardian: Guardian,
        proposals: ProposalManager,
        archive: Archive,
        recorder: IncidentRecorder,
    ) -> None:
        self._app = app
        self._sessions = sessions
        self._guardian = guardian
        self._archive = archive
        self._proposals = proposals
        self._recorder = recorder
        self._lost_sessions = recorder.lost_sessions
        self._open_exits: list[Exit] = []
        """Every exit that is not CLOSED, the oldest first."""
        self._classification_wakeup = WorkQueue[None]()
        self._search_wakeup = WorkQueue[None]()
        self._exit_detector = ExitDetector(app, sessions, guardian, self._add_exit)
        self._oom_detector = OomDetector(guardian, app.clock, lambda: self._search_wakeup.add(None))
        self._oom_reporter = OomReporter(
            app, sessions, guardian, recorder.episodes, self._oom_detector
        )

    async def run(self) -> None:
        """Detect and investigate exits and OOM kills until cancelled."""
        for session in self._sessions.list_sessions():
            self._exit_detector.on_session_changed(session)
        event_types = SessionChanged, HealthUpdated, ProcessesEnded
        with self._app.bus.subscribe_temporarily(self._on_bus_event, *event_types):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._run_classification_timer)
                nursery.start_soon(self._oom_detector.run)
                await self._run_search_timer()

    def _on_bus_event(self, event: object) -> None:
        match event:
            case SessionChanged(session):
                self._exit_detector.on_session_changed(session)
            case ProcessesEnded(processes):
                self._exit_detector.on_processes_exited(processes)
                self._oom_detector.on_processes_exited(processes)
            case HealthUpdated(health):
                self._exit_detector.on_health_updated()
                self._oom_detector.on_health_updated(health)

    def _add_exit(self, exit_: Exit) -> None:
        if len(self._open_exits) >= MAX_OPEN_EXITS:
            self._change_state(self._open_exits[0], ExitEvent.EVICTED)
        self._open_exits.append(exit_)
        self._search_wakeup.add(None)
        if exit_.last_seen:
            self._classification_wakeup.add(None)
            self._lost_sessions.add_recent_exit(self._get_resumable(exit_))

    # Evidence, and the events that follow from it. Any exit can be closed during an `await`.

    async def _run_classification_timer(self) -> None:
        while True:
            exits = [exit_ for exit_ in self._open_exits if exit_.state is ExitState.DETECTED]
            if not exits:
                await self._classification_wakeup.drain()
                continue
            await trio.sleep(CLASSIFICATION_DELAY_S)
            causes = {exit_: self._classify_and_flag(exit_) for exit_ in exits if exit_.is_open}
            is_shutdown = await shutdown.is_shutting_down()
            for exit_, cause in causes.items():
                if not exit_.is_open:
                    continue
                if is_shutdown:
                    event = ExitEvent.SHUTDOWN
                elif self._is_deliberate_quit(exit_, cause):
                    event = ExitEvent.DELIBERATE_QUIT
                else:
                    event = ExitEvent.INCONCLUSIVE
                await self._dispatch_events(exit_, event)

    async def _run_search_timer(self) -> None:
        await self._recorder.wait_until_recovered()
        black_box = self._recorder.previous_black_box
        if black_box and black_box.snapshot:
            self._oom_detector.restore_last_run(black_box.snapshot, black_box.kernel_kills)
            self._recorder.previous_black_box = None
        while True:
            if not self._open_exits and self._oom_detector.pending_since is None:
                await self._search_wakeup.drain()
            await trio.sleep(FIRST_SEARCH_DELAY_S)
            now = self._app.clock()
            due_exits = [
                exit_
                for exit_ in self._open_exits
                if is_search_due(exit_.state, now - exit_.snapshot.at)
            ]
            event_times = [exit_.snapshot.at for exit_ in due_exits]
            if self._oom_detector.pending_since is not None:
                event_times.append(self._oom_detector.pending_since)
            if event_times:
                await self._search_records(due_exits, min(event_times) - MAX_RECORD_LEAD_S)

    async def _search_records(self, due_exits: list[Exit], since: float) -> None:
        """Search the system's records from `since`, for OOM kills and then for `due_exits`."""
        causes = {
            exit_: self._classify_and_flag(exit_)
            for exit_ in due_exits
            if exit_.state is ExitState.AWAITING_SEARCH
        }
        dead_exits = [exit_ for exit_ in self._open_exits if not os_api.is_alive(exit_.process.key)]
        for exit_ in dead_exits:
            wait_status = self._infer_wait_status(exit_)
            self._oom_detector.add_exit(exit_.process, exit_.name, exit_.snapshot.at, wait_status)
        records = await crash_records.list_exit_records(
            since, self._app.clock() + crash_records.TIMEOUT_S
        )
        await self._attribute_oom_kills(records, dead_exits)

        for exit_ in due_exits:
            if not exit_.is_open or self._oom_detector.has_pending_event(exit_.snapshot.at):
                continue
            matches = [
                record for record in records if record.pid in exit_.pids and not record.killer
            ]
            events = get_search_events(
                exit_.state,
                causes.get(exit_),
                has_record=bool(matches),
                is_running=exit_ not in dead_exits and not exit_.has_lost_terminal,
            )
            await self._dispatch_events(exit_, *events, records=matches)

    async def _attribute_oom_kills(self, records: list[ExitRecord], dead_exits: list[Exit]) -> None:
        """Record new OOM kills, and close the exits that they explain.

        An episode gets one notification and one write, however many exits it explains.
        """
        changed_episodes = self._oom_reporter.record_kills(records, self._open_exits)
        restart_results: dict[Episode, list[str]] = {episode: [] for episode in changed_episodes}
        incident_ids: dict[Exit, str] = {}
        for exit_ in dead_exits:
            recorded_kill = self._oom_reporter.find_kill(exit_) if exit_.is_open else None
            if recorded_kill is None:
                continue
            oom_kill, episode = recorded_kill
            incident_ids[exit_] = episode.incident_id
            if exit_.last_seen:
                is_victim = oom_kill.kill.pid in exit_.pids
                episode.add_lost_session(
                    self._get_resumable(exit_), exit_.name, is_victim=is_victim
                )
            await self._dispatch_events(exit_, ExitEvent.OOM_KILL)
            restart_results.setdefault(episode, []).extend(await self._restart_application(exit_))
        for episode, results in restart_results.items():
            self._oom_reporter.notify_user(episode, results)
        if restart_results:
            await self._recorder.record()
        for exit_, incident_id in incident_ids.items():
            self._set_crash_flag(exit_, is_crash=True, incident_id=incident_id)

    def _classify_and_flag(self, exit_: Exit) -> ExitCause | None:
        """Return an agent's exit cause, and show it on its session without waiting for a search."""
        if not exit_.last_seen:
            return None
        cause = classify_exit(exit_.last_seen, exit_.snapshot, self._sessions)
        self._set_crash_flag(exit_, is_crash=cause is ExitCause.CRASHED)
        return cause

    def _is_deliberate_quit(self, exit_: Exit, cause: ExitCause | None) -> bool:
        if cause is not ExitCause.QUIT:
            return False
        return self._is_clean_exit(exit_) or not exit_.has_lost_terminal

    def _is_clean_exit(self, exit_: Exit) -> bool:
        record = exit_.last_seen and self._sessions.get_record(exit_.last_seen.session.session_id)
        return bool(record and record.evidence.clean_exit == exit_.process.key)

    def _infer_wait_status(self, exit_: Exit) -> int | None:
        """Return the wait status, or None. An agent that ran its exit hook got SIGTERM at worst."""
        record = exit_.last_seen and self._sessions.get_record(exit_.last_seen.session.session_id)
        if record and record.evidence.has_exit_hook:
            return signal.SIGTERM
        return 0 if self._is_clean_exit(exit_) else None

    # Transitions and their effects.

    def _change_state(self, exit_: Exit, *events: ExitEvent) -> tuple[Effect, ...]:
        """Apply `events` to `exit_`, and return the effects. Nothing else assigns its state."""
        exit_.state, effects = apply_events(exit_.state, *events)
        if not exit_.is_open:
            self._open_exits.remove(exit_)
        return effects

    async def _dispatch_events(
        self, exit_: Exit, *events: ExitEvent, records: Sequence[ExitRecord] = ()
    ) -> None:
        """Apply `events` to `exit_`, and perform the effects. `records` are its crash records."""
        for effect in self._change_state(exit_, *events):
            match effect:
                case Effect.DISCARD_RECENT_EXIT:
                    self._lost_sessions.remove_recent_exit(self._get_resumable(exit_).session_id)
                case Effect.MARK_LOST:
                    if exit_.last_seen:
                        self._lost_sessions.add([self._get_resumable(exit_)])
                case Effect.CLEAR_CRASH_FLAG:
                    self._set_crash_flag(exit_, is_crash=False)
                case Effect.FILE_INCIDENT:
                    await self._store_incident(exit_, records, is_update=False)
                case Effect.UPDATE_INCIDENT:
                    await self._store_incident(exit_, records, is_update=True)
                case _:
                    assert_never(effect)

    async def _store_incident(
        self, exit_: Exit, records: Sequence[ExitRecord], *, is_update: bool
    ) -> None:
        incident = build_crash_incident(exit_, records, self._sessions, self._app.config)
        if not is_update:
            self._lost_sessions.add(session for session in incident.sessions if session.lost)
        sentences = await self._restart_application(exit_)
        sentences.append(f"See `irrlicht incidents {incident.incident_id}`.")
        if not is_update and self._app.config.notification.when_failed:
            notification = Notice(
                key=f"crash:{incident.application}",
                level="warning",
                title=incident.title,
                body=" ".join(sentences),
                brief="A program ended unexpectedly",
            )
            self._app.post_notification(notification)
        audit_entries = [entry for entry in self._app.audit.recent if entry.at >= exit_.snapshot.at]
        incident = incident.model_copy(update={"actions": filter_action_entries(audit_entries)})
        await store_incident(self._app.bus, self._archive, incident)
        self._set_crash_flag(exit_, is_crash=True, incident_id=incident.incident_id)

    async def _restart_application(self, exit_: Exit) -> list[str]:
        """Restart the application if configured. Return the sentences that report the result."""
        if not is_restartable(exit_.process, self._app.config):
            return []
        return [
            await restarts.restart_application(self._app, self._guardian, self._proposals, exit_)
        ]

    def _set_crash_flag(
        self, exit_: Exit, *, is_crash: bool, incident_id: str | None = None
    ) -> None:
        record = exit_.last_seen and self._sessions.get_record(exit_.last_seen.session.session_id)
        if not record or record.binding.process != exit_.process.key:
            return  # it has no session, or the session has been resumed since
        if is_crash or record.crashed:
            self._app.bus.publish(Crashed(record.id, incident_id, is_retracted=not is_crash))

    def _get_resumable(self, exit_: Exit) -> Resumable:
        assert exit_.last_seen
        return build_resumable(exit_.last_seen.session, self._sessions, exit_.snapshot.at)
