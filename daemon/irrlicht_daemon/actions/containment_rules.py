"""Pure rules for OOM score targets, scope memory caps, and what a session limit pauses."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from irrlicht_daemon.config import Config
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.guardian.rules import stop_safety
from irrlicht_daemon.guardian.rules.alerts import Finding
from irrlicht_daemon.guardian.rules.automatic_policy import are_unprotected
from irrlicht_daemon.guardian.rules.growth_attribution import (
    build_stop_children_request,
    build_stop_request,
)
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree
from irrlicht_daemon.guardian.rules.subtree_gains import SubtreeGains
from irrlicht_ipc.formatting import MB
from irrlicht_ipc.models.actions import ActionRequest
from irrlicht_ipc.models.machine import Health

NEAR_EXHAUSTION_S = 60
CAP_FACTOR = 1.25
"""The scope's cap exceeds the limit by this factor, so that a pause comes before an OOM kill."""
MARGIN_BYTES = 64 * MB
RESERVE_FRACTION = 0.1
MIN_GAIN_BYTES = 16 * MB
"""Smaller commands, such as `git status`, must still work in a session over its limit."""
MAIN_FRACTION = 0.7


def is_near_exhaustion(finding: Finding, health: Health) -> bool:
    """Return whether `finding` is about memory that is critical or about to be exhausted."""
    if finding.kind not in ("runaway", "memory"):
        return False
    is_soon = finding.seconds_left is not None and finding.seconds_left <= NEAR_EXHAUSTION_S
    return is_soon or "critical" in (finding.level, health.memory.level)


def list_offender_processes(
    finding: Finding, process_tree: ProcessTree, config: Config
) -> list[Process]:
    """Return the current unprotected targets of `finding`, including a group's new workers."""
    request = finding.suggestion
    root = process_tree.processes.get(request.pid or 0) if request else finding.offender
    if not root or (request and request.pid_birth not in (None, root.key.start_time)):
        return []
    roots = [root]
    if request and request.kind == "stop_children":
        roots = stop_safety.find_children_by_name(
            process_tree, root, request.name, request.value or ()
        )
    targets = stop_safety.compute_stop_scope(
        process_tree, (candidate for candidate in roots if is_killable(candidate, config))
    ).targets
    return [process for process in targets if is_killable(process, config)]


def is_killable(process: Process, config: Config) -> bool:
    """Return whether `process` may be paused or OOM-killed without confirmation."""
    return are_unprotected([process], config) and not stop_safety.get_denial_reason(process)


def compute_cap_bytes(
    limit_bytes: int,
    *,
    uncharged_bytes: int,
    charged_bytes: int,
    agent_bytes: int,
    current_cap_bytes: int,
    health: Health,
) -> int:
    """Return the scope's memory cap for `limit_bytes`, at which the kernel starts to kill.

    The kernel does not count `uncharged_bytes`, which were allocated before the move into the
    scope. The cap lets `agent_bytes` double if the machine has that memory available, and is never
    lowered to `charged_bytes`.
    """
    memory = health.memory
    available_bytes = (1 - RESERVE_FRACTION) * memory.total_bytes - memory.used_bytes
    affordable_bytes = max(current_cap_bytes, charged_bytes + available_bytes)
    return round(
        max(
            CAP_FACTOR * limit_bytes - uncharged_bytes,
            min(2 * agent_bytes + MARGIN_BYTES, affordable_bytes),
            min(current_cap_bytes, charged_bytes + MARGIN_BYTES),
            MARGIN_BYTES,
        )
    )


def build_overrun_pause(
    session: Sequence[Process],
    baseline_bytes: Mapping[ProcessKey, int],
    process_tree: ProcessTree,
    config: Config,
) -> ActionRequest | None:
    """Return the request that pauses the smallest part of `session` that explains its growth.

    Growth is measured from `baseline_bytes`, and `session` has parents first. Siblings with the
    same name count together, as a worker group.
    """
    own_gains = {
        process: max(0, process.memory_bytes - baseline_bytes.get(process.key, 0))
        for process in session
        if not process.paused
    }
    gains = SubtreeGains(session, own_gains)
    protected = {process for process in session if not is_killable(process, config)}
    for process in reversed(session):
        if process in protected and process.parent in gains.totals:
            protected.add(process.parent)
    branches = defaultdict[tuple[Process | None, str], list[Process]](list)
    for process in session:
        is_root = process.parent in protected or process.parent not in gains.totals
        if is_root and process not in protected and gains.totals[process]:
            branches[process.parent, process.name].append(process)

    def sum_gains(processes: list[Process]) -> int:
        return sum(gains.totals[process] for process in processes)

    worker_group = max(branches.values(), key=sum_gains, default=[])
    gained_bytes = sum_gains(worker_group)
    if gained_bytes < MIN_GAIN_BYTES:
        return None

    min_gain_bytes = MAIN_FRACTION * gained_bytes
    largest = gains.select_largest(worker_group)
    main = None
    if largest and gains.totals[largest] >= min_gain_bytes:
        main = gains.find_growth_path(largest, lambda _parent, _child: min_gain_bytes)[-1]
    parent = worker_group[0].parent
    if main or not parent:
        stop = build_stop_request(process_tree, main or worker_group[0])
    else:
        stop = build_stop_children_request(process_tree, parent, worker_group)
    return stop.model_copy(update={"kind": "pause_process"}) if stop else None
