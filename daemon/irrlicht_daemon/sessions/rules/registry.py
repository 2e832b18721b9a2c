"""Store the session records, and bind each agent process to at most one live session."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace

from irrlicht_daemon.agents.session_events import Identity, Intent
from irrlicht_daemon.core.bounded_dict import put_bounded
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.sessions.rules.binding import (
    LAUNCH_WINDOW_S,
    CandidateFinder,
    ExitedProcess,
    guess_process,
    has_direct_evidence,
    should_swap_processes,
    was_prompted_during,
)
from irrlicht_daemon.sessions.rules.inputs import AgentProcess
from irrlicht_daemon.sessions.rules.record import ProcessBinding, Record
from irrlicht_daemon.sessions.rules.state_rules import (
    ResolvedState,
    RuleMatch,
    resolve_state,
    resolve_subagent_state,
)
from irrlicht_daemon.sessions.rules.turn import Turn

MAX_RETIRED = 500
MAX_EXITED_PROCESSES = 50


def make_placeholder_id(key: ProcessKey) -> str:
    """Return the id of the placeholder for the process `key`, whose session is not known yet."""
    return f"proc-{key.pid}"


class Registry:
    """The records and processes. Each method adds the sessions that it changes to `dirty_ids`."""

    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.processes: dict[ProcessKey, AgentProcess] = {}
        self.owners: dict[ProcessKey, Record] = {}
        """The session of each process. A process that is missing here has a placeholder."""
        self.retired: dict[str, float] = {}
        """When each session was cleared or replaced. Its late records must not recreate it."""
        self.dirty_ids: dict[str, None] = {}
        self._subagents: defaultdict[str, dict[str, Record]] = defaultdict(dict)
        self.watching_since = math.inf
        """The time of the first evidence. A process that exited earlier was never observed."""
        self._exited_processes: deque[ExitedProcess] = deque(maxlen=MAX_EXITED_PROCESSES)
        self._candidate_finder = CandidateFinder(
            self.records, self.processes, self.owners, self._exited_processes
        )
        self._needs_full_update = False
        """A process or a session has been added, removed or rebound, which may affect any proof."""
        self._changed_ids: set[str] = set()

    def list_subagents(self, session_id: str) -> list[Record]:
        """Return the records of the subagents of `session_id`."""
        return list(self._subagents.get(session_id, {}).values())

    def resolve_state(
        self, record: Record, now: float, trace: list[RuleMatch] | None = None
    ) -> ResolvedState:
        """Return the state of a session or subagent. Append the rules that matched to `trace`."""
        parent_id = record.identity.parent_id
        if parent_id:
            return resolve_subagent_state(record, self.records.get(parent_id), now, trace)
        return resolve_state(record, self.list_subagents(record.id), now, trace)

    def mark_dirty(self, record: Record) -> None:
        """Mark `record`, its parent and its subagents as dirty: their states are interdependent."""
        self.dirty_ids[record.id] = None
        self._changed_ids.add(record.id)
        if record.identity.parent_id:
            self.dirty_ids[record.identity.parent_id] = None
        self.dirty_ids.update(dict.fromkeys(self._subagents.get(record.id, ())))

    def register(self, identity: Identity, at: float, attached_at: float) -> Record | None:
        """Return the record for `identity`, creating it with the time `at` if necessary.

        Return None if the session or its parent was retired at or after `attached_at`.
        """
        record = self.records.get(identity.session_id)
        if record is None:
            related_ids = (identity.session_id, identity.parent_id or "")
            if any(self.retired.get(related_id, -1) >= attached_at for related_id in related_ids):
                return None
            record = Record(identity, at, at)
            self.records[record.id] = record
            record.binding.was_replaced = self.retired.pop(record.id, None) is not None
            if identity.parent_id:
                self._subagents[identity.parent_id][record.id] = record
        self.mark_dirty(record)
        return record

    def remove(self, record: Record) -> None:
        """Remove `record` and its subagents, and unbind its process."""
        self._needs_full_update = True
        self.mark_dirty(record)
        for other in self.records.values():
            if self.is_running(other) and self._candidate_finder.is_competitor(record, other):
                other.binding.ambiguous_at = max(other.binding.ambiguous_at, record.turn_at)
        del self.records[record.id]
        for child in self.list_subagents(record.id):
            self.remove(child)
        parent_id = record.identity.parent_id
        if parent_id:
            del self._subagents[parent_id][record.id]
            if not self._subagents[parent_id]:
                del self._subagents[parent_id]
            parent = self.records.get(parent_id)
            if parent:
                parent.evidence.subagents_started.pop(record.id, None)
                parent.evidence.subagents_ended.pop(record.id, None)
        self._unbind(record)

    def retire(self, session_id: str, at: float) -> None:
        """Remove `session_id`, and keep evidence from before `at` from recreating it."""
        record = self.records.get(session_id)
        if record:
            self.remove(record)
        put_bounded(self.retired, session_id, at, MAX_RETIRED)

    def mark_resumed(self, record: Record) -> None:
        """Clear the end of `record`. The hook turn and subagents from before it stay ended."""
        ended_at = record.evidence.ended_at
        if ended_at is None:
            return
        record.evidence.ended_at = None
        record.evidence.has_exit_hook = False
        if record.evidence.hook.at <= ended_at:
            record.evidence.hook = Turn()
        turn_times = {child.id: child.turn_at for child in self.list_subagents(record.id)}
        for child_id, at in (record.evidence.subagents_started | turn_times).items():
            if at <= ended_at:
                record.evidence.subagents_started.pop(child_id, None)
                record.evidence.subagents_ended[child_id] = ended_at
        if record.binding.process not in self.processes:
            record.binding.process = None
            record.binding.process_is_declared = False

    def add_process(self, process: AgentProcess) -> None:
        """Add `process`, and bind it to the most recent matching session or to a placeholder."""
        self.processes[process.key] = process
        self._needs_full_update = True
        if process.intent.is_viewer:
            return
        self._add_placeholder(process)
        unbound = [record for record in self.records.values() if self._lacks_process(record)]
        for record in sorted(unbound, key=lambda record: record.active_at, reverse=True):
            if process.key not in self.owners and guess_process(record, [process], {}):
                self.bind(record, process.key, process.started_at, guessed=True)

    def mark_as_viewer(self, process: AgentProcess, session_id: str, at: float) -> None:
        """Retire `session_id`, which `process` has handed over, and treat `process` as a viewer."""
        self.retire(session_id, at)
        self.processes[process.key] = replace(process, intent=Intent(is_viewer=True))
        self._remove_placeholder(process.key)

    def end_process(self, key: ProcessKey, at: float, *, is_clean: bool) -> None:
        """Remove the process `key`, and end its sessions at `at`. `is_clean` means status 0."""
        for other in self.records.values():
            if is_clean and other.binding.process == key:
                other.evidence.clean_exit = key
            if other.binding.server_process == key and other.evidence.ended_at is None:
                other.evidence.ended_at = at
                self.mark_dirty(other)
        self._record_exit(key, at, is_clean=is_clean)
        self.processes.pop(key, None)
        record = self.owners.pop(key, None)
        if record:
            record.evidence.ended_at = record.evidence.ended_at or at
            record.evidence.status = None
            self.mark_dirty(record)
        self._remove_placeholder(key)

    def bind_guessed_process(self, record: Record, at: float) -> None:
        """Bind `record` to its most likely process, if it needs one and there is a candidate."""
        if not self._lacks_process(record):
            return
        running = [
            candidate
            for candidate in self._candidate_finder.list_candidates(record)
            if candidate.key in self.processes
        ]
        process = guess_process(record, running, self.owners)
        if process:
            self.bind(record, process.key, at, guessed=True)
            if record.binding.process == process.key:
                self._swap_misordered_guesses(record, process)

    def discard_guess(self, record: Record) -> None:
        """Undo a guess that was made before the transcript showed when `record` opened."""
        if self._is_inferred(record) and self.is_running(record):
            record.binding.sole_candidate = None
            self._unbind(record)

    def bind(self, record: Record, key: ProcessKey, at: float, *, guessed: bool) -> None:
        """Bind `record` to the process `key`, and unbind or retire that process's previous session.

        `guessed` is False if a status file or a hook declares the process.
        """
        previous = self.owners.get(key)
        is_displaced = bool(previous and guessed and was_prompted_during(record, previous))
        self._needs_full_update |= (
            previous is not record or record.binding.process_is_declared == guessed
        )
        if previous is not record:
            self._unbind(record)
            if (
                previous
                and not previous.binding.process_is_declared
                and (is_displaced or not guessed)
            ):
                self._unbind(previous)  # the guess was wrong
            elif previous:
                self.retire(previous.id, at)
            self.owners[key] = record
            record.binding.process = key
            self.mark_resumed(record)
            self._remove_placeholder(key)
            self.mark_dirty(record)
        record.binding.process_is_declared = not guessed
        if previous and previous.id in self.records:
            self.bind_guessed_process(previous, at)
            if (
                is_displaced
                and not previous.binding.process
                and previous.evidence.transcript.state != "working"
            ):
                self.retire(previous.id, at)  # the process went back to its earlier session

    def is_running(self, record: Record) -> bool:
        """Return whether `record` has a running process and has not ended."""
        return record.binding.process in self.processes and record.evidence.ended_at is None

    def get_proven_process(self, record: Record) -> ProcessKey | None:
        """Return the running process of `record` if it is proven. Actions may use no other."""
        return record.binding.process if self._is_proven(record, self.records.values()) else None

    def update_proofs(self) -> None:
        """Recompute `process_is_proven` for the records that new evidence may affect."""
        if not self._changed_ids and not self._needs_full_update:
            return
        affected = (
            list(self.records.values())
            if self._needs_full_update
            else self._list_affected_records()
        )
        # The oldest first, since a session rules its process out only for those that open later.
        for record in sorted(affected, key=lambda record: record.first_seen):
            if self._is_inferred(record) and record.evidence.ended_at is None:
                self._update_sole_candidate(record)
        if self._needs_full_update:
            affected = list(self.records.values())
        competitors = defaultdict[ProcessKey | None, list[Record]](list)
        if affected:
            for other in self.records.values():
                if other.binding.is_placeholder:
                    continue
                for process in self._candidate_finder.list_candidates(other):
                    competitors[process.key].append(other)
        for record in affected:
            is_proven = self._is_proven(record, competitors[record.binding.process])
            if is_proven != record.binding.process_is_proven:
                record.binding.process_is_proven = is_proven
                self.dirty_ids[record.id] = None
        self._needs_full_update = False
        self._changed_ids = set()

    def _list_affected_records(self) -> list[Record]:
        """Return the records that may compete with the changed ones for a process.

        Checking only these keeps the cost of an event low when there are many sessions.
        """
        changed = [
            self.records[session_id]
            for session_id in self._changed_ids
            if session_id in self.records
        ]
        keys = {
            process.key
            for record in changed
            for process in self._candidate_finder.list_candidates(record)
        }
        directories = {record.launch_cwd for record in changed}
        records = self.records.values()
        affected = [
            record
            for record in records
            if not record.binding.process_is_proven and record.launch_cwd in directories
        ]
        are_proofs_unaffected = all(
            record.binding.process_is_proven
            and self.is_running(record)
            and keys == {record.binding.process}
            for record in changed
        )
        if not are_proofs_unaffected:
            affected += [
                record
                for record in records
                if record.binding.process in keys or record.id in self._changed_ids
            ]
        return affected

    def _is_proven(self, record: Record, competitors: Iterable[Record]) -> bool:
        if not self.is_running(record) or record.binding.process_is_declared:
            return self.is_running(record)
        if record.binding.ambiguous_at > record.attached_at:
            return False
        if (
            not record.binding.is_placeholder
            and record.binding.sole_candidate != record.binding.process
        ):
            return False
        return not any(self._candidate_finder.is_competitor(other, record) for other in competitors)

    def _is_inferred(self, record: Record) -> bool:
        """Return whether `record` is a registered top-level session with no declared process."""
        if (
            record.identity.parent_id
            or record.binding.is_placeholder
            or record.binding.process_is_declared
        ):
            return False
        return self.records.get(record.id) is record

    def _update_sole_candidate(self, record: Record) -> None:
        """Set `sole_candidate` if exactly one process can have run `record`, and bind to it."""
        candidates = self._candidate_finder.list_candidates(record)
        if len(candidates) != 1 or not self._is_conclusive(record, candidates[0]):
            record.binding.sole_candidate = None
            return
        key = candidates[0].key
        record.binding.sole_candidate = key
        if record.binding.holder == key:
            record.binding.ambiguous_at = 0
        if key not in self.processes:
            self._end_with_process(record, key)
            return
        if record.binding.process == key:
            return
        owner = self.owners.get(key)
        if owner is None or was_prompted_during(record, owner):
            self.bind(record, key, record.active_at, guessed=True)

    def _end_with_process(self, record: Record, key: ProcessKey) -> None:
        """End `record`, whose transcript was first read after the process `key` had exited."""
        for exited in self._exited_processes:
            if (
                exited.process.key == key
                and not record.binding.process
                and not record.binding.server_process
            ):
                record.binding.process = key
                record.evidence.ended_at = exited.at
                record.evidence.clean_exit = key if exited.is_clean else None
                self.mark_dirty(record)

    def _is_conclusive(self, record: Record, process: AgentProcess) -> bool:
        """Return whether it is certain that no unobserved process ran `record` instead."""
        if record.binding.sole_candidate == process.key or has_direct_evidence(record, process):
            return True
        if record.headless or process.intent.is_viewer or process.cwd is None:
            return False
        if record.binding.ambiguous_at > record.attached_at:
            return False
        predates_daemon = record.attached_at < self.watching_since
        return not predates_daemon or record.first_seen - process.started_at <= LAUNCH_WINDOW_S

    def _lacks_process(self, record: Record) -> bool:
        if record.identity.parent_id or (
            record.binding.server_process and record.evidence.ended_at is None
        ):
            return False
        return record.binding.process not in self.processes

    def _record_exit(self, key: ProcessKey, at: float, *, is_clean: bool) -> None:
        """Remember the exit of `key`, and mark the sessions that it may have run as ambiguous.

        An exit proves nothing about the remaining processes, since the session may have ended with
        it.
        """
        self._needs_full_update = True
        process = self.processes.get(key)
        owner = self.owners.get(key)
        if process is None or (owner and owner.binding.process_is_declared):
            return
        self._exited_processes.append(ExitedProcess(process, at, is_clean))
        for record in filter(self._is_inferred, self.records.values()):
            if (
                not record.binding.sole_candidate
                and process in self._candidate_finder.list_candidates(record)
            ):
                record.binding.ambiguous_at = at

    def _swap_misordered_guesses(self, record: Record, process: AgentProcess) -> None:
        for key, other in self.owners.items():
            if should_swap_processes(record, process, other, self.processes[key]):
                record.binding.process = key
                self.owners[key] = record
                other.binding.process = process.key
                self.owners[process.key] = other
                self.mark_dirty(other)
                return

    def _unbind(self, record: Record) -> None:
        key = record.binding.process
        if key and self.owners.get(key) is record:
            del self.owners[key]
            self._needs_full_update = True
            record.binding.process = None
            record.evidence.status = None
            record.binding.process_is_declared = False
            self.mark_dirty(record)
            self._add_placeholder(self.processes[key])

    def _add_placeholder(self, process: AgentProcess) -> None:
        identity = Identity(process.agent, make_placeholder_id(process.key))
        at = process.started_at
        binding = ProcessBinding(process.key, is_placeholder=True)
        record = Record(identity, at, at, binding, cwd=process.cwd)
        self.records[record.id] = record
        self.mark_dirty(record)

    def _remove_placeholder(self, key: ProcessKey) -> None:
        placeholder = self.records.get(make_placeholder_id(key))
        if placeholder and placeholder.binding.process == key:
            self.remove(placeholder)
