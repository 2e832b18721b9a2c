"""Attributes growth to the smallest part of the process tree that explains it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from irrlicht_daemon.config import Config
from irrlicht_daemon.core.process import INIT_PID
from irrlicht_daemon.guardian.rules import stop_safety
from irrlicht_daemon.guardian.rules.growth_series import Growth
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree, is_protected
from irrlicht_daemon.guardian.rules.subtree_gains import (
    SubtreeGains,
    group_by_parent,
    is_gain_explained,
)
from irrlicht_ipc.models.actions import ActionRequest

MAIN_FRACTION = 0.4
"""Fraction of a subtree's gain that the offender must have.

It is below 0.5, so that one of two equal leaks is named instead of their shell.
"""
PEER_FRACTION = 0.25
"""A session with this fraction of the fastest session's gain is also reported."""
DOMINANT_FRACTION = 0.8
"""Fraction of a parent's gain. Stopping a child with less would leave a fork storm running."""
WORKER_GROUP_FRACTION = 0.05
"""Fraction of the fastest worker's gain below which a sibling of the same name is unrelated."""


@dataclass(frozen=True)
class Offender:
    """A process, or a group of its children, to which growth is attributed."""

    process: Process
    growth: Growth
    worker_group: tuple[Process, ...] = ()
    """If no single process explains the growth: the children whose name gained most."""

    @property
    def memory_bytes(self) -> int:
        return self.process.tree_bytes

    @property
    def processes(self) -> tuple[Process, ...]:
        """The worker group, or else the single process."""
        return self.worker_group or (self.process,)

    def has_turnover(self, since: float) -> bool:
        """Return whether a worker or sibling has exited and freed memory since `since`.

        That is typical of a build.
        """
        owners = (self.process,) if self.worker_group else (self.process, self.process.parent)
        return any(owner and owner.child_ended_at >= since for owner in owners)

    def describe(self) -> str:
        """Return the offender's name for an alert message."""
        if not self.worker_group:
            return format_process_label(self.process)
        if len(self.worker_group) == 1:
            return (
                f"{self.worker_group[0].name} with others under"
                f" {format_process_label(self.process)}"
            )
        return (
            f"a swarm of {len(self.worker_group)} {self.worker_group[0].name}"
            f" under {format_process_label(self.process)}"
        )

    def build_suggestion(self, process_tree: ProcessTree, config: Config) -> ActionRequest | None:
        """Return the request that stops the offender, or None if none is safe.

        A group's parent is included unless it is protected, since it would start more workers.
        """
        subtree_request = build_stop_request(process_tree, self.process)
        if not self.worker_group or (subtree_request and not is_protected(self.process, config)):
            return subtree_request
        return build_stop_children_request(process_tree, self.process, self.worker_group)


def format_process_label(process: Process) -> str:
    """Return the name of `process` with its session or application."""
    if process.origin:
        return f"{process.name} in {process.origin.label}"
    has_same_name = process.application.casefold() in process.name.casefold()
    return process.name if has_same_name else f"{process.name} ({process.application})"


def build_stop_request(process_tree: ProcessTree, process: Process) -> ActionRequest | None:
    """Return the request that stops `process` and its subtree, or None if that is unsafe."""
    if not stop_safety.compute_stop_scope(process_tree, [process]).targets:
        return None
    return ActionRequest(kind="stop_process", pid=process.key.pid, pid_birth=process.key.start_time)


def build_stop_children_request(
    process_tree: ProcessTree, parent: Process, children: Sequence[Process]
) -> ActionRequest | None:
    """Return the request that stops `children` of `parent`, or None if that is unsafe.

    Shared servers and other children of the same name are excluded.
    """
    children = [process for process in children if not process.is_shared]
    if not stop_safety.compute_stop_scope(process_tree, children).targets:
        return None
    name = children[0].name
    pid, birth = parent.key
    same_name = {
        process
        for process in process_tree.processes.values()
        if process.parent is parent and process.name == name
    }
    excluded_pids = sorted(process.key.pid for process in same_name.difference(children)) or None
    return ActionRequest(
        kind="stop_children", pid=pid, pid_birth=birth, name=name, value=excluded_pids
    )


def find_offenders(process_tree: ProcessTree, now: float, min_bytes_per_s: float) -> list[Offender]:
    """Return the offenders behind growth of at least `min_bytes_per_s`, fastest first."""
    processes = process_tree.processes.values()
    subtree_growths: dict[Process, Growth] = {}
    own_growths: dict[Process, Growth] = {}
    for process in processes:
        # A subtree that has freed its gain has lost its offender, and the rest is not the cause.
        growth = process.tree_series.detect_growth(now)
        if growth and process.tree_series.get_change(now, growth.duration_s) >= growth.gain / 2:
            subtree_growths[process] = growth
        # Check the process alone too: a child that frees memory can mask it in the subtree total.
        growth = process.own_series.detect_growth(now)
        if growth:
            own_growths[process] = growth

    def is_fast(growth: Growth) -> bool:
        return growth.rate_per_s >= min_bytes_per_s

    all_growths = (*subtree_growths.items(), *own_growths.items())
    fast = {process for process, growth in all_growths if is_fast(growth)}
    if not fast:
        return []
    children = group_by_parent(processes)
    boundaries = stop_safety.find_essential_with_ancestors(process_tree)

    @cache
    def attribute_growth(process: Process) -> tuple[Offender, ...]:
        """Return the offenders in the subtree of `process`.

        There are none if most of the gain is one burst that only appears sustained in the total.
        """
        itself = (Offender(process, own_growths[process]),) if process in own_growths else ()
        total = subtree_growths.get(process)
        if not total:
            return itself
        gains = {
            child: child.tree_series.get_change(now, total.duration_s)
            for child in children[process]
        }
        own_gain = process.own_series.get_change(now, total.duration_s)
        min_gain = MAIN_FRACTION * total.gain

        # Sessions and terminal tabs are not their parent's workers: each has its own offender.
        boundary_gains = {child: gain for child, gain in gains.items() if child in boundaries}
        if sum(boundary_gains.values()) >= min_gain:
            min_peer_gain = PEER_FRACTION * max(boundary_gains.values())
            peers: list[Offender] = []
            for child, gain in boundary_gains.items():
                if gain >= min_peer_gain:
                    peers.extend(attribute_growth(child))
            if peers:
                return tuple(peers)

        # Each subtree has its own time window, so this descends one level at a time.
        main_child = max(gains, key=gains.__getitem__, default=None)
        if main_child and is_gain_explained(gains[main_child], own_gain, min_gain):
            return attribute_growth(main_child)
        if own_gain >= min_gain:
            return itself
        worker_group = _find_worker_group(gains)
        return (Offender(process, total, worker_group),) if worker_group else ()

    def expand_to_worker_group(process: Process) -> tuple[Offender, ...]:
        """Return the outermost worker group that contains `process`, or else its own offenders.

        Stopping one of many fast siblings would have no effect.
        """
        outermost = attribute_growth(process)
        for child, parent in pairwise((process, *process.iter_ancestors())):
            is_other_session = parent.origin is not process.origin
            if child in boundaries or is_other_session or parent.key.pid == INIT_PID:
                break
            if parent in fast and any(
                child in outer.worker_group for outer in attribute_growth(parent)
            ):
                outermost = attribute_growth(parent)
        return outermost

    ancestors = {ancestor for process in fast for ancestor in process.iter_ancestors()}
    # A growing child must not mask a parent that also grows.
    offenders = {
        process: Offender(process, growth)
        for process, growth in own_growths.items()
        if process in ancestors and is_fast(growth)
    }
    for process in fast - ancestors:
        for offender in expand_to_worker_group(process):
            offenders[offender.process] = offender
    # A faster session must not mask a slower one.
    reported_origins = {None, *(process.origin for process in offenders)}
    for process in fast & ancestors & boundaries:
        for offender in attribute_growth(process):
            if offender.process.origin not in reported_origins:
                offenders[offender.process] = offender
    return sorted(
        offenders.values(), key=lambda offender: (-offender.growth.rate_per_s, offender.process.key)
    )


def find_main_offender(
    process_tree: ProcessTree, own_gains: Mapping[Process, int], growth: Growth
) -> Offender | None:
    """Return the offender that explains `growth`, given each process's `own_gains`, or None.

    `growth` is measured on a total, and need not be sustained.
    """
    gains = SubtreeGains(list(process_tree.processes.values()), own_gains, prefer_newest=True)
    boundaries = stop_safety.find_essential_with_ancestors(process_tree)

    def get_min_gain(parent: Process, child: Process) -> float:
        if child in boundaries:
            fraction = PEER_FRACTION
        elif parent in boundaries or parent.key.pid == INIT_PID:
            fraction = MAIN_FRACTION
        else:
            fraction = DOMINANT_FRACTION
        return fraction * gains.totals[parent]

    root = gains.select_largest(gains.get_child_gains(None))
    if root is None:
        return None
    path = gains.find_growth_path(root, get_min_gain)
    smallest_gain = min(gains.totals[process] for process in path)
    if smallest_gain <= 0 or smallest_gain < PEER_FRACTION * growth.gain:
        return None
    process = path[-1]
    if gains.own[process] >= MAIN_FRACTION * gains.totals[process]:
        return Offender(process, growth)
    worker_group = _find_worker_group(gains.get_child_gains(process))
    return Offender(process, growth, worker_group) if worker_group else None


def _find_worker_group(gains: dict[Process, int]) -> tuple[Process, ...]:
    """Return the children with the name that gained most in total.

    One that did not grow is included only if it has the same arguments as one that did.
    """
    gain_by_name = Counter[str]()
    for child, gained in gains.items():
        gain_by_name[child.name] += gained
    name = max(gain_by_name, key=gain_by_name.__getitem__, default=None)
    same_name_gains = {child: gain for child, gain in gains.items() if child.name == name}
    min_gain = max(1, WORKER_GROUP_FRACTION * max(same_name_gains.values(), default=0))
    commands = {child.argv for child, gain in same_name_gains.items() if gain >= min_gain}
    return tuple(child for child in same_name_gains if child.argv in commands)
