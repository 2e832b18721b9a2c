"""Aggregates memory and CPU usage by process, session and application."""

import shlex
from collections import Counter, defaultdict
from typing import NamedTuple

from irrlicht_daemon.config import Config
from irrlicht_daemon.core.process import INIT_PID, ProcessKey
from irrlicht_daemon.core.text import truncate_text
from irrlicht_daemon.guardian.rules.growth_series import round_up_to_mb
from irrlicht_daemon.guardian.rules.process_tree import Origin, Process, ProcessTree, is_protected
from irrlicht_daemon.sessions.rules.inputs import ResourceUsage
from irrlicht_ipc.models.machine import Consumer
from irrlicht_ipc.models.machine import Process as ProcessInfo


class MemoryTotals(NamedTuple):
    """Memory in bytes. A session's processes count for its project, not for an application."""

    applications: Counter[str]
    projects: Counter[str]


def format_command_line(process: Process) -> str:
    is_title = len(process.argv) == 1
    return (
        truncate_text(process.argv[0] if is_title else shlex.join(process.argv), 300)
        or process.program
    )


def build_process_info(process: Process, config: Config, now: float) -> ProcessInfo:
    """Return the socket model of `process`."""
    return ProcessInfo(
        pid=process.key.pid,
        pid_birth=process.key.start_time,
        ppid=process.parent.key.pid if process.parent else 0,
        name=process.name,
        command=format_command_line(process),
        session_id=process.session_id,
        application=process.application,
        memory_bytes=process.memory_bytes,
        growth_bytes_per_min=process.own_series.get_trend_per_min(now),
        cpu_pct=round(process.cpu_pct),
        protected=is_protected(process, config),
        can_stop=not (process.is_irrlicht or process.is_foreign or process.key.pid == INIT_PID),
    )


def group_by_owner(process_tree: ProcessTree) -> dict[Origin | str, list[Process]]:
    """Return the processes of each session origin, and the others by application name."""
    processes_by_owner = defaultdict[Origin | str, list[Process]](list)
    for process in process_tree.processes.values():
        processes_by_owner[process.origin or process.application].append(process)
    return processes_by_owner


def sum_memory(process_tree: ProcessTree) -> MemoryTotals:
    """Return the memory totals by application and by project."""
    totals = MemoryTotals(Counter(), Counter())
    for process in process_tree.processes.values():
        if process.origin:
            totals.projects[process.origin.session_name.partition("/")[0]] += process.memory_bytes
        elif not process.is_irrlicht:
            totals.applications[process.application] += process.memory_bytes
    return totals


class MemoryShare(NamedTuple):
    name: str
    memory_bytes: int
    session_id: str | None = None
    agent_pid: int | None = None


def list_largest_owners(process_tree: ProcessTree, limit: int) -> list[MemoryShare]:
    """Return the `limit` sessions or applications that use the most memory.

    This runs continuously, so it computes neither trends nor CPU usage.
    """
    bytes_by_owner = defaultdict[Origin | str, int](int)
    for process in process_tree.processes.values():
        bytes_by_owner[process.origin or process.application] += process.memory_bytes
    shares = []
    for owner in sorted(bytes_by_owner, key=bytes_by_owner.__getitem__, reverse=True)[:limit]:
        if isinstance(owner, str):
            shares.append(MemoryShare(owner, bytes_by_owner[owner]))
        else:
            agent_pid = owner.agent.pid if owner.agent else None
            shares.append(
                MemoryShare(owner.label, bytes_by_owner[owner], owner.session_id, agent_pid)
            )
    return shares


def list_consumers(
    process_tree: ProcessTree, now: float, limit: int = 15, by_cpu: bool = False
) -> list[Consumer]:
    """Return the `limit` sessions or applications that use the most memory, or CPU if `by_cpu`."""

    def sum_usage(group: tuple[Origin | str, list[Process]]) -> float:
        return sum(process.cpu_pct if by_cpu else process.memory_bytes for process in group[1])

    ranked = sorted(group_by_owner(process_tree).items(), key=sum_usage, reverse=True)
    return [_build_consumer(owner, processes, now) for owner, processes in ranked[:limit]]


def _build_consumer(owner: Origin | str, processes: list[Process], now: float) -> Consumer:
    if isinstance(owner, str):
        name = owner
        session_id = None
        trend = sum(process.own_series.get_trend_per_min(now) for process in processes)
    else:
        name = owner.label
        session_id = owner.session_id
        trend = owner.memory.get_trend_per_min(now)
    return Consumer(
        name=name,
        session_id=session_id,
        memory_bytes=sum(process.memory_bytes for process in processes),
        growth_bytes_per_min=trend,
        cpu_pct=round(sum(process.cpu_pct for process in processes)),
        processes=len(processes),
    )


def measure_sessions(process_tree: ProcessTree, now: float) -> dict[ProcessKey, ResourceUsage]:
    """Record each session's memory, and return the footprint of each agent and agent server.

    The values are rounded, so that an idle session's jitter does not update its view.
    """
    footprints = {}
    for origin, processes in group_by_owner(process_tree).items():
        if isinstance(origin, Origin) and origin.agent:
            memory_bytes = sum(process.memory_bytes for process in processes)
            origin.memory.add(now, memory_bytes)
            if memory_bytes:
                cpu_pct = round(sum(process.cpu_pct for process in processes))
                rounded_bytes = round_up_to_mb(memory_bytes)
                trend = origin.memory.get_trend_per_min(now)
                footprints[origin.agent] = ResourceUsage(rounded_bytes, trend, cpu_pct)
    for server in process_tree.processes.values():
        if server.role == "host":
            tree = list(process_tree.list_subtree(server))
            memory_bytes = sum(process.memory_bytes for process in tree)
            cpu_pct = round(sum(process.cpu_pct for process in tree))
            trend = sum(process.own_series.get_trend_per_min(now) for process in tree)
            footprints.setdefault(
                server.key, ResourceUsage(round_up_to_mb(memory_bytes), trend, cpu_pct)
            )
    return footprints
