"""Adds OOM kills to episodes, matches exits to those kills, and notifies the user."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from irrlicht_daemon.app import App
from irrlicht_daemon.core.notification_events import MEMORY_NOTIFICATION_KEY, NotificationWithdrawn
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.incidents.episodes import Episode, Episodes
from irrlicht_daemon.incidents.exit_state import ExitCause, ExitState
from irrlicht_daemon.incidents.exits import (
    MAX_RECORD_LEAD_S,
    Exit,
    classify_exit,
    is_collateral_exit,
)
from irrlicht_daemon.incidents.kills import OomKill, format_kill_title
from irrlicht_daemon.incidents.machine_snapshot import describe_at_peak
from irrlicht_daemon.incidents.oom_detector import OomDetector
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.crash_records import ExitRecord
from irrlicht_ipc.models.alerts import Notice

MAX_RECORDED_KILLS = 50
KILL_NOTIFICATION_KEY = "kill"
"""It differs from the alerts' key, which the guardian withdraws when the alerts are resolved."""
NOTIFICATION_UPDATE_WINDOW_S = 60
"""A kill within this time after a notification updates it, instead of sending another."""


class RecordedKill(NamedTuple):
    oom_kill: OomKill
    episode: Episode


class OomReporter:
    def __init__(
        self,
        app: App,
        sessions: Sessions,
        guardian: Guardian,
        episodes: Episodes,
        oom_detector: OomDetector,
    ) -> None:
        self._app = app
        self._sessions = sessions
        self._guardian = guardian
        self._episodes = episodes
        self._oom_detector = oom_detector
        self._recorded_kills: deque[RecordedKill] = deque(maxlen=MAX_RECORDED_KILLS)
        self._notified_at = -math.inf

    def record_kills(
        self, records: Sequence[ExitRecord], open_exits: Sequence[Exit]
    ) -> list[Episode]:
        """Add each newly detected OOM kill to an episode, and return the changed episodes."""
        episodes = []
        for oom_kill in self._oom_detector.detect_kills(records):
            episode = self._select_episode(oom_kill, open_exits)
            if episode:
                self._add_kill(oom_kill, episode)
                episodes.append(episode)
        return episodes

    def find_kill(self, exit_: Exit) -> RecordedKill | None:
        """Return the kill whose victim is `exit_`, or else one that also ended its session."""
        exited_at = exit_.snapshot.at
        nearby_kills = [
            recorded
            for recorded in self._recorded_kills
            if abs(recorded.oom_kill.kill.at - exited_at) < MAX_RECORD_LEAD_S
        ]
        for recorded in nearby_kills:
            if recorded.oom_kill.kill.pid in exit_.pids:
                return recorded
        if (
            not nearby_kills
            or not exit_.last_seen
            or self._oom_detector.has_pending_event(exited_at)
        ):
            return None
        cause = classify_exit(exit_.last_seen, exit_.snapshot, self._sessions)
        processes = self._guardian.process_tree.processes.values()
        for recorded in nearby_kills:
            failed_during_alert = cause is not ExitCause.QUIT and recorded.episode.had_alerts
            if is_collateral_exit(exit_, recorded.oom_kill, processes, failed_during_alert):
                return recorded
        return None

    def notify_user(self, episode: Episode, restart_results: Iterable[str]) -> None:
        """Post the notification for the kills of `episode`.

        It replaces the alerts' notification, unless that names an offender that still runs.
        """
        now = self._app.clock()
        if not self._has_running_offender():
            self._app.bus.publish(NotificationWithdrawn(MEMORY_NOTIFICATION_KEY))
        sentences = [episode.format_kills(), *restart_results]
        if episode.has_resumable_losses:
            sentences.append("`irrlicht resume` brings it back.")
        sentences.append(f"See `irrlicht incidents {episode.incident_id}`.")
        notification = Notice(
            key=KILL_NOTIFICATION_KEY,
            level="warning",
            title=format_kill_title(episode.main_kill),
            body=" ".join(sentences),
            brief="A process was killed for lack of memory",
            is_update=0 <= now - self._notified_at < NOTIFICATION_UPDATE_WINDOW_S,
            is_silent=episode.had_alerts,
        )
        if not notification.is_update:
            self._notified_at = now
        self._app.post_notification(notification)

    def _select_episode(self, oom_kill: OomKill, open_exits: Sequence[Exit]) -> Episode | None:
        """Return the episode for `oom_kill`, or None if the kill is irrelevant to the user."""
        kill = oom_kill.kill
        episode = self._episodes.find_accepting("runaway", self._app.clock())
        if not self._oom_detector.affects_user(oom_kill):
            is_relevant = episode and episode.is_about_memory and kill.killer != "limit"
            return episode if is_relevant else None
        if episode:
            return episode
        # If the victim's exit was already filed as a crash, the episode replaces that incident.
        for exit_ in open_exits:
            if exit_.state is ExitState.CRASH_FILED and kill.pid in exit_.pids:
                return self._episodes.begin(kill.at, exit_.incident_id)
        return self._episodes.begin(kill.at)

    def _add_kill(self, oom_kill: OomKill, episode: Episode) -> None:
        victim = None
        if oom_kill.victim:
            victim = describe_at_peak(oom_kill.victim, self._app.config, oom_kill.kill.at)
            victim = victim.model_copy(update={"memory_bytes": oom_kill.kill.memory_bytes or 0})
        episode.add_kill(oom_kill, victim)
        self._recorded_kills.append(RecordedKill(oom_kill, episode))

    def _has_running_offender(self) -> bool:
        for finding in self._guardian.get_findings().values():
            is_runaway = finding.kind == "runaway" and finding.level != "watching"
            if is_runaway and finding.offender and os_api.is_alive(finding.offender.key):
                return True
        return False
