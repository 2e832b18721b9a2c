"""Determines what a stop or a pause may signal. Every suggestion and action uses these rules.

A stop never ends a live session, a server that hosts sessions or an interactive shell, unless the
user named that process. Skipping such a process is insufficient, since it exits when an ancestor
closes its terminal or pipes, so its ancestors are not stopped either. None of these is ever paused,
even by name: an agent accepts no input afterwards.
"""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from irrlicht_daemon.core.process import INIT_PID
from irrlicht_daemon.guardian.rules.process_names import is_interactive_shell
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree


class StopScope(NamedTuple):
    """The processes that a stop would signal, and the roots that it must skip."""

    targets: list[Process]
    """Parents first."""
    denials: dict[Process, str]
    """The reason for each skipped root."""


def get_denial_reason(process: Process) -> str | None:
    """Return why `process` can never be stopped, even with confirmation, or None."""
    if process.key.pid == INIT_PID:
        return "it is the system's first process"
    if process.is_irrlicht:
        return "it is part of Irrlicht"
    return "it is another user's" if process.is_foreign else None


def get_essential_role(process: Process) -> str | None:
    """Return a description of `process` if stopping it would end the user's work, else None."""
    if process.is_agent or process.role == "agent":
        return "a live session"
    if process.role == "host":
        return "a server that hosts sessions"
    is_shell = process.has_terminal and is_interactive_shell(process.program, process.argv)
    return "an interactive shell" if is_shell else None


def find_essential_with_ancestors(process_tree: ProcessTree) -> set[Process]:
    """Return the processes with an essential role, and all their ancestors."""
    return {
        relative
        for process in process_tree.processes.values()
        if get_essential_role(process)
        for relative in (process, *process.iter_ancestors())
    }


def compute_stop_scope(
    process_tree: ProcessTree, roots: Iterable[Process], *, named: bool = False
) -> StopScope:
    """Return what stopping the subtrees of `roots` would signal.

    `named` means that the user specified the roots explicitly.
    """
    children = defaultdict[Process | None, list[Process]](list)
    for process in process_tree.processes.values():
        children[process.parent].append(process)

    scope = StopScope([], {})
    for root in roots:
        tree = [root]
        for process in tree:
            tree += (child for child in children[process] if not _can_outlive_parent(child))
        reason = get_denial_reason(root) or _get_subtree_denial_reason(tree, named)
        if reason:
            scope.denials[root] = reason
            continue
        selected = {root: None}
        for process in tree[1:]:
            if process.parent in selected and not process.is_shared and not process.is_irrlicht:
                selected[process] = None
        scope.targets.extend(process for process in selected if not get_denial_reason(process))
    return scope


def find_children_by_name(
    process_tree: ProcessTree, parent: Process, name: str | None, excluded_pids: Container[int]
) -> list[Process]:
    """Return the children of `parent` that are called `name`, except `excluded_pids`."""
    return [
        process
        for process in process_tree.processes.values()
        if process.parent is parent
        and process.name == name
        and process.key.pid not in excluded_pids
    ]


def _can_outlive_parent(process: Process) -> bool:
    return process.is_shared and process.is_detached


def _get_subtree_denial_reason(tree: list[Process], named: bool) -> str | None:
    root = tree[0]
    for process in tree:
        role = get_essential_role(process)
        if not role or (named and _is_part_of(process, root)):
            continue
        if process is root:
            return f"it is {role}"
        location = f" in {process.origin.label}" if process.origin else ""
        return f"{process.name}{location} (pid {process.key.pid}), {role}, would end with it"
    return None


def _is_part_of(process: Process, root: Process) -> bool:
    """Return whether `process` is `root`, or the worker or tool shell of the agent `root`."""
    if process is root:
        return root.role != "host"  # A server's sessions cannot be observed externally.
    if not root.is_agent or process.origin is not root.origin or not process.parent:
        return False
    return process.is_agent or (process.parent.is_agent and not process.role)
