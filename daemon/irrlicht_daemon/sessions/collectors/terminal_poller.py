"""Polls the process of a session during a turn, and its screen while its state is uncertain.

The decisions are in `rules/poll_schedule.py` and `rules/screen_classifier.py`. The task does not
wake while all sessions are idle. Screen text is only matched against the agent's patterns.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import trio

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.screen import ScreenPatterns
from irrlicht_daemon.agents.session_events import Status
from irrlicht_daemon.config.live import SettingsUpdated
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.samples import ProcessesChanged
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.core.text import format_count
from irrlicht_daemon.sessions.collectors.agent_dirs import AgentDirs
from irrlicht_daemon.sessions.collectors.children import ChildProcessIndex
from irrlicht_daemon.sessions.events import SessionChanged
from irrlicht_daemon.sessions.rules import poll_schedule, state_rules
from irrlicht_daemon.sessions.rules.inputs import LiveReported, ProcessState, ProcessStateReported
from irrlicht_daemon.sessions.rules.poll_schedule import PollState
from irrlicht_daemon.sessions.rules.record import Record
from irrlicht_daemon.sessions.rules.screen_classifier import (
    PollReason,
    classify_screen,
    get_poll_reason,
    get_turn_event_time,
)
from irrlicht_daemon.sessions.tracker import Tracker
from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.terminals import screens
from irrlicht_daemon.system.terminals.location import Screen

TASK_NAME = "terminal"
LOADING_TIMEOUT_S = 10
"""Up to this age of a process, polling is fast until its screen matches a pattern."""
STATUS_FILE_TIMEOUT_S = 5
"""An agent has written its status file by this age, unless a dialog blocks it."""


@dataclass
class _Target:
    """One agent process and its terminal."""

    key: ProcessKey
    tty: str | None
    pane: screens.Pane | None
    poll_state: PollState = field(default_factory=PollState)
    activity_sample: list[float] | None = None
    session_state: str | None = None
    # These two are evidence timestamps, and so wall-clock times.
    turn_event_at: float = 0
    turn_end_checked_at: float = -math.inf


@dataclass(frozen=True)
class _Poll:
    record: Record
    target: _Target
    reason: PollReason


class TerminalPoller:
    def __init__(self, tracker: Tracker, agent_dirs: AgentDirs) -> None:
        self._tracker = tracker
        self._agent_dirs = agent_dirs
        self._app = tracker.app
        self._registry = tracker.registry
        self._children = ChildProcessIndex(self._registry.processes)
        self._targets: dict[ProcessKey, _Target] = {}
        self._watched_ids: set[str] = set()
        self._changed_ids = WorkQueue[str]()
        self._tick_started_at = -math.inf
        self._pane_changed_at = -math.inf
        self._fast_polling_deadline = -math.inf
        self._sleep_scope = trio.CancelScope()
        self._app.bus.subscribe(self._on_processes_changed, ProcessesChanged)
        self._app.bus.subscribe(self._on_session_changed, SessionChanged)
        self._app.bus.subscribe(lambda _: self._report_health(), SettingsUpdated)

    async def run(self) -> None:
        """Poll the watched sessions in each tick. An event advances the next tick."""
        self._report_health()
        while True:
            started_at = self._tick_started_at = trio.current_time()
            await self._poll_sessions()
            interval_s = self._get_tick_interval()
            if started_at < self._fast_polling_deadline:
                interval_s = poll_schedule.FAST_INTERVAL_S
            earliest_tick_at = started_at + min(interval_s, poll_schedule.MIN_INTERVAL_S)
            with trio.move_on_at(earliest_tick_at) as self._sleep_scope:
                await trio.sleep_forever()
            with trio.move_on_at(started_at + interval_s if self._watched_ids else math.inf):
                self._watched_ids.update(await self._changed_ids.drain())

    def _on_processes_changed(self, event: ProcessesChanged) -> None:
        for agent_key in self._children.apply_change(event):
            record = self._registry.owners.get(agent_key)
            if record and record.id in self._watched_ids:
                self._changed_ids.add(record.id)
        for key in event.removed:
            if self._targets.pop(key, None):
                self._report_health()

    def _on_session_changed(self, event: SessionChanged) -> None:
        record = self._registry.records.get(event.session.session_id)
        if not record or not record.binding.process or not self._registry.is_running(record):
            return
        target = self._targets.get(record.binding.process)
        if target is None:
            self._changed_ids.add(record.id)
            return
        state = event.session.state
        is_watched = record.id in self._watched_ids
        if not is_watched and (state != "finished" or self._is_starting(record, target)):
            self._changed_ids.add(record.id)
        if target.pane and target.turn_event_at != get_turn_event_time(record):
            self._changed_ids.add(record.id)
        if target.pane and target.session_state != state:
            target.session_state = state
            self._enable_fast_polling(target)
            self._changed_ids.add(record.id)

    def _enable_fast_polling(self, target: _Target) -> None:
        deadline = trio.current_time() + poll_schedule.FAST_POLLING_DURATION_S
        self._fast_polling_deadline = target.poll_state.fast_polling_deadline = deadline
        next_tick_at = self._tick_started_at + poll_schedule.FAST_INTERVAL_S
        self._sleep_scope.deadline = min(self._sleep_scope.deadline, next_tick_at)

    def _get_tick_interval(self) -> float:
        return poll_schedule.get_poll_interval(self._tick_started_at - self._pane_changed_at)

    def _mark_changed(self, target: _Target) -> None:
        target.poll_state.changed_at = trio.current_time()
        if target.pane:
            self._pane_changed_at = target.poll_state.changed_at

    async def _poll_sessions(self) -> None:
        self._watched_ids.update(self._changed_ids.drain_nowait())
        polls = []
        for session_id in list(self._watched_ids):
            record = self._registry.records.get(session_id)
            if record is None:
                self._watched_ids.remove(session_id)
                continue
            poll = self._poll_process(record)
            if poll:
                polls.append(poll)
        due_polls = {
            poll.target.pane: poll for poll in polls if poll.target.pane and self._is_due(poll)
        }
        if not due_polls:
            return
        captured_at = self._app.clock()
        for pane, result in (await screens.capture_panes(due_polls)).items():
            self._apply_capture(due_polls[pane], result, captured_at)
        self._report_health()

    def _poll_process(self, record: Record) -> _Poll | None:
        """Report the process state. Return a poll if the screen is needed and readable."""
        key = record.binding.process
        if not key or not self._registry.is_running(record):
            self._stop_watching(record)
            return None
        target = self._targets.get(key) or self._add_target(key)
        if target.turn_event_at != get_turn_event_time(record):
            target.turn_event_at = get_turn_event_time(record)
            self._mark_changed(target)
        timestamp = self._app.clock()
        reported_state = state_rules.resolve_reported_state(
            record, self._registry.list_subagents(record.id), timestamp
        )
        reason = get_poll_reason(
            record,
            reported_state,
            _get_patterns(record),
            timestamp,
            is_starting=self._is_starting(record, target),
            has_pane=target.pane is not None,
            turn_end_checked_at=target.turn_end_checked_at,
        )
        if not reason and not state_rules.is_mid_turn(reported_state, record):
            self._stop_watching(record)
            return None

        jobs = [
            os_api.read_job_state(process.pid)
            for process in (key, *self._children.list_workers(key))
        ]
        is_foreground = jobs[0].is_in_foreground and target.tty is not None
        is_allowed = self._app.config.general.read_terminals and record.binding.process_is_proven
        is_readable = target.pane is not None and is_foreground and is_allowed
        is_blocked = False
        if reason is PollReason.STARTUP and is_foreground:
            has_no_screen = not is_readable or bool(target.poll_state.error)
            is_blocked = has_no_screen and self._is_status_file_overdue(record, key)
        if is_blocked:
            deadline = trio.current_time() + poll_schedule.STARTUP_TIMEOUT_S
            target.poll_state.startup_deadline = deadline
        is_stopped = any(job.is_stopped for job in jobs)
        self._report_process(record, target, is_stopped=is_stopped, is_blocked=is_blocked)

        if reason and is_readable:
            return _Poll(record, target, reason)
        if reason is PollReason.STARTUP:
            target.poll_state.was_checked = True
        elif reason is PollReason.TURN_END:
            target.turn_end_checked_at = self._app.clock()
        self._report_status(record, None)
        return None

    def _add_target(self, key: ProcessKey) -> _Target:
        tty = os_api.get_terminal(key.pid)
        target = self._targets[key] = _Target(key, tty, screens.find_pane(key.pid) if tty else None)
        if tty:
            started_at = trio.current_time() - self._get_process_age(key)
            target.poll_state.startup_deadline = started_at + poll_schedule.STARTUP_TIMEOUT_S
        self._mark_changed(target)
        self._report_health()
        return target

    def _is_starting(self, record: Record, target: _Target) -> bool:
        """Return whether the process has done no work yet, and may show a startup dialog."""
        process = self._registry.processes.get(target.key)
        if not process or record.evidence.status:
            return False
        worked_at = (
            record.evidence.transcript.at if record.evidence.transcript.state != "finished" else 0
        )
        if max(record.evidence.prompted_at, worked_at) > process.started_at:
            return False
        return target.poll_state.is_starting(trio.current_time())

    def _is_status_file_overdue(self, record: Record, key: ProcessKey) -> bool:
        """Return whether the status file is missing although the agent has a directory for it."""
        if not record.binding.is_placeholder or self._get_process_age(key) < STATUS_FILE_TIMEOUT_S:
            return False
        roots = self._agent_dirs.get_roots(self._app.config)
        return any(
            root.has_status_files and root.agent.name == record.identity.agent for root in roots
        )

    def _get_process_age(self, key: ProcessKey | None) -> float:
        process = self._registry.processes.get(key) if key else None
        return self._app.clock() - process.started_at if process else math.inf

    def _is_due(self, poll: _Poll) -> bool:
        """Return whether this tick captures the screen. This may replace the activity sample."""
        target, state = poll.target, poll.target.poll_state
        debounce_remaining_s = 0.0
        if poll.reason is not PollReason.TURN_END:
            may_continue = poll.record.evidence.transcript.may_continue
            debounce_s = (
                state_rules.NEXT_RECORD_TIMEOUT_S if may_continue else poll_schedule.DEBOUNCE_S
            )
            event_age_s = self._app.clock() - target.turn_event_at
            debounce_remaining_s = poll_schedule.get_debounce_remaining(event_age_s, debounce_s)
        now = trio.current_time()
        next_poll_at = poll_schedule.get_next_poll_time(
            state,
            now,
            tick_interval_s=self._get_tick_interval(),
            debounce_remaining_s=debounce_remaining_s,
        )
        if now < next_poll_at:
            return False
        if state.error or state.is_fast_polling(now):
            return True
        previous_sample = target.activity_sample
        target.activity_sample = self._sample_activity(target)
        was_active = target.activity_sample != previous_sample
        return was_active or not poll_schedule.requires_activity(state, now)

    def _sample_activity(self, target: _Target) -> list[float]:
        """Return CPU times and terminal timestamps, which change on any output or key press."""
        stats = [
            os_api.read_stat(key.pid)
            for key in (target.key, *self._children.list_workers(target.key))
        ]
        sample = [stat.cpu_s for stat in stats if stat]
        with suppress(OSError):
            device = Path(target.tty or "").stat()
            sample += [device.st_atime, device.st_mtime]
        return sample

    def _apply_capture(self, poll: _Poll, result: Screen | str | None, captured_at: float) -> None:
        """Report what `result` proves. It is a screen, an error, or None for a closed pane."""
        record, target, state = poll.record, poll.target, poll.target.poll_state
        patterns = _get_patterns(record)
        screen_state = None
        if patterns and isinstance(result, Screen):
            children = (
                record.evidence.process_state.children if record.evidence.process_state else ()
            )
            runs_command = any(child.started_at > record.evidence.prompted_at for child in children)
            screen_state = patterns.classify_screen(
                result.title, result.text, runs_command=runs_command
            )
        is_unrecognized = isinstance(result, Screen) and screen_state is None
        is_loading = is_unrecognized and poll.reason is PollReason.STARTUP
        if is_loading or screen_state != state.screen_state:
            self._mark_changed(target)
        is_new_process = self._get_process_age(record.binding.process) < LOADING_TIMEOUT_S
        if is_loading and patterns and patterns.startup and is_new_process:
            self._enable_fast_polling(target)
        now = trio.current_time()
        state.record_poll(screen_state, result if isinstance(result, str) else None, now)
        if poll.reason is PollReason.TURN_END:
            target.turn_end_checked_at = captured_at
            if is_unrecognized:
                return  # a dialog that the user opened hides the status, so keep the last one
        status = classify_screen(
            screen_state,
            poll.reason,
            patterns,
            unchanged_s=now - state.changed_at,
            captured_at=captured_at,
        )
        self._report_status(record, status)

    def _stop_watching(self, record: Record) -> None:
        """Withdraw the reports, except a finished status: only it records a dismissed plan."""
        self._watched_ids.discard(record.id)
        self._report_process_state(record, None)
        screen_status = record.evidence.live.get("terminal")
        is_finished = screen_status is not None and screen_status.state == "finished"
        if not (is_finished and self._registry.is_running(record)):
            self._report_status(record, None)

    def _report_status(self, record: Record, status: Status | None) -> None:
        previous = record.evidence.live.get("terminal")
        if previous == status:
            return
        is_repeat = previous and status and previous.reason == status.reason
        if not (previous and is_repeat and state_rules.is_screen_current(previous, record)):
            self._tracker.apply(LiveReported(record.id, "terminal", status))

    def _report_process(
        self, record: Record, target: _Target, *, is_stopped: bool, is_blocked: bool
    ) -> None:
        previous_suspended_at = (
            record.evidence.process_state.suspended_at if record.evidence.process_state else None
        )
        suspended_at = None
        if is_stopped:
            suspended_at = previous_suspended_at or self._app.clock()
        if record.evidence.process_state and suspended_at != previous_suspended_at:
            self._mark_changed(target)
        commands = self._children.list_commands(target.key)
        self._report_process_state(record, ProcessState(commands, suspended_at, is_blocked))

    def _report_process_state(self, record: Record, process_state: ProcessState | None) -> None:
        if process_state != record.evidence.process_state:
            self._tracker.apply(ProcessStateReported(record.id, process_state))

    def _report_health(self) -> None:
        errors = (target.poll_state.error for target in self._targets.values())
        self._app.supervisor.set_error(TASK_NAME, next(filter(None, errors), None))
        panes = [target.pane for target in self._targets.values() if target.tty]
        readable_count = sum(pane is not None for pane in panes)
        if not self._app.config.general.read_terminals:
            detail = "not read, since general.read_terminals is off"
        elif not panes:
            detail = "no agent runs in one"
        else:
            detail = (
                f"the screens of {readable_count} of"
                f" {format_count(len(panes), 'agent')} can be read"
            )
        self._app.supervisor.set_detail(TASK_NAME, detail)


def _get_patterns(record: Record) -> ScreenPatterns | None:
    support = AGENTS[record.identity.agent].screen
    return support.patterns if support else None
