"""Attributes orphaned processes to their sessions, and persists that across daemon restarts."""

from typing import Annotated

import trio

from irrlicht_daemon.app import App
from irrlicht_daemon.core.bounded_dict import put_bounded
from irrlicht_daemon.core.process import INIT_PID, ProcessKey
from irrlicht_daemon.core.samples import ProcessesChanged
from irrlicht_daemon.core.stored_model import StoredModel, stored_as
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.guardian.events import LeftoversUpdated
from irrlicht_daemon.guardian.monitor import Monitor
from irrlicht_daemon.guardian.rules import lineage
from irrlicht_daemon.guardian.rules.lineage import AgentRun, Orphan
from irrlicht_daemon.guardian.rules.process_names import is_interactive_shell
from irrlicht_daemon.guardian.rules.process_tree import Origin, Process
from irrlicht_daemon.sessions.collectors.process_scanner import (
    SHARED_PARENT_NAMES,
    is_user_environment,
)
from irrlicht_daemon.sessions.events import SessionChanged, SessionDeleted
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.storage.state_file import StateFile, unwrap_content
from irrlicht_daemon.system import os_api
from irrlicht_ipc.models.alerts import LeftoverList

TRACE_INTERVAL_S = 1
RUN_RETENTION_S = 60
"""The record of an agent with no live descendants is deleted this long after its exit."""
MAX_DESCENDANTS = 500
MAX_SESSIONS = 100


class _StoredLeftovers(StoredModel, LeftoverList):
    """Extends the socket's model, so the inherited keys are released names."""

    boot_id: str | None = None
    agent_runs: Annotated[list[AgentRun], stored_as("runs")] = []


class OrphanTracer:
    """Tracks agent runs and their descendants in `leftovers.json`."""

    def __init__(self, app: App, sessions: Sessions, monitor: Monitor) -> None:
        self._app = app
        self._sessions = sessions
        self._monitor = monitor
        self._tree = monitor.reducer.process_tree
        path = app.paths.state / "leftovers.json"
        self._file = StateFile(
            path, _StoredLeftovers, app.make_warning_reporter("leftovers"), [unwrap_content]
        )
        self._saved: _StoredLeftovers | None = None
        self._boot_id: str | None = None
        self._runs: dict[ProcessKey, AgentRun] = {}
        self._origins: dict[ProcessKey, Origin] = {}
        self._orphans: dict[Process, Orphan | None] = {}
        """The orphans with no session yet, each read once. None if it has no marker, as most do."""
        self._server_terminals: dict[Process, set[str]] = {}
        self._ambiguous_origins: dict[Origin, list[AgentRun]] = {}
        """The candidate runs of each ambiguous origin, which ends when all of them have ended."""
        self._changed: WorkQueue[None] = WorkQueue()
        self._session_signatures: dict[str, object] = {}
        self._is_restored = False
        self._save_lock = trio.Lock()
        app.bus.subscribe(self._on_processes_changed, ProcessesChanged)
        app.bus.subscribe(self._on_session_changed, SessionChanged)
        app.bus.subscribe(lambda _: self._changed.add(None), LeftoversUpdated)

    async def run(self) -> None:
        """Restore the stored state, then trace and save after each change."""
        self._boot_id = boot_id = await os_api.read_boot_id()
        if not self._is_restored:
            self._is_restored = True
            self._app.state_loader.load(self._file, lambda stored: self._restore(stored, boot_id))
        try:
            while True:
                self._trace()
                await self._save(boot_id)
                await trio.sleep(TRACE_INTERVAL_S)
                await self._changed.drain()
        finally:
            await self._save(boot_id)

    def _on_processes_changed(self, event: ProcessesChanged) -> None:
        """Trace synchronously: an agent may exit, or a caller be checked, before `run` resumes."""
        for new_process in event.added:
            process = self._tree.get(new_process.key)
            if process:
                self._orphans.pop(process, None)
        self._trace()
        self._changed.add(None)

    def _on_session_changed(self, event: SessionChanged) -> None:
        """Record the session id now, since its agent may exit before the next sample."""
        session = event.session
        session_id = session.session_id
        key = self._sessions.get_process(session_id)
        if key:
            self._record_session(key, session_id)
            origin = self._tree.origins.get(key)
            if origin:
                origin.session_id = session_id
        signature = session.pid, session.pid_proven, session.state, session.project, session.branch
        if self._session_signatures.pop(session_id, None) != signature:
            self._changed.add(None)
        if not isinstance(event, SessionDeleted):
            self._session_signatures[session_id] = signature

    def _record_session(self, key: ProcessKey, session_id: str) -> None:
        run = self._runs.get(key)
        if run and not run.sessions.get(session_id):
            is_proven = self._sessions.get_proven_process(session_id) == key
            put_bounded(run.sessions, session_id, is_proven, MAX_SESSIONS)

    def _restore(self, stored: _StoredLeftovers, boot_id: str | None) -> None:
        """Merge `stored`, unless it is from another boot, whose process keys are invalid."""
        self._saved = stored
        self._changed.add(None)
        if stored.boot_id not in (None, boot_id):
            return
        self._runs |= {run.key: run.model_copy(deep=True) for run in stored.agent_runs}
        self._origins.clear()
        self._sync_runs()
        self._monitor.apply(stored)

    def _trace(self) -> None:
        self._sync_runs()
        if self._is_restored and self._runs:  # Until then the parent may be missing.
            self._claim_orphans()
        for origin, runs in self._ambiguous_origins.items():
            origin.session_id, origin.session_name = runs[0].session_id, runs[0].session_name
            end_times = [run.ended_at for run in runs if run.ended_at is not None]
            origin.ended_at = max(end_times) if len(end_times) == len(runs) else None

    def _sync_runs(self) -> None:
        for key in self._tree.origins.keys() - self._runs.keys():
            agent = self._sessions.agent_processes.get(key)
            context = os_api.read_context(key.pid)
            if agent and context and context.env:
                self._runs[key] = AgentRun(
                    key=key,
                    agent=agent.agent,
                    cwd=agent.cwd,
                    terminal_markers=lineage.hash_terminal_markers(context.env),
                    inherited_markers=lineage.hash_agent_markers(context.env),
                )
        for key, run in self._runs.items():
            origin = self._origins.get(key) or self._attach_run(run)
            if origin:
                run.session_id, run.session_name = origin.session_id, origin.session_name
                run.ended_at = origin.ended_at
        for key, session_id, _ in self._sessions.iter_running_agents():
            self._record_session(key, session_id)

    def _attach_run(self, run: AgentRun) -> Origin | None:
        """Return the origin of `run`, and reassign its stored descendants to it.

        Return None if the agent is alive but has not been detected again yet.
        """
        origin = self._tree.origins.get(run.key)
        if not origin:
            if os_api.is_alive(run.key):
                return None
            ended_at = run.ended_at or self._app.clock()
            origin = Origin(run.key, run.session_id, run.session_name, ended_at)
        for key, evidence in run.descendants:
            process = self._tree.get(key)
            if process and process.origin is origin:
                process.origin_evidence = evidence
            elif process and _is_claimable(process):
                self._tree.claim(process, origin, evidence)
        self._origins[run.key] = origin
        return origin

    def _claim_orphans(self) -> None:
        processes = self._tree.processes.values()
        self._orphans = {
            process: self._orphans[process]
            if process in self._orphans
            else self._read_orphan(process)
            for process in processes
            if _is_claimable(process) and _is_reparented(process)
        }
        self._update_server_terminals()
        server_terminals = set[str]().union(*self._server_terminals.values())
        for process, orphan in self._orphans.items():
            if not orphan or process.origin:
                continue
            markers = {
                name: self._get_main_session_id(value) for name, value in orphan.markers.items()
            }
            parentage = lineage.find_parentage(
                orphan._replace(markers=markers), self._runs.values(), server_terminals
            )
            if not parentage:
                continue
            if len(parentage.runs) > 1:
                ambiguous_origin = Origin(
                    None, parentage.runs[0].session_id, parentage.runs[0].session_name
                )
                self._ambiguous_origins[ambiguous_origin] = parentage.runs
                self._tree.claim(process, ambiguous_origin, parentage.evidence)
            elif parentage.runs[0].key in self._origins:
                self._tree.claim(process, self._origins[parentage.runs[0].key], parentage.evidence)

    def _update_server_terminals(self) -> None:
        """Cache the terminal markers of the agents' servers while an orphan has a marker."""
        if not any(self._orphans.values()):
            self._server_terminals = {}
            return
        self._server_terminals = {
            server: self._server_terminals.get(server)
            or lineage.hash_terminal_markers(_read_environment(server))
            for server in self._tree.processes.values()
            if server.role == "host"
        }

    def _read_orphan(self, process: Process) -> Orphan | None:
        """Read the agent markers in the environment of `process`, or return None if it has none.

        A marker that its adoptive parent or an interactive shell also has was only inherited, and
        is ignored.
        """
        context = os_api.read_context(process.key.pid)
        if (
            not context
            or lineage.MARKER_VARIABLES.isdisjoint(context.env)
            or not is_user_environment(context.env)
        ):
            return None
        leader = self._tree.processes.get(os_api.get_session_leader(process.key.pid) or 0)
        if leader and not (
            leader.has_terminal and is_interactive_shell(leader.program, leader.argv)
        ):
            leader = None
        inherited_envs = [
            _read_environment(source) for source in (process.parent, leader) if source
        ]
        markers = {
            name: context.env[name]
            for name in lineage.MARKER_VARIABLES.intersection(context.env)
            if all(env.get(name) != context.env[name] for env in inherited_envs)
        }
        started_at = os_api.get_start_time(process.key)
        terminal = lineage.hash_terminal_markers(context.env)
        return Orphan(process.key, started_at, context.cwd, markers, terminal) if markers else None

    def _get_main_session_id(self, session_id: str) -> str:
        """Return the parent's id if `session_id` is a subagent's, whose commands carry its id."""
        record = self._sessions.get_record(session_id)
        return (record and record.identity.parent_id) or session_id

    async def flush(self) -> None:
        """Write the leftovers now, if they have changed."""
        if self._is_restored:
            await self._save(self._boot_id)

    async def _save(self, boot_id: str | None) -> None:
        with trio.CancelScope(shield=True):
            async with self._save_lock:
                await self._write_changes(boot_id)

    async def _write_changes(self, boot_id: str | None) -> None:
        self._update_descendants()
        leftovers = self._monitor.reducer.leftovers
        if self._saved and not self._tree.sampled_at:  # The list is empty before the first scan.
            leftovers = self._saved
        runs = [
            run.model_copy(update={"sessions": {**run.sessions}}) for run in self._runs.values()
        ]
        stored = _StoredLeftovers(
            leftovers=leftovers.leftovers, kept=leftovers.kept, boot_id=boot_id, agent_runs=runs
        )
        if self._file.is_unreadable or stored == (self._saved or _StoredLeftovers(boot_id=boot_id)):
            return
        error_message = None
        try:
            await self._file.save(stored)
            self._saved = stored
        except OSError as error:
            error_message = f"cannot write {self._file.path.name}: {error.strerror}"
        self._app.supervisor.set_error("leftovers", error_message)

    def _update_descendants(self) -> None:
        """Record each run's live descendants, and delete the runs that are no longer needed."""
        descendants: dict[Origin, list[tuple[ProcessKey, str]]] = {}
        for process in self._tree.processes.values():
            if process.origin and process.key != process.origin.agent:
                descendants.setdefault(process.origin, []).append(
                    (process.key, process.origin_evidence)
                )
        self._ambiguous_origins = {
            origin: runs
            for origin, runs in self._ambiguous_origins.items()
            if origin in descendants
        }
        candidate_keys = {run.key for runs in self._ambiguous_origins.values() for run in runs}
        cutoff = self._app.clock() - RUN_RETENTION_S
        for key, origin in list(self._origins.items()):
            self._runs[key].descendants = descendants.get(origin, [])[:MAX_DESCENDANTS]
            is_needed = origin in descendants or key in candidate_keys
            if not is_needed and origin.ended_at is not None and origin.ended_at < cutoff:
                del self._runs[key], self._origins[key]


def _is_claimable(process: Process) -> bool:
    return not (process.origin or process.is_foreign or process.is_shared or process.is_irrlicht)


def _is_reparented(process: Process) -> bool:
    """Return whether the parent only adopted `process`, or runs the commands of many sessions."""
    parent = process.parent
    if not parent:
        return process.key.pid != INIT_PID
    return parent.key.pid == INIT_PID or parent.program in SHARED_PARENT_NAMES


def _read_environment(process: Process) -> dict[str, str]:
    context = os_api.read_context(process.key.pid)
    return context.env if context else {}
