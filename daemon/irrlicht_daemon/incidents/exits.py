"""The exit of an agent or application: its classification, and its incident if it crashed."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from irrlicht_daemon.agents.base import Transcript, get_agent_home
from irrlicht_daemon.agents.registry import AGENTS, get_agent_label
from irrlicht_daemon.config import Config
from irrlicht_daemon.core.process import SHELLS, ProcessKey
from irrlicht_daemon.core.text import format_session_name
from irrlicht_daemon.guardian.rules.growth_attribution import format_process_label
from irrlicht_daemon.guardian.rules.process_names import is_interactive_shell
from irrlicht_daemon.guardian.rules.process_tree import Process
from irrlicht_daemon.incidents import evidence
from irrlicht_daemon.incidents.exit_state import ExitCause, ExitState
from irrlicht_daemon.incidents.kills import OomKill
from irrlicht_daemon.incidents.machine_snapshot import (
    MachineSnapshot,
    build_resumable,
    describe_at_peak,
)
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.sessions.rules.record_view import RecordView
from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.crash_records import ExitRecord
from irrlicht_daemon.system.opener import Desktop
from irrlicht_ipc.models.incidents import Incident, IncidentTimelineEntry
from irrlicht_ipc.models.sessions import Session

LAUNCHERS = ("npm", "npx", "pnpm", "bunx", "timeout", "time", "caffeinate")
COLLATERAL_WINDOW_S = 6
"""An agent that exits within this time of a kill may have exited because of it."""
MAX_RECORD_LEAD_S = 60
"""A crash record can precede the exit by this much, while a core dump is being written."""


@dataclass
class SessionSnapshot:
    """The state of a session when its agent was last seen running."""

    session: Session
    process: Process
    terminal_process: ProcessKey | None
    """The shell, terminal or editor that it ran in."""
    had_status_file: bool = False
    is_mid_turn: bool = False


@dataclass(eq=False)
class Exit:
    """An exit of an agent or application, and the state of its classification."""

    process: Process
    snapshot: MachineSnapshot
    """Captured just after the exit."""
    state: ExitState
    last_seen: SessionSnapshot | None = None
    """None for an application."""
    worker_pids: tuple[int, ...] = ()
    """The pids of the agent's worker processes, if its first process is only a launcher."""
    desktop: Desktop | None = None
    """The desktop of a restartable application."""
    incident_id: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def is_open(self) -> bool:
        return self.state is not ExitState.CLOSED

    @property
    def pids(self) -> tuple[int, ...]:
        return self.process.key.pid, *self.worker_pids

    @property
    def name(self) -> str:
        if not self.last_seen:
            return format_process_label(self.process)
        return (
            f"{get_agent_label(self.last_seen.session.adapter)} in"
            f" {format_session_name(self.last_seen.session)}"
        )

    @property
    def has_lost_terminal(self) -> bool:
        return bool(
            self.last_seen
            and self.last_seen.terminal_process
            and not os_api.is_alive(self.last_seen.terminal_process)
        )


def matches_name(process: Process, name: str) -> bool:
    """Return whether `name` from the config is the program, name or application of `process`."""
    process_names = process.program, process.name, process.application
    return name.casefold() in map(str.casefold, process_names)


def find_terminal_process(agent: Process) -> ProcessKey | None:
    """Return the shell, terminal or editor that `agent` runs in.

    Launchers are skipped, because they exit with the agent whatever the cause.
    """

    def is_launcher(process: Process) -> bool:
        is_script = process.program in SHELLS and not is_interactive_shell(
            process.program, process.argv
        )
        return is_script or process.program.partition(" ")[0] in LAUNCHERS

    return next(
        (process.key for process in agent.iter_ancestors() if not is_launcher(process)), None
    )


def classify_exit(
    last_seen: SessionSnapshot, snapshot: MachineSnapshot, sessions: Sessions
) -> ExitCause:
    """Return an agent's exit cause, by the evidence of its session alone.

    A terminal that exits while memory is running out was probably killed.
    """
    record = sessions.get_record(last_seen.session.session_id)
    if not record or record.evidence.has_exit_hook or _has_removed_status_file(last_seen, record):
        return ExitCause.QUIT
    has_lost_terminal = last_seen.terminal_process is not None and not os_api.is_alive(
        last_seen.terminal_process
    )
    if has_lost_terminal and not snapshot.is_memory_critical:
        return ExitCause.QUIT  # its terminal was closed, or the user logged out
    was_interrupted = last_seen.is_mid_turn and sessions.is_mid_turn(record.id, before_exit=True)
    if was_interrupted and record.evidence.clean_exit != last_seen.process.key:
        return ExitCause.CRASHED
    return ExitCause.LOST if has_lost_terminal else ExitCause.QUIT


def is_collateral_exit(
    exit_: Exit, oom_kill: OomKill, other_processes: Iterable[Process], failed_during_alert: bool
) -> bool:
    """Return whether `oom_kill` also ended the agent of `exit_`, which is not its victim.

    Under `OOMPolicy=stop`, systemd stops the victim's whole unit, gracefully enough for an agent to
    record a clean exit. The victim can also be the agent's terminal.

    `failed_during_alert` means that the agent was interrupted mid-turn, or lost its terminal,
    during resource exhaustion.
    """
    if abs(exit_.snapshot.at - oom_kill.kill.at) > COLLATERAL_WINDOW_S:
        return False
    cgroup = exit_.process.cgroup
    terminal_key = exit_.last_seen.terminal_process if exit_.last_seen else None
    if failed_during_alert or (oom_kill.victim and oom_kill.victim.key == terminal_key):
        return True
    if not cgroup or cgroup != oom_kill.cgroup:
        return False
    is_cgroup_empty = not any(
        p.cgroup == cgroup and os_api.is_alive(p.key) for p in other_processes
    )
    return is_cgroup_empty or (exit_.has_lost_terminal and oom_kill.kill.unit is not None)


def _has_removed_status_file(last_seen: SessionSnapshot, record: RecordView) -> bool:
    agent = AGENTS[record.identity.agent]
    if not last_seen.had_status_file or not record.path or not agent.status_files:
        return False
    home = get_agent_home(Transcript(agent, Path(record.path), record.identity))
    return not (home / agent.status_files.directory / f"{last_seen.process.key.pid}.json").exists()


def build_crash_incident(
    exit_: Exit, exit_records: Sequence[ExitRecord], sessions: Sessions, config: Config
) -> Incident:
    """Build the incident for the crash `exit_`. An OOM kill belongs to an episode instead."""
    process = exit_.process
    snapshot = exit_.snapshot
    last_seen = exit_.last_seen
    name = exit_.name
    sentences = [f"{exit_record.record.source} has a record of it." for exit_record in exit_records]
    lost_sessions = []
    if last_seen:
        resumable = build_resumable(last_seen.session, sessions, snapshot.at)
        lost_sessions = [resumable.model_copy(update={"lost": True})]
        if last_seen.is_mid_turn:
            activity = (
                last_seen.session.tool or last_seen.session.question or last_seen.session.reason
            )
            sentences.append(
                f"It was {last_seen.session.state} ({activity}), and that turn never ended."
            )
    if exit_records:
        title = f"{name} crashed"
        conclusion = f"{name} crashed, by the system's own record."
    else:
        title = f"{name} ended mid-turn"
        caveat = "No record that Irrlicht can read says why; a kill looks the same as a crash."
        conclusion = f"{name} ended in the middle of a turn. {caveat}"
    offender = describe_at_peak(process, config, snapshot.at)
    sentences += evidence.describe_process_size(offender)
    other_processes = [process for process in snapshot.processes if process.pid != offender.pid]
    timeline: list[IncidentTimelineEntry] = []
    for alert in snapshot.alerts:
        timeline += evidence.build_alert_timeline(alert, snapshot.at)
    timeline.append(IncidentTimelineEntry(at=snapshot.at, text=f"{title}."))
    return Incident(
        incident_id=exit_.incident_id,
        kind="crash",
        level="warning",
        title=title,
        application=process.application,
        started_at=snapshot.at,
        ended_at=snapshot.at,
        seen=True,
        conclusion=conclusion,
        evidence=[
            *sentences,
            *evidence.describe_memory(snapshot.points, snapshot.memory_total_bytes),
        ],
        culprit=offender,
        memory_total_bytes=snapshot.memory_total_bytes,
        points=snapshot.points,
        timeline=sorted(timeline, key=lambda timeline_entry: timeline_entry.at),
        processes=sorted([offender, *other_processes], key=lambda process: -process.memory_bytes),
        sessions=[*lost_sessions, *snapshot.sessions],
        diagnoses=[],
        actions=[],
        crash_records=[exit_record.record for exit_record in exit_records],
    )
