"""Detects duplicate processes, such as the MCP servers that each conversation starts anew."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from irrlicht_daemon.config import Config
from irrlicht_daemon.core.text import format_size
from irrlicht_daemon.guardian.rules import process_names
from irrlicht_daemon.guardian.rules.alerts import Finding
from irrlicht_daemon.guardian.rules.growth_attribution import (
    build_stop_children_request,
    format_process_label,
)
from irrlicht_daemon.guardian.rules.growth_series import round_up_to_mb
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree
from irrlicht_ipc.models.alerts import Hoard

TOPIC_PREFIX = "hoard:"
MIN_AGE_S = 30
"""By this age, an agent's parallel commands have either exited or are using CPU."""
IDLE_CPU_PCT = 2
"""The maximum CPU usage per copy, including its descendants."""


class _DuplicateGroup(NamedTuple):
    parent: Process
    hoard: Hoard
    is_old_enough: bool


def list_duplicates(process_tree: ProcessTree, config: Config, now: float) -> list[Hoard]:
    """Return the socket model of each group of duplicate processes."""
    return [group.hoard for group in _find_groups(process_tree, config.detection.hoard_count, now)]


def detect_duplicates(
    process_tree: ProcessTree, open_alerts: Iterable[Finding], config: Config, now: float
) -> Iterator[Finding]:
    """Yield a finding per group. A group inside a runaway in `open_alerts` does not notify."""
    growing = {
        finding.offender for finding in open_alerts if finding.is_growing and finding.kind != "disk"
    }
    for parent, hoard, is_old_enough in _find_groups(
        process_tree, config.detection.hoard_count, now
    ):
        if is_old_enough:
            yield Finding(
                f"{TOPIC_PREFIX}{parent.key.pid}:{hoard.name}",
                "hoard",
                "warning" if growing.isdisjoint((parent, *parent.iter_ancestors())) else "watching",
                f"{hoard.holder} keeps {hoard.count} copies of {hoard.name},"
                f" which hold {format_size(hoard.memory_bytes)}.",
                parent,
                suggestion=hoard.suggestion,
                subject=hoard.name,
                amount=hoard.memory_bytes,
            )


def _find_groups(
    process_tree: ProcessTree, min_count: int, now: float
) -> Iterator[_DuplicateGroup]:
    """Yield the groups of at least `min_count` duplicate siblings.

    Only siblings count, since a build, a test run or a browser is the parent of its workers.
    """
    siblings = defaultdict[tuple[Process, str], list[Process]](list)
    for process in process_tree.processes.values():
        parent = process.parent
        if not parent or process.is_foreign:
            continue
        if parent.runs_sessions or _is_mcp_server(process):
            siblings[parent, process.name].append(process)
    for (parent, name), same_name in siblings.items():
        if len(same_name) < min_count or parent.name == name:
            continue
        copies = _select_copies(parent, same_name)
        required_count = (
            max(min_count, _count_clients(process_tree, parent) + 1) if copies else min_count
        )
        if len(copies) < required_count:
            continue
        ages_s = (now - (copy.first_sampled_at or now) for copy in copies)
        is_old_enough = sum(age_s >= MIN_AGE_S for age_s in ages_s) >= required_count
        if not (parent.runs_sessions and _is_mcp_server(copies[0])):
            cpu_pct = sum(process.cpu_pct for process in process_tree.list_subtree(*copies))
            if not is_old_enough or cpu_pct > IDLE_CPU_PCT * len(copies):
                continue
        request = build_stop_children_request(process_tree, parent, copies)
        if request:
            hoard = Hoard(
                session_id=parent.session_id or "",
                holder=format_process_label(parent),
                name=name,
                count=len(copies),
                memory_bytes=round_up_to_mb(sum(copy.tree_bytes for copy in copies)),
                suggestion=request,
            )
            yield _DuplicateGroup(parent, hoard, is_old_enough)


def _select_copies(parent: Process, same_name: list[Process]) -> list[Process]:
    """Return the largest group of duplicates in `same_name`.

    MCP servers count under any parent. Under an agent, so do command lines that differ only in
    digits.
    """
    by_command = defaultdict[str, list[Process]](list)
    runs_sessions = parent.runs_sessions
    for process in same_name:
        is_server = _is_mcp_server(process)
        if not (is_server or runs_sessions) or process.runs_sessions or process.is_leftover_root:
            continue
        inner = process.wrapped or process
        is_shell = process_names.is_interactive_shell(inner.program, inner.argv)
        if is_shell or process_names.is_helper(inner.argv):
            continue
        command = "" if is_server else re.sub(r"\d+", "0", " ".join(inner.argv))
        by_command[command].append(process)
    return max(by_command.values(), key=len, default=[])


def _is_mcp_server(process: Process) -> bool:
    """Match the name only: a build of an MCP server has the same directory and arguments."""
    inner = process.wrapped or process
    return _is_mcp_name(inner.name, inner.argv[0] if inner.argv else "")


@lru_cache(maxsize=1024)
def _is_mcp_name(name: str, path: str) -> bool:
    names = f"{name} {path.rpartition('/')[2]}".casefold()
    return re.search(r"(?<![a-z])mcp(?![a-z])", names) is not None


def _count_clients(process_tree: ProcessTree, parent: Process) -> int:
    """Return the number of open sessions of the server `parent`, which needs one copy for each."""
    if parent.role != "host":
        return 0
    agents = map(process_tree.get, process_tree.origins)
    return sum(agent is not None and agent.name == parent.name for agent in agents)
