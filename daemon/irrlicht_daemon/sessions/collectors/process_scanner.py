"""Detect process starts and exits, and identify the agent processes."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import trio

from irrlicht_daemon.agents.base import Agent, Launch, Transcript
from irrlicht_daemon.agents.capabilities import OpenFileLock, PidFileLock
from irrlicht_daemon.agents.registry import AGENTS, SERVER_PROCESS_NAMES
from irrlicht_daemon.core.process import INIT_PID, SHELLS, ProcessKey, ProcessStat, decode_os_string
from irrlicht_daemon.core.samples import NewProcess, ProcessesChanged
from irrlicht_daemon.core.tasks import WorkQueue, wait_for_tick
from irrlicht_daemon.sessions.collectors.agent_dirs import AgentDirs
from irrlicht_daemon.sessions.rules.binding import CLOCK_TOLERANCE_S
from irrlicht_daemon.sessions.rules.inputs import AgentProcess, ProcessExited, ProcessFound
from irrlicht_daemon.sessions.tracker import Tracker
from irrlicht_daemon.system import os_api, user_presence
from irrlicht_daemon.system.process_table import ProcessTable
from irrlicht_ipc.hook import INTERNAL_AGENT_VARIABLE

INTERVAL_S = 1
TYPING_INTERVAL_S = 0.25
PID_LIST_TTL_S = 0.02
NEW_PROCESS_WINDOW_S = 5
"""A new process is inspected repeatedly for this long: launchers exec, and Node renames itself."""
SHARED_PARENT_NAMES = {"systemd", *SERVER_PROCESS_NAMES}
"""Processes that adopt orphans or serve many sessions, so that parentage identifies no session."""


class ProcessScanner:
    """Polls the process list, reports agents to the tracker, and publishes `ProcessesChanged`."""

    def __init__(self, tracker: Tracker, agent_dirs: AgentDirs) -> None:
        self._tracker = tracker
        self._agent_dirs = agent_dirs
        self._agent_processes = tracker.registry.processes
        self._pids: set[int] = set()
        self._pid_fingerprint: bytes | None = None
        self._listed_at = -math.inf
        self._new_pids: dict[int, float] = {}
        """The time at which each new pid was first seen."""
        self._inspected: dict[int, tuple[ProcessKey, str]] = {}
        self._servers: dict[ProcessKey, str] = {}
        self._shells: dict[ProcessKey, tuple[ProcessStat, tuple[str, ...]]] = {}
        self._table = ProcessTable()
        self._unwatched: WorkQueue[ProcessKey] = WorkQueue()

    async def run(self) -> None:
        """Poll for new processes, and wait for the exit of each agent."""
        for key in self._agent_processes:
            self._unwatched.add(key)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._poll)
            while True:
                for key in await self._unwatched.drain():
                    nursery.start_soon(self._wait_for_exit, key)

    def run_initial_scan(self) -> None:
        """Scan all processes, and report an error instead of raising it.

        No supervisor runs yet, and the daemon must start. The next full scan repeats the work.
        """
        try:
            self.scan(full=True)
        except Exception as error:
            self._inspected.clear()
            self._tracker.app.supervisor.report_warning(
                "scanner", f"the first scan failed: {error!r}"
            )

    def scan(self, *, full: bool = False) -> list[ProcessStat]:
        """Inspect the new processes, and return their stats.

        A full scan covers all processes, to detect a late exec or a missed exit.
        """
        now = trio.current_time()
        pids = self._list_pids()
        if self._pids:  # processes from before the first scan are not new
            self._new_pids.update(dict.fromkeys(pids - self._pids, now))
        exited_pids = self._pids - pids
        self._pids = pids
        self._new_pids = {
            pid: seen_at
            for pid, seen_at in self._new_pids.items()
            if pid in pids and now - seen_at < NEW_PROCESS_WINDOW_S
        }
        if full:
            scanned_pids = pids
            stats = self._table.read(pids, refresh_pids=self._new_pids.keys())
        else:
            scanned_pids = set(self._new_pids)
            stats = list(filter(None, map(os_api.read_stat, scanned_pids)))

        running_keys = {stat.key for stat in stats}
        previous_entries = (self._inspected.get(pid) for pid in exited_pids | scanned_pids)
        exited_keys = [key for key, _ in filter(None, previous_entries) if key not in running_keys]
        for key in exited_keys:
            del self._inspected[key.pid]
            self._shells.pop(key, None)
            if self._servers.pop(key, None) or key in self._agent_processes:
                self._tracker.apply(ProcessExited(key))
        self._publish_changes(stats, exited_keys)
        return stats

    def register_declared_process(
        self, agent: Agent, pid: int, declared_at: float, start_ticks: int | None = None
    ) -> AgentProcess | None:
        """Register and return the `pid` from a status file or a hook, regardless of its name.

        A killed agent leaves its files behind, so the pid may have been reused. Return None if the
        process started after `declared_at`, or if its start time differs from `start_ticks`.
        """
        stat = os_api.read_stat(pid)
        if not stat or start_ticks not in (None, stat.key.start_time):
            return None
        if os_api.get_start_time(stat.key) > declared_at + CLOCK_TOLERANCE_S:
            return None
        return self._agent_processes.get(stat.key) or self._add_agent(
            agent, stat, os_api.read_argv(pid)
        )

    def find_lock_holder(self, transcript: Transcript) -> ProcessKey | None:
        """Return the agent process that has locked or opened `transcript`."""
        agent, path = transcript.agent, str(transcript.path)
        match agent.transcript_lock:
            case PidFileLock(read_pids):
                for pid, declared_at in sorted(read_pids(transcript), key=lambda entry: -entry[1]):
                    stat = os_api.read_stat(pid)
                    if (
                        not stat
                        or os_api.get_start_time(stat.key) > declared_at + CLOCK_TOLERANCE_S
                    ):
                        continue  # the process has exited, or its pid was reused
                    key = self.find_hook_caller(agent, pid)
                    if key:
                        return key
            case OpenFileLock():
                for key, process in self._agent_processes.items():
                    if process.agent == agent.name and path in os_api.list_open_files(key.pid):
                        return key
        return None

    def find_server_process(self, transcript: Transcript) -> ProcessKey | None:
        """Return the agent server that has `transcript` open, such as an editor's server."""
        server_keys = [key for key, name in self._servers.items() if name == transcript.agent.name]
        path = str(transcript.path)
        return next((key for key in server_keys if path in os_api.list_open_files(key.pid)), None)

    def iter_open_files(self) -> Iterator[tuple[Agent, str]]:
        """Yield the open files of the agents that keep transcripts open, and of their servers."""
        agent_names = [(key, process.agent) for key, process in self._agent_processes.items()]
        for key, name in [*self._servers.items(), *agent_names]:
            agent = AGENTS[name]
            if isinstance(agent.transcript_lock, OpenFileLock):
                yield from ((agent, path) for path in os_api.list_open_files(key.pid))

    def find_hook_caller(self, agent: Agent, pid: int) -> ProcessKey | None:
        """Return the process of `agent` that ran a hook whose parent is `pid`.

        The search ascends through shells and workers. It ends at any other process, such as a
        server that several sessions share.
        """
        while (stat := os_api.read_stat(pid)) and stat.key not in self._agent_processes:
            argv = os_api.read_argv(pid)
            if stat.name not in SHELLS and not (argv and agent.is_process(argv)):
                return None
            pid = stat.ppid
        return stat.key if stat and self._agent_processes[stat.key].agent == agent.name else None

    async def _poll(self) -> None:
        """Scan on each tick, and more often during typing, which starts most agents."""
        is_typing = True
        while True:
            tick_at = int(trio.current_time()) + INTERVAL_S
            while (
                self._pid_fingerprint
                and is_typing
                and trio.current_time() < tick_at - TYPING_INTERVAL_S
            ):
                await wait_for_tick(TYPING_INTERVAL_S)
                if self._pid_fingerprint != os_api.read_change_token():
                    self.scan()
            await trio.sleep_until(tick_at)
            if (
                not self._pid_fingerprint
                or self._pid_fingerprint != os_api.read_change_token()
                or self._new_pids
            ):
                self.scan()
            is_typing = bool(self._pid_fingerprint) and user_presence.is_typing()

    def _list_pids(self) -> set[int]:
        """Return the running pids. A poll and a full scan on the same tick share one list."""
        previous_fingerprint = self._pid_fingerprint
        self._pid_fingerprint = os_api.read_change_token()
        is_recent = time.monotonic() - self._listed_at < PID_LIST_TTL_S
        if is_recent and previous_fingerprint and previous_fingerprint == self._pid_fingerprint:
            return self._pids
        self._listed_at = time.monotonic()
        return os_api.list_pids()

    def _publish_changes(self, stats: list[ProcessStat], exited_keys: list[ProcessKey]) -> None:
        changed = list(filter(self._has_changed, stats))
        new_processes = [
            self._inspect(stat) for stat in sorted(changed, key=lambda stat: stat.key[::-1])
        ]
        if new_processes or exited_keys:
            self._tracker.app.bus.publish(ProcessesChanged(new_processes, exited_keys))

    def _has_changed(self, stat: ProcessStat) -> bool:
        """Return whether the process is new or has called exec since it was inspected.

        A script that ends in `exec bash` keeps its name but becomes an interactive shell, so the
        arguments of shells are compared too.
        """
        if self._inspected.get(stat.key.pid) != (stat.key, stat.name):
            return True
        if stat.name not in SHELLS:
            return False
        previous_stat, previous_argv = self._shells[stat.key]
        if previous_stat is stat:
            return False
        argv = os_api.read_argv(stat.key.pid)
        self._shells[stat.key] = (stat, argv)
        return argv != previous_argv

    def _inspect(self, stat: ProcessStat) -> NewProcess:
        argv = os_api.read_argv(stat.key.pid)
        is_shell = stat.name in SHELLS
        if is_shell:
            self._shells[stat.key] = stat, argv
        # A process with memory but no arguments is in the middle of an exec. The empty name makes
        # the next scan inspect it again.
        inspected_name = stat.name if argv or not stat.resident_bytes else ""
        self._inspected[stat.key.pid] = (stat.key, inspected_name)
        agent = next(
            (candidate for candidate in AGENTS.values() if argv and candidate.is_process(argv)),
            None,
        )
        if agent and stat.key not in self._agent_processes and not _is_helper(agent, stat):
            self._add_agent(agent, stat, argv)
        process_context = (
            os_api.read_context(stat.key.pid) if self._needs_environment(stat) else None
        )
        env = process_context.env if process_context else {}
        desktop_entry = env.get("GIO_LAUNCHED_DESKTOP_FILE") or env.get("CHROME_DESKTOP") or ""
        launcher = decode_os_string(Path(desktop_entry).stem.rpartition(".")[2]) or None
        is_foreign = not os_api.is_owned_by_user(stat.key.pid)
        server_agent = next(
            (candidate for candidate in AGENTS.values() if argv and _is_server(candidate, argv)),
            None,
        )
        if (
            server_agent
            and isinstance(server_agent.transcript_lock, OpenFileLock)
            and not is_foreign
        ):
            self._servers[stat.key] = server_agent.name
        role: Literal["host", "agent"] | None = None
        if server_agent:
            role = "host"
        elif agent:
            role = "agent"
        return NewProcess(
            stat.key,
            stat.ppid,
            stat.name,
            argv,
            launcher,
            self._find_marked_agent(stat, env),
            is_foreign,
            role=role,
            is_detached=os_api.is_detached(stat.key.pid),
            has_terminal=is_shell and ("-i" in argv or bool(os_api.get_terminal(stat.key.pid))),
        )

    def _needs_environment(self, stat: ProcessStat) -> bool:
        """Return whether the process has a generic name, or a parent that identifies no session."""
        parent = self._inspected.get(stat.ppid)
        has_shared_parent = stat.ppid == INIT_PID or (
            parent is not None and parent[1] in SHARED_PARENT_NAMES
        )
        return (has_shared_parent and bool(self._agent_processes)) or stat.name.casefold() in (
            "electron",
            "java",
        )

    def _find_marked_agent(self, stat: ProcessStat, env: dict[str, str]) -> ProcessKey | None:
        """Return the agent that a marker in `env` names.

        This is only evidence of the session's state. The guardian applies stricter rules to decide
        what may be stopped.
        """
        if not env:
            return None
        owners = self._tracker.registry.owners
        for key, process in self._agent_processes.items():
            marker = AGENTS[process.agent].environment_marker
            if marker is None:
                continue
            owner = owners.get(key)
            matches_pid = marker.get_value(env, "pid") == str(key.pid)
            matches_session = owner is not None and marker.get_value(env, "session") == owner.id
            if (matches_pid or matches_session) and key.start_time <= stat.key.start_time:
                return key
        return None

    def _add_agent(
        self, agent: Agent, stat: ProcessStat, argv: tuple[str, ...]
    ) -> AgentProcess | None:
        process_context = os_api.read_context(stat.key.pid)
        if process_context is None or not is_user_environment(process_context.env):
            return None
        self._agent_dirs.register_launch(
            agent, Launch(process_context.cwd, argv, process_context.env)
        )
        intent = agent.parse_intent(argv)
        cwd = process_context.cwd
        if cwd and intent.directory:
            cwd = decode_os_string(os.path.normpath(Path(cwd, intent.directory)))
        variables = agent.context_settings.variables if agent.context_settings else ()
        context_variables = tuple(
            item for item in process_context.env.items() if item[0] in variables
        )
        started_at = os_api.get_start_time(stat.key)
        process = AgentProcess(
            stat.key, agent.name, cwd, argv, started_at, intent, context_variables
        )
        self._tracker.apply(ProcessFound(process))
        self._unwatched.add(stat.key)
        return process

    async def _wait_for_exit(self, key: ProcessKey) -> None:
        # On an old kernel, or without a free file descriptor, the next full scan detects the exit.
        with suppress(OSError):
            status = await os_api.wait_for_exit(key)
            self._tracker.apply(ProcessExited(key, is_clean=status == 0))


def _is_server(agent: Agent, argv: tuple[str, ...]) -> bool:
    return agent.host_process is not None and agent.host_process.matches(argv)


def _is_helper(agent: Agent, stat: ProcessStat) -> bool:
    """Return whether the process belongs to its parent instead of being a session.

    An agent's direct child of the same kind is its worker, or a fork that is about to exec. A
    server's child may be a spare, and only a status file shows when that becomes a session.
    """
    parent_argv = os_api.read_argv(stat.ppid)
    if not parent_argv:
        return False
    return agent.is_process(parent_argv) or (
        bool(agent.status_files) and _is_server(agent, parent_argv)
    )


def is_user_environment(env: Mapping[str, str]) -> bool:
    """Return whether a process with `env` is one of the user's own sessions.

    That excludes the advisor's processes, and those of a sandbox, a test or the demo, which have a
    different HOME.
    """
    home = env.get("HOME")
    shares_home = not home or os.path.realpath(home) == os.path.realpath(Path.home())
    return shares_home and INTERNAL_AGENT_VARIABLE not in env
