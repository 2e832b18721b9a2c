"""Read-only queries about the sessions, for other features."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from irrlicht_daemon.agents.base import Transcript
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.text import format_project_branch
from irrlicht_daemon.sessions.resume_command import ResumeCommand, build_record_resume_command
from irrlicht_daemon.sessions.rules.inputs import AgentProcess
from irrlicht_daemon.sessions.rules.record_view import RecordView
from irrlicht_daemon.sessions.rules.reducer import SessionReducer
from irrlicht_daemon.sessions.rules.registry import make_placeholder_id
from irrlicht_daemon.sessions.rules.state_rules import is_mid_turn, resolve_state
from irrlicht_ipc import naming
from irrlicht_ipc.models.sessions import Session, ShownParams
from irrlicht_ipc.protocol import ErrorCode, RpcError
from irrlicht_ipc.reasons import Reason


class RunningAgent(NamedTuple):
    """An agent process and the session that it runs."""

    key: ProcessKey
    session_id: str
    project_branch: str | None
    """Its project and branch, once they are known."""


class Sessions:
    """The read-only interface to the session tracker."""

    def __init__(self, reducer: SessionReducer, clock: Callable[[], float]) -> None:
        self._reducer = reducer
        self._registry = reducer.registry
        self._clock = clock

    def list_sessions(self) -> list[Session]:
        """Return all sessions. Those that need the user come first."""
        return self._reducer.list_sessions(self._clock())

    def get(self, session_id: str) -> Session | None:
        """Return the session with exactly this `session_id`, or None."""
        return self._reducer.get_session(session_id, self._clock())

    def list_queue(self) -> list[Session]:
        """Return the sessions that need the user, the most urgent first."""
        return [session for session in self.list_sessions() if session.need]

    def find(self, name: str) -> Session:
        """Return the session that a client's `name` refers to, preferring live sessions.

        Raise RpcError unless exactly one session matches.
        """
        if not name:  # an unset variable in a script must not select the only session
            raise RpcError(ErrorCode.INVALID_PARAMS, "session_id is empty")
        session = self.get(name) or select_session(name, self.list_sessions())
        if not session:
            raise RpcError(ErrorCode.NOT_FOUND, f"no session {name[:80]!r}; see `irrlicht ls`")
        return session

    def find_unchanged(self, params: ShownParams) -> Session:
        """Return the session in `params`. Raise RpcError if its `state_since` is outdated."""
        session = self.find(params.session_id)
        if params.state_since not in (None, session.state_since):
            raise RpcError(ErrorCode.REFUSED, "the session has moved on since it was shown")
        return session

    def get_transcript(self, session_id: str) -> Transcript | None:
        """Return the transcript of `session_id`, or None if none is known."""
        record = self.get_record(session_id)
        if not record or not record.path:
            return None
        return Transcript(AGENTS[record.identity.agent], Path(record.path), record.identity)

    def list_subagents(self, session_id: str) -> Sequence[RecordView]:
        """Return the records of the subagents of `session_id`."""
        return self._registry.list_subagents(session_id)

    def get_record(self, session_id: str) -> RecordView | None:
        """Return a read-only view of the session's record."""
        return self._registry.records.get(session_id)

    @property
    def agent_processes(self) -> Mapping[ProcessKey, AgentProcess]:
        return self._registry.processes

    def iter_running_agents(self) -> Iterator[RunningAgent]:
        """Yield each agent process, with the id of its session or placeholder."""
        for key in self._registry.processes:
            owner = self._registry.owners.get(key)
            session_id = owner.id if owner else make_placeholder_id(key)
            record = self.get_record(session_id)
            checkout = self._reducer.checkouts.get(record.cwd or "") if record else None
            name = format_project_branch(checkout.project, checkout.branch) if checkout else None
            yield RunningAgent(key, session_id, name)

    def build_distinguishing_labels(self, session_ids: Sequence[str]) -> dict[str, str]:
        """Return a label for each of `session_ids`: its agent, and if necessary its pane or pid."""
        records = list(filter(None, map(self.get_record, session_ids)))
        agent_counts = Counter(record.identity.agent for record in records)
        labels = {}
        for record in records:
            label = AGENTS[record.identity.agent].label
            if agent_counts[record.identity.agent] > 1:
                process = record.binding.process
                pid_label = f"pid {process.pid}" if process else None
                label = f"{label}, {record.pane or pid_label}"
            labels[record.id] = label
        return labels

    def get_process(self, session_id: str) -> ProcessKey | None:
        """Return the process of a running top-level session. It may be a guess."""
        record = self._registry.records.get(session_id)
        if not record or not self._registry.is_running(record) or record.identity.parent_id:
            return None
        return record.binding.process

    def get_proven_process(self, session_id: str) -> ProcessKey | None:
        """Return the process of `session_id` only if it is proven. Actions must use this method."""
        record = self._registry.records.get(session_id)
        return self._registry.get_proven_process(record) if record else None

    def get_resume_command(self, session_id: str) -> ResumeCommand | None:
        """Return the command that resumes `session_id`, or None if there is nothing to resume."""
        record = self.get_record(session_id)
        return build_record_resume_command(record, self._registry) if record else None

    def is_mid_turn(self, session_id: str, *, before_exit: bool = False) -> bool:
        """Return whether the session is mid-turn.

        With `before_exit`, ignore the exit and use the records read since, which may end the turn.
        """
        record = self._registry.records.get(session_id)
        if not record:
            return False
        if before_exit:
            evidence = replace(record.evidence, ended_at=None, live={}, process_state=None)
            record = replace(record, evidence=evidence)
        resolved = resolve_state(record, self._registry.list_subagents(session_id), self._clock())
        return is_mid_turn(resolved, record)


def match_sessions(name: str, sessions: Sequence[Session]) -> list[Session]:
    """Return the session with the id `name`, or else all that `name` can refer to.

    An exited session yields its project and branch name to a live one, but not its id prefix.
    """
    exact_matches = [session for session in sessions if session.session_id == name]
    if exact_matches:
        return exact_matches
    matches = [
        session
        for session in naming.find_matching_sessions(name, sessions)
        if not session.parent_session_id or naming.is_id_prefix(name, session)
    ]
    if all(session.reason == Reason.EXITED for session in matches):
        return matches
    return [
        session
        for session in matches
        if session.reason != Reason.EXITED or naming.is_id_prefix(name, session)
    ]


def require_unique(name: str, candidates: Sequence[naming.AgentSession]) -> None:
    """Raise an RpcError that lists the `candidates` for `name` if there are several."""
    if len(candidates) > 1:
        raise RpcError(ErrorCode.INVALID_PARAMS, naming.format_ambiguity_error(name, candidates))


def select_session(name: str, sessions: Sequence[Session]) -> Session | None:
    """Return the session that `name` refers to. Raise RpcError if it is ambiguous."""
    matches = match_sessions(name, sessions)
    require_unique(name, matches)
    return next(iter(matches), None)
