"""A snapshot of the machine at one time, with the history of the preceding minutes."""

import heapq
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated

from irrlicht_daemon.app import App
from irrlicht_daemon.config import Config
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.stored_model import FrozenStoredModel, stored_as
from irrlicht_daemon.core.text import format_duration, format_size
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.guardian.rules.alerts import LEVELS, Finding
from irrlicht_daemon.guardian.rules.automatic_policy import MIN_GROWTH_BYTES_PER_S
from irrlicht_daemon.guardian.rules.consumers import build_process_info, list_largest_owners
from irrlicht_daemon.guardian.rules.growth_attribution import find_offenders, format_process_label
from irrlicht_daemon.guardian.rules.growth_series import MB
from irrlicht_daemon.guardian.rules.health_levels import is_under_pressure
from irrlicht_daemon.guardian.rules.process_tree import Process
from irrlicht_daemon.guardian.rules.reducer import HistoryEntry
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_ipc.models import machine
from irrlicht_ipc.models.alerts import Alert
from irrlicht_ipc.models.incidents import Resumable
from irrlicht_ipc.models.sessions import Session

LOOKBACK_S = 600
MAX_PROCESSES = 12
MAX_SESSIONS = 100
MAX_ALERTS = 20
MIN_GROWING_FRACTION = 0.05
MAX_GROWING_RANK = 3
"""A growing process is a suspect only if it has that fraction of all memory, or this size rank."""
MIN_LARGEST_FRACTION = 0.2
"""The largest process is a suspect without growth if it has this fraction of a full machine."""
PEAK_WINDOW_S = 15
"""An exiting process releases its memory, so its last sample can be below its peak."""

_get_history_point = lru_cache(maxsize=128)(HistoryEntry.to_point)
"""Cached, because each exit retains a snapshot for 30 s, and 100 of them share their points."""


class Suspect(FrozenStoredModel):
    process: machine.Process
    name: str
    """Includes its session or application."""
    evidence: Annotated[str, stored_as("grounds")]


class LiveSession(FrozenStoredModel):
    session: Resumable
    process: ProcessKey
    transcript_path: str | None


class MachineSnapshot(FrozenStoredModel):
    at: float
    memory_total_bytes: int
    is_memory_critical: Annotated[bool, stored_as("in_danger")]
    """Whether memory was exhausted, or nearly so."""
    points: list[machine.HistoryPoint]
    """The last point is at `at`."""
    processes: list[machine.Process]
    live_sessions: Annotated[list[LiveSession], stored_as("alive")]
    alerts: list[Alert]
    suspect: Suspect | None
    has_open_turn: bool | None = None
    """Whether any session was mid-turn. None in a black box of release 0.2 or earlier."""

    @property
    def sessions(self) -> list[Resumable]:
        return [live_session.session for live_session in self.live_sessions]


def capture_snapshot(app: App, sessions: Sessions, guardian: Guardian) -> MachineSnapshot:
    """Capture the current memory, processes, sessions, alerts and suspect."""
    health = guardian.health
    process_tree = guardian.process_tree
    config = app.config
    now = app.clock()
    moments = [moment for moment in guardian.history if now - LOOKBACK_S <= moment.at < now]
    metrics = health.memory.used_pct or 0, health.swap.used_pct, health.load.avg_1m
    moments.append(HistoryEntry(now, *metrics, tuple(list_largest_owners(process_tree, 3))))
    alerts = guardian.list_alerts().alerts[:MAX_ALERTS]
    has_runaway = any(alert.kind == "runaway" and alert.level != "watching" for alert in alerts)
    live_sessions = []
    for session in sessions.list_sessions():
        process_key = sessions.get_process(session.session_id)
        if process_key:
            live_session = LiveSession(
                session=build_resumable(session, sessions, now),
                process=process_key,
                transcript_path=session.transcript_path,
            )
            live_sessions.append(live_session)
    runaways = [
        finding for finding in guardian.get_findings().values() if finding.kind == "runaway"
    ]
    return MachineSnapshot(
        at=now,
        has_open_turn=any(
            sessions.is_mid_turn(entry.session.session_id) for entry in live_sessions
        ),
        memory_total_bytes=health.memory.total_bytes,
        is_memory_critical=has_runaway
        or is_under_pressure(health)
        or health.memory.level == "critical",
        points=[_get_history_point(moment) for moment in moments],
        processes=[
            build_process_info(p, config, now)
            for p in _list_largest_processes(guardian, MAX_PROCESSES)
        ],
        live_sessions=live_sessions[:MAX_SESSIONS],
        alerts=alerts,
        suspect=find_blamed_suspect(runaways, config, now)
        or _find_growing_suspect(guardian, config)
        or _find_largest_suspect(guardian, config),
    )


def build_resumable(session: Session, sessions: Sessions, now: float) -> Resumable:
    """Return `session` with the directory and command that resume it, last seen at `now`."""
    resumption = sessions.get_resume_command(session.session_id)
    return Resumable(
        **session.model_dump(include=set(Resumable.model_fields) - {"cwd"}),
        cwd=resumption.directory if resumption else session.cwd,
        command=resumption.command if resumption else None,
        last_seen_at=now,
    )


def get_recent_peak_bytes(process: Process, now: float) -> int:
    """Return the peak memory of `process` in the PEAK_WINDOW_S before `now`."""
    changes = (process.own_series.get_change(now, span_s) for span_s in range(PEAK_WINDOW_S + 1))
    return process.memory_bytes - min(changes)


def describe_at_peak(process: Process, config: Config, now: float) -> machine.Process:
    """Describe `process`, with its recent peak memory if that is at least twice the current."""
    description = build_process_info(process, config, now)
    peak_bytes = get_recent_peak_bytes(process, now)
    if peak_bytes < 2 * description.memory_bytes:
        return description
    growth = max(0, description.growth_bytes_per_min + peak_bytes - description.memory_bytes)
    return description.model_copy(
        update={"memory_bytes": peak_bytes, "growth_bytes_per_min": growth}
    )


def find_blamed_suspect(findings: Iterable[Finding], config: Config, now: float) -> Suspect | None:
    """Return the offender of the most severe of `findings` that has one, or None."""

    def get_severity(finding: Finding) -> tuple[int, float]:
        return LEVELS.index(finding.level), finding.rate_bytes_per_s or 0

    for finding in sorted(findings, key=get_severity, reverse=True):
        if finding.offender:
            return _build_suspect(finding.offender, finding.message, config, now)
    return None


def _find_growing_suspect(guardian: Guardian, config: Config) -> Suspect | None:
    process_tree = guardian.process_tree
    total_bytes = guardian.health.memory.total_bytes
    largest_processes = _list_largest_processes(guardian, MAX_GROWING_RANK)
    for offender in find_offenders(process_tree, process_tree.sampled_at, MIN_GROWTH_BYTES_PER_S):
        if (
            offender.process in largest_processes
            or offender.memory_bytes >= MIN_GROWING_FRACTION * total_bytes
        ):
            gain = (
                f"{format_size(offender.growth.gain)} in"
                f" {format_duration(offender.growth.duration_s)}"
            )
            reason = f"{offender.describe()} grew steadily by {gain}"
            return _build_suspect(offender.process, reason, config, process_tree.sampled_at)
    return None


def _find_largest_suspect(guardian: Guardian, config: Config) -> Suspect | None:
    memory = guardian.health.memory
    for process in _list_largest_processes(guardian, 1):
        share = process.memory_bytes / memory.total_bytes
        if memory.level != "healthy" and share >= MIN_LARGEST_FRACTION:
            reason = (
                f"{format_process_label(process)} was the largest"
                f" process, with {share:.0%} of all memory"
            )
            return _build_suspect(process, reason, config, guardian.process_tree.sampled_at)
    return None


def _build_suspect(process: Process, reason: str, config: Config, now: float) -> Suspect:
    description = describe_at_peak(process, config, now)
    return Suspect(process=description, name=format_process_label(process), evidence=reason)


def _list_largest_processes(guardian: Guardian, limit: int) -> list[Process]:
    candidates = (
        process
        for process in guardian.process_tree.processes.values()
        if process.memory_bytes >= MB
    )
    return heapq.nlargest(limit, candidates, lambda process: process.memory_bytes)
