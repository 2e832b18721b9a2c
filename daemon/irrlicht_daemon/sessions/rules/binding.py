"""Infer which process runs a session, when no status file or hook declares it.

`CandidateFinder` lists the processes that cannot be ruled out; only that can lead to a proof.
`guess_process` selects the most likely candidate for the session view.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.sessions.rules.inputs import AgentProcess
from irrlicht_daemon.sessions.rules.record import Record

CLOCK_TOLERANCE_S = 0.5
"""Process start times and file times come from clocks with different resolutions."""
SIMULTANEOUS_LAUNCH_S = 2.0
"""Agents launched this close together most likely open their sessions in the same order."""
LAUNCH_WINDOW_S = 10.0
"""An agent opens its first session within this time. Codex takes 4 s when it starts its server."""


@dataclass(frozen=True)
class ExitedProcess:
    """A process that exited at `at`. `is_clean` means with status 0."""

    process: AgentProcess
    at: float
    is_clean: bool


@dataclass(frozen=True)
class CandidateFinder:
    """Rules out processes by evidence only, never by a guess about another session."""

    records: Mapping[str, Record]
    processes: Mapping[ProcessKey, AgentProcess]
    owners: Mapping[ProcessKey, Record]
    exited_processes: Collection[ExitedProcess]

    def list_candidates(self, record: Record) -> list[AgentProcess]:
        """Return the processes, exited ones too, that may have run `record` at `attached_at`."""
        binding = record.binding
        declared = binding.process if binding.process_is_declared else None
        for key in (declared, binding.holder, binding.sole_candidate):
            if key and key in self.processes:
                return [self.processes[key]]
        ended_at = record.evidence.ended_at
        has_ended = ended_at is not None and ended_at >= record.evidence.prompted_at
        if has_ended and (binding.sole_candidate or binding.process_is_declared):
            return []
        exited = [
            entry.process for entry in self.exited_processes if entry.at >= record.attached_at
        ]
        candidates = [
            process
            for process in (*self.processes.values(), *exited)
            if _is_compatible(process, record) and not self._was_occupied(process, record)
        ]
        if binding.was_replaced:
            return candidates  # so neither arguments nor launch times show which process has it now
        explicit = [process for process in candidates if _has_id_argument(process, record)]
        if explicit:
            return explicit
        if any(was_opened_at_launch(record, process) for process in candidates):
            return [
                process
                for process in candidates
                if _was_started_before(process, record) or process.intent.resumes
            ]
        return candidates

    def is_competitor(self, other: Record, record: Record) -> bool:
        """Return whether the process that is bound to `record` may be running `other` by now."""
        return (
            other is not record
            and other.identity.agent == record.identity.agent
            and not (other.identity.parent_id or other.headless or other.binding.is_placeholder)
            and other.turn_at >= record.attached_at
            and any(
                process.key == record.binding.process for process in self.list_candidates(other)
            )
        )

    def _was_occupied(self, process: AgentProcess, record: Record) -> bool:
        """Return whether `process` declares a session, or ran one across the start of `record`."""
        owner = self.owners.get(process.key)
        if owner and owner.binding.process_is_declared:
            return True
        return any(
            other.binding.sole_candidate == process.key and was_prompted_during(other, record)
            for other in self.records.values()
        )


def guess_process(
    record: Record, processes: Iterable[AgentProcess], owners: Mapping[ProcessKey, Record]
) -> AgentProcess | None:
    """Return the process among `processes` that most likely runs `record`.

    Prefer one without a session in `owners`, and then one whose session `record` has replaced.
    """
    candidates = [process for process in processes if _could_run(process, record)]
    holders = [process for process in candidates if process.key == record.binding.holder]
    candidates = holders or candidates
    if record.worktree_of:
        unbound_creators = [
            process
            for process in candidates
            if process.intent.makes_worktree and process.key not in owners
        ]
        candidates = unbound_creators or candidates

    unbound = [process for process in candidates if process.key not in owners]
    for process in unbound:
        if _has_id_argument(process, record):
            return process
    launched = [process for process in candidates if was_opened_at_launch(record, process)]
    if not any(process in unbound for process in launched):
        wrongly_bound = [
            process for process in launched if was_prompted_during(record, owners[process.key])
        ]
        if wrongly_bound:
            return max(wrongly_bound, key=lambda process: process.started_at)
    if unbound:
        earlier = [
            process for process in unbound if _was_started_before(process, record)
        ] or unbound
        latest_start = max(process.started_at for process in earlier)
        simultaneous = [
            process
            for process in earlier
            if latest_start - process.started_at < SIMULTANEOUS_LAUNCH_S
        ]
        return min(simultaneous, key=lambda process: (process.started_at, process.key))
    replaceable = [
        process for process in candidates if _may_have_replaced(record, owners[process.key])
    ]
    return max(replaceable, key=lambda process: owners[process.key].turn_at, default=None)


def should_swap_processes(
    record: Record, process: AgentProcess, other: Record, other_process: AgentProcess
) -> bool:
    """Return whether `record` and `other` should exchange their guessed processes.

    Sessions open in the order in which their processes were launched.
    """
    open_time_difference = record.first_seen - other.first_seen
    start_time_difference = process.started_at - other_process.started_at
    if open_time_difference * start_time_difference >= 0:
        return False
    return _can_rebind(record, process, other_process) and _can_rebind(
        other, other_process, process
    )


def _can_rebind(record: Record, current: AgentProcess, replacement: AgentProcess) -> bool:
    """Return whether `current` is only a guess, and `replacement` is at least as plausible."""
    return (
        not record.binding.process_is_declared
        and current.key not in (record.binding.holder, record.binding.sole_candidate)
        and not _has_id_argument(current, record)
        and _could_run(replacement, record)
        and _was_started_before(replacement, record)
        and (was_opened_at_launch(record, replacement) or not was_opened_at_launch(record, current))
    )


def was_prompted_during(record: Record, other: Record) -> bool:
    """Return whether `record` was prompted after `other` opened, so `other` did not replace it."""
    overlaps = record.first_seen < other.first_seen < record.evidence.prompted_at
    return overlaps and not other.binding.process_is_declared


def was_opened_at_launch(record: Record, process: AgentProcess) -> bool:
    """Return whether `record` opened within `LAUNCH_WINDOW_S` of the start of `process`."""
    return -CLOCK_TOLERANCE_S <= record.first_seen - process.started_at <= LAUNCH_WINDOW_S


def has_direct_evidence(record: Record, process: AgentProcess) -> bool:
    """Return whether `process` has the transcript of `record` open, or its id as an argument."""
    return record.binding.holder == process.key or (
        _has_id_argument(process, record) and not record.binding.was_replaced
    )


def _has_id_argument(process: AgentProcess, record: Record) -> bool:
    """Return whether the session id is in an option value or a path.

    Arguments with spaces are skipped, since a prompt may mention any session.
    """
    words = (argument for argument in process.argv if " " not in argument)
    return not process.intent.forks and any(record.id in word for word in words)


def _was_started_before(process: AgentProcess, record: Record) -> bool:
    return process.started_at <= record.first_seen + CLOCK_TOLERANCE_S


def _is_compatible(process: AgentProcess, record: Record) -> bool:
    """Return whether the agent, start time, mode and directory of `process` match `record`."""
    if process.agent != record.identity.agent:
        return False
    if process.started_at > record.active_at + CLOCK_TOLERANCE_S:
        return False
    if _has_id_argument(process, record):
        return True
    if process.intent.is_headless not in (None, record.headless):
        return False
    if process.cwd is None:
        return True
    if record.worktree_of in PurePath(process.cwd).parts:
        return True
    return not process.intent.makes_worktree and process.cwd in (record.launch_cwd, record.cwd)


def _could_run(process: AgentProcess, record: Record) -> bool:
    """Return whether `process` is an acceptable guess, which is stricter than being compatible."""
    if record.binding.holder == process.key:
        return True
    ended_at = record.evidence.ended_at
    if ended_at is not None and not ended_at < process.started_at < record.evidence.prompted_at:
        return False
    has_location = process.cwd is not None or _has_id_argument(process, record)
    return has_location and not process.intent.is_viewer and _is_compatible(process, record)


def _may_have_replaced(record: Record, owner: Record) -> bool:
    """Return whether `record` became active only after `owner` was idle, as after `/clear`."""
    is_idle = owner.evidence.ended_at is not None or owner.evidence.transcript.state != "working"
    is_replaceable = is_idle and not owner.binding.process_is_declared
    return is_replaceable and not record.headless and owner.turn_at < record.attached_at
