"""Receive hook records from the socket, and from the spool if the socket was unavailable."""

import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic_core import from_json

from irrlicht_daemon.agents.base import Agent
from irrlicht_daemon.agents.hooks import parse_hook
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.session_events import HookFired
from irrlicht_daemon.core.bounded_dict import put_bounded
from irrlicht_daemon.core.files import read_small_file_or_raise
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.tasks import wait_for_tick
from irrlicht_daemon.sessions.collectors.process_scanner import ProcessScanner
from irrlicht_daemon.sessions.events import SessionChanged
from irrlicht_daemon.sessions.tracker import Tracker
from irrlicht_daemon.system import os_api
from irrlicht_ipc import hook
from irrlicht_ipc.hook import SPOOL_VERSION
from irrlicht_ipc.models.base import Done
from irrlicht_ipc.models.hooks import HookRecord
from irrlicht_ipc.protocol import ErrorCode, RpcError

SPOOL_POLL_INTERVAL_S = 5
"""A hook also spools its record when the daemon replies late, so a record can arrive twice."""
MAX_APPLIED_HASHES = 2 * hook.MAX_SPOOL_FILES
PARENT_PID_TTL_S = 5
"""For this long after a hook, the pid of its parent is assumed not to have been reused."""

log = logging.getLogger(__name__)

Flush = Callable[[Collection[str] | None], Awaitable[None]]
"""Writes the files of the sessions with these ids, or of all changed sessions."""


class HookCollector:
    """Applies each hook record to the tracker exactly once."""

    def __init__(
        self, tracker: Tracker, scanner: ProcessScanner, spool: Path, flush: Flush
    ) -> None:
        self._flush = flush
        self._tracker = tracker
        self._scanner = scanner
        self._spool = spool
        self._applied_hashes: dict[int, None] = {}
        self.last_received_at: dict[str, float] = {}
        """The arrival time of the latest record, by agent name."""

    async def run(self) -> None:
        """Apply the spooled records periodically, and delete each once its effect is stored."""
        while True:
            paths = self.apply_spool()
            if paths:
                await self._flush(None)  # until then, the spool has the only stored copy
                for path in paths:
                    with suppress(OSError):
                        path.unlink()
            await wait_for_tick(SPOOL_POLL_INTERVAL_S)

    async def deliver(self, record: HookRecord, _: object) -> Done:
        """Apply `record`, and store its effect before the reply lets the hook discard it."""
        changes: list[SessionChanged] = []
        try:
            with self._tracker.app.bus.subscribe_temporarily(changes.append, SessionChanged):
                self._apply(record)
        except ValueError as error:
            log.warning("ignored an invalid hook record: %s", error)
            raise RpcError(ErrorCode.INVALID_PARAMS, str(error)) from error
        awaits_reply = record.payload.get("hook_event_name") != hook.STATUS_LINE_EVENT
        if changes and awaits_reply:
            await self._flush({change.session.session_id for change in changes})
        return Done()

    def apply_spool(self) -> list[Path]:
        """Apply the spooled records that are new. Return the paths that may be deleted."""
        paths = []
        for path in sorted(self._spool.glob("*.json")):
            try:
                stored = dict(from_json(read_small_file_or_raise(path)))
                if stored.pop("version", 1) > SPOOL_VERSION:
                    message = f"a newer Irrlicht wrote {path}. Upgrade, or move the file away"
                    self._tracker.app.supervisor.set_error("spool", message)
                    continue
                self._apply(HookRecord.model_validate(stored))
            except OSError as error:  # the next check retries it
                log.warning("cannot read the spooled hook %s: %s", path.name, error)
                continue
            except (ValueError, TypeError) as error:
                log.warning("ignored the invalid spooled hook %s: %s", path.name, error)
            paths.append(path)
        return paths

    def _apply(self, record: HookRecord) -> None:
        agent = AGENTS.get(record.agent)
        if not agent:
            raise ValueError(
                f"{record.agent[:40]!r} is not an agent; use one of {', '.join(AGENTS)}"
            )
        if self._is_duplicate(record):
            return
        self.last_received_at[record.agent] = self._tracker.app.clock()
        for event in parse_hook(agent, record.payload, record.at):
            if event.identity.parent_id or event.kind not in ("news", "reminder"):
                self._tracker.apply(event)
                continue
            marker = agent.environment_marker
            pid_text = marker.get_value(record.env, "pid") if marker else ""
            pid = int(pid_text) if pid_text.isdecimal() and len(pid_text) < 10 else None
            self._tracker.apply(
                replace(event, process=self._find_process(agent, event, record, pid))
            )
            if pid and not os_api.read_stat(pid):  # killed after this hook, without an exit hook
                self._tracker.apply(HookFired(event.identity, event.at, (), "exit"))

    def _is_duplicate(self, record: HookRecord) -> bool:
        """Return whether `record` has been applied before, and remember it if not."""
        fields = (str(record.payload.get(key)) for key in ("session_id", "hook_event_name"))
        record_hash = hash((record.at, record.parent_pid, *fields))
        if record_hash in self._applied_hashes:
            return True
        put_bounded(self._applied_hashes, record_hash, None, MAX_APPLIED_HASHES)
        return False

    def _find_process(
        self, agent: Agent, event: HookFired, record: HookRecord, pid: int | None
    ) -> ProcessKey | None:
        """Return the agent process that ran the hook. `pid` is from the hook's environment."""
        if pid:
            process = self._scanner.register_declared_process(agent, pid, record.at)
            return process.key if process else None
        if event.identity.session_id not in self._tracker.registry.records:
            self._scanner.scan()  # its process may be newer than the last scan
        if record.parent_pid and self._tracker.app.clock() - record.at < PARENT_PID_TTL_S:
            return self._scanner.find_hook_caller(agent, record.parent_pid)
        return None
