"""Finds processes that appear unneeded: orphans, duplicates and long-idle sessions."""

from collections.abc import Iterable

from irrlicht_daemon.config import Config
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.guardian.rules import duplicate_processes, stop_safety
from irrlicht_daemon.guardian.rules.consumers import format_command_line
from irrlicht_daemon.guardian.rules.growth_series import round_up_to_mb
from irrlicht_daemon.guardian.rules.process_tree import Origin, Process, ProcessTree
from irrlicht_ipc.models.alerts import IdleSession, Leftover, LeftoverList
from irrlicht_ipc.models.sessions import Session
from irrlicht_ipc.reasons import Reason

GRACE_S = 2
"""The time that an agent's servers get to exit after the agent."""


def find_leftover_roots(process_tree: ProcessTree, now: float) -> list[Process]:
    """Return the root of each subtree that outlived its session, unless it is in use."""
    roots = [
        process
        for process in process_tree.processes.values()
        if process.origin
        and process.is_leftover_root
        and now >= (process.origin.ended_at or 0) + GRACE_S
    ]
    in_use = stop_safety.compute_stop_scope(process_tree, roots).denials if roots else {}
    return [root for root in roots if root not in in_use]


def build_leftover_list(
    process_tree: ProcessTree, sessions: Iterable[Session], config: Config, now: float
) -> LeftoverList:
    """Return the leftovers, the duplicate processes and the idle sessions."""
    roots = sorted(find_leftover_roots(process_tree, now), key=lambda process: -process.tree_bytes)
    idle = []
    for session in sessions:
        if session.state != "finished" or session.reason == Reason.BACKGROUND:
            continue
        memory_bytes = session.metrics.memory_bytes
        if memory_bytes and now - session.state_since >= config.detection.idle_session_minutes * 60:
            idle.append(
                IdleSession(
                    session_id=session.session_id,
                    since=session.state_since,
                    memory_bytes=memory_bytes,
                )
            )
    return LeftoverList(
        leftovers=[_build_leftover(process_tree, root) for root in roots if not root.kept],
        kept=[_build_leftover(process_tree, root) for root in roots if root.kept],
        hoards=duplicate_processes.list_duplicates(process_tree, config, now),
        idle_sessions=sorted(idle, key=lambda session: -session.memory_bytes),
    )


def restore_leftovers(process_tree: ProcessTree, stored: LeftoverList) -> None:
    """Reassign the processes in `stored` that are still alive to their ended sessions."""
    for leftover in (*stored.leftovers, *stored.kept):
        root = process_tree.get(ProcessKey(leftover.pid, leftover.pid_birth))
        if root:
            origin = Origin(None, leftover.session_id, leftover.session_name, leftover.since)
            root.kept = leftover in stored.kept
            root.origin_evidence = leftover.evidence
            if not root.origin:
                process_tree.assign(root, origin)


def _build_leftover(process_tree: ProcessTree, root: Process) -> Leftover:
    assert root.origin
    tree = [process for process in process_tree.list_subtree(root) if process.origin is root.origin]
    return Leftover(
        pid=root.key.pid,
        pid_birth=root.key.start_time,
        name=root.name,
        command=format_command_line(root.wrapped or root),
        session_id=root.origin.session_id,
        session_name=root.origin.session_name,
        evidence=root.origin_evidence or "seen in the session's process tree",
        since=root.origin.ended_at or 0,
        memory_bytes=round_up_to_mb(sum(process.memory_bytes for process in tree)),
        processes=len(tree),
        ports=sorted({port for process in tree for port in process.ports}),
    )
